"""The gRPC service against the in-process library: search, indexing, both at once, and overload."""

import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import typer

import passerby
from benchmarks import data
from passerby.archive import Archive
from passerby.shared.errors import OverloadedError

_CLIENT_COUNT = 32


@contextmanager
def start_server(store: Path, root: Path) -> Iterator[tuple[Archive, psutil.Popen, str]]:
    """Serve `store` with access to `root`. Yield a client, the server process and the web page's URL."""
    command = [sys.executable, "-m", "passerby", "serve", "--store", store, "--port", "0", "--root", root]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            banner_words = next(line for line in server.stderr if line.startswith("Serving at")).split()
            ThreadPoolExecutor(1).submit(server.stderr.read)
            with passerby.open(store) as archive:
                yield archive, server, banner_words[banner_words.index("Open") + 1]
        finally:
            server.terminate()


def measure_seconds(action: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    action()
    return time.perf_counter() - start_time


def measure_memory_mib(server: psutil.Popen) -> float:
    """Return the proportional set size of `server` and its children, which counts shared pages once."""
    processes = [server, *server.children(recursive=True)]
    return sum(process.memory_full_info().pss for process in processes) / 2**20


def run_overload_test(searches: list[Callable[[], object]], server: psutil.Popen, seconds: float) -> None:
    """Call `searches` from many threads for `seconds`. Print the outcomes and the memory of `server`."""
    deadline = time.monotonic() + seconds
    outcome_counts = Counter[str]()
    rejection_seconds: list[float] = []

    def run_client(client_index: int) -> None:
        while time.monotonic() < deadline:
            start_time = time.perf_counter()
            try:
                searches[client_index % len(searches)]()
                outcome_counts["answered"] += 1
            except OverloadedError:
                outcome_counts["RESOURCE_EXHAUSTED"] += 1
                rejection_seconds.append(time.perf_counter() - start_time)
                time.sleep(0.5)
            except passerby.PasserbyError as error:
                outcome_counts[repr(error)] += 1

    memory_samples = []
    with ThreadPoolExecutor(_CLIENT_COUNT) as pool:
        futures = [pool.submit(run_client, index) for index in range(_CLIENT_COUNT)]
        for _ in range(5):
            time.sleep(seconds / 5)
            memory_samples.append(round(measure_memory_mib(server)))
        for future in futures:
            future.result()
    rejection_ms = np.median(rejection_seconds) * 1e3
    print(
        f"{_CLIENT_COUNT} clients for {seconds:g} s: {dict(outcome_counts)}; "
        f"rejected in {rejection_ms:.0f} ms"
    )
    print(f"memory at each fifth of that: {memory_samples} MiB")


def main(load_seconds: float = 300) -> None:
    footage = data.get_open_data_path("footage")
    photo = data.get_open_data_path("objects/rc_car/00.jpg")
    clips = [footage / "car-detection.mp4", footage / "bottle-detection.mp4"]
    with (
        data.open_scratch_store() as (local, _),
        tempfile.TemporaryDirectory() as directory,
        start_server(Path(directory), footage) as (remote, server, _),
    ):
        for archive in (local, remote):
            data.index_all(archive, [footage / "asl-walk.mp4"])
        local_seconds = measure_seconds(partial(data.index_all, local, clips))
        remote_seconds = measure_seconds(partial(data.index_all, remote, clips))
        print(
            f"indexing: in process {local_seconds:.1f} s, served {remote_seconds:.1f} s, "
            f"{local_seconds / remote_seconds:.2f}x as fast"
        )

        queries: dict[str, dict] = {"text": {"text": "red car"}, "image": {"image": photo}}
        idle_p95_ms = {}
        for kind, query in queries.items():
            searches = [partial(archive.search, **query) for archive in (local, remote)]
            timings = [[measure_seconds(search) for search in searches] for _ in range(17)]
            warm_timings = timings[2:]
            local_ms, remote_ms = np.median(warm_timings, 0) * 1e3
            idle_p95_ms[kind] = np.percentile(warm_timings, 95, 0)[1] * 1e3
            allowed_ms = 1.15 * local_ms + 15
            print(
                f"{kind}: in process {local_ms:.0f} ms, served {remote_ms:.0f} ms, "
                f"allowed {allowed_ms:.0f} ms"
            )

        busy_ms: dict[str, list[float]] = {kind: [] for kind in queries}
        with ThreadPoolExecutor(1) as pool:
            indexing = pool.submit(data.index_all, remote, [footage / "one-by-one-person-detection.mp4"])
            while not indexing.done():
                for kind, query in queries.items():
                    time.sleep(0.5)
                    busy_ms[kind].append(measure_seconds(partial(remote.search, **query)) * 1e3)
            indexing.result()
        for kind, samples in busy_ms.items():
            p95_ms = np.percentile(samples, 95)
            slowdown = p95_ms / idle_p95_ms[kind]
            print(f"{kind} while indexing: p95 {p95_ms:.0f} ms of {len(samples)}, {slowdown:.1f}x idle")
        sys.stdout.flush()
        run_overload_test(
            [partial(remote.search, **query) for query in queries.values()], server, load_seconds
        )


if __name__ == "__main__":
    typer.run(main)
