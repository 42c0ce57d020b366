"""The interface of a model that embeds images and texts, and the batching that its implementations share."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import numpy as np

from passerby.shared.geometry import Array, Indices, Vectors
from passerby.shared.images import RgbImage, resize_image
from passerby.shared.runtime import model_cache
from passerby.shared.runtime.network import Device, Network

_CUDA_IMAGE_BATCH_SIZE = 64


class ImageFeatures(NamedTuple):
    """What one pass of an embedder computes for N images."""

    vectors: Vectors
    patch_codes: Array
    """uint8 (N, bytes), from `patch_matching.encode_patches`. It has no columns if the embedder has none."""

    @classmethod
    def from_vectors(cls, vectors: Vectors) -> Self:
        """Return the features of an embedder that has no patch codes."""
        return cls(vectors, np.empty((len(vectors), 0), np.uint8))

    @classmethod
    def from_batches(cls, batches: Iterable["ImageFeatures"]) -> Self:
        return cls(*map(np.concatenate, zip(*batches, strict=True)))

    def split_rows(self) -> list["ImageFeatures"]:
        """Return the features of each image, with one row each."""
        return [ImageFeatures(vector[None], codes[None]) for vector, codes in zip(*self, strict=True)]


class Embedder(Protocol):
    """A model that maps images and texts to the same vector space."""

    name: str
    has_patch_codes: bool = False

    def __hash__(self) -> int:
        """Embedders are cache keys, by identity."""
        return id(self)

    @property
    def fingerprint(self) -> str:
        """A hash of the weights. Vectors are comparable only if their embedders' fingerprints are equal."""

    def extract_features(self, images: Sequence[RgbImage]) -> ImageFeatures:
        """Return a unit vector for each of `images`, and its patch codes."""

    def embed_images(self, images: Sequence[RgbImage]) -> Vectors:
        """Return a unit vector for each of `images`."""
        return self.extract_features(images).vectors

    def embed_texts(self, texts: Sequence[str]) -> Vectors:
        """Return a unit vector for each of `texts`."""


def embed_texts_cached(embedder: Embedder, texts: Sequence[str]) -> Vectors:
    """Return the vectors of `texts` from the model cache, computing them once. For built-in prompts only."""

    def write_vectors(directory: Path) -> None:
        np.save(directory / "vectors.npy", embedder.embed_texts(texts))

    key = (embedder.fingerprint, tuple(texts))
    return np.load(model_cache.get_or_build("phrases", key, write_vectors) / "vectors.npy")


def encode_images(
    encoder: Network, images: Sequence[RgbImage], input_sides: Sequence[int], device: Device
) -> list[Array]:
    """Resize each of `images` to a square of its `input_sides` entry, and return the outputs of `encoder`."""

    def encode_batch(rows: Indices) -> list[Array]:
        side = input_sides[rows[0]]
        # Stretch to a square, because a center crop would cut off the ends of a long object.
        return encoder(np.stack([resize_image(images[row], (side, side)) for row in rows]))

    return encode_in_batches(input_sides, _CUDA_IMAGE_BATCH_SIZE if device == "cuda" else 1, encode_batch)


def encode_in_batches(
    input_sizes: Sequence[int], batch_size: int, encode_batch: Callable[[Indices], list[Array]]
) -> list[Array]:
    """Call `encode_batch` on up to `batch_size` rows of equal `input_sizes` at a time.

    Return each of its outputs for all rows, in row order.
    """
    batches = []
    for input_size in sorted(set(input_sizes)):
        rows = np.flatnonzero(np.equal(input_sizes, input_size))
        batches += [rows[start : start + batch_size] for start in range(0, len(rows), batch_size)]
    row_order = np.argsort(np.concatenate(batches))
    outputs = zip(*map(encode_batch, batches), strict=True)
    return [np.concatenate(batch_outputs)[row_order] for batch_outputs in outputs]
