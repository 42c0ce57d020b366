"""The behavior that a server adds to `RetrievalService`."""

from collections.abc import Sequence
from pathlib import Path

from passerby.services.gateway.concurrency import ConcurrencyLimiter
from passerby.services.gateway.settings import ServedSettings
from passerby.services.indexing.embedders import StoreEmbedders
from passerby.services.indexing.extractor import ExtractorBackend
from passerby.services.retrieval.content_matching import resolve_source_name
from passerby.services.retrieval.requests import SearchQuery
from passerby.services.retrieval.service import RetrievalService
from passerby.services.storage.confirmation import ErasureOptions
from passerby.services.storage.store import Store
from passerby.shared.media.files import PathValidator
from passerby.shared.records import Hit, Source


class ServedRetrieval(RetrievalService):
    """A `RetrievalService` that limits concurrent searches and matches the server's own files."""

    def __init__(
        self,
        store: Store,
        settings: ServedSettings,
        embedders: StoreEmbedders,
        extractor: ExtractorBackend,
        path_validator: PathValidator,
    ) -> None:
        super().__init__(store, settings, embedders, extractor)
        self._search_limiter = ConcurrencyLimiter(settings.serve.most_searches, "searches")
        self._path_validator = path_validator

    def search_sightings(self, query: SearchQuery, user: str) -> list[Hit]:
        # The gateway frees its own slot at the deadline, while the search continues here.
        with self._search_limiter.acquire_slot():
            return super().search_sightings(query, user)

    def forget_sources(
        self, names: Sequence[str], user: str, purpose: str, options: ErasureOptions
    ) -> list[Source]:
        """Also match the files under the server's roots by content, since a client may not see them."""
        resolved_names = []
        for name in names:
            is_outside_roots = bool(self._path_validator(Path(name)))
            if is_outside_roots:
                resolved_names.append(name)
            else:
                resolved_names += resolve_source_name(name, self, self._path_validator)
        return super().forget_sources(resolved_names, user, purpose, options)
