"""What the figures share: colours, labels, and the drawing of many rows."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.path import Path
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from daskdr.catalog.schema import Variable
from daskdr.core.arrays import Array
from daskdr.passes.model import FittedModel
from daskdr.report.observed import Observed
from daskdr.report.wording import class_names

# From the palette of Okabe and Ito, which colour-blind readers can tell apart.
DATA, MODEL, MUTED, INK = "#0072b2", "#d55e00", "#b4bcc4", "#30363d"
CLASS_COLORS = (DATA, MODEL, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", INK)
COUNTS = LinearSegmentedColormap.from_list("counts", ["#cfe3f2", DATA, "#04284a"])
GUIDE: dict[str, Any] = {"color": INK, "linewidth": 0.8, "linestyle": "--"}
MOST_POINTS, MOST_NAMED, LONGEST_ROW_NAME = 1200, 24, 24

Span = tuple[float, float]

_BINS = 48, 72
_MOST_ARROWS = 300
_ARROWS: dict[str, Any] = {"ls": "none", "ms": 14, "mew": 0.6, "mfc": "none", "mec": "#77828d"}
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ufffe\uffff]")


def axes(ax: Axes | None, size: tuple[float, float] = (4.6, 3.5)) -> Axes:
    """The given Axes, or those of a new figure of this size in inches."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=size, layout="constrained")[1]
    return ax


def height_for(n_rows: int) -> float:
    """The height in inches of a figure in which so many named rows stand clear of one another."""
    return max(3.2, 0.9 + 0.19 * n_rows)


def axes_for_rows(ax: Axes | None, n_rows: int) -> Axes:
    """`axes`, with room for `name_rows`."""
    return axes(ax, (5.2, height_for(n_rows)))


def literal(text: str, most: int = 44) -> str:
    """A user's text, shortened, and safe from being read as mathematics."""
    text = _UNPRINTABLE.sub(" ", text)
    if len(text) > most:  # Names in one catalog often differ only at their ends.
        text = f"{text[: most - 1 - most // 3]}…{text[len(text) - most // 3 :]}"
    return text.replace("$", r"\$")


def label(variable: Variable, prefix: str = "") -> str:
    """A column's name and unit."""
    unit = f" [{literal(variable.unit, 20)}]" if variable.unit else ""
    return f"{prefix}{literal(variable.name, 28)}{unit}"


def target_label(model: FittedModel, prefix: str = "") -> str:
    """The target's name and unit."""
    return label(model.inputs.targets[0], prefix)


def class_labels(model: FittedModel, most: int = 14) -> list[str]:
    """The names of the model's classes."""
    return [literal(name, most) for name in class_names(model.inputs.classes)]


def span(*values: Array) -> Span:
    """A range that shows the values, apart from a few wild ones."""
    joined = np.concatenate(values)
    if not len(joined := joined[np.isfinite(joined)]):
        return 0.0, 1.0
    least, low, high, most = np.quantile(joined, [0, 0.005, 0.995, 1])
    width = high - low or most - least or 1.0
    # The fewer the rows, the less a quantile says about which of them are wild.
    reach = width * np.clip(600 / len(values[0]), 0.15, 2.0)
    low, high = max(least, low - reach), min(most, high + reach)
    return float(low - 0.03 * width), float(high + 0.03 * width)


def draw_rows(
    ax: Axes,
    x: Array,
    y: Array,
    weight: Array | None,
    spans: tuple[Span, Span] | None = None,
    limit: Array | None = None,
    *,
    sideways: bool = False,
) -> None:
    """A dot for each of a few rows; for many, their binned counts.

    A `limit` is an arrow to the side on which the real y lies, or the real x if `sideways`.
    """
    across, up = spans or (span(x), span(y))
    if limit is not None:
        draw_limits(ax, x, y, limit, sideways=sideways)
        x, y, weight = x[limit == 0], y[limit == 0], None if weight is None else weight[limit == 0]
    if len(x) <= MOST_POINTS:
        ax.plot(x, y, **dots(len(x)), color=DATA)
    else:
        counts = np.histogram2d(y, x, _BINS[len(x) > 5000], (up, across), weights=weight)[0]
        draw_image(ax, shaded(counts), across, up, cmap=COUNTS, vmin=0, vmax=1)
    ax.set(xlim=across, ylim=up)


