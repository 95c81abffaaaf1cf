"""What every link offers: the target's mean and distribution given the indices, and its support."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.storable import storable


class Distribution(Protocol):
    """The distribution of a numeric target in each of n rows."""

    def quantiles(self, levels: Array) -> Array:
        """(n, levels). They never cross."""

    def deviation(self) -> Array:
        """(n,): the standard deviation."""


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


@storable
@dataclass(frozen=True)
class WidenedLink:
    """A link whose distributions are stretched about their medians by `factor`.

    A skewed target's mean can lie outside its interval, so the mean would be a poor centre.
    """

    link: Link
    factor: float

    def mean(self, indices: Array) -> Array:
        """That of the plain link."""
        return self.link.mean(indices)

    def distribution(self, indices: Array) -> Distribution:
        """That of the plain link, stretched."""
        plain = self.link.distribution(indices)

        def quantiles(levels: Array) -> Array:
            median = plain.quantiles(np.array([0.5]))
            return np.asarray(median + self.factor * (plain.quantiles(levels) - median))

        return QuantileDistribution(quantiles, lambda: self.factor * plain.deviation())

    def outside(self, indices: Array) -> Array:
        """That of the plain link."""
        return self.link.outside(indices)

    def typical_rows(self) -> TypicalRows:
        """Those of the plain link."""
        return self.link.typical_rows()
