"""Combining a run's corrections file with the corrections of earlier runs."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from passerby.services.anonymization.correction_history import CorrectionHistory, StoredCorrection
from passerby.services.anonymization.corrections import Corrections
from passerby.services.anonymization.inputs import Inputs


@dataclass
class MergedCorrections:
    applied: list[StoredCorrection] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def to_json(self) -> list[dict[str, Any]]:
        return [
            {
                "file": row.name,
                "action": "add" if row.correction.adds else "clear",
                "box": row.correction.box,
                "start": row.correction.start,
                "end": row.correction.end if math.isfinite(row.correction.end) else None,
                "source": str(row.source),
            }
            for row in self.applied
        ]


def merge_corrections(history: CorrectionHistory, inputs: Inputs, source: Path | None) -> MergedCorrections:
    """Store the corrections that `inputs` has from `source`, then give each input all that apply to it."""
    merged = MergedCorrections()
    files = {file.name: file for file in inputs.files.values()}
    digests = {name: inputs.versions[file.path].sha256 for name, file in files.items()}
    if source:
        given = {name: file.corrections.rows for name, file in files.items()}
        if withdrawn := history.replace_source(source.resolve(), given, digests):
            names = ", ".join(sorted({row.name for row in withdrawn}))
            merged.warnings.append(
                f"Corrections that {source} no longer lists are withdrawn: {len(withdrawn)}, for {names}."
            )
    for path, file in inputs.files.items():
        inputs.files[path] = replace(file, corrections=Corrections())
    expired = []
    for row in history.get_corrections():
        if row.name not in files:
            continue
        if row.applies_to(digests[row.name]):
            file = inputs.files[files[row.name].path]
            corrections = Corrections((*file.corrections.rows, row.correction))
            inputs.files[file.path] = replace(file, corrections=corrections)
            merged.applied.append(row)
        elif digests[row.name]:
            expired.append(row)
    for row in expired:
        if row.correction not in inputs.files[files[row.name].path].corrections.rows:
            merged.warnings.append(
                f"{row.correction.location}: this clear is not applied, since {row.name} has changed "
                "since it was given. If it is still right, pass the row in a file of another name."
            )
    return merged
