"""The candidates tried so far, and how they compare."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from scipy.stats import rankdata

from daskdr.core.arrays import Array
from daskdr.core.search import tuning
from daskdr.core.search.tasks import FoldProblems, Model, Recipe, Scored
from daskdr.core.search.treatments import TREATMENTS

_OF_MEAN = {
    "columns": "raw",
    "start": "none",
    "refined": False,
    "n_components": 0,
    "n_curves": 0,
    "n_knots": 0,
    "link": "mean",
    "n_columns": 0,
}


@dataclass(frozen=True, eq=False)
class Outcome:
    """A model's choices, and its predictions and losses on the validation rows."""

    parameters: dict[str, Any]
    means: Array
    losses: Array


Rival = TypeVar("Rival", bound=Outcome)


@dataclass(frozen=True, eq=False)
class Candidate(Outcome):
    """The outcome of a sum of curves, with its model on each fold."""

    recipe: Recipe
    models: list[Model]

    @property
    def n_indices(self) -> int:
        """How many indices it has."""
        return self.models[0].fit.n_indices

    @property
    def n_curves(self) -> int:
        """How many curves its indices were fitted with."""
        return self.models[0].fit.link.n_curves

    @property
    def n_knots(self) -> int:
        """How many B-splines make each curve."""
        return self.models[0].fit.link.n_knots

    @property
    def n_columns(self) -> int:
        """How many predictors it uses."""
        return int(self.parameters["n_columns"])

    @property
    def on_columns(self) -> bool:
        """Whether it is fitted on columns, rather than on combinations of very many."""
        return self.models[0].on_columns

    @property
    def is_line(self) -> bool:
        """Whether its link is held straight."""
        return self.models[0].fit.link.is_line

    def complexity(self) -> tuple[Any, ...]:
        """Sorts the easiest to read first."""
        treated = TREATMENTS.index(self.recipe.columns)
        second_moments = self.recipe.start.endswith("save")
        return self.n_indices, self.n_curves, treated, second_moments


