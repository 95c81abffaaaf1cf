"""Refit a validated model with no rows held out, and state it in the columns' own units."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.search import columns
from daskdr.core.search.curves import CurveSum
from daskdr.core.search.growth import principal_axes
from daskdr.core.search.problem import Problem
from daskdr.core.search.refine import refine, with_fresh_knots
from daskdr.core.search.scaling import ColumnScale, Observations
from daskdr.core.search.starts import starting_directions
from daskdr.core.search.tasks import Model, Recipe, fewer_columns, on_plain_columns, rescreened
from daskdr.core.search.treatments import Transforms
from daskdr.core.search.uncertainty import direction_moves

_STEPS = 6
_TOLERANCE = 3e-4


@dataclass(frozen=True)
class FoundIndices:
    """``(x[:, used] - mean) @ components.T`` for treated x, and their link.

    Each index has unit variance. `shares` divides the link's squared slope among them.
    """

    treatment: Transforms
    used: Array
    mean: Array
    components: Array
    errors: Array
    shares: Array
    link: CurveSum
    noise: float

    def treated(self, x: Array) -> Array:
        """The used columns of `x`, treated."""
        return self.treatment.take(self.used).apply(x[:, self.used].astype(float))

    def project(self, treated: Array) -> Array:
        """The indices of `treated` rows."""
        return np.asarray((treated - self.mean) @ self.components.T)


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
        # The starting method has now seen every row, but may have mixed its directions anew.
        fresh = starts[:, : fit.n_indices]
        fresh = fresh @ np.linalg.lstsq(narrowed.x @ fresh, indices)[0]
        fit = with_fresh_knots(
            narrowed, replace(fit, directions=fresh), model.fit.link.scores(indices)
        )
    fit = refine(narrowed, fit, _STEPS, move=recipe.refined)
    model = Model(basis, fit, fit.directions)
    return rescreened(problem, model) if recipe.refined else model


def pruned(problem: Problem, model: Model, n_columns: int, move: bool) -> tuple[Model, Array]:
    """The model on the `n_columns` that it needs most, and the ranked columns, best first."""
    dropped: list[int] = []
    for count in columns.column_counts(model.most_when_pruned, n_columns):
        before = ranked_columns(problem, model, move)
        model = fewer_columns(problem, model, count, move)
        dropped = [*before[~model.used[before]], *dropped]
    return model, np.array(list(dict.fromkeys([*ranked_columns(problem, model, move), *dropped])))


def ranked_columns(problem: Problem, model: Model, move: bool) -> Array:
    """The columns from most to least needed. Of very many, only the leading ones."""
    model = on_plain_columns(problem.robust(), model, move)
    order = columns.column_order(problem.using(model.basis).robust(), model.fit)
    return np.asarray(model.basis.argmax(axis=0)[order])


def polished(
    observations: Observations, scale: ColumnScale, model: Model, move: bool, orthogonal: bool
) -> FoundIndices:
    """The model after its last steps, which use every row of the sample."""
    used = np.flatnonzero(model.used)
    problem = observations.problem(scale.apply(observations.x, used)).using(model.basis[used])
    fit = refine(problem.robust(), model.fit, _STEPS, move=move, tolerance=_TOLERANCE)
    moves = direction_moves(problem.robust(), fit, observations.keys)
    model = replace(model, fit=refine(problem, fit, 2, move=False))
    return stated(observations, scale, model, orthogonal, moves)


def stated(
    observations: Observations,
    scale: ColumnScale,
    model: Model,
    orthogonal: bool,
    moves: Array | None = None,
) -> FoundIndices:
    """The model in the units of the treated columns, with errors from any `direction_moves`.

    The indices are uncorrelated if `orthogonal`, or if the link has oblique curves anyway.
    Otherwise each keeps its own curve.
    """
    used, fit = np.flatnonzero(model.used), model.fit
    basis, x = model.basis[used], scale.apply(observations.x, used)
    problem = observations.problem(x).using(basis)
    moves = basis @ (np.full((1, *fit.directions.shape), np.nan) if moves is None else moves)
    weights = observations.weights / observations.weights.sum()
    mean = weights @ x
    x = (x - mean) * np.sqrt(weights)[:, None]
    shares, mixing = principal_axes(problem, fit)
    separate = not orthogonal and fit.link.n_curves == fit.n_indices
    if separate:
        spreads = np.maximum(np.linalg.norm(x @ basis @ fit.directions, axis=0), 1e-150)
        slopes = [fit.link.gradients(problem.x @ fit.directions, k) for k in fit.link.outputs]
        shares = (np.vstack(slopes) ** 2).mean(axis=0) * spreads**2 + 1e-300
        order = np.argsort(-shares, kind="stable")
        shares, mixing = shares[order] / shares.sum(), np.diag(1 / spreads)[:, order]
    sized = basis @ fit.directions @ mixing * np.linalg.norm(x, axis=0)[:, None]
    mixing = mixing * np.where(sized.max(axis=0) >= -sized.min(axis=0), 1, -1)
    directions, moves = basis @ fit.directions @ mixing, moves @ mixing

    # A change that the link could undo is no error: a stretch, or a turn within the span.
    overlaps = ((x @ directions).T @ x) @ moves
    moves -= directions @ (overlaps * np.eye(fit.n_indices) if separate else overlaps)
    spreads = scale.spreads[used]
    return FoundIndices(
        scale.treatment,
        used,
        scale.centres[used] + mean * spreads,
        directions.T / spreads,
        np.linalg.norm(moves, axis=0).T / spreads,
        shares,
        fit.link.in_terms_of(np.linalg.inv(mixing), mean @ basis @ fit.directions),
        fit.noise,
    )
