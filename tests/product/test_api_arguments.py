"""Arguments of the Python API, both in process and through a real server."""

import io
import shutil
from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np
import pytest

import passerby
from passerby.shared.images import to_jpeg
from passerby.shared.media import files
from scenes import CAT, CUP, save_image


def test_equal_bounds_include_the_day_or_minute_that_they_name(archive):
    expected = archive.sightings(camera="cam1")
    assert any(sighting.start > 1 for sighting in expected)
    for bound in ("2024-03-17", date(2024, 3, 17), "2024-03-17T15", "2024-03-17T15:30"):
        assert archive.sightings(after=bound, before=bound) == expected
    assert archive.sightings(before="2024-03-16") == []
    assert archive.sightings(before="2024-03-17T15:29") == []


def test_numpy_values_file_objects_and_records_are_accepted(archive, clip_path):
    (hit,) = archive.search(clip_path, at=11, box=(400, 40, 580, 160), limit=1)
    box = np.array([400, 40, 580, 160], np.int32)
    assert archive.search(clip_path, at=np.float32(11), box=box, limit=np.int64(1)) == [hit]

    buffer = io.BytesIO()
    buffer.write(to_jpeg(CAT))
    assert archive.search(buffer) == archive.search(bytearray(buffer.getvalue()))
    assert archive.search(buffer)[0].sighting == hit.sighting

    assert archive.sighting(hit.sighting) == hit.sighting
    assert archive.search(like=hit) == archive.search(like=hit.sighting.id)
    assert archive.thumbnail(hit.view) == archive.thumbnail(hit) == archive.thumbnail(hit.view.id)
    archive.set_clock(np.str_("cam1"), np.int64(0))
    assert archive.set_retention(np.int64(0)) == []
    assert archive.log()[-1].query == {"days": 0}
    source = next(source for source in archive.sources() if source.camera == "cam1")
    assert archive.sightings(source=source) == archive.sightings(camera="cam1")


def test_a_wrong_type_is_a_usage_error_that_names_the_parameter(archive):
    sighting = archive.sightings()[0]
    for parameter, call in [
        ("image", lambda: archive.search(7)),
        ("image", lambda: archive.search(io.StringIO("van"))),
        ("box", lambda: archive.search(CAT, box="0,0,50,50")),
        ("box", lambda: archive.search(CAT, box=[(0, 0), (50, 50)])),
        ("at", lambda: archive.search(CAT, at="1")),
        ("text", lambda: archive.search(text=["van"])),
        ("limit", lambda: archive.search(text="van", limit=2.5)),
        ("limit", lambda: archive.search(text="van", limit=None)),
        ("purpose", lambda: archive.search(text="van", purpose=17)),
        ("camera", lambda: archive.sightings(camera=1)),
        ("label", lambda: archive.sightings(label=["cat"])),
        ("after", lambda: archive.sightings(after=2024)),
        ("source", lambda: archive.sightings(source=["a", "b"])),
        ("view_id", lambda: archive.thumbnail(sighting)),
        ("time", lambda: archive.frame(sighting.views[0], "1")),
        ("hits", lambda: archive.export([sighting])),
        ("source", lambda: archive.forget(sighting)),
        ("source", lambda: archive.forget(None)),
        ("yes", lambda: archive.forget(sighting.source_id, yes="no")),
        ("days", lambda: archive.set_retention("30")),
        ("path", lambda: archive.index(None)),
        ("progress", lambda: archive.index("a.mp4", progress=True)),
    ]:
        with pytest.raises(passerby.UsageError, match=rf"\b{parameter}\b"):
            call()


def test_a_frame_outside_the_source_is_an_error_that_names_the_range(archive):
    view = archive.sightings(label="cat")[0].views[0]
    for time in (-0.5, 12.5, float("nan")):
        with pytest.raises(passerby.UsageError, match=r"from 0 to 11\.9"):
            archive.frame(view, time)
    assert archive.frame(view, np.float32(11.9)).time == pytest.approx(11.9)
    with pytest.raises(passerby.UsageError, match="from 0 to 0"):
        archive.frame(archive.sightings(label="rocket")[0].views[0], 3)


