"""The guard's checks on photos and query images."""

import numpy as np
import pytest
import skimage.data

from passerby import GuardError, Refused
from passerby.services.audit.exposure import ReconstructedFrame
from passerby.services.guard import photo_filter
from passerby.services.guard.cropping import extract_crop
from passerby.services.guard.person_classifier import PersonClassifier
from passerby.services.guard.privacy_guard import ClearedView, PrivacyGuard
from passerby.services.guard.view_selection import SightingCandidate, ViewSelectionPolicy
from passerby.services.perception.detection_pass import detect_region
from passerby.services.redaction.person_regions import PersonRegions
from passerby.shared.images import FILL_GREY, from_jpeg, get_image_size, resize_image
from scenes import (
    CAT,
    CUP,
    WOMAN,
    BlockDetector,
    build_detections,
    create_background,
    create_color_block,
    paste_image,
)

ASTRONAUT = skimage.data.astronaut()
PERSON_IMAGES = {
    "portrait": ASTRONAUT,
    "face": ASTRONAUT[40:190, 160:290],
    "small": ASTRONAUT[::4, 20:370:4],
    "sideways": np.rot90(ASTRONAUT),
    "gray": np.dstack([skimage.data.camera()] * 3),
}


def extract_sightings(guard, image):
    """Return the sightings that `guard` would store for the photo `image`."""
    detection_pass = guard.detect_photo(np.ascontiguousarray(image))
    return guard.filter_photo_crops(photo_filter.extract_photo_crops(detection_pass, ViewSelectionPolicy()))


def list_views(sightings):
    return [view for sighting in sightings for view in sighting.views]


def has_green_block(sightings):
    """Return whether any view of `sightings` shows a green block."""
    images = [from_jpeg(view.jpeg) for view in list_views(sightings)]
    return any(len(detections) for detections in BlockDetector({1: "car"}).detect(images))


@pytest.mark.parametrize("name", PERSON_IMAGES)
def test_a_query_image_of_a_person_is_refused(detr, siglip, name):
    with pytest.raises(Refused, match=r"person|people"):
        PrivacyGuard(detr, siglip).validate_query_image(np.ascontiguousarray(PERSON_IMAGES[name]), None)


@pytest.mark.parametrize("name", ["portrait", "face", "small", "sideways"])
def test_a_photo_of_a_person_stores_nothing(detr, siglip, name):
    assert extract_sightings(PrivacyGuard(detr, siglip), PERSON_IMAGES[name]) == []


def test_the_classifier_rejects_a_person_whom_the_detector_misses(siglip):
    guard = PrivacyGuard(BlockDetector({}), siglip)
    assert extract_sightings(guard, ASTRONAUT[:260, 100:340]) == []
    assert [sighting.label for sighting in extract_sightings(guard, CAT)] == ["cat"]


def test_a_query_for_an_object_beside_a_person_has_the_person_masked(detr, siglip):
    guard = PrivacyGuard(detr, siglip)
    scene = paste_image(paste_image(create_background(), WOMAN, 60, 90), CAT, 270, 150)
    (view,) = guard.validate_query_image(scene, np.array([170.0, 140, 460, 280]))
    assert np.abs(from_jpeg(view.jpeg)[:, :50].astype(int) - FILL_GREY).max() < 4
    with pytest.raises(Refused):
        guard.validate_query_image(scene, np.array([40.0, 70, 260, 360]))


def test_the_vector_of_a_cleared_view_is_that_of_its_jpeg(detr, siglip):
    view = extract_sightings(PrivacyGuard(detr, siglip), CUP)[0].views[0]
    assert view.features.vectors == pytest.approx(siglip.embed_images([from_jpeg(view.jpeg)]), abs=1e-5)


def test_only_the_guard_can_construct_a_cleared_view():
    with pytest.raises(TypeError, match="only the guard"):
        ClearedView(0, (0, 0, 1, 1), b"", np.zeros(768), object())


def test_the_classifier_raises_for_a_vector_of_nans(siglip):
    with pytest.raises(GuardError):
        PersonClassifier(siglip).predict_probabilities(np.full((1, 768), np.nan))


@pytest.mark.parametrize(("size", "is_stored"), [((16, 32), False), ((32, 16), True), ((32, 64), True)])
def test_a_tiny_upright_object_is_not_stored_whatever_its_label(siglip, size, is_stored):
    guard = PrivacyGuard(BlockDetector({1: "fire hydrant"}), siglip)
    sightings = extract_sightings(
        guard, paste_image(create_background(), create_color_block(1, *size), 99, 99)
    )
    assert any(view.box[0] > 0 for view in list_views(sightings)) == is_stored
    assert has_green_block(sightings) == is_stored


