"""SIR for more columns than rows, and for columns that are nearly dependent."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.reduction.regularized import Axes, qz_solution, qz_subsets, slices_score
from daskdr.core.reduction.spectrum import Spectrum
from daskdr.core.reduction.whitening import Whitening
from daskdr.estimators.options import one_of, whole_number
from daskdr.estimators.reduction.penalty import (
    FOLDS,
    MOST_TUNED,
    PenalizedReducer,
    Penalty,
    ScaledColumns,
    column_scale,
    first_best,
)
from daskdr.estimators.reduction.sliced import SliceMeansReducer
from daskdr.passes.opening import as_seed
from daskdr.passes.rows import Rows
from daskdr.passes.statistics import Needs, Slices
from daskdr.passes.summary import Summary

PENALTIES = ("ridge", "tikhonov", "pca", "rsir")

_RSIR_GROUPS = 32
_RSIR_RESAMPLES = 50


class RegularizedSIR(PenalizedReducer, SliceMeansReducer):
    """SIR with a Gaussian prior on the directions (Bernard-Michel, Gardes & Girard 2009).

    It reads X once, tuning included. Past 300 columns, tuning reads X again, as its 300 leading
    principal components. Indices have variance one, but may be correlated.

    Parameters
    ----------
    n_components : int or "auto", default 1
        The number of indices. "auto" keeps those that stand above the noise.
    n_slices : int or list of int, default 10
        Slices of equal weight, as in `SIR`.
    penalty : {"ridge", "tikhonov", "pca", "rsir"}, default "ridge"
        An axis of variance δ is weighted by 1/(δ + τ), by δ/(δ² + τ), or by 1/δ on the leading axes
        alone. "rsir" (Zhong et al. 2005) is ridge with the divisor n − 1, tuned by the bootstrap.
    strength : float, list of float or "cv", default "cv"
        The value of τ, or candidates for it. For "pca" it is the number of axes, or below 1 their
        share of the variance. The choice is by 8-fold cross-validation.
    n_principal : int, optional
        Use only this many leading axes.
    standardize : bool, default False
        Scale each column to variance one first. Set it if the columns' units differ.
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
    cv_results_ : dict
        After tuning: each "strength" and its "score". Higher is better.
    p_values_ : ndarray of shape (n_features,)
        After tuning "rsir": a bootstrap test that each column's coefficients are zero.

    References
    ----------
    Bernard-Michel, Gardes & Girard (2009), Statistics and Computing.

    Zhong et al. (2005), Bioinformatics 21, 4169.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(60, 80))
    >>> model = daskdr.RegularizedSIR().fit(X, np.tanh(X[:, 7]))
    >>> int(abs(model.components_).argmax())
    7
    """

    _penalized = True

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
        if self.n_principal is not None:
            whole_number("n_principal", self.n_principal, 1)

    def _most_components(self, n_targets: int, n_classes: int) -> float:
        return min(super()._most_components(n_targets, n_classes), self.n_principal or np.inf)

    def _penalty(self) -> Penalty:
        return Penalty.of(self.penalty, self.strength, self.n_components, self.n_principal)

    def _n_groups(self) -> int:
        return self._penalty().is_tuned * (_RSIR_GROUPS if self.penalty == "rsir" else FOLDS)

    def _needs(self, n_features: int) -> Needs:
        return Needs(Slices(self._cuts()), n_groups=self._n_groups() * (n_features <= MOST_TUNED))

    def _spectrum(self, summary: Summary, whitening: Whitening) -> Spectrum:
        return self._solve(self._columns(summary, whitening.kept))

    def _ordered_spectrum(self, summary: Summary, whitening: Whitening) -> Spectrum:
        return self._spectrum(summary, whitening)

    def _learn(self, summary: Summary, whitening: Whitening, rows: Rows | None) -> Spectrum:
        self._count_slices(summary)
        for stale in ("cv_results_", "p_values_"):
            self.__dict__.pop(stale, None)
        needs = Needs(Slices(self._cuts()), n_groups=self._n_groups())
        return self._tune(summary, whitening, rows, needs)

    def _fold_score(self, train: Summary, test: Summary, candidates: Array) -> Array:
        path, scores = self._path(train, candidates), []
        for table, labels in train.cells(self._cuts()):
            fitted, held = (part.tables[table].regroup(labels) for part in (train, test))
            scores.append(slices_score(path, test.total.covariance, fitted, held))
        return np.asarray(np.mean(scores, axis=0))

    def _scores(self, basis: Array, summary: Summary, candidates: Array) -> Array:
        score = self._bootstrap if self.penalty == "rsir" else super()._scores
        return score(basis, summary, candidates)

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
        best = first_best(scores)
        coefficients, apart = basis @ full[best], basis @ (paths[:, best] - mean[best])
        precision = np.linalg.pinv(np.einsum("rjk,rjl->jkl", apart, apart) / (len(apart) - 1))
        statistics = np.einsum("jk,jkl,jl->j", coefficients, precision, coefficients)
        self.p_values_ = chdtrc(full.shape[-1], np.maximum(statistics, 0))
        return np.asarray(scores)


class SIRQZ(SliceMeansReducer):
    """SIR-QZ (Coudret, Liquet & Saracco 2014): a minute ridge, pooled over slicings. One read.

    With no more rows than columns it interpolates: the index is constant within each training
    slice, so judge it on other rows. `RegularizedSIR` is usually more accurate.

    Parameters
    ----------
    n_components : int or "auto", default 1
        The number of indices. "auto" keeps those that stand above the noise.
    n_slices : int or list of int, default (5, 6, 10)
        The slicings that are pooled.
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
    ridge_ : float
        1e-6 if the covariance has an eigenvalue below that, else 0.

    References
    ----------
    Coudret, Liquet & Saracco (2014), Journal de la Société Française de Statistique.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(60, 80))
    >>> model = daskdr.SIRQZ().fit(X, np.tanh(X[:, 7]))
    >>> int(abs(model.components_).argmax())
    7
    """

    _penalized = True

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
        scale = column_scale(summary, whitening.kept, self.standardize)
        columns, n = ScaledColumns.of(summary, whitening.kept, scale), summary.inputs.n_effective
        count = self._count(columns.solve(self._inverse_mean(summary)), summary, whitening)
        factors = [columns.factor(whole) for whole in self._factors(summary)]
        _, directions, ridge = qz_solution(columns.axes, factors, count)
        self.ridge_ = float(ridge)
        # The published eigenvalues have the divisor n − 1. The directions must not: repeated rows
        # count for more than weighted ones, and would meet the ridge differently.
        inflated = Axes(columns.axes.variances * n / (n - 1), columns.axes.vectors)
        values = qz_solution(inflated, factors, count)[0]
        return columns.in_columns(Spectrum(values, directions[:, directions.any(axis=0)]))

    def _subset_solver(self, summary: Summary) -> Callable[[Array], Array]:
        """For CSS: a function from (m, size) subsets to their (m, K, size) directions."""
        summary, whitening = self._whitened(self._served(summary))
        scale = np.zeros(summary.n_features)
        scale[whitening.kept] = column_scale(summary, whitening.kept, self.standardize)
        problem = summary.total.covariance, self._factors(summary), scale
        return partial(qz_subsets, *problem, self.n_components_)
