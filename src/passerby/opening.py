"""Opening a store by its path: in this process, or through the server that is serving it."""

import logging
import os
from pathlib import Path
from typing import Any

from passerby.archive import Archive
from passerby.services.embedding.trained import load_embedder
from passerby.services.gateway import server_discovery
from passerby.services.indexing.embedders import StoreEmbedders
from passerby.services.indexing.extractor import Extractor
from passerby.services.retrieval.service import ArchiveSession, RetrievalService
from passerby.services.storage.directory import CATALOGUE_NAME, validate_store_directory
from passerby.services.storage.store import Store
from passerby.shared.config.settings import Settings
from passerby.shared.errors import UsageError
from passerby.shared.media.files import PathLike, expand_path

log = logging.getLogger(__name__)


def open_archive(
    store: PathLike, create: bool | None, config: PathLike | None, overrides: dict[str, Any]
) -> Archive:
    """Return the `Archive` of `store`. `passerby.open` documents the arguments."""
    directory = resolve_store_path(store)
    settings = Settings.from_file(config, **overrides)

    def open_retrieval(may_create: bool) -> ArchiveSession:
        if server := server_discovery.find_server(directory):
            return _connect_to_server(directory, server, overrides)
        return _open_in_process(directory, may_create if create is None else create, settings)

    defer_creation = create is None and not validate_store_directory(directory, create=True)
    return Archive(open_retrieval, lazy=defer_creation)


def resolve_store_path(store: PathLike) -> Path:
    """Return the absolute path of a store, with "~" expanded."""
    directory = Path(expand_path(store, "store")).absolute()
    literal = Path(store).absolute()
    # A store that was created under a directory named "~" must not be replaced by an empty one.
    if _has_catalogue(literal) and not _has_catalogue(directory):
        log.warning("warning: using the store in %s: move it to %s", literal, directory)
        return literal
    return directory


def _has_catalogue(directory: Path) -> bool:
    return os.path.exists(directory / CATALOGUE_NAME)  # noqa: PTH110 (Path.exists can raise)


def _connect_to_server(directory: Path, server: tuple[str, str], overrides: dict[str, Any]) -> ArchiveSession:
    """Return a client of `server`, an (address, token) pair. A setting in `overrides` is an error."""
    from passerby.client import Client

    overridden_keys = [key for key, value in overrides.items() if value is not None]
    if overridden_keys:
        raise UsageError(
            f"{directory} is being served, with the server's settings: leave out {', '.join(overridden_keys)}"
        )
    return Client(*server)


def _open_in_process(directory: Path, create: bool, settings: Settings) -> RetrievalService:
    """Open the store in `directory`, and erase the sources that are past its retention period."""
    store = Store.from_settings(directory, settings, create=create)
    embedders = StoreEmbedders(store, settings, lambda name: load_embedder(name, settings.device))
    retrieval = RetrievalService(store, settings, embedders, Extractor(settings, embedders.guard_embedder))
    retrieval.enforce_retention_if_due()
    return retrieval
