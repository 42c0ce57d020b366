"""Redaction coverage of labelled people in the preview frames that the web page receives."""

import typer

from benchmarks import coverage
from passerby.services.perception.detectors.detr import Detr
from passerby.services.perception.detectors.rotation import RotationFallbackDetector
from passerby.services.redaction.previews import StillRenderer
from passerby.shared.images import from_jpeg
from passerby.shared.media.video import Video
from passerby.shared.runtime.network import choose_device


def main() -> None:
    """Score every Penn-Fudan photo outside the tuning set, and two frames per second of each video."""
    render_still = StillRenderer(RotationFallbackDetector(Detr(choose_device("auto"))))
    result = coverage.Coverage()
    for photo, people in coverage.load_penn_fudan_masks(tuning=False):
        image = from_jpeg(render_still(photo, 0).jpeg)
        result.add_frame(photo.stem, coverage.find_filled_pixels(image), people)
    print(f"Penn-Fudan: {result}", flush=True)
    for clip, frame_masks in coverage.load_video_masks().items():
        with Video(clip) as video:
            frame_rate = float(video.frame_rate)
        result = coverage.Coverage()
        for index, people in enumerate(frame_masks):
            if index % round(frame_rate / 2) == round(frame_rate / 4):
                image = from_jpeg(render_still(clip, index / frame_rate).jpeg)
                result.add_frame(str(index), coverage.find_filled_pixels(image), people, heads=False)
        print(f"{clip.stem}: {result}", flush=True)


if __name__ == "__main__":
    typer.run(main)
