"""Builds an embedder's training set and held-out sets from the user's objects and people."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from passerby.services.audit import person_crops
from passerby.services.audit.job_context import JobContext
from passerby.services.audit.protocol import MIN_TRAINING_IDENTITIES
from passerby.services.audit.track_labels import TrackLabels
from passerby.services.embedding import clip
from passerby.services.embedding.encoders import CLIP, ImageModel
from passerby.services.guard.person_classifier import PersonClassifier
from passerby.services.optimization.settings import EmbedderSettings
from passerby.services.training import augmentation
from passerby.shared.datasets.crops import Crops, load_crops
from passerby.shared.datasets.objects import read_objects
from passerby.shared.datasets.samples import Sample, SkippedInput, sample_evenly
from passerby.shared.errors import BadInputError
from passerby.shared.geometry import Array, Vectors
from passerby.shared.hashing import compute_short_hash

MIN_INSTANCES = 3
_MIN_PERSON_IMAGES = 2
_PERSON_PROBABILITY_THRESHOLD = 0.8
"""An object instance whose median person probability is higher is treated as a person."""

_AUGMENTED_OBJECT_IMAGE_BUDGET = 500
"""The maximum number of augmented object images. A larger object set gets none."""
_MAX_AUGMENTED_COPIES = 5
_SMALL_PERSON_SET_SIZE = 200
"""With fewer person images than this, each contributes two random parts instead of one."""

_MIN_INSTANCES_FOR_HOLD_OUT = 8
_OBJECT_HOLD_OUT_STRIDE = 4
_MAX_HELD_OUT_PERSON_IMAGES = 300
_HELD_OUT_IMAGES_PER_PERSON = 4

_PERSON_IMAGE_FRACTION = 0.35
"""The fraction of person images in the paper's training set with people."""
_MAX_IMAGES_PER_PERSON_INSTANCE = 6
_MAX_SKIPPED_INPUTS_IN_ERROR = 3


@dataclass(frozen=True)
class ModelInputs:
    """Labeled rows in the form that the model takes, with their frozen CLIP vectors."""

    samples: list[Sample]
    inputs: Any
    """The frozen backbone's `Vectors` if only an adapter is trained, and otherwise a list of images."""
    clip_vectors: Vectors


@dataclass(frozen=True)
class EmbedderData:
    """Everything that `EmbedderTask` trains and evaluates on."""

    train: ModelInputs
    """The object images, then their augmented copies, then the person images for the confusion loss."""
    instance_ids: Array
    """int (N,): the instance of each training row, or -1 for a row of the confusion loss."""
    prompt_vectors: tuple[Vectors, Vectors]
    """The CLIP text vectors of the person prompts and of the other prompts, for the gate."""
    held_out: dict[str, ModelInputs]
    """Under the keys "person" and "object", each only if there were enough identities."""
    summary: dict[str, Any]
    """The "data" field of the model card."""
    skipped_inputs: list[SkippedInput]
    training_image_hashes: Sequence[int] = ()
    """A short hash of each person image in the training split."""
    backbone_fingerprint: str = ""
    """Empty unless the backbone is frozen."""


