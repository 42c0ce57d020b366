"""Recognizing camera raw files. Pillow would read the thumbnail of one as if it were the photo."""

import re
import struct
from contextlib import suppress
from typing import IO

from PIL import ExifTags
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from passerby.shared.errors import BadInputError

_RAW_SIGNATURE = re.compile(
    rb"""
      II\*\0....CR\x02      # Canon CR2
    | ....ftypcrx           # Canon CR3
    | II....HEAPCCDR        # Canon CRW
    | FUJIFILMCCD-RAW       # Fujifilm RAF
    | IIRO | IIRS | MMOR    # Olympus ORF
    | IIU\0                 # Panasonic RW2
    | \0MRM                 # Minolta MRW
    | FOVb                  # Sigma X3F
    | II\*\0....IIII        # Phase One IIQ
    """,
    re.VERBOSE | re.DOTALL,
)
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*")
_SENSOR_PHOTOMETRICS = (32803, 34892)
"""Colour filter array and linear raw."""
_REDUCED_RESOLUTION_FLAG = 1
_MAX_SUB_IFDS = 16


def reject_camera_raw(file: IO[bytes]) -> None:
    """Raise `BadInputError` if `file` is a camera raw file, or a TIFF whose first image is a thumbnail."""
    file.seek(0)
    header = file.read(16)
    directories = _read_directories(file, header[:8]) if header.startswith(_TIFF_SIGNATURES) else []
    if _RAW_SIGNATURE.match(header) or any(map(_has_sensor_data, directories)):
        raise BadInputError(
            "camera raw files, such as DNG and NEF, cannot be read: export it as JPEG or TIFF"
        )
    if directories and _is_thumbnail(directories[0], directories[1:]):
        raise BadInputError(
            "the first image of this TIFF is only a thumbnail, as in a camera raw file: "
            "export the full image as JPEG or TIFF"
        )


def _read_directories(file: IO[bytes], header: bytes) -> list[ImageFileDirectory_v2]:
    """Return the first image file directory, followed by its sub-directories."""

    def read_directory(offset: int) -> ImageFileDirectory_v2:
        directory = ImageFileDirectory_v2(header)
        file.seek(offset)
        directory.load(file)
        return directory

    first = read_directory(ImageFileDirectory_v2(header).next)
    offsets = first.get(ExifTags.Base.SubIFDs, ())
    offsets = offsets if isinstance(offsets, tuple) else (offsets,)
    directories = [first]
    for offset in offsets[:_MAX_SUB_IFDS]:
        with suppress(OSError, TypeError, ValueError, struct.error):
            directories.append(read_directory(offset))
    return directories


def _has_sensor_data(directory: ImageFileDirectory_v2) -> bool:
    photometric = directory.get(ExifTags.Base.PhotometricInterpretation)
    return ExifTags.Base.DNGVersion in directory or photometric in _SENSOR_PHOTOMETRICS


def _is_thumbnail(first: ImageFileDirectory_v2, sub_directories: list[ImageFileDirectory_v2]) -> bool:
    has_other_images = bool(sub_directories or first.next)
    if has_other_images and first.get(ExifTags.Base.NewSubfileType) == _REDUCED_RESOLUTION_FLAG:
        return True
    width = first.get(ExifTags.Base.ImageWidth, 0)
    return any(directory.get(ExifTags.Base.ImageWidth, 0) > width for directory in sub_directories)
