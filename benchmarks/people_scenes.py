"""Counts the labelled people in whole scenes who have more than a tenth of their pixels in a stored view.

It scores the stored JPEGs themselves: a pixel counts as masked only if it has the fill color.
"""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import typer

import passerby
from benchmarks import coverage, data
from benchmarks.coverage import PersonMasks
from passerby.services.audit.exposure import MIN_EXPOSED_FRACTION, ReconstructedFrame
from passerby.shared import geometry

MaskLookup = Callable[[passerby.Sighting, passerby.View], PersonMasks]
"""Returns the masks of the labelled people in the frame of a view."""


def measure_leaks(
    name: str, files: list[Path], get_masks: MaskLookup, person_count: int, sheets: Path | None
) -> None:
    """Index `files`, and print which of their `person_count` people are exposed in a stored view."""
    with data.open_scratch_store() as (archive, _):
        data.index_all(archive, files)
        sightings = archive.sightings()
        leaks = {}
        for sighting in sightings:
            for view in sighting.views:
                for person_id, mask in get_masks(sighting, view).items():
                    if not mask.any():
                        continue
                    frame = ReconstructedFrame.from_views(
                        [(view.box, archive.thumbnail(view.id))], mask.shape[::-1]
                    )
                    exposed_fraction = frame.visible_mask[mask].mean()
                    if exposed_fraction > MIN_EXPOSED_FRACTION:
                        leaks[person_id] = (
                            f"{person_id}: {exposed_fraction:.0%} in {view.id} ({sighting.label})"
                        )
        leak_rate = data.format_fraction(len(leaks), person_count)
        print(f"{name}: {leak_rate} exposed, among {len(sightings)} sightings", flush=True)
        for leak in leaks.values():
            print(f"  {leak}")
        if sheets:
            data.write_sheets(archive, sheets / name)


def measure_penn_fudan(tuning: bool, sheets: Path | None) -> None:
    """Measure the leaks in Penn-Fudan's `tuning` photos, or in the others."""
    masks_by_photo = dict(coverage.load_penn_fudan_masks(tuning))

    def get_masks(sighting: passerby.Sighting, _: passerby.View) -> PersonMasks:
        photo = Path(sighting.source)
        return {f"{photo.stem}/{person_id}": mask for person_id, mask in masks_by_photo[photo].items()}

    measure_leaks(
        "penn-fudan", list(masks_by_photo), get_masks, sum(map(len, masks_by_photo.values())), sheets
    )


def measure_mot15(sheets: Path | None) -> None:
    """Measure the leaks in the MOT15 video. Its labels are boxes, so each mask includes some background."""
    ground_truth = data.load_mot15_boxes()

    def get_masks(_: passerby.Sighting, view: passerby.View) -> PersonMasks:
        boxes = ground_truth[round(view.time * 10)]
        return {person_id: geometry.boxes_to_mask(box, (768, 576)) for person_id, box in boxes.items()}

    person_ids = set().union(*ground_truth.values())
    measure_leaks("mot15", [data.get_mot15_video()], get_masks, len(person_ids), sheets)


def measure_davis(kind: str, sheets: Path | None) -> None:
    """Measure the leaks in the DAVIS videos of `kind`.

    A "mixed" mask covers both a rider and the vehicle, which overstates the leaks: check the `sheets`.
    """
    root = data.get_open_data_path("davis")
    kind_by_name = json.loads((root / "kinds.json").read_bytes())
    names = [name for name in kind_by_name if kind_by_name[name] == kind]
    masks = {name: np.load(root / f"{name}.masks.npz")["masks"] for name in names}

    def get_masks(sighting: passerby.Sighting, view: passerby.View) -> PersonMasks:
        name = Path(sighting.source).stem
        return {name: masks[name][round(view.time * 24)]}

    measure_leaks(f"davis-{kind}", [root / f"{name}.mp4" for name in names], get_masks, len(names), sheets)


def main(tuning: bool = False, sheets: Path | None = None) -> None:
    """`--tuning` takes the quarter of Penn-Fudan on which thresholds were chosen, instead of the rest."""
    measure_penn_fudan(tuning, sheets)
    measure_mot15(sheets)
    measure_davis("person", sheets)
    measure_davis("mixed", sheets)


if __name__ == "__main__":
    typer.run(main)
