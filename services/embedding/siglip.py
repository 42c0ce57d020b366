"""Embeds images and texts in one vector space with SigLIP 2 B/16 (Tschannen et al., 2025)."""

from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Literal

import numpy as np

from passerby.services.embedding import known_answers, patch_matching
from passerby.services.embedding.embedder import Embedder, ImageFeatures, encode_images
from passerby.services.embedding.siglip_tokenizer import VOCABULARY_FILE_NAME, SiglipTokenizer
from passerby.shared.geometry import Vectors
from passerby.shared.images import RgbImage
from passerby.shared.runtime import hub, model_cache, network, registry

MODEL = "google/siglip2-base-patch16-224"
NAMES = frozenset({MODEL, f"hf-hub:{MODEL}", "siglip"})
"""The names by which a user may select this model."""
_INPUT_SIDE_PIXELS = 224
_REDUCED_INPUT_SIDE_PIXELS = 160
"""Small images are embedded at this size, for half the cost."""
_MAX_SMALL_IMAGE_SIDE_PIXELS = 80
_TEXT_CACHE_SIZE = 8


class Siglip(Embedder):
    """The default `Embedder`, which is also the guard's. Each of its two encoders is loaded on first use."""

    name = MODEL
    has_patch_codes = True

    def __init__(self, device: network.DevicePreference) -> None:
        self._device_preference = device
        # The guard and the search both embed the text of a query.
        self._embed_text_cached = lru_cache(_TEXT_CACHE_SIZE)(self._embed_text)

    @property
    def _device(self) -> network.Device:
        return network.choose_device(self._device_preference)

    @cached_property
    def fingerprint(self) -> str:
        return model_cache.compute_fingerprint(self._weights)

    def get_model_spec(self, encoder: Literal["image", "text"]) -> registry.ModelSpec:
        """Return the spec of the image or the text `encoder`."""
        return self._model_specs[encoder]

    def extract_features(self, images: Sequence[RgbImage]) -> ImageFeatures:
        encoder = network.load_network(self.get_model_spec("image"), self._device)
        input_sides = [_choose_input_side(image) for image in images]
        vectors, local_features = encode_images(encoder, images, input_sides, self._device)
        return ImageFeatures(vectors, patch_matching.encode_patches(local_features))

    def embed_texts(self, texts: Sequence[str]) -> Vectors:
        """Return a unit vector for each of `texts`. A text that is too long raises `BadInputError`."""
        return np.concatenate([self._embed_text_cached(text) for text in texts])

    def _embed_text(self, text: str) -> Vectors:
        token_embeddings = _load_tokenizer().embed_tokens(text)
        return network.load_network(self.get_model_spec("text"), self._device)(token_embeddings[None])[0]

    @cached_property
    def _model_specs(self) -> dict[str, registry.ModelSpec]:
        return {
            encoder: registry.create_model_spec(f"siglip-{encoder}", self._weights)
            for encoder in ("image", "text")
        }

    @cached_property
    def _weights(self) -> Path:
        return _fetch_weights()


def _fetch_weights() -> Path:
    hub.fetch_file(MODEL, VOCABULARY_FILE_NAME)  # the tokenizer reads it from beside the weights
    return hub.fetch_file(MODEL, "model.safetensors")


@cache
def _load_tokenizer() -> SiglipTokenizer:
    return SiglipTokenizer(_fetch_weights())


def _choose_input_side(image: RgbImage) -> int:
    """Return the side, in pixels, of the square to which `image` is resized."""
    is_small = max(image.shape[:2]) <= _MAX_SMALL_IMAGE_SIDE_PIXELS
    return _REDUCED_INPUT_SIDE_PIXELS if is_small else _INPUT_SIDE_PIXELS


registry.register_model(
    registry.ModelDefinition(
        "siglip-image",
        f"{__package__}.siglip_model:build_image_encoder",
        dependencies=(f"{__package__}.transformer_block", f"{__package__}.view_calibration"),
        uses_static_shapes=True,
        known_answer_check=known_answers.check_image_encoder,
    )
)
registry.register_model(
    registry.ModelDefinition(
        "siglip-text",
        f"{__package__}.siglip_model:build_text_encoder",
        dependencies=(f"{__package__}.transformer_block", f"{__package__}.siglip_tokenizer"),
        uses_static_shapes=True,
        known_answer_check=lambda encoder: known_answers.check_text_encoder(encoder, _load_tokenizer()),
    )
)
