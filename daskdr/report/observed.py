"""A bounded sample of labelled rows, with what a model makes of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from daskdr.catalog.catalog import open_catalog
from daskdr.core.arrays import Array
from daskdr.core.distribution_scores import NOISE_NODES, drawn_pit, recorded_cdf
from daskdr.core.equation.link import EquationLink
from daskdr.core.link import Distribution, row_batches
from daskdr.core.real_residuals import real_residuals
from daskdr.core.sample import Sample
from daskdr.engine.progress import listening
from daskdr.errors import DaskdrWarning, InputError, ignoring_warnings
from daskdr.estimators.base import Estimator
from daskdr.estimators.equation.equation import Equation
from daskdr.estimators.index_model import IndexPredictor
from daskdr.estimators.predictors import Predictor
from daskdr.passes.assessment import class_columns, require_predictions, residuals
from daskdr.passes.mapping import match_features, match_target
from daskdr.passes.model import FittedModel
from daskdr.passes.opening import open_rows
from daskdr.passes.sample import sample_rows, sample_size

_OF_ROWS = ("x", "all_x", "y", "weight", "limit", "y_error")


@dataclass(frozen=True, repr=False)
class Observed:
    """Rows for figures and robust statistics. A class is its position in the model's, or -1."""

    model: FittedModel
    x: Array
    """The features that the model uses."""
    all_x: Array | None
    """Every feature of the fit, if all were read."""
    y: Array
    weight: Array | None
    limit: Array | None = None
    """-1 where the real value is below y, +1 above, and 0 where it was measured."""
    y_error: Array | None = None
    full_reducer: Estimator | None = None
    """The pipeline's reducer of all the features, if it takes them as they are."""

    @staticmethod
    def of(
        model: Predictor | Equation, X: Any, y: Any, *, all_features: bool = False, **beside: Any
    ) -> Observed:
        """A sample of X and y, from one read. `beside` are options of `open_rows`."""
        fitted = fitted_model_of(model)
        if isinstance(X, Observed):
            return X.seen_by(fitted)
        if X is None or y is None:
            raise InputError("This figure needs rows: pass both X and y.")
        inputs = fitted.inputs
        wanted = np.arange(len(inputs.names)) if all_features else fitted.used
        features, truth = match_features(X, inputs, wanted), match_target(y, inputs)
        rows = open_rows(features, truth, categorical=inputs.classes is not None, **beside)
        sample = sample_rows(rows, sample_size(rows.n_features))
        return Observed.of_sample(fitted, sample, rows.classes).with_reducer_of(model)

    @staticmethod
    def of_sample(model: FittedModel, sample: Sample, classes: Array | None) -> Observed:
        """From a sample of the used features or of all, whose targets number these `classes`.

        Rows that the model cannot predict are left out.
        """
        sample = sample.ordered()
        assert sample.y is not None
        x, y = sample.x.astype(float), sample.y
        if classes is not None and model.inputs.classes is not None:
            y = class_columns(classes, model.inputs.classes)[y.astype(int)]
        x, all_x = (x, None) if x.shape[1] < len(model.inputs.features) else (x[:, model.used], x)
        observed = Observed(model, x, all_x, y, sample.weight, sample.limit, sample.y_error)
        return observed.predicted()

    def seen_by(self, model: FittedModel) -> Observed:
        """Those of the rows that another model of the same features predicts."""
        if model is self.model:
            return self
        if self.all_x is None or model.inputs.names != self.model.inputs.names:
            raise InputError("These rows were drawn for a model of other columns: pass X and y.")
        x = self.all_x[:, model.used]
        return replace(self, model=model, x=x, full_reducer=None).predicted()

    def predicted(self) -> Observed:
        """Those of the rows for which the model has a prediction."""
        able = self.model.predictable(self.x)
        if isinstance(self.model.link, EquationLink):  # A logarithm may be undefined in new rows.
            able = ~np.isnan(self.model.mean_or_nan(self.x).reshape(len(able), -1)[:, 0])
        require_predictions(able.sum())
        return self.take(able)

    def take(self, rows: Array | slice) -> Observed:
        """Some of the rows."""
        own = {name: getattr(self, name) for name in _OF_ROWS}
        return replace(self, **{name: v[rows] for name, v in own.items() if v is not None})

    @property
    def classes(self) -> Array | None:
        """The model's classes, if it has any."""
        return self.model.inputs.classes

    @cached_property
    def weights(self) -> Array:
        """`weight`, or ones."""
        return np.ones(len(self.y)) if self.weight is None else self.weight

    @cached_property
    def indices(self) -> Array:
        """(n, K)"""
        return self.model.indices(self.x)

    def with_reducer_of(self, model: Predictor | Equation) -> Observed:
        """The same rows, able to give `next_index` if the model is the paper's pipeline."""
        if not isinstance(model, IndexPredictor):
            return self
        is_plain = pipeline_of(model) is model and not model.columns_
        return replace(self, full_reducer=model.full_reducer_) if is_plain else self

    @cached_property
    def next_index(self) -> Array | None:
        """The index that the reducer ranks after those in use, as estimated from these rows."""
        if self.full_reducer is None or self.all_x is None:
            return None
        reducer = clone(self.full_reducer)
        if "errors" in reducer.get_params():
            reducer.set_params(errors=None)
        reducer.set_params(n_components=len(self.model.index_names) + 1)
        y = self.y if self.classes is None else self.y.astype(str)
        x = open_catalog(self.all_x, missing=[])
        try:
            with ignoring_warnings(DaskdrWarning), listening(None):
                reducer.fit(x, open_catalog({"y": y}, missing=[]), self.weight)
        except InputError:  # The method gives no further direction.
            return None
        return np.asarray((self.all_x - reducer.mean_) @ reducer.components_[-1])

    @cached_property
    def prediction(self) -> Array:
        """The conditional mean, or the probability of each class."""
        return self.model.link.mean(self.indices)

    def residuals(self, prediction: Array | None = None, *, relative: bool = False) -> Array:
        """That prediction, or the mean, less the real value, which is drawn where y is a limit."""
        prediction = self.prediction if prediction is None else prediction
        recorded = residuals(self.y, prediction, relative=relative)
        return real_residuals(prediction, recorded, self.limit, self.weight)

    @property
    def is_exact(self) -> bool:
        """Whether every y is the real value, with neither a limit nor an error."""
        return not any(each is not None and each.any() for each in (self.limit, self.y_error))

    def of_distributions(
        self, score: Callable[[Distribution, Observed], Array], width: int
    ) -> Array:
        """A `score` that takes `width` values of each row's distribution, in batches of rows."""
        model, batches = self.model, row_batches(len(self.y), width)
        return np.concatenate(
            [
                score(model.distribution(self.x[rows], self.indices[rows]), self.take(rows))
                for rows in batches
            ]
        )

    @cached_property
    def pit(self) -> Array:
        """Each row's probability integral transform."""
        below = self.of_distributions(
            lambda each, rows: recorded_cdf(each, rows.y, rows.y_error), len(NOISE_NODES)
        )
        return drawn_pit(below, self.limit)

    def covered(self, coverages: Sequence[float] | Array) -> Array:
        """Whether the central interval holds the true value: a column for each coverage."""
        tails = (1 - np.asarray(coverages)) / 2
        if not self.is_exact:
            return np.asarray((tails <= self.pit[:, None]) & (self.pit[:, None] <= 1 - tails))
        levels, places = np.unique(np.concatenate([tails, 1 - tails]), return_inverse=True)
        ends = self.model.distribution(self.x, self.indices).quantiles(levels)[:, places]
        lower, upper = np.split(ends, 2, axis=1)
        return np.asarray((lower <= self.y[:, None]) & (self.y[:, None] <= upper))


