"""Erasing the bytes of deleted rows from the catalogue, the local indexes and the Milvus server.

Each step has a flag in the `meta` table. It is set in the transaction that deletes the rows and cleared only
after the step succeeds, so a step that is interrupted or fails is run again by the next writer.
"""

from collections.abc import Callable

from passerby.services.storage.database import Database
from passerby.services.storage.vector_indexes.selection import IndexSelector
from passerby.services.storage.vector_indexes.server_binding import ServerBinding
from passerby.shared.errors import StoreError


class IncompleteErasureError(StoreError):
    """Deleted rows appear in no result, but some of their bytes are still on a disk or on the server."""


class Erasure:
    """Schedules and runs the two erasure steps: local files, and collections on the Milvus server."""

    def __init__(self, database: Database, indexes: IndexSelector, server: ServerBinding) -> None:
        self._database = database
        self._indexes = indexes
        # A step keeps the index of the generation that it is given, which was built after the deletion.
        self._steps: dict[str, Callable[[int], None]] = {
            "erase": self._erase_local_files,
            "milvus_drop": server.drop_outdated_collections,
        }

    def schedule_steps(self) -> None:
        """Mark every step as pending, in the transaction that deletes rows and increments the generation."""
        for flag in self._steps:
            self._database.set_setting(flag, True)

    def run_pending_steps(self) -> None:
        """Try every pending step, under the writer lock. Raises `IncompleteErasureError` if any fails."""
        causes = []
        for flag, run_step in self._steps.items():
            if not self._database.get_setting(flag):
                continue
            try:
                generation = self._get_generation()
                run_step(generation)
                # The step stays pending if another thread has deleted more rows meanwhile.
                with self._database.begin_transaction():
                    self._database.set_setting(flag, generation != self._get_generation())
            except (StoreError, OSError) as error:
                causes.append(str(error))
        if causes:
            raise IncompleteErasureError(
                f"deleted data is in no result but is not yet fully erased: {'; '.join(causes)}. "
                "Fix the cause and run `passerby check`; every command that writes also retries"
            )

    def _get_generation(self) -> int:
        return self._database.get_setting("generation") or 0

    def _erase_local_files(self, generation: int) -> None:
        """Delete the index files from before `generation`, and vacuum the catalogue."""
        self._indexes.delete_outdated_files(generation)
        self._database.purge_deleted_rows()
