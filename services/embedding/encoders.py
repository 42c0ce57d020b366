"""Loads and runs the frozen models that audits and training use. In a server, the embedding replica does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Protocol

import numpy as np

from passerby.services.embedding import clip, model_lookup, runs, siglip, stripes
from passerby.shared.errors import ModelError
from passerby.shared.geometry import Size, Vectors
from passerby.shared.images import RgbImage
from passerby.shared.metrics import normalize_vectors
from passerby.shared.runtime import hub, model_cache, network

PHRASE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_PHRASE_BATCH_SIZE = 256
_MAX_LOADED_MODELS = 2

_ImageEncoder = Callable[[Sequence[RgbImage]], Vectors]


@dataclass(frozen=True)
class ImageModel:
    """Identifies a frozen image model by `name`. `size` overrides its native input size."""

    name: str
    size: Size | None = None


COLOR_STRIPES = ImageModel("colour stripes")
RESNET_STRIPES = ImageModel("ResNet stripes")
CLIP = ImageModel(clip.MODEL)
DINOV2 = ImageModel("facebook/dinov2-small", (98, 196))


class EncoderBackend(Protocol):
    """The interface of `Encoders`, whether it runs in this process or in a replica."""

    def get_fingerprint(self, model: ImageModel) -> str: ...

    def embed_images(self, model: ImageModel, images: Sequence[RgbImage]) -> Vectors: ...

    def embed_phrases(self, phrases: list[str]) -> Vectors: ...

    def run_encoder(self, encoder: Callable[..., Vectors], *inputs: Any) -> Vectors: ...


class Encoders:
    """Runs models in this process on `device`. The two most recently used image models stay loaded."""

    def __init__(self, device: network.DevicePreference) -> None:
        self._device_preference = device
        self._get_image_encoder = lru_cache(_MAX_LOADED_MODELS)(self._load_image_encoder)

    def get_fingerprint(self, model: ImageModel) -> str:
        """Return a string that identifies the weights and input size of `model`. Model cards store it."""
        if model == COLOR_STRIPES:
            return model.name
        if runs.read_card(model.name):
            return model_cache.compute_fingerprint(runs.get_weights_path(model.name))
        if model.name in siglip.NAMES:
            return siglip.Siglip(self._device_preference).fingerprint
        if model == RESNET_STRIPES:
            weights = stripes.get_model_spec().weights
        else:
            weights = model_lookup.locate_model(model.name).weights
        return f"{model_cache.compute_fingerprint(weights)} {model == RESNET_STRIPES} {model.size}"

    def embed_images(self, model: ImageModel, images: Sequence[RgbImage]) -> Vectors:
        """Return the unit vector that `model` computes for each of `images`."""
        weights_version = hash(repr(hub.get_weights_mtimes(model.name)))
        vectors = self._get_image_encoder(model, weights_version)(images)
        if not np.isfinite(vectors).all():
            raise ModelError(f"{model.name} returned values that are not numbers")
        return normalize_vectors(vectors)

    def embed_phrases(self, phrases: list[str]) -> Vectors:
        """Return the sentence embedding that `PHRASE_MODEL` computes for each of `phrases`."""
        return self._phrase_encoder.encode(phrases, batch_size=_PHRASE_BATCH_SIZE, show_progress_bar=False)

    def run_encoder(self, encoder: Callable[..., Vectors], *inputs: Any) -> Vectors:
        """Return `encoder(*inputs)`, for a graph encoder or a fusion that the caller has trained."""
        return encoder(*inputs)

    def _load_image_encoder(self, model: ImageModel, _weights_version: int) -> _ImageEncoder:
        """Return a function that runs `model`. `_weights_version` is a cache key that forces a reload."""
        device = network.choose_device(self._device_preference)
        if model == COLOR_STRIPES:
            return stripes.compute_color_histograms
        if model == RESNET_STRIPES:
            return lambda images: stripes.extract_stripes_and_maps(images, device)[0]
        if runs.read_card(model.name):
            return self._load_trained_encoder(model.name, device)
        if model.name in siglip.NAMES:
            return siglip.Siglip(device).embed_images
        files = model_lookup.locate_model(model.name)
        if files.is_plain_clip and not model.size:
            return clip.Clip(str(files.weights.parent), device, small_image_fraction=1).embed_images
        from passerby.services.embedding import backbones

        return backbones.load_backbone(model.name, model.size).to(device).extract_features

    def _load_trained_encoder(self, run_directory: str, device: network.Device) -> _ImageEncoder:
        """Return a function that runs the model in `run_directory`, after its frozen backbone if any."""
        from passerby.services.embedding.trained import TrainedModel

        trained_model = TrainedModel(run_directory, device)
        backbone = trained_model.frozen_backbone
        if backbone is None:
            return trained_model
        return lambda images: trained_model(self.embed_images(backbone, images))

    @cached_property
    def _phrase_encoder(self) -> Any:
        from sentence_transformers import SentenceTransformer

        from passerby.shared.runtime.torch_models import silence_transformers

        silence_transformers()
        directory = hub.fetch_snapshot(PHRASE_MODEL)
        return SentenceTransformer(str(directory), device=network.choose_device(self._device_preference))
