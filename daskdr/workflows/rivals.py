"""The other models beside which a fit is scored. All are fitted on a bounded sample."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from daskdr.core.arrays import Array
from daskdr.core.sample import Sample
from daskdr.engine.progress import announce
from daskdr.errors import ignoring_warnings
from daskdr.estimators.equation.equation import Equation
from daskdr.estimators.index_model import IndexPredictor
from daskdr.passes.assessment import on_columns
from daskdr.report.observed import fitted_model_of, pipeline_of
from daskdr.workflows.models import Model, method_for_rows, new_index_model
from daskdr.workflows.notes import supporting_fit
from daskdr.workflows.options import FitOptions
from daskdr.workflows.preparation import Prepared

# With fewer rows to a term than this, least squares is singular or nearly so, and gets a ridge.
_ROWS_PER_TERM = 10
_RIDGES = np.geomspace(1e-6, 1e3, 28)
_MOST_LINEAR_LEVELS = 50
_MOST_REFITTED_ROWS = 5000
# Boosting's time follows the columns and the classes, however few the rows.
_MOST_BOOSTED_COLUMNS, _MOST_BOOSTED_CLASSES = 128, 20
_MOST_BOOSTED_LEVELS = 255


@dataclass(frozen=True)
class Rival:
    """A function of all the features that gives means, or probabilities; NaN where it has none.

    `n_rows` is how many rows it was fitted to, if they were not the sample.
    """

    predict: Callable[[Array], Array]
    n_columns: int
    estimator: IndexPredictor | None = None
    n_constants: int | None = None
    n_rows: int | None = None

    @staticmethod
    def of(fitted: Model | Equation) -> Rival:
        """From a fitted index model, or an equation."""
        model = fitted_model_of(fitted)
        predict = partial(on_columns, model.used.tolist(), model.mean_or_nan)
        if isinstance(fitted, IndexPredictor):
            return Rival(predict, len(model.used), fitted, n_rows=model.inputs.n_samples)
        equation = fitted if isinstance(fitted, Equation) else fitted.equation_
        n_columns = len(model.used) if equation.columns else 0
        n_constants = None if model.index_names else equation.n_constants
        return Rival(predict, n_columns, None, n_constants, equation.n_samples)


def fit_rivals(model: Model, prepared: Prepared, seed: int) -> dict[str, Rival]:
    """The model before selection, SIR beside a search, boosting, a linear fit and the mean."""
    rows = prepared.rows
    rivals = _index_rivals(model, prepared, seed) if isinstance(model, IndexPredictor) else {}
    announce("Fitting boosting and a linear model, for comparison")
    sample, n_classes = prepared.sample, 0 if rows.classes is None else len(rows.classes)
    n_levels = np.array([len(rows.levels.get(name, ())) for name in rows.names])
    assert sample.y is not None
    weight = np.ones(len(sample)) if sample.weight is None else sample.weight / sample.weight.mean()
    mean = np.average(sample.y, weights=weight)
    if n_classes:
        mean = np.bincount(sample.y.astype(int), weight, n_classes) / weight.sum()
    if np.ptp(sample.y) > 0:
        # scikit-learn's threads would contend with Dask's, and its doubts are not the user's.
        with _one_openmp_thread(), ignoring_warnings():
            if n_classes <= _MOST_BOOSTED_CLASSES:
                rivals["boosting"] = _boosting(sample, weight, n_levels, n_classes, seed)
            rivals["linear"] = _linear(sample, weight, n_levels, n_classes)
    return rivals | {"mean": Rival(lambda x: np.full((len(x), *np.shape(mean)), mean), 0)}


def _index_rivals(model: IndexPredictor, prepared: Prepared, seed: int) -> dict[str, Rival]:
    rows, pipeline, rivals = prepared.rows.of_sample(prepared.sample), pipeline_of(model), {}
    # For a search that is a second whole fit, and its own validation has compared the two.
    is_affordable = pipeline is model or prepared.rows.counts.n_train <= _MOST_REFITTED_ROWS
    if is_affordable and not pipeline.support_.all():
        with supporting_fit("Before selection"):
            rivals["all_columns"] = Rival.of(pipeline.without_selection(rows))
    if pipeline is not model:
        with supporting_fit("SIR with a kernel link"):
            rivals |= _sliced(prepared, seed)
    return rivals


def _sliced(prepared: Prepared, seed: int) -> dict[str, Rival]:
    """The pipeline of Girard & Saracco on the numeric columns. It fills in their gaps."""
    rows, sample = prepared.rows, prepared.sample
    numeric = [j for j, name in enumerate(rows.names) if name not in rows.levels]
    complete = np.flatnonzero(~np.isnan(sample.x[:, numeric]).any(axis=1))
    if not numeric or 2 * len(complete) < len(sample):
        return {}
    rows = rows.of_sample(sample.take(complete), gaps=False).columns(numeric)
    options = FitOptions(target=rows.targets[0].name, select="none", seed=seed)
    method = method_for_rows("sir", rows)
    fitted = new_index_model(options, method, classify=rows.classes is not None).fit(rows)
    directions = fitted.model_.directions
    fills = directions is not None and directions.covariance is not None
    mean = fitted.model_.mean if fills else fitted.model_.mean_or_nan
    return {"paper": Rival(partial(on_columns, numeric, mean), len(numeric), fitted)}


def _boosting(sample: Sample, weight: Array, n_levels: Array, n_classes: int, seed: int) -> Rival:
    """scikit-learn's, with its defaults. Of very many columns, those that follow y most."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    assert sample.y is not None
    columns = np.flatnonzero(~np.isnan(sample.x).all(axis=0))
    if len(columns) > _MOST_BOOSTED_COLUMNS:
        terms = _LinearTerms(sample.x[:, columns], np.zeros(len(columns), int))
        strengths = abs((sample.y - sample.y.mean()) @ terms.values(sample.x[:, columns]))
        columns = np.sort(columns[np.argsort(-strengths, kind="stable")[:_MOST_BOOSTED_COLUMNS]])
    kind = HistGradientBoostingClassifier if n_classes else HistGradientBoostingRegressor
    model = kind(
        categorical_features=(n_levels[columns] > 0) & (n_levels[columns] <= _MOST_BOOSTED_LEVELS),
        # Its split for early stopping refuses a class of one row.
        early_stopping=False if n_classes else "auto",
        random_state=seed % 2**32,
    )
    weights = None if sample.weight is None else weight
    model.fit(sample.x[:, columns], sample.y, sample_weight=weights)
    return Rival(lambda x: _predictions(model, n_classes, x[:, columns]), len(columns))


