"""`--out` of each command that is not training or anonymizing."""

import json
import shutil

import pytest

import passerby
from commands import read_tree, run_command
from passerby import audit, descriptions
from passerby.audit_client import AuditClient
from passerby.services.scene_graph.describer import Describer
from passerby.services.scene_graph.graph import Node, SceneGraph
from passerby.shared.outputs import MANIFEST_NAME
from scenes import WOMAN, save_image
from synthetic_datasets import generate_attributes, write_graphs

USER_CONTENT = b"the user's own"
CAT_QUERY = ["search", "--text", "cat", "--label", "cat", "--clips", 0]
CUP_QUERY = ["search", "--text", "cup", "--label", "cup", "--clips", 0]


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.fixture
def graph_files(tmp_path):
    return {
        "train": write_graphs(tmp_path / "train.csv", range(200, 216), range(3), generate_attributes),
        "query": write_graphs(tmp_path / "query.csv", range(1, 20), [0], generate_attributes),
        "gallery": write_graphs(tmp_path / "gallery.csv", range(1, 20), [1, 2], generate_attributes),
    }


@pytest.fixture
def photo(tmp_path, monkeypatch):
    """A photo for a stub describer."""
    graph = SceneGraph((Node("person"), Node("jacket", ("orange",))))
    monkeypatch.setattr(Describer, "get_cache_key", lambda self: "stub")
    monkeypatch.setattr(Describer, "describe_images", lambda self, images: [graph] * len(images))
    return save_image(tmp_path / "photos/woman.png", WOMAN)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (CAT_QUERY, "hits.csv"),
        (CAT_QUERY, "hits.html"),
        (CAT_QUERY, "sheet-1.png"),
        (["sightings"], "sheet-1.png"),
    ],
)
def test_results_replace_a_foreign_file_only_with_overwrite(store, out, arguments, name):
    for foreign_name in (name, "sheet-7.png"):
        (out / foreign_name).write_bytes(USER_CONTENT)
    before = read_tree(out)
    result = run_command(*arguments, "--store", store, "--out", out)
    assert (result.status, result.stdout, read_tree(out)) == (2, "", before)
    assert name in result.stderr
    assert run_command(*arguments, "--store", store, "--out", out, "--overwrite").status == 0
    assert (out / name).read_bytes() != USER_CONTENT
    assert (out / "sheet-7.png").read_bytes() == USER_CONTENT


@pytest.mark.parametrize("has_manifest", [True, False])
def test_a_second_search_leaves_no_file_of_the_first(store, out, tmp_path, has_manifest):
    assert run_command(*CAT_QUERY, "--clips", 1, "--store", store, "--out", out).status == 0
    assert len(list(out.glob("*.mp4"))) == 1
    if not has_manifest:
        (out / MANIFEST_NAME).unlink()
    for directory in (out, tmp_path / "fresh"):
        assert run_command(*CUP_QUERY, "--store", store, "--out", directory).status == 0
    assert read_tree(out).keys() == read_tree(tmp_path / "fresh").keys()
    assert run_command(*CUP_QUERY, "--after", "2030-01-01", "--store", store, "--out", out).status == 0
    assert read_tree(out).keys() == {"hits.csv", "hits.html", MANIFEST_NAME}


def test_a_search_keeps_its_example_and_the_users_copy_of_a_sheet(store, out):
    run_command(*CAT_QUERY, "--store", store, "--out", out)
    (example,) = out.glob("*.jpg")
    shutil.copy(out / "sheet-1.png", out / "sheet-2.png")
    for label in ("cat", "cup"):
        arguments = ["search", example, "--label", label, "--clips", 0]
        assert run_command(*arguments, "--store", store, "--out", out).status == 0
        assert example.exists()
    assert (out / "sheet-2.png").exists()


def test_a_refused_search_leaves_the_earlier_results_and_creates_no_directory(store, out):
    assert run_command(*CAT_QUERY, "--store", store, "--out", out).status == 0
    before = read_tree(out)
    for directory in (out, out / "new"):
        assert run_command("search", "--text", "a man", "--store", store, "--out", directory).status == 3
    assert (read_tree(out), (out / "new").exists()) == (before, False)


@pytest.mark.parametrize("name", ["footage/rocket.jpg", "footage/cam1_20240317_153000.mp4", "hits/hits.csv"])
def test_demo_refuses_to_replace_a_foreign_file(out, name):
    (out / name).parent.mkdir()
    (out / name).write_bytes(USER_CONTENT)
    result = run_command("demo", out)
    assert (result.status, name in result.stderr, read_tree(out)) == (2, True, {name: USER_CONTENT})


