"""Frame times across gaps, wraps, resets and corrupt timestamps, and the recording time."""

from datetime import UTC, datetime, timedelta, timezone
from fractions import Fraction

import av
import numpy as np
import pytest

from formats import DHAV_START, FRAME_TIMESTAMPS_MS, write_dhav, write_still_video
from passerby.shared.media.reading import read_frames_at
from passerby.shared.media.timeline import MPEG_WRAP_SECONDS, Sample, StreamClock, Timeline
from passerby.shared.media.video import Video
from scenes import CAT

MPEG_CLOCK = StreamClock(is_discontinuous=True, wrap_seconds=MPEG_WRAP_SECONDS)
WRAP_MS = round(1000 * MPEG_WRAP_SECONDS)
REGULAR_TIMES = [stamp / 1000 for stamp in FRAME_TIMESTAMPS_MS]


def add_gap(gap_ms, start_ms=0):
    return [
        start_ms + stamp + (gap_ms if index >= 15 else 0) for index, stamp in enumerate(FRAME_TIMESTAMPS_MS)
    ]


def write_mpeg(path, stamps):
    return write_still_video(
        path, stamps=stamps, drift=9, prepare=lambda s: s.codec_context.options.update(bf="0", g="1")
    )


def assert_times(path, expected_ms):
    expected = [(stamp - expected_ms[0]) / 1000 for stamp in expected_ms]
    with Video(path) as video:
        assert [frame.time for frame in video.decode_frames()] == pytest.approx(expected, abs=0.002)
        assert video.duration == pytest.approx(expected[-1] + 0.1, abs=0.01)
        assert video.damage == ""


def compute_times(timestamps):
    samples = [Sample(timestamp, 0.1, None) for timestamp in timestamps]
    return [time for time, _ in Timeline(samples, MPEG_CLOCK)]


@pytest.mark.parametrize("gap_ms", [11_000, 65_500, 600_000, 15 * 3_600_000])
@pytest.mark.parametrize(
    ("name", "write_file"), [("a.ts", write_mpeg), ("a.mpg", write_mpeg), ("a.dav", write_dhav)]
)
def test_a_gap_is_kept(tmp_path, name, write_file, gap_ms):
    stamps = add_gap(gap_ms)
    assert_times(write_file(tmp_path / name, stamps=stamps), stamps)


@pytest.mark.parametrize("name", ["a.ts", "a.mpg"])
@pytest.mark.parametrize(("gap_ms", "start_ms"), [(0, WRAP_MS - 2000), (3_600_000, WRAP_MS - 600_000)])
def test_the_mpeg_clock_wraps(tmp_path, name, gap_ms, start_ms):
    stamps = add_gap(gap_ms, start_ms)
    assert_times(write_mpeg(tmp_path / name, stamps), stamps)


@pytest.mark.parametrize(("first_ms", "second_ms"), [(5_000_000, 0), (5_000_000, 900_000), (80_000_000, 0)])
def test_a_backward_reset_advances_by_one_frame(tmp_path, first_ms, second_ms):
    path = tmp_path / "a.ts"
    parts = [write_mpeg(path, add_gap(0, start)[:15]).read_bytes() for start in (first_ms, second_ms)]
    path.write_bytes(b"".join(parts))
    assert_times(path, FRAME_TIMESTAMPS_MS)


@pytest.mark.parametrize("error", [-4000, -0.5, 0.5, 30, 40_000])
@pytest.mark.parametrize("indexes", [[1], [12], [28], [10, 20]])
def test_a_corrupt_timestamp_moves_no_frame(indexes, error):
    timestamps = [
        5000 + time + (error if index in indexes else 0) for index, time in enumerate(REGULAR_TIMES)
    ]
    assert compute_times(timestamps) == pytest.approx(REGULAR_TIMES)


@pytest.mark.parametrize("error", [-4000, 4000])
@pytest.mark.parametrize("indexes", [[0], [29], range(10, 18)])
def test_corrupt_timestamps_at_an_end_or_in_a_run_move_no_frame(indexes, error):
    timestamps = [
        5000 + time + (error if index in indexes else 0) for index, time in enumerate(REGULAR_TIMES)
    ]
    assert compute_times(timestamps) == pytest.approx(REGULAR_TIMES)


