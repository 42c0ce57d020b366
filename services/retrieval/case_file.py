"""Exporting hits as a CSV table and a printable HTML page that trace each hit to its footage."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from importlib.metadata import version

from passerby.shared.records import CaseFile, Hit, LogEntry, Source
from passerby.shared.spreadsheet import to_csv
from passerby.shared.templates import render_template

MAX_THUMBNAIL_COUNT = 1_000
_COLUMNS = (
    "number",
    "score",
    "match",
    "label",
    "camera",
    "file",
    "sha256",
    "start",
    "end",
    "clock_start",
    "clock_end",
    "view_time",
    "view_clock",
    "x1",
    "y1",
    "x2",
    "y2",
    "sighting",
    "view",
    "model",
    "model_fingerprint",
    "log_entry",
)


@dataclass(frozen=True)
class ExportedHit:
    """A hit with its source and its JPEG. Hits after the first `MAX_THUMBNAIL_COUNT` have no JPEG."""

    hit: Hit
    source: Source
    thumbnail: bytes | None


def build_case_file(
    exported_hits: Sequence[ExportedHit],
    query: str,
    log_entry: LogEntry,
    model: str,
    fingerprint: str,
    zone: tzinfo | None = None,
) -> CaseFile:
    """Render `exported_hits` as CSV and HTML.

    `query` describes the search, and `log_entry` is the query log's record of this export. `model` and
    `fingerprint` identify the store's embedder. Clock times are in `zone`, by default the local one.
    """
    csv_rows = []
    template_rows = []
    for number, exported in enumerate(exported_hits, 1):
        cells = [
            number,
            *_build_hit_cells(exported.hit, exported.source, zone),
            model,
            fingerprint,
            log_entry.number,
        ]
        csv_rows.append(cells)
        template_rows.append(dict(zip(_COLUMNS, cells, strict=True), thumbnail=exported.thumbnail))
    html = render_template(
        __package__,
        "case_file.html",
        rows=template_rows,
        query=query,
        entry=log_entry,
        model=model,
        fingerprint=fingerprint,
        version=version("passerby"),
    )
    return CaseFile(to_csv(_COLUMNS, csv_rows), html)


def _build_hit_cells(hit: Hit, source: Source, zone: tzinfo | None) -> list[object]:
    """Return the values of `hit` for the columns from "score" to "view"."""
    sighting = hit.sighting
    view = hit.view
    view_clock_time = source.recorded_at and source.recorded_at + timedelta(seconds=view.time)
    return [
        hit.score,
        "strong" if hit.strong else "weak",
        sighting.label,
        sighting.camera,
        source.path,
        source.sha256,
        sighting.start,
        sighting.end,
        _format_clock_time(sighting.clock_start, zone),
        _format_clock_time(sighting.clock_end, zone),
        view.time,
        _format_clock_time(view_clock_time, zone),
        *view.box,
        sighting.id,
        view.id,
    ]


def _format_clock_time(time: datetime | None, zone: tzinfo | None) -> str:
    """Return `time` in `zone`, in ISO 8601 to the second, or "" for None."""
    return time.astimezone(zone).isoformat(" ", "seconds") if time else ""
