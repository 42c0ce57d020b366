"""Benchmark datasets and temporary stores. docs/benchmarks.md gives the sources and the directory layout."""

import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import passerby
from passerby.archive import Archive
from passerby.contact_sheet import write_thumbnails
from passerby.shared.datasets.people import JUNK_IDENTITY
from passerby.shared.geometry import BoxArray

_MARKET_DISTRACTOR_IDENTITY = "0000"


def get_open_data_path(name: str) -> Path:
    """Return the path of `name` in $PASSERBY_DATA, or exit if it is missing."""
    return _resolve_data_path("PASSERBY_DATA", name)


def get_research_path(name: str) -> Path:
    """Return the path of `name` in $PASSERBY_RESEARCH, or exit if it is missing."""
    return _resolve_data_path("PASSERBY_RESEARCH", name)


def list_market_images(split: str) -> list[Path]:
    """Return the images in the Market-1501 subdirectory `split`, such as "query"."""
    return sorted((get_market_directory() / split).glob("*.jpg"))


def get_market_directory() -> Path:
    return get_research_path("Market-1501-v15.09.15")


def sample_market_people(split: str, identity_count: int, images_per_identity: int) -> list[Path]:
    """Return `images_per_identity` images of `identity_count` people in `split`, spread over cameras."""
    paths_by_identity: dict[str, list[Path]] = defaultdict(list)
    for path in list_market_images(split):
        paths_by_identity[path.name.partition("_")[0]].append(path)
    paths_by_identity.pop(JUNK_IDENTITY, None)
    paths_by_identity.pop(_MARKET_DISTRACTOR_IDENTITY, None)
    groups = [paths for paths in paths_by_identity.values() if len(paths) >= images_per_identity]
    return [
        paths[index * len(paths) // images_per_identity]
        for paths in groups[:identity_count]
        for index in range(images_per_identity)
    ]


def create_link_directory(directory: Path, paths: Sequence[Path]) -> Path:
    """Create and return `directory`, with a symbolic link to each of `paths`."""
    directory.mkdir()
    for path in paths:
        (directory / path.name).symlink_to(path)
    return directory


def get_graphs_path(name: str) -> Path:
    return get_open_data_path(f"graphs/{name}.csv.xz")


def format_attack(metrics: dict[str, Any]) -> str:
    """Return the mAP in an attack's `metrics`, with its confidence interval and the chance level."""
    low, high = metrics["map_interval"]
    return (
        f"{100 * metrics['map']:.2f} mAP ({100 * low:.2f} to {100 * high:.2f}; "
        f"chance {100 * metrics['chance']['map']:.2f})"
    )


def list_highway_videos() -> list[Path]:
    return sorted(get_research_path("highway").glob("*.avi"))


def get_mot15_video() -> Path:
    return get_research_path("PETS09-S2L1/vtest.avi")


def list_fixed_camera_clips() -> list[Path]:
    return [*sorted(get_open_data_path("footage").glob("*.mp4")), *list_highway_videos(), get_mot15_video()]


def list_moving_camera_clips() -> list[Path]:
    return sorted(get_open_data_path("davis").glob("*.mp4"))


def load_mot15_boxes() -> dict[int, dict[int, BoxArray]]:
    """Return the ground-truth boxes of the MOT15 video, by frame index from 0 and then by person id."""
    boxes: dict[int, dict[int, BoxArray]] = defaultdict(dict)
    for row in np.loadtxt(get_research_path("PETS09-S2L1/gt.txt"), delimiter=","):
        frame_number, person_id, left, top, width, height = row[:6]
        boxes[int(frame_number) - 1][int(person_id)] = np.array([left, top, left + width, top + height])
    return boxes


@contextmanager
def open_scratch_store(**settings: Any) -> Iterator[tuple[Archive, Path]]:
    """Yield an empty store opened with `settings`, and a temporary directory. Both are deleted afterwards.

    If $PASSERBY_LIKE names a store, the new store has the same embedder.
    """
    with tempfile.TemporaryDirectory() as directory:
        template_store = os.environ.get("PASSERBY_LIKE")
        if template_store:
            shutil.copytree(template_store, Path(directory) / "store")
        with passerby.open(Path(directory) / "store", create=True, **settings) as archive:
            if sources := archive.sources():
                archive.forget([source.id for source in sources])
            yield archive, Path(directory)


def index_all(archive: Archive, paths: Sequence[Path]) -> list[passerby.Outcome]:
    """Index `paths`, and exit if a file fails: it stores nothing, which would look like a working guard."""
    outcomes = archive.index(paths)
    for outcome in outcomes:
        if outcome.status == "failed":
            raise SystemExit(f"{outcome.path}: {outcome.reason}")
    return outcomes


def write_sheets(archive: Archive, output_directory: Path) -> None:
    """Write contact sheets of every view in `archive` to `output_directory`."""
    thumbnails = []
    for sighting in archive.sightings():
        for view in sighting.views:
            caption = f"{sighting.label} {Path(sighting.source).stem[-9:]} {view.time:.1f}"
            thumbnails.append((view.id, caption, archive.thumbnail(view.id)))
    write_thumbnails(output_directory, thumbnails)


def format_fraction(count: float, total: float) -> str:
    return f"{count:g} of {total:g} ({count / max(total, 1):.1%})"


def _resolve_data_path(environment_variable: str, name: str) -> Path:
    path = Path(os.environ.get(environment_variable, f"${environment_variable}")) / name
    if not path.exists():
        raise SystemExit(f"{path} is missing: see docs/benchmarks.md")
    return path.resolve()
