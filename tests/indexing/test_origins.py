"""The recording time, the camera and the paths that indexing stores. No model is loaded."""

import hashlib
import os
import shutil
import sqlite3
import time
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest
from PIL import ExifTags, Image

from passerby.services.indexing.extractor import ExtractionSummary
from passerby.services.indexing.indexer import Indexer
from passerby.services.indexing.jobs import IndexJobs
from passerby.services.storage.catalogue import Filters, derive_source_id
from passerby.services.storage.job_table import IndexJobTable
from passerby.services.storage.schema import FORMAT
from passerby.services.storage.store import Store
from passerby.shared.errors import UsageError
from passerby.shared.media.files import InputFile
from passerby.shared.media.provenance import parse_path_time
from passerby.shared.media.reading import open_media
from passerby.shared.media.time_selection import MetadataTime, choose_recording_time
from passerby.shared.requests import Origin

METHOD = "the fast profile"
FIXTURES = Path(__file__).parents[1] / "storage/formats"
parse_time = datetime.fromisoformat


@pytest.fixture(autouse=True)
def system_timezone():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "Europe/Berlin")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def empty_store(tmp_path):
    with closing(Store(tmp_path / "store", create=True)) as store:
        yield store


def extract_metadata(path):
    """Stand in for the extractor: yield no sightings, only the summary with the file's time."""
    with open_media(path) as media:
        yield ExtractionSummary(0.0, MetadataTime.from_media(media), 0)


def create_indexer(store):
    return Indexer(store, None, extract_metadata, METHOD)


def index_file(store, path, **origin):
    """Index `path` with the fields of `Origin` in `origin`, and return its outcome and its source."""
    outcome = create_indexer(store).index_file(InputFile(path), Origin(**origin), lambda fraction: None)
    assert outcome.status != "failed", outcome.reason
    (source,) = store.catalogue.list_sources(outcome.source_id)
    return outcome, source


def write_photo(path, exif_time=None, exif_offset=None):
    """Write a JPEG with `exif_time` to `path`, and return `path`. Each path gets different content."""
    exif = Image.Exif()
    tags = exif.get_ifd(ExifTags.IFD.Exif)
    if exif_time:
        tags[ExifTags.Base.DateTimeOriginal] = exif_time
    if exif_offset:
        tags[ExifTags.Base.OffsetTimeOriginal] = exif_offset
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (32, 32)).save(path, exif=exif, comment=str(path))
    return path


def list_source_ids(store, path):
    return [source.id for source in store.catalogue.list_sources(str(path))]


@pytest.mark.parametrize(
    ("name", "metadata", "expected", "time_source"),
    [
        ("IMG_20240317_153000.jpg", "2024-03-17T15:30:00+09:00", "2024-03-17T15:30+09:00", "metadata"),
        ("IMG_20240317_153000.jpg", "2024-03-16T10:00:00+09:00", "2024-03-16T10:00+09:00", "metadata"),
        ("IMG_20240317_153000.jpg", "2024-03-16T10:00:00", "2024-03-17T15:30+01:00", "name"),
        ("20240317T153000Z.jpg", "2024-03-16T10:00:00+09:00", "2024-03-17T15:30Z", "name"),
        ("2024-03-17/101112.jpg", "2024-03-17T15:30:00", "2024-03-17T15:30+01:00", "metadata"),
        ("20240317_153000.mov", "2024-03-17T15:30:01-07:00", "2024-03-17T15:30:01-07:00", "metadata"),
        ("ch01_20240317153000.mp4", "2024-03-17T18:00:00Z", "2024-03-17T15:30+01:00", "name"),
        ("ch01_20240317153000.mp4", "2024-03-20T09:00:00+01:00", "2024-03-17T15:30+01:00", "name"),
        ("20240317_153000_NF.mp4", "2024-03-17T15:30:00Z", "2024-03-17T15:30+01:00", "name"),
        ("2024-03-17/15/drive/30.00.mp4", "2024-03-20T09:00:00Z", "2024-03-17T15:30Z", "directory"),
        (
            "drive_20240317_153000-20240317_160000_a1b2c3.mp4",
            "2024-03-17T13:30:00.5Z",
            "2024-03-17T13:30:00.5Z",
            "metadata",
        ),
        ("GX010123.mp4", "2024-03-17T15:30:00", "2024-03-17T15:30+01:00", "metadata"),
        # 02:30 occurs twice, and these have evidence of which one is meant.
        ("20241027_023000.mp4", "2024-10-27T01:30:00Z", "2024-10-27T02:30+01:00", "name"),
        ("20241027_023000.mp4", "2024-10-27T01:40:00Z", "2024-10-27T02:30+01:00", "name"),
        ("20241027_023000.mp4", "2024-10-27T00:30:00Z", "2024-10-27T02:30+02:00", "name"),
        ("RecM02_DST20241027_023000_024000_0_0.mp4", None, "2024-10-27T02:30+02:00", "name"),
    ],
)
def test_precedence_of_path_and_metadata(name, metadata, expected, time_source):
    metadata_time = MetadataTime(metadata and parse_time(metadata), is_photo=name.endswith(".jpg"))
    chosen = choose_recording_time(Origin(), parse_path_time(Path(name)), metadata_time, 600)
    assert (chosen.value, chosen.source, chosen.warning) == (parse_time(expected), time_source, "")


