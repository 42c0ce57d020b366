"""Resolves the name of a vision model to its configuration and weights files, without loading the model."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from passerby.services.embedding import clip
from passerby.shared.errors import ModelError
from passerby.shared.runtime import hub

SHORT_NAMES = {
    "clip": clip.MODEL,
    "resnet152": "timm/resnet152.a1_in1k",
    "caformer": "timm/caformer_b36.sail_in22k_ft_in1k",
    "eva02": "timm/eva02_base_patch14_224.mim_in22k",
}
_OPEN_CLIP_CONFIG_NAME = "open_clip_config.json"
_CONFIG_NAME = "config.json"
_PLAIN_VISION_KEYS = {"image_size", "layers", "width", "patch_size", "head_width", "mlp_ratio"}
_PLAIN_TEXT_KEYS = {"context_length", "vocab_size", "width", "heads", "layers"}


@dataclass(frozen=True)
class ModelFiles:
    """A model's weights file and parsed configuration, and the library that loads them."""

    library: Literal["open_clip", "timm", "transformers"]
    weights: Path
    config: dict

    @property
    def is_plain_clip(self) -> bool:
        """Whether the configuration describes the original CLIP architecture, which `clip.Clip` can run."""
        model_config = self.config.get("model_cfg", {})
        vision_config = model_config.get("vision_cfg", {})
        return (
            set(model_config.get("text_cfg", ())) <= _PLAIN_TEXT_KEYS
            and isinstance(vision_config.get("layers"), int)
            and set(vision_config) <= _PLAIN_VISION_KEYS
        )


def locate_model(name: str) -> ModelFiles:
    """Return the files of the model `name`, downloading them if necessary.

    `name` is a directory, a hub name, a key of `SHORT_NAMES`, a timm name, or an open_clip name such as
    "ViT-B-32:openai".
    """
    repository = _resolve_repository(hub.strip_scheme(SHORT_NAMES.get(name, name)))
    may_be_open_clip = (
        not hub.is_cached(repository, _CONFIG_NAME)
        or hub.is_cached(repository, _OPEN_CLIP_CONFIG_NAME)
        or repository == hub.strip_scheme(clip.MODEL)
    )
    if may_be_open_clip:
        with suppress(ModelError):
            config = json.loads(hub.fetch_file(repository, _OPEN_CLIP_CONFIG_NAME).read_bytes())
            return ModelFiles("open_clip", hub.fetch_file(repository, "open_clip_model.safetensors"), config)
    config = json.loads(hub.fetch_file(repository, _CONFIG_NAME).read_bytes())
    is_timm = "architecture" in config
    if not is_timm and config.get("model_type") != "dinov2":
        raise ModelError(
            f"{name} is not an open_clip, timm or DINOv2 model: audit a file of its vectors instead"
        )
    weights = hub.fetch_file(repository, "model.safetensors")
    return ModelFiles("timm" if is_timm else "transformers", weights, config)


def _resolve_repository(name: str) -> str:
    """Return the hub repository for an open_clip or timm `name`. A directory or hub name is unchanged."""
    if Path(name).is_dir() or any(
        hub.is_cached(name, file) for file in (_OPEN_CLIP_CONFIG_NAME, _CONFIG_NAME)
    ):
        return name
    import open_clip
    import timm

    architecture, _, tag = name.replace("/", ":").partition(":")
    open_clip_repository = open_clip.get_pretrained_cfg(architecture, tag or "openai").get("hf_hub")
    if open_clip_repository:
        return open_clip_repository.strip("/")
    if timm.is_model(name):
        with suppress(RuntimeError):  # timm knows the architecture, but not the pretrained tag
            return getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None) or name
    if "/" not in name or Path(name).is_absolute():
        raise ModelError(f"{name} is not a directory, a hub name, or the name of a timm or open_clip model")
    return name
