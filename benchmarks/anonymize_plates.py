"""Coverage of the labelled plates in OpenALPR's European photos. The labels are used only for scoring."""

from pathlib import Path

import numpy as np
import typer
from PIL import Image

from benchmarks import data
from passerby import audit
from passerby.shared import geometry
from passerby.shared.images import get_image_size
from passerby.shared.media.photo import read_photo

_MIN_COVERED_FRACTION = 0.95


def main(out: Path, tuning: bool = False, targets: str = "plates") -> None:
    """Treat every second photo: the first half with `--tuning`, and otherwise the second."""
    photos = sorted(data.get_research_path("openalpr/endtoend/eu").glob("*.jpg"))[0 if tuning else 1 :: 2]
    input_directory = out / "photos"
    input_directory.mkdir(parents=True, exist_ok=True)
    for photo in photos:  # PNG outputs differ from their inputs only where they are covered.
        Image.fromarray(read_photo(photo).image).save(input_directory / f"{photo.stem}.png", compress_level=1)
    audit.anonymize(input_directory, out=out / "anonymized", targets=targets)

    missed_plates = []
    changed_fractions = []
    for photo in photos:
        original = read_photo(photo).image
        is_changed = (read_photo(out / f"anonymized/files/{photo.stem}.png").image != original).any(2)
        left, top, width, height = map(float, photo.with_suffix(".txt").read_text().split()[1:5])
        plate_box = np.array([left, top, left + width, top + height])
        plate_mask = geometry.boxes_to_mask(plate_box, get_image_size(original))
        if (covered_fraction := is_changed[plate_mask].mean()) < _MIN_COVERED_FRACTION:
            missed_plates.append(f"{photo.stem} {covered_fraction:.0%}")
        changed_fractions.append(is_changed[~plate_mask].mean())
    print(
        f"covered {data.format_fraction(len(photos) - len(missed_plates), len(photos))}; "
        f"changed {np.mean(changed_fractions):.1%} elsewhere; missed: {', '.join(missed_plates) or 'none'}"
    )


if __name__ == "__main__":
    typer.run(main)
