"""The leading rows of a sample as standardised problems, and a search for curves on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.search.finish import pruned, refitted
from daskdr.core.search.problem import Problem
from daskdr.core.search.scaling import ColumnScale, Observations
from daskdr.core.search.tasks import FoldProblems, Model
from daskdr.core.search.terms import States, Terms
from daskdr.core.search.validation import Folds
from daskdr.engine.progress import announce
from daskdr.estimators.search.candidates import CandidateSearch
from daskdr.estimators.search.ranking import Candidate

_MOST_TRAINING_ROWS = 16_000
# Among thousands of columns, this share look long-tailed by chance. That is not worth a search.
_FEWEST_CHANGED = 0.005
_FEWEST_GAPS, _MOST_UNSCORED = 10, 0.05


@dataclass(frozen=True)
class LeadingRows:
    """The rows of a sample that models are compared on, whose number falls as each costs more.

    Without `states`, every predictor is a plain number. Those that are `held` are never dropped.
    """

    sample: Observations
    states: States | None = None
    held: Sequence[int] = ()

    @property
    def most_training(self) -> int:
        """The most rows that a fold learns from."""
        n_outputs = self.sample.target.targets(self.sample.y[:1]).shape[1]
        cost_of_a_row = min(n_outputs, 16) * max(1, self.sample.x.shape[1] / 24)
        return max(int(_MOST_TRAINING_ROWS / np.sqrt(cost_of_a_row)), 2000)

    @property
    def rows(self) -> Observations:
        """The leading rows."""
        return self.sample.head(3 * self.most_training)

    def scale(self, treatment: str) -> ColumnScale:
        """That of one of `TREATMENTS`."""
        x = np.ascontiguousarray(self.rows.x, np.float64)
        return ColumnScale.of(x, Terms.of(x, treatment, self.states))

    def problem(self, scale: ColumnScale, allowed: Array | Sequence[int] | None) -> Problem:
        """Their problem. The columns of predictors that are not `allowed` are zero."""
        problem, terms = self.sample.problem(scale.apply(self.rows.x)), scale.terms
        if allowed is not None:
            problem.x[:, ~terms.of_predictors(np.asarray(allowed))] = 0
        always = terms.of_predictors(np.asarray(self.held))
        return replace(problem, owners=terms.predictors, always=always)

    def for_refit(self, problem: Problem) -> Problem:
        """The part of a problem that the best curves are refitted on."""
        return problem.take(slice(self.most_training * 5 // 4))

    def folds(self, problem: Problem) -> Folds:
        """The folds of one of their problems.

        No fold can learn a gap that only a few rows have, so those rows' errors would be large
        and down to luck. They are not scored, unless that would leave out many.
        """
        gaps = np.isnan(self.rows.x)
        unlearnt = np.asarray(gaps[:, gaps.sum(axis=0) < _FEWEST_GAPS].any(axis=1))
        scored = ~unlearnt if unlearnt.mean() < _MOST_UNSCORED else None
        return Folds.of(self.rows.keys, problem.weights, self.most_training, scored)


class SampledSearch:
    """A search on the `leading` rows, over those `treatments` that change a column.

    Only the `allowed` predictors are used, by default all. `given` holds directions to start from,
    as columns, in the units of x.
    """

    def __init__(
        self,
        leading: LeadingRows,
        treatments: Sequence[str],
        allowed: Array | None = None,
        given: Array | None = None,
    ) -> None:
        self.leading = leading
        self.scales = {treatments[0]: leading.scale(treatments[0])}
        for name in treatments[1:]:
            if (scale := leading.scale(name)).terms.transforms.changed.mean() > _FEWEST_CHANGED:
                self.scales[name] = scale
        problems = {name: leading.problem(scale, allowed) for name, scale in self.scales.items()}
        if given is not None:
            given = given * self.scales[treatments[0]].spreads[:, None]
        self.folded = FoldProblems(problems, leading.folds(problems[treatments[0]]), given)
        self.candidates = CandidateSearch(self.folded)

    def refit(self, grown: Candidate, n_columns: int) -> tuple[Model, Model, Array]:
        """`grown` with no rows held out: on all its columns, and on the `n_columns` it needs most.

        Also ranks the predictors.
        """
        announce("Refitting the chosen indices")
        recipe = grown.recipe
        problem = self.leading.for_refit(self.folded.problems[recipe.columns])
        full = refitted(problem, grown.models, recipe, self.folded.given)
        n_columns = n_columns if n_columns < grown.n_columns else problem.x.shape[1]
        return full, *pruned(problem, full, n_columns, recipe.refined)
