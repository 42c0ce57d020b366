"""The plots in reports. Each `plot_*` function returns a PNG."""

import io
import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import PercentFormatter

from passerby.shared.geometry import Array
from passerby.shared.images import RgbImage

_FIGURE_WIDTH_INCHES = 8
_BLUE = "#3b6ea5"
_RED = "#b3261e"
_MAX_LABEL_LENGTH = 40
_MAX_COLORED_IDENTITIES = 10
_MIN_TILE_COLUMNS = 8
_TALL_ASPECT_RATIO = 1.4
"""A contact sheet has more columns if the median height / width of its images is above this."""


class Bar(NamedTuple):
    """One bar of a chart. `value`, `interval` and `chance` are fractions."""

    name: str
    value: float
    interval: Sequence[float] | None = None
    chance: float | None = None


class Branch(NamedTuple):
    """One node of a scene graph with its weight. `leaves` has the name and weight of each attribute."""

    name: str
    weight: float
    leaves: list[tuple[str, float]]


class TradeoffPoint(NamedTuple):
    """The risk and the utility of one anonymization treatment."""

    name: str
    risk: float
    changed_fraction: float
    """The fraction of pixels that the treatment changes."""
    detected_fraction: float | None
    """The fraction of people who are still detected, if that was measured."""
    is_control: bool


def plot_bars(bars: Sequence[Bar], axis_label: str) -> bytes:
    """Return a horizontal chart of `bars` in percent, with their intervals and chance levels."""
    figure, axes = create_figure(0.8 + 0.3 * len(bars))
    axes.barh(range(len(bars)), [bar.value for bar in bars], color=_BLUE, height=0.65)
    axes.set_yticks(range(len(bars)), [_sanitize_label(bar.name) for bar in bars])
    for index, bar in enumerate(bars):
        if bar.interval:
            axes.plot(bar.interval, [index, index], color="black")
    chance_levels = {index: bar.chance for index, bar in enumerate(bars) if bar.chance is not None}
    if chance_levels:
        axes.scatter(
            list(chance_levels.values()),
            list(chance_levels),
            marker="|",
            s=220,
            color=_RED,
            label="chance",
            zorder=3,
        )
        axes.set_xlim(0, 1)
        figure.legend(loc="outside right upper", frameon=False)
    axes.invert_yaxis()
    axes.set_xlabel(axis_label)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return to_png(figure)


def plot_clusters(points: Array, identities: Array) -> bytes:
    """Return a scatter plot of `points`, float (N, 2). The ten most frequent `identities` are colored."""
    figure, axes = create_figure(4)
    distinct_identities, counts = np.unique(identities, return_counts=True)
    colored_identities = distinct_identities[np.argsort(-counts, kind="stable")[:_MAX_COLORED_IDENTITIES]]
    axes.scatter(points[:, 0], points[:, 1], s=10, color="#c9ced4")
    for color_index, identity in enumerate(colored_identities):
        identity_points = points[identities == identity]
        axes.scatter(
            identity_points[:, 0], identity_points[:, 1], s=28, color=colormaps["tab10"](color_index)
        )
    axes.set_axis_off()
    return to_png(figure)


def plot_tree(branches: Sequence[Branch], edges: Sequence[tuple[int, int]]) -> bytes:
    """Return a diagram with `branches` in a column and their leaves to the right, redder with weight.

    Each of `edges` is a pair of indices into `branches`, and is drawn as an arc.
    """
    row_counts = [max(len(branch.leaves), 1) for branch in branches]
    total_row_count = sum(row_counts)
    figure, axes = create_figure(0.3 + 0.3 * total_row_count)
    first_rows = np.cumsum(row_counts) - row_counts
    node_ys = first_rows + (np.array(row_counts) - 1) / 2
    node_weights = [branch.weight for branch in branches]
    leaf_weights = [weight for branch in branches for _, weight in branch.leaves]
    max_weight = max(1e-9, *node_weights, *leaf_weights)

    def draw_label(x: float, y: float, name: str, weight: float) -> None:
        color = colormaps["Reds"](0.7 * max(weight, 0) / max_weight)
        style = {"boxstyle": "round", "facecolor": color, "edgecolor": "#8a929b"}
        axes.text(x, y, _sanitize_label(name), va="center", bbox=style, fontsize=9)

    for branch, first_row, node_y in zip(branches, first_rows, node_ys, strict=True):
        draw_label(0.15, node_y, branch.name, branch.weight)
        for leaf_y, (name, weight) in enumerate(branch.leaves, first_row):
            axes.plot([0.16, 0.4, 0.56], [node_y, node_y, leaf_y], color="#b4bac1", linewidth=1)
            draw_label(0.56, leaf_y, name, weight)
    angles = np.linspace(0, np.pi, 20)
    for source, target in edges:
        arc_width = 0.03 + 0.1 * abs(node_ys[source] - node_ys[target]) / total_row_count
        arc_ys = node_ys[source] + (node_ys[target] - node_ys[source]) * (1 - np.cos(angles)) / 2
        axes.plot(0.15 - arc_width * np.sin(angles), arc_ys, color="#59636e", linewidth=1)
    axes.set(xlim=(0, 1), ylim=(total_row_count - 0.4, -0.6))
    axes.set_axis_off()
    return to_png(figure)


