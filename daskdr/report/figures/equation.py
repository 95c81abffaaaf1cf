"""Figures of an equation: the rows against it, and what each further constant buys."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.special import logit

from daskdr.core.arrays import Array
from daskdr.errors import InputError
from daskdr.estimators.equation.equation import Equation
from daskdr.estimators.equation.estimators import EquationModel
from daskdr.report.figures import style
from daskdr.report.observed import Observed

_CURVE_POINTS = 200
# A positive column that spans this factor is drawn by its logarithm.
_WIDE_RATIO = 30
_LEAST_PROBABILITY = 1e-12


def equation(
    model: Equation | EquationModel,
    X: Any,
    y: Any = None,
    *,
    by: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The rows against an equation, with its intrinsic scatter as dashes.

    An equation of one column is a curve against that column. Any other is seen edge on, as the
    target against the equation's value. For two classes, it shows the log odds in each.

    Parameters
    ----------
    model : Equation, EquationRegression or EquationClassifier
        The equation, or the fitted estimator that chose it.
    X : Catalog, array, DataFrame, or a Dask or xarray object
        The rows, of which a sample is drawn; or the `training` or `scored` rows of an `Analysis`.
    y : Catalog or array-like, optional
        The true values, unless X comes from an `Analysis`.
    by : str, optional
        The column that the estimator's `fit_by` was given. Its seven largest classes then have
        their own colours and equations.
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
    >>> X = rng.normal(size=(300, 2))
    >>> y = 2 * X[:, 0] + 0.3 * rng.normal(size=300)
    >>> model = daskdr.EquationRegression(form="plane").fit(X, y)
    >>> ax = daskdr.plot.equation(model, X, y)
    """
    chosen = getattr(model, "equation_", model)
    if not isinstance(chosen, Equation):
        raise InputError("This figure needs an Equation, such as an Analysis's `equation`.")
    if by is not None and not (hasattr(model, "equations_") and by in chosen.model.inputs.levels):
        raise InputError(f"Pass an estimator whose `fit_by` was given {by!r}.")
    observed, ax = Observed.of(chosen, X, y, all_features=by is not None), style.axes(ax)
    if observed.classes is not None:
        _draw_odds(ax, observed)
        return ax
    view = _View(chosen, observed)
    if by is None:
        across = view.across(chosen, observed)
        style.draw_rows(ax, across, view.up(observed.y), observed.weight, limit=observed.limit)
        view.draw_curve(ax, chosen, observed, style.MODEL)
        rises = view.rises(observed)
        style.legend(ax, "upper left" if rises else "upper right")
    else:
        _draw_classes(ax, view, model.equations_, observed, by)  # type: ignore[union-attr]
    ax.set(xlabel=view.across_label, ylabel=view.up_label)
    return ax


def error_by_constants(model: EquationModel, *, ax: Axes | None = None) -> Axes:
    """The validated error of the best equation of each size. The chosen one has a ring.

    Parameters
    ----------
    model : EquationRegression or EquationClassifier
        A fitted estimator, such as the `equation_search` of an `Analysis`.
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
    >>> X = rng.normal(size=(300, 2))
    >>> y = 2 * X[:, 0] + 0.3 * rng.normal(size=300)
    >>> model = daskdr.EquationRegression(form="plane").fit(X, y)
    >>> ax = daskdr.plot.error_by_constants(model)
    """
    if not hasattr(model, "front_"):
        raise InputError("This figure needs a fitted EquationRegression or EquationClassifier.")
    ax, chosen, plane = style.axes(ax), model.equation_, model.plane_
    sizes, errors = np.transpose(
        [(each.n_constants, each.validated_error) for each in model.front_]
    )
    ax.plot(sizes, errors, "o-", ms=4, color=style.DATA, label="Equations")
    if model.form != "plane":
        ax.plot(plane.n_constants, plane.validated_error, "s", ms=4, color=style.INK, label="Plane")
    style.ring(ax, chosen.n_constants, chosen.validated_error, str(chosen.n_constants))
    style.legend(ax, "center right")
    ax.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))
    ax.set(xlabel="Number of constants", ylabel=style.error_label(chosen.model))
    return ax


