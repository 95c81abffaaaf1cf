"""Reducers that also see a dependence which is symmetric in an index."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.reduction.matrices import Slices, hessian
from daskdr.core.reduction.noise import (
    NOISE_GROUPS,
    departures,
    excess_noise,
    scatter,
    slices_scatter,
)
from daskdr.core.reduction.spectrum import LEAST_SHARE, Spectrum, largest_root, solve_matrix
from daskdr.core.reduction.whitening import Whitening
from daskdr.errors import InputError
from daskdr.estimators.options import number, one_of, parameter_name
from daskdr.estimators.reduction.base import Reducer
from daskdr.estimators.reduction.sliced import (
    rank_of_means,
    slice_counts,
    slice_cuts,
    slice_weights,
)
from daskdr.passes import statistics
from daskdr.passes.rows import Rows
from daskdr.passes.statistics import IDENTITY, Bases, Cut, Hessians, Needs
from daskdr.passes.summary import Summary

# Squares have longer tails than the normal law that `largest_root` assumes.
_MARGIN = 1.15


class SliceCovariancesReducer(Reducer):
    """A reducer that cuts the response into slices, and works from their covariances."""

    _several_targets = True
    _first_moment = False

    def __init__(
        self,
        *,
        n_components: int | str = 1,
        n_slices: int | Sequence[int] = 10,
        multivariate: str = "pooled",
        errors: Mapping[str, str] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.n_slices = n_slices
        self.multivariate = multivariate
        self.errors = errors
        self.random_state = random_state

    def _matrix(self, slices: Slices) -> Array:
        raise NotImplementedError

    def _noise(self, first: float, second: float, signal: float) -> float:
        """The matrix's formula, applied to the noise of SIR and of SAVE and to SIR's trace."""
        raise NotImplementedError

    def _cuts(self) -> tuple[Cut, ...]:
        return slice_cuts(self.n_slices, self.multivariate)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._cuts()
        number("alpha", getattr(self, "alpha", 1), 0, 1)

    def _most_components(self, n_targets: int, n_classes: int) -> float:
        if getattr(self, "alpha", 1):
            return np.inf
        return rank_of_means(self.n_slices, self.multivariate, n_targets, n_classes)

    def _needs(self, n_features: int) -> Needs:
        return Needs(statistics.Slices(self._cuts(), covariances=True))

    def _learn(self, summary: Summary, whitening: Whitening, rows: Rows | None) -> Spectrum:
        weights = slice_weights(self, summary, self._cuts())
        self.n_slices_, n, p = slice_counts(weights), summary.n_samples, summary.n_features
        for each in weights:
            counted = np.isclose(summary.inputs.n_effective, n)
            least = round(n * each.min() / each.sum()) if counted else n
            if least < 2 or n < p * len(each):
                size = (
                    "one holds a single row" if least < 2 else f"about {n // len(each)} rows each"
                )
                raise InputError(
                    f"The {len(each)} slices are too small for a covariance of {p} feature(s): "
                    f"{size}. Lower {parameter_name('n_slices')}, or use a first-moment method "
                    "such as SIR."
                )
        solve = self._ordered_spectrum if self.n_components == "auto" else self._spectrum
        return solve(summary, whitening)

    def _helpful(self, rows: Rows) -> Needs:
        return Needs(n_groups=NOISE_GROUPS * (self.n_components == "auto"))

    def _needs_of_each_target(self) -> Needs:
        return Needs(statistics.Slices(self._cuts(), covariances=True).for_target(1, False))

    def _slices(self, summary: Summary, whitening: Whitening) -> list[Slices]:
        slicings = summary.slicings(self._cuts(), covariances=True)
        return [Slices.of(each, whitening.matrix) for each in slicings]

    def _spectrum(self, summary: Summary, whitening: Whitening) -> Spectrum:
        slicings = self._slices(summary, whitening)
        matrix = np.mean([self._matrix(slices) for slices in slicings], axis=0)
        return solve_matrix(whitening.matrix, matrix)

    def _ordered_spectrum(self, summary: Summary, whitening: Whitening) -> Spectrum:
        spectrum, slicings = self._spectrum(summary, whitening), self._slices(summary, whitening)
        p, n = whitening.rank, summary.inputs.n_effective
        n_terms = float(np.mean([len(slices.shares) - 1 for slices in slicings]))
        signal = float(np.mean([np.trace(slices.sir()) for slices in slicings]))
        second = _MARGIN * largest_root(p, n_terms * (p + 1), n)
        noise = self._noise(largest_root(p, n_terms, n), second, signal)
        typical = self._noise(n_terms / n, n_terms * (p + 1) / n, signal)
        measured = [
            slices_scatter(parts, spectrum.directions, whitening.matrix)
            for parts in summary.slice_parts(self._cuts())
        ]
        excess = np.mean(
            [excess_noise(each, n_terms * (p + 1) / n, n_terms, df) for each, df in measured],
            axis=0,
        )
        bound = noise + self._noise(0, 1, 0) * excess
        return spectrum.above(np.maximum(bound, _raised(spectrum, noise, typical)))


class SAVE(SliceCovariancesReducer):
    """Sliced average variance estimation (Cook & Weisberg 1991), from one read.

    It finds the directions along which the variance changes between slices, and wants many more
    rows per slice than there are columns.

    Parameters
    ----------
    n_components : int or "auto", default 1
        The number of indices. "auto" keeps those that stand above the noise.
    n_slices : int or list of int, default 10
        Slices of equal weight, as in `SIR`.
    multivariate : {"pooled", "complete", "marginal", "kmeans"}, default "pooled"
        How several responses are sliced, as in `SIR`.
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

    References
    ----------
    Cook & Weisberg (1991), Journal of the American Statistical Association 86, 328.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> model = daskdr.SAVE().fit(X, X[:, 0] ** 2)
    >>> abs(model.components_).round(1)
    array([[1., 0., 0.]])
    """

    def _matrix(self, slices: Slices) -> Array:
        return slices.save()

    def _noise(self, first: float, second: float, signal: float) -> float:
        return second


class DirectionalRegression(SliceCovariancesReducer):
    """Directional regression (Li & Wang 2007), from one read.

    It joins first and second moments with nothing to tune.

    Parameters
    ----------
    n_components : int or "auto", default 1
        The number of indices. "auto" keeps those that stand above the noise.
    n_slices : int or list of int, default 10
        Slices of equal weight, as in `SIR`.
    multivariate : {"pooled", "complete", "marginal", "kmeans"}, default "pooled"
        How several responses are sliced, as in `SIR`.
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

    References
    ----------
    Li & Wang (2007), Journal of the American Statistical Association 102, 997.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> model = daskdr.DirectionalRegression().fit(X, X[:, 0] ** 2)
    >>> abs(model.components_).round(1)
    array([[1., 0., 0.]])
    """

    def _matrix(self, slices: Slices) -> Array:
        return slices.directional()

    def _noise(self, first: float, second: float, signal: float) -> float:
        return 2 * (second + signal * first)


class SIRAlpha(SliceCovariancesReducer):
    """SIR-α (Li 1991): (1 − α) times the square of SIR's matrix, plus α times SIR-II's.

    Parameters
    ----------
    n_components : int or "auto", default 1
        The number of indices. "auto" keeps those that stand above the noise.
    n_slices : int or list of int, default 10
        Slices of equal weight, as in `SIR`.
    alpha : float, default 0.5
        0 gives the directions of SIR, 0.5 those of SAVE, and 1 is SIR-II.
    multivariate : {"pooled", "complete", "marginal", "kmeans"}, default "pooled"
        How several responses are sliced, as in `SIR`.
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

    References
    ----------
    Li (1991), Journal of the American Statistical Association 86, 316.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> model = daskdr.SIRAlpha().fit(X, X[:, 0] ** 2)
    >>> abs(model.components_).round(1)
    array([[1., 0., 0.]])
    """

    def __init__(
        self,
        *,
        n_components: int | str = 1,
        n_slices: int | Sequence[int] = 10,
        alpha: float = 0.5,
        multivariate: str = "pooled",
        errors: Mapping[str, str] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.n_slices = n_slices
        self.alpha = alpha
        self.multivariate = multivariate
        self.errors = errors
        self.random_state = random_state

    def _matrix(self, slices: Slices) -> Array:
        return slices.sir_alpha(self.alpha)

    def _noise(self, first: float, second: float, signal: float) -> float:
        return (1 - self.alpha) * first**2 + self.alpha * second


class SIRSAVE(SliceCovariancesReducer):
    """The hybrid of Zhu, Ohtaki & Li (2007): (1 − α) times SIR's matrix, plus α times SAVE's.

    Parameters
    ----------
    n_components : int or "auto", default 1
        The number of indices. "auto" keeps those that stand above the noise.
    n_slices : int or list of int, default 10
        Slices of equal weight, as in `SIR`.
    alpha : float, default 0.5
        The weight of the second moments, from 0 to 1.
    multivariate : {"pooled", "complete", "marginal", "kmeans"}, default "pooled"
        How several responses are sliced, as in `SIR`.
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

    References
    ----------
    Zhu, Ohtaki & Li (2007), Computational Statistics & Data Analysis.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> model = daskdr.SIRSAVE().fit(X, X[:, 0] ** 2)
    >>> abs(model.components_).round(1)
    array([[1., 0., 0.]])
    """

    def __init__(
        self,
        *,
        n_components: int | str = 1,
        n_slices: int | Sequence[int] = 10,
        alpha: float = 0.5,
        multivariate: str = "pooled",
        errors: Mapping[str, str] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.n_slices = n_slices
        self.alpha = alpha
        self.multivariate = multivariate
        self.errors = errors
        self.random_state = random_state

    def _matrix(self, slices: Slices) -> Array:
        return slices.hybrid(self.alpha)

    def _noise(self, first: float, second: float, signal: float) -> float:
        return (1 - self.alpha) * first + self.alpha * second


class PHD(Reducer):
    """Principal Hessian directions (Li 1992): those along which the mean of y curves most.

    It does not see a straight trend. Eigenvalues have the units of y, keep their signs and are
    ordered by size.

    Parameters
    ----------
    n_components : int or "auto", default 1
        The number of indices. "auto" keeps those that stand above the noise.
    residuals : bool, default False
        Work on the residuals of a linear fit. That takes two reads of X instead of one.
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

    References
    ----------
    Li (1992), Journal of the American Statistical Association 87, 1025.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> model = daskdr.PHD().fit(X, X[:, 0] ** 2)
    >>> abs(model.components_).round(1)
    array([[1., 0., 0.]])
    """

    _categorical = False
    _first_moment = False

    def __init__(
        self,
        *,
        n_components: int | str = 1,
        residuals: bool = False,
        errors: Mapping[str, str] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.residuals = residuals
        self.errors = errors
        self.random_state = random_state

    def _check_parameters(self) -> None:
        super()._check_parameters()
        one_of("residuals", self.residuals, (False, True))

    def _table(self) -> str:
        return "residuals" if self.residuals else "response"

    def _needs(self, n_features: int) -> Needs:
        return Needs(Bases((IDENTITY,)), Hessians((self._table(),)))

    def _contrast(self, summary: Summary) -> Array:
        """The combination of (x, y) that weights the cross-products."""
        slopes = summary.get(Hessians).fits[self._table()][2]
        return np.append(np.zeros(summary.n_features) if slopes is None else -slopes, 1)

    def _variance(self, summary: Summary) -> float:
        contrast, covariance = self._contrast(summary), summary.joined(IDENTITY).covariance
        return float(max(contrast @ covariance @ contrast, 1e-16 * covariance[-1, -1]))

    def _spectrum(self, summary: Summary, whitening: Whitening) -> Spectrum:
        matrix = hessian(summary.tables[self._table()], summary.total)
        matrix = whitening.matrix.T @ matrix @ whitening.matrix
        return solve_matrix(whitening.matrix, matrix, by_size=True)

    def _helpful(self, rows: Rows) -> Needs:
        # A single matrix has no slices to add degrees of freedom, so it needs more groups.
        return Needs(n_groups=4 * NOISE_GROUPS * (self.n_components == "auto"))

    def _learn(self, summary: Summary, whitening: Whitening, rows: Rows | None) -> Spectrum:
        spectrum = self._spectrum(summary, whitening)
        entry = (self._variance(summary) / summary.inputs.n_effective) ** 0.5
        root = whitening.rank**0.5
        noise: float | Array = _raised(spectrum, entry * (2 * root + 2.5), entry * 0.75 * root)
        if self.n_components == "auto" and summary.n_groups:
            added = spectrum.directions.T @ self._departures(summary) @ whitening.matrix
            typical = entry**2 * (whitening.rank + 1)
            noise = np.sqrt(noise**2 + excess_noise(scatter(added), typical, 1, len(added) - 1))
        return spectrum.above(noise, LEAST_SHARE**0.5)

    def _departures(self, summary: Summary) -> Array:
        """What each non-empty group adds to the Hessian, beyond its share of it."""
        total, pairs = summary.total, summary.groups[self._table()]
        groups = summary.groups["joint"].columns(np.arange(summary.n_features))
        filled = np.flatnonzero(groups.weight)
        added = np.array([hessian(pairs[group], total) for group in filled])
        added -= (groups.weight[filled] / total.weight)[:, None, None] * added.sum(axis=0)
        # The table's weights are taken about a level that need not be their mean.
        level = (pairs.weight @ [1, -1]).sum() / total.weight
        return np.asarray(added - level * departures(groups, total))

    def _sizes(self, summary: Summary, spectrum: Spectrum) -> Array:
        n = summary.inputs.n_effective
        return np.asarray(spectrum.eigenvalues**2 * (n - 1) / (2 * n * self._variance(summary)))


def _raised(spectrum: Spectrum, noise: float, typical: float) -> float:
    """The `noise` of normal columns, raised by as much as the weaker eigenvalues exceed theirs."""
    sizes = abs(spectrum.eigenvalues)
    return noise * max(sizes[len(sizes) // 2 + 1] / typical, 1) if len(sizes) >= 6 else noise
