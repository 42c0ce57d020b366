"""Fills a store with views of other vehicles, to show whether strong hits hold as the store grows.

A fifth are lookalikes: the tuning half of the two-camera set, cropped, mirrored and recolored at random.
The rest are what moves in the Highway clips.
"""

from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np

from benchmarks import data, vehicle_labels
from passerby.services.embedding.embedder import ImageFeatures
from passerby.services.embedding.siglip import Siglip
from passerby.services.guard import privacy_guard
from passerby.services.guard.cropping import THUMBNAIL_SIDE_PIXELS
from passerby.services.storage.catalogue import derive_source_id
from passerby.services.storage.store import Store
from passerby.shared.images import RgbImage, from_jpeg, get_image_size, shrink_to_fit, to_jpeg
from passerby.shared.media.photo import read_photo
from passerby.shared.media.video import Video
from passerby.shared.runtime import model_cache

_LOOKALIKE_FRACTION = 0.2
_TRAFFIC_SIDES_PIXELS = (16, 80)


def add_further_views(store: Store, view_count: int) -> None:
    """Add `view_count` sources of one view each to `store`, whose embedder must be SigLIP 2."""
    lookalike_count = round(_LOOKALIKE_FRACTION * view_count)
    images = [
        *islice(_generate_lookalikes(), lookalike_count),
        *islice(_generate_traffic_crops(), view_count - lookalike_count),
    ]
    if len(images) < view_count:
        raise SystemExit(f"the clips give only {len(images)} of {view_count} views")
    jpegs = list(map(to_jpeg, images))
    features = _extract_cached_features(jpegs)
    with store.database.begin_transaction():
        for index, view_features in enumerate(features.split_rows()):
            box = (0, 0, *get_image_size(images[index]))
            view = privacy_guard.ClearedView(0, box, jpegs[index], view_features, privacy_guard._SEAL)
            sighting = privacy_guard.ClearedSighting("car", 0, 0, [view])
            name = f"further-{index}"
            store.catalogue.begin_source(name, Path("/", name), "further", "the fast profile", 1)
            store.catalogue.add_sightings(derive_source_id(name), [sighting], view_features)
            store.catalogue.finish_source(derive_source_id(name), 0, 0, "")


def _extract_cached_features(jpegs: list[bytes]) -> ImageFeatures:
    embedder = Siglip("auto")

    def write_features(directory: Path) -> None:
        np.savez(directory / "features.npz", *embedder.extract_features(list(map(from_jpeg, jpegs))))

    key = (embedder.get_model_spec("image").definition.source_hash, list(map(len, jpegs)))
    with np.load(model_cache.get_or_build("benchmark", key, write_features) / "features.npz") as arrays:
        return ImageFeatures(*arrays.values())


def _generate_lookalikes() -> Iterator[RgbImage]:
    random = np.random.default_rng(0)
    paths = [path for camera in ("cam1", "cam2") for path in vehicle_labels.list_vehicle_crops(camera)[::2]]
    for image in cycle(shrink_to_fit(read_photo(path).image, THUMBNAIL_SIDE_PIXELS) for path in paths):
        height, width = image.shape[:2]
        left, top, right, bottom = (random.uniform(0, 0.08, 4) * [width, height, width, height]).astype(int)
        variant = image[top : height - bottom, left : width - right, random.permutation(3)]
        if random.random() < 0.5:
            variant = variant[:, ::-1]
        yield (255 * (variant / 255) ** random.uniform(0.7, 1.4)).astype(np.uint8)


def _generate_traffic_crops() -> Iterator[RgbImage]:
    min_side, max_side = _TRAFFIC_SIDES_PIXELS
    for path in data.list_highway_videos():
        subtractor = cv2.createBackgroundSubtractorMOG2(detectShadows=False)
        with Video(path) as video:
            for frame in video.decode_frames():
                mask = cv2.medianBlur(subtractor.apply(frame.image), 5)
                for left, top, width, height, _ in cv2.connectedComponentsWithStats(mask)[2][1:]:
                    if min_side <= min(width, height) and max(width, height) <= max_side:
                        yield frame.image[top : top + height, left : left + width].copy()
