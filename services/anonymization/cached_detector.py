"""Detection and segmentation for anonymization. Every result is cached, so that a stopped run resumes."""

import io
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from functools import cached_property

import numpy as np

from passerby.services.anonymization.corrections import Corrections
from passerby.services.anonymization.regions import Region
from passerby.services.anonymization.targets import RedactionTargets
from passerby.services.audit.job_context import JobContext
from passerby.services.perception.contrast import list_contrast_variants
from passerby.services.perception.detection_pass import DetectionPass
from passerby.services.perception.detections import Detections, Detector
from passerby.services.perception.detectors import plates
from passerby.services.perception.detectors.detr import Detr
from passerby.services.perception.detectors.open_vocabulary import OpenVocabularyDetector
from passerby.services.perception.detectors.rotation import RotationFallbackDetector
from passerby.services.perception.image_detection import FRAME_PLAN, PHOTO_PLAN, detect_image
from passerby.services.perception.person_thresholds import RELIABLE_PERSON_SCORE
from passerby.services.perception.segmentation.tile_segmenter import TileSegmenter
from passerby.services.redaction.person_regions import add_mask_margin
from passerby.shared import geometry
from passerby.shared.config.perception import GroundingDinoSettings
from passerby.shared.errors import ModelError
from passerby.shared.geometry import Array, BoxArray, Boxes
from passerby.shared.images import RgbImage, get_image_size
from passerby.shared.runtime.network import choose_device

METHOD_VERSION = 6
"""Raised in each release that finds people differently, so that a rerun keeps no earlier result."""
_MIN_EXTRA_OBJECT_SCORE = 0.15
"""The score from which an object with one of `extra_labels` is covered, even if it is not confident."""
_MIN_REDETECTION_IOU = 0.5
_MIN_LOW_CONTRAST_FRACTION = 0.75
"""A tile of which this fraction is dark or washed out is segmented with its contrast restored."""
_GPU_BATCH_SIZE = 64
_MASK_STRIDE_PIXELS = 4
"""Tile pixels per mask logit, along each axis."""


