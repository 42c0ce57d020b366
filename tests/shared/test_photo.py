from datetime import datetime, timedelta, timezone

import numpy as np
import pytest
from PIL import ExifTags, Image

from formats import PHOTOS
from passerby import BadInputError
from passerby.shared.media.photo import read_photo
from passerby.shared.media.reading import open_media
from scenes import CAT, get_recording_path


def compute_mean_error(a, b):
    return np.abs(a.astype(int) - b).mean()


@pytest.mark.parametrize("name", PHOTOS)
def test_every_kind_of_file_gives_the_same_image(tmp_path, name):
    PHOTOS[name](tmp_path / name, CAT)
    with open_media(tmp_path / name) as photo:
        assert (compute_mean_error(photo.image, CAT) < 5, photo.damage) == (True, "")


def test_further_pages_are_reported(tmp_path):
    Image.fromarray(CAT).save(tmp_path / "a.tiff", save_all=True, append_images=[Image.fromarray(CAT)])
    assert read_photo(tmp_path / "a.tiff").damage == "only the first of its 2 images was read"


def test_sixteen_bit_grey_keeps_its_shades(tmp_path):
    Image.fromarray(CAT[..., 0].astype(np.uint16) * 257).save(tmp_path / "a.png")
    assert (read_photo(tmp_path / "a.png").image == CAT[..., :1]).all()


def test_what_is_transparent_does_not_show(tmp_path):
    Image.fromarray(np.dstack([CAT, np.zeros_like(CAT[..., 0])])).save(tmp_path / "a.png")
    assert (read_photo(tmp_path / "a.png").image == 255).all()


def test_the_recording_time_comes_from_exif_with_its_zone(tmp_path):
    exif = Image.Exif()
    tags = {ExifTags.Base.DateTimeOriginal: "2024:03:17 15:30:00", ExifTags.Base.OffsetTimeOriginal: "+02:00"}
    exif[ExifTags.IFD.Exif] = tags
    Image.fromarray(CAT).save(tmp_path / "a.jpg", exif=exif)
    assert read_photo(tmp_path / "a.jpg").recorded_at == datetime(
        2024, 3, 17, 15, 30, tzinfo=timezone(timedelta(hours=2))
    )


def test_a_cut_off_photo_is_called_damaged(tmp_path):
    Image.fromarray(CAT).save(path := tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(BadInputError, match="damaged"):
        read_photo(path)


@pytest.mark.recordings
@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_rotated_camera_files_show_the_same_scene(orientation):
    upright, rotated = (
        read_photo(get_recording_path(f"orientation/Landscape_{n}.jpg")).image for n in (1, orientation)
    )
    assert compute_mean_error(upright, rotated) < 5
