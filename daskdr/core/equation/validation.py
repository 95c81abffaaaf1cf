"""Cross-validated errors of forms, ties among them, and how often resamples choose each column."""

from __future__ import annotations

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.equation.features import FeatureTable
from daskdr.core.equation.fitting import Fit, Target, solve
from daskdr.core.equation.forms import Evaluation

N_FOLDS = 10
N_RESAMPLES = 200
# This share of the squared error is not worth a longer equation, however many rows show it.
_NEGLIGIBLE = 0.004
# A simpler form may lose one standard error, up to this share.
_MOST_TIE = 0.02


def held_out_scores(fit: Fit, table: FeatureTable, target: Target, groups: Array) -> Array:
    """Each row's score after one Gauss-Newton step away from its fold. It is exact for planes."""
    evaluation = Evaluation(fit.form, table)
    evaluation.scores(fit.form.constants)
    roots, residuals = target.working(fit.scores, fit.variance)
    jacobian = evaluation.jacobian().T.copy()
    folds = [np.flatnonzero(groups % N_FOLDS == fold) for fold in range(N_FOLDS)]
    weighted = [jacobian[rows] * roots[rows, None] for rows in folds]
    informations = np.array([part.T @ part for part in weighted])
    gradients = np.array(
        [residuals[rows] @ part for rows, part in zip(folds, weighted, strict=True)]
    )
    scores = fit.scores.copy()
    for fold, rows in enumerate(folds):
        others = np.arange(N_FOLDS) != fold
        step = solve(informations[others].sum(axis=0), gradients[others].sum(axis=0), 1e-7)
        scores[rows] += jacobian[rows] @ step
    return scores


def simplest_tie(deviances: Array, complexities: Array, weights: Array, groups: Array) -> int:
    """The position of the first form whose weighted deviances (forms x rows) tie with the best.

    It ties if it loses a negligible share, or no more than chance among the groups would explain.
    """
    best = int(np.argmin(deviances.sum(axis=1) + complexities))
    least, most = _NEGLIGIBLE * weights.sum(), _MOST_TIE * weights.sum()
    for position, losses in enumerate(deviances[:best] - deviances[best]):
        by_group = np.bincount(groups, losses - weights * (losses.sum() / weights.sum()))
        # Where groups hold many rows, chance may explain as many times more.
        per_group = len(groups) / len(by_group)
        if losses.sum() <= np.clip(np.linalg.norm(by_group), least, most * per_group):
            return position
    return best


def choice_shares(deviances: Array, complexities: Array, groups: Array, seed: int) -> Array:
    """The share of bootstrap resamples of the groups in which each form costs least.

    The weighted deviances (forms x rows) are resampled, and not refitted (Kishino et al. 1990).
    """
    counts = np.random.default_rng(seed).poisson(1.0, (groups.max() + 1, N_RESAMPLES))
    costs = deviances @ counts[groups] + complexities[:, None]
    return np.bincount(costs.argmin(axis=0), minlength=len(costs)) / N_RESAMPLES
