"""Locates number plates with OWL-ViT, in whole photos and in crops of vehicles. No plate is ever read."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from passerby.services.perception.contrast import stretch_if_low_contrast
from passerby.services.perception.detections import ConfidenceLevel, Detections
from passerby.services.perception.detectors import owl_vit
from passerby.shared import geometry
from passerby.shared.geometry import Array, BoxArray, Boxes, Size
from passerby.shared.images import FILL_GREY, RgbImage, get_image_size, resize_image, scale_size
from passerby.shared.runtime.network import Device

PLATE_LABEL = "number plate"
_PROMPT = "a license plate"
_CONFIDENT_PLATE_SCORE = 0.15
"""The score from which a plate is covered wherever it is."""
_MIN_PLATE_SCORE = 0.05
"""The same for a plate on a vehicle. A lower value also covers lamps and badges."""
_MIN_SCORE_RATIO = 0.5
"""A plate that is not confident needs this fraction of the best score on its vehicle."""
_NESTED_IOA = 0.6
_MIN_ON_VEHICLE_IOA = 0.5
_MAX_PLATE_AREA_FRACTION = 0.15
"""Of a vehicle's box. A larger box that is not confident is a part of the vehicle's body."""
_MARGIN_FRACTION = 0.1
"""Covered around a plate, as a fraction of its shorter side."""
_MARGIN_PIXELS = 1

_VEHICLE_LABELS = ("bus", "car", "motorcycle", "truck")
_MIN_VEHICLE_SCORE = 0.3
_MIN_VEHICLE_SIDE_PIXELS = 48
"""The longer side. The plate of a smaller vehicle is under 15 pixels wide."""
_CROP_MARGIN_FRACTION = 0.05
_MIN_CROP_SIDE_PIXELS = 224
_MAX_CROP_SIDE_PIXELS = 384
"""A vehicle's crop is resized until the square root of its area lies between these."""
_MIN_CROP_GAIN = 1.25
"""A vehicle in a photo is also searched as a crop if that enlarges it by this factor."""
_CANVAS_SIDE_PIXELS = 768
_PATCH_SIDE_PIXELS = 32

CanvasSearch = Callable[[RgbImage], Detections]
"""`PlateDetector.detect_canvas`, or a cache around it."""


class PlateDetector:
    """Runs OWL-ViT with the prompt for a plate on `device`."""

    def __init__(self, device: Device) -> None:
        self._model = owl_vit.OwlVit(owl_vit.MODEL, [_PROMPT], device)

    def detect_canvas(self, image: RgbImage) -> Detections:
        """Return the plates that one pass finds in `image`, a photo or a canvas of crops."""
        boxes, probabilities = self._model.score_boxes(image)
        plates = build_plates(boxes, probabilities[:, 0])
        return plates[plates.scores >= _MIN_PLATE_SCORE]


def build_plates(boxes: Boxes, scores: Array) -> Detections:
    """Return a detection with `PLATE_LABEL` for each of `boxes` and its score."""
    row_count = len(boxes)
    labels = np.full(row_count, PLATE_LABEL)
    return Detections(boxes, labels, scores, np.zeros(row_count), np.full(row_count, ConfidenceLevel.FIRM))


def add_plate_margin(boxes: Boxes) -> Boxes:
    """Return the plate `boxes` expanded by the margin that is covered around each."""
    margins = _MARGIN_FRACTION * geometry.get_sizes(boxes).min(1, keepdims=True) + _MARGIN_PIXELS
    return boxes + margins * np.array([-1, -1, 1, 1])


def select_vehicles(detections: Detections) -> Boxes:
    """Return the boxes of the vehicles in `detections` that are large enough for a legible plate."""
    is_vehicle = np.isin(detections.labels, _VEHICLE_LABELS) & (detections.scores >= _MIN_VEHICLE_SCORE)
    is_large = geometry.get_sizes(detections.boxes).max(1) >= _MIN_VEHICLE_SIDE_PIXELS
    vehicles = detections[is_vehicle & is_large & (geometry.compute_areas(detections.boxes) > 0)]
    return vehicles.apply_nms(vehicles.scores).boxes


def find_photo_plates(search: CanvasSearch, image: RgbImage, vehicle_boxes: Boxes) -> Detections:
    """Return the plates in the whole `image`, and in crops of the vehicles that it shows too small."""
    plates = search(stretch_if_low_contrast(image))
    photo_scale = min(1.0, _CANVAS_SIDE_PIXELS / max(get_image_size(image)))
    crop_scales = np.array([_compute_crop_scale(box) for box in vehicle_boxes])
    small_boxes = vehicle_boxes[crop_scales >= _MIN_CROP_GAIN * photo_scale]
    return _select_plates(sum(find_vehicle_plates(search, image, small_boxes), plates), vehicle_boxes)


