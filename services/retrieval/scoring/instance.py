"""The probability that a view shows the same object as a query image, for SigLIP 2.

The shortlist is re-ranked by local patch matching. Each similarity is then corrected for hubness, as in
CSLS (Conneau et al., 2018): it counts for less if the query, or the view, is also similar to many other
sightings. A logistic function of the result is the score. `benchmarks/calibration.py` fits it.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from passerby.services.embedding import color_layout, patch_matching
from passerby.services.embedding.color_naming import ColorClassifier
from passerby.services.embedding.view_features import ViewFeatures
from passerby.services.embedding.zero_shot import VEHICLE_LABELS, ZeroShotLabeler
from passerby.services.retrieval.scoring.protocol import Shortlist
from passerby.shared.geometry import Array, Indices, ScoreArray, Vectors, apply_nms

_MIN_VEHICLE_PROBABILITY = 0.25

_MAX_PATCH_MATCHED_VIEWS = 400
_MAX_PATCH_MATCHED_EXAMPLES = 32
_PATCH_SIMILARITY_PER_COSINE = 0.55
"""Estimates, on the low side, the patch similarity of a view that is too far down to be matched."""

# The embedder sees little in a small view, so the color layout is added, with a weight that is interpolated
# from the side length of the smaller of the two images.
_COLOR_WEIGHT_SIDES_PIXELS = (28, 48, 96)
_COLOR_WEIGHTS = (1.0, 0.3, 0.0)
_NEUTRAL_COLOR_SIMILARITY = 0.9

_PAIR_COUNT_RANGE = (4, 12)
"""The calibration compares up to four pairs of views. Beyond twelve, further views are redundant."""
_PENALTY_PER_LOG_PAIR_COUNT = 0.025

_COHORT_SIZE = 24
"""The best sightings, whose similarities to each other measure hubness."""
_NEIGHBOR_COUNT = 5


@dataclass(frozen=True)
class InstanceCalibration:
    """The parameters of the score for one kind of object."""

    cosine_weight: float
    """The fraction of a similarity that is the cosine. The rest is the patch similarity."""
    shade_weight: float
    """Subtracted if the named shades of two views disagree entirely. Patches say little about color."""
    hubness_range: tuple[float, float]
    """The similarities to which a neighbor's is clipped. A store without lookalikes has the lower one."""
    duplicate_similarity: float
    """From this similarity, two sightings count as one neighbor."""
    query_hubness_weight: float
    view_hubness_weight: float
    slope: float
    midpoint: float
    """The corrected similarity at which the probability is 0.5."""


VEHICLE_CALIBRATION = InstanceCalibration(
    cosine_weight=0.22,
    shade_weight=0.08,
    hubness_range=(0.56, 0.65),
    duplicate_similarity=0.68,
    query_hubness_weight=0.2,
    view_hubness_weight=0.55,
    slope=85,
    midpoint=0.612,
)
"""Vehicles are mass-produced, so two different ones are often more alike than two views of another object."""
OBJECT_CALIBRATION = InstanceCalibration(
    cosine_weight=0.7,
    shade_weight=0.04,
    hubness_range=(0.65, 0.8),
    duplicate_similarity=0.8,
    query_hubness_weight=0.15,
    view_hubness_weight=0.15,
    slope=46,
    midpoint=0.72,
)


def choose_calibration(examples: ViewFeatures, labeler: ZeroShotLabeler) -> InstanceCalibration:
    """Return the calibration for the kind of object that `examples` show."""
    probabilities = labeler.predict_probabilities(examples.vectors)
    is_vehicle = (
        probabilities[np.isin(labeler.labels, list(VEHICLE_LABELS))].sum() >= _MIN_VEHICLE_PROBABILITY
    )
    return VEHICLE_CALIBRATION if is_vehicle else OBJECT_CALIBRATION


