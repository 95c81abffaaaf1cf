"""The errors of predictions against real values, where some rows give only a limit.

Counting a respected limit as no error at all, or scoring the measured rows alone, would reward a
prediction for being as high as the detections are. So the residuals are fitted instead, by a
censored likelihood (Tobin 1958): normal, about a line in the prediction. Without limits, the mean
square and the mean of that fit are those of the residuals themselves.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from daskdr.core.arrays import Array
from daskdr.core.losses import CensoredLoss

# In deviations of the predictions. A wild one must not tilt the line.
_FURTHEST = 4.0
# A tenth of a row's worth of belief keeps the fit finite when hardly any row is measured.
_PRIOR_ROWS = 0.1


@dataclass(frozen=True)
class ResidualFit:
    """Prediction less truth, in units of `scale`, is ``(a + b u + noise) / precision``.

    u is the standardised prediction. The likelihood is concave in these `parameters`:
    (a, b, precision). `limit` is that of the target, so a real residual lies on its other side.
    """

    centre: float
    spread: float
    scale: float
    parameters: Array
    sensitivity: Array
    """(2, 3): how a row's gradient moves the mean square and the mean."""

    @staticmethod
    def of(prediction: Array, residual: Array, limit: Array, weight: Array | None) -> ResidualFit:
        """The fit to some rows, of which there must be at least one."""
        from scipy.optimize import minimize

        share = np.ones(len(limit)) / len(limit) if weight is None else weight / weight.sum()
        centre = float(share @ prediction)
        spread = float(share @ (prediction - centre) ** 2) ** 0.5 if np.ptp(prediction) else 1.0
        shown = (limit * residual <= 0) & (residual != 0)
        shown = shown if shown.any() else np.ones(len(limit), bool)
        scale = np.sqrt(np.average(residual[shown] ** 2, weights=share[shown])) or 1e-100
        start = ResidualFit(centre, spread, scale, np.array([0, 0, 1.0]), np.zeros((2, 3)))
        design, prior = start._design(prediction, residual), _PRIOR_ROWS / len(limit)
        measured = share @ (limit == 0) + prior

        def objective(free: Array) -> tuple[float, Array]:
            parameters = np.append(free[:2], np.exp(free[2]))
            deviances = CensoredLoss(-limit).deviances(design @ parameters, 0 * share, 1.0)
            value = (share @ deviances + prior * parameters @ parameters) / 2 - measured * free[2]
            gradient = prior * parameters - share @ _gradients(design, limit, parameters)[0]
            return value, gradient * [1, 1, parameters[2]] - [0, 0, prior]

        free = minimize(objective, np.zeros(3), jac=True, method="BFGS", options={"gtol": 1e-7}).x
        fit = replace(start, parameters=np.append(free[:2], precision := np.exp(free[2])))
        information = (design.T * share * _gradients(design, limit, fit.parameters)[1]) @ design
        information += np.diag([prior, prior, prior + measured / precision**2])
        line, mean = -design[:, :2], fit._means(design)
        slopes = [
            [*(2 * (share * mean) @ line), -2 * (share @ mean**2 + precision**-2)],
            [*(share @ line), -share @ mean],
        ]
        return replace(
            fit, sensitivity=np.linalg.solve(information, np.transpose(slopes)).T / precision
        )

    def losses(self, prediction: Array, residual: Array, limit: Array) -> list[Array]:
        """For each row, what stands for its squared residual and its residual in a mean.

        Each includes the row's influence on the fit. So their means over all rows improve on a fit
        to a sample, and their scatter gives standard errors that allow for what limits hide.
        """
        design = self._design(prediction, residual)
        mean = self._means(design)
        on_square, on_mean = self.sensitivity @ _gradients(design, limit, self.parameters)[0].T
        square = mean**2 + self.parameters[2] ** -2
        return [self.scale**2 * (square + on_square), self.scale * (mean + on_mean)]

    def drawn(self, prediction: Array, residual: Array, limit: Array) -> Array:
        """The residuals, with that of each limit drawn from the side on which the real one lies."""
        design = self._design(prediction, residual)
        uniform = 1 - np.random.default_rng(0).random(len(limit))
        noise = limit * ndtri_exp(np.log(uniform) + log_ndtr(limit * (design @ self.parameters)))
        real = self.scale * (self._means(design) + noise / self.parameters[2])
        return np.where(limit == 0, residual, real)

    def _design(self, prediction: Array, residual: Array) -> Array:
        """(n, 3): times the parameters, this is each row's recorded noise."""
        position = ((prediction - self.centre) / self.spread).clip(-_FURTHEST, _FURTHEST)
        return np.column_stack([-np.ones(len(position)), -position, residual / self.scale])

    def _means(self, design: Array) -> Array:
        return np.asarray(-design[:, :2] @ self.parameters[:2] / self.parameters[2])


def real_residuals(
    prediction: Array, residual: Array, limit: Array | None, weight: Array | None
) -> Array:
    """The residuals, with a draw for each limit, for statistics that need one for every row."""
    if limit is None or not limit.any():
        return residual
    return ResidualFit.of(prediction, residual, limit, weight).drawn(prediction, residual, limit)


def _gradients(design: Array, limit: Array, parameters: Array) -> tuple[Array, Array]:
    """Each row's gradient of the log likelihood, and its worth beside a measurement."""
    noise = design @ parameters
    mean, variance = CensoredLoss(-limit).real_residuals(noise, np.zeros(len(noise)), 1.0)
    gradients = -mean[:, None] * design
    gradients[:, 2] += (limit == 0) / parameters[2]
    return gradients, 1 - variance
