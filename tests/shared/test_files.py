import os
from datetime import UTC, datetime
from pathlib import Path

import pytest

from passerby import BadInputError
from passerby.shared.media import files, provenance


def test_directories_are_walked_once_without_hidden_files_or_the_store(tmp_path):
    for name in ["b/é x.JPG", "a.mp4", "._a.mp4", "notes.txt", "store/own"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "b/loop").symlink_to(tmp_path)
    result = files.find_files([tmp_path], excluded_paths=[tmp_path / "store/own"])
    assert [(file.path.name, file.has_media_name) for file in result] == [
        ("a.mp4", True),
        ("é x.JPG", True),
        ("notes.txt", False),
    ]


def test_a_pipe_is_rejected_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "a.mp4")
    with pytest.raises(BadInputError, match="not a regular file"):
        files.stat_readable_file(tmp_path / "a.mp4")


@pytest.mark.parametrize(
    "name",
    [
        "ch01_20240317153000.mp4",
        "NVR_ch2_main_20240317153000_20240317160000.dav",
        "VID_20240317_153000.mp4",
        "2024-03-17 15.30.00.mov",
        "door-2024-03-17T15-30-00.mkv",
        "99999999999999_20240317_153000.mp4",
    ],
)
def test_a_recorders_name_gives_the_time(name):
    assert provenance.find_time_in_path(Path(name)) == datetime(2024, 3, 17, 15, 30)


def test_a_name_ending_in_z_is_in_utc():
    assert provenance.find_time_in_path(Path("20240317T153000Z.mp4")) == datetime(
        2024, 3, 17, 15, 30, tzinfo=UTC
    )


@pytest.mark.parametrize("name", ["01-02-2024 153000.mp4", "20241317153000.mp4"])
def test_an_ambiguous_name_gives_no_time(name):
    assert provenance.find_time_in_path(Path(name)) is None


@pytest.mark.parametrize(("path", "camera"), [("nvr/ch01_2024.mp4", "ch01"), ("gate/beach1.mp4", "gate")])
def test_the_camera_is_a_channel_or_the_directory(path, camera):
    assert provenance.find_camera_in_path(Path(path)) == camera


def test_a_pixel_phones_name_is_in_utc():
    result = provenance.find_time_in_path(Path("PXL_20240317_153000123.jpg"))
    assert result == datetime(2024, 3, 17, 15, 30, tzinfo=UTC)


def test_a_link_that_cannot_be_followed_loses_no_other_file(tmp_path):
    (tmp_path / "a.jpg").symlink_to("x" * 300)
    (tmp_path / "b.jpg").touch()
    assert files.InputFile(tmp_path / "b.jpg") in files.find_files([tmp_path], ())
