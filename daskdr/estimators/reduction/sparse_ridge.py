"""Sparse ridge SIR, and the Lasso path by which it removes columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.reduction.regularized import (
    Axes,
    residual_criterion,
    ridge_stage,
    shrinkage_problem,
)
from daskdr.core.reduction.spectrum import Spectrum
from daskdr.core.reduction.whitening import Whitening
from daskdr.errors import InputError, ignoring_warnings
from daskdr.estimators.options import one_of, whole_number
from daskdr.estimators.reduction.penalty import ScaledColumns, candidates_of, column_scale
from daskdr.estimators.reduction.sliced import SliceMeansReducer
from daskdr.passes.summary import Summary

_MOST_KNOTS = 1000


class SparseRidgeSIR(SliceMeansReducer):
    """SR-SIR (Li & Yin 2008): ridge directions, then a Lasso that removes columns. One read.

    Its ridge problem has no minimiser, so the result depends on `max_iter` and on the order of
    the columns. ``LassoSelector(reducer=RegularizedSIR())`` depends on neither.

    Parameters
    ----------
    n_components : int or "auto", default 1
        The number of indices. "auto" keeps those that stand above the noise.
    n_slices : int or list of int, default 10
        Slices of equal weight, as in `SIR`.
    strength : float, list of float or "cv", default "cv"
        The ridge, or candidates for it. Generalised cross-validation chooses.
    sparse : bool, default True
        Whether the Lasso follows.
    l1_bounds : float or list of float, optional
        Candidate bounds on the sum of the columns' shrinkage factors; by default, every knot of the
        path. The residual information criterion chooses.
    max_iter : int, default 20
        The most rounds of alternating least squares.
    standardize : bool, default False
        Scale each column to variance one first.
    errors : dict, optional
        For each noisy column, the column of its standard errors, as in `SIR`.
    random_state : int, default 0
        Seeds the resampling, and any sample of the rows.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The directions, in the columns' units. Each index has variance one.
    eigenvalues_ : ndarray of shape (n_features,)
        The strength of each direction, strongest first. The other attributes are those of `SIR`.
    strength_ : float
        The strength that was chosen.
    l1_bound_ : float
        The bound that was chosen.
    n_iter_ : int
        The rounds that it took.
    cv_results_ : dict
        "strength", "gcv" and "n_iter" of each ridge; "l1_bound" and "ric" of each bound.

    References
    ----------
    Li & Yin (2008), Biometrics 64, 124.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(60, 80))
    >>> model = daskdr.SparseRidgeSIR().fit(X, np.tanh(X[:, 7]))
    >>> int(abs(model.components_).argmax())
    7
    """

    _penalized = True

    def __init__(
        self,
        *,
        n_components: int | str = 1,
        n_slices: int | Sequence[int] = 10,
        strength: float | Sequence[float] | str = "cv",
        sparse: bool = True,
        l1_bounds: float | Sequence[float] | None = None,
        max_iter: int = 20,
        standardize: bool = False,
        errors: Mapping[str, str] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.n_slices = n_slices
        self.strength = strength
        self.sparse = sparse
        self.l1_bounds = l1_bounds
        self.max_iter = max_iter
        self.standardize = standardize
        self.errors = errors
        self.random_state = random_state

    def _check_parameters(self) -> None:
        super()._check_parameters()
        strengths = candidates_of("strength", self.strength, "cv")
        if strengths is not None and not strengths.all():
            raise InputError("strength must be above 0.")
        candidates_of("l1_bounds", self.l1_bounds, None)
        one_of("sparse", self.sparse, (False, True))
        whole_number("max_iter", self.max_iter, 1, 100_000)

    def _spectrum(self, summary: Summary, whitening: Whitening) -> Spectrum:
        scale = column_scale(summary, whitening.kept, self.standardize)
        columns = ScaledColumns.of(summary, whitening.kept, scale)
        inverse_mean = self._inverse_mean(summary)
        plain = columns.solve(inverse_mean)
        self._require_components(plain.directions.shape[1])
        n, whole = summary.inputs.n_effective, inverse_mean[0]
        axes = Axes(columns.axes.variances * n / (n - 1), columns.axes.vectors)
        factor = columns.factor(whole)
        directions = self._ridge(axes, factor, self._count(plain, summary, whitening))
        if self.sparse:
            directions = self._shrinkage(axes, factor, directions)[:, None] * directions
        directions = columns.in_columns(Spectrum(np.zeros(0), directions)).directions
        between = ((whole.T @ directions) ** 2).sum(axis=0)
        order = np.argsort(-between)[: np.count_nonzero(between)]
        return Spectrum(between[order], directions[:, order])

    def _ridge(self, axes: Axes, factor: Array, count: int) -> Array:
        strengths = candidates_of("strength", self.strength, "cv")
        if strengths is None:
            strengths = np.geomspace(1e-3, 10, 9) * axes.variances.mean()
        fits = [ridge_stage(axes, factor, count, each, self.max_iter) for each in strengths]
        directions, n_iterations, scores = map(np.array, zip(*fits, strict=True))
        best = scores.argmin()
        self.strength_, self.n_iter_ = float(strengths[best]), int(n_iterations[best])
        self.cv_results_ = {"strength": strengths, "gcv": scores, "n_iter": n_iterations}
        return np.asarray(directions[best])

    def _shrinkage(self, axes: Axes, factor: Array, directions: Array) -> Array:
        covariance = (axes.vectors * axes.variances) @ axes.vectors.T
        gram, cross = shrinkage_problem(covariance, factor, directions)
        path = lasso_path(gram, cross)
        knots, bounds = abs(path).sum(axis=1), candidates_of("l1_bounds", self.l1_bounds, None)
        if bounds is not None:
            path = np.column_stack([np.interp(bounds, knots, each) for each in path.T])
        bounds = knots if bounds is None else bounds
        enough = np.count_nonzero(path, axis=1) >= directions.shape[1]
        if not enough.any():
            raise InputError("The Lasso keeps fewer columns than n_components. Raise l1_bounds.")
        scores = residual_criterion(path, gram, cross, factor)
        best = np.flatnonzero(enough)[scores[enough].argmin()]
        self.l1_bound_ = float(bounds[best])
        self.cv_results_ |= {"l1_bound": bounds, "ric": scores}
        return np.asarray(path[best])


def lasso_path(gram: Array, cross: Array) -> Array:
    """(knots, p): the minimisers of αᵀGα − 2αᵀc + τ‖α‖₁, from α = 0 as τ falls."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import lars_path_gram

    # The solver's tolerances are absolute, and it warns when a singular G ends the path.
    unit = max(abs(cross).max(), 1e-300) * 1e-6
    with ignoring_warnings(ConvergenceWarning):
        *_, path = lars_path_gram(
            cross / unit, gram / unit, n_samples=1, max_iter=_MOST_KNOTS, method="lasso"
        )
    # A coefficient that leaves the path is left as rounding.
    return np.where(abs(path) > 1e-12 * abs(path).max(axis=0), path, 0).T
