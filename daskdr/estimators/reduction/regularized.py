"""SIR for more columns than rows, and for columns that are nearly dependent."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.reduction.regularized import (
    Axes,
    axis_weights,
    fold_score,
    qz_solution,
    qz_subsets,
    shrunken_solution,
)
from daskdr.core.reduction.spectrum import Spectrum
from daskdr.core.reduction.whitening import Whitening
from daskdr.errors import InputError
from daskdr.estimators.options import one_of, whole_number
from daskdr.estimators.reduction.scaled import ScaledReducer, candidates_of, in_columns
from daskdr.passes.moments import principal_summary
from daskdr.passes.opening import as_seed
from daskdr.passes.rows import Rows
from daskdr.passes.statistics import Needs, Slices
from daskdr.passes.summary import Summary

PENALTIES = ("ridge", "tikhonov", "pca", "rsir")

_FOLDS = 8
_RSIR_GROUPS = 32
_RSIR_RESAMPLES = 50
# A covariance per fold is too much past this many columns, so tuning uses that many axes.
_MOST_TUNED = 300


class RegularizedSIR(ScaledReducer):
    """SIR with a Gaussian prior on the directions (Bernard-Michel, Gardes & Girard 2009).

    It reads X once, tuning included. Past 300 columns, tuning reads X again, as its 300 leading
    principal components. Indices have variance one, but may be correlated.

    Parameters
    ----------
    penalty : {"ridge", "tikhonov", "pca", "rsir"}, default "ridge"
        An axis of variance δ is weighted by 1/(δ + τ), by δ/(δ² + τ), or by 1/δ on the leading
        axes alone. "rsir" (Zhong et al. 2005) is ridge with the divisor n − 1, tuned by the
        bootstrap.
    strength : float, list of float or "cv", default "cv"
        τ, or candidates for it. For "pca" it is the number of axes, or below 1 their share of
        the variance. The choice is by 8-fold cross-validation.
    n_principal : int, optional
        Use only this many leading axes.
    standardize : bool, default False
        Scale each column to variance one first. Set it if the columns' units differ.
    n_components, n_slices, errors, random_state
        As in `SIR`, whose attributes it has.

    Attributes
    ----------
    strength_ : float
    cv_results_ : dict
        After tuning: each "strength" and its "score". Higher is better.
    p_values_ : ndarray of shape (n_features,)
        After tuning "rsir": a bootstrap test that each column's coefficients are zero.
    """

    def __init__(
        self,
        *,
        n_components: int | str = 1,
        n_slices: int | Sequence[int] = 10,
        penalty: str = "ridge",
        strength: float | Sequence[float] | str = "cv",
        n_principal: int | None = None,
        standardize: bool = False,
        errors: Mapping[str, str] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.n_slices = n_slices
        self.penalty = penalty
        self.strength = strength
        self.n_principal = n_principal
        self.standardize = standardize
        self.errors = errors
        self.random_state = random_state

    def _check_parameters(self) -> None:
        super()._check_parameters()
        one_of("penalty", self.penalty, PENALTIES)
        given = candidates_of("strength", self.strength, "cv")
        if self.penalty == "pca" and given is not None and not given.all():
            raise InputError("With penalty='pca', strength counts axes and must be above 0.")
        if self.n_principal is not None:
            whole_number("n_principal", self.n_principal, 1)

    def _most_components(self, n_targets: int, n_classes: int) -> float:
        return min(super()._most_components(n_targets, n_classes), self.n_principal or np.inf)

    def _n_groups(self) -> int:
        given = candidates_of("strength", self.strength, "cv")
        fixed = self.penalty == "pca" and self.n_principal if given is None else len(given) == 1
        return 0 if fixed else _RSIR_GROUPS if self.penalty == "rsir" else _FOLDS

    def _needs(self, n_features: int) -> Needs:
        return Needs(Slices(self._cuts()), n_groups=self._n_groups() * (n_features <= _MOST_TUNED))

    def _weights(self, axes: Axes, strength: float, summary: Summary) -> Array:
        n = summary.inputs.n_effective
        variances = axes.variances * (n / (n - 1) if self.penalty == "rsir" else 1)
        return axis_weights(self.penalty, variances, strength)

    def _spectrum(self, summary: Summary, whitening: Whitening) -> Spectrum:
        axes, scale = self._axes(summary, whitening)
        axes = axes.leading(self.n_principal)
        weights = self._weights(axes, self.strength_, summary)
        return self._shrunken(summary, whitening, axes, scale, weights)

    def _learn(self, summary: Summary, whitening: Whitening, rows: Rows | None) -> Spectrum:
        self._count_slices(summary)
        for stale in ("cv_results_", "p_values_"):
            self.__dict__.pop(stale, None)
        axes, scale = self._axes(summary, whitening)
        axes = axes.leading(self.n_principal)
        candidates = self._candidates(axes.variances)
        self.strength_ = float(candidates[-1])
        if self._n_groups():
            leading = axes.leading(_MOST_TUNED).vectors
            basis = np.zeros((summary.n_features, leading.shape[1]))
            basis[whitening.kept] = leading * scale[:, None]
            tune = partial(self._bootstrap, basis) if self.penalty == "rsir" else self._validate
            scores = tune(
                principal_summary(summary, rows, basis, self._cuts(), self._n_groups()), candidates
            )
            self.cv_results_ = {"strength": candidates, "score": scores}
            self.strength_ = float(candidates[_best(scores)])
        weights = self._weights(axes, self.strength_, summary)
        return self._shrunken(summary, whitening, axes, scale, weights)

    def _wanted(self) -> int:
        return 1 if self.n_components == "auto" else int(self.n_components)

    def _candidates(self, variances: Array) -> Array:
        """Strengths, from the one that shrinks most to the one that shrinks least."""
        given = candidates_of("strength", self.strength, "cv")
        if self.penalty != "pca":
            # From a ridge above the widest axis to one far below the typical axis.
            high, low = 10 * variances[0], max(1e-3 * np.median(variances), 1e-10 * variances[0])
            power = 2 if self.penalty == "tikhonov" else 1
            return np.geomspace(high, low, 25) ** power if given is None else np.sort(given)[::-1]
        if given is None:
            most = len(variances) if self.n_principal else min(len(variances), _MOST_TUNED)
            return np.unique(np.geomspace(min(self._wanted(), most), most, 40).round())
        shares = np.cumsum(variances) / variances.sum()
        counts = np.where(given < 1, shares.searchsorted(given) + 1, given.round())
        return np.unique(np.minimum(counts, len(variances)))

    def _path(self, summary: Summary, candidates: Array) -> Array:
        """(candidates, p, K) directions of a summary that is already scaled. Absent ones are 0."""
        axes = Axes.of(summary.total.covariance)
        along = axes.vectors.T @ self._inverse_mean(summary)[0]
        path = np.zeros((len(candidates), summary.n_features, self._wanted()))
        for directions, strength in zip(path, candidates if along.size else [], strict=False):
            weights = self._weights(axes, strength, summary)
            found = shrunken_solution(axes, weights, along, self._wanted()).directions
            directions[:, : found.shape[1]] = found
        return path

    def _validate(self, summary: Summary, candidates: Array) -> Array:
        scores, folds = np.zeros(len(candidates)), np.arange(summary.n_groups) % _FOLDS
        for fold in range(_FOLDS):
            train, test = (summary.resampled(1.0 * each) for each in (folds != fold, folds == fold))
            if not (train.total.weight and test.total.weight):
                continue
            path, covariance = self._path(train, candidates), test.total.covariance
            slicings = list(summary.cells(self._cuts()))
            for table, labels in slicings:
                fitted, held = (part.tables[table].regroup(labels) for part in (train, test))
                share = test.total.weight / summary.total.weight / len(slicings)
                scores += share * fold_score(path, covariance, fitted, held)
        return scores

    def _bootstrap(self, basis: Array, summary: Summary, candidates: Array) -> Array:
        """Less the variance and squared bias of each strength's directions. Sets `p_values_`."""
        from scipy.special import chdtrc

        full, covariance = self._path(summary, candidates), summary.total.covariance
        weighed = covariance @ full + candidates[:, None, None] * full
        replicates = summary.replicates(_RSIR_RESAMPLES, as_seed(self.random_state))
        paths = np.array([self._path(each, candidates) for each in replicates])
        paths *= np.where((paths * weighed).sum(axis=2, keepdims=True) < 0, -1, 1)
        mean = paths.mean(axis=0)
        scores = -(paths.var(axis=0, ddof=1) + (mean - mean[-1]) ** 2).sum(axis=(1, 2))
        best = _best(scores)
        coefficients, apart = basis @ full[best], basis @ (paths[:, best] - mean[best])
        precision = np.linalg.pinv(np.einsum("rjk,rjl->jkl", apart, apart) / (len(apart) - 1))
        statistics = np.einsum("jk,jkl,jl->j", coefficients, precision, coefficients)
        self.p_values_ = chdtrc(self._wanted(), np.maximum(statistics, 0))
        return np.asarray(scores)


