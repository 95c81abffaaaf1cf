"""Selection by a Lasso on the coefficients of a reducer."""

from __future__ import annotations

from typing import Any

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.reduction.spectrum import solve_factor
from daskdr.core.reduction.whitening import LEAST_VARIANCE, unit_scale, whiten
from daskdr.estimators.reduction.sparse_ridge import lasso_path
from daskdr.estimators.selection.base import Selector
from daskdr.passes.summary import Summary

# However many the rows, a column must add this share of what the indices explain.
_LEAST_GAIN = 1e-4


class LassoSelector(Selector):
    """Choose columns by shrinking each out of all directions at once, with no further read.

    BIC picks among the sets on the Lasso path. This is our reconstruction of the selection
    step of Wang & Yin (2011), after Ni, Cook & Tsai (2005).

    Parameters
    ----------
    reducer : reducer, optional
        The default is ``SIR()``, or inside an index model that model's reducer. With more columns
        than rows, give ``RegularizedSIR()``. For a second-moment reducer, a set of columns is
        judged by how nearly it reproduces the indices.

    Attributes
    ----------
    support_ : boolean array of shape (n_features,)
        The chosen columns.
    reducer_ : reducer
        The fit on all the columns.
    path_ : ndarray of shape (n_sets, n_features)
        The distinct sets of columns on the path, as masks.
    criterion_ : ndarray of shape (n_sets,)
        The BIC of each set, up to a constant. The least wins.

    References
    ----------
    Wang & Yin (2011), Computational Statistics & Data Analysis.

    Ni, Cook & Tsai (2005), Biometrika.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> daskdr.LassoSelector().fit(X, X[:, 0] - X[:, 2]).get_support()
    array([ True, False,  True])
    """

    def __init__(self, *, reducer: Any = None) -> None:
        self.reducer = reducer

    def _solve(self, summary: Summary) -> Array:
        covariance, factor = self.reducer_._factor(summary)
        directions = self.reducer_.components_.T
        if self.reducer_.redundant_:
            directions = _shared_out(directions, covariance, summary.total.mean)
        directions = directions @ whiten(directions.T @ covariance @ directions).matrix
        count, n = directions.shape[1], summary.inputs.n_effective
        fitted = directions @ (directions.T @ factor)
        path = lasso_path(covariance * (fitted @ fitted.T), (factor * fitted).sum(axis=1)) != 0

        sets = {mask.tobytes(): mask for mask in path if mask.sum() >= count}
        self.path_ = np.array(list(sets.values()) or [directions.any(axis=1)])
        explained = ((directions.T @ factor) ** 2).sum()
        cost = count * max(np.log(n), _LEAST_GAIN * n * explained)
        # A set whose cost alone exceeds the most that the indices can explain cannot win.
        sizes = self.path_.sum(axis=1)
        self.path_ = self.path_[cost * (sizes - sizes.min()) <= n * count]
        kept = [_explained(covariance, factor, mask, count) for mask in self.path_]
        self.criterion_ = n * (explained - np.array(kept)) + cost * self.path_.sum(axis=1)
        return np.array(self.path_[self.criterion_.argmin()])


def _explained(covariance: Array, factor: Array, mask: Array, count: int) -> float:
    whitening = whiten(covariance[np.ix_(mask, mask)]).matrix
    return float(solve_factor(whitening, factor[mask], count).eigenvalues.sum())


def _shared_out(directions: Array, covariance: Array, mean: Array) -> Array:
    """The same indices with the least standardised coefficients, so each column has a chance."""
    scale = unit_scale(covariance, mean)[:, None]
    inverse = np.linalg.pinv(covariance * scale * scale.T, LEAST_VARIANCE, hermitian=True)
    return np.asarray(scale * (inverse @ (scale * (covariance @ directions))))
