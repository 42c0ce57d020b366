"""The tables of sources, sightings and views. An unfinished source appears in no result."""

import hashlib
import json
import os
import sqlite3
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, groupby
from pathlib import Path
from typing import Any

from passerby.services.embedding import color_layout
from passerby.services.embedding.embedder import ImageFeatures
from passerby.services.guard.privacy_guard import ClearedSighting, ClearedView
from passerby.services.storage.database import Database
from passerby.shared.errors import NotFoundError
from passerby.shared.geometry import Array
from passerby.shared.images import from_jpeg
from passerby.shared.records import Overview, Sighting, Source, View
from passerby.shared.requests import Scope

CLOCK_TIME_SQL = "(sources.recorded_at + coalesce(clocks.correction, 0))"
"""A source's recording time with its camera's clock correction, as a Unix time."""
_SIGHTING_JOIN_SQL = """
    sightings JOIN sources ON sources.id = sightings.source AND sources.status != 'unfinished'
    LEFT JOIN clocks USING (camera)
"""
VIEW_JOIN_SQL = f"{_SIGHTING_JOIN_SQL} JOIN views ON views.sighting = sightings.id"
IN_JSON_LIST_SQL = "IN (SELECT value FROM json_each(?))"
"""A membership test whose parameter is a JSON list, which may be of any length."""
_MAX_SOURCES_TO_SORT = 2000
"""From this many matching sources on, scanning sightings in id order finds a page faster than sorting."""
_SOURCE_ID_LENGTH = 14


@dataclass(frozen=True)
class Filters(Scope):
    """A `Scope` as SQL. `after` and `before` exclude sources whose recording time is unknown."""

    def to_sql(self) -> tuple[str, list[Any]]:
        """Return a WHERE condition on `sources`, `sightings` and `clocks`, and its parameters."""
        conditions: dict[str, list[Any]] = {}
        if self.camera is not None:
            conditions["sources.camera = ?"] = [self.camera]
        if self.label is not None:
            conditions["sightings.label = ?"] = [self.label]
        if self.color is not None:
            conditions["sightings.color = ?"] = [self.color]
        if self.after is not None:
            conditions[f"{CLOCK_TIME_SQL} + sightings.end >= ?"] = [self.after.timestamp()]
        if self.before is not None:
            conditions[f"{CLOCK_TIME_SQL} + sightings.start <= ?"] = [self.before.timestamp()]
        if self.source is not None:
            condition, parameters = _build_source_condition(self.source, self.source_ids)
            conditions[condition] = parameters
        return " AND ".join(conditions) or "TRUE", list(chain(*conditions.values()))


def _build_source_condition(name: str, source_ids: Sequence[str]) -> tuple[str, list[Any]]:
    """Return SQL that matches the path or id `name` or any of `source_ids`, and its parameters.

    Each alternative of the condition can use an index.
    """
    parameters: list[Any]
    if Path(name).is_absolute():
        path = os.fsencode(Path(name)).rstrip(b"/")
        path_parameters = [path, path + b"/", path + b"/\xff\xff"]
        path_condition = "path = ? OR path BETWEEN ? AND ?"
        condition = (
            f"{path_condition} OR sources.id IN (SELECT source FROM source_paths WHERE {path_condition})"
        )
        parameters = [*path_parameters, *path_parameters]
    else:
        condition = "sources.id = ?"
        parameters = [name.encode(errors="replace").decode()]
    if source_ids:
        condition += f" OR sources.id {IN_JSON_LIST_SQL}"
        parameters.append(json.dumps(source_ids))
    return f"({condition})", parameters


def derive_source_id(sha256: str) -> str:
    """Return the id of the source with the checksum `sha256`. It reveals neither that nor the file name."""
    return hashlib.sha256(f"source {sha256}".encode()).hexdigest()[:_SOURCE_ID_LENGTH]