class _View:
    """The axes on which an equation is a curve: its one input, or else its own value."""

    def __init__(self, equation: Equation, observed: Observed) -> None:
        model, inputs = equation.model, observed.indices
        self.in_dex = equation.log_target
        self.up_label = style.target_label(model, "log₁₀ " * self.in_dex)
        self.is_edge_on = len(equation.columns) != 1 or equation.columns[0] in model.inputs.levels
        self.is_logarithmic = bool(0 < _WIDE_RATIO * inputs.min() < inputs.max())
        if self.is_edge_on:
            self.across_label = style.target_label(model, f"Equation for {'log₁₀ ' * self.in_dex}")
        elif model.index_names:
            self.across_label = equation.columns[0]
        else:
            column = model.inputs.features[model.used[0]]
            self.across_label = style.label(column, "log₁₀ " * self.is_logarithmic)

    def up(self, y: Array) -> Array:
        return np.log10(np.where(y > 0, y, np.nan)) if self.in_dex else y

    def across(self, equation: Equation, rows: Observed) -> Array:
        if self.is_edge_on:
            return self.up(equation.model.mean(rows.x))
        return np.log10(rows.indices[:, 0]) if self.is_logarithmic else rows.indices[:, 0]

    def rises(self, rows: Observed) -> bool:
        ends = rows.prediction[[rows.indices[:, 0].argmin(), rows.indices[:, 0].argmax()]]
        return bool(self.is_edge_on or ends[0] <= ends[1])

    def draw_curve(
        self, ax: Axes, equation: Equation, rows: Observed, color: str, label: str | None = None
    ) -> None:
        """With a `label`, the curve is one of several, and has no dashes."""
        across = self.across(equation, rows)
        curve = grid = np.linspace(np.nanmin(across), np.nanmax(across), _CURVE_POINTS)
        if not self.is_edge_on:
            inputs = 10**grid if self.is_logarithmic else grid
            curve = self.up(equation.model.link.mean(inputs[:, None]))
        ax.plot(grid, curve, color=color, linewidth=1.6, label=label or "Equation")
        for side, name in () if label else ((1, "± scatter"), (-1, None)):
            ax.plot(grid, curve + side * equation.scatter, "--", color=color, lw=0.8, label=name)


def _draw_classes(
    ax: Axes, view: _View, equations: Mapping[Any, Equation], observed: Observed, by: str
) -> None:
    inputs, drawn = observed.model.inputs, []
    assert observed.all_x is not None
    largest = sorted(equations, key=lambda label: -equations[label].n_samples)
    observed = observed.take(slice(2 * style.MOST_POINTS))
    levels = np.asarray(observed.all_x)[:, inputs.names.index(by)]
    for label, color in zip(largest, style.CLASS_COLORS, strict=False):
        own = levels == inputs.levels[by].index(label)
        if own.any():
            rows = observed.take(own)
            across, up = view.across(equations[label], rows), view.up(rows.y)
            limit = np.zeros(len(up)) if rows.limit is None else rows.limit
            ax.plot(across[limit == 0], up[limit == 0], **style.dots(len(own)), color=color)
            style.draw_limits(ax, across, up, limit)
            view.draw_curve(ax, equations[label], rows, color, f" {style.literal(str(label), 14)}")
            drawn.append((across, up))
    if drawn:
        ax.set_xlim(style.span(*(across for across, _ in drawn)))
        ax.set_ylim(style.span(*(up for _, up in drawn)))
        curves = [line for line in ax.lines if str(line.get_label()).startswith(" ")]
        style.legend(ax, handles=curves)


def _draw_odds(ax: Axes, observed: Observed) -> None:
    odds = logit(observed.prediction[:, 1].clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))
    style.draw_histograms(ax, odds, observed)
    ax.axvline(0, **style.GUIDE)
    ax.set_xlabel(f"Equation: log odds of {style.class_labels(observed.model)[1]}")
