"""Resolution of a path to sources, including those that were indexed from a copy or through a link."""

import logging
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from passerby.services.storage.catalogue import derive_source_id
from passerby.shared.media import files
from passerby.shared.records import Overview, Source

log = logging.getLogger(__name__)


class SourceLookup(Protocol):
    """A store, in this process or on a server."""

    def list_sources(self, name: str | None = None, *, limit: int = ...) -> list[Source]: ...

    def get_overview(self) -> Overview: ...

    def filter_source_sizes(self, sizes: Collection[int]) -> set[int]: ...


def resolve_source_name(
    name: str, lookup: SourceLookup, path_validator: files.PathValidator = lambda path: ""
) -> list[str]:
    """Return the paths and ids under which the store knows the sources of `name`, or else `[name]`.

    `name` is a source's id, a file or a directory. Only the first item may be a path. No file for which
    `path_validator` returns a reason is read.
    """
    if not Path(name).is_absolute() and lookup.list_sources(name, limit=1):
        return [name]
    path = Path(os.path.realpath(name))
    indexed = lookup.list_sources(str(path))
    other_ids: set[str] = set()
    if (unresolved_path := Path(name).absolute()) != path:
        other_ids.update(source.id for source in lookup.list_sources(str(unresolved_path)))
    if not path_validator(path) and _may_hold_other_sources(path, indexed, lookup):
        indexed_paths = {source.path for source in indexed}
        other_ids |= _match_files(_list_files(path, indexed_paths, path_validator), lookup)
    names = sorted(other_ids - {source.id for source in indexed})
    if indexed:
        names.insert(0, str(path))
    return names or [name]


def _may_hold_other_sources(path: Path, indexed: list[Source], lookup: SourceLookup) -> bool:
    """Return whether `path` may contain copies of, or links to, sources other than `indexed`."""
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises where permission is missing)
        return not indexed
    is_root = path == path.parent  # every absolute path is under it already
    return not is_root and len(indexed) < lookup.get_overview().sources


def _list_files(path: Path, indexed_paths: set[str], path_validator: files.PathValidator) -> list[Path]:
    """Return the files that `index` would read under `path`, except those in `indexed_paths`."""
    input_files = files.find_files([path], (), path_validator)
    return [file.path for file in input_files if not file.problem and str(file.path) not in indexed_paths]


def _match_files(paths: list[Path], lookup: SourceLookup) -> set[str]:
    """Return the ids of the sources in `paths`. A file is hashed only if some source has its size."""
    sizes = {}
    for path in paths:
        with suppress(OSError):  # a dangling link can still match by its target's path
            if path.is_file():
                sizes[path] = path.stat().st_size
    source_sizes = lookup.filter_source_sizes(set(sizes.values())) if sizes else set()
    source_ids: set[str] = set()
    for path in paths:
        try:
            sources = _match_file(path, sizes.get(path) in source_sizes, lookup)
        except OSError as error:
            log.warning("warning: cannot compare %s with the store's sources: %s", path, error.strerror)
        else:
            source_ids.update(source.id for source in sources)
    return source_ids


def _match_file(path: Path, has_source_size: bool, lookup: SourceLookup) -> list[Source]:
    """Return the sources that match `path`: by a recorded path, which needs no hash, or else by content."""
    target = os.path.realpath(path)
    is_link = target != str(path)
    if (has_source_size or is_link) and (sources := lookup.list_sources(target)):
        return sources
    if has_source_size:
        return lookup.list_sources(derive_source_id(files.compute_cached_sha256(path)))
    return []
