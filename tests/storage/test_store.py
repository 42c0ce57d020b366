"""The catalogue, the query log, the writer lock, and behavior specific to Milvus Lite or FAISS."""

import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path

import faiss
import numpy as np
import pytest

from passerby import Outcome, StoreError
from passerby.services.guard import privacy_guard
from passerby.services.storage.catalogue import Filters, derive_source_id
from passerby.services.storage.job_table import IndexJobTable
from passerby.services.storage.store import Store
from passerby.services.storage.vector_indexes import faiss_index
from passerby.shared.media.files import InputFile
from passerby.shared.records import Overview
from passerby.shared.requests import Origin
from scenes import populate_store


def open_store(directory, vector_index="milvus"):
    """Open a store that uses `vector_index` at any size, as a context manager."""
    return closing(Store(directory, create=True, vector_index=vector_index, exact_scan_below=0))


@pytest.fixture
def store(tmp_path):
    with open_store(tmp_path / "store") as store:
        yield store


@pytest.fixture
def faiss_store(tmp_path):
    with open_store(tmp_path / "store", "faiss") as store:
        yield store


def read_all_bytes(store):
    return b"".join(path.read_bytes() for path in store.directory.rglob("*") if path.is_file())


def get_last_indexed_row(store):
    return store._indexes.get_configured_index().get_last_indexed_row(0)


def test_a_search_combines_milvus_with_a_scan_of_newer_rows(store):
    old_vectors, _ = populate_store(store, "old", 300)
    store.update_index()
    new_vectors, _ = populate_store(store, "new", 20)
    store.database.fetch_rows("DELETE FROM vectors WHERE row <= 300")  # so that only Milvus can return them
    assert 8 in store.find_nearest_rows(old_vectors[[7]], 3, Filters())
    assert 305 in store.find_nearest_rows(new_vectors[[4]], 3, Filters())


def test_a_second_reader_gets_the_same_result_while_milvus_lite_is_locked(store):
    vectors, _ = populate_store(store, "a", 50)
    store.update_index()
    store.find_nearest_rows(vectors[[0]], 1, Filters())  # locks Milvus Lite
    with open_store(store.directory) as second_store:
        assert second_store.find_nearest_rows(vectors[[7]], 1, Filters()) == [8]
        assert store.find_nearest_rows(vectors[[7]], 1, Filters()) == [8]


def test_a_damaged_milvus_index_loses_no_hit_and_is_rebuilt(store):
    vectors, _ = populate_store(store, "a", 50)
    store.update_index()
    store.close()
    for path in (store.directory / "milvus").rglob("*.json"):
        path.write_text("{")
    with open_store(store.directory) as reopened_store:
        assert reopened_store.find_nearest_rows(vectors[[7]], 1, Filters()) == [8]
        reopened_store.update_index()
        reopened_store.database.fetch_rows("DELETE FROM vectors")
        assert reopened_store.find_nearest_rows(vectors[[7]], 1, Filters()) == [8]


def test_forget_erases_every_byte_of_a_source_while_another_reader_is_open(store):
    secret_vectors, jpeg = populate_store(store, "secret", 200)
    kept_vectors, _ = populate_store(store, "other", 200)
    store.update_index()
    store.find_nearest_rows(kept_vectors[[3]], 1, Filters())  # locks Milvus Lite
    secret_fragments = [jpeg[-200:], b"secret", *(vector[:8].tobytes() for vector in secret_vectors[::20])]
    assert all(fragment in read_all_bytes(store) for fragment in secret_fragments)
    with open_store(store.directory) as second_store:
        second_store.forget_sources([derive_source_id("secret")], lambda: None)
    assert store.find_nearest_rows(kept_vectors[[3]], 1, Filters()) == [204]
    store.close()
    assert not any(fragment in read_all_bytes(store) for fragment in secret_fragments)


def test_an_unfinished_source_is_in_no_result_and_the_next_writer_deletes_it(store):
    vectors, _ = populate_store(store, "killed", 5, finish=False)
    assert store.database.fetch_value("SELECT count(*) FROM thumbnails") == 5
    assert store.catalogue.list_sightings(Filters()) == store.catalogue.list_sources() == []
    assert store.find_nearest_rows(vectors, 5, Filters()) == []
    with store.acquire_writer_lock():
        assert store.database.fetch_value("SELECT count(*) FROM thumbnails") == 0


def test_the_catalogue_rejects_a_view_that_the_guard_did_not_clear(store):
    sighting = privacy_guard.ClearedSighting("car", 0, 1, [object()])
    with pytest.raises(TypeError, match="guard"):
        store.catalogue.add_sightings("a", [sighting], np.zeros((1, 32)))


