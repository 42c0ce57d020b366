"""Cameras and recording times in paths."""

from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from passerby.shared.media.provenance import find_camera_in_path, find_time_in_path, parse_path_time

LOCAL = "2024-03-17T15:30:00"
IN_UTC = f"{LOCAL}+00:00"


def parse_path(relative_path):
    path = Path("/site/gate", relative_path)
    time = find_time_in_path(path)
    return find_camera_in_path(path), None if time is None else time.isoformat()


@pytest.mark.parametrize(
    ("path", "camera", "time"),
    [
        # Frigate
        ("2024-03-17/15/drive/30.00.mp4", "drive", IN_UTC),
        ("2024-03-17/15/cam2_north/30.00.mp4", "cam2_north", IN_UTC),
        ("2024-03-17/15/12/30.00.mp4", "12", IN_UTC),
        ("2024-03/17/15/drive/30.00.mp4", "drive", LOCAL),
        ("clips/front-door-1710689400.272411-0lbwng.jpg", "front-door", IN_UTC),
        ("clips/drive-1710689400.272411-0lbwng-clean.png", "drive", IN_UTC),
        ("exports/back_cam1_20240317_153000-20240317_160000_a1b2c3.mp4", "back_cam1", LOCAL),
        # Dahua
        ("2024-03-17/001/dav/15/15.30.00-15.31.00[M][0@0][0].dav", "gate-001", LOCAL),
        ("2024-03-17/002/dav/15/15.30.00-15.31.00[R][0@0][0].mp4", "gate-002", LOCAL),
        ("2024-03-17/0/dav/15/1/0/627506/15.30.00-16.00.00[R][0@0][0].dav", "gate-0", LOCAL),
        ("2024-03-17/001/jpg/15/30/00[M][0@0][0].jpg", "gate-001", LOCAL),
        ("2024-03-17/001/jpg/15/30.00[M][0@0][0].jpg", "gate-001", LOCAL),
        ("2024-03-17/pic_001/15/15.30.00[M][0@0][0].jpg", "gate-001", LOCAL),
        ("2024-03-17/15.30.00-15.31.00[M][0@0][0].dav", "gate", LOCAL),
        ("001/dav/15/15.30.00-15.31.00[M][0@0][0].dav", "gate-001", None),
        ("2024-03-17/002_20240317153000_[M][0@0][0].jpg", "gate-002", LOCAL),
        ("NVR_ch2_main_20240317153000_20240317160000.dav", "ch2", LOCAL),
        # UniFi Protect
        ("Garage Cam 3-17-2024, 15.30.00 GMT+1.mp4", "Garage Cam", f"{LOCAL}+01:00"),
        (
            "Garage Cam 2 3-17-2024, 15.30.00 EDT - 3-17-2024, 15.31.00 EDT.mp4",
            "Garage Cam 2",
            f"{LOCAL}-04:00",
        ),
        ("G4 Pro 3-17-2024, 3.30.00 PM CST.mp4", "G4 Pro", f"{LOCAL}-06:00"),
        ("Front Door - 2-9-2020, 11.21.12pm.mp4", "Front Door", "2020-02-09T23:21:12"),
        ("Door (a1b2) - 2024-03-17 - 15.30.00+0100.mp4", "Door (a1b2)", f"{LOCAL}+01:00"),
        # Reolink
        ("Mp4Record/2024-03-17/RecM01_20240317_153000_153100_6D28808_1A468F9.mp4", "gate", LOCAL),
        ("RecS02_DST20240317_153000_153100_2B14808_32F1DF.mp4", "gate", LOCAL),
        ("2024/03/17/Front Door_00_20240317153000.jpg", "Front Door", LOCAL),
        ("2024/03/17/RLN8-410_03_20240317153000.mp4", "RLN8-410_03", LOCAL),
        # Hikvision
        ("192.168.1.64_01_20240317153000123_MOTION_DETECTION.jpg", "192.168.1.64_01", LOCAL),
        ("D03_20240317153000.mp4", "D03", LOCAL),
        ("NVR_02_20240317153000.mp4", "NVR_02", LOCAL),
        ("ch01_00000000012000000.mp4", "ch01", None),
        # Blue Iris
        ("Drive.20240317_153000.mp4", "Drive", LOCAL),
        ("Cam1.20240317_153000Z.mp4", "Cam1", IN_UTC),
        ("202403/20240317_153000.Drive.mp4", "Drive", LOCAL),
        # Tesla and other dash cameras
        ("SentryClips/2024-03-17_15-40-12/2024-03-17_15-30-00-front.mp4", "front", LOCAL),
        ("RecentClips/2024-03-17_15-30-00-left_repeater.mp4", "left_repeater", LOCAL),
        ("2024-03-17_15-30-back.mp4", "back", LOCAL),
        ("2024_0317_153000_001F.MP4", "gate-F", LOCAL),
        ("20240317_153000_NR.mp4", "gate-R", LOCAL),
        ("NO20240317-153000-000123B.MP4", "gate-B", LOCAL),
        ("NO20240317-153000-000123.MP4", "gate", LOCAL),
        ("20240317153000_000123.MP4", "gate", LOCAL),
    ],
)
def test_recorder_conventions_give_the_camera_and_time(path, camera, time):
    assert parse_path(path) == (camera, time)


