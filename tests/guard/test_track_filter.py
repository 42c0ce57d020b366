"""Tracking and the guard's track rules, on videos of colored blocks whose detections are known."""

import numpy as np
import pytest
from cv2 import GaussianBlur

from passerby.sample import paste_image, write_video
from passerby.services.guard.cropping import CandidateCrop
from passerby.services.guard.track_filter import TrackFilter
from passerby.services.guard.view_selection import ViewSelectionPolicy
from passerby.services.perception.scheduling.motion_scheduler import TrackingUpdate, track_video
from passerby.shared.config.perception import ScanSettings
from passerby.shared.geometry import boxes_to_mask
from passerby.shared.images import resize_image
from passerby.shared.media.video import Video
from scenes import BlockDetector, create_color_block, write_test_video

PERSON = create_color_block(0, 64, 200)
BAG = create_color_block(1, 48, 48)
CAR = create_color_block(2, 160, 80)
LABELS = {0: "person", 1: "backpack", 2: "car"}


def collect_candidates(path, detector=None, after_detection_pass=lambda time: None):
    """Return the candidates of the video at `path`, in order of their start."""
    track_filter = TrackFilter(ViewSelectionPolicy())
    candidates = []
    with Video(path) as video:
        for update in track_video(video, detector or BlockDetector(LABELS), ScanSettings(), gated=True):
            if isinstance(update, TrackingUpdate):
                candidates += track_filter.process_update(update)
                after_detection_pass(update.detection_pass.time)
    return sorted(candidates + track_filter.flush_candidates(), key=lambda candidate: candidate.start)


def list_labels(candidates):
    return [candidate.label for candidate in candidates]


def has_person_pixels(candidate):
    """Return whether a selected crop of `candidate` shows the red of `PERSON`."""
    images = [crop.masked_image for crop in candidate.selected_crops]
    return any((2 * image[..., 0].astype(int) - image.sum(2) > 90).any() for image in images)


def draw_shadow(box, depth, blur_sigma):
    """Return a gray frame that is `depth` levels darker in `box`, with a blurred edge."""
    shadow = GaussianBlur(boxes_to_mask(box, (640, 360)) * depth, (0, 0), blur_sigma)
    return np.dstack([(120 - shadow).astype(np.uint8)] * 3)


def test_a_static_scene_gets_one_detection_pass_and_its_car_lasts_throughout(tmp_path):
    detector = BlockDetector(LABELS)
    (car,) = collect_candidates(
        write_test_video(tmp_path / "a.mp4", 20, (CAR, lambda t: (200, 150))), detector
    )
    assert (car.start, car.end) == (0, pytest.approx(19.9))
    assert len(car.selected_crops) == 1
    assert detector.call_count == 1


def test_a_moving_shadow_gets_only_idle_passes_and_a_dim_object_gets_all(tmp_path):
    def count_detection_passes(blur_sigma):
        boxes = ([50 * t, 120, 50 * t + 160, 240] for t in np.arange(80) / 10)
        write_video(tmp_path / "a.mp4", (draw_shadow(box, 36.0, blur_sigma) for box in boxes))
        detector = BlockDetector({})
        collect_candidates(tmp_path / "a.mp4", detector)
        return detector.call_count

    assert count_detection_passes(blur_sigma=25) <= 6
    assert count_detection_passes(blur_sigma=3) >= 16


def test_faint_motion_is_searched_although_a_car_elsewhere_triggers_every_pass(tmp_path):
    def generate_frames():
        for top in range(0, 240, 3):
            yield paste_image(draw_shadow([520, top, 640, top + 120], 50.0, 25), CAR, 10, top)

    write_video(tmp_path / "a.mp4", generate_frames())
    with Video(tmp_path / "a.mp4") as video:
        updates = track_video(video, BlockDetector(LABELS), ScanSettings(), gated=True)
        regions = [update.detection_pass.region for update in updates if isinstance(update, TrackingUpdate)]
    includes_shadow = [region[2] > 600 for region in regions]
    assert all(any(includes_shadow[index : index + 4]) for index in range(len(regions) - 3))
    assert includes_shadow.count(False) > len(regions) / 2


