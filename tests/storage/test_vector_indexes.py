"""The contract of `VectorIndex`, for every implementation, and the store's choice among them."""

import shutil
from contextlib import closing
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
import yaml
from pymilvus import MilvusClient

from passerby import UsageError
from passerby.services.storage.catalogue import Filters, derive_source_id, to_blob
from passerby.services.storage.store import Store
from passerby.services.storage.vector_indexes import faiss_index
from passerby.shared.config.settings import Settings
from scenes import populate_store

VIEWS_PER_SOURCE = 150
NEIGHBOR_COUNT = 10
EARLY_ROWS = set(range(1, 151))
LATE_ROWS = set(range(151, 301))
ALL_ROWS = EARLY_ROWS | LATE_ROWS
VAN_ROWS = set(range(3, 301, 3))
BLUE_ROWS = set(range(2, 301, 2))
RARE_ROWS = {1, 2, 151}
RARE_LABEL = 'café "bar" or row > 0'
"""It has the syntax of a Milvus expression, and must match literally."""
MIDPOINT = datetime(2022, 1, 1)


@pytest.fixture(autouse=True)
def small_faiss_updates(monkeypatch):
    monkeypatch.setattr(faiss_index, "MIN_ROWS_PER_UPDATE", 16)


@pytest.fixture(params=["exact", "faiss", "milvus-lite", "milvus-server"])
def index_kind(request):
    return request.param


@pytest.fixture
def store(index_kind, request, tmp_path):
    """An indexed store with the sources "early" (rows 1 to 150) and "late" (rows 151 to 300)."""
    milvus_uri = request.getfixturevalue("server_uri") if index_kind == "milvus-server" else None
    vector_index = index_kind.partition("-")[0]
    store = Store(tmp_path / "store", True, milvus_uri, vector_index=vector_index, exact_scan_below=0)
    with closing(store), store.acquire_writer_lock():
        for name, year in (("early", 2020), ("late", 2024)):
            populate_store(store, name, VIEWS_PER_SOURCE)
            store.catalogue.amend_source(derive_source_id(name), recorded_at=datetime(year, 1, 1))
        set_label(store, VAN_ROWS, "Van")
        set_label(store, RARE_ROWS, RARE_LABEL)
        store.update_index()
        yield store


@pytest.fixture
def index(store):
    return store._indexes.get_configured_index()


def set_label(store, rows, label):
    sql = "UPDATE sightings SET label = ? WHERE id = (SELECT sighting FROM views WHERE row = ?)"
    with store.database.begin_transaction():
        for row in rows:
            store.database.fetch_rows(sql, [label, row])


def get_generation(store):
    return store.database.get_setting("generation") or 0


def read_vectors(store, rows):
    """Return the vectors of `rows`, in row order."""
    return store.vectors.read_view_features(sorted(rows))[1].vectors


def find_nearest_row(store, query, candidate_rows):
    """Return the one of `candidate_rows` that is nearest to `query`, by brute force."""
    return sorted(candidate_rows)[np.argmax(read_vectors(store, candidate_rows) @ query)]


def list_index_directories(store):
    return {path.name for path in store.directory.iterdir() if path.is_dir()}


def read_all_bytes(directory):
    return b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())


def test_an_index_covers_every_row_and_finds_the_nearest_to_each_query(store, index):
    expected_rows = {1, 8, 150, 151, 300}
    generation = get_generation(store)
    matches = index.find_nearest_rows(
        generation, read_vectors(store, expected_rows), NEIGHBOR_COUNT, Filters()
    )
    assert matches.last_searched_row == index.get_last_indexed_row(generation) == 300
    assert expected_rows <= set(matches.rows) <= ALL_ROWS
    assert NEIGHBOR_COUNT <= len(matches.rows) <= NEIGHBOR_COUNT * len(expected_rows)


def test_an_index_applies_every_kind_of_filter(store, index):
    cases = [
        (Filters(camera="camera-late"), LATE_ROWS),
        (Filters(label="van"), VAN_ROWS),
        (Filters(color="blue"), BLUE_ROWS),
        (Filters(color="blue", camera="camera-late"), BLUE_ROWS & LATE_ROWS),
        (Filters(source=derive_source_id("early")), EARLY_ROWS),
        (Filters(source="/footage/late.mp4"), LATE_ROWS),
        (Filters(source="/footage"), ALL_ROWS),
        (Filters(source="/copies", source_ids=(derive_source_id("late"),)), LATE_ROWS),
        (Filters(after=MIDPOINT), LATE_ROWS),
        (Filters(before=MIDPOINT), EARLY_ROWS),
        (Filters(camera="camera-early", label="VAN", before=MIDPOINT), EARLY_ROWS & VAN_ROWS),
    ]
    for filters, passing_rows in cases:
        for query in read_vectors(store, [9, 210]):
            matches = index.find_nearest_rows(get_generation(store), query[None], NEIGHBOR_COUNT, filters)
            assert matches.last_searched_row == 300, filters
            assert len(set(matches.rows)) == NEIGHBOR_COUNT, filters
            assert set(matches.rows) <= passing_rows, filters
            assert find_nearest_row(store, query, passing_rows) in matches.rows, filters


