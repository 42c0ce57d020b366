"""Known-answer checks for SigLIP 2, which the guard's classifiers use.

The expected values are some components of the unit vectors that PyTorch computes in float32.
"""

import numpy as np

from passerby.services.embedding.siglip_tokenizer import SiglipTokenizer
from passerby.shared.geometry import Array
from passerby.shared.images import resize_image
from passerby.shared.runtime.network import Network
from passerby.shared.runtime.reference_image import load_reference_image

_MAX_RELATIVE_ERROR = 0.35
"""int8 gives about 0.11, and an unrelated vector 1 or more."""

# fmt: off
_EXPECTED_IMAGE_COMPONENTS = np.array([
    -0.009, -0.007, 0.014, -0.006, -0.007, -0.010, 0.003, 0.000, -0.009, 0.020, -0.006, 0.030, -0.002, 0.038,
    0.002, 0.009, -0.021, -0.010, 0.006, 0.006, -0.012, -0.028, -0.004,
])
_EXPECTED_TEXT_COMPONENTS = np.array([
    -0.031, 0.007, -0.008, 0.006, 0.006, 0.009, -0.012, -0.019, 0.012, -0.017, 0.017, 0.012, -0.001, 0.011,
    -0.003, 0.013, -0.007, 0.002, -0.011, 0.002, -0.002, 0.011, -0.013,
])
# fmt: on
_FIRST_COMPONENT = 5
"""Component 4 is left out, because it is large in every text vector."""
_REFERENCE_TEXT = "a photo of a person"


def check_image_encoder(encoder: Network) -> bool:
    """Return whether `encoder` gives the expected vector for the reference image."""
    vectors, _ = encoder(resize_image(load_reference_image(), (224, 224))[None])
    return _matches_components(vectors[0], _EXPECTED_IMAGE_COMPONENTS)


def check_text_encoder(encoder: Network, tokenizer: SiglipTokenizer) -> bool:
    """Return whether `encoder` gives the expected vector for the reference text."""
    (vectors,) = encoder(tokenizer.embed_tokens(_REFERENCE_TEXT)[None])
    return _matches_components(vectors[0], _EXPECTED_TEXT_COMPONENTS)


def _matches_components(vector: Array, expected: Array) -> bool:
    """Return whether the checked components of `vector` are within `_MAX_RELATIVE_ERROR` of `expected`."""
    error = np.linalg.norm(vector[_FIRST_COMPONENT : _FIRST_COMPONENT + len(expected)] - expected)
    return bool(error <= _MAX_RELATIVE_ERROR * np.linalg.norm(expected))
