"""Applies a treatment to one photo or video, and encodes the result."""

import heapq
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

import numpy as np

from passerby.services.anonymization.cached_detector import CachedDetector
from passerby.services.anonymization.corrections import Corrections
from passerby.services.anonymization.plate_tracking import track_plates
from passerby.services.anonymization.regions import (
    MANUAL_LABEL,
    PERSON_LABEL,
    UNSPECIFIED_LABEL,
    Region,
    RegionRecorder,
    build_regions,
)
from passerby.services.anonymization.targets import PersonInstance, RedactionTargets, compute_review_priority
from passerby.services.anonymization.treatments import Treatment, compute_changed_fraction
from passerby.services.anonymization.trimming import TimeRange
from passerby.services.audit.requests import Style
from passerby.services.perception.detections import Detections
from passerby.services.perception.detectors.plates import PLATE_LABEL, add_plate_margin
from passerby.services.perception.image_detection import is_person_crop
from passerby.services.perception.person_thresholds import CONFIDENT_PERSON_SCORE, LIKELY_PERSON_SCORE
from passerby.services.perception.tracking.iou_tracker import IouTracker
from passerby.services.perception.tracking.propagation import FrameRegions
from passerby.services.redaction.frame_redaction import FrameRedactor
from passerby.services.redaction.person_regions import add_mask_margin
from passerby.shared import geometry
from passerby.shared.geometry import Boxes
from passerby.shared.images import RgbImage, get_image_size
from passerby.shared.media.photo import Photo
from passerby.shared.media.video import Frame, Video
from passerby.shared.media.writing import encode_photo, write_video
from passerby.shared.prefetch import prefetch_items
from passerby.shared.records import Box

REVIEW_ITEM_COUNT = 12
_REVIEW_INTERVAL_SECONDS = 2
"""One review item is kept per interval, so that a single event does not fill the contact sheet."""
_STATISTICS_INTERVAL_SECONDS = 0.2
_MAX_TRACKED_BOXES = 5_000
"""The number of person boxes that are recorded per video, to measure its risk."""
_PREFETCH_FRAME_COUNT = 4


@dataclass(frozen=True)
class AnonymizationInput:
    """One photo or video, with its corrections and labels."""

    name: str
    """The path relative to the input directory."""
    path: Path
    corrections: Corrections
    labelled_boxes: dict[int | None, list[Box]]
    """The labelled people by frame index. The key of a photo is None."""
    is_crop: bool = False
    """Whether its label states that the whole image is one person."""
    keeps_directory: bool = False
    """Whether it lies in a dataset's directory of images, where it stays when it is renamed."""

    def get_labelled_boxes(self, frame_index: int | None) -> Boxes:
        return geometry.to_boxes(self.labelled_boxes.get(frame_index, []))


@dataclass
class FileStatistics:
    """What the report needs of a treated file. It holds no pixels. The field names are stored as JSON."""

    treatment: str
    frames: int = 0
    """The number of frames written."""
    changed: float = 0.0
    """The fraction of the pixels that changed."""
    damage: str = ""
    doubts: list[tuple[float, float]] = field(default_factory=list)
    """The highest review priorities, each with its time in seconds."""
    tracks: list[tuple[int, int, Box]] = field(default_factory=list)
    """The track id, frame index and box of each confident person."""
    is_video: bool = False
    first_frame_index: int = 0
    first_frame_time: float = 0.0
    """The position in the input of the output's first frame. `doubts` and `tracks` refer to the input."""
    region_counts: dict[str, int] = field(default_factory=dict)
    """The number of covered regions by label, summed over the frames."""


def find_photo_targets(
    detector: CachedDetector, file: AnonymizationInput, image: RgbImage, with_masks: bool
) -> RedactionTargets:
    """Return what to cover in `image`, the content of `file`. `with_masks` also segments the people."""
    size = get_image_size(image)
    file.corrections.validate_bounds(size, 0)
    is_crop = detector.covers_people and (file.is_crop or is_person_crop(size))
    if is_crop or not detector.covers_people:
        # The rotated and upscaled passes find only people, and a crop is covered even if nobody is detected.
        detections = file.corrections.remove_cleared(detector.detect_frame(image), 0)
    else:
        detections = detector.detect_photo(image, file.corrections)
    targets = detector.build_targets(image, detections, file.get_labelled_boxes(None), with_masks, is_crop)
    plates = detector.find_photo_plates(image, detections, is_crop)
    return targets.add_fill_regions(_build_plate_and_manual_regions(plates, file.corrections, 0))


