"""Refit validated curves with no rows held out, and turn their indices into a standard form."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.search import columns, growth
from daskdr.core.search.curves import LEAST_STIFFNESS, CurveSum
from daskdr.core.search.problem import IndexFit, Problem
from daskdr.core.search.refine import refine, with_fresh_knots
from daskdr.core.search.scaling import ColumnScale, Observations
from daskdr.core.search.starts import starting_directions
from daskdr.core.search.tasks import (
    WAVE,
    Model,
    Recipe,
    fewer_columns,
    on_plain_columns,
    rescreened,
)
from daskdr.core.search.uncertainty import sampled_moves

_STEPS = 6
_TOLERANCE = 3e-4
# A column of noise lowers the deviance by up to about this much.
_CHANCE = 4.0


@dataclass(frozen=True)
class FoundIndices:
    """``(columns - mean) @ directions`` for the columns of a `ColumnScale`, and their curves.

    Each index has unit variance. `shares` divides the link's squared slope among them.
    """

    mean: Array
    directions: Array
    errors: Array
    shares: Array
    link: CurveSum


def refitted(problem: Problem, models: list[Model], recipe: Recipe, given: Array | None) -> Model:
    """The best of the folds' `models`, taken on to all the rows of `problem`."""
    errors = [problem.weights @ problem.losses(model.predict(problem.x)) for model in models]
    model = models[int(np.argmin(np.nan_to_num(errors, nan=np.inf)))]
    basis, starts = starting_directions(problem, recipe.start, given)
    fit, indices = model.fit, problem.x @ model.directions
    if model.on_columns and recipe.refined:
        # Keep what screening found on this fold, beside what it finds on all the rows.
        basis = columns.selection(problem, np.flatnonzero(model.used | basis.any(axis=1)))
    narrowed = problem.using(basis).robust()
    if not np.array_equal(basis, model.basis):
        fit = columns.carried_over(narrowed, fit, indices, np.ones(basis.shape[1]))
    if not recipe.refined and starts.shape[1] >= fit.n_indices:
        fresh = _nearest(narrowed, starts[:, : fit.n_indices], indices)
        scores = model.fit.link.scores(indices)
        fit = with_fresh_knots(narrowed, replace(fit, directions=fresh), scores)
    fit = refine(narrowed, fit, _STEPS, move=recipe.refined)
    model = Model(basis, fit, fit.directions)
    return rescreened(problem, model) if recipe.refined else model


def from_directions(
    problem: Problem, recipe: Recipe, directions: Array, n_indices: int, n_knots: int, line: bool
) -> Model:
    """Curves that start along these `directions`, of which the first `n_indices` are indices."""
    basis, starts = starting_directions(problem, recipe.start, None)
    narrowed, positions = problem.using(basis).robust(), problem.x @ directions
    n_indices = min(n_indices, basis.shape[1])
    is_fresh = not recipe.refined and starts.shape[1] >= n_indices
    span = starts[:, :n_indices] if is_fresh else np.eye(basis.shape[1])
    fit = IndexFit.empty(narrowed, n_knots)
    for direction in _nearest(narrowed, span, positions[:, :n_indices]).T:
        fit = growth.with_index(narrowed, fit, direction if direction.any() else starts[:, 0])
    indices = narrowed.x @ fit.directions
    for axis in np.linalg.lstsq(indices, positions[:, n_indices:])[0].T:
        fit = replace(fit, link=fit.link.with_curve(fit.link.n_curves, axis, indices, fit.noise))
    if recipe.start == WAVE.start:
        fit.link.stiffness[:, :-1] = LEAST_STIFFNESS
    fit = refine(narrowed, fit, _STEPS, move=False, tolerance=0)
    fit = growth.straightened(narrowed, fit) if line else fit
    fit = refine(narrowed, fit, _STEPS, move=recipe.refined, tolerance=_TOLERANCE)
    return Model(basis, fit, fit.directions)


