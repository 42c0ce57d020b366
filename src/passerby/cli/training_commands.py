"""The `train` commands, and the `tune` commands, which take the same options and search hyperparameters."""

import json
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import passerby
from passerby.cli import options, output
from passerby.cli.help import Command, Group
from passerby.cli.options import make_path_option
from passerby.cli.output import print_message

train_app = typer.Typer(help="Train an embedder or an attacker.", no_args_is_help=True, cls=Group)
tune_app = typer.Typer(help="Search for the best training settings.", no_args_is_help=True, cls=Group)

_DEFAULT_TRIAL_COUNT = 16
_RAY_PANEL = "On Ray"
Out = Annotated[Path, make_path_option("DIR", "Write the model, or the results of a search, here.")]
SettingsFile = Annotated[
    Path | None, make_path_option("FILE", "Training settings, in TOML, such as a search's best.toml.")
]
Trials = Annotated[
    int | None,
    Option(metavar="N", help=f"For tune: the number of trials. The default is {_DEFAULT_TRIAL_COUNT}."),
]
Workers = Annotated[
    int | None,
    Option(
        metavar="N",
        help="The number of workers, or of concurrent trials. The default is 1.",
        rich_help_panel=_RAY_PANEL,
    ),
]
Cluster = Annotated[
    str | None,
    Option(envvar="RAY_ADDRESS", metavar="ADDRESS", help="Run on this cluster.", rich_help_panel=_RAY_PANEL),
]
Storage = Annotated[
    Path | None,
    make_path_option("DIR", "A checkpoint directory that all nodes share.", rich_help_panel=_RAY_PANEL),
]


def train_embedder(
    context: typer.Context,
    objects: Annotated[
        Path, make_path_option("PATH", "A directory per object, YouTube-VIS or OVIS JSON, DAVIS, or footage.")
    ],
    out: Out,
    people: Annotated[Path | None, make_path_option("PATH", "People, with or without labels.")] = None,
    backbone: Annotated[
        str | None, Option(metavar="MODEL", help="clip (the default), resnet152, caformer or eva02.")
    ] = None,
    trains: Annotated[
        str | None, Option(metavar="PART", help="adapter (the default), blocks or everything.")
    ] = None,
    people_are: Annotated[
        str | None, Option(metavar="MODE", help="confused (the default), instances or left-out.")
    ] = None,
    steps: Annotated[int | None, Option(metavar="N", help="The number of training steps.")] = None,
    batch: Annotated[int | None, Option(metavar="N", help="Objects per step, over all workers.")] = None,
    settings: SettingsFile = None,
    trials: Trials = None,
    workers: Workers = None,
    cluster: Cluster = None,
    storage: Storage = None,
    cache: options.Cache = None,
    overwrite: options.Overwrite = False,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """An embedder that re-identifies objects but not people."""
    arguments = dict(locals())
    from passerby import train

    _run_training_command(train.embedder, **arguments)


def train_attacker(
    context: typer.Context,
    people: Annotated[Path, make_path_option("PATH", "Labelled people.")],
    out: Out,
    recipe: Annotated[
        str | None, Option(metavar="NAME", help="parts (the default), finetune or crid.")
    ] = None,
    graphs: Annotated[Path | None, make_path_option("FILE", "Scene graphs, for the recipe crid.")] = None,
    epochs: Annotated[float | None, Option(metavar="N", help="The number of training epochs.")] = None,
    settings: SettingsFile = None,
    trials: Trials = None,
    workers: Workers = None,
    cluster: Cluster = None,
    storage: Storage = None,
    overwrite: options.Overwrite = False,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """A person re-identification model, to use as an attack in audits."""
    arguments = dict(locals())
    from passerby import train

    _run_training_command(train.attacker, **arguments)


for group in (train_app, tune_app):
    group.command("embedder", cls=Command)(train_embedder)
    group.command("attacker", cls=Command)(train_attacker)


def _run_training_command(
    train_function: Callable[..., Any],
    context: typer.Context,
    trials: int | None,
    cluster: str | None,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Call `train_function` with `arguments` and print its result. Under `tune`, it runs a search."""
    cluster = _resolve_cluster_address(cluster)
    is_search = context.parent is not None and context.parent.info_name == "tune"
    if trials is not None and not is_search:
        raise passerby.UsageError(f"--trials {trials} is only valid with `passerby tune`")
    if trials is None and is_search:
        trials = _DEFAULT_TRIAL_COUNT
    # Ray prints its log on standard output, which is reserved for results.
    with output.show_progress_bar() as report_progress, redirect_stdout(sys.stderr):
        result = train_function(**arguments, cluster=cluster, trials=trials, progress=report_progress)
    output_directory = arguments["out"]
    if is_search:
        _print_trials(result, as_json)
        print_message(
            f"The trials are in {output_directory}. Train with --settings {output_directory / 'best.toml'}"
        )
        return
    _print_model_card(result, as_json)
    if context.info_name == "embedder":
        from passerby.services.training.model_card import summarize_card

        print_message(summarize_card(result))
    print_message(f"The model and its card are in {output_directory}")


def _resolve_cluster_address(cluster: str | None) -> str | None:
    """Return `cluster`, or None if it is the URL in $RAY_ADDRESS. Any other URL is a `UsageError`.

    Users set $RAY_ADDRESS to the dashboard's URL for `ray job submit`, and `--cluster` defaults to it.
    """
    if cluster is None or not cluster.startswith(("http://", "https://")):
        return cluster
    if cluster != os.environ.get("RAY_ADDRESS"):
        raise passerby.UsageError(
            f"--cluster takes the head's HOST:PORT, not {cluster}: give a URL to `ray job submit`"
        )
    return None


def _print_trials(trials: list[dict[str, Any]], as_json: bool) -> None:
    """Print a search's `trials` as JSON Lines or as a table."""
    if as_json:
        print(*map(json.dumps, trials), sep="\n")
    else:
        _print_rows(trials)


def _print_model_card(card: dict[str, Any], as_json: bool) -> None:
    """Print `card` as JSON, or its audit results as a table with one row for each attack."""
    if as_json:
        print(json.dumps(card))
        return
    rows = []
    for subject, attacks_by_model in card["audit"].items():
        for model, attacks in attacks_by_model.items():
            for attack in attacks:
                rows.append(
                    {
                        "of": subject,
                        "model": model,
                        "attack": attack["name"],
                        "mAP": attack["map"],
                        "chance": attack["chance"]["map"],
                    }
                )
    _print_rows(rows)


def _print_rows(rows: list[dict[str, Any]]) -> None:
    """Print `rows` as a table whose columns are the keys of the first row."""
    if rows:
        output.print_table(rows, {key: partial(_format_value, key) for key in rows[0]})


def _format_value(key: str, row: dict[str, Any]) -> object:
    """Return `row[key]`, formatted to three significant digits if it is a float."""
    return f"{row[key]:.3g}" if isinstance(row[key], float) else row[key]
