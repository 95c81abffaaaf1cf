"""The constants of one form, by damped Gauss-Newton steps on rows in memory."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.equation.features import FeatureTable
from daskdr.core.equation.forms import Evaluation, Form
from daskdr.core.losses import CensoredLoss, LogisticLoss, Loss, SquaredLoss
from daskdr.core.sample import effective_weights

# Scatter below this share of the target's variance is rounding, which no term should explain.
LEAST_VARIANCE = 1e-13


@dataclass(frozen=True)
class Target:
    """What an equation is fitted to. With `logistic`, y is 0 or 1 and scores are log odds.

    `limit` is -1 where the real value is below y and 1 where above. `y_variance` is the square of
    the measurement error. Elsewhere, `variance` is the square of the intrinsic scatter.
    """

    y: Array
    weights: Array
    limit: Array | None = None
    y_variance: Array | None = None
    logistic: bool = False

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def loss(self) -> Loss:
        """The likelihood of the rows."""
        if self.logistic:
            return LogisticLoss()
        return SquaredLoss() if self.limit is None else CensoredLoss(self.limit)

    @cached_property
    def total_variance(self) -> float:
        """The variance of y, or any positive number if it has none."""
        return float(self.y.var()) or 1.0

    def take(self, rows: Array | slice) -> Target:
        """Some of the rows."""
        limit, errors = (None if a is None else a[rows] for a in (self.limit, self.y_variance))
        y, weights = self.y[rows], self.weights[rows]
        return replace(self, y=y, weights=weights, limit=limit, y_variance=errors)

    def normalized(self) -> Target:
        """With weights that add up to the effective number of rows."""
        return replace(self, weights=effective_weights(self.weights))

    def in_logarithms(self) -> Target:
        """The logarithm of the target, with its errors. It is finite where y is positive."""
        with np.errstate(all="ignore"):
            per_dex = (self.y * math.log(10)) ** 2
            errors = None if self.y_variance is None else self.y_variance / per_dex
            return replace(self, y=np.log10(self.y), y_variance=errors)

    def noise(self, variance: float) -> Array | float:
        """The variance of each recorded value about its score."""
        return variance if self.y_variance is None else variance + self.y_variance

    def deviances(self, scores: Array, variance: float) -> Array:
        """Minus twice each row's log likelihood, less a constant."""
        noise = self.noise(variance)
        deviances = self.loss.deviances(self.y, scores, noise)
        if self.logistic:
            return deviances
        return np.asarray(deviances + np.log(noise) * (self.limit is None or self.limit == 0))

    def working(self, scores: Array, variance: float) -> tuple[Array, Array]:
        """The root weights and the weighted residuals whose least-squares fit is the next step."""
        roots, residuals = self.loss.working(self.y, scores, self.noise(variance), self.weights)
        return roots, roots * residuals

    def residual_moments(self, scores: Array, noise: Array | float) -> tuple[Array, Array, Array]:
        """The expected residual of the real value, its expected square, and how well it is known.

        The last is 1 for a measurement, and falls to 0 for a limit that says nothing.
        """
        if isinstance(self.loss, CensoredLoss):
            means, variances = self.loss.real_residuals(self.y, scores, noise)
            return means, means**2 + variances, 1 - variances / noise
        residuals = self.y - scores
        return residuals, residuals**2, np.ones(1)

    def next_variance(self, scores: Array, variance: float) -> float:
        """A step of Fisher scoring for the intrinsic variance. It is exact for plain rows."""
        if self.logistic:
            return 1.0
        noise = self.noise(variance)
        _, squares, known = self.residual_moments(scores, noise)
        weights = self.weights * (variance / noise) ** 2
        step = weights @ (squares - noise) / np.sum(weights * known**2)
        plain = self.limit is None and self.y_variance is None
        least = max(LEAST_VARIANCE * self.total_variance, 0 if plain else variance / 30)
        return max(variance + float(step), least)


@dataclass(frozen=True, eq=False)
class Fit:
    """A form with its best constants, its intrinsic variance, and the scores of the rows."""

    form: Form
    variance: float
    deviance: float
    scores: Array


def solve(information: Array, right: Array, damping: float = 1e-12) -> Array:
    """Solve normal equations, whatever the units of the constants, even if some are redundant."""
    scale = 1 / np.sqrt(np.where(information.diagonal() > 0, information.diagonal(), np.inf))
    scaled = information * scale * scale[:, None]
    scaled.flat[:: len(scale) + 1] += damping
    return np.asarray((np.linalg.solve(scaled, (right.T * scale).T).T * scale).T)


def fit_form(
    form: Form, table: FeatureTable, target: Target, variance: float, n_steps: int, enough: float
) -> tuple[Fit, int]:
    """Improve the constants until a step gains less deviance than `enough`.

    A term of zero amplitude is new, so the first step then moves only the linear constants.
    Also returns the number of steps taken. A fit that overflows has an infinite deviance.
    """
    evaluation, constants = Evaluation(form, table), form.constants
    scores = evaluation.scores(constants)
    deviance = float(target.weights @ target.deviances(scores, variance))
    is_new = any(term.amplitude == 0 for term in form.terms)
    curved = bool(form.terms or form.stretches)
    damping, taken = 1e-4 if curved else 1e-12, 0
    while taken < n_steps and math.isfinite(deviance):
        roots, residuals = target.working(scores, variance)
        jacobian = evaluation.jacobian(roots)
        moving = form.linear if is_new else slice(None)
        jacobian = jacobian[moving]
        information, gradient = jacobian @ jacobian.T, jacobian @ residuals
        before = deviance
        taken += 1
        for _ in range(6):
            moved = constants.copy()
            moved[moving] += solve(information, gradient, 1e-9 if is_new else damping)
            trial = evaluation.scores(moved)
            if target.weights @ target.deviances(trial, variance) <= deviance + 1e-9:
                constants, scores, damping = moved, trial, max(damping / 8, 1e-12)
                break
            damping, is_new = max(damping, 1e-5) * 12, False
        else:
            break
        variance = target.next_variance(scores, variance)
        deviance = float(target.weights @ target.deviances(scores, variance))
        if abs(before - deviance) < enough and not is_new:
            break
        is_new = False
    deviance = deviance if math.isfinite(deviance) else math.inf
    return Fit(form.with_constants(constants), variance, deviance, scores), taken
