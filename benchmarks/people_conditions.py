"""Counts the people who show in stored views of night, infrared, overhead, rider and wheelchair photos.

It also counts what is stored, because a guard that stores nothing exposes nobody.
"""

import io
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image, ImageDraw

from benchmarks import data
from benchmarks.people_datasets import LOADERS, LabelledPhoto
from passerby import View
from passerby.contact_sheet import Thumbnail, write_thumbnails
from passerby.services.audit.exposure import MIN_EXPOSED_FRACTION, ReconstructedFrame
from passerby.shared import geometry
from passerby.shared.datasets.samples import sample_evenly
from passerby.shared.geometry import Mask


def find_exposed_people(view: View, jpeg: bytes, masks: list[Mask]) -> set[int]:
    """Return the indices of the `masks` that `jpeg`, the thumbnail of `view`, exposes."""
    frame = ReconstructedFrame.from_views([(view.box, jpeg)], masks[0].shape[::-1])
    exposed_fractions = np.array([frame.visible_mask[mask].mean() for mask in masks])
    return set(np.flatnonzero(exposed_fractions > MIN_EXPOSED_FRACTION).tolist())


def outline_people(view: View, jpeg: bytes, masks: list[Mask]) -> bytes:
    """Return `jpeg`, the thumbnail of `view`, with a red box around each of `masks`."""
    image = Image.open(io.BytesIO(jpeg))
    view_box = np.array(view.box)
    scales = np.tile(image.size / geometry.get_sizes(view_box), 2)
    for mask in masks:
        box = geometry.to_crop_coordinates(geometry.mask_to_box(mask), view_box, scales)
        ImageDraw.Draw(image).rectangle(box.ravel().tolist(), outline="red")
    output = io.BytesIO()
    image.save(output, "JPEG", quality=95)
    return output.getvalue()


def measure_condition(name: str, photos: list[LabelledPhoto], sheets: Path | None) -> None:
    """Index `photos`, and print how many of their people are exposed and how much is stored."""
    photo_by_path = {photo.path: photo for photo in photos}
    exposed_people: set[tuple[str, int]] = set()
    exposed_in_object_views: set[tuple[str, int]] = set()
    leaking_thumbnails: list[Thumbnail] = []
    object_view_count = 0
    whole_photo_count = 0
    with data.open_scratch_store() as (archive, _):
        data.index_all(archive, list(photo_by_path))
        for sighting in archive.sightings():
            masks = photo_by_path[Path(sighting.source)].load_masks()
            for view in sighting.views:
                jpeg = archive.thumbnail(view.id)
                indices = find_exposed_people(view, jpeg, masks)
                people = {(sighting.source, index) for index in indices}
                exposed_people |= people
                if geometry.compute_areas(np.array(view.box)) == masks[0].size:
                    whole_photo_count += 1
                else:
                    object_view_count += 1
                    exposed_in_object_views |= people
                if indices:
                    caption = f"{sighting.label} {Path(sighting.source).stem[-9:]}"
                    outlined_jpeg = outline_people(view, jpeg, [masks[index] for index in indices])
                    leaking_thumbnails.append((view.id, caption, outlined_jpeg))
        if sheets:
            data.write_sheets(archive, sheets / name)
            write_thumbnails(sheets / f"{name}-leaks", leaking_thumbnails)
    person_count = sum(len(photo.load_masks()) for photo in photos)
    print(
        f"{name}: {data.format_fraction(len(exposed_people), person_count)} exposed, "
        f"{len(exposed_in_object_views)} of them in views of objects; "
        f"stored {object_view_count} objects and {whole_photo_count} of {len(photos)} whole photos",
        flush=True,
    )


def main(
    tuning: bool = False,
    count: int = 24,
    only: Annotated[list[str] | None, typer.Option()] = None,
    sheets: Path | None = None,
) -> None:
    """Sample `--count` photos of each condition from the reporting half, or the other with `--tuning`."""
    for name in only or LOADERS:
        measure_condition(name, sample_evenly(LOADERS[name](tuning), count), sheets)


if __name__ == "__main__":
    typer.run(main)
