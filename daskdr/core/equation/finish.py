"""The last fit of a form: Newton steps on sums that merge over blocks, and sandwich errors."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.equation.features import FeatureTable
from daskdr.core.equation.fitting import LEAST_VARIANCE, Target, solve
from daskdr.core.equation.forms import Evaluation, Form
from daskdr.core.storable import storable

_CHUNK_ROWS = 8192
# Groups are pooled at random into this many, which keeps the errors unbiased and the memory flat.
_N_POOLS = 1024
# The step along a predictor, in units of its error, from which derivatives are taken.
_NUDGE = 1e-3


class FinishRows(NamedTuple):
    """Rows for the last fit. `x_errors` has standard errors by column; `keys` are of groups."""

    x: Array
    target: Target
    keys: Array | None = None
    x_errors: Mapping[int, Array] = {}

    def take(self, rows: Array | slice) -> FinishRows:
        """Some of the rows."""
        keys = None if self.keys is None else self.keys[rows]
        errors = {column: each[rows] for column, each in self.x_errors.items()}
        return FinishRows(self.x[rows], self.target.take(rows), keys, errors)


@storable
@dataclass(frozen=True)
class NewtonSums:
    """Sums over rows, for the constants followed by the intrinsic variance.

    `totals` holds the number of rows, Σw, Σw² and the deviance. `spread` holds the sums of products
    of the rows' gradients or, with groups, each pool's gradient. `design` is Σ w J Jᵀ, kept only
    where predictors have errors. `low` and `high` bound the form's columns and then the target.
    """

    totals: Array
    gradient: Array
    information: Array
    spread: Array
    design: Array
    low: Array
    high: Array


def merge_sums(parts: Sequence[NewtonSums]) -> NewtonSums:
    """The sums over all the rows behind `parts`."""
    merges: dict[str, Any] = {"low": np.min, "high": np.max}
    return NewtonSums(
        **{
            name: merges.get(name, np.sum)([vars(part)[name] for part in parts], axis=0)
            for name in vars(parts[0])
        }
    )


@dataclass(frozen=True, eq=False)
class Point:
    """Where the sums are taken. `inverse_design` is that of the mean J Jᵀ in the last pass."""

    form: Form
    log_target: bool
    variance: float
    inverse_design: Array | None = None

    def sums(self, rows: FinishRows) -> NewtonSums:
        """The sums over those rows in which the form is defined, in chunks that stay in cache."""
        starts = range(0, max(len(rows.x), 1), _CHUNK_ROWS)
        with np.errstate(all="ignore"):
            return merge_sums([self._sums(rows.take(slice(i, i + _CHUNK_ROWS))) for i in starts])

    def _sums(self, rows: FinishRows) -> NewtonSums:
        own = np.array([*(rows.x[:, j] for j in self.form.columns), rows.target.y])
        if not (complete := ~np.isnan(own).any(axis=0)).all():
            rows, own = rows.take(complete), own[:, complete]
        if self.log_target:
            rows = rows._replace(target=rows.target.in_logarithms())
        evaluation = Evaluation(self.form, FeatureTable(rows.x))
        scores = evaluation.scores(self.form.constants)
        jacobian = evaluation.jacobian()
        if not (defined := np.isfinite(scores + rows.target.y)).all():
            rows, scores, jacobian = rows.take(defined), scores[defined], jacobian[:, defined]
        target, k = rows.target, len(jacobian)
        gradients, information = np.zeros((k + 1, len(scores))), np.zeros((k + 1, k + 1))
        design = np.zeros((k, k))
        if target.logistic:
            roots, residuals = target.working(scores, 1.0)
            means = 1 / (1 + np.exp(-scores))
            gradients[:k] = jacobian * (roots * residuals)
            information[:k, :k] = (jacobian * (target.weights * means * (1 - means))) @ jacobian.T
        else:
            self._add_normal(rows, scores, jacobian, gradients, information)
            if rows.x_errors:
                design = (jacobian * target.weights) @ jacobian.T
        if rows.keys is None:
            spread = gradients @ gradients.T
        else:
            pools = (rows.keys % np.uint64(_N_POOLS)).astype(np.intp)
            spread = np.array([np.bincount(pools, each, _N_POOLS) for each in gradients], float)
        weights = target.weights
        deviance = weights @ target.deviances(scores, self.variance)
        return NewtonSums(
            np.array([len(scores), weights.sum(), weights @ weights, deviance]),
            gradients.sum(axis=1),
            information,
            spread,
            design,
            own.min(axis=1, initial=np.inf),
            own.max(axis=1, initial=-np.inf),
        )

    def _add_normal(
        self, rows: FinishRows, scores: Array, jacobian: Array, gradients: Array, information: Array
    ) -> None:
        """Fill in the derivatives of a normal likelihood, with limits and errors."""
        target = rows.target
        noise: Any = target.noise(self.variance)
        nudges = [self._nudged(rows, scores, jacobian, column) for column in rows.x_errors]
        noise = noise + sum(of_score**2 for of_score, _ in nudges)
        # How each derivative varies with the part of the score that is a predictor's error.
        coupling = sum(of_score * of_jacobian for of_score, of_jacobian in nudges)
        shift: Any = 0.0
        told: Any = 0.0
        if nudges and target.limit is not None and self.inverse_design is not None:
            # A recorded predictor tells something of its own error, which matters beyond a limit.
            leverage = self.inverse_design @ coupling
            shift = -(leverage * jacobian).sum(axis=0)
            told = np.minimum((leverage * coupling).sum(axis=0), 0.9 * noise)
        residuals, squares, known = target.residual_moments(scores + shift, noise - told)
        residuals, squares = residuals + shift, squares + shift * (2 * residuals + shift)

        precision = target.weights / noise
        np.multiply(jacobian, precision * residuals, out=gradients[:-1])
        gradients[-1] = precision * (squares - noise) / (2 * noise)
        weighted = jacobian * np.sqrt(precision * known)
        information[:-1, :-1] = weighted @ weighted.T
        information[-1, -1] = np.sum(precision * known**2 / (2 * noise))
        if nudges:
            # The corrected score of Nakamura (1990), which is exact for a plane.
            gradients[:-1] += coupling * precision
            for _, of_jacobian in nudges:
                information[:-1, :-1] -= (of_jacobian * (precision * known)) @ of_jacobian.T
        elif target.limit is not None:
            recorded = target.y - scores
            cross = jacobian @ (precision * (residuals + known * recorded) / (2 * noise))
            bend = recorded * (known * recorded + 3 * residuals) / noise - 2 * (target.limit == 0)
            own = np.sum(precision * bend / (4 * noise))
            # Far from the best fit, the exact second derivatives may not point uphill.
            if own > 1.01 * cross @ solve(information[:-1, :-1], cross):
                information[-1] = information[:, -1] = np.append(cross, own)

    def _nudged(
        self, rows: FinishRows, scores: Array, jacobian: Array, column: int
    ) -> tuple[Array, Array]:
        """The change in the scores and in their derivatives for one standard error of a column."""
        x = rows.x.astype(float)
        x[:, column] += _NUDGE * rows.x_errors[column]
        evaluation = Evaluation(self.form, FeatureTable(x))
        of_scores = evaluation.scores(self.form.constants) - scores
        return of_scores / _NUDGE, (evaluation.jacobian() - jacobian) / _NUDGE


class Finished(NamedTuple):
    """A form's final constants with their covariance, and the rows that they came from."""

    form: Form
    covariance: Array
    scatter: float
    scatter_error: float
    n_rows: int
    low: Array
    high: Array