def test_a_second_writer_fails_immediately(store):
    with (
        open_store(store.directory) as second_store,
        store.acquire_writer_lock(),
        pytest.raises(StoreError, match="another command"),
        second_store.acquire_writer_lock(),
    ):
        pass


def test_only_its_owner_can_read_a_store(store):
    populate_store(store, "a", 3)
    store.update_index()
    assert not any(path.stat().st_mode & 0o077 for path in [store.directory, *store.directory.iterdir()])


def test_a_newer_format_is_refused(store):
    store.database.fetch_rows("PRAGMA user_version = 99")
    with pytest.raises(StoreError, match="format 99"):
        Store(store.directory, create=True)


def test_the_database_of_another_program_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "catalogue.sqlite")) as connection:
        connection.execute("CREATE TABLE foreign_table (x)")
    with pytest.raises(StoreError, match="not a passerby store"):
        Store(tmp_path, create=True)


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE log SET entry = replace(entry, 'ann', 'bob') WHERE number = 2",
        "DELETE FROM log WHERE number = 2",
        "DELETE FROM log WHERE number = 3",
        "DELETE FROM log",
    ],
)
def test_any_change_to_the_log_is_detected(store, statement):
    for _ in range(3):
        store.log.append_entry("ann", "search", "", {"text": "van"}, "answered")
    assert store.log.verify_chain() == store.log.list_entries()[-1].hash
    store.database.fetch_rows(statement)
    with pytest.raises(StoreError, match="was changed"):
        store.log.verify_chain()


def test_an_anchor_detects_a_replaced_log(store):
    store.log.append_entry("ann", "search", "", {}, "answered")
    anchor = store.log.verify_chain()
    store.database.fetch_rows("DELETE FROM log")
    store.database.fetch_rows("DELETE FROM sqlite_sequence")
    store.log.append_entry("bob", "search", "", {}, "answered")
    with pytest.raises(StoreError, match="no entry has the hash"):
        store.log.verify_chain(anchor)


def test_the_index_does_not_skip_the_rows_of_an_unfinished_source(store):
    slow_vectors, _ = populate_store(store, "slow", 5, finish=False)
    populate_store(store, "fast", 5)
    store.update_index()
    store.catalogue.finish_source(derive_source_id("slow"), 1, 0, "")
    assert store.find_nearest_rows(slow_vectors[[2]], 1, Filters())[-1] == 3


def test_faiss_filters_by_time_survives_a_damaged_shard_and_is_erased(faiss_store):
    early_vectors, _ = populate_store(faiss_store, "early", 600)
    populate_store(faiss_store, "late", 600)
    for name, year in (("early", 2020), ("late", 2024)):
        faiss_store.catalogue.amend_source(derive_source_id(name), recorded_at=datetime(year, 1, 1))
    faiss_store.update_index()
    (shard_path,) = faiss_store.directory.glob("codes/*/*.npz")
    midpoint = datetime(2022, 1, 1)
    for is_damaged in (False, True):
        if is_damaged:
            shard_path.write_bytes(b"damaged")
        with open_store(faiss_store.directory, "faiss") as reader:
            assert 8 in reader.find_nearest_rows(early_vectors[[7]], 9, Filters(before=midpoint))
            assert min(reader.find_nearest_rows(early_vectors[[7]], 9, Filters(after=midpoint))) > 600
        assert shard_path.exists() != is_damaged
    faiss_store.update_index()
    assert shard_path.exists()
    faiss_store.forget_sources([derive_source_id("early"), derive_source_id("late")], lambda: None)
    assert not (faiss_store.directory / "codes").exists()


def test_faiss_retrains_on_dissimilar_new_rows_and_filters_interleaved_sources(faiss_store):
    populate_store(faiss_store, "uniform", 600)
    faiss_store.database.fetch_rows("UPDATE vectors SET vector = (SELECT vector FROM vectors LIMIT 1)")
    faiss_store.update_index()
    vectors, _ = populate_store(faiss_store, "varied", 600)
    faiss_store.database.fetch_rows(
        "UPDATE sightings SET source = ?, label = 'Van' WHERE rowid > 600 AND rowid % 3 = 0",
        [derive_source_id("uniform")],
    )
    faiss_store.update_index()
    assert get_last_indexed_row(faiss_store) == 1200
    for index in range(0, 600, 20):
        assert 601 + index in faiss_store.find_nearest_rows(vectors[[index]], 3, Filters())
    query = vectors[[0]]
    van_rows = set(range(603, 1201, 3))
    varied_rows = set(range(601, 1201)) - van_rows
    assert set(faiss_store.find_nearest_rows(query, 900, Filters(label="van"))) == van_rows
    assert set(faiss_store.find_nearest_rows(query, 900, Filters(camera="camera-varied"))) == varied_rows
    assert faiss_store.find_nearest_rows(query, 9, Filters(camera="camera-varied", label="van")) == []
    assert faiss_store.find_nearest_rows(query, 9, Filters(source="/missing")) == []


