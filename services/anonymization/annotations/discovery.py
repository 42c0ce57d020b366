"""Finds the annotation files among the files of an input directory."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from PIL import ExifTags, Image

from passerby.services.anonymization.annotations import coco, label_masks, text_formats, xml_formats
from passerby.services.anonymization.annotations.references import AnnotationFile, ImageIndex
from passerby.shared.datasets.file_errors import convert_file_errors
from passerby.shared.errors import BadInputError
from passerby.shared.media.files import PHOTO_SUFFIXES, InputFile


@dataclass
class Annotations:
    """The annotation files of an input."""

    files: dict[Path, AnnotationFile] = field(default_factory=dict)
    errors: dict[Path, str] = field(default_factory=dict)
    """The cause for each file that has a known format, but cannot be used."""

    def __contains__(self, path: Path) -> bool:
        return path in self.files or path in self.errors

    @property
    def image_directories(self) -> set[Path]:
        """The directories that hold an annotated image. Loaders depend on their names."""
        return {image.parent for file in self.files.values() for image in file.images.values() if image}

    def add_files(self, paths: Iterable[Path], read_file: Callable[[Path], AnnotationFile | None]) -> None:
        """Add those of `paths` that `read_file` recognizes, unless none of their images is in the input."""
        for path in paths:
            if path in self:
                continue
            try:
                with convert_file_errors():
                    file = read_file(path)
            except BadInputError as error:
                self.errors[path] = str(error)
                continue
            if file and (not file.images or any(file.images.values())):
                self.files[path] = file


def find_annotations(root: Path, discovered_files: Mapping[Path, InputFile]) -> Annotations:
    """Return the annotations among `discovered_files`, the contents of the directory `root`."""
    paths = [path for path, file in discovered_files.items() if not file.problem and path.is_file()]

    def select_paths(*suffixes: str) -> list[Path]:
        return [path for path in paths if path.suffix.lower() in suffixes]

    annotations = Annotations()
    photos = select_paths(*PHOTO_SUFFIXES)
    mask_candidates = {path for path in photos if label_masks.has_mask_name(path, root)}
    unmasked_index = ImageIndex(root, (path for path in photos if path not in mask_candidates))
    annotations.add_files(
        sorted(mask_candidates), lambda path: label_masks.read_mask_file(path, unmasked_index)
    )

    index = ImageIndex(root, (path for path in photos if path not in annotations))
    annotations.add_files(select_paths(".json"), lambda path: coco.read_coco_file(path, index))
    annotations.add_files(select_paths(".xml"), lambda path: xml_formats.read_xml_file(path, index))
    annotations.add_files(select_paths(".txt"), lambda path: text_formats.read_label_file(path, index))
    if not annotations.files:  # Without labels, a list of names is not known to belong to a dataset.
        return annotations
    annotations.add_files(
        select_paths(".txt", ".names"), lambda path: text_formats.read_list_file(path, index)
    )
    split_paths = {*annotations.files, *index.directories}
    split_paths |= {
        parent for path in index.directories for parent in path.parents if parent.is_relative_to(root)
    }
    annotations.add_files(
        select_paths(".yaml", ".yml"), lambda path: text_formats.read_data_yaml(path, split_paths)
    )
    return annotations


def has_orientation_tag(path: Path) -> bool:
    """Return whether the photo at `path` is stored turned or mirrored, which annotation tools may ignore."""
    with suppress(BadInputError), convert_file_errors(), Image.open(path) as image:
        return image.getexif().get(ExifTags.Base.Orientation, 1) in range(2, 9)
    return False
