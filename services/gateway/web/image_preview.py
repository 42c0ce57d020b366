"""Previews of query images, on which the user draws a box.

Browsers cannot decode HEIC or TIFF, and ignore the EXIF orientation of WebP. A preview comes from the decoder
that a search uses, so a box on it selects the same pixels. Nothing is stored or logged.
"""

import base64
import io
import threading
from typing import TypedDict

from passerby.shared.images import get_image_size, shrink_to_fit, to_jpeg
from passerby.shared.media.photo import read_photo

_MAX_PHOTO_PIXELS = 64e6
_MAX_PREVIEW_SIDE_PIXELS = 1280

_decoding_lock = threading.Lock()
"""One photo is decoded at a time, because the largest takes hundreds of megabytes."""


class ImagePreview(TypedDict):
    """A JPEG in base64, and the size in pixels of the upright photo before it was scaled down."""

    jpeg: str
    width: int
    height: int


def render_preview(photo: bytes) -> ImagePreview:
    """Return the preview of the image file `photo`. Raises `BadInputError` if it cannot be decoded."""
    with _decoding_lock:
        image = read_photo(io.BytesIO(photo), _MAX_PHOTO_PIXELS).image
        jpeg = to_jpeg(shrink_to_fit(image, _MAX_PREVIEW_SIDE_PIXELS))
    width, height = get_image_size(image)
    return ImagePreview(jpeg=base64.b64encode(jpeg).decode(), width=width, height=height)
