"""Coverage of the default treatment on Penn-Fudan, MOT15 and DAVIS. The labels are used only for scoring."""

import tempfile
from pathlib import Path

import typer

from benchmarks import coverage, data
from passerby import audit
from passerby.shared.media.photo import read_photo
from passerby.shared.media.video import Video


def main(out: Path, tuning: bool = False, photos: bool = True, videos: bool = True) -> None:
    if photos:
        masks_by_photo = dict(coverage.load_penn_fudan_masks(tuning))
        result = coverage.Coverage()
        with tempfile.TemporaryDirectory() as scratch:
            report = audit.anonymize(
                data.create_link_directory(Path(scratch) / "photos", list(masks_by_photo)),
                out=out / "penn-fudan",
                targets="people",
            )
        for photo, people in masks_by_photo.items():
            treated = read_photo(out / "penn-fudan/files" / photo.name).image
            result.add_frame(photo.stem, (treated != read_photo(photo).image).any(2), people)
        print(f"Penn-Fudan, {report['treatment']}: {result}; {report['usefulness']}", flush=True)
    if not videos:
        return
    for clip, frame_masks in coverage.load_video_masks().items():
        report = audit.anonymize(clip, out=out / clip.stem, targets="people")
        result = coverage.Coverage()
        with Video(out / clip.stem / "files" / clip.name) as video:
            for index, (frame, people) in enumerate(zip(video.decode_frames(), frame_masks, strict=True)):
                result.add_frame(str(index), coverage.find_filled_pixels(frame.image), people, heads=False)
        print(f"{clip.stem}, {report['treatment']}: {result}", flush=True)


if __name__ == "__main__":
    typer.run(main)
