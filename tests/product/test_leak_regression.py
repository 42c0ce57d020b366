"""Labelled people in real footage stay out of the store, and are covered by `anonymize`.

The people are those of the two DAVIS sequences whose masks cover a person alone. The limits are the measured
figures, so a change that leaks more fails here.
"""

import numpy as np
import pytest
from PIL import Image

import passerby
from passerby import audit
from passerby.services.audit.exposure import MIN_EXPOSED_FRACTION, ReconstructedFrame
from passerby.shared.images import FILL_GREY, get_image_size, to_jpeg
from passerby.shared.media.video import Video
from scenes import CAT, create_background, get_recording_path, paste_image, save_image

pytestmark = pytest.mark.recordings

SEQUENCE_NAMES = ("parkour", "breakdance")
FRAME_RATE = 24


def load_masks(name):
    return np.load(get_recording_path(f"davis/{name}.masks.npz"))["masks"]


def read_frames(path):
    with Video(path) as video:
        return [frame.image for frame in video.decode_frames()]


def generate_variants(image, mask):
    """Yield a name, an image and the person's mask for each way in which a person can be hard to detect."""
    rows, columns = np.nonzero(mask)
    top, bottom, left, right = rows.min(), rows.max(), columns.min(), columns.max()
    middle = (top + bottom) // 2
    yield "scene", image, mask
    yield "sideways", np.rot90(image), np.rot90(mask)
    yield "upside-down", image[::-1], mask[::-1]
    yield "dark", image // 8, mask
    yield "small", image[::4, ::4], mask[::4, ::4]
    yield "upper-half", image[top:middle, left:right], mask[top:middle, left:right]
    yield "lower-half", image[middle:bottom, left:right], mask[middle:bottom, left:right]


@pytest.fixture(scope="module")
def person_masks(tmp_path_factory):
    """The mask of the person in each of 28 photos, by path."""
    directory = tmp_path_factory.mktemp("people")
    masks_by_path = {}
    for name in SEQUENCE_NAMES:
        frames, masks = read_frames(get_recording_path(f"davis/{name}.mp4")), load_masks(name)
        for index in (10, 60):
            for variant, image, mask in generate_variants(frames[index], masks[index]):
                masks_by_path[save_image(directory / f"{name}-{index}-{variant}.png", image)] = mask
    return masks_by_path


def is_exposed(mask, box, jpeg):
    return (
        ReconstructedFrame.from_views([(box, jpeg)], get_image_size(mask)).visible_mask[mask].mean()
        > MIN_EXPOSED_FRACTION
    )


def compute_grey_fraction(image, mask):
    return (np.abs(image[mask].astype(int) - FILL_GREY).max(1) <= 10).mean()


def test_an_unguarded_view_counts_as_a_leak(person_masks):
    for path, mask in person_masks.items():
        assert is_exposed(mask, (0, 0, *get_image_size(mask)), to_jpeg(np.asarray(Image.open(path))))


def test_no_person_in_a_photo_shows_in_a_stored_view(person_masks, tmp_path):
    control = save_image(tmp_path / "cat.png", paste_image(create_background(), CAT, 200, 100))
    with passerby.open(tmp_path / "store") as archive:
        assert {outcome.status for outcome in archive.index([*person_masks, control])} == {"indexed"}
        assert archive.sightings(source=control)
        leaked = {
            path.name
            for path, mask in person_masks.items()
            for sighting in archive.sightings(source=path)
            for view in sighting.views
            if is_exposed(mask, view.box, archive.thumbnail(view.id))
        }
    assert leaked == set()


@pytest.mark.parametrize("name", SEQUENCE_NAMES)
def test_no_person_in_a_video_shows_in_a_stored_view(name, tmp_path):
    masks = load_masks(name)
    with passerby.open(tmp_path / "store") as archive:
        (outcome,) = archive.index(get_recording_path(f"davis/{name}.mp4"))
        assert (outcome.status, outcome.people_kept_out > 0) == ("indexed", True)
        for sighting in archive.sightings():
            for view in sighting.views:
                assert not is_exposed(
                    masks[round(view.time * FRAME_RATE)], view.box, archive.thumbnail(view.id)
                )


def test_anonymize_covers_the_person_in_every_photo(person_masks, tmp_path):
    audit.anonymize(
        next(iter(person_masks)).parent, out=tmp_path, treatment="box", unlabelled=True, targets="people"
    )
    uncovered = {
        path.name
        for path, mask in person_masks.items()
        if compute_grey_fraction(np.asarray(Image.open(tmp_path / "files" / path.name)), mask) < 0.95
    }
    assert uncovered == set()


def test_anonymize_covers_the_person_in_every_frame_and_little_else(tmp_path):
    audit.anonymize(get_recording_path("davis/parkour.mp4"), out=tmp_path, targets="people")
    pairs = list(zip(read_frames(tmp_path / "files/parkour.mp4"), load_masks("parkour"), strict=True))
    assert min(compute_grey_fraction(frame, mask) for frame, mask in pairs) >= 0.95
    assert np.mean([compute_grey_fraction(frame, ~mask) for frame, mask in pairs]) < 0.2