class Ranking:
    """Keeps every candidate. A few outliers cannot decide between two of them."""

    def __init__(self, folded: FoldProblems) -> None:
        self.folds = folded.folds
        self.candidates: list[Candidate] = []
        problem = next(iter(folded.problems.values()))
        without_x = replace(problem, x=problem.x[:, :0], owners=problem.predictors)
        self._held_out = without_x.take(np.concatenate(self.folds.validation))
        means = [
            np.tile(np.average(problem.targets[rows], 0, problem.weights[rows]), (len(others), 1))
            for rows, others in zip(self.folds.training, self.folds.validation, strict=True)
        ]
        n_rows, n_columns = len(self.folds.training[0]), problem.x.shape[1]
        self._prefers_dense = n_rows < tuning.ROWS_FOR_SPARSE * n_columns
        self._least = np.inf
        self.mean = self.outcome(np.vstack(means), {})

    def outcome(self, means: Array, parameters: dict[str, Any]) -> Outcome:
        """Score predictions of the validation rows. Any parameter not given is that of the mean."""
        losses = np.nan_to_num(self._held_out.losses(means), nan=1e100, posinf=1e100)
        self._least = min(self._least, self.folds.mean(losses))
        return Outcome(_OF_MEAN | parameters, means, losses)

    def enter(self, recipe: Recipe, folds: Sequence[Scored]) -> Candidate:
        """Record the result of each fold as one candidate."""
        models, fit = [model for model, _ in folds], folds[0][0].fit
        parameters = vars(recipe) | {
            "n_components": fit.n_indices,
            "n_curves": fit.link.n_curves,
            "n_knots": fit.link.n_knots,
            "link": "line" if fit.link.is_line else "curves",
            "n_columns": max(model.n_predictors(self._held_out) for model in models),
        }
        outcome = self.outcome(np.vstack([means for _, means in folds]), parameters)
        self.candidates.append(Candidate(**vars(outcome), recipe=recipe, models=models))
        return self.candidates[-1]

    def best(self, rivals: Sequence[Rival]) -> Rival:
        """The one that errs least."""
        return min(rivals, key=lambda each: self.folds.mean(self._tempered(each.losses)))

    def ties(self, candidate: Outcome, best: Outcome) -> bool:
        """Whether `candidate` is no worse than `best`, but for noise."""
        return self.folds.ties(self._tempered(candidate.losses), self._tempered(best.losses))

    def first_that_ties(self, rivals: Sequence[Rival]) -> Rival:
        """The earliest that ties with the best of them."""
        best = self.best(rivals)
        return next(each for each in rivals if self.ties(each, best))

    def simplest(self, rivals: Sequence[Candidate]) -> Candidate:
        """The best of the simplest ones that tie with the best of all."""
        if self._prefers_dense and (dense := [each for each in rivals if not each.on_columns]):
            rivals = rivals if self.outdoes(self.best(rivals), self.best(dense)) else dense
        if lines := [each for each in rivals if each.is_line]:
            line = self.first_that_ties(sorted(lines, key=Candidate.complexity))
            if not self.beats(self.best(rivals), line, tuning.CLEAR_SIGMAS, tuning.NEGLIGIBLE):
                rivals = lines
        least = self.first_that_ties(sorted(rivals, key=Candidate.complexity)).complexity()
        return self.best([each for each in rivals if each.complexity() == least])

    def fewest_columns(self, ladder: Sequence[Candidate]) -> Candidate:
        """The last of ever smaller models that ties with the best, and not by a lone lucky fit."""
        full = ladder[0]
        # Few columns can suit most rows and fail the odd ones, so their full error counts too.
        sound = [each for each in ladder if self.folds.ties(each.losses, full.losses)]
        if full.is_line:  # A line refits exactly, so a loss that hides in a wide tie is real.
            sound = [each for each in sound if not self.beats(full, each, 0.0, tuning.NEGLIGIBLE)]
        best, chosen = self.best(sound), full
        if self._prefers_dense and not full.on_columns and not self.outdoes(best, full):
            return full
        for larger, smaller in pairwise(ladder):
            steady = larger in sound and (self.ties(larger, full) or smaller is best)
            if steady and smaller in sound and self.ties(smaller, best):
                chosen = smaller
        return chosen

    def outdoes(self, sparse: Candidate, dense: Candidate) -> bool:
        """Whether a few of very many columns, which is an unstable choice, are clearly better."""
        return self.beats(sparse, dense, tuning.CLEAR_SIGMAS, 0.0)

    def beats(self, candidate: Outcome, other: Outcome, sigmas: float, share: float) -> bool:
        """Whether it errs less than `other`, by `sigmas` standard errors and by a `share`."""
        losses = self._tempered(candidate.losses), self._tempered(other.losses)
        return self.folds.beats(*losses, sigmas, share)

    def is_beyond_reach(self, rival: Outcome, before: Outcome, after: Outcome) -> bool:
        """Whether `rival` would still be clearly ahead after another such step."""
        first, last = (self.folds.mean(self._tempered(each.losses)) for each in (before, after))
        return self.beats(
            rival, after, tuning.CLEAR_SIGMAS, max(first / last - 1, tuning.FAR_AHEAD)
        )

    def finds_something(self, candidate: Outcome) -> bool:
        """Whether it predicts better than the mean does, beyond chance."""
        n_rows = 1 / (self.folds.weights @ self.folds.weights)
        share = tuning.FINDING_ROWS / (n_rows + tuning.FINDING_ROWS)
        losses = candidate.losses, self.mean.losses
        if self.folds.beats(*losses, tuning.FINDING_SIGMAS, share):
            return True
        if self.folds.beats(*losses, 0.0, tuning.OVERWHELMING):
            return True
        if self._held_out.classifies:
            surprises = self._surprise(candidate.means), self._surprise(self.mean.means)
            return self.folds.beats(*surprises, tuning.FINDING_SIGMAS, share)
        # A few huge targets can make up all the error, but they do not upset the ranks.
        pairs = np.hstack([candidate.means - self.mean.means, self._held_out.targets])
        ranks = rankdata(pairs, axis=0)
        agreement = (ranks - self.folds.weights @ ranks).prod(axis=1)
        return self.folds.mean(agreement) > tuning.RANK_SIGMAS * self.folds.standard_error(
            agreement
        )

    def _surprise(self, means: Array) -> Array:
        """Minus the log likelihood of the classes, which heeds a rare one."""
        chances = 1 - np.abs(self._held_out.targets - means)
        return np.asarray(-np.log(np.maximum(chances, 1 / len(means))).sum(axis=1))

    def _tempered(self, losses: Array) -> Array:
        if self._held_out.classifies or self._held_out.trusts_outliers:
            return losses
        sizes = np.sqrt(losses)
        capped = np.minimum(sizes, tuning.OUTLIER * np.sqrt(self._least) + 1e-3)
        return np.asarray(capped * (2 * sizes - capped))
