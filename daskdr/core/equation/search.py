"""The search among forms: grow by score tests, prune by Wald tests, keep the best of each size."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterable
from itertools import islice

import numpy as np

from daskdr.core.equation.features import ONE
from daskdr.core.equation.fitting import Fit, fit_form
from daskdr.core.equation.forms import Form, Index, tidy
from daskdr.core.equation.growth import Growth, Proposal, SearchSpace
from daskdr.core.equation.pruning import reductions, with_whole_exponents
from daskdr.core.equation.tameness import Bounds
from daskdr.core.equation.validation import has_unlocated_bend

# The deviance that a constant must gain. Chance gives as much once in 200 tries.
CONSTANT_COST = 8.0
# Picking a shape, a whole number or an unexpected transform also fits the data, if less than a
# constant does. These are their costs, in constants.
_FACTOR_COST, _CHOICE_COST = 0.5, 0.3
# Forms grow this far past the limit, since pruning then finds better ones within it.
_SPARE_CONSTANTS = 4
_TRIAL_STEPS, _FINAL_STEPS = 4, 15
# A path is left after this many steps that do not improve on the best form of their size.
_PATIENCE = 3
# Scoring all proposals takes about as long as this many steps.
_SCORING_STEPS = 15
_N_DEVELOPED = 2
_FIRST_CONSTANTS, _SHORT_CONSTANTS = 4, 12
# A gain is divided by this power of the constants added, since a new term goes on to gain more.
_SIZE_POWER = 0.6


class FormSearch:
    """The state of one search. It draws no random numbers, and counts its effort in steps."""

    def __init__(
        self,
        space: SearchSpace,
        bounds: Bounds,
        max_constants: int,
        always: Collection[int],
        log_target: bool,
    ) -> None:
        self.space, self.max_constants, self.always = space, max_constants, set(always)
        self.bounds, self.log_target = bounds, log_target
        self._column_cost = 2 * math.log(max(space.n_columns, 1))
        self._best: dict[int, Fit] = {}
        self._costs: dict[Fit, float] = {}
        self._polished: set[Fit] = set()
        self._grown: set[Hashable] = set()
        self._pruned: set[Hashable] = set()
        self._steps_left = self._limit = 0

    def complexity(self, form: Form) -> float:
        """The deviance that a form must gain to be worth writing down."""
        unexpected = "plain" if self.log_target else "log"
        n_choices = sum(
            (feature in index.fixed) + (feature.kind == unexpected)
            for index in form.indices
            for feature in index.features
        )
        n_factors = sum(len(term.factors) for term in form.terms)
        size = form.n_constants + _FACTOR_COST * n_factors + _CHOICE_COST * n_choices
        return CONSTANT_COST * size + self._column_cost * len(form.columns)

    def cost(self, fit: Fit) -> float:
        """The deviance plus the complexity, which the search minimises. Infinite if not allowed."""
        return self._costs[fit]

    def front(self) -> list[Fit]:
        """The best fit of each size that costs less than all smaller ones."""
        front: list[Fit] = []
        for size, fit in sorted(self._best.items()):
            if not front or (size <= self.max_constants and self.cost(fit) < self.cost(front[-1])):
                # Saving a constant by a roundabout spelling does not make a form simpler.
                while front[1:] and self.complexity(front[-1].form) >= self.complexity(fit.form):
                    front.pop()
                front.append(fit)
        return front

    @property
    def ran_out(self) -> bool:
        """Whether the search for curves stopped for want of steps, with paths left to follow."""
        return self._limit > 0 and self._steps_left <= 0

    def rivals(self, chosen: Form, count: int) -> list[Fit]:
        """The best fit of about the chosen size on each set of columns, for the `count` best sets.

        Each chosen column is first dropped, and replaced by whatever then serves best.
        """
        fit = self._best[chosen.n_constants]
        for column in set(fit.form.columns) - self.always:
            without = self._fit(fit.form.without_column(column), fit.variance, _TRIAL_STEPS)
            if without.deviance < math.inf:
                others = Growth(self.space, without).slopes(4)
                self._try(without, [p for p in others if column not in p.form.columns][:1])
        # A longer form would be chosen only if the longer forms of the front did not tie.
        most_constants = chosen.n_constants + (fit is self.front()[-1])
        by_columns: dict[tuple[int, ...], Fit] = {}
        for fit in sorted(self._costs, key=self.cost):
            if fit.form.n_constants <= most_constants and self.cost(fit) < math.inf:
                by_columns.setdefault(tuple(fit.form.columns), fit)
        return list(by_columns.values())[:count]

    def find_planes(self) -> None:
        """Add and drop features of the plane alone."""
        space, target = self.space, self.space.target
        forced = [
            feature
            for feature in space.features
            if feature.column in self.always and feature.kind in ("plain", "level")
        ]
        middle = 0.0 if target.logistic else float(np.median(target.y))
        start = Form((Index({**dict.fromkeys(forced, 0.0), ONE: middle}),))
        fit = self._polish(self._fit(start, target.total_variance, _FINAL_STEPS))
        while fit.form.n_constants < self.max_constants + _SPARE_CONSTANTS:
            proposals = [*Growth(space, fit).slopes(3), *self._transformed(fit)]
            grown = self._simplified(min(self._try(fit, proposals), key=self.cost, default=fit))
            if not self._improves(grown, fit):
                break
            fit = grown
        self._shrink(fit)

    def find_curves(self, n_steps: int) -> None:
        """Grow and prune the best forms of many sizes, until they or the steps run out."""
        # Short forms get a search of their own: long ones are seldom pruned to the best of them.
        # It starts small, since a long plane hides curves among its many slopes.
        self._steps_left = n_steps
        if self.max_constants > _SHORT_CONSTANTS:
            self._steps_left -= n_steps // 2
            self._explore(_FIRST_CONSTANTS, _SHORT_CONSTANTS)
            self._steps_left += n_steps // 2
            self._explore(_SHORT_CONSTANTS + _SPARE_CONSTANTS, self.max_constants)
        else:
            self._explore(_FIRST_CONSTANTS, self.max_constants)
        if self.log_target:
            for fit in self.front():
                for form in with_whole_exponents(fit.form):
                    self._fit(form, fit.variance, _FINAL_STEPS)

    def _explore(self, first_size: int, limit: int) -> None:
        """Follow paths from the best forms, each time from the size furthest from those tried."""
        self._limit = limit + _SPARE_CONSTANTS
        front = self.front()
        fit: Fit | None = ([f for f in front if f.form.n_constants <= first_size] or front[:1])[-1]
        started = []
        while fit is not None and self._steps_left > 0:
            started.append(fit.form.n_constants)
            self._shrink(self._climb(fit))
            largest = min(self.front()[-1].form.n_constants, limit)
            waiting = {
                size: min(abs(size - other) for other in [*started, largest + _SPARE_CONSTANTS])
                for size, each in sorted(self._best.items())
                if size <= min(largest + 2, limit) and each.form.structure not in self._grown
            }
            fit = self._best[max(waiting, key=waiting.__getitem__)] if waiting else None

    def _transformed(self, fit: Fit) -> Iterable[Proposal]:
        """The plane with a column in place of its logarithm, or the reverse."""
        plane = fit.form.plane
        for feature in plane.features:
            twins = self.space.logarithms if feature.kind == "plain" else self.space.plain
            if feature.kind in ("plain", "log") and feature.column in twins:
                swapped = plane.without(feature).plus(Index({twins[feature.column]: 0.0}))
                yield Proposal(math.inf, fit.form.with_index(0, swapped))

    def _climb(self, fit: Fit) -> Fit:
        """Take the step that gains most for its constants, while any gains."""
        behind = 0
        while fit.form.structure not in self._grown and self._steps_left > 0 and behind < _PATIENCE:
            if fit.form.n_constants >= self._limit:
                break
            self._grown.add(fit.form.structure)
            fit = self._polish(fit)
            grown = self._best_step(fit)
            if not self._improves(grown, fit):
                break
            fit = grown
            behind = 0 if self._best.get(fit.form.n_constants) is fit else behind + 1
        return fit

    def _best_step(self, fit: Fit) -> Fit:
        self._steps_left -= _SCORING_STEPS

        def rate(trial: Fit) -> float:
            added = trial.form.n_constants - fit.form.n_constants
            return (self.cost(fit) - self.cost(trial)) / math.pow(max(added, 0.5), _SIZE_POWER)

        trials = sorted(self._try(fit, Growth(self.space, fit).proposals()), key=rate, reverse=True)
        developed = [self._developed(trial, rate(trial) / 2) for trial in trials[:_N_DEVELOPED]]
        return max(map(self._simplified, developed), key=rate, default=fit)

    def _developed(self, fit: Fit, least_gain: float) -> Fit:
        """The fit with more slopes, for as long as each gains enough."""
        least_gain = max(least_gain, 2 * CONSTANT_COST)
        while fit.form.n_constants < self._limit:
            fit = self._polish(fit)
            self._steps_left -= 3
            proposals = [p for p in Growth(self.space, fit).slopes(1) if p.rate > least_gain]
            grown = min(self._try(fit, proposals), key=self.cost, default=fit)
            if not self._improves(grown, fit):
                break
            fit = grown
        return fit

    def _simplified(self, fit: Fit) -> Fit:
        """Drop constants for as long as that lowers the cost."""
        while True:
            fit = self._polish(fit)
            smaller = self._reduced(fit, CONSTANT_COST + self._column_cost)
            if smaller is None or not self._improves(smaller, fit):
                return fit
            fit = smaller

    def _shrink(self, fit: Fit | None) -> None:
        """Drop constants one after another, for as long as that improves on the known forms."""
        behind = 0
        while fit is not None and behind < _PATIENCE and fit.form.structure not in self._pruned:
            self._pruned.add(fit.form.structure)
            fit = self._reduced(self._polish(fit), math.inf)
            behind = 0 if fit and self._best.get(fit.form.n_constants) is fit else behind + 1

    def _reduced(self, fit: Fit, most: float) -> Fit | None:
        """The best of the smaller forms that are expected to lose less than `most` a constant."""
        self._steps_left -= 2
        options = reductions(fit, self.space.table, self.space.target, most)
        allowed = ((loss, form) for loss, form in options if self.always <= set(form.columns))
        size, rates = fit.form.n_constants, {}
        for loss, form in islice(allowed, 3):
            trial = self._fit(form, fit.variance, _TRIAL_STEPS)
            if self.cost(trial) < math.inf and trial.form.n_constants < size:
                rates[trial] = (self.cost(trial) - self.cost(fit)) / (size - trial.form.n_constants)
                if trial.deviance - fit.deviance < 1.5 * loss + 1:
                    break  # The estimate held, so the later options are worse.
        return min(rates, key=rates.__getitem__, default=None)

    def _improves(self, fit: Fit, on: Fit) -> bool:
        return self.cost(fit) < self.cost(on) - 0.1

    def _try(self, parent: Fit, proposals: Iterable[Proposal]) -> list[Fit]:
        trials = [self._fit(form, parent.variance, _TRIAL_STEPS) for _, form in proposals]
        return [trial for trial in trials if self.cost(trial) < math.inf]

    def _polish(self, fit: Fit) -> Fit:
        if fit not in self._polished:
            fit = min(self._fit(fit.form, fit.variance, _FINAL_STEPS), fit, key=self.cost)
            self._polished.add(fit)
        return fit

    def _fit(self, form: Form, variance: float, n_steps: int) -> Fit:
        space = self.space
        fit, taken = fit_form(tidy(form), space.table, space.target, variance, n_steps, 0.5)
        self._steps_left -= taken + 1
        form = fit.form
        # A scatter needs rows to spare, beyond those that the constants use up.
        determined = form.n_constants <= max(len(space.target) / 3, 2) and self.bounds.admit(form)
        allowed = not self._best or (determined and self.always <= set(form.columns))
        cost = fit.deviance + self.complexity(form) if allowed and form.n_constants else math.inf
        self._costs[fit] = cost
        rival = self._best.get(form.n_constants)
        is_best = cost < (self.cost(rival) if rival else math.inf)
        # A degenerate form may lead to better ones, but is no answer itself.
        if is_best and not has_unlocated_bend(form, fit.variance, space.table, space.target):
            self._best[form.n_constants] = fit
        return fit
