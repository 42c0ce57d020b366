"""A written video starts at 0, keeps its gaps, and keeps its audio in sync."""

import io
from fractions import Fraction

import av
import numpy as np
import pytest

from formats import FRAME_TIMESTAMPS_MS, write_dhav, write_still_video
from passerby import BadInputError
from passerby.shared.media.video import Video
from passerby.shared.media.writing import get_output_video_name, write_video
from scenes import CAT, get_recording_path

BEEP_INDEX = 20
"""The audio is silent until the frame with this index."""
ALAW_SILENCE = b"\xd5" * 800
ALAW_BEEP = (b"\xaa" * 10 + b"\x2a" * 10) * 40


def write_with_audio(path, audio_codec, start_seconds=0, format_name=None, sample_rate=8000):
    with av.open(path, "w", format_name) as container:
        video = container.add_stream("libx264", 10, width=180, height=120)
        options = {"aac_coder": "twoloop"} if audio_codec == "aac" else None
        audio = container.add_stream(audio_codec, sample_rate, options, layout="mono")
        if "726" in audio_codec:
            audio.codec_context.bit_rate = 32_000
        for index in range(30):
            frame = av.VideoFrame.from_ndarray(CAT, "rgb24")
            frame.pts = 10 * start_seconds + index
            wave = 20_000 * np.sin(np.arange(sample_rate // 10) * np.pi / 10) * (index >= BEEP_INDEX)
            samples = av.AudioFrame.from_ndarray(wave.astype(np.int16)[None], "s16", "mono")
            samples.sample_rate = sample_rate
            samples.time_base = Fraction(1, sample_rate)
            samples.pts = frame.pts * sample_rate // 10
            container.mux([*video.encode(frame), *audio.encode(samples)])
        container.mux([*video.encode(), *audio.encode()])
    return path


def rewrite_video(path, directory):
    output_path = directory / get_output_video_name(f"output-{path.name}")
    with Video(path) as video, Video(path) as audio, output_path.open("wb") as file:
        frames = ((frame, frame.image) for frame in video.decode_frames())
        write_video(file, output_path.suffix, video, frames, audio)
    return output_path


def read_frame_times(path):
    with av.open(path) as container:
        return [frame.time for frame in container.decode(video=0)]


def find_beep_times(path):
    """Return the times at which the audio becomes loud after at least 0.5 s of silence."""
    loud_times = []
    with av.open(path) as container:
        for frame in container.decode(audio=0):
            samples = frame.to_ndarray()[0]
            threshold = 8000 if samples.dtype == np.int16 else 0.25
            loud_times.extend(frame.time + np.flatnonzero(np.abs(samples) > threshold) / frame.sample_rate)
    return np.array(loud_times)[np.diff(loud_times, prepend=-1) > 0.5].tolist()


@pytest.mark.parametrize("name", ["a.ts", "a.mkv", "a.mp4", "a.mov", "a.flv"])
def test_a_late_start_is_removed_from_video_and_audio(tmp_path, name):
    path = write_with_audio(tmp_path / name, "aac", start_seconds=55_800, sample_rate=16_000)
    assert read_frame_times(path)[0] > 55_000
    output_path = rewrite_video(path, tmp_path)
    assert read_frame_times(output_path) == pytest.approx(np.arange(30) / 10, abs=0.002)
    expected_time = find_beep_times(path)[0] - read_frame_times(path)[0]
    assert find_beep_times(output_path) == pytest.approx([expected_time], abs=0.01)


@pytest.mark.parametrize("name", ["a.dav", "a.mp4", "a.mov", "a.ts", "a.264", "a.avi", "a.flv", "a.webm"])
def test_a_recorder_stream_starts_at_zero_and_keeps_its_gap_under_any_name(tmp_path, name):
    stamps = [stamp + (36_000_000 if index >= 10 else 0) for index, stamp in enumerate(FRAME_TIMESTAMPS_MS)]
    audio = [ALAW_BEEP if index >= BEEP_INDEX else ALAW_SILENCE for index in range(30)]
    output_path = rewrite_video(write_dhav(tmp_path / name, stamps=stamps, audio=audio), tmp_path)
    assert read_frame_times(output_path) == pytest.approx(np.array(stamps) / 1000, abs=0.002)
    assert find_beep_times(output_path) == pytest.approx([36_002], abs=0.02)


def test_audio_stays_in_sync_after_a_clock_reset(tmp_path):
    path = tmp_path / "a.ts"
    parts = [write_with_audio(path, "mp2", start, sample_rate=48_000).read_bytes() for start in (5000, 10)]
    path.write_bytes(b"".join(parts))
    assert find_beep_times(rewrite_video(path, tmp_path)) == pytest.approx([2, 5], abs=0.02)


@pytest.mark.parametrize("codec", ["pcm_alaw", "pcm_mulaw", "g726", "g722", "adpcm_ima_wav"])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.mov", "a.avi", "a.ts", "a.flv"])
def test_telephone_audio_is_kept_in_every_container(tmp_path, name, codec):
    sample_rate = 16_000 if codec == "g722" else 8000
    path = write_with_audio(tmp_path / name, codec, format_name="avi", sample_rate=sample_rate)
    assert find_beep_times(rewrite_video(path, tmp_path)) == pytest.approx([2], abs=0.02)


def test_audio_that_cannot_be_decoded_is_an_error_not_silence(tmp_path):
    """NUT does not store the bit depth of G.726."""
    path = write_with_audio(tmp_path / "a.mp4", "g726", format_name="nut")
    with pytest.raises(BadInputError, match="g726 audio cannot be decoded"):
        rewrite_video(path, tmp_path)


def test_a_time_range_without_frames_is_refused(tmp_path):
    with (
        Video(write_still_video(tmp_path / "a.mp4")) as video,
        pytest.raises(BadInputError, match="no frame"),
    ):
        write_video(io.BytesIO(), ".mp4", video, [])


@pytest.mark.recordings
@pytest.mark.parametrize("name", ["with-header.dav", "with-audio.dav", "alaw.mp4", "alaw.mkv"])
def test_real_recordings_start_at_zero_and_keep_their_audio(tmp_path, name):
    with av.open(rewrite_video(get_recording_path(f"inputs/{name}"), tmp_path)) as container:
        assert container.start_time == 0
        assert container.duration / av.time_base == pytest.approx(3.1, abs=0.1)
        frames = container.decode(audio=0) if container.streams.audio else []
        audio_seconds = sum(frame.samples / frame.sample_rate for frame in frames)
    assert audio_seconds == pytest.approx(0 if name == "with-header.dav" else 3.1, abs=0.15)
