"""Cross-validated errors of forms, ties among them, and how often resamples choose each column."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.equation.features import FeatureTable
from daskdr.core.equation.fitting import Fit, Target, solve
from daskdr.core.equation.forms import Evaluation, Form

N_FOLDS = 10
N_RESAMPLES = 200
# This share of the squared error is not worth a longer equation, however many rows show it.
_NEGLIGIBLE = 0.004
# A simpler form may lose this many standard errors, up to this share. A column is held to the
# stricter test, since it is a claim about nature and was picked from many.
_TIE, _COLUMN_TIE = (1, 0.02), (2, 0.06)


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


def simplest_tie(
    forms: Sequence[Form], deviances: Array, complexities: Array, weights: Array, groups: Array
) -> int:
    """The position of the first form whose weighted deviances (forms x rows) tie with the best.

    It ties if it loses a negligible share, or no more than chance among the groups would explain.
    Where noise is uneven, chance explains far more than the deviance suggests.
    """
    best = int(np.argmin(deviances.sum(axis=1) + complexities))
    for position, losses in enumerate(deviances[:best] - deviances[best]):
        by_group = np.bincount(groups, losses - weights * (losses.sum() / weights.sum()))
        has_fewer = set(forms[position].columns) < set(forms[best].columns)
        n_errors, most = _COLUMN_TIE if has_fewer else _TIE
        # Where groups hold many rows, chance may explain as many times more.
        most *= len(groups) / len(by_group)
        chance = n_errors * np.linalg.norm(by_group) / weights.sum()
        if losses.sum() / weights.sum() <= np.clip(chance, _NEGLIGIBLE, most):
            return position
    return best


def choice_shares(deviances: Array, complexities: Array, groups: Array, seed: int) -> Array:
    """The share of bootstrap resamples of the groups in which each form costs least.

    The weighted deviances (forms x rows) are resampled, and not refitted (Kishino et al. 1990).
    """
    counts = np.random.default_rng(seed).poisson(1.0, (groups.max() + 1, N_RESAMPLES))
    costs = deviances @ counts[groups] + complexities[:, None]
    return np.bincount(costs.argmin(axis=0), minlength=len(costs)) / N_RESAMPLES
