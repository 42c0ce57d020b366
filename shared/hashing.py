"""Content hashes of images and strings. Caches and training runs store them, so they must not change."""

import hashlib

import numpy as np

from passerby.shared.geometry import Array


def compute_cache_key(namespace: str, array: Array) -> bytes:
    """Return the SHA-256 of `namespace` and of the shape and bytes of `array`."""
    digest = hashlib.sha256(repr((namespace, array.shape)).encode())
    digest.update(np.ascontiguousarray(array).data)
    return digest.digest()


def compute_short_hash(value: Array | str) -> int:
    """Return a 56-bit hash of an array or a string."""
    return int.from_bytes(compute_cache_key("", np.asarray(value))[:7])
