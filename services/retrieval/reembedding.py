"""Changing a store's embedder: which one is chosen, and whether it must be validated first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from passerby.services.embedding import clip, runs, siglip
from passerby.services.indexing.color_backfill import add_missing_colors
from passerby.services.indexing.embedders import StoreEmbedders, get_default_embedder_name
from passerby.services.storage.store import Store
from passerby.shared.config.settings import Settings
from passerby.shared.errors import ModelError, Refused, UsageError
from passerby.shared.images import RgbImage, from_jpeg

EmbedderComparison = Callable[[Settings, str, str, Path, Sequence[RgbImage]], dict[str, object]]
"""The signature of the audit's `compare_embedders`, which raises `Refused` for a riskier embedder.

It is passed as an argument because this package may not import the audit.
"""

_COMPARISON_THUMBNAIL_COUNT = 100


@dataclass(frozen=True)
class Reembedding:
    """One request by `user` to embed the views of `store` again. `people` is a labelled dataset."""

    store: Store
    settings: Settings
    embedders: StoreEmbedders
    people: Path | None
    user: str
    compare_embedders: EmbedderComparison

    def reembed_views(self, embedder_name: str | None, report_progress: Callable[[float], None]) -> int:
        """Embed every view with `embedder_name`, and return the view count."""
        store = self.store
        candidate = self.embedders.load_embedder(
            embedder_name or self.embedders.requested_name or self._choose_embedder_name()
        )
        with store.acquire_writer_lock():
            if candidate.fingerprint != store.fingerprint:
                self._admit_embedder(candidate.name)
            add_missing_colors(store, self.embedders.guard_embedder)
            view_count = store.reembed_views(candidate, report_progress)
        self.embedders.requested_name = None
        return view_count

    def _choose_embedder_name(self) -> str:
        """Return the embedder that a user chose for the store, or else the default for its profile."""
        if self.store.embedder_name not in (None, clip.MODEL):
            return str(self.store.embedder_name)
        source_settings = map(self.settings.with_method, self.store.catalogue.list_methods())
        names = set(map(get_default_embedder_name, [self.settings, *source_settings]))
        return clip.MODEL if clip.MODEL in names else siglip.MODEL

    def _admit_embedder(self, candidate_name: str) -> None:
        """Validate the new embedder `candidate_name` if it needs that, and log the decision."""
        current_name = self.store.embedder_name
        if not current_name and not runs.read_card(candidate_name):
            return  # a new store accepts any published model
        # A trained embedder was chosen to lower the risk, so even the default must be compared with it.
        if candidate_name == siglip.MODEL and not runs.read_card(current_name or ""):
            self._log_decision({"embedder": candidate_name}, "admitted")
            return
        if not self.people:
            raise UsageError(
                f"embedder={candidate_name!r} must be tested on labelled people first: "
                "name a dataset with --people"
            )
        baseline_name = self._choose_baseline_name()
        log_fields: dict[str, object] = {"embedder": candidate_name, "compared_with": baseline_name}
        views = list(map(from_jpeg, self.store.catalogue.sample_thumbnails(_COMPARISON_THUMBNAIL_COUNT)))
        try:
            log_fields |= self.compare_embedders(
                self.settings, baseline_name, candidate_name, self.people, views
            )
        except Refused as refusal:
            self._log_decision(log_fields, f"refused: {refusal}")
            raise
        self._log_decision(log_fields, "admitted")

    def _choose_baseline_name(self) -> str:
        """Return the store's embedder, or the default if it has none, or lost or replaced weights."""
        name = self.store.embedder_name
        try:
            if name and self.embedders.load_embedder(name).fingerprint == self.store.fingerprint:
                return name
        except ModelError:
            pass
        return get_default_embedder_name(self.settings)

    def _log_decision(self, fields: dict[str, object], outcome: str) -> None:
        self.store.log.append_entry(self.user, "reembed", "", fields, outcome)
