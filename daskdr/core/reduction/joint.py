"""Joint directions that are enough for each of several responses."""

from collections.abc import Sequence

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.reduction.spectrum import Spectrum, solve_factor
from daskdr.core.reduction.whitening import whiten

# The pooled directions have this much say, so they only add what no response shows alone.
_POOLED_WEIGHT = 0.01


def unexplained_shares(directions: Array, others: Array, covariance: Array) -> Array:
    """(m, others): the variance of each other index that the first 1, 2, … m indices leave."""
    basis = directions @ whiten(directions.T @ covariance @ directions).matrix
    return np.asarray(1 - np.cumsum((basis.T @ covariance @ others) ** 2, axis=0))


def precise_directions(
    pooled: Spectrum, alone: Sequence[Spectrum], covariance: Array, whitening: Array, shares: bool
) -> Array:
    """The principal axes of the responses' own directions, each weighted by its precision.

    That is λ/(1 − λ) if the eigenvalues are `shares` of variance, and else λ.
    """
    count = pooled.dimension()
    weighted = [pooled.directions[:, :count] * np.sqrt(_POOLED_WEIGHT * pooled.eigenvalues[:count])]
    for own in alone:
        sizes = own.eigenvalues[: own.n_real()]
        weights = sizes / np.maximum(1 - sizes, 1e-6) if shares else sizes
        weighted.append(own.directions[:, : len(sizes)] * np.sqrt(weights))
    factor = covariance @ np.hstack(weighted)
    return solve_factor(whitening, factor, factor.shape[1]).directions


def ordered_within(span: Array, pooled: Spectrum, covariance: Array) -> Array:
    """The solution of the pooled problem among the combinations of uncorrelated indices."""
    overlap = span.T @ covariance @ pooled.directions
    matrix = (overlap * pooled.eigenvalues[: overlap.shape[1]]) @ overlap.T
    return np.asarray(span @ np.linalg.eigh(matrix)[1][:, ::-1])
