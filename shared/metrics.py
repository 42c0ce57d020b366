"""Re-identification metrics, with their chance levels and bootstrap confidence intervals.

Tied scores get the mean of the metric over all their orders. An attacker who cannot distinguish anybody
therefore scores exactly chance, whatever the order of the files.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import Self

import numpy as np
from scipy.special import digamma, gammaln

from passerby.shared.geometry import Array, Indices, ScoreArray, Vectors

METRIC_NAMES = ("map", "map_at_r", "rank1", "rank5", "rank10", "minp")
_RANKS = np.array([1, 5, 10])
_RESAMPLE_COUNT = 2000
_QUERY_BATCH_SIZE = 512


@dataclass(frozen=True)
class Labels:
    """Integer labels, (N,) each. A negative identity marks a distractor, which matches nothing."""

    identities: Array
    cameras: Array

    def __getitem__(self, rows: Indices) -> Self:
        return type(self)(self.identities[rows], self.cameras[rows])

    def __len__(self) -> int:
        return len(self.identities)


@dataclass(frozen=True)
class Scores:
    """The metrics of each query that has a match in the gallery."""

    queries: Indices
    """The index of each scored query among all queries."""
    identities: Array
    """int (N,): the identity of each scored query."""
    values: Array
    """float (N, len(METRIC_NAMES))"""
    chances: Array
    """The expected `values` of a random ranking."""

    @classmethod
    def concatenate_parts(cls, parts: Sequence[Self]) -> Self:
        """Return the rows of all `parts` as one `Scores`."""
        columns = [np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)]
        return cls(*columns)

    @property
    def precisions(self) -> ScoreArray:
        """The average precision of each query."""
        return self.values[:, 0]

    @property
    def map(self) -> float:
        """The mean average precision."""
        return float(self.precisions.mean())

    @property
    def chance(self) -> float:
        """The mean average precision of a random ranking."""
        return float(self.chances[:, 0].mean())

    def compute_gain_over(self, other: Self) -> tuple[float, tuple[float, float]]:
        """Return this mAP minus that of `other`, which scores the same queries, with its 95% interval."""
        gains = self.precisions - other.precisions
        return float(gains.mean()), bootstrap_interval(gains, self.identities)


def normalize_vectors(vectors: Array) -> Vectors:
    """Return `vectors` scaled to unit L2 norm along the last axis. A zero vector stays zero."""
    vectors = np.asarray(vectors, np.float32)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def compute_cosines(queries: Vectors, gallery: Vectors) -> Iterator[ScoreArray]:
    """Yield each query's cosines to `gallery`. They are summed in float64, so that equal images tie."""
    queries = normalize_vectors(queries).astype(float)
    gallery = normalize_vectors(gallery).astype(float)
    for start in range(0, len(queries), _QUERY_BATCH_SIZE):
        yield from (queries[start : start + _QUERY_BATCH_SIZE] @ gallery.T).astype(np.float32)


def score_rankings(similarities: Iterable[ScoreArray], queries: Labels, gallery: Labels) -> Scores:
    """Score each query's `similarities` to the gallery by the Market-1501 protocol (Zheng et al., 2015).

    Matches from the query's own camera are ignored, and a query with no other match is not scored.
    """
    scored_queries, values, chances = [], [], []
    for query_index, row in enumerate(similarities):
        same_identity = np.flatnonzero(gallery.identities == queries.identities[query_index])
        is_same_camera = gallery.cameras[same_identity] == queries.cameras[query_index]
        if is_same_camera.all() or queries.identities[query_index] < 0:
            continue
        distances = np.sort(-np.delete(row, same_identity[is_same_camera]))
        if not np.isfinite(distances[[0, -1]]).all():
            raise ValueError(f"a similarity of query {query_index} is not a number")
        match_distances, match_counts = np.unique(-row[same_identity[~is_same_camera]], return_counts=True)
        preceding_counts = distances.searchsorted(match_distances)
        tied_counts = distances.searchsorted(match_distances, "right") - preceding_counts
        scored_queries.append(query_index)
        values.append(_compute_expected_metrics(preceding_counts, tied_counts, match_counts))
        chances.append(_compute_chance_metrics(len(distances), int(match_counts.sum())))
    rows = np.array(scored_queries, int)
    shape = (-1, len(METRIC_NAMES))
    return Scores(rows, queries.identities[rows], np.reshape(values, shape), np.reshape(chances, shape))


def bootstrap_interval(values: ScoreArray, identities: Array, tail: float = 0.025) -> tuple[float, float]:
    """Return the interval of the mean of `values` that excludes the probability `tail` at each end.

    Images of one person are not independent, so the bootstrap resamples `identities`, not rows.
    """
    _, group_indices = np.unique(identities, return_inverse=True)
    sums = np.bincount(group_indices, values)
    counts = np.bincount(group_indices)
    resamples = np.random.default_rng(0).integers(
        len(sums), size=(_RESAMPLE_COUNT, len(sums)), dtype=np.int32
    )
    low, high = np.quantile(sums[resamples].sum(1) / counts[resamples].sum(1), [tail, 1 - tail])
    return float(low), float(high)


@cache
def _compute_chance_metrics(gallery_size: int, match_count: int) -> Array:
    """Return the expected metrics of a random ranking, which is one in which all images tie."""
    return _compute_expected_metrics(np.array([0]), np.array([gallery_size]), np.array([match_count]))


def _compute_expected_metrics(preceding: Array, tied: Array, matches: Array) -> Array:
    """Return one query's `METRIC_NAMES`, averaged over all orders of tied scores.

    Each argument has one entry for each group of equal scores that holds a match, best first: the number of
    images before the group, the number in it, and the number of true matches in it.
    """
    match_count = matches.sum()
    match_rate = (matches - 1) / np.maximum(tied - 1, 1)
    # A match at position j of its group is on average match number offset + (preceding + j) * match_rate.
    offset = matches.cumsum() - matches + 1 - match_rate * (preceding + 1)
    # The first row counts all positions, for mAP, and the second those among the top R, for mAP@R.
    positions = np.stack([tied, np.clip(match_count - preceding, 0, tied)])
    harmonic_sums = digamma(preceding + positions + 1) - digamma(preceding + 1)
    precisions = matches / tied * (match_rate * positions + offset * harmonic_sums)
    average_precisions = precisions.sum(1) / match_count

    # Rank-k fails if the positions of the first group that lie in the top k hold no match.
    top_positions = np.clip(_RANKS - preceding[0], 0, tied[0])
    log_miss_probabilities = _log_choose(tied[0] - matches[0], top_positions) - _log_choose(
        tied[0], top_positions
    )
    rank_accuracies = 1 - np.exp(log_miss_probabilities)

    # mINP (Ye et al., 2021) depends on the position of the last match in the last group.
    last_positions = np.arange(matches[-1], tied[-1] + 1)
    probabilities = np.exp(
        _log_choose(last_positions - 1, matches[-1] - 1) - _log_choose(tied[-1], matches[-1])
    )
    inverse_negative_penalty = probabilities @ (match_count / (preceding[-1] + last_positions))
    return np.concatenate([average_precisions, rank_accuracies, [inverse_negative_penalty]])


def _log_choose(n: Array, k: Array) -> Array:
    """Return the natural logarithm of the binomial coefficient."""
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
