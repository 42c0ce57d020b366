"""Runs searches on a temporary store through the product's guard and ranking, embedding each query once."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import data
from passerby.services.embedding.trained import load_embedder
from passerby.services.indexing.embedders import StoreEmbedders
from passerby.services.indexing.extractor import Extractor
from passerby.services.retrieval import ranking
from passerby.services.retrieval.query_embedding import QueryEmbedder
from passerby.services.retrieval.requests import SearchQuery
from passerby.services.retrieval.scoring.protocol import Scorer, Shortlist
from passerby.services.storage.catalogue import Filters
from passerby.services.storage.store import Store
from passerby.shared.config.settings import Settings
from passerby.shared.errors import Refused
from passerby.shared.media.query_image import read_query_image
from passerby.shared.records import Hit

_HIT_LIMIT = 100


@dataclass(frozen=True)
class Gallery:
    """A store of photos. `lost_photos` stored nothing."""

    store: Store
    query_embedder: QueryEmbedder
    lost_photos: list[Path]

    def embed_query(self, query: Path | str) -> Scorer | None:
        """Return the scorer for a photo or a text, or None if the guard refuses it."""
        try:
            if isinstance(query, str):
                return self.query_embedder.create_text_scorer(query)
            return self.query_embedder.create_scorer(SearchQuery([read_query_image(query, None, None)]))
        except Refused:
            return None

    def rank_photos(self, scorer: Scorer | None, excluded: Sequence[Path] = ()) -> dict[Path, Hit]:
        """Return the best hit of each photo, best first, as if the store lacked the photos `excluded`."""
        if scorer is None:
            return {}
        hits: dict[Path, Hit] = {}
        for hit in ranking.rank_sightings(self.store, scorer, self.build_filters(excluded), _HIT_LIMIT):
            hits.setdefault(Path(hit.sighting.source), hit)
        return hits

    def fetch_shortlist(self, scorer: Scorer, excluded: Sequence[Path] = ()) -> tuple[list[Path], Shortlist]:
        """Return the shortlist for `scorer` without the photos `excluded`, and the photo of each view."""
        owners, shortlist = ranking.fetch_shortlist(
            self.store, scorer.vectors, self.build_filters(excluded), 1, None
        )
        sightings = self.store.catalogue.get_sightings([owner.sighting for owner in owners])
        photos_by_sighting = {sighting.id: Path(sighting.source) for sighting in sightings}
        return [photos_by_sighting[owner.sighting] for owner in owners], shortlist

    def build_filters(self, excluded: Sequence[Path]) -> Filters:
        sources = self.store.catalogue.list_sources()
        source_ids = tuple(source.id for source in sources if Path(source.path) not in excluded)
        return Filters(source=source_ids[0], source_ids=source_ids)


@contextmanager
def open_gallery(photos: Sequence[Path], embedder: str | None = None) -> Iterator[Gallery]:
    """Index `photos` into a temporary store with `embedder`, and yield it."""
    with data.open_scratch_store(embedder=embedder) as (archive, directory):
        outcomes = data.index_all(archive, photos)
        lost_photos = [Path(outcome.path) for outcome in outcomes if not outcome.sightings]
        settings = Settings()
        with closing(Store(directory / "store", create=False)) as store:
            embedders = StoreEmbedders(store, settings, lambda name: load_embedder(name, settings.device))
            extractor = Extractor(settings, embedders.guard_embedder)
            yield Gallery(store, QueryEmbedder(embedders, extractor, store.vectors), lost_photos)


def compute_average_precision(is_relevant: Sequence[bool], relevant_count: int) -> float:
    """Return the average precision of a ranking. Relevant items that it lacks count as missed."""
    flags = np.array(is_relevant, bool)
    precisions = np.cumsum(flags) / np.arange(1, len(flags) + 1)
    return float(precisions[flags].sum() / relevant_count)