def load_embedder_data(
    context: JobContext,
    settings: EmbedderSettings,
    objects_path: Path,
    people_path: Path | None,
    for_search: bool = False,
) -> EmbedderData:
    """Read, split, augment and embed the images in `objects_path` and `people_path`.

    `for_search` holds out a different set of identities. Raises `BadInputError` if there is too little data.
    """
    objects, people, skipped_inputs, layout = _read_objects_and_people(context, objects_path, people_path)
    _require_instances(objects, objects_path, skipped_inputs)
    classifier = PersonClassifier(clip.Clip(clip.MODEL, context.settings.device))
    # A person among the objects, whatever the label, would train the model to re-identify people.
    person_identities = _find_person_identities(context, classifier, objects)
    mislabeled_people, objects = objects.split_by_identity(person_identities)
    people += mislabeled_people
    _require_instances(objects, objects_path, skipped_inputs)
    if settings.people_are != "left-out" and len(people) < _MIN_PERSON_IMAGES:
        raise BadInputError(
            f"there are no people to train on ({len(people)} images, and {_MIN_PERSON_IMAGES} are needed): "
            "give some with --people, or set --people-are left-out"
        )

    held_out_objects, objects = _hold_out_objects(objects, for_search)
    held_out_people, people = _hold_out_people(people, for_search)
    training_image_hashes = []
    if settings.people_are != "left-out":
        training_image_hashes = [compute_short_hash(image) for image in people.images]

    rng = np.random.default_rng(0)
    confusion_crops = Crops([], [])
    if settings.people_are == "instances":
        objects = mix_people_into_objects(objects, people)
    elif settings.people_are == "confused":
        confusion_crops = _build_confusion_crops(people, settings.most_people, rng)
    train_crops = objects + _augment_objects(objects, rng) + confusion_crops

    instance_id_by_identity = {identity: index for index, identity in enumerate(objects.group_by_identity())}
    instance_ids = np.array(
        [instance_id_by_identity.get(sample.identity, -1) for sample in train_crops.samples]
    )
    summary = {
        "objects": f"{objects_path.name}, read as {layout}",
        "people": people_path.name if people_path else "those among the objects",
        "instances": len(instance_id_by_identity),
        "pictures_of_instances": len(objects),
        "pictures_of_people_and_parts_to_confuse": len(confusion_crops),
        "instances_found_to_be_people": len(person_identities),
        "inputs_left_out": len(skipped_inputs),
    }
    held_out = {}
    for kind, crops in (("person", held_out_people), ("object", held_out_objects)):
        if crops:
            held_out[kind] = _prepare_model_inputs(context, settings, crops)
    backbone_fingerprint = ""
    if settings.trains == "adapter":
        backbone_fingerprint = context.encoders.get_fingerprint(ImageModel(settings.backbone))
    return EmbedderData(
        train=_prepare_model_inputs(context, settings, train_crops),
        instance_ids=instance_ids,
        prompt_vectors=classifier.prompt_vectors,
        held_out=held_out,
        summary=summary,
        skipped_inputs=skipped_inputs,
        training_image_hashes=training_image_hashes,
        backbone_fingerprint=backbone_fingerprint,
    )


def mix_people_into_objects(objects: Crops, people: Crops) -> Crops:
    """Return `objects` with up to 35% of its images replaced by `people`, labeled as ordinary instances."""
    person_rows = []
    for rows in _group_repeated_identities(people).values():
        person_rows.extend(sample_evenly(rows, _MAX_IMAGES_PER_PERSON_INSTANCE))
    person_rows = person_rows[: round(_PERSON_IMAGE_FRACTION * len(objects))]
    if not person_rows:
        raise BadInputError(
            f'people_are="instances" needs a person with two images, and none of the {len(people)} '
            "images of people shares its identity with another"
        )
    object_groups = list(objects.group_by_identity().values())
    object_rows = []
    for group_index in np.random.default_rng(0).permutation(len(object_groups)):
        object_rows.extend(object_groups[group_index])
    return objects[object_rows[: len(objects) - len(person_rows)]] + people[person_rows]


def _read_objects_and_people(
    context: JobContext, objects_path: Path, people_path: Path | None
) -> tuple[Crops, Crops, list[SkippedInput], str]:
    """Return the object crops, the person crops of both paths, the skipped inputs and the objects' layout."""
    dataset = read_objects(objects_path)
    if dataset.unlabelled:
        tracks = TrackLabels(
            dataset, context.extractor.detector, context.start_stage("Tracking objects and people")
        )
        objects = tracks.objects
        people = tracks.people + tracks.stills
    else:
        crops = load_crops(dataset, dataset.samples, context.start_stage("Reading objects"))
        person_identities = {sample.identity for sample in crops.samples if sample.is_person}
        people, objects = crops.split_by_identity(person_identities)
    skipped_inputs = dataset.problems
    if people_path:
        population = person_crops.load_population(context, people_path, part="train")
        people = people + _prefix_person_identities(population.crops + population.stills)
        skipped_inputs = skipped_inputs + population.dataset.problems
    return _clear_roles(objects), _clear_roles(people), skipped_inputs, dataset.layout


def _prefix_person_identities(people: Crops) -> Crops:
    """Return `people` with "person " before each identity, so that none equals the identity of an object."""
    samples = [
        replace(sample, identity=f"person {sample.identity}") if sample.identity else sample
        for sample in people.samples
    ]
    return Crops(samples, people.images)


def _clear_roles(crops: Crops) -> Crops:
    """Return `crops` without the dataset's own split roles, because training makes its own split."""
    return replace(crops, samples=[replace(sample, role="") for sample in crops.samples])


def _group_repeated_identities(crops: Crops) -> dict[str, list[int]]:
    """Return the row indices of each identity that has at least two images in `crops`."""
    return {identity: rows for identity, rows in crops.group_by_identity().items() if len(rows) > 1}


