"""`summarize`: read a catalog once, and try methods on what was kept."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from daskdr.errors import InputError
from daskdr.estimators.options import instance_of, one_of, whole_number
from daskdr.estimators.reduction.base import Reducer, check_errors
from daskdr.estimators.reduction.sliced import slice_cuts
from daskdr.estimators.selection.base import Selector
from daskdr.passes.moments import read_summary
from daskdr.passes.opening import open_rows
from daskdr.passes.statistics import Errors, KeptRows, Needs, Slices
from daskdr.passes.summary import Summary

GROUP_COUNTS = [2**power for power in range(3, 13)]


def summarize(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    n_slices: int | Sequence[int] = 60,
    covariances: bool = True,
    multivariate: str = "pooled",
    serve: Any = (),
    n_groups: int = 0,
    groups: Any = None,
    sample_size: int = 0,
    errors: Mapping[str, str] | None = None,
    random_state: Any = 0,
) -> Summary:
    """Read the rows once, and keep what reducers, selectors and tests need of them.

    Pass the result in place of X and y: ``SIR().fit(summary)`` reads nothing, and equals a fit
    on the rows.

    Parameters
    ----------
    X : Catalog or array-like
        The columns.
    y : Catalog or array-like
        The target.
    sample_weight : Catalog or array-like, optional
        A weight for each row.
    n_slices : int or list of int, default 60
        The summary serves every number of slices that divides one of these. Other rules than pooled
        slicing of several responses serve the listed numbers alone.
    covariances : bool, default True
        Keep each slice's covariance, for second-moment methods and the weighted test.
    multivariate : str, default "pooled"
        How to slice several responses, as in `SIR`.
    serve : reducer or selector, or a list of them, default ()
        Also keep whatever these need, such as the terms of ``SeriesIR()``.
    n_groups : int, default 0
        Keep it all for each of this many random groups, a power of two: 8 serve cross-validation
        and 128 the bootstrap.
    groups : Catalog or array-like, optional
        Labels of rows that must share a group.
    sample_size : int, default 0
        Keep this many rows, for the tests that need rows. It takes a second read.
    errors : dict, optional
        As in `SIR`. Reducers then correct for them, unless given ``errors={}``.
    random_state : int, default 0
        Seeds the resampling, and any sample of the rows.

    Returns
    -------
    Summary
        The moments that were kept.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> summary = daskdr.summarize(X, X[:, 0] ** 2)
    >>> abs(daskdr.SAVE().fit(summary).components_).round(1)
    array([[1., 0., 0.]])
    """
    check_errors(errors)
    cuts = slice_cuts(n_slices, multivariate)
    needs = Needs(
        Slices(covariances=one_of("covariances", covariances, (False, True))),
        KeptRows(whole_number("sample_size", sample_size, 0)),
        Errors(dict(errors or {})),
        n_groups=one_of("n_groups", n_groups, [0, *GROUP_COUNTS]),
    )
    reducers = [
        reducer_of(each) for each in (serve if isinstance(serve, list | tuple) else [serve])
    ]
    side = [*(errors or {}).values(), *(name for each in reducers for name in each._side_columns())]
    if y is None:
        raise InputError("summarize requires y to be passed, but the target y is None.")
    rows = open_rows(
        X, y, sample_weight, groups, side=list(dict.fromkeys(side)), random_state=random_state
    )
    if multivariate == "pooled" or len(rows.targets) == 1:
        counts = np.hstack([count for _, count in cuts]).tolist()
        cuts = tuple(("pooled", k) for n in counts for k in range(2, n + 1) if n % k == 0)
    needs |= Needs(Slices(cuts))
    for reducer in reducers:
        reducer._check_shape(rows.n_features, len(rows.targets), rows.classes)
        needs |= reducer._reading_needs(rows)
    return read_summary(rows, needs)


def reducer_of(estimator: Any) -> Reducer:
    """A reducer itself, or that of a selector, with its options checked."""
    reducer: Reducer = estimator._new_reducer() if isinstance(estimator, Selector) else estimator
    instance_of("The estimator", reducer, Reducer, "SIR() or CSS()")
    if hasattr(reducer, "_new_reducer"):
        raise InputError(f"{reducer!r} works on rows, not on their summary. Pass its reducer.")
    reducer._check_parameters()
    return reducer
