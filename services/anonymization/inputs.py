"""Reads the files, labels and corrections of an anonymization request."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from passerby.services.anonymization.annotations.discovery import Annotations, find_annotations
from passerby.services.anonymization.cached_detector import CachedDetector
from passerby.services.anonymization.correction_table import read_corrections
from passerby.services.anonymization.corrections import Corrections
from passerby.services.anonymization.rendering import AnonymizationInput
from passerby.services.anonymization.signatures import InputVersion, read_input_version
from passerby.services.audit.requests import Anonymization
from passerby.services.perception.image_detection import is_person_crop
from passerby.services.perception.person_thresholds import LIKELY_PERSON_SCORE
from passerby.shared import geometry
from passerby.shared.datasets import mot
from passerby.shared.datasets.file_errors import convert_file_errors
from passerby.shared.datasets.people import parse_market_name, read_people
from passerby.shared.datasets.samples import (
    Dataset,
    Sample,
    sample_evenly,
    sample_identities,
    sample_track_ends,
)
from passerby.shared.datasets.table import TableError
from passerby.shared.errors import BadInputError, GuardError
from passerby.shared.images import RgbImage, get_image_size
from passerby.shared.media.files import InputFile, NotMediaError, PathValidator, find_files
from passerby.shared.media.photo import Photo, read_photo
from passerby.shared.media.reading import open_media

MAX_MEASURED_IMAGES = 5_000
"""The number of person images on which risk is measured."""
_MIN_SUBJECT_FRACTION = 0.3
"""A person who fills more than this fraction of an image is its subject."""
_CROP_CHECK_SAMPLE_SIZE = 20
_IDENTITY_DIRECTORIES_LAYOUT = "a folder per person"


@dataclass(frozen=True)
class Inputs:
    """Everything that is known of a request's input before any output is written."""

    dataset: Dataset
    discovered_files: dict[Path, InputFile]
    """The result of listing the input, with any problem in reading each file."""
    files: dict[Path, AnonymizationInput]
    samples: list[Sample]
    """The labelled people on whom risk is measured."""
    versions: dict[Path, InputVersion]
    annotations: Annotations

    @classmethod
    def from_request(
        cls,
        request: Anonymization,
        path_validator: PathValidator,
        detector: CachedDetector,
        report_progress: Callable[[float], None],
    ) -> "Inputs":
        """Read the input of `request`. Raise `BadInputError` if it is unusable as a whole."""
        dataset = _read_labels(request, path_validator)
        all_files = {file.path: file for file in find_files([request.path], [request.out], path_validator)}
        annotations = find_annotations(request.path, all_files) if request.path.is_dir() else Annotations()
        if annotations.files and dataset.layout == _IDENTITY_DIRECTORIES_LAYOUT:
            dataset = Dataset(dataset.root, "unlabelled")  # The directories are splits, images and masks.
        mask_paths = {sample.mask[0] for sample in dataset.samples if sample.mask}
        discovered_files = {
            path: file
            for path, file in all_files.items()
            if path not in mask_paths and path not in annotations
        }
        image_directories = annotations.image_directories
        files = {
            path: replace(file, keeps_directory=path.parent in image_directories)
            for path, file in _attach_corrections(request, dataset.root, discovered_files).items()
        }
        versions = {}
        for index, (path, file) in enumerate(discovered_files.items()):
            report_progress(index / len(discovered_files))
            versions[path] = read_input_version(file)
        _require_media(request, discovered_files, versions)

        samples = _select_usable_samples(dataset, files, detector)
        unidentified = [
            sample for sample in dataset.unidentified_samples if sample.box and sample.path in files
        ]
        for sample in samples + unidentified:
            if sample.box:
                files[sample.path].labelled_boxes.setdefault(sample.frame, []).append(sample.box)
            else:
                files[sample.path] = replace(files[sample.path], is_crop=sample.frame is None)
        if dataset.layout == mot.LAYOUT:
            samples = list(sample_track_ends(samples).values())
        measured_samples = list(sample_identities(samples, MAX_MEASURED_IMAGES).values())
        return cls(dataset, discovered_files, files, measured_samples, versions, annotations)

    @property
    def names_carry_identities(self) -> bool:
        """Whether the names of the files or directories reveal who is in them."""
        return self.dataset.layout == _IDENTITY_DIRECTORIES_LAYOUT or any(map(parse_market_name, self.files))


