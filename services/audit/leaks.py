"""The guard's leak rates, by the height and brightness of people and by the user's group columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict

from scipy.stats import binomtest

from passerby.services.audit.exposure import MIN_EXPOSED_FRACTION
from passerby.services.audit.report.contents import Report, Section, format_interval, format_percent

_HEIGHT_BINS_PIXELS = {
    "under 50 pixels": 50,
    "50 to 100 pixels": 100,
    "100 to 200 pixels": 200,
    "200 pixels or more": float("inf"),
}
_BRIGHTNESS_BINS = {"dark": 64, "dim": 128, "bright": 256}
_MAX_GROUPS_PER_COLUMN = 30
"""A column with more distinct values is not reported."""


@dataclass(frozen=True)
class Appearance:
    """One person in one photo or video."""

    file: str
    visible_fraction: float
    """The largest fraction of the person's pixels that the stored views of one frame show."""
    height_pixels: float
    brightness: float
    """The mean pixel value in the person's box, from 0 to 255."""
    groups: dict[str, str]
    """The person's value in each group column of the label table."""

    @property
    def leaked(self) -> bool:
        return self.visible_fraction > MIN_EXPOSED_FRACTION


class LeakRate(TypedDict):
    """The leak rate of one group, as it appears in the report's JSON."""

    by: str
    group: str
    people: int
    leaked: int
    rate: float
    rate_interval: list[float]


def add_leak_tables(report: Report, appearances: Sequence[Appearance]) -> LeakRate:
    """Add the leak rate of each group of `appearances` to `report`, and return the overall rate."""
    rates = []
    for criterion, groups in _group_appearances(appearances).items():
        if len(groups) <= _MAX_GROUPS_PER_COLUMN:
            rates += [_compute_rate(criterion, name, members) for name, members in groups.items() if members]
    leaked = [
        {"file": appearance.file, "shown": appearance.visible_fraction}
        for appearance in appearances
        if appearance.leaked
    ]
    report.figures["leaks"] = {"rates": rates, "leaked": leaked}
    columns = ["By", "Group", "Leaked", "Rate", "95% interval"]
    rows = [
        [
            rate["by"],
            rate["group"],
            f"{rate['leaked']} of {rate['people']}",
            format_percent(rate["rate"]),
            format_interval(rate["rate_interval"]),
        ]
        for rate in rates
    ]
    text = (
        f"A person leaks if more than {MIN_EXPOSED_FRACTION:.0%} of their pixels are in a stored view. "
        "Each counts once for every photo or video that they are in. "
        "Where labels are boxes, the ground in the box counts as theirs."
    )
    report.sections.append(Section("Who leaks", text, None, columns, rows))
    return rates[0]


def _group_appearances(appearances: Sequence[Appearance]) -> dict[str, dict[str, list[Appearance]]]:
    """Return `appearances` by grouping criterion and then by group. The first group holds all of them."""
    groups: dict[str, dict[str, list[Appearance]]] = {
        "everyone": {"all": list(appearances)},
        "height": {name: [] for name in _HEIGHT_BINS_PIXELS},
        "brightness": {name: [] for name in _BRIGHTNESS_BINS},
    }
    for appearance in appearances:
        groups["height"][_find_bin(appearance.height_pixels, _HEIGHT_BINS_PIXELS)].append(appearance)
        groups["brightness"][_find_bin(appearance.brightness, _BRIGHTNESS_BINS)].append(appearance)
        for column, value in appearance.groups.items():
            groups.setdefault(f"column {column}", {}).setdefault(value, []).append(appearance)
    return groups


def _find_bin(value: float, upper_bounds: Mapping[str, float]) -> str:
    """Return the name of the first of `upper_bounds` that is greater than `value`."""
    return next(name for name, upper_bound in upper_bounds.items() if value < upper_bound)


def _compute_rate(criterion: str, group: str, appearances: Sequence[Appearance]) -> LeakRate:
    """Return the fraction of `appearances` that leaked, with its 95% Wilson score interval."""
    leaked_count = sum(appearance.leaked for appearance in appearances)
    interval = binomtest(leaked_count, len(appearances)).proportion_ci(method="wilson")
    return {
        "by": criterion,
        "group": group,
        "people": len(appearances),
        "leaked": leaked_count,
        "rate": leaked_count / len(appearances),
        "rate_interval": [float(bound) for bound in interval],
    }
