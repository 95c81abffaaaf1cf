"""What every link offers: the target's mean and distribution given the indices, and its support."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.jit import kernel
from daskdr.core.projection import project

_EVEN_LEVELS = np.linspace(0.025, 0.975, 39)
_LEVELS = np.concatenate([[0.002, 0.01], _EVEN_LEVELS, [0.99, 0.998]])
_MODE_STEPS = 8
_BATCH_VALUES = 2**19


class Distribution(Protocol):
    """The distribution of a numeric target in each of n rows."""

    def quantiles(self, levels: Array) -> Array:
        """(n, levels). They never cross."""

    def deviation(self) -> Array:
        """(n,): the standard deviation."""

    def cdf(self, y: Array) -> Array:
        """(n, m): the probability of a value up to each of y, which is (n, m) or (1, m)."""

    def mode(self) -> Array:
        """(n,): where the density is highest."""

    def widened(self, variances: Array) -> Distribution:
        """The distribution with further `variances` (n,), which come from a guess."""


def cell_edges(grid: Array) -> Array:
    """The edges of the cells around the points of a grid."""
    middles = (grid[1:] + grid[:-1]) / 2
    return np.concatenate([2 * grid[:1] - middles[:1], middles, 2 * grid[-1:] - middles[-1:]])


def cell_densities(distribution: Distribution, grid: Array) -> Array:
    """(n, grid): the mean density in a cell around each point, so that no peak is missed."""
    edges = cell_edges(grid)
    densities = np.diff(distribution.cdf(edges[None]))
    densities *= 1 / np.diff(edges)
    return np.maximum(densities, 0, out=densities)


def row_batches(n_rows: int, width: int) -> list[slice]:
    """Runs of rows whose distributions take little memory when asked for `width` values each."""
    step = max(_BATCH_VALUES // width, 1)
    return [slice(start, start + step) for start in range(0, n_rows, step)]


class TypicalRows(NamedTuple):
    """Rows that show where a link was fitted. For classes, `y` holds class numbers."""

    indices: Array
    y: Array
    weights: Array


class Link(Protocol):
    """The function g of y ≈ g(indices). It is immutable, and runs inside tasks.

    Methods take finite indices (n, K), and give a row the same answer in any company.
    """

    def mean(self, indices: Array) -> Array:
        """(n,): the conditional mean. For classes, (n, classes): their probabilities."""

    def distribution(self, indices: Array) -> Distribution:
        """The conditional distribution of a numeric target."""

    def outside(self, indices: Array) -> Array:
        """(n,): whether each row is far from the training rows."""

    def typical_rows(self) -> TypicalRows:
        """Rows to draw the link over, and to place the nodes of its table."""


@dataclass(frozen=True)
class QuantileDistribution:
    """A distribution that is known by its quantiles, which are computed when asked for."""

    quantile_function: Callable[[Array], Array]
    deviation_function: Callable[[], Array]

    def quantiles(self, levels: Array) -> Array:
        """(n, levels)"""
        return self.quantile_function(np.asarray(levels, float))

    def deviation(self) -> Array:
        """(n,)"""
        return self.deviation_function()

    def cdf(self, y: Array) -> Array:
        """Linear between the quantiles. The outermost lines go on until they reach 0 and 1."""
        probabilities = np.empty((len(self._knots), y.shape[1]))
        _interpolate(self._knots, _LEVELS, np.array(y, float, order="C"), probabilities)
        return probabilities

    def mode(self) -> Array:
        """The middle of the narrowest interval that holds a fifth of the probability."""
        knots = self._knots[:, 2:-2]
        low, high = knots[:, :-_MODE_STEPS], knots[:, _MODE_STEPS:]
        narrowest = (high - low).argmin(axis=1)[:, None]
        return np.take_along_axis((low + high) / 2, narrowest, axis=1)[:, 0]

    def widened(self, variances: Array) -> Distribution:
        """Stretched about the median until it has gained these variances."""
        return _stretched(self, np.sqrt(1 + variances / (self.deviation() ** 2 + 1e-300)))

    @cached_property
    def _knots(self) -> Array:
        return np.array(self.quantiles(_LEVELS), float, order="C")


@kernel
def _interpolate(knots: Array, levels: Array, y: Array, probabilities: Array) -> None:
    for i in range(len(knots)):
        above = 1
        for j in range(y.shape[1]):
            # Each search starts where the last ended, since the values of a row mostly rise.
            value = y[min(i, len(y) - 1), j]
            while above < len(levels) - 1 and value >= knots[i, above]:
                above += 1
            while above > 1 and value < knots[i, above - 1]:
                above -= 1
            low, high = knots[i, above - 1], knots[i, above]
            share = 1.0 if value == high else (value - low) / (high - low)
            level = levels[above - 1] + share * (levels[above] - levels[above - 1])
            probabilities[i, j] = 0.0 if level < 0 else 1.0 if level > 1 else level


def _stretched(plain: Distribution, factors: Array | float) -> Distribution:
    """A skewed target's mean can lie outside its interval, so the stretch is about the median."""

    def quantiles(levels: Array) -> Array:
        median = plain.quantiles(np.array([0.5]))
        return np.asarray(
            median + np.reshape(factors, (-1, 1)) * (plain.quantiles(levels) - median)
        )

    return QuantileDistribution(quantiles, lambda: factors * plain.deviation())