@dataclass
class Refinement:
    """The passes of one form: take the sums at `point`, and `advance` until `done`.

    With `corrected` scores there is no deviance to check a step by.
    """

    point: Point
    grouped: bool
    corrected: bool
    done: bool = False
    _damping: float = 1e-12
    _accepted: tuple[Point, NewtonSums] = field(init=False)
    _n_passes: int = 0

    @property
    def sums(self) -> NewtonSums:
        """Those of the best point so far."""
        return self._accepted[1]

    @property
    def is_determined(self) -> bool:
        """Whether predictors vary more than their errors explain."""
        information = self.sums.information[:-1, :-1]
        scale = np.sqrt(np.abs(information.diagonal())) + 1e-300
        return (
            not self.corrected
            or np.linalg.eigvalsh(information / scale / scale[:, None])[0] > -1e-6
        )

    def advance(self, sums: NewtonSums, is_last: bool = False) -> None:
        """Take a step, or a shorter one if the last made the fit worse."""
        self._n_passes += 1
        if self._n_passes == 1 or self.corrected or sums.totals[3] <= self.sums.totals[3] + 1e-9:
            self._accepted, self._damping = (self.point, sums), max(self._damping / 100, 1e-12)
        else:
            self._damping = max(self._damping, 1e-5) * 30
        point, sums = self._accepted
        n_rows, weight, squared_weight, _ = sums.totals
        if not n_rows or not np.isfinite(sums.information).all():
            self.done = True
            return
        step = solve(sums.information, sums.gradient, self._damping)
        gain = abs(step @ sums.gradient) * weight / squared_weight
        form, k = point.form, point.form.n_constants
        curved = bool(form.terms or form.stretches)
        # Near the best fit the likelihood is quadratic, so the last step needs no check.
        self.done = is_last or gain < max(0.01 if curved else 1e-6, 1e-5 * n_rows * (n_rows > 1e5))
        if curved and self.done and gain > max(1.0, 1e-4 * n_rows):
            self.point = point
            return
        if curved and step[-1] > point.variance:
            # The gain from a far larger variance would hide a step that ruins the constants.
            step[:-1] = 0
        span = 1.0 if point.log_target else sums.high[-1] - sums.low[-1]
        least = max(point.variance / 30, LEAST_VARIANCE * span**2 / 100, 1e-300)
        self.point = replace(
            point,
            form=form.with_constants(form.constants + step[:-1]),
            variance=max(point.variance + step[-1], least),
            inverse_design=solve(sums.design / weight, np.eye(k)) if self.corrected else None,
        )

    def finished(self) -> Finished:
        """The result, with errors that hold whatever the weights, groups and noise."""
        sums, form = self.sums, self.point.form
        n_rows, weight, squared_weight, _ = sums.totals
        n_effective = weight**2 / squared_weight
        # Residuals fall short of the noise, the more so in the rows that count most.
        inflation = n_effective / max(n_effective - form.n_constants, 1)
        spread = sums.spread * inflation**2
        if self.grouped:
            n_pools = int(sums.spread.any(axis=0).sum())
            of_pools = (n_pools / (n_pools - 1)) ** 2 if n_pools > 1 else math.nan
            spread = sums.spread @ sums.spread.T * inflation * of_pools
        inverse = solve(sums.information, np.eye(len(spread)))
        if not sums.information[-1, -1]:
            # Classes that separate leave no residuals, but their constants are not known exactly.
            expected = form.n_constants * squared_weight / weight
            spread = spread * max(1.0, expected / (np.vdot(inverse, spread) + 1e-300))
        covariance = inverse @ spread @ inverse.T
        variance, deviation = self.point.variance * inflation, math.sqrt(abs(covariance[-1, -1]))
        # This is the usual error of a root, but stays finite where the scatter is zero.
        error = math.sqrt(variance + deviation / 2) - math.sqrt(max(variance - deviation / 2, 0))
        scatter = math.sqrt(variance)
        return Finished(
            form, covariance[:-1, :-1], scatter, error, int(n_rows), sums.low, sums.high
        )