def test_exif_with_an_offset_overrides_the_name_and_the_user_overrides_both(empty_store, tmp_path):
    photo = write_photo(tmp_path / "IMG_20240317_153000.jpg", "2024:03:17 15:30:00", "+09:00")
    _, source = index_file(empty_store, photo, timezone="America/New_York")
    assert (source.recorded_at, source.time_source) == (parse_time("2024-03-17T15:30+09:00"), "metadata")
    _, source = index_file(empty_store, photo, recorded_at=datetime(2024, 1, 1), timezone="-05:00")
    assert (source.recorded_at, source.time_source) == (parse_time("2024-01-01T00:00-05:00"), "user")
    assert index_file(empty_store, photo, timezone="UTC")[1] == source


def test_a_timezone_corrects_a_known_source_and_is_remembered(empty_store, tmp_path):
    photo = write_photo(tmp_path / "20240317_153000.jpg")
    assert index_file(empty_store, photo)[1].recorded_at == parse_time("2024-03-17T15:30+01:00")
    renamed = photo.rename(tmp_path / "renamed.jpg")
    for origin in ({"timezone": "Asia/Tokyo"}, {}):
        assert index_file(empty_store, renamed, **origin)[1].recorded_at == parse_time(
            "2024-03-17T15:30+09:00"
        )


@pytest.mark.parametrize("timezone", [None, "Europe/Berlin"])
@pytest.mark.parametrize(
    ("local_time", "offset", "problem"),
    [("2024-10-27T02:30:00", "+02:00", "is ambiguous"), ("2024-03-31T02:30:00", "+01:00", "does not exist")],
)
def test_a_daylight_saving_transition_is_reported(
    empty_store, tmp_path, timezone, local_time, offset, problem
):
    photo = write_photo(tmp_path / f"{local_time.replace(':', '-')}.jpg")
    outcome, source = index_file(empty_store, photo, timezone=timezone)
    assert source.recorded_at.timestamp() == parse_time(local_time + offset).timestamp()
    assert problem in outcome.warning
    assert source.time_warning == outcome.warning
    with pytest.raises(UsageError, match=f"{problem}.*give its UTC offset"):
        create_indexer(empty_store).find_files([photo], Origin(None, parse_time(local_time), timezone))
    outcome, source = index_file(empty_store, photo, recorded_at=parse_time(f"{local_time}+01:00"))
    assert source.time_warning == ""
    assert problem not in outcome.warning


def test_an_ambiguous_date_is_reported_and_not_guessed(empty_store, tmp_path):
    outcome, source = index_file(empty_store, write_photo(tmp_path / "03-04-2024 15.30.00.jpg"))
    assert (source.recorded_at, source.time_source) == (None, "")
    assert "2024-03-04 or 2024-04-03" in outcome.warning


