"""Sliced inverse regression, and its bagged and alternating forms."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import clone

from daskdr.core.arrays import Array
from daskdr.core.reduction.matrices import pooled_factor, slice_factor
from daskdr.core.reduction.spectrum import Spectrum, solve_factor
from daskdr.core.reduction.whitening import Whitening
from daskdr.errors import InputError
from daskdr.estimators.options import instance_of, one_of, whole_number
from daskdr.estimators.reduction.base import Reducer
from daskdr.estimators.reduction.penalty import ScaledColumns, column_scale
from daskdr.passes.opening import as_seed
from daskdr.passes.rows import Rows
from daskdr.passes.statistics import Cut, Needs, Slices, Tables
from daskdr.passes.summary import Summary

MULTIVARIATE = ("pooled", "complete", "marginal", "kmeans")
MAX_SLICES = 10_000
MAX_RESAMPLES = 100_000
BOOTSTRAP_GROUPS = 128


def slice_cuts(n_slices: Any, multivariate: Any) -> tuple[Cut, ...]:
    """The cuts that these two options ask for."""
    one_of("multivariate", multivariate, MULTIVARIATE)
    listed = isinstance(n_slices, list | tuple | range | np.ndarray) and len(n_slices) > 0
    counts = [
        whole_number("n_slices", n, 2, MAX_SLICES) for n in (n_slices if listed else [n_slices])
    ]
    if multivariate == "complete" and len(counts) > 1:
        whole_number("The product of n_slices", math.prod(counts), 2, MAX_SLICES)
        return (("complete", tuple(counts)),)
    return tuple((multivariate, count) for count in counts)


def rank_of_means(n_slices: Any, multivariate: str, n_targets: int, n_classes: int) -> float:
    """The most directions that the means of these slices can span."""
    if n_classes:
        return n_classes - 1
    if n_targets > 1 and multivariate == "complete":
        return np.inf
    return n_targets * sum(int(count) - 1 for count in np.ravel(n_slices))


def slice_weights(reducer: Reducer, summary: Summary, cuts: Sequence[Cut]) -> list[Array]:
    """The weights of each slicing's non-empty slices. A single slice is refused."""
    weights = [slices.weight for slices in summary.slicings(cuts)]
    if max(map(len, weights)) < 2:
        reducer._require_components(0)
    return weights


def slice_counts(weights: list[Array]) -> int | list[int]:
    """The value of `n_slices_`."""
    return len(weights[0]) if len(weights) == 1 else [len(each) for each in weights]


class SliceMeansReducer(Reducer):
    """A reducer that cuts the response into slices of equal weight, and works from their means."""

    _several_targets = True
    _penalized: ClassVar[bool] = False
    """Whether a penalty stands in for the covariance's inverse. There is then `standardize`."""

    n_slices: int | Sequence[int]
    multivariate = "pooled"

    def _takes_wide_data(self) -> bool:
        return self._penalized

    def _cuts(self) -> tuple[Cut, ...]:
        return slice_cuts(self.n_slices, self.multivariate)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._cuts()
        one_of("standardize", getattr(self, "standardize", False), (False, True))

    def _needs(self, n_features: int) -> Needs:
        return Needs(Slices(self._cuts()))

    def _needs_of_each_target(self) -> Needs:
        return Needs(Slices(self._cuts()).for_target(1, False))

    def _ordered_spectrum(self, summary: Summary, whitening: Whitening) -> Spectrum:
        if not self._penalized:
            return self._spectrum(summary, whitening)
        scale = column_scale(summary, whitening.kept, getattr(self, "standardize", False))
        return ScaledColumns.of(summary, whitening.kept, scale).solve(self._inverse_mean(summary))

    def _learn(self, summary: Summary, whitening: Whitening, rows: Rows | None) -> Spectrum:
        self._count_slices(summary)
        return super()._learn(summary, whitening, rows)

    def _count_slices(self, summary: Summary) -> None:
        self.n_slices_ = slice_counts(slice_weights(self, summary, self._cuts()))

    def _most_components(self, n_targets: int, n_classes: int) -> float:
        return rank_of_means(self.n_slices, self.multivariate, n_targets, n_classes)

    def _factors(self, summary: Summary) -> list[Array]:
        """The factor C of each slicing."""
        return [slice_factor(slices) for slices in summary.slicings(self._cuts())]

    def _inverse_mean(self, summary: Summary) -> tuple[Array, int, float]:
        factors = self._factors(summary)
        ranks = [factor.shape[1] - 1 for factor in factors]
        rank = sum(ranks)
        if len(factors) > 1:  # Slicings of one response share edges.
            edges = {
                (name, int(cell))
                for name, labels in summary.cells(self._cuts())
                for cell in np.flatnonzero(np.diff(labels))
            }
            rank = min(rank, len(edges))
        return pooled_factor(factors), rank, sum(ranks) / len(ranks)


