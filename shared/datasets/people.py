"""Detects the layout of a dataset of people, and reads its labels."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from passerby.shared.datasets import mot, table
from passerby.shared.datasets.file_errors import convert_file_errors
from passerby.shared.datasets.label_table import read_label_table
from passerby.shared.datasets.samples import JUNK_IDENTITY, ROLES, Dataset, Sample
from passerby.shared.errors import BadInputError
from passerby.shared.media import files
from passerby.shared.records import Box

_MARKET_NAME = re.compile(r"(-1|\d+)_c(\d+)[s_.]")
_TABLE_SUFFIXES = (".csv", ".tsv")


def read_people(
    path: Path, path_validator: files.PathValidator = lambda path: "", labelled: bool = True
) -> Dataset:
    """Read the dataset at `path`, in the first layout that fits. With `labelled=False`, ignore all labels."""
    if not path.exists():
        raise BadInputError(f"{path} does not exist")
    path = path.absolute()
    if path.suffix.lower() in _TABLE_SUFFIXES and path.is_file():
        return read_label_table(Dataset(path.parent, "a table of labels"), path, path_validator)
    if path.name == "gt.txt":
        path = mot.get_sequence_directory(path)
    dataset, paths = list_files(path, path_validator)
    photos, videos = files.split_photos_and_videos(paths)
    if labelled:
        for reader in (mot.read_mot_sequences, _read_penn_fudan, _read_market):
            if reader(dataset, paths, photos, videos):
                return dataset
        tables = [file for file in paths if file.parent == path and file.suffix.lower() in _TABLE_SUFFIXES]
        if table_dataset := _read_first_table(dataset, tables, path_validator):
            if unlisted := set(photos + videos) - {sample.path for sample in table_dataset.samples}:
                table_dataset.notes.append(
                    f"Files that have no usable label there, and were not audited: {len(unlisted)}."
                )
            return table_dataset
        if read_identity_directories(dataset, photos, "person"):
            for video in videos:
                dataset.record_skipped(video, "it is a video among directories of photos")
            return dataset
    if not (photos or videos):
        raise BadInputError(f"{path} holds no photo or video")
    dataset.unlabelled = photos + videos
    return dataset


def _read_first_table(
    dataset: Dataset, tables: list[Path], path_validator: files.PathValidator
) -> Dataset | None:
    """Return the dataset of the first of `tables` that holds labels. Record why others are ignored."""
    result = None
    for file in tables:
        if result:
            dataset.ignored_tables[file] = f"{file} is ignored, since only {result.layout} are read"
            continue
        try:
            result = read_label_table(
                Dataset(dataset.root, f"the labels in {file.name}"), file, path_validator
            )
        except table.NoHeaderError as error:
            dataset.ignored_tables[file] = str(error)
    if result:
        result.ignored_tables = dataset.ignored_tables
    notes = (result or dataset).notes
    notes.extend(f"Not read as labels: {reason}." for reason in dataset.ignored_tables.values())
    return result


def parse_market_name(path: Path) -> tuple[str, str] | None:
    """Return the identity and camera in a name such as 0017_c4s1_002051_00.jpg, or None."""
    match = _MARKET_NAME.match(path.name)
    return (match[1], match[2]) if match else None


def _is_zero_a_distractor_label(image_counts: Counter[str]) -> bool:
    """Return whether identity "0" has far more images than usual, as Market-1501's distractors have."""
    return bool(image_counts["0"] > 3 * np.median(list(image_counts.values())))


def mark_distractors(samples: list[Sample]) -> list[Sample]:
    """Return `samples` with identity "0" cleared, if it labels distractors rather than one person."""
    if not samples or not _is_zero_a_distractor_label(Counter(sample.identity for sample in samples)):
        return samples
    return [replace(sample, identity="") if sample.identity == "0" else sample for sample in samples]


def list_files(path: Path, path_validator: files.PathValidator) -> tuple[Dataset, list[Path]]:
    """Return an empty dataset that records the unreadable files under `path`, and the readable files."""
    dataset = Dataset(path if path.is_dir() else path.parent, "unlabelled")
    readable_paths = []
    for file in files.find_files([path], (), path_validator):
        if file.problem:
            dataset.record_skipped(file.path, file.problem)
        else:
            readable_paths.append(file.path)
    return dataset, readable_paths


