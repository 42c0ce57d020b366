"""Selection of the one vector index that a store builds and reads."""

import logging
from pathlib import Path

from passerby.services.storage.catalogue import Filters
from passerby.services.storage.vector_indexes.exact_scan import ExactScan
from passerby.services.storage.vector_indexes.faiss_index import FaissIndex
from passerby.services.storage.vector_indexes.milvus_index import MilvusIndex
from passerby.services.storage.vector_indexes.protocol import IndexMatches, VectorIndex
from passerby.services.storage.vector_indexes.server_binding import ServerBinding
from passerby.services.storage.vectors import VectorReader
from passerby.shared.config.settings import VectorIndexKind
from passerby.shared.geometry import Vectors

_FAISS_DIRECTORY_NAME = "codes"
_MILVUS_DIRECTORY_NAME = "milvus"

log = logging.getLogger(__name__)


class IndexSelector:
    """Sends searches and updates to the index of `kind`, and deletions to every kind.

    A store with fewer than `exact_scan_below` views uses the exact scan, whatever `kind` is.
    """

    def __init__(
        self,
        store_directory: Path,
        reader: VectorReader,
        server: ServerBinding,
        kind: VectorIndexKind,
        exact_scan_below: int,
    ) -> None:
        self._reader = reader
        self._server = server
        self._kind = kind
        self._min_indexed_views = max(exact_scan_below, 1)
        self._exact_scan = ExactScan(reader)
        faiss = FaissIndex(store_directory / _FAISS_DIRECTORY_NAME, reader)
        milvus = MilvusIndex(store_directory / _MILVUS_DIRECTORY_NAME, reader, server.create_engine)
        self._indexes: dict[str, VectorIndex] = {"exact": self._exact_scan, "faiss": faiss, "milvus": milvus}
        self.directories = [milvus.directory.root, faiss.directory.root]

    def get_configured_index(self) -> VectorIndex:
        """Return the index that the store uses from `exact_scan_below` views on."""
        if self._kind == "auto":  # not cached, since another process may change the store's server
            return self._indexes["milvus" if self._server.uri else "faiss"]
        return self._indexes[self._kind]

    def find_nearest_rows(self, generation: int, queries: Vectors, count: int, filters: Filters) -> list[int]:
        """Search the index, and scan the rows that it did not cover. Return the rows from both."""
        index = self.get_configured_index()
        matches = IndexMatches()
        if index.get_last_indexed_row(generation) >= self._min_indexed_views:
            matches = index.find_nearest_rows(generation, queries, count, filters)
        return matches.rows + self._exact_scan.scan_rows(queries, count, filters, matches.last_searched_row)

    def update_index(self, generation: int) -> None:
        """Add new rows to the index in use, and delete the files of the others. Requires the writer lock."""
        is_large = self._reader.has_at_least_views(self._min_indexed_views)
        active_index = self.get_configured_index() if is_large else self._exact_scan
        active_index.add_new_rows(generation)
        for index in self._indexes.values():
            if index is not active_index:
                try:
                    index.delete_files()
                except OSError as error:
                    log.warning("An unused vector index could not be deleted: %s", error)

    def delete_outdated_files(self, generation: int) -> None:
        """Delete the local files of every kind of index, except those of `generation`."""
        for index in self._indexes.values():
            index.delete_files(except_generation=generation)

    def close(self) -> None:
        for index in self._indexes.values():
            index.close()
