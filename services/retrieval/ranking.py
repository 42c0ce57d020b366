"""Ranking of sightings against a query. Each sighting gives at most one hit, which is strong or weak."""

import numpy as np

from passerby.services.retrieval.scoring.protocol import Scorer, Shortlist
from passerby.services.storage.catalogue import Filters
from passerby.services.storage.store import Store
from passerby.services.storage.vectors import ViewOwner
from passerby.shared.geometry import Vectors
from passerby.shared.records import Hit

SHORTLIST_SIZE = 400
"""The minimum number of views that are fetched from the vector index and scored exactly."""
_SHORTLIST_VIEWS_PER_HIT = 4
_SHORTLIST_GROWTH_FACTOR = 4


def rank_sightings(
    store: Store, scorer: Scorer, filters: Filters, limit: int, excluded_sighting_id: str | None = None
) -> list[Hit]:
    """Return up to `limit` hits that pass `filters`, best first, each with its sighting's best view."""
    owners, shortlist = fetch_shortlist(store, scorer.vectors, filters, limit, excluded_sighting_id)
    if not owners:
        return []
    scores = scorer.score_views(shortlist)
    best_view_indices: dict[str, int] = {}
    for index in np.argsort(-scores, kind="stable"):
        if len(best_view_indices) < limit:
            best_view_indices.setdefault(owners[index].sighting, index)
    sightings = {sighting.id: sighting for sighting in store.catalogue.get_sightings(list(best_view_indices))}
    hits = []
    for sighting_id, index in best_view_indices.items():
        # A transaction would block every other call, so there is none, and a source may be forgotten by now.
        if sighting_id not in sightings:
            continue
        sighting = sightings[sighting_id]
        score = round(float(scores[index]), 4)
        for view in sighting.views:
            if view.id == owners[index].view:
                hits.append(Hit(score, score >= scorer.strong_score, sighting, view))
    return hits


def fetch_shortlist(
    store: Store, vectors: Vectors, filters: Filters, limit: int, excluded_sighting_id: str | None
) -> tuple[list[ViewOwner], Shortlist]:
    """Return the views nearest to `vectors`: enough to span `limit` sightings, or all that pass `filters`."""
    view_count = max(SHORTLIST_SIZE, _SHORTLIST_VIEWS_PER_HIT * limit)
    while True:
        rows = store.find_nearest_rows(vectors, view_count, filters)
        all_owners, features = store.vectors.read_view_features(rows)
        kept_indices = np.flatnonzero([owner.sighting != excluded_sighting_id for owner in all_owners])
        owners = [all_owners[index] for index in kept_indices]
        sighting_ids, sighting_indices = np.unique([owner.sighting for owner in owners], return_inverse=True)
        if len(rows) < view_count or len(sighting_ids) >= limit:
            break
        view_count *= _SHORTLIST_GROWTH_FACTOR
    return owners, Shortlist(
        features.select_rows(kept_indices),
        sighting_indices,
        lambda indices: store.vectors.read_patch_codes([owners[index].view for index in indices]),
    )