def _linear(sample: Sample, weight: Array, n_levels: Array, n_classes: int) -> Rival:
    """Least squares, or ridge regression where that is singular; for classes, logistic."""
    from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeCV

    terms = _LinearTerms(sample.x, n_levels)
    design = terms(sample.x)
    is_well_posed = len(design) >= _ROWS_PER_TERM * design.shape[1]
    if n_classes:
        model = LogisticRegression(C=1000.0 if is_well_posed else 1.0, max_iter=300)
    else:
        model = LinearRegression() if is_well_posed else RidgeCV(len(design) * _RIDGES)
    model.fit(design, sample.y, sample_weight=weight)
    return Rival(lambda x: _predictions(model, n_classes, terms(x)), len(n_levels))


class _LinearTerms:
    """Standardised columns, a flag for each one's gaps, and a flag for each common level."""

    def __init__(self, x: Array, n_levels: Array) -> None:
        self._numeric = np.flatnonzero(n_levels == 0)
        numbers = x[:, self._numeric].astype(float)
        self._centre, spread = np.nanmean(numbers, axis=0), np.nanstd(numbers, axis=0)
        self._spread = np.where(spread > 0, spread, np.inf)
        self._holed = np.flatnonzero(np.isnan(x).any(axis=0))
        self._levels = [
            (j, np.argsort(-np.bincount(x[x[:, j] >= 0, j].astype(int)))[:_MOST_LINEAR_LEVELS])
            for j in np.flatnonzero(n_levels)
        ]

    def values(self, x: Array) -> Array:
        """The numeric columns, with their mean in each gap."""
        standardized: Array = (x[:, self._numeric] - self._centre) / self._spread
        return np.nan_to_num(standardized, copy=False)

    def __call__(self, x: Array) -> Array:
        flags = [x[:, [j]] == levels for j, levels in self._levels]
        return np.hstack([self.values(x), np.isnan(x[:, self._holed]), *flags])


def _one_openmp_thread() -> Any:
    """`threadpool_limits` would also put back the BLAS limit that another job held on entry."""
    return ThreadpoolController().select(user_api="openmp").limit(limits=1)


def _predictions(model: Any, n_classes: int, x: Array) -> Array:
    """The means, or the probabilities of all classes: the sample may have lacked some."""
    with _one_openmp_thread():
        if not n_classes:
            return np.asarray(model.predict(x))
        probabilities = np.zeros((len(x), n_classes))
        probabilities[:, model.classes_.astype(int)] = model.predict_proba(x)
        return probabilities
