"""An HNSW index in Milvus Lite or on a Milvus server.

Milvus Lite never erases a deleted row from its files, so each generation has its own directory or
collection. Milvus holds only row numbers and vectors. Filters are applied afterwards in the catalogue
(post-filtering), so no text from a user ever becomes part of a Milvus expression.
"""

import logging
import math
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from pathlib import Path

from passerby.services.storage.catalogue import Filters
from passerby.services.storage.vector_indexes.index_files import (
    LAST_ROW_DRAFT_NAME,
    LAST_ROW_FILE_NAME,
    IndexDirectory,
    list_milvus_paths,
)
from passerby.services.storage.vector_indexes.milvus_engines import MilvusEngine
from passerby.services.storage.vector_indexes.protocol import IndexMatches
from passerby.services.storage.vectors import VectorReader
from passerby.shared.errors import StoreError
from passerby.shared.geometry import Vectors

_MAX_FETCH_COUNT = 16_384
"""The largest `limit` that a Milvus server accepts."""
_MIN_FILTER_SELECTIVITY = 0.1
"""If a smaller fraction of the views passes the filters, those views are scanned exactly instead."""
_OVERFETCH_FACTOR = 2
"""A filtered search fetches this many times the rows that it is expected to need."""

log = logging.getLogger(__name__)


class MilvusIndex:
    """A `VectorIndex` with local files under `root`. `create_engine` returns the engine of a generation."""

    def __init__(
        self, root: Path, reader: VectorReader, create_engine: Callable[[int], MilvusEngine]
    ) -> None:
        self.directory = IndexDirectory(root, list_milvus_paths)
        self._reader = reader
        self._create_engine = create_engine
        self._engines: dict[int, MilvusEngine] = {}
        self._lock = threading.RLock()

    def get_last_indexed_row(self, generation: int) -> int:
        try:
            return int((self.directory.get_generation_directory(generation) / LAST_ROW_FILE_NAME).read_text())
        except (OSError, ValueError):
            return 0

    def find_nearest_rows(
        self, generation: int, queries: Vectors, count: int, filters: Filters
    ) -> IndexMatches:
        """Search Milvus. With `filters`, over-fetch, and return no matches unless `count` rows pass."""
        is_filtered = filters != Filters()
        fetch_count = count
        if is_filtered:
            selectivity = self._reader.estimate_selectivity(filters)
            if selectivity < _MIN_FILTER_SELECTIVITY:
                return IndexMatches()
            fetch_count = math.ceil(_OVERFETCH_FACTOR * count / selectivity)
        if fetch_count > _MAX_FETCH_COUNT:
            return IndexMatches()
        rows_per_query, last_row = self._search_engine(generation, queries, fetch_count)
        if is_filtered:
            rows_per_query = [self._reader.filter_rows(rows, filters)[:count] for rows in rows_per_query]
            if any(len(rows) < count for rows in rows_per_query):
                return IndexMatches()
        return IndexMatches(list(chain.from_iterable(rows_per_query)), last_row)

    def add_new_rows(self, generation: int) -> None:
        with self._lock:
            try:
                self._insert_new_rows(generation)
            except Exception as error:
                log.warning("The vector index could not be written; the next run rebuilds it: %s", error)
                self._discard_files()

    def delete_files(self, except_generation: int | None = None) -> None:
        """Delete the local files. `ServerBinding` drops the collections on a server."""
        with self._lock:
            self.close()
            self.directory.delete_generations(except_generation)

    def close(self) -> None:
        with self._lock:
            while self._engines:
                _, engine = self._engines.popitem()
                with suppress(Exception):  # another process may have deleted its directory
                    engine.close()

    def _search_engine(self, generation: int, queries: Vectors, count: int) -> tuple[list[list[int]], int]:
        """Return the `count` nearest rows for each of `queries`, and the last row that the index covers.

        Return `([], 0)` if another thread or process holds the index, or if it fails.
        """
        if not self._lock.acquire(blocking=False):
            return [], 0
        try:
            last_row = self.get_last_indexed_row(generation)
            engine = self._open_engine(generation) if last_row else None
            if engine:
                return engine.search_rows(queries, count), last_row
        except Exception as error:
            log.warning("The vector index failed, so searches are slower until it is rebuilt: %s", error)
            self._discard_files()
        finally:
            self._lock.release()
        return [], 0

    def _insert_new_rows(self, generation: int) -> None:
        """Insert the rows after the last indexed one, and then record the new last row."""
        previous_last_row = self.get_last_indexed_row(generation)
        last_row = previous_last_row
        below_row = self._reader.get_first_unfinished_row()
        for rows, vectors in self._reader.scan_vectors(Filters(), previous_last_row, below_row):
            directory = self.directory.create_generation_directory(generation)
            engine = self._open_engine(generation)
            if engine is None:
                return
            if last_row and not engine.has_collection():
                raise StoreError(f"the Milvus collection of generation {generation} was dropped")
            pairs = zip(rows.tolist(), vectors.tolist(), strict=True)
            engine.upsert_entities([{"row": row, "vector": vector} for row, vector in pairs])
            last_row = int(rows[-1])
        if last_row != previous_last_row:
            self._engines[generation].commit_entities()
            draft_path = directory / LAST_ROW_DRAFT_NAME
            draft_path.write_text(str(last_row))
            draft_path.replace(directory / LAST_ROW_FILE_NAME)

    def _open_engine(self, generation: int) -> MilvusEngine | None:
        """Return the engine of `generation`, or None while another process holds it."""
        if generation not in self._engines:
            self.close()
            self._engines[generation] = self._create_engine(generation)
        engine = self._engines[generation]
        return engine if engine.try_open(self.directory.get_generation_directory(generation)) else None

    def _discard_files(self) -> None:
        """Delete the local files after a failure, so that the next update rebuilds the index."""
        with suppress(OSError):
            self.delete_files()
