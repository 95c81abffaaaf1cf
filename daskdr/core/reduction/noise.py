"""The noise of an eigenvalue, as measured between parts of the rows.

The bounds for normal columns fail for skewed or heavy-tailed ones, where a few extreme rows make a
direction stand out. Such rows also set the parts apart, which a real dependence does not.
"""

from collections.abc import Sequence

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.moments import Moments

NOISE_GROUPS = 16
_CHANCE = 1e-3


def departures(parts: Moments, whole: Moments) -> Array:
    """(parts, p, p): what each non-empty part adds to the covariance, beyond its share of it."""
    parts = parts[parts.weight > 0]
    apart = parts.offsets_from(whole)
    squares = parts.covariance + apart[:, :, None] * apart[:, None, :]
    return np.asarray((squares - whole.covariance) * (parts.weight / whole.weight)[:, None, None])


def scatter(added: Array) -> Array:
    """(m,): the total variance in each row of a matrix, from its (parts, m, r) departures."""
    return np.asarray((added**2).sum(axis=(0, 2)) * len(added) / max(len(added) - 1, 1))


def slices_scatter(
    slices: Sequence[Moments], directions: Array, whitening: Array
) -> tuple[Array, int]:
    """SAVE's noise along each direction, from each slice's parts, and its degrees of freedom."""
    slices = [parts for parts in slices if parts.weight.any()]
    weights = np.array([parts.weight.sum() for parts in slices])
    noise, freedom = np.zeros(directions.shape[1]), 0
    for share, parts in zip(weights / weights.sum(), slices, strict=True):
        added = directions.T @ departures(parts, parts.pool()) @ whitening
        noise += share * (1 - share) * scatter(added)
        freedom += len(added) - 1
    return noise, freedom


def excess_noise(measured: Array, typical: float, n_terms: float, freedom: float) -> Array:
    """A bound on the noise beyond what is `typical` of normal columns.

    At worst that excess lies in one entry of each of `n_terms` matrices, and so follows an F law.
    """
    from scipy.special import fdtri

    factor = fdtri(max(n_terms, 1), max(freedom, 1), 1 - _CHANCE)
    return np.asarray(factor * np.maximum(measured - typical, 0))
