"""Counts the Market-1501 people, whole and in parts, that are stored or are accepted as queries."""

from contextlib import suppress
from pathlib import Path

import typer
from PIL import Image

import passerby
from benchmarks import data
from passerby.shared.datasets.samples import sample_evenly

PARTS = {"whole": (0.0, 1.0), "upper body": (0.0, 0.5), "legs": (0.5, 1.0), "central band": (0.4, 0.575)}
"""The top and bottom of each part, as fractions of the height."""


def main(count: int = 400, queries: int = 200, tuning: bool = False, sheets: Path | None = None) -> None:
    """Sample `--count` of the 3,368 query crops, or of the training crops with `--tuning`."""
    crops = sample_evenly(data.list_market_images("bounding_box_train" if tuning else "query"), count)
    for part, (top, bottom) in PARTS.items():
        with data.open_scratch_store() as (archive, directory):
            files = [directory / f"{crop.stem}.png" for crop in crops]
            for crop, file in zip(crops, files, strict=True):
                with Image.open(crop) as image:
                    image.crop(
                        (0, round(top * image.height), image.width, round(bottom * image.height))
                    ).save(file)
            stored_count = sum(outcome.sightings > 0 for outcome in data.index_all(archive, files))
            query_files = sample_evenly(files, queries)
            accepted_count = 0
            for file in query_files:
                with suppress(passerby.Refused):
                    archive.search(file)
                    accepted_count += 1
            refused = data.format_fraction(len(query_files) - accepted_count, len(query_files))
            print(
                f"{part}: stored {data.format_fraction(stored_count, len(files))}; refused {refused}",
                flush=True,
            )
            if sheets:
                data.write_sheets(archive, sheets / part)


if __name__ == "__main__":
    typer.run(main)