def _build_plate_and_manual_regions(
    plates: Detections, corrections: Corrections, time: float
) -> list[Region]:
    """Return the `plates` that `corrections` does not clear at `time` seconds, and the boxes that it adds."""
    plates = corrections.remove_cleared(plates, time)
    regions = build_regions(PLATE_LABEL, add_plate_margin(plates.boxes), plates.scores)
    return regions + build_regions(MANUAL_LABEL, corrections.get_added_boxes(time))


def treat_photo(
    detector: CachedDetector,
    file: AnonymizationInput,
    photo: Photo,
    treatment: Treatment,
    style: Style,
    output: IO[bytes],
    recorder: RegionRecorder,
) -> FileStatistics:
    """Write `photo` to `output` with `treatment` applied in `style`, and return its statistics."""
    targets = find_photo_targets(detector, file, photo.image, treatment.needs_masks)
    treated = treatment(photo.image, targets, style)
    size = get_image_size(photo.image)
    recorder.add_frame(0.0, size, treatment.list_regions(targets, size))
    output.write(encode_photo(treated, photo.format_name))
    return FileStatistics(
        treatment.label,
        frames=1,
        changed=compute_changed_fraction(photo.image, treated),
        damage=photo.damage,
        doubts=[(targets.review_priority, 0.0)],
    )


