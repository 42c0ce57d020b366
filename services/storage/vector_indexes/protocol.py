"""The interface that every kind of vector index implements."""

from dataclasses import dataclass, field
from typing import Protocol

from passerby.services.storage.catalogue import Filters
from passerby.shared.geometry import Vectors


@dataclass(frozen=True)
class IndexMatches:
    """The result of a search. The default value means that the index could not answer."""

    rows: list[int] = field(default_factory=list)
    """Row numbers of the `views` table, in no defined order. A row may occur more than once."""
    last_searched_row: int = 0
    """The search covered the rows up to this one. The caller scans the later rows."""


class VectorIndex(Protocol):
    """An index over the catalogue's vectors, from which it can always be rebuilt.

    It covers a prefix of the rows. `generation` is a counter that the store increments whenever it erases
    or replaces vectors: an index never answers from the data of another generation.
    """

    def get_last_indexed_row(self, generation: int) -> int:
        """Return the last row that the index of `generation` covers, or 0."""

    def find_nearest_rows(
        self, generation: int, queries: Vectors, count: int, filters: Filters
    ) -> IndexMatches:
        """Return rows that pass `filters` and include the `count` nearest to any of `queries`.

        The metric is the inner product, and the result may be approximate. An index that is missing,
        damaged or locked returns `IndexMatches()` and does not raise.
        """

    def add_new_rows(self, generation: int) -> None:
        """Index the new rows before the first unfinished source. A failure is logged, not raised.

        Requires the store's writer lock.
        """

    def delete_files(self, except_generation: int | None = None) -> None:
        """Delete the local files of every generation other than `except_generation`."""

    def close(self) -> None:
        """Release threads, file locks and connections."""
