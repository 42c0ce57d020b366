"""The `anonymize` command, which redacts people and plates in photos and videos for publication."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from passerby.cli import options, output
from passerby.cli.audit_commands import exceeds_max_risk, print_verdict
from passerby.cli.options import make_path_option
from passerby.cli.output import print_message

_FAILED_STATUSES = {"failed", "partial", "outdated"}
_REPORTED_STATUSES = _FAILED_STATUSES | {"edited", "deleted"}
_MAX_LISTED_FILES = 20


def anonymize_files(
    path: Annotated[
        str, Argument(metavar="PATH", help="A photo, a video, or a directory of them or of person crops.")
    ],
    out: Annotated[Path, make_path_option("DIR", "Write the report here, and the treated files in files/.")],
    targets: Annotated[
        str | None,
        Option(metavar="NAMES", help="What to redact: people, plates or, by default, people,plates."),
    ] = None,
    treatment: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="head, targeted, silhouette or box. By default, the lightest that meets --max-risk.",
        ),
    ] = None,
    style: Annotated[
        str | None,
        Option(metavar="NAME", help="fill, inpaint or figure. By default fill, and figure for person crops."),
    ] = None,
    max_risk: Annotated[
        float | None,
        Option(
            metavar="RISK",
            help="The maximum mAP of an attack above chance. The default is 0.03 (3 points of mAP).",
        ),
    ] = None,
    also: Annotated[
        list[str] | None,
        Option(metavar="LABEL", help='Also redact objects with this label, such as "car". Repeatable.'),
    ] = None,
    corrections: Annotated[Path | None, make_path_option("FILE", "A CSV of regions to add or clear.")] = None,
    keep_audio: Annotated[bool, Option("--keep-audio", help="Copy the audio, voices included.")] = False,
    rename: Annotated[bool, Option("--rename", help="Use random file names, listed in names.csv.")] = False,
    unlabelled: Annotated[
        bool, Option("--unlabelled", help="Ignore labels: directory names, CSV files and gt.txt.")
    ] = False,
    start: Annotated[float | None, Option(metavar="SECONDS", help="Write each video from this time.")] = None,
    end: Annotated[float | None, Option(metavar="SECONDS", help="Write each video up to this time.")] = None,
    export: Annotated[
        str | None, Option(metavar="FORMAT", help="Also write the covered regions: coco, yolo, mot or cvat.")
    ] = None,
    reason: Annotated[
        str | None, Option(metavar="TEXT", help="Why the files are redacted, for redaction-log.html.")
    ] = None,
    overwrite: options.Overwrite = False,
    cache: options.Cache = None,
    server: options.Server = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Redact people and plates in photos and videos, and measure the remaining re-identification risk."""
    from passerby import audit

    with output.show_progress_bar() as report_progress:
        report = audit.anonymize(
            path,
            out=out,
            targets=targets,
            treatment=treatment,
            style=style,
            max_risk=max_risk,
            also=also,
            corrections=corrections,
            keep_audio=keep_audio,
            rename=rename,
            unlabelled=unlabelled,
            start=start,
            end=end,
            export=export,
            reason=reason,
            overwrite=overwrite,
            cache=cache,
            server=server,
            config=config,
            progress=report_progress,
        )
    if as_json:
        print(json.dumps(report))
    else:
        _print_treatments(report["treatments"])
    for file in report["files"]:
        if file["status"] in _REPORTED_STATUSES:
            print_message(f"{file['status']}: {file['file']}: {file['reason']}")
    for warning in report["warnings"]:
        print_message(f"warning: {warning}")
    status_counts = Counter(file["status"] for file in report["files"])
    print_message(output.format_file_counts("treated", status_counts))
    if report["annotations"]:
        print_message(f"Annotation files kept: {len(report['annotations'])}.")
    if left_out := report["left_out"]:
        surplus_count = len(left_out) - _MAX_LISTED_FILES
        remainder = f" and {surplus_count} more (see left_out in report.json)" if surplus_count > 0 else ""
        print_message(f"Left out: {', '.join(left_out[:_MAX_LISTED_FILES])}{remainder}.")
    print_message(f"Not covered: {'; '.join(report['not_covered'])}.")
    print_verdict(report, out)
    if exceeds_max_risk(report) or _FAILED_STATUSES.intersection(status_counts):
        raise typer.Exit(1)


def _print_treatments(treatments: list[dict[str, Any]]) -> None:
    """Print a table with one row for each of a report's `treatments`."""
    columns = {
        "treatment": lambda row: row["label"],
        "mAP": lambda row: f"{row['map']:.1%}",
        "chance": lambda row: f"{row['chance']:.1%}",
        "risk": lambda row: f"{row['risk']:.3f}",
        "pixels changed": lambda row: f"{row['pixels_changed']:.0%}",
        "people still found": lambda row: (
            "-" if row["people_still_found"] is None else f"{row['people_still_found']:.0%}"
        ),
    }
    output.print_table(treatments, columns)
