"""Audit jobs in process: their lifecycle, the table they share with index jobs, and their migration."""

import json
import shutil
import sqlite3
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from passerby.services.gateway.audit_directory import AuditDirectory
from passerby.services.gateway.audit_jobs import AuditJob, AuditJobs
from passerby.services.storage.job_table import AuditJobTable, IndexJobTable
from passerby.services.storage.store import Store
from passerby.shared.errors import BadInputError, NotFoundError, OverloadedError, PasserbyError, UsageError
from passerby.shared.media.files import InputFile
from passerby.shared.requests import Origin
from servers import wait_until

FORMAT_2_STORE = Path(__file__).parents[1] / "storage/formats/2"
DONE_ID = "20240101-100000-aaaaaa"
FAILED_ID = "20240101-100001-bbbbbb"
CANCELLED_ID = "20240101-100002-cccccc"
STOPPED_ID = "20240101-100003-dddddd"


class SimulatedCrash(BaseException):
    pass


def run_to_completion(request, cache_directory):
    yield {"report.html": b"page", "report.json": json.dumps(str(request.path)).encode()}


def run_until_stopped(request, cache_directory):
    cache_directory.mkdir(exist_ok=True)
    while True:
        yield "Embedding", 0.5
        time.sleep(0.01)


def run_to_failure(request, cache_directory):
    yield None
    raise BadInputError(f"{request.path} cannot be read")


@pytest.fixture
def store_directory(tmp_path):
    return shutil.copytree(FORMAT_2_STORE, tmp_path / "store")


@pytest.fixture
def audits_directory(store_directory):
    return store_directory / "passerby-audits"


@pytest.fixture
def open_jobs(audits_directory):
    """A function that opens `AuditJobs` with the given `run_audit`, as a starting server does."""
    with ExitStack() as stack:
        yield lambda run_audit: stack.enter_context(
            closing(AuditJobs(audits_directory, lambda path: "", run_audit))
        )


def start_job(jobs, path="/people"):
    return jobs.start_job("dataset", {"path": path}, "ann").id


def wait_for_state(jobs, job_id, state):
    wait_until(lambda: jobs.get_job(job_id).state == state, 10)


def wait_for_progress(jobs, job_id):
    wait_until(lambda: jobs.get_job(job_id).stage == "Embedding", 10)


def write_released_jobs(audits_directory):
    """Write one job in each state, in the layout of the release that wrote format 2."""
    request = {
        "minutes": 4.0,
        "max_risk": None,
        "show_people": False,
        "cache": None,
        "path": "/people",
        "graphs": None,
        "unlabelled": False,
        "crid": False,
        "attacker": None,
    }
    jobs = {
        DONE_ID: ({"state": "done", "done": 1.0}, {"error": ""}),
        FAILED_ID: ({"state": "failed", "error": "/people is empty"}, {"error": "BadInputError"}),
        CANCELLED_ID: ({"state": "cancelled"}, {"error": ""}),
        STOPPED_ID: ({"state": "running", "stage": "Waiting"}, {}),
    }
    for job_id, (job_fields, record_fields) in jobs.items():
        job = {"id": job_id, "kind": "dataset", "user": "ann", "error": "", "stage": "", "done": 0.0}
        record = {"job": job | job_fields, "request": request, **record_fields}
        (audits_directory / job_id).mkdir(parents=True)
        (audits_directory / job_id / "job.json").write_text(json.dumps(record))
    (audits_directory / DONE_ID / "report.html").write_bytes(b"old page")
    (audits_directory / DONE_ID / "report.json").write_bytes(b"{}")


def assert_released_jobs_migrated(jobs, audits_directory):
    wait_for_state(jobs, STOPPED_ID, "done")
    assert jobs.list_jobs("", 10) == [
        AuditJob(DONE_ID, "dataset", "ann", "done", done=1.0),
        AuditJob(FAILED_ID, "dataset", "ann", "failed", error="/people is empty"),
        AuditJob(CANCELLED_ID, "dataset", "ann", "cancelled"),
        AuditJob(STOPPED_ID, "dataset", "ann", "done", done=1.0),
    ]
    assert jobs.get_report(DONE_ID) == {"html": b"old page", "json": b"{}"}
    assert jobs.get_report(STOPPED_ID)["json"] == b'"/people"'
    with pytest.raises(BadInputError, match="/people is empty"):
        jobs.get_report(FAILED_ID)
    assert not list(audits_directory.glob("*/job.json"))


