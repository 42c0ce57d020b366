"""The two embedders of a store: the guard's, which is always SigLIP 2, and the one for search."""

from collections.abc import Callable, Sequence
from functools import cache

from passerby.services.embedding import clip, runs, siglip
from passerby.services.embedding.embedder import Embedder, ImageFeatures
from passerby.services.guard.privacy_guard import ClearedView
from passerby.services.storage.store import Store
from passerby.shared.config.settings import Settings
from passerby.shared.errors import UsageError
from passerby.shared.images import from_jpeg


def get_default_embedder_name(settings: Settings) -> str:
    """Return the embedder of a new store whose user names none."""
    return clip.MODEL if settings.profile == "paper" else siglip.MODEL


class StoreEmbedders:
    """Loads and caches the embedders of `store`. `requested_name` is the `embedder` setting, if any."""

    def __init__(self, store: Store, settings: Settings, load_embedder: Callable[[str], Embedder]) -> None:
        self._store = store
        self.requested_name = settings.embedder
        self._default_name = get_default_embedder_name(settings)
        self.load_embedder = cache(load_embedder)
        self.guard_embedder = self.load_embedder(siglip.MODEL)

    def get_search_embedder(self) -> Embedder:
        """Return the embedder for search. Raises `StoreError` if the stored vectors come from another."""
        embedder = self.load_embedder(self.requested_name or self._store.embedder_name or self._default_name)
        if not self._store.embedder_name and runs.read_card(embedder.name):
            raise UsageError(
                f"embedder={embedder.name!r} is a training run and has to be admitted first: "
                "index without it, and then run `passerby reembed`"
            )
        self._store.require_embedder(embedder)
        return embedder

    def extract_view_features(self, views: Sequence[ClearedView]) -> ImageFeatures:
        """Return the search features of `views`. If the embedders are the same, reuse the guard's."""
        embedder = self.get_search_embedder()
        if embedder.name == self.guard_embedder.name:
            return ImageFeatures.from_batches(view.features for view in views)
        return embedder.extract_features([from_jpeg(view.jpeg) for view in views])
