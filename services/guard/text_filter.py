"""Refuses text queries that describe a person.

A logistic regression on the guard's multilingual text vector decides in every language. English queries must
also pass rules over `lexicon.toml`, which can name the offending word. A second regression on the same vector
identifies English, because the rules would misread other languages: "camion suspect" is French for a truck.
`text_training` fits both regressions. Chinese, where the first misses plain cases, has one rule of its own.
"""

import re
import unicodedata
from dataclasses import asdict, dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from passerby.services.embedding.embedder import Embedder
from passerby.services.embedding.zero_shot import read_phrase_lists
from passerby.shared.errors import GuardError, Refused
from passerby.shared.geometry import Array

CLASSIFIER_PATH = Path(__file__).with_name("text_classifier.npz")
_QUERY_ADVICE = (
    'People are never indexed. Describe an object instead, such as "white van" or "black suitcase".'
)
_PERSON_LOGIT = 0.5
"""A query is refused from this person logit. Higher values refuse fewer people and fewer objects.

Both thresholds were chosen by five-fold cross-validation on the training phrases.
"""
_ENGLISH_LOGIT = -1.0
"""The English rules apply from this English logit. Higher values exempt more queries from them."""
_CARRYING_PREPOSITIONS = frozenset({"by", "on", "over", "around"})


@dataclass(frozen=True)
class TextClassifier:
    """Two logistic regressions on text vectors. Weights are float32 (D + 1,), with the intercept last."""

    person_weights: Array
    english_weights: Array
    embedder_fingerprint: str
    phrases_hash: str
    """Identifies the training phrases, so that a test can detect outdated weights."""

    def compute_logits(self, vector: Array) -> tuple[float, float]:
        """Return the logits that the text of `vector` (D,) describes a person, and that it is English."""
        features = np.append(vector, 1)
        return float(features @ self.person_weights), float(features @ self.english_weights)

    def write_file(self, path: Path) -> None:
        np.savez(path, **asdict(self))


@cache
def load_classifier() -> TextClassifier:
    """Return the classifier in `CLASSIFIER_PATH`."""
    with np.load(CLASSIFIER_PATH) as arrays:
        return TextClassifier(
            person_weights=arrays["person_weights"],
            english_weights=arrays["english_weights"],
            embedder_fingerprint=str(arrays["embedder_fingerprint"]),
            phrases_hash=str(arrays["phrases_hash"]),
        )


def validate_text_query(text: str, embedder: Embedder) -> None:
    """Raise `Refused` if `text` describes a person, at the cost of one text pass of `embedder`.

    Raises `GuardError` if the classifier was trained for another embedder, or a logit is not finite.
    """
    classifier = load_classifier()
    if embedder.fingerprint != classifier.embedder_fingerprint:
        raise GuardError(
            f"the text filter was trained for the embedder fingerprint {classifier.embedder_fingerprint}, "
            f"but {embedder.name} has {embedder.fingerprint}"
        )
    person_logit, english_logit = classifier.compute_logits(embedder.embed_texts([text])[0])
    if not np.isfinite([person_logit, english_logit]).all():
        raise GuardError(f"{embedder.name} returned a text vector that is not finite")

    words = _tokenize_text(text)
    violation = _find_chinese_violation(words)
    if not violation and english_logit >= _ENGLISH_LOGIT:
        violation = _find_english_violation(words)
    if violation:
        raise Refused(f"The words describe a person ({violation}). {_QUERY_ADVICE}")
    if person_logit >= _PERSON_LOGIT:
        raise Refused(f"The words read as a description of a person. {_QUERY_ADVICE}")


def _tokenize_text(text: str) -> list[str]:
    """Return the lowercase words and punctuation of `text`, without the first word of any idiom."""
    normalized = unicodedata.normalize("NFKC", text).casefold()
    normalized = normalized.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    words = re.findall(r"[^\W_]+(?:'s?)?|[,;.]", normalized)
    idioms = _load_lexicon()["idioms"]
    return [word for word, next_word in pairwise([*words, ""]) if f"{word} {next_word}" not in idioms]


def _find_chinese_violation(words: list[str]) -> str:
    """Return the first of `words` whose suffix denotes a person, or "". A Chinese phrase is one word here."""
    lexicon = _load_lexicon()
    person_suffixes = tuple(lexicon["chinese_person_suffixes"])
    object_suffixes = tuple(lexicon["chinese_object_suffixes"])
    for word in words:
        if word.endswith(person_suffixes) and not word.endswith(object_suffixes):
            return f'"{word}"'
    return ""


def _find_english_violation(words: list[str]) -> str:
    """Return a description of the first part of `words` that refers to a person, or ""."""
    lexicon = _load_lexicon()
    bigrams = list(pairwise([*words, "."]))
    for previous_word, (word, next_word) in zip([".", *words], bigrams, strict=False):
        is_person_word = word in lexicon["pronouns"] or word in lexicon["wearing"]
        if is_person_word or _is_person_head_noun(previous_word, word, next_word):
            return f'"{word}"'
        if word in lexicon["borne"] and next_word in _CARRYING_PREPOSITIONS:
            return f'"{word} {next_word}"'
        is_possessive_of_person = "'" in word and word.partition("'")[0] in lexicon["people"]
        if is_possessive_of_person and words[-1] in lexicon["garments"]:
            return f'what somebody wears: "{word} {words[-1]}"'
    if len(words) > 1 and words[0] in lexicon["doing"] and words[1] in lexicon["links"]:
        return f'somebody "{words[0]}"'
    # One garment may have been left somewhere. Several together are a person's outfit.
    garments = {
        word
        for word, next_word in bigrams
        if word in lexicon["garments"] and next_word not in lexicon["garments"]
    }
    return f"an outfit: {', '.join(sorted(garments))}" if len(garments) > 1 else ""


def _is_person_head_noun(previous_word: str, word: str, next_word: str) -> bool:
    """Return whether `word` denotes a person or a body part, and is the head of its noun phrase."""
    lexicon = _load_lexicon()
    # "Child" is the head in "child in red", but only a modifier in "child seat".
    ends_phrase = next_word in lexicon["links"] or next_word in lexicon["doing"] or not next_word.isalpha()
    if word in lexicon["alone"]:
        # "Face" and "player" also end the names of objects: "clock face", "DVD player".
        starts_phrase = previous_word in lexicon["links"] or not previous_word.isalpha()
        return starts_phrase and ends_phrase
    return word in lexicon["human"] and ends_phrase


@cache
def _load_lexicon() -> dict[str, frozenset[str]]:
    """Return the word lists of `lexicon.toml` with plurals, and "human" for all people and body parts."""
    word_lists = read_phrase_lists(__package__, "lexicon.toml")
    for category in ("people", "body", "garments", "alone"):
        word_lists[category] += [word + suffix for word in word_lists[category] for suffix in ("s", "es")]
    word_lists["human"] = word_lists["people"] + word_lists["body"]
    return {category: frozenset(words) for category, words in word_lists.items()}
