"""Zero-shot classification: labels a view with the noun whose text vector is most similar."""

import tomllib
from collections.abc import Sequence
from importlib.resources import files
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from passerby.services.embedding import siglip
from passerby.services.embedding.embedder import Embedder, embed_texts_cached
from passerby.shared.geometry import Array, ScoreArray, Vectors
from passerby.shared.records import UNKNOWN_LABEL

TEMPERATURE = 0.01
"""A cosine similarity divided by this is a logit."""
_SIGLIP_TEMPLATES = ("a photo of {}.",)
_CLIP_TEMPLATES = ("a photo of {}.", "a blurry low-resolution photo of {}.")

VEHICLE_LABELS = frozenset(
    {"car", "van", "truck", "bus", "pickup truck", "trailer", "ambulance", "motorcycle", "scooter"}
)
_MIN_LABEL_CONFIDENCE = 0.4
"""Below this probability, the label is `UNKNOWN_LABEL`."""
_VIEW_SIDES_PIXELS = (24, 64)
"""The two values below are interpolated between these sizes. The embedder sees little in a small view."""
_LOGIT_WEIGHTS = (0.3, 1.0)
_VEHICLE_PRIOR_LOGITS = (5.5, 4.0)
"""Replaces `_PRIOR_LOGIT` for vehicles, which the detector recognizes even when they are small."""
_PRIOR_LOGIT = 4.0
"""Added to the logit of the detector's label."""


def read_phrase_lists(package: str | None, file_name: str) -> dict[str, list[str]]:
    """Read the TOML file `file_name` in `package`, and split each comma-separated value into phrases."""
    table = tomllib.loads(files(package or "").joinpath(file_name).read_text("utf-8"))
    phrase_lists = {}
    for key, text in table.items():
        phrase_lists[key] = [" ".join(phrase.split()) for phrase in text.split(",")]
    return phrase_lists


def apply_prompt_templates(embedder: Embedder, phrases: Sequence[str]) -> list[str]:
    """Return all `phrases` in the first prompt template for `embedder`, then in each further one."""
    templates = _SIGLIP_TEMPLATES if embedder.name == siglip.MODEL else _CLIP_TEMPLATES
    return [template.format(phrase) for template in templates for phrase in phrases]


def add_indefinite_article(noun: str) -> str:
    article = "an" if noun[0] in "aeiou" else "a"
    return f"{article} {noun}"


class PromptSet:
    """The text vectors of `phrases` in every prompt template, for comparison with image vectors."""

    def __init__(self, embedder: Embedder, phrases: Sequence[str]) -> None:
        self.vectors = embed_texts_cached(embedder, apply_prompt_templates(embedder, phrases))
        self.vectors_by_template = self.vectors.reshape(-1, len(phrases), self.vectors.shape[1])

    def compute_logits(self, vectors: Vectors) -> Array:
        """Return the logits (N, phrases) of the image `vectors`, maximized over templates."""
        return (self.vectors_by_template @ vectors.T).max(0).T / TEMPERATURE


class LabelPrediction(NamedTuple):
    label: str
    confidence: float | None
    """The probability of the best label, or None for a detector's label that is not in nouns.toml."""


class ZeroShotLabeler(PromptSet):
    """Classifies image vectors among the labels in nouns.toml. Its prompts are `nouns`."""

    def __init__(self, embedder: Embedder) -> None:
        noun_lists = read_phrase_lists(__package__, "nouns.toml")
        self.scene_labels = frozenset(noun_lists["places"])
        self.labels = noun_lists["things"] + noun_lists["places"]
        self.subtypes = read_phrase_lists(__package__, "subtypes.toml")
        self.supertypes = {noun: label for label, nouns in self.subtypes.items() for noun in nouns}
        self.nouns = list(dict.fromkeys(chain(self.labels, self.supertypes)))
        noun_labels = [noun if noun in self.labels else self.supertypes[noun] for noun in self.nouns]
        self._noun_has_label = np.equal.outer(noun_labels, self.labels)
        super().__init__(embedder, [add_indefinite_article(noun) for noun in self.nouns])

    def predict_probabilities(self, vectors: Vectors) -> ScoreArray:
        """Return the probability of each of `labels` for the `vectors` of one object."""
        return softmax(self.compute_logits(vectors).mean(0)) @ self._noun_has_label

    def find_best_label(self, vectors: Vectors) -> str:
        """Return the most probable label for the `vectors` of one object, however uncertain it is."""
        return self.labels[self.predict_probabilities(vectors).argmax()]

    def predict_label(self, vectors: Vectors, detector_label: str, side_pixels: float) -> LabelPrediction:
        """Label the `vectors` of one object, whose best view has the shorter side `side_pixels`.

        DETR's labels need this check: it labels a car seen from above as a phone, and a camel as a horse.
        A detected object is never labelled as a scene.
        """
        if detector_label not in (*self.labels, UNKNOWN_LABEL):
            return LabelPrediction(detector_label, None)
        logits = np.log(self.predict_probabilities(vectors))
        logits *= np.interp(side_pixels, _VIEW_SIDES_PIXELS, _LOGIT_WEIGHTS)
        if detector_label != UNKNOWN_LABEL:
            logits[np.isin(self.labels, list(self.scene_labels - {detector_label}))] = -np.inf
            prior_logit = _PRIOR_LOGIT
            if detector_label in VEHICLE_LABELS:
                prior_logit = float(np.interp(side_pixels, _VIEW_SIDES_PIXELS, _VEHICLE_PRIOR_LOGITS))
            logits[self.labels.index(detector_label)] += prior_logit
        probabilities = softmax(logits)
        confidence = round(float(probabilities.max()), 3)
        label = self.labels[probabilities.argmax()] if confidence >= _MIN_LABEL_CONFIDENCE else UNKNOWN_LABEL
        return LabelPrediction(label, confidence)
