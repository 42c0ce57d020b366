"""Indexing labelled people into a scratch store, and measuring which of their pixels it stored."""

from bisect import bisect
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from passerby.services.audit import leaks
from passerby.services.audit.exposure import ReconstructedFrame
from passerby.services.audit.job_context import JobContext
from passerby.services.audit.scratch import open_scratch_directory
from passerby.services.embedding.trained import load_embedder
from passerby.services.indexing.embedders import StoreEmbedders
from passerby.services.indexing.indexer import Indexer
from passerby.services.storage.catalogue import Filters
from passerby.services.storage.store import Store
from passerby.shared.datasets import mot
from passerby.shared.datasets.crops import Crops, Scene, crop_image, load_scenes
from passerby.shared.datasets.samples import (
    Dataset,
    Sample,
    group_by_identity,
    sample_evenly,
    sample_identities,
    sample_track_ends,
)
from passerby.shared.errors import BadInputError
from passerby.shared.images import RgbImage, get_image_size
from passerby.shared.media.files import InputFile
from passerby.shared.records import Box
from passerby.shared.requests import Origin

_MAX_PHOTO_COUNT = 200
_MAX_SAMPLED_SCENES = 18
_FRAME_TIME_TOLERANCE_SECONDS = 1e-3


class _StoredView(NamedTuple):
    """A view in the scratch store. `time` is in seconds from the start of its file."""

    time: float
    box: Box
    jpeg: bytes


_ViewsByFile = dict[Path, list[_StoredView]]
"""The views of each indexed file, in order of time."""


class _Observation(NamedTuple):
    """The measurements of one labelled person in one frame."""

    sample: Sample
    visible_fraction: float
    height_pixels: float
    brightness: float


@dataclass
class Evidence:
    """What a scratch store kept of a dataset's labelled people."""

    originals: Crops = field(default_factory=lambda: Crops([], []))
    """The crops of people, from the input files, with which the attacker queries."""
    stored_crops: list[RgbImage] = field(default_factory=list)
    """For each of `originals`, the same box in the frame as reconstructed from the stored views."""
    visible_sample_count: int = 0
    """The number of samples of which any pixel was stored."""
    measured_sample_count: int = 0
    identity_count: int = 0
    unlabelled_view_fraction: float = 0
    """The fraction of views that are from an unlabelled frame between two labelled frames of one person."""
    skipped_fraction: float = 0
    """The fraction of the input that the evidence does not cover."""
    appearances: list[leaks.Appearance] = field(default_factory=list)
    sampled_scenes: list[Scene] = field(default_factory=list)
    """Evenly spaced frames, for the evaluation of the guard's stages."""


def collect_evidence(context: JobContext, dataset: Dataset, embedder_name: str) -> Evidence:
    """Index the people in `dataset` into a scratch store with `embedder_name`, and return what it kept."""
    samples = _select_samples(dataset)
    views_by_file = _index_into_scratch_store(context, dataset, samples, embedder_name)
    indexed_samples = [sample for sample in samples if sample.path in views_by_file]
    evidence = _measure_exposure(context, dataset, indexed_samples, views_by_file)
    unmeasured_fraction = 1 - evidence.measured_sample_count / len(samples)
    unreadable_fraction = len(dataset.problems) / (len(dataset.problems) + len(dataset.samples))
    evidence.skipped_fraction = max(
        unmeasured_fraction, unreadable_fraction, evidence.unlabelled_view_fraction
    )
    return evidence


def _select_samples(dataset: Dataset) -> list[Sample]:
    """Return, without roles, the samples of `dataset` in videos and in up to `_MAX_PHOTO_COUNT` photos."""
    video_samples = [sample for sample in dataset.samples if sample.frame is not None]
    photo_samples = [sample for sample in dataset.samples if sample.frame is None]
    if dataset.layout == mot.LAYOUT:
        paths = set(sample_evenly(sorted({sample.path for sample in photo_samples}), _MAX_PHOTO_COUNT))
    else:
        paths = {sample.path for sample in sample_identities(photo_samples, _MAX_PHOTO_COUNT).values()}
    photo_samples = [sample for sample in photo_samples if sample.path in paths]
    return [replace(sample, role="") for sample in video_samples + photo_samples]


