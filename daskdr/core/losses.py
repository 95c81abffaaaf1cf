"""What a fit minimises, in the form that a Gauss-Newton step needs.

A model gives each row a score. `noise` is the variance of the targets about their scores: one
number, or one for each row.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import expit, log_ndtr

from daskdr.core.arrays import Array


class Loss(Protocol):
    """A likelihood of the targets given the scores."""

    def deviances(self, targets: Array, scores: Array, noise: float | Array) -> Array:
        """Minus twice each row's log likelihood, less the terms that no score changes."""

    def working(
        self, targets: Array, scores: Array, noise: float | Array, weights: Array
    ) -> tuple[Array, Array]:
        """The root weights and the residuals whose least-squares fit is the next step."""


@dataclass(frozen=True)
class SquaredLoss:
    """Normal noise. Residuals beyond `outlier` deviations pull no harder (Huber's loss)."""

    outlier: float = 1e9

    def deviances(self, targets: Array, scores: Array, noise: float | Array) -> Array:
        """The squared residuals, in units of the noise."""
        sizes = np.abs(targets - scores) / np.sqrt(noise)
        capped = np.minimum(sizes, self.outlier)
        return np.asarray(capped * (2 * sizes - capped))

    def working(
        self, targets: Array, scores: Array, noise: float | Array, weights: Array
    ) -> tuple[Array, Array]:
        """The plain residuals, with less weight for outliers."""
        residuals, limit = targets - scores, self.outlier * np.sqrt(noise)
        pulls = limit / np.maximum(np.abs(residuals), limit)
        return np.sqrt(weights * pulls / noise), residuals


@dataclass(frozen=True)
class LogisticLoss:
    """Targets of 0 or 1, whose log odds are the scores. There is no separate noise."""

    def deviances(self, targets: Array, scores: Array, noise: float | Array) -> Array:
        """Twice the log-loss."""
        softplus = np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores)))
        return np.asarray(2 * (softplus - targets * scores))

    def working(
        self, targets: Array, scores: Array, noise: float | Array, weights: Array
    ) -> tuple[Array, Array]:
        """Those of iteratively reweighted least squares."""
        means = expit(scores)
        residuals = targets - means
        # The floor keeps a confident mistake from asking for an endless step.
        variances = np.maximum(means * (1 - means), 0.02 * np.abs(residuals) + 1e-6)
        return np.sqrt(weights * variances), residuals / variances


@dataclass(frozen=True)
class CensoredLoss:
    """Normal noise, where some targets are only limits (Tobin 1958).

    `limit` is -1 in a row whose real value lies below its target, 1 above, and 0 if measured.
    """

    limit: Array

    def deviances(self, targets: Array, scores: Array, noise: float | Array) -> Array:
        """For a limit, from the probability that the real value lies on its side."""
        distances = (scores - targets) / np.sqrt(noise)
        of_limits: Array = -2 * log_ndtr(self.limit * distances)
        return np.where(self.limit == 0, distances**2, of_limits)

    def working(
        self, targets: Array, scores: Array, noise: float | Array, weights: Array
    ) -> tuple[Array, Array]:
        """Those of Newton's method. A limit that is comfortably met has next to no weight."""
        means, variances = self.real_residuals(targets, scores, noise)
        information = np.maximum(1 - variances / noise, 1e-12)
        return np.sqrt(weights * information / noise), means / information

    def real_residuals(
        self, targets: Array, scores: Array, noise: float | Array
    ) -> tuple[Array, Array]:
        """The mean and the variance of the real value less the score, given what was recorded."""
        deviation = np.sqrt(noise)
        margin = self.limit * (scores - targets) / deviation
        mills = np.exp(-(margin**2 + np.log(2 * np.pi)) / 2 - log_ndtr(margin))
        shrinkage = np.clip(1 - mills * (mills + margin), 0, 1)
        measured = self.limit == 0
        means = np.where(measured, targets - scores, self.limit * deviation * mills)
        return means, np.where(measured, 0.0, noise * shrinkage)