def test_a_failed_audit_leaves_the_earlier_report_and_creates_no_directory(graph_files, out, tmp_path):
    audit.graphs(**graph_files, out=out, minutes=0)
    before = read_tree(out)
    for directory in (out, tmp_path / "new/report"):
        with pytest.raises(passerby.BadInputError, match="mistyped"):
            audit.dataset(tmp_path / "mistyped", out=directory, cache=tmp_path / "new/cache")
        with pytest.raises(passerby.PasserbyError, match="mistyped"):
            audit.model(tmp_path / "mistyped", people=tmp_path, out=directory)
    assert (read_tree(out), (tmp_path / "new").exists()) == (before, False)


@pytest.mark.parametrize("name", ["report.html", "report.json"])
def test_an_audit_replaces_a_foreign_report_only_with_overwrite(graph_files, out, name):
    (out / name).write_bytes(USER_CONTENT)
    stages = []
    with pytest.raises(passerby.UsageError, match=f"{name}.*--overwrite"):
        audit.graphs(**graph_files, out=out, progress=lambda stage, done: stages.append(stage))
    assert (stages, read_tree(out)) == ([], {name: USER_CONTENT})
    report = audit.graphs(**graph_files, out=out, minutes=0, overwrite=True)
    assert json.loads((out / "report.json").read_bytes()) == report


def test_an_audit_replaces_a_report_without_a_manifest_and_expands_a_tilde(graph_files, out, monkeypatch):
    audit.graphs(**graph_files, out=out, minutes=0)
    (out / MANIFEST_NAME).unlink()
    monkeypatch.setenv("HOME", str(out.parent))
    monkeypatch.chdir(out)
    paths = {key: f"~/{file.name}" for key, file in graph_files.items()}
    audit.graphs(**paths, out="~/out", minutes=0, max_risk=0.5)
    assert json.loads((out / "report.json").read_bytes())["max_risk"] == 0.5
    with pytest.raises(passerby.UsageError, match="out is empty"):
        audit.graphs(**paths, out="")


def test_describe_keeps_its_file_when_every_image_fails(photo, out):
    file = out / "graphs.jsonl"
    assert run_command("describe", photo, "--out", file).status == 0
    before = read_tree(out)
    photo.write_bytes(b"not an image")
    for target in (file, out / "new/graphs.jsonl"):
        result = run_command("describe", photo, "--out", target)
        assert (result.status, photo.name in result.stderr) == (1, True)
    assert (read_tree(out), (out / "new").exists()) == (before, False)


def test_describe_replaces_its_own_file_but_no_edited_one_and_no_input(photo, out):
    file = out / "graphs.jsonl"
    file.write_text(run_command("describe", photo, "--json").stdout)
    save_image(photo.with_name("second.png"), WOMAN)
    assert run_command("describe", photo.parent, "--out", file).status == 0
    assert len(file.read_text().splitlines()) == 2
    file.write_text(file.read_text().replace("orange", "red"))
    assert run_command("describe", photo, "--out", file).status == 2
    assert "red" in file.read_text()
    assert run_command("describe", photo, "--out", file, "--overwrite").status == 0
    assert "orange" in file.read_text()
    (out / "notes.txt").write_bytes(USER_CONTENT)
    assert run_command("describe", photo, "--out", out / "notes.txt").status == 2
    result = run_command("describe", photo.parent, "--out", photo, "--overwrite")
    assert (result.status, "is an input" in result.stderr) == (2, True)


def test_descriptions_expand_a_tilde(photo, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(photo.parent)
    (tmp_path / "settings.toml").write_text("views = 2")
    (description,) = descriptions.describe("~/photos", cache="~/cache", config="~/settings.toml")
    assert (description.file, (tmp_path / "cache/cache.sqlite").exists()) == (str(photo), True)


def test_with_a_server_the_client_checks_the_report_and_sends_overwrite_for_anonymize(out, monkeypatch):
    sent_requests = []

    def record_request(self, method, request, use_deadline=True):
        sent_requests.append(request)
        raise passerby.ServiceError("stub")

    monkeypatch.setenv("PASSERBY_TOKEN", "token")
    monkeypatch.setattr(AuditClient, "_call_rpc", record_request)
    (out / "report.html").write_bytes(USER_CONTENT)
    options = {"out": out, "server": "127.0.0.1:1"}
    with pytest.raises(passerby.UsageError, match="--overwrite"):
        audit.dataset("/on/the/server", **options)
    for run_audit in (audit.dataset, audit.anonymize):
        with pytest.raises(passerby.ServiceError, match="stub"):
            run_audit("/on/the/server", **options, overwrite=True)
    assert [request.WhichOneof("kind") for request in sent_requests] == ["dataset", "anonymize"]
    assert sent_requests[1].anonymize.overwrite
    assert read_tree(out) == {"report.html": USER_CONTENT}
