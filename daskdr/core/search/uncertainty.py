"""How far the directions would move on other rows from the same population."""

from collections.abc import Callable

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.losses import SquaredLoss
from daskdr.core.search.problem import IndexFit, Problem
from daskdr.core.search.residuals import N_PARTS, parts_of
from daskdr.core.search.step import Step, grams, linearise

# Equations of more unknowns are summed in single precision, which halves their time.
_MOST_PRECISE = 120


def equations_by_part(
    of_part: Callable[[Array], tuple[Problem, Array]], fit: IndexFit, keys: Array, move: bool
) -> tuple[Array, Array, Array]:
    """The deviance, the `grams`, and each part's share of their last column. They all add up.

    `of_part` gives the problem and the scores of some rows.
    """
    deviance, total, pulls = np.zeros(()), np.zeros(()), {}
    precise = fit.link.coefficients.shape[1] + fit.directions.size <= _MOST_PRECISE
    for part, rows in parts_of(keys):
        problem, scores = of_part(rows)
        own = np.array(list(grams(problem, fit, scores, move, precise)))
        deviance, total = deviance + problem.deviance(scores, fit), total + own
        pulls[part] = own[:, :-1, -1].copy()
    by_part = np.zeros((N_PARTS, len(total), len(total[0]) - 1))
    by_part[list(pulls)] = list(pulls.values())
    return deviance, total, by_part


def direction_moves(
    fit: IndexFit, step: Step, pulls: Array, n_units: float, inflation: float = 1.0
) -> Array:
    """What each part of the rows adds to the directions, as parts x columns x indices.

    The sum of their squares is the sandwich estimate of variance, from `n_units` independent rows
    or groups.
    """
    size, pulls = fit.link.coefficients.shape[1], pulls[pulls.any(axis=(1, 2))]
    pulls = pulls[..., size:].sum(axis=1) - np.einsum(
        "pos,osg->pg", pulls[..., :size], step.couplings
    )
    inflation *= n_units / max(n_units - step.freedom, n_units / 3)
    total = pulls.sum(axis=0)
    # Directions that stop short of the best fit, or were never refined, are that much less sure.
    pulls = np.vstack([(pulls - total / max(len(pulls), 1)) * np.sqrt(inflation), total])
    moves = (pulls @ step.covariance(fit))[:, : fit.directions.size]
    return np.asarray(moves.reshape(len(pulls), fit.n_indices, -1).transpose(0, 2, 1))


def sampled_moves(problem: Problem, fit: IndexFit, keys: Array) -> Array:
    """The `direction_moves` of rows at hand. Rows with equal `keys` count as one observation."""
    scores, groups = fit.scores(problem.x), np.unique(keys, return_inverse=True)[1]
    _, equations, pulls = equations_by_part(
        lambda rows: (problem.take(rows), scores[rows]), fit, groups, move=True
    )
    inflation = 1.0
    if isinstance(problem.loss, SquaredLoss):
        # A capped residual adds to the steps' curvature, but not to that of the loss itself.
        excess = np.abs(problem.targets - scores) / (problem.loss.outlier * np.sqrt(fit.noise))
        inflation = (np.mean(1 / np.maximum(excess, 1)) / max(np.mean(excess < 1), 0.1)) ** 2
    step = linearise(problem, fit, equations, move=True)[1]
    return direction_moves(
        fit, step, pulls, min(problem.weights.sum(), groups.max() + 1), inflation
    )
