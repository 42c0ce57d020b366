"""The guard's rules for video tracks. No candidate is released before its track has ended."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from passerby.services.guard import cropping
from passerby.services.guard.view_selection import SightingCandidate, ViewSelectionPolicy
from passerby.services.perception.detections import ConfidenceLevel
from passerby.services.perception.scheduling.motion_scheduler import TrackingUpdate
from passerby.services.perception.tracking.track import Track
from passerby.services.redaction.person_regions import WORN_LABELS, PersonRegions
from passerby.shared import geometry
from passerby.shared.geometry import BoxArray, Boxes

_MIN_UNATTENDED_PASS_COUNT = 3
"""The detection passes in which a doubtful object must be unattended, unless it is seen stationary."""
_MIN_EVIDENCE = 2
"""One doubtful detection, which counts 1, is often a shadow or a part of a person."""
_MOTION_WINDOW_SECONDS = 0.4
"""The recent time that decides whether a box is still, and which motion across it is masked."""
_MIN_UNMOVED_IOU = 0.6
"""An object with this IoU with its box before a person reached it was not carried anywhere."""
_MIN_PERSON_HIT_COUNT = 3
"""The detections from which a person track counts in `people_kept_out`."""

# Factors of a crop's quality.
_MAX_OCCLUSION_PENALTY = 0.5
_ROI_PASS_WEIGHT = 0.9
"""A full-frame pass shows the detector more detail, which saves a redetection."""
_EDGE_WEIGHT = 0.5


@dataclass
class _UnattendedInterval:
    """A time in which nobody carried an object. Each is a separate sighting, so none follows a carrier."""

    candidate: SightingCandidate
    last_box: BoxArray
    pass_count: int = 0
    was_stationary: bool = False
    was_fully_visible: bool = False
    evidence: int = 0
    """The sum of `_compute_evidence` over its detection passes."""

    def is_confirmed(self, was_ever_carried: bool) -> bool:
        """Return whether the object was observed well enough to be certain that it was unattended.

        A moving bag that is briefly unattended is with a person whom the detector missed. Something that only
        partly enters the frame may be a person's hair or sleeve.
        """
        is_unattended = (
            self.was_stationary
            or self.pass_count >= _MIN_UNATTENDED_PASS_COUNT
            or (self.was_fully_visible and not was_ever_carried)
        )
        return is_unattended and self.evidence >= _MIN_EVIDENCE


@dataclass
class _TrackHistory:
    """What the filter has observed of one track."""

    intervals: list[_UnattendedInterval] = field(default_factory=list)
    is_carried: bool = False
    was_ever_carried: bool = False
    label_counts: Counter[str] = field(default_factory=Counter)

    def list_possible_labels(self, track: Track) -> list[str]:
        """Return the current label of `track`, its most frequent one, and every worn label that it has had.

        A handbag that one detection pass labels a dog is still a handbag.
        """
        most_frequent_label = self.label_counts.most_common(1)[0][0]
        worn_labels = [label for label in WORN_LABELS if self.label_counts[label]]
        return [track.label, most_frequent_label, *worn_labels]


class TrackFilter:
    """Turns the tracking updates of one video into sighting candidates of unattended objects."""

    def __init__(self, policy: ViewSelectionPolicy) -> None:
        self._policy = policy
        self._histories: dict[Track, _TrackHistory] = {}
        self._person_track_count = 0
        self._max_simultaneous_people = 0

    @property
    def people_kept_out(self) -> int:
        """An estimate. Nobody is recognized, so a person who is lost and found again counts twice."""
        return max(self._person_track_count, self._max_simultaneous_people)

    def process_update(self, update: TrackingUpdate) -> list[SightingCandidate]:
        """Collect crops of the unattended objects in `update`. Return the candidates of its ended tracks."""
        detection_pass = update.detection_pass
        people = PersonRegions.from_detections(detection_pass.detections, update.person_boxes)
        person_count = sum(track.is_person for track in update.visible_tracks)
        self._max_simultaneous_people = max(self._max_simultaneous_people, person_count)

        unattended_tracks = self._update_histories(update, people)
        boxes = geometry.to_boxes([track.box for track in unattended_tracks])
        object_masks = self._policy.segment_boxes(detection_pass.image, boxes)
        for track, object_mask in zip(unattended_tracks, object_masks, strict=True):
            interval = self._extend_interval(track, update)
            masked_regions = people
            if track.is_stationary:
                # Motion across a stationary object is a person, whether or not the detector found them.
                since = detection_pass.time - _MOTION_WINDOW_SECONDS
                masked_regions = people.add_carried_boxes(update.motion.find_motion_boxes(track.box, since))
            crop = cropping.extract_crop(detection_pass, track.box, track.label, masked_regions, object_mask)
            # Unlike a distant person, a bollard is seen to be stationary.
            if crop and (track.is_stationary or not crop.may_be_distant_person):
                interval.candidate.add_crop(crop, _compute_quality_weight(track, update, boxes))
        return [candidate for track in update.ended_tracks for candidate in self._release_candidates(track)]

    def flush_candidates(self) -> list[SightingCandidate]:
        """Return the candidates of the tracks that lasted to the end of the video."""
        return [candidate for track in list(self._histories) for candidate in self._release_candidates(track)]

    def _update_histories(self, update: TrackingUpdate, people: PersonRegions) -> list[Track]:
        """Record each visible track of `update`. Return those that are not people or carried by `people`."""
        unattended_tracks = []
        for track in update.visible_tracks:
            history = self._histories.setdefault(track, _TrackHistory())
            history.label_counts[track.label] += 1
            labels = history.list_possible_labels(track)
            if track.is_person:
                history.intervals.clear()  # The crops collected so far showed a person too.
            elif people.find_carried_objects(np.tile(track.box, (len(labels), 1)), labels).any():
                history.is_carried = True
                history.was_ever_carried = True
            else:
                unattended_tracks.append(track)
        return unattended_tracks

    def _extend_interval(self, track: Track, update: TrackingUpdate) -> _UnattendedInterval:
        """Add `update` to the current unattended interval of `track`, or to a new one, and return that."""
        history = self._histories[track]
        time = update.detection_pass.time
        if not history.intervals or (history.is_carried and _has_moved(track, history.intervals[-1])):
            # A small object may have been there long before a full-frame pass found it.
            start = time if history.was_ever_carried else update.motion.get_stationary_time(track.box)
            candidate = self._policy.create_candidate(start, track)
            history.intervals.append(_UnattendedInterval(candidate, track.box))
        history.is_carried = False

        interval = history.intervals[-1]
        interval.candidate.end = time
        interval.last_box = track.box
        interval.pass_count += 1
        interval.was_fully_visible |= not _is_at_edge(track, update)
        interval.was_stationary |= track.is_stationary or _has_still_pixels(track, update)
        interval.evidence += _compute_evidence(track, update)
        return interval

    def _release_candidates(self, track: Track) -> list[SightingCandidate]:
        """Drop the history of the ended `track`, and return its confirmed candidates. A person has none."""
        history = self._histories.pop(track, _TrackHistory())
        if track.is_person:
            if track.hit_count >= _MIN_PERSON_HIT_COUNT:
                self._person_track_count += 1
            return []
        if history.intervals and not history.is_carried:
            history.intervals[-1].candidate.end = track.last_seen_time
            history.intervals[-1].was_stationary |= track.is_stationary
        return [
            interval.candidate
            for interval in history.intervals
            if interval.candidate.selected_crops and interval.is_confirmed(history.was_ever_carried)
        ]


def _has_moved(track: Track, interval: _UnattendedInterval) -> bool:
    """Return whether `track` has left its box of `interval`. If not, a person only passed or touched it."""
    return bool(geometry.compute_iou(track.box, interval.last_box)[0, 0] < _MIN_UNMOVED_IOU)


def _has_still_pixels(track: Track, update: TrackingUpdate) -> bool:
    """Return whether the box of `track` has shown no motion for `_MOTION_WINDOW_SECONDS`."""
    time = update.detection_pass.time
    return time > _MOTION_WINDOW_SECONDS and update.motion.is_still(track.box, time - _MOTION_WINDOW_SECONDS)


def _is_at_edge(track: Track, update: TrackingUpdate) -> bool:
    return bool(geometry.is_at_edge(track.box, update.motion.size))


def _compute_evidence(track: Track, update: TrackingUpdate) -> int:
    """Return how strongly `update` shows that `track` is a real object, from 0 to `_MIN_EVIDENCE`."""
    if track.stationary_since is not None:
        return _MIN_EVIDENCE
    is_detected = track.last_detected_time >= update.detection_pass.time
    if not is_detected or track.confidence_level == ConfidenceLevel.FAINT:
        return 0
    if update.is_full_frame or track.confidence_level == ConfidenceLevel.CERTAIN:
        return _MIN_EVIDENCE
    # An ROI pass has a low resolution, and mistakes road markings for cars.
    return 1 if track.confidence_level == ConfidenceLevel.FIRM else 0


def _compute_quality_weight(track: Track, update: TrackingUpdate, object_boxes: Boxes) -> float:
    """Return, up to 1, how confident, complete and unoccluded `track` is. `object_boxes` includes its box."""
    occluded_fraction = geometry.compute_ioa(track.box, object_boxes).sum() - 1
    weight = track.score**0.5 * (1 - _MAX_OCCLUSION_PENALTY * min(occluded_fraction, 1))
    if not update.is_full_frame:
        weight *= _ROI_PASS_WEIGHT
    if _is_at_edge(track, update):
        weight *= _EDGE_WEIGHT
    return weight