def read_identity_directories(dataset: Dataset, photos: list[Path], subject_noun: str) -> bool:
    """Add `photos` to `dataset` with their directory as the identity. Return False for another layout.

    The identity directories may lie in a common parent, or in train, query and gallery, and may hold one
    subdirectory for each camera. `subject_noun` is "person" or "object", for messages.
    """
    parents = [photo.relative_to(dataset.root).parts[:-1] for photo in photos]
    while len({parts[:1] for parts in parents}) == 1 and parents[0]:
        parents = [parts[1:] for parts in parents]
    has_splits = {parts[0] for parts in parents if parts} <= {*ROLES, "val"}
    identity_paths = [parts[1:] for parts in parents] if has_splits else parents
    identity_count = len({parts[0] for parts in identity_paths if parts})
    if identity_count < 2 or 2 * identity_paths.count(()) > len(identity_paths):
        return False
    dataset.layout = f"a folder per {subject_noun}"
    for photo, parts, identity_path in zip(photos, parents, identity_paths, strict=True):
        if not identity_path:
            dataset.record_skipped(photo, f"it lies in no {subject_noun}'s directory")
            continue
        _, camera = parse_market_name(photo) or ("", "/".join(identity_path[1:]))
        role = ROLES.get(parts[0], "") if has_splits else ""
        dataset.samples.append(Sample(photo, identity_path[0], camera, role))
    return True


def _read_market(dataset: Dataset, paths: list[Path], photos: list[Path], videos: list[Path]) -> bool:
    """Add the samples of Market-1501 or CUHK03-NP, or of one split. Return False for another layout."""
    roots = sorted({photo.parents[1] for photo in photos if photo.parent.name == "query"})
    roots = [root for root in roots if root.is_relative_to(dataset.root)]
    if len(roots) > 1:
        raise BadInputError(f"name one of these datasets: {', '.join(map(str, roots))}")
    has_splits = bool(roots)
    if has_splits:
        photos = [photo for photo in photos if photo.parent.name in ROLES and photo.parents[1] in roots]
    labels = [parse_market_name(photo) for photo in photos]
    max_directory_count = len(ROLES) if has_splits else 1
    if len({photo.parent for photo in photos}) > max_directory_count or 2 * labels.count(None) >= len(labels):
        return False
    dataset.layout = "Market-1501 or CUHK03"
    image_counts = Counter(table.normalize_label(label[0]) for label in labels if label)
    has_distractors = has_splits or _is_zero_a_distractor_label(image_counts)
    for photo, label in zip(photos, labels, strict=True):
        if not label:
            dataset.record_skipped(photo, "its name gives no identity and camera")
            continue
        raw_identity, camera = label
        if raw_identity != JUNK_IDENTITY:
            is_distractor = raw_identity == "0000" and has_distractors
            identity = "" if is_distractor else table.normalize_label(raw_identity)
            role = ROLES[photo.parent.name] if has_splits else ""
            dataset.samples.append(Sample(photo, identity, camera, role))
    if junk_count := image_counts[JUNK_IDENTITY]:
        dataset.notes.append(f"{junk_count} images marked as junk are left out, as the protocol says.")
    return True


def _read_penn_fudan(dataset: Dataset, paths: list[Path], photos: list[Path], videos: list[Path]) -> bool:
    """Add the masked people of Penn-Fudan. Return False for another layout."""
    masks = {photo for photo in photos if photo.parent.name == "PedMasks"}
    if not masks:
        return False
    dataset.layout = "Penn-Fudan"
    for photo in (photo for photo in photos if photo.parent.name == "PNGImages"):
        mask = photo.parents[1] / "PedMasks" / f"{photo.stem}_mask.png"
        try:
            boxes = compute_mask_boxes(read_mask(mask)) if mask in masks else {}
        except BadInputError:
            boxes = {}
        if not boxes:
            dataset.record_skipped(photo, "its mask is missing, empty or damaged")
        for number, box in boxes.items():
            dataset.samples.append(Sample(photo, f"{photo.stem} {number}", box=box, mask=(mask, number)))
    return True


def compute_mask_boxes(labels: np.ndarray) -> dict[int, Box]:
    """Return the bounding box of each positive label in the (height, width) image `labels`."""
    boxes: dict[int, Box] = {}
    for label, slices in enumerate(ndimage.find_objects(labels.astype(np.int32)), 1):
        if slices:
            rows, columns = slices
            boxes[label] = (columns.start, rows.start, columns.stop, rows.stop)
    return boxes


def read_mask(path: Path) -> np.ndarray:
    """Return the label of each pixel of the PNG at `path`, int32 (height, width)."""
    try:
        with convert_file_errors(), Image.open(path, formats=["PNG"]) as image:
            return np.asarray(image.convert("L") if len(image.getbands()) > 1 else image, np.int32)
    except BadInputError as error:
        raise BadInputError(f"the mask cannot be read: {error}") from error
