"""Attackers that train no neural network: a linear probe on images, one on graphs, and their fusion."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from sklearn.utils.extmath import randomized_range_finder

from passerby.services.audit.job_context import JobContext
from passerby.services.audit.protocol import EvaluationProtocol, Trial
from passerby.services.audit.results import AttackResult, evaluate_vectors
from passerby.services.embedding.linear_metric import LinearMetric, WeightedFusion
from passerby.services.embedding.trait_encoder import TraitEncoder
from passerby.services.scene_graph.traits import GraphAttributes
from passerby.shared.geometry import Array, Indices, Vectors

Attacker = Callable[[Trial], Vectors]
"""Fits on a trial's training rows, and returns the vectors of its test rows."""

_IMAGE_RIDGE = 1.7
"""PLDA regularization for image features, tuned on Market-1501's training identities."""
_GRAPH_RIDGE = 9.0
"""PLDA regularization for graph features, tuned on Market-1501's query identities."""
DEFAULT_RIDGES = (_IMAGE_RIDGE, 0.1, 0.001)
"""The candidates for an unknown model, which may encode identity in directions of low variance."""
_MAX_PROBE_DIMENSIONS = 1024
_GRAPH_WEIGHTS = (0.2, 0.3, 0.1, 0.4, 0.5, 0, 0.7, 1)
"""Candidates for the weight of the graphs in a fusion. The first is the default, and wins a tie."""


def run_attack(name: str, description: str, protocol: EvaluationProtocol, attacker: Attacker) -> AttackResult:
    """Run `attacker` on every trial of `protocol`, and return its scores."""
    return evaluate_vectors(name, description, protocol, [attacker(trial) for trial in protocol.trials])


def add_camera_centering(protocol: EvaluationProtocol, attacker: Attacker) -> Attacker:
    """Return an attacker that subtracts each camera's mean from the vectors of `attacker`."""
    return lambda trial: protocol.center_for_scoring(attacker(trial), trial.test)


def build_frozen_attacker(vectors: Vectors, rows: Indices | None = None) -> Attacker:
    """Return an attacker that uses `vectors` without training.

    `vectors` has one row for each of the sorted dataset `rows`, or for every dataset row if `rows` is None.
    """
    return lambda trial: vectors[trial.test if rows is None else rows.searchsorted(trial.test)]


class Probe:
    """An attacker that fits a linear metric (probabilistic LDA) on any model's vectors.

    In a trial without training rows, it only centers the vectors.
    """

    def __init__(
        self, protocol: EvaluationProtocol, vectors: Vectors, ridges: Sequence[float] = (_IMAGE_RIDGE,)
    ) -> None:
        """`vectors` has one row per dataset row. Of several `ridges`, the best in validation is used."""
        self._protocol = protocol
        self._ridges = ridges
        self._identities = protocol.labels.identities
        self._features = protocol.subtract_camera_means(vectors)
        self.feature_count = vectors.shape[1]
        dimensions = min(_MAX_PROBE_DIMENSIONS, *vectors.shape)
        if dimensions == self.feature_count:
            self._basis = np.eye(dimensions, dtype=np.float32)
        else:
            self._basis = randomized_range_finder(self._features.T, size=dimensions, n_iter=1, random_state=0)
        self._reduced_features = self._features @ self._basis

    def __call__(self, trial: Trial) -> Vectors:
        return self._project_test_rows(self._reduced_features, trial)

    def exclude_features(self, columns: slice) -> Attacker:
        """Return the same attacker, refitted without the feature `columns`."""
        features = self._reduced_features - self._features[:, columns] @ self._basis[columns]
        return lambda trial: self._project_test_rows(features, trial)

    def compute_projection(self, trial: Trial) -> Array:
        """Return the probe fitted on `trial` as one matrix, float (`feature_count`, output dimensions)."""
        return self._basis @ self._fit_metric(self._reduced_features, trial).projection

    def _project_test_rows(self, features: Vectors, trial: Trial) -> Vectors:
        """Return the centered test `features` of `trial`, under a metric fitted on its training rows."""
        vectors = features[trial.test]
        if len(trial.train):
            vectors = self._fit_metric(features, trial)(vectors)
        return self._protocol.center_for_scoring(vectors, trial.test)

    def _fit_metric(self, features: Vectors, trial: Trial) -> LinearMetric:
        return self._fit_plda(features, trial.train, self._select_ridge(features, trial))

    def _fit_plda(self, features: Vectors, rows: Indices, ridge: float) -> LinearMetric:
        return LinearMetric.fit_plda(features[rows], self._identities[rows], ridge)

    def _select_ridge(self, features: Vectors, trial: Trial) -> float:
        """Return the ridge with the highest mAP on held-out training identities, or else the first."""
        if len(self._ridges) == 1:
            return self._ridges[0]
        validation = self._protocol.build_validation_trial(trial)
        if validation is None:
            return self._ridges[0]

        def score_ridge(ridge: float) -> float:
            metric = self._fit_plda(features, validation.train, ridge)
            return _compute_map(self._protocol, validation, metric(features[validation.test]))

        return max(self._ridges, key=score_ridge)


class GraphProbe:
    """An attacker that fits a linear metric (probabilistic LDA) on the attributes of scene graphs."""

    def __init__(
        self, context: JobContext, protocol: EvaluationProtocol, graphs: Sequence[GraphAttributes]
    ) -> None:
        self._context = context
        self._protocol = protocol
        self.graphs = graphs
        self._untrained_encoder = TraitEncoder.from_attributes(graphs)

    def __call__(self, trial: Trial) -> Vectors:
        test_graphs = [self.graphs[row] for row in trial.test]
        vectors = self._context.run_encoder(self.fit_encoder(trial), test_graphs)
        return self._protocol.center_for_scoring(vectors, trial.test)

    def fit_encoder(self, trial: Trial) -> TraitEncoder:
        """Return an encoder fitted on the training rows of `trial`, or an untrained one if it has none."""
        rows = trial.train
        if not len(rows):
            return self._untrained_encoder
        features = self._untrained_encoder([self.graphs[row] for row in rows])
        features = self._protocol.subtract_camera_means(features, rows)
        metric = LinearMetric.fit_plda(features, self._protocol.labels.identities[rows], _GRAPH_RIDGE)
        return replace(self._untrained_encoder, metric=metric)


def build_fusion_attacker(
    context: JobContext, protocol: EvaluationProtocol, image_attacker: Attacker, graph_attacker: Attacker
) -> Attacker:
    """Return an attacker whose similarity is a weighted mean of `image_attacker`'s and `graph_attacker`'s.

    The weight is selected on training identities that are held out from both attackers.
    """

    def select_graph_weight(trial: Trial) -> float:
        validation = protocol.build_validation_trial(trial)
        if validation is None:
            return _GRAPH_WEIGHTS[0]
        image_vectors = image_attacker(validation)
        graph_vectors = graph_attacker(validation)

        def score_weight(weight: float) -> float:
            return _compute_map(protocol, validation, WeightedFusion(weight)(image_vectors, graph_vectors))

        return max(_GRAPH_WEIGHTS, key=score_weight)

    def fuse_vectors(trial: Trial) -> Vectors:
        fusion = WeightedFusion(select_graph_weight(trial))
        return context.run_encoder(fusion, image_attacker(trial), graph_attacker(trial))

    return fuse_vectors


def _compute_map(protocol: EvaluationProtocol, trial: Trial, vectors: Vectors) -> float:
    """Return the mean average precision of `vectors`, which are those of the test rows of `trial`."""
    return evaluate_vectors("", "", protocol, [vectors], [trial]).scores.map
