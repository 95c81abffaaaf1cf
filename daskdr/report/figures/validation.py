"""Figures of the choices that cross-validation made."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from daskdr.errors import InputError
from daskdr.estimators.base import Estimator
from daskdr.estimators.index_model import IndexPredictor
from daskdr.report.figures import style
from daskdr.report.observed import stage_of


def cross_validation(model: Estimator, *, ax: Axes | None = None) -> Axes:
    """The leave-one-out error of each bandwidth tried by a smoother, or by a model's link.

    Parameters
    ----------
    model : estimator
        A fitted kernel smoother, or a model whose link is one.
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
    >>> ax = daskdr.plot.cross_validation(model)
    """
    smoother = stage_of(model, "smoother_")
    if not hasattr(smoother, "n_neighbors_"):
        raise InputError("This figure needs a kernel smoother, or a model whose link is one.")
    results, ax = smoother.cv_results_, style.axes(ax)
    several = np.size(smoother.bandwidth_) > 1
    if smoother.n_neighbors_:
        sizes, chosen, name = results["neighbors"], smoother.n_neighbors_, "Rows in a window"
    else:
        widths = np.reshape(results["bandwidth"], (len(results["score"]), -1))
        sizes, name = np.exp(np.log(widths).mean(axis=1)), "Bandwidth"
        chosen = np.exp(np.log(smoother.bandwidth_).mean())
        name += " (geometric mean)" * several
    errors, order = np.sqrt(results["score"]), np.argsort(sizes)
    line = "none" if several else "-"
    ax.plot(sizes[order], errors[order], marker="o", ms=3.5, linestyle=line, color=style.DATA)
    style.logarithmic_x(ax)
    text = f"{chosen:,.0f}" if smoother.n_neighbors_ else f"{chosen:.3g}"
    style.ring(ax, chosen, errors[np.isclose(sizes, chosen, atol=0)].min(), text)
    ax.set(xlabel=name, ylabel=style.error_label(smoother.model_))
    return ax


def error_by_components(model: IndexPredictor, *, ax: Axes | None = None) -> Axes:
    """A search's validated error against the number of indices. Zero indices is the mean.

    Parameters
    ----------
    model : IndexRegressionCV or IndexClassifierCV
        A fitted search.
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
    >>> model = daskdr.IndexRegressionCV(max_components=1).fit(X, y)
    >>> ax = daskdr.plot.error_by_components(model)
    """
    ax = _error_by(model, "error_by_components_", "n_components", ax)
    ax.xaxis.set_major_locator(MaxNLocator(7, integer=True))
    ax.set_xlabel("Number of indices")
    return ax


def error_by_columns(model: IndexPredictor, *, ax: Axes | None = None) -> Axes:
    """A search's validated error against the number of columns kept.

    Parameters
    ----------
    model : IndexRegressionCV or IndexClassifierCV
        A fitted search.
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
    >>> model = daskdr.IndexRegressionCV(max_components=1).fit(X, y)
    >>> ax = daskdr.plot.error_by_columns(model)
    """
    ax = _error_by(model, "error_by_columns_", "n_columns", ax)
    counts = model.error_by_columns_["n_columns"]
    if counts.max() > 15:
        style.logarithmic_x(ax)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    ax.set_xlabel("Number of columns")
    return ax


def _error_by(model: IndexPredictor, attribute: str, count: str, ax: Axes | None) -> Axes:
    if not hasattr(model, attribute):
        raise InputError("This figure needs a fitted IndexRegressionCV or IndexClassifierCV.")
    table, ax, chosen = getattr(model, attribute), style.axes(ax), model.best_params_[count]
    ax.errorbar(table[count], table["error"], table["error_se"], fmt="o-", ms=4, color=style.DATA)
    style.ring(ax, chosen, model.best_error_, f"{chosen:,}")
    ax.set_ylabel(style.error_label(model.model_))
    return ax
