"""The transformations that a player applies to a decoded frame: orientation and HDR tone mapping."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import av
import cv2
import numpy as np

from passerby.shared.geometry import Array, Size
from passerby.shared.images import RgbImage

PQ, HLG = 16, 18
"""FFmpeg's numbers for the two HDR transfer curves."""
_FROM_BT2020 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
_KNEE = 0.75
"""The light, as a fraction of reference white, above which highlights are compressed."""
_MAX_LIGHT = 4
_TABLE_STEPS = 16_384
_REFERENCE_WHITE_NITS = 203


@dataclass(frozen=True)
class Orientation:
    """The rotation and mirroring between a stored frame and its displayed form."""

    matrix: tuple[int, ...] | None = None
    """FFmpeg's display matrix. It shows (x, y) at (m0 x + m3 y, m1 x + m4 y)."""

    @classmethod
    def from_frame(cls, frame: av.VideoFrame) -> Self:
        data = frame.side_data.get("DISPLAYMATRIX")
        return cls(None if data is None else tuple(np.frombuffer(bytes(data), np.int32).tolist()))

    @property
    def _swaps_axes(self) -> bool:
        return bool(self.matrix and abs(self.matrix[1]) > abs(self.matrix[0]))

    @property
    def _flip_slices(self) -> tuple[slice, slice]:
        """The row and column slices that mirror the image."""
        m = self.matrix or (1, 0, 0, 0, 1)
        x_sign, y_sign = (m[3], m[1]) if self._swaps_axes else (m[0], m[4])
        return slice(None, None, -1 if y_sign < 0 else 1), slice(None, None, -1 if x_sign < 0 else 1)

    def get_display_size(self, size: Size) -> Size:
        return size[::-1] if self._swaps_axes else size

    def to_display(self, stored: RgbImage) -> RgbImage:
        return np.ascontiguousarray(
            (stored.swapaxes(0, 1) if self._swaps_axes else stored)[self._flip_slices]
        )

    def to_stored(self, upright: RgbImage) -> RgbImage:
        flipped = upright[self._flip_slices]
        return np.ascontiguousarray(flipped.swapaxes(0, 1) if self._swaps_axes else flipped)


def tone_map_hdr(image: RgbImage, curve: int) -> RgbImage:
    """Convert a BT.2020 `image` with the transfer `curve`, PQ or HLG, to standard range.

    Reference white becomes nearly white, and brighter light is compressed into the remaining levels.
    """
    linear_light = cv2.LUT(image, _build_light_table(curve))
    table_indices = cv2.transform(linear_light, _FROM_BT2020 * (_TABLE_STEPS / _MAX_LIGHT))
    return _build_level_table()[table_indices.clip(0, _TABLE_STEPS).astype(np.uint16)]


@cache
def _build_light_table(curve: int) -> Array:
    """Return each 8-bit level's light as a fraction of reference white, by ITU-R BT.2100 and BT.2408."""
    signal = np.linspace(0, 1, 256, dtype=np.float32)
    if curve == PQ:
        root = signal ** (1 / 78.84375)
        ratio = (root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)
        return 10_000 / _REFERENCE_WHITE_NITS * ratio ** (1 / 0.1593017578125)
    highlights = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene_light = np.where(signal <= 0.5, signal**2 / 3, highlights)
    return 1000 / _REFERENCE_WHITE_NITS * scene_light**1.2


@cache
def _build_level_table() -> Array:
    """Return the uint8 output level for each step of linear light from 0 to `_MAX_LIGHT`."""
    light = np.linspace(0, _MAX_LIGHT, _TABLE_STEPS + 1)
    compressed = np.where(light < _KNEE, light, _KNEE + (1 - _KNEE) * np.tanh((light - _KNEE) / (1 - _KNEE)))
    return (255 * compressed ** (1 / 2.4)).round().astype(np.uint8)
