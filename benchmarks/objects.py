"""Object retrieval with the guard on, and the rate of strong hits for objects that are not in the store.

Subjects alternate between a tuning half and a report half, in name order.
"""

from pathlib import Path

import numpy as np
import typer
from PIL import Image

import passerby
from benchmarks import data, search_trials
from benchmarks.stock import StockClip
from passerby.archive import Archive

WORN_OR_HELD = {"backpack/00.jpg", "backpack/01.jpg", "clock/00.jpg", "clock/01.jpg"}
TEXT_QUERIES = {
    "backpack": "a red backpack", "bear_plushie": "a teddy bear", "berry_bowl": "a bowl of blueberries",
    "can": "a beer can", "cat": "a cat", "clock": "a yellow alarm clock",
    "colorful_sneaker": "a colourful sneaker",
    "duck_toy": "a rubber duck", "fancy_boot": "a boot", "grey_sloth_plushie": "a sloth plush toy",
    "pink_sunglasses": "pink sunglasses", "rc_car": "a toy car", "vase": "a red vase", "dog": "a corgi",
}  # fmt: skip
ABSENT_TUNING = [
    *("white van", "bicycle", "black suitcase", "ladder", "red motorcycle", "laptop", "umbrella", "hammer"),
    *("cardboard parcel", "horse", "kitchen knife", "yellow bus", "guitar", "fire extinguisher", "wallet"),
    *("shopping trolley", "boat", "mobile phone", "tractor", "wristwatch", "bunch of keys", "traffic cone"),
    *("blue handbag", "football", "skateboard", "pistol", "wheelbarrow", "microwave oven", "banana", "tent"),
    *(
        "green toolbox",
        "drone",
        "crowbar",
        "pushchair",
        "gas cylinder",
        "parrot",
        "camera",
        "book",
        "rope",
        "sofa",
    ),
    *("silver estate car", "mountain bike", "brown briefcase", "step stool", "fire engine"),
    *("walking stick", "screwdriver", "padded envelope", "sheep", "axe", "delivery lorry", "violin"),
    *("credit card", "wheelie bin", "canoe", "headphones", "excavator", "necklace", "road sign"),
    *("sports holdall", "basketball", "electric scooter", "rifle", "lawn mower", "kettle", "pizza box"),
    *("power drill", "helicopter", "spade", "wheelchair", "oil drum", "pigeon", "binoculars", "newspaper"),
    *("tablet computer", "padlock", "tennis racket", "ladle", "garden hose", "office chair"),
]  # fmt: skip
ABSENT_REPORT = [
    *("grey hatchback", "cargo bike", "leather satchel", "picnic table", "ambulance", "games console"),
    *("hockey stick", "spanner", "postbox", "cow", "chainsaw", "cement mixer", "trumpet", "bike lock"),
    *("passport", "skip", "jet ski", "loudspeaker", "forklift", "bracelet", "lamp post", "golf club"),
    *("laundry basket", "rugby ball", "moped", "crossbow", "leaf blower", "toaster", "egg carton"),
    *("jerry can", "glider", "rake", "cot", "pallet", "owl", "telescope", "magazine"),
    *("extension lead", "desk", "frying pan"),
]  # fmt: skip


def compute_average_precision(ranked_photos: list[Path], query: Path, photos: list[Path]) -> float:
    """Return the average precision for `query`. Unranked `photos` of its subject count as missed."""
    is_correct = [photo.parent == query.parent for photo in ranked_photos if photo != query]
    relevant_count = sum(photo.parent == query.parent for photo in photos) - 1
    return search_trials.compute_average_precision(is_correct, relevant_count)


def report_image_queries(archive: Archive, photos: list[Path]) -> None:
    """Search `archive` with each of its `photos`, and print the results beside those of plain CLIP."""
    vectors = StockClip().embed_images([Image.open(photo) for photo in photos])
    baseline_precisions = {
        photo: compute_average_precision([photos[index] for index in order], photo, photos)
        for photo, order in zip(photos, np.argsort(-vectors @ vectors.T), strict=True)
    }
    hits_by_query: dict[Path, list[passerby.Hit]] = {}
    for photo in photos:
        try:
            hits = archive.search(photo, limit=1000)
            hits_by_query[photo] = [hit for hit in hits if hit.sighting.source != str(photo)]
        except passerby.Refused:
            print(f"refused: {photo.parent.name}/{photo.name}")

    subjects = sorted({photo.parent for photo in photos})
    for name, split in (("tuning", subjects[::2]), ("report", subjects[1::2]), ("all", subjects)):
        queries = [photo for photo in photos if photo.parent in split]
        precisions = []
        present_count = 0
        absent_count = 0
        for query in queries:
            hits = hits_by_query.get(query, [])
            ranked_photos = list(dict.fromkeys(Path(hit.sighting.source) for hit in hits))
            precisions.append(compute_average_precision(ranked_photos, query, photos))
            strong_subjects = {Path(hit.sighting.source).parent for hit in hits if hit.strong}
            present_count += query.parent in strong_subjects
            # Without the hits on its own subject, the query is one for an absent object.
            absent_count += bool(strong_subjects - {query.parent})
        mean_ap = np.mean(precisions)
        baseline_map = np.mean([baseline_precisions[query] for query in queries])
        refused_count = sum(query not in hits_by_query for query in queries)
        print(
            f"{name}: mAP {mean_ap:.1%}, plain CLIP {baseline_map:.1%}, kept {mean_ap / baseline_map:.1%};"
            f" refused {data.format_fraction(refused_count, len(queries))};"
            f" strong when present {data.format_fraction(present_count, len(queries))},"
            f" when absent {data.format_fraction(absent_count, len(queries))}"
        )


def report_text_queries(archive: Archive) -> None:
    """Search `archive` with text for present and for absent objects, and print the results."""
    correct_hits = []
    for subject, text in TEXT_QUERIES.items():
        hit = archive.search(text=text, limit=1)[0]
        if Path(hit.sighting.source).parent.name.startswith(subject):
            correct_hits.append(hit)
    strong_count = sum(hit.strong for hit in correct_hits)
    accuracy = data.format_fraction(len(correct_hits), len(TEXT_QUERIES))
    print(f"text: correct first hit {accuracy}, strong {strong_count}")
    for name, texts in (("tuning", ABSENT_TUNING), ("report", ABSENT_REPORT)):
        false_positives = [text for text in texts if any(hit.strong for hit in archive.search(text=text))]
        rate = data.format_fraction(len(false_positives), len(texts))
        print(f"text, {name}: strong when absent {rate} {false_positives or ''}")


def list_object_photos() -> list[Path]:
    root = data.get_open_data_path("objects")
    return [
        photo for photo in sorted(root.glob("*/*.jpg")) if str(photo.relative_to(root)) not in WORN_OR_HELD
    ]


def main(sheets: Path | None = None) -> None:
    photos = list_object_photos()
    with data.open_scratch_store() as (archive, _):
        data.index_all(archive, photos)
        report_image_queries(archive, photos)
        report_text_queries(archive)
        if sheets:
            data.write_sheets(archive, sheets)


if __name__ == "__main__":
    typer.run(main)
