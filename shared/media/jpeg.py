"""The structure of JPEG data: where an image ends, what follows it, and how much of a cut-off one is left."""

import io
import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image

START_OF_IMAGE = b"\xff\xd8\xff"
END_OF_IMAGE = b"\xff\xd9"

_END_MARKER = 0xD9
_SCAN_MARKER = 0xDA
_RESTART_INTERVAL_MARKER = 0xDD
_PROGRESSIVE_FRAME_MARKER = 0xC2
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
"""Stuffed bytes, fill bytes and restart markers do not match."""
_ATTACHMENT_SIGNATURE = re.compile(rb"^MPF\0|hdrgm:|HDRGainMap|Container:Directory|MotionPhoto|MicroVideo")
"""Metadata of a photo that has further images or a video appended."""
_SAMSUNG_TRAILER = b"SEFT"
_MAX_FRAME_SEPARATOR_BYTES = 4096
"""Between the frames of Motion JPEG there may be padding or the headers of an HTTP multipart stream."""
_FILLER = bytes(range(1, 255)) * 4
_MISSING_LEVEL = 128
"""libjpeg fills blocks that have no data with this grey."""


@dataclass(frozen=True)
class _Segment:
    marker: int
    content: bytes
    end: int


def has_end_marker(data: bytes) -> bool:
    return any(segment.marker == _END_MARKER for segment in _parse_segments(data))


def is_motion_jpeg(data: bytes) -> bool:
    """Whether the first image in `data` is followed by another of its size that is not its attachment."""
    if not data.startswith(START_OF_IMAGE) or data.endswith(_SAMSUNG_TRAILER):
        return False
    segments = list(_parse_segments(data))
    if not segments or segments[-1].marker != _END_MARKER:
        return False
    end = segments[-1].end
    next_start = data.find(START_OF_IMAGE, end, end + _MAX_FRAME_SEPARATOR_BYTES)
    if next_start < 0 or any(_ATTACHMENT_SIGNATURE.search(segment.content) for segment in segments):
        return False
    return _get_dimensions(data, 0) == _get_dimensions(data, next_start)


def measure_decoded_fraction(data: bytes) -> float:
    """Return the fraction of an image that `data`, which has no end marker, holds. 1 means that it is whole.

    Rows that depend on the bytes after `data` are missing, so it is decoded with two different endings.
    """
    terminated = _decode_grey(data + END_OF_IMAGE)
    filled = _decode_grey(data + _FILLER + END_OF_IMAGE)
    is_row_missing = (terminated != filled).any(axis=1)
    segments = list(_parse_segments(data))
    markers = {segment.marker for segment in segments}
    if _RESTART_INTERVAL_MARKER in markers and not is_row_missing.any():
        # At the end of a restart interval, the decoder skips the filler in search of a marker.
        is_grey = terminated[:, -1] == _MISSING_LEVEL
        is_row_missing = np.logical_and.accumulate(is_grey[::-1])[::-1]
    row_fraction = is_row_missing.argmax() / len(is_row_missing) if is_row_missing.any() else 1.0
    scans = [segment.content for segment in segments if segment.marker == _SCAN_MARKER]
    if _PROGRESSIVE_FRAME_MARKER not in markers:
        return float(row_fraction)
    if row_fraction == 1 and _has_all_coefficients(scans):
        return 1.0
    # The first scan of a progressive image shows every row, and the others add detail.
    return 0.5 if len(scans) > 1 else float(row_fraction) / 2


def _parse_segments(data: bytes, start: int = 0) -> Iterator[_Segment]:
    """Yield the segments of the image at offset `start`, up to its end marker. Thumbnails are skipped."""
    position = start
    while match := _MARKER.search(data, position):
        marker = match.group()[1]
        position = match.end()
        if marker == _END_MARKER:
            yield _Segment(marker, b"", position)
            return
        end = position + int.from_bytes(data[position : position + 2])
        yield _Segment(marker, data[position + 2 : end], end)
        position = end


def _get_dimensions(data: bytes, start: int) -> bytes | None:
    """Return the encoded height, width and component count of the image at offset `start`."""
    headers = (segment for segment in _parse_segments(data, start) if segment.marker in _FRAME_MARKERS)
    return next((header.content[1:6] for header in headers), None)


def _has_all_coefficients(scan_headers: list[bytes]) -> bool:
    """Whether progressive scans gave the last bit of all 64 coefficients of each component."""
    finished: defaultdict[int, set[int]] = defaultdict(set)
    for header in scan_headers:
        first, last, approximation = struct.unpack("BBB", header[-3:])
        has_last_bit = approximation & 0xF == 0
        for component in header[1:-3:2]:
            finished[component].update(range(first, last + 1) if has_last_bit else ())
    return all(len(coefficients) == 64 for coefficients in finished.values())


def _decode_grey(data: bytes) -> np.ndarray:
    with Image.open(io.BytesIO(data), formats=["JPEG"]) as image:
        return np.asarray(image.convert("L"))
