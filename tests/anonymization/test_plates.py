"""Number plates in photos and videos, and `targets`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import passerby
from passerby import audit
from passerby.sample import create_background, paste_image, write_video
from passerby.services.perception.detectors import plates
from passerby.shared import geometry
from passerby.shared.images import FILL_GREY
from passerby.shared.media.photo import read_photo
from passerby.shared.media.video import Video
from scenes import (
    BlockDetector,
    build_detections,
    create_color_block,
    get_recording_path,
    save_image,
    write_test_video,
)

CAR = paste_image(create_color_block(1, 160, 120), create_color_block(2, 48, 16), 56, 88)
SCENE = paste_image(paste_image(create_background(), CAR, 400, 200), create_color_block(0, 64, 200), 100, 100)
PLATE_SLICES = np.s_[288:304, 456:504]
PERSON_SLICES = np.s_[100:300, 100:164]


def detect_blue_blocks(image):
    components, _ = ndimage.label(image[..., 2] > 200)
    boxes = [(x.start, y.start, x.stop, y.stop) for y, x in ndimage.find_objects(components)]
    return build_detections(*((plates.PLATE_LABEL, 0.5, box) for box in boxes))


def count_frames_with_plate(path):
    with Video(path) as video:
        images = [frame.image for frame in video.decode_frames()]
    return sum(map(len, BlockDetector({2: "plate"}).detect(images)))


@pytest.mark.parametrize(
    ("targets", "covers_person", "covers_plate"),
    [(None, True, True), ("plates, people", True, True), ("people", True, False), (["plates"], False, True)],
)
def test_only_the_targets_are_covered(block_detectors, tmp_path, targets, covers_person, covers_plate):
    treatment = "box" if covers_person else None
    photo = save_image(tmp_path / "a.png", SCENE)
    report = audit.anonymize(photo, out=tmp_path / "out", targets=targets, treatment=treatment)
    treated = read_photo(tmp_path / "out/files/a.png").image
    assert (treated[PERSON_SLICES] == FILL_GREY).all() == covers_person
    assert (treated[PLATE_SLICES] == FILL_GREY).all() == covers_plate
    assert (treated[200:280, 400:] == SCENE[200:280, 400:]).all()
    assert ("people" in report["not_covered"]) != covers_person
    assert ("number plates" in report["not_covered"]) != covers_plate


def test_a_rerun_with_other_targets_writes_the_file_again(block_detectors, tmp_path):
    photo = save_image(tmp_path / "a.png", SCENE)
    for targets in ("plates", "people,plates"):
        audit.anonymize(photo, out=tmp_path / "out", targets=targets)
    assert (read_photo(tmp_path / "out/files/a.png").image != SCENE)[PERSON_SLICES].any(2).all()


@pytest.mark.parametrize(
    "options",
    [{"targets": "faces"}, {"targets": ""}, {"targets": []}, {"targets": "plates", "treatment": "head"}],
)
def test_wrong_targets_are_refused(tmp_path, options):
    with pytest.raises(passerby.UsageError, match="targets"):
        audit.anonymize(tmp_path / "a.png", out=tmp_path / "out", **options)


def test_nothing_is_written_without_the_plate_detector(block_detectors, tmp_path, monkeypatch):
    def raise_download_error(self, device):
        raise passerby.ModelError("cannot download the model")

    monkeypatch.setattr(plates.PlateDetector, "__init__", raise_download_error)
    photo = save_image(tmp_path / "a.png", SCENE)
    with pytest.raises(passerby.ModelError, match="--targets people"):
        audit.anonymize(photo, out=tmp_path / "out", treatment="box")
    assert not (tmp_path / "out").exists()
    audit.anonymize(photo, out=tmp_path / "out", treatment="box", targets="people")


@given(st.lists(st.tuples(st.integers(60, 300), st.integers(60, 300)), max_size=12))
def test_each_packed_vehicle_gets_its_own_plate_in_image_pixels(sizes):
    image = np.random.default_rng(0).integers(0, 180, (400, 400 * 12, 1), np.uint8).repeat(3, 2)
    vehicle_boxes = geometry.to_boxes(
        [
            (400 * index + 20, 20, 400 * index + 20 + width, 20 + height)
            for index, (width, height) in enumerate(sizes)
        ]
    )
    expected_boxes = np.tile(geometry.get_centers(vehicle_boxes).round(), 2) + np.array([-12, 0, 12, 10])
    image[geometry.boxes_to_mask(expected_boxes, (400 * 12, 400))] = (0, 0, 255)
    canvas_sides = []

    def search_canvas(canvas):
        canvas_sides.append(max(canvas.shape))
        detections = detect_blue_blocks(canvas)
        return detections[geometry.compute_areas(detections.boxes) > 100]

    found = plates.find_vehicle_plates(search_canvas, image, vehicle_boxes)
    assert geometry.to_boxes([row.boxes for row in found]) == pytest.approx(expected_boxes, abs=2)
    assert all(side <= 768 for side in canvas_sides)
    assert len(canvas_sides) <= (len(sizes) + 1) // 2


def test_a_faint_plate_counts_only_as_the_best_one_on_a_vehicle():
    rows = [(0.06, [110, 150, 150, 160]), (0.06, [10, 10, 50, 20]), (0.2, [10, 30, 50, 40])]
    rows += [(0.5, [410, 150, 450, 160]), (0.1, [520, 120, 560, 130])]
    candidates = build_detections(*((plates.PLATE_LABEL, *row) for row in rows))
    vehicle_boxes = geometry.to_boxes([[100, 50, 350, 300], [400, 50, 640, 300]])
    found = plates.find_photo_plates(lambda image: candidates, create_background(), vehicle_boxes)
    assert found.boxes.tolist() == [rows[index][1] for index in (3, 2, 0)]


def test_a_plate_moves_with_its_vehicle_between_searches_and_while_it_is_missed(
    block_detectors, plate_detector, tmp_path, monkeypatch
):
    def miss_some_searches(self, canvas):
        (detections,) = plate_detector.detect([canvas])
        return detections if plate_detector.call_count % 3 == 0 else build_detections()

    monkeypatch.setattr(plates.PlateDetector, "detect_canvas", miss_some_searches)
    path = write_test_video(tmp_path / "a.mp4", 4, (CAR, lambda time: (20 + 110 * time, 60 + 30 * time)))
    audit.anonymize(path, out=tmp_path / "out")
    assert (count_frames_with_plate(path), count_frames_with_plate(tmp_path / "out/files/a.mp4")) == (40, 0)
    assert plate_detector.call_count <= 15
    with Video(tmp_path / "out/files/a.mp4") as video:
        car_roof = video.decode_frame_at(2).image[125:180, 250:390]
    assert (car_roof[..., 1] > 140).all()


def test_a_parked_vehicle_is_seldom_searched_and_its_plate_stays_covered(
    block_detectors, plate_detector, tmp_path
):
    path = write_test_video(tmp_path / "a.mp4", 8, (CAR, lambda time: (200, 100)))
    audit.anonymize(path, out=tmp_path / "out")
    assert (count_frames_with_plate(path), count_frames_with_plate(tmp_path / "out/files/a.mp4")) == (80, 0)
    assert plate_detector.call_count <= 2


@pytest.mark.recordings
def test_owl_vit_covers_real_plates_in_a_photo_and_in_every_frame_of_a_video(tmp_path):
    with Video(get_recording_path("davis/car-roundabout.mp4")) as video:
        images = [frame.image for frame in video.decode_frames()][-4:]
    save_image(tmp_path / "in/a.png", images[-1])
    write_video(tmp_path / "in/b.mp4", images)
    audit.anonymize(tmp_path / "in", out=tmp_path / "out", targets="plates")
    is_changed = (read_photo(tmp_path / "out/files/a.png").image != images[-1]).any(2)
    assert is_changed[311:321, 263:300].all()
    assert is_changed[244:249, 592:610].all()
    assert is_changed.mean() < 0.03
    with Video(tmp_path / "out/files/b.mp4") as video:
        for frame in video.decode_frames():
            assert np.abs(frame.image[311:320, 266:298].astype(int) - FILL_GREY).max() < 20
