"""The rotated and upscaled detection passes, with stub detectors that miss what DETR misses."""

import numpy as np
import pytest

from passerby.services.perception.detectors.rotation import RotationFallbackDetector
from passerby.services.perception.image_detection import PHOTO_PLAN, detect_image
from passerby.services.redaction.previews import StillRenderer
from passerby.shared.geometry import get_sizes
from passerby.shared.images import FILL_GREY, from_jpeg
from scenes import BlockDetector, create_color_block, save_image

MIN_HEIGHT_PIXELS = 40


class FilteredDetector(BlockDetector):
    """Detects `block_count` color blocks as people, and keeps the rows that `select_rows` accepts.

    `select_rows` receives the widths and the heights of the boxes, and returns a flag for each.
    """

    def __init__(self, block_count, select_rows):
        super().__init__(dict.fromkeys(range(block_count), "person"))
        self.select_rows = select_rows

    def detect(self, images):
        return [
            detections[self.select_rows(*get_sizes(detections.boxes).T)]
            for detections in super().detect(images)
        ]


def select_first_or_tall(widths, heights):
    return (heights > MIN_HEIGHT_PIXELS) | (np.arange(len(heights)) == 0)


@pytest.mark.parametrize(
    ("first_size", "expected_call_count", "is_second_detected"),
    [((64, 24), 3, True), ((24, 64), 1, False)],
    ids=["lying", "standing"],
)
def test_horizontal_person_triggers_rotated_passes_whose_boxes_are_rotated_back(
    first_size, expected_call_count, is_second_detected
):
    width, height = first_size
    image = np.zeros((200, 300, 3), np.uint8)
    image[10 : 10 + height, 20 : 20 + width] = create_color_block(0, width, height)
    image[150:174, 200:264] = create_color_block(1, 64, 24)
    detector = FilteredDetector(2, select_first_or_tall)
    (detections,) = RotationFallbackDetector(detector).detect([image])
    assert detector.call_count == expected_call_count
    assert ([200, 150, 264, 174] in detections.boxes.tolist()) == is_second_detected


def test_person_in_a_sideways_photo_is_masked_in_the_preview(tmp_path):
    image = np.zeros((400, 600, 3), np.uint8)
    image[150:214, 200:400] = create_color_block(0, 200, 64)
    path = save_image(tmp_path / "a.png", image)
    detector = FilteredDetector(1, lambda widths, heights: heights > widths)
    render_still = StillRenderer(detector)
    still = render_still(path, 0)
    assert render_still(path, 0) == still
    assert detector.call_count == 4
    assert np.abs(from_jpeg(still.jpeg)[150:214, 200:400].astype(int) - FILL_GREY).max() < 8


def test_lying_and_tiny_people_are_detected_beside_a_standing_person():
    image = np.zeros((400, 600, 3), np.uint8)
    boxes = [[20, 40, 84, 240], [200, 300, 320, 332], [500, 100, 508, 124]]
    for channel, (x1, y1, x2, y2) in enumerate(boxes):
        image[y1:y2, x1:x2] = create_color_block(channel, x2 - x1, y2 - y1)
    detector = FilteredDetector(3, lambda widths, heights: heights > MIN_HEIGHT_PIXELS)
    people = detect_image(RotationFallbackDetector(detector), image, PHOTO_PLAN).detections.select_people(0.5)
    assert np.array(sorted(people.boxes.tolist())) == pytest.approx(np.array(boxes), abs=2)
    # One upright pass, two rotated passes and one upscaled pass.
    assert detector.call_count == 4