def _require_instances(objects: Crops, objects_path: Path, skipped_inputs: Sequence[SkippedInput]) -> None:
    """Raise `BadInputError` if fewer than `MIN_INSTANCES` of `objects` have two images."""
    instance_count = len(_group_repeated_identities(objects))
    if instance_count < MIN_INSTANCES:
        examples = skipped_inputs[:_MAX_SKIPPED_INPUTS_IN_ERROR]
        details = "".join(f"; left out {skipped.name}: {skipped.cause}" for skipped in examples)
        raise BadInputError(
            f"too few instances: {objects_path} has {instance_count} objects with at least two images, "
            f"and training needs {MIN_INSTANCES}{details}"
        )


def _find_person_identities(context: JobContext, classifier: PersonClassifier, objects: Crops) -> set[str]:
    """Return the identities in `objects` whose images `classifier` classifies as a person."""
    probabilities = classifier.predict_probabilities(context.embed_images(CLIP, objects.images))
    return {
        identity
        for identity, rows in objects.group_by_identity().items()
        if np.median(probabilities[rows]) > _PERSON_PROBABILITY_THRESHOLD
    }


def _hold_out_objects(objects: Crops, for_search: bool) -> tuple[Crops, Crops]:
    """Split `objects` into held-out crops (every fourth instance, if there are enough) and training crops."""
    identities = list(_group_repeated_identities(objects))
    held_out_identities = []
    if len(identities) >= _MIN_INSTANCES_FOR_HOLD_OUT:
        first_index = 2 if for_search else 1
        held_out_identities = identities[first_index::_OBJECT_HOLD_OUT_STRIDE]
    return objects.split_by_identity(set(held_out_identities))


def _hold_out_people(people: Crops, for_search: bool) -> tuple[Crops, Crops]:
    """Split `people` by identity into held-out crops and training crops.

    A third of the identities is held out, or more if the audit's probe needs them, but at most half.
    """
    rows_by_identity = _group_repeated_identities(people)
    preferred_count = max(len(rows_by_identity) // 3, 2 * MIN_TRAINING_IDENTITIES)
    max_count = min(len(rows_by_identity) // 2, _MAX_HELD_OUT_PERSON_IMAGES // _HELD_OUT_IMAGES_PER_PERSON)
    count = min(preferred_count, max_count)
    identities = sample_evenly(list(rows_by_identity), count) if count > 1 else []
    if for_search:
        other_identities = [identity for identity in rows_by_identity if identity not in identities]
        identities = sample_evenly(other_identities, len(identities))
    held_out_rows = []
    for identity in identities:
        rows_by_camera = sorted(rows_by_identity[identity], key=lambda row: people.samples[row].camera)
        held_out_rows.extend(sample_evenly(rows_by_camera, _HELD_OUT_IMAGES_PER_PERSON))
    _, training_people = people.split_by_identity(set(identities))
    return people[held_out_rows], training_people


def _build_confusion_crops(people: Crops, max_image_count: int, rng: np.random.Generator) -> Crops:
    """Return up to `max_image_count` images of `people`, then random parts of them, all without identities.

    Only the samples of the whole images have `is_person` set.
    """
    whole_images = sample_evenly(people.images, max_image_count)
    parts_per_image = 2 if len(whole_images) < _SMALL_PERSON_SET_SIZE else 1
    part_images = []
    for image in whole_images:
        for _ in range(parts_per_image):
            part_images.append(augmentation.crop_random_part(image, rng))
    whole_samples = [Sample(Path(), is_person=True) for _ in whole_images]
    part_samples = [Sample(Path(), is_person=False) for _ in part_images]
    return Crops(whole_samples + part_samples, whole_images + part_images)


def _augment_objects(objects: Crops, rng: np.random.Generator) -> Crops:
    """Return copies of `objects` as a distant camera would see them, within the augmentation budget."""
    copy_count = min(_AUGMENTED_OBJECT_IMAGE_BUDGET // len(objects), _MAX_AUGMENTED_COPIES)
    images = [augmentation.simulate_distance(image, rng) for image in objects.images * copy_count]
    return Crops(objects.samples * copy_count, images)


def _prepare_model_inputs(context: JobContext, settings: EmbedderSettings, crops: Crops) -> ModelInputs:
    """Embed `crops` with CLIP and, if only an adapter is trained, with the frozen backbone."""
    inputs: Any = crops.images
    if settings.trains == "adapter":
        inputs = context.embed_images(ImageModel(settings.backbone), crops.images)
    return ModelInputs(crops.samples, inputs, context.embed_images(CLIP, crops.images))
