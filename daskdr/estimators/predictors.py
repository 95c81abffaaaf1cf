"""The public methods of regressors and classifiers, written once over a `FittedModel`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from daskdr.catalog.catalog import as_catalog
from daskdr.catalog.schema import Variable
from daskdr.core.arrays import Array
from daskdr.errors import InputError, option
from daskdr.estimators.base import Estimator
from daskdr.estimators.options import number, whole_number
from daskdr.passes.assessment import accuracy, r_squared
from daskdr.passes.mapping import match_target, most_probable
from daskdr.passes.model import FittedModel
from daskdr.passes.opening import require_numbers

_MOST_GRID_POINTS = 10_000


class Predictor(Estimator):
    """An estimator whose fit gives a `FittedModel`."""

    _takes_single: ClassVar[bool] = True

    model_: FittedModel

    def predict_outside(self, X: Any) -> Any:
        """Flag the rows that lie outside the training rows, where the model extrapolates.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The rows. The result is lazy if they are.

        Returns
        -------
        array of shape (n_rows,)
            1 for a row that is far from them, else 0; NaN if it has no prediction.
        """
        return self._apply(X, self._model.outside, "outside")

    @property
    def _model(self) -> FittedModel:
        check_is_fitted(self)
        return self.model_

    def _used_features(self) -> Sequence[int]:
        return list(self.model_.used)

    def _accepts_gaps(self) -> Callable[[Array], Array] | None:
        return self.model_.predictable if self.model_.inputs.fits_gaps else None

    def _in_target_units(
        self, X: Any, function: Callable[[Array], Array], name: str, columns: Any = None
    ) -> Any:
        variable = Variable(name, unit=self.model_.inputs.targets[0].unit)
        return self._apply(X, function, variable, columns)


class Regressor(RegressorMixin, Predictor):
    """A predictor of a numeric target."""

    def predict(self, X: Any) -> Any:
        """The conditional mean of each row.

        NumPy and pandas give a NumPy array, Dask a lazy Dask array, and xarray or a `Catalog` a
        lazy `DataArray`.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The rows. The result is lazy if they are.

        Returns
        -------
        array of shape (n_rows,)
            NaN for a row that has no prediction.
        """
        return self._in_target_units(X, self._model.mean, "prediction")

    def predict_quantiles(self, X: Any, quantiles: Any) -> Any:
        """Conditional quantiles of the target: a column for each level. They never cross.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The rows. The result is lazy if they are.
        quantiles : float or array-like of shape (n_levels,)
            The levels, strictly between 0 and 1.

        Returns
        -------
        array of shape (n_rows, n_levels)
            NaN for a row that has no prediction.
        """
        levels = checked_levels(quantiles)
        function = partial(self._model.quantiles, levels=levels)
        return self._in_target_units(X, function, "prediction", ("quantile", levels))

    def predict_std(self, X: Any) -> Any:
        """The standard deviation of the target about the prediction, for each row.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The rows. The result is lazy if they are.

        Returns
        -------
        array of shape (n_rows,)
            NaN for a row that has no prediction.
        """
        return self._in_target_units(X, self._model.deviation, "standard_deviation")

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Any, Any]:
        """The lower and upper ends of a central interval that holds `coverage` of new rows.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The rows. The result is lazy if they are.
        coverage : float, default 0.9
            The share of rows that the interval holds, strictly between 0 and 1.

        Returns
        -------
        tuple of two arrays of shape (n_rows,)
            The lower ends and the upper ends. NaN for a row that has no prediction.
        """
        tail = (1 - number("coverage", coverage, 0, 1, closed=False)) / 2
        ends = self.predict_quantiles(X, [tail, 1 - tail])
        return ends[..., 0], ends[..., 1]

    def predict_density(self, X: Any, grid: Any) -> Any:
        """The conditional density of the target: a column for each point of a grid.

        Each value is the average over the cell around its point, so a narrow peak is not missed.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The rows. The result is lazy if they are.
        grid : array-like of shape (n_points,)
            Increasing values of the target, from 2 to 10,000 of them.

        Returns
        -------
        array of shape (n_rows, n_points)
            NaN for a row that has no prediction.
        """
        points = checked_grid(grid)
        return self._apply(
            X, partial(self._model.density, grid=points), "density", ("grid", points)
        )

    def predict_cdf(self, X: Any, y: Any) -> Any:
        """The probability that the target is at most `y`. At the true values, this is the PIT.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The rows. The result is lazy if they are.
        y : float, or a column of any kind that `fit` takes
            One value for all rows, or one for each.

        Returns
        -------
        array of shape (n_rows,)
            NaN for a row that has no prediction, or lacks `y`.
        """
        model = self._model
        if isinstance(y, Real):
            return self._apply(X, partial(model.cdf, y=np.full((1, 1), float(y))), "cdf")
        values = as_catalog(
            y, "y", model.inputs.sample_dims if hasattr(y, "dims") else None
        ).scalars()
        if len(values.variables) != 1:
            raise InputError("y must be a number, or have one value per row.")
        require_numbers(values, "the target of a regression")
        values = match_target(values, model.inputs)
        return self._apply(X, model.cdf, "cdf", y=values)

    def predict_mode(self, X: Any) -> Any:
        """The likeliest value of the target in each row: the highest peak of its density.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The rows. The result is lazy if they are.

        Returns
        -------
        array of shape (n_rows,)
            NaN for a row that has no prediction.
        """
        return self._in_target_units(X, self._model.mode, "mode")

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        upper_limit: Any = None,
        lower_limit: Any = None,
    ) -> float:
        """R² over the rows that have a prediction and a target, from one read.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The rows.
        y : Catalog or array-like
            The true values.
        sample_weight : Catalog or array-like, optional
            A weight for each row.
        upper_limit, lower_limit : Catalog or array-like of bool, optional
            Where true, the real value lies below or above y. R² is then that of the real values,
            as estimated from up to 200,000 rows.

        Returns
        -------
        float
            1 for perfect predictions, and 0 for ones as good as the mean.
        """
        limits = {"upper_limit": upper_limit, "lower_limit": lower_limit}
        rows = self._scored_rows(X, y, sample_weight, **limits)
        return r_squared(rows, self._model.mean_or_nan)


class Classifier(ClassifierMixin, Predictor):
    """A predictor of classes."""

    _categorical: ClassVar[bool | None] = True

    @property
    def classes_(self) -> Array:
        """The labels, in the order of the columns of `predict_proba`."""
        return np.asarray(self._model.inputs.classes)

    def predict_proba(self, X: Any) -> Any:
        """The probability of each of `classes_`.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The rows. The result is lazy if they are.

        Returns
        -------
        array of shape (n_rows, n_classes)
            NaN for a row that has no prediction.
        """
        return self._apply(X, self._model.mean, "probability", ("class", self.classes_))

    def predict(self, X: Any) -> Any:
        """The most probable class.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The rows. The result is lazy if they are.

        Returns
        -------
        array of shape (n_rows,)
            A row that has no prediction gets NaN, or None among text labels.
        """
        function = partial(most_probable, self._model.mean, self.classes_)
        fill = np.nan if self.classes_.dtype.kind in "biuf" else None
        return self._apply(X, function, "prediction", dtype=self.classes_.dtype, fill=fill)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy over the rows that have a prediction and a class.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The rows.
        y : Catalog or array-like
            The true classes.
        sample_weight : Catalog or array-like, optional
            A weight for each row.

        Returns
        -------
        float
            The share of rows whose most probable class is the true one.
        """
        rows = self._scored_rows(X, y, sample_weight)
        return accuracy(rows, self._model.mean_or_nan, self.classes_)


