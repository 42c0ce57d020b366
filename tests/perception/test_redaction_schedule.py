"""Which frames and regions the detector searches for redaction, with a stub detector."""

from fractions import Fraction

import av
import numpy as np
import pytest

from passerby.sample import FRAME_RATE, create_background, paste_image
from passerby.services.guard.track_filter import TrackFilter
from passerby.services.guard.view_selection import ViewSelectionPolicy
from passerby.services.perception.scheduling.motion_scheduler import TrackingUpdate, track_video
from passerby.services.redaction import previews
from passerby.services.redaction.frame_redaction import compute_video_regions
from passerby.services.redaction.person_regions import add_mask_margin
from passerby.shared import geometry
from passerby.shared.config.perception import ScanSettings
from passerby.shared.errors import BadInputError
from passerby.shared.images import from_jpeg, resize_image
from passerby.shared.media.video import Video
from scenes import BlockDetector, create_color_block

BACKGROUND = create_background()
PERSON = create_color_block(0, 40, 96)
CAR = create_color_block(2, 160, 80)
LABELS = {0: "person", 2: "car"}
PERSON_BOX = np.array([300.0, 100, 340, 196])
GAP_SECONDS = 7200


class CountingDetector(BlockDetector):
    """Also counts the pixels that it searches."""

    pixel_count = 0

    def detect(self, images):
        self.pixel_count += sum(image.shape[0] * image.shape[1] for image in images)
        return super().detect(images)


