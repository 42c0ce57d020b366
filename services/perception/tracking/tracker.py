"""Multi-object tracking of people and objects, by detection.

Association is a cascade: confident detections before low-confidence ones, as in ByteTrack (Zhang et al.,
2022), and plain IoU before buffered IoU, as in C-BIoU (Yang et al., 2023). Between detection passes, boxes
are predicted by optical flow and not by a Kalman filter.
"""

from itertools import count

import numpy as np

from passerby.services.perception.detection_pass import DetectionPass
from passerby.services.perception.detections import Detections
from passerby.services.perception.motion import optical_flow
from passerby.services.perception.motion.motion_model import MotionModel
from passerby.services.perception.tracking.association import associate_boxes
from passerby.services.perception.tracking.track import Track, TrackState, get_track_boxes
from passerby.services.perception.tracking.tracker_config import TrackerConfig
from passerby.shared import geometry
from passerby.shared.geometry import Array, BoolArray, Boxes


class Tracker:
    """Maintains the tracks of one video.

    After each frame is added to `motion`, call `predict_tracks`. If the detector ran on that frame, call
    `update_tracks` next. `interval` is the time in seconds between detection passes while something moves.
    """

    def __init__(self, motion: MotionModel, interval: float, config: TrackerConfig | None = None) -> None:
        self._motion = motion
        self._config = config or TrackerConfig()
        self._stale_seconds = (
            self._config.max_track_age_seconds + self._config.stale_interval_count * interval
        )
        self._gray_image = motion.gray_image
        self._time = motion.time
        self._track_ids = count()
        self.tracks: list[Track] = []

    def get_person_boxes(self) -> Boxes:
        """Return the box of every person track, including those that the last detection pass missed."""
        return get_track_boxes([track for track in self.tracks if track.is_person])

    def end_tracks_at_gap(self) -> list[Track]:
        """Remove and return the tracks that a gap in the recording ends. Call on the first frame after it.

        A track continues only if it was stationary and its box still matches its patch.
        """
        ended_tracks = [
            track for track in self.tracks if not (track.is_stationary and self._matches_patch(track))
        ]
        self._remove_tracks(ended_tracks)
        # There is no optical flow across a gap.
        self._store_current_frame()
        return ended_tracks

    def predict_tracks(self) -> None:
        """Advance every track to the newest frame of the motion model, and update its state."""
        config = self._config
        time = self._motion.time
        moving_tracks = []
        for track in self.tracks:
            if self._motion.is_still(track.last_detected_box, since=track.last_verified_time):
                if track.is_stationary or time - track.last_detected_time >= config.min_stationary_seconds:
                    track.state = TrackState.STATIONARY
                    track.last_seen_time = time
                    track.box = track.last_detected_box
            elif (
                track.is_person
                or track.miss_count == 0
                or time - track.last_seen_time < config.max_track_age_seconds
            ):
                moving_tracks.append(track)
        if moving_tracks and time != self._time:
            self._apply_optical_flow(moving_tracks, elapsed_seconds=time - self._time)
        self._store_current_frame()

    def update_tracks(
        self, detection_pass: DetectionPass, static_boxes: Boxes
    ) -> tuple[list[Track], list[Track]]:
        """Update the tracks from `detection_pass`. Return the visible tracks and the tracks that ended.

        `static_boxes` are the new objects that `StaticObjectDetector` found in the same frame.
        """
        time = detection_pass.time
        stale_tracks = self._remove_stale_tracks(time)
        self._verify_stationary_objects(time)
        unmatched_people, unmatched_objects = self._run_association_stages(detection_pass)
        self._start_person_tracks(unmatched_people)
        self._start_object_tracks(unmatched_objects)
        self._start_unlabelled_tracks(static_boxes)
        self._merge_static_boxes(static_boxes, time)
        visible_tracks = [track for track in self.tracks if track.last_seen_time == time]
        expired_tracks = self._remove_expired_tracks(time)
        return visible_tracks, stale_tracks + expired_tracks

    # Prediction.

    def _store_current_frame(self) -> None:
        self._gray_image = self._motion.gray_image
        self._time = self._motion.time

    def _apply_optical_flow(self, tracks: list[Track], elapsed_seconds: float) -> None:
        """Move `tracks` from the stored frame to the newest one, and update their velocities."""
        motion = self._motion
        old_boxes = get_track_boxes(tracks) * motion.box_scale
        expected_shifts = np.array([track.velocity for track in tracks]) * elapsed_seconds
        new_boxes = optical_flow.track_boxes(self._gray_image, motion.gray_image, old_boxes, expected_shifts)
        for track, old_box, new_box in zip(tracks, old_boxes, new_boxes, strict=True):
            track.box = new_box / motion.box_scale
            track.velocity = geometry.get_centers(new_box - old_box) / elapsed_seconds

    def _matches_patch(self, track: Track) -> bool:
        return self._motion.matches_patch(track.last_detected_box, track.patch)

    def _verify_stationary_objects(self, time: float) -> None:
        """Mark each stationary object whose box still matches its patch as seen at `time`."""
        for track in self.tracks:
            if track.is_stationary_object and self._matches_patch(track):
                track.box = track.last_detected_box
                track.velocity = np.zeros(2)
                track.miss_count = 0
                track.last_seen_time = time
                track.last_verified_time = time

    # Association.

    def _run_association_stages(self, detection_pass: DetectionPass) -> tuple[Detections, Detections]:
        """Match tracks with detections. Return the unmatched people and objects that may start a track."""
        config = self._config
        people = detection_pass.detections.select_people(config.min_person_score)
        objects = detection_pass.detections.select_objects()
        is_truncated = self._is_truncated_by_roi(objects.boxes, detection_pass)
        objects = objects[(objects.scores >= config.min_object_score) & ~is_truncated]

        # Each stage receives the tracks and detections that the earlier stages left unmatched.
        person_tracks, people = self._associate_people(people)
        object_tracks, confident_objects = self._associate_objects(objects)
        # The detector can confuse the two classes in either direction. Both give a person track.
        confident_objects = self._associate_people_detected_as_objects(person_tracks, confident_objects)
        people = people[people.person_scores >= config.min_new_person_score]
        object_tracks, people = self._associate_objects_detected_as_people(object_tracks, people)
        self._convert_person_parts(object_tracks, detection_pass)
        return people, confident_objects

    def _is_truncated_by_roi(self, boxes: Boxes, detection_pass: DetectionPass) -> BoolArray:
        """Return which `boxes` end at an edge of the searched region that is not an edge of the frame."""
        is_inner_edge = detection_pass.region != geometry.get_frame_box(self._motion.size)
        tolerance = self._config.roi_edge_tolerance_pixels / detection_pass.scale
        return (is_inner_edge & (np.abs(boxes - detection_pass.region) < tolerance)).any(1)

    def _associate_people(self, people: Detections) -> tuple[list[Track], Detections]:
        """Run stages 1 and 2. Return the unmatched person tracks and the unmatched `people`."""
        config = self._config
        tracks = [track for track in self.tracks if track.is_person]
        tracks, people = self._associate_tracks(tracks, people, config.person_min_iou)
        return self._associate_tracks(
            tracks, people, config.buffered_person_min_iou, config.person_box_buffer
        )

    def _associate_objects(self, objects: Detections) -> tuple[list[Track], Detections]:
        """Run stages 3 to 5. Return the unmatched object tracks and the unmatched confident `objects`."""
        config = self._config
        tracks = [track for track in self.tracks if not track.is_person]
        confident_objects = objects[objects.is_confident]
        tracks, confident_objects = self._associate_tracks(tracks, confident_objects, config.object_min_iou)
        tracks, confident_objects = self._associate_tracks(
            tracks, confident_objects, config.buffered_object_min_iou, config.object_box_buffer
        )
        tracks, _ = self._associate_tracks(
            tracks, objects[~objects.is_confident], config.low_confidence_min_iou
        )
        return tracks, confident_objects

    def _associate_people_detected_as_objects(
        self, person_tracks: list[Track], objects: Detections
    ) -> Detections:
        """Run stage 6: continue `person_tracks` with `objects`. Return the unmatched `objects`."""
        _, objects = self._associate_tracks(person_tracks, objects, self._config.cross_class_min_iou)
        return objects

    def _associate_objects_detected_as_people(
        self, object_tracks: list[Track], people: Detections
    ) -> tuple[list[Track], Detections]:
        """Run stage 7: convert the `object_tracks` that match `people`. Return the unmatched of both."""
        unmatched_tracks, people = self._associate_tracks(
            object_tracks, people, self._config.cross_class_min_iou
        )
        for track in object_tracks:
            if track not in unmatched_tracks:
                track.is_person = True
        return unmatched_tracks, people

    def _convert_person_parts(self, object_tracks: list[Track], detection_pass: DetectionPass) -> None:
        """Convert the new, unmatched `object_tracks` that lie inside a detected person into person tracks.

        A head that enters the frame is often detected as a cat until the body follows.
        """
        config = self._config
        for track in object_tracks:
            is_confirmed = track.hit_count >= config.min_confirmed_hit_count
            if is_confirmed or track.is_stationary or track.last_seen_time >= detection_pass.time:
                continue
            person_boxes = detection_pass.detections.select_people(config.min_new_person_score).boxes
            if (geometry.compute_ioa(track.box, person_boxes) > config.person_part_ioa).any():
                track.is_person = True

    def _associate_tracks(
        self, tracks: list[Track], detections: Detections, min_iou: float, box_buffer: float = 0.0
    ) -> tuple[list[Track], Detections]:
        """Update the `tracks` that match `detections` by `min_iou`. Return the unmatched of both."""
        association = associate_boxes(self._compute_track_ious(tracks, detections.boxes, box_buffer), min_iou)
        for track_index, detection_index in association.matches:
            self._apply_detection(tracks[track_index], detections, detection_index)
        unmatched_tracks = [tracks[index] for index in association.unmatched_rows]
        return unmatched_tracks, detections[association.unmatched_columns]

    def _compute_track_ious(self, tracks: list[Track], boxes: Boxes, box_buffer: float) -> Array:
        """Return the IoU of `tracks` and `boxes`, (len(tracks), len(boxes)), expanded by `box_buffer`.

        The buffer is for targets that are too small or too fast for optical flow, so a stationary object
        takes no part in a buffered stage.
        """
        config = self._config
        track_boxes = geometry.expand_boxes(get_track_boxes(tracks), box_buffer)
        ious = geometry.compute_iou(track_boxes, geometry.expand_boxes(boxes, box_buffer))
        for row, track in enumerate(tracks):
            if not track.is_stationary_object:
                continue
            is_absent = track.miss_count >= config.stationary_miss_limit and track.last_seen_time < self._time
            if box_buffer or is_absent:
                ious[row] = 0
            else:
                # A person who passes in front of the object drags its predicted box away.
                last_detected_ious = geometry.compute_iou(track.last_detected_box, boxes)[0]
                ious[row] = np.maximum(ious[row], config.last_detected_iou_weight * last_detected_ious)
        return ious

    def _apply_detection(self, track: Track, detections: Detections, index: int) -> None:
        """Update `track` from row `index` of `detections`."""
        is_already_seen = track.last_seen_time == self._time
        box = detections.boxes[index]
        if is_already_seen and track.stationary_since is not None:
            # Keep the box that `_merge_static_boxes` refined.
            box = track.last_detected_box
        if track.is_stationary and not is_already_seen:
            iou = geometry.compute_iou(box, track.last_detected_box)[0, 0]
            if iou <= self._config.stationary_iou:
                track.state = TrackState.MOVING
        track.box = box
        track.last_detected_box = box
        track.patch = self._motion.extract_patch(box)
        track.label = str(detections.labels[index])
        track.score = float(detections.scores[index])
        track.confidence_level = detections.confidence_levels[index]
        track.hit_count += 1
        track.miss_count = 0
        track.last_seen_time = self._time
        track.last_detected_time = self._time
        track.last_verified_time = self._time

    # Creation.

    def _start_person_tracks(self, people: Detections) -> None:
        """Start a track for each of `people` that is not inside a visible person track."""
        ioas = geometry.compute_ioa(people.boxes, self._get_visible_boxes(is_person=True))
        is_duplicate = (ioas > self._config.duplicate_person_ioa).any(1)
        self._start_tracks(people[~is_duplicate], is_person=True)

    def _start_object_tracks(self, objects: Detections) -> None:
        """Start a track for each of `objects` that does not duplicate a visible object track."""
        ious = geometry.compute_iou(objects.boxes, self._get_visible_boxes(is_person=False))
        is_duplicate = (ious > self._config.duplicate_object_iou).any(1)
        self._start_tracks(objects[~is_duplicate], is_person=False)

    def _start_unlabelled_tracks(self, static_boxes: Boxes) -> None:
        """Start a track for each of `static_boxes` that belongs to no visible object track."""
        ious = geometry.compute_iou(static_boxes, self._get_visible_boxes(is_person=False))
        is_tracked = (ious > self._config.static_object_iou).any(1)
        self._start_tracks(Detections.from_unlabelled_boxes(static_boxes[~is_tracked]), is_person=False)

    def _get_visible_boxes(self, is_person: bool) -> Boxes:
        """Return the boxes of the person tracks, or of the object tracks, that are seen in this frame."""
        visible_tracks = [track for track in self.tracks if track.last_seen_time == self._time]
        return get_track_boxes([track for track in visible_tracks if track.is_person == is_person])

    def _start_tracks(self, detections: Detections, is_person: bool) -> None:
        for index, box in enumerate(detections.boxes):
            track = Track(
                track_id=next(self._track_ids),
                box=box,
                label=str(detections.labels[index]),
                score=detections.scores[index],
                confidence_level=detections.confidence_levels[index],
                is_person=is_person,
                last_seen_time=self._time,
                last_detected_box=box,
                patch=self._motion.extract_patch(box),
                last_detected_time=self._time,
                last_verified_time=self._time,
                start_time=self._time,
            )
            self.tracks.append(track)

    def _merge_static_boxes(self, static_boxes: Boxes, time: float) -> None:
        """Extend each visible object track by the `static_boxes` that overlap it, and make it stationary.

        Background subtraction gives the extent of a small object more accurately than the detector does.
        """
        for track in self.tracks:
            if track.is_person or track.last_seen_time != time:
                continue
            is_overlapping = geometry.compute_iou(track.box, static_boxes)[0] > self._config.static_object_iou
            if is_overlapping.any():
                track.box = geometry.compute_enclosing_box(
                    np.vstack([track.box, static_boxes[is_overlapping]])
                )
                track.last_detected_box = track.box
                track.patch = self._motion.extract_patch(track.box)
                track.state = TrackState.STATIONARY
                track.stationary_since = time

    # Removal.

    def _remove_stale_tracks(self, time: float) -> list[Track]:
        """Remove and return the moving object tracks that were last seen long before `time`.

        No detection pass runs while nothing moves, so they could otherwise match an unrelated new object.
        """
        moving_objects = [track for track in self.tracks if not (track.is_stationary or track.is_person)]
        stale_tracks = [
            track for track in moving_objects if time - track.last_seen_time > self._stale_seconds
        ]
        self._remove_tracks(stale_tracks)
        return stale_tracks

    def _remove_expired_tracks(self, time: float) -> list[Track]:
        """Count the misses at `time`. Remove and return the tracks that are too old or outside the frame."""
        person_boxes = self.get_person_boxes()
        expired_tracks = []
        for track in self.tracks:
            is_occluded = self._is_occluded(track, person_boxes)
            if not is_occluded and _is_missed(track, time):
                track.miss_count += 1
            if (not is_occluded and self._exceeds_max_age(track, time)) or self._has_left_frame(track):
                expired_tracks.append(track)
        self._remove_tracks(expired_tracks)
        return expired_tracks

    def _is_occluded(self, track: Track, person_boxes: Boxes) -> bool:
        """Return whether `track` is a stationary object behind `person_boxes`."""
        if not track.is_stationary_object:
            return False
        occluded_fraction = geometry.compute_ioa(track.last_detected_box, person_boxes).sum()
        return bool(occluded_fraction > self._config.occlusion_ioa)

    def _exceeds_max_age(self, track: Track, time: float) -> bool:
        """Return whether, at `time`, `track` has been missing for longer than its class and state allow."""
        config = self._config
        if track.is_person:
            is_too_old = time - track.last_detected_time > config.max_track_age_seconds
            return is_too_old and track.miss_count >= config.person_miss_limit
        if track.is_stationary:
            return time - track.last_seen_time > config.max_stationary_age_seconds
        return time - track.last_seen_time > config.max_track_age_seconds

    def _has_left_frame(self, track: Track) -> bool:
        in_frame_fraction = geometry.compute_ioa(track.box, geometry.get_frame_box(self._motion.size))[0, 0]
        return bool(in_frame_fraction < self._config.min_in_frame_fraction)

    def _remove_tracks(self, removed_tracks: list[Track]) -> None:
        self.tracks = [track for track in self.tracks if track not in removed_tracks]


def _is_missed(track: Track, time: float) -> bool:
    """Return whether the detection pass at `time` missed `track`. Moving objects expire by age alone."""
    if track.is_person:
        return track.last_detected_time < time
    return track.is_stationary and track.last_seen_time < time
