"""What replaces the covered pixels."""

import numpy as np
import pytest

import passerby
from passerby import audit
from passerby.sample import create_background, paste_image
from passerby.services.anonymization.targets import RedactionTargets
from passerby.services.anonymization.treatments import BOX, SILHOUETTE
from passerby.shared.images import FILL_GREY
from passerby.shared.media.photo import read_photo
from passerby.shared.media.video import Video
from scenes import build_detections, create_color_block, save_image, write_test_video

BACKGROUND = np.full((400, 300, 3), (200, 220, 240), np.uint8)
PERSON_BOX = [100, 50, 200, 350]


def classify_replacement(treatment, style, rows, is_crop=False):
    """Return the style that replaced the person at `PERSON_BOX` on a plain background."""
    targets = RedactionTargets.from_detections(build_detections(*rows), (300, 400), [], is_crop)
    pixels = treatment(BACKGROUND, targets, style)[50:350, 100:200]
    if (pixels == FILL_GREY).all():
        return "fill"
    return "inpaint" if np.abs(pixels.astype(int) - BACKGROUND[0, 0]).max() <= 2 else "figure"


@pytest.mark.parametrize("treatment", [SILHOUETTE, BOX], ids=lambda treatment: treatment.name)
@pytest.mark.parametrize("style", ["fill", "inpaint", "figure"])
def test_a_requested_style_is_applied(treatment, style):
    assert classify_replacement(treatment, style, [("person", 0.99, PERSON_BOX)]) == style


@pytest.mark.parametrize(
    ("treatment", "is_crop", "expected"),
    [(SILHOUETTE, False, "fill"), (SILHOUETTE, True, "figure"), (BOX, False, "fill"), (BOX, True, "fill")],
)
def test_by_default_only_a_crop_gets_a_figure(treatment, is_crop, expected):
    assert classify_replacement(treatment, "auto", [("person", 0.99, PERSON_BOX)], is_crop) == expected


@pytest.mark.parametrize(
    "rows",
    [
        [("person", 0.1, PERSON_BOX)],
        [("person", 0.8, PERSON_BOX)],
        [("person", 0.99, PERSON_BOX), ("bicycle", 0.9, [60, 200, 240, 380])],
    ],
)
def test_a_doubtful_person_or_a_rider_gets_no_figure(rows):
    assert classify_replacement(SILHOUETTE, "figure", rows) == "inpaint"


def test_a_rerun_in_another_style_writes_photos_and_videos_again(block_detectors, tmp_path):
    person = create_color_block(0, 64, 200)
    save_image(tmp_path / "in/a.png", paste_image(create_background(), person, 300, 100))
    write_test_video(tmp_path / "in/b.mp4", 0.3, (person, lambda time: (300, 100)))
    for style in (None, "figure"):
        audit.anonymize(tmp_path / "in", out=tmp_path / "out", treatment="box", style=style)
        with Video(tmp_path / "out/files/b.mp4") as video:
            images = [frame.image for frame in video.decode_frames()]
        for image in [*images, read_photo(tmp_path / "out/files/a.png").image]:
            torso = image[160:180, 325:340]
            assert torso.max() < 80 if style else np.abs(torso.astype(int) - FILL_GREY).max() < 8


def test_an_unknown_style_is_refused(tmp_path):
    with pytest.raises(passerby.UsageError, match=r"style.*'blur'"):
        audit.anonymize(tmp_path / "a.png", out=tmp_path / "out", style="blur")
