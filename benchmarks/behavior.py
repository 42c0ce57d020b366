"""Record the product's behavior on fixed inputs, to show that a refactoring has not changed it.

Run it before and after the change, and compare the two files with `diff`. It uses only the public API.
Scores differ between CPU models, so compare recordings from one machine.
"""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

import passerby
from benchmarks import data
from passerby import audit, train
from passerby.archive import Archive

Recording = Iterator[tuple[str, Any]]
"""Pairs of a unique name and a JSON value."""

_VIDEO_NAMES = (
    "footage/asl-walk.mp4",
    "footage/bottle-detection.mp4",
    "footage/car-detection.mp4",
    "davis/horsejump-high.mp4",
    "davis/scooter-black.mp4",
)
_PHOTO_NAMES = (
    "objects/backpack/00.jpg",
    "objects/backpack/02.jpg",
    "objects/can/01.jpg",
    "objects/clock/00.jpg",
    "objects/monster_toy/01.jpg",
    "orientation/Landscape_6.jpg",
)
_TEXT_QUERIES = ("red car", "a bottle", "a horse", "a pink van", "a woman in a blue coat")
_QUERY_IMAGE_NAMES = ("objects/can/02.jpg", "objects/backpack/01.jpg", "objects/backpack/03.jpg")


def hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def record_sightings(archive: Archive) -> Recording:
    for outcome in archive.index([data.get_open_data_path(name) for name in _VIDEO_NAMES + _PHOTO_NAMES]):
        yield f"outcome {outcome.source_id}", [outcome.status, outcome.sightings, outcome.people_kept_out]
    for sighting in archive.sightings():
        yield f"sighting {sighting.id}", [sighting.label, sighting.start, sighting.end]
        for view in sighting.views:
            yield f"view {view.id}", [view.time, view.box, hash_bytes(archive.thumbnail(view.id))]


def record_hits(archive: Archive) -> Recording:
    queries: dict[str, dict[str, Any]] = {text: {"text": text} for text in _TEXT_QUERIES}
    queries |= {name: {"image": data.get_open_data_path(name)} for name in _QUERY_IMAGE_NAMES}
    queries["like"] = {"like": archive.sightings(label="car")[0]}
    for name, query in queries.items():
        try:
            hits = archive.search(**query, limit=5)
            yield f"hits {name}", [[hit.view.id, round(hit.score, 4), hit.strong] for hit in hits]
        except passerby.Refused:
            yield f"hits {name}", "refused"


def record_previews(archive: Archive) -> Recording:
    for name in ("davis/horsejump-high.mp4", "objects/can/01.jpg"):
        sighting = archive.sightings(source=data.get_open_data_path(name))[0]
        yield f"frame {name}", hash_bytes(archive.frame(sighting.views[0].id).jpeg)
        if sighting.end:
            yield f"clip {name}", hash_bytes(archive.clip(sighting.views[0].id))


def record_anonymization(directory: Path) -> Recording:
    inputs = directory / "inputs"
    inputs.mkdir()
    for name in ("footage/asl-walk.mp4", "objects/backpack/00.jpg", "objects/can/03.jpg"):
        shutil.copyfile(data.get_open_data_path(name), inputs / name.replace("/", "-"))
    audit.anonymize(inputs, out=directory / "anonymized")
    for file in sorted((directory / "anonymized/files").iterdir()):
        yield f"anonymized {file.name}", hash_bytes(file.read_bytes())


def write_labelled_riders(directory: Path) -> Path:
    """Write the crops of motorcyclists, with one subdirectory for each identity."""
    for camera in ("cam1", "cam2"):
        for crop in data.get_open_data_path(f"vehicles/{camera}").glob("motor*.jpg"):
            (directory / crop.stem).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(crop, directory / crop.stem / f"{camera}.jpg")
    return directory


def record_audits(directory: Path) -> Recording:
    riders = write_labelled_riders(directory / "riders")
    reports = {
        "dataset": audit.dataset(riders, out=directory / "dataset", minutes=0),
        "model": audit.model("clip", people=riders, out=directory / "model", minutes=0),
        "store": audit.store(directory / "store", people=riders, out=directory / "store-audit", minutes=0),
    }
    for kind, report in reports.items():
        yield f"audit {kind} verdict", report["verdict"]["level"]
        for attack in report["attacks"]:
            yield f"audit {kind} {attack['name']}", round(attack["map"], 4)
    card = train.attacker(people=riders, out=directory / "attacker", epochs=3)
    yield "attacker losses", [round(loss, 3) for loss in card["losses"]]


def main(out: Path) -> None:
    """Write one JSON line for each recorded value to `out`."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        with passerby.open(directory / "store", device="cpu") as archive:
            values = [*record_sightings(archive), *record_hits(archive), *record_previews(archive)]
        values += [*record_anonymization(directory), *record_audits(directory)]
    out.write_text("".join(f"{json.dumps(value)}\n" for value in values))


if __name__ == "__main__":
    typer.run(main)
