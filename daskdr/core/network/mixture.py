"""A mixture of normal distributions for each row."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from daskdr.core.arrays import Array
from daskdr.core.jit import summing_kernel, summing_routine

_MODE_STEPS = 40
_REACH = 6.0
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
        spans = np.zeros((2, *self.means.shape), np.intp)
        spans[1] = y.shape[1]
        if len(y) == 1 and (np.diff(y) >= 0).all():
            # On a grid, each part changes over only some of the points.
            reach = _REACH * self.deviations
            spans = np.searchsorted(y[0], [self.means - reach, self.means + reach])
        parts = self.weights, self.means, self.deviations
        _add_cdf(*parts, np.array(y, order="C"), spans, probabilities)
        return np.minimum(probabilities, 1, out=probabilities)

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
        heights = np.column_stack([self._densities(at).sum(axis=1) for at in self.means.T])
        at: Array = self.means[np.arange(len(heights)), heights.argmax(axis=1)]
        for _ in range(_MODE_STEPS):
            pulls = self._densities(at) / self.deviations**2
            at = (pulls * self.means).sum(axis=1) / pulls.sum(axis=1)
        return at

    def _densities(self, at: Array) -> Array:
        squares = np.square((at[:, None] - self.means) / self.deviations)
        return np.asarray(self.weights / self.deviations * np.exp(-np.minimum(squares, 400) / 2))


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
def _add_cdf(
    weights: Array, means: Array, deviations: Array, y: Array, spans: Array, total: Array
) -> None:
    for row in range(len(means)):
        for part in range(means.shape[1]):
            weight, mean, scale = weights[row, part], means[row, part], 1 / deviations[row, part]
            start, stop = spans[0, row, part], spans[1, row, part]
            values, out = y[min(row, len(y) - 1), start:stop], total[row, start:stop]
            for i in range(len(out)):
                out[i] += weight * _normal((values[i] - mean) * scale)[0]
            above = total[row, stop:]
            for i in range(len(above)):
                above[i] += weight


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
