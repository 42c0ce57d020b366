"""Detects the layout of a dataset of objects, and reads its labels."""

import json
from pathlib import Path

import numpy as np

from passerby.shared.datasets.file_errors import convert_file_errors
from passerby.shared.datasets.people import (
    compute_mask_boxes,
    list_files,
    read_identity_directories,
    read_mask,
)
from passerby.shared.datasets.samples import Dataset, Sample, sample_evenly
from passerby.shared.errors import BadInputError
from passerby.shared.media import files

_VIEWS_PER_INSTANCE = 8
"""Neighboring frames of a video add little, so each instance is sampled this many times."""
_DAVIS_VOID_LABEL = 255


def read_objects(path: Path, path_validator: files.PathValidator = lambda path: "") -> Dataset:
    """Read `path` as a directory per object, YouTube-VIS or OVIS annotations, DAVIS, or plain footage."""
    if not path.exists():
        raise BadInputError(f"{path} does not exist")
    path = path.absolute()
    if path.suffix.lower() == ".json":
        return _read_youtube_vis(Dataset(path.parent, "YouTube-VIS or OVIS"), path, path_validator)
    dataset, paths = list_files(path, path_validator)
    photos, videos = files.split_photos_and_videos(paths)
    if _read_davis_frames(dataset, photos) or _read_davis_videos(dataset, videos, set(paths)):
        dataset.layout = "DAVIS"
        return dataset
    for file in paths:
        if file.name.startswith(("instances", "annotations_")) and file.suffix == ".json":
            raise BadInputError(f"name the file of annotations to use, such as {file}")
    if read_identity_directories(dataset, photos, "object"):
        return dataset
    if not videos:
        raise BadInputError(
            f"too few instances: {path} holds neither videos "
            "nor a directory of photos for each of several objects"
        )
    dataset.layout = "footage, with each track as an instance"
    dataset.unlabelled = videos + photos
    return dataset


def _read_youtube_vis(dataset: Dataset, file: Path, path_validator: files.PathValidator) -> Dataset:
    """Add a few boxes of each annotation in the JSON `file` to `dataset`, and return it."""
    try:
        labels = json.loads(file.read_bytes())
        frame_names = {video["id"]: video["file_names"] for video in labels["videos"]}
        person_ids = {
            category["id"] for category in labels["categories"] if category["name"].lower() == "person"
        }
        frame_directory = _find_frame_directory(file, labels["videos"][0]["file_names"][0])
        for index, annotation in enumerate(labels["annotations"]):
            frames = zip(frame_names[annotation["video_id"]], annotation["bboxes"], strict=True)
            visible_frames = [(frame_directory / name, box) for name, box in frames if box]
            for path, (left, top, width, height) in sample_evenly(visible_frames, _VIEWS_PER_INSTANCE):
                if problem := path_validator(path):
                    dataset.record_skipped(path, problem)
                    continue
                box = (float(left), float(top), float(left + width), float(top + height))
                is_person = annotation["category_id"] in person_ids
                dataset.samples.append(Sample(path, str(index), box=box, is_person=is_person))
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise BadInputError(f"{file} does not hold annotations in YouTube-VIS's format: {error!r}") from error
    return dataset


def _find_frame_directory(annotation_file: Path, frame_name: str) -> Path:
    """Return the directory near `annotation_file` that contains the relative path `frame_name`."""
    split_name = annotation_file.stem.removeprefix("annotations_")
    for name in ("JPEGImages", f"{split_name}/JPEGImages", split_name, "."):
        if (annotation_file.parent / name / frame_name).exists():
            return annotation_file.parent / name
    raise BadInputError(
        f"{annotation_file} names frames such as {frame_name}, which are not beside it or in JPEGImages"
    )


def _read_davis_frames(dataset: Dataset, photos: list[Path]) -> bool:
    """Add the samples of DAVIS as published, which labels no classes. Return False for another layout.

    The layout is Annotations/SIZE/SEQUENCE/N.png beside JPEGImages/SIZE/SEQUENCE/N.jpg.
    """
    masks_by_directory: dict[Path, list[Path]] = {}
    for mask in photos:
        if mask.parts[-4:-3] == ("Annotations",):
            masks_by_directory.setdefault(mask.parent, []).append(mask)
    photo_set = set(photos)
    # A sequence that is present in several sizes is read once.
    directories_by_sequence = {directory.name: directory for directory in masks_by_directory}
    for sequence, directory in directories_by_sequence.items():
        for mask in sample_evenly(masks_by_directory[directory], _VIEWS_PER_INSTANCE):
            frame = (
                directory.parents[2] / "JPEGImages" / directory.parent.name / sequence / f"{mask.stem}.jpg"
            )
            try:
                if frame not in photo_set:
                    raise BadInputError("its frame is missing")
                boxes = compute_mask_boxes(read_mask(mask))
            except BadInputError as error:
                dataset.record_skipped(mask, error)
                continue
            for label, box in boxes.items():
                # DAVIS 2016 gives its only object the label that DAVIS 2017 uses for ignored pixels.
                if label != _DAVIS_VOID_LABEL or len(boxes) == 1:
                    dataset.samples.append(Sample(frame, f"{sequence} {label}", box=box))
    return bool(masks_by_directory)


def _read_davis_videos(dataset: Dataset, videos: list[Path], paths: set[Path]) -> bool:
    """Add the samples of each NAME.mp4 that lies beside a NAME.masks.npz. Return False if there is none.

    If a `kinds.json` gives a sequence any kind but "object", its samples count as people.
    """
    labelled_videos = [video for video in videos if video.with_suffix(".masks.npz") in paths]
    for video in labelled_videos:
        mask_file = video.with_suffix(".masks.npz")
        kinds_file = video.with_name("kinds.json")
        identity = dataset.get_relative_name(video)
        try:
            with convert_file_errors():
                kinds = json.loads(kinds_file.read_bytes()) if kinds_file in paths else {}
                masks = np.load(mask_file)["masks"]
                is_person = kinds.get(video.stem, "object") != "object"
                visible_frames = np.flatnonzero(masks.any((1, 2))).tolist()
                for frame in sample_evenly(visible_frames, _VIEWS_PER_INSTANCE):
                    box = compute_mask_boxes(masks[frame] > 0)[1]
                    dataset.samples.append(Sample(video, identity, box=box, frame=frame, is_person=is_person))
        except BadInputError as error:
            dataset.record_skipped(mask_file, f"its masks or kinds.json cannot be read: {error}")
    return bool(labelled_videos)
