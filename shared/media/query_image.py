"""Decodes and validates the query images of a search."""

import hashlib
import io
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from passerby.shared import geometry
from passerby.shared.errors import BadInputError, UsageError
from passerby.shared.geometry import BoxArray
from passerby.shared.images import RgbImage, get_image_size
from passerby.shared.media.files import expand_path
from passerby.shared.media.photo import Photo, read_photo, to_display_image
from passerby.shared.media.reading import open_media

ImageLike = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Image.Image | np.ndarray
"""A photo's or video's path, a photo's bytes or binary file object, a Pillow image, or a uint8 RGB array."""

_MIN_SIDE_PIXELS = 8


@dataclass(frozen=True)
class QueryImage:
    """A decoded query image, and the box that the user drew on it, if any."""

    image: RgbImage
    box: BoxArray | None
    file: bytes | Path | None = None
    """The encoded photo, which is smaller to send to a server than `image`."""

    @property
    def digest(self) -> str:
        """The SHA-256 of the pixels, which identifies the query in the log."""
        return hashlib.sha256(np.ascontiguousarray(self.image).data).hexdigest()


def read_query_image(
    image: ImageLike,
    box: Sequence[float] | None = None,
    at: float | None = None,
    max_pixels: float = math.inf,
) -> QueryImage:
    """Decode `image`, or its frame at `at` seconds if it is a video, and validate `box` against it."""
    if box is not None and len(box) != 4:
        raise UsageError(f"a box is four numbers: X1,Y1,X2,Y2, but box has {len(box)}")
    try:
        pixels, file = _decode_image(image, at, max_pixels)
        size = get_image_size(pixels)
        if min(size) < _MIN_SIDE_PIXELS:
            raise BadInputError(f"the image is only {size[0]} x {size[1]} pixels")
        return QueryImage(pixels, None if box is None else _validate_box(box, size), file)
    except BadInputError as error:
        name = os.fspath(image) if isinstance(image, str | os.PathLike) else "the example"
        raise type(error)(f"{name}: {error}") from error


def _decode_image(
    image: ImageLike, at: float | None, max_pixels: float
) -> tuple[RgbImage, bytes | Path | None]:
    """Return the pixels of `image`, and its encoded form if it is a photo."""
    if isinstance(image, str | os.PathLike):
        return _decode_file(Path(expand_path(image, "image")), at)
    if isinstance(image, Image.Image):
        return to_display_image(image), None
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or image.shape[2:] != (3,):
            raise BadInputError(
                f"an array must be uint8 RGB, of shape (height, width, 3), not {image.dtype} {image.shape}"
            )
        return image, None
    content = _read_bytes(image)
    return read_photo(io.BytesIO(content), max_pixels).image, content


def _decode_file(path: Path, at: float | None) -> tuple[RgbImage, Path | None]:
    with open_media(path) as media:
        if isinstance(media, Photo):
            return media.image, path
        if at is None:
            raise UsageError(f"{path} is a video: say which frame with --at SECONDS")
        return media.decode_frame_at(at).image, None


def _read_bytes(image: bytes | bytearray | memoryview | IO[bytes]) -> bytes:
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if not hasattr(image, "read"):
        raise UsageError(
            "image must be a path, bytes, a binary file object, a Pillow image or an array, "
            f"not {type(image).__name__}"
        )
    if isinstance(image, io.TextIOBase) or getattr(image, "encoding", None):
        raise UsageError('image is a file object in text mode: open it with mode "rb"')
    try:
        # As Pillow does: a buffer that was just written is positioned at its end.
        if hasattr(image, "seekable") and image.seekable():
            image.seek(0)
        return image.read()
    except (OSError, ValueError) as error:
        raise BadInputError(f"cannot read the file object: {error}") from error


def _validate_box(box: Sequence[float], size: geometry.Size) -> BoxArray:
    """Return `box` clipped to an image of `size`. Raises `BadInputError` if it is invalid or tiny."""
    corners = np.array(box, float)
    box_text = ",".join(f"{value:g}" for value in corners)
    if not np.isfinite(corners).all() or (corners[2:] <= corners[:2]).any():
        raise BadInputError(f"the box {box_text} is not X1,Y1,X2,Y2 with X1 < X2 and Y1 < Y2")
    # A box dragged a little past the edge is meant to end there.
    if geometry.compute_ioa(corners, geometry.get_frame_box(size))[0, 0] < 0.8:
        raise BadInputError(f"the box {box_text} lies outside the image, which is {size[0]} x {size[1]}")
    corners = geometry.clip_boxes(corners, size)
    if geometry.get_sizes(corners).min() < 5:
        raise BadInputError(f"the box {box_text} is under 5 pixels wide or high; boxes are given in pixels")
    return corners