def find_vehicle_plates(search: CanvasSearch, image: RgbImage, vehicle_boxes: Boxes) -> list[Detections]:
    """Return the plates of each of `vehicle_boxes` in `image`. One pass searches a canvas of many crops."""
    size = get_image_size(image)
    crop_boxes = geometry.expand_boxes(vehicle_boxes, _CROP_MARGIN_FRACTION)
    crop_boxes = geometry.round_outward(geometry.clip_boxes(crop_boxes, size))
    crop_sizes = [scale_size(tuple(geometry.get_sizes(box)), _compute_crop_scale(box)) for box in crop_boxes]
    plates_by_index = {}
    for cells in _pack_cells(crop_sizes):
        canvas_plates = search(_draw_canvas(image, crop_boxes, cells))
        for cell in cells:
            is_in_cell = geometry.compute_ioa(canvas_plates.boxes, cell.box)[:, 0] > _MIN_ON_VEHICLE_IOA
            plates = _select_plates(canvas_plates[is_in_cell], cell.box[None])
            scale = geometry.get_sizes(crop_boxes[cell.index]) / geometry.get_sizes(cell.box)
            plates = replace(plates, boxes=geometry.to_crop_coordinates(plates.boxes, cell.box))
            plates_by_index[cell.index] = plates.transform_boxes(scale, crop_boxes[cell.index, :2])
    return [plates_by_index[index] for index in range(len(vehicle_boxes))]


def _select_plates(candidates: Detections, vehicle_boxes: Boxes) -> Detections:
    """Return the confident `candidates`, and the best ones on each of `vehicle_boxes`, after NMS."""
    is_inside = geometry.compute_ioa(candidates.boxes, vehicle_boxes) > _MIN_ON_VEHICLE_IOA
    max_areas = _MAX_PLATE_AREA_FRACTION * geometry.compute_areas(vehicle_boxes)
    is_on_vehicle = is_inside & (geometry.compute_areas(candidates.boxes)[:, None] <= max_areas)
    scores_by_vehicle = is_on_vehicle * candidates.scores[:, None]
    is_among_best = scores_by_vehicle > _MIN_SCORE_RATIO * scores_by_vehicle.max(0, initial=0)
    plates = candidates[(candidates.scores >= _CONFIDENT_PLATE_SCORE) | is_among_best.any(1)]
    ioas = geometry.compute_ioa(plates.boxes, plates.boxes)
    return plates[geometry.apply_nms(np.maximum(ioas, ioas.T) > _NESTED_IOA, plates.scores)]


def _compute_crop_scale(box: BoxArray) -> float:
    side = math.sqrt(geometry.compute_areas(box))
    scale = min(max(side, _MIN_CROP_SIDE_PIXELS), _MAX_CROP_SIDE_PIXELS) / side
    return min(scale, _CANVAS_SIDE_PIXELS / geometry.get_sizes(box).max())


@dataclass(frozen=True)
class _Cell:
    """The `box` of a canvas that holds the crop with `index`."""

    index: int
    box: BoxArray


def _pack_cells(sizes: Sequence[Size]) -> Iterator[list[_Cell]]:
    """Yield the cells of each canvas for crops of `sizes`, by next-fit decreasing-height shelf packing."""
    cells: list[_Cell] = []
    left = top = shelf_bottom = 0
    for index in sorted(range(len(sizes)), key=lambda index: -sizes[index][1]):
        width, height = sizes[index]
        if left + width > _CANVAS_SIDE_PIXELS:
            left = 0
            top = shelf_bottom
        if top + height > _CANVAS_SIDE_PIXELS:
            yield cells
            cells = []
            left = top = shelf_bottom = 0
        cells.append(_Cell(index, np.array([left, top, left + width, top + height], float)))
        left += width
        shelf_bottom = max(shelf_bottom, top + height)
    if cells:
        yield cells


def _draw_canvas(image: RgbImage, crop_boxes: Boxes, cells: Sequence[_Cell]) -> RgbImage:
    """Return the smallest canvas of whole patches that has, in each of `cells`, its crop of `image`."""
    corner = np.max([cell.box[2:] for cell in cells], 0)
    width, height = np.ceil(corner / _PATCH_SIDE_PIXELS).astype(int) * _PATCH_SIDE_PIXELS
    canvas = np.full((height, width, 3), FILL_GREY, np.uint8)
    for cell in cells:
        window = canvas[geometry.to_slices(cell.box)]
        crop = resize_image(image[geometry.to_slices(crop_boxes[cell.index])], get_image_size(window))
        window[:] = stretch_if_low_contrast(crop)
    return canvas
