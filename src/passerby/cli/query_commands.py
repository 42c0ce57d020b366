"""Commands that query a store: search, sightings, sources and log."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import passerby
from passerby import contact_sheet, search_outputs
from passerby.cli import options, output
from passerby.cli.options import make_path_option
from passerby.cli.output import format_count, print_message

if TYPE_CHECKING:
    from passerby.archive import Archive


def search_store(
    examples: Annotated[
        list[Path] | None,
        Argument(parser=options.parse_path, metavar="EXAMPLE", help="Images of one object."),
    ] = None,
    box: Annotated[
        str | None, Option(metavar="X1,Y1,X2,Y2", help="The object's bounding box in the example, in pixels.")
    ] = None,
    at: Annotated[
        float | None, Option(metavar="SECONDS", help="The time of the frame, if the example is a video.")
    ] = None,
    text: Annotated[str | None, Option(metavar="TEXT", help='A text query, such as "white van".')] = None,
    like: Annotated[str | None, Option(metavar="SIGHTING", help="The id of an earlier sighting.")] = None,
    limit: Annotated[int, Option(metavar="N", help="The maximum number of hits.")] = 10,
    camera: options.Camera = None,
    source: options.Source = None,
    label: options.Label = None,
    color: options.Color = None,
    after: options.After = None,
    before: options.Before = None,
    purpose: options.Purpose = "",
    out: Annotated[
        Path | None, make_path_option("DIR", "Write thumbnails, a table, a printable page and clips here.")
    ] = None,
    clips: Annotated[
        int, Option(metavar="N", min=0, help="With --out, write clips of the first N hits.")
    ] = 10,
    overwrite: options.Overwrite = False,
    store: options.Store = options.DEFAULT_STORE,
    server: options.Server = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Find an object by example images, by text or by an earlier sighting."""
    coordinates = None if box is None else _parse_box(box)
    if out:
        search_outputs.check_search_directory(out, overwrite=overwrite, inputs=examples or ())
    with options.open_archive(store, server, config=config) as archive:
        hits = archive.search(
            tuple(examples or ()),
            box=coordinates,
            at=at,
            text=text,
            like=like,
            limit=limit,
            purpose=purpose,
            camera=camera,
            source=source,
            label=label,
            color=color,
            after=after,
            before=before,
        )
        columns = {
            "score": lambda hit: f"{hit.score:.3f}",
            "match": lambda hit: "strong" if hit.strong else "weak",
            "label": lambda hit: hit.sighting.label,
            "color": lambda hit: hit.sighting.color or "-",
            "time": lambda hit: output.format_time_span(hit.sighting),
            "clock": lambda hit: output.format_clock_time(hit.sighting.clock_start),
            "sighting": lambda hit: hit.sighting.id,
            "file": lambda hit: hit.sighting.source,
        }
        output.print_records(hits, as_json, columns)
        if out:
            # These keys appear in the exported page.
            query_fields = {
                "pictures": ", ".join(map(str, examples or ())),
                "box": box,
                "at": at,
                "words": text,
                "like": like,
                "camera": camera,
                "source": source,
                "label": label,
                "color": color,
                "after": after,
                "before": before,
            }
            views = [(hit.view, f"{hit.score:.3f} {hit.sighting.label}") for hit in hits]
            files = chain(
                _generate_thumbnail_files(archive, views),
                _generate_export_files(archive, hits, clips, _format_query(query_fields), purpose),
            )
            output_directory = search_outputs.open_results_directory(
                archive, out, overwrite=overwrite, inputs=examples or ()
            )
            output_directory.write_files(files, stale_pattern=search_outputs.SEARCH_PATTERN)
        _warn_about_undated_sources(archive, after or before)
    if not any(hit.strong for hit in hits):
        print_message(
            "No strong match: it may not be in the footage. Things people wear or carry are never indexed."
        )


def _parse_box(text: str) -> list[float]:
    """Return the comma-separated numbers in `text`, the value of `--box`. Brackets are ignored."""
    try:
        return [float(value) for value in text.strip("[]() ").split(",")]
    except ValueError as error:
        raise passerby.UsageError(f"--box {text} is not four numbers: X1,Y1,X2,Y2") from error


def _format_query(query_fields: Mapping[str, object]) -> str:
    """Return the non-empty `query_fields` as "name: value; name: value"."""
    return "; ".join(f"{name}: {value}" for name, value in query_fields.items() if value not in (None, ""))