def test_running_audit_resumes_after_a_restart(open_jobs, audits_directory):
    first_jobs = open_jobs(run_until_stopped)
    job_id = start_job(first_jobs)
    wait_for_progress(first_jobs, job_id)
    first_jobs.close()
    assert (audits_directory / job_id / "cache").is_dir()

    second_jobs = open_jobs(run_to_completion)
    wait_for_state(second_jobs, job_id, "done")
    assert second_jobs.get_job(job_id).user == "ann"
    assert second_jobs.get_report(job_id)["json"] == b'"/people"'


def test_cancelling_ends_the_job_deletes_its_cache_and_starts_the_next(open_jobs, audits_directory):
    jobs = open_jobs(run_until_stopped)
    first_id = start_job(jobs)
    queued_job = jobs.get_job(start_job(jobs))
    wait_for_progress(jobs, first_id)
    assert jobs.watch_job(queued_job) == AuditJob(queued_job.id, "dataset", "ann", "running", stage="Waiting")

    assert jobs.cancel_job(first_id) == AuditJob(first_id, "dataset", "ann", "cancelled")
    wait_until(lambda: jobs.watch_job(queued_job).done == 0.5, 10)
    assert not (audits_directory / first_id / "cache").exists()
    with pytest.raises(UsageError, match="is cancelled"):
        jobs.get_report(first_id)


def test_error_type_and_message_survive_a_restart_and_a_late_cancellation(open_jobs):
    jobs = open_jobs(run_to_failure)
    job_id = start_job(jobs)
    wait_for_state(jobs, job_id, "failed")
    jobs.close()
    jobs = open_jobs(run_to_completion)
    assert jobs.cancel_job(job_id).state == "failed"
    with pytest.raises(BadInputError, match="/people cannot be read"):
        jobs.get_report(job_id)


def test_unexpected_error_is_logged_and_not_sent_to_the_client(open_jobs, caplog):
    def run_with_bug(request, cache_directory):
        yield None
        raise KeyError("internal detail")

    jobs = open_jobs(run_with_bug)
    job_id = start_job(jobs)
    wait_for_state(jobs, job_id, "failed")
    with pytest.raises(PasserbyError, match=r"^the server failed; its log has the cause$"):
        jobs.get_report(job_id)
    assert "internal detail" in caplog.text


def test_queue_is_limited_to_16_audits(open_jobs):
    jobs = open_jobs(run_until_stopped)
    job_ids = [start_job(jobs) for _ in range(16)]
    with pytest.raises(OverloadedError, match="at most 16"):
        start_job(jobs)
    jobs.cancel_job(job_ids[-1])
    start_job(jobs)


