"""The `paper` indexing profile."""

import numpy as np
import pytest
import skimage.data

import passerby
from passerby.shared.images import FILL_GREY, from_jpeg, resize_image
from scenes import create_background, write_test_video

CORNER_MASK = np.hypot(*(np.indices((120, 120)) - 59.5)) > 60


def test_the_paper_profile_stores_a_masked_view_of_every_sampled_frame(tmp_path):
    cup = np.where(
        CORNER_MASK[..., None],
        create_background()[100:220, 100:220],
        resize_image(skimage.data.coffee()[:, 80:480], (120, 120)),
    )
    video = write_test_video(tmp_path / "a.mp4", 1, (cup, lambda t: (100, 100)))
    with passerby.open(tmp_path / "store", profile="paper") as archive:
        archive.index(video)
        sighting = archive.search(text="a cup of coffee")[0].sighting
        assert [view.time for view in sighting.views] == pytest.approx([0, 0.5])
        thumbnail = from_jpeg(archive.thumbnail(sighting.views[0].id))
    is_masked = np.abs(thumbnail.astype(int) - FILL_GREY).max(2) < 6
    assert 0.05 < is_masked.mean() < 0.8
