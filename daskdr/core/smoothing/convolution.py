"""Gaussian local fits at all the nodes of a grid, by convolution."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from daskdr.core.arrays import Array
from daskdr.core.smoothing.grid import MOST_NODES, Grid
from daskdr.core.smoothing.kernels import Window
from daskdr.core.smoothing.points import Points
from daskdr.core.smoothing.solve import solve

_CUT = 6.0
# Sums are products with a band of this many columns, so that they run at the speed of BLAS.
# scipy.ndimage.correlate1d gives the same sums in two to six times as long.
_BAND = 16
# A strip of this many nodes stays in the cache from the first sum to the solution.
_STRIP_NODES = 2**13

# Beyond these, spreading the points over nodes could visibly change a fit.
_LEAST_MASS, _MOST_INFLUENCE, _MOST_SQUARED_OFFSET = 3.0, 0.5, 4.0


def fit_on_grid(grid: Grid, points: Points, window: Window) -> Array:
    """At each node: every response's fit, then the influence, then the mass.

    NaN where rows are too few or too one-sided for the convolution to be trusted.
    """
    steps = grid.step / window.bandwidth
    padded, margin = _with_margin(grid, points, window)
    if padded.size > 2 * MOST_NODES:
        return np.full((len(points.y) + 2, grid.size), np.nan)
    masses = _masses(padded, points)
    fields, done = np.empty((len(masses) + 1, grid.size // grid.shape[-1], grid.shape[-1])), 0
    for moments in _strips(masses.reshape(-1, *padded.shape), window.terms, steps, margin):
        n_rows = moments.shape[2]
        found = _solve_trusted(moments.reshape(*moments.shape[:2], -1), window, steps)
        found = found.reshape(len(fields), n_rows, -1)
        fields[:, done : done + n_rows] = found[:, :, : grid.shape[-1]]
        done += n_rows
    return fields.reshape(len(fields), -1)


def points_on_grid(grid: Grid, points: Points, window: Window) -> Points:
    """Nodes in and around the grid that stand for the points in any sum of smooth terms.

    Some have negative weights, and a y beyond the points' range.
    """
    padded, _ = _with_margin(grid, points, window)
    masses = _masses(padded, points)
    filled = np.flatnonzero(masses[0])
    weight, totals = masses[0, filled], masses[1:, filled]
    return Points.of_rows(padded.nodes(filled), (totals / weight).T, weight)


def _with_margin(grid: Grid, points: Points, window: Window) -> tuple[Grid, Array]:
    """The grid that holds every point within reach of this one, and the nodes added at each end."""
    # No margin is needed beyond the last point, which matters when the bandwidth is huge.
    last = grid.origin + grid.step * (np.array(grid.shape) - 1)
    beyond = np.maximum(grid.origin - points.x.min(axis=1), points.x.max(axis=1) - last)
    reach = _CUT * window.bandwidth / grid.step
    margin = np.minimum(reach, np.maximum(beyond / grid.step, 0) + 3).astype(int)
    shape = tuple(int(size) for size in grid.shape + 2 * margin)
    return Grid(grid.origin - margin * grid.step, grid.step, shape), margin


def _masses(grid: Grid, points: Points) -> Array:
    return grid.spread(np.vstack([points.weight, points.weight * points.y]), points.x.T)


def _strips(
    masses: Array, terms: list[tuple[int, ...]], steps: Array, margin: Array
) -> Iterator[Array]:
    """The moments that `solve` takes, for a few rows of inner nodes at a time.

    Rows are padded to a whole number of bands. A grid over one input is a single row.
    """
    planar, length = len(steps) == 2, masses.shape[-1]
    n_rows = masses.shape[1] - 2 * margin[0] if planar else 1
    width = -(-(length - 2 * margin[-1]) // _BAND) * _BAND
    radii = np.maximum(np.minimum(_CUT / steps, masses.shape[1:]).astype(int), margin)
    # For each of the masses and each power down the columns: the entries and their power across.
    entries: dict[tuple[int, int], list[tuple[int, int, int]]] = {}
    for row, first in enumerate([*terms, *[()] * (len(masses) - 1)]):
        for column, second in enumerate(terms[: row + 1]):
            across = (first + second).count(int(planar))
            source = max(row - len(terms) + 1, 0), len(first + second) - across
            entries.setdefault(source, []).append((row, column, across))
    height, spare = max(_STRIP_NODES // width, 1), radii[-1] - margin[-1]
    for start in range(0, n_rows, height):
        count = min(height, n_rows - start)
        moments = np.zeros((len(terms) + len(masses) - 1, len(terms), count, width))
        strip = np.zeros((count, width + 2 * radii[-1]))
        inner = strip[:, spare : spare + length]
        runs = sliding_window_view(strip, _BAND + 2 * radii[-1], axis=1)[:, ::_BAND]
        for (which, down), wanted in entries.items():
            if planar:
                top = start + margin[0] - radii[0]
                part = masses[which, max(top, 0) : top + count + 2 * radii[0]]
                taps = _band(steps[0], radii[0], down, count)[max(-top, 0) :][: len(part)]
                np.matmul(taps.T, part, out=inner)
            else:
                inner[0] = masses[which]
            for row, column, across in wanted:
                band = _band(steps[-1], radii[-1], across, _BAND)
                sums = moments[row, column].reshape(count, -1, _BAND)
                if planar:
                    np.matmul(runs.swapaxes(0, 1), band, out=sums.swapaxes(0, 1))
                else:
                    sums[0] = np.correlate(strip[0], band[: 1 - _BAND, 0].copy()).reshape(-1, _BAND)
        yield moments


@lru_cache(maxsize=32)
def _band(step: float, radius: int, power: int, n_columns: int) -> Array:
    """Each column holds the taps tᵖ k(t), one row lower than the column before."""
    places = np.arange(2 * radius + n_columns)[:, None] - np.arange(n_columns) - radius
    offsets = np.arange(-radius, radius + 1) * step
    taps = offsets**power * np.exp(-(offsets**2) / 2)
    return np.where(np.abs(places) <= radius, taps.take(places + radius, mode="clip"), 0.0)


def _solve_trusted(moments: Array, window: Window, steps: Array) -> Array:
    mass = moments[0, 0].copy()
    trusted = mass >= _LEAST_MASS
    for term in range(1, min(moments.shape[1], len(steps) + 1)):
        trusted &= moments[term, term] <= _MOST_SQUARED_OFFSET * mass
    # The guard would change no fit that is trusted.
    solution = solve(moments, replace(window, guard=False))
    fields = np.vstack([solution.value(), solution.influence(), mass])
    trusted &= (solution.degree == window.degree) & (fields[-2] <= _MOST_INFLUENCE)
    for term, axes in enumerate(window.terms[1:], 1):
        least_spread = np.minimum(steps, 0.3)[list(axes)].prod()
        trusted &= solution.factor[term, term] ** 2 >= mass * least_spread**2
    np.copyto(fields, np.nan, where=~trusted)
    return fields
