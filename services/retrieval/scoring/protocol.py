"""The interface between ranking and the scoring of one kind of query."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from passerby.services.embedding.view_features import ViewFeatures
from passerby.shared.geometry import Array, Indices, ScoreArray, Vectors


@dataclass(frozen=True)
class Shortlist:
    """The N stored views that the vector index found for a query."""

    features: ViewFeatures
    sighting_indices: Indices
    """(N,): a number that is equal for the views of one sighting."""
    read_patch_codes: Callable[[Sequence[int]], Array]
    """Returns uint8 (M, bytes) for M indices into this shortlist."""


class Scorer(Protocol):
    """A query, in the form in which it is compared with stored views."""

    @property
    def vectors(self) -> Vectors:
        """The vectors for the vector index. The shortlist has the views nearest to any of them."""

    @property
    def strong_score(self) -> float:
        """The minimum score of a strong hit."""

    def score_views(self, shortlist: Shortlist) -> ScoreArray:
        """Return the score of each view. A sighting has the score of its best view."""
