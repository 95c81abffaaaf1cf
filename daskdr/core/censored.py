"""The real value of a target that has limits or errors of measurement, as a sample shows it.

The real value is taken to be normal about a mean that is linear in the columns and curved in a few
indices. As in Li, Wang & Chen (1999), the first indices come from slicing limits and measured rows
apart, so a limit may depend on the columns.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from daskdr.core.accumulate import Labels, accumulate
from daskdr.core.arrays import Array
from daskdr.core.link import Distribution, Link, NormalDistribution, TypicalRows
from daskdr.core.losses import CensoredLoss
from daskdr.core.projection import project
from daskdr.core.reduction.matrices import slice_factor
from daskdr.core.reduction.spectrum import largest_root, solve_factor
from daskdr.core.reduction.whitening import whiten
from daskdr.core.sample import effective_weights

N_DRAWS = 4
_SLICES = 8
_MOST_INDICES = 4
# Two sets of bumps: their width in indices of variance one, and their number for each index.
_BUMPS = ((1.5, 8), (0.6, 16))
# Squares stop growing here, so that an extreme row cannot decide them.
_FARTHEST = 4.0
# The least intrinsic variance, as a share of the target's. Newton's steps fail below it.
_LEAST_SCATTER = 1e-6
# Weights allow for this share of the median error variance, so that no few rows take them all.
_LEAST_ALLOWANCE = 0.1
_MOST_STEPS = 40
_SETTLED = 2e-3


class Recorded(NamedTuple):
    """What is known of the target in some rows."""

    y: Array
    limit: Array
    """-1 where the real value is below y, 1 above, and 0 where it was measured."""
    error_variance: Array
    weight: Array

    @staticmethod
    def of(y: Array, limit: Array | None, y_error: Array | None, weight: Array | None) -> Recorded:
        """With plain values for what was not given."""
        return Recorded(
            y,
            np.zeros(len(y), np.int8) if limit is None else limit,
            np.zeros(len(y)) if y_error is None else y_error.astype(float) ** 2,
            np.ones(len(y)) if weight is None else weight,
        )

    def misfit(self, means: Array, intrinsic: Array) -> float:
        """Minus twice the log likelihood."""
        noise = intrinsic + self.error_variance
        deviances = CensoredLoss(self.limit).deviances(self.y, means, noise)
        return float(self.weight @ (deviances + (self.limit == 0) * np.log(noise)))


@dataclass(frozen=True, eq=False)
class Scatter:
    """The intrinsic variance, whose logarithm is `level` plus a bounded curve in each index."""

    level: float
    slopes: Array
    """Two for each index, or none if the variance is constant."""

    def variance(self, indices: Array) -> Array:
        """(n,)"""
        trend = (_bounded(indices) * self.slopes).sum(axis=1) if len(self.slopes) else 0.0
        return np.asarray(np.exp(np.full(len(indices), self.level) + trend))

    def refitted(self, known: Recorded, means: Array, indices: Array) -> Scatter:
        """The likeliest of its form, about these `means`."""
        from scipy.optimize import minimize

        terms = np.column_stack([np.ones(len(means)), _bounded(indices)[:, : len(self.slopes)]])
        loss, n = CensoredLoss(known.limit), known.weight.sum()

        def objective(coefficients: Array) -> tuple[float, Array]:
            intrinsic = np.exp(terms @ coefficients)
            noise = intrinsic + known.error_variance
            residuals, variances = loss.real_residuals(known.y, means, noise)
            slopes = intrinsic / noise * (1 - (residuals**2 + variances) / noise)
            return known.misfit(means, intrinsic) / n, known.weight * slopes @ terms / n

        top = np.log(np.var(known.y) + np.var(known.y - means))
        bounds = [(top + np.log(_LEAST_SCATTER), top + 5), *[(-10.0, 10.0)] * len(self.slopes)]
        start = np.append(self.level, self.slopes)
        found = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds).x
        return Scatter(float(found[0]), found[1:])

    def varying_if_better(self, known: Recorded, means: Array, indices: Array) -> Scatter:
        """This constant scatter, or one that follows the indices if BIC prefers it."""
        if np.exp(self.level) < 10 * _LEAST_SCATTER * np.var(known.y):
            return self  # There is none to follow.
        other = Scatter(self.level, np.zeros(2 * indices.shape[1])).refitted(known, means, indices)
        ours, theirs = (known.misfit(means, each.variance(indices)) for each in (self, other))
        return other if ours - theirs > len(other.slopes) * np.log(known.weight.sum()) else self


def _bounded(indices: Array) -> Array:
    squeezed = np.tanh(indices / 2)
    return np.hstack([squeezed, squeezed**2])


@dataclass(frozen=True, eq=False)
class CensoredFit:
    """The distribution of the real value given the columns."""

    center: Array
    directions: Array
    """(K, p)"""
    nodes: Array
    """(m, K): where the bumps stand."""
    slopes: Array
    """(p,)"""
    coefficients: Array
    """Of the constant, the products of indices, and the bumps."""
    scatter: Scatter
    freedom: float
    """The effective number of coefficients."""
    allowance: float
    """The variance that is added to each row's own in its weight."""

    @staticmethod
    def of(x: Array, known: Recorded, n_indices: int) -> CensoredFit:
        """Fit rows that are in random order, with curves in at least `n_indices` indices."""
        known = counted(known)
        slices = _slices(known.y, known.weight) + _SLICES * (known.limit + 1)
        first = _fitted(x, known, _directions(x, known.weight, slices, n_indices, len(x)))
        if not known.limit.any():
            return first
        # Those indices also follow the limits. Slices of the real values do not.
        rows, y, weight = first.draws(x, known, np.random.default_rng(0).random(len(x)))
        n_measured = int(np.count_nonzero(known.limit == 0))
        directions = _directions(x[rows], weight, _slices(y, weight), n_indices, n_measured)
        return _fitted(x, known, directions)

    def mean(self, x: Array) -> Array:
        """(n,)"""
        curves = np.hstack(_curves(self._indices(x), self.nodes))
        return np.asarray(
            project(self.center, self.slopes[None], x)[:, 0] + curves @ self.coefficients
        )

    def weights(self, known: Recorded) -> Array:
        """Those of the rows, lowered by their errors."""
        return np.asarray(known.weight / (1 + known.error_variance / self.allowance))

    def expected(self, x: Array, known: Recorded) -> Array:
        """y, with each limit replaced by the mean of the values beyond it."""
        y, limits = known.y.copy(), np.flatnonzero(known.limit)
        means, noise = self._moments(x[limits], known.error_variance[limits])
        loss = CensoredLoss(known.limit[limits])
        y[limits] = means + loss.real_residuals(y[limits], means, noise)[0]
        return y

    def draws(self, x: Array, known: Recorded, uniform: Array) -> tuple[Array, Array, Array]:
        """Row numbers, values and weights, in which each limit is shared among values beyond it.

        Those lie at even steps of probability, from a start that the row's `uniform` number sets.
        """
        measured, limits = np.flatnonzero(known.limit == 0), np.flatnonzero(known.limit)
        means, noise = self._moments(x[limits], known.error_variance[limits])
        step = known.limit[limits] * np.sqrt(noise)
        shares = (np.arange(1, N_DRAWS + 1)[:, None] - uniform[limits]) / N_DRAWS
        beyond = log_ndtr((means - known.y[limits]) / step) + np.log(shares)
        values = means - step * ndtri_exp(np.minimum(beyond, -1e-12))
        rows = np.concatenate([measured, np.tile(limits, N_DRAWS)])
        weights = self.weights(known) / np.where(known.limit, N_DRAWS, 1)
        return rows, np.concatenate([known.y[measured], values.ravel()]), weights[rows]

    def _indices(self, x: Array) -> Array:
        return project(self.center, self.directions, x)

    def _moments(self, x: Array, error_variance: Array) -> tuple[Array, Array]:
        return self.mean(x), self.scatter.variance(self._indices(x)) + error_variance


