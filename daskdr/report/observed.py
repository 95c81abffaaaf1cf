"""A bounded sample of labelled rows, with what a model makes of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from daskdr.catalog.catalog import open_catalog
from daskdr.core.arrays import Array
from daskdr.core.sample import Sample
from daskdr.engine.progress import listening
from daskdr.errors import DaskdrWarning, InputError, ignoring_warnings
from daskdr.estimators.base import Estimator
from daskdr.estimators.index_model import IndexPredictor
from daskdr.passes.mapping import match_features, match_target
from daskdr.passes.model import FittedModel
from daskdr.passes.opening import open_rows
from daskdr.passes.overview import sample_size
from daskdr.passes.sample import sample_rows

_CALIBRATION_BINS = 10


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
    full_reducer: Estimator | None = None
    """The pipeline's reducer of all the features, if it takes them as they are."""

    @staticmethod
    def of(model: IndexPredictor, X: Any, y: Any, *, all_features: bool = False) -> Observed:
        """A sample of X and y, from one read."""
        if isinstance(X, Observed):
            return X
        fitted = index_model_of(model).model_
        if X is None or y is None:
            raise InputError("This figure needs rows: pass both X and y.")
        inputs = fitted.inputs
        wanted = np.arange(len(inputs.names)) if all_features else fitted.used
        features = match_features(X, inputs, wanted)
        rows = open_rows(features, match_target(y, inputs), categorical=inputs.classes is not None)
        sample = sample_rows(rows, sample_size(rows.n_features))
        return Observed.of_sample(fitted, sample, rows.classes).with_reducer_of(model)

    @staticmethod
    def of_sample(model: FittedModel, sample: Sample, classes: Array | None) -> Observed:
        """From a sample of the used features or of all, whose targets number these `classes`."""
        sample = sample.ordered()
        assert sample.y is not None
        x, y = sample.x.astype(float), sample.y
        if classes is not None and model.inputs.classes is not None:
            y = class_columns(classes, model.inputs.classes)[y.astype(int)]
        if x.shape[1] < len(model.inputs.features):
            return Observed(model, x, None, y, sample.weight)
        return Observed(model, x[:, model.used], x, y, sample.weight)

    @property
    def classes(self) -> Array | None:
        """The model's classes, if it has any."""
        return self.model.inputs.classes

    @cached_property
    def indices(self) -> Array:
        """(n, K)"""
        return self.model.indices(self.x)

    def with_reducer_of(self, model: IndexPredictor) -> Observed:
        """The same rows, able to give `next_index` if the model is the paper's pipeline."""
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

    def intervals(self, coverages: Sequence[float] | Array) -> tuple[Array, Array]:
        """The lower and upper ends of central intervals: a column for each coverage."""
        tails = (1 - np.asarray(coverages)) / 2
        levels, places = np.unique(np.concatenate([tails, 1 - tails]), return_inverse=True)
        ends = self.model.link.distribution(self.indices).quantiles(levels)[:, places]
        return ends[:, : len(tails)], ends[:, len(tails) :]

    def covered(self, coverages: Sequence[float] | Array) -> Array:
        """Whether each of those intervals holds the true value."""
        lower, upper = self.intervals(coverages)
        return np.asarray((lower <= self.y[:, None]) & (self.y[:, None] <= upper))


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
    return model.directions.spreads


def class_columns(labels: Array, known: Array) -> Array:
    """The position of each label among the `known` ones, or -1."""
    positions = {label: k for k, label in enumerate(known.tolist())}
    return np.array([positions.get(label, -1) for label in labels.tolist()], int)


def calibration_bins(observed: Observed) -> tuple[Array, Array, Array]:
    """By bins of probability: its mean, how often the class was the true one, and the weight.

    Of two classes the second is judged; of more, each row's likeliest.
    """
    shares = observed.prediction
    judged = np.ones(len(shares), int) if shares.shape[1] == 2 else shares.argmax(axis=1)
    stated = shares[np.arange(len(shares)), judged]
    weight = np.ones(len(stated)) if observed.weight is None else observed.weight
    bins = np.minimum(stated * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    total, said, right = (np.bincount(bins, weight * v) for v in (1, stated, judged == observed.y))
    filled = total > 0
    return said[filled] / total[filled], right[filled] / total[filled], total[filled]
