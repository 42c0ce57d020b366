"""The Python API on real models, both in process and through a real server."""

import io
import shutil
from datetime import datetime, timedelta

import numpy as np
import pytest
import skimage.data
from PIL import Image

import passerby
from scenes import CAT, CUP, save_image


def test_indexing_the_sample_stores_its_objects_and_no_person(archive, footage, detr):
    sightings = archive.sightings()
    assert {"cup", "cat", "rocket"} <= {sighting.label for sighting in sightings}
    assert archive.sightings(source=footage / "portrait.jpg") == []
    for view in (view for sighting in sightings for view in sighting.views):
        image = Image.open(io.BytesIO(archive.thumbnail(view.id)))
        width, height = view.box[2] - view.box[0], view.box[3] - view.box[1]
        assert image.width / image.height == pytest.approx(width / height, rel=0.03)
        assert not detr.detect([np.asarray(image.resize((320, 320)))])[0].select_people(0.5)


def test_an_object_is_found_by_every_kind_of_query(archive, clip_path, tmp_path):
    cat = save_image(tmp_path / "cat.png", skimage.data.chelsea())
    for query in (
        {"image": cat},
        {"image": cat.read_bytes()},
        {"image": [Image.fromarray(CAT), CAT[:, ::-1]]},
        {"image": clip_path, "at": 11, "box": (400, 40, 580, 160)},
        {"text": "a tabby cat"},
    ):
        top_hit, *other_hits = archive.search(**query)
        assert (top_hit.sighting.label, top_hit.strong, top_hit.sighting.source) == (
            "cat",
            True,
            str(clip_path),
        )
        assert top_hit.view in top_hit.sighting.views
        assert not any(
            hit.strong or hit.sighting.id == top_hit.sighting.id or hit.score > top_hit.score
            for hit in other_hits
        )


def test_an_earlier_sighting_finds_the_same_object_elsewhere_and_not_itself(archive, tmp_path):
    (cat_sighting,) = archive.sightings(label="CAT")
    photo = save_image(tmp_path / "cat.png", skimage.data.chelsea())
    archive.index(photo)
    hits = archive.search(like=cat_sighting.id)
    assert hits[0].sighting.source == str(photo)
    assert cat_sighting.id not in {hit.sighting.id for hit in hits}


def test_an_absent_object_gives_only_weak_hits(archive):
    hits = archive.search(text="white van", limit=2)
    hits += archive.search(skimage.data.stereo_motorcycle()[0], limit=2)
    assert [hit.strong for hit in hits] == [False] * 4


def test_filters_select_sightings_and_follow_a_clock_correction(archive, clip_path):
    (cat,) = archive.sightings(label="cat", camera="cam1", source=clip_path)
    assert cat.clock_start == datetime(2024, 3, 17, 15, 30).astimezone() + timedelta(seconds=cat.start)
    assert [hit.sighting.label for hit in archive.search(text="cat", camera="footage")] == ["rocket"]
    assert archive.search(text="cat", after="2024-03-17T15:31") == []
    archive.set_clock("cam1", 3600)
    assert (
        archive.search(text="cat", after="2024-03-17T16:30", before="2024-03-17T16:31")[0].sighting.id
        == cat.id
    )
    assert archive.sighting(cat.id).clock_start == cat.clock_start + timedelta(hours=1)


def test_a_filter_is_not_interpreted_as_sql_and_a_misspelled_camera_is_an_error(archive):
    with pytest.raises(passerby.NotFoundError, match="no label"):
        archive.sightings(label="cat' OR 1=1 --")
    with pytest.raises(passerby.NotFoundError, match="it has: cam1"):
        archive.search(text="cat", camera="cam 1")


def test_indexing_again_skips_indexed_files_and_updates_the_path_of_a_moved_file(
    archive, footage, shared_directory
):
    original_path = save_image(shared_directory / "a.png", CUP)
    archive.index(original_path)
    before = archive.sightings()
    assert {outcome.status for outcome in archive.index([footage, original_path])} == {"skipped"}
    assert archive.sightings() == before
    moved_path = original_path.rename(shared_directory / "b.png")
    save_image(original_path, CAT)  # as a recorder reuses a name
    (outcome,) = archive.index(moved_path, camera="desk", recorded_at="2020-01-01")
    sighting = archive.sightings(source=outcome.source_id)[0]
    assert (outcome.status, sighting.source, sighting.camera) == ("skipped", str(moved_path), "desk")
    assert sighting.clock_start == datetime(2020, 1, 1).astimezone()


