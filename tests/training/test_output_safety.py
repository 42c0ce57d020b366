"""Tests that training never replaces or removes a file that it did not write."""

import json
import shutil

import pytest

import passerby
from commands import read_tree, run_command
from passerby import train
from passerby.services.optimization.settings import AttackerSettings, Placement
from passerby.services.training import cluster, search_results
from passerby.services.training.runner import TrainingJob
from passerby.services.training.scratch import remove_released_scratch
from passerby.shared.config.settings import Settings
from passerby.shared.outputs import OutputDirectory

USER_CONTENT = b"the user's own"


def write_user_files(directory, *names):
    """Write `USER_CONTENT` to each of the relative paths `names` in `directory`."""
    for name in names:
        (directory / name).parent.mkdir(0o700, parents=True, exist_ok=True)
        (directory / name).write_bytes(USER_CONTENT)


@pytest.mark.parametrize(
    ("trials", "name"),
    [
        (None, "model.safetensors"),
        (None, "MODEL_CARD.md"),
        (None, "passerby-model.json"),
        (2, "trials.csv"),
        (2, "best.toml"),
        (2, "pareto.png"),
        (2, "search.json"),
        (2, "trials/notes.txt"),
    ],
)
def test_a_foreign_file_is_refused_before_any_work(inputs, tmp_path, monkeypatch, trials, name):
    monkeypatch.delattr(cluster, "join_cluster")
    write_user_files(tmp_path, name)
    with pytest.raises(passerby.UsageError, match=name.partition("/")[0]):
        train.embedder(**inputs, out=tmp_path, trials=trials)
    assert read_tree(tmp_path) == {name: USER_CONTENT}


@pytest.mark.parametrize("trials", [None, 2])
def test_a_mistyped_input_creates_no_directory(tmp_path, monkeypatch, trials):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(passerby.BadInputError, match=str(tmp_path / "mistyped")):
        train.attacker(people="~/mistyped", out="~/run", trials=trials)
    with pytest.raises(passerby.UsageError, match="out is empty"):
        train.attacker(people=tmp_path, out="", trials=trials)
    assert list(tmp_path.iterdir()) == []


def test_overwrite_replaces_only_a_colliding_file_and_never_a_model(inputs, tmp_path):
    other_names = [".scratch/notes.txt", ".scratch/plan.pt", ".lock", ".model.safetensors.draft"]
    write_user_files(tmp_path, "MODEL_CARD.md", *other_names)
    train.embedder(**inputs, out=tmp_path, steps=1, overwrite=True)
    preserved_names = {name for name, content in read_tree(tmp_path).items() if content == USER_CONTENT}
    assert preserved_names == set(other_names)
    with pytest.raises(passerby.UsageError, match="already holds a model"):
        train.embedder(**inputs, out=tmp_path, steps=2, overwrite=True)

    (tmp_path / "model.safetensors").unlink()
    train.embedder(**inputs, out=tmp_path, steps=2)
    assert json.loads((tmp_path / "passerby-model.json").read_bytes())["settings"]["steps"] == 2


@pytest.mark.parametrize(
    ("names", "is_removed"),
    [
        (["plan.pt", "progress.json", "checkpoints/1/state.pt"], True),
        (["cache/cache.sqlite"], True),
        (["checkpoints/1/state.pt"], False),
        (["plan.pt", "notes.txt"], False),
    ],
)
def test_the_scratch_directory_of_a_killed_released_run_is_removed(tmp_path, names, is_removed):
    (tmp_path / ".scratch").mkdir(0o700)
    write_user_files(tmp_path / ".scratch", *names)
    remove_released_scratch(tmp_path)
    assert (tmp_path / ".scratch").exists() != is_removed


def test_the_results_of_a_search_are_recognized_by_content_until_edited(tmp_path):
    job = TrainingJob(AttackerSettings(), Placement(), Settings(), tmp_path, None)
    objectives = {"person_map": "max"}
    rows = [{"dropout": 0.1, "person_map": 0.5}, {"dropout": 1 / 3, "person_map": 0.6}]
    search_results.write_search_results(job, OutputDirectory(tmp_path), objectives, ["dropout"], rows)

    def list_recognized_names():
        files = [tmp_path / name for name in search_results.FILE_NAMES]
        return [
            file.name for file in files if search_results.is_result_file(job, objectives, ["dropout"], file)
        ]

    assert list_recognized_names() == ["trials.csv", "best.toml", "pareto.png"]
    (tmp_path / "best.toml").write_text((tmp_path / "best.toml").read_text() + "epochs = 3\n")
    assert list_recognized_names() == ["trials.csv", "pareto.png"]


def test_an_unreadable_image_is_reported_and_training_continues(inputs, tmp_path):
    objects = shutil.copytree(inputs["objects"], tmp_path / "objects")
    (objects / "cat/damaged.jpg").write_bytes(b"\xff\xd8\xff\xe0 truncated")
    (objects / "cup/empty.jpg").touch()
    options = [f"--{key}={value}" for key, value in (inputs | {"objects": objects}).items()]
    result = run_command("train", "embedder", *options, "--steps=1", "--out", tmp_path / "run")
    assert result.status == 0
    assert "damaged.jpg" in result.stderr
    assert "empty.jpg" in result.stderr