def counted(known: Recorded) -> Recorded:
    """With weights that add up to the number of rows that criteria count."""
    return known._replace(weight=effective_weights(known.weight))


def _slices(y: Array, weight: Array) -> Array:
    shares = np.arange(1, _SLICES) / _SLICES
    return np.quantile(y, shares, weights=weight, method="inverted_cdf").searchsorted(y)


def _directions(x: Array, weight: Array, slices: Array, least: int, n_rows: int) -> Array:
    """(K, p): SIR's directions. Of three columns or fewer, every direction is taken."""
    total, (means,) = accumulate(x, weight, binnings=[Labels(slices, int(slices.max()) + 1)])
    whitening, factor = whiten(total.covariance, total.mean), slice_factor(means[means.weight > 0])
    if whitening.rank < _MOST_INDICES:
        return whitening.matrix.T
    n_terms = factor.shape[1] - 1
    noise = largest_root(whitening.rank, n_terms, n_rows)
    spectrum = solve_factor(whitening.matrix, factor, n_terms, noise)
    return spectrum.directions[:, : min(max(spectrum.dimension(), least), _MOST_INDICES)].T


def _curves(indices: Array, nodes: Array) -> list[Array]:
    """The constant, the products of indices, and each set of bumps."""
    count, near = indices.shape[1], indices.clip(-_FARTHEST, _FARTHEST)
    first, second = np.triu_indices(count)
    distances = (indices**2).sum(axis=1)[:, None] - 2 * indices @ nodes.T + (nodes**2).sum(axis=1)
    bumps = [np.exp(distances[:, : each * count] / (-2 * width**2)) for width, each in _BUMPS]
    return [np.ones((len(indices), 1)), near[:, first] * near[:, second], *bumps]


