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
from daskdr.estimators.selection.base import candidate_names
from daskdr.report.figures import style
from daskdr.report.observed import Observed, index_model_of, pipeline_of, stage_of
from daskdr.report.terms import TermTable, spectrum_of

_MOST_EIGENVALUES, _MOST_DOTTED, _MOST_COUNTED = 12, 3, 16


def coefficients(
    model: IndexPredictor, *, errors: Array | None = None, ax: Axes | None = None
) -> Axes:
    """Each term's coefficient in each index, per standard deviation of the term.

    The 24 weightiest terms are dots with bars of one standard error or, for more than three
    indices, shades. A spectrum's first three indices are drawn against its wavelengths.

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
    fitted = index_model_of(model).model_
    terms = TermTable.of(
        fitted, getattr(model, "component_errors_", None) if errors is None else errors
    )
    quantity = "Coefficient per standard deviation" if terms.are_scaled else "Coefficient"
    values, bars = terms.values * terms.scales, terms.errors * terms.scales
    along = spectrum_of(fitted.inputs, [fitted.inputs.names[j] for j in fitted.term_features])
    if along is not None:
        ax, shown = style.axes(ax), along.order
        for k, row in enumerate(values[:_MOST_DOTTED]):
            look: dict[str, Any] = {"color": style.CLASS_COLORS[k], "label": f"Index {k + 1}"}
            ax.plot(along.places, row[shown], ".-", markersize=2, linewidth=0.5, **look)
        ax.set(xlabel=style.literal(along.label), ylabel=quantity)
    else:
        shown = terms.order[: style.MOST_NAMED]
        ax = style.axes_for_rows(ax, len(shown))
        if len(values) > _MOST_DOTTED:
            _draw_shades(ax, values[:, shown], quantity)
        else:
            _draw_dots(ax, values[:, shown], bars[:, shown], quantity)
        style.name_rows(ax, [terms.labels[j] for j in shown])
    if len(values) > 1 and not ax.images:
        above = {"bbox_to_anchor": (1, 1), "borderaxespad": 0, "borderpad": 0.1}
        style.legend(ax, "lower right", ncols=3, columnspacing=0.6, handletextpad=0.1, **above)
    return ax


def _draw_dots(ax: Axes, values: Array, bars: Array, quantity: str) -> None:
    rows = np.arange(values.shape[1])
    for k, (row, widths) in enumerate(zip(values, bars, strict=True)):
        look: dict[str, Any] = {"color": style.CLASS_COLORS[k], "label": f"Index {k + 1}"}
        places = rows + 0.6 * ((k + 0.5) / len(values) - 0.5)
        ax.errorbar(row, places, xerr=widths, fmt="o", markersize=3.5, linewidth=1, **look)
    for row in rows[::2] if len(values) > 1 else ():
        ax.axhspan(row - 0.5, row + 0.5, color=style.MUTED, alpha=0.2, linewidth=0)
    ax.axvline(0, color=style.MUTED, linewidth=0.8, zorder=0)
    ax.set_xlabel(quantity)


def _draw_shades(ax: Axes, values: Array, quantity: str) -> None:
    n_indices, n_terms = values.shape
    reach = np.quantile(abs(values), 0.99) or 1.0
    spans = (0.5, n_indices + 0.5), (-0.5, n_terms - 0.5)
    drawn = style.draw_image(ax, values.T, *spans, cmap="RdBu_r", vmin=-reach, vmax=reach)
    style.color_bar(ax, drawn, quantity)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    ax.set_xlabel("Index")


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
    shown = np.lexsort([-selector.counts_, ~chosen])[:_MOST_COUNTED]
    shown = shown[np.argsort(-selector.counts_[shown], kind="stable")]
    ax = style.axes_for_rows(ax, len(shown))
    colors = np.where(chosen[shown], style.MODEL, style.MUTED)
    ax.barh(np.arange(len(shown)), selector.counts_[shown], color=list(colors), height=0.7)
    ax.axvline(selector.chance_level_, **style.GUIDE)
    style.name_rows(ax, candidate_names(selector)[shown].tolist())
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
    # The selected model predicts rows that have an unseen gap in another column.
    is_known = np.asarray(np.isfinite(indices).all(axis=1))
    observed, indices = observed.take(is_known), indices[is_known]
    simple = observed.indices[:, 0]
    # Several indices are defined only up to a rotation, and one up to its sign.
    turn = np.linalg.lstsq(indices - indices.mean(axis=0), simple - simple.mean())[0]
    nearest = indices @ turn / (np.linalg.norm(turn) or 1.0)
    ax, both = style.axes(ax), style.span(nearest, simple)
    style.draw_rows(ax, nearest, simple, observed.weight, (both, both))
    style.draw_diagonal(ax)
    ax.set_xlabel(f"Index of all {len(observed.model.inputs.features):,} columns")
    ax.set_ylabel(f"Index of the {observed.x.shape[1]:,} selected")
    if nearest.std() and simple.std():
        text = f"r = {np.corrcoef(nearest, simple)[0, 1]:.4f}"
        ax.text(0.05, 0.95, text, transform=ax.transAxes, verticalalignment="top")
    return ax
