"""The training loop for embedders and attackers, in a single process or as one data-parallel worker."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn

from passerby.shared.errors import TrainingError
from passerby.shared.geometry import Array, Indices
from passerby.shared.runtime.network import Device

Checkpoint = dict[str, Any]
StepCallback = Callable[[int, float, Callable[[], Checkpoint]], None]
"""Receives the number of completed steps, the last loss, and a function that returns a checkpoint."""

_IMAGES_PER_INSTANCE = 4
_MIN_INSTANCES_PER_BATCH = 2
_WARMUP_FRACTION = 0.1


class TrainingTask(nn.Module, ABC):
    """A model with its data, loss and optimizer.

    A batch depends only on the step index, so all workers draw the same one and a run can resume.
    """

    steps: int
    """The total number of training steps."""
    model: nn.Module
    """The submodule that is saved after training."""

    @abstractmethod
    def sample_batch(self, rng: np.random.Generator) -> Indices:
        """Return the row indices of one global batch, drawn with `rng`."""

    @abstractmethod
    def embed_rows(self, rows: Indices, step: int) -> Tensor:
        """Return the embeddings of `rows`, which are this worker's shard of the batch."""

    @abstractmethod
    def compute_loss(self, embeddings: Tensor, rows: Indices, step: int) -> Tensor:
        """Return the loss of the global batch. `embeddings` come from all workers, so every pair counts."""

    @abstractmethod
    def create_optimizer(self) -> torch.optim.Optimizer:
        """Return an optimizer whose parameter groups have their peak learning rates."""

    def finalize_model(self) -> dict[str, Any]:
        """Calibrate and evaluate the trained model, and return the fields to add to its model card."""
        return {}

    def get_learning_rate_factor(self, step: int) -> float:
        """Return the multiplier of the learning rates at `step`: a linear warm-up times a cosine decay."""
        warmup_factor = min((step + 1) / (_WARMUP_FRACTION * self.steps), 1)
        return warmup_factor * (1 + np.cos(np.pi * step / self.steps)) / 2

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, step: int) -> Tensor:
        """Return the loss at `step`: embed this worker's shard of the batch, and gather the other shards."""
        rows = self.sample_batch(np.random.default_rng(step))
        world_size = _get_world_size()
        rank = distributed.get_rank() if distributed.is_initialized() else 0
        # Rows are repeated to make the shards equal in size. The repeats are dropped before the loss.
        shards = np.resize(rows, (world_size, math.ceil(len(rows) / world_size)))
        torch.manual_seed(step)
        use_bfloat16 = self.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=use_bfloat16):
            local_embeddings = self.embed_rows(shards[rank], step)
        embeddings = _gather_embeddings(local_embeddings.float(), world_size, rank)
        return self.compute_loss(embeddings[: len(rows)], rows, step)


def _get_world_size() -> int:
    """Return the number of data-parallel workers, which is 1 outside a process group."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def _gather_embeddings(local_embeddings: Tensor, world_size: int, rank: int) -> Tensor:
    """Return the embeddings of all workers in rank order. Only `local_embeddings` carry a gradient."""
    if world_size == 1:
        return local_embeddings
    shards = [torch.empty_like(local_embeddings) for _ in range(world_size)]
    detached = local_embeddings.detach()
    distributed.all_gather(shards, detached.contiguous())
    # DistributedDataParallel averages the gradients, but the shards' gradients must be summed.
    shards[rank] = detached + world_size * (local_embeddings - detached)
    return torch.cat(shards)


def fit_task(
    task: TrainingTask, device: Device, after_step: StepCallback, checkpoint: Checkpoint | None = None
) -> None:
    """Train `task` on `device`, from `checkpoint` if one is given, and call `after_step` after every step.

    Raises `TrainingError` if the loss or the weights are not finite.
    """
    task.to(device).train()
    optimizer = task.create_optimizer()
    peak_learning_rates = [group["lr"] for group in optimizer.param_groups]
    first_step = 0
    if checkpoint:
        task.load_state_dict(checkpoint["task"])
        optimizer.load_state_dict(checkpoint["optimizer"])
        first_step = checkpoint["steps"]
    module: nn.Module = task
    if _get_world_size() > 1:
        module = nn.parallel.DistributedDataParallel(task, find_unused_parameters=True)
    for step in range(first_step, task.steps):
        for group, learning_rate in zip(optimizer.param_groups, peak_learning_rates, strict=True):
            group["lr"] = float(learning_rate * task.get_learning_rate_factor(step))
        loss = module(step)
        if not loss.isfinite():
            raise TrainingError(f"the loss is not a number at step {step + 1}: lower the learning rate")
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        after_step(step + 1, loss.item(), partial(_create_checkpoint, task, optimizer, step + 1))
    if not all(parameter.isfinite().all() for parameter in task.parameters()):
        raise TrainingError(f"the weights are not numbers after step {task.steps}: lower the learning rate")
    task.eval()


def _create_checkpoint(
    task: TrainingTask, optimizer: torch.optim.Optimizer, completed_steps: int
) -> Checkpoint:
    return {"task": task.state_dict(), "optimizer": optimizer.state_dict(), "steps": completed_steps}


class InstanceSampler:
    """Draws batches of P instances with K images each (PK sampling), as pair and triplet losses require.

    `labels`, int (N,), is the instance of each row. Negative labels and single-image instances are excluded.
    """

    def __init__(self, labels: Array) -> None:
        order = np.argsort(labels, kind="stable")
        group_starts = np.flatnonzero(np.diff(labels[order])) + 1
        groups = np.split(order, group_starts)
        self._groups = [rows for rows in groups if len(rows) > 1 and labels[rows[0]] >= 0]

    def __len__(self) -> int:
        return len(self._groups)

    def sample_rows(self, rng: np.random.Generator, batch_size: int) -> Indices:
        """Return up to `batch_size` row indices, four per instance. A smaller instance repeats its rows."""
        instance_count = max(batch_size // _IMAGES_PER_INSTANCE, _MIN_INSTANCES_PER_BATCH)
        rows = []
        for group_index in rng.permutation(len(self))[:instance_count]:
            shuffled_rows = rng.permutation(self._groups[group_index])
            rows.append(np.resize(shuffled_rows, _IMAGES_PER_INSTANCE))
        return np.concatenate(rows)
