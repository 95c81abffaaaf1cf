"""The standard errors of a fit's coefficients."""

import numpy as np
from sklearn.base import clone

from daskdr.core.arrays import Array
from daskdr.estimators.index_model import IndexPredictor
from daskdr.estimators.reduction.base import Reducer
from daskdr.estimators.reduction.summary_fit import SummaryFit
from daskdr.passes.rows import Rows
from daskdr.passes.statistics import Needs
from daskdr.workflows.notes import supporting_fit

_RESAMPLES, _GROUPS = 100, 64
_MOST_BOOTSTRAPPED_COLUMNS = 200


def coefficient_errors(model: IndexPredictor, rows: Rows) -> Array | None:
    """In the shape of ``components_``, given the selection. None if they cannot be told.

    A search has its own. A pipeline's come from a bootstrap, in one read of the selected columns.
    """
    used = np.flatnonzero(model.support_)
    if len(used) == model.n_components_:
        return None  # The indices span all their columns, so their directions are a convention.
    if hasattr(model, "component_errors_"):
        return np.asarray(model.component_errors_)
    errors: Array = np.zeros_like(model.components_)
    if hasattr(model.reducer_, "component_errors_"):
        errors[:, used] = model.reducer_.component_errors_
        return errors
    if len(used) <= _MOST_BOOTSTRAPPED_COLUMNS:
        with supporting_fit("Bootstrap"):
            errors[:, used] = _bootstrap(model.reducer_, rows.columns(used))
            return errors
    return None


def _bootstrap(fitted: Reducer, rows: Rows) -> Array:
    count = fitted.n_components_
    reducer = clone(fitted).set_params(n_components=count)
    fit = SummaryFit.of(reducer, rows, Needs(n_groups=_GROUPS), corrected=True)
    found = np.array([s.directions[:, :count].T for _, s in fit.replicates(_RESAMPLES, count)])
    agreement = (found * (fitted.components_ @ fit.covariance)).sum(axis=-1, keepdims=True)
    return np.asarray((found * np.copysign(1, agreement)).std(axis=0, ddof=1))
