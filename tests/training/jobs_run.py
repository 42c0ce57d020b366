"""Submits jobs to a real Ray cluster, kills a worker and stops a search. test_jobs.py runs it.

Usage: python -m training.jobs_run WORK_DIRECTORY OBJECTS PEOPLE ATTACKER_PEOPLE CACHE
"""

import csv
import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from passerby.shared.runtime.ray_isolation import isolate_ray
from servers import wait_until

RAY_EXECUTABLE = Path(sys.executable).with_name("ray")
DASHBOARD_URL = "http://127.0.0.1:8265"
JOB_AGENT_PORT = 52365
JOB_TIMEOUT_SECONDS = 300
STEP_COUNT = 600
"""Enough for training to outlast its first checkpoint on a fast machine."""
LOOPBACK_ADDRESSES = {"127.0.0.1", "::ffff:127.0.0.1"}


def submit_job(directory, name, *arguments):
    """Submit `passerby ARGUMENTS` with its output in `directory / name`, and return the client process."""
    path_options = ["--storage", directory / f"{name}-storage", "--out", directory / name]
    command = [sys.executable, "-m", "passerby", *arguments, *path_options]
    return subprocess.Popen(
        [RAY_EXECUTABLE, "job", "submit", "--address", DASHBOARD_URL, "--", *command], stdout=sys.stderr
    )


def find_descendants(command_fragment=""):
    """Return the descendant processes whose arguments, joined without spaces, contain `command_fragment`."""
    processes = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if command_fragment in "".join(process.cmdline()):
                processes.append(process)
    return processes


def list_listening_addresses(connections):
    return [connection.laddr for connection in connections if connection.status == "LISTEN"]


def is_job_agent_listening():
    return any(
        address.port == JOB_AGENT_PORT for address in list_listening_addresses(psutil.net_connections())
    )


def read_trials(output_directory):
    with (output_directory / "trials.csv").open() as file:
        return list(csv.DictReader(file))


def check_training_resumes_after_worker_loss(directory, embedder_arguments):
    """Train on two workers that listen only on loopback, and kill one after the first checkpoint."""
    settings_file = directory / "frequent-checkpoints.toml"
    settings_file.write_text(f"checkpoint_seconds = 0.5\nsteps = {STEP_COUNT}")
    job = submit_job(
        directory, "run", "train", *embedder_arguments, "--workers", "2", "--settings", settings_file
    )

    def has_registered_checkpoint():
        """Ray resumes only from a checkpoint that its controller has recorded in this file."""
        snapshots = directory.glob("run-storage/**/checkpoint_manager_snapshot.json")
        return any("checkpoint_dir_name" in snapshot.read_text() for snapshot in snapshots)

    wait_until(lambda: job.poll() is not None or has_registered_checkpoint(), JOB_TIMEOUT_SECONDS)
    workers = find_descendants("RayTrainWorker")
    assert len(workers) == 2, workers
    for worker in workers:
        listening_ips = {address.ip for address in list_listening_addresses(worker.net_connections())}
        assert listening_ips <= LOOPBACK_ADDRESSES, listening_ips
    workers[1].kill()
    assert job.wait(JOB_TIMEOUT_SECONDS) == 0
    card = json.loads((directory / "run/passerby-model.json").read_text())
    assert len(card["losses"]) == STEP_COUNT
    assert 0 < card["resumed_from"][0] < STEP_COUNT, card["resumed_from"]
    assert not list(directory.glob("run-storage/*/*"))


def check_stopped_search_resumes(directory, embedder_arguments):
    """Terminate a search after three of its eight trials, and submit it again."""
    arguments = ["tune", *embedder_arguments, "--trials", "8", "--steps", "60"]
    job = submit_job(directory, "search", *arguments)

    def list_result_files():
        return [
            file for file in directory.glob("search-storage/*/trials/*/result.json") if file.stat().st_size
        ]

    wait_until(lambda: job.poll() is not None or len(list_result_files()) >= 3, JOB_TIMEOUT_SECONDS)
    finished_results = {file: file.read_bytes() for file in list_result_files()}
    find_descendants("-mpasserbytune")[-1].terminate()
    assert job.wait(120) != 0
    assert submit_job(directory, "search", *arguments).wait(JOB_TIMEOUT_SECONDS) == 0
    assert len(read_trials(directory / "search")) == 8
    assert sum(file.read_bytes() == content for file, content in finished_results.items()) >= 2
    assert len(list(directory.glob("search-storage/*/trials/*/events.out.tfevents*"))) >= 8
    assert (directory / "search/pareto.png").stat().st_size


def check_attacker_search_finishes(directory, people):
    arguments = ["tune", "attacker", "--people", people, "--trials", "2", "--epochs", "2"]
    assert submit_job(directory, "attackers", *arguments).wait(JOB_TIMEOUT_SECONDS) == 0
    assert len(read_trials(directory / "attackers")) == 2


def main():
    directory, objects, people, attacker_people, cache = map(Path, sys.argv[1:])
    embedder_arguments = ["embedder", "--objects", objects, "--people", people, "--cache", cache]
    with isolate_ray():
        os.environ["RAY_USAGE_STATS_REPORT_URL"] = "http://127.0.0.1:1"
        resource_options = ["--num-cpus=2", f"--object-store-memory={2**27}"]
        subprocess.Popen(
            [RAY_EXECUTABLE, "start", "--head", "--block", "--disable-usage-stats", *resource_options],
            stdout=sys.stderr,
        )
        try:
            wait_until(is_job_agent_listening)
            check_training_resumes_after_worker_loss(directory, embedder_arguments)
            check_stopped_search_resumes(directory, embedder_arguments)
            check_attacker_search_finishes(directory, attacker_people)
        finally:
            for process in find_descendants():
                with suppress(psutil.Error):
                    process.kill()


if __name__ == "__main__":
    main()
