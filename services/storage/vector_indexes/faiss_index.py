"""A FAISS index that scans product-quantized codes of all vectors.

Milvus Lite iterates over its rows in Python, and an inverted-file index misses the views nearest to a text
query. An exhaustive scan of codes has neither problem, and supports any filter. The codes are split into
shard files, so adding rows rewrites only the last shard.
"""

from __future__ import annotations

import logging
import os
import threading
import zipfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from passerby.services.storage.catalogue import Filters
from passerby.services.storage.vector_indexes.index_files import SHARD_NAME, IndexDirectory, list_faiss_paths
from passerby.services.storage.vector_indexes.protocol import IndexMatches
from passerby.services.storage.vectors import VectorReader, ViewRows
from passerby.shared.geometry import Vectors
from passerby.shared.private_files import write_private

if TYPE_CHECKING:
    from passerby.services.storage.vector_indexes.faiss_shard import FaissShard

ROWS_PER_SHARD = 2**17
MIN_ROWS_PER_UPDATE = 512
"""Fewer new rows than this are left to the exact scan."""

log = logging.getLogger(__name__)


class _RowRange(NamedTuple):
    """A shard holds the rows with `after_row < row <= last_row`."""

    after_row: int
    last_row: int


class FaissIndex:
    """A `VectorIndex` of shard files under `root`. Any number of processes can search it at once."""

    def __init__(self, root: Path, reader: VectorReader) -> None:
        self.directory = IndexDirectory(root, list_faiss_paths)
        self._reader = reader
        self._lock = threading.RLock()
        self._shard_cache: dict[Path, FaissShard] = {}
        self._thread_pool = ThreadPoolExecutor(os.cpu_count(), "faiss")

    def get_last_indexed_row(self, generation: int) -> int:
        paths = self._list_contiguous_shards(generation)
        return _parse_row_range(paths[-1]).last_row if paths else 0

    def find_nearest_rows(
        self, generation: int, queries: Vectors, count: int, filters: Filters
    ) -> IndexMatches:
        """Search the shards in parallel, and merge their `count` best rows for each query."""
        shards = self._load_shards(generation)
        if not shards:
            return IndexMatches()
        depends_on_source = filters != Filters(label=filters.label, color=filters.color)
        source_clocks = self._reader.read_source_clocks(filters) if depends_on_source else None
        queries = queries.astype(np.float32)
        shard_results = self._thread_pool.map(
            lambda shard: shard.search_codes(queries, count, filters, source_clocks), shards
        )
        scores, rows = map(np.hstack, zip(*shard_results, strict=True))
        top_indices = np.argsort(-scores, axis=1)[:, :count]
        best_rows = np.take_along_axis(rows, top_indices, 1)
        return IndexMatches(np.unique(best_rows[best_rows >= 0]).tolist(), shards[-1].last_row)

    def add_new_rows(self, generation: int) -> None:
        try:
            with self._lock:
                self._write_new_shards(generation)
        except OSError as error:
            log.warning("The vector index could not be written; the next run extends it: %s", error)

    def delete_files(self, except_generation: int | None = None) -> None:
        with self._lock:
            self._shard_cache = {}
            self.directory.delete_generations(except_generation)

    def close(self) -> None:
        self._thread_pool.shutdown()

    def _write_new_shards(self, generation: int) -> None:
        """Encode the new rows. A last shard that is not full is retrained, so its quantizer fits them too."""
        below_row = self._reader.get_first_unfinished_row()
        paths = self._list_contiguous_shards(generation)
        last_shard = self._read_shard(paths[-1]) if paths else None
        after_row, last_row = _parse_row_range(paths[-1]) if last_shard else (0, 0)
        first_new_batch = islice(self._reader.read_view_rows(last_row, below_row), 1)
        if _count_rows(first_new_batch) < MIN_ROWS_PER_UPDATE:
            return
        if last_shard and last_shard.index.ntotal >= ROWS_PER_SHARD:
            after_row = last_row
        batches: list[ViewRows] = []
        for batch in self._reader.read_view_rows(after_row, below_row):
            batches.append(batch)
            if _count_rows(batches) >= ROWS_PER_SHARD:
                self._write_shard(generation, after_row, batches)
                after_row = int(batch.rows[-1])
                batches = []
        if _count_rows(batches) >= MIN_ROWS_PER_UPDATE:
            self._write_shard(generation, after_row, batches)

    def _list_contiguous_shards(self, generation: int) -> list[Path]:
        """Return the shard files that cover the rows from the first one on, up to any gap.

        A crash can leave two files with the same `after_row`. The longer one is used.
        """
        paths_by_after_row = {
            _parse_row_range(path).after_row: path for path in self._list_shard_paths(generation)
        }
        contiguous_paths = []
        last_row = 0
        while path := paths_by_after_row.get(last_row):
            contiguous_paths.append(path)
            last_row = _parse_row_range(path).last_row
        return contiguous_paths

    def _list_shard_paths(self, generation: int) -> list[Path]:
        """Return the completely written shard files of `generation`, sorted by row range."""
        paths = list_faiss_paths(self.directory.get_generation_directory(generation))
        return sorted(path for path in paths if SHARD_NAME.fullmatch(path.name))

    def _load_shards(self, generation: int) -> list[FaissShard]:
        """Return the contiguous shards from the cache or the disk, or none if one cannot be read."""
        cached_shards = self._shard_cache
        shards = {}
        for path in self._list_contiguous_shards(generation):
            shard = cached_shards.get(path) or self._read_shard(path)
            if shard is None:
                return []
            shards[path] = shard
        self._shard_cache = shards
        return list(shards.values())

    def _read_shard(self, path: Path) -> FaissShard | None:
        """Return the shard at `path`, or None. If the file is damaged, delete the whole index."""
        try:
            return _import_shard_class().from_file(path)
        except FileNotFoundError:  # a writer has just replaced it
            return None
        except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile) as error:
            log.warning("The vector index is damaged, so searches are slower until it is rebuilt: %s", error)
            with suppress(OSError):
                self.directory.delete_generations()
            return None

    def _write_shard(self, generation: int, after_row: int, batches: list[ViewRows]) -> None:
        """Encode `batches` as the shard that follows `after_row`, and delete the shard that it replaces."""
        shard = _import_shard_class().from_rows(batches)
        directory = self.directory.create_generation_directory(generation)
        previous_paths = self._list_shard_paths(generation)
        write_private(directory / f"{after_row:012}-{shard.last_row:012}.npz", shard.to_bytes())
        for path in previous_paths:
            row_range = _parse_row_range(path)
            if row_range.after_row == after_row and row_range.last_row != shard.last_row:
                path.unlink(missing_ok=True)


def _import_shard_class() -> type[FaissShard]:
    """Import FAISS on first use, so that a small store never loads it."""
    from passerby.services.storage.vector_indexes.faiss_shard import FaissShard

    return FaissShard


def _count_rows(batches: Iterable[ViewRows]) -> int:
    return sum(len(batch.rows) for batch in batches)


def _parse_row_range(shard_path: Path) -> _RowRange:
    """Return the row range in a file name of the form `AFTER_ROW-LAST_ROW.npz`."""
    after_row, _, last_row = shard_path.stem.partition("-")
    return _RowRange(int(after_row), int(last_row))
