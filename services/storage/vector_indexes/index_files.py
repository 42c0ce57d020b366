"""Which files belong to a vector index, so that passerby deletes and overwrites no others.

An index is stored in `ROOT/GENERATION/`. Those directories may also hold a user's files, and released
versions kept no manifest, so index files are recognized by their names and content.
"""

import json
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from passerby.services.storage.directory import is_system_metadata

LAST_ROW_FILE_NAME = "covered"
"""The file that holds the last row of a Milvus index, as a decimal number."""
LAST_ROW_DRAFT_NAME = "covered.draft"
SHARD_NAME = re.compile(r"\d{12}-\d{12}\.npz")
_SHARD_DRAFT_NAME = re.compile(rf"\.{SHARD_NAME.pattern}\..+")
_MILVUS_COLLECTION_ENTRY = re.compile(r"(schema|manifest)\.json(\.tmp|\.prev)?|partitions|wal")
_MILVUS_DIRECTORY_NAMES = ("collections", "databases", ".database-staging")
_MAX_ROW_DIGITS = 20


class IndexDirectory:
    """The root directory of one kind of index.

    `root` is `default_root`, unless that holds foreign files: then it has the prefix `passerby-`.
    `list_index_paths` returns the index's files and directory trees in one generation's directory.
    """

    def __init__(self, default_root: Path, list_index_paths: Callable[[Path], list[Path]]) -> None:
        self._list_index_paths = list_index_paths
        fallback_root = default_root.with_name(f"passerby-{default_root.name}")
        self._roots = (default_root, fallback_root)
        self.root = fallback_root if self._has_foreign_entries(default_root) else default_root

    def get_generation_directory(self, generation: int) -> Path:
        return self.root / str(generation)

    def create_generation_directory(self, generation: int) -> Path:
        self.root.mkdir(0o700, exist_ok=True)
        directory = self.get_generation_directory(generation)
        directory.mkdir(0o700, exist_ok=True)
        return directory

    def delete_generations(self, except_generation: int | None = None) -> None:
        """Delete the index files under both roots, and the directories that this leaves empty."""
        for root in self._roots:
            for directory in _list_entries(root):
                if _is_generation_directory(directory) and directory.name != str(except_generation):
                    self._delete_generation(directory)

    def _delete_generation(self, directory: Path) -> None:
        paths = self._list_index_paths(directory)
        for path in paths:
            with suppress(FileNotFoundError):  # a reader deletes a damaged index without the writer's lock
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()
            if path.is_dir():  # `rmtree` stopped at an entry that the other process had deleted
                shutil.rmtree(path)
        if paths:
            with suppress(OSError):  # not empty
                directory.rmdir()
                directory.parent.rmdir()

    def _has_foreign_entries(self, root: Path) -> bool:
        if root.is_symlink() or root.is_file():
            return True
        for directory in _list_entries(root):
            if not _is_generation_directory(directory):
                return True
            entries = set(_list_entries(directory))
            unrecognized = entries - set(self._list_index_paths(directory))
            if any(path.exists() for path in unrecognized):  # a writer may have renamed its draft meanwhile
                return True
        return False


def list_faiss_paths(directory: Path) -> list[Path]:
    """Return the shards in a generation's `directory`, including partly written ones."""
    return [
        path
        for path in _list_entries(directory)
        if (SHARD_NAME.fullmatch(path.name) or _SHARD_DRAFT_NAME.fullmatch(path.name)) and path.is_file()
    ]


def list_milvus_paths(directory: Path) -> list[Path]:
    """Return the Milvus index's paths in a generation's `directory`, in a safe order for deletion."""
    marker_names = (LAST_ROW_FILE_NAME, LAST_ROW_DRAFT_NAME)
    paths = [directory / name for name in marker_names if _is_row_marker(directory / name)]
    collection = directory / "collections" / "views"
    if _is_views_collection(collection):
        paths.append(collection)
    # Milvus Lite creates these in any data directory. They are ours only if no other collection is there.
    subdirectories = [directory / name for name in _MILVUS_DIRECTORY_NAMES if (directory / name).is_dir()]
    for subdirectory in subdirectories:
        if subdirectory.is_symlink() or not set(_list_entries(subdirectory)) <= set(paths):
            return paths
    lock = directory / "LOCK"
    if subdirectories and _get_file_size(lock) == 0:
        paths.append(lock)
    return paths + subdirectories


def _is_row_marker(path: Path) -> bool:
    """Return whether `path` holds a row number. After a power failure it may be empty or zeroed."""
    size = _get_file_size(path)
    if size is None or size > _MAX_ROW_DIGITS:
        return False
    try:
        return re.fullmatch(rb"[\d\0]*", path.read_bytes()) is not None
    except OSError:
        return False


def _is_views_collection(collection: Path) -> bool:
    """Return whether `collection` is passerby's Milvus Lite collection, even if damaged or partly deleted."""
    if collection.is_symlink() or not collection.is_dir():
        return False
    try:
        schema = json.loads((collection / "schema.json").read_bytes())
        return [field["name"] for field in schema["fields"]] == ["row", "vector"]
    except (OSError, ValueError, KeyError, TypeError):
        names = [path.name for path in _list_entries(collection)]
        return not names or any(_MILVUS_COLLECTION_ENTRY.fullmatch(name) for name in names)


def _is_generation_directory(path: Path) -> bool:
    return re.fullmatch(r"0|[1-9][0-9]*", path.name) is not None and path.is_dir() and not path.is_symlink()


def _get_file_size(path: Path) -> int | None:
    try:
        return path.stat().st_size if path.is_file() else None
    except OSError:
        return None


def _list_entries(directory: Path) -> list[Path]:
    try:
        return [path for path in directory.iterdir() if not is_system_metadata(path.name)]
    except (FileNotFoundError, NotADirectoryError):
        return []
