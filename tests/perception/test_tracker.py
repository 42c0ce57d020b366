"""`Tracker` on scripted detections, with no detector and no video file."""

import numpy as np
import pytest

from passerby.services.perception.detection_pass import DetectionPass
from passerby.services.perception.motion.motion_model import MotionModel
from passerby.services.perception.tracking.track import TrackState
from passerby.services.perception.tracking.tracker import Tracker
from passerby.services.perception.tracking.tracker_config import TrackerConfig
from passerby.shared import geometry
from passerby.shared.records import UNKNOWN_LABEL
from scenes import build_detections

FRAME_SIZE = (320, 240)
INTERVAL_SECONDS = 0.5
BOX = np.array([100.0, 80, 140, 160])
DISTANT_BOX = np.array([260.0, 80, 300, 160])


def shift_box(box, pixels):
    """Return `box` moved to the right by `pixels`."""
    return box + np.array([pixels, 0, pixels, 0])


class ScriptedScene:
    """Drives a `Tracker` with the `TrackerConfig` fields in `overrides`.

    Each frame has one color, so optical flow never moves a box. A change of color counts as motion.
    """

    def __init__(self, **overrides):
        self.image = np.full((*FRAME_SIZE[::-1], 3), (200, 100, 60), np.uint8)
        self.motion = MotionModel(self.image, FRAME_SIZE)
        self.tracker = Tracker(self.motion, INTERVAL_SECONDS, TrackerConfig(**overrides))
        self.ended_tracks = []

    def change_color(self):
        """Switch to the next of three colors, none of which is an exposure change of another."""
        self.image = np.roll(self.image, 1, axis=2)

    def run_pass(self, *rows, has_motion=True, seconds=INTERVAL_SECONDS, static_boxes=(), roi=None):
        """Advance by `seconds`, detect the (label, score, box) `rows`, and return the visible tracks."""
        if has_motion:
            self.change_color()
        time = self.motion.time + seconds
        self.motion.add_frame(self.image, time)
        self.tracker.predict_tracks()
        region = geometry.get_frame_box(FRAME_SIZE) if roi is None else np.array(roi)
        detection_pass = DetectionPass(self.image, time, region, 1.0, build_detections(*rows))
        visible_tracks, ended_tracks = self.tracker.update_tracks(
            detection_pass, geometry.to_boxes(static_boxes)
        )
        self.ended_tracks += ended_tracks
        return visible_tracks

    def add_stationary_object(self):
        """Start a track at `BOX`, and return it once it is stationary."""
        self.run_pass(("suitcase", 0.9, BOX))
        (track,) = self.run_pass(has_motion=False)
        return track


def get_track_ids(tracks):
    return [track.track_id for track in tracks]


def test_track_ids_follow_the_objects_whatever_the_detection_order():
    scene = ScriptedScene()
    first, second = scene.run_pass(("car", 0.9, BOX), ("bus", 0.8, DISTANT_BOX))
    tracks = scene.run_pass(("bus", 0.95, shift_box(DISTANT_BOX, 5)), ("truck", 0.7, shift_box(BOX, 5)))
    assert get_track_ids(tracks) == [0, 1]
    assert first.box.tolist() == shift_box(BOX, 5).tolist()
    assert (first.label, first.score, first.hit_count) == ("truck", 0.7, 2)
    assert (second.label, second.state) == ("bus", TrackState.MOVING)


@pytest.mark.parametrize("label", ["person", "car"])
def test_low_score_detection_continues_a_track_but_starts_none(label):
    scene = ScriptedScene()
    assert scene.run_pass((label, 0.2, BOX)) == []
    assert get_track_ids(scene.run_pass((label, 0.9, BOX))) == [0]
    assert get_track_ids(scene.run_pass((label, 0.2, BOX))) == [0]
    assert scene.run_pass((label, 0.1, BOX)) == []


def test_confident_detection_is_matched_before_a_closer_low_confidence_one():
    scene = ScriptedScene()
    scene.run_pass(("car", 0.9, BOX))
    (track,) = scene.run_pass(("car", 0.3, BOX), ("car", 0.9, shift_box(BOX, 15)))
    assert track.box.tolist() == shift_box(BOX, 15).tolist()


