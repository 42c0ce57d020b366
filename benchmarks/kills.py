"""Crash safety: kills each long job at random times. Reported work must persist, and a rerun must finish."""

import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer

import passerby
from benchmarks import data
from passerby import audit
from passerby.shared.media.files import compute_sha256

_WARM_UP_PHOTO = "objects/cat/00.jpg"
_STORE_SETTINGS: dict[str, Any] = {"vector_index": "milvus", "exact_scan_below": 0}
"""Even a small store writes and reads Milvus Lite, so that its writes are interrupted too."""


@dataclass(frozen=True)
class ChildRun:
    """The result of running a job in a child process."""

    reported_paths: list[str]
    seconds: float | None
    """The duration of the job, or None if it was killed before it finished."""


def run_job(job: str, footage: Path, output_directory: Path, report_path: Callable[[str], None]) -> None:
    """Run `job` on `footage` and `output_directory`, and call `report_path` with each finished file."""
    if job == "anonymize":
        audit.anonymize(footage, out=output_directory, treatment="box")
        return
    with passerby.open(output_directory, **_STORE_SETTINGS) as archive:
        if job == "index":
            archive.index(
                footage, progress=lambda update: report_path(update.outcome.path) if update.outcome else None
            )
        elif job == "reembed":
            archive.reembed()
        else:
            for path in sorted(footage.iterdir())[:3]:
                with suppress(passerby.NotFoundError):
                    archive.forget(path)
                report_path(str(path))


def read_final_state(job: str, output_directory: Path, file_names: list[str]) -> object:
    """Return a comparable summary of `output_directory`, with the `file_names` that occur in its bytes."""
    if job == "anonymize":
        return {path.name: compute_sha256(path) for path in (output_directory / "files").iterdir()}
    store_bytes = b"".join(path.read_bytes() for path in output_directory.rglob("*") if path.is_file())
    stored_names = [name for name in file_names if name.encode() in store_bytes]
    with passerby.open(output_directory, **_STORE_SETTINGS) as archive:
        sightings = archive.sightings()
        hits = archive.search(like=sightings[0], limit=100)
        return archive.sources(), sightings, hits, archive.check(), stored_names


def run_in_child(job: str, footage: Path, output_directory: Path, timeout: float | None) -> ChildRun:
    """Run `job` in a child process, and kill it `timeout` seconds after it has loaded its models."""
    arguments = json.dumps([job, str(footage), str(output_directory)])
    command = [sys.executable, "-m", __spec__.name, "--child", arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout
        child.stdout.readline()
        start_time = time.monotonic()
        with suppress(subprocess.TimeoutExpired):
            child.wait(timeout)
        child.kill()
        lines = [line.rstrip("\n").rpartition(" ") for line in child.stdout]
    reported_paths = [name for name, _, _ in lines if name not in {"", "end"}]
    if lines and lines[-1][0] == "end":
        return ChildRun(reported_paths, float(lines[-1][2]) - start_time)
    return ChildRun(reported_paths, None)


def _run_child(job: str, footage: str, output_directory: str) -> None:
    """Load the libraries and models first, so that every kill interrupts `job` itself, and then run it."""
    if job == "anonymize":
        import passerby.services.audit.auditor
    elif job == "forget":
        import milvus_lite  # noqa: F401

        import passerby.archive  # noqa: F401
    else:
        with data.open_scratch_store(**_STORE_SETTINGS) as (archive, _):
            archive.index(data.get_open_data_path(_WARM_UP_PHOTO))
    print(flush=True)
    run_job(job, Path(footage), Path(output_directory), lambda name: print(name, "", flush=True))
    print("end", time.monotonic(), flush=True)


def reset_output_directory(job: str, directory: Path) -> Path:
    """Delete and return `directory`. If `job` needs a store, copy the indexed one beside it there."""
    shutil.rmtree(directory, ignore_errors=True)
    if job in {"forget", "reembed"}:
        shutil.copytree(directory.parent / "index", directory)
    return directory


def is_reported_work_intact(
    job: str, directory: Path, reference_directory: Path, reported_paths: list[str]
) -> bool:
    """Return whether the killed `job` left its finished work in `directory`, and no partial output file."""
    if job == "anonymize":
        return all(
            compute_sha256(path) == compute_sha256(reference_directory / "files" / path.name)
            for path in directory.glob("files/*")
        )
    with passerby.open(directory, create=True, **_STORE_SETTINGS) as archive:
        stored_paths = {source.path for source in archive.sources()}
    return (
        stored_paths.isdisjoint(reported_paths)
        if job == "forget"
        else stored_paths.issuperset(reported_paths)
    )


def check_job(job: str, footage: Path, kill_count: int, generator: random.Random) -> None:
    """Kill and rerun `job` `kill_count` times. Exit if a result differs from that of an uninterrupted run."""
    file_names = [path.name for path in footage.iterdir()]
    reference_directory = reset_output_directory(job, footage.parent / job)
    seconds = run_in_child(job, footage, reference_directory, None).seconds
    if seconds is None:
        raise SystemExit(f"job={job!r} failed without being killed")
    expected_state = read_final_state(job, reference_directory, file_names)
    completed_kills = 0
    while completed_kills < kill_count:
        directory = reset_output_directory(job, footage.parent / "killed")
        timeout = generator.uniform(0, seconds)
        child_run = run_in_child(job, footage, directory, timeout)
        if not is_reported_work_intact(job, directory, reference_directory, child_run.reported_paths):
            raise SystemExit(f"{job}, killed after {timeout:.2f} s: reported work was lost")
        run_job(job, footage, directory, lambda name: None)
        if read_final_state(job, directory, file_names) != expected_state:
            raise SystemExit(f"{job}, killed after {timeout:.2f} s: the rerun differs")
        if child_run.seconds is None:
            completed_kills += 1
    print(
        f"{job}: killed {kill_count} times within its {seconds:.1f} s; no loss, identical reruns", flush=True
    )


def main(index: int = 14, forget: int = 18, reembed: int = 9, anonymize: int = 9, child: str = "") -> None:
    """Each option is the number of kills for that job. `--child` is internal."""
    if child:
        _run_child(*json.loads(child))
        return
    generator = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        footage = Path(scratch) / "footage"
        footage.mkdir()
        for subject in ("can", "dog", "rc_car", "vase"):
            shutil.copy(data.get_open_data_path(f"objects/{subject}/01.jpg"), footage / f"the-{subject}.jpg")
        shutil.copy(data.get_open_data_path("footage/asl-walk.mp4"), footage / "the-film.mp4")
        kill_counts = {"index": index, "forget": forget, "reembed": reembed, "anonymize": anonymize}
        for job, kill_count in kill_counts.items():
            check_job(job, footage, kill_count, generator)


if __name__ == "__main__":
    typer.run(main)
