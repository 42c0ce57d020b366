"""The Ray Serve application: its deployments, their placement and their autoscaling."""

import os
from pathlib import Path
from typing import Any

from ray import serve

from passerby.services.gateway.audit_deployments import AuditReplica, SceneGraphReplica
from passerby.services.gateway.deployments import (
    EmbeddingReplica,
    GatewayReplica,
    PerceptionReplica,
    RetrievalReplica,
)
from passerby.services.gateway.grpc_server import MAX_CONCURRENT_CALLS
from passerby.services.gateway.settings import ReplicaPool, ServedSettings
from passerby.services.storage.store import UPLOADS_DIRECTORY_NAME
from passerby.shared.media.files import RootValidator, expand_path
from passerby.shared.runtime.network import choose_device

APPLICATION_NAME = "passerby"

# Decoded query images pass between replicas, and Serve's default limit is 4 MiB.
_ENVIRONMENT_VARIABLES = {"RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH": str(256 * 2**20)}
_HEAD_NODE_RESOURCES = {"node:__internal_head__": 0.001}
_LOGGING_CONFIG = {"enable_access_log": False, "log_level": "WARNING"}
_DEFAULT_GPU_FRACTION = 0.2
_GRACEFUL_SHUTDOWN_SECONDS = 86_400
"""Long enough for a replica to finish its video when the deployment scales down."""


def from_arguments(arguments: dict[str, Any]) -> serve.Application:
    """Return the application for a Serve config file, whose `args` are "store" and any settings."""
    overrides = dict(arguments)
    store_directory = Path(expand_path(overrides.pop("store"), "store"))
    return build_application(store_directory, ServedSettings.from_file(**overrides))


def build_application(store_directory: Path, settings: ServedSettings) -> serve.Application:
    """Return the graph of deployments that serves the store in `store_directory`."""
    store_directory = store_directory.absolute()
    pools = settings.serve
    upload_directory = (settings.serve.uploads or store_directory).absolute() / UPLOADS_DIRECTORY_NAME
    image_batch_size = _get_batch_size(settings, pools.embedding, gpu_default=64)
    files_per_replica = _get_batch_size(settings, pools.perception, gpu_default=4)
    queries_per_replica = _get_batch_size(settings, pools.examples, gpu_default=2)

    embedding = _create_autoscaled_deployment(
        EmbeddingReplica, "embedding", settings, pools.embedding, max_requests=32, target_requests=4
    ).bind(settings, image_batch_size)
    perception = _create_autoscaled_deployment(
        PerceptionReplica,
        "perception",
        settings,
        pools.perception,
        max_requests=files_per_replica,
        target_requests=files_per_replica,
    ).bind(settings, embedding, image_batch_size, for_indexing=True)
    examples = _create_autoscaled_deployment(
        PerceptionReplica,
        "examples",
        settings,
        pools.examples,
        max_requests=32,
        target_requests=2 * queries_per_replica,
    ).bind(settings, embedding, image_batch_size, for_indexing=False)
    retrieval = _create_head_deployment(RetrievalReplica, "retrieval").bind(
        store_directory,
        upload_directory,
        settings,
        embedding_batch_size=image_batch_size,
        max_concurrent_files=files_per_replica * pools.perception.max_replicas,
        embedding=embedding,
        perception=perception,
        examples=examples,
    )

    # By default, Ray gives NumPy and PyTorch one thread for each whole CPU that a replica reserves.
    all_cores_environment = {"env_vars": _ENVIRONMENT_VARIABLES | {"OMP_NUM_THREADS": str(os.cpu_count())}}
    scene_graph = _create_autoscaled_deployment(
        SceneGraphReplica,
        "scene_graph",
        settings,
        pools.scene_graph,
        max_requests=1,
        target_requests=1,
        runtime_env=all_cores_environment,
    ).bind(settings)
    audit = _create_autoscaled_deployment(
        AuditReplica,
        "audit",
        settings,
        ReplicaPool(min_replicas=0, cpus=0, gpus=0),
        max_requests=4,
        target_requests=4,
        runtime_env=all_cores_environment,
        resources=_HEAD_NODE_RESOURCES,
    ).bind(settings, RootValidator(settings.serve.roots, upload_directory), embedding, scene_graph)
    return _create_head_deployment(GatewayReplica, "gateway").bind(
        store_directory, upload_directory, settings, retrieval, audit, scene_graph
    )


def _get_gpu_fraction(settings: ServedSettings, pool: ReplicaPool) -> float:
    """Return the fraction of a GPU that each replica of `pool` reserves."""
    if pool.gpus is not None:
        return pool.gpus
    uses_cuda = settings.device != "cpu" and choose_device("auto") == "cuda"
    return _DEFAULT_GPU_FRACTION if uses_cuda else 0.0


def _get_batch_size(settings: ServedSettings, pool: ReplicaPool, gpu_default: int) -> int:
    """Return `pool.batch`, which defaults to `gpu_default` on a GPU and to 1 on a CPU."""
    return pool.batch or (gpu_default if _get_gpu_fraction(settings, pool) else 1)


def _create_autoscaled_deployment(
    replica_class: type,
    name: str,
    settings: ServedSettings,
    pool: ReplicaPool,
    max_requests: int,
    target_requests: int,
    **actor_options: Any,
) -> serve.Deployment:
    """Return a deployment that scales within the bounds of `pool`.

    A replica accepts `max_requests` at once, and the autoscaler aims at `target_requests` per replica.
    `actor_options` override the Ray actor options.
    """
    autoscaling_config = {
        "min_replicas": pool.min_replicas,
        "max_replicas": pool.max_replicas,
        "target_ongoing_requests": target_requests,
        "upscale_delay_s": settings.serve.scale_up_after,
        "downscale_delay_s": settings.serve.scale_down_after,
        "metrics_interval_s": 2,
        "look_back_period_s": 6,
    }
    default_actor_options = {
        "num_cpus": pool.cpus,
        "num_gpus": _get_gpu_fraction(settings, pool),
        "runtime_env": {"env_vars": _ENVIRONMENT_VARIABLES},
    }
    return serve.deployment(
        replica_class,
        name=name,
        autoscaling_config=autoscaling_config,
        max_ongoing_requests=max_requests,
        ray_actor_options=default_actor_options | actor_options,
        graceful_shutdown_timeout_s=_GRACEFUL_SHUTDOWN_SECONDS,
        logging_config=_LOGGING_CONFIG,
    )


def _create_head_deployment(replica_class: type, name: str) -> serve.Deployment:
    """Return a deployment with one replica on the head node, which holds the store."""
    actor_options = {
        "num_cpus": 0,
        "resources": _HEAD_NODE_RESOURCES,
        "runtime_env": {"env_vars": _ENVIRONMENT_VARIABLES},
    }
    return serve.deployment(
        replica_class,
        name=name,
        max_ongoing_requests=2 * MAX_CONCURRENT_CALLS,
        ray_actor_options=actor_options,
        logging_config=_LOGGING_CONFIG,
    )
