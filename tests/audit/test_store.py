"""`audit store`."""

import numpy as np
import pytest

import passerby
from passerby import audit
from passerby.sample import FRAME_RATE, create_background, paste_image
from passerby.services.audit import guard_stages
from passerby.services.guard import person_classifier, photo_filter
from passerby.services.indexing.indexer import Indexer
from passerby.services.redaction import person_regions
from scenes import WOMAN, save_image, write_test_video


@pytest.fixture
def labelled_photos(tmp_path):
    """Two people, each in two photos, with a column of groups."""
    rows = ["file,id,x1,y1,x2,y2,site"]
    for identity, person in enumerate((WOMAN, np.ascontiguousarray(WOMAN[..., ::-1]))):
        for left in (40, 400):
            save_image(
                tmp_path / f"in/{identity}-{left}.png", paste_image(create_background(), person, left, 90)
            )
            site = "north" if identity else "south"
            rows.append(f"{identity}-{left}.png,{identity},{left + 35},110,{left + 150},340,{site}")
    (tmp_path / "in/labels.csv").write_text("\n".join(rows))
    return tmp_path / "in"


def test_the_guard_keeps_nothing_of_people_in_a_video_and_the_store_is_unchanged(store, tmp_path):
    directory = tmp_path / "in"
    directory.mkdir()
    actors = [
        (WOMAN, lambda t: (20 + 25 * t, 80)),
        (np.ascontiguousarray(WOMAN[..., ::-1]), lambda t: (440 - 25 * t, 90)),
    ]
    write_test_video(directory / "a.mp4", 2, *actors)
    rows = (
        (frame_index + 1, identity, *get_position(frame_index / FRAME_RATE), 178, 260)
        for frame_index in range(2 * FRAME_RATE)
        for identity, (_, get_position) in enumerate(actors)
    )
    (directory / "gt.txt").write_text("\n".join(",".join(map(str, row)) for row in rows))
    with passerby.open(store) as archive:
        original_sightings = archive.sightings()
        report = audit.store(store, people=directory, out=tmp_path, minutes=0)
        assert archive.sightings() == original_sightings
    assert report["nothing_kept"]
    assert "Nothing kept" in report["verdict"]["headline"]
    assert all(
        attack["map"] == pytest.approx(attack["chance"]["map"])
        for attack in report["attacks"] + report["parts"]
    )
    assert report["unguarded"][0]["map"] == pytest.approx(1)
    assert report["stages"]["exposed"]["none"] == report["exclusion"]["detected"] == 2
    assert report["stages"]["exposed"]["crop_check"] == 0
    view_count = sum(len(sighting.views) for sighting in original_sightings)
    assert report["rescan"] == {"views": view_count, "scanned": view_count, "suspects": []}
    assert not (tmp_path / ".cache").exists()


def test_a_broken_guard_is_detected(labelled_photos, store, tmp_path, monkeypatch):
    monkeypatch.setattr(
        person_regions.PersonRegions,
        "from_detections",
        classmethod(lambda cls, *_: cls(*[np.empty((0, 4))] * 3)),
    )
    monkeypatch.setattr(
        person_classifier.PersonClassifier, "predict_probabilities", lambda _, vectors: np.zeros(len(vectors))
    )
    monkeypatch.setattr(photo_filter, "relabel_lookalikes", lambda detection_pass, _: detection_pass)
    with passerby.open(store) as archive:
        archive.index(labelled_photos / "0-40.png")
    report = audit.store(store, people=labelled_photos, out=tmp_path, minutes=0, max_risk=0.5)
    rates = {(rate["by"], rate["group"]): rate["leaked"] for rate in report["leaks"]["rates"]}
    assert (
        rates["everyone", "all"],
        rates["column site", "north"],
        rates["height", "200 pixels or more"],
    ) == (4, 2, 4)
    assert report["attacks"][0]["map"] == pytest.approx(1)
    assert report["rescan"]["suspects"]
    assert report["verdict"]["level"] in {"some", "high"}
    assert not report["passed"]


def test_the_scratch_store_is_in_the_private_job_directory(labelled_photos, store, tmp_path, monkeypatch):
    scratch_stores = []

    def record_and_interrupt(*args):
        scratch_stores.extend(tmp_path.glob("out/.cache/*/store"))
        raise KeyboardInterrupt

    monkeypatch.setattr(Indexer, "index_file", record_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        audit.store(store, people=labelled_photos, out=tmp_path / "out", minutes=0)
    (scratch_store,) = scratch_stores
    assert not scratch_store.parent.exists()


def test_detections_are_paired_with_people_one_to_one():
    ious = np.array([[0.9, 0.6, 0, 0], [0.8, 0.1, 0, 0], [0, 0, 0.7, 0], [0, 0, 0, 0.4]])
    counts = guard_stages.classify_detection_errors(ious, np.array([True, True, False, True]))
    assert counts == {"detected": 2, "undetected": 1, "misclassified": 1, "false_positive": 1}
