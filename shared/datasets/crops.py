"""Loads the images of a dataset's samples from its photos and videos."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np

from passerby.shared import geometry
from passerby.shared.datasets.file_errors import convert_file_errors
from passerby.shared.datasets.people import read_mask
from passerby.shared.datasets.samples import Dataset, Sample, group_by_identity
from passerby.shared.errors import BadInputError
from passerby.shared.geometry import BoxArray, Indices, Mask
from passerby.shared.images import RgbImage, get_image_size, shrink_to_fit
from passerby.shared.media.photo import Photo
from passerby.shared.media.reading import open_media

MAX_CROP_COUNT = 100_000
"""All crops are held in memory."""
_MIN_SIDE_PIXELS = 4
_MAX_SIDE_PIXELS = 256
"""The size of a store's thumbnails."""

_SamplesByFrame = dict[int | None, list[Sample]]


@dataclass(frozen=True)
class Crops:
    """Samples, and the cropped image of each."""

    samples: list[Sample]
    images: list[RgbImage]

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, rows: Sequence[int] | Indices) -> Self:
        return type(self)([self.samples[row] for row in rows], [self.images[row] for row in rows])

    def __add__(self, other: Self) -> Self:
        return type(self)(self.samples + other.samples, self.images + other.images)

    def group_by_identity(self) -> dict[str, list[int]]:
        """Return the row indices of each identity."""
        return group_by_identity(self.samples)

    def split_by_identity(self, identities: set[str]) -> tuple[Self, Self]:
        """Return the crops of `identities`, and all other crops."""
        is_selected = np.array([sample.identity in identities for sample in self.samples], bool)
        return self[np.flatnonzero(is_selected)], self[np.flatnonzero(~is_selected)]


@dataclass(frozen=True)
class Scene:
    """A whole photo or video frame, with the samples that lie in it."""

    image: RgbImage
    time: float
    samples: list[Sample]

    def get_box(self, sample: Sample) -> BoxArray:
        """Return the box of `sample`, clipped to the image, or the whole image if it has none."""
        size = get_image_size(self.image)
        return geometry.clip_boxes(np.array(sample.box), size) if sample.box else geometry.get_frame_box(size)

    def get_mask(self, sample: Sample) -> Mask:
        """Return the labelled mask of `sample` if it has one of the image's size, or a mask of its box."""
        if sample.mask:
            mask_path, label = sample.mask
            labels = read_mask(mask_path)
            if labels.shape == self.image.shape[:2]:
                return labels == label
        return geometry.boxes_to_mask(self.get_box(sample), get_image_size(self.image))


def crop_image(image: RgbImage, box: BoxArray) -> RgbImage:
    """Return a copy of `box` in `image`, scaled down to at most the size of a store's thumbnails."""
    return shrink_to_fit(image[geometry.to_slices(box)], _MAX_SIDE_PIXELS).copy()


def load_crops(dataset: Dataset, samples: list[Sample], progress: Callable[[float], None]) -> Crops:
    """Return the crops of the readable `samples`, grouped by file and frame.

    The others are recorded in `dataset.problems`. Raises `BadInputError` if none is readable, or if there are
    more than `MAX_CROP_COUNT`.
    """
    if len(samples) > MAX_CROP_COUNT:
        raise BadInputError(f"{dataset.root} has {len(samples)} images, and the limit is {MAX_CROP_COUNT}")
    crops = Crops([], [])
    for scene in load_scenes(dataset, samples):
        crops.samples.extend(scene.samples)
        crops.images.extend(crop_image(scene.image, scene.get_box(sample)) for sample in scene.samples)
        progress(len(crops) / len(samples))
    if not crops:
        raise BadInputError(f"no labelled image in {dataset.root} can be used{dataset.first_problem}")
    return crops


def load_scenes(dataset: Dataset, samples: list[Sample]) -> Iterator[Scene]:
    """Yield each photo or frame that holds `samples`, and record unusable samples in `dataset.problems`."""
    samples_by_file: dict[Path, _SamplesByFrame] = {}
    for sample in samples:
        samples_by_file.setdefault(sample.path, {}).setdefault(sample.frame, []).append(sample)
    for path, pending in samples_by_file.items():
        try:
            for scene in _read_scenes(path, pending):
                yield _drop_unusable_boxes(scene, dataset)
            cause = "the video has no such frame"
        except BadInputError as error:
            cause = str(error)
        for _ in range(sum(map(len, pending.values()))):
            dataset.record_skipped(path, cause)


def _drop_unusable_boxes(scene: Scene, dataset: Dataset) -> Scene:
    """Return `scene` without the samples whose boxes are too small, and record those in `dataset`."""
    usable_samples = []
    for sample in scene.samples:
        if geometry.get_sizes(scene.get_box(sample)).min() >= _MIN_SIDE_PIXELS:
            usable_samples.append(sample)
        else:
            cause = f"a box lies outside the image, or is under {_MIN_SIDE_PIXELS} pixels"
            dataset.record_skipped(sample.path, cause)
    return Scene(scene.image, scene.time, usable_samples)


def _read_scenes(path: Path, pending: _SamplesByFrame) -> Iterator[Scene]:
    """Yield the photo at `path`, or the frames that `pending` names, and remove each from `pending`."""
    with convert_file_errors(), open_media(path) as media:
        if isinstance(media, Photo):
            samples = [sample for frame_samples in pending.values() for sample in frame_samples]
            pending.clear()
            yield Scene(media.image, 0.0, samples)
            return
        last_index = max(index or 0 for index in pending)
        for index, frame in enumerate(islice(media.decode_frames(), max(last_index, 0) + 1)):
            if index in pending:
                yield Scene(frame.image, frame.time, pending.pop(index))