def test_a_time_lapse_keeps_every_interval():
    assert compute_times([100, 160, 220, 280]) == [0, 60, 120, 180]


def test_the_dhav_counter_gives_times_within_a_second_and_across_its_wrap(tmp_path):
    stamps = add_gap(200_250, start_ms=700)
    assert_times(write_dhav(tmp_path / "a.dav", stamps=stamps, first_counter=64_000), stamps)


@pytest.mark.parametrize(("index", "tolerance"), [(0, 0.11), (14, 0.002)])
@pytest.mark.parametrize("errors", [(3_600_000, 0), (-3_600_000, 0), (0, 30_000)])
def test_a_corrupt_dhav_header_moves_no_frame(tmp_path, index, tolerance, errors):
    """Without the first header, the start is known only to the second that the next header states."""
    path = write_dhav(tmp_path / "a.dav", corrupt={index: errors})
    with Video(path) as video:
        times = [frame.time for frame in video.decode_frames()]
        assert abs(video.recorded_at - DHAV_START).total_seconds() < tolerance
    assert times == pytest.approx(REGULAR_TIMES, abs=tolerance)


def test_frames_are_found_inside_and_after_a_gap(tmp_path):
    path = write_mpeg(tmp_path / "a.ts", add_gap(600_000))
    for requested_time, expected_time in ((300, 1.4), (602.05, 602)):
        with Video(path) as video:
            assert video.decode_frame_at(requested_time).time == pytest.approx(expected_time)
    [(_, image)] = read_frames_at(path, [602])
    assert np.abs(image.astype(int) - np.roll(CAT, 9 * 20, 1)).mean() < 8


@pytest.mark.parametrize("rate", ["5", "12", "25/2", "13", "30000/1001"])
@pytest.mark.parametrize(("name", "codec"), [("a.h264", "libx264"), ("a.hevc", "libx265")])
def test_a_raw_stream_runs_at_its_own_rate(tmp_path, name, codec, rate):
    with av.open(tmp_path / name, "w") as container:
        stream = container.add_stream(codec, Fraction(rate), width=180, height=120)
        for _ in range(12):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(CAT, "rgb24")))
        container.mux(stream.encode())
    with Video(tmp_path / name) as video:
        times = [frame.time for frame in video.decode_frames()]
    assert video.frame_rate == Fraction(rate)
    assert times == pytest.approx([index / Fraction(rate) for index in range(12)], abs=0.001)


@pytest.mark.parametrize(
    ("tags", "handler_name", "expected_zone"),
    [
        ({}, "VideoHandler", UTC),
        ({}, "GoPro AVC", None),
        ({"firmware": "HD9.01.01.60.00"}, "VideoHandler", None),
        ({"firmware": "H22.01.02.01.00"}, "GoPro H.265", UTC),
        ({}, "Ambarella AVC", None),
        (
            {"com.apple.quicktime.creationdate": "2024-03-17T15:30:00+0200"},
            "Core Media Video",
            timezone(timedelta(hours=2)),
        ),
    ],
)
def test_a_recording_time_has_a_zone_unless_the_camera_writes_local_time(
    tmp_path, tags, handler_name, expected_zone
):
    def add_tags(stream):
        stream.container.metadata.update(tags, creation_time="2024-03-17T15:30:00Z")
        stream.metadata["handler_name"] = handler_name

    path = write_still_video(
        tmp_path / "a.mp4", stamps=[0], prepare=add_tags, options={"movflags": "use_metadata_tags"}
    )
    with Video(path) as video:
        assert video.recorded_at == datetime(2024, 3, 17, 15, 30, tzinfo=expected_zone)
        assert video.time_source == "metadata"


def test_a_dahua_stream_has_a_local_clock(tmp_path):
    with Video(write_dhav(tmp_path / "a.dav")) as video:
        assert (video.recorded_at, video.time_source) == (DHAV_START, "stream")
