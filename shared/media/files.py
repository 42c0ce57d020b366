"""Finds, validates and hashes the input files under the paths that a user names."""

import errno
import hashlib
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate
from pathlib import Path

from passerby.shared.errors import BadInputError, UsageError

PHOTO_SUFFIXES = frozenset(
    {".avif", ".bmp", ".heic", ".heif", ".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
)
VIDEO_SUFFIXES = frozenset(
    {
        *(".264", ".265", ".3gp", ".asf", ".avi", ".dav", ".flv", ".gif", ".h264", ".h265", ".hevc"),
        *(".m2ts", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf"),
        *(".ogv", ".ts", ".vob", ".webm", ".wmv"),
    }
)

PathLike = str | os.PathLike[str]
PathValidator = Callable[[Path], str]
"""Returns the reason why a file or directory may not be read, or "" if it may."""


class NotMediaError(BadInputError):
    """A file that is neither a photo nor a video."""


class RootValidator:
    """A `PathValidator` that accepts only absolute paths inside `roots` and outside `excluded`."""

    def __init__(self, roots: Iterable[Path], excluded: Path) -> None:
        self._roots = [root.resolve() for root in roots]
        self._excluded = excluded.resolve()

    def __call__(self, path: Path) -> str:
        with suppress(ValueError, RuntimeError):  # a NUL in the name, or a cycle of links
            resolved = path.resolve()
            is_in_root = any(resolved.is_relative_to(root) for root in self._roots)
            if path.is_absolute() and is_in_root and not resolved.is_relative_to(self._excluded):
                return ""
        return "it is outside the directories that this server may read"


@dataclass(frozen=True)
class InputFile:
    """A path to read, or the `problem` that prevents reading it."""

    path: Path
    has_media_name: bool = True
    """False for a directory's other files, which are tried as media but skipped if they are not."""
    problem: str = ""
    known_as: Path | None = None
    """The path under which to store the source, if `path` is only an uploaded copy."""

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.has_media_name and os.path.isfile(self.path) else 0  # noqa: PTH113


def attach_progress_scales(
    input_files: Sequence[InputFile],
) -> Iterator[tuple[InputFile, Callable[[float], float]]]:
    """Yield each file with a function that maps its own progress to overall progress, weighted by size."""
    sizes = [file.size + 1 for file in input_files]
    total_size = sum(sizes)

    def scale_progress(preceding_size: int, size: int, fraction: float) -> float:
        return (preceding_size + fraction * size) / total_size

    for file, size, preceding_size in zip(input_files, sizes, accumulate(sizes, initial=0), strict=False):
        yield file, partial(scale_progress, preceding_size, size)


def split_photos_and_videos(paths: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """Return the photos and the videos among `paths`, by their suffixes."""
    photos = [path for path in paths if path.suffix.lower() in PHOTO_SUFFIXES]
    videos = [path for path in paths if path.suffix.lower() in VIDEO_SUFFIXES]
    return photos, videos


def expand_path(path: PathLike, parameter: str = "path") -> str:
    """Validate a path that a caller gave as `parameter`, and expand a leading "~" as a shell does."""
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"{parameter} must be a str or an os.PathLike, not {type(path).__name__}")
    name = os.fsdecode(path)
    if not name:  # an unset shell variable must not mean the whole working directory
        raise UsageError(f"{parameter} is empty")
    if "\0" in name:
        raise UsageError(f"{parameter}={name!r} contains a NUL character")
    return os.path.expanduser(name)  # noqa: PTH111 (Path.expanduser raises for a file named "~draft.jpg")


def to_path_list(paths: PathLike | Iterable[PathLike]) -> list[str]:
    """Return one path or many as a list, each through `expand_path`."""
    if isinstance(paths, str | bytes | os.PathLike) or not isinstance(paths, Iterable):
        return [expand_path(paths)]
    return [expand_path(path) for path in paths]


def find_files(
    paths: Iterable[Path], excluded_paths: Collection[Path], path_validator: PathValidator = lambda path: ""
) -> list[InputFile]:
    """Return every file under `paths`, in name order, except hidden files and those in `excluded_paths`."""
    input_files: list[InputFile] = []
    for path in paths:
        if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises where permission is missing)
            visited = {excluded.resolve() for excluded in excluded_paths}
            contents = list(_walk_directory(path, visited, path_validator))
            input_files += contents or [InputFile(path, problem="the directory is empty")]
        else:
            input_files.append(InputFile(path))
    return input_files


def _walk_directory(
    directory: Path, visited: set[Path], path_validator: PathValidator
) -> Iterator[InputFile]:
    """Yield the files under `directory` recursively. `visited` holds the resolved paths to skip."""
    if directory.resolve() in visited:
        return
    visited.add(directory.resolve())
    try:
        entries = sorted(entry for entry in directory.iterdir() if not entry.name.startswith("."))
    except OSError as error:
        yield InputFile(directory, problem=f"cannot read the directory: {error.strerror}")
        return
    for entry in entries:
        if entry.absolute() in visited:
            continue
        if problem := path_validator(entry):
            yield InputFile(entry, problem=problem)
        elif os.path.isdir(entry):  # noqa: PTH112
            yield from _walk_directory(entry, visited, path_validator)
        else:
            yield InputFile(entry, has_media_name=entry.suffix.lower() in PHOTO_SUFFIXES | VIDEO_SUFFIXES)


def stat_readable_file(path: Path) -> os.stat_result:
    """Return the status of `path`. Raises `BadInputError` unless it is a readable, non-empty file."""
    try:
        status = path.stat()
        if not path.is_file():
            raise NotMediaError("not a regular file")
        path.open("rb").close()
    except OSError as error:
        error_type = NotMediaError if error.errno == errno.ELOOP else BadInputError
        raise error_type(str(error.strerror).lower()) from error
    if not status.st_size:
        raise NotMediaError("the file is empty")
    return status


def get_size_and_mtime(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


@contextmanager
def require_unchanged(path: Path, since: tuple[int, int] | None = None) -> Iterator[None]:
    """Raise `BadInputError` on exit if the size or mtime of `path` differs from `since`, or from entry."""
    before = since or get_size_and_mtime(path)
    yield
    if not path.exists() or get_size_and_mtime(path) != before:
        raise BadInputError("the file changed while it was read: try again once it is complete")


def compute_sha256(path: Path, max_bytes: int = sys.maxsize) -> str:
    """Return the hexadecimal SHA-256 of the first `max_bytes` of the file at `path`."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(min(max_bytes, 2**20)):
            digest.update(block)
            max_bytes -= len(block)
    return digest.hexdigest()


def compute_cached_sha256(path: Path) -> str:
    """Return the SHA-256 of a file, which is read again only if its size or change time differs."""
    status = path.stat()
    return _compute_sha256_of_version(path, status.st_size, status.st_ctime_ns)


@lru_cache(4096)
def _compute_sha256_of_version(path: Path, size: int, change_time_ns: int) -> str:
    return compute_sha256(path)
