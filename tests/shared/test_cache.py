import sqlite3
from contextlib import closing

import pytest

from passerby.shared.errors import ModelError, UsageError
from passerby.shared.result_cache import open_job_cache


def run_job(own, kept=None, results=None, error=None):
    with open_job_cache(own, kept) as cache:
        cache.store_results(results or {})
        if error:
            raise error


def write_foreign_database(file):
    with closing(sqlite3.connect(file)) as connection:
        connection.execute("CREATE TABLE results (key, value)")


@pytest.mark.parametrize("write_file", [write_foreign_database, lambda file: file.write_bytes(b"user" * 50)])
def test_a_foreign_file_is_neither_written_nor_removed(tmp_path, write_file):
    file = tmp_path / "cache.sqlite"
    write_file(file)
    before = file.read_bytes()
    for own, kept in ((tmp_path, None), (tmp_path / "own", tmp_path)):
        with pytest.raises(UsageError, match="not a passerby cache"):
            run_job(own, kept)
    run_job(tmp_path, tmp_path / "kept")
    assert file.read_bytes() == before


def test_a_linked_directory_is_not_written_through(tmp_path):
    (tmp_path / ".cache").symlink_to(tmp_path)
    with pytest.raises(UsageError, match="--cache"):
        run_job(tmp_path / ".cache")


def test_only_a_stopped_job_with_results_leaves_its_cache(tmp_path):
    own = tmp_path / "out/.cache"
    with pytest.raises(ModelError):
        run_job(own, error=ModelError())
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(KeyboardInterrupt):
        run_job(own, results={b"key": b"value"}, error=KeyboardInterrupt())
    with pytest.raises(UsageError):
        run_job(own, error=UsageError())
    assert (own / "cache.sqlite").exists()
    run_job(own)
    assert not own.exists()


def test_a_cache_that_the_user_named_outlives_a_later_job_in_the_same_directory(tmp_path):
    run_job(tmp_path, tmp_path, {b"key": b"value"})
    run_job(tmp_path)
    assert (tmp_path / "cache.sqlite").exists()
