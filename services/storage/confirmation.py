"""The confirmation that an erasure of most of a store needs."""

from collections.abc import Collection
from dataclasses import dataclass

from passerby.shared.errors import ConfirmationRequiredError


@dataclass(frozen=True)
class ErasureOptions:
    dry_run: bool = False
    """Return the sources that would be erased, and change nothing."""
    yes: bool = True
    """If false, a mass erasure is refused: one of several sources that are over half of the store."""
    confirmed_ids: frozenset[str] = frozenset()
    """The sources that a dry run showed to the user. With `yes` false, a mass erasure of these is allowed."""

    def check_confirmation(self, source_ids: Collection[str], total_source_count: int) -> None:
        """Raise `ConfirmationRequiredError` unless `source_ids` may be erased."""
        if self.yes:
            return
        if self.confirmed_ids:
            if unconfirmed := set(source_ids) - self.confirmed_ids:
                raise ConfirmationRequiredError(
                    f"this would now erase {len(unconfirmed)} more than the {len(self.confirmed_ids)} "
                    "confirmed sources, so nothing was changed"
                )
        elif len(source_ids) > 1 and len(source_ids) > total_source_count / 2:
            raise ConfirmationRequiredError(
                f"this would erase {len(source_ids)} of the store's {total_source_count} sources "
                "and needs confirmation, so nothing was changed"
            )