class SIR(SliceMeansReducer):
    """Sliced inverse regression (Li 1991): the directions along which slice means differ most.

    It reads X once. It cannot see a dependence that is symmetric in an index; `SAVE` can.

    Parameters
    ----------
    n_components : int or "auto", default 1
        The number of indices. "auto" keeps the eigenvalues that stand above the noise and reach
        2.5% of the first; with several responses, enough of them for each one.
    n_slices : int or list of int, default 10
        Slices of equal weight. Equal responses share a slice, and each class is one. A list pools
        several slicings; under complete slicing it gives one number per response.
    multivariate : {"pooled", "complete", "marginal", "kmeans"}, default "pooled"
        How several responses are sliced: each on its own, each inside the slices of the one before,
        along their first principal component, or by clusters.
    errors : dict, optional
        For each noisy column, the column of its standard errors. Their mean square is taken from
        the covariance (Carroll & Li 1992).
    random_state : int, default 0
        Seeds the k-means slices, and the resampling of tests.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        One direction per row, in the columns' units. Indices are uncorrelated, of variance one.
    eigenvalues_ : ndarray of shape (n_features,)
        The share of each index's variance that lies between slices.
    mean_ : ndarray of shape (n_features,)
        The columns' means.
    n_components_ : int
        The number of indices.
    n_samples_ : int
        The number of rows used.
    missing_counts_ : dict
        For each column that lacked values, how many rows did.
    n_slices_ : int or list of int
        The number of non-empty slices.
    redundant_ : list of str
        Columns that are constant or a combination of earlier ones. They get zero weight.

    References
    ----------
    Li (1991), Journal of the American Statistical Association 86, 316.

    Carroll & Li (1992), Journal of the American Statistical Association.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> model = daskdr.SIR().fit(X, np.tanh(X[:, 0]))
    >>> abs(model.components_).round(1)
    array([[1., 0., 0.]])
    """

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


def new_reducer(option: Any) -> Any:
    """An unfitted copy of an estimator's `reducer` option, which is ``SIR()`` by default."""
    return SIR() if option is None else clone(instance_of("reducer", option, Reducer, "SIR()"))


