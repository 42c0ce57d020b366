"""The inputs on which the int8 image encoders are calibrated."""

from itertools import cycle

from passerby.shared.geometry import Array
from passerby.shared.images import resize_image
from passerby.shared.runtime import calibration

_INPUT_SIZE = (160, 160)
_RESOLUTIONS_PIXELS = (16, 32, 64, 160, 160)
"""Calibration crops are downscaled to these sides in turn, to cover both blurred and sharp views."""


def load_calibration_batches() -> list[Array]:
    """Return each calibration crop as a uint8 batch (1, 160, 160, 3), some of them blurred by downscaling."""
    batches = []
    for crop, side in zip(calibration.load_calibration_crops(), cycle(_RESOLUTIONS_PIXELS)):
        downscaled = resize_image(crop, (side, side))
        batches.append(resize_image(downscaled, _INPUT_SIZE)[None])
    return batches
