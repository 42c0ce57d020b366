"""`start` and `end` write a part of a video."""

import av
import numpy as np
import pytest

import passerby
from passerby import audit
from passerby.sample import create_background, paste_image
from passerby.shared.images import FILL_GREY
from passerby.shared.media.video import Video
from scenes import BlockDetector, create_color_block

SAMPLE_RATE = 48_000


def write_numbered_video(path):
    """Write 3 s of a walking person, silent from 1 s to 2 s. The corner shows 8 times the frame index."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 10, width=640, height=360)
        audio_stream = container.add_stream("aac", SAMPLE_RATE, layout="mono")
        for index in range(30):
            image = paste_image(
                create_background(), create_color_block(0, 40, 96), 200 + 10 * index, 200
            ).copy()
            image[:32, :32] = 8 * index
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        times = np.arange(3 * SAMPLE_RATE) / SAMPLE_RATE
        samples = 0.5 * np.sin(2000 * times) * (np.abs(times - 1.5) > 0.55)
        sound = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "fltp", "mono")
        sound.sample_rate = SAMPLE_RATE
        sound.pts = 0
        container.mux([*stream.encode(), *audio_stream.encode(sound), *audio_stream.encode()])
    return path


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_only_the_frames_and_sound_of_the_range_are_written(block_detectors, tmp_path, name):
    path = write_numbered_video(tmp_path / name)
    rows = [
        "file,action,x1,y1,x2,y2,start,end",
        f"{name},add,600,0,640,32,1.5,1.7",
        f"{name},add,0,0,9,9,2.5,3",
    ]
    (tmp_path / "c.csv").write_text("\n".join(rows))
    report = audit.anonymize(
        path, out=tmp_path / "out", start=1, end=2, keep_audio=True, corrections=tmp_path / "c.csv"
    )
    with Video(tmp_path / "out/files" / name) as video:
        frames = list(video.decode_frames())
    assert [frame.time for frame in frames] == pytest.approx(np.arange(10) / 10, abs=0.002)
    assert [round(frame.image[16, 16, 0] / 8) for frame in frames] == list(range(10, 20))
    assert not any(map(len, BlockDetector({0: "person"}).detect([frame.image for frame in frames])))
    is_corrected = [np.abs(frame.image[16, 620].astype(int) - FILL_GREY).max() < 4 for frame in frames]
    assert np.flatnonzero(is_corrected).tolist() == [5, 6, 7]
    assert report["least_certain"][0]["time"] >= 1
    with av.open(tmp_path / "out/files" / name, options={"ignore_editlist": "1"}) as container:
        samples = np.hstack([frame.to_ndarray() for frame in container.decode(audio=0)])
    assert samples.size / SAMPLE_RATE == pytest.approx(1, abs=0.05)
    assert np.abs(samples).max() < 0.05


def test_a_rerun_with_a_range_past_the_end_fails_and_withdraws_the_output(block_detectors, tmp_path):
    path = write_numbered_video(tmp_path / "a.mp4")
    assert audit.anonymize(path, out=tmp_path / "out", start=2.8)["files"][0]["status"] == "treated"
    (file,) = audit.anonymize(path, out=tmp_path / "out", start=5)["files"]
    assert (file["status"], file["reason"]) == (
        "failed",
        "the video has no frame in the requested time range",
    )
    assert not any((tmp_path / "out/files").iterdir())


@pytest.mark.parametrize(
    "options", [{"start": -1}, {"start": 2, "end": 2}, {"end": 0}, {"end": float("nan")}]
)
def test_an_empty_or_negative_range_is_refused(tmp_path, options):
    with pytest.raises(passerby.UsageError, match=list(options)[-1]):
        audit.anonymize(tmp_path / "a.mp4", out=tmp_path / "out", **options)
