"""Indexing speed and GPU utilization on CUDA, beside the stock pipeline on the same GPU."""

import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from benchmarks import data
from benchmarks.stock import StockPipeline
from passerby.shared.media.video import Video

_UTILIZATION_COMMAND = [
    "nvidia-smi",
    "--query-gpu=utilization.gpu",
    "--format=csv,noheader,nounits",
    "--loop-ms=200",
]


def measure_run(name: str, footage_seconds: float, run: Callable[[], object]) -> float:
    """Print the real-time multiple and the mean GPU utilization of `run`, and return its seconds."""
    with subprocess.Popen(_UTILIZATION_COMMAND, stdout=subprocess.PIPE, text=True) as monitor:
        start = time.perf_counter()
        try:
            run()
        finally:
            seconds = time.perf_counter() - start
            monitor.terminate()
        samples, _ = monitor.communicate()
    utilization = statistics.mean(map(int, samples.split()))
    print(
        f"  {name}: {seconds:.1f} s, {footage_seconds / seconds:.1f}x real time, GPU {utilization:.0f}% busy"
    )
    return seconds


def compare_indexing(videos: Sequence[Path], stock: StockPipeline) -> None:
    footage_seconds = 0.0
    for path in videos:
        with Video(path) as video:
            footage_seconds += video.duration or 0
    print(f"{len(videos)} videos, {footage_seconds:.0f} s")
    stock_seconds = measure_run("stock", footage_seconds, lambda: [stock.index_file(path) for path in videos])
    with data.open_scratch_store(device="cuda") as (archive, _):
        seconds = measure_run("passerby", footage_seconds, lambda: data.index_all(archive, videos))
        print(f"  {stock_seconds / seconds:.1f}x as fast, {len(archive.sightings())} sightings", flush=True)


def main() -> None:
    print(torch.cuda.get_device_name())
    stock, warm_up_video = StockPipeline("cuda"), data.list_highway_videos()[0]
    stock.index_file(warm_up_video)
    with data.open_scratch_store(device="cuda") as (archive, _):
        data.index_all(archive, [warm_up_video])
    compare_indexing([data.get_mot15_video()], stock)
    compare_indexing(
        [*sorted(data.get_open_data_path("footage").glob("*.mp4")), *data.list_moving_camera_clips()], stock
    )


if __name__ == "__main__":
    main()