def test_a_bag_that_is_unattended_for_three_seconds_is_a_candidate(tmp_path):
    person = (PERSON, lambda t: (1.2 < t < 2.7 or t > 5.7) and (366, 100))
    bag = (BAG, lambda t: 1.2 < t < 6.5 and (300, 220))
    (candidate,) = collect_candidates(write_test_video(tmp_path / "a.mp4", 8, person, bag))
    assert candidate.label == "backpack"
    assert 2.7 < candidate.start < 4.5


@pytest.mark.parametrize("step", [1, -1], ids=["approaching", "receding"])
def test_a_car_keeps_a_near_and_a_far_view_in_either_direction(step):
    candidate = ViewSelectionPolicy().create_candidate(0, None)
    for side in range(40, 101, 2)[::step]:
        box = np.array([0.0, 0, side, side])
        image = resize_image(CAR, (side, side))
        candidate.add_crop(CandidateCrop(0, box, "car", image, box, np.zeros((side, side), bool), False))
    near_side, far_side, *_ = (len(crop.masked_image) for crop in candidate.selected_crops)
    assert near_side == 100
    assert 45 < far_side < 63


def test_a_passing_car_is_one_candidate_whose_best_crop_is_complete(tmp_path):
    (car,) = collect_candidates(
        write_test_video(tmp_path / "a.mp4", 6, (CAR, lambda t: (200 * t - 300, 150)))
    )
    assert (car.label, car.start, car.end) == ("car", pytest.approx(1, abs=0.5), pytest.approx(4.5, abs=0.5))
    left, _, right, _ = car.selected_crops[0].box
    assert right - left == pytest.approx(160, abs=6)


def test_a_parked_car_stays_one_candidate_while_a_person_walks_past(tmp_path):
    car = (CAR, lambda t: (200, 150))
    person = (PERSON, lambda t: (90 * t - 100, 100))
    (candidate,) = collect_candidates(write_test_video(tmp_path / "a.mp4", 10, car, person))
    assert (candidate.start, candidate.end) == (0, pytest.approx(9.9))
    assert not has_person_pixels(candidate)


def test_a_carried_bag_is_never_a_candidate(tmp_path):
    person = (PERSON, lambda t: (80 * t, 100))
    bag = (BAG, lambda t: (80 * t + 66, 220))
    assert list_labels(collect_candidates(write_test_video(tmp_path / "control.mp4", 6, bag))) == ["backpack"]
    assert collect_candidates(write_test_video(tmp_path / "a.mp4", 6, person, bag)) == []


def test_a_bag_is_a_candidate_from_when_it_is_left(tmp_path):
    person = (PERSON, lambda t: (100 * t + 60, 100))
    bag = (BAG, lambda t: (100 * min(t, 2) + 10, 220))
    (candidate,) = collect_candidates(write_test_video(tmp_path / "a.mp4", 9, person, bag))
    assert 2 < candidate.start <= 4.5
    assert (candidate.label, candidate.end) == ("backpack", pytest.approx(8.9))
    assert not has_person_pixels(candidate)


def test_a_moved_bag_becomes_two_candidates_so_that_neither_follows_its_carrier(tmp_path):
    person = (PERSON, lambda t: (100 * t - 100, 100))
    bag = (BAG, lambda t: (100 * min(max(t, 3), 5) - 150, 220))
    first, second = collect_candidates(write_test_video(tmp_path / "a.mp4", 10, person, bag))
    assert first.end < 3
    assert second.start > 5
    assert first.selected_crops[0].box[0] == pytest.approx(150, abs=4)
    assert second.selected_crops[0].box[0] == pytest.approx(350, abs=4)


