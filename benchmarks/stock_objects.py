"""Saves the objects that the stock pipeline finds, the reference for `benchmarks.table`. Takes 40 min."""

import pickle
from pathlib import Path

import typer

from benchmarks import chains, data
from benchmarks.stock import StockPipeline


def main(out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    stock = StockPipeline()
    for clip in [*data.list_fixed_camera_clips(), *data.list_moving_camera_clips()]:
        all_chains = chains.link_detections(clip, stock.index_file(clip))
        objects = [chain for chain in all_chains if chain.is_unattended]
        (out / f"{clip.stem}.pickle").write_bytes(pickle.dumps((clip, objects)))


if __name__ == "__main__":
    typer.run(main)
