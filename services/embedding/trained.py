"""Loads and runs the embedder or attacker that a training run has saved."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from passerby.services.embedding import clip, runs, siglip, stripes
from passerby.services.embedding.embedder import Embedder, ImageFeatures
from passerby.services.embedding.encoders import Encoders, ImageModel
from passerby.shared.errors import ModelError
from passerby.shared.geometry import Vectors
from passerby.shared.images import RgbImage
from passerby.shared.runtime import model_cache, network

_MAX_LOADED_MODELS = 2


@dataclass(frozen=True)
class TrainedModel:
    """The model in the run directory `name`. It is picklable, and loads its weights when it is called."""

    name: str
    device: network.DevicePreference

    @property
    def card(self) -> dict[str, Any]:
        card = runs.read_card(self.name)
        if not card:
            raise ModelError(
                f"{self.name} is not the directory of a training run: it has no {runs.CARD_FILE_NAME}"
            )
        return card

    @property
    def fingerprint(self) -> str:
        return model_cache.compute_fingerprint(runs.get_weights_path(self.name))

    @property
    def frozen_backbone(self) -> ImageModel | None:
        """The model whose vectors are the inputs of this adapter, or None if the inputs are images."""
        card = self.card
        if "frozen_trunk" not in card:
            return None
        backbone = ImageModel(card["settings"]["backbone"])
        if Encoders(self.device).get_fingerprint(backbone) != card["frozen_trunk"]:
            raise ModelError(
                f"the weights of {backbone.name} have changed since {self.name} was trained on them"
            )
        return backbone

    def __call__(self, inputs: Sequence[RgbImage] | Vectors, *graphs: Any) -> Vectors:
        """Return the embeddings of `inputs`. An attacker with a graph branch also needs `graphs`."""
        card = self.card
        if card.get("graphs") and not graphs:
            raise ModelError(f"{self.name} needs scene graphs too: use it with `audit dataset --attacker`")
        device = network.choose_device(self.device)
        model = _load_module(self.name, self.fingerprint, device)
        if card["settings"].get("recipe") == "parts":
            stripe_features, feature_maps = stripes.extract_stripes_and_maps(list(inputs), device)
            return model.project_features(model.extract_features(stripe_features, feature_maps))
        if card["kind"] == "attacker":
            return model.embed_images(inputs, *graphs)
        return model.embed_inputs(inputs)


@lru_cache(_MAX_LOADED_MODELS)
def _load_module(name: str, _fingerprint: str, device: network.Device) -> Any:
    """Return the PyTorch module in the run directory `name`. `_fingerprint` is only a cache key."""
    import safetensors.torch

    card = TrainedModel(name, device).card
    try:
        weights = safetensors.torch.load_file(runs.get_weights_path(name))
        del weights[runs.TRAINING_HASHES_KEY]
        model = _build_attacker(card) if card["kind"] == "attacker" else _build_embedder(card, weights)
        model.load_state_dict(weights)
    except (safetensors.SafetensorError, RuntimeError, KeyError) as error:
        raise ModelError(f"cannot load the model in {name}: {error}") from error
    return model.eval().to(device)


def _build_attacker(card: dict[str, Any]) -> Any:
    """Return an untrained re-identification module with the architecture that `card` describes."""
    from passerby.services.embedding.reid_models import BackboneReidModel, PartsModel

    settings = card["settings"]
    if settings["recipe"] == "parts":
        return PartsModel()
    return BackboneReidModel(settings["backbone"], pretrained=False, with_graphs=card["graphs"])


def _build_embedder(card: dict[str, Any], weights: dict[str, Any]) -> Any:
    """Return an untrained `ObjectModel` with the layers that `card` and the keys of `weights` describe."""
    from passerby.services.embedding.backbones import load_backbone
    from passerby.services.embedding.object_model import ObjectModel, PersonGate

    settings = card["settings"]
    backbone = None
    if "trunk" in card:
        input_size = tuple(card["trunk"])
        backbone = load_backbone(settings["backbone"], input_size, pretrained=False)
    gate = PersonGate(weights["gate.people"], weights["gate.others"]) if "gate.people" in weights else None
    feature_dim = weights["entry.weight"].shape[1] if "entry.weight" in weights else None
    return ObjectModel(backbone, feature_dim, gate)


class TrainedEmbedder(Embedder):
    """An `Embedder` for the run directory `name`. It stays in CLIP's space, so CLIP embeds the texts."""

    def __init__(self, name: str, device: network.DevicePreference) -> None:
        self.name = str(runs.get_weights_path(name).parent)
        self._model = TrainedModel(name, device)
        self._encoders = Encoders(device)
        self._text_embedder = clip.Clip(clip.MODEL, device)
        if self._model.card["kind"] != "embedder":
            raise ModelError(f"{name} is an attacker, trained to re-identify people: no store accepts one")

    @cached_property
    def fingerprint(self) -> str:
        return self._model.fingerprint

    def extract_features(self, images: Sequence[RgbImage]) -> ImageFeatures:
        return ImageFeatures.from_vectors(self._encoders.embed_images(ImageModel(self.name), images))

    def embed_texts(self, texts: Sequence[str]) -> Vectors:
        return self._text_embedder.embed_texts(texts)


def load_embedder(name: str, device: network.DevicePreference) -> Embedder:
    """Return the embedder `name`: a training run's directory, "siglip", "clip" or an open_clip model."""
    if runs.read_card(name):
        return TrainedEmbedder(name, device)
    if name in siglip.NAMES:
        return siglip.Siglip(device)
    return clip.Clip(clip.MODEL if name == "clip" else name, device)
