"""Reading a CSV file of labels."""

import os
import unicodedata
from collections import Counter
from pathlib import Path

from passerby.shared.datasets import table
from passerby.shared.datasets.boxes import EmptyBoxError, find_box_keys, parse_box
from passerby.shared.datasets.samples import JUNK_IDENTITY, ROLES, Dataset, Sample
from passerby.shared.datasets.table import Row, TableError
from passerby.shared.media import files

_LABEL_KEYS = ("file", "identity", "camera", "role", "frame")


def read_label_table(dataset: Dataset, file: Path, path_validator: files.PathValidator) -> Dataset:
    """Add a sample to `dataset` for each usable row of `file`, and a problem for each other row."""
    labels = table.read_table(file, ["file", "identity"])
    box_keys = find_box_keys(labels)
    frame_column = labels.columns_by_key.get("frame")
    if frame_column and frame_column.unit not in {"", "from 0", "0 based", "frame", "frames"}:
        raise TableError(f"{file}: the column {frame_column.title!r} must hold frame indices from 0")
    if not labels.rows:
        raise TableError(f"{file} has no rows")
    for row in labels.rows:
        path = _find_file(dataset.root, row.get_cell("file"))
        if problem := path_validator(path):
            dataset.record_skipped(path, problem)
            continue
        try:
            sample = _parse_sample(path, row, box_keys)
        except TableError as error:
            dataset.record_skipped(path, error)
            if box_keys and not isinstance(error, EmptyBoxError):
                dataset.box_errors.setdefault(path, str(error))
            continue
        if table.normalize_label(row.get_cell("identity")):
            dataset.samples.append(sample)
        else:
            dataset.record_skipped(path, row.make_error("the row has no identity"))
            dataset.unidentified_samples.append(sample)
    whole_images = {(sample.path, sample.identity) for sample in dataset.samples if not sample.box}
    identity_counts = Counter(path for path, _ in whole_images)
    if crowded := [path for path, count in identity_counts.items() if count > 1]:
        raise TableError(
            f"{file} has several people in {min(crowded).name} but no boxes: "
            "add the columns x1, y1, x2 and y2"
        )
    return dataset


def _find_file(root: Path, name: str) -> Path:
    """Return the path of `name` in the Unicode normalization form in which it exists. macOS uses NFD."""
    name = name.replace("\0", "").replace("\\", "/")
    for spelling in (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)):
        if os.path.lexists(root / spelling):
            return root / spelling
    return root / name


def _parse_sample(path: Path, row: Row, box_keys: tuple[str, ...]) -> Sample:
    row.check_cell_count()
    if not row.get_cell("file"):
        raise row.make_error(f"{row.format_cell('file')} is empty")
    box = None
    if any(row.get_cell(key) for key in box_keys):
        box = parse_box(row, box_keys)
    frame = None
    if path.suffix.lower() in files.VIDEO_SUFFIXES:
        if table.normalize_label(row.get_cell("frame")):
            frame = row.parse_integer("frame", minimum=0)
        elif box:
            raise row.make_error("a box in a video needs the column frame, with an index from 0")
    identity = row.parse_label("identity")
    groups = [(key, value) for key, value in row.cells.items() if key not in _LABEL_KEYS + box_keys and value]
    return Sample(
        path,
        "" if identity == JUNK_IDENTITY else identity,
        row.parse_label("camera"),
        ROLES.get(row.get_cell("role").lower(), ""),
        box,
        frame,
        groups=tuple(groups),
    )
