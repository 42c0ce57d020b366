"""The command line's output and exit statuses, on a store that holds the sample."""

import io
import json
import shutil
import subprocess
import sys

import pytest

from passerby.cli.main import main
from passerby.shared.runtime.network import choose_device
from scenes import CUP, save_image


@pytest.fixture
def run_cli(store, monkeypatch, capsys):
    """A function that runs a command on `store`, and returns (exit status, stdout, stderr)."""

    def run_on_store(*arguments):
        monkeypatch.setattr(sys, "argv", ["passerby", *map(str, arguments), "--store", str(store)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return run_on_store


def parse_json_lines(stdout):
    return [json.loads(line) for line in stdout.splitlines()]


def test_json_has_the_apis_fields_and_out_has_the_thumbnails(run_cli, clip_path, tmp_path):
    status, stdout, _ = run_cli(
        "search", clip_path, "--at", 11, "--box", "400,40,580,160", "--json", "--out", tmp_path / "hits"
    )
    hit = parse_json_lines(stdout)[0]
    assert (status, hit["sighting"]["label"], hit["sighting"]["source"]) == (0, "cat", str(clip_path))
    assert set(hit["sighting"]["views"][0]) == {"id", "time", "box"}
    assert hit["sighting"] in parse_json_lines(run_cli("sightings", "--json")[1])
    assert {f"{hit['view']['id']}.jpg", "sheet-1.png"} <= {
        file.name for file in (tmp_path / "hits").iterdir()
    }


def test_a_search_for_an_absent_object_succeeds_and_reports_no_strong_match(run_cli):
    status, _, stderr = run_cli("search", "--text", "white van")
    assert (status, "No strong match" in stderr, "carry are never indexed" in stderr) == (0, True, True)


@pytest.mark.parametrize(
    ("arguments", "expected_status", "message"),
    [
        (["search", "--text", "a man"], 3, "refused"),
        (["search"], 2, "exactly one of image, text and like"),
        (["search", "a.jpg", "--box", "left"], 2, "four numbers"),
        (["index", "missing.mp4"], 1, "missing.mp4: no such file"),
        (["index", ""], 2, "empty"),
        (["index", ".", "--profile", "unguarded"], 2, "profile"),
        (["forget", "missing.mp4"], 1, "no source missing.mp4"),
    ],
)
def test_each_kind_of_failure_has_its_exit_status(run_cli, arguments, expected_status, message):
    status, stdout, stderr = run_cli(*arguments)
    assert (status, stdout) == (expected_status, "")
    assert message in stderr


def test_indexing_reports_each_file_and_prints_a_summary(run_cli, tmp_path, footage):
    status, stdout, stderr = run_cli(
        "index", save_image(tmp_path / "a.png", CUP), footage / "rocket.jpg", "missing", "--json"
    )
    assert (status, [line["status"] for line in parse_json_lines(stdout)]) == (
        1,
        ["indexed", "skipped", "failed"],
    )
    assert "1 sighting stored, 0 people kept out. Files: 1 indexed, 0 partial, 1 skipped, 1 failed." in stderr


def test_control_characters_in_a_file_name_are_escaped(run_cli, tmp_path):
    run_cli("index", save_image(tmp_path / "[red]\x1b[2J\udcff.png", CUP))
    assert "[red]\\x1b[2J\\udcff.png" in run_cli("sightings")[1]
    assert run_cli("forget", tmp_path / "[red]\x1b[2J\udcff.png")[0] == 0


def test_a_source_indexed_with_another_profile_fails_instead_of_being_skipped(run_cli, footage):
    status, _, stderr = run_cli("index", footage / "rocket.jpg", "--profile", "paper")
    assert (status, "already indexed with the fast profile" in stderr) == (1, True)


def test_an_unknown_setting_is_an_error_and_a_byte_order_mark_is_not(run_cli, tmp_path):
    (tmp_path / "a.toml").write_text("views = 2\r\n", "utf-8-sig")
    assert run_cli("search", "--text", "cat", "--config", tmp_path / "a.toml")[0] == 0
    (tmp_path / "a.toml").write_text("guard = false")
    status, _, stderr = run_cli("search", "--text", "cat", "--config", tmp_path / "a.toml")
    assert (status, "guard" in stderr) == (2, True)


def test_log_verify_prints_the_hash_of_the_latest_entry(run_cli):
    run_cli("search", "--text", "cat", "--purpose", "case 17")
    entry = parse_json_lines(run_cli("log", "--json")[1])[-1]
    assert (entry["purpose"], run_cli("log", "--verify")[:2]) == ("case 17", (0, f"{entry['hash']}\n"))


def test_a_read_command_creates_no_store(run_cli, store):
    shutil.rmtree(store)
    status, _, stderr = run_cli("sightings")
    assert (status, "there is no store" in stderr, store.exists()) == (1, True, False)


@pytest.mark.skipif(choose_device("auto") == "cuda", reason="CUDA runs through PyTorch")
@pytest.mark.parametrize("arguments", [["sightings"], ["search", "--text", "cat"]])
def test_reading_a_store_imports_no_pytorch_and_no_telemetry(run_cli, store, arguments):
    run_cli(*arguments)  # so that the models are converted
    command = [sys.executable, "-X", "importtime", "-m", "passerby", *arguments, "--store", store]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "passerby.archive" in imported
    assert not {"torch", "openvino_telemetry.main"} & imported


def test_an_unknown_label_is_an_error_that_lists_the_labels(run_cli):
    status, _, stderr = run_cli("search", "--text", "cat", "--label", "tractor")
    assert (status, "tractor" in stderr, "cat" in stderr) == (1, True, True)


def test_sources_shows_where_each_time_came_from(run_cli):
    header, *rows = run_cli("sources")[1].splitlines()
    video_row = next(row for row in rows if row.endswith(".mp4"))
    assert video_row[header.index("time from") :].split()[0] == "name"


def test_a_name_outside_the_terminals_encoding_is_escaped(run_cli, tmp_path, monkeypatch):
    run_cli("index", save_image(tmp_path / "東京.png", CUP))
    terminal = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", terminal)
    assert run_cli("sources")[0] == 0
    assert rb"\u6771\u4eac.png" in terminal.buffer.getvalue()
