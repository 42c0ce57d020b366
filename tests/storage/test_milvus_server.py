"""A store's collections on a Milvus server, for which Milvus Lite's gRPC server stands in."""

import shutil
import socket
from contextlib import closing

import pytest
from pymilvus import MilvusClient

from passerby import StoreError
from passerby.services.storage.catalogue import Filters, derive_source_id
from passerby.services.storage.erasure import IncompleteErasureError
from passerby.services.storage.store import Store
from scenes import populate_store


@pytest.fixture
def unreachable_uri():
    """A loopback port that this test owns and that refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


def open_store(directory, milvus_uri=None):
    """Open a store that uses Milvus at any size, as a context manager."""
    return closing(Store(directory, True, milvus_uri, vector_index="milvus", exact_scan_below=0))


def get_server_rows(server_uri):
    """Return the sorted row numbers of each collection, by name."""
    with closing(MilvusClient(server_uri)) as client:
        return {
            name: sorted(row["row"] for row in client.query(name, "row > 0", ["row"]))
            for name in client.list_collections()
        }


def create_store(directory, server_uri):
    """Index the sources "a" (rows 1 and 2) and "b" (rows 3 and 4), and return the vectors of "a"."""
    with open_store(directory, milvus_uri=server_uri) as store, store.acquire_writer_lock():
        vectors, _ = populate_store(store, "a", 2)
        populate_store(store, "b", 2)
        store.update_index()
    return vectors


def forget_source(directory, name):
    with open_store(directory) as store:
        store.forget_sources([derive_source_id(name)], lambda: None)


def write_released_binding(directory, server_uri):
    """Write what a released version stored when it was first given `server_uri`."""
    with open_store(directory) as store:
        settings = {"milvus_uri": server_uri, "milvus_collection": "passerby_0123456789abcdef"}
        for key, value in (settings | {"generation": 1, "erase": True}).items():
            store.database.set_setting(key, value)


def test_a_store_remembers_its_server_and_erases_vectors_there(server_uri, unreachable_uri, tmp_path):
    with open_store(tmp_path / "store", milvus_uri=server_uri) as store:
        populate_store(store, "forgotten", 30)
        kept_vectors, _ = populate_store(store, "kept", 20)
        store.update_index()
    with open_store(tmp_path / "store") as store, closing(MilvusClient(server_uri)) as client:
        store.forget_sources([derive_source_id("forgotten")], lambda: None)
        (collection,) = client.list_collections()
        assert {row["row"] for row in client.query(collection, "row > 0", ["row"])} == set(range(31, 51))
        store.database.fetch_rows("DELETE FROM vectors")  # so that only the server can return them
        assert store.find_nearest_rows(kept_vectors[[4]], 1, Filters()) == [35]
    with pytest.raises(StoreError, match="not at"):
        Store(tmp_path / "store", create=False, milvus_uri=unreachable_uri)


def test_a_mistyped_uri_is_refused_and_not_stored(unreachable_uri, tmp_path):
    create_store(tmp_path / "store", None)
    with pytest.raises(StoreError, match=f"milvus_uri='{unreachable_uri}'"):
        Store(tmp_path / "store", create=False, milvus_uri=unreachable_uri)
    forget_source(tmp_path / "store", "a")
    assert list((tmp_path / "store" / "milvus").rglob("*.parquet"))


@pytest.mark.parametrize("use_server", [True, False])
def test_a_store_with_a_mistyped_uri_from_a_released_version_recovers(
    use_server, server_uri, unreachable_uri, tmp_path
):
    write_released_binding(tmp_path / "store", unreachable_uri)
    vectors = create_store(tmp_path / "store", None)
    with open_store(tmp_path / "store") as store:
        assert store.find_nearest_rows(vectors[[1]], 1, Filters()) == [2]
    Store(tmp_path / "store", create=False, milvus_uri=server_uri if use_server else "").close()
    forget_source(tmp_path / "store", "a")
    assert list(get_server_rows(server_uri).values()) == ([[3, 4]] if use_server else [])


def test_forget_reports_an_unavailable_server_and_the_next_writer_drops(server_uri, tmp_path, monkeypatch):
    create_store(tmp_path / "store", server_uri)
    with monkeypatch.context() as patch:
        patch.delattr(MilvusClient, "drop_collection")
        with pytest.raises(IncompleteErasureError, match=server_uri):
            forget_source(tmp_path / "store", "a")
    assert b"camera-a" not in (tmp_path / "store" / "catalogue.sqlite").read_bytes()
    assert [1, 2, 3, 4] in get_server_rows(server_uri).values()
    with open_store(tmp_path / "store") as store, store.acquire_writer_lock():
        assert list(get_server_rows(server_uri).values()) == [[3, 4]]


def test_a_copy_uses_its_own_collection_and_drops_the_originals_only_after_its_deletion(server_uri, tmp_path):
    create_store(tmp_path / "original", server_uri)
    original_rows = get_server_rows(server_uri)
    shutil.copytree(tmp_path / "original", tmp_path / "copy")
    forget_source(tmp_path / "copy", "a")
    assert original_rows.items() < get_server_rows(server_uri).items()
    forget_source(tmp_path / "original", "b")
    assert sorted(get_server_rows(server_uri).values()) == [[1, 2], [3, 4]]
    shutil.rmtree(tmp_path / "original")
    forget_source(tmp_path / "copy", "b")
    assert get_server_rows(server_uri) == {}


@pytest.mark.parametrize("across_file_systems", [False, True])
def test_a_moved_store_leaves_no_collection_behind(across_file_systems, server_uri, tmp_path):
    create_store(tmp_path / "old", server_uri)
    if across_file_systems:
        shutil.copytree(tmp_path / "old", tmp_path / "new")
        shutil.rmtree(tmp_path / "old")
    else:
        (tmp_path / "old").rename(tmp_path / "new")
    forget_source(tmp_path / "new", "a")
    assert list(get_server_rows(server_uri).values()) == [[3, 4]]


def test_the_collection_of_a_released_store_is_dropped(server_uri, tmp_path):
    write_released_binding(tmp_path / "store", server_uri)
    with closing(MilvusClient(server_uri)) as client:
        for name in ("passerby_0123456789abcdef", "passerby_of_another_store"):
            client.create_collection(name, dimension=32)
        forget_source(tmp_path / "store", "a")
        assert client.list_collections() == ["passerby_of_another_store"]


def test_returning_to_milvus_lite_drops_the_collection(server_uri, tmp_path):
    create_store(tmp_path / "store", server_uri)
    assert get_server_rows(server_uri)
    with (
        open_store(tmp_path / "store", milvus_uri="") as store,
        store.acquire_writer_lock(),
    ):
        assert get_server_rows(server_uri) == {}


def test_a_collection_that_was_dropped_externally_hides_no_row(server_uri, tmp_path):
    vectors = create_store(tmp_path / "store", server_uri)
    with closing(MilvusClient(server_uri)) as client:
        client.drop_collection(*client.list_collections())
    with open_store(tmp_path / "store") as store:
        populate_store(store, "c", 2)
        store.update_index()
        assert store.find_nearest_rows(vectors[[1]], 1, Filters()) == [2]
