"""Measures, on the output images, how completely labelled people are redacted."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from benchmarks import data
from passerby.services.perception.motion.motion_model import compute_pixel_difference
from passerby.shared import geometry
from passerby.shared.datasets.people import read_mask
from passerby.shared.geometry import Array, Mask
from passerby.shared.images import FILL_GREY, RgbImage
from passerby.shared.media.video import Video

_HEAD_FRACTION = 0.15
"""The top part of a mask, as a fraction of its height."""
_NEAR_FRACTION = 0.05
"""A pixel is near a person within this fraction of their height from their mask."""
_MIN_BODY_COVERAGE = 0.95
_MIN_HEAD_COVERAGE = 0.99
_FILL_TOLERANCE_LEVELS = 10
_FOREGROUND_THRESHOLD_LEVELS = 40

PersonMasks = dict[object, Mask]
"""The mask of each labelled person in one image, by the person's id."""


@dataclass
class Coverage:
    """Accumulates redaction coverage over frames."""

    person_count: int = 0
    missed_people: list[str] = field(default_factory=list)
    background_counts: Array = field(default_factory=lambda: np.zeros((2, 2)))
    """Rows: the pixels that are not near a person, and those outside all masks. Columns: redacted, total."""

    def add_frame(self, name: str, redacted: Mask, people: PersonMasks, heads: bool = True) -> None:
        """Compare the `redacted` pixels of the frame `name` with `people`. With `heads`, check those too."""
        near_mask = np.zeros_like(redacted)
        people_mask = np.zeros_like(redacted)
        for person_id, mask in people.items():
            if not mask.any():
                continue
            _, top, _, bottom = geometry.mask_to_box(mask)
            head_rows = slice(round(top + _HEAD_FRACTION * (bottom - top)) + 1)
            body_coverage = redacted[mask].mean()
            head_coverage = redacted[head_rows][mask[head_rows]].mean()
            self.person_count += 1
            if body_coverage < _MIN_BODY_COVERAGE or (heads and head_coverage < _MIN_HEAD_COVERAGE):
                self.missed_people.append(f"{name}/{person_id} {body_coverage:.0%} (top {head_coverage:.0%})")
            distances = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3)
            near_mask |= distances <= _NEAR_FRACTION * (bottom - top)
            people_mask |= mask
        self.background_counts += [
            (redacted[~mask].sum(), (~mask).sum()) for mask in (near_mask, people_mask)
        ]

    def __str__(self) -> str:
        far_fraction, outside_fraction = self.background_counts[:, 0] / self.background_counts[:, 1]
        covered_count = self.person_count - len(self.missed_people)
        return (
            f"covered {data.format_fraction(covered_count, self.person_count)}; "
            f"changed {far_fraction:.1%} away from them, {outside_fraction:.1%} outside their masks; "
            f"missed: {', '.join(self.missed_people[:30]) or 'none'}"
        )


def find_filled_pixels(image: RgbImage) -> Mask:
    """Return the pixels of `image` that have the redaction fill color, allowing for compression."""
    return compute_pixel_difference(image, np.full_like(image, FILL_GREY)) <= _FILL_TOLERANCE_LEVELS


def load_penn_fudan_masks(tuning: bool) -> Iterator[tuple[Path, PersonMasks]]:
    """Yield Penn-Fudan photos and their masks: every fourth photo if `tuning`, and otherwise the rest."""
    root = data.get_research_path("PennFudanPed")
    for index, photo in enumerate(sorted(root.glob("PNGImages/*.png"))):
        if (index % 4 == 0) == tuning:
            labels = read_mask(root / "PedMasks" / f"{photo.stem}_mask.png")
            yield photo, {person_id: labels == person_id for person_id in np.unique(labels)[1:].tolist()}


def load_mot15_masks() -> Iterator[PersonMasks]:
    """Yield the masks of each MOT15 frame: the foreground pixels in each loose ground-truth box."""
    ground_truth = data.load_mot15_boxes()
    with Video(data.get_mot15_video()) as video:
        images = [frame.image for index, frame in enumerate(video.decode_frames()) if index % 20 == 0]
    background = np.median(images, 0).astype(np.uint8)
    with Video(data.get_mot15_video()) as video:
        for index, frame in enumerate(video.decode_frames()):
            foreground = compute_pixel_difference(frame.image, background) > _FOREGROUND_THRESHOLD_LEVELS
            yield {
                person_id: foreground & geometry.boxes_to_mask(box, frame.size)
                for person_id, box in ground_truth[index].items()
            }


def load_davis_masks(name: str) -> Iterator[PersonMasks]:
    """Return the masks of each frame of the DAVIS video `name`, which has one labelled person."""
    return ({1: mask} for mask in np.load(data.get_open_data_path(f"davis/{name}.masks.npz"))["masks"])


def load_video_masks() -> dict[Path, Iterator[PersonMasks]]:
    """Return the masks of each frame, for each video with labelled people."""
    masks = {data.get_mot15_video(): load_mot15_masks()}
    for name in ("breakdance", "parkour"):
        masks[data.get_open_data_path(f"davis/{name}.mp4")] = load_davis_masks(name)
    return masks
