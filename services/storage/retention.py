"""Erasing sources by age, counted from the end of the recording, or from indexing if that is unknown."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

from passerby.services.storage.confirmation import ErasureOptions
from passerby.services.storage.erasure import IncompleteErasureError
from passerby.services.storage.store import Store
from passerby.shared.errors import BadInputError, BusyError, UsageError
from passerby.shared.records import Source

_ENFORCEMENT_INTERVAL_SECONDS = 3600
"""The time between enforcements while a store stays open."""
_DAY_SECONDS = 86_400

log = logging.getLogger(__name__)


class RetentionPolicy:
    """The retention period of `store`, and its enforcement."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._next_enforcement_time = 0.0

    def get_days(self) -> float:
        """Return the retention period in days, or 0 if sources are kept indefinitely."""
        return self._store.database.get_setting("retention_days") or 0

    def set_days(self, days: float, user: str, options: ErasureOptions) -> list[Source]:
        """Set the retention period to `days`, erase the sources that are older, and return them.

        With `options.dry_run`, only return them. A mass erasure needs the confirmation in `options`.
        """
        if not (math.isfinite(days) and days >= 0):
            raise UsageError(f"days={days:g} must be a positive number, or 0 for no retention period")
        if options.dry_run:
            return self._get_sources(self._find_expired_ids(days))
        with self._store.acquire_writer_lock():
            with self._store.database.begin_transaction():
                expired_ids = self._find_expired_ids(days)
                options.check_confirmation(expired_ids, self._store.catalogue.count_sources())
                self._store.database.set_setting("retention_days", days)
                self._store.log.append_entry(user, "retention", "", {"days": days}, "done")
            return self._erase_expired_sources(expired_ids)

    def enforce_if_due(self) -> None:
        """Erase the expired sources, unless this instance did so within the last enforcement interval.

        A busy store defers the erasure to the next call, and an incomplete erasure is logged, not raised.
        """
        if time.time() < self._next_enforcement_time:
            return
        with suppress(BusyError):  # another process is writing, so the next call tries again
            try:
                self._erase_expired_sources(self.find_expired_sources())
            except IncompleteErasureError as error:  # the sources are in no result, so a read may continue
                log.warning("warning: %s", error)
            self._next_enforcement_time = time.time() + _ENFORCEMENT_INTERVAL_SECONDS

    def is_certainly_expired(self, camera: str, recorded_at: datetime | None) -> bool:
        """Return whether a recording that starts at `recorded_at` is expired even if it lasts a whole day.

        This lets the indexer skip a file before it knows the duration. `camera`'s clock correction applies,
        and without `recorded_at` the result is False.
        """
        if not (self.get_days() and recorded_at):
            return False
        start_time = recorded_at.timestamp() + self._store.catalogue.get_clock_correction(camera)
        return start_time < time.time() - (self.get_days() + 1) * _DAY_SECONDS

    @contextmanager
    def guard_time_changes(self, source_id: str | None = None) -> Iterator[None]:
        """Run the block in a transaction, and roll back with `BadInputError` if it makes a source expire.

        A mistyped time must not erase anything. With `source_id`, only that source is tested.
        """
        with self._store.database.begin_transaction():
            previously_expired_ids = set(self.find_expired_sources(source_id))
            yield
            if set(self.find_expired_sources(source_id)) - previously_expired_ids:
                raise BadInputError(
                    f"that time would put footage past the retention period of {self.get_days():g} days"
                )

    def find_expired_sources(self, source_id: str | None = None) -> list[str]:
        """Return the ids of the sources past the retention period. With `source_id`, test only that one."""
        return self._find_expired_ids(self.get_days(), source_id)

    def _find_expired_ids(self, days: float, source_id: str | None = None) -> list[str]:
        """Return the ids of the sources older than `days`, or none if `days` is 0."""
        if not days:
            return []
        return self._store.catalogue.find_sources_older_than(time.time() - days * _DAY_SECONDS, source_id)

    def _get_sources(self, source_ids: list[str]) -> list[Source]:
        sources = []
        for source_id in source_ids:
            sources += self._store.catalogue.list_sources(source_id)
        return sources

    def _erase_expired_sources(self, source_ids: list[str]) -> list[Source]:
        """Erase and return the sources `source_ids`. If there are none, complete any interrupted erasure."""
        store = self._store
        sources = self._get_sources(source_ids)
        if source_ids:
            purpose = f"older than {self.get_days():g} days"
            store.forget_sources(
                source_ids,
                lambda: store.log.append_entry("retention", "forget", purpose, {}, "done", source_ids),
            )
        elif self.get_days() and store.database.get_setting("erase"):
            store.finish_pending_erasure()
        return sources