def test_invalid_files_are_reported_and_the_others_are_indexed(archive, clip_path, tmp_path):
    directory = tmp_path / "mixed"
    save_image(directory / "z good.png", CUP)
    (directory / "a.mp4").write_text("not a video")
    (directory / "b.jpg").touch()
    (directory / "c.mp4").write_bytes(clip_path.read_bytes()[:20000])
    (directory / "notes.txt").write_text("a sidecar")
    (tmp_path / "empty").mkdir()
    outcomes = archive.index([tmp_path / "missing.mp4", tmp_path / "empty", directory])
    expected = [
        ("missing.mp4", "failed", "no such file"),
        ("empty", "failed", "empty"),
        ("a.mp4", "failed", "not a photo or a video"),
        ("b.jpg", "failed", "empty"),
        ("c.mp4", "failed", "cut off"),
        ("notes.txt", "skipped", "not a photo or a video"),
        ("z good.png", "indexed", ""),
    ]
    for outcome, (name, status, cause) in zip(outcomes, expected, strict=True):
        assert outcome.path.endswith(name)
        assert outcome.status == status
        assert cause in outcome.reason


@pytest.mark.parametrize(
    ("query", "error", "cause"),
    [
        ({}, passerby.UsageError, "exactly one of image, text and like"),
        ({"text": "van", "like": "x"}, passerby.UsageError, "exactly one of image, text and like"),
        ({"text": " "}, passerby.UsageError, "empty"),
        ({"text": "van", "limit": 0}, passerby.UsageError, "limit"),
        ({"text": "van", "after": "17/03/2024"}, passerby.UsageError, "not a time"),
        ({"like": "nothing"}, passerby.NotFoundError, "no sighting nothing"),
        ({"image": "missing.jpg"}, passerby.BadInputError, r"missing\.jpg: no such file"),
        ({"image": b"junk"}, passerby.BadInputError, "not a photo"),
        (
            {"image": CAT, "box": (200, 0, 300, 50)},
            passerby.BadInputError,
            "outside the image, which is 180 x 120",
        ),
        ({"image": CAT, "box": (50, 50, 10, 10)}, passerby.BadInputError, "X1 < X2"),
        ({"image": CAT, "box": (0.1, 0.1, 0.9, 0.9)}, passerby.BadInputError, "in pixels"),
    ],
)
def test_the_error_for_an_invalid_query_names_its_cause(archive, query, error, cause):
    with pytest.raises(error, match=cause):
        archive.search(**query)


def test_queries_and_refusals_are_logged_without_images_or_file_names(archive, footage):
    hit = archive.search(CAT, purpose="case 17", limit=1, source=footage)[0]
    for query in ({"text": "woman in orange"}, {"image": footage / "portrait.jpg"}):
        with pytest.raises(passerby.Refused, match="person"):
            archive.search(**query)
    log = archive.log()[-3:]
    answered, *refused = log
    assert answered.purpose == "case 17"
    assert answered.sources == (hit.sighting.source_id,)
    assert len(answered.query["examples"][0]) == 64
    assert [entry.outcome.split(":")[0] for entry in refused] == ["refused"] * 2
    assert "portrait" not in str(log)
    assert footage.parent.name not in str(log)
    assert archive.verify_log(answered.hash) == log[-1].hash


def test_forget_removes_a_source_from_all_results(archive, clip_path, tmp_path):
    view = archive.sightings(label="cat")[0].views[0]
    with pytest.raises(passerby.NotFoundError):
        archive.forget([clip_path, "typo.mp4"])
    assert len(archive.sources()) == 3
    (source,) = archive.forget(shutil.copy(clip_path, tmp_path / "renamed.mp4"))
    assert source.path == str(clip_path)
    assert [hit.sighting.label for hit in archive.search(text="cat")] == ["rocket"]
    with pytest.raises(passerby.NotFoundError):
        archive.thumbnail(view.id)


def test_the_overview_counts_the_sources_and_sightings(archive):
    overview = archive.overview()
    sightings = archive.sightings()
    assert (overview.sources, overview.undated, overview.sightings) == (3, 2, len(sightings))
    assert set(overview.labels) == {sighting.label for sighting in sightings}


def test_too_many_examples_are_refused_before_any_is_read(archive):
    with pytest.raises(passerby.UsageError, match="at most 16 examples"):
        archive.search(["no-such-file.jpg"] * 17)
