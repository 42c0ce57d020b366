"""Crops of parts of a person that are not recognizable as a person: a central band, upper clothing, a bag."""

from collections.abc import Sequence

import numpy as np

from passerby.services.audit.job_context import JobContext
from passerby.services.perception.detections import Detector
from passerby.services.perception.detectors.open_vocabulary import OpenVocabularyDetector, is_owl_vit
from passerby.services.perception.image_detection import SINGLE_PASS_PLAN, detect_image
from passerby.shared import geometry
from passerby.shared.config.perception import GroundingDinoSettings
from passerby.shared.geometry import BoxArray, Mask
from passerby.shared.images import FILL_GREY, RgbImage, get_image_size
from passerby.shared.runtime import hub
from passerby.shared.runtime.network import choose_device

BAND = "central band"
UPPER = "upper clothing"
BAG = "bag"
FRACTIONAL_BOXES = {
    # The overlearning paper's text would leave 2.5% of the height. These are the two heights that it names.
    BAND: (0, 0.4, 1, 0.575),
    "upper body": (0, 0, 1, 0.5),
    "legs": (0, 0.5, 1, 1),
}
"""The parts that have a fixed position: xyxy, as fractions of the person's box."""
_FRACTIONAL_TORSO_BOX = np.array([0.15, 0.17, 0.85, 0.52])
_DETECTOR_LABELS = {UPPER: (UPPER, "shirt", "jacket"), BAG: (BAG, "backpack", "handbag", "suitcase")}
_OWL_VIT_VOCABULARY = ("shirt", "jacket", BAG, "backpack", "handbag")
"""For "upper clothing", OWL-ViT returns the whole person."""
_OWL_VIT_BOX_THRESHOLD = 0.03
"""On crops of people, most of OWL-ViT's correct clothing boxes score below its default threshold."""
_MIN_SCORES = {UPPER: 0.0, BAG: 0.1}
"""Everybody wears upper clothing, but a bag with a lower score is often not there."""
_MAX_PART_HEIGHT_FRACTION = 0.7
"""A box that spans more of the image's height is the person, and not a part."""
_SEGMENTER_CELL_SIZE_PIXELS = (73, 146)
_MIN_PART_AREA_PIXELS = 30


def crop_body_part(person_image: RgbImage, part: str) -> RgbImage:
    """Return the region of `person_image` that `FRACTIONAL_BOXES` gives for `part`."""
    box = np.array(FRACTIONAL_BOXES[part]) * np.tile(get_image_size(person_image), 2)
    return person_image[geometry.to_slices(box)]


def segment_body_parts(
    context: JobContext, person_images: Sequence[RgbImage]
) -> tuple[dict[str, list[RgbImage | None]], str]:
    """Return crops of the upper clothing and the bag in `person_images`, and a sentence on the method.

    Each part has one entry per image: a crop on a gray background, or None where the part was not found.
    """
    from passerby.services.perception.segmentation.sam import Segmenter

    detector, method = load_part_detector(context)
    report_fraction = context.start_stage("Locating clothes and bags")
    boxes_per_image = []
    for image in person_images:
        boxes_per_image.append(locate_body_parts(detector, image))
        report_fraction(len(boxes_per_image) / len(person_images))

    segmenter = Segmenter(context.settings.segmenter, choose_device(context.settings.device))
    report_fraction = context.start_stage("Segmenting clothes and bags")
    prompts = [geometry.to_boxes(list(boxes.values())) for boxes in boxes_per_image]
    masks_per_image = segmenter.segment_packed_images(person_images, prompts, _SEGMENTER_CELL_SIZE_PIXELS)
    crops_by_part: dict[str, list[RgbImage | None]] = {part: [] for part in _DETECTOR_LABELS}
    for image, boxes, masks in zip(person_images, boxes_per_image, masks_per_image, strict=True):
        masks_by_part = dict(zip(boxes, masks, strict=True))
        for part, crops in crops_by_part.items():
            crops.append(_crop_to_mask(image, masks_by_part[part], boxes[part]) if part in boxes else None)
        report_fraction(len(crops_by_part[BAG]) / len(person_images))
    return crops_by_part, method


def load_part_detector(context: JobContext) -> tuple[Detector, str]:
    """Return the open-vocabulary detector if it is configured or cached, or else DETR, and its method."""
    configured = context.settings.grounding_dino
    settings = GroundingDinoSettings.from_arguments(model=configured.model if configured else None)
    if not (configured or hub.is_cached(settings.model, "model.safetensors")):
        method = "Bags were located by DETR, and upper clothing by its place in the box. SAM outlined both."
        return context.extractor.detector, method
    vocabulary: Sequence[str] = (UPPER, BAG)
    if is_owl_vit(settings.model):
        vocabulary = _OWL_VIT_VOCABULARY
        settings = GroundingDinoSettings(model=settings.model, box_threshold=_OWL_VIT_BOX_THRESHOLD)
    detector = OpenVocabularyDetector(vocabulary, settings, choose_device(context.settings.device))
    method = (
        f"Bags and upper clothing were located by {detector.model_name}, and outlined by SAM. "
        "Clothing that was not detected was located by its place in the box."
    )
    return detector, method


def locate_body_parts(detector: Detector, person_image: RgbImage) -> dict[str, BoxArray]:
    """Return the box of each part's best confident detection in `person_image`.

    Upper clothing that is not detected gets a fixed torso box. A bag that is not detected has no entry.
    """
    detections = detect_image(detector, person_image, SINGLE_PASS_PLAN).detections
    is_part = geometry.get_sizes(detections.boxes)[:, 1] <= _MAX_PART_HEIGHT_FRACTION * len(person_image)
    detections = detections[detections.is_confident & is_part]
    boxes = {UPPER: _FRACTIONAL_TORSO_BOX * np.tile(get_image_size(person_image), 2)}
    for part, labels in _DETECTOR_LABELS.items():
        candidates = detections[np.isin(detections.labels, labels) & (detections.scores >= _MIN_SCORES[part])]
        if len(candidates):
            boxes[part] = candidates.boxes[candidates.scores.argmax()]
    return boxes


def _crop_to_mask(image: RgbImage, mask: Mask, box: BoxArray) -> RgbImage | None:
    """Return `box` of `image`, gray outside `mask`, or None if too few pixels of `mask` lie in `box`."""
    slices = geometry.to_slices(box)
    if mask[slices].sum() < _MIN_PART_AREA_PIXELS:
        return None
    return np.where(mask[slices][..., None], image[slices], np.uint8(FILL_GREY))