def plot_tiles(images: Sequence[RgbImage], heat_maps: Sequence[Array] = ()) -> bytes:
    """Return `images` numbered in one row, overlaid with any `heat_maps`, each float (rows, columns)."""
    figure = Figure((_FIGURE_WIDTH_INCHES, 2.1), layout="constrained")
    for index, axes in enumerate(figure.subplots(1, max(len(images), _MIN_TILE_COLUMNS))):
        axes.set_axis_off()
        if index < len(images):
            axes.imshow(images[index], extent=(0, 1, 2, 0))
            axes.set_title(str(index + 1), fontsize=10)
        if index < len(heat_maps):
            normalized = heat_maps[index].clip(0) / max(heat_maps[index].max(), 1e-12)
            axes.imshow(normalized, extent=(0, 1, 2, 0), cmap="inferno", alpha=0.65, interpolation="bicubic")
    return to_png(figure)


def plot_contact_sheet(images: Sequence[RgbImage]) -> bytes:
    """Return `images` numbered in a grid."""
    aspect_ratio = float(np.median([image.shape[0] / image.shape[1] for image in images]))
    column_count = 6 if aspect_ratio > _TALL_ASPECT_RATIO else 3
    row_count = math.ceil(len(images) / column_count)
    row_height_inches = 0.25 + min(aspect_ratio, 3) * _FIGURE_WIDTH_INCHES / column_count
    figure = Figure((_FIGURE_WIDTH_INCHES, row_count * row_height_inches))
    figure.subplots_adjust(0, 0, 1, 1 - 0.25 / figure.get_figheight(), 0.03, 0.14)
    for number, image in enumerate(images, 1):
        axes = figure.add_subplot(row_count, column_count, number)
        axes.imshow(image)
        axes.set_title(str(number), fontsize=9, pad=2)
        axes.set_axis_off()
    return to_png(figure)


def plot_tradeoff(points: Sequence[TradeoffPoint], max_risk: float) -> bytes:
    """Return two plots of the risk of `points`: against pixels changed, and against people still detected.

    The controls are joined into one line, and `max_risk` is a horizontal line.
    """
    figure = Figure((_FIGURE_WIDTH_INCHES, 4.4), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    controls = [point for point in points if point.is_control]
    treatments = [point for point in points if not point.is_control]
    if controls:
        changed_fractions = [point.changed_fraction for point in controls]
        risks = [100 * point.risk for point in controls]
        left.plot(changed_fractions, risks, ".--", color="#8a929b", label="random cells")
    for index, point in enumerate(treatments):
        style = {"color": colormaps["tab10"](index), "marker": "os^vDP"[index], "s": 50, "zorder": 3}
        left.scatter(point.changed_fraction, 100 * point.risk, label=_sanitize_label(point.name), **style)
        detected_fraction = np.nan if point.detected_fraction is None else point.detected_fraction
        right.scatter(detected_fraction, 100 * point.risk, **style)
    for axes, label in ((left, "Pixels changed"), (right, "People still found")):
        axes.axhline(100 * max_risk, color=_RED, linewidth=1, label="risk limit" if axes is left else None)
        axes.set(xlabel=label, xlim=(-0.04, 1.04))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.spines[["top", "right"]].set_visible(False)
    left.set_ylabel("Risk, in mAP points above chance")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return to_png(figure)


def create_figure(height_inches: float) -> tuple[Figure, Axes]:
    """Return a figure of the report's width and `height_inches`, and its one set of axes."""
    figure = Figure((_FIGURE_WIDTH_INCHES, height_inches), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def to_png(figure: Figure) -> bytes:
    """Return `figure` encoded as a PNG."""
    for text in figure.findobj(Text):
        text.set_parse_math(False)  # a name with two dollar signs is not a formula
    stream = io.BytesIO()
    # Matplotlib warns of glyphs that its font lacks. The tables show those names in full.
    with warnings.catch_warnings(action="ignore"):
        figure.savefig(stream, dpi=130)
    return stream.getvalue()


def _sanitize_label(name: str) -> str:
    """Return `name` truncated to `_MAX_LABEL_LENGTH`, with "?" for each unprintable character."""
    return "".join(character if character.isprintable() else "?" for character in name[:_MAX_LABEL_LENGTH])
