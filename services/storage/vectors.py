"""Reading vectors from the catalogue, for the exact scan, for building an index and for reranking."""

import json
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from passerby.services.embedding.patch_matching import CODE_BYTES
from passerby.services.embedding.view_features import ViewFeatures
from passerby.services.storage.catalogue import CLOCK_TIME_SQL, IN_JSON_LIST_SQL, VIEW_JOIN_SQL, Filters
from passerby.services.storage.database import Database
from passerby.shared.geometry import Array, Indices, Vectors

_VIEWS_FIRST_JOIN_SQL = """
    views CROSS JOIN sightings ON sightings.id = sighting
    CROSS JOIN sources ON sources.id = source AND status != 'unfinished' LEFT JOIN clocks USING (camera)
"""
"""The tables of `VIEW_JOIN_SQL`. CROSS JOIN makes SQLite start from `views`, which is faster for few rows."""
_SCAN_BATCH_SIZE = 8192
_INDEX_BATCH_SIZE = 16_384
_SELECTIVITY_SAMPLE_COUNT = 256
_CLOCK_CACHE_SIZE = 8


class ViewRows(NamedTuple):
    """A batch of views with the columns that filters test. The field names are keys in FAISS shard files."""

    rows: Indices
    vectors: Vectors
    sources: Array
    """int64 (N,): the source id, parsed as a hexadecimal number."""
    labels: Array
    """bytes (N,): the label in lower case."""
    colors: Array
    """bytes (N,): the color, which may be empty."""
    starts: Array
    """float (N,): the start of the sighting, in seconds from the start of its source."""
    ends: Array
    """float (N,): the end of the sighting, likewise."""


class SourceClocks(NamedTuple):
    """Sources with their recording times."""

    source_ids: Array
    """int64 (N,): as in `ViewRows.sources`, in ascending order."""
    start_times: Array
    """float (N,): the Unix time with the camera's clock correction, or NaN if it is unknown."""


class ViewOwner(NamedTuple):
    """The id of a view, and the id of its sighting."""

    view: str
    sighting: str


