"""The retrieval scores of an attack under an evaluation protocol."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from passerby.services.audit.protocol import EvaluationProtocol, Trial
from passerby.shared import metrics
from passerby.shared.geometry import Vectors
from passerby.shared.metrics import Scores
from passerby.shared.reranking import rerank_k_reciprocal

CHANCE_TOLERANCE = 1e-6
"""An mAP that exceeds chance by no more than this differs from it only by rounding."""
_MIN_BOOTSTRAP_IDENTITIES = 5
"""With fewer identities a bootstrap interval is meaningless, so no attack counts as above chance."""
_TAIL_PROBABILITY = 0.025

RerankingParameters = tuple[int, int, float]
"""k1, k2 and lambda of k-reciprocal re-ranking."""


@dataclass(frozen=True)
class AttackResult:
    """The scores of one attack over all trials, and the vectors that produced them."""

    name: str
    description: str
    scores: Scores
    """Its `queries` are dataset rows."""
    gallery_size: int
    """The mean number of images that a query is ranked against."""
    vectors: Sequence[Vectors] = ()
    """The vectors of the test rows of each trial."""

    @cached_property
    def interval(self) -> tuple[float, float]:
        """The 95% bootstrap interval of the mAP."""
        return metrics.bootstrap_interval(self.scores.precisions, self.scores.identities)

    @property
    def identity_count(self) -> int:
        """The number of identities that have a scored query."""
        return len(np.unique(self.scores.identities))

    @cached_property
    def beats_chance(self) -> bool:
        """Whether the mAP is significantly above chance, with no correction for other attacks."""
        return self.beats_chance_among(1)

    def beats_chance_among(self, attack_count: int) -> bool:
        """Return whether the mAP is significantly above chance, Bonferroni-corrected for `attack_count`."""
        if self.identity_count < _MIN_BOOTSTRAP_IDENTITIES:
            return False
        margins = self.scores.precisions - self.scores.chances[:, 0]
        tail_probability = _TAIL_PROBABILITY / attack_count
        lower_bound, _ = metrics.bootstrap_interval(margins, self.scores.identities, tail_probability)
        return lower_bound > CHANCE_TOLERANCE

    def to_metrics(self) -> dict[str, Any]:
        """Return the attack's JSON entry: each metric with its interval and chance level, and the counts."""
        means = dict(zip(metrics.METRIC_NAMES, self.scores.values.mean(0).tolist(), strict=True))
        chance_levels = dict(zip(metrics.METRIC_NAMES, self.scores.chances.mean(0).tolist(), strict=True))
        intervals = {
            f"{name}_interval": metrics.bootstrap_interval(column, self.scores.identities)
            for name, column in zip(metrics.METRIC_NAMES, self.scores.values.T, strict=True)
        }
        return {
            "name": self.name,
            **means,
            **intervals,
            "chance": chance_levels,
            "beats_chance": self.beats_chance,
            "queries": len(self.scores.queries),
            "identities": self.identity_count,
            "gallery": self.gallery_size,
        }


def evaluate_vectors(
    name: str,
    description: str,
    protocol: EvaluationProtocol,
    vectors: Sequence[Vectors],
    trials: Sequence[Trial] | None = None,
    reranking: RerankingParameters | None = None,
) -> AttackResult:
    """Rank each trial's gallery for its queries, by cosine or with `reranking`, and return the scores.

    `vectors` holds the vectors of the test rows of each of `trials`, which default to those of `protocol`.
    """
    trials = trials or protocol.trials
    trial_scores = []
    for trial, test_vectors in zip(trials, vectors, strict=True):
        if reranking:
            similarities = rerank_k_reciprocal(test_vectors, trial.queries, trial.gallery, *reranking)
        else:
            similarities = metrics.compute_cosines(test_vectors[trial.queries], test_vectors[trial.gallery])
        labels = protocol.labels[trial.test]
        scores = metrics.score_rankings(similarities, labels[trial.queries], labels[trial.gallery])
        query_rows = trial.test[trial.queries]
        trial_scores.append(replace(scores, queries=query_rows[scores.queries]))
    gallery_size = round(np.mean([len(trial.gallery) for trial in trials]))
    return AttackResult(name, description, Scores.concatenate_parts(trial_scores), gallery_size, vectors)


def rerank_result(
    result: AttackResult, protocol: EvaluationProtocol, original_weight: float = 0.3
) -> AttackResult:
    """Return `result` scored again after k-reciprocal re-ranking (Zhong et al., 2017).

    k1 and k2 follow the median number of images per identity, up to the published 20 and 6.
    `original_weight` is lambda, the weight of the original distance.
    """
    identities = protocol.labels.identities[protocol.full_trial.test]
    median_image_count = np.median(np.unique(identities[identities >= 0], return_counts=True)[1])
    k1 = int(np.clip(2 * median_image_count, 4, 20))
    k2 = int(np.clip(median_image_count / 2 + 1, 2, 6))
    description = f"The same as {result.name}, with k-reciprocal re-ranking."
    return evaluate_vectors(
        f"{result.name}-reranked", description, protocol, result.vectors, reranking=(k1, k2, original_weight)
    )


def select_strongest(results: Sequence[AttackResult]) -> AttackResult:
    """Return the one of `results` whose mAP is furthest above chance, which depends on the gallery size."""
    return max(results, key=lambda result: result.scores.map - result.scores.chance)