def sample(
    model: Predictor | Equation,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    upper_limit: Any = None,
    lower_limit: Any = None,
    y_error: Any = None,
) -> Observed:
    """Read a sample once, to pass to any figure in place of X and y.

    Parameters
    ----------
    model : estimator
        A fitted index model, or an equation.
    X : Catalog, array, DataFrame, or a Dask or xarray object
        The rows.
    y : Catalog or array-like
        The true values.
    sample_weight : Catalog or array-like, optional
        A weight for each row.
    upper_limit, lower_limit : Catalog or array-like of bool, optional
        Where true, the real value lies below or above y. Figures draw these rows as arrows.
    y_error : Catalog or array-like, optional
        The standard errors of y, which the coverage and the PIT allow for.

    Returns
    -------
    Observed
        Up to 10,000 of the rows that the model predicts.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> y = np.tanh(X[:, 0] + X[:, 1])
    >>> model = daskdr.IndexRegression().fit(X, y)
    >>> rows = daskdr.plot.sample(model, X, np.maximum(y, -0.5), upper_limit=y < -0.5)
    >>> ax = daskdr.plot.predicted_against_true(model, rows)
    """
    beside = {"upper_limit": upper_limit, "lower_limit": lower_limit, "y_error": y_error}
    return Observed.of(model, X, y, sample_weight=sample_weight, **beside)


def pipeline_of(model: Estimator) -> Estimator:
    """The index model itself, or the one that a search chose."""
    if not hasattr(model, "fit"):
        name = type(model).__name__
        raise InputError(f"Pass a fitted estimator, such as an Analysis's `model`, not a {name}.")
    check_is_fitted(model)
    return cast(Estimator, getattr(model, "best_estimator_", model))


def stage_of(model: Estimator, stage: str) -> Estimator:
    """That stage of an index model. Any other estimator is taken to be the stage itself."""
    pipeline = pipeline_of(model)
    return cast(Estimator, getattr(pipeline, stage, pipeline))


def fitted_model_of(model: Predictor | Equation) -> FittedModel:
    """The model of an equation, of the estimator that chose one, or of an index model."""
    chosen = getattr(model, "equation_", model)
    return chosen.model if isinstance(chosen, Equation) else index_model_of(chosen).model_


def index_model_of(model: Estimator) -> IndexPredictor:
    """`pipeline_of`, for what needs both indices and a link."""
    if not isinstance(pipeline := pipeline_of(model), IndexPredictor):
        raise InputError(
            f"This needs an index model, such as IndexRegression, not {type(model).__name__}."
        )
    return pipeline


def column_spreads(model: FittedModel) -> Array:
    """The standard deviation of each used column as the formula sees it; NaN if it was not kept."""
    assert model.directions is not None
    return np.asarray(model.directions.spreads[np.unique(model.term_features, True)[1]])
