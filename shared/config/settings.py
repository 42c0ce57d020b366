"""The settings that a user can change. The guard's thresholds are deliberately not among them."""

import os
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator

from passerby.shared.config.base import SettingsModel, read_toml
from passerby.shared.config.describer import DescriberSettings
from passerby.shared.config.perception import GroundingDinoSettings, ScanSettings
from passerby.shared.media.files import PathLike, expand_path
from passerby.shared.runtime.network import DevicePreference

VectorIndexKind = Literal["auto", "exact", "faiss", "milvus"]
DEFAULT_EXACT_SCAN_BELOW = 20_000

_MODEL_KEYS = frozenset({"embedder", "segmenter", "model"})
"""Keys, in any table, whose value is a hub name or a path."""
_LOCAL_PREFIX = "local-dir:"


class Settings(SettingsModel):
    """The top-level table of a settings file."""

    profile: Literal["fast", "paper"] = "fast"
    """The paper profile runs detection on every sampled frame in full, and stores every SAM-masked view."""
    device: DevicePreference = "auto"
    embedder: str | None = None
    """Either "siglip", "clip", an open_clip model ("hf-hub:NAME", "local-dir:PATH") or a training run.

    By default it is the store's. A new store has SigLIP 2, or CLIP in the paper profile.
    """
    grounding_dino: GroundingDinoSettings | None = None
    """The open-vocabulary detector. With a vocabulary, it detects the objects instead of DETR."""
    segmenter: str = "facebook/sam-vit-base"
    """SAM ViT-B's weights: a hub name, a directory or a `.pth` file."""
    describer: DescriberSettings = DescriberSettings()
    """The vision-language model for `describe` and for audits."""
    scan: ScanSettings = ScanSettings()
    views: int = Field(3, ge=1, le=20)
    """The maximum views per sighting. Embedding one costs about as much as a detection pass."""
    exact_scan_below: int = Field(DEFAULT_EXACT_SCAN_BELOW, ge=0)
    """A store with fewer views has no vector index: scanning it takes less time than opening one."""
    milvus_uri: str | None = Field(None, pattern=r"^(https?://[^@]+)?$")
    """A Milvus server to use instead of a local index. Its credentials come from $MILVUS_TOKEN.

    The store remembers the server. An empty string returns the store to a local index.
    """
    vector_index: VectorIndexKind = "auto"
    """The index from `exact_scan_below` views on. "auto" is FAISS, or Milvus if the store has a server.

    "milvus" without a server is Milvus Lite, and "exact" always scans the catalogue.
    """

    @field_validator("vector_index")
    @classmethod
    def _reject_unused_server(cls, vector_index: VectorIndexKind, info: ValidationInfo) -> VectorIndexKind:
        """Reject a `vector_index` that would ignore `milvus_uri`."""
        if vector_index in ("exact", "faiss") and info.data.get("milvus_uri"):
            raise ValueError('with milvus_uri, it must be "auto" or "milvus"')
        return vector_index

    @property
    def vocabulary(self) -> tuple[str, ...]:
        """The phrases that indexing finds. It is empty if DETR detects the objects."""
        return (self.grounding_dino.vocabulary or ()) if self.grounding_dino else ()

    @property
    def method(self) -> str:
        """The profile and the vocabulary as text. Each source stores it, and `with_method` parses it."""
        method = f"the {self.profile} profile"
        vocabulary = ", ".join(sorted(self.vocabulary))
        if vocabulary:
            method += f" and the vocabulary {vocabulary}"
        return method

    def with_method(self, method: str) -> Self:
        """Return a copy of these settings with the profile and the vocabulary of `method`."""
        profile, _, vocabulary_clause = method.removeprefix("the ").partition(" profile")
        grounding_dino = None
        if vocabulary_clause:
            grounding_dino = self.grounding_dino.model_dump() if self.grounding_dino else {}
            grounding_dino["vocabulary"] = vocabulary_clause.removeprefix(" and the vocabulary ").split(", ")
        return self.from_mapping(self.model_dump() | {"profile": profile, "grounding_dino": grounding_dino})

    @classmethod
    def from_file(cls, file: PathLike | None = None, **overrides: Any) -> Self:
        """Read the TOML `file`, if any, and apply those `overrides` that are not None."""
        path = Path(expand_path(file, "config")) if file else None
        values = read_toml(path) if path else {}
        if "serve" not in cls.model_fields:  # the server and the other commands share one file
            values.pop("serve", None)
        for key, value in overrides.items():
            if isinstance(value, dict) and isinstance(values.get(key), dict):
                values[key] |= value
            elif value is not None:
                values[key] = value
        return cls.from_mapping(_expand_model_paths(values), path)


def expand_model_name(name: PathLike, parameter: str) -> str:
    """Expand "~" in the name of a model, which may be a path with or without "local-dir:"."""
    if isinstance(name, str) and name.startswith(_LOCAL_PREFIX):
        return _LOCAL_PREFIX + expand_path(name.removeprefix(_LOCAL_PREFIX), parameter)
    return expand_path(name, parameter)


def _expand_model_paths(table: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `table` with "~" expanded in every model name, including those in nested tables."""
    expanded = dict(table)
    for key, value in table.items():
        if isinstance(value, dict):
            expanded[key] = _expand_model_paths(value)
        elif key in _MODEL_KEYS and isinstance(value, str | os.PathLike) and value != "":
            expanded[key] = expand_model_name(value, key)
    return expanded
