"""Times each job on a small input through the Python API, the command line and gRPC."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import typer

import passerby
from benchmarks import data
from benchmarks.measurement import measure_command
from benchmarks.service import measure_seconds, start_server
from passerby import audit, train
from passerby.descriptions import describe
from passerby.services.gateway import server_discovery

Job = Callable[[str | None, int], object]
"""Receives a server address, or None to run in process, and 0 for the warm-up input or 1 for the timed."""


def copy_images(directory: Path, paths: list[Path]) -> Path:
    """Copy `paths` into the new `directory` as 0.jpg, 1.jpg and so on. Market-1501 names are kept."""
    directory.mkdir(parents=True)
    for index, path in enumerate(paths):
        shutil.copy(path, directory / (path.name if "_c" in path.name else f"{index}.jpg"))
    return directory


def measure_second_run(run: Callable[[int], object]) -> float:
    """Call `run(0)` as a warm-up, and return the seconds that `run(1)` takes."""
    run(0)
    return measure_seconds(partial(run, 1))


def measure_cli(arguments: list[object]) -> float:
    """Return the seconds that the `passerby` command takes with `arguments`."""
    return measure_command([sys.executable, "-m", "passerby", *arguments])[0].seconds


def main() -> None:
    """The Python API and the server are warmed up on other files. The command starts a new process."""
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        objects = data.get_open_data_path("objects")
        photos = [
            copy_images(root / f"in/photos{index}", sorted(objects.glob(f"*/0{index}.jpg"))[-count:])
            for index, count in ((0, 1), (1, 5))
        ]
        crops = [
            copy_images(root / f"in/crops{count}", data.sample_market_people("query", count, 3))
            for count in (2, 20)
        ]
        single_crops = [max(directory.iterdir()) for directory in crops]
        with (
            passerby.open(root / "local") as local,
            start_server(root / "served", root / "in") as (remote, _, _),
        ):
            address, os.environ["PASSERBY_TOKEN"] = server_discovery.find_server(root / "served") or ("", "")
            jobs: dict[str, tuple[Job, list[object]]] = {
                "index 5 photos": (
                    lambda server, index: (remote if server else local).index(photos[index]),
                    ["index", photos[1]],
                ),
                "search by text": (
                    lambda server, index: (remote if server else local).search(text=("boot", "vase")[index]),
                    ["search", "--text", "vase"],
                ),
                "search by image": (
                    lambda server, index: (remote if server else local).search(photos[index] / "0.jpg"),
                    ["search", photos[1] / "0.jpg"],
                ),
                "describe a crop": (
                    lambda server, index: list(describe([single_crops[index]], server=server)),
                    ["describe", single_crops[1]],
                ),
                "audit 60 crops": (
                    lambda server, index: audit.dataset(
                        crops[index], out=root / "report", minutes=0, server=server
                    ),
                    ["audit", "dataset", crops[1], "--minutes", 0, "--out", root / "report"],
                ),
                "anonymize 5 photos": (
                    lambda server, index: audit.anonymize(
                        photos[index], out=root / f"in/out-{index}-{bool(server)}", server=server
                    ),
                    ["anonymize", photos[1], "--out", root / "out"],
                ),
            }
            os.environ["PASSERBY_STORE"] = str(root / "store")
            for name, (job, arguments) in jobs.items():
                python_seconds = measure_second_run(partial(job, None))
                grpc_seconds = measure_second_run(partial(job, address))
                cli_seconds = measure_cli(arguments)
                print(
                    f"{name}: Python {python_seconds:.2f} s, CLI {cli_seconds:.2f} s, "
                    f"gRPC {grpc_seconds:.2f} s",
                    flush=True,
                )
        inputs: dict[str, Any] = {
            "objects": objects,
            "people": crops[1],
            "cache": root / "cache",
            "steps": 20,
        }
        python_seconds = measure_second_run(lambda index: train.embedder(**inputs, out=root / f"run{index}"))
        options = [f"--{key}={value}" for key, value in (inputs | {"out": root / "run"}).items()]
        cli_seconds = measure_cli(["train", "embedder", *options])
        print(f"train 20 steps on cached features: Python {python_seconds:.2f} s, CLI {cli_seconds:.2f} s")


if __name__ == "__main__":
    typer.run(main)
