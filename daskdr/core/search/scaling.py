"""From a sample of rows to standardised problems, and back to the columns' units."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from daskdr.core.arrays import Array, take_rows
from daskdr.core.losses import CensoredLoss, LogisticLoss, Loss, SquaredLoss
from daskdr.core.network.outputs import Targets
from daskdr.core.network.training import Examples
from daskdr.core.sample import Sample, effective_weights
from daskdr.core.search.curves import centre_and_spread
from daskdr.core.search.problem import Problem
from daskdr.core.search.terms import Terms
from daskdr.core.smoothing.points import indicators

FARTHEST = 1e6
"""A value this many deviations out is already hopeless; farther, its square would overflow."""


@dataclass(frozen=True)
class TargetScale:
    """How y becomes the targets: standardised, or one indicator per class (one for two).

    If `logarithmic`, it is the logarithm of y that is standardised.
    """

    centre: float
    spread: float
    n_classes: int
    logarithmic: bool = False

    @staticmethod
    def of(y: Array, weights: Array, n_classes: int, logarithmic: bool = False) -> TargetScale:
        """The scale of a response, which is numeric if `n_classes` is zero."""
        if n_classes:
            return TargetScale(0.0, 1.0, n_classes)
        y = np.log(y) if logarithmic else y
        centre = float(np.average(y, weights=weights))
        spread = float(np.sqrt(np.average((y - centre) ** 2, weights=weights)))
        return TargetScale(centre, spread or 1.0, 0, logarithmic)

    @property
    def loss(self) -> Loss:
        """What a fit of measured targets lowers."""
        return LogisticLoss() if self.n_classes else SquaredLoss()

    def standardised(self, y: Array) -> Array:
        """Values of a numeric y on this scale. Class numbers stay as they are."""
        y = np.log(np.maximum(y, 1e-300)) if self.logarithmic else y
        return np.asarray((y - self.centre) / self.spread)

    def values(self, standardised: Array) -> Array:
        """The inverse of `standardised`."""
        values: Array = self.centre + self.spread * standardised
        return np.exp(np.minimum(values, 700)) if self.logarithmic else values

    def targets(self, y: Array) -> Array:
        """One column per output."""
        if not self.n_classes:
            return self.standardised(y[:, None])
        return np.ascontiguousarray(indicators(y, self.n_classes).T)

    def predictions(self, means: Array) -> Array:
        """Values of y, or one probability per class, from the expected targets."""
        if not self.n_classes:
            return self.values(means[:, 0])
        return np.hstack([1 - means, means]) if self.n_classes == 2 else means


@dataclass(frozen=True)
class ColumnScale:
    """The terms of the predictors, then a shift and a stretch that no outlier can upset.

    The results are the columns of a `Problem`.
    """

    terms: Terms
    centres: Array
    spreads: Array

    @staticmethod
    def of(x: Array, terms: Terms) -> ColumnScale:
        """The scale of these rows."""
        return ColumnScale(terms, *centre_and_spread(terms.apply(x[:: len(x) // 8192 or 1])))

    def take(self, predictors: Array) -> ColumnScale:
        """The scale of some predictors, whose positions rise."""
        own = self.terms.of_predictors(predictors)
        return ColumnScale(self.terms.take(predictors), self.centres[own], self.spreads[own])

    def apply(self, x: Array, columns: Array | None = None) -> Array:
        """The columns of these rows: all, or some in rising order."""
        if columns is not None:
            predictors = np.unique(self.terms.predictors[columns])
            among = np.flatnonzero(self.terms.of_predictors(predictors)).searchsorted(columns)
            return self.take(predictors).apply(x[:, predictors]).take(among, axis=1)
        scaled: Array = np.subtract(self.terms.apply(np.asarray(x, float)), self.centres, order="C")
        scaled /= self.spreads
        return np.clip(scaled, -FARTHEST, FARTHEST, out=scaled)

    def problem(self, rows: Observations, basis: Array) -> Problem:
        """The problem of predicting these rows from ``columns @ basis``."""
        used = np.flatnonzero(basis.any(axis=1))
        problem = rows.problem(self.apply(rows.x, used))
        return replace(problem, owners=self.terms.predictors[used]).using(basis[used])


@dataclass(frozen=True)
class Observations:
    """Distinct rows in random order, with weights that add up to their effective number.

    `limit` and `errors` are as in a `Sample`, and `trusts_outliers` as in a `Problem`. A row of
    error e has ``a / (b + e²)`` times its weight in least squares; `error_weighting` is (a, b).
    """

    x: Array
    y: Array
    weights: Array
    keys: Array
    target: TargetScale
    limit: Array | None = None
    errors: Array | None = None
    error_weighting: tuple[float, float] | None = None
    trusts_outliers: bool = False

    @staticmethod
    def of(sample: Sample, n_classes: int, grouped: bool) -> Observations:
        """From a sample whose copies have been merged."""
        assert sample.y is not None
        assert sample.weight is not None
        y, weights = np.asarray(sample.y, np.float64), effective_weights(sample.weight)
        # Different rows share a key if they differ by less than single precision resolves.
        keys = sample.key if grouped else np.arange(len(y))
        target = TargetScale.of(y, weights, n_classes)
        limit = sample.limit if sample.limit is not None and sample.limit.any() else None
        return Observations(sample.x, y, weights, keys, target, limit, sample.y_error)

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Array | slice) -> Observations:
        """Some of the rows, by number."""
        arrays = {
            name: a[rows] if isinstance(rows, slice) else take_rows(a, rows)
            for name, a in vars(self).items()
            if isinstance(a, np.ndarray)
        }
        return replace(self, **arrays)  # type: ignore[arg-type]

    def head(self, count: int) -> Observations:
        """The leading rows, which are a random sample too."""
        return self.take(slice(count))

    def fitted_as(self, logarithmic: bool, scatter: float | None) -> Observations:
        """With the target's logarithm if asked, and rows weighted for this intrinsic `scatter`."""
        target = TargetScale.of(self.y, self.weights, self.target.n_classes, logarithmic)
        if self.errors is None or scatter is None:
            return replace(self, target=target, error_weighting=None)
        usual = np.average(1 / (scatter**2 + self.errors**2), weights=self.weights)
        return replace(self, target=target, error_weighting=(1 / float(usual), scatter**2))

    def problem(self, x: Array) -> Problem:
        """The problem of predicting the leading rows from `x`, which has one row for each."""
        own = self.head(len(x))
        loss = self.target.loss if own.limit is None else CensoredLoss(own.limit)
        weights = own.weights
        if own.errors is not None and self.error_weighting:
            weights = weights * self.error_weighting[0] / (self.error_weighting[1] + own.errors**2)
        return Problem(
            x, self.target.targets(own.y), weights, loss, trusts_outliers=self.trusts_outliers
        )

    def squared_errors(self, means: Array) -> Array:
        """Each row's squared error in the target's units; for a limit, the expected one."""
        problem, target = self.problem(means), self.target
        if target.n_classes:
            return problem.losses(means)
        residuals, squares = problem.residuals(means, problem.noise(means))
        if not target.logarithmic:
            return np.asarray(squares[:, 0] * target.spread**2)
        real, medians = target.values(means + residuals)[:, 0], target.values(means)[:, 0]
        return np.asarray((real - medians * np.average(real / medians, weights=self.weights)) ** 2)

    def examples(self, x: Array) -> Examples:
        """The same as `problem`, for a network. Its likelihood allows for the errors itself."""
        own, target = self.head(len(x)), self.target
        errors = None if own.errors is None else own.errors / target.spread
        targets = Targets(target.standardised(own.y), target.n_classes, own.limit, errors)
        return Examples(x, targets, own.weights)