class BaggedSIR(SliceMeansReducer):
    """SIR averaged over bootstrap replicates (Kuentz, Liquet & Saracco), from one read.

    Parameters
    ----------
    n_components : int or "auto", default 1
        The number of indices. "auto" keeps those that stand above the noise.
    n_slices : int or list of int, default 10
        Slices of equal weight, as in `SIR`.
    n_resamples : int, default 100
        The number of bootstrap replicates.
    average : {"matrices", "projections"}, default "matrices"
        Average the covariances of the slice means, or the projections on each replicate's
        directions. With projections, an eigenvalue says how steadily its direction recurs.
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
    Kuentz, Liquet & Saracco (2010), Communications in Statistics: Theory and Methods.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> model = daskdr.BaggedSIR().fit(X, np.tanh(X[:, 0]))
    >>> abs(model.components_).round(1)
    array([[1., 0., 0.]])
    """

    def __init__(
        self,
        *,
        n_components: int | str = 1,
        n_slices: int | Sequence[int] = 10,
        n_resamples: int = 100,
        average: str = "matrices",
        errors: Mapping[str, str] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.n_slices = n_slices
        self.n_resamples = n_resamples
        self.average = average
        self.errors = errors
        self.random_state = random_state

    def _check_parameters(self) -> None:
        super()._check_parameters()
        whole_number("n_resamples", self.n_resamples, 1, MAX_RESAMPLES)
        one_of("average", self.average, ("matrices", "projections"))

    def _needs(self, n_features: int) -> Needs:
        return Needs(Slices(self._cuts()), n_groups=BOOTSTRAP_GROUPS)

    def _learn(self, summary: Summary, whitening: Whitening, rows: Rows | None) -> Spectrum:
        plain = super()._learn(summary, whitening, rows)
        self._require_components(plain.directions.shape[1])
        count, covariance = self._count(plain, summary, whitening), summary.total.covariance
        if self.average == "matrices":
            kept: Tables = {name: summary.groups[name] for name, _ in summary.cells(self._cuts())}
            kept["joint"] = replace(summary.groups["joint"], cross=None)
            summary = replace(summary, groups=kept)
        mean = np.zeros_like(covariance)
        for replicate in summary.replicates(self.n_resamples, as_seed(self.random_state)):
            factor = self._inverse_mean(replicate)[0]
            if self.average == "projections" and (own := self._whiten(replicate)).rank:
                factor = covariance @ solve_factor(own.matrix, factor, count).directions
            mean += factor @ factor.T / self.n_resamples
        values, vectors = np.linalg.eigh(whitening.matrix.T @ mean @ whitening.matrix)
        values, vectors = values[::-1], vectors[:, ::-1][:, : plain.directions.shape[1]]
        # The floor keeps the number of components that plain SIR chose.
        floor = values[count] if count < len(values) else 0.0
        return Spectrum(values, whitening.matrix @ vectors, floor)


class AlternatingSIR(SliceMeansReducer):
    """SIR that also reduces several responses (Li, Aragon, Shedden & Thomas-Agnan 2003).

    SIR of the responses on the indices alternates with SIR of x on the responses' combinations,
    on a sample. All rows are then sliced by those combinations: two reads of X in all.

    Parameters
    ----------
    n_components : int or "auto", default 1
        The number of indices. "auto" keeps those that stand above the noise.
    n_target_components : int, optional
        The number of combinations of the responses. By default, as many as there are indices; with
        ``n_components="auto"``, two.
    n_slices : int, default 10
        Slices of equal weight, as in `SIR`.
    max_rows : int, default 100000
        The size of the sample.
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
    target_components_ : ndarray of shape (n_target_components, n_targets)
        The combinations of the responses.

    References
    ----------
    Li, Aragon, Shedden & Thomas-Agnan (2003), Journal of the American Statistical Association 98,
    99.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> Y = np.column_stack([np.tanh(X[:, 0]), X[:, 0] ** 3])
    >>> abs(daskdr.AlternatingSIR().fit(X, Y).components_).round(1)
    array([[1., 0., 0.]])
    """

    def __init__(
        self,
        *,
        n_components: int | str = 1,
        n_target_components: int | None = None,
        n_slices: int = 10,
        max_rows: int = 100_000,
        errors: Mapping[str, str] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.n_target_components = n_target_components
        self.n_slices = n_slices
        self.max_rows = max_rows
        self.errors = errors
        self.random_state = random_state

    def _cuts(self) -> tuple[Cut, ...]:
        n_indices = 2 if self.n_components == "auto" else int(self.n_components)
        given = n_indices if self.n_target_components is None else self.n_target_components
        counts = (
            whole_number("n_slices", self.n_slices, 2, MAX_SLICES),
            n_indices,
            whole_number("n_target_components", given, 1),
            whole_number("max_rows", self.max_rows, 100),
        )
        return (("alternating", counts),)

    def _check_shape(self, n_features: int, n_targets: int, classes: Array | None) -> None:
        super()._check_shape(n_features, n_targets, classes)
        if (self.n_target_components or 1) > n_targets:
            raise InputError(
                f"n_target_components={self.n_target_components} is more than the number of "
                f"responses, {n_targets}."
            )

    def _learn(self, summary: Summary, whitening: Whitening, rows: Rows | None) -> Spectrum:
        combinations = summary.slicer(self._cuts()).combinations
        self.target_components_ = np.ones((1, 1)) if combinations is None else combinations.T
        return super()._learn(summary, whitening, rows)