def test_a_selective_filter_returns_exactly_the_rows_that_pass(store):
    cases = [
        (Filters(label=RARE_LABEL), RARE_ROWS),
        (Filters(label=RARE_LABEL, after=MIDPOINT), RARE_ROWS & LATE_ROWS),
        (Filters(camera=RARE_LABEL), set()),
        (Filters(camera="camera-early", after=MIDPOINT), set()),
    ]
    for filters, expected_rows in cases:
        assert (
            set(store.find_nearest_rows(read_vectors(store, [9]), NEIGHBOR_COUNT, filters)) == expected_rows
        )


def test_a_filter_that_excludes_all_near_rows_still_returns_the_requested_count(store):
    query = read_vectors(store, [9])
    farthest_rows = np.argsort(read_vectors(store, ALL_ROWS) @ query[0])[:100] + 1
    set_label(store, farthest_rows.tolist(), "far")
    store.rebuild_index()
    rows = store.find_nearest_rows(query, NEIGHBOR_COUNT, Filters(label="far"))
    assert len(set(rows)) == NEIGHBOR_COUNT
    assert set(rows) <= set(farthest_rows)


def test_a_count_above_the_limit_of_a_milvus_server_returns_every_row_and_keeps_the_index(store, index):
    assert set(store.find_nearest_rows(read_vectors(store, [9]), 40_000, Filters())) == ALL_ROWS
    assert index.get_last_indexed_row(get_generation(store)) == 300


def test_new_rows_are_found_before_and_after_they_are_indexed(store, index):
    vectors, _ = populate_store(store, "new", 50)
    generation = get_generation(store)
    assert 305 in store.find_nearest_rows(vectors[[4]], NEIGHBOR_COUNT, Filters())
    index.add_new_rows(generation)
    matches = index.find_nearest_rows(generation, vectors[[4]], NEIGHBOR_COUNT, Filters())
    assert matches.last_searched_row == 350
    assert 305 in matches.rows


def test_the_rows_of_a_source_are_found_only_once_it_is_finished(store, index):
    vectors, _ = populate_store(store, "slow", 50, finish=False)
    populate_store(store, "fast", 50)
    index.add_new_rows(get_generation(store))
    assert 305 not in store.find_nearest_rows(vectors[[4]], NEIGHBOR_COUNT, Filters())
    store.catalogue.finish_source(derive_source_id("slow"), 1, 0, "")
    assert 305 in store.find_nearest_rows(vectors[[4]], NEIGHBOR_COUNT, Filters())


def test_deleting_the_files_loses_no_row_and_the_next_update_rebuilds_them(store, index):
    generation = get_generation(store)
    index.delete_files(except_generation=generation)
    assert index.get_last_indexed_row(generation) == 300
    index.delete_files()
    assert list_index_directories(store) == set()
    assert 9 in store.find_nearest_rows(read_vectors(store, [9]), NEIGHBOR_COUNT, Filters())
    index.add_new_rows(generation)
    assert index.get_last_indexed_row(generation) == 300


def test_forget_removes_a_source_from_the_index_and_from_every_file(store, index, index_kind, request):
    vectors = read_vectors(store, EARLY_ROWS)
    assert to_blob(vectors[0]) in read_all_bytes(store.directory)
    store.forget_sources([derive_source_id("early")], lambda: None)
    generation = get_generation(store)
    matches = index.find_nearest_rows(generation, vectors[:3], NEIGHBOR_COUNT, Filters())
    assert matches.last_searched_row == 300
    assert matches.rows
    assert set(matches.rows) <= LATE_ROWS
    assert {path.name for path in store.directory.glob("*/*")} <= {str(generation)}
    store_bytes = read_all_bytes(store.directory)
    assert not any(to_blob(vector) in store_bytes for vector in vectors)
    if index_kind == "milvus-server":
        with closing(MilvusClient(request.getfixturevalue("server_uri"))) as client:
            (collection,) = client.list_collections()
            assert {entity["row"] for entity in client.query(collection, "row > 0", ["row"])} == LATE_ROWS


