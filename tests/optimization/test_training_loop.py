"""Tests data parallelism, divergence and checkpoints in the training loop."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from optimization.gradient_run import compute_gradient
from passerby.services.embedding.crid import build_bnneck
from passerby.services.optimization.reid_task import ReidTask
from passerby.services.optimization.settings import AttackerSettings
from passerby.services.optimization.training_loop import fit_task
from passerby.shared.errors import TrainingError


def create_reid_task():
    """Return a seeded task that trains one linear layer for 20 steps on 10 identities."""
    torch.manual_seed(0)
    model = torch.nn.ModuleDict({"layer": torch.nn.Linear(6, 4), "neck": build_bnneck(4)})
    inputs = torch.randn(40, 6)
    settings = AttackerSettings(recipe="crid", epochs=8, batch=16)
    return ReidTask(model, lambda rows: model["layer"](inputs[rows]), np.arange(40) // 4, settings)


def test_two_workers_compute_the_same_gradient_as_one(tmp_path):
    script = Path(__file__).with_name("gradient_run.py")
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = ["0", "1"]
    workers = [
        subprocess.Popen([sys.executable, script, rank, "2", tmp_path], env=environment) for rank in ranks
    ]
    assert [worker.wait(200) for worker in workers] == [0, 0]
    expected_gradients = [compute_gradient(), compute_gradient(gate=False)]
    for rank in ranks:
        for actual, expected in zip(torch.load(tmp_path / f"{rank}.pt"), expected_gradients, strict=True):
            assert expected.norm() > 0.01
            assert (actual - expected).norm() < 1e-4 * expected.norm()


def test_a_non_finite_loss_stops_training():
    with pytest.raises(TrainingError, match="not a number at step"):
        compute_gradient(steps=20, head_rate=1e30)


def test_a_resumed_run_ends_with_the_same_weights_as_an_uninterrupted_run():
    checkpoints = []

    def save_checkpoint(completed_steps, loss, create_checkpoint):
        checkpoints.append(copy.deepcopy(create_checkpoint()))

    uninterrupted = create_reid_task()
    fit_task(uninterrupted, "cpu", save_checkpoint)
    resumed = create_reid_task()
    fit_task(resumed, "cpu", lambda *_: None, checkpoints[9])
    assert len(checkpoints) == 20
    assert not torch.equal(checkpoints[9]["task"]["centres"], uninterrupted.centres)
    for key, expected in uninterrupted.state_dict().items():
        assert torch.equal(resumed.state_dict()[key], expected), key
