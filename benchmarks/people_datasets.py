"""Labelled people in night, infrared, thermal, overhead, rider and mobility-aid photos.

Each loader returns the photos of the tuning half or of the reporting half. No scene is in both.
"""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from benchmarks import data
from passerby.shared import geometry
from passerby.shared.geometry import BoxArray, Mask

_MSRS_PERSON_CLASS = 2
_MSRS_MIN_PERSON_PIXELS = 20
"""A smaller connected component is a fragment of another person's mask."""
_MSRS_TUNING_FRAMES = (range(380), range(680, 1000))
"""The first halves of the daytime drive and of the night drive."""
_NIRPED_PEDESTRIAN_CATEGORIES = (1, 2)
_NIRPED_RIDER_CATEGORIES = (3, 4)
_HIT_UAV_PERSON_CATEGORY = 0
_VISDRONE_PERSON_CATEGORIES = (0, 1)
_WHEELCHAIR_USER_CLASS = 1
_RIDER_BOX_FRACTIONS = np.array([0.25, 0.1, 0.75, 0.5])
"""The rider's head and torso in a motorcycle crop, as xyxy fractions. Model-labelled."""


@dataclass(frozen=True)
class LabelledPhoto:
    """A photo with either a box around each person, or a semantic segmentation."""

    path: Path
    person_boxes: list[BoxArray]
    segmentation_path: Path | None = None

    def load_masks(self) -> list[Mask]:
        """Return one mask per person. A box gives its inscribed ellipse, as its corners are background."""
        if self.segmentation_path:
            return _load_msrs_masks(self.segmentation_path)
        with Image.open(self.path) as image:
            rows, columns = np.ogrid[: image.height, : image.width]
        masks = []
        for box in self.person_boxes:
            center_x, center_y = geometry.get_centers(box)
            radius_x, radius_y = geometry.get_sizes(box) / 2
            distances = np.hypot((columns + 0.5 - center_x) / radius_x, (rows + 0.5 - center_y) / radius_y)
            masks.append(distances <= 1)
        return [mask for mask in masks if mask.any()]


def load_msrs(pattern: str, tuning: bool) -> list[LabelledPhoto]:
    """Return the MSRS test frames that match the glob `pattern` and show a person."""
    root = data.get_research_path("MSRS/test")
    photos = []
    for path in sorted(root.glob(pattern)):
        is_tuning = any(int(path.stem[:-1]) in frames for frames in _MSRS_TUNING_FRAMES)
        photo = LabelledPhoto(path, [], root / "Segmentation_labels" / path.name)
        if is_tuning == tuning and photo.load_masks():
            photos.append(photo)
    return photos


def load_nirped(tuning: bool) -> list[LabelledPhoto]:
    """Return miniNIRPed's validation frames, split by the day of recording."""
    root = data.get_research_path("NIRPed/data/miniNIRPed")
    labels = json.loads((root / "labels/val_mini.json").read_bytes())
    boxes_by_image = defaultdict(list)
    for annotation in labels["annotations"]:
        box = _convert_xywh_to_xyxy(annotation["bbox"])
        if annotation["category_id"] in _NIRPED_PEDESTRIAN_CATEGORIES:
            boxes_by_image[annotation["image_id"]].append(box)
        elif annotation["category_id"] in _NIRPED_RIDER_CATEGORIES:
            boxes_by_image[annotation["image_id"]].append(_get_upper_half(box))
    photos_by_day = defaultdict(list)
    for image in labels["images"]:
        path = root / "images&pickles/val" / image["file_name"]
        photos_by_day[path.name[:12]].append(LabelledPhoto(path, boxes_by_image[image["id"]]))
    return _select_alternate_scenes(photos_by_day, tuning)


def load_hit_uav(tuning: bool) -> list[LabelledPhoto]:
    """Return HIT-UAV's test frames, split by the day of recording."""
    root = data.get_research_path("HIT-UAV/normal_json")
    labels = json.loads((root / "annotations/test.json").read_bytes())
    boxes_by_image = defaultdict(list)
    for annotation in labels["annotation"]:
        if annotation["category_id"] == _HIT_UAV_PERSON_CATEGORY:
            boxes_by_image[annotation["image_id"]].append(_convert_xywh_to_xyxy(annotation["bbox"]))
    photos_by_day = defaultdict(list)
    for image in labels["images"]:
        photo = LabelledPhoto(root / "test" / image["filename"], boxes_by_image[image["id"]])
        photos_by_day[image["date_captured"]].append(photo)
    return _select_alternate_scenes(photos_by_day, tuning)