def _index_into_scratch_store(
    context: JobContext, dataset: Dataset, samples: list[Sample], embedder_name: str
) -> _ViewsByFile:
    """Index the files of `samples` into a temporary store in `context.job_directory`, and return its views.

    A file that fails to index is recorded in `dataset` as skipped and has no entry. It stores nothing, which
    must not count as a success of the guard.
    """
    if context.job_directory is None:
        raise ValueError("context.job_directory is None, but the scratch store needs a private directory")
    paths = list(dict.fromkeys(sample.path for sample in samples))
    report_fraction = context.start_stage("Indexing people")
    views_by_file: _ViewsByFile = {}

    def report_file_progress(file_index: int, file_fraction: float) -> None:
        report_fraction((file_index + file_fraction) / len(paths))

    with (
        open_scratch_directory(context.job_directory) as directory,
        closing(Store(directory / "store", create=True)) as store,
        store.acquire_writer_lock(),
    ):
        settings = context.settings.model_copy(update={"embedder": embedder_name})
        embedders = StoreEmbedders(store, settings, lambda name: load_embedder(name, settings.device))
        # No comparison of embedders is needed: the audited store already uses this one.
        store.require_embedder(embedders.load_embedder(embedder_name))
        indexer = Indexer(store, embedders, context.extractor.extract_sightings, context.settings.method)
        for file_index, path in enumerate(paths):
            outcome = indexer.index_file(InputFile(path), Origin(), partial(report_file_progress, file_index))
            if outcome.source_id:
                views_by_file[path] = _read_stored_views(store, outcome.source_id)
            else:
                dataset.record_skipped(path, outcome.reason)
    return views_by_file


def _read_stored_views(store: Store, source_id: str) -> list[_StoredView]:
    """Return the views of `source_id` in `store` with their thumbnails, in order of time."""
    sightings = store.catalogue.list_sightings(Filters(source=source_id))
    views = sorted((view for sighting in sightings for view in sighting.views), key=attrgetter("time"))
    return [_StoredView(view.time, view.box, store.catalogue.get_thumbnail(view.id)) for view in views]


def _measure_exposure(
    context: JobContext, dataset: Dataset, samples: list[Sample], views_by_file: _ViewsByFile
) -> Evidence:
    """Return how much of each of `samples` is visible in `views_by_file`, and the crops for the attacks.

    A tracked person is attacked in a few early and late frames, and in every frame where a view shows them.
    """
    evidence = Evidence()
    report_fraction = context.start_stage("Measuring the stored views")
    has_tracks = dataset.layout == mot.LAYOUT
    always_attacked = {samples[row] for row in sample_track_ends(samples)} if has_tracks else set(samples)
    track_halves = _assign_track_halves(samples)
    frame_keys = list(dict.fromkeys((sample.path, sample.frame) for sample in samples))
    sampled_frame_keys = set(sample_evenly(frame_keys, _MAX_SAMPLED_SCENES))
    labelled_times: dict[tuple[Path, str], list[float]] = {}
    observations_by_appearance: dict[tuple[Path | None, str], list[_Observation]] = {}

    scenes = (scene for scene in load_scenes(dataset, samples) if scene.samples)
    for scene_index, scene in enumerate(scenes):
        path = scene.samples[0].path
        stored_frame = _reconstruct_frame(scene, views_by_file[path])
        if (path, scene.samples[0].frame) in sampled_frame_keys:
            evidence.sampled_scenes.append(scene)
        for sample in scene.samples:
            box = scene.get_box(sample)
            original = crop_image(scene.image, box)
            visible_fraction = float(stored_frame.visible_mask[scene.get_mask(sample)].mean())
            labelled_times.setdefault((path, sample.identity), []).append(scene.time)
            # A track is one appearance, even if each of its frames is a file.
            appearance_key = (None if has_tracks else path, sample.identity)
            observation = _Observation(sample, visible_fraction, box[3] - box[1], original.mean())
            observations_by_appearance.setdefault(appearance_key, []).append(observation)
            evidence.measured_sample_count += 1
            if visible_fraction:
                evidence.visible_sample_count += 1
            if visible_fraction or sample in always_attacked:
                attacked_sample = replace(sample, camera=track_halves[sample]) if has_tracks else sample
                evidence.originals.samples.append(attacked_sample)
                evidence.originals.images.append(original)
                evidence.stored_crops.append(crop_image(stored_frame.image, box))
        report_fraction(min(scene_index / len(samples), 1))

    if not observations_by_appearance:
        raise BadInputError(f"no labelled person in {dataset.root} could be indexed{dataset.first_problem}")
    evidence.identity_count = len({identity for _, identity in observations_by_appearance})
    evidence.unlabelled_view_fraction = _compute_unlabelled_view_fraction(views_by_file, labelled_times)
    evidence.appearances = [
        _summarize_appearance(dataset, observations) for observations in observations_by_appearance.values()
    ]
    return evidence


