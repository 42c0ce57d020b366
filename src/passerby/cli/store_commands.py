"""Commands that modify a store: index, forget, clock, reembed, retention and check."""

import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import passerby
from passerby.cli import options, output
from passerby.cli.output import format_count, print_message

if TYPE_CHECKING:
    from passerby.archive import Archive

Yes = Annotated[bool, Option("--yes", help="Do not ask before erasing over half of the store.")]
DryRun = Annotated[bool, Option("--dry-run", help="List what would be erased, and change nothing.")]


def index_files(
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Videos, photos or directories of them.")],
    store: options.Store = options.DEFAULT_STORE,
    server: options.Server = None,
    camera: Annotated[
        str | None,
        Option(metavar="NAME", help="By default, the channel in the file name, or the directory's name."),
    ] = None,
    recorded_at: Annotated[
        str | None, Option(metavar="TIME", help="The start time of a single file.")
    ] = None,
    timezone: Annotated[
        str | None, Option(metavar="ZONE", help="For times without an offset: Europe/Berlin or +01:00.")
    ] = None,
    profile: Annotated[str | None, Option(metavar="NAME", help="fast (the default) or paper.")] = None,
    vocabulary: Annotated[
        str | None, Option(metavar="LABELS", help="Detect these labels instead of COCO's: parcel,ladder")
    ] = None,
    embedder: options.Embedder = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Find the objects in footage and store them, with people kept out."""
    grounding_dino = None
    if vocabulary is not None:
        grounding_dino = {"vocabulary": [label for label in vocabulary.split(",") if label.strip()]}
    settings = {"profile": profile, "embedder": embedder, "grounding_dino": grounding_dino}
    with (
        options.open_archive(store, server, create=None, config=config, **settings) as archive,
        output.show_progress_bar() as report_progress,
    ):

        def handle_progress(progress: passerby.Progress) -> None:
            report_progress(Path(progress.path).name, progress.done)
            if progress.outcome:
                _print_outcome(progress.outcome, as_json)

        outcomes = archive.index(
            paths, camera=camera, recorded_at=recorded_at, timezone=timezone, progress=handle_progress
        )
    status_counts = Counter(outcome.status for outcome in outcomes)
    sighting_count = sum(outcome.sightings for outcome in outcomes)
    person_count = sum(outcome.people_kept_out for outcome in outcomes)
    print_message(
        f"{format_count(sighting_count, 'sighting')} stored, "
        f"{format_count(person_count, 'person', 'people')} kept out. "
        + output.format_file_counts("indexed", status_counts)
    )
    if status_counts["failed"] or status_counts["partial"]:
        raise typer.Exit(1)


def _print_outcome(outcome: passerby.Outcome, as_json: bool) -> None:
    """Print the reason and the warning of one file's `outcome`, and the whole record if `as_json`."""
    if as_json:
        output.print_json(outcome)
    if outcome.status in {"failed", "partial"}:
        print_message(f"{outcome.status}: {outcome.path}: {outcome.reason}")
    elif outcome.status == "indexed" and outcome.reason:
        print_message(f"nothing stored: {outcome.path}: {outcome.reason}")
    if outcome.warning:
        print_message(f"warning: {outcome.path}: {outcome.warning}")


def forget_sources(
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help="Files, directories or source ids.")],
    store: options.Store = options.DEFAULT_STORE,
    server: options.Server = None,
    purpose: options.Purpose = "",
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Erase sources from the store. The original files are not modified."""
    with options.open_archive(store, server) as archive:
        erase = partial(archive.forget, sources, purpose=purpose)
        _run_erasure(archive, erase, yes, dry_run, as_json)


def correct_clock(
    camera: Annotated[str, Argument(metavar="CAMERA", help="The camera's name, as `sources` lists it.")],
    add: Annotated[float, Option(metavar="SECONDS", help="The offset: -90 for a clock that is 90 s fast.")],
    store: options.Store = options.DEFAULT_STORE,
    server: options.Server = None,
) -> None:
    """Correct a camera's clock, for all of its sources."""
    with options.open_archive(store, server) as archive:
        archive.set_clock(camera, add)
    print_message(f"Clock times of {camera} are now {add:+g} s from what it recorded.")


