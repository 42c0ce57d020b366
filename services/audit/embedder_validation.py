"""The check before a store changes its embedder: the new one must not re-identify people better."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from passerby.services.audit import person_crops
from passerby.services.audit.job_context import JobContext
from passerby.services.audit.model_audit import measure_vectors
from passerby.services.audit.protocol import MIN_TRAINING_IDENTITIES, EvaluationProtocol
from passerby.services.audit.report.contents import format_percent
from passerby.services.audit.report.verdict import explain_weak_evidence
from passerby.services.embedding import runs
from passerby.services.embedding.encoders import CLIP, ImageModel
from passerby.shared.config.settings import Settings
from passerby.shared.errors import BadInputError, Refused
from passerby.shared.images import RgbImage
from passerby.shared.result_cache import open_memory_cache

_MAX_IMAGE_COUNT = 400
_MIN_SEARCHABLE_COSINE = 0.5
"""Text queries no longer find a view whose vector has a lower cosine to its CLIP vector."""
_MAX_UNSEARCHABLE_FRACTION = 0.1


def compare_embedders(
    settings: Settings, current_name: str, candidate_name: str, people_path: Path, views: Sequence[RgbImage]
) -> dict[str, object]:
    """Return, for each attack on the people in `people_path`, the current and the candidate embedder's mAP.

    Raises `Refused` if the candidate's is higher, and above chance, in either attack. Raises `BadInputError`
    if the people are too few, or if the candidate makes too many of the store's `views` unsearchable.
    """
    with open_memory_cache() as cache:  # vectors of a store's views must not be written outside it
        context = JobContext.create_local(settings, cache)
        maps_by_attack = _compare_attack_scores(context, current_name, candidate_name, people_path)
        if views and runs.read_card(candidate_name):
            _require_searchable_views(context, candidate_name, views)
        return maps_by_attack


def _require_searchable_views(context: JobContext, candidate_name: str, views: Sequence[RgbImage]) -> None:
    """Raise `BadInputError` if the candidate embeds too many of `views` far from their CLIP vectors.

    A trained embedder may treat objects as people if they are unlike its training objects.
    """
    candidate_vectors = context.embed_images(ImageModel(candidate_name), views)
    clip_vectors = context.embed_images(CLIP, views)
    unsearchable_count = int((np.vecdot(candidate_vectors, clip_vectors) < _MIN_SEARCHABLE_COSINE).sum())
    if unsearchable_count > max(_MAX_UNSEARCHABLE_FRACTION * len(views), 1):
        raise BadInputError(
            f"{candidate_name} would make {unsearchable_count} of {len(views)} views from this store "
            "unfindable. Train it on objects like the store's, such as its own footage. "
            "The store is unchanged."
        )


def _compare_attack_scores(
    context: JobContext, current_name: str, candidate_name: str, people_path: Path
) -> dict[str, object]:
    """Return both embedders' mAP by attack name. Raises `Refused` if the candidate is the riskier one."""
    population = person_crops.load_population(
        context, people_path, part="test", max_image_count=_MAX_IMAGE_COUNT
    )
    crops = population.crops
    if runs.read_card(candidate_name):  # on its own training images, it would seem safer than it is
        crops = crops[np.flatnonzero(~runs.find_training_images(candidate_name, crops.images))]
    protocol = EvaluationProtocol.from_samples(crops.samples, use_training_set=False)
    if not protocol.can_learn:
        raise BadInputError(
            f"comparing embedders requires {2 * MIN_TRAINING_IDENTITIES} people with two images each that "
            f"{candidate_name} was not trained on, and {people_path} has fewer"
        )
    caveat = explain_weak_evidence(2 * MIN_TRAINING_IDENTITIES, population.skipped_fraction)
    if caveat:
        raise BadInputError(f"{people_path}: {caveat}")
    current_vectors = context.embed_images(ImageModel(current_name), crops.images)
    current_results = measure_vectors(protocol, current_vectors)
    candidate_vectors = context.embed_images(ImageModel(candidate_name), crops.images)
    candidate_results = measure_vectors(protocol, candidate_vectors)

    maps_by_attack: dict[str, object] = {}
    for current, candidate in zip(current_results, candidate_results, strict=True):
        # If both are at chance, their difference is sampling noise.
        if candidate.scores.map > current.scores.map and candidate.beats_chance:
            raise Refused(
                f"{candidate_name} tells people apart better than the store's embedder: by {candidate.name}, "
                f"its mAP is {format_percent(candidate.scores.map)} against "
                f"{format_percent(current.scores.map)}. The store is unchanged."
            )
        maps_by_attack[candidate.name] = [current.scores.map, candidate.scores.map]
    return maps_by_attack