def draw_limits(ax: Axes, x: Array, y: Array, limit: Array, *, sideways: bool = False) -> None:
    """Arrows that start at the first few hundred limits."""
    shown = np.flatnonzero(limit)[:_MOST_ARROWS]
    for number, side in enumerate(np.unique(limit[shown]).tolist()):
        own = shown[limit[shown] == side]
        corners = side * np.array([(0, 0), (0, 1), (-0.2, 0.65), (0, 1), (0.2, 0.65)])
        ax.plot(
            x[own],
            y[own],
            marker=Path(corners[:, ::-1] if sideways else corners),
            label=None if number else "Limits",
            **_ARROWS,
        )


def dots(count: int) -> dict[str, Any]:
    """The style of a scatter of this many rows."""
    size, alpha = (3.6, 0.75) if count < 300 else (2.6, 0.55)
    return {"linestyle": "none", "marker": "o", "ms": size, "mew": 0, "alpha": alpha}


def shaded(counts: Array) -> Array:
    """Counts on a square-root scale from 0 to 1, with NaN for an empty bin."""
    filled = counts[counts > 0]
    # A bin of one row stays pale, however few rows the fullest holds.
    top = max(np.quantile(filled, 0.995), 12 * np.quantile(filled, 0.1)) if len(filled) else 1.0
    return np.where(counts > 0, np.sqrt(np.minimum(counts / top, 1)), np.nan)


def draw_image(ax: Axes, values: Array, across: Span, up: Span, **style: Any) -> Any:
    """A grid of values whose first row is the lowest."""
    extent = (*across, *up)
    return ax.imshow(
        values, origin="lower", extent=extent, aspect="auto", interpolation="none", **style
    )


def color_bar(ax: Axes, drawn: Any, name: str) -> None:
    """The key to an image, at the right of its Axes."""
    bar = ax.figure.colorbar(drawn, cax=ax.inset_axes((1.03, 0, 0.04, 1)), label=name)
    bar.ax.spines["outline"].set_visible(False)


def draw_classes(ax: Axes, x: Array, y: Array, observed: Observed) -> None:
    """Some of the rows, coloured by class."""
    step = -(-len(x) // (2 * MOST_POINTS))
    for k, name in enumerate(class_labels(observed.model)[: len(CLASS_COLORS)]):
        own = np.flatnonzero(observed.y[::step] == k) * step
        ax.plot(x[own], y[own], **dots(len(x)), color=CLASS_COLORS[k], label=f" {name}")
    ax.set(xlim=span(x), ylim=span(y))
    legend(ax, markerscale=2)


def draw_histograms(ax: Axes, values: Array, observed: Observed) -> None:
    """The histogram of the values in each class."""
    edges = np.linspace(*span(values), 51)
    weight = observed.weights
    for k, name in enumerate(class_labels(observed.model)[: len(CLASS_COLORS)]):
        shares = np.histogram(values, edges, weights=weight * (observed.y == k))[0] / weight.sum()
        ax.stairs(shares, edges, color=CLASS_COLORS[k], linewidth=1.4, label=f" {name}")
    ax.set_ylabel("Share of the rows")
    legend(ax)


def ring(ax: Axes, x: float, y: float, name: str) -> None:
    """Mark and name the point that was chosen."""
    ax.plot(x, y, "o", markersize=11, fillstyle="none", markeredgewidth=1.5, color=MODEL)
    low, high = ax.get_ylim()
    ax.set_ylim(low, high + 0.08 * (high - low))
    ax.text(
        0.5, 0.98, f"Chosen: {name}", color=MODEL, transform=ax.transAxes, ha="center", va="top"
    )


def draw_diagonal(ax: Axes) -> None:
    """The line on which the two axes agree."""
    ax.axline((ax.get_xlim()[0],) * 2, slope=1, **GUIDE)


def legend(ax: Axes, place: Any = "best", **style: Any) -> None:
    """A quiet legend."""
    ax.legend(loc=place, edgecolor="none", fontsize="small", handlelength=1.4, **style)


def name_rows(ax: Axes, names: Sequence[str]) -> None:
    """Label the y axis with columns' names, the first at the top."""
    ax.set_yticks(
        range(len(names)), [literal(name, LONGEST_ROW_NAME) for name in names], size="small"
    )
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)


def logarithmic_x(ax: Axes) -> None:
    """A logarithmic x axis with plain numbers."""
    ax.set_xscale("log")
    low, high = ax.get_xlim()
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 400 * low else (1,)))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    ax.xaxis.set_minor_locator(NullLocator())


def error_label(model: FittedModel) -> str:
    """What a validated error is."""
    if model.inputs.classes is not None:
        return "Validated RMSE of probability"
    return label(replace(model.inputs.targets[0], name="Validated RMSE"))
