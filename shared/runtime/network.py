"""Loads a registered model on OpenVINO or CUDA, as a function from one array to a list of arrays.

On a CPU, PyTorch is needed only for the conversion, which runs once, in a child process.
"""

import ctypes
import logging
import subprocess
import sys
import threading
from functools import cache, lru_cache, partial
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import numpy as np

from passerby.shared.errors import GuardError, ModelError
from passerby.shared.geometry import Array
from passerby.shared.runtime import model_cache
from passerby.shared.runtime.registry import ModelSpec, Network

Device = Literal["cpu", "cuda"]
DevicePreference = Literal["auto", "cpu", "cuda"]

log = logging.getLogger(__name__)


@cache
def choose_device(preference: DevicePreference) -> Device:
    """Return "cuda" if `preference` allows it and there is a GPU, and otherwise "cpu"."""
    if preference != "cpu" and _has_cuda():
        return "cuda"
    if preference == "cuda":
        raise ModelError('device="cuda" was requested, but PyTorch finds no GPU')
    return "cpu"


def _has_cuda() -> bool:
    try:  # the driver first, since importing PyTorch takes seconds
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    import torch

    return torch.cuda.is_available()


def import_openvino() -> ModuleType:
    """Import OpenVINO with its telemetry package blocked. Otherwise it and NNCF report their use."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino


@lru_cache(8)
def load_network(spec: ModelSpec, device: Device) -> Network:
    """Return the network, which stays loaded while it is in use. Raises `ModelError` if it is damaged."""
    name = spec.definition.name
    check = spec.definition.known_answer_check
    try:
        backend = _load_cuda_network(spec) if device == "cuda" else _load_openvino_network(spec)
        network = _add_lock_and_nan_check(backend, name)
        is_correct = check is None or check(network)
    except RuntimeError as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise ModelError(f"the {name} model cannot run on {device}: {cause}") from error
    if not is_correct:
        raise ModelError(
            f"the {name} model fails its known-answer check on {device}: "
            f"delete {spec.weights} and {model_cache.get_cache_directory()}, and run again"
        )
    return network


def _add_lock_and_nan_check(backend: Network, name: str) -> Network:
    """Return a network that runs one batch at a time, and raises `GuardError` rather than return a NaN."""
    lock = threading.Lock()

    def run_checked(batch: Array) -> list[Array]:
        with lock:
            outputs = backend(batch)
        if not all(np.isfinite(output).all() for output in outputs):
            raise GuardError(f"the {name} model returned values that are not numbers")
        return outputs

    return run_checked


def _load_cuda_network(spec: ModelSpec) -> Network:
    from passerby.shared.runtime.torch_models import build_model

    return build_model(spec.definition.builder, spec.weights).to_network("cuda")


def _load_openvino_network(spec: ModelSpec) -> Network:
    """Compile the model for this CPU, after converting it if the cache holds no current conversion."""
    definition = spec.definition
    key = (definition.source_hash, spec.fingerprint, version("openvino"))
    directory = model_cache.get_or_build(definition.name, key, partial(_convert_in_child_process, spec))
    # By default OpenVINO uses 16-bit floats on some CPUs, where the guard's measurements would not hold.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    core = import_openvino().Core()

    @cache
    def get_infer_request(shape: tuple[int, ...] | None) -> Any:
        model = core.read_model(directory / "model.xml")
        if shape:
            model.reshape(shape)
        return core.compile_model(model, "CPU", settings).create_infer_request()

    def run_batch(batch: Array) -> list[Array]:
        request = get_infer_request(batch.shape if definition.uses_static_shapes else None)
        return list(request.infer([batch]).to_tuple())

    if not definition.uses_static_shapes:
        get_infer_request(None)
    return run_batch


def _convert_in_child_process(spec: ModelSpec, output_directory: Path) -> None:
    name = spec.definition.name
    log.info("Preparing the %s model for this CPU. This happens once.", name)
    arguments = [spec.definition.builder, str(spec.weights), str(output_directory)]
    command = [sys.executable, "-P", "-m", "passerby.shared.runtime.convert", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2] or f"exit status {result.returncode}"
        raise ModelError(f"cannot convert the {name} model: {cause}")
