"""Figures of the indices, and of the columns that they are made of."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from daskdr.core.arrays import Array
from daskdr.core.projection import Directions, indices_of
from daskdr.errors import InputError
from daskdr.estimators.base import Estimator
from daskdr.estimators.index_model import IndexPredictor
from daskdr.report.figures import style
from daskdr.report.observed import Observed, column_spreads, index_model_of, pipeline_of, stage_of

MOST_NAMED = 24
_MOST_EIGENVALUES = 12


def coefficients(
    model: IndexPredictor, *, errors: Array | None = None, ax: Axes | None = None
) -> Axes:
    """Each selected column's coefficient in each index, per standard deviation of the column.

    Bars are one standard error.

    Parameters
    ----------
    model : estimator
        A fitted index model, such as an `IndexRegression` or an `IndexRegressionCV`.
    errors : ndarray of shape (n_components, n_features), optional
        The standard errors of ``components_``. By default, the model's own if it has any.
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
    >>> ax = daskdr.plot.coefficients(model)
    """
    pipeline, ax = index_model_of(model), style.axes(ax)
    used, spreads = np.flatnonzero(pipeline.support_), column_spreads(pipeline.model_)
    scaled = np.isfinite(spreads).all()
    scale = spreads if scaled else 1.0
    values = pipeline.components_[:, used] * scale
    errors = getattr(model, "component_errors_", None) if errors is None else errors
    bars = None if errors is None else np.array(errors, float)[:, used] * scale
    order = np.argsort(-abs(values).max(axis=0), kind="stable")
    for k, row in enumerate(values):
        color = style.CLASS_COLORS[k % len(style.CLASS_COLORS)]
        look: dict[str, Any] = {"color": color, "label": f"Index {k + 1}"}
        if len(used) > MOST_NAMED:
            ax.plot(used, row, marker=".", markersize=2.5, linewidth=0.5, **look)
            continue
        places = np.arange(len(used)) + 0.6 * ((k + 0.5) / len(values) - 0.5)
        widths = None if bars is None else bars[k, order]
        ax.errorbar(row[order], places, xerr=widths, fmt="o", markersize=4, linewidth=1, **look)
    quantity = "Coefficient per standard deviation" if scaled else "Coefficient"
    if len(used) > MOST_NAMED:
        ax.set(xlabel="Position of the column", ylabel=quantity)
    else:
        ax.axvline(0, color=style.MUTED, linewidth=0.8, zorder=0)
        style.name_rows(ax, [pipeline.model_.used_names[j] for j in order])
        ax.set_xlabel(quantity)
        if len(values) > 1:
            ax.hlines(np.arange(len(used)) - 0.5, *ax.get_xlim(), style.MUTED, linewidth=0.3)
            legend_rows = -(-len(values) // 2)
            ax.set_ylim(top=-0.6 - (0.04 + 0.09 * legend_rows) * len(used))
    if len(values) > 1:
        style.legend(ax, "upper center", ncols=2, columnspacing=0.8, handletextpad=0.1)
    return ax


def eigenvalues(model: Estimator, *, ax: Axes | None = None) -> Axes:
    """The leading eigenvalues of a reducer, or of an index model's before selection.

    Parameters
    ----------
    model : estimator
        A fitted reducer or index model.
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
    >>> model = daskdr.SIR().fit(X, y)
    >>> ax = daskdr.plot.eigenvalues(model)
    """
    reducer = stage_of(model, "full_reducer_")
    values = np.asarray(reducer.eigenvalues_)[:_MOST_EIGENVALUES]
    ax, order = style.axes(ax), np.arange(1, len(values) + 1)
    colors = [style.MODEL if k <= reducer.n_components_ else style.MUTED for k in order]
    ax.bar(order, values, color=colors, width=0.7)
    ax.set(xlabel="Direction", ylabel="Eigenvalue")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return ax


def selection_counts(model: Estimator, *, ax: Axes | None = None) -> Axes:
    """How often each column occurs in the submodels that `CSS` kept, beside the chance level.

    Parameters
    ----------
    model : estimator
        A fitted `CSS`, or a model whose selector is one.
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
    >>> model = daskdr.CSS(subset_size=2).fit(X, y)
    >>> ax = daskdr.plot.selection_counts(model)
    """
    selector = stage_of(model, "selector_")
    if not hasattr(selector, "counts_"):
        raise InputError("This figure needs a fitted CSS, or a model whose selector is one.")
    chosen = selector.get_support()
    shown = np.lexsort([-selector.counts_, ~chosen])[: MOST_NAMED * 2 // 3]
    shown = shown[np.argsort(-selector.counts_[shown], kind="stable")]
    ax, colors = style.axes(ax), np.where(chosen[shown], style.MODEL, style.MUTED)
    ax.barh(np.arange(len(shown)), selector.counts_[shown], color=list(colors), height=0.7)
    ax.axvline(selector.chance_level_, color=style.INK, linewidth=0.8, linestyle="--")
    style.name_rows(ax, selector.to_xarray()["feature"].values[shown])
    ax.set_xlabel(f"Count in the {selector.n_kept_:,} closest submodels")
    return ax


def simplified_against_full(
    model: IndexPredictor, X: Any, y: Any = None, *, ax: Axes | None = None
) -> Axes:
    """The first index of the selected columns, against the nearest that all columns give.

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
    >>> model = daskdr.IndexRegression(selector=daskdr.CSS(subset_size=2)).fit(X, y)
    >>> ax = daskdr.plot.simplified_against_full(model, X, y)
    """
    observed, pipeline = Observed.of(model, X, y, all_features=True), pipeline_of(model)
    assert observed.all_x is not None
    if hasattr(model, "full_directions_"):
        treatment, directions = model.full_terms_, model.full_directions_
    else:
        treatment, full = pipeline.columns_ and pipeline.columns_.treatment_, pipeline.full_reducer_
        directions = Directions(full.mean_, full.components_)
    indices = indices_of(treatment, directions, observed.all_x)
    simple = observed.indices[:, 0]
    # Several indices are defined only up to a rotation, and one up to its sign.
    turn = np.linalg.lstsq(indices - indices.mean(axis=0), simple - simple.mean())[0]
    nearest = indices @ turn / (np.linalg.norm(turn) or 1.0)
    ax, both = style.axes(ax), style.span(nearest, simple)
    style.draw_rows(ax, nearest, simple, observed.weight, (both, both))
    style.draw_diagonal(ax)
    ax.set_xlabel(f"Index of all {observed.all_x.shape[1]:,} columns")
    ax.set_ylabel(f"Index of the {observed.x.shape[1]:,} selected")
    if nearest.std() and simple.std():
        text = f"r = {np.corrcoef(nearest, simple)[0, 1]:.4f}"
        ax.text(0.05, 0.95, text, transform=ax.transAxes, verticalalignment="top")
    return ax
