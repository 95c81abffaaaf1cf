"""Cross-validated errors of forms, ties among them, and how often resamples choose each column."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.equation.features import ONE, FeatureTable
from daskdr.core.equation.fitting import Fit, Target, solve
from daskdr.core.equation.forms import Evaluation, Form

N_FOLDS = 10
N_RESAMPLES = 200
# This share of the squared error is not worth a longer equation, however many rows show it.
_NEGLIGIBLE = 0.004
# A simpler form may lose one standard error, up to this share.
_MOST_TIE = 0.02
_DEGREES = 4
_BENDS = {"hinge", "sigmoid", "softplus", "bump"}


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A form, and the scores and deviances that the rows get when their fold is left out."""

    form: Form
    variance: float
    complexity: float
    scores: Array
    deviances: Array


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


def has_unlocated_bend(form: Form, variance: float, table: FeatureTable, target: Target) -> bool:
    """Whether a break or a peak lies beyond all the rows, with an error above their spread."""
    if not any(shape in _BENDS for term in form.terms for shape, _ in term.factors):
        return False
    evaluation = Evaluation(form, table)
    jacobian = evaluation.jacobian(target.working(evaluation.scores(form.constants), variance)[0])
    variances = solve(jacobian @ jacobian.T, np.eye(len(jacobian))).diagonal()
    slopes = [(i, feature) for i, index in enumerate(form.indices) for feature in index.free]
    for (i, feature), squared_error in zip(slopes, variances, strict=False):
        u = evaluation.indices[i]
        is_beyond = feature == ONE and _BENDS & {*form.shapes_of(i)} and u.min() * u.max() > 0
        if is_beyond and squared_error > u.var():
            return True
    return False


def simplest_tie(front: Sequence[HeldOut], target: Target, groups: Array) -> int:
    """The position of the first form that ties with the best.

    It ties if it loses a negligible share, or no more than chance among the groups would explain,
    or if the columns that it lacks serve only to fit a few outlying rows.
    """
    weights = target.weights
    best = min(front, key=lambda each: weights @ each.deviances + each.complexity)
    for position, each in enumerate(front[: front.index(best)]):
        losses = weights * (each.deviances - best.deviances) / weights.sum()
        by_group = np.bincount(groups, losses - weights * (losses.sum() / weights.sum()))
        # Where groups hold many rows, chance may explain as many times more.
        most = _MOST_TIE * len(groups) / len(by_group)
        if losses.sum() <= np.clip(np.linalg.norm(by_group), _NEGLIGIBLE, most):
            return position
        if set(each.form.columns) < set(best.form.columns) and not target.logistic:
            own, least = (_tempered(one.scores, best, target) for one in (each, best))
            if own + each.complexity <= least + best.complexity:
                return position
    return front.index(best)


def _tempered(scores: Array, best: HeldOut, target: Target) -> float:
    """The deviance under Student's t, in which no few rows can outweigh the others."""
    squares = target.loss.deviances(target.y, scores, target.noise(best.variance))
    return float((_DEGREES + 1) * target.weights @ np.log1p(squares / (_DEGREES - 2)))


def choice_shares(
    deviances: Array, complexities: Array, groups: Array, luck: float, seed: int
) -> Array:
    """The share of bootstrap resamples of the groups in which each form costs least.

    The weighted deviances (forms x rows) are resampled, and not refitted (Kishino et al. 1990).
    `luck` is the standard deviation of a form's cost from one search to another.
    """
    rng = np.random.default_rng(seed)
    counts = rng.poisson(1.0, (groups.max() + 1, N_RESAMPLES))
    costs: Array = deviances @ counts[groups] + complexities[:, None]
    costs += rng.normal(0, luck, costs.shape)
    return np.bincount(costs.argmin(axis=0), minlength=len(costs)) / N_RESAMPLES
