"""Dark, foggy and blinking footage, with the real detector. Every output is checked after brightening."""

import numpy as np
import pytest
import skimage.data

import passerby
from passerby import audit
from passerby.sample import create_background, paste_image, write_video
from passerby.services.guard.cropping import CandidateCrop
from passerby.services.guard.privacy_guard import PrivacyGuard
from passerby.services.guard.view_selection import ViewSelectionPolicy
from passerby.services.perception.contrast import find_low_contrast_regions, stretch_if_low_contrast
from passerby.services.perception.image_detection import FRAME_PLAN, detect_image
from passerby.services.redaction.person_regions import FRAME_POLICY, compute_redaction_regions
from passerby.services.redaction.previews import StillRenderer
from passerby.shared import geometry
from passerby.shared.images import FILL_GREY, from_jpeg, resize_image
from passerby.shared.media.photo import read_photo
from passerby.shared.media.video import Video
from scenes import CUP, WOMAN, BlockDetector, save_image

GAIN = 0.06
BACKGROUND = create_background()
PHOTO_SCENE = paste_image(paste_image(BACKGROUND, CUP, 60, 200), resize_image(WOMAN, (70, 102)), 400, 120)
PHOTO_GAIN = 0.015
"""Without a contrast stretch, DETR finds nobody in `PHOTO_SCENE` at this brightness."""


def darken_image(image, gain=GAIN):
    return (image * gain).round().astype(np.uint8)


def brighten_image(image, gain=GAIN):
    return (image / gain).clip(0, 255).astype(np.uint8)


def add_lamp(image):
    return paste_image(image, np.full((24, 160, 3), 255, np.uint8), 10, 10)


def get_person_score(detr, image):
    return detr.detect([image])[0].person_scores.max(initial=0)


def get_gray_fraction(image):
    return (np.abs(image.astype(int) - FILL_GREY).max(2) <= 10).mean()


def anonymize_video(directory, images):
    write_video(directory / "a.mp4", images)
    audit.anonymize(directory / "a.mp4", out=directory / "out")
    with Video(directory / "out/files/a.mp4") as video:
        return [frame.image for frame in video.decode_frames()]


def test_person_who_crosses_a_dark_video_is_covered(detr, tmp_path):
    lefts = [70 * index - 320 for index in range(16)]
    images = [darken_image(paste_image(BACKGROUND, WOMAN, left, 90)) for left in lefts]
    outputs = anonymize_video(tmp_path, images)
    assert get_person_score(detr, brighten_image(images[7])) > 0.9
    for left, output in zip(lefts[4:13], outputs[4:13], strict=True):
        assert get_gray_fraction(output[110:330, max(left + 40, 0) : left + 140]) > 0.95
    assert get_person_score(detr, brighten_image(outputs[7])) < 0.5


def test_person_who_appears_briefly_where_the_image_was_blinking_is_covered(detr, tmp_path):
    person = resize_image(WOMAN, (70, 102))
    images = []
    for index in range(48):
        sign = np.full((102, 70, 3), 240 if index % 8 in (2, 3, 5) else 20, np.uint8)
        image = paste_image(BACKGROUND, sign, 300, 120)
        images.append(paste_image(image, person, 300, 120) if 34 <= index < 38 else image)
    outputs = anonymize_video(tmp_path, images)
    assert get_person_score(detr, images[35]) > 0.9
    assert all(get_gray_fraction(output[130:215, 310:360]) > 0.95 for output in outputs[34:38])
    assert get_person_score(detr, outputs[35]) < 0.5


def test_person_in_a_dark_photo_is_covered_and_previewed_covered(detr, tmp_path):
    image = add_lamp(darken_image(PHOTO_SCENE, PHOTO_GAIN))
    path = save_image(tmp_path / "photos/a.png", image)
    audit.anonymize(path, out=tmp_path / "out", treatment="box")
    assert get_person_score(detr, brighten_image(image, PHOTO_GAIN)) > 0.9
    for output in (
        read_photo(tmp_path / "out/files/a.png").image,
        from_jpeg(StillRenderer(detr)(path, 0).jpeg),
    ):
        assert get_gray_fraction(output[130:215, 410:460]) > 0.95


@pytest.mark.parametrize("has_lamp", [False, True])
def test_empty_dark_scene_is_not_covered(detr, has_lamp):
    noise = np.random.default_rng(0).normal(0, 2, (360, 640, 1))
    image = (paste_image(BACKGROUND, CUP, 200, 150) * GAIN + noise).clip(0, 255).astype(np.uint8)
    detections = detect_image(detr, add_lamp(image) if has_lamp else image, FRAME_PLAN).detections
    assert len(compute_redaction_regions(detections, FRAME_POLICY).boxes) == 0
    assert geometry.compute_iou(detections.boxes[detections.is_confident], [200, 150, 326, 270]).max() > 0.3


def test_dark_person_is_not_stored_in_a_view(tmp_path):
    path = save_image(tmp_path / "a.png", add_lamp(darken_image(PHOTO_SCENE, PHOTO_GAIN)))
    with passerby.open(tmp_path / "store") as archive:
        (outcome,) = archive.index(path)
        views = [view for sighting in archive.sightings() for view in sighting.views]
        assert outcome.status == "indexed"
        assert views
        for view in views:
            thumbnail = from_jpeg(archive.thumbnail(view.id))
            left, top, right, bottom = map(round, view.box)
            canvas = np.full_like(PHOTO_SCENE, FILL_GREY)
            canvas[top:bottom, left:right] = resize_image(thumbnail, (right - left, bottom - top))
            assert get_gray_fraction(canvas[130:215, 410:460]) > 0.95


@pytest.mark.parametrize(("subject", "expected_count"), [(WOMAN, 0), (CUP, 1)], ids=["person", "cup"])
def test_crop_check_rejects_a_dark_person_whom_the_detector_missed(siglip, subject, expected_count):
    image = darken_image(subject, 0.02)
    box = np.array([0.0, 0, *image.shape[1::-1]])
    candidate = ViewSelectionPolicy().create_candidate(0, None)
    candidate.add_crop(CandidateCrop(0, box, "cup", image, box, np.zeros(image.shape[:2], bool), False))
    assert len(PrivacyGuard(BlockDetector({}), siglip).filter_candidates([candidate])) == expected_count


def test_only_low_contrast_images_are_stretched():
    image = skimage.data.coffee()
    assert stretch_if_low_contrast(image) is image
    assert np.abs(stretch_if_low_contrast(darken_image(image)).astype(int) - image).mean() < 10


def test_letterbox_needs_no_second_pass_and_a_dark_region_does():
    letterboxed = np.pad(skimage.data.chelsea(), ((60, 60), (0, 0), (0, 0)))
    assert find_low_contrast_regions(letterboxed) == []
    (region,) = find_low_contrast_regions(paste_image(skimage.data.chelsea(), darken_image(CUP), 100, 100))
    assert region.mask[110:210, 110:216].all()
    assert region.levels.gain > 10
