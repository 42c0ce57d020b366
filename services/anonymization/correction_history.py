"""The corrections that earlier runs were given. They stay in effect until the user withdraws them."""

import json
import os
import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from passerby.services.anonymization.corrections import Correction


@dataclass(frozen=True)
class StoredCorrection:
    source: Path
    """The corrections file that gave it."""
    name: str
    """Of the input that it corrects."""
    input_sha256: str
    """Of that input when the correction was first given. Empty if the input could not be read."""
    correction: Correction

    def applies_to(self, input_sha256: str) -> bool:
        """A `clear` uncovers pixels, so it holds only for the content that the user has looked at."""
        return self.correction.adds or input_sha256 == self.input_sha256


class CorrectionHistory:
    def __init__(self, ledger: sqlite3.Connection) -> None:
        self._db = ledger

    def get_corrections(self) -> list[StoredCorrection]:
        rows = self._db.execute(
            "SELECT source, name, input_sha256, correction FROM corrections ORDER BY rowid"
        )
        return [
            StoredCorrection(
                Path(os.fsdecode(source)), os.fsdecode(name), input_sha256, _deserialize_correction(text)
            )
            for source, name, input_sha256, text in rows
        ]

    def replace_source(
        self, source: Path, corrections: Mapping[str, Sequence[Correction]], input_digests: Mapping[str, str]
    ) -> list[StoredCorrection]:
        """Replace what the file `source` gave before with `corrections`, and return the rows it withdraws.

        An unchanged row keeps its `input_sha256`: repeating a command does not confirm it for new content.
        """
        previous = {(row.name, row.correction): row for row in self.get_corrections() if row.source == source}
        withdrawn = dict(previous)
        with self._db:
            self._db.execute("BEGIN")
            self._db.execute("DELETE FROM corrections WHERE source = ?", [os.fsencode(source)])
            for name, rows in corrections.items():
                for correction in rows:
                    withdrawn.pop((name, correction), None)
                    unchanged = previous.get((name, correction))
                    input_sha256 = input_digests[name]
                    if unchanged and unchanged.input_sha256:
                        input_sha256 = unchanged.input_sha256
                    self._db.execute(
                        "INSERT INTO corrections VALUES (?, ?, ?, ?)",
                        [
                            os.fsencode(source),
                            os.fsencode(name),
                            input_sha256,
                            _serialize_correction(correction),
                        ],
                    )
        return list(withdrawn.values())


def _serialize_correction(correction: Correction) -> str:
    return json.dumps(
        [correction.adds, correction.box, correction.start, correction.end, correction.location]
    )


def _deserialize_correction(text: str) -> Correction:
    adds, (x1, y1, x2, y2), start, end, location = json.loads(text)
    return Correction(adds, (x1, y1, x2, y2), start, end, location)
