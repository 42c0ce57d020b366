"""Where a store may be created, and which files in its directory passerby may delete."""

import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import milvus_lite
import psutil
import pytest

from passerby import StoreError
from passerby.services.storage.catalogue import Filters, derive_source_id
from passerby.services.storage.integrity import check_store
from passerby.services.storage.store import Store
from scenes import populate_store

USER_FILES = [
    "codes/notes.txt",
    "codes/0/1.npz",
    "codes/1/2024-03.npz",
    "codes/2/qr.png",
    "milvus/docker-compose.yml",
    "milvus/0/notes.txt",
    "milvus/0/collections/views/wallpaper.jpg",
    "milvus/1/covered",
    "milvus/1/LOCK",
    "milvus/2/collections/mine/schema.json",
    "passerby-uploads/holiday.mp4",
    "token",
]


def open_store(directory, vector_index="milvus"):
    """Open a store that uses `vector_index` at any size, as a context manager."""
    return closing(Store(directory, create=True, vector_index=vector_index, exact_scan_below=0))


def write_files(directory, names):
    """Create the files `names` under `directory`, and return their contents by name."""
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(f"content of {name}")
    return {name: f"content of {name}".encode() for name in names}


def read_files(directory):
    paths = [path for path in directory.rglob("*") if path.is_file()]
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def mock_mounts(monkeypatch, *mounts):
    """Replace the mount table with a local root and `mounts`, each (device, mountpoint, fstype)."""
    partitions = [
        SimpleNamespace(device=device, mountpoint=str(mountpoint), fstype=fstype, opts="rw")
        for device, mountpoint, fstype in [("/dev/sda1", "/", "ext4"), *mounts]
    ]
    monkeypatch.setattr(psutil, "disk_partitions", lambda **_: partitions)


@pytest.mark.parametrize("names", [["codes/a.txt"], ["milvus/0/a"], ["token"], [".env"]])
@pytest.mark.parametrize("path", [".", ""])
def test_a_new_store_is_refused_in_a_non_empty_directory(names, path, tmp_path, monkeypatch):
    expected = write_files(tmp_path, names)
    tmp_path.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StoreError, match=f"not empty .*{names[0].split('/')[0]}"):
        Store(Path(path), create=True)
    assert read_files(tmp_path) == expected
    assert tmp_path.stat().st_mode & 0o777 == 0o755


@pytest.mark.parametrize("create", [True, False])
def test_an_empty_catalogue_file_does_not_make_a_non_empty_directory_a_store(create, tmp_path):
    (tmp_path / "catalogue.sqlite").touch()
    write_files(tmp_path, ["notes.txt"])
    with pytest.raises(StoreError, match=r"not empty|no store"):
        Store(tmp_path, create=create)


def test_system_metadata_and_an_interrupted_creation_count_as_empty(tmp_path):
    expected = write_files(tmp_path, [".DS_Store", "lost+found/1", "Thumbs.db", ".gitkeep"])
    for name in ("catalogue.sqlite", "catalogue.sqlite-journal", ".writer.lock"):
        (tmp_path / name).touch()
    with closing(Store(tmp_path, create=True)) as store:
        populate_store(store, "a", 2)
        assert len(store.catalogue.list_sources()) == 1
    assert expected.items() <= read_files(tmp_path).items()


def test_concurrent_creators_all_open_the_same_store(tmp_path):
    barrier = threading.Barrier(4)

    def create_and_log(directory):
        barrier.wait(timeout=60)
        with closing(Store(directory, create=True)) as store:
            (directory / "token").touch()
            store.log.append_entry("ann", "search", "", {}, "answered")

    for attempt in range(10):
        directory = tmp_path / str(attempt)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(create_and_log, [directory] * 4))
        with closing(Store(directory, create=False)) as store:
            assert len(store.log.list_entries()) == 4


def test_creation_waits_for_a_lock_on_the_empty_catalogue(tmp_path):
    other = sqlite3.connect(tmp_path / "catalogue.sqlite", isolation_level=None, check_same_thread=False)
    other.execute("BEGIN IMMEDIATE")
    threading.Timer(0.3, other.close).start()
    with closing(Store(tmp_path, create=True)) as store:
        assert store.database.fetch_value("PRAGMA journal_mode") == "wal"


@pytest.mark.parametrize("vector_index", ["faiss", "milvus"])
@pytest.mark.parametrize("names", [USER_FILES, ["codes", "milvus"]], ids=["directories", "files"])
def test_user_files_survive_and_the_index_works_and_is_erased(vector_index, names, tmp_path):
    Store(tmp_path, create=True).close()
    expected = write_files(tmp_path, names)
    with open_store(tmp_path, vector_index) as store:
        populate_store(store, "secret", 5)
        vectors, _ = populate_store(store, "kept", 520)
        store.update_index()
        assert check_store(store, lambda: None, lambda _: None) == []
        store.forget_sources([derive_source_id("secret")], lambda: None)
        store.database.fetch_rows("DELETE FROM vectors")  # so that only the index can return the row
        assert 13 in store.find_nearest_rows(vectors[[7]], 3, Filters())
        assert not {tmp_path / "codes", tmp_path / "milvus"} & set(store.own_paths)
        store.forget_sources([derive_source_id("kept")], lambda: None)
    remaining = read_files(tmp_path)
    remaining.pop("catalogue.sqlite")
    remaining.pop(".writer.lock", None)
    assert remaining == expected