def test_an_unknown_label_is_an_error_that_lists_the_labels(archive):
    assert archive.sightings(label="Cat")
    labels = ", ".join(sorted({sighting.label for sighting in archive.sightings()}))
    for call in (lambda: archive.sightings(label="cats"), lambda: archive.search(text="cat", label="cats")):
        with pytest.raises(passerby.NotFoundError, match=f"no label 'cats'; it has: {labels}$"):
            call()


def test_a_mass_erasure_needs_confirmation_only_if_yes_is_false(archive, footage):
    sources = archive.sources()
    with pytest.raises(passerby.ConfirmationRequiredError, match="3 of the store's 3"):
        archive.forget(footage, yes=False)
    with pytest.raises(passerby.ConfirmationRequiredError, match="1 more than the 2 confirmed"):
        archive.forget(footage, yes=False, confirmed=sources[:2])
    with pytest.raises(passerby.ConfirmationRequiredError):
        archive.set_retention(1e-9, yes=False)
    assert set(archive.forget(footage, dry_run=True)) == set(sources)
    assert set(archive.set_retention(1e-9, dry_run=True)) == set(sources)
    assert archive.sources() == sources
    assert archive.retention() == 0

    assert archive.forget(sources) == sources
    assert archive.sources() == []


def test_a_directory_includes_its_copies_and_links(archive, footage, clip_path, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    directory = save_image(tmp_path / "case/cup.png", CUP).parent
    archive.index("~/case")
    shutil.copy(clip_path, directory / "copy.bin")
    (directory / "link.jpg").symlink_to(footage / "rocket.jpg")
    assert archive.sightings(source="~/case") == archive.sightings()
    assert archive.search(text="a cat", source=directory)[0].sighting.label == "cat"
    assert len(archive.forget(directory)) == 3
    assert [Path(source.path).name for source in archive.sources()] == ["portrait.jpg"]


def test_a_directory_of_only_a_copy_matches_in_a_store_without_sizes(tmp_path, footage):
    store = shutil.copytree(Path(__file__).parents[1] / "storage/formats/1", tmp_path / "store")
    (tmp_path / "case").mkdir()
    with passerby.open(store) as archive:
        with pytest.raises(passerby.NotFoundError):
            archive.forget(tmp_path / "case")
        shutil.copy(footage / "rocket.jpg", tmp_path / "case/copy.jpg")
        assert [Path(source.path).name for source in archive.forget(tmp_path / "case")] == ["rocket.jpg"]


def test_only_a_file_with_the_size_of_a_source_is_hashed(store, footage, tmp_path, monkeypatch):
    directory = save_image(tmp_path / "case/other.png", CUP).parent
    copy = shutil.copy(footage / "rocket.jpg", directory / "copy.jpg")
    hashed_paths = []
    compute_sha256 = files.compute_sha256
    monkeypatch.setattr(
        files, "compute_sha256", lambda path: hashed_paths.append(path) or compute_sha256(path)
    )
    with passerby.open(store) as archive:
        assert [sighting.label for sighting in archive.sightings(source=directory)] == ["rocket"]
    assert hashed_paths == [copy]


def test_timezone_applies_to_names_and_to_recorded_at(archive, tmp_path, shared_directory):
    expected = datetime(2024, 3, 17, 6, 30, tzinfo=UTC)
    # A server reads the second directory itself, and receives the first as an upload.
    for directory, image in ((tmp_path, CUP), (shared_directory / "timezone", CAT)):
        path = save_image(directory / "cam9_20240317_153000.png", image)
        (outcome,) = archive.index(path, timezone="Asia/Tokyo")
        (source,) = archive.forget(outcome, dry_run=True)
        assert source.recorded_at == expected
        assert source.time_source == "name"
    archive.index(path, recorded_at="2024-03-17T01:30", timezone="-05:00")
    (source,) = archive.forget(outcome, dry_run=True)
    assert source.recorded_at == expected
    assert source.time_source == "user"


@pytest.mark.parametrize("recorded_at", ["2024-10-27T02:30", "2024-03-31T02:30"])
def test_an_ambiguous_or_nonexistent_recorded_at_is_an_error(tmp_path, recorded_at):
    with passerby.open(tmp_path) as archive, pytest.raises(passerby.UsageError, match="02:30"):
        archive.index("a.mp4", recorded_at=recorded_at, timezone="Europe/Berlin")
