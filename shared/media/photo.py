"""Decodes a photo as a viewer shows it."""

import io
import math
import re
import warnings
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import IO

import av
import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from passerby.shared.errors import BadInputError
from passerby.shared.images import RgbImage
from passerby.shared.media import jpeg
from passerby.shared.media.camera_raw import reject_camera_raw
from passerby.shared.media.decoding import translate_decoder_errors
from passerby.shared.media.display import HLG, PQ, tone_map_hdr
from passerby.shared.media.files import NotMediaError

MAX_PIXELS = 250_000_000
"""Phones take up to 200 million."""

pillow_heif.register_heif_opener()
# Pillow refuses twice this many.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2)

# Pillow's other readers include ones that start outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "AVIF", "HEIF", "PPM", "JPEG2000")
_MAX_JPEG_BYTES = 2**28
"""Only this much of a JPEG is searched for its end marker: a Motion JPEG file may be of any size."""
_MIN_DECODED_FRACTION = 0.5
"""A cut-off JPEG with less than this fraction left is refused."""
_AVIF_HEADER_BYTES = 2**16
_AVIF_TRANSFER = re.compile(rb"colrnclx..(..)", re.DOTALL)
_UTC_OFFSET = re.compile(r"Z|[+-][01]\d(:?[0-5]\d)?")
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""By EXIF orientation. `ImageOps.exif_transpose` also rewrites the tags, and fails on a mistyped one."""


class TooLargeError(BadInputError):
    """A photo with more pixels than its reader allows."""


@dataclass(frozen=True)
class Photo:
    image: RgbImage
    recorded_at: datetime | None = None
    format_name: str = "PNG"
    """Pillow's name for its format."""
    damage: str = ""
    is_video_frame: bool = False
    """True for the first frame of raw Motion JPEG, which begins exactly as a photo does."""


@translate_decoder_errors("photo")
def read_photo(file: Path | IO[bytes], max_pixels: float = math.inf) -> Photo:
    """Decode `file`. Raises `TooLargeError` before decoding if it has over `max_pixels`."""
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            warnings.catch_warnings(action="ignore", category=UserWarning),  # of corrupt tags
            Path(file).open("rb") if isinstance(file, str | Path) else nullcontext(file) as stream,
        ):
            reject_camera_raw(stream)
            with Image.open(stream, formats=_FORMATS) as image:
                max_pixels = min(max_pixels, MAX_PIXELS)
                if image.width * image.height > max_pixels:
                    raise TooLargeError(
                        f"the photo is too large: the limit is {max_pixels / 1e6:.0f} megapixels"
                    )
                if image.format in {"JPEG", "MPO"}:
                    return _read_jpeg(stream, image)
                count = getattr(image, "n_frames", 1)
                damage = f"only the first of its {count} images was read" if count > 1 else ""
                return Photo(to_display_image(image), _read_capture_time(image), str(image.format), damage)
    except UnidentifiedImageError as error:
        raise NotMediaError("not a photo") from error
    except Image.DecompressionBombError as error:
        raise BadInputError(
            f"the photo is too large: the limit is {MAX_PIXELS / 1e6:.0f} megapixels"
        ) from error


def _read_jpeg(stream: IO[bytes], image: Image.Image) -> Photo:
    """`image` is `stream`, opened. Previews and gain maps after the first image are ignored."""
    file_size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    data = stream.read(min(file_size, _MAX_JPEG_BYTES))
    recorded_at = _read_capture_time(image)
    if jpeg.is_motion_jpeg(data):
        damage = "only the first frame of this Motion JPEG video was read"
        return Photo(to_display_image(image), recorded_at, "JPEG", damage, is_video_frame=True)
    if len(data) < file_size or jpeg.has_end_marker(data):
        return Photo(to_display_image(image), recorded_at, "JPEG")
    decoded_fraction = jpeg.measure_decoded_fraction(data)
    if decoded_fraction < _MIN_DECODED_FRACTION:
        raise BadInputError("the photo is damaged: it is cut off, and over half of it is missing")
    damage = "" if decoded_fraction == 1 else "cut off: the end of the image data is missing"
    with Image.open(io.BytesIO(data + jpeg.END_OF_IMAGE), formats=["JPEG"]) as terminated:
        return Photo(to_display_image(terminated), recorded_at, "JPEG", damage)


@translate_decoder_errors("photo")
def to_display_image(image: Image.Image) -> RgbImage:
    """Return `image` upright, in 8-bit sRGB, with HDR tone-mapped and transparency composited on white."""
    transfer = _read_transfer_curve(image)
    image.load()  # the TIFF reader applies the orientation here, and removes its tag
    profile = image.info.get("icc_profile")
    if (transposition := _read_transposition(image)) is not None:
        image = image.transpose(transposition)
    if transfer in (PQ, HLG):
        tone_mapped = Image.fromarray(tone_map_hdr(np.asarray(image.convert("RGB")), transfer))
        if image.has_transparency_data:
            tone_mapped.putalpha(image.convert("RGBA").getchannel("A"))
        image = tone_mapped
        profile = None
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(_convert_to_srgb(image, profile).convert("RGB"))


def _read_transposition(image: Image.Image) -> Image.Transpose | None:
    with suppress(Exception):  # viewers ignore EXIF data that they cannot parse
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        if isinstance(orientation, bytes):
            orientation = orientation[0]
        return _TRANSPOSITIONS.get(int(orientation))
    return None


def _read_transfer_curve(image: Image.Image) -> int:
    """Return the ITU-T H.273 transfer characteristics of a HEIF or AVIF image, or 0 if there are none."""
    if nclx_profile := image.info.get("nclx_profile"):
        return int(nclx_profile["transfer_characteristics"])
    stream = getattr(image, "fp", None)
    if image.format != "AVIF" or stream is None:
        return 0
    # Pillow does not report it for AVIF. FFmpeg does, but decodes the image to do so.
    stream.seek(0)
    stated_curves = {int.from_bytes(code) for code in _AVIF_TRANSFER.findall(stream.read(_AVIF_HEADER_BYTES))}
    if stated_curves and stated_curves.isdisjoint({PQ, HLG}):
        return 0
    stream.seek(0)
    with suppress(av.FFmpegError, IndexError), av.open(stream, "r", "mov") as container:
        return container.streams.video[0].codec_context.color_trc
    return 0


def _convert_to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Convert `image` from its ICC `profile` to sRGB. Like a viewer, ignore a profile that is unusable."""
    if not profile:
        return image
    with suppress(OSError, TypeError, ValueError, ImageCms.PyCMSError):
        source_profile = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "sRGB" not in ImageCms.getProfileDescription(source_profile):
            srgb_profile = ImageCms.createProfile("sRGB")
            return ImageCms.profileToProfile(image, source_profile, srgb_profile, outputMode="RGB") or image
    return image


def _read_capture_time(image: Image.Image) -> datetime | None:
    """Return the EXIF capture time: aware if it has a valid OffsetTimeOriginal, and otherwise naive."""
    with suppress(Exception):  # viewers ignore EXIF data that they cannot parse
        exif = image.getexif().get_ifd(ExifTags.IFD.Exif)
        taken = _decode_text_tag(exif.get(ExifTags.Base.DateTimeOriginal, "")).replace(":", "-", 2)
        zone = _decode_text_tag(exif.get(ExifTags.Base.OffsetTimeOriginal, ""))
        return datetime.fromisoformat(taken + zone if _UTC_OFFSET.fullmatch(zone) else taken)
    return None


def _decode_text_tag(value: object) -> str:
    text = value.decode("ascii", "replace") if isinstance(value, bytes) else str(value)
    return text.strip("\0 ")
