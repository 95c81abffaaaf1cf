"""Figures of the target against the indices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from daskdr.core.arrays import Array
from daskdr.errors import InputError
from daskdr.estimators.index_model import IndexPredictor
from daskdr.estimators.options import whole_number
from daskdr.passes.model import FittedModel
from daskdr.report.figures import style
from daskdr.report.observed import Observed, index_model_of

_CURVE_POINTS, _MAP_BINS = 120, 48
_BAND = np.array([0.05, 0.95])


def link(model: IndexPredictor, X: Any = None, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """The link: a curve with its 90% interval for one index, and a map for two.

    With more indices, the map is the mean prediction over the first two. X and y are drawn beneath
    the curve, and bound the map. By default they are the rows that the link has kept.

    Parameters
    ----------
    model : estimator
        A fitted index model, such as an `IndexRegression` or an `IndexRegressionCV`.
    X : Catalog, array, DataFrame, or a Dask or xarray object, optional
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
    >>> ax = daskdr.plot.link(model, X, y)
    """
    fitted, ax = index_model_of(model).model_, style.axes(ax)
    weight: Array | None
    limit = None
    if X is None:
        indices, truth, weight = fitted.link.typical_rows()
    else:
        observed = Observed.of(model, X, y)
        indices, truth, weight = observed.indices, observed.y, observed.weight
        limit = observed.limit
    if indices.shape[1] > 1:
        _draw_map(ax, fitted, indices, truth)
    elif fitted.inputs.classes is None:
        _draw_curve(ax, fitted, indices[:, 0], truth, weight, limit)
        ax.set_ylabel(style.target_label(fitted))
    else:
        _draw_probabilities(ax, fitted, indices[:, 0], truth, weight)
    ax.set_xlabel("Index 1")
    return ax


def target_against_index(
    model: IndexPredictor, X: Any, y: Any = None, *, component: int = 0, ax: Axes | None = None
) -> Axes:
    """The target against one index; for classes, the histogram of the index in each.

    The index after the model's last is the next direction of its reducer, if it has one.

    Parameters
    ----------
    model : estimator
        A fitted index model, such as an `IndexRegression` or an `IndexRegressionCV`.
    X : Catalog, array, DataFrame, or a Dask or xarray object
        The rows, of which a sample is drawn; or the `training` or `scored` rows of an `Analysis`.
    y : Catalog or array-like, optional
        The true values, unless X comes from an `Analysis`.
    component : int, default 0
        Which index, counted from 0.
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
    >>> ax = daskdr.plot.target_against_index(model, X, y)
    """
    observed = Observed.of(
        model, X, y, all_features=component >= index_model_of(model).n_components_
    )
    index = _index(observed, component)
    ax = style.axes(ax)
    ax.set_xlabel(f"Index {component + 1}")
    if observed.classes is None:
        style.draw_rows(ax, index, observed.y, observed.weight, limit=observed.limit)
        ax.set_ylabel(style.target_label(observed.model))
        return ax
    style.draw_histograms(ax, index, observed)
    return ax


def index_plane(model: IndexPredictor, X: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """The rows in the plane of the first two indices, coloured by their target.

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
    >>> ax = daskdr.plot.index_plane(model, X, y)
    """
    observed = Observed.of(model, X, y, all_features=index_model_of(model).n_components_ == 1)
    first, second, ax = _index(observed, 0), _index(observed, 1), style.axes(ax)
    ax.set(xlabel="Index 1", ylabel="Index 2")
    if observed.classes is not None:
        style.draw_classes(ax, first, second, observed)
        return ax
    across, up = style.span(first), style.span(second)
    colors = dict(zip(("vmin", "vmax"), np.quantile(observed.y, [0.01, 0.99]), strict=True))
    y = observed.y
    if observed.limit is not None:
        style.draw_limits(ax, first, second, observed.limit)
        first, second, y = (each[observed.limit == 0] for each in (first, second, y))
    if len(first) <= style.MOST_POINTS:
        drawn = ax.scatter(first, second, 9, y, linewidths=0, rasterized=True, **colors)
    else:
        means = _binned_means(first, second, y, across, up)
        drawn = style.draw_image(ax, means, across, up, **colors)
    ax.set(xlim=across, ylim=up)
    style.color_bar(ax, drawn, style.target_label(observed.model))
    return ax


def _index(observed: Observed, component: int) -> Array:
    indices = observed.indices
    if whole_number("component", component, 0) < indices.shape[1]:
        return indices[:, component]
    if component > indices.shape[1] or observed.next_index is None:
        raise InputError(f"This model has no index {component + 1}.")
    return observed.next_index


def _draw_curve(
    ax: Axes, model: FittedModel, index: Array, y: Array, weight: Array | None, limit: Array | None
) -> None:
    style.draw_rows(ax, index, y, weight, limit=limit)
    low, high = ax.get_xlim()
    grid = np.linspace(max(low, index.min()), min(high, index.max()), _CURVE_POINTS)
    curve = model.link.mean(grid[:, None])
    ends = model.link.distribution(grid[:, None]).quantiles(_BAND)
    ax.plot(grid, curve, color=style.MODEL, lw=1.8, label="Link")
    for end, name in zip(ends.T, ("90% interval", None), strict=True):
        ax.plot(grid, end, color=style.MODEL, linewidth=0.8, linestyle="--", label=name)
    rising = np.corrcoef(index, y)[0, 1] > 0 if index.std() and y.std() else True
    style.legend(ax, "upper left" if rising else "upper right")


def _draw_probabilities(
    ax: Axes, model: FittedModel, index: Array, y: Array, weight: Array | None
) -> None:
    """Each class's curve, through its observed share in equally filled bins."""
    grid = np.linspace(*style.span(index), _CURVE_POINTS)
    curves = model.link.mean(grid[:, None])
    n_bins = int(np.clip(len(index) // 40, 2, 30))
    bins = np.searchsorted(np.quantile(index, np.arange(1, n_bins) / n_bins), index)
    bins = np.unique(bins, return_inverse=True)[1]
    weight = np.ones(len(index)) if weight is None else weight
    total = np.bincount(bins, weight)
    for k, name in enumerate(style.class_labels(model)[: len(style.CLASS_COLORS)]):
        color = style.CLASS_COLORS[k]
        ax.plot(grid, curves[:, k], color=color, label=f" {name}")
        centres, shares = (np.bincount(bins, weight * v) / total for v in (index, y == k))
        ax.plot(centres, shares, "o", markersize=3, color=color)
    ax.set(ylabel="Probability", ylim=(-0.03, 1.03), xlim=(grid[0], grid[-1]))
    style.legend(ax)


def _draw_map(ax: Axes, model: FittedModel, indices: Array, y: Array) -> None:
    classes = model.inputs.classes
    predict: Callable[[Array], Array]
    across, up = style.span(indices[:, 0]), style.span(indices[:, 1])
    if classes is None:
        predict, name = model.link.mean, style.target_label(model, "Predicted ")
    else:
        shown = 1 if len(classes) == 2 else int(np.bincount(y[y >= 0].astype(int)).argmax())
        name = f"Probability of {style.class_labels(model)[shown]}"

        def predict(points: Array) -> Array:
            return np.asarray(model.link.mean(points)[:, shown])

    if indices.shape[1] == 2:
        centres = [np.linspace(*ends, 4 * _MAP_BINS + 1)[1::2] for ends in (across, up)]
        grid = np.stack(np.meshgrid(*centres), axis=-1).reshape(-1, 2)
        outside = model.link.outside(grid)
        values = np.where(outside, np.nan, predict(grid)).reshape(2 * _MAP_BINS, -1)
        if np.nanmax(values, initial=-np.inf) > np.nanmin(values, initial=np.inf):
            ax.contour(*centres, values, 7, colors="white", linewidths=0.5, linestyles="solid")
    else:
        values = _binned_means(indices[:, 0], indices[:, 1], predict(indices), across, up)
    low, high = np.quantile(y, [0.01, 0.99]) if classes is None else (0, 1)
    style.color_bar(ax, style.draw_image(ax, values, across, up, vmin=low, vmax=high), name)
    ax.set_ylabel("Index 2")


def _binned_means(x: Array, y: Array, values: Array, across: style.Span, up: style.Span) -> Array:
    bins = int(np.clip(np.sqrt(len(x)) * 0.7, 8, _MAP_BINS))
    counts, sums = (np.histogram2d(y, x, bins, (up, across), weights=w)[0] for w in (None, values))
    return np.asarray(sums / np.where(counts > 0, counts, np.nan))