def test_an_early_format_2_shard_without_pca_is_searched_and_extended(faiss_store):
    early_vectors, _ = populate_store(faiss_store, "early", 600)
    faiss_store.update_index()
    (shard_path,) = faiss_store.directory.glob("codes/*/*.npz")
    index = faiss.IndexPQFastScan(32, 32, 4, faiss.METRIC_INNER_PRODUCT)
    index.train(early_vectors)
    index.add(early_vectors)
    np.savez(shard_path, **dict(np.load(shard_path)) | {"index": faiss.serialize_index(index)})
    assert 8 in faiss_store.find_nearest_rows(early_vectors[[7]], 3, Filters(label="car"))
    late_vectors, _ = populate_store(faiss_store, "late", 600)
    faiss_store.update_index()
    queries = np.stack([early_vectors[7], late_vectors[7]])
    assert {8, 608} <= set(faiss_store.find_nearest_rows(queries, 3, Filters()))


def test_a_missing_shard_hides_no_row_and_is_rebuilt(faiss_store, monkeypatch):
    monkeypatch.setattr(faiss_index, "ROWS_PER_SHARD", 500)
    vectors_by_source = {}
    for name in "abc":
        vectors_by_source[name], _ = populate_store(faiss_store, name, 600)
        faiss_store.update_index()
    sorted(faiss_store.directory.glob("codes/*/*.npz"))[1].unlink()
    for _ in range(2):
        assert 608 in faiss_store.find_nearest_rows(vectors_by_source["b"][[7]], 9, Filters())
        faiss_store.update_index()
    assert get_last_indexed_row(faiss_store) == 1800


def test_a_faiss_time_filter_follows_a_clock_correction_from_any_connection(faiss_store):
    vectors, _ = populate_store(faiss_store, "a", 600)
    faiss_store.catalogue.amend_source(derive_source_id("a"), recorded_at=datetime(2020, 1, 1))
    faiss_store.update_index()
    with open_store(faiss_store.directory, "faiss") as second_store:
        for writer, days in ((faiss_store, 0), (faiss_store, 9), (second_store, 0), (second_store, 9)):
            writer.catalogue.set_clock("camera-a", days * 86_400)
            rows = faiss_store.find_nearest_rows(vectors[[7]], 9, Filters(after=datetime(2020, 1, 5)))
            assert (8 in rows) == bool(days)


def test_faiss_matches_sources_by_id_and_by_a_path_added_later(faiss_store):
    vectors, _ = populate_store(faiss_store, "a", 600)
    faiss_store.update_index()
    source_id = derive_source_id("a")
    query = vectors[[7]]
    assert faiss_store.find_nearest_rows(query, 3, Filters(source="/copies")) == []
    assert 8 in faiss_store.find_nearest_rows(query, 3, Filters(source="/copies", source_ids=(source_id,)))
    faiss_store.database.fetch_rows("INSERT INTO source_paths VALUES (?, ?)", [b"/copies/a.mp4", source_id])
    assert 8 in faiss_store.find_nearest_rows(query, 3, Filters(source="/copies"))


def test_forget_erases_the_file_name_from_jobs_that_failed_on_it(store):
    table = IndexJobTable(store.database)
    path = Path("/footage/secret.mp4")
    (task,) = table.list_pending_tasks(table.add_job([InputFile(path)], Origin()))
    table.finish_task(task, Outcome(str(path), "failed", "it was still being copied"))
    populate_store(store, "secret", 1)
    assert b"secret" in read_all_bytes(store)
    store.forget_sources([derive_source_id("secret")], lambda: None)
    assert b"secret" not in read_all_bytes(store)


def test_jobs_are_listed_oldest_first_and_count_their_finished_files(store, tmp_path):
    table = IndexJobTable(store.database)
    input_files = [InputFile(tmp_path / name) for name in "abcd"]
    job_ids = [table.add_job(input_files, Origin()) for _ in range(8)]
    assert table.list_job_ids("", 3) + table.list_job_ids(job_ids[2], 9) == job_ids
    for finished_count, task in enumerate([*table.list_pending_tasks(job_ids[1]), None]):
        job = table.get_job(job_ids[1], {})
        assert (job.files, job.files_finished, job.done) == (4, finished_count, finished_count / 4)
        if task:
            table.finish_task(task, Outcome("", "failed"))
    assert job.state == "done"
    assert len(table.list_pending_tasks()) == 28


def test_the_overview_excludes_an_unfinished_source(store):
    populate_store(store, "a", 3)
    populate_store(store, "b", 5, finish=False)
    assert store.catalogue.get_overview() == Overview(1, 3, 0, ("camera-a",), ("car",), 1)
