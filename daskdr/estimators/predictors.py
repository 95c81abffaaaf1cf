"""The public methods of regressors and classifiers, written once over a `FittedModel`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from daskdr.catalog.schema import Variable
from daskdr.core.arrays import Array
from daskdr.errors import InputError
from daskdr.estimators.base import Estimator
from daskdr.estimators.options import number
from daskdr.passes.mapping import most_probable
from daskdr.passes.model import FittedModel
from daskdr.passes.scores import accuracy, r_squared


class Predictor(Estimator):
    """An estimator whose fit gives a `FittedModel`."""

    _takes_single: ClassVar[bool] = True

    model_: FittedModel

    def predict_outside(self, X: Any) -> Any:
        """1 for each row that is far from the training rows, else 0; NaN if it lacks a value."""
        return self._apply(X, self._model.outside, "outside")

    @property
    def _model(self) -> FittedModel:
        check_is_fitted(self)
        return self.model_

    def _used_features(self) -> Sequence[int]:
        return list(self.model_.used)

    def _in_target_units(
        self, X: Any, function: Callable[[Array], Array], name: str, columns: Any = None
    ) -> Any:
        variable = Variable(name, unit=self.model_.inputs.targets[0].unit)
        return self._apply(X, function, variable, columns)


class Regressor(RegressorMixin, Predictor):
    """A predictor of a numeric target."""

    def predict(self, X: Any) -> Any:
        """The conditional mean of each row; NaN for a row that lacks a value.

        NumPy and pandas give a NumPy array, Dask a lazy Dask array, and xarray or a `Catalog` a
        lazy `DataArray`.
        """
        return self._in_target_units(X, self._model.mean, "prediction")

    def predict_quantiles(self, X: Any, quantiles: Any) -> Any:
        """Conditional quantiles of the target: a column for each level. They never cross."""
        levels = checked_levels(quantiles)
        function = partial(self._model.quantiles, levels=levels)
        return self._in_target_units(X, function, "prediction", ("quantile", levels))

    def predict_std(self, X: Any) -> Any:
        """The standard deviation of the target about the prediction, for each row."""
        return self._in_target_units(X, self._model.deviation, "standard_deviation")

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Any, Any]:
        """The lower and upper ends of a central interval that holds `coverage` of new rows."""
        tail = (1 - number("coverage", coverage, 0, 1, closed=False)) / 2
        ends = self.predict_quantiles(X, [tail, 1 - tail])
        return ends[..., 0], ends[..., 1]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² over the rows that lack no value, from one read."""
        rows = self._scored_rows(X, y, sample_weight)
        return r_squared(rows, self._model.mean)


class Classifier(ClassifierMixin, Predictor):
    """A predictor of classes."""

    _categorical: ClassVar[bool | None] = True

    @property
    def classes_(self) -> Array:
        """The labels, in the order of the columns of `predict_proba`."""
        return np.asarray(self._model.inputs.classes)

    def predict_proba(self, X: Any) -> Any:
        """The probability of each of `classes_`; NaN for a row that lacks a value."""
        return self._apply(X, self._model.mean, "probability", ("class", self.classes_))

    def predict(self, X: Any) -> Any:
        """The most probable class. A row that lacks a value gets NaN, or None among text labels."""
        function = partial(most_probable, self._model.mean, self.classes_)
        fill = np.nan if self.classes_.dtype.kind in "biuf" else None
        return self._apply(X, function, "prediction", dtype=self.classes_.dtype, fill=fill)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy over the rows that lack no value."""
        rows = self._scored_rows(X, y, sample_weight)
        return accuracy(rows, self._model.mean, self.classes_)


def checked_levels(quantiles: Any) -> Array:
    """Quantile levels as an array."""
    levels = np.atleast_1d(np.asarray(quantiles, float))
    if levels.ndim > 1 or len(levels) == 0 or not ((levels > 0) & (levels < 1)).all():
        raise InputError(f"Quantiles must lie strictly between 0 and 1, not {quantiles!r}.")
    return levels
