"""The standard errors of a fit's coefficients, and the bias that they leave out."""

import numpy as np
from scipy.special import ndtri
from sklearn.base import clone

from daskdr.core.arrays import Array
from daskdr.core.reduction.linearity import curvature_bias
from daskdr.core.sample import Sample
from daskdr.errors import listed, option, warn
from daskdr.estimators.index_model import IndexModel, IndexPredictor
from daskdr.estimators.predictors import Predictor
from daskdr.estimators.reduction.base import Reducer, first_moment_strengths
from daskdr.estimators.reduction.summary_fit import SummaryFit
from daskdr.passes.rows import Rows
from daskdr.passes.statistics import Needs
from daskdr.workflows.notes import supporting_fit

_RESAMPLES, _GROUPS = 100, 64
_MOST_BOOTSTRAPPED_COLUMNS = 200
_SLICES = 10
_FEWEST_JUDGED = 200
_CHANCE = 1e-3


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
            # The bootstrap takes completed limits for measurements, which they are not.
            counts = rows.counts
            limits = (counts.n_upper_limits + counts.n_lower_limits) / counts.n_train
            return np.asarray(errors / np.sqrt(1 - limits))
    return None


def note_curved_columns(model: Predictor, sample: Sample, errors: Array | None) -> None:
    """Warn if columns that break the linearity condition bias a coefficient by more than its error.

    `sample` holds training rows with every feature, and `errors` are `coefficient_errors`.
    """
    if errors is None or not isinstance(model, IndexModel) or len(sample) < _FEWEST_JUDGED:
        return
    if sample.limit is not None:  # Slices of the recorded values are not those of the fit.
        return
    fitted, sample = model.model_, sample.ordered()
    strengths = first_moment_strengths(model.reducer_, model.n_samples_, len(fitted.used))
    if strengths is None:
        return
    assert sample.y is not None
    x, slices = sample.x[:, fitted.used].astype(float), sample.y
    if fitted.inputs.classes is None:
        slices = np.quantile(sample.y, np.arange(1, _SLICES) / _SLICES).searchsorted(sample.y)
    weight = np.ones(len(x)) if sample.weight is None else sample.weight
    pull, noise = curvature_bias(x, fitted.indices(x), slices.astype(int), weight)
    errors = errors[:, fitted.used]
    sizes = abs(pull) / np.where(errors > 0, errors, np.inf) / strengths[: len(pull), None]
    sizes[abs(pull) <= -ndtri(_CHANCE / 2 / pull.size) * noise] = 0
    worst = sizes.max(axis=0)
    if names := [fitted.used_names[j] for j in np.argsort(-worst) if worst[j] > 1]:
        warn(
            "The columns break SIR's linearity condition: their means are curved in the indices. "
            f"That biases the coefficients of {listed(names, 5)} by up to {worst.max():,.1f} "
            "standard errors, so the error bars can miss the truth. "
            f"{option('method', 'refined')} and {option('method', 'auto')} need no such condition."
        )


def _bootstrap(fitted: Reducer, rows: Rows) -> Array:
    count = fitted.n_components_
    reducer = clone(fitted).set_params(n_components=count)
    fit = SummaryFit.of(reducer, rows, Needs(n_groups=_GROUPS), corrected=True)
    found = np.array([s.directions[:, :count].T for _, s in fit.replicates(_RESAMPLES, count)])
    agreement = (found * (fitted.components_ @ fit.covariance)).sum(axis=-1, keepdims=True)
    return np.asarray((found * np.copysign(1, agreement)).std(axis=0, ddof=1))
