"""The probability that a view fits a text, for SigLIP 2.

The cosine alone ranks a white van high for "pink van". So the color and the type that the text names are
found by comparing text vectors, which works in any language that the model knows, and each is checked
against its alternatives. A logistic regression combines them. `benchmarks/calibration.py` fits it.
"""

import numpy as np
from scipy.special import expit, log_expit, logsumexp

from passerby.services.embedding.color_naming import ColorClassifier
from passerby.services.embedding.embedder import Embedder, embed_texts_cached
from passerby.services.embedding.zero_shot import TEMPERATURE, ZeroShotLabeler
from passerby.services.retrieval.scoring.protocol import Shortlist
from passerby.shared.geometry import Array, ScoreArray, Vectors
from passerby.shared.metrics import normalize_vectors
from passerby.shared.records import COLORS

_COEFFICIENTS = np.array([0.41, 0.8, 1.34, 0.97, 1.16])
"""One for each column of `DescriptionScorer.compute_features`."""
_INTERCEPT = -3.52

# Cosines between centered text vectors.
_MIN_COLOR_COSINE = 0.25
_MIN_TYPE_COSINE = 0.4
_BARE_NOUN_COSINE = 0.97
"""From this cosine to a noun, the text is only that noun: "carrot" does not ask for orange."""


class DescriptionVocabulary:
    """The colors and the types that are recognized in texts, with their vectors from `embedder`."""

    def __init__(self, embedder: Embedder) -> None:
        self.labeler = ZeroShotLabeler(embedder)
        self.colors = ColorClassifier(embedder)
        noun_vectors = embed_texts_cached(embedder, self.labeler.nouns)
        self._mean_noun_vector = noun_vectors.mean(0)
        self._noun_directions = normalize_vectors(noun_vectors - self._mean_noun_vector)
        shade_offsets = self.colors.shade_offsets
        self._shade_directions = normalize_vectors(shade_offsets - shade_offsets.mean(0))

    def find_shade(self, text_vector: Array) -> int | None:
        """Return the index of the shade that the text names, or None."""
        direction = normalize_vectors(text_vector - self._mean_noun_vector)
        cosines = self._shade_directions @ direction
        is_bare_noun = (self._noun_directions @ direction).max() >= _BARE_NOUN_COSINE
        return int(cosines.argmax()) if cosines.max() > _MIN_COLOR_COSINE and not is_bare_noun else None

    def find_noun(self, text_vector: Array) -> str | None:
        """Return the noun that the text names, or None."""
        cosines = self._noun_directions @ normalize_vectors(text_vector - self._mean_noun_vector)
        return self.labeler.nouns[cosines.argmax()] if cosines.max() > _MIN_TYPE_COSINE else None


class DescriptionScorer:
    """Scores views for the text whose embedding is `text_vector`, float (D,)."""

    strong_score = 0.8

    def __init__(self, text_vector: Array, vocabulary: DescriptionVocabulary) -> None:
        self.vectors: Vectors = text_vector[None]
        self._vocabulary = vocabulary
        self._shade = vocabulary.find_shade(text_vector)
        self._colorless_vector = text_vector
        if self._shade is not None:
            self._colorless_vector = text_vector - vocabulary.colors.shade_offsets[self._shade]
        self._noun = vocabulary.find_noun(self._colorless_vector)

    def score_views(self, shortlist: Shortlist) -> ScoreArray:
        return expit(self.compute_features(shortlist.features.vectors) @ _COEFFICIENTS + _INTERCEPT)

    def compute_features(self, view_vectors: Vectors) -> Array:
        """Return float (N, 5): the text's logit, the log probability of its type, and three color terms."""
        text_logits = view_vectors @ self.vectors[0] / TEMPERATURE
        type_terms = log_expit(self._compute_type_logits(view_vectors))
        return np.column_stack([text_logits, type_terms, self._compute_color_terms(view_vectors)])

    def _compute_color_terms(self, view_vectors: Vectors) -> Array:
        """Return (N, 3): 1 and the log probabilities of the named shade and of its color, or else zeros."""
        if self._shade is None:
            return np.zeros((len(view_vectors), 3))
        colors = self._vocabulary.colors
        probabilities = colors.predict_shade_probabilities(view_vectors)
        is_same_color = np.equal(colors.shade_colors, colors.shade_colors[self._shade])
        color_terms = np.log(probabilities[:, is_same_color].sum(1))
        # "Red" includes maroon, but "turquoise" does not include dark blue.
        names_whole_color = self._shade < len(COLORS)
        shade_terms = color_terms if names_whole_color else np.log(probabilities[:, self._shade])
        return np.column_stack([np.ones(len(view_vectors)), shade_terms, color_terms])

    def _compute_type_logits(self, view_vectors: Vectors) -> Array:
        """Return how much better the text, its noun or a subtype fits each view than all other nouns do."""
        labeler = self._vocabulary.labeler
        noun = self._noun or ""
        is_match = np.isin(labeler.nouns, [noun, *labeler.subtypes.get(noun, [])])
        # "Car" neither confirms nor contradicts "sedan".
        is_alternative = ~is_match & np.not_equal(labeler.nouns, labeler.supertypes.get(noun, ""))
        noun_logits = labeler.compute_logits(view_vectors)
        text_logits = view_vectors @ self._colorless_vector / TEMPERATURE
        match_logits = np.column_stack([text_logits, noun_logits[:, is_match]]).max(1)
        return match_logits - logsumexp(noun_logits[:, is_alternative], axis=1)