@pytest.mark.parametrize(
    "path",
    [
        "2024-03-17/15-30-00.mp4",
        "20240317/153000.mp4",
        "2024/03/17/15.30.00.jpg",
        "2024/3/17/15h30m00s.mp4",
        "2024/03/17/15/153000.mp4",
        "2024/2024-03/2024-03-17/15/30.00.mp4",
        "202403/17/153000-153100.mp4",
        "2024-03-17/15/30/00.jpg",
        "20240317/15/30.mp4",
        "2024031715/30M00S.mp4",
        "2024Y03M17D15H/30M00S60.mp4",
        "17.03.2024/15.30.mp4",
        "2024-03-17/3.30 PM.mp4",
        "2024-03-17/VID_153000.mp4",
    ],
)
def test_a_date_directory_completes_the_time_and_is_no_camera(path):
    assert parse_path(path) == ("gate", LOCAL)
    assert parse_path_time(Path(path)).source == "directory"


@pytest.mark.parametrize(
    "name",
    [
        "Screenshot 2024-03-17 at 3.30.00 PM.png",
        "Screenshot 2024-03-17 at 3.30.00\u202fPM.png",
        "Screen Shot 2024-03-17 at 03.30.00 p.m..png",
        "Captura de pantalla 2024-03-17 a las 3.30.00 p.\u00a0m..png",
        "Capture d\u2019e\u0301cran 2024-03-17 a\u0300 15.30.00.png",
        "Bildschirmfoto 2024-03-17 um 15.30.00.png",
        "Screenshot from 2024-03-17 15-30-00.png",
        "Screenshot_20240317-153000_Chrome.jpg",
        "스크린샷 2024-03-17 오후 3.30.00.png",
        "WhatsApp Image 2024-03-17 at 15.30.00 (1).jpeg",
        "2024-03-17 03.30.00pm.mp4",
        "2024-03-17_03-30-00_PM.mp4",
        "20240317_033000PM.mp4",
        "2024-03-17 15.30.00 PM.mp4",
        "Mar 17, 2024 at 3.30 PM.mov",
        "17-03-2024 15.30.00.mp4",
        "03172024_153000.mp4",
        "IMG_20240317_153000.jpg",
        "IMG20240317153000.jpg",
        "VID_20240317_153000_HDR.mp4",
        "DSC01234_20240317_153000.jpg",
        "DJI_20240317153000_0001_D.MP4",
        "20240317_153000_HDR.jpg",
        "20240317_153000-0001.jpg",
        "0042-20240317153000.avi",
        "2024-03-17 15.30.00-15.31.00.mp4",
        "2024-03-17T1530.mp4",
    ],
)
def test_phones_and_screenshots_give_a_local_time_and_no_camera(name):
    assert parse_path(name) == ("gate", LOCAL)


@pytest.mark.parametrize(
    ("clock", "expected"), [("12.05.00 AM", "00:05"), ("12.05.00 PM", "12:05"), ("3.05.00_Amber", "03:05")]
)
def test_midnight_and_noon_follow_the_12_hour_clock(clock, expected):
    assert find_time_in_path(Path(f"2024-03-17 {clock}.mp4")) == datetime.fromisoformat(
        f"2024-03-17T{expected}"
    )


