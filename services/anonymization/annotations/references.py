"""The interface of an annotation file, and resolving its references to the input's images."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath

from passerby.shared.errors import BadInputError

OutputNames = Mapping[Path, str]
"""The file name, without directories, of each input image that has an output."""


def parse_reference(reference: str) -> PurePosixPath:
    """Return the path that an annotation file gives as `reference`, with either kind of separator."""
    return PurePosixPath(reference.replace("\\", "/"))


def is_absolute(reference: str) -> bool:
    return bool(PureWindowsPath(reference).anchor)


def rename_reference(reference: str, name: str) -> str:
    """Return `reference` with the file name `name`. An absolute one leads to the original, and is cut."""
    if is_absolute(reference):
        return name
    return reference.removesuffix(parse_reference(reference).name) + name


class ImageIndex:
    """The photos under the input directory `root`, by the stem of their name."""

    def __init__(self, root: Path, photos: Iterable[Path]) -> None:
        self.root = root
        self.directories: set[Path] = set()
        self._photos_by_stem: defaultdict[str, list[Path]] = defaultdict(list)
        for photo in photos:
            self._photos_by_stem[photo.stem].append(photo)
            self.directories.add(photo.parent)

    def has_stem(self, stem: str) -> bool:
        return stem in self._photos_by_stem

    def find_by_name(self, reference: str, annotation_path: Path) -> Path | None:
        """Return the photo that `annotation_path` calls `reference`, a path from an unknown directory."""
        path = parse_reference(reference)
        photos = [photo for photo in self._photos_by_stem.get(path.stem, ()) if photo.name == path.name]
        match_lengths = [_count_common_trailing_parts(photo.parts, path.parts) for photo in photos]
        max_length = max(match_lengths, default=0)
        best = [photo for photo, length in zip(photos, match_lengths, strict=True) if length == max_length]
        return self._select_nearest(best, annotation_path)

    def find_by_stem(self, stem: str, annotation_path: Path) -> Path | None:
        """Return the photo that `annotation_path` calls `stem`, without a directory or a suffix."""
        return self._select_nearest(self._photos_by_stem.get(stem, []), annotation_path)

    def _select_nearest(self, photos: list[Path], annotation_path: Path) -> Path | None:
        """Return the one of `photos` whose directories, such as "train", `annotation_path` also names."""
        if len(photos) <= 1:
            return photos[0] if photos else None
        annotation_directories = annotation_path.relative_to(self.root).parent.parts

        def count_shared_directories(photo: Path) -> tuple[bool, int, int]:
            names = photo.relative_to(self.root).parent.parts
            return (
                photo.parent == annotation_path.parent,
                sum(name in annotation_directories for name in names),
                sum(len(name) for name in names if name in annotation_path.stem),
            )

        first, second, *_ = sorted(photos, key=count_shared_directories, reverse=True)
        if count_shared_directories(first) == count_shared_directories(second):
            raise BadInputError(
                f"its image may be {first.relative_to(self.root)} or {second.relative_to(self.root)}"
            )
        return first


def _count_common_trailing_parts(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    count = 0
    while count < min(len(first), len(second)) and first[-1 - count] == second[-1 - count]:
        count += 1
    return count


@dataclass(frozen=True)
class AnnotationFile(ABC):
    """The file `path` of a known format. Each format is a subclass."""

    path: Path
    images: Mapping[str, Path | None]
    """The photo for each reference in the file, or None if the input has no such photo."""

    def get_output_name(self, names: OutputNames) -> str | None:
        """Return the output's file name, or None if there is nothing to write."""
        return self.path.name

    @abstractmethod
    def render_content(self, names: OutputNames) -> bytes:
        """Return the output, which refers to the images in `names` and to no others."""

    def get_image_name(self, reference: str, names: OutputNames) -> str | None:
        """Return the output name of the image that the file calls `reference`, or None if it has none."""
        image = self.images[reference]
        return names.get(image) if image else None


@dataclass(frozen=True)
class SidecarFile(AnnotationFile):
    """The annotations of one image. The file's name starts with the reference, which is the image's stem."""

    def get_output_name(self, names: OutputNames) -> str | None:
        (stem,) = self.images
        image_name = self.get_image_name(stem, names)
        return Path(image_name).stem + self.path.name.removeprefix(stem) if image_name else None
