"""The `audit` commands, which measure re-identification risk.

Each command passes its parameters to the function of `passerby.audit` that has the command's name.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from passerby.cli import options, output
from passerby.cli.help import Command, Group
from passerby.cli.options import make_path_option
from passerby.cli.output import format_count, print_message

audit_app = typer.Typer(
    help="Measure who can be re-identified, and by which attributes.", no_args_is_help=True, cls=Group
)

Out = Annotated[Path, make_path_option("DIR", "Write report.html and report.json here.")]
Minutes = Annotated[
    float | None,
    Option(metavar="MINUTES", help="The time budget for the slower attacks and checks. The default is 4."),
]
MaxRisk = Annotated[
    float | None,
    Option(metavar="RISK", help="Fail if an attack's mAP may be this far above chance: 0.03 is 3 points."),
]
ShowPeople = Annotated[bool, Option("--show-people", help="Include images of people in the report.")]
Crid = Annotated[bool, Option("--crid", help="Also train cRID's published model, which takes minutes.")]
_MAX_PRINTED_PROBLEMS = 20
_PEOPLE_HELP = "Labelled people: a directory per person, Market-1501, a CSV of labels or MOT ground truth."


@audit_app.command("dataset", cls=Command)
def audit_dataset(
    path: Annotated[
        Path,
        Argument(
            metavar="PATH", parser=options.parse_path, help=f"{_PEOPLE_HELP} Or unlabelled videos and photos."
        ),
    ],
    out: Out,
    graphs: Annotated[Path | None, make_path_option("FILE", "Scene graphs of the dataset's images.")] = None,
    unlabelled: Annotated[
        bool, Option("--unlabelled", help="Do not read directory names as identities.")
    ] = False,
    crid: Crid = False,
    attacker: Annotated[
        Path | None, make_path_option("DIR", "Also attack with this trained attacker.")
    ] = None,
    minutes: Minutes = None,
    max_risk: MaxRisk = None,
    show_people: ShowPeople = False,
    cache: options.Cache = None,
    overwrite: options.Overwrite = False,
    server: options.Server = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Audit images or videos before you publish them."""
    arguments = dict(locals())
    from passerby import audit

    _run_audit(audit.dataset, **arguments)


@audit_app.command("graphs", cls=Command)
def audit_graphs(
    train: Annotated[Path, make_path_option("FILE", "Scene graphs to train the attacker on.")],
    query: Annotated[Path, make_path_option("FILE", "Scene graphs of the people to search for.")],
    gallery: Annotated[Path, make_path_option("FILE", "Scene graphs to search in.")],
    out: Out,
    crid: Crid = False,
    minutes: Minutes = None,
    max_risk: MaxRisk = None,
    overwrite: options.Overwrite = False,
    server: options.Server = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Audit scene graphs of people, without their images."""
    arguments = dict(locals())
    from passerby import audit

    _run_audit(audit.graphs, **arguments)


@audit_app.command("model", cls=Command)
def audit_model(
    model: Annotated[
        str,
        Argument(metavar="MODEL", help="An open_clip or timm model, a training run, or an .npz of vectors."),
    ],
    out: Out,
    people: Annotated[Path | None, make_path_option("PATH", _PEOPLE_HELP)] = None,
    objects: Annotated[Path | None, make_path_option("PATH", "A directory per object.")] = None,
    minutes: Minutes = None,
    max_risk: MaxRisk = None,
    show_people: ShowPeople = False,
    cache: options.Cache = None,
    overwrite: options.Overwrite = False,
    server: options.Server = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Audit how well a model re-identifies people and objects."""
    arguments = dict(locals())
    from passerby import audit

    _run_audit(audit.model, **arguments)


@audit_app.command("store", cls=Command)
def audit_store(
    people: Annotated[Path, make_path_option("PATH", _PEOPLE_HELP)],
    out: Out,
    store: options.Store = options.DEFAULT_STORE,
    minutes: Minutes = None,
    max_risk: MaxRisk = None,
    overwrite: options.Overwrite = False,
    server: options.Server = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Measure how much of labelled people a store's settings would keep. The store is not modified."""
    arguments = dict(locals())
    from passerby import audit

    _run_audit(audit.store, **arguments)


def _run_audit(audit_function: Callable[..., dict[str, Any]], as_json: bool, **arguments: Any) -> None:
    """Call `audit_function` with `arguments` and print its report. Exit with 1 above `--max-risk`."""
    with output.show_progress_bar() as report_progress:
        report = audit_function(**arguments, progress=report_progress)
    if as_json:
        print(json.dumps(report))
    else:
        _print_attacks(report["attacks"])
    for name, reason in report["skipped"].items():
        print_message(f"not run: {name}: {reason}")
    problems = report["problems"]
    for problem in problems[:_MAX_PRINTED_PROBLEMS]:
        print_message(f"left out: {problem['name']}: {problem['cause']}")
    if problems:
        print_message(f"Left out {format_count(len(problems), 'input')}. report.json lists them all.")
    print_verdict(report, arguments["out"])
    if exceeds_max_risk(report):
        raise typer.Exit(1)


def _print_attacks(attacks: list[dict[str, Any]]) -> None:
    """Print a table with one row for each of a report's `attacks`."""
    columns = {
        "attack": lambda attack: attack["name"],
        "mAP": lambda attack: f"{attack['map']:.1%}",
        "95% interval": lambda attack: "{:.1%} to {:.1%}".format(*attack["map_interval"]),
        "chance": lambda attack: f"{attack['chance']['map']:.1%}",
        "Rank-1": lambda attack: f"{attack['rank1']:.1%}",
    }
    output.print_table(attacks, columns)


def exceeds_max_risk(report: dict[str, Any]) -> bool:
    """Return whether the risk in `report` is above its limit. False if no limit applies."""
    return report["passed"] is False


def print_verdict(report: dict[str, Any], output_directory: Path) -> None:
    """Print the verdict of `report`, the path of its page in `output_directory`, and any failure."""
    verdict = report["verdict"]
    print_message(f"{verdict['headline']}. {verdict['reason']}")
    print_message(f"The report is {output_directory / 'report.html'}")
    if exceeds_max_risk(report):
        print_message(
            f"failed: the risk may be {verdict['risk']:.3f}, and --max-risk is {report['max_risk']:g}."
        )
