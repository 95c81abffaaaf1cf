"""Finish a model on every row, by passes whose sums merge.

Gauss-Newton steps move the curves and their directions, and each is kept only if the next pass
shows a lower loss. Another pass asks what the residuals still depend on, and the model grows by it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.network.layers import Network
from daskdr.core.search import growth
from daskdr.core.search.curves import centre_and_spread
from daskdr.core.search.index_link import network_means, scores_of
from daskdr.core.search.problem import IndexFit, Problem, picks_columns
from daskdr.core.search.residuals import (
    MOST_SCANNED_COLUMNS,
    N_PARTS,
    Features,
    Findings,
    findings,
    parts_of,
)
from daskdr.core.search.scaling import ColumnScale, Observations
from daskdr.core.search.step import linearise
from daskdr.core.search.uncertainty import direction_moves, equations_by_part

Sums = tuple[Array, ...]

_MOST_STEPS, _MOST_GROWTHS = 3, 2
_SAMPLE_VALUES = 2**21
_MOST_CURVES = 32
# A direction adds an index if this share of its variance is new, and a curve if this share is.
NEW_INDEX, _NEW_CURVE = 0.02, 0.01
# Growth must lower the deviance by this much for each further effective parameter.
_DEVIANCE_PER_PARAMETER = 2.0
# A fit that has converged may lose this much deviance to rounding, which is far below the noise.
_SLACK = 0.1


class Pass(Protocol):
    """One read of all the rows."""

    def __call__(
        self, function: Callable[[Observations], Sums], predictors: Array, label: str
    ) -> Sums:
        """The total of `function` over blocks whose x holds these predictors."""


@dataclass(frozen=True)
class Draft:
    """Curves of ``columns @ basis``, plus `share` of a network, which is finished.

    The network is of ``columns @ network_directions``. `moves` are the errors of the curves'
    directions, as `direction_moves` gives them.
    """

    scale: ColumnScale
    basis: Array
    fit: IndexFit
    moves: Array | None
    network: Network | None
    network_directions: Array
    share: float

    @property
    def predictors(self) -> Array:
        """The positions of the predictors that a step must read."""
        used = self.basis.any(axis=1) | self.network_directions.any(axis=1)
        return np.unique(self.scale.terms.predictors[used])

    def on(self, predictors: Array) -> Draft:
        """The same model of rows that hold only these predictors."""
        own, scale = self.scale.terms.of_predictors(predictors), self.scale.take(predictors)
        directions = self.network_directions[own]
        return replace(self, scale=scale, basis=self.basis[own], network_directions=directions)

    def scored(self, rows: Observations) -> tuple[Array, Problem, Array]:
        """The rows' columns, their problem for the curves, and their scores."""
        columns = self.scale.apply(rows.x)
        problem = replace(rows.problem(columns), owners=self.scale.terms.predictors)
        problem = problem.using(self.basis)
        scores = self.fit.scores(problem.x)
        if self.network:
            indices = columns @ self.network_directions
            means = network_means(self.network, indices, rows.target.n_classes)
            scores += self.share * scores_of(means, problem.classifies)
        return columns, problem, scores


