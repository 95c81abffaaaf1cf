"""What a network's outputs mean, and the gradient of the loss at them.

For a number they are the log weights, the means and the log deviations of a mixture of normal
distributions. For classes they are log probabilities, up to a constant.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_ndtr

from daskdr.core.arrays import Array
from daskdr.core.losses import CensoredLoss

_LOG_DEVIATIONS = (-7.0, 3.0)
_HALF_LOG_TAU = float(np.log(2 * np.pi) / 2)
# The likelihood heeds the rows of least noise most. This much squared error keeps the mean good
# in the others.
SQUARED_ERROR = 0.7
# No row pulls harder than this many average rows, or widens a part as if it were farther out.
_STRONGEST_PULL, _FARTHEST = 5.0, 5.0
# Draws the outputs of unused parts back, before they drift far enough to upset the mean.
_RESTRAINT = 1e-3
_LEAST_LOG_LIKELIHOOD = -16.0


@dataclass(frozen=True)
class Targets:
    """Standardised values, or the numbers of `n_classes` classes; their limits and errors."""

    y: Array
    n_classes: int = 0
    limit: Array | None = None
    errors: Array | None = None

    def take(self, rows: Array | slice) -> Targets:
        """Some of the rows."""
        limit, errors = (None if each is None else each[rows] for each in (self.limit, self.errors))
        return replace(self, y=self.y[rows], limit=limit, errors=errors)

    def single(self) -> Targets:
        """In single precision, as a network's outputs are."""
        errors = None if self.errors is None else self.errors.astype(np.float32)
        return replace(self, y=self.y.astype(np.float32), errors=errors)


def probabilities(logits: Array) -> Array:
    """The softmax along the units."""
    shares: Array = np.exp(np.maximum(logits - logits.max(axis=-2, keepdims=True), -60))
    shares /= shares.sum(axis=-2, keepdims=True)
    return shares


def mixture_parts(outputs: Array) -> tuple[Array, Array, Array]:
    """The weights, means and log deviations, each (members, parts, rows)."""
    count = outputs.shape[-2] // 3
    logs = np.clip(outputs[..., 2 * count :, :], *_LOG_DEVIATIONS)
    return probabilities(outputs[..., :count, :]), outputs[..., count : 2 * count, :], logs


def member_means(outputs: Array, n_classes: int) -> Array:
    """(members, 1, rows): the mean. For classes, (members, classes, rows): the probabilities."""
    if n_classes:
        return probabilities(outputs)
    weights, means, _ = mixture_parts(outputs)
    return np.asarray((weights * means).sum(axis=-2, keepdims=True))


def log_likelihoods(outputs: Array, targets: Targets) -> Array:
    """(members, rows)"""
    if targets.n_classes:
        return np.log(
            probabilities(outputs)[:, targets.y.astype(np.intp), np.arange(len(targets.y))]
        )
    parts = _Parts(outputs, targets)
    return np.asarray(parts.log_total[:, 0] - _HALF_LOG_TAU * parts.measured)


def loss_gradient(outputs: Array, targets: Targets) -> Array:
    """The gradient of each row's loss. The targets are (rows,), or (members, 1, rows)."""
    if targets.n_classes:
        chosen = np.arange(targets.n_classes)[:, None] == targets.y
        return np.asarray(probabilities(outputs) - chosen + 0.1 * _RESTRAINT * outputs)
    parts = _Parts(outputs, targets)
    weights, shares = parts.weights, parts.shares
    mean = (weights * parts.means).sum(axis=1, keepdims=True)
    # For a limit, this is the real value that the mixture expects.
    misses = mean - (shares * (parts.means + parts.z * parts.deviations)).sum(axis=1, keepdims=True)
    variances = np.square(misses).mean(axis=2, keepdims=True) + np.float32(1e-8)
    if targets.errors is not None:
        squares = np.square(targets.errors)
        variances = squares + np.maximum(
            variances - squares.mean(axis=-1, keepdims=True), variances / 10
        )
    pull = SQUARED_ERROR * weights * misses / variances
    widening = shares * (1 - np.minimum(parts.z_squared, _FARTHEST**2)) * parts.intrinsic
    gradient = np.concatenate(
        [
            weights - shares + pull * (parts.means - mean),
            pull - shares * parts.z / parts.deviations,
            widening,
        ],
        axis=1,
    )
    sizes = np.sqrt(np.square(gradient).sum(axis=1, keepdims=True)) + np.float32(1e-9)
    gradient *= np.minimum(1, _STRONGEST_PULL * sizes.mean(axis=2, keepdims=True) / sizes)
    logs = slice(-weights.shape[1], None)
    gradient[:, logs] += outputs[:, logs] - parts.logs
    gradient += _RESTRAINT * outputs
    return gradient