def _read_labels(request: Anonymization, path_validator: PathValidator) -> Dataset:
    """Return the labels of the request's input, or a dataset without samples if it has none."""
    dataset = Dataset(request.path if request.path.is_dir() else request.path.parent, "unlabelled")
    if request.unlabelled or "people" not in request.targets or not request.path.is_dir():
        return dataset
    try:
        return read_people(request.path, path_validator)
    except TableError as error:  # The table may locate people whom the detector misses.
        raise BadInputError(f"{error}. To use no labels, pass --unlabelled") from error
    except BadInputError as error:
        dataset.record_skipped(request.path, error)
        return dataset


def _attach_corrections(
    request: Anonymization, root: Path, discovered_files: dict[Path, InputFile]
) -> dict[Path, AnonymizationInput]:
    """Return an input, named relative to `root`, for each of `discovered_files`, with valid corrections."""
    names = {path: path.relative_to(root).as_posix() for path in discovered_files}
    rows_by_name = (
        read_corrections(request.corrections, root, set(names.values())) if request.corrections else {}
    )
    files = {}
    for path, name in names.items():
        file = AnonymizationInput(name, path, Corrections(tuple(rows_by_name.get(name, ()))), {})
        if file.corrections.rows and not discovered_files[path].problem:
            _validate_corrections(file, discovered_files[path].has_media_name)
        files[path] = file
    return files


def _validate_corrections(file: AnonymizationInput, has_media_name: bool) -> None:
    """Raise `BadInputError` if a correction lies outside the image or starts after the end of `file`."""
    try:
        with convert_file_errors(), open_media(file.path) as media:
            if isinstance(media, Photo):
                size = get_image_size(media.image)
                duration: float | None = 0.0
            else:
                size = next(media.decode_frames()).size
                duration = media.duration
    except BadInputError as error:
        if isinstance(error, NotMediaError) and not has_media_name:
            raise BadInputError(f"{file.corrections.rows[0].location}: {file.name}: {error}") from error
        return  # Only this file fails, when it is written.
    file.corrections.validate_bounds(size, duration)


def _require_media(
    request: Anonymization, discovered_files: dict[Path, InputFile], versions: dict[Path, InputVersion]
) -> None:
    """Raise `BadInputError` unless one of `discovered_files` is, or is named as, a photo or a video."""
    for path, file in discovered_files.items():
        if versions[path].sha256 or (file.has_media_name and not file.problem):
            return
    problems = (f": {file.path}: {file.problem}" for file in discovered_files.values() if file.problem)
    raise BadInputError(f"{request.path} holds no photo or video{next(problems, '')}")


def _select_usable_samples(
    dataset: Dataset, files: dict[Path, AnonymizationInput], detector: CachedDetector
) -> list[Sample]:
    """Return the samples of `dataset` that identify a person in `files`. Record the others in `dataset`."""
    for path in dict.fromkeys(sample.path for sample in dataset.samples if sample.path not in files):
        dataset.record_skipped(path, "the input has no such file")
    samples = [sample for sample in dataset.samples if sample.path in files]
    boxless_paths = [sample.path for sample in samples if not sample.box and sample.frame is None]
    if _are_person_images(boxless_paths, detector):
        return samples
    dataset.notes.append("The images are whole scenes, so no name was taken for a person's.")
    dataset.layout = "unlabelled"
    return [sample for sample in samples if sample.box]


def _are_person_images(paths: list[Path], detector: CachedDetector) -> bool:
    """Return whether at least half of a sample of `paths` each have one person as their subject.

    By their names alone, a directory per day or per location looks like a directory per person.
    """
    results = []
    for path in sample_evenly(paths, _CROP_CHECK_SAMPLE_SIZE):
        with suppress(BadInputError, GuardError), convert_file_errors():
            results.append(_is_person_image(read_photo(path).image, detector))
    return 2 * sum(results) >= len(results)


def _is_person_image(image: RgbImage, detector: CachedDetector) -> bool:
    size = get_image_size(image)
    if is_person_crop(size):
        return True
    boxes = detector.detect_frame(image).select_people(LIKELY_PERSON_SCORE).boxes
    return bool((geometry.compute_areas(boxes) > _MIN_SUBJECT_FRACTION * math.prod(size)).any())
