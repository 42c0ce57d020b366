"""Where sources came from: their additional paths, and the origin of their cameras and recording times."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from passerby.services.storage.database import Database
from passerby.shared.media.time_selection import RecordingTime


@dataclass(frozen=True)
class SourceOrigin:
    """A source's camera and recording time, and where each value came from."""

    camera: str
    camera_source: str
    """One of "user", "path", and "unknown" for a source from before format 3."""
    time: RecordingTime


class OriginTable:
    """Reads and writes the origin columns of `sources`, and the `source_paths` table."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get_origin(self, source_id: str) -> SourceOrigin:
        (row,) = self._database.fetch_rows("SELECT * FROM sources WHERE id = ?", [source_id])
        time = RecordingTime(
            value=None if row["recorded_at"] is None else datetime.fromtimestamp(row["recorded_at"], UTC),
            source=row["time_source"],
            local_time=None if row["local_time"] is None else datetime.fromisoformat(row["local_time"]),
            warning=row["time_warning"],
        )
        return SourceOrigin(row["camera"], row["camera_source"], time)

    def set_origin(self, source_id: str, origin: SourceOrigin) -> None:
        time = origin.time
        self._database.fetch_rows(
            "UPDATE sources SET camera = :camera, camera_source = :camera_source, recorded_at = :recorded_at,"
            " time_source = :time_source, local_time = :local_time, time_warning = :time_warning"
            " WHERE id = :id",
            {
                "id": source_id,
                "camera": origin.camera,
                "camera_source": origin.camera_source,
                "recorded_at": None if time.value is None else time.value.timestamp(),
                "time_source": time.source,
                "local_time": None if time.local_time is None else time.local_time.isoformat(),
                "time_warning": time.warning,
            },
        )

    def add_paths(self, source_id: str, paths: Iterable[Path]) -> None:
        """Record those of `paths` that differ from the source's own path."""
        for path in paths:
            self._database.fetch_rows(
                "INSERT OR IGNORE INTO source_paths SELECT :path, id FROM sources"
                " WHERE id = :id AND path != :path",
                {"id": source_id, "path": os.fsencode(path)},
            )

    def get_paths(self, source_id: str) -> list[Path]:
        """Return the paths that `add_paths` recorded."""
        rows = self._database.fetch_rows("SELECT path FROM source_paths WHERE source = ?", [source_id])
        return [Path(os.fsdecode(row["path"])) for row in rows]