def test_result_is_stored_after_another_connection_releases_the_catalogue(
    open_jobs, store_directory, monkeypatch, caplog
):
    monkeypatch.setattr("passerby.services.storage.database._LOCK_TIMEOUT_SECONDS", 0.05)
    is_locked = threading.Event()

    def run_while_locked(request, cache_directory):
        is_locked.wait(10)
        yield from run_to_completion(request, cache_directory)

    jobs = open_jobs(run_while_locked)
    job_id = start_job(jobs)
    with closing(sqlite3.connect(store_directory / "catalogue.sqlite", isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        is_locked.set()
        wait_until(lambda: "retrying" in caplog.text, 10)
        assert jobs.get_job(job_id).state == "running"
    wait_for_state(jobs, job_id, "done")


def test_index_jobs_and_audits_cannot_see_cancel_or_expire_each_other(
    open_jobs, store_directory, audits_directory
):
    write_released_jobs(audits_directory)  # older than the retention period of index jobs
    jobs = open_jobs(run_until_stopped)
    with closing(Store(store_directory, create=False)) as store, store.acquire_writer_lock():
        index_table = IndexJobTable(store.database)
        index_job_id = index_table.add_job([InputFile(Path("/footage/a.mp4"))], Origin())
        index_table.end_job(STOPPED_ID, "cancelled")
        with pytest.raises(NotFoundError, match="no job"):
            index_table.get_job(STOPPED_ID, {})
        with pytest.raises(NotFoundError, match="no audit"):
            jobs.delete_job(index_job_id)

        assert index_table.list_job_ids("", 10) == index_table.list_running_job_ids() == [index_job_id]
        assert [job.state for job in jobs.list_jobs("", 10)] == ["done", "failed", "cancelled", "running"]


def test_catalogue_has_no_name_of_a_forgotten_source_that_audits_read(open_jobs, store_directory):
    def read_catalogue_files():
        # Closing a file releases this process's locks on it, so SQLite is not used after the last call.
        return b"".join(path.read_bytes() for path in store_directory.glob("catalogue.sqlite*"))

    def run_audit(request, cache_directory):
        run_function = run_until_stopped if request.crid else run_to_failure
        yield from run_function(request, cache_directory)

    assert b"rocket.jpg" in read_catalogue_files()
    jobs = open_jobs(run_audit)
    with closing(Store(store_directory, create=False)) as store:
        (source,) = [source for source in store.catalogue.list_sources() if "rocket.jpg" in source.path]
        failed_id = start_job(jobs, source.path)
        running_id = jobs.start_job("dataset", {"path": source.path, "crid": True}, "ann").id
        wait_for_progress(jobs, running_id)
        store.forget_sources([source.id], lambda: None)
        assert source.path in jobs.get_job(failed_id).error
        assert jobs.get_job(running_id).state == "running"
        jobs.stop_workers()
        assert b"rocket.jpg" not in read_catalogue_files()


def test_deleting_an_audit_keeps_a_users_files(open_jobs, audits_directory):
    (audits_directory / "mine").mkdir(parents=True)
    (audits_directory / "mine/job.json").write_text("notes")
    jobs = open_jobs(run_to_completion)
    job_ids = [start_job(jobs) for _ in range(2)]
    for job_id in job_ids:
        wait_for_state(jobs, job_id, "done")
    (audits_directory / job_ids[0] / "notes.txt").write_text("notes")
    for job_id in job_ids:
        jobs.delete_job(job_id)
    assert jobs.list_jobs("", 10) == []
    remaining = {str(path.relative_to(audits_directory)) for path in audits_directory.rglob("*")}
    assert remaining == {"mine", "mine/job.json", job_ids[0], f"{job_ids[0]}/notes.txt"}


def test_released_jobs_are_migrated_once(open_jobs, audits_directory):
    write_released_jobs(audits_directory)
    jobs = open_jobs(run_to_completion)
    assert_released_jobs_migrated(jobs, audits_directory)
    jobs.delete_job(FAILED_ID)
    jobs.close()

    jobs = open_jobs(run_to_failure)
    assert [job.state for job in jobs.list_jobs("", 10)] == ["done", "cancelled", "done"]
    assert [job.id for job in jobs.list_jobs(FAILED_ID, 1)] == [CANCELLED_ID]


@pytest.mark.parametrize(
    ("owner", "method_name"),
    [(AuditDirectory, "write_request"), (AuditDirectory, "write_error"), (AuditJobTable, "import_job")],
)
def test_migration_continues_after_a_crash(open_jobs, audits_directory, monkeypatch, owner, method_name):
    method = getattr(owner, method_name)

    def call_and_crash(*arguments):
        method(*arguments)
        raise SimulatedCrash

    write_released_jobs(audits_directory)
    with monkeypatch.context() as patch:
        patch.setattr(owner, method_name, call_and_crash)
        with pytest.raises(SimulatedCrash):
            open_jobs(run_to_completion)
    assert_released_jobs_migrated(open_jobs(run_to_completion), audits_directory)


def test_malformed_job_file_is_kept_and_does_not_block_the_others(open_jobs, audits_directory, caplog):
    write_released_jobs(audits_directory)
    job_file = audits_directory / DONE_ID / "job.json"
    job_file.write_text("{")
    jobs = open_jobs(run_to_completion)
    assert [job.id for job in jobs.list_jobs("", 10)] == [FAILED_ID, CANCELLED_ID, STOPPED_ID]
    assert job_file.read_text() == "{"
    assert str(job_file) in caplog.text


def test_cache_that_cannot_be_deleted_is_logged(tmp_path, caplog):
    directory = AuditDirectory(tmp_path)
    directory.delete_cache()
    assert not caplog.text

    (tmp_path / "target").mkdir()
    directory.cache_path.symlink_to(tmp_path / "target")  # rmtree rejects a link, even as root
    directory.delete_cache()
    assert f"cannot delete {directory.cache_path}" in caplog.text