def list_sightings(
    camera: options.Camera = None,
    source: options.Source = None,
    label: options.Label = None,
    color: options.Color = None,
    after: options.After = None,
    before: options.Before = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    store: options.Store = options.DEFAULT_STORE,
    server: options.Server = None,
    as_json: options.Json = False,
) -> None:
    """List the objects in the store."""
    with options.open_archive(store, server) as archive:
        output_directory = None
        if out:
            output_directory = search_outputs.open_results_directory(
                archive, out, overwrite=overwrite, inputs=()
            )
            output_directory.check_replaceable([contact_sheet.FIRST_SHEET_NAME])
        sightings = archive.sightings(
            camera=camera, source=source, label=label, color=color, after=after, before=before
        )
        columns = {
            "sighting": lambda sighting: sighting.id,
            "label": lambda sighting: sighting.label,
            "color": lambda sighting: sighting.color or "-",
            "time": output.format_time_span,
            "clock": lambda sighting: output.format_clock_time(sighting.clock_start),
            "camera": lambda sighting: sighting.camera,
            "file": lambda sighting: sighting.source,
        }
        output.print_records(sightings, as_json, columns)
        if output_directory:
            views = [
                (view, f"{sighting.label} {view.time:.1f} s")
                for sighting in sightings
                for view in sighting.views
            ]
            files = _generate_thumbnail_files(archive, views)
            output_directory.write_files(files, stale_pattern=search_outputs.SIGHTINGS_PATTERN)
        _warn_about_undated_sources(archive, after or before)
    print_message(f"{format_count(len(sightings), 'sighting')}.")


def list_sources(
    store: options.Store = options.DEFAULT_STORE, server: options.Server = None, as_json: options.Json = False
) -> None:
    """List the videos and photos in the store."""
    columns = {
        "source": lambda source: source.id,
        "status": lambda source: f"{source.status} {source.reason}".strip(),
        "sightings": lambda source: source.sightings,
        "camera": lambda source: source.camera,
        "recorded": lambda source: output.format_clock_time(source.recorded_at),
        "time from": lambda source: source.time_source or "-",
        "file": lambda source: source.path,
    }
    with options.open_archive(store, server) as archive:
        listed_sources = archive.sources()
    output.print_records(listed_sources, as_json, columns)
    for source in listed_sources:
        if source.time_warning:
            print_message(f"warning: {source.path}: {source.time_warning}")


def show_query_log(
    verify: Annotated[
        bool, Option("--verify", help="Verify the hash chain and print its latest hash.")
    ] = False,
    anchor: Annotated[
        str | None, Option(metavar="HASH", help="Also verify that the log contains this earlier hash.")
    ] = None,
    store: options.Store = options.DEFAULT_STORE,
    server: options.Server = None,
    as_json: options.Json = False,
) -> None:
    """Show the query log, or verify that it has not been modified."""
    columns = {
        "entry": lambda entry: entry.number,
        "time": lambda entry: entry.time,
        "user": lambda entry: entry.user,
        "action": lambda entry: entry.action,
        "purpose": lambda entry: entry.purpose or "-",
        "query": lambda entry: json.dumps(entry.query, ensure_ascii=False),
        "outcome": lambda entry: entry.outcome,
    }
    with options.open_archive(store, server) as archive:
        if verify or anchor:
            latest_hash = archive.verify_log(anchor)
            print(json.dumps({"hash": latest_hash}) if as_json else latest_hash)
            print_message(
                "The query log is intact. Store this hash elsewhere, to verify it later with --anchor."
            )
        else:
            output.print_records(archive.log(), as_json, columns)


def _generate_thumbnail_files(
    archive: "Archive", views: Iterable[tuple[passerby.View, str]]
) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of the thumbnails and contact sheets for `views`: (view, caption) pairs."""
    thumbnails = ((view.id, caption, archive.thumbnail(view.id)) for view, caption in views)
    return contact_sheet.generate_thumbnail_files(thumbnails)


def _generate_export_files(
    archive: "Archive", hits: list[passerby.Hit], clip_count: int, query: str, purpose: str
) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of the table and page of `hits`, and of clips of the first `clip_count`."""
    export = archive.export(hits, query=query, purpose=purpose)
    yield search_outputs.TABLE_NAME, export.csv
    yield search_outputs.PAGE_NAME, export.html
    video_hits = [hit for hit in hits[:clip_count] if hit.sighting.end]
    with output.show_progress_bar() as report_progress:
        for index, hit in enumerate(video_hits):
            report_progress("clips", index / len(video_hits))
            try:
                yield f"{hit.view.id}.mp4", archive.clip(hit.view.id, purpose=purpose)
            except passerby.BadInputError as error:
                print_message(f"No clip of {hit.view.id}: {error}")


def _warn_about_undated_sources(archive: "Archive", time_filter: str | None) -> None:
    """Print how many sources `time_filter` excludes because they have no recording time."""
    if not time_filter:
        return
    undated_count = archive.overview().undated
    if undated_count:
        print_message(f"Left out: {format_count(undated_count, 'source')} with no recording time.")