def pruned(problem: Problem, model: Model, count: int, move: bool) -> tuple[Model, Array]:
    """The model on at most `count` predictors, and the predictors from most to least needed."""
    dropped: list[int] = []
    least = max(len(np.unique(problem.predictors[problem.held])), 1)
    for fewer in columns.column_counts(model.most_when_pruned(problem), least):
        if fewer < count and not dropped:
            break
        before, smaller = _ranked(problem, model, move), fewer_columns(problem, model, fewer, move)
        # Folds that rank the predictors differently need more of them than all the rows do.
        if (
            fewer < count
            and _deviance(problem, smaller, model) > _deviance(problem, model, model) + _CHANCE
        ):
            break
        model = smaller
        dropped = [*before[~np.isin(before, problem.predictors[model.used])], *dropped]
    return model, np.array(list(dict.fromkeys([*_ranked(problem, model, move), *dropped])))


def polished(
    observations: Observations, scale: ColumnScale, model: Model, move: bool
) -> tuple[IndexFit, Array]:
    """The fit after its last steps, which use every row of the sample, and its `sampled_moves`."""
    problem = scale.problem(observations, model.basis)
    fit = refine(problem.robust(), model.fit, _STEPS, move=move, tolerance=_TOLERANCE)
    moves = sampled_moves(problem.robust(), fit, observations.keys)
    return refine(problem, fit, 2, move=False), moves


def stated(
    observations: Observations,
    scale: ColumnScale,
    model: Model,
    orthogonal: bool,
    moves: Array,
) -> FoundIndices:
    """The model with indices of unit variance, and their errors from its `direction_moves`.

    The indices are uncorrelated if `orthogonal`, or if the link has oblique curves anyway.
    Otherwise each keeps its own curve.
    """
    used, fit = np.flatnonzero(model.used), model.fit
    basis, x = model.basis[used], scale.apply(observations.x, used)
    problem, moves = observations.problem(x).using(basis), basis @ moves
    weights = observations.weights / observations.weights.sum()
    mean = weights @ x
    x = (x - mean) * np.sqrt(weights)[:, None]
    shares, mixing = growth.principal_axes(problem, fit)
    separate = not orthogonal and fit.link.n_curves == fit.n_indices
    if separate:
        spreads = np.maximum(np.linalg.norm(x @ (basis @ fit.directions), axis=0), 1e-150)
        slopes = [fit.link.gradients(problem.x @ fit.directions, k) for k in fit.link.outputs]
        shares = (np.vstack(slopes) ** 2).mean(axis=0) * spreads**2 + 1e-300
        order = np.argsort(-shares, kind="stable")
        shares, mixing = shares[order] / shares.sum(), np.diag(1 / spreads)[:, order]
    mixing = mixing * signs(basis @ fit.directions @ mixing, np.linalg.norm(x, axis=0))
    directions, moves = basis @ fit.directions @ mixing, moves @ mixing

    # A change that the link could undo is no error: a stretch, or a turn within the span.
    overlaps = ((x @ directions).T @ x) @ moves
    moves -= directions @ (overlaps * np.eye(fit.n_indices) if separate else overlaps)
    among_all = np.zeros((len(model.basis), 1 + 2 * fit.n_indices))
    among_all[used] = np.column_stack([mean, directions, np.linalg.norm(moves, axis=0)])
    link = fit.link.in_terms_of(np.linalg.inv(mixing), mean @ basis @ fit.directions)
    directions, errors = np.hsplit(among_all[:, 1:], 2)
    return FoundIndices(among_all[:, 0], directions, errors, shares, link)


def signs(directions: Array, spreads: Array) -> Array:
    """The sign for each direction that makes its weightiest coefficient positive."""
    sized = directions * spreads[:, None]
    return np.where(sized.max(axis=0) >= -sized.min(axis=0), 1, -1)


def _deviance(problem: Problem, model: Model, yardstick: Model) -> float:
    """That of `model`, in units of the noise about the `yardstick`."""
    scores = model.fit.link.scores(problem.x @ model.directions)
    return problem.robust().deviance(scores, yardstick.fit)


def _nearest(problem: Problem, span: Array, positions: Array) -> Array:
    """The directions within `span` that come nearest to giving these positions."""
    return np.asarray(span @ np.linalg.lstsq(problem.x @ span, positions)[0])


def _ranked(problem: Problem, model: Model, move: bool) -> Array:
    """The predictors from most to least needed. Of very many, only the leading ones."""
    model = on_plain_columns(problem.robust(), model, move)
    return columns.predictor_order(problem.using(model.basis).robust(), model.fit)
