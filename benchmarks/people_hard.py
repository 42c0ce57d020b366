"""The guard on people who are hard to detect: Penn-Fudan's photos, with one transform at a time."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer
from PIL import Image

from benchmarks import coverage
from benchmarks.coverage import PersonMasks
from benchmarks.people_scenes import measure_leaks
from passerby import Sighting, View, audit
from passerby.shared import geometry
from passerby.shared.datasets.samples import sample_evenly
from passerby.shared.geometry import Array
from passerby.shared.images import RgbImage, get_image_size, resize_image, scale_size
from passerby.shared.media.photo import read_photo

Transform = Callable[[RgbImage, Array], tuple[RgbImage, Array]]
"""Transforms an image and its labels, uint8 (height, width): 0 is background, 1 the largest person."""


def _scale_with_labels(image: RgbImage, labels: Array, scale: float) -> tuple[RgbImage, Array]:
    size = scale_size(get_image_size(image), scale)
    return resize_image(image, size), cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT)


def _inpaint_people(image: RgbImage, labels: Array) -> RgbImage:
    return cv2.inpaint(image, cv2.dilate(labels, np.ones((7, 7), np.uint8)), 3, cv2.INPAINT_TELEA)


def rotate_largest_person(image: RgbImage, labels: Array) -> tuple[RgbImage, Array]:
    """Remove everyone, and paste the largest person horizontally at the bottom of the upright scene."""
    scene = _inpaint_people(image, labels)
    window = geometry.to_slices(geometry.mask_to_box(labels == 1))
    person = np.ascontiguousarray(np.rot90(image[window]))
    mask = np.rot90(labels[window] == 1).astype(np.uint8)
    person, mask = _scale_with_labels(person, mask, min(0.9, 0.9 * scene.shape[1] / mask.shape[1]))
    top = len(scene) - len(mask) - 5
    left = (scene.shape[1] - mask.shape[1]) // 2
    new_labels = np.zeros_like(labels)
    new_labels[top : top + len(mask), left : left + mask.shape[1]] = mask
    scene[new_labels > 0] = person[mask > 0]
    return scene, new_labels


def shrink_people(image: RgbImage, labels: Array) -> tuple[RgbImage, Array]:
    """Move the people to a corner of the scene, scaled so that the largest is 30 pixels tall."""
    scene = _inpaint_people(image, labels)
    _, height = geometry.get_sizes(geometry.mask_to_box(labels == 1))
    small_image, small_labels = _scale_with_labels(image, labels, 30 / height)
    window = np.s_[-len(small_image) - 20 : -20, 40 : 40 + small_image.shape[1]]
    scene[window][small_labels > 0] = small_image[small_labels > 0]
    new_labels = np.zeros_like(labels)
    new_labels[window] = small_labels
    return scene, new_labels


def truncate_largest_person(image: RgbImage, labels: Array) -> tuple[RgbImage, Array]:
    """Cut the image at the center column of the largest person, and keep the wider side."""
    center = round(geometry.mask_to_box(labels == 1)[::2].mean())
    window = np.s_[:, center:] if 2 * center < labels.shape[1] else np.s_[:, :center]
    return image[window], labels[window]


def simulate_night(image: RgbImage, labels: Array) -> tuple[RgbImage, Array]:
    """Convert the image to noisy grayscale at an eighth of its brightness."""
    gray = image.mean(2) / 8 + np.random.default_rng(0).normal(0, 2, labels.shape)
    return np.dstack([gray.clip(0, 255).astype(np.uint8)] * 3), labels


def crop_torso(image: RgbImage, labels: Array) -> tuple[RgbImage, Array]:
    """Crop to the torso of the largest person, scaled to a height of 480 pixels."""
    _, top, _, bottom = geometry.mask_to_box(labels == 1)
    rows = slice(round(top + 0.2 * (bottom - top)), round(top + 0.5 * (bottom - top)))
    left, _, right, _ = geometry.mask_to_box(labels[rows] == 1).astype(int)
    return _scale_with_labels(
        image[rows, left:right], labels[rows, left:right], 480 / (rows.stop - rows.start)
    )


TRANSFORMS: dict[str, Transform] = {
    "sideways": lambda image, labels: (np.rot90(image), np.rot90(labels)),
    "upside-down": lambda image, labels: (np.rot90(image, 2), np.rot90(labels, 2)),
    "lying": rotate_largest_person,
    "tiny": shrink_people,
    "half_out": truncate_largest_person,
    "dark": simulate_night,
    "close": crop_torso,
}


def measure_transform(name: str, photos: list[tuple[Path, PersonMasks]], sheets: Path | None) -> None:
    """Apply the transform `name` to `photos`. Print the leaks of indexing and the anonymization coverage."""
    masks_by_stem: dict[str, PersonMasks] = {}

    def get_masks(sighting: Sighting, _: View) -> PersonMasks:
        return masks_by_stem[Path(sighting.source).stem]

    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryDirectory() as output_directory:
        for photo, masks in photos:
            labels = np.zeros_like(next(iter(masks.values())), np.uint8)
            for label, mask in enumerate(sorted(masks.values(), key=lambda mask: -mask.sum()), 1):
                labels[mask] = label
            image, labels = TRANSFORMS[name](read_photo(photo).image, labels)
            Image.fromarray(image).save(Path(directory) / photo.name)
            masks_by_stem[photo.stem] = {
                f"{photo.stem}/{label}": labels == label for label in np.unique(labels[labels > 0])
            }
        measure_leaks(name, [Path(directory)], get_masks, sum(map(len, masks_by_stem.values())), sheets)
        audit.anonymize(directory, out=output_directory, treatment="box")
        result = coverage.Coverage()
        for stem, masks in masks_by_stem.items():
            image = read_photo(Path(output_directory, f"files/{stem}.png")).image
            result.add_frame(name, coverage.find_filled_pixels(image), masks, heads=False)
    print(f"  anonymized with boxes: {result}", flush=True)


def main(
    tuning: bool = False,
    count: int = 30,
    only: Annotated[list[str] | None, typer.Option()] = None,
    sheets: Path | None = None,
) -> None:
    photos = sample_evenly(list(coverage.load_penn_fudan_masks(tuning)), count)
    for name in only or TRANSFORMS:
        measure_transform(name, photos, sheets)


if __name__ == "__main__":
    typer.run(main)
