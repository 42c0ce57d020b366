"""System faults: each gives a clear message and leaves the store intact."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import passerby
from passerby.services.embedding.siglip import Siglip
from scenes import CAT, save_image, write_test_video
from servers import require_executable, wait_until

PASSERBY = [sys.executable, "-m", "passerby"]


def run_process(*command, **environment):
    """Run `command` with extra `environment`, assert that it prints no traceback, return (status, stderr)."""
    process = subprocess.run(
        command, capture_output=True, text=True, check=False, env=os.environ | environment
    )
    assert "Traceback" not in process.stderr, process.stderr
    return process.returncode, process.stderr


def get_unshare_prefix(*options):
    """Return the command prefix `unshare` with `options`, or skip the test if it is not permitted."""
    if subprocess.run([require_executable("unshare"), *options, "true"], check=False).returncode:
        pytest.skip("user namespaces are not allowed here")
    return ["unshare", *options]


def assert_store_intact(store, expected_source_count=3):
    with passerby.open(store) as archive:
        assert (len(archive.sources()), archive.check()) == (expected_source_count, [])


def test_a_full_disk_is_reported_and_leaves_no_partial_output(store, tmp_path):
    photo = save_image(tmp_path / "a.png", CAT)
    disk = tmp_path / "disk"
    disk.mkdir()
    script = """
        mount -t tmpfs -o size=4m none "$1" && cp -a "$2" "$1/store" && head -c 40k /dev/zero >"$1/spare"
        head -c 4m /dev/zero >"$1/filler" 2>/dev/null; rm "$1/spare"
        "$4" -m passerby index "$3" --store "$1/store"; indexed=$?
        "$4" -m passerby anonymize "$3" --out "$1/out"; anonymized=$?
        cp -a "$1/store" "$2.after"
        find "$1/out/files" -type f 2>/dev/null | grep . || exit $indexed$anonymized
    """
    status, stderr = run_process(
        *get_unshare_prefix("-rm"), "sh", "-c", script, "sh", disk, store, photo, sys.executable
    )
    assert (status, stderr.count("error: "), "full" in stderr) == (11, 2, True), stderr
    assert_store_intact(f"{store}.after")


def test_a_read_only_store_and_an_unreadable_file_are_reported(store, tmp_path):
    without_privilege = get_unshare_prefix("-U")
    photo = save_image(tmp_path / "in/a.png", CAT)
    photo.chmod(0)
    status, stderr = run_process(*without_privilege, *PASSERBY, "index", photo.parent, "--store", store)
    assert (status, "a.png: permission denied" in stderr) == (1, True)
    subprocess.run(["chmod", "-R", "a-w", store], check=True)
    for command in (["index", photo], ["forget", photo], ["search", "--text", "cat"]):
        status, stderr = run_process(*without_privilege, *PASSERBY, *command, "--store", store)
        assert (status, "is read-only" in stderr) == (1, True), stderr
    subprocess.run(["chmod", "-R", "u+w", store], check=True)
    assert_store_intact(store)


def test_a_model_that_cannot_be_downloaded_is_reported(store, tmp_path):
    offline_environment = {"HF_HUB_CACHE": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    status, stderr = run_process(
        *PASSERBY, "index", save_image(tmp_path / "a.png", CAT), "--store", store, **offline_environment
    )
    assert (status, "error: cannot download" in stderr) == (1, True)
    assert_store_intact(store)


def test_sigint_exits_with_130_and_keeps_the_completed_sources(store, tmp_path):
    save_image(tmp_path / "in/a.png", CAT)
    write_test_video(tmp_path / "in/b.mp4", 10, (CAT, lambda t: (40 * t, 100)))
    command = [*PASSERBY, "index", tmp_path / "in", "--store", store]
    popen_options = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **popen_options) as process,
        passerby.open(store) as archive,
    ):
        wait_until(lambda: len(archive.sources()) == 4)
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read().startswith("Stopped."), process.wait()) == (True, 130)
    assert_store_intact(store, 4)


@pytest.mark.parametrize("fault", [lambda vectors: vectors * np.nan, lambda vectors: 1 / 0])
def test_a_failing_person_classifier_stores_nothing(store, tmp_path, monkeypatch, fault):
    extract_features = Siglip.extract_features

    def extract_faulty_features(self, images):
        features = extract_features(self, images)
        return features._replace(vectors=fault(features.vectors))

    monkeypatch.setattr(Siglip, "extract_features", extract_faulty_features)
    with passerby.open(store) as archive:
        assert archive.index(save_image(tmp_path / "a.png", CAT))[0].status == "failed"
    assert_store_intact(store)