def reembed_store(
    store: options.Store = options.DEFAULT_STORE,
    server: options.Server = None,
    embedder: options.Embedder = None,
    people: Annotated[
        Path | None, options.make_path_option("PATH", "Labelled people to validate a new embedder on.")
    ] = None,
    config: options.Config = None,
) -> None:
    """Embed the store's thumbnails again, with a model that does not raise the re-identification risk."""
    with (
        options.open_archive(store, server, config=config) as archive,
        output.show_progress_bar() as report_progress,
    ):
        view_count = archive.reembed(embedder, people=people, progress=partial(report_progress, "thumbnails"))
    print_message(f"Embedded {format_count(view_count, 'view')} again.")


def configure_retention(
    days: Annotated[
        float | None,
        Argument(metavar="DAYS", help="0 keeps sources indefinitely. Omit it to show the period."),
    ] = None,
    store: options.Store = options.DEFAULT_STORE,
    server: options.Server = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Set or show the retention period. Older sources are erased, now and in future."""
    with options.open_archive(store, server) as archive:
        if days is not None:
            _run_erasure(archive, partial(archive.set_retention, days), yes, dry_run, as_json)
        days = archive.retention()
    print_message(
        f"Sources are forgotten after {days:g} days."
        if days
        else "Sources are kept until they are forgotten."
    )


def check_store(
    store: options.Store = options.DEFAULT_STORE, config: options.Config = None, as_json: options.Json = False
) -> None:
    """Verify a store, repair what can be repaired, and rebuild its index."""
    with (
        options.open_archive(store, None, config=config) as archive,
        output.show_progress_bar() as report_progress,
    ):
        faults = archive.check(progress=partial(report_progress, "views"))
    output.print_records(
        faults,
        as_json,
        {"mended": lambda fault: "yes" if fault.mended else "no", "problem": lambda fault: fault.problem},
    )
    if not all(fault.mended for fault in faults):
        print_message("Some problems could not be repaired. A backup may still hold the missing data.")
        raise typer.Exit(1)
    print_message("The store is intact, and its index has been rebuilt.")


def _run_erasure(
    archive: "Archive", erase: Callable[..., list[passerby.Source]], yes: bool, dry_run: bool, as_json: bool
) -> None:
    """Call `erase`, which takes the options of `Archive.forget`, asking first if it needs confirmation."""
    try:
        sources = erase(dry_run=dry_run, yes=yes)
    except passerby.ConfirmationRequiredError as error:
        if sys.stdin is None or not sys.stdin.isatty():
            raise passerby.UsageError(f"{error}: add --yes to confirm, or --dry-run to list them") from error
        preview = erase(dry_run=True)
        if not _confirm_erasure(preview, archive.overview().sources):
            print_message("Nothing was changed.")
            raise typer.Exit(1) from None
        sources = erase(yes=False, confirmed=preview)
    output.print_records(
        sources, as_json, {"source": lambda source: source.id, "file": lambda source: source.path}
    )
    print_message(f"{'Would erase' if dry_run else 'Erased'} {_summarize_sources(sources)}.")


def _confirm_erasure(sources: list[passerby.Source], total_source_count: int) -> bool:
    """Ask on the terminal whether to erase `sources`, and return whether the user agreed."""
    print_message(
        f"This permanently erases {_summarize_sources(sources)}, of {total_source_count} in the store."
    )
    print("Erase them? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in {"y", "yes"}


def _summarize_sources(sources: list[passerby.Source]) -> str:
    """Return the counts of `sources` as text, such as "2 sources with 5 sightings"."""
    sighting_count = sum(source.sightings for source in sources)
    return f"{format_count(len(sources), 'source')} with {format_count(sighting_count, 'sighting')}"
