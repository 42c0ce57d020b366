"""Fits the score functions of `retrieval/scoring` and prints their parameters.

It uses the tuning half of the vehicles and of the text queries, and all subjects of `objects`.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import typer
from sklearn.linear_model import LogisticRegression

from benchmarks import objects, vehicle_labels
from benchmarks.search_trials import Gallery, open_gallery
from passerby.services.retrieval.scoring.description import DescriptionScorer
from passerby.services.retrieval.scoring.instance import InstanceScorer
from passerby.shared.geometry import Array

_OBJECT_TEXT_WEIGHT = 5
"""Each vehicle query is asked in five languages."""

Sample = tuple[Array, bool]
"""The features of one sighting for one query, and whether it is a right answer."""


def generate_text_samples(
    gallery: Gallery, text: str, relevance: dict[Path, bool | None]
) -> Iterator[Sample]:
    """Yield a sample for each photo of `gallery` whose `relevance` to `text` is known."""
    scorer = gallery.embed_query(text)
    if isinstance(scorer, DescriptionScorer):
        photos, shortlist = gallery.fetch_shortlist(scorer)
        features = scorer.compute_features(shortlist.features.vectors)
        # Smaller views may show other objects than the labelled one.
        largest_views = {photos[index]: index for index in np.argsort(shortlist.features.side_lengths)}
        for photo, index in largest_views.items():
            if (is_relevant := relevance[photo]) is not None:
                yield features[index], is_relevant


def generate_image_samples(gallery: Gallery, query: Path, matches: list[Path]) -> Iterator[Sample]:
    """Yield a sample for each photo of `gallery`, with and without the `matches` of `query` in the store."""
    scorer = gallery.embed_query(query)
    if isinstance(scorer, InstanceScorer):
        for excluded in ([query], [query, *matches]):
            photos, shortlist = gallery.fetch_shortlist(scorer, excluded)
            similarities = scorer.compute_corrected_similarities(shortlist)
            for photo in set(photos):
                yield similarities[np.array(photos) == photo].max(keepdims=True), photo in matches


def fit_logistic(samples: list[Sample], inverse_penalty: float) -> tuple[Array, float]:
    """Return the coefficients and the intercept of a logistic regression on `samples`."""
    model = LogisticRegression(C=inverse_penalty, max_iter=1000).fit(*zip(*samples, strict=True))
    return model.coef_[0], float(model.intercept_[0])


def print_instance_calibration(name: str, samples: list[Sample]) -> None:
    (slope,), intercept = fit_logistic(samples, 1e6)
    print(f"{name}: slope {slope:.0f}, midpoint {-intercept / slope:.3f}")


def main() -> None:
    text_samples: list[Sample] = []
    vehicle_samples: list[Sample] = []
    tags = vehicle_labels.load_vehicle_tags()
    for gallery_camera, query_camera in (("cam1", "cam2"), ("cam2", "cam1")):
        photos = vehicle_labels.list_vehicle_crops(gallery_camera)
        with open_gallery(photos) as gallery:
            for query, match in list(
                zip(vehicle_labels.list_vehicle_crops(query_camera), photos, strict=True)
            )[::2]:
                vehicle_samples += generate_image_samples(gallery, query, [match])
            for texts in vehicle_labels.load_text_queries().values():
                for key in list(texts)[::2]:
                    relevance = {
                        photo: vehicle_labels.judge_relevance(key, tags[photo.stem]) for photo in photos
                    }
                    text_samples += generate_text_samples(gallery, texts[key], relevance)
    print_instance_calibration("vehicles", vehicle_samples)

    object_samples: list[Sample] = []
    photos = objects.list_object_photos()
    with open_gallery(photos) as gallery:
        # The tuning half alone has no two subjects that look alike.
        for subject in sorted({photo.parent for photo in photos}):
            matches = [photo for photo in photos if photo.parent == subject]
            for query in matches:
                object_samples += generate_image_samples(gallery, query, matches)
        for name, text in [*objects.TEXT_QUERIES.items(), *((None, text) for text in objects.ABSENT_TUNING)]:
            relevance = {photo: name is not None and photo.parent.name.startswith(name) for photo in photos}
            text_samples += _OBJECT_TEXT_WEIGHT * list(generate_text_samples(gallery, text, relevance))
    print_instance_calibration("other objects", object_samples)
    coefficients, intercept = fit_logistic(text_samples, 10)
    print(f"text: coefficients {coefficients.round(2)}, intercept {intercept:.2f}")


if __name__ == "__main__":
    typer.run(main)
