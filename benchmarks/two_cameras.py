"""Vehicle search across two traffic cameras, by image and by text, with the guard on.

Vehicles and text queries alternate between a tuning half and a report half. A refused query and a crop that
stored nothing count as misses.
"""

from collections import Counter
from pathlib import Path

import numpy as np
import typer

from benchmarks import data, further_views, vehicle_labels
from benchmarks.search_trials import Gallery, compute_average_precision, open_gallery
from passerby.services.storage.catalogue import Filters

_CAMERAS = ("cam1", "cam2")
_FILTER_COLORS = {"silver": "grey", "turquoise": "blue"}


def count_image_results(gallery: Gallery, queries: list[Path], matches: list[Path]) -> Counter[str]:
    """Search `gallery` with each of `queries`, with and without its entry in `matches`."""
    counts = Counter[str](queries=len(queries))
    for query, match in zip(queries, matches, strict=True):
        scorer = gallery.embed_query(query)
        hits = gallery.rank_photos(scorer)
        strong_photos = [photo for photo, hit in hits.items() if hit.strong]
        counts["refused"] += scorer is None
        counts["rank-1"] += match in list(hits)[:1]
        counts["rank-5"] += match in list(hits)[:5]
        counts["strong"] += len(strong_photos)
        counts["strong and right"] += match in strong_photos
        counts["strong when absent"] += any(
            hit.strong for hit in gallery.rank_photos(scorer, [match]).values()
        )
    return counts


def print_image_results(title: str, counts: Counter[str]) -> None:
    print(title)
    for name in ("rank-1", "rank-5", "strong and right", "strong when absent", "refused"):
        print(f"  {name}: {data.format_fraction(counts[name], counts['queries'])}")
    print(f"  right among strong hits: {data.format_fraction(counts['strong and right'], counts['strong'])}")


def report_text_queries(gallery: Gallery, half: slice) -> None:
    """Print, for each language, the results of the `half` of the color-and-type queries."""
    tags = vehicle_labels.load_vehicle_tags()
    for language, texts in vehicle_labels.load_text_queries().items():
        precisions = []
        counts = Counter[str]()
        for key in list(texts)[half]:
            relevance = {name: vehicle_labels.judge_relevance(key, tags[name]) for name in tags}
            hits = gallery.rank_photos(gallery.embed_query(texts[key]))
            judged = [(relevance[photo.stem], hit.strong) for photo, hit in hits.items()]
            results = [(is_right, is_strong) for is_right, is_strong in judged if is_right is not None]
            strong_results = [is_right for is_right, is_strong in results if is_strong]
            relevant_count = list(relevance.values()).count(True)
            if relevant_count:
                precisions.append(compute_average_precision([right for right, _ in results], relevant_count))
            else:
                counts.update(absent=1, false_alarms=bool(strong_results))
            counts.update(relevant=relevant_count, strong=len(strong_results), right=sum(strong_results))
        print(
            f"  {language}: mAP {np.mean(precisions):.1%} on {len(precisions)} queries;"
            f" right among strong hits {data.format_fraction(counts['right'], counts['strong'])};"
            f" matches that are strong {data.format_fraction(counts['right'], counts['relevant'])};"
            f" strong when absent {data.format_fraction(counts['false_alarms'], counts['absent'])}"
        )


def report_attributes(gallery: Gallery, half: slice) -> None:
    """Print the labels of the `half` of the vehicles, and the accuracy of their colors."""
    tags = dict(list(vehicle_labels.load_vehicle_tags().items())[half])
    labels = Counter[str]()
    colors = Counter[str]()
    for sighting in gallery.store.catalogue.list_sightings(Filters()):
        vehicle_tags = tags.get(Path(sighting.source).stem)
        if vehicle_tags and sighting.id.endswith("-1"):  # the largest object of its photo
            labels[sighting.label] += 1
            possible_colors = [_FILTER_COLORS.get(tag.strip("?"), tag.strip("?")) for tag in vehicle_tags]
            colors[
                "none" if not sighting.color else "right" if sighting.color in possible_colors else "wrong"
            ] += 1
    print(f"  labels {dict(labels)}; colors {dict(colors)}")


def main(tuning: bool = False, embedder: str | None = None, further: int = 0) -> None:
    """`--further N` repeats the image queries with N more views in the store."""
    half = slice(0 if tuning else 1, None, 2)
    counts = Counter[str]()
    further_counts = Counter[str]()
    for gallery_camera, query_camera in (_CAMERAS, _CAMERAS[::-1]):
        photos = vehicle_labels.list_vehicle_crops(gallery_camera)
        queries = vehicle_labels.list_vehicle_crops(query_camera)[half]
        with open_gallery(photos, embedder) as gallery:
            print(f"{gallery_camera}: stored nothing of {[photo.stem for photo in gallery.lost_photos]}")
            report_attributes(gallery, half)
            report_text_queries(gallery, half)
            counts += count_image_results(gallery, queries, photos[half])
            if further:
                further_views.add_further_views(gallery.store, further)
                further_counts += count_image_results(gallery, queries, photos[half])
    print_image_results("By image, in both directions", counts)
    if further:
        print_image_results(f"With {further} further views", further_counts)


if __name__ == "__main__":
    typer.run(main)