def write_test_video(path, images, gap_before_index=None):
    """Encode `images` at `path`, with a gap of `GAP_SECONDS` before the frame at `gap_before_index`."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", FRAME_RATE, {"crf": "14", "preset": "ultrafast"})
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            follows_gap = gap_before_index is not None and index >= gap_before_index
            frame.pts = index + (GAP_SECONDS * FRAME_RATE if follows_gap else 0)
            frame.time_base = Fraction(1, FRAME_RATE)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def compute_redaction_masks(directory, images, detector=None, gap_before_index=None):
    """Return the mask that redaction fills in each frame of a video of `images`."""
    with Video(write_test_video(directory / "a.mkv", images, gap_before_index)) as video:
        frame_boxes = compute_video_regions(video.decode_frames(), detector or BlockDetector(LABELS))
        return [
            geometry.boxes_to_mask(add_mask_margin(boxes), images[0].shape[1::-1]) for boxes in frame_boxes
        ]


def is_covered(mask, box):
    return mask[geometry.to_slices(np.asarray(box, float))].all()


def add_person(image):
    return paste_image(image, PERSON, 300, 100)


def scale_levels(image, gain, offset=0):
    return (image * gain + offset).round().astype(np.uint8)


def darken_with_lamp(image):
    return paste_image(scale_levels(image, 0.06), np.full((30, 200, 3), 255, np.uint8), 10, 10)


def darken_middle(image):
    return paste_image(image, scale_levels(image[60:240, 240:400], 0.06), 240, 60)


def add_fog_with_timestamp(image):
    return paste_image(scale_levels(image, 0.06, 170), np.zeros((20, 200, 3), np.uint8), 10, 10)


EXPOSURES = {
    "normal": lambda image: image,
    "dark": lambda image: scale_levels(image, 0.06),
    "dark_with_lamp": darken_with_lamp,
    "dark_region": darken_middle,
    "fog": add_fog_with_timestamp,
}


@pytest.mark.parametrize("exposure", EXPOSURES)
def test_person_in_a_single_frame_is_covered_at_any_exposure(tmp_path, exposure):
    images = [add_person(BACKGROUND) if index == 11 else BACKGROUND for index in range(40)]
    masks = compute_redaction_masks(tmp_path, [EXPOSURES[exposure](image) for image in images])
    assert is_covered(masks[11], PERSON_BOX)
    assert masks[11].mean() < 0.1
    assert not masks[-1].any()


def test_static_noisy_scene_is_searched_once_in_three_seconds(tmp_path):
    random = np.random.default_rng(0)
    noise_frames = (random.normal(0, 3, (360, 640, 1)) for _ in range(30))
    images = [scale_levels(BACKGROUND + noise, 1) for noise in noise_frames]
    detector = BlockDetector(LABELS)
    compute_redaction_masks(tmp_path, images, detector)
    assert detector.call_count == 1


def test_person_is_covered_where_the_image_had_been_blinking(tmp_path):
    random = np.random.default_rng(0)
    images = []
    for index in range(60):
        sign = np.full((110, 60, 3), random.integers(256), np.uint8)
        image = paste_image(BACKGROUND, sign, 290, 95)
        images.append(add_person(image) if 50 <= index < 54 else image)
    masks = compute_redaction_masks(tmp_path, images)
    assert all(is_covered(mask, PERSON_BOX) for mask in masks[50:54])
    assert not masks[10].any()


def test_blinking_light_is_not_searched_in_every_frame(tmp_path):
    lit = paste_image(BACKGROUND, np.full((20, 20, 3), 255, np.uint8), 300, 100)
    detector = CountingDetector(LABELS)
    compute_redaction_masks(
        tmp_path, [lit if index % 4 == 1 else BACKGROUND for index in range(30)], detector
    )
    assert 2 <= detector.call_count <= 4
    assert detector.pixel_count < detector.call_count * 640 * 352


def test_person_who_appears_in_front_of_a_moving_vehicle_is_covered(tmp_path):
    images = [
        paste_image(BACKGROUND, create_color_block(2, 240, 160), 40 + 14 * index, 70) for index in range(20)
    ]
    images[11] = add_person(images[11])
    assert is_covered(compute_redaction_masks(tmp_path, images)[11], PERSON_BOX)


@pytest.mark.parametrize("known_left", [225, 255])
def test_person_who_appears_beside_a_known_person_is_covered(tmp_path, known_left):
    images = [paste_image(BACKGROUND, PERSON, known_left, 100)] * 20
    images[11] = add_person(images[11])
    masks = compute_redaction_masks(tmp_path, images)
    assert is_covered(masks[11], PERSON_BOX)


def test_slow_fade_in_is_searched_before_it_reaches_the_motion_threshold(tmp_path):
    class FaintPersonDetector(BlockDetector):
        def detect(self, images):
            colors = (image.astype(int) - image[..., 1:2] for image in images)
            return super().detect([(color * 8).clip(0, 255) for color in colors])

    background = np.dstack([BACKGROUND[..., 0]] * 3)
    images = []
    for red_offset in [*range(16), *range(16, -1, -2)]:
        image = background.copy()
        image[100:196, 300:340, 0] += red_offset
        images.append(image)
    masks = compute_redaction_masks(tmp_path, images, FaintPersonDetector({0: "person"}))
    assert all(is_covered(mask, PERSON_BOX) for mask in masks[12:19])


def test_small_person_in_a_large_frame_is_covered(tmp_path):
    images = [resize_image(BACKGROUND, (3840, 1080))] * 3
    images[1] = paste_image(images[1], resize_image(PERSON, (8, 20)), 3000, 700)
    assert is_covered(compute_redaction_masks(tmp_path, images)[1], [3000, 700, 3008, 720])


@pytest.mark.parametrize("exposure", ["normal", "dark"])
def test_no_box_is_propagated_across_a_gap_and_both_sides_are_searched(tmp_path, exposure):
    images = [BACKGROUND] * 20
    images[10] = add_person(BACKGROUND)
    images[11] = paste_image(BACKGROUND, PERSON, 100, 200)
    images = [EXPOSURES[exposure](image) for image in images]
    masks = compute_redaction_masks(tmp_path, images, gap_before_index=11)
    assert is_covered(masks[10], PERSON_BOX)
    assert is_covered(masks[11], [100, 200, 140, 296])
    assert not any(mask[150, 320] for mask in masks[11:])
    assert not any(mask[250, 120] for mask in masks[:11])


def scan_video(path):
    """Return the start and end of each candidate, and the times of the full-frame passes."""
    track_filter = TrackFilter(ViewSelectionPolicy())
    candidates = []
    full_frame_times = []
    with Video(path) as video:
        for update in track_video(video, BlockDetector(LABELS), ScanSettings(), gated=True):
            if isinstance(update, TrackingUpdate):
                candidates += track_filter.process_update(update)
                if update.is_full_frame:
                    full_frame_times.append(update.detection_pass.time)
    candidates += track_filter.flush_candidates()
    return sorted((candidate.start, candidate.end) for candidate in candidates), full_frame_times


def test_gap_ends_the_sighting_of_a_moving_object(tmp_path):
    images = [paste_image(BACKGROUND, CAR, 20 + 10 * index, 150) for index in range(40)]
    (first, second), _ = scan_video(write_test_video(tmp_path / "a.mkv", images, gap_before_index=20))
    assert first[1] == pytest.approx(1.9)
    assert second[0] == pytest.approx(GAP_SECONDS + 2)


def test_stationary_object_continues_across_a_gap_and_the_next_frame_is_searched(tmp_path):
    images = [paste_image(BACKGROUND, CAR, 200, 150)] * 40
    intervals, full_frame_times = scan_video(
        write_test_video(tmp_path / "a.mkv", images, gap_before_index=20)
    )
    assert intervals == [(0, pytest.approx(GAP_SECONDS + 3.9))]
    assert full_frame_times == [0, pytest.approx(GAP_SECONDS + 2)]


def test_stationary_object_that_is_replaced_during_a_gap_is_two_sightings(tmp_path):
    other_car = np.ascontiguousarray(CAR[::-1, ::-1]) // 4 * 3
    images = [paste_image(BACKGROUND, CAR if index < 20 else other_car, 200, 150) for index in range(40)]
    images[20:] = [paste_image(image, CAR[:, :60], 200, 150) for image in images[20:]]
    (first, second), _ = scan_video(write_test_video(tmp_path / "a.mkv", images, gap_before_index=20))
    assert first[1] == pytest.approx(1.9)
    assert second[0] == pytest.approx(GAP_SECONDS + 2)


@pytest.mark.parametrize("exposure", ["dark", "dark_with_lamp"])
def test_car_that_crosses_dark_footage_is_one_sighting(tmp_path, exposure):
    images = [paste_image(BACKGROUND, CAR, 20 * index - 300, 150) for index in range(55)]
    path = write_test_video(tmp_path / "a.mkv", [EXPOSURES[exposure](image) for image in images])
    intervals, _ = scan_video(path)
    assert intervals == [(pytest.approx(1, abs=0.6), pytest.approx(4.5, abs=0.6))]


def test_switch_to_night_mode_adds_no_object_and_a_parcel_does(tmp_path):
    day = paste_image(scale_levels(BACKGROUND, 0.5, 50), np.full((60, 16, 3), 190, np.uint8), 500, 40)
    night = np.dstack([((day.mean(2) - 80) * 2.2).clip(0, 255).astype(np.uint8)] * 3)
    assert scan_video(write_test_video(tmp_path / "a.mkv", [day] * 12 + [night] * 28))[0] == []
    with_parcel = paste_image(night, create_color_block(1, 48, 48), 200, 200)
    intervals, _ = scan_video(write_test_video(tmp_path / "b.mkv", [day] * 12 + [with_parcel] * 28))
    assert len(intervals) == 1


def test_preview_in_a_gap_shows_the_last_frame_redacted_and_has_no_clip(tmp_path):
    images = [add_person(BACKGROUND)] * 5 + [BACKGROUND] * 5
    path = write_test_video(tmp_path / "a.mkv", images, gap_before_index=5)
    detector = BlockDetector(LABELS)
    still = previews.StillRenderer(detector)(path, 3600)
    assert still.time == pytest.approx(0.4)
    assert [len(detections) for detections in detector.detect([from_jpeg(still.jpeg), images[0]])] == [0, 1]
    with pytest.raises(BadInputError, match="no frame between start=3600"):
        previews.render_clip(path, 3600, 3603, detector)
