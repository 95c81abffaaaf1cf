"""The tasks of a search. Each takes one model a stage further on one fold, and scores it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.search import columns, growth
from daskdr.core.search.problem import IndexFit, Problem, picks_columns
from daskdr.core.search.refine import refine, with_fresh_knots
from daskdr.core.search.starts import starting_directions
from daskdr.core.search.validation import Folds
from daskdr.core.search.waves import strongest_wave

_STEPS = 10
_SCREENINGS = 3
_MOST_PICKED_AFRESH = 6
_STEPS_AFTER_PRUNING = 2


@dataclass(frozen=True)
class Recipe:
    """How a model is begun: the columns' treatment, the starting method, and whether to refine."""

    columns: str
    start: str
    refined: bool = True


WAVE = Recipe("raw", "wave")


@dataclass(frozen=True)
class Model:
    """A fit whose predictors are ``x @ basis``, and the starting directions among those."""

    basis: Array
    fit: IndexFit
    starts: Array

    @property
    def directions(self) -> Array:
        """The directions among the columns themselves."""
        return self.basis @ self.fit.directions

    @property
    def used(self) -> Array:
        """Which columns enter the indices."""
        return np.asarray(self.basis.any(axis=1))

    @property
    def on_columns(self) -> bool:
        """Whether the predictors are columns, rather than combinations of them."""
        return picks_columns(self.basis)

    def n_predictors(self, problem: Problem) -> int:
        """How many of the problem's predictors it uses."""
        return len(np.unique(problem.predictors[self.used]))

    def most_when_pruned(self, problem: Problem) -> int:
        """The most predictors that a smaller model can have."""
        return self.n_predictors(problem) - 1 if self.on_columns else columns.NARROWED

    def predict(self, x: Array) -> Array:
        """The expected targets."""
        return self.fit.link.predict(x @ self.directions)


@dataclass(frozen=True)
class FoldProblems:
    """One problem per treatment of the columns, the folds, and any directions the user gave."""

    problems: dict[str, Problem]
    folds: Folds
    given: Array | None = None

    def training(self, recipe: Recipe, fold: int) -> Problem:
        """The rows that a fold's model learns from."""
        return self.problems[recipe.columns].take(self.folds.training[fold])

    def scored(self, recipe: Recipe, fold: int, problem: Problem, model: Model) -> Scored:
        """The model and its losses on the fold. Its curves are first made to give means."""
        fit = model.fit
        if not problem.classifies:
            fit = refine(problem.using(model.basis), fit, 1, move=False)
        held_out = self.problems[recipe.columns].take(self.folds.validation[fold])
        return model, replace(model, fit=fit).predict(held_out.x)


Scored = tuple[Model, Array]


def begin(folded: FoldProblems, task: tuple[Recipe, int]) -> list[Scored]:
    """One index as the starting method gives it, then refined, then with a straight link."""
    recipe, fold = task
    problem = folded.training(recipe, fold)
    basis, starts = starting_directions(problem, recipe.start, folded.given)
    robust = problem.using(basis).robust()
    empty = IndexFit.empty(robust, growth.knots_for(len(problem.x)))
    plain = refine(robust, growth.add_index(robust, empty, starts[:, :1]), _STEPS, move=False)
    refined = refine(robust, with_fresh_knots(robust, refine(robust, plain, 3)), _STEPS)
    models = Model(basis, plain, starts), rescreened(problem, Model(basis, refined, starts))
    robust = problem.using(models[1].basis).robust()
    line = replace(
        models[1], fit=refine(robust, growth.straightened(robust, models[1].fit), _STEPS)
    )
    return [folded.scored(recipe, fold, problem, model) for model in (*models, line)]


def begin_on_wave(folded: FoldProblems, task: tuple[Recipe, int, Model]) -> Scored | None:
    """One index along an oscillation that the model has left in its residuals, if there is one."""
    recipe, fold, model = task
    residuals = growth.tame_residuals(folded.training(recipe, fold).using(model.basis), model.fit)
    problem = folded.training(WAVE, fold)
    if (wave := strongest_wave(problem.x, residuals)) is None:
        return None
    basis, starts = starting_directions(problem, "given", wave[:, None])
    robust = problem.using(basis).robust()
    fit = refine(robust, growth.along_wave(robust, starts[:, 0]), 2 * _STEPS)
    return folded.scored(WAVE, fold, problem, Model(basis, fit, starts))


