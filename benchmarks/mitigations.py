"""Our counterpart of the overlearning paper's Tables 4 and 5, on people and objects unseen in training."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import typer

from benchmarks import data, embedders
from benchmarks.embedders import Experiment
from benchmarks.objects import TEXT_QUERIES, WORN_OR_HELD
from passerby.services.audit import person_crops
from passerby.services.audit.model_audit import extract_body_parts
from passerby.services.audit.protocol import EvaluationProtocol
from passerby.services.audit.report.contents import Report
from passerby.services.embedding.clip import MODEL as CLIP_MODEL
from passerby.services.embedding.clip import Clip
from passerby.services.embedding.encoders import CLIP, ImageModel
from passerby.services.guard import photo_filter
from passerby.services.guard.view_selection import ViewSelectionPolicy
from passerby.shared import metrics
from passerby.shared.datasets.crops import Crops, load_crops
from passerby.shared.datasets.objects import read_objects
from passerby.shared.geometry import BoolArray
from passerby.shared.images import resize_image

_NOT_INDEXED_SCORE = -2
"""Lower than any cosine."""


def find_indexed_crops(experiment: Experiment, crops: Crops) -> BoolArray:
    """Return which of `crops` the guard would store any view of."""
    guard = experiment.context.extractor.guard
    is_indexed = []
    for image in crops.images:
        photo_crops = photo_filter.extract_photo_crops(guard.detect_photo(image), ViewSelectionPolicy())
        is_indexed.append(bool(guard.filter_photo_crops(photo_crops)))
    return np.array(is_indexed)


def score_image_queries(
    experiment: Experiment,
    model: ImageModel,
    crops: Crops,
    is_indexed: BoolArray | None = None,
    is_query: BoolArray | None = None,
) -> metrics.Scores:
    """Score retrieval with `model` among `crops`, for the queries in `is_query` or for all.

    A crop that is not in `is_indexed` can still be a query, but ranks last in the gallery.
    """
    protocol = EvaluationProtocol.from_samples(crops.samples)
    vectors = experiment.context.embed_images(model, crops.images)
    trial = protocol.full_trial
    queries = trial.test[trial.queries]
    gallery = trial.test[trial.gallery]
    if is_query is not None:
        queries = queries[is_query[queries]]
    cosines = metrics.compute_cosines(vectors[queries], vectors[gallery])
    rows = (
        cosines
        if is_indexed is None
        else (np.where(is_indexed[gallery], row, _NOT_INDEXED_SCORE) for row in cosines)
    )
    return metrics.score_rankings(rows, protocol.labels[queries], protocol.labels[gallery])


def score_text_queries(
    experiment: Experiment, model: ImageModel, objects: Crops, unseen_subjects: set[str]
) -> float:
    """Return the mAP of the text queries for `unseen_subjects` among `objects`, embedded by `model`."""
    subjects = sorted(objects.group_by_identity())
    query_subjects = [subject for subject in TEXT_QUERIES if subject in unseen_subjects]
    prompts = [f"a photo of {TEXT_QUERIES[subject]}." for subject in query_subjects]
    text_vectors = Clip(CLIP_MODEL, "auto").embed_texts(prompts)
    query_ids = np.array([subjects.index(subject) for subject in query_subjects])
    gallery_ids = np.array([subjects.index(sample.identity) for sample in objects.samples])
    rows = metrics.compute_cosines(text_vectors, experiment.context.embed_images(model, objects.images))
    query_labels = metrics.Labels(query_ids, np.zeros_like(query_ids))
    gallery_labels = metrics.Labels(gallery_ids, np.ones_like(gallery_ids))
    return metrics.score_rankings(rows, query_labels, gallery_labels).map


def load_person_sets(experiment: Experiment) -> dict[str, Crops]:
    """Return the evaluation sets of people by name: Market-1501, its body parts, and MOT15."""
    subset, images_by_part, _ = extract_body_parts(experiment.context, experiment.market, Report("", ""))
    sets = {"Market, full protocol": experiment.market, "Market, sample": subset}
    for part, images in images_by_part.items():
        samples = [sample for sample, image in zip(subset.samples, images, strict=True) if image is not None]
        sets[part] = Crops(samples, [image for image in images if image is not None])
    sets["MOT15"] = person_crops.load_population(experiment.context, data.get_mot15_video().parent).crops
    return sets


def load_objects() -> Crops:
    """Return the object photos in which nobody wears or holds the object."""
    dataset = read_objects(data.get_open_data_path("objects"))
    samples = [
        sample for sample in dataset.samples if dataset.get_relative_name(sample.path) not in WORN_OR_HELD
    ]
    return load_crops(dataset, samples, lambda _: None)


def print_row(heading: str, fractions: list[float]) -> None:
    print(heading, *(f"{100 * fraction:10.2f}" for fraction in fractions), flush=True)


def main(cache: Path | None = None, keep: Path | None = None) -> None:
    with embedders.open_experiment(cache, keep) as experiment:
        models = {
            "frozen": CLIP,
            "none": experiment.train_embedder("none", people_are="left-out"),
            "confusion": experiment.train_embedder("confusion"),
            "no gate": experiment.train_embedder("no-gate", gate=False, confusion_weight=23.75),
        }
        person_sets = load_person_sets(experiment)
        objects = load_objects()
        small_objects = replace(objects, images=[resize_image(image, (48, 48)) for image in objects.images])
        object_sets = {"objects": objects, "objects at 48 pixels": small_objects}
        unseen_subjects = {subject.name for subject in embedders.list_subjects(1)}

        columns = ("images", "chance", *models, "exclusion", "both")
        print(f"{'mAP by cosine':26}", *(f"{column:>10}" for column in columns))
        for name, crops in (person_sets | object_sets).items():
            is_query = None
            if name in object_sets:
                is_query = np.array([sample.identity in unseen_subjects for sample in crops.samples])
            scores = [
                score_image_queries(experiment, model, crops, None, is_query) for model in models.values()
            ]
            if crops is not experiment.market:  # The guard would take half an hour on it.
                is_indexed = find_indexed_crops(experiment, crops)
                for model in (models["none"], models["confusion"]):
                    scores.append(score_image_queries(experiment, model, crops, is_indexed, is_query))
            print_row(f"{name:26} {len(crops):10}", [scores[0].chance, *(score.map for score in scores)])
        text_maps = [
            score_text_queries(experiment, model, objects, unseen_subjects) for model in models.values()
        ]
        print_row(f"{'text to objects':48}", text_maps)
        for name, crops in person_sets.items():
            attack_results = [experiment.run_attacks(model, crops) for model in models.values()]
            probes = [results[1].scores for results in attack_results if len(results) > 1]
            if probes:
                print_row(f"{'probe: ' + name:37}", [probes[0].chance, *(probe.map for probe in probes)])


if __name__ == "__main__":
    typer.run(main)
