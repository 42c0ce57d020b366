"""The features by which a search compares stored views with query images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from passerby.services.embedding import color_layout
from passerby.shared.geometry import Array, Indices, Vectors
from passerby.shared.images import RgbImage


@dataclass(frozen=True)
class ViewFeatures:
    """The embedding, color layout and size of N images, one row per image."""

    vectors: Vectors
    color_layouts: Array
    """uint8 (N, 768), from `color_layout.compute_color_layout`."""
    side_lengths: Array
    """float (N,): the square root of each image's area, in pixels."""

    @classmethod
    def from_images(cls, images: Sequence[RgbImage], vectors: Vectors) -> Self:
        """Return the features of `images`, whose embeddings are `vectors`."""
        side_lengths = np.sqrt([image.shape[0] * image.shape[1] for image in images])
        color_layouts = np.stack([color_layout.compute_color_layout(image) for image in images])
        return cls(vectors, color_layouts, side_lengths)

    def select_rows(self, indices: Indices) -> Self:
        return type(self)(self.vectors[indices], self.color_layouts[indices], self.side_lengths[indices])