@pytest.mark.parametrize(("size", "is_kept"), [((20, 40), False), ((40, 20), True)])
def test_a_tiny_upright_photo_is_not_kept_as_a_view(siglip, size, is_kept):
    detection_pass = PrivacyGuard(BlockDetector({}), siglip).detect_photo(resize_image(CUP, size))
    assert bool(photo_filter.extract_photo_crops(detection_pass, ViewSelectionPolicy()).full_image) == is_kept


def test_a_person_detected_as_an_object_is_masked_with_their_bag_in_every_other_view(siglip):
    boxes = {"fire hydrant": [20, 200, 109, 330], "car": [106, 180, 276, 330], "backpack": [0, 130, 60, 195]}

    class MislabellingDetector:
        def detect(self, images):
            scale = np.tile(get_image_size(images[0]), 2) / [640, 360, 640, 360]
            return [build_detections(*((label, 0.99, box * scale) for label, box in boxes.items()))]

    scene = paste_image(resize_image(CAT, (640, 360)), resize_image(CUP, (170, 150)), 106, 180)
    scene = paste_image(scene, resize_image(CUP, (60, 65)), 0, 130)
    scene = paste_image(scene, resize_image(WOMAN, (89, 130)), 20, 200)
    views = list_views(extract_sightings(PrivacyGuard(MislabellingDetector(), siglip), scene))
    assert {view.box for view in views} == {(0, 0, 640, 360), (106, 180, 276, 330)}
    frame = ReconstructedFrame.from_views([(view.box, view.jpeg) for view in views], (640, 360))
    assert not frame.visible_mask[200:330, 20:109].any()
    assert not frame.visible_mask[130:195, :60].any()
    assert frame.visible_mask[:100].mean() > 0.9


def test_a_photo_with_only_a_suspected_person_is_also_searched_rotated(siglip):
    class UprightOnlyDetector(BlockDetector):
        """Finds an upright block, but only the left end of a lying one, and with a low score."""

        def _detect_blocks(self, image):
            ((x1, y1, x2, y2),) = super()._detect_blocks(image).boxes
            if y2 - y1 > x2 - x1:
                return build_detections(("person", 0.99, [x1, y1, x2, y2]))
            return build_detections(("person", 0.1, [x1, y1, x1 + 30, y2]))

    scene = paste_image(resize_image(CAT, (640, 360)), create_color_block(1, 120, 48), 30, 280)
    sightings = extract_sightings(PrivacyGuard(UprightOnlyDetector({1: "person"}), siglip), scene)
    assert len(sightings) == 1
    assert not has_green_block(sightings)


@pytest.mark.parametrize(
    ("probability", "label", "is_stored"),
    [(0.15, "person", False), (0.15, "cat", True), (0.05, "person", True)],
)
def test_a_small_doubtful_view_is_searched_again_enlarged(siglip, monkeypatch, probability, label, is_stored):
    class EnlargedOnlyDetector:
        def detect(self, images):
            return [build_detections((label, 0.7, [100, 100, 200, 300])) for _ in images]

    monkeypatch.setattr(PersonClassifier, "predict_probabilities", lambda *_: np.array([probability]))
    detection_pass = detect_region(BlockDetector({}), CAT, 1.0)
    candidate = SightingCandidate(0, 0, 1)
    candidate.add_crop(extract_crop(detection_pass, np.array([20, 20, 100, 100]), "cat", PersonRegions()))
    assert bool(PrivacyGuard(EnlargedOnlyDetector(), siglip).filter_candidates([candidate])) == is_stored


@pytest.mark.parametrize(("mask_width", "is_stored"), [(20, False), (0, True)])
def test_a_wide_masked_view_is_also_classified_rotated(siglip, monkeypatch, mask_width, is_stored):
    upright_vector = siglip.embed_images([np.rot90(CAT[:80]).copy()])[0]
    lying_vector = siglip.embed_images([CAT[:80]])[0]
    monkeypatch.setattr(
        PersonClassifier,
        "predict_probabilities",
        lambda _, vectors: 1.0 * (vectors @ (upright_vector - lying_vector) > 0),
    )
    crop = extract_crop(
        detect_region(BlockDetector({}), CAT, 1.0), np.array([0, 0, 180, 80]), "horse", PersonRegions()
    )
    candidate = SightingCandidate(0, 0, 1)
    candidate.add_crop(crop.mask_boxes(np.array([[0, 0, mask_width, 80]])) if mask_width else crop)
    assert bool(PrivacyGuard(BlockDetector({}), siglip).filter_candidates([candidate])) == is_stored
