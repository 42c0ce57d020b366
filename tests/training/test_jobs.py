"""Tests training and searching on Ray."""

import json
import sys

import pytest

from passerby import train
from servers import run_offline


@pytest.mark.slow
def test_two_workers_on_a_private_ray_compute_the_same_losses_as_one(inputs, tmp_path):
    single_worker_card = train.embedder(**inputs, out=tmp_path / "one", steps=10)
    options = [f"--{key}={value}" for key, value in (inputs | {"out": tmp_path / "two"}).items()]
    command = ["train", "embedder", *options, "--steps=10", "--workers=2", "--json"]
    card = json.loads(run_offline(sys.executable, "-m", "passerby", *command))
    assert card["workers"] == 2
    assert card["losses"] == pytest.approx(single_worker_card["losses"], rel=0.01)


@pytest.mark.slow
def test_submitted_jobs_finish_although_a_worker_is_killed_and_a_search_is_stopped(inputs, figures, tmp_path):
    # The jobs have no network access, so these two runs download their models first.
    train.embedder(**inputs, out=tmp_path / "warmup-embedder", steps=1)
    train.attacker(people=figures, out=tmp_path / "warmup-attacker", epochs=1)
    run_offline(
        sys.executable,
        "-m",
        "training.jobs_run",
        tmp_path,
        inputs["objects"],
        inputs["people"],
        figures,
        inputs["cache"],
    )
    settings_file = tmp_path / "search/best.toml"
    assert train.embedder(**inputs, settings=settings_file, out=tmp_path / "best")["settings"]["steps"] == 60
