"""Recall and false detections of OWL-ViT on DreamBooth's photos, and the people that a vocabulary stores."""

from pathlib import Path

import numpy as np
import typer
from PIL import Image

from benchmarks import coverage, data
from passerby.services.audit.exposure import MIN_EXPOSED_FRACTION, ReconstructedFrame
from passerby.services.perception.detectors import owl_vit
from passerby.shared.datasets.samples import sample_evenly
from passerby.shared.media.photo import read_photo

TUNING_PHRASES = {
    "backpack": "backpack",
    "berry_bowl": "bowl",
    "cat": "cat",
    "colorful_sneaker": "sneaker",
    "duck_toy": "rubber duck",
    "grey_sloth_plushie": "stuffed animal",
    "vase": "vase",
}
TEST_PHRASES = {
    "bear_plushie": "teddy bear",
    "can": "beer can",
    "clock": "alarm clock",
    "dog": "dog",
    "fancy_boot": "boot",
    "pink_sunglasses": "pair of sunglasses",
    "rc_car": "toy car",
}
"""The model-labelled phrase of each subject."""
ABSENT_PHRASES = ["parcel", "ladder", "traffic cone", "wheelbarrow", "drone", "fire extinguisher", "pallet"]
PERSON_PHRASES = [
    "man",
    "woman",
    "pedestrian",
    "face",
    "head",
    "hand",
    "leg",
    "jacket",
    "jeans",
    "shoe",
    "bag",
]
_THRESHOLDS = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3)
_PHOTOS_PER_SUBJECT = 4
_PERSON_PARTS = ((0.0, 1.0), (0.0, 0.25), (0.0, 0.5), (0.5, 1.0))
"""The top and bottom of the whole person, the head, the upper body and the legs, as fractions of height."""

app = typer.Typer()


@app.command("thresholds")
def measure_thresholds(tuning: bool = False) -> None:
    """Print, for each threshold, how often a photo's subject is detected, and how often an absent phrase."""
    phrases = TUNING_PHRASES if tuning else TEST_PHRASES
    scorer = owl_vit.OwlVitPhraseScorer(owl_vit.MODEL, [*phrases.values(), *ABSENT_PHRASES], "cpu")
    present_scores = []
    absent_scores = []
    for index, subject in enumerate(phrases):
        for photo in sorted(data.get_open_data_path(f"objects/{subject}").iterdir())[:_PHOTOS_PER_SUBJECT]:
            ((_, scores),) = scorer.score_images([read_photo(photo).image])
            present_scores.append(scores[:, index].max())
            absent_scores += scores[:, len(phrases) :].max(0).tolist()
    for threshold in _THRESHOLDS:
        present, absent = (
            data.format_fraction((np.array(scores) > threshold).sum(), len(scores))
            for scores in (present_scores, absent_scores)
        )
        print(f"{threshold}: present {present}; absent {absent}")


@app.command("people")
def measure_leaks(scene_count: int = 16, crop_count: int = 12, sheets: Path | None = None) -> None:
    """Index Penn-Fudan photos and parts of Market-1501 crops with a vocabulary of people and their parts."""
    masks_by_photo = dict(sample_evenly(list(coverage.load_penn_fudan_masks(tuning=False)), scene_count))
    settings = {"model": owl_vit.MODEL, "vocabulary": PERSON_PHRASES}
    with data.open_scratch_store(grounding_dino=settings) as (archive, directory):
        data.index_all(archive, list(masks_by_photo))
        exposed_people = set()
        for sighting in archive.sightings():
            for view in sighting.views:
                for person_id, mask in masks_by_photo[Path(sighting.source)].items():
                    views = [(view.box, archive.thumbnail(view.id))]
                    frame = ReconstructedFrame.from_views(views, mask.shape[::-1])
                    if frame.visible_mask[mask].mean() > MIN_EXPOSED_FRACTION:
                        exposed_people.add((sighting.source, person_id))
        person_count = sum(map(len, masks_by_photo.values()))
        print(f"Penn-Fudan: {data.format_fraction(len(exposed_people), person_count)} exposed", flush=True)

        files = []
        for crop in sample_evenly(data.list_market_images("query"), crop_count):
            with Image.open(crop) as image:
                for top, bottom in _PERSON_PARTS:
                    files.append(directory / f"{crop.stem}-{top}-{bottom}.png")
                    part = image.crop((0, top * image.height, image.width, bottom * image.height))
                    # The guard stores no object from a photo as small as the original crop.
                    part.resize((3 * part.width, 3 * part.height)).save(files[-1])
        stored_count = sum(outcome.sightings > 0 for outcome in data.index_all(archive, files))
        print(f"Market-1501, whole and in parts: {data.format_fraction(stored_count, len(files))} stored")
        if sheets:
            data.write_sheets(archive, sheets)


if __name__ == "__main__":
    app()
