"""Names the color of an object, by zero-shot classification of its views."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.special import softmax

from passerby.services.embedding.embedder import Embedder, embed_texts_cached
from passerby.services.embedding.zero_shot import TEMPERATURE
from passerby.shared.geometry import Array, Vectors
from passerby.shared.images import RgbImage
from passerby.shared.records import COLORS

_COLORS_BY_SHADE = {color: color for color in COLORS} | {
    "silver": "grey",
    "dark grey": "grey",
    "turquoise": "blue",
    "dark blue": "blue",
    "beige": "brown",
    "maroon": "red",
    "crimson": "red",
    "burgundy": "red",
}
"""The first shades are the colors themselves."""
_CARRIER_NOUNS = ("car", "bag", "truck")
"""A shade's vector is the mean over its phrases with these nouns, such as "maroon bag"."""
_MIN_COLOR_PROBABILITY = 0.4
_MAX_MONOCHROME_CHROMA_RANGE = 4
"""The range of Cr and of Cb, in levels, within which a view is monochrome. A tint only shifts that range."""


class ColorClassifier:
    """Compares image vectors of `embedder` with the text vectors of the shades of `COLORS`."""

    def __init__(self, embedder: Embedder) -> None:
        phrases = [f"{shade} {noun}" for shade in _COLORS_BY_SHADE for noun in _CARRIER_NOUNS]
        vectors = embed_texts_cached(embedder, [*_CARRIER_NOUNS, *phrases])
        noun_vector, *shade_vectors = vectors.reshape(-1, len(_CARRIER_NOUNS), vectors.shape[1]).mean(1)
        self.shade_colors = list(_COLORS_BY_SHADE.values())
        self.shade_offsets: Vectors = np.stack(shade_vectors) - noun_vector
        """What naming each shade adds to the vector of a text. `shade_colors` has the color of each row."""

    def predict_shade_probabilities(self, vectors: Vectors) -> Array:
        """Return the probabilities (N, shades) of the image `vectors`."""
        return softmax(vectors @ self.shade_offsets.T / TEMPERATURE, axis=1)

    def compute_shade_similarity(self, vectors: Vectors, other_vectors: Vectors) -> Array:
        """Return the Bhattacharyya coefficients (N, M), from 0 to 1, of the two sets' shades."""
        roots, other_roots = (
            np.sqrt(self.predict_shade_probabilities(rows)) for rows in (vectors, other_vectors)
        )
        return roots @ other_roots.T

    def predict_color(self, images: Sequence[RgbImage], vectors: Vectors) -> str | None:
        """Return the color of the object in `images`, whose embeddings are `vectors`.

        Return None if it is unclear, or if all images are monochrome, as from a camera's night mode.
        """
        has_color = np.array([not is_monochrome(image) for image in images])
        if not has_color.any():
            return None
        shade_probabilities = self.predict_shade_probabilities(vectors[has_color]).mean(0)
        probabilities = shade_probabilities @ np.equal.outer(self.shade_colors, COLORS)
        return COLORS[probabilities.argmax()] if probabilities.max() >= _MIN_COLOR_PROBABILITY else None


def is_monochrome(image: RgbImage) -> bool:
    """Return whether nearly all pixels of `image` have the same chroma."""
    chroma = cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb)[..., 1:].reshape(-1, 2)
    low, high = np.percentile(chroma, (0.5, 99.5), axis=0)
    return bool((high - low).max() <= _MAX_MONOCHROME_CHROMA_RANGE)
