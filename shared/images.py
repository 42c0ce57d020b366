"""Resizing, masking and JPEG coding of RGB images."""

import io

import numpy as np
from PIL import Image

from passerby.shared.geometry import Array, Boxes, Size, to_slices
from passerby.shared.media.decoding import translate_decoder_errors

RgbImage = Array
"""uint8 (height, width, 3), in sRGB."""

FILL_GREY = 124
"""The value of every channel in a masked region."""


def get_image_size(image: RgbImage) -> Size:
    return image.shape[1], image.shape[0]


def scale_size(size: Size, scale: float) -> Size:
    """Return `size` multiplied by `scale` and rounded, with each side at least 1."""
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def resize_image(
    image: RgbImage, size: Size, method: Image.Resampling = Image.Resampling.BICUBIC
) -> RgbImage:
    """Return `image` at `size`, antialiased. CLIP was trained with bicubic, and DETR with bilinear."""
    if size == get_image_size(image):
        return image
    return np.asarray(Image.fromarray(image).resize(size, method, reducing_gap=3))


def shrink_to_fit(image: RgbImage, max_side: int) -> RgbImage:
    """Return `image` scaled down, if necessary, so that neither side exceeds `max_side` pixels."""
    size = get_image_size(image)
    return resize_image(image, scale_size(size, min(1, max_side / max(size))))


def fill_boxes(image: RgbImage, boxes: Boxes) -> RgbImage:
    """Return a copy of `image` with each of `boxes` filled with `FILL_GREY`."""
    filled = image.copy()
    for box in boxes:
        filled[to_slices(box)] = FILL_GREY
    return filled


def to_jpeg(image: RgbImage) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=92, subsampling=0)
    return buffer.getvalue()


@translate_decoder_errors("image")
def from_jpeg(jpeg: bytes) -> RgbImage:
    return np.asarray(Image.open(io.BytesIO(jpeg)))
