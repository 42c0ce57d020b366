"""The product's indexing and image search. Models are loaded before the timing starts."""

import pickle
from pathlib import Path

import numpy as np

import passerby
from benchmarks import data
from benchmarks.measurement import measure_time
from passerby.services.embedding.siglip import Siglip
from passerby.shared.media.video import Video

_WARM_UP_PHOTO = "objects/vase/00.jpg"


def index_files(files: list[str], stock_objects: str | None = None, store: str | None = None) -> str:
    """Time indexing `files` into `store`, or into an empty store.

    With `stock_objects`, the output directory of `benchmarks.stock_objects`, return the recall of those.
    """
    paths = [Path(file) for file in files]
    with data.open_scratch_store() as (empty, _), passerby.open(store) if store else empty as archive:
        data.index_all(archive, [data.get_open_data_path(_WARM_UP_PHOTO)])
        Siglip("auto").embed_images([np.zeros((8, 8, 3), np.uint8)])
        with measure_time():
            data.index_all(archive, paths)
        if not stock_objects:
            return ""
        is_found = []
        for path in paths:
            sightings = archive.sightings(source=path)
            _, chains = pickle.loads(Path(stock_objects, f"{path.stem}.pickle").read_bytes())
            is_found += [chain.matches_any_sighting(sightings) for chain in chains]
    return f"objects found: {data.format_fraction(sum(is_found), len(is_found))}"


def search_by_image(files: list[str]) -> None:
    """Time the mean search with each of `files` as the query."""
    with data.open_scratch_store() as (archive, _):
        data.index_all(archive, [data.get_open_data_path(_WARM_UP_PHOTO)])
        for file in files:
            with measure_time(1 / len(files)):
                archive.search(file)


def decode_video(file: str) -> None:
    """Time decoding every frame of `file`."""
    with measure_time(), Video(Path(file)) as video:
        for _ in video.decode_frames():
            pass
