"""`associate_boxes`, and the `IouTracker` that is built on it."""

from itertools import permutations

import numpy as np
import pytest

from passerby.services.perception.tracking.association import associate_boxes
from passerby.services.perception.tracking.iou_tracker import IouTracker

LEFT_BOX = [100.0, 100, 140, 196]
RIGHT_BOX = [300.0, 100, 340, 196]


@pytest.mark.parametrize("seed", range(5))
def test_matches_have_the_highest_total_iou_of_any_assignment(seed):
    ious = np.random.default_rng(seed).random((3, 4))
    expected_total = max(
        sum(ious[row, column] for row, column in enumerate(columns) if ious[row, column] >= 0.5)
        for columns in permutations(range(4), 3)
    )
    matches = associate_boxes(ious, min_iou=0.5).matches
    assert sum(ious[match] for match in matches) == pytest.approx(expected_total)


def test_min_iou_is_inclusive_and_applies_before_the_assignment():
    ious = np.array([[0.5, 0.4], [0.4, 0.0]])
    assert associate_boxes(ious).matches == [(0, 1), (1, 0)]
    association = associate_boxes(ious, min_iou=0.5)
    assert association.matches == [(0, 0)]
    assert association.unmatched_rows.tolist() == [1]
    assert association.unmatched_columns.tolist() == [1]


def test_disjoint_boxes_never_match():
    assert associate_boxes(np.array([[0.01, 0], [0, 0]])).matches == [(0, 0)]


def test_rows_share_a_column_only_without_one_to_one():
    ious = np.array([[0.6], [0.1], [0.7]])
    assert associate_boxes(ious, 0.5).matches == [(2, 0)]
    assert associate_boxes(ious, 0.5, one_to_one=False).matches == [(0, 0), (2, 0)]


@pytest.mark.parametrize("shape", [(0, 0), (2, 0), (0, 2)])
def test_empty_side_leaves_everything_unmatched(shape):
    association = associate_boxes(np.ones(shape))
    assert association.matches == []
    assert (len(association.unmatched_rows), len(association.unmatched_columns)) == shape


def test_iou_tracker_ids_follow_the_boxes_and_are_not_reused():
    tracker = IouTracker()
    assert tracker.assign_track_ids(np.array([LEFT_BOX, RIGHT_BOX]), 0) == [0, 1]
    assert tracker.assign_track_ids(np.array([RIGHT_BOX, LEFT_BOX]) + 10, 1) == [1, 0]
    assert tracker.assign_track_ids(np.array([RIGHT_BOX]), 2) == [1]
    assert tracker.assign_track_ids(np.array([LEFT_BOX, RIGHT_BOX]), 3) == [2, 1]


def test_iou_tracker_ids_do_not_span_a_gap():
    tracker = IouTracker()
    track_ids = [tracker.assign_track_ids(np.array([RIGHT_BOX]), time) for time in (0, 0.75, 7200)]
    assert track_ids == [[0], [0], [1]]