def test_copies_and_links_match_after_deletion_and_are_erased(empty_store, tmp_path):
    photo = write_photo(tmp_path / "originals" / "photo.jpg")
    for name in ("copies", "links", "nested"):
        (tmp_path / name).mkdir()
    shutil.copy(photo, tmp_path / "copies" / "secret-copy.jpg")
    (tmp_path / "links" / "secret-link.jpg").symlink_to(photo)
    (tmp_path / "nested" / "inner").symlink_to(photo.parent)
    (tmp_path / "outer").symlink_to(tmp_path / "nested")
    _, source = index_file(empty_store, tmp_path / "links" / "secret-link.jpg")
    index_file(empty_store, tmp_path / "copies" / "secret-copy.jpg")
    index_file(empty_store, tmp_path / "outer" / "inner" / "photo.jpg")
    for name in ("copies", "links", "nested"):
        shutil.rmtree(tmp_path / name)
    for name in ("originals", "copies", "copies/secret-copy.jpg", "links", "nested", "outer"):
        assert list_source_ids(empty_store, tmp_path / name) == [source.id]
    assert list_source_ids(empty_store, tmp_path / "copi") == []

    def read_store():
        return b"".join(file.read_bytes() for file in empty_store.directory.rglob("*") if file.is_file())

    assert b"secret-" in read_store()
    empty_store.forget_sources([source.id], lambda: None)
    assert b"secret-" not in read_store()


def test_a_moved_source_matches_both_paths(empty_store, tmp_path):
    photo = write_photo(tmp_path / "inbox" / "photo.jpg")
    index_file(empty_store, photo)
    _, source = index_file(empty_store, photo.rename(tmp_path / "kept.jpg"))
    assert source.path == str(tmp_path / "kept.jpg")
    assert list_source_ids(empty_store, tmp_path / "inbox") == [source.id]


@pytest.mark.parametrize("source_ids", [(), ("0123",)])
def test_a_directory_filter_scans_no_table(empty_store, source_ids):
    condition, values = Filters(source="/footage", source_ids=source_ids).to_sql()
    sql = f"EXPLAIN QUERY PLAN SELECT id FROM sources WHERE status != 'unfinished' AND {condition}"
    plan = [row["detail"] for row in empty_store.database.fetch_rows(sql, values)]
    assert any(step.startswith("SEARCH source_paths") for step in plan)
    assert not any(step.startswith("SCAN source") for step in plan)


@pytest.mark.parametrize(("version", "camera_source"), [(1, "unknown"), (2, "unknown"), (3, "path")])
def test_every_format_opens_with_the_origin_of_its_times(version, camera_source, tmp_path):
    with closing(Store(shutil.copytree(FIXTURES / str(version), tmp_path / "store"), create=False)) as store:
        assert store.database.fetch_value("PRAGMA user_version") == FORMAT
        assert store.database.fetch_value("SELECT DISTINCT camera_source FROM sources") == camera_source
        time_sources = sorted(source.time_source for source in store.catalogue.list_sources())
        assert time_sources == ["", "", "name" if version == 3 else "unknown"]
        assert len(store.catalogue.list_sources("/mnt/backup")) == (1 if version == 3 else 0)


def open_format_2_store(tmp_path, statement, parameters):
    """Copy the format 2 fixture, run the SQL `statement` on it, and open it as a context manager."""
    directory = shutil.copytree(FIXTURES / "2", tmp_path / "store")
    with closing(sqlite3.connect(directory / "catalogue.sqlite", isolation_level=None)) as database:
        database.execute(statement, parameters)
    return closing(Store(directory, create=False))


def open_format_2_store_with_photo(tmp_path, photo, camera, recorded_at):
    """Open a format 2 store that holds `photo` as a source with `camera` and `recorded_at`."""
    sha256 = hashlib.sha256(photo.read_bytes()).hexdigest()
    timestamp = recorded_at and parse_time(recorded_at).timestamp()
    return open_format_2_store(
        tmp_path,
        "INSERT INTO sources (id, sha256, path, camera, recorded_at, method, status, indexed_at)"
        " VALUES (?, ?, ?, ?, ?, ?, 'indexed', ?)",
        [derive_source_id(sha256), sha256, os.fsencode(photo), camera, timestamp, METHOD, time.time()],
    )


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (("2024-03-17", "2024-03-17T03:30+01:00"), ("Porch", "2024-03-17T15:30+01:00", "name")),
        (("2024-03-17", None), ("Porch", "2024-03-17T15:30+01:00", "name")),
        (("typed", "2024-03-17T03:30+01:00"), ("typed", "2024-03-17T15:30+01:00", "name")),
        (("2024-03-17", "2020-01-01T00:00Z"), ("Porch", "2020-01-01T00:00Z", "unknown")),
    ],
)
def test_indexing_again_corrects_only_the_derived_values_of_format_2(tmp_path, stored, expected):
    photo = write_photo(tmp_path / "2024-03-17" / "Porch_2024-03-17_03-30-00pm.jpg")
    camera, recorded_at, time_source = expected
    with open_format_2_store_with_photo(tmp_path, photo, *stored) as store:
        for _ in range(2):
            outcome, source = index_file(store, photo)
            assert (outcome.status, outcome.warning) == ("skipped", "")
            assert (source.camera, source.recorded_at) == (camera, parse_time(recorded_at))
            assert source.time_source == time_source
        (entry,) = store.database.fetch_rows("SELECT entry FROM log WHERE entry LIKE '%\"amend\"%'")
        assert "Porch" not in entry["entry"]