@dataclass(frozen=True)
class InstanceScorer:
    """Scores views for the object in `examples`, which have the patch codes `example_codes`."""

    examples: ViewFeatures
    example_codes: Array
    calibration: InstanceCalibration
    colors: ColorClassifier
    strong_score = 0.6

    @property
    def vectors(self) -> Vectors:
        return self.examples.vectors

    def score_views(self, shortlist: Shortlist) -> ScoreArray:
        similarities = self.compute_corrected_similarities(shortlist)
        return expit(self.calibration.slope * (similarities - self.calibration.midpoint))

    def compute_corrected_similarities(self, shortlist: Shortlist) -> ScoreArray:
        """Return the similarity of each view to its most similar example, less the hubness of both."""
        similarities = self._match_examples(shortlist) - self._compute_pair_penalties(shortlist)
        order = np.argsort(-similarities, kind="stable")
        _, first_positions = np.unique(shortlist.sighting_indices[order], return_index=True)
        cohort = order[np.sort(first_positions)[:_COHORT_SIZE]]
        cohort_similarities = self._match_cohort(shortlist, cohort)
        # An object that was seen many times is not its own lookalike, and is one neighbor of any other.
        is_duplicate = cohort_similarities >= self.calibration.duplicate_similarity
        np.fill_diagonal(is_duplicate, True)
        neighbors = apply_nms(is_duplicate, similarities[cohort])
        query_hubness = self._compute_hubness(similarities[cohort[neighbors[1:]]])

        # All views of a sighting have the hubness of its best one. Outside the cohort, it is unknown, and the
        # highest in the cohort is assumed.
        view_hubness = np.full(len(similarities), np.nan)
        for position, sighting_index in enumerate(shortlist.sighting_indices[cohort]):
            others = neighbors[~is_duplicate[position, neighbors]]
            hubness = self._compute_hubness(cohort_similarities[position, others])
            view_hubness[shortlist.sighting_indices == sighting_index] = hubness
        view_hubness[np.isnan(view_hubness)] = np.nanmax(view_hubness)
        similarities -= self.calibration.query_hubness_weight * query_hubness
        return similarities - self.calibration.view_hubness_weight * view_hubness

    def _match_examples(self, shortlist: Shortlist) -> ScoreArray:
        """Return the similarity of each view in `shortlist` to its most similar example."""
        cosines = shortlist.features.vectors @ self.vectors.T
        rows = np.argsort(-cosines.max(1), kind="stable")[:_MAX_PATCH_MATCHED_VIEWS]
        columns = np.argsort(-cosines.max(0), kind="stable")[:_MAX_PATCH_MATCHED_EXAMPLES]
        patch_similarities = _PATCH_SIMILARITY_PER_COSINE * cosines
        patch_similarities[np.ix_(rows, columns)] = patch_matching.compute_patch_similarity(
            shortlist.read_patch_codes(rows.tolist()), self.example_codes[columns]
        )
        return self._combine_similarities(shortlist.features, self.examples, patch_similarities).max(1)

    def _compute_pair_penalties(self, shortlist: Shortlist) -> ScoreArray:
        """Return, for each view, by how much the best of many pairs of views overstates a similarity."""
        view_counts = np.bincount(shortlist.sighting_indices)[shortlist.sighting_indices]
        pair_counts = (len(self.vectors) * view_counts).clip(*_PAIR_COUNT_RANGE)
        return _PENALTY_PER_LOG_PAIR_COUNT * np.log(pair_counts / _PAIR_COUNT_RANGE[0])

    def _match_cohort(self, shortlist: Shortlist, cohort: Indices) -> Array:
        """Return the similarities (C, C) between the views with the indices `cohort`."""
        codes = shortlist.read_patch_codes(cohort.tolist())
        features = shortlist.features.select_rows(cohort)
        patch_similarities = patch_matching.compute_patch_similarity(codes, codes)
        return self._combine_similarities(features, features, patch_similarities)

    def _combine_similarities(
        self, views: ViewFeatures, examples: ViewFeatures, patch_similarities: Array
    ) -> Array:
        """Return the similarities (N, Q) from the cosines, the colors and `patch_similarities`."""
        cosine_weight = self.calibration.cosine_weight
        similarities = cosine_weight * (views.vectors @ examples.vectors.T)
        similarities += (1 - cosine_weight) * patch_similarities
        shade_similarities = self.colors.compute_shade_similarity(views.vectors, examples.vectors)
        similarities -= self.calibration.shade_weight * (1 - shade_similarities)
        smaller_sides = np.minimum.outer(views.side_lengths, examples.side_lengths)
        color_weights = np.interp(smaller_sides, _COLOR_WEIGHT_SIDES_PIXELS, _COLOR_WEIGHTS)
        if color_weights.any():
            colors = color_layout.compute_color_similarity(views.color_layouts, examples.color_layouts)
            similarities += color_weights * (colors - _NEUTRAL_COLOR_SIMILARITY)
        return similarities

    def _compute_hubness(self, neighbor_similarities: ScoreArray) -> float:
        """Return by how much the nearest neighbors, on average, exceed the lower end of `hubness_range`."""
        low, high = self.calibration.hubness_range
        nearest = np.sort(neighbor_similarities)[-_NEIGHBOR_COUNT:]
        return float((nearest.clip(low, high) - low).sum() / _NEIGHBOR_COUNT)
