import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from passerby.shared import geometry

boxes = st.tuples(*[st.integers(0, 20)] * 2, *[st.integers(1, 20)] * 2).map(
    lambda b: np.array([b[0], b[1], b[0] + b[2], b[1] + b[3]], float)
)


@given(boxes, boxes)
def test_overlaps_agree_with_counting_pixels(a, b):
    first, second = geometry.boxes_to_mask(a, (40, 40)), geometry.boxes_to_mask(b, (40, 40))
    assert geometry.compute_iou(a, b)[0, 0] == pytest.approx((first & second).sum() / (first | second).sum())
    assert geometry.compute_ioa(a, b)[0, 0] == pytest.approx((first & second).sum() / first.sum())


@given(st.lists(boxes, max_size=8))
def test_nms_keeps_no_overlapping_boxes_and_a_better_one_for_each_suppressed_box(box_list):
    overlaps = geometry.compute_iou(geometry.to_boxes(box_list), geometry.to_boxes(box_list)) > 0.3
    scores = -np.arange(len(box_list))
    kept = geometry.apply_nms(overlaps, scores)
    assert overlaps[np.ix_(kept, kept)].sum() == len(kept)
    assert all(overlaps[index, kept[kept <= index]].any() for index in range(len(box_list)))


def test_a_box_outside_the_image_covers_nothing_and_a_fraction_covers_its_whole_pixel():
    assert not geometry.boxes_to_mask(np.array([-9, -9, -2, -2]), (10, 10)).any()
    assert geometry.boxes_to_mask(np.array([0.9, 0.9, 1.1, 1.1]), (10, 10)).sum() == 4
