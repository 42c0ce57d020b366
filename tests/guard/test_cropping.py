"""Masking people in crops, and deciding which objects they carry."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from passerby.services.guard import cropping
from passerby.services.perception.detection_pass import DetectionPass
from passerby.services.redaction.person_regions import PersonRegions
from passerby.shared import geometry
from scenes import BlockDetector, build_detections

FRAME_BOX = np.array([0.0, 0, 900, 600])


@st.composite
def generate_boxes(draw):
    left = draw(st.integers(0, 500))
    top = draw(st.integers(0, 300))
    width = draw(st.integers(6, 400))
    height = draw(st.integers(6, 300))
    return np.array([left, top, left + width, top + height], float)


def draw_scene(person_box):
    """Return a black image with a pure red person, so that any red in a crop is a leak."""
    image = np.zeros((600, 900, 3), np.uint8)
    image[geometry.to_slices(np.array(person_box))] = 255, 0, 0
    return image


def measure_max_red(crop):
    """Return the largest excess of red over green in the masked image of `crop`."""
    return (crop.masked_image[..., 0].astype(int) - crop.masked_image[..., 1]).max()


@given(generate_boxes(), generate_boxes(), st.sampled_from([0.2, 1.0]))
def test_no_pixel_of_a_suspected_person_remains_in_any_crop(person_box, crop_box, scale):
    detections = build_detections(("person", 0.06, person_box))
    detection_pass = DetectionPass(draw_scene(person_box), 0, FRAME_BOX, scale, detections)
    crop = cropping.extract_crop(detection_pass, crop_box, "car", PersonRegions.from_detections(detections))
    if crop:
        assert measure_max_red(crop) == 0
    else:
        assert geometry.compute_ioa(crop_box, geometry.expand_boxes(person_box, 0.1, 8))[0, 0] > 0.6


def test_a_box_is_cropped_only_if_the_detector_saw_all_of_it():
    region = np.array([0.0, 0, 300, 300])
    detection_pass = DetectionPass(draw_scene([0, 0, 1, 1]), 0, region, 1, build_detections())
    inside_box = np.array([200.0, 200, 290, 290])
    overhanging_box = np.array([200.0, 200, 310, 290])
    assert cropping.extract_crop(detection_pass, inside_box, "car", PersonRegions()) is not None
    assert cropping.extract_crop(detection_pass, overhanging_box, "car", PersonRegions()) is None


def test_a_crop_detected_at_a_low_scale_is_redetected_and_its_driver_masked():
    detection_pass = DetectionPass(draw_scene([420, 310, 440, 330]), 0, FRAME_BOX, 0.3, build_detections())
    crop = cropping.extract_crop(detection_pass, np.array([400.0, 300, 520, 380]), "car", PersonRegions())
    assert measure_max_red(crop) == 255
    ((redetected_crop, _),) = cropping.redetect_upscaled_crops([crop], BlockDetector({0: "person"}))
    assert measure_max_red(redetected_crop) == 0
    assert redetected_crop.masked_image.shape == (80, 120, 3)


@pytest.mark.parametrize(
    ("label", "box", "is_carried"),
    [
        ("suitcase", [205, 250, 260, 400], True),
        ("object", [150, 200, 230, 260], True),
        ("suitcase", [300, 250, 360, 400], False),
        ("car", [150, 200, 600, 400], False),
    ],
)
def test_an_object_within_reach_is_carried_unless_it_is_free_standing(label, box, is_carried):
    detections = build_detections(("person", 0.9, [100, 100, 200, 400]), (label, 0.9, box))
    people = PersonRegions.from_detections(detections)
    assert people.find_carried_objects(np.array(box), [label])[0] == is_carried
    assert (geometry.compute_ioa(np.array(box), people.mask_boxes).max() == 1) == is_carried


def test_a_suspected_person_carries_a_bag_but_no_other_object():
    people = PersonRegions.from_detections(build_detections(("person", 0.1, [100, 100, 200, 400])))
    boxes = np.array([[205, 250, 260, 400]] * 2)
    assert people.find_carried_objects(boxes, ["suitcase", "bottle"]).tolist() == [True, False]
