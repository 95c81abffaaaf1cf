"""How far the directions would move on other rows from the same population."""

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.losses import SquaredLoss
from daskdr.core.search.problem import IndexFit, Problem
from daskdr.core.search.step import grams, linearise

_PARTS = 64


def direction_moves(problem: Problem, fit: IndexFit, keys: Array) -> Array:
    """What each part of the rows adds to the directions, as parts x columns x indices.

    The sum of their squares is the sandwich estimate of variance. Rows with equal `keys` are in
    one part, so they count as one observation.
    """
    scores = fit.scores(problem.x)
    step = linearise(problem, fit, scores, move=True)[1]
    covariance, size = step.covariance(fit), fit.link.coefficients.shape[1]
    groups = np.unique(keys, return_inverse=True)[1]
    parts = groups % _PARTS
    pulls = np.zeros((parts.max() + 1, len(covariance)))
    for part, pull in enumerate(pulls):
        rows = np.flatnonzero(parts == part)
        own = grams(problem.take(rows), fit, scores[rows], move=True)
        for gram, coupling in zip(own, step.couplings, strict=True):
            pull += gram[size:-1, -1] - gram[:size, -1] @ coupling
    n_units = min(problem.weights.sum(), groups.max() + 1)
    inflation = n_units / max(n_units - step.freedom, n_units / 3)
    if isinstance(problem.loss, SquaredLoss):
        # A capped residual adds to the steps' curvature, but not to that of the loss itself.
        excess = np.abs(problem.targets - scores) / (problem.loss.outlier * np.sqrt(fit.noise))
        inflation *= (np.mean(1 / np.maximum(excess, 1)) / max(np.mean(excess < 1), 0.1)) ** 2
    # Directions that stop short of the best fit, or were never refined, are that much less sure.
    pulls = np.vstack([(pulls - pulls.mean(axis=0)) * np.sqrt(inflation), pulls.sum(axis=0)])
    moves = (pulls @ covariance)[:, : fit.directions.size]
    return np.asarray(moves.reshape(len(pulls), fit.n_indices, -1).transpose(0, 2, 1))