def _best(scores: Array) -> int:
    """The first of the highest scores, so that rounding does not decide a tie."""
    return int(np.argmax(scores >= scores.max() - 1e-9 * abs(scores.max())))


class SIRQZ(ScaledReducer):
    """SIR-QZ (Coudret, Liquet & Saracco 2014): a minute ridge, pooled over slicings. One read.

    With no more rows than columns it interpolates: the index is constant within each training
    slice, so judge it on other rows. `RegularizedSIR` is usually more accurate.

    Parameters
    ----------
    n_slices : int or list of int, default (5, 6, 10)
    standardize : bool, default False
        Scale each column to variance one first.
    n_components, errors, random_state
        As in `SIR`, whose attributes it has. Eigenvalues are means over the slicings.

    Attributes
    ----------
    ridge_ : float
        1e-6 if the covariance has an eigenvalue below that, else 0.
    """

    def __init__(
        self,
        *,
        n_components: int | str = 1,
        n_slices: int | Sequence[int] = (5, 6, 10),
        standardize: bool = False,
        errors: Mapping[str, str] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.n_slices = n_slices
        self.standardize = standardize
        self.errors = errors
        self.random_state = random_state

    def _spectrum(self, summary: Summary, whitening: Whitening) -> Spectrum:
        axes, scale = self._axes(summary, whitening)
        count = self._count(self._shrunken(summary, whitening, axes, scale, 1 / axes.variances))
        factors = [factor[whitening.kept] * scale[:, None] for factor in self._factors(summary)]
        values, directions, ridge = qz_solution(axes, factors, count, summary.inputs.n_effective)
        self.ridge_ = float(ridge)
        spectrum = Spectrum(values, directions[:, directions.any(axis=0)])
        return in_columns(spectrum, summary, whitening, scale)

    def _subset_solver(self, summary: Summary) -> Callable[[Array], Array]:
        """For CSS: a function from (m, size) subsets to their (m, K, size) directions."""
        summary, whitening = self._whitened(self._served(summary))
        scale = np.zeros(summary.n_features)
        scale[whitening.kept] = self._scale(summary, whitening.kept)
        problem = summary.total.covariance, self._factors(summary), scale
        return partial(qz_subsets, *problem, self.n_components_, summary.inputs.n_effective)
