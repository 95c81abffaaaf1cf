"""The quantities that an equation is made of: columns, their logarithms, colours and levels."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from daskdr.core.arrays import Array

# Over a smaller ratio of large to small values, a logarithm is all but a straight line.
_LEAST_RATIO = 1.6
# Tails are long when the standard deviation is this many times what the quartiles suggest.
_LONG_TAILS = 1.6
# Two columns make a colour when their difference varies less than this share of either.
_COLOUR_SPREAD = 0.45
_COLOURS_PER_COLUMN = 2
_MOST_LEVELS = 60
_LEAST_LEVEL_ROWS = 3


class Feature(NamedTuple):
    """A function of one column, or the difference of two.

    `kind` is "one", "plain", "log" (base 10), "asinh", "difference" or "level". `other` is the
    column that is subtracted, or the level's number. `pivot` is a round value near the middle.
    `scale` is the feature's spread, or for "asinh" the width that a fit starts from.
    """

    kind: str
    column: int = -1
    other: int = -1
    pivot: float = 0.0
    scale: float = 1.0

    @property
    def columns(self) -> tuple[int, ...]:
        """The columns that it reads."""
        if self.kind == "difference":
            return self.column, self.other
        return () if self.kind == "one" else (self.column,)

    @property
    def spread(self) -> float:
        """The typical size of its variation."""
        return 1.0 if self.kind == "asinh" else self.scale

    def values(self, x: Array) -> Array:
        """Its value in each row, in float64. It is not finite where it is undefined."""
        if self.kind == "one":
            return np.ones(len(x))
        column: Array = x[:, self.column].astype(float)
        if self.kind == "log":
            with np.errstate(all="ignore"):
                return np.log10(column)
        if self.kind == "asinh":
            return np.arcsinh(column / self.scale)
        if self.kind == "difference":
            return np.asarray(column - x[:, self.other])
        if self.kind == "level":
            return np.where(np.isnan(column), np.nan, column == self.other)
        return column


ONE = Feature("one")


class FeatureTable(dict[Feature, Array]):
    """Each feature's values less its pivot, in the rows `x`, computed on first use."""

    def __init__(self, x: Array) -> None:
        self.x = x

    def __missing__(self, feature: Feature) -> Array:
        self[feature] = feature.values(self.x) - feature.pivot
        return self[feature]


def round_pivot(middle: float, spread: float) -> float:
    """The roundest number within half a `spread` of `middle`."""
    if abs(middle) <= spread / 2:
        return 0.0
    first = -math.floor(math.log10(abs(middle)))
    rounded = (round(middle, decimals) for decimals in range(first, first + 17))
    return next((value for value in rounded if abs(value - middle) <= spread / 2), middle)


def middle_and_spread(values: Array) -> tuple[float, float]:
    """The median, and a standard deviation that a few wild values do not change."""
    low, middle, high = np.quantile(values, [0.1, 0.5, 0.9]).tolist()
    return middle, (high - low) / 2.56 or float(values.std())


def spans_a_ratio(values: Array) -> bool:
    """Whether the values are positive, and range widely enough for a logarithm to differ."""
    low, high = np.quantile(values, [0.01, 0.99])
    return bool(values.min() > 0 and high > _LEAST_RATIO * low)


def column_features(x: Array, column: int, positive: bool) -> list[Feature]:
    """A numeric column itself, then its logarithm or inverse hyperbolic sine if that differs."""
    values = x[:, column]
    middle, spread = middle_and_spread(values)
    features = [Feature("plain", column, -1, round_pivot(middle, spread), spread)]
    first, third = np.quantile(values, [0.25, 0.75]).tolist()
    if positive and spans_a_ratio(values):
        in_dex = middle_and_spread(np.log10(values))[1]
        pivot = round_pivot(middle, middle * min(in_dex * math.log(10), 1))
        features.append(Feature("log", column, -1, math.log10(pivot), in_dex))
    elif 0 < _LONG_TAILS * (third - first) / 1.35 < values.std() and abs(middle) < 3 * spread:
        features.append(Feature("asinh", column, -1, 0.0, (third - first) / 2))
    return features


def level_features(x: Array, column: int) -> list[Feature]:
    """An indicator for each level of a category but the commonest, which is the reference."""
    levels, counts = np.unique(x[:, column], return_counts=True)
    order = np.argsort(-counts, kind="stable")[1 : _MOST_LEVELS + 1]
    return [
        Feature("level", column, int(levels[j]), 0.0, math.sqrt(counts[j] / len(x)))
        for j in sorted(order)
        if counts[j] >= _LEAST_LEVEL_ROWS and levels[j] >= 0
    ]


def colour_features(x: Array, columns: Collection[int]) -> list[Feature]:
    """Differences of columns that move together, such as magnitudes in neighbouring bands."""
    ordered = sorted(columns)
    if len(ordered) < 2:
        return []
    covariance = np.cov(x[:, ordered], rowvar=False)
    variances = np.diag(covariance)
    of_differences = variances[:, None] + variances - 2 * covariance
    shares = of_differences / np.minimum(variances[:, None], variances)
    pairs = set()
    for i, row in enumerate(shares):
        near = [j for j in np.argsort(row) if 1e-12 < row[j] < _COLOUR_SPREAD**2]
        pairs |= {(min(i, j), max(i, j)) for j in near[:_COLOURS_PER_COLUMN]}
    features = []
    for first, second in sorted((ordered[i], ordered[j]) for i, j in pairs):
        middle, spread = middle_and_spread(x[:, first] - x[:, second])
        if spread > 0:
            pivot = round_pivot(middle, spread)
            features.append(Feature("difference", first, second, pivot, spread))
    return features
