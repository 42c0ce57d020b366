"""Runs the training loop on Ray Train workers, with checkpoints from which a replacement worker resumes."""

import json
import os
import secrets
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import distributed

from passerby.services.optimization.settings import Placement
from passerby.services.optimization.training_loop import Checkpoint, TrainingTask, fit_task
from passerby.shared.errors import TrainingError, UsageError
from passerby.shared.private_files import write_private
from passerby.shared.runtime.network import Device

_PAYLOAD_FILE_NAME = "plan.pt"
_PROGRESS_FILE_NAME = "progress.json"
_CHECKPOINT_FILE_NAME = "state.pt"
_MAX_WORKER_FAILURES = 3
_PROGRESS_POLL_SECONDS = 0.5


def save_payload(payload: Any, scratch_directory: Path) -> None:
    """Pickle `payload` for the workers, and raise `UsageError` if a node with CPUs cannot see the file.

    The payload holds images or features of people, so `scratch_directory` must be private and temporary.
    """
    import ray

    payload_file = scratch_directory / _PAYLOAD_FILE_NAME
    torch.save(payload, payload_file)
    for node in ray.nodes():
        if not node["Alive"] or not node["Resources"].get("CPU"):
            continue
        strategy = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        run_on_node = ray.remote(num_cpus=0, scheduling_strategy=strategy)
        path_exists = run_on_node(lambda path: os.path.exists(path))  # noqa: PTH110
        if not ray.get(path_exists.remote(str(payload_file))):
            raise UsageError(
                f"the node {node['NodeName']} cannot see {scratch_directory}: "
                "set --storage to a directory that every node shares"
            )


def load_payload(scratch_directory: Path) -> Any:
    """Return the object that `save_payload` wrote to `scratch_directory`, with its tensors memory-mapped."""
    payload_file = scratch_directory / _PAYLOAD_FILE_NAME
    if not payload_file.exists():
        raise TrainingError(
            f"a worker cannot see {scratch_directory}: set --storage to a directory that every node shares"
        )
    return torch.load(payload_file, weights_only=False, mmap=True)


def train_on_workers(
    create_task: Callable[[], TrainingTask],
    scratch_directory: Path,
    placement: Placement,
    device: Device,
    cores_per_worker: int,
    report_progress: Callable[[float], None],
) -> Checkpoint:
    """Train the task from `create_task` on `placement.workers` workers, and return the final checkpoint.

    Its "losses" holds the loss of every step, and "resumed_from" the steps at which training was resumed.
    A background thread passes the completed fraction to `report_progress`. Raises `TrainingError` on failure.
    """
    from ray import train
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    save_payload(create_task, scratch_directory)
    # TorchTrainer's rendezvous listens on every network interface, so the workers use a file store instead.
    trainer = DataParallelTrainer(
        lambda: _run_worker(scratch_directory, device, placement.checkpoint_seconds),
        scaling_config=train.ScalingConfig(
            num_workers=placement.workers,
            use_gpu=device == "cuda",
            resources_per_worker={"CPU": cores_per_worker},
        ),
        run_config=train.RunConfig(
            name="checkpoints",
            storage_path=str(scratch_directory),
            failure_config=train.FailureConfig(max_failures=_MAX_WORKER_FAILURES, controller_failure_limit=0),
            checkpoint_config=train.CheckpointConfig(num_to_keep=2),
        ),
    )
    finished = threading.Event()

    def poll_progress() -> None:
        while not finished.wait(_PROGRESS_POLL_SECONDS):
            with suppress(FileNotFoundError):
                report_progress(json.loads((scratch_directory / _PROGRESS_FILE_NAME).read_bytes()))

    threading.Thread(target=poll_progress, daemon=True).start()
    try:
        result = trainer.fit()
    except SystemExit as error:  # on Ctrl-C, Ray Train exits with status 0
        raise KeyboardInterrupt from error
    except train.TrainingFailedError as error:
        raise TrainingError(f"the workers failed: {str(error).strip().splitlines()[-1]}") from error
    finally:
        finished.set()
    if result.metrics.get("error"):
        raise TrainingError(result.metrics["error"])
    return _load_checkpoint(result.checkpoint.path)


def _run_worker(scratch_directory: Path, device: Device, checkpoint_seconds: float) -> None:
    """Train as one Ray Train worker, from the latest checkpoint if any.

    Only rank 0 writes files, a checkpoint every `checkpoint_seconds`. A `TrainingError` is reported as a
    metric, so that Ray does not retry it.
    """
    from ray import train

    context = train.get_context()
    rank = context.get_world_rank()
    checkpoint = None
    history: dict[str, list[Any]] = {"losses": [], "resumed_from": []}
    ray_checkpoint = train.get_checkpoint()
    if ray_checkpoint:
        checkpoint = _load_checkpoint(ray_checkpoint.path)
        history["losses"] = checkpoint["losses"]
        history["resumed_from"] = [*checkpoint["resumed_from"], checkpoint["steps"]]
    last_checkpoint_time = time.monotonic()

    def report_checkpoint(metrics: dict[str, Any], create_checkpoint: Callable[[], Checkpoint]) -> None:
        with tempfile.TemporaryDirectory(dir=scratch_directory) as directory:
            if rank == 0:
                torch.save(create_checkpoint() | history, Path(directory) / _CHECKPOINT_FILE_NAME)
                train.report(metrics, train.Checkpoint.from_directory(directory))
            else:
                train.report(metrics, None)

    def record_step(completed_steps: int, loss: float, create_checkpoint: Callable[[], Checkpoint]) -> None:
        nonlocal last_checkpoint_time
        history["losses"].append(loss)
        # `train.report` is a barrier, so all workers must agree on the steps at which they call it.
        is_due = time.monotonic() - last_checkpoint_time > checkpoint_seconds
        due_worker_count = torch.tensor(int(is_due), device=device)
        distributed.all_reduce(due_worker_count)
        if due_worker_count or completed_steps == task.steps:
            report_checkpoint({"steps": completed_steps, "loss": loss}, create_checkpoint)
            last_checkpoint_time = time.monotonic()
        if rank == 0:
            progress = json.dumps(completed_steps / task.steps).encode()
            write_private(scratch_directory / _PROGRESS_FILE_NAME, progress, durable=False)

    torch.manual_seed(0)
    create_task = load_payload(scratch_directory)
    task = create_task()
    _init_process_group(scratch_directory, device, rank, context.get_world_size())
    try:
        fit_task(task, device, record_step, checkpoint)
    except TrainingError as error:
        # Every worker has the same loss, and a retry would too. Report the error so that Ray does not retry.
        report_checkpoint({"error": str(error)}, dict)


def _init_process_group(scratch_directory: Path, device: Device, rank: int, world_size: int) -> None:
    """Join the workers' `torch.distributed` process group, through a new file in `scratch_directory`."""
    import ray
    from ray.train import collective

    if ray.util.get_node_ip_address().startswith("127."):
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    file_name = collective.broadcast_from_rank_zero(f"rendezvous-{secrets.token_hex(8)}")
    store = distributed.FileStore(str(scratch_directory / file_name), world_size)
    backend = "nccl" if device == "cuda" else "gloo"
    distributed.init_process_group(backend, store=store, rank=rank, world_size=world_size)


def _load_checkpoint(checkpoint_directory: str) -> Checkpoint:
    return torch.load(Path(checkpoint_directory) / _CHECKPOINT_FILE_NAME, map_location="cpu")
