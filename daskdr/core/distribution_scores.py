"""How well each row's distribution agrees with what was recorded for it.

`limit` and `error` are those of the target, or None. A distribution is that of the real value, so
it is blurred by a row's error before it meets the record.
"""

from __future__ import annotations

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.link import Distribution, cell_densities, cell_edges

LEAST_PROBABILITY = 1e-6
"""No likelihood takes a smaller one, so that a single row cannot make a loss infinite."""

NOISE_NODES = np.linspace(-4.5, 4.5, 129)
"""The values of measurement noise, in deviations, over which a distribution is blurred."""

_NOISE_WEIGHTS = np.exp(-(NOISE_NODES**2) / 2) / np.exp(-(NOISE_NODES**2) / 2).sum()
_GRID_POINTS, _GRID_TAIL, _GRID_MARGIN = 301, 0.001, 0.1


def recorded_cdf(distribution: Distribution, y: Array, error: Array | None) -> Array:
    """(n,): the probability of a record up to `y`."""
    if error is None:
        return distribution.cdf(y[:, None])[:, 0]
    return np.asarray(distribution.cdf(y[:, None] + error[:, None] * NOISE_NODES) @ _NOISE_WEIGHTS)


def drawn_pit(below: Array, limit: Array | None) -> Array:
    """The probability integral transform, from `recorded_cdf`: uniform if the model is right.

    That of a limit is drawn evenly from the values that the limit allows.
    """
    if limit is None:
        return below
    uniform = np.random.default_rng(1).random(len(below))
    drawn = [below * uniform, 1 - (1 - below) * uniform]
    return np.asarray(np.select([limit < 0, limit > 0], drawn, below))


def distance_from_uniform(pit: Array, weight: Array | None) -> float:
    """The Kolmogorov-Smirnov statistic."""
    order = np.argsort(pit)
    shares = np.ones(len(pit)) / len(pit) if weight is None else weight[order] / weight.sum()
    excess = np.cumsum(shares) - pit[order]
    return float(max(excess.max(), (shares - excess).max()))


def spanning_grid(y: Array) -> Array:
    """A grid that depends on the true values alone, so that models can be compared on it."""
    low, high = np.quantile(y, [_GRID_TAIL, 1 - _GRID_TAIL])
    margin = _GRID_MARGIN * (high - low or abs(high) or 1)
    return np.linspace(low - margin, high + margin, _GRID_POINTS)


def cde_losses(distribution: Distribution, y: Array, grid: Array) -> Array:
    """(n,): ∫p² − 2 p(y) (Izbicki and Lee 2017), where p is constant in each cell of the grid."""
    densities, edges = cell_densities(distribution, grid), cell_edges(grid)
    cell = np.searchsorted(edges, y) - 1
    own = cell.clip(0, len(grid) - 1)
    at_truth = np.where(cell == own, densities[np.arange(len(y)), own], 0)
    return np.asarray(densities**2 @ np.diff(edges) - 2 * at_truth)


def likelihood_losses(
    distribution: Distribution, y: Array, limit: Array | None, error: Array | None, width: float
) -> Array:
    """(n,): minus the log of the mean density within `width` of y, or of a limit's probability."""
    # A narrower cell would show the nodes of the noise.
    widths = np.full(len(y), width) if error is None else np.maximum(width, error / 4)
    side = np.zeros(len(y)) if limit is None else limit
    reach = np.where(side == 0, widths / 2, 0)
    low, high = (recorded_cdf(distribution, y + sign * reach, error) for sign in (-1, 1))
    probability = np.select([side < 0, side > 0], [high, 1 - low], high - low)
    return np.asarray(
        np.log(np.where(side == 0, widths, 1) / np.maximum(probability, LEAST_PROBABILITY))
    )
