"""The open-vocabulary detector, which finds the user's phrases with Grounding DINO or OWL-ViT."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

import numpy as np

from passerby.services.perception.detections import Detections
from passerby.services.perception.detectors import owl_vit
from passerby.shared.config.perception import GROUNDING_DINO_MODEL, GroundingDinoSettings
from passerby.shared.errors import ModelError
from passerby.shared.geometry import Array, Boxes
from passerby.shared.images import RgbImage
from passerby.shared.runtime import hub
from passerby.shared.runtime.network import Device


class PhraseScorer(Protocol):
    """A model that scores boxes against a fixed list of phrases."""

    name: str
    default_threshold: float
    """The minimum score of a detection, unless the user sets one. Each model has its own scale."""

    def score_images(self, images: Sequence[RgbImage]) -> list[tuple[Boxes, Array]]:
        """Return the boxes in each of `images`, and their score for each phrase, (boxes, phrases)."""


class OpenVocabularyDetector:
    """A `Detector` for people and for the phrases in `vocabulary`, with the model that `settings` names."""

    def __init__(self, vocabulary: Sequence[str], settings: GroundingDinoSettings, device: Device) -> None:
        self._phrases = list(dict.fromkeys(["person", *vocabulary]))
        with _suggest_other_model(settings.model):
            self._scorer = _load_scorer(settings.model, self._phrases, device)
        self.model_name = self._scorer.name
        self._threshold = settings.box_threshold or self._scorer.default_threshold

    def detect(self, images: Sequence[RgbImage]) -> list[Detections]:
        return [
            decode_detections(boxes, phrase_scores, self._phrases, self._threshold)
            for boxes, phrase_scores in self._scorer.score_images(images)
        ]


def is_owl_vit(model: str) -> bool:
    """Return whether `model`, a hub name or a directory, is OWL-ViT rather than Grounding DINO."""
    with _suggest_other_model(model):
        return _read_model_type(model) == "owlvit"


@contextmanager
def _suggest_other_model(model: str) -> Iterator[None]:
    """Add the setting that selects another model to a `ModelError` in loading `model`."""
    try:
        yield
    except ModelError as error:
        other_model = GROUNDING_DINO_MODEL if model == owl_vit.MODEL else owl_vit.MODEL
        raise ModelError(
            f"{str(error).rstrip('.')}. To use another model, "
            f'set grounding_dino.model = "{other_model}" in the --config file'
        ) from error


def _read_model_type(model: str) -> str:
    """Return the architecture that the config.json of `model` names, or raise `ModelError` for another."""
    try:
        model_type = json.loads(hub.fetch_file(model, "config.json").read_bytes())["model_type"]
    except (ValueError, KeyError, TypeError) as error:
        raise ModelError(f"config.json of the model {model} has no model_type") from error
    if model_type not in ("grounding-dino", "owlvit"):
        raise ModelError(f'the model {model} has model_type={model_type!r}, not "grounding-dino" or "owlvit"')
    return model_type


def _load_scorer(model: str, phrases: Sequence[str], device: Device) -> PhraseScorer:
    if _read_model_type(model) == "owlvit":
        return owl_vit.OwlVitPhraseScorer(model, phrases, device)
    from passerby.services.perception.detectors.grounding_dino import GroundingDino

    return GroundingDino(model, phrases, device)


def decode_detections(
    boxes: Boxes, phrase_scores: Array, phrases: Sequence[str], threshold: float
) -> Detections:
    """Return the `boxes` that score above `threshold`, each labelled with its single best phrase.

    `phrase_scores` is (boxes, phrases), and the first of `phrases` is "person".
    """
    person_scores = phrase_scores[:, 0]
    object_scores = phrase_scores[:, 1:]
    scores = object_scores.max(1)
    # `threshold` is the minimum of both LIKELY and FIRM. CERTAIN starts halfway between it and 1.
    confidence_thresholds = (threshold, threshold, 0.5 + threshold / 2)
    detections = Detections(
        boxes=boxes,
        labels=np.array(phrases[1:])[object_scores.argmax(1)],
        scores=scores,
        person_scores=person_scores,
        confidence_levels=np.digitize(scores, confidence_thresholds),
    )
    return detections[np.maximum(scores, person_scores) > threshold]
