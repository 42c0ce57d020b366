"""The images on which int8 is calibrated. Users' footage must not affect a model that all stores share."""

import numpy as np
import skimage.data

from passerby.shared.images import RgbImage


def load_calibration_crops() -> list[RgbImage]:
    """Return 36 seeded random crops of the photos that scikit-image ships."""
    data = skimage.data
    photos = [data.astronaut(), data.coffee(), data.chelsea(), data.rocket(), data.stereo_motorcycle()[0]]
    photos.append(np.dstack([data.camera()] * 3))
    random = np.random.default_rng(0)
    crops = []
    for photo in photos * 6:
        height, width = (np.array(photo.shape[:2]) * random.uniform(0.4, 1)).astype(int)
        top, left = random.integers(photo.shape[0] - height + 1), random.integers(photo.shape[1] - width + 1)
        crops.append(photo[top : top + height, left : left + width])
    return crops
