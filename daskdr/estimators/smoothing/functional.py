"""Kernel regression on curves, such as spectra and light curves."""

from __future__ import annotations

from typing import Any

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.smoothing.metrics import (
    derivative_map,
    principal_map,
    smoothed_derivative_map,
)
from daskdr.errors import InputError
from daskdr.estimators.options import one_of, whole_number
from daskdr.estimators.smoothing.regression import KernelRegression
from daskdr.passes.moments import read_covariance
from daskdr.passes.rows import Rows

_MOST_GRID_POINTS = 20_000


class FunctionalKernelRegression(KernelRegression):
    """Kernel regression whose rows are curves, sampled on one shared grid.

    Parameters
    ----------
    metric : {"l2", "derivative", "pca"}, default "l2"
        The distance between curves: the L2 norm of their difference or of its derivative, or the
        distance between their leading principal scores, which costs one more read.
    grid : array of shape (n_features,), optional
        Where the curves are sampled, in increasing order. By default evenly, from 0 to 1.
    order : int, default 1
        Of the derivative.
    n_components : int, default 5
        The number of principal scores.
    n_basis : int, optional
        With "l2" or "derivative", first smooth each curve by this many cubic B-splines. Differences
        of noisy curves need it.
    kernel : {"gaussian", "uniform", "epanechnikov", "biweight", "tricube"}, default "gaussian"
        The radial weight function.
    degree : {0, 1, 2}, default 0
        Of the local polynomial. Above 0 it needs few coordinates: "pca", or `n_basis`.
    bandwidth : "cv", "neighbors", float or one float per input, default "cv"
        The window's width, or how to choose it, as in `KernelRegression`.
    candidates : sequence of bandwidths or "paper", optional
        The fixed bandwidths that "cv" chooses among.
    n_neighbors : float, optional
        About how many rows each window holds.
    family : {"gaussian", "bernoulli", "poisson"}, default "gaussian"
        The local likelihood.
    exact : "auto" or bool, default "auto"
        Whether to sum over the rows themselves, all held in memory.
    guard : bool, default True
        Lower the degree where rows are thin, and answer in gaps from the nearest rows.
    truncate : float, optional
        Cut the Gaussian at this many bandwidths.
    max_rows : int, optional
        The size of the saved sample, as in `KernelRegression`.
    random_state : int, default 0
        Seeds the sample and the folds.

    Attributes
    ----------
    bandwidth_ : float or ndarray of shape (n_features,)
        The bandwidth in use.
    n_neighbors_ : float or None
        The rows in a window, if that is what sets its width.
    cv_results_ : dict of ndarray
        Each "bandwidth" tried and its "score".

    References
    ----------
    Ferraty & Vieu (2006), Nonparametric Functional Data Analysis.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> grid = np.linspace(0, 1, 30)
    >>> height = np.random.default_rng(0).normal(size=300)
    >>> curves = np.outer(height, 1 + grid)
    >>> model = daskdr.FunctionalKernelRegression(grid=grid, n_neighbors=10)
    >>> model.fit(curves, height**2).predict([1 + grid]).round(1)
    array([1.])
    """

    def __init__(
        self,
        *,
        metric: str = "l2",
        grid: Any = None,
        order: int = 1,
        n_components: int = 5,
        n_basis: int | None = None,
        kernel: str = "gaussian",
        degree: int = 0,
        bandwidth: Any = "cv",
        candidates: Any = None,
        n_neighbors: float | None = None,
        family: str = "gaussian",
        exact: bool | str = "auto",
        guard: bool = True,
        truncate: float | None = None,
        max_rows: int | None = None,
        random_state: int = 0,
    ) -> None:
        super().__init__(
            kernel=kernel,
            degree=degree,
            bandwidth=bandwidth,
            candidates=candidates,
            n_neighbors=n_neighbors,
            metric=metric,
            family=family,
            exact=exact,
            guard=guard,
            truncate=truncate,
            max_rows=max_rows,
            random_state=random_state,
        )
        self.grid = grid
        self.order = order
        self.n_components = n_components
        self.n_basis = n_basis

    def _check_parameters(self) -> None:
        super()._check_parameters()
        one_of("metric", self.metric, ("l2", "derivative", "pca"))
        whole_number("order", self.order, 1)
        whole_number("n_components", self.n_components, 1)
        if self.n_basis is not None:
            whole_number("n_basis", self.n_basis, 4)

    def _metric_map(self, rows: Rows) -> Array:
        order = self.order if self.metric == "derivative" else 0
        grid = self._grid(rows.n_features, max(order + 1, 2))
        if self.metric == "pca":
            return principal_map(grid, read_covariance(rows), self.n_components)
        if self.n_basis is not None:
            n_basis = whole_number("n_basis", self.n_basis, 4, len(grid))
            return smoothed_derivative_map(grid, order, n_basis)
        return derivative_map(grid, order, np.eye(len(grid)))

    def _grid(self, n_points: int, fewest: int) -> Array:
        if not fewest <= n_points <= _MOST_GRID_POINTS:
            raise InputError(
                f"Curves need from {fewest} to {_MOST_GRID_POINTS:,} points; "
                f"X has {n_points} feature(s)."
            )
        grid = np.linspace(0, 1, n_points) if self.grid is None else np.asarray(self.grid, float)
        if grid.shape != (n_points,) or not (np.isfinite(grid).all() and np.diff(grid).min() > 0):
            raise InputError(
                f"grid must be {n_points} increasing numbers, one for each column of X."
            )
        return grid
