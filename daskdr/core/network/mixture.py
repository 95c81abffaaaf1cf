"""A mixture of normal distributions for each row."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from daskdr.core.arrays import Array
from daskdr.core.jit import summing_kernel, summing_routine

_MODE_STEPS = 40
_REACH = 6.0
_RUN = 32
_MOST_ROOT_STEPS = 60


@dataclass(frozen=True)
class Mixture:
    """The `weights`, `means` and `deviations` of the parts: contiguous float64 (rows, parts)."""

    weights: Array
    means: Array
    deviations: Array

    def cdf(self, y: Array) -> Array:
        """(rows, m), to within 2e-7, for y of that shape or (1, m)."""
        probabilities = np.zeros((len(self.means), y.shape[1]))
        _add_cdf(self.weights, self.means, self.deviations, np.array(y, order="C"), probabilities)
        return probabilities

    def quantiles(self, levels: Array) -> Array:
        """(rows, levels)"""
        order, found = np.argsort(levels), np.empty((len(self.means), len(levels)))
        rising = levels[order]
        _invert(self.weights, self.means, self.deviations, rising, ndtri(rising), found)
        return np.asarray(np.maximum.accumulate(found, axis=1)[:, np.argsort(order)])

    def variances(self) -> Array:
        """(rows,)"""
        offsets = self.means - (self.weights * self.means).sum(axis=1, keepdims=True)
        return np.asarray((self.weights * (offsets**2 + self.deviations**2)).sum(axis=1))

    def mode(self) -> Array:
        """(rows,): the top of the peak whose part's mean has the greatest density."""
        found = np.empty(len(self.means))
        _climb(self.weights, self.means, self.deviations, found)
        return found


@summing_routine
def _normal(z: float) -> tuple[float, float]:
    """The normal distribution function and its slope (Abramowitz & Stegun 1964, 26.2.19).

    It needs no exponential, so loops over it vectorise.
    """
    a = min(abs(z), 40.0)
    d1, d2, d3 = 0.0498673470, 0.0211410061, 0.0032776263
    d4, d5, d6 = 0.0000380036, 0.0000488906, 0.0000053830
    base = 1 / (1 + a * (d1 + a * (d2 + a * (d3 + a * (d4 + a * (d5 + a * d6))))))
    rise = d1 + a * (2 * d2 + a * (3 * d3 + a * (4 * d4 + a * (5 * d5 + a * 6 * d6))))
    fourth = (base * base) * (base * base)
    tail = 0.5 * (fourth * fourth) * (fourth * fourth)
    return (1 - tail if z > 0 else tail), 16 * tail * base * rise


@summing_kernel
def _add_cdf(weights: Array, means: Array, deviations: Array, y: Array, total: Array) -> None:
    """On a grid each part changes over only a few runs of points, and is 0 or 1 in the others."""
    for row in range(len(means)):
        for start in range(0, y.shape[1], _RUN):
            values = y[min(row, len(y) - 1), start : start + _RUN]
            out = total[row, start : start + _RUN]
            low, high, below = np.inf, -np.inf, 0.0
            for i in range(len(out)):
                low, high = min(low, values[i]), max(high, values[i])
            for part in range(means.shape[1]):
                weight, mean = weights[row, part], means[row, part]
                if low > mean + _REACH * deviations[row, part]:
                    below += weight
                elif high >= mean - _REACH * deviations[row, part]:
                    scale = 1 / deviations[row, part]
                    for i in range(len(out)):
                        out[i] += weight * _normal((values[i] - mean) * scale)[0]
            for i in range(len(out)):
                out[i] = min(out[i] + below, 1.0)


@summing_kernel
def _climb(weights: Array, means: Array, deviations: Array, found: Array) -> None:
    """From the best of the parts' means, go to their average, weighted by their pull there."""
    for row in range(len(means)):
        weight, mean, deviation = weights[row], means[row], deviations[row]
        at, best = mean[0], 0.0
        for start in mean:
            density = 0.0
            for part in range(len(mean)):
                scale = 1 / deviation[part]
                density += weight[part] * scale * _normal((start - mean[part]) * scale)[1]
            if density > best:
                at, best = start, density
        for _ in range(_MODE_STEPS):
            pull, moment = 0.0, 0.0
            for part in range(len(mean)):
                scale = 1 / deviation[part]
                own = weight[part] * scale**3 * _normal((at - mean[part]) * scale)[1]
                pull, moment = pull + own, moment + own * mean[part]
            at = moment / pull
        found[row] = at


@summing_kernel
def _invert(
    weights: Array, means: Array, deviations: Array, levels: Array, scores: Array, found: Array
) -> None:
    """Newton's method, with bisection where it would leave the range of the parts' quantiles."""
    for row in range(len(means)):
        weight, mean, deviation = weights[row], means[row], deviations[row]
        for k in range(len(levels)):
            low, high, at = np.inf, -np.inf, 0.0
            for part in range(len(mean)):
                own = mean[part] + scores[k] * deviation[part]
                low, high, at = min(low, own), max(high, own), at + weight[part] * own
            for _ in range(_MOST_ROOT_STEPS):
                excess, density = -levels[k], 1e-300
                for part in range(len(mean)):
                    scale = 1 / deviation[part]
                    below, slope = _normal((at - mean[part]) * scale)
                    excess += weight[part] * below
                    density += weight[part] * slope * scale
                if abs(excess) < 1e-7 * levels[k] * (1 - levels[k]) or high <= low:
                    break
                low, high = (low, at) if excess > 0 else (at, high)
                at -= excess / density
                if not low < at < high:
                    at = (low + high) / 2
            found[row, k] = at