class VideoTreatment:
    """Applies `treatment` in `style` to the video `file`. `report_progress` receives the written fraction.

    A second decoder runs ahead to find people, so that no full frame waits in memory for those regions.
    """

    def __init__(
        self,
        detector: CachedDetector,
        file: AnonymizationInput,
        treatment: Treatment,
        style: Style,
        time_range: TimeRange,
        recorder: RegionRecorder,
        report_progress: Callable[[float], None],
    ) -> None:
        self._detector = detector
        self._file = file
        self._treatment = treatment
        self._style = style
        self._time_range = time_range
        self._recorder = recorder
        self._needs_instances = treatment.needs_masks or style == "figure"
        self._report_progress = report_progress
        self._statistics = FileStatistics(treatment.label)
        self._tracker = IouTracker()
        self._last_recorded_time = -np.inf
        self._recorded_frame_count = 0

    def write_video(self, video: Video, output: IO[bytes], suffix: str, keep_audio: bool) -> FileStatistics:
        """Write the treated `video` to `output` in the container of `suffix`, and return its statistics."""
        redactor = FrameRedactor(
            self._detector.detect_frame,
            filter_detections=self._file.corrections.remove_cleared,
            select_extra_objects=self._detector.select_extra_objects,
            # A box with a lower score may have no instance, so it must not end a box's propagation.
            min_person_score=LIKELY_PERSON_SCORE if self._treatment.needs_masks else 0.0,
        )
        all_frames = self._needs_instances or bool(self._detector.extra_labels)
        with ExitStack() as stack:
            lookahead_video = stack.enter_context(Video(self._file.path))
            audio_source = stack.enter_context(Video(self._file.path)) if keep_audio else None
            selected_frames = self._time_range.select_frames(lookahead_video.decode_frames())
            lookahead_frames = prefetch_items(
                (frame for _, frame in selected_frames), depth=_PREFETCH_FRAME_COUNT
            )
            stack.enter_context(closing(lookahead_frames))
            video_regions = redactor.find_video_regions(lookahead_frames, all_frames)
            treated_frames = self._treat_frames(video, video_regions)
            is_excerpt = not self._time_range.is_whole
            write_video(output, suffix, video, treated_frames, audio_source, is_excerpt=is_excerpt)
        return replace(self._statistics, damage=video.damage, is_video=True)

    def _treat_frames(
        self, video: Video, video_regions: Iterator[FrameRegions]
    ) -> Iterator[tuple[Frame, RgbImage]]:
        """Yield each frame of `video` with its treated image, and update the statistics."""
        corrections = self._file.corrections
        search = self._detector.find_vehicle_plates if self._detector.covers_plates else None
        statistics = self._statistics
        for tracked in track_plates(zip(video_regions, self._decode_frames(video), strict=True), search):
            frame_index = statistics.first_frame_index + statistics.frames
            frame = tracked.frame
            regions = tracked.regions
            if not statistics.frames:
                corrections.validate_bounds(frame.size, video.duration)
            image = frame.image
            targets = self._build_targets(image, frame_index, regions)
            targets = targets.add_fill_regions(
                _build_plate_and_manual_regions(tracked.plates, corrections, frame.time)
            )
            treated = self._treatment(image, targets, self._style)
            self._recorder.add_frame(
                frame.time - statistics.first_frame_time,
                frame.size,
                self._treatment.list_regions(targets, frame.size),
            )

            detections = regions.record.detections
            is_due = frame.time - self._last_recorded_time > _STATISTICS_INTERVAL_SECONDS
            if detections is not None and regions.record.roi is None and is_due:
                changed_fraction = compute_changed_fraction(image, treated)
                self._record_statistics(frame_index, frame.time, detections, changed_fraction)
            statistics.frames += 1
            self._report_progress(self._time_range.compute_progress(frame.time, video.duration))
            yield frame, treated
        if self._time_range.is_whole:
            corrections.validate_bounds(frame.size, frame.time + frame.duration)

    def _decode_frames(self, video: Video) -> Iterator[Frame]:
        """Yield the frames of `video` that are written, and record where they start."""
        for count, (frame_index, frame) in enumerate(self._time_range.select_frames(video.decode_frames())):
            if count == 0:
                self._statistics.first_frame_index = frame_index
                self._statistics.first_frame_time = frame.time
            yield frame

    def _build_targets(self, image: RgbImage, frame_index: int, regions: FrameRegions) -> RedactionTargets:
        """Return the detected and labelled people of one frame, with the inferred `regions` as fill boxes."""
        detections = regions.record.detections
        labelled_boxes = self._file.get_labelled_boxes(frame_index)
        if detections is not None and self._needs_instances:
            targets = self._detector.build_targets(
                image, detections, labelled_boxes, self._treatment.needs_masks
            )
        else:
            targets = RedactionTargets([PersonInstance(box, is_confident=False) for box in labelled_boxes])
            targets = targets.add_fill_regions(self._build_detected_regions(regions))
        inferred_label = UNSPECIFIED_LABEL if self._detector.extra_labels else PERSON_LABEL
        return targets.add_fill_regions(
            build_regions(inferred_label, add_mask_margin(regions.inferred_boxes))
        )

    def _build_detected_regions(self, regions: FrameRegions) -> list[Region]:
        """Return the detected boxes of `regions`, which are people unless they are extra objects."""
        detections = regions.record.detections
        extra_regions = [] if detections is None else self._detector.build_extra_regions(detections)
        detected_regions = build_regions(
            PERSON_LABEL, add_mask_margin(regions.detected_boxes), regions.scores
        )
        extra_boxes = {tuple(region.box) for region in extra_regions}
        return extra_regions + [region for region in detected_regions if tuple(region.box) not in extra_boxes]

    def _record_statistics(
        self, frame_index: int, time: float, detections: Detections, changed_fraction: float
    ) -> None:
        """Add a fully searched frame to the mean changed fraction, the review items and the tracks."""
        statistics = self._statistics
        self._last_recorded_time = time
        self._recorded_frame_count += 1
        statistics.changed += (changed_fraction - statistics.changed) / self._recorded_frame_count

        items = [*statistics.doubts, (compute_review_priority(detections), time)]
        recent_items = [
            (priority, item_time)
            for priority, item_time in items
            if time - item_time < _REVIEW_INTERVAL_SECONDS
        ]
        older_items = [item for item in items if item not in recent_items]
        statistics.doubts = heapq.nlargest(REVIEW_ITEM_COUNT, [max(recent_items), *older_items])

        boxes = detections.select_people(CONFIDENT_PERSON_SCORE).boxes
        track_ids = self._tracker.assign_track_ids(boxes, time)
        if len(statistics.tracks) < _MAX_TRACKED_BOXES:
            for track_id, box in zip(track_ids, boxes, strict=True):
                statistics.tracks.append((track_id, frame_index, tuple(box.tolist())))
