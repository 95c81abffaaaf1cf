"""From a sample of rows to standardised problems, and back to the columns' units."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.losses import LogisticLoss, Loss, SquaredLoss
from daskdr.core.sample import Sample
from daskdr.core.search.curves import centre_and_spread
from daskdr.core.search.problem import Problem
from daskdr.core.search.treatments import Transforms
from daskdr.core.smoothing.points import indicators

# A value this many deviations out is already hopeless; farther, its square would overflow.
_FARTHEST = 1e6


@dataclass(frozen=True)
class TargetScale:
    """How y becomes the targets: standardised, or one indicator per class (one for two)."""

    centre: float
    spread: float
    n_classes: int

    @staticmethod
    def of(y: Array, weights: Array, n_classes: int) -> TargetScale:
        """The scale of a response, which is numeric if `n_classes` is zero."""
        if n_classes:
            return TargetScale(0.0, 1.0, n_classes)
        centre = float(np.average(y, weights=weights))
        spread = float(np.sqrt(np.average((y - centre) ** 2, weights=weights)))
        return TargetScale(centre, spread or 1.0, 0)

    @property
    def loss(self) -> Loss:
        """What a fit to these targets minimises."""
        return LogisticLoss() if self.n_classes else SquaredLoss()

    def targets(self, y: Array) -> Array:
        """One column per output."""
        if not self.n_classes:
            return np.asarray((y[:, None] - self.centre) / self.spread)
        return np.ascontiguousarray(indicators(y, self.n_classes).T)

    def predictions(self, means: Array) -> Array:
        """Values of y, or one probability per class, from the expected targets."""
        if not self.n_classes:
            return np.asarray(self.centre + self.spread * means[:, 0])
        return np.hstack([1 - means, means]) if self.n_classes == 2 else means


@dataclass(frozen=True)
class ColumnScale:
    """A treatment of the columns, then a shift and a stretch that no outlier can upset."""

    treatment: Transforms
    centres: Array
    spreads: Array

    @staticmethod
    def of(x: Array, treatment: Transforms) -> ColumnScale:
        """The scale of these rows."""
        return ColumnScale(treatment, *centre_and_spread(treatment.apply(x)))

    def apply(self, x: Array, columns: Array | slice = slice(None)) -> Array:
        """Some of the columns, treated and standardised."""
        treated = self.treatment.take(columns).apply(np.ascontiguousarray(x[:, columns], float))
        scaled: Array = (treated - self.centres[columns]) / self.spreads[columns]
        return np.clip(scaled, -_FARTHEST, _FARTHEST, out=scaled)


@dataclass(frozen=True)
class Observations:
    """Distinct rows in random order, with weights that add up to their effective number."""

    x: Array
    y: Array
    weights: Array
    keys: Array
    target: TargetScale

    @staticmethod
    def of(sample: Sample, n_classes: int, grouped: bool) -> Observations:
        """From a sample whose copies have been merged."""
        assert sample.y is not None
        assert sample.weight is not None
        y, weights = np.asarray(sample.y, np.float64), sample.weight / sample.weight.max()
        weights *= weights.sum() / (weights @ weights)
        # Different rows share a key if they differ by less than single precision resolves.
        keys = sample.key if grouped else np.arange(len(y))
        return Observations(sample.x, y, weights, keys, TargetScale.of(y, weights, n_classes))

    def head(self, count: int) -> Observations:
        """The leading rows, which are a random sample too."""
        first = slice(count)
        return replace(
            self,
            x=self.x[first],
            y=self.y[first],
            weights=self.weights[first],
            keys=self.keys[first],
        )

    def problem(self, x: Array) -> Problem:
        """The problem of predicting the leading rows from `x`, which has one row for each."""
        targets = self.target.targets(self.y[: len(x)])
        return Problem(x, targets, self.weights[: len(x)], self.target.loss)
