"""The search: models grow side by side on every fold, and those that fall behind are dropped."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.search import tasks, tuning
from daskdr.core.search.columns import MOST_DIRECT, column_counts
from daskdr.core.search.tasks import WAVE, FoldProblems, Recipe
from daskdr.engine.verbs import fan_out
from daskdr.estimators.search.ranking import Candidate, Outcome, Ranking

# Below this many values, a stage takes less time than threads lose in taking turns.
_QUICK_VALUES = 25_000
# Above this many, each task holds copies so large that threads take turns too.
_BULKY_VALUES = 2**23


class CandidateSearch:
    """Runs candidates on the folds of `folded`, and enters each in `ranking`."""

    def __init__(self, folded: FoldProblems) -> None:
        self.folded, self.ranking = folded, Ranking(folded)
        self.n_rows = len(folded.folds.training[0])
        self.problem = next(iter(folded.problems.values()))
        self.n_columns: int = self.problem.x.shape[1]

    def begin(self, starts: Sequence[str], allow_unrefined: bool) -> list[Candidate]:
        """One index for each treatment and start. Returns those worth growing."""
        recipes = [Recipe(columns, start) for columns in self.folded.problems for start in starts]
        jobs = [[(recipe, fold) for fold in range(len(self.folded.folds))] for recipe in recipes]
        results = list(zip(recipes, self._run(tasks.begin, jobs, "one index"), strict=True))
        ranking = self.ranking
        plain = [
            ranking.enter(replace(recipe, refined=False), [fits[0] for fits in folds])
            for recipe, folds in (results if allow_unrefined else ())
        ]
        for recipe, folds in results if allow_unrefined else ():
            ranking.enter(recipe, [fits[2] for fits in folds])
        refined = [ranking.enter(r, [fits[1] for fits in folds]) for r, folds in results]
        contenders = [
            ranking.simplest(refined[first : first + len(starts)])
            for first in range(0, len(refined), len(starts))
        ]
        return [*contenders, ranking.best(plain)] if plain else contenders

    def grow(
        self, contenders: list[Candidate], least: int, most: int, rival: Outcome | None = None
    ) -> None:
        """Add indices, then oblique curves, while the error falls and may catch a `rival`."""
        ranking, idle = self.ranking, 0
        most_curves = tuning.SPLINES_PER_INDEX * max(most, 4) // contenders[0].n_knots
        for n_indices in range(2, min(most, self.n_columns) + 1):
            if (idle >= tuning.PATIENCE or n_indices > most_curves) and n_indices > least:
                break
            margin = tuning.FIRST_MARGIN / tuning.MARGIN_DECAY ** (n_indices - 2)
            contenders = self._still_contending(contenders, margin)
            record = ranking.best(ranking.candidates)
            contenders = self._reshape(contenders, n_indices, n_indices)
            gained = ranking.beats(ranking.best(contenders), record, 0.0, tuning.NEGLIGIBLE)
            idle = 0 if gained else idle + 1
        contender, idle = (
            ranking.best([each for each in contenders if each.recipe.refined]),
            idle // tuning.PATIENCE,
        )
        for extra in tuning.OBLIQUE_CURVES if contender.n_indices > 1 else ():
            n_curves = contender.n_indices + extra
            if idle >= tuning.PATIENCE or n_curves > min(
                most_curves, self.n_rows / tuning.ROWS_PER_CURVE
            ):
                break
            record = ranking.best(ranking.candidates)
            (contender,) = self._reshape([contender], contender.n_indices, n_curves)
            idle = 0 if ranking.beats(contender, record, 0.0, tuning.NEGLIGIBLE) else idle + 1
            if rival and ranking.is_beyond_reach(rival, record, contender):
                break

    def follow_wave(self, most: int) -> None:
        """Grow a model afresh if the best one has missed an oscillation."""
        if self.n_columns > MOST_DIRECT:
            return
        first, *others = _jobs(self.ranking.best(self.ranking.candidates))
        folds = [tasks.begin_on_wave(self.folded, first)]
        if folds[0] is not None:
            folds += self._run(tasks.begin_on_wave, [others], "an oscillation")[0]
        if all(folds):
            self.grow([self.ranking.enter(WAVE, list(filter(None, folds)))], 1, most)

    def sharpen(self) -> None:
        """Give more knots to the best small models, where a sharp link may be all they lack."""
        ranking = self.ranking
        small = [
            c
            for c in ranking.candidates
            if c.recipe.refined and c.n_curves <= tuning.MOST_SHARPENED
        ]
        small = [each for each in small if not each.is_line]
        counts = sorted({each.n_indices for each in small})
        contenders = [ranking.best([c for c in small if c.n_indices == count]) for count in counts]
        record = ranking.best(ranking.candidates)
        contenders = [
            each
            for each in contenders
            if not ranking.beats(record, each, 0.0, tuning.SHARPENING_MARGIN)
        ]
        most_splines = min(self.n_rows / tuning.ROWS_PER_SPLINE, tuning.MOST_SPLINES)
        while contenders := [c for c in contenders if c.n_knots * c.n_curves <= most_splines]:
            results = self._run(
                tasks.sharpen, [_jobs(each) for each in contenders], "sharper curves"
            )
            pairs = [
                (ranking.enter(r.recipe, f), r) for r, f in zip(contenders, results, strict=True)
            ]
            contenders = [
                new for new, old in pairs if ranking.beats(new, old, 1.0, tuning.SHARPENING_GAIN)
            ]

    def simplest(self, least: int) -> Candidate:
        """The simplest candidate that ties with the best, after trying it with fewer indices."""
        ranking = self.ranking
        while True:
            allowed = [each for each in ranking.candidates if each.n_indices >= least]
            best = ranking.best(allowed)
            chosen = ranking.simplest(allowed)
            if chosen.n_indices <= max(least, 2):
                return chosen
            source = replace(chosen, recipe=replace(chosen.recipe, refined=True))
            (smaller,) = self._reshape([source], chosen.n_indices - 1, chosen.n_curves)
            near = not ranking.beats(best, smaller, 0.0, tuning.NEAR)
            if near and not ranking.ties(smaller, best) and smaller.n_curves < tuning.MOST_REGROWN:
                (smaller,) = self._reshape(
                    [smaller], smaller.n_indices, smaller.n_curves + tuning.REGROWTH
                )
            if not ranking.ties(smaller, best):
                return chosen

    def prune(self, chosen: Candidate) -> list[Candidate]:
        """`chosen`, then the same on fewer and fewer columns."""
        problem = self.folded.problems[chosen.recipe.columns]
        most = min(model.most_when_pruned(problem) for model in chosen.models)
        n_held = len(np.unique(problem.predictors[problem.held]))
        counts = column_counts(most, max(min(chosen.n_indices, 2), n_held))
        (folds,) = self._run(tasks.prune, [_jobs(chosen, counts)], "fewer columns")
        smaller = [self.ranking.enter(chosen.recipe, each) for each in zip(*folds, strict=True)]
        return [chosen, *smaller]

    def without(self, candidate: Candidate, sets: Sequence[Array]) -> list[Array]:
        """The predictions of a candidate that is refitted without each set of predictors."""
        (folds,) = self._run(tasks.without, [_jobs(candidate, sets)], "without each column")
        return [np.vstack(each) for each in zip(*folds, strict=True)]

    def _reshape(
        self, contenders: list[Candidate], n_indices: int, n_curves: int
    ) -> list[Candidate]:
        jobs = [_jobs(each, n_indices, n_curves) for each in contenders]
        results = self._run(tasks.reshape, jobs, f"{n_indices} indices and {n_curves} curves")
        return [self.ranking.enter(r.recipe, f) for r, f in zip(contenders, results, strict=True)]

    def _run(self, task: Callable[..., Any], jobs: list[list[Any]], what: str) -> list[list[Any]]:
        in_turn = not _QUICK_VALUES <= self.n_rows * self.n_columns <= _BULKY_VALUES
        flat = [job for folds in jobs for job in folds]
        results = iter(fan_out(task, self.folded, flat, label=f"Trying {what}", quick=in_turn))
        return [[next(results) for _ in folds] for folds in jobs]

    def _still_contending(self, contenders: list[Candidate], margin: float) -> list[Candidate]:
        leader = self.ranking.best([each for each in contenders if each.recipe.refined])
        return [
            each
            for each in contenders
            if (
                not self.ranking.beats(leader, each, 1.0, margin)
                if each.recipe.refined
                else self.ranking.ties(each, leader)
            )
        ]


def _jobs(candidate: Candidate, *options: Any) -> list[tuple[Any, ...]]:
    return [(candidate.recipe, *each, *options) for each in enumerate(candidate.models)]
