"""Closed-form metric learning for re-identification, and weighted fusion of two embeddings."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.linalg
from scipy import sparse

from passerby.shared.geometry import Array, Vectors
from passerby.shared.metrics import normalize_vectors

_MAX_OUTPUT_DIM = 512
_BETWEEN_CLASS_PRIOR = 0.05
"""Between-class variance added to every direction, relative to the noise, so that unseen directions count."""
_MIN_NOISE_VARIANCE = 1e-9


@dataclass(frozen=True)
class LinearMetric:
    """A `projection`, float32 (input dim, output dim), after which vectors of one identity are similar."""

    projection: Array

    @classmethod
    def fit_plda(cls, features: Vectors, identities: Array, ridge: float) -> Self:
        """Fit probabilistic LDA (Ioffe, 2006) to centered `features` with the labels `identities`, (N,).

        `ridge` regularizes the within-class covariance, with an effect that shrinks as N grows. On the small
        datasets of an audit, this is more accurate than a small network, and much faster.
        """
        row_count = len(features)
        _, class_indices, class_sizes = np.unique(identities, return_inverse=True, return_counts=True)
        averaging = sparse.csr_array((1 / class_sizes[class_indices], (class_indices, np.arange(row_count))))
        class_means = averaging @ features
        residuals = features - class_means[class_indices].astype(features.dtype)
        within = (residuals.T @ residuals).astype(float) / (row_count - len(class_sizes))
        between = (features.T @ features) / row_count - within
        noise = np.eye(len(within)) * max(ridge * within.trace() / row_count, _MIN_NOISE_VARIANCE)
        variance_ratios, directions = scipy.linalg.eigh(
            between + _BETWEEN_CLASS_PRIOR * noise, within + noise, driver="gvd"
        )
        variance_ratios = variance_ratios.clip(0)
        projection = directions * np.sqrt(variance_ratios / (1 + 2 * variance_ratios))
        return cls(projection[:, -_MAX_OUTPUT_DIM:].astype(np.float32))

    def __call__(self, features: Vectors) -> Vectors:
        return features @ self.projection


@dataclass(frozen=True)
class WeightedFusion:
    """Concatenates two embeddings so that the cosine similarity is a weighted mean of their two.

    A trained fusion layer, as in cRID, relies on whichever branch fits the training identities best.
    """

    weight: float
    """The weight of the second embedding, from 0 to 1."""

    def __call__(self, first: Vectors, second: Vectors) -> Vectors:
        weighted_first = (1 - self.weight) ** 0.5 * normalize_vectors(first)
        weighted_second = self.weight**0.5 * normalize_vectors(second)
        return np.hstack([weighted_first, weighted_second])
