"""Trains the classifiers of `text_filter`. No query imports this module.

After a change to `phrases.toml`, `lexicon.toml` or the guard's embedder, rewrite `text_classifier.npz` with

    python -m passerby.services.guard.text_training
"""

import hashlib
import json
from itertools import cycle
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from passerby.services.embedding.embedder import Embedder
from passerby.services.embedding.siglip import Siglip
from passerby.services.embedding.zero_shot import read_phrase_lists
from passerby.services.guard.text_filter import CLASSIFIER_PATH, TextClassifier
from passerby.shared.geometry import Array, Vectors

_NON_ENGLISH_LIST_PREFIXES = ("german", "french", "spanish", "chinese", "other")
_INVERSE_REGULARIZATION = 30.0
"""scikit-learn's `C`. Higher values fit the training phrases more closely."""


class TrainingPhrase(NamedTuple):
    text: str
    is_person: bool
    is_english: bool


def build_training_phrases() -> list[TrainingPhrase]:
    """Return the labelled phrases. People and objects use the same templates, so those carry no signal."""
    phrase_lists = read_phrase_lists(__package__, "phrases.toml")
    lexicon = read_phrase_lists(__package__, "lexicon.toml")

    def apply_templates(texts: list[str]) -> list[str]:
        rows = zip(texts, cycle(phrase_lists["frames"]), cycle(phrase_lists["nouns"][::7]))
        return [template.format(text, other_noun) for text, template, other_noun in rows]

    people = phrase_lists["people"] + lexicon["people"]
    objects = phrase_lists["objects"] + phrase_lists["nouns"]
    actions = [f"{verb} {noun}" for verb, noun in zip(lexicon["doing"], cycle(phrase_lists["acted_on"]))]
    people += apply_templates(people[::2]) + lexicon["body"] + actions + phrase_lists["people_queries"]
    objects += apply_templates(objects[::2]) + phrase_lists["objects_queries"]

    phrases = [TrainingPhrase(text, is_person=True, is_english=True) for text in people]
    phrases += [TrainingPhrase(text, is_person=False, is_english=True) for text in objects]
    for prefix in _NON_ENGLISH_LIST_PREFIXES:
        for kind in ("people", "objects"):
            texts = phrase_lists[f"{prefix}_{kind}"]
            phrases += [TrainingPhrase(text, is_person=kind == "people", is_english=False) for text in texts]
    return phrases


def compute_phrases_hash(phrases: list[TrainingPhrase]) -> str:
    """Return the SHA-256 of the texts and labels of `phrases`."""
    return hashlib.sha256(json.dumps(phrases).encode()).hexdigest()


def train_classifier(embedder: Embedder) -> TextClassifier:
    """Embed every training phrase with `embedder`, which takes minutes on a CPU, and fit both classifiers."""
    phrases = build_training_phrases()
    vectors = embedder.embed_texts([phrase.text for phrase in phrases])
    return TextClassifier(
        person_weights=_fit_weights(vectors, [phrase.is_person for phrase in phrases]),
        english_weights=_fit_weights(vectors, [phrase.is_english for phrase in phrases]),
        embedder_fingerprint=embedder.fingerprint,
        phrases_hash=compute_phrases_hash(phrases),
    )


def _fit_weights(vectors: Vectors, labels: list[bool]) -> Array:
    """Return float32 (D + 1,): the coefficients of a logistic regression, then its intercept."""
    model = LogisticRegression(C=_INVERSE_REGULARIZATION, class_weight="balanced", max_iter=1000)
    model.fit(vectors, labels)
    return np.append(model.coef_[0], model.intercept_).astype(np.float32)


if __name__ == "__main__":
    train_classifier(Siglip("cpu")).write_file(CLASSIFIER_PATH)