@pytest.mark.parametrize("blocking_setting", ["clock correction", "retention period"])
def test_a_correction_respects_clock_corrections_and_retention(tmp_path, blocking_setting):
    photo = write_photo(tmp_path / "2024-03-17" / "Porch_15-30-00.jpg")
    with open_format_2_store_with_photo(tmp_path, photo, "2024-03-17", None) as store:
        if blocking_setting == "clock correction":
            store.catalogue.set_clock("2024-03-17", 90)
        else:
            store.database.set_setting("retention_days", 30)
        outcome, source = index_file(store, photo)
        assert blocking_setting in outcome.warning
        assert (source.camera, source.recorded_at) == ("2024-03-17", None)
        store.catalogue.set_clock("2024-03-17", 0)
        store.database.set_setting("retention_days", 0)
        assert index_file(store, photo)[1].camera == "Porch"


def test_a_job_keeps_its_timezone(empty_store, tmp_path):
    table = IndexJobTable(empty_store.database)
    table.add_job(
        [InputFile(tmp_path / "a.jpg")], Origin("gate", datetime(2024, 3, 17, 15, 30), "Asia/Tokyo")
    )
    (task,) = table.list_pending_tasks()
    assert task.origin == Origin("gate", parse_time("2024-03-17T15:30+09:00"), "Asia/Tokyo")


def test_a_stopped_job_of_format_2_continues(tmp_path):
    photo = write_photo(tmp_path / "footage" / "20240317_153000.jpg")
    insert_job = "INSERT INTO jobs VALUES ('job', 'gate', NULL, 'running', '', ?, 1)"
    with open_format_2_store(tmp_path, insert_job, [time.time()]) as store:
        old_outcome = '{"path": "a.jpg", "status": "indexed", "reason": "", "source_id": null}'
        insert_file = "INSERT INTO job_files VALUES ('job', ?, ?, NULL, 1, '', 1, ?, ?, NULL)"
        store.database.fetch_rows(insert_file, [0, b"a.jpg", old_outcome, 1])
        store.database.fetch_rows(insert_file, [1, os.fsencode(photo), None, None])
        with closing(
            IndexJobs(store, create_indexer(store), 1, [photo.parent], tmp_path / "uploads")
        ) as jobs:
            deadline = time.monotonic() + 60
            while jobs.watch_job("job", 1)[0].state == "running":
                assert time.monotonic() < deadline
            job, outcomes, _ = jobs.watch_job("job", 0)
        assert (job.state, [outcome.status for outcome in outcomes.values()]) == ("done", ["indexed"] * 2)
        (source,) = store.catalogue.list_sources(str(photo))
        assert (source.camera, source.recorded_at) == ("gate", parse_time("2024-03-17T15:30+01:00"))


def test_only_stale_uploads_are_deleted_from_the_upload_directory(empty_store, tmp_path):
    uploads = tmp_path / "uploads"
    (uploads / ("b" * 32)).mkdir(parents=True)
    for name in ("notes.txt", "holiday.mp4", f"{'a' * 32}.mp4"):
        (uploads / name).touch()
    for path in uploads.iterdir():
        os.utime(path, (0, 0))
    IndexJobs(empty_store, create_indexer(empty_store), 1, [], uploads).close()
    assert {path.name for path in uploads.iterdir()} == {"notes.txt", "holiday.mp4", "b" * 32}