@dataclass(frozen=True)
class Completion:
    """Finishes drafts on `n_rows` effective rows, of which `sample` are at hand.

    A model may use the `allowed` predictors, and its curves may have `most_indices`.
    """

    sample: Observations
    n_rows: float
    summed: Pass
    allowed: Array
    most_indices: int

    def finished(self, draft: Draft, has_more_rows: bool) -> Draft:
        """The draft, first taken on to all the rows if it `has_more_rows` to learn from."""
        settled = self._settled(draft, first_moves=True) if has_more_rows else None
        draft = settled.draft if settled else draft
        may_grow = picks_columns(draft.basis) and len(draft.basis) <= MOST_SCANNED_COLUMNS
        for _ in range(_MOST_GROWTHS if may_grow else 0):
            if (grown := self._grown(draft)) is None:
                break
            settled = settled or self._settled(draft, first_moves=False, n_steps=0)
            better = self._settled(grown, first_moves=False)
            price = _DEVIANCE_PER_PARAMETER * max(better.freedom - settled.freedom, 1)
            if better.deviance > settled.deviance - price:
                break
            draft, settled = better.draft, better
        return draft

    def _head(self, n_columns: int) -> Observations:
        return self.sample.head(min(max(_SAMPLE_VALUES // n_columns, 2000), 20_000))

    def _settled(self, draft: Draft, first_moves: bool, n_steps: int = _MOST_STEPS) -> _Settled:
        """Steps until the next would be lost in the noise. New curves must first take a shape."""
        predictors, head = draft.predictors, self._head(len(draft.basis))
        _, problem, scores = draft.scored(head)
        offsets, damping = scores - draft.fit.scores(problem.x), 1e-3

        def evaluated(fit: IndexFit, move: bool) -> Sums:
            function = partial(_equations, replace(draft, fit=fit).on(predictors), move)
            return self.summed(function, predictors, "Refining on all rows")

        fit, may_move = draft.fit, draft.fit.n_indices > 0
        move = first_moves and may_move
        sums, n_failed = evaluated(fit, move), 0
        for number in range(n_steps + 1):
            deviance, grams, pulls = sums
            fit, step = linearise(problem, fit, grams, move)
            trial = step.take(fit, damping, 0.3**n_failed)
            before = fit.scores(problem.x)
            change = sum(
                np.square(problem.working(before + offsets, k, fit)[0] * each).sum()
                for k, each in enumerate((trial.scores(problem.x) - before).T)
            )
            is_slight = change * self.n_rows / head.weights.sum() < step.freedom / 2
            if number == n_steps or (is_slight and move == may_move):
                break
            of_trial = evaluated(trial, may_move)
            if of_trial[0] + trial.penalty() < deviance + fit.penalty() + _SLACK:
                fit, sums, move, n_failed = trial, of_trial, may_move, 0
            else:
                damping, n_failed = 30 * damping, n_failed + 1
        moves = direction_moves(fit, step, pulls, self.n_rows) if move else draft.moves
        return _Settled(replace(draft, fit=fit, moves=moves), float(deviance), step.freedom)

    def _grown(self, draft: Draft) -> Draft | None:
        everything = np.unique(draft.scale.terms.predictors)
        (sums,) = self.summed(
            partial(_residual_sums, draft), everything, "Looking for weaker effects"
        )
        head, fit = self._head(len(draft.basis)), draft.fit
        columns, problem, scores = draft.scored(head)
        found, allowed = [], draft.scale.terms.of_predictors(self.allowed)
        for output, own in enumerate(sums):
            features = _features(fit, columns, problem, output)
            weights = problem.working(scores, output, fit)[0] ** 2
            if each := findings(own, features, weights, allowed):
                found.append(each)
        return self._with(draft, columns, head, found) if found else None

    def _with(
        self, draft: Draft, columns: Array, head: Observations, found: list[Findings]
    ) -> Draft:
        """The draft with the columns and the curves that were found, which are zero so far."""
        fit, terms = draft.fit, draft.scale.terms
        named = terms.predictors[np.concatenate([each.columns for each in found])]
        new = np.flatnonzero(terms.of_predictors(named) & ~draft.basis.any(axis=1))
        basis = np.hstack([draft.basis, np.arange(len(columns.T))[:, None] == new])
        fit, problem = fit.with_columns(len(new)), head.problem(columns @ basis)
        stiffness = np.minimum(fit.link.stiffness, 1e3 / fit.noise)
        if any(each.bends for each in found):
            fit = replace(fit, link=replace(fit.link, stiffness=stiffness))
        directions = np.hstack([fit.directions, basis.T]) @ np.hstack([f.directions for f in found])
        for direction in directions.T:
            position, indices = problem.x @ direction, problem.x @ fit.directions
            if fit.link.n_curves >= _MOST_CURVES:
                break
            axis, novelty = explained(indices, position)
            if novelty > NEW_INDEX and fit.n_indices < self.most_indices:
                fit = growth.with_index(problem, fit, direction)
            elif novelty < 1 - _NEW_CURVE and all(
                explained(each[:, None], indices @ axis)[1] > _NEW_CURVE
                for each in fit.link.positions(indices).T
            ):
                link = fit.link.with_curve(fit.link.n_curves, axis, indices, fit.noise)
                fit = replace(fit, link=link)
        return replace(draft, basis=basis, fit=fit, moves=None)


@dataclass(frozen=True)
class _Settled:
    draft: Draft
    deviance: float
    freedom: float


def explained(indices: Array, position: Array) -> tuple[Array, float]:
    """The slopes of `position` on the indices, and the share of its variance that they leave."""
    rows = np.column_stack([indices, position])
    centres, spreads = centre_and_spread(rows)
    rows = growth.drawn_in((rows - centres) / spreads, 30)
    rows -= rows.mean(axis=0)
    slopes = np.linalg.lstsq(rows[:, :-1], rows[:, -1])[0]
    left, total = rows[:, -1] - rows[:, :-1] @ slopes, rows[:, -1] @ rows[:, -1]
    return slopes / spreads[:-1], float(left @ left / total) if total else 1.0


def _equations(draft: Draft, move: bool, rows: Observations) -> Sums:
    """The deviance of these rows, their normal equations, and each part's share of the gradient."""

    def of_part(numbers: Array) -> tuple[Problem, Array]:
        return draft.scored(rows.take(numbers))[1:]

    if not len(rows):
        return ()
    return equations_by_part(of_part, draft.fit, rows.keys, move)


def _features(fit: IndexFit, columns: Array, problem: Problem, output: int) -> Features:
    indices = problem.x @ fit.directions
    return Features(indices, columns, fit.link.gradients(indices, output))


def _residual_sums(draft: Draft, rows: Observations) -> Sums:
    """(outputs, parts, features + 1)"""
    total: Array | None = None
    for part, numbers in parts_of(rows.keys):
        columns, problem, scores = draft.scored(rows.take(numbers))
        for output in draft.fit.link.outputs:
            scales, residuals = problem.working(scores, output, draft.fit)
            sums = _features(draft.fit, columns, problem, output).sums(scales**2 * residuals)
            if total is None:
                total = np.zeros((scores.shape[1], N_PARTS, len(sums)))
            total[output, part] = sums
    return () if total is None else (total,)
