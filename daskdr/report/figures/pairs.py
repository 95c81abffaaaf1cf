"""The pairs plot. Its panels share one Axes, so that it fits wherever another figure does."""

from __future__ import annotations

from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.ticker import MaxNLocator

from daskdr.core.arrays import Array
from daskdr.estimators.index_model import IndexPredictor
from daskdr.report.figures import style
from daskdr.report.observed import Observed

SIZE = 6.4, 6.0

_MOST_PAIRED = 4
_BINS = 28
# This many fit across the figure.
_LETTERS = 66
# Panel (i, j) covers this share of the unit square at (j, n - 1 - i).
_SIDE = 0.94


def pairs(model: IndexPredictor, X: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """Each pair of the weightiest selected columns and the target, with their histograms.

    Classes get colours instead of panels of their own.

    Parameters
    ----------
    model : estimator
        A fitted index model, such as an `IndexRegression` or an `IndexRegressionCV`.
    X : Catalog, array, DataFrame, or a Dask or xarray object
        The rows, of which a sample is drawn; or the `training` or `scored` rows of an `Analysis`.
    y : Catalog or array-like, optional
        The true values, unless X comes from an `Analysis`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn in.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(500, 4))
    >>> y = np.tanh(X[:, 0] + X[:, 1]) + 0.1 * rng.normal(size=500)
    >>> model = daskdr.IndexRegression().fit(X, y)
    >>> ax = daskdr.plot.pairs(model, X, y)
    """
    observed = Observed.of(model, X, y)
    names, columns = _paired_columns(observed, getattr(model, "importances_", None))
    spans, ax, n = [style.span(column) for column in columns], style.axes(ax, SIZE), len(columns)
    weight = observed.weights
    labels = [] if observed.classes is None else style.class_labels(observed.model)
    layers = [weight * (observed.y == k) for k in range(len(labels[: len(style.CLASS_COLORS)]))]
    bins = _BINS if len(weight) < 5000 else _BINS * 3 // 2
    for j, i in combinations_with_replacement(range(n), 2):
        across, up = (j, j + _SIDE), (n - 1 - i, n - 1 - i + _SIDE)
        corners = np.array([across, up])[[[0], [1]], [[0, 1, 1, 0, 0], [0, 0, 1, 1, 0]]]
        ax.plot(*corners, color=style.MUTED, linewidth=0.6)
        axes = [i] if i == j else [i, j]
        values, ranges = [columns[k] for k in axes], [spans[k] for k in axes]
        counts = np.array(
            [np.histogramdd(values, bins, ranges, weights=w)[0] for w in layers or [weight]]
        )
        if i != j:
            _draw_counts(ax, counts, across, up)
            continue
        edges = np.linspace(*across, bins + 1)
        colors = (style.MODEL,) if i == n - 1 and not labels else style.CLASS_COLORS
        for k, tops in enumerate(up[0] + 0.86 * counts / counts.max()):
            name = f" {labels[k]}" if labels and i == 0 else None
            ax.stairs(tops, edges, baseline=up[0], fill=not labels, color=colors[k], label=name)
    _label_panels(ax, names, spans)
    if labels:
        style.legend(ax, "upper right")
    return ax


def _paired_columns(observed: Observed, importances: Any) -> tuple[list[str], list[Array]]:
    model = observed.model
    assert model.directions is not None
    directions, weights = model.directions, np.zeros(len(model.used))
    of_terms = abs(directions.components).max(axis=0) * np.nan_to_num(directions.spreads, nan=1.0)
    np.maximum.at(weights, np.searchsorted(model.used, model.term_features), of_terms)
    if importances is not None:  # Among many indices, a large coefficient says little.
        weights = np.nan_to_num(importances["importance"][model.used]).clip(0) + 1e-9 * weights
    # A category's numbers have no order to show.
    weights[[name in model.inputs.levels for name in model.used_names]] = -1
    shown = np.argsort(-weights, kind="stable")[: np.clip((weights >= 0).sum(), 1, _MOST_PAIRED)]
    names, columns = [model.used_names[j] for j in shown], list(observed.x.T[shown])
    if observed.classes is not None:
        return names, columns
    return [*names, model.inputs.targets[0].name], [*columns, observed.y]


def _draw_counts(ax: Axes, counts: Array, across: style.Span, up: style.Span) -> None:
    """One grid of counts in shades; one for each class in the colour of the commonest."""
    shades = style.shaded(counts.sum(axis=0))
    if len(counts) == 1:
        style.draw_image(ax, shades, across, up, cmap=style.COUNTS, vmin=0, vmax=1)
    else:
        colors = np.array([to_rgb(color) for color in style.CLASS_COLORS])[counts.argmax(axis=0)]
        style.draw_image(ax, np.dstack([colors, np.nan_to_num(0.2 + 0.8 * shades)]), across, up)


def _ticks(low: float, high: float) -> dict[float, str]:
    """Two or three round values and their texts, which fit within a panel."""
    ends = low + 0.12 * (high - low), high - 0.12 * (high - low)
    values = np.asarray(MaxNLocator(3, steps=[1, 2, 5, 10], min_n_ticks=2).tick_values(*ends))
    values = values[(values >= ends[0]) & (values <= ends[1])].tolist()
    texts = {value: f"{value:g}".replace("-", "−") for value in values}
    is_crowded = len(texts) > 3 or sum(map(len, texts.values())) > 9
    return dict(list(texts.items())[:: max(len(texts) - 1, 1) if is_crowded else 1])


def _wrapped(name: str, width: int) -> list[str]:
    """A name on one line or two, broken between words or after an underscore if it can be."""
    if len(name) <= width:
        return [style.literal(name, width)]
    cut = max(name.rfind(mark, width // 3, width) for mark in " _-") + 1 or width
    return [style.literal(part, width) for part in (name[:cut], name[cut:])]


def _label_panels(ax: Axes, names: list[str], spans: list[style.Span]) -> None:
    n = len(names)
    for k, (name, (low, high)) in enumerate(zip(names, spans, strict=True)):
        lines = _wrapped(name, _LETTERS // n)
        ticks = [
            (text, _SIDE * (value - low) / (high - low), 3, "small")
            for value, text in _ticks(low, high).items()
        ]
        for text, place, points, size in [*ticks, ("\n".join(lines), _SIDE / 2, 19, "medium")]:
            look: dict[str, Any] = {"size": size, "textcoords": "offset points"}
            ax.annotate(text, (k + place, 0), (0, -points), ha="center", va="top", **look)
            if k:
                look |= {"ha": "right", "va": "center", "rotation": 90, "ma": "center"}
                ax.annotate(text, (0, n - 1 - k + place), (-points, 0), **look)
    ax.set(xlim=(-0.13 * n, n), ylim=(-0.14 * n, n))
    ax.set_axis_off()
