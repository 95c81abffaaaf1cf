"""Figures of how far the predictions are from the truth."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from daskdr.errors import InputError
from daskdr.estimators.index_model import IndexPredictor
from daskdr.report.figures import style
from daskdr.report.observed import Observed, calibration_bins

_COVERAGES = np.array([0.1, 0.3, 0.5, 0.68, 0.8, 0.9, 0.95])
_MOST_CLASSES = 12


def predicted_against_true(
    model: IndexPredictor, X: Any, y: Any = None, *, ax: Axes | None = None
) -> Axes:
    """The prediction against the truth; for classes, the share of each that goes to each.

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
    >>> ax = daskdr.plot.predicted_against_true(model, X, y)
    """
    observed, ax = Observed.of(model, X, y), style.axes(ax)
    if observed.classes is not None:
        _draw_confusion(ax, observed)
        return ax
    both = style.span(observed.y, observed.prediction)
    style.draw_rows(ax, observed.y, observed.prediction, observed.weight, (both, both))
    style.draw_diagonal(ax)
    ax.set(
        xlabel=style.target_label(observed.model, "True "),
        ylabel=style.target_label(observed.model, "Predicted "),
    )
    return ax


def residuals(model: IndexPredictor, X: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """Prediction less truth against the prediction, with its running median and 68% range.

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
    >>> ax = daskdr.plot.residuals(model, X, y)
    """
    observed, ax = _of_regression(model, X, y), style.axes(ax)
    prediction, residual = observed.prediction, observed.prediction - observed.y
    reach = max(map(abs, style.span(residual)))
    spans = style.span(prediction), (-reach, 1.2 * reach)
    style.draw_rows(ax, prediction, residual, observed.weight, spans)
    ax.axhline(0, color=style.INK, linewidth=0.8, linestyle="--")
    parts = np.array_split(np.argsort(prediction), np.clip(len(residual) // 30, 1, 16))
    centres = [np.median(prediction[part]) for part in parts]
    low, middle, high = np.transpose([np.quantile(residual[p], [0.16, 0.5, 0.84]) for p in parts])
    ax.plot(centres, middle, color=style.MODEL, linewidth=1.6, label="Median")
    ax.plot(centres, low, color=style.MODEL, linewidth=0.8, label="16% and 84%")
    ax.plot(centres, high, color=style.MODEL, linewidth=0.8)
    style.legend(ax, "upper left", ncols=2)
    ax.set(xlabel=style.target_label(observed.model, "Predicted "), ylabel="Predicted − true")
    return ax


def coverage(model: IndexPredictor, X: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """The share of rows inside their interval, against the share that it claims to hold.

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
    >>> ax = daskdr.plot.coverage(model, X, y)
    """
    observed, ax = _of_regression(model, X, y), style.axes(ax)
    shares = np.average(observed.covered(_COVERAGES), axis=0, weights=observed.weight)
    errors = np.sqrt(_COVERAGES * (1 - _COVERAGES) / len(observed.y))
    ax.errorbar(_COVERAGES, shares, errors, fmt="o", markersize=4, color=style.DATA)
    ax.set(xlim=(0, 1), ylim=(0, 1), xlabel="Nominal coverage", ylabel="Observed coverage")
    style.draw_diagonal(ax)
    return ax


def calibration(model: IndexPredictor, X: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """How often a class is the true one, against the probability that it was given.

    Of two classes the second is judged; of more, each row's likeliest.

    Parameters
    ----------
    model : estimator
        A fitted `IndexClassifier` or `IndexClassifierCV`.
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
    >>> model = daskdr.IndexClassifier().fit(X, y > 0)
    >>> ax = daskdr.plot.calibration(model, X, y > 0)
    """
    observed = Observed.of(model, X, y)
    if observed.classes is None:
        raise InputError("Calibration is for a model of classes; use `coverage` for this one.")
    stated, happened, weight = calibration_bins(observed)
    errors = np.sqrt(stated * (1 - stated) / (weight / weight.sum() * len(observed.y)))
    ax = style.axes(ax)
    bars = np.minimum(errors, [happened, 1 - happened]).clip(0)
    ax.errorbar(stated, happened, bars, fmt="o", markersize=4, color=style.DATA, clip_on=False)
    names = style.class_labels(observed.model)
    judged = names[1] if len(names) == 2 else "the likeliest class"
    ax.set(xlim=(0, 1), ylim=(0, 1), xlabel=f"Probability of {judged}", ylabel="Observed share")
    style.draw_diagonal(ax)
    return ax


def _of_regression(model: IndexPredictor, X: Any, y: Any) -> Observed:
    observed = Observed.of(model, X, y)
    if observed.classes is not None:
        raise InputError("This figure is for a numeric target; use `calibration` for classes.")
    return observed


def _draw_confusion(ax: Axes, observed: Observed) -> None:
    names = style.class_labels(observed.model, 10)
    edges = np.arange(len(names) + 1) - 0.5
    guessed = observed.prediction.argmax(axis=1)
    counts = np.histogram2d(guessed, observed.y, edges, weights=observed.weight)[0]
    shares = counts / np.maximum(counts.sum(axis=0), 1e-300)
    ends = edges[0], edges[-1]
    style.draw_image(ax, shares, ends, ends, cmap="Blues", vmin=0, vmax=1)
    if len(names) <= _MOST_CLASSES:
        ax.set_xticks(range(len(names)), names, size="small", rotation=30 * (len(names) > 4))
        ax.set_yticks(
            range(len(names)), names, size="small", rotation=90 * (len(names) < 5), va="center"
        )
        for (row, column), share in np.ndenumerate(shares):
            text = f"{share:.1%}" if len(names) < 7 else f"{100 * share:.0f}"
            color = "white" if share > 0.55 else style.INK
            ax.text(column, row, text, ha="center", va="center", color=color, size="small")
    ax.set(xlabel="True class", ylabel="Predicted class")