@pytest.mark.parametrize(("first_label", "later_label"), [("dog", "person"), ("person", "dog")])
def test_a_track_that_was_ever_a_person_yields_no_candidate(tmp_path, first_label, later_label):
    path = write_test_video(tmp_path / "a.mp4", 8, (PERSON, lambda t: (60 * t + 20, 100)))
    assert len(collect_candidates(path, BlockDetector({0: "dog"}))) == 1
    detector = BlockDetector({0: first_label})

    def switch_label(time):
        detector.labels[0] = later_label if time >= 3 else first_label

    assert collect_candidates(path, detector, switch_label) == []


def test_an_object_unknown_to_the_detector_is_a_candidate_once_it_is_put_down(tmp_path):
    path = write_test_video(tmp_path / "a.mp4", 9, (BAG, lambda t: 2 <= t < 6 and (300, 200)))
    (parcel,) = collect_candidates(path, BlockDetector({}))
    assert (parcel.label, parcel.start, parcel.end) == ("object", pytest.approx(2), pytest.approx(6, abs=0.2))
    assert parcel.selected_crops[0].box == pytest.approx([300, 200, 348, 248], abs=5)


def test_the_background_revealed_by_a_removed_object_is_no_candidate(tmp_path):
    added_path = write_test_video(tmp_path / "control.mp4", 6, (BAG, lambda t: t >= 2 and (300, 200)))
    removed_path = write_test_video(tmp_path / "a.mp4", 6, (BAG, lambda t: t < 2 and (300, 200)))
    assert list_labels(collect_candidates(added_path, BlockDetector({}))) == ["object"]
    assert collect_candidates(removed_path, BlockDetector({})) == []


def test_an_object_that_appears_briefly_and_only_at_the_frame_edge_is_no_candidate(tmp_path):
    inside_path = write_test_video(
        tmp_path / "control.mp4", 4, (PERSON, lambda t: 1.9 < t < 2.4 and (300, 100))
    )
    edge_path = write_test_video(tmp_path / "a.mp4", 4, (PERSON, lambda t: 1.9 < t < 2.4 and (300, 330)))
    assert list_labels(collect_candidates(inside_path, BlockDetector({0: "cat"}))) == ["cat"]
    assert collect_candidates(edge_path, BlockDetector({0: "cat"})) == []


def test_a_stationary_unknown_object_is_dropped_once_it_is_detected_as_a_person(tmp_path):
    person = (PERSON, lambda t: t > 1 and (330, 130))
    car = (CAR, lambda t: t > 5 and (640 - 100 * (t - 5), 20))
    path = write_test_video(tmp_path / "a.mp4", 8, person, car)
    assert set(list_labels(collect_candidates(path, BlockDetector({2: "car"})))) == {"object", "car"}
    detector = BlockDetector({2: "car"})

    def enable_person_label(time):
        if time > 4:
            detector.labels[0] = "person"

    assert list_labels(collect_candidates(path, detector, enable_person_label)) == ["car"]


def test_a_carried_bag_that_is_later_labelled_a_dog_is_still_carried(tmp_path):
    person = (PERSON, lambda t: (40 * t, 100))
    bag = (BAG, lambda t: (40 * t + 66, 220))
    path = write_test_video(tmp_path / "a.mp4", 12, person, bag)
    assert list_labels(collect_candidates(path, BlockDetector(LABELS | {1: "dog"}))) == ["dog"]
    detector = BlockDetector(dict(LABELS))
    assert collect_candidates(path, detector, lambda time: detector.labels.update({1: "dog"})) == []


def test_a_lost_track_is_not_resumed_by_an_object_at_its_position_much_later(tmp_path):
    first_car = (CAR, lambda t: t < 3 and (100 * t, 150))
    second_car = (CAR[::-1], lambda t: t > 12 and (100 * t - 920, 150))
    first, second = collect_candidates(write_test_video(tmp_path / "a.mp4", 14, first_car, second_car))
    assert first.end < 3
    assert second.start > 12