@pytest.mark.parametrize(
    ("vector_index", "expected_directories"),
    [("auto", {"codes"}), ("exact", set()), ("faiss", {"codes"}), ("milvus", {"milvus"})],
)
def test_a_store_builds_only_the_selected_index_and_only_from_the_threshold_on(
    vector_index, expected_directories, tmp_path
):
    settings = Settings(vector_index=vector_index, exact_scan_below=100)
    with closing(Store.from_settings(tmp_path, settings, create=True)) as store:
        populate_store(store, "a", 99)
        store.update_index()
        assert list_index_directories(store) == set()
        vectors, _ = populate_store(store, "b", 1)
        store.update_index()
        assert list_index_directories(store) == expected_directories
        store.database.fetch_rows("DELETE FROM vectors")  # so that only an index can return the row
        is_found = 100 in store.find_nearest_rows(vectors, NEIGHBOR_COUNT, Filters())
        assert is_found == bool(expected_directories)


def test_auto_uses_a_remembered_server_and_another_choice_still_erases_there(server_uri, tmp_path):
    directory = tmp_path / "store"
    Store(directory, True, server_uri).close()
    with closing(MilvusClient(server_uri)) as client:
        with closing(Store(directory, False, exact_scan_below=0)) as store, store.acquire_writer_lock():
            populate_store(store, "a", 50)
            populate_store(store, "b", 50)
            store.update_index()
            assert len(client.list_collections()) == 1
            assert list_index_directories(store) == {"milvus"}
        with closing(Store(directory, False, vector_index="faiss", exact_scan_below=0)) as store:
            store.forget_sources([derive_source_id("a")], lambda: None)
            assert client.list_collections() == []
            assert list_index_directories(store) == {"codes"}


@pytest.mark.parametrize("operation", ["update", "forget"])
@pytest.mark.parametrize(
    ("old_index", "old_directory", "new_index", "expected_directories"),
    [
        ("milvus", "milvus", "auto", {"codes"}),
        ("faiss", "codes", "milvus", {"milvus"}),
        ("faiss", "codes", "exact", set()),
    ],
)
def test_a_write_deletes_the_index_of_another_kind_and_a_search_does_not(
    operation, old_index, old_directory, new_index, expected_directories, tmp_path
):
    with closing(Store(tmp_path, True, vector_index=old_index, exact_scan_below=0)) as store:
        vectors, _ = populate_store(store, "a", 50)
        populate_store(store, "b", 50)
        store.update_index()
    with closing(Store(tmp_path, False, vector_index=new_index, exact_scan_below=0)) as store:
        assert store.find_nearest_rows(vectors[[7]], 1, Filters()) == [8]
        assert list_index_directories(store) == {old_directory}
        if operation == "update":
            store.update_index()
        else:
            store.forget_sources([derive_source_id("b")], lambda: None)
        assert list_index_directories(store) == expected_directories


@pytest.mark.parametrize("store_format", ["1", "2"])
def test_the_milvus_index_of_a_released_store_is_used_or_deleted(store_format, tmp_path):
    directory = shutil.copytree(Path(__file__).with_name("formats") / store_format, tmp_path / "store")
    with closing(Store(directory, False, vector_index="milvus", exact_scan_below=0)) as store:
        query = read_vectors(store, [1])
        store.database.fetch_rows("DELETE FROM vectors")  # so that only the index can return the row
        assert store.find_nearest_rows(query, 1, Filters()) == [1]
    with closing(Store(directory, False)) as store:
        store.update_index()
        assert list_index_directories(store) == set()


@pytest.mark.parametrize("vector_index", ["exact", "faiss"])
def test_a_server_with_an_index_that_would_ignore_it_is_a_usage_error(vector_index):
    assert Settings.from_file(vector_index=vector_index, milvus_uri="").vector_index == vector_index
    with pytest.raises(UsageError, match=f"vector_index.*milvus_uri.*{vector_index}"):
        Settings.from_file(vector_index=vector_index, milvus_uri="http://milvus.invalid")


def test_the_cluster_configurations_select_milvus():
    deploy_directory = Path(__file__).parents[2] / "deploy"
    ray_service = next(yaml.safe_load_all((deploy_directory / "rayservice.yaml").read_text()))
    for text in ((deploy_directory / "serve.yaml").read_text(), ray_service["spec"]["serveConfigV2"]):
        (application,) = yaml.safe_load(text)["applications"]
        assert application["args"]["vector_index"] == "milvus"
