"""Erasure writes nothing outside the store, and its failure blocks no later write."""

import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from passerby.services.storage import database
from passerby.services.storage.catalogue import Filters, derive_source_id
from passerby.services.storage.erasure import IncompleteErasureError
from passerby.services.storage.integrity import check_store
from passerby.services.storage.store import Store
from scenes import populate_store


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path / "store", create=True, vector_index="milvus", exact_scan_below=0)) as store:
        yield store


def read_all_bytes(directory):
    return b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())


def raise_disk_full(*_):
    raise sqlite3.OperationalError("database or disk is full")


def modifies_temporary_directory(program, store_directory, temporary_directory):
    """Run the Python `program`, and return whether it created a file in `temporary_directory`.

    SQLite unlinks its temporary files at once, so only the directory's mtime shows them.
    """
    os.utime(temporary_directory, (0, 0))
    environment = os.environ | {"SQLITE_TMPDIR": str(temporary_directory)}
    subprocess.run([sys.executable, "-c", program, store_directory], env=environment, check=True)
    return temporary_directory.stat().st_mtime != 0


def test_forget_and_large_sorts_write_nothing_to_the_temporary_directory(store, tmp_path):
    populate_store(store, "secret", 100)
    populate_store(store, "kept", 100)
    # The thumbnails must exceed SQLite's page cache.
    store.database.fetch_rows("UPDATE thumbnails SET jpeg = randomblob(100000)")
    temporary_directory = tmp_path / "tmp"
    temporary_directory.mkdir()
    plain_vacuum = "import sqlite3, sys; sqlite3.connect(sys.argv[1] + '/catalogue.sqlite').execute('VACUUM')"
    assert modifies_temporary_directory(plain_vacuum, store.directory, temporary_directory)
    program = f"""
import pathlib, sys
from passerby.services.storage.store import Store
store = Store(pathlib.Path(sys.argv[1]), create=False)
store.database.fetch_rows("SELECT jpeg FROM thumbnails ORDER BY jpeg")
store.forget_sources([{derive_source_id("secret")!r}], lambda: None)
store.close()
"""
    assert not modifies_temporary_directory(program, store.directory, temporary_directory)
    assert b"secret" not in read_all_bytes(store.directory)


def test_a_failed_vacuum_is_reported_blocks_no_write_and_is_completed_later(store, monkeypatch, caplog):
    secret_vectors, _ = populate_store(store, "secret", 20)
    store.update_index()
    with monkeypatch.context() as patch:
        patch.setattr(database, "vacuum_database", raise_disk_full)
        with pytest.raises(IncompleteErasureError, match="disk is full"):
            store.forget_sources([derive_source_id("secret")], lambda: None)
        assert store.find_nearest_rows(secret_vectors[[0]], 1, Filters()) == []
        with store.acquire_writer_lock():
            vectors, _ = populate_store(store, "new", 5)
            store.update_index()
        store.finish_pending_erasure()
        assert "not yet fully erased" in caplog.text
        assert store.find_nearest_rows(vectors[[2]], 1, Filters()) == [23]
        (fault,) = check_store(store, lambda: None, lambda _: None)
        assert "disk is full" in fault.problem
        assert not fault.mended
    assert store.database.get_setting("erase")
    with store.acquire_writer_lock():
        assert not store.database.get_setting("erase")
    assert secret_vectors[0].tobytes() not in read_all_bytes(store.directory)


def test_a_vacuum_that_cannot_get_the_lock_names_the_cause(store):
    with closing(sqlite3.connect(store.database.file, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(sqlite3.OperationalError, match="VACUUM failed: database is locked"):
            database.vacuum_database(store.database.file, 0.1)


def test_forget_loses_no_log_entry_of_a_concurrent_reader(store):
    names = [f"secret{number}" for number in range(4)]
    for name in names:
        populate_store(store, name, 300)
    stopped = threading.Event()
    appended = []

    def append_entries():
        with closing(Store(store.directory, create=False)) as reader:
            while not stopped.wait(0.005):
                reader.log.append_entry("ann", "search", "", {}, "answered")
                appended.append(True)

    thread = threading.Thread(target=append_entries)
    thread.start()
    try:
        for name in names:
            store.forget_sources([derive_source_id(name)], lambda: None)
    finally:
        stopped.set()
        thread.join()
    assert len(store.log.list_entries()) == len(appended) > 0
    assert b"secret" not in read_all_bytes(store.directory)
