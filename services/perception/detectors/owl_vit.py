"""OWL-ViT (Minderer et al., 2022), which scores one box per image patch against text prompts."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.special import expit

from passerby.shared import geometry
from passerby.shared.geometry import Array, Boxes, Vectors
from passerby.shared.images import RgbImage, get_image_size, resize_image
from passerby.shared.runtime import hub, model_cache, network, registry

MODEL = "google/owlvit-base-patch32"
_PROMPT_TEMPLATE = "a photo of a {}"
_BUILDER_MODULE = f"{__package__}.owl_vit_model"


class OwlVit:
    """Scores boxes against `prompts` with `model`, a hub name or a directory."""

    def __init__(self, model: str, prompts: Sequence[str], device: network.Device) -> None:
        config = json.loads(hub.fetch_file(model, "config.json").read_bytes())["vision_config"]
        self.max_side: int = config.get("image_size", 768)
        """The side of the square on which the model was trained, in pixels."""
        self.patch_side: int = config.get("patch_size", 32)
        spec = registry.create_model_spec("owl-vit", hub.fetch_file(model, "model.safetensors"))
        self._prompt_vectors = _load_prompt_vectors(model, spec, prompts)
        self._network = network.load_network(spec, device)

    def score_boxes(self, image: RgbImage) -> tuple[Boxes, Array]:
        """Return the boxes in `image`, and the probability of each prompt for each, (boxes, prompts).

        `image` is scaled down to `max_side` if it is larger, and then to whole patches.
        """
        size = get_image_size(image)
        scale = min(1.0, self.max_side / max(size))
        patch_counts = np.round(scale * np.array(size) / self.patch_side).clip(min=1)
        width, height = (patch_counts.astype(int) * self.patch_side).tolist()
        (weights,), (biases,), (center_boxes,) = self._network(resize_image(image, (width, height))[None])
        fractional_boxes = center_boxes * np.tile(self.max_side / np.array([width, height]), 2)
        probabilities = expit(weights @ self._prompt_vectors.T + biases)
        return geometry.convert_cxcywh_to_xyxy(fractional_boxes, size), probabilities


class OwlVitPhraseScorer:
    """A `PhraseScorer` for `phrases` with `model`, a hub name or a directory."""

    name = "OWL-ViT"
    default_threshold = 0.1
    """Chosen with `benchmarks.vocabulary`. At 0.05, absent phrases are detected four times as often."""

    def __init__(self, model: str, phrases: Sequence[str], device: network.Device) -> None:
        self._model = OwlVit(model, [_PROMPT_TEMPLATE.format(phrase) for phrase in phrases], device)

    def score_images(self, images: Sequence[RgbImage]) -> list[tuple[Boxes, Array]]:
        return [self._model.score_boxes(image) for image in images]


def _load_prompt_vectors(model: str, spec: registry.ModelSpec, prompts: Sequence[str]) -> Vectors:
    """Return the vectors of `prompts` from the model cache. PyTorch is imported only to compute them."""

    def write_vectors(directory: Path) -> None:
        from passerby.services.perception.detectors.owl_vit_model import embed_prompts

        np.save(directory / "vectors.npy", embed_prompts(hub.fetch_snapshot(model), prompts))

    key = (spec.fingerprint, tuple(prompts))
    return np.load(model_cache.get_or_build("owl-vit-prompts", key, write_vectors) / "vectors.npy")


registry.register_model(registry.ModelDefinition("owl-vit", f"{_BUILDER_MODULE}:build_image_encoder"))