def checked_levels(quantiles: Any) -> Array:
    """Quantile levels as an array."""
    levels = np.atleast_1d(np.asarray(quantiles, float))
    if levels.ndim > 1 or len(levels) == 0 or not ((levels > 0) & (levels < 1)).all():
        raise InputError(f"Quantiles must lie strictly between 0 and 1, not {quantiles!r}.")
    return levels


def checked_grid(grid: Any) -> Array:
    """The points of a density's grid as an array."""
    try:
        points = np.asarray(grid, float)
    except (TypeError, ValueError):
        raise InputError(f"A density's grid must hold numbers, not {grid!r}.") from None
    if points.ndim != 1 or not 2 <= len(points) <= _MOST_GRID_POINTS:
        raise InputError(
            f"A density's grid needs from 2 to {_MOST_GRID_POINTS:,} points in one dimension, "
            f"not the shape {points.shape}."
        )
    if not (np.isfinite(points).all() and (np.diff(points) > 0).all()):
        raise InputError("The points of a density's grid must be finite and increasing.")
    return points


def grid_points(density: Any) -> Array:
    """The grid that a tuple (start, stop, count) stands for, or the given points."""
    if not isinstance(density, tuple):
        return checked_grid(density)
    if len(density) != 3 or not all(isinstance(each, Real) for each in density):
        raise InputError(
            f"A tuple for {option('density')} is (start, stop, count), not {density!r}. "
            "Give the points themselves as a list."
        )
    count = whole_number("A density's number of points", density[2], 2, _MOST_GRID_POINTS)
    return checked_grid(np.linspace(density[0], density[1], count))
