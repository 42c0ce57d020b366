"""Run a server, and restart it during an index job. test_lifecycle.py traces the system calls."""

import sys
from pathlib import Path

import psutil

import passerby
from passerby.v1 import index_pb2
from scenes import CAT, CUP, save_image, write_test_video
from servers import Server, wait_until

directory = Path(sys.argv[1])
save_image(directory / "footage/a.png", CUP)
write_test_video(directory / "footage/b.mp4", 15, (CAT, lambda t: (30 * t, 100)))

with Server(directory, roots=[directory / "footage"]) as server:
    job = server.index.IndexPaths(
        index_pb2.IndexPathsRequest(paths=[str(directory / "footage")]), metadata=server.metadata
    )
    job_request = index_pb2.JobRequest(id=job.id)
    wait_until(lambda: server.index.GetJob(job_request, metadata=server.metadata).files_finished)
    processes = server.list_processes()
assert server.process.returncode == 0, server.log.read_text()
wait_until(
    lambda: (
        not any(process.is_running() and process.status() != psutil.STATUS_ZOMBIE for process in processes)
    ),
    30,
)
with passerby.open(server.store) as archive:
    assert len(archive.sources()) == 1

with Server(directory, roots=[directory / "footage"]) as server, server.open_archive() as archive:
    updates = list(server.index.WatchJob(job_request, metadata=server.metadata))
    assert updates[-1].job.state == "done"
    assert [outcome.status for update in updates for outcome in update.outcomes.values()] == ["indexed"] * 2
    assert len(archive.sightings(label="cat")) == 1
    assert archive.search(CAT)[0].sighting == archive.search(text="a cat")[0].sighting
