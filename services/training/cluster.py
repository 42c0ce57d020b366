"""Connects to a Ray cluster, or starts a private one on loopback, and checks its capacity."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

import joblib

from passerby.services.optimization.settings import Placement
from passerby.shared.errors import UnavailableError, UsageError
from passerby.shared.runtime import ray_isolation
from passerby.shared.runtime.network import Device, DevicePreference, choose_device

_AUTOSCALER_START_TIMEOUT_SECONDS = 1200
"""How long Ray Train waits for its workers when nodes may have to boot first."""


@contextmanager
def join_cluster(placement: Placement, device_preference: DevicePreference) -> Iterator[tuple[Device, int]]:
    """Open a Ray session for `placement`, and yield the workers' device and the core count per worker.

    Raises if the cluster cannot run `placement.workers` workers, because Ray itself would wait indefinitely.
    """
    local_core_count = joblib.cpu_count()
    if not placement.cluster and choose_device(device_preference) == "cpu":
        _require_capacity(placement.workers, local_core_count, "cores", "this machine")
    with ray_isolation.open_ray_session(placement.cluster, local_core_count, quiet=True):
        import ray
        from ray._private.state import available_resources_per_node, state

        logging.getLogger("ray").setLevel(logging.ERROR)
        current_resources = ray.cluster_resources()
        autoscaler_resources = state.get_max_resources_from_cluster_config()
        max_resources = autoscaler_resources or current_resources
        use_gpu = device_preference == "cuda" or (device_preference == "auto" and max_resources.get("GPU"))
        resource_key = "GPU" if use_gpu else "CPU"
        resource_name = "GPUs" if use_gpu else "cores"
        _require_capacity(
            placement.workers, int(max_resources.get(resource_key, 0)), resource_name, "the cluster"
        )
        free_per_node = [int(node.get(resource_key, 0)) for node in available_resources_per_node().values()]
        if autoscaler_resources:
            os.environ.setdefault(
                "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", str(_AUTOSCALER_START_TIMEOUT_SECONDS)
            )
        elif sum(free_per_node) < placement.workers:
            raise UnavailableError(
                f"other jobs are using the cluster's {resource_name}: "
                f"workers={placement.workers}, but {sum(free_per_node)} are free"
            )
        if use_gpu:
            yield "cuda", 1
        else:
            yield "cpu", _compute_cores_per_worker(free_per_node, placement.workers)


def _compute_cores_per_worker(free_cores_per_node: list[int], worker_count: int) -> int:
    """Return the largest core count per worker at which `worker_count` workers fit on the nodes, or 1."""
    for core_count in range(max(free_cores_per_node, default=0), 1, -1):
        if sum(free_cores // core_count for free_cores in free_cores_per_node) >= worker_count:
            return core_count
    return 1


def _require_capacity(worker_count: int, resource_count: int, resource_name: str, location: str) -> None:
    """Raise `UsageError` unless `resource_count` provides one core or GPU for each worker."""
    if worker_count > resource_count:
        raise UsageError(
            f"{worker_count} workers need as many {resource_name}, and {location} has {resource_count}"
        )
