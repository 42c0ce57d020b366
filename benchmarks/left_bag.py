"""An abandoned bag: it must be stored only after it is put down, and a text query must find it.

No public clip with a usable licence shows this, so real cut-outs are moved over the MOT15 background.
"""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import typer
from PIL import Image
from scipy.ndimage import binary_fill_holes, binary_opening

from benchmarks import data
from passerby.sample import FRAME_RATE, write_video
from passerby.shared.datasets.samples import sample_evenly
from passerby.shared.geometry import Mask
from passerby.shared.images import RgbImage, from_jpeg
from passerby.shared.media.video import Video

_DROP_SECONDS = 4.0
_VIDEO_SECONDS = 12
_GROUND_ROW = 540
_SPEED_PIXELS_PER_SECOND = 95
_BAG_OFFSETS = {"on the back": (-0.12, 0.2), "in the hand": (-0.2, 0.55), "in front": (0.1, 0.35)}
"""The bag's top left corner relative to the person's, as fractions of the person's height."""


def find_backpack_pixels(image: RgbImage) -> Mask:
    """Return the pixels of `image` that have the backpack's crimson, which is unique in the scene."""
    red, green, blue = image.astype(int).transpose(2, 0, 1)
    return (red > green + 50) & (blue > green + 10)


def extract_sprite(image: Image.Image, mask: Mask, height: int) -> Image.Image:
    """Return the `mask` part of `image` on a transparent background, scaled to `height`."""
    left, top, mask_width, mask_height = cv2.boundingRect(mask.astype(np.uint8))
    image = image.convert("RGB")
    image.putalpha(Image.fromarray(mask))
    sprite = image.crop((left, top, left + mask_width, top + mask_height))
    return sprite.resize((mask_width * height // mask_height, height))


def generate_frames(
    background: RgbImage, person: Image.Image, bag: Image.Image, bag_offset: tuple[float, float]
) -> Iterator[RgbImage]:
    """Yield frames in which `person` crosses `background`, with `bag` at `bag_offset` until it is dropped."""
    carried_top = _GROUND_ROW - (1 - bag_offset[1]) * person.height
    dropped_top = _GROUND_ROW - bag.height
    for index in range(_VIDEO_SECONDS * FRAME_RATE):
        time = index / FRAME_RATE
        canvas = Image.fromarray(background)
        canvas.paste(
            person, (round(_SPEED_PIXELS_PER_SECOND * time) - 60, _GROUND_ROW - person.height), person
        )
        bag_left = round(
            _SPEED_PIXELS_PER_SECOND * min(time, _DROP_SECONDS) - 60 + bag_offset[0] * person.height
        )
        bag_top = round(np.interp(time, [_DROP_SECONDS - 0.4, _DROP_SECONDS], [carried_top, dropped_top]))
        canvas.paste(bag, (bag_left, bag_top), bag)
        yield np.asarray(canvas)


def main(scenes: int = 24, sheets: Path | None = None) -> None:
    with Video(data.get_mot15_video()) as video:
        images = [frame.image for frame in islice(video.decode_frames(), 0, None, 50)]
    background = np.median(images, 0).astype(np.uint8)
    bag_photo = Image.open(data.get_open_data_path("objects/backpack/02.jpg"))
    red, green, _ = np.asarray(bag_photo).astype(int).transpose(2, 0, 1)
    bag_mask = binary_fill_holes(binary_opening(red > green + 25, iterations=3))

    root = data.get_research_path("PennFudanPed")
    for index, person_path in enumerate(sample_evenly(sorted(root.glob("PNGImages/*.png")), scenes)):
        position = list(_BAG_OFFSETS)[index % len(_BAG_OFFSETS)]
        height = (240, 150)[index // len(_BAG_OFFSETS) % 2]
        person_mask = np.asarray(Image.open(root / "PedMasks" / f"{person_path.stem}_mask.png")) == 1
        person = extract_sprite(Image.open(person_path), person_mask, height)
        bag = extract_sprite(bag_photo, bag_mask, height * 3 // 10)
        with data.open_scratch_store() as (archive, directory):
            write_video(
                directory / "walk.mp4", generate_frames(background, person, bag, _BAG_OFFSETS[position])
            )
            data.index_all(archive, [directory / "walk.mp4"])
            early_thumbnails = [
                from_jpeg(archive.thumbnail(view.id))
                for sighting in archive.sightings()
                for view in sighting.views
                if min(sighting.start, view.time) < _DROP_SECONDS
            ]
            carried_count = sum(find_backpack_pixels(image).mean() > 0.02 for image in early_thumbnails)
            hit = archive.search(text="red backpack")[0]
            is_found = abs(hit.view.box[3] - _GROUND_ROW) < 10 and hit.sighting.start >= _DROP_SECONDS
            print(
                f"{position}, {height} px tall: {carried_count} views while carried;"
                f" found by text: {is_found}"
                f" ({'strong' if hit.strong else 'weak'}, from {hit.sighting.start:.1f} s)"
            )
            if sheets:
                data.write_sheets(archive, sheets / str(index))


if __name__ == "__main__":
    typer.run(main)
