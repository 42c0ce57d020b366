"""Embeds images and texts in one vector space with CLIP (Radford et al., 2021), from open_clip weights."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal

import ftfy
import numpy as np
from tokenizers import Tokenizer

from passerby.services.embedding.embedder import Embedder, ImageFeatures, encode_images, encode_in_batches
from passerby.shared.errors import BadInputError
from passerby.shared.geometry import Array, Indices, Vectors
from passerby.shared.images import RgbImage
from passerby.shared.runtime import hub, model_cache, network, registry

MODEL = "hf-hub:timm/vit_base_patch16_clip_224.openai"
"""The original CLIP B/16: the embedder of the paper profile, and the space of trained embedders."""
_REDUCED_INPUT_SCALE = 5 / 7
"""Small images are embedded at 160 pixels, not 224: half the cost, and a cosine similarity of 0.96."""
_TEXT_BATCH_SIZE = 64


class Clip(Embedder):
    """An `Embedder` for the open_clip model `name`. Each of its two encoders is loaded on first use.

    An image is embedded at the reduced input size if its longer side is at most `small_image_fraction`
    of that size.
    """

    def __init__(
        self, name: str, device: network.DevicePreference, small_image_fraction: float = 0.5
    ) -> None:
        self.name = name
        self._device_preference = device
        self._small_image_fraction = small_image_fraction
        self._model_specs: dict[str, registry.ModelSpec] = {}

    @property
    def _device(self) -> network.Device:
        return network.choose_device(self._device_preference)

    @cached_property
    def fingerprint(self) -> str:
        return model_cache.compute_fingerprint(self._weights)

    def get_model_spec(self, encoder: Literal["image", "text"]) -> registry.ModelSpec:
        """Return the spec of the image or the text `encoder`."""
        if encoder not in self._model_specs:
            is_quantized = encoder == "image" and self.name == MODEL
            model_name = "int8-clip-image" if is_quantized else f"clip-{encoder}"
            self._model_specs[encoder] = registry.create_model_spec(model_name, self._weights)
        return self._model_specs[encoder]

    def extract_features(self, images: Sequence[RgbImage]) -> ImageFeatures:
        encoder = network.load_network(self.get_model_spec("image"), self._device)
        input_sides = [self._choose_input_side(image) for image in images]
        (vectors,) = encode_images(encoder, images, input_sides, self._device)
        return ImageFeatures.from_vectors(vectors)

    def embed_texts(self, texts: Sequence[str]) -> Vectors:
        """Return a unit vector for each of `texts`. A text that is too long raises `BadInputError`."""
        encoder = network.load_network(self.get_model_spec("text"), self._device)
        token_ids = [self._tokenizer.encode(ftfy.fix_text(text)).ids for text in texts]
        token_counts = [len(ids) for ids in token_ids]
        max_token_count = self._config["text_cfg"]["context_length"]
        if max(token_counts) > max_token_count:
            raise BadInputError(
                f"too many words: the text has {max(token_counts)} tokens, the limit is {max_token_count}"
            )

        def encode_batch(rows: Indices) -> list[Array]:
            return encoder(np.array([token_ids[row] for row in rows], np.int64))

        # Attention is causal, so padding has no effect. Texts of equal length are batched without it.
        return encode_in_batches(token_counts, _TEXT_BATCH_SIZE, encode_batch)[0]

    def _choose_input_side(self, image: RgbImage) -> int:
        """Return the side, in pixels, of the square to which `image` is resized."""
        full_side = self._config["vision_cfg"]["image_size"]
        patch_side = self._config["vision_cfg"]["patch_size"]
        reduced_side = round(full_side * _REDUCED_INPUT_SCALE / patch_side) * patch_side
        is_small = max(image.shape[:2]) <= reduced_side * self._small_image_fraction
        return reduced_side if is_small else full_side

    @cached_property
    def _config(self) -> dict:
        return json.loads(_fetch_model_file(self.name, "open_clip_config.json").read_bytes())["model_cfg"]

    @cached_property
    def _weights(self) -> Path:
        _fetch_model_file(self.name, "open_clip_config.json")  # open_clip reads it from beside the weights
        return _fetch_model_file(self.name, "open_clip_model.safetensors")

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        # open_clip's tokenizer imports PyTorch. This file has the same vocabulary, common to all CLIP models.
        return Tokenizer.from_file(str(_fetch_model_file(MODEL, "tokenizer.json")))


def _fetch_model_file(model_name: str, file_name: str) -> Path:
    return hub.fetch_file(hub.strip_scheme(model_name), file_name)


_BUILDER_MODULE = f"{__package__}.clip_model"
registry.register_model(registry.ModelDefinition("clip-image", f"{_BUILDER_MODULE}:build_image_encoder"))
registry.register_model(registry.ModelDefinition("clip-text", f"{_BUILDER_MODULE}:build_text_encoder"))
# The effect of int8 on the vectors has been measured only for `MODEL`.
registry.register_model(
    registry.ModelDefinition(
        "int8-clip-image",
        f"{_BUILDER_MODULE}:build_int8_image_encoder",
        dependencies=(f"{__package__}.transformer_block", f"{__package__}.view_calibration"),
        uses_static_shapes=True,
    )
)