@dataclass(frozen=True)
class NormalDistribution:
    """A normal distribution in each row."""

    means: Array
    deviations: Array

    def quantiles(self, levels: Array) -> Array:
        """(n, levels)"""
        from scipy.special import ndtri

        return np.asarray(self.means[:, None] + self.deviations[:, None] * ndtri(levels))

    def deviation(self) -> Array:
        """(n,)"""
        return self.deviations

    def cdf(self, y: Array) -> Array:
        """(n, m)"""
        from scipy.special import ndtr

        with np.errstate(divide="ignore", invalid="ignore"):  # An exact fit has no scatter.
            return np.asarray(ndtr((y - self.means[:, None]) / self.deviations[:, None]))

    def mode(self) -> Array:
        """(n,)"""
        return self.means

    def widened(self, variances: Array) -> NormalDistribution:
        """With these variances added."""
        return NormalDistribution(self.means, np.sqrt(self.deviations**2 + variances))


@dataclass(frozen=True)
class WidenedLink:
    """A link whose distributions are stretched about their medians by `factor`."""

    link: Link
    factor: float

    def mean(self, indices: Array) -> Array:
        """That of the plain link."""
        return self.link.mean(indices)

    def distribution(self, indices: Array) -> Distribution:
        """That of the plain link, stretched."""
        return _stretched(self.link.distribution(indices), self.factor)

    def outside(self, indices: Array) -> Array:
        """That of the plain link."""
        return self.link.outside(indices)

    def typical_rows(self) -> TypicalRows:
        """Those of the plain link."""
        return self.link.typical_rows()


@dataclass(frozen=True, eq=False)
class ProjectedLink:
    """A link over ``indices @ axes``, for a target that needs only some of what several share.

    It holds typical rows of its own, since those of the plain link lack the other directions.
    """

    link: Link
    axes: Array
    indices: Array
    y: Array
    weights: Array

    def mean(self, indices: Array) -> Array:
        """That of the plain link."""
        return self.link.mean(along_axes(self.axes, indices))

    def distribution(self, indices: Array) -> Distribution:
        """That of the plain link."""
        return self.link.distribution(along_axes(self.axes, indices))

    def outside(self, indices: Array) -> Array:
        """That of the plain link."""
        return self.link.outside(along_axes(self.axes, indices))

    def typical_rows(self) -> TypicalRows:
        """A sample of the training rows."""
        return TypicalRows(self.indices, self.y, self.weights)


def along_axes(axes: Array, indices: Array) -> Array:
    """``indices @ axes``, rounded alike in any company of rows."""
    return project(np.zeros(len(axes)), axes.T, indices)
