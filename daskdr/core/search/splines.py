"""Cubic splines of a standardised index, level far out, and the loops that evaluate them."""

from functools import cache

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.jit import summing_kernel

# t / sqrt(t² + _REACH²) maps the whole line to (-1, 1), where the knots are evenly spaced.
_REACH = 2.0
_CUBICS = np.array([[1, -3, 3, -1], [4, 0, -6, 3], [1, 3, 3, -3], [0, 0, 0, 1]]) / 6


@cache
def roughness(n_knots: int) -> Array:
    """The penalty on one curve's coefficients. It is definite, so a curve can vanish."""
    identity = np.eye(n_knots)
    first, second = np.diff(identity, 1, axis=0), np.diff(identity, 2, axis=0)
    step = 4 / (n_knots - 3)
    penalty: Array = second.T @ second / step**3 + 0.3 * first.T @ first / step
    return penalty + 0.01 * step * identity


@summing_kernel
def locate(positions: Array, n_knots: int, places: Array, rates: Array) -> None:
    """Each position's place among the knots, and how fast that changes. All arrays are flat."""
    half = (n_knots - 3) / 2
    for i in range(len(positions)):
        t = positions[i]
        shrink = 1 / np.sqrt(t * t + _REACH * _REACH)
        places[i] = (t * shrink + 1) * half
        rates[i] = half * _REACH * _REACH * shrink * shrink * shrink


def pieces(coefficients: Array) -> Array:
    """The cubic's coefficients for each curve and each interval between knots."""
    windows = np.arange(coefficients.shape[1] - 3)[:, None] + np.arange(4)
    return np.asarray(coefficients.take(windows, axis=1) @ _CUBICS)


@summing_kernel
def evaluate_curves(cubics: Array, values: Array, slopes: Array) -> None:
    """Turn places and rates into each curve's values and slopes, in place."""
    last = np.uint64(cubics.shape[1] - 1)
    for row in range(values.shape[0]):
        for curve in range(values.shape[1]):
            knot = min(np.uint64(np.int64(values[row, curve])), last)
            f = values[row, curve] - np.int64(knot)
            linear, square = cubics[curve, knot, 1], cubics[curve, knot, 2]
            cube = f * cubics[curve, knot, 3]
            values[row, curve] = cubics[curve, knot, 0] + f * (linear + f * (square + cube))
            slopes[row, curve] *= linear + f * (2 * square + 3 * cube)


@summing_kernel
def fill_basis(places: Array, scales: Array, n_knots: int, design: Array) -> None:
    """Write each curve's B-splines, times the row's scale, in the first columns of `design`."""
    last = np.uint64(n_knots - 4)
    for row in range(places.shape[0]):
        line = design[row]
        for column in range(places.shape[1] * n_knots):
            line[column] = 0.0
        sixth = scales[row] / 6
        for curve in range(places.shape[1]):
            knot = min(np.uint64(np.int64(places[row, curve])), last)
            f = places[row, curve] - np.int64(knot)
            g = 1 - f
            own = line[np.uint64(curve * n_knots) + knot :]
            own[0] = sixth * g * g * g
            own[1] = sixth * (4 + f * f * (3 * f - 6))
            own[2] = sixth * (4 + g * g * (3 * g - 6))
            own[3] = sixth * f * f * f


@summing_kernel
def fill_products(left: Array, right: Array, scales: Array, start: int, design: Array) -> None:
    """Write each row's outer product, times its scale, in the columns of `design` from `start`."""
    width = right.shape[1]
    for row in range(left.shape[0]):
        source = right[row]
        for column in range(left.shape[1]):
            factor = scales[row] * left[row, column]
            target = design[row, start + column * width :]
            for other in range(width):
                target[other] = factor * source[other]