class VectorReader:
    """Read-only queries on the vectors in `database`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._query_clocks_cached = lru_cache(_CLOCK_CACHE_SIZE)(self._query_clocks)

    def scan_vectors(
        self, filters: Filters, after_row: int = 0, below_row: float = math.inf
    ) -> Iterator[tuple[Indices, Vectors]]:
        """Yield batches of the rows between `after_row` and `below_row` that pass `filters`, with vectors."""
        condition, parameters = filters.to_sql()
        # Few rows follow an index's last row, so the filters are evaluated for those rows only.
        tables = _VIEWS_FIRST_JOIN_SQL if after_row else VIEW_JOIN_SQL
        sql = (
            f"SELECT row, vector FROM {tables} JOIN vectors USING (row)"
            f" WHERE {condition} AND row > ? AND row < ? ORDER BY row LIMIT {_SCAN_BATCH_SIZE}"
        )
        while records := self._database.fetch_rows(sql, [*parameters, after_row, below_row]):
            rows, vector_blobs = zip(*records, strict=True)
            after_row = rows[-1]
            yield np.array(rows), _stack_blobs(vector_blobs, np.float32)

    def read_view_rows(self, after_row: int, below_row: float) -> Iterator[ViewRows]:
        """Yield batches of the views between `after_row` and `below_row`, in row order."""
        sql = (
            "SELECT row, vector, source, label, coalesce(color, ''), start, end"
            " FROM vectors CROSS JOIN views USING (row) CROSS JOIN sightings ON sightings.id = sighting"
            f" WHERE row > ? AND row < ? ORDER BY row LIMIT {_INDEX_BATCH_SIZE}"
        )
        while records := self._database.fetch_rows(sql, [after_row, below_row]):
            rows, vector_blobs, source_ids, labels, colors, starts, ends = zip(*records, strict=True)
            after_row = rows[-1]
            yield ViewRows(
                rows=np.array(rows),
                vectors=_stack_blobs(vector_blobs, np.float32),
                sources=np.array([int(source_id, 16) for source_id in source_ids]),
                labels=np.array([label.encode().lower() for label in labels]),
                colors=np.array([color.encode() for color in colors]),
                starts=np.array(starts),
                ends=np.array(ends),
            )

    def read_view_features(
        self, rows: Sequence[int] = (), sighting: str | None = None
    ) -> tuple[list[ViewOwner], ViewFeatures]:
        """Return the ids and features of the views in `rows`, or of the sighting with the id `sighting`.

        The views are in row order. The caller must know that their sources are finished.
        """
        condition = "sighting = ?" if sighting else f"row {IN_JSON_LIST_SQL}"
        records = self._database.fetch_rows(
            "SELECT views.id, sighting, vector, colours, (x2 - x1) * (y2 - y1) AS area"
            f" FROM views JOIN vectors USING (row) WHERE {condition} ORDER BY row",
            [sighting or json.dumps(rows)],
        )
        columns = zip(*records, strict=True) if records else [()] * 5
        view_ids, sighting_ids, vector_blobs, color_blobs, areas = columns
        features = ViewFeatures(
            _stack_blobs(vector_blobs, np.float32), _stack_blobs(color_blobs, np.uint8), np.sqrt(areas)
        )
        return list(map(ViewOwner, view_ids, sighting_ids)), features

    def read_patch_codes(self, view_ids: Sequence[str]) -> Array:
        """Return uint8 (len(view_ids), bytes). A view whose codes are missing or damaged has zeros."""
        records = self._database.fetch_rows(
            "SELECT id, codes FROM views JOIN patch_codes USING (row)"
            f" WHERE id {IN_JSON_LIST_SQL} AND length(codes) = {CODE_BYTES}",
            [json.dumps(view_ids)],
        )
        codes_by_view = {record["id"]: record["codes"] for record in records}
        return _stack_blobs([codes_by_view.get(view_id, bytes(CODE_BYTES)) for view_id in view_ids], np.uint8)

    def filter_rows(self, rows: Sequence[int], filters: Filters) -> list[int]:
        """Return those of `rows` that belong to a finished source and pass `filters`, in the same order."""
        condition, parameters = filters.to_sql()
        sql = f"SELECT row FROM {_VIEWS_FIRST_JOIN_SQL} WHERE row {IN_JSON_LIST_SQL} AND {condition}"
        passing_rows = {row for (row,) in self._database.fetch_rows(sql, [json.dumps(rows), *parameters])}
        return [row for row in rows if row in passing_rows]

    def estimate_selectivity(self, filters: Filters) -> float:
        """Return the fraction of the views that pass `filters`, estimated from evenly spaced rows."""
        first_row = self._database.fetch_value("SELECT min(row) FROM views") or 0
        spaced_rows = np.linspace(first_row, self.get_last_row(), _SELECTIVITY_SAMPLE_COUNT, dtype=int)
        sample = self.filter_rows(spaced_rows.tolist(), Filters())  # deletions leave gaps
        return len(self.filter_rows(sample, filters)) / max(len(sample), 1)

    def read_source_clocks(self, filters: Filters) -> SourceClocks:
        """Return the sources that pass the camera and source conditions of `filters`."""
        source_filters = Filters(filters.camera, filters.source, source_ids=filters.source_ids)
        return self._query_clocks_cached(source_filters, self._database.data_version)

    def _query_clocks(self, filters: Filters, _data_version: object) -> SourceClocks:
        """Query the sources that pass `filters`. `_data_version` is only a cache key."""
        condition, parameters = filters.to_sql()
        records = self._database.fetch_rows(
            f"SELECT id, {CLOCK_TIME_SQL} FROM sources LEFT JOIN clocks USING (camera)"
            f" WHERE {condition} ORDER BY id",
            parameters,
        )
        source_ids = np.array([int(source_id, 16) for source_id, _ in records], np.int64)
        start_times = np.array([start_time for _, start_time in records], float)
        return SourceClocks(source_ids, start_times)

    def get_last_row(self) -> int:
        """Return the highest row number in `views`, or 0."""
        return self._database.fetch_value("SELECT max(row) FROM views") or 0

    def has_at_least_views(self, view_count: int) -> bool:
        """Return whether there are `view_count` (at least 1) or more views, without counting them all."""
        if self.get_last_row() < view_count:
            return False
        return bool(self._database.fetch_value("SELECT 1 FROM views LIMIT 1 OFFSET ?", [view_count - 1]))

    def get_first_unfinished_row(self) -> float:
        """Return a row number below which every row belongs to a finished source, now and later."""
        first_unfinished_sql = (
            "SELECT min(row) FROM sources CROSS JOIN sightings ON source = sources.id"
            " CROSS JOIN views ON sighting = sightings.id WHERE status = 'unfinished'"
        )
        return self._database.fetch_value(
            f"SELECT coalesce(({first_unfinished_sql}), (SELECT max(row) + 1 FROM views), 0)"
        )


def _stack_blobs(blobs: Sequence[bytes], dtype: type) -> Array:
    """Return a 2-D array of `dtype` with one row for each of `blobs`, which have equal lengths."""
    values: Array = np.frombuffer(b"".join(blobs), dtype)
    return values.reshape(len(blobs), -1 if blobs else 0)
