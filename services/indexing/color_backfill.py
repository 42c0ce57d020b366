"""Classifies the color of sightings that were stored in a format without colors."""

from passerby.services.embedding.color_naming import ColorClassifier
from passerby.services.embedding.embedder import Embedder
from passerby.services.storage.store import Store
from passerby.shared.errors import BadInputError
from passerby.shared.images import RgbImage, from_jpeg
from passerby.shared.records import Sighting

_BATCH_SIZE = 256


def add_missing_colors(store: Store, embedder: Embedder) -> None:
    """Record the color of each sighting that lacks one, from its largest view. Requires the writer lock.

    `embedder` must be the guard's. The vector index is then rebuilt, because FAISS shards hold the colors.
    """
    if not store.catalogue.list_sightings_without_color(1):
        return
    classifier = ColorClassifier(embedder)
    while sightings := store.catalogue.list_sightings_without_color(_BATCH_SIZE):
        for sighting in sightings:
            images = _read_largest_view(store, sighting)
            color = classifier.predict_color(images, embedder.embed_images(images)) if images else None
            store.catalogue.set_color(sighting.id, color)
    store.rebuild_index()


def _read_largest_view(store: Store, sighting: Sighting) -> list[RgbImage]:
    """Return the largest thumbnail of `sighting` as a list of one, or an empty list if it is damaged."""
    jpegs = store.catalogue.get_thumbnails([view.id for view in sighting.views])
    try:
        return [from_jpeg(max(jpegs.values(), key=len, default=b""))]
    except BadInputError:
        return []