@pytest.mark.parametrize("version", ["1", "2"])
@pytest.mark.parametrize("damaged_name", ["", "covered", "collections/views/schema.json"])
def test_a_released_index_among_user_files_is_erased(version, damaged_name, tmp_path):
    directory = shutil.copytree(Path(__file__).with_name("formats") / version, tmp_path / "store")
    expected = write_files(directory, [name for name in USER_FILES if "collections/views" not in name])
    write_files(
        directory, ["codes/0/000000000000-000000000005.npz", "codes/0/.000000000000-000000000009.npz.draft"]
    )
    if damaged_name:
        (directory / "milvus/0" / damaged_name).write_bytes(bytes(4))
    assert list(directory.rglob("*.parquet"))
    with closing(Store(directory, create=False)) as store:
        store.forget_sources([source.id for source in store.catalogue.list_sources()], lambda: None)
    remaining = read_files(directory)
    remaining.pop("catalogue.sqlite")
    remaining.pop(".writer.lock", None)
    assert remaining == expected


def test_a_foreign_milvus_lite_database_with_the_same_collection_name_survives(tmp_path):
    Store(tmp_path, create=True).close()
    with milvus_lite.MilvusLite(str(tmp_path / "milvus" / "0")) as foreign:
        fields = [
            milvus_lite.FieldSchema("id", milvus_lite.DataType.INT64, is_primary=True),
            milvus_lite.FieldSchema("embedding", milvus_lite.DataType.FLOAT_VECTOR, dim=2),
        ]
        collection = foreign.create_collection("views", milvus_lite.CollectionSchema(fields))
        collection.insert([{"id": 1, "embedding": [1.0, 0.0]}])
    expected = read_files(tmp_path / "milvus")
    with open_store(tmp_path) as store:
        populate_store(store, "a", 3)
        store.update_index()
        store.forget_sources([derive_source_id("a")], lambda: None)
    assert len(expected) > 1
    assert read_files(tmp_path / "milvus") == expected


@pytest.mark.parametrize(
    ("vector_index", "pattern"), [("faiss", "codes/0/*.npz"), ("milvus", "milvus/0/**/*.json")]
)
def test_discarding_a_damaged_index_keeps_user_files(vector_index, pattern, tmp_path):
    with open_store(tmp_path, vector_index) as store:
        vectors, _ = populate_store(store, "a", 520)
        store.update_index()
        assert list(tmp_path.glob(pattern))
        for path in list(tmp_path.glob(pattern)):
            path.write_text("{")
        expected = write_files(tmp_path, ["codes/0/notes.txt", "milvus/0/notes.txt"])
        assert store.find_nearest_rows(vectors[[7]], 1, Filters()) == [8]
    assert not list(tmp_path.glob(pattern))
    assert expected.items() <= read_files(tmp_path).items()


def test_a_symlinked_index_root_is_not_written_through(tmp_path):
    Store(tmp_path / "store", create=True).close()
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "store" / "milvus").symlink_to(tmp_path / "elsewhere")
    with open_store(tmp_path / "store") as store:
        populate_store(store, "a", 3)
        store.update_index()
    assert list((tmp_path / "store").rglob("*.parquet"))
    assert not list((tmp_path / "elsewhere").iterdir())


@pytest.mark.parametrize(
    ("device", "fstype"),
    [
        ("nas:/export", "nfs4"),
        ("//nas/share", "cifs"),
        ("//ann@nas/share", "smbfs"),
        ("ann@host:/data", "fuse.sshfs"),
        ("ann@host:/data", "macfuse"),
        ("https://host/dav", "fuse"),
        ("bucket", "fuse.gcsfuse"),
    ],
)
def test_a_network_file_system_is_refused_before_anything_is_written(device, fstype, tmp_path, monkeypatch):
    mountpoint = tmp_path / "share"
    Store(mountpoint / "old", create=True).close()
    (tmp_path / "link").symlink_to(mountpoint)
    expected = read_files(mountpoint)
    mock_mounts(monkeypatch, ("systemd-1", mountpoint, "autofs"), (device, mountpoint, fstype))
    with pytest.raises(StoreError, match=rf"network file system \({fstype}\).*copy the directory to a local"):
        Store(mountpoint / "old", create=False)
    with pytest.raises(StoreError, match="network file system"):
        Store(tmp_path / "link" / "new", create=True)
    assert read_files(mountpoint) == expected
    assert not (mountpoint / "new").exists()


@pytest.mark.parametrize(("name", "fstype"), [("share/disk", "fuseblk"), ("share-2", "xfs")])
def test_a_local_mount_inside_or_beside_a_network_mount_is_accepted(name, fstype, tmp_path, monkeypatch):
    mock_mounts(
        monkeypatch, ("nas:/export", tmp_path / "share", "nfs"), ("/dev/sdb", tmp_path / name, fstype)
    )
    Store(tmp_path / name / "store", create=True).close()
    assert (tmp_path / name / "store" / "catalogue.sqlite").exists()