@pytest.mark.parametrize(
    ("zone", "offset"),
    [
        ("Z", "+00:00"),
        (".123Z", "+00:00"),
        ("_UTC", "+00:00"),
        (" GMT", "+00:00"),
        (" GMT+1", "+01:00"),
        (" UTC-5", "-05:00"),
        (" GMT+5.30", "+05:30"),
        ("+0100", "+01:00"),
        ("+01:00", "+01:00"),
        ("+01_00", "+01:00"),
        ("-0800", "-08:00"),
        ("-08:00", "-08:00"),
        ("-08-00", "-08:00"),
        (" CEST", "+02:00"),
    ],
)
def test_a_zone_in_the_name_is_kept(zone, offset):
    assert parse_path(f"2024-03-17T15-30-00{zone}.mp4") == ("gate", LOCAL + offset)
    assert parse_path(f"2024-03-17/153000{zone}.mp4") == ("gate", LOCAL + offset)


@pytest.mark.parametrize(
    "path",
    [
        "IMG_1234.jpg",
        "IMG_20240317_0001.jpg",
        "IMG-20240317-WA0001.jpg",
        "birthday 2024-03-17.jpg",
        "2024-03-17/DSC01234.jpg",
        "2024-03-17/GX010123.MP4",
        "2024-03-17/000123.jpg",
        "2024-03-17/frame_000123.mp4",
        "2024-03-17/clip_1-02.mp4",
        "2024-03-17/10.10.12.13.jpg",
        "2024-03-17/15/01.jpg",
        "2024-03-17_15-40-12/event.mp4",
        "2024/03/a.mp4",
        "15.30.00.mp4",
        "03-04-2024 15.30.00.mp4",
        "03-04-2024/15.30.00.mp4",
    ],
)
def test_counters_and_incomplete_or_ambiguous_dates_give_no_time(path):
    assert parse_path(path) == ("gate", None)


def test_a_date_directory_resolves_the_order_of_day_and_month():
    assert parse_path("2024-04-03/03-04-2024 15.30.00.mp4") == ("gate", "2024-04-03T15:30:00")


@pytest.mark.parametrize(
    ("path", "camera", "time"),
    [
        ("Garage_20240317_153000.mp4", "Garage", LOCAL),
        ("Porch_motion_20240317_153000.mp4", "Porch", LOCAL),
        ("Porch Cam 1_20240317_153000.mp4", "Porch Cam 1", LOCAL),
        ("2024-03-17_15-30-00_Porch.mp4", "Porch", LOCAL),
        ("Porch_2024-03-17.mp4", "Porch", None),
        ("2024/03/17/Corridor1_15-30-00.jpg", "Corridor1", LOCAL),
        ("2024-03-17/Porch/153000.mp4", "Porch", LOCAL),
        ("2024-03-17/03/153000.mp4", "03", LOCAL),
        ("Porch_2024-03-17/153000.mp4", "Porch", LOCAL),
        ("case 2024-03-20/Porch/153000.mp4", "Porch", None),
        ("cam2_20240317_153000.mp4", "cam2", LOCAL),
        ("north_cam1_20240317_153000.mp4", "north_cam1", LOCAL),
        ("NVR_cam1_20240317_153000.mp4", "cam1", LOCAL),
        ("20240317_153000_ch01.mp4", "ch01", LOCAL),
        ("cam3/nightly_20240317_153000.mp4", "cam3", LOCAL),
        ("Cam_17-03-2024_15.30.00.mp4", "gate", LOCAL),
        ("02_20240317153000.mp4", "gate-02", LOCAL),
        ("GMT20240317-153000_Recording.mp4", "gate", IN_UTC),
        ("PXL_20240317_153000123.NIGHT.jpg", "gate", IN_UTC),
        ("2024-03-17_07-30-00-08-00-00.mp4", "gate", "2024-03-17T07:30:00"),
        ("15/a.mp4", "15", None),
        ("1204/a.mp4", "1204", None),
    ],
)
def test_the_camera_is_a_channel_or_a_label_or_a_directory(path, camera, time):
    assert parse_path(path) == (camera, time)


FRAGMENTS = [
    *("2024-03-17", "20240317", "3-4-2024", "2024", "15.30.00", "153000", "99", "15", "30", "0", "001"),
    *("/", "/", "_", "-", ".", ", ", " ", "PM", "GMT+", "+", "Z", "dav", "jpg", "Mar", "cam", "\udcff", "٣"),
]


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=12))
def test_any_path_has_a_camera_and_raises_nothing(fragments):
    camera, _ = parse_path(f"./{''.join(fragments)}.mp4")
    assert camera.encode()
