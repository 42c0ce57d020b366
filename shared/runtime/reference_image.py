"""The input of the known-answer checks: the public-domain portrait of an astronaut in scikit-image."""

from importlib.metadata import distribution

import numpy as np
from PIL import Image

from passerby.shared.geometry import Array
from passerby.shared.images import RgbImage

PERSON_BOX: Array = np.array([20.0, 15.0, 365.0, 512.0])
"""The person in the 512 x 512 reference image, as xyxy in pixels."""


def load_reference_image() -> RgbImage:
    # Importing skimage.data would add to the start-up time of every command.
    with Image.open(str(distribution("scikit-image").locate_file("skimage/data/astronaut.png"))) as image:
        return np.asarray(image)
