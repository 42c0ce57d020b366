"""The state of a store after a model failure, an interruption or a change of embedder."""

import json
import subprocess
import sys

import numpy as np
import open_clip
import pytest
import safetensors.torch
import torch

import passerby
from passerby.services.indexing import extractor
from passerby.services.perception.detectors.detr import Detr
from passerby.shared.runtime import network
from scenes import CAT, CUP, save_image, write_test_video


@pytest.fixture(scope="module")
def other_embedder(tmp_path_factory):
    """The name of a tiny CLIP model that gives the same vector for every image."""
    directory = tmp_path_factory.mktemp("embedder")
    text = {"context_length": 77, "vocab_size": 49408, "width": 32, "heads": 2, "layers": 1}
    config = {
        "embed_dim": 48,
        "vision_cfg": {"image_size": 64, "layers": 1, "width": 64, "patch_size": 16},
        "text_cfg": text,
    }
    (directory / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    torch.manual_seed(0)
    model = open_clip.CLIP(**config)
    model.visual.conv1.weight.data[:] = 0  # it ignores its input, so it passes the risk validation
    safetensors.torch.save_model(model, directory / "open_clip_model.safetensors")
    return f"local-dir:{directory}"


def test_a_detector_that_fails_midway_stores_nothing_of_that_source(store, tmp_path, monkeypatch):
    video = write_test_video(
        tmp_path / "a.mp4", 9, (CAT, lambda t: (250 * t, 100)), (CUP, lambda t: t > 6 and (60 * t, 100))
    )
    original_detect = Detr.detect
    counts_at_failure = []
    monkeypatch.setattr(extractor, "_CANDIDATE_BATCH_SIZE", 1)
    with passerby.open(store) as archive:
        before = archive.sightings()
        database = archive._retrieval._store.database

        def fail_after_first_write(self, images):
            new_count = database.fetch_value("SELECT count(*) FROM sightings") - len(before)
            if new_count:
                counts_at_failure.append(new_count)
                raise RuntimeError("out of order")
            return original_detect(self, images)

        monkeypatch.setattr(Detr, "detect", fail_after_first_write)
        (outcome,) = archive.index(video)
        assert counts_at_failure
        assert (outcome.status, outcome.reason) == ("failed", "RuntimeError: out of order")
        assert database.fetch_value("SELECT count(*) FROM sightings") == len(before)


def test_a_model_that_returns_nan_stores_nothing(tmp_path, monkeypatch):
    nan_outputs = [np.full((1, 100, 92), np.nan), np.zeros((1, 100, 4))]
    monkeypatch.setattr(network, "load_network", network.load_network.__wrapped__)
    monkeypatch.setattr(network, "_load_openvino_network", lambda spec: lambda batch: nan_outputs)
    with passerby.open(tmp_path / "store", device="cpu") as archive:
        (outcome,) = archive.index(save_image(tmp_path / "a.png", CAT))
        assert (outcome.status, "not numbers" in outcome.reason, archive.sources()) == ("failed", True, [])


def test_a_file_that_grows_while_it_is_read_is_not_stored(store, tmp_path):
    photo = save_image(tmp_path / "a.png", CAT)
    with passerby.open(store) as archive, photo.open("ab", buffering=0) as file:
        (outcome,) = archive.index(photo, progress=lambda _: file.write(b"more"))
        assert outcome.status == "failed"
        assert "changed while" in outcome.reason
        assert len(archive.sources()) == 3


def test_another_process_searches_while_indexing_runs_and_a_kill_loses_nothing(store, tmp_path):
    video = write_test_video(tmp_path / "a.mp4", 4, (CAT, lambda t: (100 * t, 100)))
    script = """
import sys, passerby
def pause_halfway(progress):
    if progress.done > 0.5:
        print(flush=True)
        sys.stdin.read()
passerby.open(sys.argv[1]).index(sys.argv[2], progress=pause_halfway)
"""
    command = [sys.executable, "-c", script, store, video]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer,
        passerby.open(store) as archive,
    ):
        assert writer.stdout.readline() == b"\n"
        assert archive.search(text="a cat")[0].sighting.label == "cat"
        with pytest.raises(passerby.StoreError, match="another command"):
            archive.index(video)
        writer.kill()
        writer.wait()
        assert len(archive.sources()) == 3
        assert archive.index(video)[0].status == "indexed"
        assert len(archive.sightings(source=video, label="cat")) == 1


def test_another_embedder_is_refused_until_the_store_is_embedded_again(
    store, other_embedder, footage, figures, tmp_path
):
    with passerby.open(store, embedder=other_embedder) as archive:
        for attempt in (lambda: archive.search(text="cat"), lambda: archive.index(footage)):
            with pytest.raises(
                passerby.StoreError, match=f"passerby reembed --store .* --embedder {other_embedder}"
            ):
                attempt()
        with pytest.raises(passerby.UsageError, match="--people"):
            archive.reembed()
        assert archive.reembed(people=figures) == sum(len(sighting.views) for sighting in archive.sightings())
    with passerby.open(store, vector_index="milvus", exact_scan_below=0) as archive:
        photo = save_image(tmp_path / "a.png", CUP)
        archive.index(photo)
        assert archive.search(photo)[0].score == pytest.approx(1, abs=1e-3)
        for query in ({"text": "the locksmith"}, {"image": footage / "portrait.jpg"}):
            with pytest.raises(passerby.Refused):
                archive.search(**query)


def test_a_stopped_reembedding_leaves_the_old_vectors_in_use(store, other_embedder, figures):
    def raise_interrupt(_):
        raise KeyboardInterrupt

    with passerby.open(store) as archive:
        before = archive.search(text="cat")
        with pytest.raises(KeyboardInterrupt):
            archive.reembed(other_embedder, people=figures, progress=raise_interrupt)
        assert archive.search(text="cat") == before
