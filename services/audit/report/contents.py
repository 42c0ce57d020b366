"""The contents of a report, and their rendering as `report.html` and `report.json`."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from passerby.services.audit.report import plots
from passerby.services.audit.report.verdict import MIN_IDENTITIES, Verdict
from passerby.services.audit.results import CHANCE_TOLERANCE, AttackResult, select_strongest
from passerby.shared.datasets.samples import SkippedInput
from passerby.shared.templates import render_template

_MAX_LISTED_PROBLEMS = 30
_ATTACK_COLUMNS = ("Attack", "mAP (chance)", "95% interval", "Rank-1", "Rank-5", "mAP@R", "mINP", "Finding")
_ATTACKS_TEXT = (
    "Each attack ranks the gallery images by their similarity to a query image. Its mean average precision "
    "(mAP) is 100% if all images of the query's person are ranked first. The highest mAP is a lower bound "
    "on the risk: a stronger attack may exist."
)


@dataclass(frozen=True)
class Section:
    """A section of the HTML page: a heading, a paragraph, and optionally a plot and a table."""

    title: str
    text: str
    png: bytes | None = None
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()


@dataclass
class Report:
    """The findings of one audit. Each step of the audit adds to it."""

    kind: str
    subject: str
    """What was audited, as a phrase that follows "Re-identification audit of"."""
    results: list[AttackResult] = field(default_factory=list)
    verdict: Verdict = field(default_factory=lambda: Verdict("unclear", "Nothing was measured", "", 1.0))
    clues: list[str] = field(default_factory=list)
    """Sentences for the top of the page on what identifies people."""
    advice: list[str] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    figures: dict[str, Any] = field(default_factory=dict)
    """The numbers behind `sections`, as top-level entries of the JSON."""
    notes: list[str] = field(default_factory=list)
    """Sentences on the method and its caveats."""
    skipped: dict[str, str] = field(default_factory=dict)
    """The reason for each check that did not run."""
    problems: list[SkippedInput] = field(default_factory=list)
    limit: float | None = None
    """The highest risk that passes if the user sets no `max_risk`."""

    def to_summary(self, max_risk: float | None = None) -> dict[str, Any]:
        """Return the contents of `report.json`. Its "passed" is whether the risk is at most `max_risk`."""
        if max_risk is None:
            max_risk = self.limit
        attack_metrics = [result.to_metrics() for result in self.results]
        strongest_metrics: dict[str, Any] = {}
        if self.results:
            strongest_name = select_strongest(self.results).name
            strongest_metrics = next(entry for entry in attack_metrics if entry["name"] == strongest_name)
        return {
            "kind": self.kind,
            "subject": self.subject,
            "verdict": asdict(self.verdict) | {"clues": self.clues, "advice": self.advice},
            "max_risk": max_risk,
            "passed": None if max_risk is None else self.verdict.risk <= max_risk,
            "attacks": attack_metrics,
            "strongest": strongest_metrics.get("name"),
            "chance": strongest_metrics.get("chance", {"map": None, "rank1": None}),
            **self.figures,
            "skipped": self.skipped,
            "notes": self.notes,
            "problems": [problem._asdict() for problem in self.problems],
            "version": version("passerby"),
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
        }

    def render_files(self, max_risk: float | None) -> dict[str, bytes]:
        """Return the contents of `report.html` and `report.json` by name, judged against `max_risk`."""
        summary = self.to_summary(max_risk)
        page = render_template(
            __package__,
            "report.html",
            report=self,
            summary=summary,
            sections=[build_attacks_section(self.results), *self.sections] if self.results else self.sections,
            causes=Counter(problem.cause for problem in self.problems).most_common(_MAX_LISTED_PROBLEMS),
            problems=self.problems[:_MAX_LISTED_PROBLEMS],
        )
        return {
            "report.html": page,
            "report.json": json.dumps(summary, indent=1, allow_nan=False).encode(),
        }


def format_percent(fraction: float) -> str:
    """Return `fraction` as a percentage with one decimal, or with two if it is between 0 and 1%."""
    return f"{fraction:.2%}" if 0 < fraction < 0.01 else f"{fraction:.1%}"


def format_points(fraction: float) -> str:
    """Return `fraction` in percentage points, without a unit."""
    return f"{100 * fraction:.1f}"


def format_interval(interval: Sequence[float]) -> str:
    """Return the bounds of `interval` as percentages, such as "1.0% to 2.5%"."""
    return " to ".join(map(format_percent, interval))


def build_attacks_section(results: Sequence[AttackResult], title: str = "Attacks", text: str = "") -> Section:
    """Return a section with a bar chart and a table of `results`. The default `text` explains mAP."""
    rows = [_build_attack_row(result) for result in results]
    bars = [
        plots.Bar(result.name, result.scores.map, result.interval, result.scores.chance) for result in results
    ]
    plot = plots.plot_bars(bars, "mAP, with its 95% confidence interval")
    return Section(title, text or _ATTACKS_TEXT, plot, _ATTACK_COLUMNS, rows)


def _build_attack_row(result: AttackResult) -> list[str]:
    """Return the cells of `result` under `_ATTACK_COLUMNS`."""
    metrics = result.to_metrics()

    def format_metric(key: str) -> str:
        return f"{format_percent(metrics[key])} ({format_percent(metrics['chance'][key])})"

    if result.beats_chance:
        finding = "above chance"
    elif (
        result.identity_count >= MIN_IDENTITIES
        or result.scores.map <= result.scores.chance + CHANCE_TOLERANCE
    ):
        finding = "no better than chance"
    else:
        finding = "too few identities"
    other_metrics = [format_metric(key) for key in ("rank1", "rank5", "map_at_r", "minp")]
    return [result.name, format_metric("map"), format_interval(result.interval), *other_metrics, finding]
