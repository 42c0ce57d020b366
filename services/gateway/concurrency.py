"""A limit on concurrent operations, which rejects excess callers instead of queueing them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from passerby.shared.errors import OverloadedError


class ConcurrencyLimiter:
    """Allows `slot_count` operations at once. `operation_name`, a plural noun, appears in the error."""

    def __init__(self, slot_count: int, operation_name: str) -> None:
        self._slot_count = slot_count
        self._operation_name = operation_name
        self._free_slots = threading.Semaphore(slot_count)

    @contextmanager
    def acquire_slot(self) -> Iterator[None]:
        """Hold one slot for the block, or raise `OverloadedError` at once if none is free."""
        if not self._free_slots.acquire(blocking=False):
            raise OverloadedError(
                f"the server is busy with other {self._operation_name} "
                f"(the limit is {self._slot_count}): try again shortly"
            )
        try:
            yield
        finally:
            self._free_slots.release()