def load_visdrone(tuning: bool) -> list[LabelledPhoto]:
    """Return the first frame of each of VisDrone's validation sequences, split by sequence."""
    root = data.get_research_path("VisDrone/VisDrone2019-DET-val")
    photos_by_sequence: dict[str, list[LabelledPhoto]] = {}
    for path in sorted(root.glob("images/*.jpg")):
        labels = _read_yolo_labels(root / f"labels/{path.stem}.txt", path)
        boxes = [box for label, box in labels if label in _VISDRONE_PERSON_CATEGORIES]
        photos_by_sequence.setdefault(path.name.partition("_")[0], [LabelledPhoto(path, boxes)])
    return _select_alternate_scenes(photos_by_sequence, tuning)


def load_riders(tuning: bool) -> list[LabelledPhoto]:
    """Return the motorcycle crops of both traffic cameras, split by vehicle."""
    photos_by_vehicle = defaultdict(list)
    for path in sorted(data.get_open_data_path("vehicles").glob("cam*/motorcycle*.jpg")):
        with Image.open(path) as image:
            box = _RIDER_BOX_FRACTIONS * np.tile(image.size, 2)
        photos_by_vehicle[path.name].append(LabelledPhoto(path, [box]))
    return _select_alternate_scenes(photos_by_vehicle, tuning)


def load_wheelchair_users(tuning: bool) -> list[LabelledPhoto]:
    """Return photos of wheelchair users and their companions, split in the middle of the name order.

    A user's label includes the wheelchair, so only its upper half counts.
    """
    paths = sorted(data.get_research_path("wheelchair/datasets/roboflow").glob("*.jpg"))
    middle = len(paths) // 2
    photos = []
    for path in paths[:middle] if tuning else paths[middle:]:
        person_boxes = [
            _get_upper_half(box) if label == _WHEELCHAIR_USER_CLASS else box
            for label, box in _read_yolo_labels(path.with_suffix(".txt"), path)
        ]
        photos.append(LabelledPhoto(path, person_boxes))
    return photos


LOADERS: dict[str, Callable[[bool], list[LabelledPhoto]]] = {
    "night": partial(load_msrs, "vi/*N.png"),
    "near-infrared": load_nirped,
    "thermal": partial(load_msrs, "ir/*.png"),
    "thermal-overhead": load_hit_uav,
    "overhead": load_visdrone,
    "riders": load_riders,
    "wheelchairs": load_wheelchair_users,
}


def _load_msrs_masks(path: Path) -> list[Mask]:
    """Return the connected components of the person class at `path`. People who touch count as one."""
    with Image.open(path) as image:
        is_person = np.array(image) == _MSRS_PERSON_CLASS
    component_count, labels = cv2.connectedComponents(is_person.view(np.uint8))
    masks = [labels == label for label in range(1, component_count)]
    return [mask for mask in masks if mask.sum() >= _MSRS_MIN_PERSON_PIXELS]


def _read_yolo_labels(label_path: Path, image_path: Path) -> list[tuple[int, BoxArray]]:
    """Return the class and the box, in pixels of the image at `image_path`, of each row in `label_path`."""
    rows = np.array(label_path.read_text().split(), float).reshape(-1, 5)
    with Image.open(image_path) as image:
        boxes = geometry.convert_cxcywh_to_xyxy(rows[:, 1:], image.size)
    return list(zip(rows[:, 0].astype(int).tolist(), boxes, strict=True))


def _select_alternate_scenes(
    photos_by_scene: dict[str, list[LabelledPhoto]], tuning: bool
) -> list[LabelledPhoto]:
    """Return the photos with people from every other scene, starting with the first if `tuning`."""
    scenes = sorted(photos_by_scene)[0 if tuning else 1 :: 2]
    return [photo for scene in scenes for photo in photos_by_scene[scene] if photo.person_boxes]


def _convert_xywh_to_xyxy(values: list[float]) -> BoxArray:
    left, top, width, height = values
    return np.array([left, top, left + width, top + height], float)


def _get_upper_half(box: BoxArray) -> BoxArray:
    left, top, right, bottom = box
    return np.array([left, top, right, (top + bottom) / 2])