def _assign_track_halves(samples: list[Sample]) -> dict[Sample, str]:
    """Return "early" or "late" for each of `samples`, by its position among those of its identity."""
    halves = {}
    for rows in group_by_identity(samples).values():
        for position, row in enumerate(rows):
            halves[samples[row]] = "late" if 2 * position >= len(rows) else "early"
    return halves


def _reconstruct_frame(scene: Scene, views: Sequence[_StoredView]) -> ReconstructedFrame:
    """Return the frame of `scene`, reassembled from those of its file's `views` that have its time."""
    start = bisect(views, scene.time - _FRAME_TIME_TOLERANCE_SECONDS, key=attrgetter("time"))
    end = bisect(views, scene.time + _FRAME_TIME_TOLERANCE_SECONDS, key=attrgetter("time"))
    frame_views = [(view.box, view.jpeg) for view in views[start:end]]
    return ReconstructedFrame.from_views(frame_views, get_image_size(scene.image))


def _summarize_appearance(dataset: Dataset, observations: Sequence[_Observation]) -> leaks.Appearance:
    """Return the highest visible fraction and the median height and brightness of `observations`."""
    first_sample = observations[0].sample
    return leaks.Appearance(
        file=dataset.get_relative_name(first_sample.path),
        visible_fraction=max(observation.visible_fraction for observation in observations),
        height_pixels=median(observation.height_pixels for observation in observations),
        brightness=median(observation.brightness for observation in observations),
        groups=dict(first_sample.groups),
    )


def _compute_unlabelled_view_fraction(
    views_by_file: _ViewsByFile, labelled_times: dict[tuple[Path, str], list[float]]
) -> float:
    """Return the fraction of views from frames in which a person is present but nobody is labelled.

    Such views cannot be checked. `labelled_times` has the ascending times of each file's and identity's
    labels, and a person is present between their first and last label.
    """
    tracks_by_file: dict[Path, list[list[float]]] = {}
    for (path, _), times in labelled_times.items():
        tracks_by_file.setdefault(path, []).append(times)
    is_unchecked: list[bool] = []
    for path, tracks in tracks_by_file.items():
        view_times = np.array([view.time for view in views_by_file[path]])
        start_times = np.sort([times[0] for times in tracks])
        end_times = np.sort([times[-1] for times in tracks])
        has_person = start_times.searchsorted(view_times) > end_times.searchsorted(view_times, "right")
        frame_times = np.unique(np.concatenate(tracks))
        first_frame_indices = frame_times.searchsorted(view_times - _FRAME_TIME_TOLERANCE_SECONDS)
        end_frame_indices = frame_times.searchsorted(view_times + _FRAME_TIME_TOLERANCE_SECONDS)
        is_unlabelled = first_frame_indices == end_frame_indices
        is_unchecked += (has_person & is_unlabelled).tolist()
    return sum(is_unchecked) / max(len(is_unchecked), 1)