def ensemble_surprises(outputs: Array, targets: Targets) -> tuple[Array, Array]:
    """Minus the log likelihood of each row under all the members together, and its gradient.

    It levels off for a row that they all but rule out, so that no such row can decide a step.
    """
    if targets.n_classes:
        chances = probabilities(outputs)
        own = chances[:, targets.y.astype(np.intp), np.arange(len(targets.y))][:, None]
        logs, gradient = np.log(own), chances - (np.arange(targets.n_classes)[:, None] == targets.y)
    else:
        parts = _Parts(outputs, targets)
        logs, shares = parts.log_total, parts.shares
        is_free = outputs[:, -shares.shape[1] :] == parts.logs
        widening = shares * (1 - parts.z_squared) * parts.intrinsic * is_free
        moving = -shares * parts.z / parts.deviations
        gradient = np.concatenate([parts.weights - shares, moving, widening], axis=1)
    likelihoods = np.exp(logs.clip(2 * _LEAST_LOG_LIKELIHOOD)) / len(outputs)
    total = likelihoods.sum(axis=0) + np.exp(np.float32(_LEAST_LOG_LIKELIHOOD))
    return -np.log(total[0], dtype=float), np.asarray(gradient * (likelihoods / total), np.float32)


def ensemble_means(outputs: Array) -> tuple[Array, Array]:
    """The mean of a number under all the members together, and its gradient."""
    weights, means, _ = mixture_parts(outputs)
    own = (weights * means).sum(axis=1, keepdims=True)
    gradient = np.concatenate([weights * (means - own), weights, 0 * weights], axis=1)
    return own.mean(axis=(0, 1), dtype=float), gradient / len(outputs)


class _Parts:
    """How each part of a mixture accounts for each target.

    `shares` are the parts' posterior weights. `z` and `z_squared` are the standardised residual
    and its square, or for a limit their expectations. Errors add to the parts' own deviations.
    """

    def __init__(self, outputs: Array, targets: Targets) -> None:
        self.weights, self.means, self.logs = mixture_parts(outputs)
        self.deviations: Array = np.exp(self.logs)
        self.intrinsic: Array | float = 1.0
        self.measured: Array | bool = True
        logs = self.logs
        if targets.errors is not None:
            total = np.hypot(self.deviations, targets.errors)
            self.intrinsic, self.deviations = np.square(self.deviations / total), total
            logs = np.log(total)
        self.z: Array = (targets.y - self.means) / self.deviations
        self.z_squared: Array = np.square(self.z)
        fits = -0.5 * self.z_squared - logs
        if targets.limit is not None:
            self.measured, z = targets.limit == 0, self.z.astype(float)
            fits = np.where(self.measured, fits, log_ndtr(-targets.limit * z)).astype(np.float32)
            mean, variance = CensoredLoss(targets.limit).real_residuals(z, np.zeros(1), 1.0)
            self.z, self.z_squared = np.array([mean, mean**2 + variance], np.float32)
        best = fits.max(axis=1, keepdims=True)
        self.shares: Array = self.weights * np.exp(np.maximum(fits - best, -20))
        total = self.shares.sum(axis=1, keepdims=True)
        self.shares /= total
        self.log_total: Array = best + np.log(total)