class CachedDetector:
    """Finds `targets`, and objects with `extra_labels`, through the result cache of `context`."""

    def __init__(self, context: JobContext, targets: Sequence[str], extra_labels: Sequence[str]) -> None:
        self.covers_people = "people" in targets
        self.covers_plates = "plates" in targets
        self.extra_labels = list(extra_labels)
        self._context = context
        self._device = choose_device(context.settings.device)
        detr = Detr(self._device)
        self._person_detector = RotationFallbackDetector(detr)
        self._open_vocabulary_detector: Detector | None = None
        self._cache_key = f"detections {METHOD_VERSION}"
        if unknown_labels := [label for label in extra_labels if label not in detr.labels]:
            self._load_open_vocabulary_detector(unknown_labels)
        if self.covers_plates:
            try:
                self._plate_detector = plates.PlateDetector(self._device)
            except ModelError as error:
                raise ModelError(
                    f"{str(error).rstrip('.')}. To leave number plates visible, pass --targets people"
                ) from error

    def detect_frame(self, image: RgbImage, roi: BoxArray | None = None) -> Detections:
        """Return the detections of `FRAME_PLAN` in `image`, or only in its box `roi`."""

        def detect_uncached() -> Detections:
            detections = detect_image(self._person_detector, image, FRAME_PLAN, roi).detections
            return self._add_open_vocabulary_detections(detections, image, roi)

        cache_key = self._cache_key if roi is None else f"{self._cache_key} roi={roi.tolist()}"
        detections = self._get_or_detect(cache_key, image, detect_uncached)
        return detections if self.covers_people else _remove_people(detections)

    def detect_photo(self, image: RgbImage, corrections: Corrections) -> Detections:
        """Return the detections of `PHOTO_PLAN` in `image`, except those that `corrections` clears."""

        def revise_upright_pass(upright_pass: DetectionPass) -> DetectionPass:
            # This equals the result of `detect_frame`, which `count_redetected_people` then finds cached.
            detections = self._get_or_detect(
                self._cache_key,
                image,
                lambda: self._add_open_vocabulary_detections(upright_pass.detections, image, None),
            )
            # A cleared person, such as a statue, is no evidence that the photo is upright.
            return replace(upright_pass, detections=corrections.remove_cleared(detections, 0))

        def detect_uncached() -> Detections:
            detection_pass = detect_image(
                self._person_detector, image, PHOTO_PLAN, revise_upright_pass=revise_upright_pass
            )
            return corrections.remove_cleared(detection_pass.detections, 0)

        cache_key = f"{self._cache_key} photo cleared={corrections.get_cleared_boxes(0).tolist()}"
        return self._get_or_detect(cache_key, image, detect_uncached)

    def find_photo_plates(self, image: RgbImage, detections: Detections, is_crop: bool) -> Detections:
        """Return the plates in `image`, which has `detections`. A person's crop needs a vehicle for one."""
        vehicle_boxes = plates.select_vehicles(detections)
        if not self.covers_plates or (is_crop and not len(vehicle_boxes)):
            return plates.build_plates(geometry.to_boxes([]), np.zeros(0))
        return plates.find_photo_plates(self._search_plates, image, vehicle_boxes)

    def find_vehicle_plates(self, image: RgbImage, vehicle_boxes: Boxes) -> list[Detections]:
        """Return the plates of each of `vehicle_boxes` in `image`."""
        return plates.find_vehicle_plates(self._search_plates, image, vehicle_boxes)

    def select_extra_objects(self, detections: Detections) -> Detections:
        """Return the `detections` that have one of `extra_labels`."""
        is_requested = np.isin(detections.labels, self.extra_labels)
        return detections[
            is_requested & (detections.is_confident | (detections.scores >= _MIN_EXTRA_OBJECT_SCORE))
        ]

    def build_extra_regions(self, detections: Detections) -> list[Region]:
        """Return a region for each of the `detections` that has one of `extra_labels`."""
        objects = self.select_extra_objects(detections)
        return list(
            map(Region, objects.labels.tolist(), add_mask_margin(objects.boxes), objects.scores.tolist())
        )

    def build_targets(
        self,
        image: RgbImage,
        detections: Detections,
        labelled_boxes: Boxes,
        with_masks: bool,
        is_crop: bool = False,
    ) -> RedactionTargets:
        """Return the people and extra objects to cover in `image`. `with_masks` also segments the people."""
        size = get_image_size(image)
        targets = RedactionTargets.from_detections(detections, size, list(labelled_boxes), is_crop)
        targets = targets.add_fill_regions(self.build_extra_regions(detections))
        return targets.add_masks(image, self._segment_tiles) if with_masks else targets

    def count_redetected_people(self, original: RgbImage, treated: RgbImage) -> tuple[int, int]:
        """Return how many of the people in `original` are still detected in `treated`, and their total."""
        original_boxes = self.detect_frame(original).select_people(RELIABLE_PERSON_SCORE).boxes
        treated_boxes = self.detect_frame(treated).select_people(RELIABLE_PERSON_SCORE).boxes
        is_redetected = (geometry.compute_iou(original_boxes, treated_boxes) >= _MIN_REDETECTION_IOU).any(1)
        return int(is_redetected.sum()), len(original_boxes)

    def _load_open_vocabulary_detector(self, labels: list[str]) -> None:
        """Load the open-vocabulary detector for the `labels` that DETR does not know."""
        settings = self._context.settings.grounding_dino or GroundingDinoSettings()
        try:
            self._open_vocabulary_detector = OpenVocabularyDetector(labels, settings, self._device)
        except ModelError as error:
            raise ModelError(f"DETR cannot find {', '.join(labels)}: {error}") from error
        self._cache_key += f" {labels} {settings.model} {settings.box_threshold}"

    def _add_open_vocabulary_detections(
        self, detections: Detections, image: RgbImage, roi: BoxArray | None
    ) -> Detections:
        if not self._open_vocabulary_detector:
            return detections
        return detections + detect_image(self._open_vocabulary_detector, image, FRAME_PLAN, roi).detections

    def _search_plates(self, canvas: RgbImage) -> Detections:
        cache_key = f"plates {METHOD_VERSION}"
        return self._get_or_detect(cache_key, canvas, lambda: self._plate_detector.detect_canvas(canvas))

    def _get_or_detect(self, cache_key: str, image: RgbImage, detect: Callable[[], Detections]) -> Detections:
        """Return the detections cached for `image` under `cache_key`. On a miss, call `detect`."""

        def serialize_detections(_: object) -> list[bytes]:
            buffer = io.BytesIO()
            np.savez(buffer, *astuple(detect()))
            return [buffer.getvalue()]

        cache = self._context.cache
        (serialized,) = cache.get_or_compute(cache_key, [image], serialize_detections, 1, lambda *_: None)
        return Detections(*np.load(io.BytesIO(serialized or b"")).values())

    def _segment_tiles(self, tiles: list[RgbImage]) -> list[Array]:
        """Return the mask logits of each of `tiles`, as float16 (height, width)."""

        def serialize_logits(batch: list[RgbImage]) -> list[bytes]:
            return [logits.astype("<f2").tobytes() for logits in self._segmenter(batch)]

        tiles = [_restore_contrast(tile) for tile in tiles]
        cache_key = f"outline {self._context.settings.segmenter}"
        batch_size = _GPU_BATCH_SIZE if self._device == "cuda" else 1
        cache = self._context.cache
        results = cache.get_or_compute(cache_key, tiles, serialize_logits, batch_size, lambda *_: None)
        row_count = len(tiles[0]) // _MASK_STRIDE_PIXELS
        return [np.frombuffer(result or b"", "<f2").reshape(row_count, -1) for result in results]

    @cached_property
    def _segmenter(self) -> TileSegmenter:
        return TileSegmenter(self._context.settings.segmenter, self._device)


def _remove_people(detections: Detections) -> Detections:
    return replace(detections, person_scores=np.zeros_like(detections.person_scores))


def _restore_contrast(tile: RgbImage) -> RgbImage:
    variants = list_contrast_variants(tile, _MIN_LOW_CONTRAST_FRACTION)
    return variants[0] if variants else tile
