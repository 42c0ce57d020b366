"""Night, infrared and aerial photos, in which the detector misses people."""

import cv2
import numpy as np
import pytest

from passerby.services.audit.exposure import ReconstructedFrame
from passerby.services.guard import photo_filter
from passerby.services.guard.privacy_guard import PrivacyGuard
from passerby.services.guard.view_selection import ViewSelectionPolicy
from passerby.services.perception.detection_pass import DetectionPass
from passerby.shared import geometry
from passerby.shared.images import resize_image
from scenes import CAT, CUP, BlockDetector, build_detections, create_color_block, paste_image

SIZE = (640, 360)
FRAME_BOX = (0, 0, *SIZE)
CUP_BOX = (260, 250, 386, 350)
ORDINARY_PHOTO = resize_image(CAT, SIZE)


def draw_night_street():
    """Return a dark road in perspective, with lane markings and two rows of street lamps."""
    image = np.full((360, 640, 3), (6, 8, 16), np.uint8)
    cv2.fillPoly(image, [np.array([(310, 170), (330, 170), (620, 360), (20, 360)])], (48, 44, 40))
    lights = np.zeros_like(image)
    for scale in (1.0, 0.6, 0.35, 0.2, 0.1):
        ground = round(170 + 170 * scale)
        top = round(170 - 130 * scale)
        thickness = max(1, round(5 * scale))
        cv2.line(image, (320, ground), (320, round(ground - 35 * scale)), (170, 170, 160), thickness)
        for column in (round(320 - 290 * scale), round(320 + 290 * scale)):
            cv2.line(image, (column, ground), (column, top), (60, 55, 45), thickness)
            cv2.circle(lights, (column, top), 2 * thickness, (255, 220, 150), -1)
    image = cv2.add(cv2.add(image, lights), cv2.GaussianBlur(lights, (0, 0), 12))
    return cv2.GaussianBlur(image, (0, 0), 1)


def convert_to_gray(image):
    return np.dstack([cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)] * 3)


def paste_cup(image):
    return paste_image(image, resize_image(CUP, (126, 100)), *CUP_BOX[:2])


def extract_views(siglip, image, *rows, redetector=None):
    """Return the stored views of `image`, if the first pass finds only `rows` of (label, score, box)."""
    detection_pass = DetectionPass(image, 0.0, geometry.get_frame_box(SIZE), 1.0, build_detections(*rows))
    photo = photo_filter.extract_photo_crops(detection_pass, ViewSelectionPolicy())
    sightings = PrivacyGuard(redetector or BlockDetector({}), siglip).filter_photo_crops(photo)
    return [view for sighting in sightings for view in sighting.views]


@pytest.mark.parametrize(
    "scene", [draw_night_street(), convert_to_gray(draw_night_street())], ids=["color", "gray"]
)
def test_a_night_scene_stores_its_objects_but_not_the_whole_photo(siglip, scene):
    views = extract_views(siglip, paste_cup(scene), ("cup", 0.99, CUP_BOX))
    assert [view.box for view in views] == [CUP_BOX]


@pytest.mark.parametrize(
    "image",
    [ORDINARY_PHOTO, ORDINARY_PHOTO // 5, convert_to_gray(ORDINARY_PHOTO)],
    ids=["color", "dark", "gray"],
)
def test_a_close_up_of_an_undetected_object_is_stored_whole(siglip, image):
    assert [view.box for view in extract_views(siglip, image)] == [FRAME_BOX]


def test_a_part_of_a_night_scene_that_is_detected_as_an_object_is_not_stored(siglip):
    rows = [("train", 0.99, (0, 20, 640, 245)), ("cup", 0.99, CUP_BOX)]
    assert [view.box for view in extract_views(siglip, paste_cup(draw_night_street()), *rows)] == [CUP_BOX]


def test_tiny_objects_are_dropped_from_a_difficult_scene():
    detections = build_detections(("car", 0.99, (100, 200, 130, 220)), ("cup", 0.99, CUP_BOX))
    detection_pass = DetectionPass(draw_night_street(), 0.0, geometry.get_frame_box(SIZE), 1.0, detections)
    photo = photo_filter.extract_photo_crops(detection_pass, ViewSelectionPolicy())
    assert [crop.label for crop in photo.objects] == ["cup", "car"]
    assert [crop.label for crop in photo_filter.restrict_difficult_scene(photo).objects] == ["cup"]


def test_a_person_who_is_found_only_in_an_enlarged_crop_of_a_night_scene_is_masked(siglip):
    scene = paste_image(paste_cup(draw_night_street()), create_color_block(1, 16, 32), 366, 255)
    redetector = BlockDetector({1: "person"})
    (view,) = extract_views(siglip, scene, ("car", 0.99, CUP_BOX), redetector=redetector)
    frame = ReconstructedFrame.from_views([(view.box, view.jpeg)], SIZE)
    assert frame.visible_mask[255:287, 366:382].mean() < 0.1
    assert frame.visible_mask[250:350, 260:350].mean() > 0.9


def test_an_ordinary_photo_needs_no_redetection(siglip):
    redetector = BlockDetector({})
    assert extract_views(siglip, paste_cup(ORDINARY_PHOTO), ("cup", 0.99, CUP_BOX), redetector=redetector)
    assert redetector.call_count == 0
