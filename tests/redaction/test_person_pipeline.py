"""The detection plans and redaction policies that indexing, previews, anonymization and audits share."""

import numpy as np
import pytest

from passerby.services.audit.track_labels import TrackLabels
from passerby.services.perception.image_detection import (
    FRAME_PLAN,
    GUARD_PLAN,
    PHOTO_PLAN,
    SINGLE_PASS_PLAN,
    detect_image,
)
from passerby.services.redaction.person_regions import (
    FRAME_POLICY,
    INSTANCE_POLICY,
    VIEW_POLICY,
    compute_redaction_regions,
)
from passerby.shared import geometry
from passerby.shared.datasets.samples import Dataset
from scenes import (
    BlockDetector,
    build_detections,
    create_background,
    create_color_block,
    paste_image,
    save_image,
)

LYING_PERSON_SCENE = paste_image(create_background(), create_color_block(0, 200, 64), 200, 150)


class UprightOnlyDetector(BlockDetector):
    """Detects a block only if it is taller than it is wide."""

    def _detect_blocks(self, image):
        detections = super()._detect_blocks(image)
        widths, heights = geometry.get_sizes(detections.boxes).T
        return detections[heights > widths]


@pytest.mark.parametrize(
    ("plan", "expected_count"), [(SINGLE_PASS_PLAN, 0), (GUARD_PLAN, 0), (FRAME_PLAN, 0), (PHOTO_PLAN, 1)]
)
def test_only_the_photo_plan_rotates_an_image_in_which_nobody_is_suspected(plan, expected_count):
    detections = detect_image(UprightOnlyDetector({0: "person"}), LYING_PERSON_SCENE, plan).detections
    assert len(detections.select_people(0.5)) == expected_count


def test_a_roi_is_refused_for_a_plan_that_would_ignore_it():
    detector = BlockDetector({0: "person"})
    roi = np.array([160.0, 100, 480, 300])
    assert len(detect_image(detector, LYING_PERSON_SCENE, FRAME_PLAN, roi).detections) == 1
    with pytest.raises(ValueError, match="requires FRAME_PLAN"):
        detect_image(detector, LYING_PERSON_SCENE, PHOTO_PLAN, roi)


def test_an_audit_finds_a_lying_person_as_anonymization_does(tmp_path):
    dataset = Dataset(tmp_path, "", unlabelled=[save_image(tmp_path / "a.png", LYING_PERSON_SCENE)])
    (sample,) = TrackLabels(dataset, UprightOnlyDetector({0: "person"}), lambda fraction: None).stills.samples
    assert sample.box == pytest.approx((200, 150, 400, 214), abs=3)


@pytest.mark.parametrize("policy", [VIEW_POLICY, FRAME_POLICY, INSTANCE_POLICY])
def test_every_policy_masks_a_suspected_person_and_their_bag_but_no_car(policy):
    rows = [
        ("person", 0.06, [100, 100, 200, 400]),
        ("backpack", 0.2, [190, 200, 250, 300]),
        ("car", 0.99, [180, 300, 500, 450]),
    ]
    regions = compute_redaction_regions(build_detections(*rows), policy)
    boxes = geometry.to_boxes([box for *_, box in rows])
    assert (geometry.compute_ioa(boxes, regions.mask_boxes).max(1) == 1).tolist() == [True, True, False]


@pytest.mark.parametrize(("policy", "expected_count"), [(VIEW_POLICY, 3), (FRAME_POLICY, 2)])
def test_a_low_score_box_around_a_group_is_masked_in_views_but_not_in_frames(policy, expected_count):
    detections = build_detections(
        ("person", 0.99, [0, 0, 50, 100]),
        ("person", 0.99, [500, 0, 550, 100]),
        ("person", 0.1, [0, 0, 550, 100]),
    )
    assert len(compute_redaction_regions(detections, policy).suspected_boxes) == expected_count


@pytest.mark.parametrize(("label", "expected_count"), [("umbrella", 1), ("kite", 0)])
def test_an_object_far_larger_than_its_carrier_is_masked_in_frames_only_if_it_is_worn(label, expected_count):
    detections = build_detections(("person", 0.99, [100, 100, 130, 190]), (label, 0.9, [40, 40, 190, 110]))
    assert len(compute_redaction_regions(detections, FRAME_POLICY).carried_boxes) == expected_count
