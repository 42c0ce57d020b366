from datetime import UTC, datetime

import numpy as np
import pytest

from formats import FRAME_TIMESTAMPS_MS, VIDEOS, write_still_video
from passerby import BadInputError
from passerby.shared.media.files import NotMediaError
from passerby.shared.media.reading import open_media
from passerby.shared.media.video import Video
from scenes import CAT


def read_video(path):
    with open_media(path) as video:
        frames = list(video.decode_frames())
        return [frame.time for frame in frames], frames[0].image, video.damage


def compute_mean_error(a, b):
    return np.abs(a.astype(int) - b).mean()


@pytest.mark.parametrize("name", VIDEOS)
def test_every_kind_of_file_gives_the_same_frames_and_times(tmp_path, name):
    with open_media(VIDEOS[name](tmp_path / name, CAT)) as video:
        frames = list(video.decode_frames())
    assert [frame.time for frame in frames] == pytest.approx(
        [stamp / 1000 for stamp in FRAME_TIMESTAMPS_MS], abs=0.002
    )
    assert max(compute_mean_error(frame.image[:, :179], CAT[:, :179]) for frame in frames) < 8
    assert not video.damage


def test_packets_lost_from_a_transport_stream_are_damage(tmp_path):
    content = write_still_video(tmp_path / "a.ts", drift=9).read_bytes()
    start = len(content) // 188 * 2 // 3 * 188
    (tmp_path / "a.ts").write_bytes(content[:start] + content[start + 5 * 188 :])
    assert read_video(tmp_path / "a.ts")[2].startswith("damaged near")


def test_times_follow_the_timestamps_from_the_first_frame(tmp_path):
    times, _, damage = read_video(
        write_still_video(tmp_path / "a.mkv", stamps=[5000, 5100, 5150, 6000, 65000])
    )
    assert (times, damage) == (pytest.approx([0, 0.1, 0.15, 1, 60]), "")


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "libx264"), ("a.mp4", "libx264"), ("a.avi", "mpeg4")])
def test_a_cut_off_video_is_read_as_far_as_it_goes(tmp_path, name, codec):
    options = {"movflags": "faststart"} if name == "a.mp4" else None
    path = write_still_video(
        tmp_path / name, stamps=range(0, 20000, 100), codec=codec, options=options, drift=7
    )
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    times, _, damage = read_video(path)
    assert 5 < times[-1] < 18
    assert damage == f"cut off after {times[-1]:.1f} s"


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile a.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\na.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_opens_no_other_file(tmp_path, playlist):
    write_still_video(tmp_path / "a.ts")
    (tmp_path / "list.m3u8").write_text(playlist)
    with pytest.raises(NotMediaError):
        read_video(tmp_path / "list.m3u8")


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts"])
def test_the_frame_at_a_time_is_the_one_on_screen(tmp_path, name):
    path = write_still_video(
        tmp_path / name,
        stamps=range(0, 6000, 100),
        drift=5,
        prepare=lambda s: s.codec_context.options.update(g="10"),
    )
    for number in (0, 12, 30, 41, 59):
        with Video(path) as video:
            frame = video.decode_frame_at(number / 10 + 0.05)
        assert frame.time == pytest.approx(number / 10)
        assert compute_mean_error(frame.image, np.roll(CAT, 5 * number, 1)) < 8
    with Video(path) as video, pytest.raises(BadInputError, match="past the end"):
        video.decode_frame_at(9)


def test_the_recording_time_comes_from_the_container(tmp_path):
    def set_creation_time(stream):
        stream.container.metadata["creation_time"] = "2024-03-17T15:30:00Z"

    with Video(write_still_video(tmp_path / "a.mp4", prepare=set_creation_time)) as video:
        assert video.recorded_at == datetime(2024, 3, 17, 15, 30, tzinfo=UTC)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_tags_that_are_not_utf8_do_not_matter(tmp_path, name):
    def set_title(stream):
        stream.metadata["title"] = stream.container.metadata["title"] = "Entr?e"

    path = write_still_video(tmp_path / name, prepare=set_title)
    assert b"Entr?e" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Entr?e", "Entrée".encode("latin-1")))
    with Video(path) as video:
        assert (len(list(video.decode_frames())), video.recorded_at, video.damage) == (30, None, "")
