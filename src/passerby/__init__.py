"""Find objects in footage, never people."""

import os
from typing import TYPE_CHECKING, Any

from passerby.shared.errors import (
    BadInputError,
    ConfirmationRequiredError,
    GuardError,
    ModelError,
    NotFoundError,
    PasserbyError,
    Refused,
    ServiceError,
    StoreError,
    TrainingError,
    UsageError,
)
from passerby.shared.records import Hit, LogEntry, Outcome, Progress, Sighting, Source, View
from passerby.shared.version import VERSION

if TYPE_CHECKING:
    from passerby.archive import Archive

__version__ = VERSION

__all__ = [
    "BadInputError",
    "ConfirmationRequiredError",
    "GuardError",
    "Hit",
    "LogEntry",
    "ModelError",
    "NotFoundError",
    "Outcome",
    "PasserbyError",
    "Progress",
    "Refused",
    "ServiceError",
    "Sighting",
    "Source",
    "StoreError",
    "TrainingError",
    "UsageError",
    "View",
    "connect",
    "open",
]


def open(
    store: str | os.PathLike[str],
    *,
    create: bool | None = None,
    config: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> "Archive":
    """Open a store. `settings` override those in the TOML file `config`.

    A store that does not exist is created by the first `index`, `set_retention` or `reembed`. Until then,
    every other method raises `StoreError`. `create=True` creates it at once, and `create=False` never.
    """
    from passerby.opening import open_archive

    return open_archive(store, create, config, settings)


def connect(
    address: str, *, token: str | None = None, ca: str | os.PathLike[str] | None = None, timeout: float = 120
) -> "Archive":
    """Connect to a running `passerby serve` at `address`, which is HOST:PORT.

    `token` defaults to $PASSERBY_TOKEN. Any host other than loopback is reached over TLS. `ca`, or
    $PASSERBY_CA, names a certificate to trust instead of the default authorities. `timeout` is the deadline
    of each call in seconds.
    """
    from passerby.archive import Archive
    from passerby.client import Client

    client = Client(address, token, ca, timeout)
    return Archive(lambda create: client)
