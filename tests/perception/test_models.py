"""DETR and SAM with their real weights."""

import numpy as np

from passerby.services.perception.detection_pass import detect_region
from passerby.services.perception.detectors import detr as detr_module
from passerby.services.perception.person_thresholds import SUSPECTED_PERSON_SCORE
from passerby.services.perception.segmentation.sam import Segmenter
from passerby.shared import geometry
from passerby.shared.images import resize_image
from passerby.shared.runtime import calibration, network, torch_models
from scenes import CAT, WOMAN, create_background, paste_image

SCENE = paste_image(paste_image(create_background(), CAT, 400, 40), WOMAN, 60, 90)
CAT_BOX = np.array([400, 40, 580, 160])
PERSON_CLASS_INDEX = 1


def run_pytorch_detector(images):
    """Return DETR's float32 class probabilities and boxes for `images`. CUDA uses the same PyTorch path."""
    model_spec = detr_module.get_model_spec()
    return torch_models.build_model(model_spec.definition.builder, model_spec.weights).to_network("cpu")(
        images
    )


def test_boxes_are_in_image_pixels_for_any_region_and_scale(detr):
    objects = detect_region(detr, SCENE, 1.4, np.array([320, 0, 640, 240])).detections.select_objects()
    assert objects.labels[0] == "cat"
    assert geometry.compute_iou(objects.boxes[0], CAT_BOX)[0, 0] > 0.7


def test_int8_detector_agrees_with_pytorch(detr):
    images = [SCENE, SCENE[:, ::-1]]
    batch_probabilities, batch_boxes = run_pytorch_detector(np.stack(images))
    for probabilities, boxes, detections in zip(
        batch_probabilities, batch_boxes, detr.detect(images), strict=True
    ):
        best_index = probabilities[:, PERSON_CLASS_INDEX].argmax()
        expected_box = geometry.convert_cxcywh_to_xyxy(boxes[best_index], (640, 360))
        assert geometry.compute_iou(detections.select_people(0.9).boxes, expected_box).max() > 0.9


def test_int8_person_scores_follow_float32_near_the_masking_threshold():
    mirrored_images = [np.fliplr(image) for image in [*calibration.load_calibration_crops()[::6], SCENE]]
    images = np.stack([resize_image(image, (384, 320)) for image in mirrored_images])
    float_scores = run_pytorch_detector(images)[0][..., PERSON_CLASS_INDEX]
    int8_scores = network.load_network(detr_module.get_model_spec(), "cpu")(images)[0][
        ..., PERSON_CLASS_INDEX
    ]
    is_near_threshold = (float_scores > SUSPECTED_PERSON_SCORE / 2) & (
        float_scores < 4 * SUSPECTED_PERSON_SCORE
    )
    assert is_near_threshold.sum() >= 10
    ratios = int8_scores[is_near_threshold] / float_scores[is_near_threshold]
    assert 0.8 < np.median(ratios) < 1.25
    assert int8_scores[float_scores >= 3 * SUSPECTED_PERSON_SCORE].min() >= SUSPECTED_PERSON_SCORE


def test_sam_segments_the_object_in_a_box():
    rows, columns = np.indices((360, 640))
    expected_mask = np.hypot(rows - 180, columns - 300) < 80
    image = np.where(expected_mask[..., None], (200, 30, 30), create_background()).astype(np.uint8)
    segmenter = Segmenter("facebook/sam-vit-base", "cpu")
    (mask,) = segmenter.segment_boxes(image, np.array([[215.0, 95, 385, 265]]))
    assert (mask & expected_mask).sum() / (mask | expected_mask).sum() > 0.95
