"""The mechanism behind every `--out`: a command replaces and removes only files that passerby wrote.

A manifest in the output directory records the SHA-256 of each output. Any other file is *foreign*, and so is
an output that was edited since.
"""

import hashlib
import json
import os
import re
import secrets
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from passerby.shared.errors import UsageError
from passerby.shared.media.files import compute_sha256
from passerby.shared.private_files import create_private_file, sync_directory, write_private

MANIFEST_NAME = ".passerby-outputs.json"
_DRAFT_PREFIX = ".passerby-draft-"

Manifest = dict[str, list[str]]
"""The SHA-256 digests of each file name. While a file is being replaced, it has both the old and the new."""


class OutputDirectory:
    """The files that one command writes directly into the directory `path`.

    `overwrite` allows a foreign file to be replaced by an output of the same name. A file in `inputs` is
    never changed or removed. `recognize` returns True for a file that passerby wrote, judging by its content;
    it is called only for files without a manifest entry, such as those of a release that kept no manifest.
    A command that writes one file into a directory that others share gives it its own `manifest_name`.
    """

    def __init__(
        self,
        path: Path,
        *,
        overwrite: bool = False,
        inputs: Iterable[Path] = (),
        recognize: Callable[[Path], bool] = lambda file: False,
        manifest_name: str = MANIFEST_NAME,
    ) -> None:
        self.path = path
        self._manifest_path = path / manifest_name
        self._overwrite = overwrite
        self._input_paths = {os.path.realpath(input_path) for input_path in inputs}
        self._recognize = recognize

    def check_replaceable(self, names: Iterable[str]) -> None:
        """Raise `UsageError` unless `write_files` could write `names`. Creates and changes nothing."""
        _check_writable(self.path)
        manifest = self._read_manifest()
        for name in names:
            self._check_file(name, manifest)

    def write_files(self, files: Iterable[tuple[str, bytes]], *, stale_pattern: str | None = None) -> None:
        """Write each (name, content), then remove the other outputs that match the regex `stale_pattern`.

        No output changes until `files` is exhausted and every name is known to be replaceable.
        """
        _check_writable(self.path)
        with create_directory(self.path), _lock_directory(self.path):
            try:
                digests: dict[str, str] = {}
                drafts: dict[str, Path] = {}
                for name, content in files:
                    digests[name] = hashlib.sha256(content).hexdigest()
                    drafts[name] = self.path / f"{_DRAFT_PREFIX}{secrets.token_hex(8)}"
                    create_private_file(drafts[name], content)
                self._commit_drafts(drafts, digests, stale_pattern)
            finally:
                for draft in self.path.glob(f"{_DRAFT_PREFIX}*"):  # also those of a killed process
                    with suppress(OSError):
                        draft.unlink()

    def is_recorded(self, name: str) -> bool:
        """Return whether the manifest has an entry for `name`, even if the file was edited since."""
        return name in self._read_manifest()

    def remove_records(self, names: Collection[str]) -> None:
        """Remove the manifest entries of `names`, so that later commands treat those files as foreign."""
        with _lock_directory(self.path):
            manifest = self._read_manifest()
            self._write_manifest({name: manifest[name] for name in manifest if name not in names})

    def _commit_drafts(
        self, drafts: dict[str, Path], digests: dict[str, str], stale_pattern: str | None
    ) -> None:
        manifest = self._read_manifest()
        changed_names = [name for name in drafts if self._compute_digest(name) != digests[name]]
        for name in changed_names:
            self._check_file(name, manifest)
        stale_names = self._find_stale_names(stale_pattern, drafts, manifest)

        # Both versions are recorded first, so that a kill at any later point leaves no output unrecorded.
        for name in [*drafts, *stale_names]:
            known_digests = []
            if self._is_own_file(name, manifest):
                known_digests.append(compute_sha256(self.path / name))
            if name in digests:
                known_digests.append(digests[name])
            manifest[name] = known_digests
        self._write_manifest(manifest)

        for name in changed_names:
            drafts[name].replace(self.path / name)
        sync_directory(self.path)
        for name in stale_names:
            (self.path / name).unlink(missing_ok=True)
        sync_directory(self.path)

        for name, digest in digests.items():
            manifest[name] = [digest]
        self._write_manifest({name: manifest[name] for name in manifest if os.path.lexists(self.path / name)})

    def _find_stale_names(
        self, stale_pattern: str | None, new_names: Iterable[str], manifest: Manifest
    ) -> list[str]:
        if stale_pattern is None:
            return []
        other_names = {file.name for file in self.path.iterdir()}.difference(new_names)
        matching_names = [name for name in other_names if re.fullmatch(stale_pattern, name)]
        own_names = [name for name in matching_names if self._is_own_file(name, manifest)]
        return [name for name in own_names if not self._is_input(name)]

    def _check_file(self, name: str, manifest: Manifest) -> None:
        file = self.path / name
        if not os.path.lexists(file):
            return
        if self._is_input(name):
            raise UsageError(f"{file} is an input of this command and would be replaced: use another --out")
        if file.exists() and not file.is_file():
            raise UsageError(f"{file} exists and is not a regular file: move it, or use another --out")
        if self._overwrite or self._is_own_file(name, manifest):
            return
        if file.is_symlink():
            cause = "is a symbolic link"
        elif name in manifest:
            cause = "was modified after passerby wrote it"
        else:
            cause = "exists, and passerby has no record of writing it"
        raise UsageError(f"{file} {cause}: move it, use another --out, or pass --overwrite to replace it")

    def _is_input(self, name: str) -> bool:
        return os.path.realpath(self.path / name) in self._input_paths

    def _is_own_file(self, name: str, manifest: Manifest) -> bool:
        digest = self._compute_digest(name)
        if digest is None:
            return False
        if name in manifest:
            return digest in manifest[name]
        return self._recognize(self.path / name)

    def _compute_digest(self, name: str) -> str | None:
        """Return None unless `name` is a readable regular file."""
        file = self.path / name
        if file.is_symlink() or not file.is_file():
            return None
        try:
            return compute_sha256(file)
        except PermissionError:
            return None

    def _read_manifest(self) -> Manifest:
        """Return no entries for a missing or corrupt manifest, so that the outputs count as foreign."""
        try:
            manifest = json.loads(self._manifest_path.read_bytes())
        except (OSError, ValueError):
            return {}
        if not isinstance(manifest, dict):
            return {}
        return {name: digests for name, digests in manifest.items() if isinstance(digests, list)}

    def _write_manifest(self, manifest: Manifest) -> None:
        if manifest:
            write_private(self._manifest_path, json.dumps(manifest, indent=1).encode())
        else:
            self._manifest_path.unlink(missing_ok=True)


@contextmanager
def create_directory(path: Path) -> Iterator[None]:
    """Create `path` with mode 0700. On exit, remove the directories that this created if they are empty."""
    missing_directories = [directory for directory in (path, *path.parents) if not os.path.lexists(directory)]
    path.mkdir(0o700, parents=True, exist_ok=True)
    try:
        yield
    finally:
        for directory in missing_directories:
            with suppress(OSError):
                directory.rmdir()


@contextmanager
def _lock_directory(path: Path) -> Iterator[None]:
    """Wait for other writers, where the platform can lock a directory. A lock file would stay in `path`."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                descriptor = os.open(path, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _check_writable(path: Path) -> None:
    ancestor = next(directory for directory in (path, *path.parents) if os.path.lexists(directory))
    if not ancestor.is_dir():
        raise UsageError(f"cannot write to {path}: {ancestor} is not a directory")
    if not os.access(ancestor, os.W_OK | os.X_OK):
        raise UsageError(f"cannot write to {path}: {ancestor} is not writable")
