"""An ablation of the guard's stages, and counts of the detector's errors. Nothing is written to disk."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from passerby.services.audit.exposure import MIN_EXPOSED_FRACTION, ReconstructedFrame
from passerby.services.audit.job_context import JobContext
from passerby.services.audit.report import plots
from passerby.services.audit.report.contents import Report, Section
from passerby.services.guard import photo_filter
from passerby.services.guard.privacy_guard import PrivacyGuard
from passerby.services.guard.view_selection import ViewSelectionPolicy
from passerby.services.perception.detection_pass import DetectionPass
from passerby.services.perception.detections import Detections
from passerby.services.perception.person_thresholds import EXCLUSION_PERSON_SCORE
from passerby.services.redaction.person_regions import PersonRegions
from passerby.shared import geometry
from passerby.shared.datasets.crops import Scene
from passerby.shared.geometry import Array, BoolArray, Mask
from passerby.shared.images import get_image_size, to_jpeg
from passerby.shared.runtime.network import choose_device

_STAGE_LABELS = {
    "none": "No guard: every detection is stored",
    "exclusion": "Detections labelled person are dropped",
    "attachment": "So is what people wear or hold",
    "scrubbing": "People are painted out of the rest",
    "crop_check": "A classifier checks each view",
}
_CASE_LABELS = {
    "detected": "Detected as a person, and excluded",
    "undetected": "Not detected, and so not indexed",
    "misclassified": "Detected as something else: exclusion alone would index them",
    "false_positive": "Called a person with no labelled person there: an object lost, or someone unlabelled",
}
_MATCH_IOU = 0.5
"""A detection matches a labelled person only above this IoU."""
_SEGMENTER_CELL_SIZE_PIXELS = (341, 341)


def evaluate_guard_stages(report: Report, context: JobContext, scenes: Sequence[Scene]) -> None:
    """Add to `report` how many people in `scenes` each guard stage exposes, and the detector's errors.

    Each scene is treated as a photo. As many as fit in the time budget are used, and at least one.
    """
    guard = context.extractor.guard
    report_fraction = context.start_stage("Examining the guard's stages")
    exposed_counts = dict.fromkeys(_STAGE_LABELS, 0)
    detections_per_scene: list[Detections] = []
    for scene in scenes:
        detection_pass = guard.detect_photo(scene.image)
        detections_per_scene.append(_select_baseline_detections(detection_pass))
        for stage, stored_mask in _compute_stored_masks(guard, detection_pass).items():
            for sample in scene.samples:
                if stored_mask[scene.get_mask(sample)].mean() > MIN_EXPOSED_FRACTION:
                    exposed_counts[stage] += 1
        report_fraction(len(detections_per_scene) / len(scenes))
        if context.seconds_left < 0:
            break
    scenes = scenes[: len(detections_per_scene)]
    person_count = sum(len(scene.samples) for scene in scenes)
    report.figures["stages"] = {"pictures": len(scenes), "people": person_count, "exposed": exposed_counts}
    text = (
        f"The share of {person_count} people in {len(scenes)} images who would show in a stored view, "
        "as stages are added. "
        "From the painting on, a whole photo may be a view too. In video, tracking adds a further stage."
    )
    bars = [plots.Bar(_STAGE_LABELS[stage], count / person_count) for stage, count in exposed_counts.items()]
    plot = plots.plot_bars(bars, "People who show")
    report.sections.append(Section("What each stage of the guard adds", text, plot))
    _add_detection_errors(report, context, scenes, detections_per_scene)


def classify_detection_errors(ious: Array, is_person: BoolArray) -> dict[str, int]:
    """Match labelled people with detections by the Hungarian method, and return the count of each case.

    `ious` is float (people, detections). `is_person` says whether each detection has the label "person".
    """
    rows, columns = linear_sum_assignment(np.where(ious > _MATCH_IOU, ious, 0), maximize=True)
    matched_columns = columns[ious[rows, columns] > _MATCH_IOU]
    detected_count = int(is_person[matched_columns].sum())
    return {
        "detected": detected_count,
        "undetected": len(ious) - len(matched_columns),
        "misclassified": len(matched_columns) - detected_count,
        "false_positive": int(is_person.sum()) - detected_count,
    }


def _select_baseline_detections(detection_pass: DetectionPass) -> Detections:
    """Return the people and confident objects after class-agnostic NMS, as in the overlearning paper."""
    objects = detection_pass.detections.select_objects()
    people = detection_pass.detections.select_people(EXCLUSION_PERSON_SCORE)
    detections = people + objects[objects.is_confident]
    return detections.apply_nms(np.maximum(detections.person_scores, detections.scores))


def _compute_stored_masks(guard: PrivacyGuard, detection_pass: DetectionPass) -> dict[str, Mask]:
    """Return, for each stage, the pixels of the photo that would be stored if `guard` ended there."""
    size = get_image_size(detection_pass.image)
    detections = _select_baseline_detections(detection_pass)
    objects = detections[detections.scores > detections.person_scores]
    person_regions = PersonRegions.from_detections(detection_pass.detections)
    unattached_objects = objects[~person_regions.find_carried_objects(objects.boxes, objects.labels)]
    photo_crops = photo_filter.extract_photo_crops(detection_pass, ViewSelectionPolicy())
    crops = [crop for crop in (*photo_crops.objects, photo_crops.full_image) if crop]
    masked_views = [(tuple(crop.box), to_jpeg(crop.masked_image)) for crop in crops]
    sightings = guard.filter_photo_crops(photo_crops)
    cleared_views = [(view.box, view.jpeg) for sighting in sightings for view in sighting.views]
    return {
        "none": geometry.boxes_to_mask(detections.boxes, size),
        "exclusion": geometry.boxes_to_mask(objects.boxes, size),
        "attachment": geometry.boxes_to_mask(unattached_objects.boxes, size),
        "scrubbing": ReconstructedFrame.from_views(masked_views, size).visible_mask,
        "crop_check": ReconstructedFrame.from_views(cleared_views, size).visible_mask,
    }


def _add_detection_errors(
    report: Report, context: JobContext, scenes: Sequence[Scene], detections_per_scene: list[Detections]
) -> None:
    """Add to `report` the counts of `classify_detection_errors` over `scenes`.

    IoU is computed on masks if every labelled person has one, and otherwise on boxes.
    """
    if all(sample.mask for scene in scenes for sample in scene.samples):
        matched_on = "masks"
        ious_per_scene = _compute_mask_ious(context, scenes, detections_per_scene)
    else:
        matched_on = "boxes"
        ious_per_scene = map(_compute_box_ious, scenes, detections_per_scene)
    counts: Counter[str] = Counter(dict.fromkeys(_CASE_LABELS, 0))
    for ious, detections in zip(ious_per_scene, detections_per_scene, strict=True):
        counts.update(classify_detection_errors(ious, detections.person_scores >= detections.scores))
    report.figures["exclusion"] = dict(counts) | {"matched_on": matched_on}
    text = (
        "The four cases of the overlearning paper, in the same images. Detections are paired with labels "
        f"by the Hungarian method, where their {matched_on} overlap by an IoU of {_MATCH_IOU}."
    )
    rows = [[_CASE_LABELS[case], count] for case, count in counts.items()]
    report.sections.append(Section("Where the detector errs", text, None, ["Case", "Count"], rows))


def _compute_box_ious(scene: Scene, detections: Detections) -> Array:
    """Return the box IoU of each person in `scene` with each of `detections`, float (people, detections)."""
    person_boxes = geometry.to_boxes([scene.get_box(sample) for sample in scene.samples])
    return geometry.compute_iou(person_boxes, detections.boxes)


def _compute_mask_ious(
    context: JobContext, scenes: Sequence[Scene], detections_per_scene: list[Detections]
) -> Iterator[Array]:
    """Segment the detections, and yield the mask IoUs of each of `scenes`, float (people, detections)."""
    from passerby.services.perception.segmentation.sam import Segmenter

    context.report_progress("Segmenting detections", 0)
    segmenter = Segmenter(context.settings.segmenter, choose_device(context.settings.device))
    masks_per_scene = segmenter.segment_packed_images(
        [scene.image for scene in scenes],
        [detections.boxes for detections in detections_per_scene],
        _SEGMENTER_CELL_SIZE_PIXELS,
    )
    for scene, detection_masks in zip(scenes, masks_per_scene, strict=True):
        ious = []
        for person_mask in map(scene.get_mask, scene.samples):
            ious.append([(person_mask & mask).sum() / (person_mask | mask).sum() for mask in detection_masks])
        yield np.array(ious)
