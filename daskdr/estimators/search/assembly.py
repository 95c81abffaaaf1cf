"""Put a search's findings together as an ordinary index model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from daskdr.core.accumulate import accumulate
from daskdr.core.projection import MAX_IMPUTED_COLUMNS
from daskdr.core.search import tuning
from daskdr.core.search.finish import FoundIndices
from daskdr.core.search.link import CurveLink, SampledLink
from daskdr.estimators.index_model import (
    IndexClassifier,
    IndexModel,
    IndexRegression,
)
from daskdr.estimators.predictors import Predictor
from daskdr.estimators.search.columns import ColumnTreatment
from daskdr.estimators.search.curve_sum import CurveSumClassifier, CurveSumRegression
from daskdr.estimators.search.ranking import Candidate
from daskdr.estimators.search.refined import RefinedIndices
from daskdr.estimators.search.sampled import SampledSearch
from daskdr.estimators.smoothing.classification import KernelClassifier
from daskdr.estimators.smoothing.regression import KernelRegression
from daskdr.passes.rows import Rows


def assemble(
    rows: Rows,
    search: SampledSearch,
    chosen: Candidate,
    found: FoundIndices,
    full: FoundIndices,
    has_signal: bool,
    **options: Any,
) -> IndexModel:
    """The pipeline that `chosen` describes, fitted to `rows` from where the search left off.

    `found` are its indices, and `full` those before selection. The link is flat unless the search
    `has_signal`. `options` are `max_rows` and `random_state`.
    """
    observations, seed = search.observations, options["random_state"]
    classifies, treated = rows.classes is not None, found.treated(observations.x)
    smoother: Predictor
    fit: Callable[[Predictor, Rows], Predictor]
    if chosen.link == "kernel":
        kernel = KernelClassifier if classifies else KernelRegression
        smoother, fit = kernel(bandwidth="neighbors", random_state=seed), Predictor.fit
    else:
        more_rows = len(observations.y) / search.candidates.n_rows
        n_neighbors = round(chosen.n_neighbors * more_rows**tuning.NEIGHBOR_GROWTH) or None
        indexed = replace(observations, x=found.project(treated))
        link = CurveLink(found.link, observations.target, found.noise)
        start = SampledLink.of(
            link if has_signal else link.flattened(indexed), indexed, n_neighbors
        )
        curves = CurveSumClassifier if classifies else CurveSumRegression
        smoother = curves(n_curves=chosen.n_curves, n_neighbors=n_neighbors, **options)
        fit = partial(curves._adopt, link=start)

    reducer = RefinedIndices(
        n_components=len(found.components), orthogonal=chosen.link != "curves", **options
    )
    model = (IndexClassifier if classifies else IndexRegression)(
        reducer=reducer, smoother=smoother, features=found.used.tolist(), random_state=seed
    )
    model.columns_ = model.selector_ = None
    if chosen.recipe.columns != "raw":
        model.columns = ColumnTreatment(method=chosen.recipe.columns, random_state=seed)
        model.columns_ = clone(model.columns)._adopt(found.treatment, rows)
    model.full_reducer_ = clone(reducer)._adopt(full, rows)
    on_support = replace(found, used=np.arange(len(found.used)))
    moments = None
    if len(found.used) <= MAX_IMPUTED_COLUMNS:
        moments = accumulate(treated, observations.weights)[0]
    fitted = clone(reducer)._adopt(on_support, rows.columns(found.used))
    model._fit_link(rows, fitted, found.used, moments, fit)
    return model