def reshape(folded: FoldProblems, task: tuple[Recipe, int, Model, int, int]) -> Scored:
    """The model with one index more or fewer, or with more curves."""
    recipe, fold, model, n_indices, n_curves = task
    problem = folded.training(recipe, fold)
    robust, fit = problem.using(model.basis).robust(), model.fit
    if n_indices > fit.n_indices:
        candidates = model.starts[:, fit.n_indices : n_indices]
        if recipe.refined or not candidates.size:
            candidates = np.hstack([candidates, growth.residual_directions(robust, fit)])
        fit = growth.add_index(robust, fit, candidates)
    if n_indices < fit.n_indices:
        fit = growth.drop_index(robust, fit)
    else:
        fit = with_fresh_knots(robust, growth.add_curves(robust, fit, n_curves))
    model = replace(model, fit=refine(robust, fit, _STEPS, move=recipe.refined))
    model = rescreened(problem, model) if recipe.refined else model
    return folded.scored(recipe, fold, problem, model)


def sharpen(folded: FoldProblems, task: tuple[Recipe, int, Model]) -> Scored:
    """The model with twice the knots."""
    recipe, fold, model = task
    problem = folded.training(recipe, fold)
    robust = problem.using(model.basis).robust()
    fit = refine(robust, growth.with_more_knots(robust, model.fit), _STEPS, move=recipe.refined)
    return folded.scored(recipe, fold, problem, replace(model, fit=fit))


def prune(folded: FoldProblems, task: tuple[Recipe, int, Model, list[int]]) -> list[Scored]:
    """The model on each of several decreasing numbers of columns."""
    recipe, fold, model, counts = task
    problem, results = folded.training(recipe, fold), []
    for count in counts:
        model = fewer_columns(problem, model, count, recipe.refined)
        results.append(folded.scored(recipe, fold, problem, model))
    return results


def without(folded: FoldProblems, task: tuple[Recipe, int, Model, list[Array]]) -> list[Array]:
    """The fold's predictions by the model refitted without each of several sets of predictors."""
    recipe, fold, model, sets = task
    problem = folded.training(recipe, fold)
    model = on_plain_columns(problem.robust(), model, recipe.refined)
    present, results = model.basis.argmax(axis=0), []
    for removed in sets:
        kept = present[~np.isin(problem.predictors[present], removed)]
        if len(kept):
            smaller = _on_columns(problem.robust(), model, kept, recipe.refined)
        else:
            smaller = replace(model, fit=IndexFit.empty(problem.using(model.basis), 4))
        held_out = folded.problems[recipe.columns].x[folded.folds.validation[fold]]
        results.append(smaller.predict(held_out))
    return results


def fewer_columns(problem: Problem, model: Model, count: int, move: bool) -> Model:
    """The model refitted on the `count` predictors that it needs most."""
    robust = problem.robust()
    model = on_plain_columns(robust, model, move)
    needed = columns.predictor_order(robust.using(model.basis), model.fit)[:count]
    kept = np.flatnonzero(model.used & np.isin(problem.predictors, needed))
    if len(kept) == count <= _MOST_PICKED_AFRESH and not problem.held.any():
        fresh = columns.better_columns(robust, model.fit, problem.x @ model.directions, kept)
        if np.isin(problem.predictors, problem.predictors[fresh]).sum() == count:
            kept = fresh
    return _on_columns(robust, model, kept, move)


def _on_columns(problem: Problem, model: Model, kept: Array, move: bool) -> Model:
    """The model refitted on some columns, and on no more indices than those."""
    while len(kept) < model.fit.n_indices:
        model = replace(model, fit=growth.drop_index(problem.using(model.basis), model.fit))
    precision = np.ones(problem.x.shape[1])
    precision[model.basis.argmax(axis=0)] = model.fit.column_precision
    basis, indices = columns.selection(problem, kept), problem.x @ model.directions
    problem = problem.using(basis)
    fit = columns.carried_over(problem, model.fit, indices, precision[kept])
    return Model(basis, refine(problem, fit, _STEPS_AFTER_PRUNING, move=move), fit.directions)


def rescreened(problem: Problem, model: Model) -> Model:
    """A model on a few of many columns, joined by those that matter only beside them."""
    robust = problem.robust()
    for _ in range(_SCREENINGS if columns.is_wide(problem) else 0):
        if not model.on_columns or model.basis.shape[1] > columns.NARROWED:
            break
        if not len(missed := columns.missed_columns(robust, model.fit, model.basis)):
            break
        basis = np.hstack([model.basis, columns.selection(problem, missed)])
        fit = refine(robust.using(basis), model.fit.with_columns(len(missed)), _STEPS)
        model = Model(basis, fit, np.pad(model.starts, ((0, len(missed)), (0, 0))))
    return model


def on_plain_columns(problem: Problem, model: Model, move: bool) -> Model:
    """The model itself if its predictors are columns, else its likeness on a few columns."""
    if model.on_columns:
        return model
    indices = problem.x @ model.directions
    basis = columns.selection(problem, columns.standing_in_columns(problem, indices))
    problem, ones = problem.using(basis), np.ones(basis.shape[1])
    fit = columns.carried_over(problem, model.fit, indices, ones)
    return Model(basis, refine(problem, fit, _STEPS, move=move), fit.directions)
