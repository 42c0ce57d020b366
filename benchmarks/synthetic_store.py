"""Creates a large store of synthetic sightings, whose vectors are noisy mixtures of real embeddings."""

import hashlib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks import data
from passerby.services.embedding import color_layout
from passerby.services.embedding.siglip import Siglip
from passerby.services.storage.catalogue import derive_source_id
from passerby.services.storage.store import Store
from passerby.shared.geometry import Vectors
from passerby.shared.images import resize_image, to_jpeg
from passerby.shared.media.photo import read_photo
from passerby.shared.metrics import normalize_vectors
from passerby.shared.runtime import model_cache

_CAMERA_COUNT = 20
_LABELS = ("car", "car", "car", "truck", "bicycle", "suitcase", "dog", "backpack")
START_TIMESTAMP = 1_700_000_000
_BATCH_SIZE = 500


def generate_vectors(count: int, random: np.random.Generator) -> Vectors:
    """Return `count` unit vectors, each a noisy mixture of the embeddings of three object photos."""
    embedder = Siglip("auto")
    photos = sorted(data.get_open_data_path("objects").glob("*/*.jpg"))

    def write_embeddings(directory: Path) -> None:
        images = [resize_image(read_photo(photo).image, (80, 80)) for photo in photos]
        np.save(directory / "pool.npy", embedder.embed_images(images))

    pool = np.load(
        model_cache.get_or_build("benchmark", (embedder.name, photos), write_embeddings) / "pool.npy"
    )
    weights = random.dirichlet([0.5] * 3, count).astype(np.float32)
    mixtures = np.einsum("nk,nkd->nd", weights, pool[random.integers(len(pool), size=(count, 3))])
    return normalize_vectors(mixtures + 0.02 * random.standard_normal(mixtures.shape, np.float32))


def _generate_source_vectors(
    sighting_count: int, views_per_sighting: int, sightings_per_source: int
) -> Iterator[Vectors]:
    """Yield the view vectors of each source. The views of one sighting differ only by noise."""
    random = np.random.default_rng(0)
    for _ in range(sighting_count // _BATCH_SIZE):
        vectors = generate_vectors(_BATCH_SIZE, random).repeat(views_per_sighting, 0)
        noisy_vectors = normalize_vectors(vectors + 0.01 * random.standard_normal(vectors.shape, np.float32))
        yield from np.split(noisy_vectors, _BATCH_SIZE // sightings_per_source)


def populate_store(
    directory: Path,
    sighting_count: int,
    views_per_sighting: int = 1,
    thumbnail_side: int = 96,
    sightings_per_source: int = _BATCH_SIZE,
) -> None:
    """Create a store in `directory`. Each source is one hour from one camera, and all share a thumbnail.

    The views have no patch codes, which a search reads as zeros.
    """
    photo = read_photo(data.get_open_data_path("objects/rc_car/00.jpg"))
    thumbnail = resize_image(photo.image, (thumbnail_side, thumbnail_side))
    jpeg = to_jpeg(thumbnail)
    colors = color_layout.compute_color_layout(thumbnail).tobytes()
    with closing(Store(directory, create=True)) as store, store.acquire_writer_lock():
        store.require_embedder(Siglip("auto"))
        execute_many = store.database._connection.executemany
        store.database.fetch_rows("PRAGMA synchronous = OFF")
        sources = _generate_source_vectors(sighting_count, views_per_sighting, sightings_per_source)
        for source_index, vectors in enumerate(sources):
            sha256 = hashlib.sha256(source_index.to_bytes(4)).hexdigest()
            source_id = derive_source_id(sha256)
            hour, camera_index = divmod(source_index, _CAMERA_COUNT)
            camera = f"cam{camera_index}"
            first_row = 1 + source_index * len(vectors)
            rows = range(first_row, first_row + len(vectors))
            sighting_records = [
                (f"{source_id}-{index}", source_id, _LABELS[index % len(_LABELS)], 7 * index, 7 * index + 5)
                for index in range(sightings_per_source)
            ]
            view_records = []
            for row in rows:
                sighting_index, view_index = divmod(row - first_row, views_per_sighting)
                sighting_id = f"{source_id}-{sighting_index}"
                view_records.append((row, f"{sighting_id}-{view_index}", sighting_id, colors))
            with store.database.begin_transaction():
                path = Path(f"/footage/{camera}/{source_index}.mp4")
                store.catalogue.begin_source(sha256, path, camera, "the fast profile", 1)
                store.database.fetch_rows(
                    "UPDATE sources SET recorded_at = ? WHERE id = ?",
                    [START_TIMESTAMP + 3600 * hour, source_id],
                )
                execute_many("INSERT INTO sightings VALUES (?, ?, ?, ?, ?, 'red', 1)", sighting_records)
                execute_many("INSERT INTO views VALUES (?, ?, ?, 1, 0, 0, 200, 200, ?)", view_records)
                execute_many("INSERT INTO thumbnails VALUES (?, ?)", ((row, jpeg) for row in rows))
                execute_many("INSERT INTO vectors VALUES (?, ?)", zip(rows, map(bytes, vectors), strict=True))
                store.catalogue.finish_source(source_id, 3600, 0, "")
        store.update_index()