class Catalogue:
    """Reads and writes the sources, sightings, views and camera clocks in `database`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def begin_source(self, sha256: str, path: Path, camera: str, method: str, size: int) -> None:
        """Insert an unfinished source for a file of `size` bytes. `method` is `Settings.method`."""
        self._database.fetch_rows(
            "INSERT INTO sources (id, sha256, path, camera, method, size, indexed_at, status)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, 'unfinished')",
            [derive_source_id(sha256), sha256, os.fsencode(path), camera, method, size, time.time()],
        )

    def add_sightings(
        self, source_id: str, sightings: Sequence[ClearedSighting], features: ImageFeatures
    ) -> None:
        """Insert `sightings`, which the guard has cleared. `features` has one row for each view, in order."""
        for view in chain.from_iterable(sighting.views for sighting in sightings):
            if not isinstance(view, ClearedView):
                raise TypeError(
                    f"sightings must hold only views that the guard has cleared, not {type(view).__name__}"
                )
        database = self._database
        remaining_features = iter(features.split_rows())
        with database.begin_transaction():
            stored_count = database.fetch_value(
                "SELECT count(*) FROM sightings WHERE source = ?", [source_id]
            )
            for sighting_number, sighting in enumerate(sightings, stored_count + 1):
                sighting_id = f"{source_id}-{sighting_number}"
                values = [sighting_id, source_id, sighting.label, sighting.start, sighting.end]
                values += [sighting.color or "", sighting.confidence]
                database.fetch_rows("INSERT INTO sightings VALUES (?, ?, ?, ?, ?, ?, ?)", values)
                for view_number, view in enumerate(sighting.views, 1):
                    view_id = f"{sighting_id}-{view_number}"
                    self._insert_view(view_id, sighting_id, view, next(remaining_features))

    def _insert_view(
        self, view_id: str, sighting_id: str, view: ClearedView, features: ImageFeatures
    ) -> None:
        """Insert `view` with its color layout, its thumbnail and its `features`, which have one row."""
        layout_blob = color_layout.compute_color_layout(from_jpeg(view.jpeg)).tobytes()
        row = self._database.fetch_value(
            "INSERT INTO views VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING row",
            [view_id, sighting_id, view.time, *view.box, layout_blob],
        )
        self._database.fetch_rows("INSERT INTO thumbnails VALUES (?, ?)", [row, view.jpeg])
        self._database.fetch_rows("INSERT INTO vectors VALUES (?, ?)", [row, to_blob(features.vectors[0])])
        self.write_patch_codes(row, features.patch_codes[0])

    def write_patch_codes(self, row: int, codes: Array) -> None:
        """Store `codes`, uint8 (bytes,), for the view in `row`. Empty codes are not stored."""
        if codes.size:
            self._database.fetch_rows("REPLACE INTO patch_codes VALUES (?, ?)", [row, codes.tobytes()])

    def list_sightings_without_color(self, limit: int) -> list[Sighting]:
        """Return up to `limit` sightings from a store format that recorded no color."""
        sql = (
            "SELECT id FROM sightings WHERE color IS NULL"
            " AND EXISTS (SELECT 1 FROM views WHERE sighting = sightings.id) LIMIT ?"
        )
        return self.get_sightings(self._fetch_column(sql, [limit]))

    def set_color(self, sighting_id: str, color: str | None) -> None:
        """Record the `color` of a sighting, or that it has none."""
        self._database.fetch_rows("UPDATE sightings SET color = ? WHERE id = ?", [color or "", sighting_id])

    def list_methods(self) -> list[str]:
        """Return the distinct `Settings.method` values of the sources, sorted."""
        return self._fetch_column(
            "SELECT DISTINCT method FROM sources WHERE status != 'unfinished' ORDER BY method"
        )

    def finish_source(self, source_id: str, duration_seconds: float, people_count: int, damage: str) -> None:
        """Make a source visible. `damage` says why part of its file was unreadable, or is empty."""
        self._database.fetch_rows(
            "UPDATE sources SET status = ?, reason = ?, seconds = ?, people = ? WHERE id = ?",
            ["partial" if damage else "indexed", damage, duration_seconds, people_count, source_id],
        )

    def amend_source(
        self,
        source_id: str,
        path: Path | None = None,
        camera: str | None = None,
        recorded_at: datetime | None = None,
    ) -> None:
        """Update those of a source's `path`, `camera` and `recorded_at` that are not None."""
        self._database.fetch_rows(
            "UPDATE sources SET path = coalesce(?, path), camera = coalesce(?, camera),"
            " recorded_at = coalesce(?, recorded_at) WHERE id = ?",
            [path and os.fsencode(path), camera, recorded_at and recorded_at.timestamp(), source_id],
        )

    def remove_sources(self, source_ids: Sequence[str]) -> None:
        """Delete the rows of `source_ids`. To erase their bytes too, use `Store.forget_sources`."""
        self._database.fetch_rows(
            f"DELETE FROM sources WHERE id {IN_JSON_LIST_SQL}", [json.dumps(source_ids)]
        )

    def find_shorter_sources(self, path: Path, size: int) -> list[tuple[str, int]]:
        """Return the SHA-256 and the size of each source at `path` that has fewer than `size` bytes."""
        rows = self._database.fetch_rows(
            "SELECT sha256, size FROM sources WHERE path = ? AND size < ? AND status != 'unfinished'",
            [os.fsencode(path), size],
        )
        return [(row["sha256"], row["size"]) for row in rows]

    def find_sources_older_than(self, timestamp: float, source_id: str | None) -> list[str]:
        """Return the ids of the sources that ended before `timestamp`. With `source_id`, test only that one.

        A source with no recording time counts from the time at which it was indexed.
        """
        sql = (
            "SELECT id FROM sources LEFT JOIN clocks USING (camera) WHERE status != 'unfinished'"
            f" AND coalesce({CLOCK_TIME_SQL} + seconds, indexed_at) < ?"
        )
        if source_id:
            return self._fetch_column(f"{sql} AND id = ?", [timestamp, source_id])
        return self._fetch_column(sql, [timestamp])

    def remove_unfinished(self) -> None:
        """Delete the sources that an interrupted writer left unfinished."""
        self._database.fetch_rows("DELETE FROM sources WHERE status = 'unfinished'")

    def set_clock(self, camera: str, correction_seconds: float) -> None:
        """Set the offset that is added to the recording times of `camera`."""
        self._database.fetch_rows("REPLACE INTO clocks VALUES (?, ?)", [camera, correction_seconds])

    def get_clock_correction(self, camera: str) -> float:
        """Return the offset in seconds that is added to the recording times of `camera`."""
        return self._database.fetch_value("SELECT correction FROM clocks WHERE camera = ?", [camera]) or 0.0

    def list_cameras(self) -> list[str]:
        """Return the distinct camera names, sorted."""
        return self._fetch_column(
            "SELECT DISTINCT camera FROM sources WHERE status != 'unfinished' ORDER BY camera"
        )

    def list_source_ids(self, filters: Filters, limit: int) -> list[str]:
        """Return up to `limit` ids of sources that pass `filters`, which has only a camera or source."""
        condition, parameters = filters.to_sql()
        sql = f"SELECT id FROM sources WHERE status != 'unfinished' AND {condition} LIMIT ?"
        return self._fetch_column(sql, [*parameters, limit])

    def count_sources(self) -> int:
        """Return the number of finished sources."""
        return int(self._database.fetch_value("SELECT count(*) FROM sources WHERE status != 'unfinished'"))

    def get_source_sizes(self) -> set[int | None]:
        """Return the distinct sizes in bytes. A source from format 1 has None."""
        return set(self._fetch_column("SELECT DISTINCT size FROM sources"))

    def get_overview(self) -> Overview:
        """Return the counts, cameras and labels of the finished sources."""
        ((source_count, people_count, undated_count),) = self._database.fetch_rows(
            "SELECT count(*), coalesce(sum(people), 0), count(*) - count(recorded_at)"
            " FROM sources WHERE status != 'unfinished'"
        )
        visible_sql = "sightings WHERE source NOT IN (SELECT id FROM sources WHERE status = 'unfinished')"
        labels = tuple(self._fetch_column(f"SELECT DISTINCT label FROM {visible_sql} ORDER BY label"))
        sighting_count = self._database.fetch_value(f"SELECT count(*) FROM {visible_sql}")
        cameras = tuple(self.list_cameras())
        return Overview(source_count, sighting_count, people_count, cameras, labels, undated_count)

    def list_sources(self, name: str | None = None, after: str = "", limit: int = -1) -> list[Source]:
        """Return up to `limit` sources (-1 for all) with ids greater than `after`, in id order.

        `name` selects the source with that id, or the sources at or under that absolute path.
        """
        condition, parameters = Filters(source=name).to_sql()
        id_column = "+id" if parameters else "id"  # the + makes SQLite use the index of `condition`
        rows = self._database.fetch_rows(
            f"SELECT *, {CLOCK_TIME_SQL} AS clock,"
            " (SELECT count(*) FROM sightings WHERE source = sources.id) AS sighting_count"
            " FROM sources LEFT JOIN clocks USING (camera)"
            f" WHERE status != 'unfinished' AND {condition} AND {id_column} > ? ORDER BY id LIMIT ?",
            [*parameters, after, limit],
        )
        return [_build_source(row) for row in rows]

    def list_sightings(self, filters: Filters, after: str = "", limit: int = -1) -> list[Sighting]:
        """Return up to `limit` sightings (-1 for all) that pass `filters` and follow `after` in id order."""
        condition, parameters = filters.to_sql()
        id_column = "sightings.id"
        if filters.source:
            source_ids = self.list_source_ids(Filters(source=filters.source), _MAX_SOURCES_TO_SORT)
            if len(source_ids) < _MAX_SOURCES_TO_SORT:
                id_column = "+sightings.id"  # the + makes SQLite start from those sources
        sql = (
            f"SELECT {id_column} FROM {_SIGHTING_JOIN_SQL}"
            f" WHERE {condition} AND {id_column} > ? ORDER BY 1 LIMIT ?"
        )
        return self.get_sightings(self._fetch_column(sql, [*parameters, after, limit]))

    def get_sightings(self, sighting_ids: Sequence[str]) -> list[Sighting]:
        """Return those of `sighting_ids` that exist, with their views, in id order."""
        rows = self._database.fetch_rows(
            "SELECT views.id, sighting, time, x1, y1, x2, y2, label, start, end, source, path, camera,"
            f" color, confidence, {CLOCK_TIME_SQL} AS clock FROM {VIEW_JOIN_SQL}"
            f" WHERE sightings.id {IN_JSON_LIST_SQL} ORDER BY sighting, row",
            [json.dumps(sighting_ids)],
        )
        groups = groupby(rows, lambda row: row["sighting"])
        return [_build_sighting(list(view_rows)) for _, view_rows in groups]

    def get_thumbnail(self, view_id: str) -> bytes:
        """Return the JPEG of `view_id`. Raises `NotFoundError` if there is no such view."""
        if thumbnails := self.get_thumbnails([view_id]):
            return thumbnails[view_id]
        raise NotFoundError(f"the store has no view {view_id}")

    def get_thumbnails(self, view_ids: Sequence[str]) -> dict[str, bytes]:
        """Return the JPEGs of those of `view_ids` that exist, by view id."""
        sql = (
            f"SELECT views.id, jpeg FROM {VIEW_JOIN_SQL} JOIN thumbnails USING (row)"
            f" WHERE views.id {IN_JSON_LIST_SQL}"
        )
        return {row["id"]: row["jpeg"] for row in self._database.fetch_rows(sql, [json.dumps(view_ids)])}

    def sample_thumbnails(self, max_count: int) -> list[bytes]:
        """Return up to `max_count` JPEGs, sampled deterministically with Knuth's multiplicative hash."""
        sampled_rows_sql = "SELECT row FROM views ORDER BY row * 2654435761 % 4294967296 LIMIT ?"
        return self._fetch_column(
            f"SELECT jpeg FROM thumbnails WHERE row IN ({sampled_rows_sql})", [max_count]
        )

    def _fetch_column(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """Return the first column of every row of `sql`."""
        return [row[0] for row in self._database.fetch_rows(sql, parameters)]


def to_blob(vector: Array) -> bytes:
    """Return `vector`, which is float (D,), as little-endian float32 bytes."""
    return vector.astype("<f4").tobytes()


def _to_local_datetime(timestamp: float | None, offset_seconds: float = 0) -> datetime | None:
    """Return `timestamp + offset_seconds` in the local time zone, or None if `timestamp` is None."""
    if timestamp is None:
        return None
    return datetime.fromtimestamp(timestamp + offset_seconds, UTC).astimezone()


def _build_source(row: sqlite3.Row) -> Source:
    """Convert a `row` of the query in `list_sources`."""
    return Source(
        row["id"],
        os.fsdecode(row["path"]),
        row["sha256"],
        row["camera"],
        _to_local_datetime(row["clock"]),
        row["seconds"],
        row["status"],
        row["reason"],
        row["sighting_count"],
        row["people"],
        row["method"],
        time_source=row["time_source"],
        time_warning=row["time_warning"],
    )


def _build_sighting(view_rows: list[sqlite3.Row]) -> Sighting:
    """Convert the `view_rows` of one sighting, from the query in `get_sightings`."""
    views = [View(row["id"], row["time"], (row["x1"], row["y1"], row["x2"], row["y2"])) for row in view_rows]
    first_row = view_rows[0]
    return Sighting(
        id=first_row["sighting"],
        source=os.fsdecode(first_row["path"]),
        label=first_row["label"],
        start=first_row["start"],
        end=first_row["end"],
        views=tuple(views),
        source_id=first_row["source"],
        camera=first_row["camera"],
        clock_start=_to_local_datetime(first_row["clock"], first_row["start"]),
        clock_end=_to_local_datetime(first_row["clock"], first_row["end"]),
        color=first_row["color"] or None,
        confidence=first_row["confidence"],
    )
