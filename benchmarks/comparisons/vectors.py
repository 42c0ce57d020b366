"""Top-10 vector search in a large store, for text and image queries, with and without filters."""

from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

import passerby
from benchmarks import synthetic_store
from benchmarks.measurement import measure_time
from passerby.services.embedding.siglip import Siglip
from passerby.services.embedding.zero_shot import read_phrase_lists
from passerby.services.retrieval.ranking import SHORTLIST_SIZE
from passerby.services.storage.catalogue import Filters
from passerby.services.storage.store import Store
from passerby.shared.geometry import Array

_QUERY_COUNT = 64
_RESULT_COUNT = 10
_SELECTIVE_FRACTION = 0.2
"""If a filter passes a smaller fraction of the rows, the NumPy baseline scores only those."""
_FILTERS = (
    Filters(),
    Filters(camera="cam3"),
    Filters(label="car"),
    Filters(after=datetime.fromtimestamp(synthetic_store.START_TIMESTAMP + 7200, UTC)),
)


def create_store(directory: str, view_count: int) -> None:
    """Create a store of `view_count` views in `directory`, and save text and image query vectors there."""
    with measure_time():
        synthetic_store.populate_store(
            Path(directory), view_count // 2, views_per_sighting=2, thumbnail_side=8
        )
    labels = read_phrase_lists("passerby.services.embedding", "nouns.toml")["things"][::4][
        : _QUERY_COUNT // 2
    ]
    text_queries = Siglip("auto").embed_texts([f"a red {label}" for label in labels])
    image_queries = synthetic_store.generate_vectors(_QUERY_COUNT // 2, np.random.default_rng(1))
    np.save(Path(directory, "queries.npy"), np.vstack([text_queries, image_queries]))


def _load_queries(directory: str) -> Iterator[tuple[Array, int]]:
    """Yield each query vector in `directory`, float32 (D,), with the index of its filter in `_FILTERS`."""
    for index, query in enumerate(np.load(Path(directory, "queries.npy"))):
        yield query, index % len(_FILTERS)


def scan_with_numpy(directory: str) -> None:
    """Time an exact scan with all vectors and filter masks in memory, and save its rows as ground truth."""
    joined_tables = (
        "views JOIN sightings ON sightings.id = sighting JOIN sources ON sources.id = source "
        "LEFT JOIN clocks USING (camera)"
    )
    with closing(Store(Path(directory), create=False)) as store:
        vectors = np.empty((store.database.fetch_value("SELECT max(row) FROM views") + 1, 512), np.float32)
        masks = np.zeros((len(_FILTERS), len(vectors)), bool)
        vectors[0] = 0
        for rows, batch in store.vectors.scan_vectors(Filters()):
            vectors[rows] = batch
        for mask, filters in zip(masks, _FILTERS, strict=True):
            condition, values = filters.to_sql()
            records = store.database.fetch_rows(f"SELECT row FROM {joined_tables} WHERE {condition}", values)
            mask[[record[0] for record in records]] = True
    selective_rows = [np.flatnonzero(mask) if mask.mean() < _SELECTIVE_FRACTION else None for mask in masks]
    answers = []
    for query, filter_index in _load_queries(directory):
        with measure_time(1 / _QUERY_COUNT):
            candidate_rows = selective_rows[filter_index]
            if candidate_rows is not None:
                scores = vectors[candidate_rows] @ query
                answers.append(candidate_rows[np.argpartition(scores, -_RESULT_COUNT)[-_RESULT_COUNT:]])
            else:
                scores = np.where(masks[filter_index], vectors @ query, -9)
                answers.append(np.argpartition(scores, -_RESULT_COUNT)[-_RESULT_COUNT:])
    np.save(Path(directory, "answers.npy"), answers)


def search_store(directory: str) -> str:
    """Time the store's shortlist and its exact rescoring. Return the recall against `scan_with_numpy`."""
    answers = np.load(Path(directory, "answers.npy"))
    recalls = []
    with closing(Store(Path(directory), create=False, exact_scan_below=0)) as store:
        for filters in _FILTERS:
            store.find_nearest_rows(np.ones((1, 512)), 1, filters)
        for (query, filter_index), expected_rows in zip(_load_queries(directory), answers, strict=True):
            with measure_time(1 / _QUERY_COUNT):
                rows = sorted(
                    set(store.find_nearest_rows(query[None], SHORTLIST_SIZE, _FILTERS[filter_index]))
                )
                scores = store.vectors.read_view_features(rows)[1].vectors @ query
                best_indices = np.argsort(scores)[-_RESULT_COUNT:]
            recalls.append(np.isin(expected_rows, np.array(rows)[best_indices]).mean())
    text_recall, image_recall = np.reshape(recalls, (2, -1)).mean(1)
    return f"recall@{_RESULT_COUNT} {text_recall:.3f} by text, {image_recall:.3f} by image"


def search_photo_store(directory: str, photo_count: int) -> None:
    """Time a complete text search, filtered by directory and time, in a new store of `photo_count` photos."""
    synthetic_store.populate_store(
        Path(directory), photo_count, views_per_sighting=6, thumbnail_side=8, sightings_per_source=1
    )
    after = datetime.fromtimestamp(synthetic_store.START_TIMESTAMP + 7200, UTC)
    with passerby.open(directory) as archive:
        archive.search(text="white van", source="/footage", after=after)  # Warm-up.
        for _ in range(20):
            with measure_time(1 / 20):
                archive.search(text="white van", source="/footage", after=after)
