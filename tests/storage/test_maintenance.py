"""Stores of earlier formats, `check`, and retention."""

import shutil
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

import passerby
from passerby.services.storage.catalogue import derive_source_id
from passerby.services.storage.schema import FORMAT
from scenes import CAT, CUP, save_image


def execute_sql(store, *statements):
    """Run `statements` directly on the catalogue in the directory `store`, with foreign keys off."""
    with closing(sqlite3.connect(store / "catalogue.sqlite", isolation_level=None)) as database:
        for statement in statements:
            database.execute(statement)


@pytest.mark.parametrize("vector_index", ["auto", "milvus"])
@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_store_of_every_format_opens_completely_in_another_directory(version, vector_index, tmp_path):
    """The fixtures hold the sample, a clock correction and one search. They are never regenerated."""
    store = shutil.copytree(Path(__file__).with_name("formats") / str(version), tmp_path / "moved")
    with passerby.open(store, create=False, vector_index=vector_index, exact_scan_below=0) as archive:
        assert [Path(source.path).name for source in archive.sources()] == [
            "cam1_20240317_153000.mp4",
            "portrait.jpg",
            "rocket.jpg",
        ]
        assert archive.sources()[0].recorded_at.timestamp() == 1710689400 + 90
        assert [entry.action for entry in archive.log()] == ["clock", "search"]
        assert [archive.search(image)[0].sighting.label for image in (CAT, CUP)] == ["cat", "cup"]
        assert archive.check() == []
        assert archive.index(save_image(tmp_path / "new.png", CAT))[0].sightings == 1
        assert [source.camera for source in archive.set_retention(30)] == ["cam1"]


def test_check_recomputes_derived_data_and_reports_lost_data(store):
    with passerby.open(store) as archive:
        expected_hits = archive.search(text="cat")
    execute_sql(
        store, "DELETE FROM vectors WHERE row = 1", "UPDATE vectors SET vector = zeroblob(2048) WHERE row = 2"
    )
    execute_sql(
        store, "UPDATE views SET colours = x'00' WHERE row = 1", "INSERT INTO thumbnails VALUES (99, x'00')"
    )
    assert not (store / "milvus").exists()
    with passerby.open(store, vector_index="milvus", exact_scan_below=0) as archive:
        assert [fault.mended for fault in archive.check()] == [True] * 3
        assert archive.search(text="cat") == expected_hits
        assert archive.check() == []
        assert (store / "milvus").is_dir()
        execute_sql(
            store, "UPDATE thumbnails SET jpeg = x'ffd8' WHERE row = 1", "DELETE FROM log WHERE number = 1"
        )
        thumbnail_fault, log_fault = archive.check()
        assert not thumbnail_fault.mended
        assert "153000.mp4 has lost 1" in thumbnail_fault.problem
        assert "log was changed" in log_fault.problem


def test_a_catalogue_with_a_damaged_header_is_reported_and_not_modified(store):
    damaged = bytes(100) + (store / "catalogue.sqlite").read_bytes()[100:]
    (store / "catalogue.sqlite").write_bytes(damaged)
    with pytest.raises(passerby.StoreError, match="not a database"):
        passerby.open(store)
    assert (store / "catalogue.sqlite").read_bytes() == damaged


def test_retention_forgets_by_recording_time_or_else_by_indexing_time(store, tmp_path, monkeypatch):
    with passerby.open(store) as archive:
        archive.set_retention((time.time() - 1_700_000_000) / 86_400)
        with pytest.raises(passerby.BadInputError, match="past the retention period"):
            archive.set_clock("cam1", -365 * 86_400)
        assert [source.camera for source in archive.set_retention(30)] == ["cam1"]
        assert archive.log()[-1].user == "retention"
        (outcome,) = archive.index(save_image(tmp_path / "a.png", CAT), recorded_at="2024-01-01T00:00")
        assert "retention period" in outcome.reason
        assert len(archive.sources()) == 2
    now = time.time()
    for days, expected_count in ((29, 2), (31, 0)):
        monkeypatch.setattr(time, "time", lambda days=days: now + days * 86_400)
        with passerby.open(store) as archive:
            assert len(archive.sources()) == expected_count
    assert not any(b"rocket" in file.read_bytes() for file in store.rglob("*") if file.is_file())


def test_retention_accepts_new_footage_from_a_camera_whose_clock_is_corrected(store, tmp_path):
    with passerby.open(store) as archive:
        archive.set_clock("cam1", time.time() - 1_710_600_000)
        archive.set_retention(30)
        (outcome,) = archive.index(save_image(tmp_path / "cam1_20240317_160000.png", CAT))
    assert outcome.status == "indexed"


def test_changing_the_time_of_a_source_is_logged_once(store, clip_path):
    with passerby.open(store) as archive:
        for _ in range(2):
            (outcome,) = archive.index(clip_path, recorded_at="2025-01-01T00:00Z")
        (entry,) = (entry for entry in archive.log() if entry.action == "amend")
    assert entry.sources == (outcome.source_id,)
    assert entry.user != "index"
    assert datetime.fromisoformat(entry.query["previous_recorded_at"]).year == 2024
    assert datetime.fromisoformat(entry.query["recorded_at"]) == datetime(2025, 1, 1, tzinfo=UTC)


def test_a_search_of_a_large_directory_logs_only_some_of_its_sources(store):
    with passerby.open(store) as archive:
        catalogue = archive._retrieval._catalogue
        for name in map(str, range(150)):
            catalogue.begin_source(name, Path("/many", name), "camera", "fast", 1)
            catalogue.finish_source(derive_source_id(name), 1, 0, "")
        assert archive.search(text="cat", source="/many") == []
        query = archive.log()[-1].query
    assert len(query["sources"]) == 100
    assert query["more_sources"] is True