@pytest.mark.parametrize(
    ("label", "overrides", "expected_id"),
    [
        ("person", {}, 0),
        ("person", {"person_box_buffer": 0}, 1),
        ("person", {"buffered_person_min_iou": 0.6}, 1),
        ("car", {}, 0),
        ("car", {"object_box_buffer": 0}, 1),
        ("car", {"buffered_object_min_iou": 0.6}, 1),
    ],
)
def test_buffered_stage_matches_a_box_that_moved_by_its_own_width(label, overrides, expected_id):
    scene = ScriptedScene(**overrides)
    scene.run_pass((label, 0.9, BOX))
    assert get_track_ids(scene.run_pass((label, 0.9, shift_box(BOX, 40)))) == [expected_id]


@pytest.mark.parametrize("labels", [("person", "dog"), ("dog", "person")])
def test_track_that_is_detected_as_a_person_once_is_a_person_track(labels):
    scene = ScriptedScene()
    for label in (*labels, "dog"):
        (track,) = scene.run_pass((label, 0.9, BOX))
    assert (track.track_id, track.is_person, track.hit_count) == (0, True, 3)
    assert scene.tracker.get_person_boxes().tolist() == [BOX.tolist()]


@pytest.mark.parametrize(("hit_count", "is_person"), [(2, True), (3, False)])
def test_only_an_unconfirmed_object_track_inside_a_person_is_converted(hit_count, is_person):
    scene = ScriptedScene()
    for _ in range(hit_count):
        (track,) = scene.run_pass(("cat", 0.9, [110, 80, 130, 100]))
    scene.run_pass(("person", 0.9, BOX))
    assert track.is_person == is_person


@pytest.mark.parametrize(("overrides", "expected_count"), [({}, 1), ({"duplicate_person_ioa": 1.0}, 2)])
def test_detection_inside_a_visible_person_starts_no_track(overrides, expected_count):
    scene = ScriptedScene(**overrides)
    scene.run_pass(("person", 0.9, BOX))
    assert len(scene.run_pass(("person", 0.9, BOX), ("person", 0.8, [100, 80, 140, 110]))) == expected_count


@pytest.mark.parametrize(("roi", "expected_count"), [([0, 0, 141, 240], 0), ([0, 0, 160, 240], 1)])
def test_object_that_is_truncated_by_the_roi_starts_no_track(roi, expected_count):
    assert len(ScriptedScene().run_pass(("car", 0.9, BOX), roi=roi)) == expected_count


@pytest.mark.parametrize("label", ["person", "car"])
@pytest.mark.parametrize(("overrides", "expected_miss_count"), [({}, 3), ({"max_track_age_seconds": 2.2}, 5)])
def test_moving_track_ends_after_the_maximum_age(label, overrides, expected_miss_count):
    scene = ScriptedScene(**overrides)
    (track,) = scene.run_pass((label, 0.9, BOX))
    for _ in range(expected_miss_count - 1):
        scene.run_pass()
    assert scene.tracker.tracks == [track]
    scene.run_pass()
    assert scene.ended_tracks == [track]
    assert scene.tracker.tracks == []


def test_person_track_survives_one_miss_however_late():
    scene = ScriptedScene()
    (track,) = scene.run_pass(("person", 0.9, BOX))
    scene.run_pass(seconds=4)
    assert scene.tracker.tracks == [track]
    scene.run_pass()
    assert scene.ended_tracks == [track]


@pytest.mark.parametrize(("seconds", "expected_id"), [(2, 0), (3, 1)])
def test_stale_object_track_does_not_match_a_new_detection(seconds, expected_id):
    scene = ScriptedScene()
    scene.run_pass(("car", 0.9, BOX))
    assert get_track_ids(scene.run_pass(("car", 0.9, BOX), seconds=seconds)) == [expected_id]


@pytest.mark.parametrize(("left", "has_ended"), [(300, False), (315, True)])
def test_track_ends_when_its_box_has_left_the_frame(left, has_ended):
    scene = ScriptedScene()
    (track,) = scene.run_pass(("car", 0.9, [left, 80, left + 40, 160]))
    assert (track in scene.ended_tracks) == has_ended


