"""The simpler models beside which a fit is scored. Each is a function of all the features."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from daskdr.core.arrays import Array
from daskdr.errors import ignoring_warnings
from daskdr.estimators.index_model import IndexPredictor
from daskdr.passes.assessment import on_columns
from daskdr.passes.overview import Overview, linear_prediction, softmax_prediction
from daskdr.report.observed import pipeline_of
from daskdr.workflows.models import method_for_rows, new_model
from daskdr.workflows.notes import supporting_fit
from daskdr.workflows.options import FitOptions
from daskdr.workflows.preparation import Prepared

Predictor: TypeAlias = Callable[[Array], Array]

_RANK_TOLERANCE = 1e-11
# scikit-learn's default penalty would handicap the rival on correlated columns. Heavier rows weaken
# it in every version, whereas its own option changes name.
_ROW_WEIGHT = 1000.0


def rival_models(model: IndexPredictor, prepared: Prepared, seed: int) -> dict[str, IndexPredictor]:
    """The model before selection and, beside a search, the paper's pipeline on all columns."""
    rows, pipeline = prepared.rows, pipeline_of(model)
    rivals: dict[str, IndexPredictor] = {}
    if not pipeline.support_.all():
        with supporting_fit("Before selection"):
            rivals["all_columns"] = pipeline.without_selection(rows)
    if pipeline is not model:
        method = method_for_rows("sir", rows)
        options = FitOptions(target=rows.targets[0].name, select="none", seed=seed)
        paper = new_model(options, method, classify=rows.classes is not None)
        with supporting_fit("The paper's pipeline"):
            rivals["paper"] = paper.fit(rows)
    return rivals


def predictors(models: dict[str, IndexPredictor], prepared: Prepared) -> dict[str, Predictor]:
    """The fitted index models, then linear regression and the mean."""
    classes = prepared.rows.classes
    functions: dict[str, Predictor] = {
        role: partial(on_columns, model.model_.used.tolist(), model.model_.mean)
        for role, model in models.items()
    }
    if classes is None:
        return functions | _least_squares(prepared.overview)
    return functions | _logistic(prepared.overview, len(classes))


def _least_squares(seen: Overview) -> dict[str, Predictor]:
    """Linear regression on standardised columns, of least norm if they are redundant."""
    covariance, mean = seen.moments.covariance, seen.moments.mean
    scale = _inverse_spreads(seen)
    strengths, axes = np.linalg.eigh(covariance[:-1, :-1] * scale * scale[:, None])
    real = strengths > _RANK_TOLERANCE * strengths[-1]
    along = (covariance[-1, :-1] * scale) @ axes[:, real] / strengths[real]
    slopes = scale * (axes[:, real] @ along)
    return {
        "linear": partial(linear_prediction, mean[-1] - mean[:-1] @ slopes, slopes),
        "mean": partial(linear_prediction, mean[-1], np.zeros_like(slopes)),
    }


def _logistic(seen: Overview, n_classes: int) -> dict[str, Predictor]:
    """Logistic regression and the classes' shares, from the sample."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    sample, scale, mean = seen.sample.ordered(), _inverse_spreads(seen), seen.moments.mean[:-1]
    assert sample.y is not None
    labels = sample.y.astype(int)
    weight = np.ones(len(labels)) if sample.weight is None else sample.weight / sample.weight.mean()
    shares = np.bincount(labels, weight, n_classes) / weight.sum()
    slopes, offsets = np.zeros((len(scale), n_classes)), np.where(shares > 0, 0.0, -np.inf)
    if np.count_nonzero(shares) > 1:
        with ignoring_warnings(ConvergenceWarning):
            fit = LogisticRegression(max_iter=300).fit(
                (sample.x - mean) * scale, labels, _ROW_WEIGHT * weight
            )
        scored = fit.classes_[-len(fit.coef_) :]  # Of two classes, only the second has a score.
        slopes[:, scored] = fit.coef_.T * scale[:, None]
        offsets[scored] = fit.intercept_ - mean @ slopes[:, scored]
    return {
        "linear": partial(softmax_prediction, offsets, slopes),
        "mean": partial(linear_prediction, shares, np.zeros_like(slopes)),
    }


def _inverse_spreads(seen: Overview) -> Array:
    spreads = np.sqrt(np.maximum(np.diag(seen.moments.covariance)[:-1], 0))
    return np.asarray(1 / np.where(spreads > 0, spreads, np.inf))
