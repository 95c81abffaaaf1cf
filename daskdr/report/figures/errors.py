"""Figures of how far the predictions are from the truth."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from daskdr.errors import InputError, listed
from daskdr.estimators.index_model import IndexPredictor
from daskdr.report.figures import style
from daskdr.report.observed import Observed
from daskdr.report.sampled_scores import SampledScores, calibration_bins, checked_edges, pit_scores

_COVERAGES = np.array([0.1, 0.3, 0.5, 0.68, 0.8, 0.9, 0.95])
_MOST_CLASSES = 12
_IN_BINS = {
    "rmse": ("RMSE", style.DATA, "o"),
    "nmad": ("NMAD", style.CLASS_COLORS[2], "s"),
    "bias": ("Bias", style.MODEL, "D"),
}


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
    rows = observed.y, observed.prediction, observed.weight
    style.draw_rows(ax, *rows, (both, both), observed.limit, sideways=True)
    if observed.limit is not None and observed.limit.any():
        style.legend(ax, "upper left")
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
    prediction, residual = observed.prediction, observed.residuals()
    reach = max(map(abs, style.span(residual)))
    spans = style.span(prediction), (-reach, 1.2 * reach)
    limit = None if observed.limit is None else -observed.limit
    style.draw_rows(ax, prediction, prediction - observed.y, observed.weight, spans, limit)
    ax.axhline(0, **style.GUIDE)
    parts = np.array_split(np.argsort(prediction), np.clip(len(residual) // 30, 1, 16))
    centres = [np.median(prediction[part]) for part in parts]
    low, middle, high = np.transpose([np.quantile(residual[p], [0.16, 0.5, 0.84]) for p in parts])
    ax.plot(centres, middle, color=style.MODEL, linewidth=1.6, label="Median")
    ax.plot(centres, low, color=style.MODEL, linewidth=0.8, label="16% and 84%")
    ax.plot(centres, high, color=style.MODEL, linewidth=0.8)
    style.legend(ax, "upper left", ncols=3, columnspacing=1)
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


def pit(model: IndexPredictor, X: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """The histogram of the probability below each true value, which is flat for honest densities.

    The band holds 95% of the bins of a flat histogram. Peaks at both ends mean densities that are
    too narrow, a hump too wide, and a slope a bias.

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
    >>> ax = daskdr.plot.pit(model, X, y)
    """
    observed, ax = _of_regression(model, X, y), style.axes(ax)
    scores = pit_scores(observed)
    heights = scores["pit_histogram"] * len(scores["pit_histogram"])
    weight = observed.weights
    chance = 2 * np.sqrt((len(heights) - 1) * (weight @ weight)) / weight.sum()
    ax.axhspan(1 - chance, 1 + chance, color=style.MUTED, alpha=0.45, linewidth=0)
    ax.axhline(1, **style.GUIDE)
    name = f"KS distance {scores['pit_ks']:.3f}"
    ax.stairs(
        heights,
        np.linspace(0, 1, len(heights) + 1),
        baseline=None,
        color=style.DATA,
        lw=1.6,
        label=name,
    )
    style.legend(ax, "upper center")
    ax.set(xlim=(0, 1), ylim=(0, 1.25 * max(heights.max(), 1 + chance)))
    ax.set(xlabel="Probability below the true value (PIT)", ylabel="Density")
    return ax


def scores_in_bins(
    model: IndexPredictor,
    X: Any,
    y: Any = None,
    *,
    by: str | None = None,
    edges: Any = None,
    relative: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """The RMSE, the robust scatter and the bias in bins, each drawn at the bin's median.

    Parameters
    ----------
    model : estimator
        A fitted index model, such as an `IndexRegression` or an `IndexRegressionCV`.
    X : Catalog, array, DataFrame, or a Dask or xarray object
        The rows, of which a sample is drawn; or the `training` or `scored` rows of an `Analysis`.
    y : Catalog or array-like, optional
        The true values, unless X comes from an `Analysis`.
    by : str, optional
        The target or a selected column, whose bins replace those of the prediction.
    edges : array-like, optional
        The edges of the bins. By default they are equally filled.
    relative : bool, default False
        Divide each residual by 1 + the true value.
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
    >>> ax = daskdr.plot.scores_in_bins(model, X, y)
    """
    observed = _of_regression(model, X, y)
    fitted = observed.model
    variables = [fitted.inputs.targets[0], *(fitted.inputs.features[j] for j in fitted.used)]
    columns = {
        each.name: (style.label(each), values)
        for each, values in zip(variables, [observed.y, *observed.x.T], strict=True)
        if each.name not in fitted.inputs.levels
    }
    if by is not None and by not in columns:
        raise InputError(f"by must be one of {listed(list(columns), 12)}; not {by!r}.")
    name, values = (
        columns[by] if by else (style.target_label(fitted, "Predicted "), observed.prediction)
    )
    bins = SampledScores(observed, relative=relative).in_bins(values, checked_edges(name, edges))
    table, ax = {key: [each[key] for each in bins] for key in bins[0]}, style.axes(ax)
    ax.axhline(0, **style.GUIDE)
    for key, (label, color, marker) in _IN_BINS.items():
        points = table["median"], table[key], table.get(f"{key}_se")
        ax.errorbar(*points, fmt=f"{marker}-", ms=4, linewidth=1, color=color, label=label)
    low, high = ax.get_ylim()
    ax.set(xlabel=name, ylim=(low, high + 0.18 * (high - low)))
    ax.set_ylabel("(Predicted − true) / (1 + true)" if relative else "Predicted − true")
    style.legend(ax, "upper center", ncols=3, columnspacing=1)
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
