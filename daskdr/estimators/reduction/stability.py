"""Bootstrap errors of the directions, and the stability of a selection."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import clone

from daskdr.core.reduction.spectrum import trace_correlation
from daskdr.estimators.options import one_of, whole_number
from daskdr.estimators.reduction.base import Reducer
from daskdr.estimators.reduction.sliced import BOOTSTRAP_GROUPS, MAX_RESAMPLES
from daskdr.estimators.reduction.summarizing import GROUP_COUNTS, reducer_of
from daskdr.estimators.reduction.summary_fit import SummaryFit, open_data
from daskdr.passes.statistics import Needs

if TYPE_CHECKING:
    import xarray as xr


def bootstrap_stability(
    estimator: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    n_resamples: int = 200,
    n_groups: int = BOOTSTRAP_GROUPS,
    groups: Any = None,
) -> xr.Dataset:
    """How much the directions, and a selection, would vary between samples of rows.

    Rows are hashed into groups, and replicates draw the groups' summaries, so any number of
    replicates takes the reads of one fit. Slices and tuned strengths stay as fitted on all rows.

    Parameters
    ----------
    estimator : reducer or selector
        A reducer, or a selector such as ``CSS()``. It is not changed. The reducer's `random_state`
        seeds the resampling.
    X : Catalog, Summary or array-like
        The columns, or their summary, which then comes alone.
    y : Catalog or array-like, optional
        The target.
    sample_weight : Catalog or array-like, optional
        A weight for each row.
    n_resamples : int, default 200
        The number of bootstrap replicates.
    n_groups : int, default 128
        A power of two. Standard errors are themselves uncertain by about 1/√(2 n_groups).
    groups : Catalog or array-like, optional
        Labels of rows that are resampled together, such as the visits of one object.

    Returns
    -------
    xarray.Dataset
        `components` and their `standard_error`; `eigenvalues` and their `eigenvalue_error`; each
        of the `replicates`, and its `agreement` (trace correlation) with the full fit. For a
        selector, also `selected` and `selection_frequency`.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> y = X[:, 0] + np.random.default_rng(1).normal(size=2000)
    >>> result = daskdr.bootstrap_stability(daskdr.SIR(), X, y)
    >>> result["standard_error"].values.round(2)
    array([[0.02, 0.02, 0.02]])
    """
    reducer = reducer_of(estimator)
    estimator._check_parameters()
    whole_number("n_resamples", n_resamples, 2, MAX_RESAMPLES)
    needs = Needs(n_groups=one_of("n_groups", n_groups, GROUP_COUNTS))
    fit = SummaryFit.of(
        reducer, open_data(reducer, X, y, sample_weight, groups), needs, corrected=True
    )
    full, count = fit.reducer.components_, fit.reducer.n_components_
    weighed, selects = full @ fit.covariance, not isinstance(estimator, Reducer)

    replicates, eigenvalues, chosen = [], [], []
    for summary, spectrum in fit.replicates(n_resamples, count):
        components = spectrum.directions[:, :count].T
        replicates.append(components * np.copysign(1, (components * weighed).sum(axis=1))[:, None])
        eigenvalues.append(spectrum.eigenvalues[:count])
        if selects:
            fitted = copy.copy(fit.reducer)
            fitted.components_, fitted.errors = replicates[-1], None
            chosen.append(clone(estimator)._finish(summary, fitted).support_)

    result: xr.Dataset = fit.reducer.to_xarray()[["components"]]
    result["standard_error"] = (("component", "feature"), np.std(replicates, axis=0, ddof=1))
    result["eigenvalues"] = ("component", fit.reducer.eigenvalues_[:count])
    result["eigenvalue_error"] = ("component", np.std(eigenvalues, axis=0, ddof=1))
    result["replicates"] = (("replicate", "component", "feature"), np.array(replicates))
    agreement = trace_correlation(full.T, np.array(replicates).mT, fit.covariance)
    result["agreement"] = ("replicate", agreement)
    if selects:
        result["selected"] = (
            "feature",
            clone(estimator)._finish(fit.summary, fit.reducer).support_,
        )
        result["selection_frequency"] = ("feature", np.mean(chosen, axis=0))
    return result
