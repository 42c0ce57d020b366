"""The registry of models that run on OpenVINO or CUDA. Each service registers its own on import."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

from passerby.shared.errors import ModelError
from passerby.shared.geometry import Array
from passerby.shared.runtime import model_cache

Network = Callable[[Array], list[Array]]
"""A loaded model: a function from one input batch to a list of output arrays."""

_CONVERSION_MODULES = tuple(
    f"passerby.shared.runtime.{name}" for name in ("calibration", "convert", "int8", "torch_models")
)


@dataclass(frozen=True)
class ModelDefinition:
    """How to build a network from a weights file."""

    name: str
    builder: str
    """The "module:function" that returns an `ExportableModel`. It is imported lazily, with PyTorch."""
    dependencies: tuple[str, ...] = ()
    """Further modules whose source affects the built network."""
    uses_static_shapes: bool = False
    """Whether to compile it for each input shape, which is faster but takes memory for each."""
    known_answer_check: Callable[[Network], bool] | None = None
    """For guard models: returns whether the network gives the expected output for a fixed input."""

    @cached_property
    def source_hash(self) -> str:
        """The SHA-256 of the source of the builder, its `dependencies` and the conversion code."""
        digest = hashlib.sha256(self.builder.encode())
        for module_name in (self.builder.partition(":")[0], *self.dependencies, *_CONVERSION_MODULES):
            module_spec = find_spec(module_name)
            if module_spec is None or module_spec.origin is None:
                raise ModelError(f"the {self.name} model needs the module {module_name}, which is missing")
            digest.update(Path(module_spec.origin).read_bytes())
        return digest.hexdigest()


@dataclass(frozen=True)
class ModelSpec:
    """A registered model with particular weights."""

    definition: ModelDefinition
    weights: Path
    fingerprint: str
    """The SHA-256 of `weights`, so that a replaced file gives a different spec."""


_definitions: dict[str, ModelDefinition] = {}


def register_model(definition: ModelDefinition) -> None:
    _definitions[definition.name] = definition


def create_model_spec(name: str, weights: Path) -> ModelSpec:
    """Return the spec of the registered model `name` with the file `weights`."""
    if name not in _definitions:
        raise ModelError(
            f"unknown model {name!r}; the registered models are {', '.join(sorted(_definitions))}"
        )
    return ModelSpec(_definitions[name], weights, model_cache.compute_fingerprint(weights))
