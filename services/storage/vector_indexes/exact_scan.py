"""Brute-force search that reads the vectors from the catalogue."""

import numpy as np

from passerby.services.storage.catalogue import Filters
from passerby.services.storage.vector_indexes.protocol import IndexMatches
from passerby.services.storage.vectors import VectorReader
from passerby.shared.geometry import Vectors


class ExactScan:
    """A `VectorIndex` that has no files and always covers every row."""

    def __init__(self, reader: VectorReader) -> None:
        self._reader = reader

    def get_last_indexed_row(self, generation: int) -> int:
        return self._reader.get_last_row()

    def find_nearest_rows(
        self, generation: int, queries: Vectors, count: int, filters: Filters
    ) -> IndexMatches:
        last_row = self._reader.get_last_row()
        return IndexMatches(self.scan_rows(queries, count, filters), last_row)

    def scan_rows(self, queries: Vectors, count: int, filters: Filters, after_row: int = 0) -> list[int]:
        """Return the `count` rows after `after_row` that pass `filters` and best match any of `queries`."""
        best_rows = np.empty(0, int)
        best_scores = np.empty(0)
        for batch_rows, vectors in self._reader.scan_vectors(filters, after_row):
            rows = np.append(best_rows, batch_rows)
            scores = np.append(best_scores, (vectors @ queries.T).max(1))
            top_indices = np.argsort(-scores, kind="stable")[:count]
            best_rows = rows[top_indices]
            best_scores = scores[top_indices]
        return best_rows.tolist()

    def add_new_rows(self, generation: int) -> None:
        """Do nothing: the catalogue is the index."""

    def delete_files(self, except_generation: int | None = None) -> None:
        """Do nothing: there are no index files."""

    def close(self) -> None:
        """Do nothing: the store closes the catalogue."""
