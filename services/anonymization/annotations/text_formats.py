"""YOLO's labels, class names and data.yaml, and the lists of images that define YOLO's and VOC's splits."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from passerby.services.anonymization.annotations.references import (
    AnnotationFile,
    ImageIndex,
    OutputNames,
    SidecarFile,
    is_absolute,
    parse_reference,
    rename_reference,
)
from passerby.shared.errors import BadInputError
from passerby.shared.media.files import PHOTO_SUFFIXES

_LABEL_ROW = re.compile(r"\d+(\.0*)?(\s+[-+]?[\d.]+([eE][-+]?\d+)?){4,}")
"""A class index, then a box, a polygon or keypoints."""
_IMAGE_SET_ROW = re.compile(r"(.+?)(\s+(?:-1|0|1))?")
"""An image's stem, then whether it shows the class that the file is named after."""
_CLASS_LIST_NAME = re.compile(r"(classes|labels|labelmap|class_names)\.txt|.*\.names")
_SPLIT_KEYS = ("train", "val", "test")
_CLASS_KEYS = ("nc", "names", "kpt_shape", "kpt_names", "flip_idx", "channels")
"""The other keys of data.yaml, such as `path` and `download`, lead to the originals."""


@dataclass(frozen=True)
class YoloLabelFile(SidecarFile):
    rows: list[str]

    def render_content(self, names: OutputNames) -> bytes:
        return _join_rows(self.rows)


@dataclass(frozen=True)
class ClassListFile(AnnotationFile):
    """Class names, or a data.yaml that holds them. It names no image."""

    content: bytes

    def render_content(self, names: OutputNames) -> bytes:
        return self.content


@dataclass(frozen=True)
class ImageListFile(AnnotationFile):
    """One path of an image per row."""

    def render_content(self, names: OutputNames) -> bytes:
        rows = []
        for reference, image in self.images.items():
            if image and image in names:
                if is_absolute(reference):
                    reference = f"./{_get_relative_path(image, self.path.parent)}"
                rows.append(rename_reference(reference, names[image]))
        return _join_rows(rows)


@dataclass(frozen=True)
class ImageSetFile(AnnotationFile):
    """One stem of an image per row, as in VOC's ImageSets."""

    rows: list[tuple[str, str]]
    """Each stem, and the text after it."""

    def render_content(self, names: OutputNames) -> bytes:
        named_rows = [(self.get_image_name(stem, names), flag) for stem, flag in self.rows]
        return _join_rows([Path(name).stem + flag for name, flag in named_rows if name])


def read_label_file(path: Path, index: ImageIndex) -> YoloLabelFile | None:
    """Return the YOLO labels at `path`, or None for other text. Raise `BadInputError` if they are damaged."""
    rows = _read_rows(path)
    bad_row_numbers = [number for number, row in enumerate(rows, 1) if not _LABEL_ROW.fullmatch(row)]
    has_no_label = bool(rows) and len(bad_row_numbers) == len(rows)
    if has_no_label and "labels" not in path.relative_to(index.root).parts:
        return None
    image = index.find_by_stem(path.stem, path)
    if image and bad_row_numbers:
        raise BadInputError(f"row {bad_row_numbers[0]} is not a YOLO label: a class and 4 or more numbers")
    return YoloLabelFile(path, {path.stem: image}, rows) if image else None


def read_list_file(path: Path, index: ImageIndex) -> AnnotationFile | None:
    """Return the list of classes or of images at `path`, or None for other text."""
    rows = _read_rows(path)
    if _CLASS_LIST_NAME.fullmatch(path.name) and not _lists_images(rows, index):
        return ClassListFile(path, {}, path.read_bytes())
    if "ImageSets" in path.relative_to(index.root).parts:
        matches = filter(None, map(_IMAGE_SET_ROW.fullmatch, rows))
        stem_rows = [(match[1], match[2] or "") for match in matches]
        return ImageSetFile(path, {stem: index.find_by_stem(stem, path) for stem, _ in stem_rows}, stem_rows)
    if rows and all(parse_reference(row).suffix.lower() in PHOTO_SUFFIXES for row in rows):
        return ImageListFile(path, {row: index.find_by_name(row, path) for row in rows})
    return None


def read_data_yaml(path: Path, split_paths: Collection[Path]) -> ClassListFile | None:
    """Return the data.yaml at `path`, or None for other YAML. Only splits in `split_paths` are kept."""
    content = path.read_bytes()
    if b"names" not in content:
        return None
    try:
        document = yaml.safe_load(content)
    except yaml.YAMLError as error:
        raise BadInputError(f"not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(document, dict) or "names" not in document:
        return None
    output: dict[str, Any] = {}
    for key in _SPLIT_KEYS:
        value = document.get(key) or []
        splits = []
        for reference in value if isinstance(value, list) else [value]:
            location = parse_reference(str(document.get("path") or "")) / parse_reference(str(reference))
            if split := _find_split(location, path.parent, split_paths):
                splits.append(_get_relative_path(split, path.parent))
        if splits:
            output[key] = splits if isinstance(value, list) else splits[0]
    output |= {key: document[key] for key in _CLASS_KEYS if key in document}
    return ClassListFile(path, {}, yaml.safe_dump(output, sort_keys=False, allow_unicode=True).encode())


def _find_split(location: PurePosixPath, directory: Path, split_paths: Collection[Path]) -> Path | None:
    """Return the one of `split_paths` that the longest tail of `location` names from `directory`.

    A data.yaml often holds the location that the dataset had on another machine.
    """
    for start in range(len(location.parts) + 1):
        candidate = Path(os.path.normpath(directory.joinpath(*location.parts[start:])))
        if candidate in split_paths and (start < len(location.parts) or not location.parts):
            return candidate
    return None


def _lists_images(rows: list[str], index: ImageIndex) -> bool:
    """Return whether `rows` name images, as a table of identities does and a list of classes does not."""
    has_suffix = any(suffix in row.lower() for row in rows for suffix in PHOTO_SUFFIXES)
    first_cells = [re.split(r"[\s,;]", row)[0] for row in rows]
    return has_suffix or 2 * sum(map(index.has_stem, first_cells)) > len(rows)


def _get_relative_path(path: Path, directory: Path) -> str:
    return Path(os.path.relpath(path, directory)).as_posix()


def _read_rows(path: Path) -> list[str]:
    lines = path.read_text("utf-8-sig", "surrogateescape").splitlines()
    return [line.strip() for line in lines if line.strip()]


def _join_rows(rows: list[str]) -> bytes:
    return "".join(f"{row}\n" for row in rows).encode(errors="surrogateescape")
