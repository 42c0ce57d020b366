"""Saves one data-parallel worker's gradients on the first batch. test_training_loop.py runs it.

Usage: gradient_run.py RANK WORLD_SIZE OUTPUT_DIRECTORY
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import distributed

from passerby.services.optimization.settings import EmbedderSettings
from passerby.services.optimization.training_loop import fit_task
from passerby.services.training.embedder import EmbedderTask
from passerby.services.training.embedder_data import EmbedderData, ModelInputs
from passerby.shared.metrics import normalize_vectors


def compute_gradient(**overrides):
    """Train an embedder on random vectors with the settings `overrides`, and return its last gradient, flat.

    A batch has 16 object rows and 11 person rows, which two workers cannot split evenly.
    """
    vectors = normalize_vectors(np.random.default_rng(0).normal(size=(39, 512)) + 0.5)
    data = EmbedderData(
        train=ModelInputs([], vectors, vectors),
        instance_ids=np.concatenate([np.arange(24) // 4, np.full(11, -1)]),
        prompt_vectors=(vectors[35:37], vectors[37:]),
        held_out={},
        summary={},
        skipped_inputs=[],
    )
    torch.manual_seed(0)
    settings = {"steps": 1, "batch": 16} | overrides
    task = EmbedderTask(EmbedderSettings(**settings), data)
    # The output layers start at zero, which would give the layers before them no gradient.
    for parameter in task.parameters():
        parameter.data += 0.01 * torch.randn_like(parameter)
    fit_task(task, "cpu", lambda *_: None)
    return torch.cat([parameter.grad.flatten() for parameter in task.parameters()])


def main():
    rank = int(sys.argv[1])
    world_size = int(sys.argv[2])
    output_directory = Path(sys.argv[3])
    store = distributed.FileStore(str(output_directory / "rendezvous"), world_size)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=world_size)
    torch.save([compute_gradient(), compute_gradient(gate=False)], output_directory / f"{rank}.pt")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
