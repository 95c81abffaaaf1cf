"""SIR for more columns than rows, and for columns that are nearly dependent."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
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
from daskdr.core.reduction.spectrum import Spectrum, largest_root, unit_variance
from daskdr.core.reduction.whitening import Whitening
from daskdr.errors import InputError
from daskdr.estimators.options import number, one_of, whole_number
from daskdr.estimators.reduction.sliced import SliceMeansReducer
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


@dataclass(frozen=True)
class ScaledColumns:
    """The `kept` columns of a summary times their `scale`, on which a penalty depends."""

    summary: Summary
    kept: Array
    scale: Array
    axes: Axes

    @staticmethod
    def of(summary: Summary, kept: Array, scale: Array) -> ScaledColumns:
        """Find their principal axes."""
        covariance = summary.total.columns(kept).covariance
        covariance *= scale
        covariance *= scale[:, None]
        return ScaledColumns(summary, kept, scale, Axes.of(covariance, summary.n_samples))

    def factor(self, whole: Array) -> Array:
        """A factor C of all the columns, as one of these."""
        return np.asarray(whole[self.kept] * self.scale[:, None])

    def unscaled(self, directions: Array) -> Array:
        """Directions among these columns, as ones among all in their own units."""
        whole = np.zeros((self.summary.n_features, directions.shape[1]))
        whole[self.kept] = directions * self.scale[:, None]
        return whole

    def in_columns(self, spectrum: Spectrum) -> Spectrum:
        """A solution among these columns, as one whose indices have variance one."""
        directions = self.unscaled(spectrum.directions)
        return replace(
            spectrum, directions=unit_variance(directions, self.summary.total.covariance)
        )

    def solve(
        self, inverse_mean: tuple[Array, int, float], weights: Array | None = None
    ) -> Spectrum:
        """SIR with these weights on the axes; by default, with no penalty."""
        (factor, rank, n_terms), axes = inverse_mean, self.axes
        weights = 1 / axes.variances if weights is None else weights
        spectrum = shrunken_solution(axes, weights, axes.vectors.T @ self.factor(factor), rank)
        n_rows = self.summary.inputs.n_effective
        noise = largest_root((weights * axes.variances).sum(), n_terms, n_rows)
        return self.in_columns(spectrum.above(noise))


def column_scale(summary: Summary, kept: Array, standardize: bool) -> Array:
    """What the `kept` columns are multiplied by."""
    return np.asarray(summary.total.covariance.diagonal()[kept] ** (-0.5 if standardize else 0))


def candidates_of(name: str, value: Any, automatic: str | None) -> Array | None:
    """A number or a list of numbers as an array, or None for the word that leaves them to us."""
    if value is automatic or (isinstance(value, str) and value == automatic):
        return None
    listed = isinstance(value, list | tuple | range | np.ndarray) and np.size(value) > 0
    values = np.ravel(value).tolist() if listed else [value]
    return np.array([number(f"{name} (unless {automatic!r})", each, 0) for each in values])


class RegularizedSIR(SliceMeansReducer):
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
    Bernard-Michel, Gardes & Girard (2009), Statistics and Computing 19, 85.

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

    def _scale(self, summary: Summary, kept: Array) -> Array:
        return column_scale(summary, kept, self.standardize)

    def _columns(self, summary: Summary, kept: Array) -> ScaledColumns:
        columns = ScaledColumns.of(summary, kept, self._scale(summary, kept))
        return replace(columns, axes=columns.axes.leading(self.n_principal))

    def _solve(self, columns: ScaledColumns) -> Spectrum:
        weights = self._weights(columns.axes, self.strength_, columns.summary)
        return columns.solve(self._inverse_mean(columns.summary), weights)

    def _spectrum(self, summary: Summary, whitening: Whitening) -> Spectrum:
        return self._solve(self._columns(summary, whitening.kept))

    def _learn(self, summary: Summary, whitening: Whitening, rows: Rows | None) -> Spectrum:
        self._count_slices(summary)
        for stale in ("cv_results_", "p_values_"):
            self.__dict__.pop(stale, None)
        columns = self._columns(summary, whitening.kept)
        candidates = self._candidates(columns.axes.variances)
        self.strength_ = float(candidates[-1])
        if self._n_groups():
            basis = columns.unscaled(columns.axes.leading(_MOST_TUNED).vectors)
            tune = partial(self._bootstrap, basis) if self.penalty == "rsir" else self._validate
            scores = tune(
                principal_summary(summary, rows, basis, self._cuts(), self._n_groups()), candidates
            )
            self.cv_results_ = {"strength": candidates, "score": scores}
            self.strength_ = float(candidates[_best(scores)])
        return self._solve(columns)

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
    Coudret, Liquet & Saracco (2014), Journal de la Société Française de Statistique 155, 72.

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
        count = self._count(columns.solve(self._inverse_mean(summary)))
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