def _spread_nodes(indices: Array) -> Array:
    """Rows that are each the farthest from those before, so that any leading few cover all."""
    points = indices[:1000].clip(-_FARTHEST, _FARTHEST)
    nodes, distances = [np.zeros(points.shape[1])], np.full(len(points), np.inf)
    while len(nodes) < _BUMPS[-1][1] * points.shape[1]:
        distances = np.minimum(distances, ((points - nodes[-1]) ** 2).sum(axis=1))
        nodes.append(points[distances.argmax()])
    return np.array(nodes)


def _fitted(x: Array, known: Recorded, directions: Array) -> CensoredFit:
    total = accumulate(x, known.weight)[0]
    whitening = whiten(total.covariance, total.mean).matrix
    indices = project(total.mean, directions, x)
    nodes = _spread_nodes(indices)
    constant, *curves = _curves(indices, nodes)
    sets = [np.hstack([(x - total.mean) @ whitening, constant]), *curves]
    owners = np.repeat(np.arange(len(sets)), [each.shape[1] for each in sets])
    coefficients, scatter, freedom = _censored_ridge(np.hstack(sets), owners, known, indices)
    slopes, others = np.split(coefficients, [whitening.shape[1]])
    errors = known.error_variance[known.limit == 0]
    allowance = max(np.exp(scatter.level), _LEAST_ALLOWANCE * np.median(errors))
    return CensoredFit(
        total.mean, directions, nodes, whitening @ slopes, others, scatter, freedom, allowance
    )