def test_optical_flow_moves_a_track_between_detection_passes():
    scene = ScriptedScene()
    texture = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)
    scene.image = texture.repeat(4, axis=0).repeat(4, axis=1)
    (track,) = scene.run_pass(("car", 0.9, BOX), has_motion=False)
    scene.motion.add_frame(np.roll(scene.image, 3, axis=1), scene.motion.time + 0.1)
    scene.tracker.predict_tracks()
    assert track.box == pytest.approx(shift_box(BOX, 3), abs=0.2)
    assert track.velocity == pytest.approx([30, 0], abs=2)


def test_object_with_unchanged_pixels_becomes_stationary_and_needs_no_detections():
    scene = ScriptedScene()
    (track,) = scene.run_pass(("suitcase", 0.9, BOX))
    scene.run_pass(has_motion=False, seconds=0.25)
    assert track.state is TrackState.MOVING
    scene.run_pass(has_motion=False, seconds=0.25)
    assert track.state is TrackState.STATIONARY
    assert scene.run_pass(has_motion=False, seconds=600) == [track]


@pytest.mark.parametrize(("pixels", "expected_state"), [(2, TrackState.STATIONARY), (15, TrackState.MOVING)])
def test_stationary_object_is_moving_again_if_it_is_detected_elsewhere(pixels, expected_state):
    scene = ScriptedScene()
    track = scene.add_stationary_object()
    assert scene.run_pass(("suitcase", 0.9, shift_box(BOX, pixels))) == [track]
    assert track.state is expected_state


def test_stationary_object_takes_no_part_in_the_buffered_stage():
    scene = ScriptedScene()
    scene.add_stationary_object()
    assert get_track_ids(scene.run_pass(("suitcase", 0.9, shift_box(BOX, 40)))) == [1]


@pytest.mark.parametrize(("overrides", "expected_id"), [({}, 1), ({"stationary_miss_limit": 3}, 0)])
def test_removed_stationary_object_does_not_match_its_replacement(overrides, expected_id):
    scene = ScriptedScene(**overrides)
    scene.add_stationary_object()
    scene.run_pass()
    scene.run_pass(has_motion=False)
    assert get_track_ids(scene.run_pass(("dog", 0.9, BOX), has_motion=False)) == [expected_id]


@pytest.mark.parametrize(("person_box", "has_ended"), [([60, 20, 180, 220], False), (DISTANT_BOX, True)])
def test_missing_stationary_object_expires_unless_a_person_occludes_it(person_box, has_ended):
    scene = ScriptedScene()
    track = scene.add_stationary_object()
    scene.run_pass(("person", 0.9, person_box), seconds=61)
    assert (track in scene.ended_tracks) == has_ended
    assert track.miss_count == int(has_ended)


def test_static_box_starts_an_unlabelled_stationary_track():
    scene = ScriptedScene()
    (track,) = scene.run_pass(static_boxes=[BOX], seconds=2)
    assert (track.label, track.state, track.stationary_since) == (UNKNOWN_LABEL, TrackState.STATIONARY, 2)


def test_static_box_extends_a_detected_object_and_later_detections_keep_that_box():
    scene = ScriptedScene()
    (track,) = scene.run_pass(("backpack", 0.9, BOX), static_boxes=[shift_box(BOX, 10)], seconds=2)
    assert scene.run_pass(("backpack", 0.9, BOX), has_motion=False) == [track]
    assert (track.label, track.hit_count) == ("backpack", 2)
    assert track.box.tolist() == [100, 80, 150, 160]


@pytest.mark.parametrize(("has_changed", "expected_ended_ids"), [(False, [1]), (True, [0, 1])])
def test_gap_ends_every_track_except_an_unchanged_stationary_one(has_changed, expected_ended_ids):
    scene = ScriptedScene()
    scene.add_stationary_object()
    scene.run_pass(("car", 0.9, DISTANT_BOX), has_motion=False)
    if has_changed:
        scene.change_color()
    scene.motion.add_frame(scene.image, 7200)
    assert get_track_ids(scene.tracker.end_tracks_at_gap()) == expected_ended_ids
