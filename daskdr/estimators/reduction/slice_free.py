"""First-moment reducers that estimate the mean of x given y without slices."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.reduction.matrices import basis_factor, kernel_factor, signed_product
from daskdr.core.reduction.noise import NOISE_GROUPS, departures, excess_noise, scatter
from daskdr.core.reduction.regularized import series_score
from daskdr.core.reduction.spectrum import Spectrum, largest_root, solve_matrix, unit_variance
from daskdr.core.reduction.whitening import Whitening
from daskdr.estimators.options import number, one_of, whole_number
from daskdr.estimators.reduction.base import Reducer, TooFewRowsError
from daskdr.estimators.reduction.penalty import (
    FOLDS,
    MOST_TUNED,
    PenalizedReducer,
    Penalty,
)
from daskdr.passes.rows import Rows
from daskdr.passes.statistics import Bases, Needs, Neighbours, Slices
from daskdr.passes.summary import Summary

BASES = ("cosine", "legendre", "polynomial", "bspline")
MAX_TERMS = 500
MAX_BINS = 4096


class BasisReducer(Reducer):
    """A reducer that works from the covariance of x with a few functions of the response."""

    _categorical = False

    basis: str | Callable[[Array], Array]
    n_terms: int

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if not callable(self.basis):
            one_of("basis (unless a function)", self.basis, BASES)
        whole_number("n_terms", self.n_terms, 1, MAX_TERMS)

    def _most_components(self, n_targets: int, n_classes: int) -> float:
        return np.inf if callable(self.basis) else self.n_terms

    def _basis(self) -> tuple[Any, int]:
        return self.basis, int(self.n_terms)

    def _needs(self, n_features: int) -> Needs:
        return Needs(Bases((self._basis(),)))

    def _inverse_mean(self, summary: Summary) -> tuple[Array, int, float]:
        factor = basis_factor(summary.joined(self._basis()), summary.n_features)[0]
        return factor, factor.shape[1], factor.shape[1]

    def _helpful(self, rows: Rows) -> Needs:
        return Needs(n_groups=NOISE_GROUPS * self._measures_noise())

    def _measures_noise(self) -> bool:
        """Functions of y itself, unlike those of its rank, can rest on a few extreme rows."""
        return self.n_components == "auto" and self.basis not in ("cosine", "legendre")

    def _learn(self, summary: Summary, whitening: Whitening, rows: Rows | None) -> Spectrum:
        spectrum = self._spectrum(summary, whitening)
        if not (self._measures_noise() and summary.n_groups and whitening.matrix.size):
            return spectrum
        p, joint = summary.n_features, summary.joined(self._basis())
        parts = departures(summary.joined(self._basis(), by_group=True), joint)
        products = spectrum.directions.T @ parts[:, :p, p:] @ basis_factor(joint, p)[1]
        typical = products.shape[-1] / summary.inputs.n_effective
        excess = excess_noise(scatter(products), typical, 1, len(parts) - 1)
        return replace(spectrum, floor=spectrum.floor + excess)


class SeriesIR(PenalizedReducer, BasisReducer):
    """Inverse regression on a few functions of y, from one read.

    The cosine and Legendre forms are our reconstruction of Wang & Yin (2011), not a copy of
    their program. Eigenvalues are squared canonical correlations of x and the functions.

    Curves, spectra and other tables with no more rows than columns are regularised, as in
    `FunctionalSIR`. Past 300 columns, tuning the penalty takes a second read.

    Parameters
    ----------
    n_components : int or "auto", default 1
        The number of indices. "auto" keeps those that stand above the noise.
    basis : {"cosine", "legendre", "polynomial", "bspline"} or callable, default "cosine"
        The first two are series in the rank of y. "polynomial" is parametric inverse regression
        (Bura & Cook). "bspline" is CANCOR, with quadratic splines and knots at quantiles. A
        callable maps n responses to an (n, r) array, each row from its own response alone; a model
        that holds one cannot be saved.
    n_terms : int, default 6
        The number of functions, not counting the constant.
    grid : array of shape (n_features,), optional
        Where the curves are sampled, as in `FunctionalSIR`.
    penalty : {"auto", "pca", "ridge", "tikhonov"}, default "auto"
        As in `RegularizedSIR`. "auto" is "pca" if there is a `grid`, a `strength`, or no more rows
        than columns. Otherwise it is no penalty.
    strength : float, list of float or "cv", default "cv"
        As in `RegularizedSIR`. For "pca", it is the number of principal components.
    standardize : bool, default False
        Scale each column to variance one before the penalty. Set it if the columns' units differ.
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
        Under a penalty, the strength that was chosen.
    cv_results_ : dict
        After tuning: each "strength" and its "score". Higher is better.
    direction_functions_ : ndarray of shape (n_components, n_features)
        Under a penalty, `components_` divided by the quadrature weights.

    References
    ----------
    Wang & Yin (2011), Computational Statistics & Data Analysis.

    Bura & Cook (2001), Journal of the Royal Statistical Society B 63, 393.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> model = daskdr.SeriesIR().fit(X, np.tanh(X[:, 0]))
    >>> abs(model.components_).round(1)
    array([[1., 0., 0.]])
    """

    def __init__(
        self,
        *,
        n_components: int | str = 1,
        basis: str | Callable[[Array], Array] = "cosine",
        n_terms: int = 6,
        grid: Any = None,
        penalty: str = "auto",
        strength: float | Sequence[float] | str = "cv",
        standardize: bool = False,
        errors: Mapping[str, str] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.basis = basis
        self.n_terms = n_terms
        self.grid = grid
        self.penalty = penalty
        self.strength = strength
        self.standardize = standardize
        self.errors = errors
        self.random_state = random_state

    def _check_parameters(self) -> None:
        super()._check_parameters()
        one_of("penalty", self.penalty, ("auto", "pca", "ridge", "tikhonov"))
        one_of("standardize", self.standardize, (False, True))

    def _penalty(self) -> Penalty:
        kind = "pca" if self.penalty == "auto" else self.penalty
        return Penalty.of(kind, self.strength, self.n_components)

    def _takes_wide_data(self) -> bool:
        return self.penalty != "auto" or self.grid is not None or self._penalty().given is not None

    def _is_penalized(self, n_rows: int | None, n_features: int) -> bool:
        return self._takes_wide_data() or (n_rows is not None and n_rows <= n_features)

    def _require_rows(self, n_rows: int | None, n_features: int) -> None:
        if n_rows == 1:
            raise TooFewRowsError("SeriesIR cannot fit 1 sample: give it more rows.")

    def _helpful(self, rows: Rows) -> Needs:
        penalized = self._is_penalized(rows.most_rows, rows.n_features)
        tuned = penalized and self._penalty().is_tuned and rows.n_features <= MOST_TUNED
        return super()._helpful(rows) | Needs(n_groups=FOLDS * tuned)

    def _fit_served(self, summary: Summary, rows: Rows | None) -> None:
        for stale in ("strength_", "cv_results_", "direction_functions_"):
            self.__dict__.pop(stale, None)
        super()._fit_served(summary, rows)
        if hasattr(self, "strength_"):
            self.direction_functions_ = self.components_ / self._spacings(summary)

    def _learn(self, summary: Summary, whitening: Whitening, rows: Rows | None) -> Spectrum:
        if not self._is_penalized(summary.n_samples, summary.n_features):
            return super()._learn(summary, whitening, rows)
        return self._tune(summary, whitening, rows, Needs(Bases((self._basis(),)), n_groups=FOLDS))

    def _spectrum(self, summary: Summary, whitening: Whitening) -> Spectrum:
        if not self._is_penalized(summary.n_samples, summary.n_features):
            return super()._spectrum(summary, whitening)
        return self._solve(self._columns(summary, whitening.kept))

    def _fold_score(self, train: Summary, test: Summary, candidates: Array) -> Array:
        path = self._path(train, candidates)
        return series_score(path, train.joined(self._basis()), test.joined(self._basis()))


class PFC(BasisReducer):
    """Principal fitted components (Cook 2007; Cook & Forzani 2008), from one read.

    Parameters
    ----------
    n_components : int or "auto", default 1
        The number of indices. "auto" keeps those that stand above the noise.
    basis : {"cosine", "legendre", "polynomial", "bspline"} or callable, default "polynomial"
        The functions of y, as in `SeriesIR`.
    n_terms : int, default 3
        Their number. The default is a cubic in y.
    noise : {"unstructured", "isotropic"}, default "unstructured"
        The covariance of x about its mean given y. Isotropic noise needs no inverse, so it takes
        more columns than rows; the result then depends on the columns' units, and the indices may
        be correlated.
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
    noise_variance_ : float
        Of isotropic noise.

    References
    ----------
    Cook (2007), Statistical Science 22, 1.

    Cook & Forzani (2008), Statistical Science 23, 485.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> model = daskdr.PFC().fit(X, np.tanh(X[:, 0]))
    >>> abs(model.components_).round(1)
    array([[1., 0., 0.]])
    """

    def __init__(
        self,
        *,
        n_components: int | str = 1,
        basis: str | Callable[[Array], Array] = "polynomial",
        n_terms: int = 3,
        noise: str = "unstructured",
        errors: Mapping[str, str] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.basis = basis
        self.n_terms = n_terms
        self.errors = errors
        self.random_state = random_state
        self.noise = noise

    def _check_parameters(self) -> None:
        super()._check_parameters()
        one_of("noise", self.noise, ("unstructured", "isotropic"))

    def _takes_wide_data(self) -> bool:
        return self.noise == "isotropic"

    def _spectrum(self, summary: Summary, whitening: Whitening) -> Spectrum:
        if self.noise != "isotropic":
            return super()._spectrum(summary, whitening)
        (factor, rank, _), covariance = self._inverse_mean(summary), summary.total.covariance
        if not rank:
            self._require_components(0)
        vectors, singular, _ = np.linalg.svd(factor[whitening.kept], full_matrices=False)
        directions = np.zeros((summary.n_features, len(singular)))
        directions[whitening.kept] = vectors
        variance = (np.trace(covariance) - (singular**2).sum()) / whitening.rank
        noise = variance * largest_root(whitening.rank, rank, summary.inputs.n_effective)
        return Spectrum(singular**2, unit_variance(directions, covariance)).above(noise)

    def _learn(self, summary: Summary, whitening: Whitening, rows: Rows | None) -> Spectrum:
        spectrum = super()._learn(summary, whitening, rows)
        if self.noise == "isotropic":
            fitted = spectrum.eigenvalues[: self._count(spectrum, summary, whitening)].sum()
            self.noise_variance_ = (np.trace(summary.total.covariance) - fitted) / whitening.rank
        return spectrum


class KernelIR(Reducer):
    """Kernel inverse regression (Zhu & Fang 1996) over the rank of y, from one read.

    Parameters
    ----------
    n_components : int or "auto", default 1
        The number of indices. "auto" keeps those that stand above the noise.
    bandwidth : float or "auto", default "auto"
        Of the Gaussian kernel, on a scale where the ranks run from 0 to 1. "auto" is 0.25 n^(−1/5),
        where n counts the distinct responses, up to 32,768.
    n_bins : int, default 256
        Responses are smoothed in bins of equal weight. With no more distinct responses than bins,
        the result is exact.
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
    bandwidth_ : float
        The bandwidth in use.

    References
    ----------
    Zhu & Fang (1996), Annals of Statistics 24, 1053.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> model = daskdr.KernelIR().fit(X, np.tanh(X[:, 0]))
    >>> abs(model.components_).round(1)
    array([[1., 0., 0.]])
    """

    _categorical = False

    def __init__(
        self,
        *,
        n_components: int | str = 1,
        bandwidth: float | str = "auto",
        n_bins: int = 256,
        errors: Mapping[str, str] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.bandwidth = bandwidth
        self.n_bins = n_bins
        self.errors = errors
        self.random_state = random_state

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if not (isinstance(self.bandwidth, str) and self.bandwidth == "auto"):
            number("bandwidth (unless 'auto')", self.bandwidth, 0, closed=False)
        whole_number("n_bins", self.n_bins, 2, MAX_BINS)

    def _most_components(self, n_targets: int, n_classes: int) -> float:
        return self.n_bins - 1

    def _needs(self, n_features: int) -> Needs:
        return Needs(Slices((("ranks", int(self.n_bins)),)))

    def _bandwidth(self, summary: Summary) -> float:
        if self.bandwidth == "auto":
            return float(0.25 * summary.get(Slices).n_distinct ** -0.2)
        return float(self.bandwidth)

    def _inverse_mean(self, summary: Summary) -> tuple[Array, int, float]:
        (bins,) = summary.slicings([("ranks", int(self.n_bins))])
        factor, n_terms = kernel_factor(bins, self._bandwidth(summary))
        # A square factor has the same product, and is quicker to solve for each submodel.
        return np.asarray(np.linalg.qr(factor.T, mode="r")).T, len(bins.weight) - 1, n_terms

    def _learn(self, summary: Summary, whitening: Whitening, rows: Rows | None) -> Spectrum:
        self.bandwidth_ = self._bandwidth(summary)
        return self._spectrum(summary, whitening)


class NearestNeighborIR(Reducer):
    """Nearest-neighbour inverse regression (Hsing 1999): each row against the next in y.

    It has nothing to tune, but is noisier than the other first-moment methods. X is read twice:
    for its covariance, and for a sample in which the neighbours are found. Eigenvalues can be
    negative. Exact copies of a row add to its weight, and are not its neighbours.

    Parameters
    ----------
    n_components : int or "auto", default 1
        The number of indices. "auto" keeps those that stand above the noise.
    max_rows : int, default 200000
        The size of the sample. Up to this many rows, the result is exact.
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
    Hsing (1999), Annals of Statistics.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> model = daskdr.NearestNeighborIR().fit(X, np.tanh(X[:, 0]))
    >>> abs(model.components_).round(1)
    array([[1., 0., 0.]])
    """

    _categorical = False

    def __init__(
        self,
        *,
        n_components: int | str = 1,
        max_rows: int = 200_000,
        errors: Mapping[str, str] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.max_rows = max_rows
        self.errors = errors
        self.random_state = random_state

    def _check_parameters(self) -> None:
        super()._check_parameters()
        whole_number("max_rows", self.max_rows, 100)

    def _needs(self, n_features: int) -> Needs:
        return Needs(Neighbours(int(self.max_rows)))

    def _takes_limits(self) -> bool:
        return False  # The values that share a limit would be each other's neighbours.

    def _spectrum(self, summary: Summary, whitening: Whitening) -> Spectrum:
        pair = summary.tables["neighbours"]
        product = signed_product(pair, summary.total) / pair.weight[0]
        spectrum = solve_matrix(whitening.matrix, whitening.matrix.T @ product @ whitening.matrix)
        n_rows = summary.inputs.n_effective * summary.get(Neighbours).n_paired / summary.n_samples
        # Two pairs in three are mutual, so an entry of the noise has variance 5 / 6n.
        # Weak indices come close to that noise, so the bound is one that it passes once in 20.
        noise = (2 * (whitening.rank - 1) ** 0.5 + 0.3) * (5 / 6 / n_rows) ** 0.5
        return spectrum.above(np.where(spectrum.eigenvalues > 0, noise, np.inf))

    def _inverse_mean(self, summary: Summary) -> tuple[Array, int, float]:
        spectrum = self._spectrum(summary, self._whiten(summary))
        root = np.sqrt(np.maximum(spectrum.eigenvalues, 0))
        return summary.total.covariance @ spectrum.directions * root, len(root), len(root)
