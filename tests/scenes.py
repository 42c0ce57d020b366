"""Test footage composed from scikit-image's photos, and stubs for testing logic without models."""

import os
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from PIL import Image

from passerby.sample import FRAME_RATE, create_background, paste_image, write_video
from passerby.services.embedding.embedder import ImageFeatures
from passerby.services.guard import privacy_guard
from passerby.services.perception.detections import Detections
from passerby.services.storage.catalogue import derive_source_id
from passerby.shared import geometry
from passerby.shared.images import resize_image, to_jpeg

WOMAN = resize_image(skimage.data.astronaut()[:, 20:370], (178, 260))
CUP = resize_image(skimage.data.coffee()[:, 70:490], (126, 120))
CAT = resize_image(skimage.data.chelsea(), (180, 120))
MOTORCYCLE = resize_image(skimage.data.stereo_motorcycle()[0][60:470, 90:720], (252, 164))


def save_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path)
    return path


def write_test_video(path, seconds, *sprites):
    """Write a video of `sprites` on the sample's background, and return `path`.

    A sprite is an image and a function from the time to its (left, top), or to a false value when absent.
    """

    def generate_frames():
        background = create_background()
        for frame_index in range(round(seconds * FRAME_RATE)):
            scene = background
            for image, get_position in sprites:
                position = get_position(frame_index / FRAME_RATE)
                if position:
                    scene = paste_image(scene, image, *map(round, position))
            yield scene

    write_video(path, generate_frames())
    return path


def get_recording_path(name):
    """Return the path of `name` under $PASSERBY_DATA, or skip the test if that is not set."""
    if "PASSERBY_DATA" not in os.environ:
        pytest.skip("PASSERBY_DATA is not set")
    return Path(os.environ["PASSERBY_DATA"]) / name


def build_detections(*rows):
    """Return the `Detections` for `rows` of (label, score, box)."""
    labels = np.array([row[0] for row in rows], str)
    scores = np.array([row[1] for row in rows], float)
    is_person = labels == "person"
    boxes = geometry.to_boxes([row[2] for row in rows])
    return Detections(
        boxes,
        np.where(is_person, "dog", labels),
        scores * ~is_person,
        scores * is_person,
        ~is_person * np.digitize(scores, (0.4, 0.7, 0.97)),
    )


def create_color_block(channel, width, height):
    """Return a textured block of pure red (0), green (1) or blue (2)."""
    image = np.zeros((height, width, 3), np.uint8)
    texture = np.random.default_rng(channel).integers(160, 256, (height // 8, width // 8), np.uint8)
    image[..., channel] = resize_image(texture, (width, height))
    return image


class BlockDetector:
    """A stub detector of `create_color_block` images. `labels` maps a color channel to its label."""

    def __init__(self, labels):
        self.labels = labels
        self.call_count = 0

    def detect(self, images):
        self.call_count += len(images)
        return [self._detect_blocks(image.astype(int)) for image in images]

    def _detect_blocks(self, image):
        """Return one detection around the pixels of each labelled color in `image`."""
        rows = []
        for channel, label in self.labels.items():
            ys, xs = np.nonzero(2 * image[..., channel] - image.sum(2) > 90)
            if len(xs) > 20:
                rows.append((label, 0.99, [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]))
        return build_detections(*rows)


def populate_store(store, name, count, finish=True):
    """Add the synthetic source `name` to `store`, with `count` red and blue cars of one view each.

    Return their vectors and their common thumbnail. Unless `finish`, the source is left incomplete.
    """
    random = np.random.default_rng(list(name.encode()))
    vectors = random.normal(size=(count, 32)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    jpeg = to_jpeg(random.integers(0, 256, (16, 16, 3), np.uint8))
    features = ImageFeatures.from_vectors(vectors)
    sightings = []
    for index, view_features in enumerate(features.split_rows()):
        view = privacy_guard.ClearedView(0, (0, 0, 9, 9), jpeg, view_features, privacy_guard._SEAL)
        sightings.append(privacy_guard.ClearedSighting("car", 0, 1, [view], "blue" if index % 2 else "red"))
    store.catalogue.begin_source(name, Path(f"/footage/{name}.mp4"), f"camera-{name}", "fast", 1)
    store.catalogue.add_sightings(derive_source_id(name), sightings, features)
    if finish:
        store.catalogue.finish_source(derive_source_id(name), 1, 0, "")
    return vectors, jpeg
