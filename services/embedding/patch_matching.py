"""Local matching of two views by binary descriptors of their patches.

A global vector says what kind of object a view shows. Patches separate two objects of one kind, by details
such as lamps, stickers and dents.
"""

import numpy as np

from passerby.shared.geometry import Array

_GRID_SIDE = 7
PATCH_COUNT = _GRID_SIDE**2
_BITS_PER_PATCH = 768
CODE_BYTES = PATCH_COUNT * _BITS_PER_PATCH // 8
_WORST_PATCH_COUNT = 20
_AXIS_WEIGHTS = np.exp(-0.5 * ((np.arange(_GRID_SIDE) - _GRID_SIDE // 2) / 2.2) ** 2)
_CENTER_WEIGHTS = np.outer(_AXIS_WEIGHTS, _AXIS_WEIGHTS).ravel() / _AXIS_WEIGHTS.sum() ** 2
"""A Gaussian over the grid, because the border of a view is mostly background."""
_BATCH_SIZE = 32
"""The views that are decoded together, few enough to stay in the CPU's cache."""


def encode_patches(local_features: Array) -> Array:
    """Return the sign bits, uint8 (N, `CODE_BYTES`), of `local_features`, which is float (N, 49, 768)."""
    return np.packbits(local_features.reshape(len(local_features), -1) > 0, axis=1)


def compute_patch_similarity(stored_codes: Array, query_codes: Array) -> Array:
    """Return the similarities (N, Q), up to 1, of `stored_codes` (N, bytes) to `query_codes` (Q, bytes).

    This is the symmetric Chamfer similarity: each patch of either view is paired with the most similar patch
    of the other, so the two may show the object at different positions and angles.
    """
    query_patches = _decode_patches(query_codes)
    similarities = []
    for start in range(0, len(stored_codes), _BATCH_SIZE):
        stored_patches = _decode_patches(stored_codes[start : start + _BATCH_SIZE])
        cosines = stored_patches @ query_patches.T / _BITS_PER_PATCH
        cosines = cosines.reshape(-1, PATCH_COUNT, len(query_codes), PATCH_COUNT)
        stored_matches = cosines.max(3).transpose(0, 2, 1)
        similarities.append((_pool_matches(stored_matches) + _pool_matches(cosines.max(1))) / 2)
    return np.concatenate(similarities)


def _pool_matches(best_cosines: Array) -> Array:
    """Reduce the last axis of `best_cosines`, which has the best match of each patch.

    Half of the result is the mean of the worst matches, where two lookalikes differ.
    """
    worst_mean = np.sort(best_cosines)[..., :_WORST_PATCH_COUNT].mean(-1)
    return (best_cosines @ _CENTER_WEIGHTS + worst_mean) / 2


def _decode_patches(codes: Array) -> Array:
    """Return float32 (N * 49, 768) with the values -1 and 1."""
    signs = np.unpackbits(codes, axis=1).view(np.int8) * 2 - 1
    return signs.astype(np.float32).reshape(-1, _BITS_PER_PATCH)
