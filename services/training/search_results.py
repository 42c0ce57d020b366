"""Writes the results of a search: a table of trials, the best trial's settings, and a Pareto plot.

`objectives` maps each metric to "min" or "max". A row holds one trial's `varied_keys` and metrics.
"""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from passerby.services.audit.report import plots
from passerby.services.training.runner import TrainingJob
from passerby.shared.outputs import OutputDirectory

TABLE_NAME = "trials.csv"
SETTINGS_NAME = "best.toml"
PLOT_NAME = "pareto.png"
FILE_NAMES = (TABLE_NAME, SETTINGS_NAME, PLOT_NAME)


def find_pareto_front(costs: list[list[float]]) -> list[bool]:
    """Return, for each row of `costs`, whether no other row dominates it. Lower is better in every column."""
    return [not any(_is_dominated(row, other_row) for other_row in costs) for row in costs]


def _is_dominated(row: list[float], other_row: list[float]) -> bool:
    """Return whether `other_row` is lower than `row` in some column, and higher in none."""
    return other_row != row and all(other <= cost for other, cost in zip(other_row, row, strict=True))


def write_search_results(
    job: TrainingJob,
    output_directory: OutputDirectory,
    objectives: Mapping[str, str],
    varied_keys: Sequence[str],
    rows: list[dict[str, Any]],
) -> list[dict[str, Any]]:
    """Write `FILE_NAMES` to `output_directory`. Return `rows` sorted, with "best" set on the Pareto front."""
    rows = sorted(rows, key=lambda row: _compute_costs(row, objectives))
    is_on_front = find_pareto_front([_compute_costs(row, objectives) for row in rows])
    rows = [row | {"best": is_best} for row, is_best in zip(rows, is_on_front, strict=True)]
    # For an embedder this maximizes the object score minus the person score, so that a small gain in privacy
    # never outweighs a large loss on objects.
    best_row = min(rows, key=lambda row: sum(_compute_costs(row, objectives)))
    output_directory.write_files(
        [
            (TABLE_NAME, _format_table(rows)),
            (SETTINGS_NAME, _format_settings(job, {key: best_row[key] for key in varied_keys})),
            (PLOT_NAME, _plot_trials(rows, objectives, varied_keys)),
        ]
    )
    return rows


def is_result_file(
    job: TrainingJob, objectives: Mapping[str, str], varied_keys: Sequence[str], file: Path
) -> bool:
    """Return whether `file` is one of `FILE_NAMES` from this search, judging by the table beside it."""
    try:
        with file.with_name(TABLE_NAME).open(encoding="utf-8", newline="") as stream:
            rows = list(csv.DictReader(stream))
        trial_settings = [{key: float(row[key]) for key in varied_keys} for row in rows]
    except (OSError, ValueError, KeyError, TypeError, csv.Error):
        return False
    expected_columns = {*varied_keys, *objectives, "best"}
    if not rows or any(set(row) != expected_columns for row in rows):
        return False
    if file.name == SETTINGS_NAME:
        return file.read_bytes() in [_format_settings(job, settings) for settings in trial_settings]
    if file.name == PLOT_NAME:
        return file.read_bytes().startswith(b"\x89PNG")
    return True


def _compute_costs(row: dict[str, Any], objectives: Mapping[str, str]) -> list[float]:
    """Return the metrics in `row`, with those to maximize negated, so that lower is always better."""
    return [row[metric] if mode == "min" else -row[metric] for metric, mode in objectives.items()]


def _format_table(rows: list[dict[str, Any]]) -> bytes:
    """Return `rows` as CSV with a header."""
    table = io.StringIO()
    writer = csv.DictWriter(table, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return table.getvalue().encode()


def _format_settings(job: TrainingJob, trial_settings: dict[str, float]) -> bytes:
    """Return the settings of `job`, updated with `trial_settings`, as TOML."""
    settings = job.settings.model_dump(exclude_none=True) | trial_settings
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()).encode()


def _plot_trials(
    rows: list[dict[str, Any]], objectives: Mapping[str, str], varied_keys: Sequence[str]
) -> bytes:
    """Return a PNG scatter plot of `rows`: two objectives, or one against the first varied setting."""
    if len(objectives) > 1:
        x_key, y_key = objectives
        best_label = "Pareto front"
    else:
        x_key = varied_keys[0]
        (y_key,) = objectives
        best_label = "best"
    best_rows = [row for row in rows if row["best"]]
    figure, axes = plots.create_figure(4.5)
    axes.scatter([row[x_key] for row in rows], [row[y_key] for row in rows], color="grey", label="trials")
    axes.step(
        [row[x_key] for row in best_rows],
        [row[y_key] for row in best_rows],
        "o-",
        where="post",
        color="crimson",
        label=best_label,
    )
    axes.set(xlabel=x_key, ylabel=y_key)
    axes.legend(frameon=False)
    return plots.to_png(figure)