def _censored_ridge(
    terms: Array, owners: Array, known: Recorded, indices: Array
) -> tuple[Array, Scatter, float]:
    """Newton's method, with a ridge on each set of terms but the first (MacKay 1992).

    Each ridge is tuned by the evidence as the fit goes, so a plane ends with next to no curves.
    """
    level, spread = known.y.mean(), known.y.var()
    loss, n = CensoredLoss(known.limit), known.weight.sum()
    scatter, ridges = Scatter(float(np.log(spread)), np.zeros(0)), np.full(owners[-1] + 1, 10.0)
    ridges[0], means, may_vary = 1e-4, np.full(len(terms), level), True
    for step in range(_MOST_STEPS):
        noise = scatter.variance(indices) + known.error_variance
        root, residuals = loss.working(known.y, means, noise, known.weight)
        weighted, penalty = terms * root[:, None], ridges[owners] / spread
        information = weighted.T @ weighted
        # The floor keeps terms that all but repeat one another solvable when there is no noise.
        penalty = np.maximum(penalty, 1e-11 * information.diagonal())
        covariance = np.linalg.inv(information + np.diag(penalty))
        coefficients = covariance @ (weighted.T @ (root * (means - level + residuals)))
        previous, means = means, level + terms @ coefficients
        freedoms = np.bincount(owners, 1 - penalty * covariance.diagonal())
        sizes = np.bincount(owners, coefficients**2) / spread
        ridges[1:] = np.clip(freedoms / np.maximum(sizes, 1e-300), 1e-2, 1e8)[1:]
        before, scatter = scatter.level, scatter.refitted(known, means, indices)
        moved = np.sqrt(((root * (means - previous)) ** 2).sum() / n)
        settled = max(moved, abs(scatter.level - before)) < _SETTLED
        # Whether the scatter varies is judged once, when the mean is about right.
        if may_vary and (settled or step == _MOST_STEPS // 2):
            scatter, may_vary = scatter.varying_if_better(known, means, indices), False
            settled &= not len(scatter.slopes)
        if settled:
            break
    coefficients[np.flatnonzero(owners == 0)[-1]] += level  # The first set ends with the constant.
    return coefficients, scatter, float(freedoms.sum())


def _trend(indices: Array) -> Array:
    return np.column_stack(
        [np.ones(len(indices)), indices, indices.clip(-_FARTHEST, _FARTHEST) ** 2]
    )


@dataclass(frozen=True, eq=False)
class IntrinsicLink:
    """A link's mean, with normal scatter that leaves out the errors of measurement."""

    link: Link
    scatter: Scatter
    mean_variance: float
    """What the error of the fitted mean adds in a typical row."""
    trend_covariance: Array
    """That of a quadratic trend, whose error grows where the rows are limits, or few."""

    @staticmethod
    def around(link: Link, indices: Array, known: Recorded, fit: CensoredFit) -> IntrinsicLink:
        """Fit the scatter to a sample of the link's training rows, by the censored likelihood."""
        known, means = counted(known), link.mean(indices)
        finite = np.isfinite(means)
        known = Recorded(*(each[finite] for each in known))
        means, indices = means[finite], indices[finite]
        scatter = Scatter(float(np.log(known.y.var())), np.zeros(0))
        scatter = scatter.refitted(known, means, indices).varying_if_better(known, means, indices)
        noise = scatter.variance(indices) + known.error_variance
        root = CensoredLoss(known.limit).working(known.y, means, noise, known.weight)[0]
        weighted = _trend(indices) * root[:, None]
        covariance = np.linalg.pinv(weighted.T @ weighted, hermitian=True)
        # A fit's residuals fall short by as much as its own error adds, so that counts twice.
        added = max(2 * fit.freedom - len(covariance), 0) / (root @ root)
        return IntrinsicLink(link, scatter, float(added), covariance)

    def mean(self, indices: Array) -> Array:
        """That of the plain link."""
        return self.link.mean(indices)

    def distribution(self, indices: Array) -> Distribution:
        """That of the real value."""
        terms = _trend(indices)
        variance = self.scatter.variance(indices) + self.mean_variance
        variance += np.einsum("ij,jk,ik->i", terms, self.trend_covariance, terms)
        return NormalDistribution(self.mean(indices), np.sqrt(variance))

    def outside(self, indices: Array) -> Array:
        """That of the plain link."""
        return self.link.outside(indices)

    def typical_rows(self) -> TypicalRows:
        """Those of the plain link, in which a limit stands at its expected value."""
        return self.link.typical_rows()
