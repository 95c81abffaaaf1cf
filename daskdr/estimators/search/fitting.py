"""Fit the model that some choices describe: on the sample, then on every row."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.network.layers import Network
from daskdr.core.network.newton import IndexNetwork
from daskdr.core.network.training import Member
from daskdr.core.search import growth, network_tasks, networks, tuning
from daskdr.core.search.assembly import Assembled, Assembly
from daskdr.core.search.columns import selection
from daskdr.core.search.completion import Completion, Draft, Pass, Sums
from daskdr.core.search.finish import from_directions, polished
from daskdr.core.search.network_completion import finished_network
from daskdr.core.search.networks import STYLES, Size
from daskdr.core.search.problem import IndexFit
from daskdr.core.search.scaling import ColumnScale, Observations
from daskdr.core.search.tasks import Recipe
from daskdr.engine.progress import announce
from daskdr.engine.verbs import fan_out
from daskdr.estimators.search.drawing import Drawn, network_sample
from daskdr.estimators.search.sampled import LeadingRows
from daskdr.passes.completion import sum_over_rows

# Beyond this many rows, curves get twice the knots that were validated, up to so many in all.
_MANY_ROWS, _MOST_SPLINES = 50_000, 200
# With fewer rows than this, validation has already seen all that the residuals could show.
_FEWEST_COMPLETED = 500
_QUICK_ROWS = 2500


@dataclass(frozen=True)
class Fitting:
    """The fit of one model to the `drawn` rows. The rest are the options of `ChosenIndexModel`."""

    drawn: Drawn
    sample: Observations
    treatment: str
    curves: Mapping[str, Any] | None
    network: Mapping[str, Any] | None
    share: float
    widening: float
    allowed: Array
    held: Array
    most_indices: int

    def model(self) -> Assembled:
        """The finished model."""
        leading = LeadingRows(self.sample, self.drawn.states, self.held.tolist())
        scale, sample = leading.scale(self.treatment), self.sample
        draft = self._with_network(leading, self._of_curves(leading, scale))
        n_rows, n_outputs = self.drawn.n_effective, len(draft.fit.link.outputs)
        if n_rows >= _FEWEST_COMPLETED and n_outputs <= tuning.MOST_CURVE_OUTPUTS:
            room = self.most_indices - draft.network_directions.shape[1]
            completion = Completion(sample, n_rows, self._summed, self.allowed, room)
            draft = completion.finished(draft, has_more_rows=not self.drawn.is_whole)
        announce("Fitting the scatter")
        n_units = min(n_rows, len(np.unique(sample.keys)) if self.drawn.rows.grouped else np.inf)
        options = self.allowed, self.held, self.most_indices, self.widening
        return Assembly(sample, scale.apply(leading.rows.x), n_units, *options).model(draft)

    @property
    def _summed(self) -> Pass:
        if self.drawn.is_whole:
            return partial(_of_sample, self.sample)
        return partial(sum_over_rows, self.drawn.rows, self.sample)

    def _of_curves(self, leading: LeadingRows, scale: ColumnScale) -> Draft:
        """The draft of the curves alone. Without directions to start from, it gives the mean."""
        curves, no_network = self.curves or {}, (None, np.zeros((len(scale.terms), 0)), 0.0)
        features = curves.get("features") or (self.network or {})["features"]
        problem = leading.for_refit(leading.problem(scale, features))
        if "directions" not in curves:
            basis = selection(problem, np.flatnonzero(scale.terms.of_predictors(features))[:1])
            whole = scale.problem(self.sample, basis)
            fit = IndexFit.empty(whole, growth.knots_for(len(whole.x)))
            return Draft(scale, basis, fit, None, *no_network)
        announce("Fitting the chosen curves")
        given, recipe = (
            curves["directions"],
            Recipe(self.treatment, curves["start"], curves["refined"]),
        )
        unknown = np.zeros(len(next(iter(given.values()))))
        directions = np.array([given.get(name, unknown) for name in scale.terms.names])
        shape = curves["n_components"], curves["n_knots"], curves["line"]
        model = from_directions(problem, recipe, directions, *shape)
        n_splines = 2 * model.fit.link.intercept_at
        if (
            self.drawn.n_effective > _MANY_ROWS
            and not curves["line"]
            and n_splines <= _MOST_SPLINES
        ):
            model = replace(
                model, fit=growth.with_more_knots(problem.using(model.basis), model.fit)
            )
        fit, moves = polished(self.sample, scale, model, recipe.refined)
        return Draft(scale, model.basis, fit, moves, *no_network)

    def _network(self, chosen: Mapping[str, Any], scale: ColumnScale, basis: Array) -> IndexNetwork:
        """The network of ``columns @ basis``: trained on a sample, then finished on every row."""
        predictors = np.unique(scale.terms.predictors[basis.any(axis=1)])
        narrow = scale.take(predictors), basis[scale.terms.of_predictors(predictors)]
        if larger := network_sample(self.drawn, predictors):
            sample = replace(larger.sample, target=self.sample.target)
            examples = sample.examples(narrow[0].problem(sample, narrow[1]).x)
        else:
            examples = self.sample.examples(scale.problem(self.sample, basis).x)
        rows = np.arange(len(examples.x))
        size = Size.for_rows(len(rows), examples)
        members = [Member(STYLES[name], rows, k) for k, name in enumerate(chosen["styles"])]
        halves = [members[: len(members) // 2], members[len(members) // 2 :]]
        parts = fan_out(
            network_tasks.fit_members,
            (examples, size),
            list(filter(None, halves)),
            label="Fitting the chosen network",
            quick=len(rows) < _QUICK_ROWS,
        )
        model = network_tasks.on_indices(
            Network.joined(parts), examples, members, size, chosen["n_components"]
        )
        if not (larger or self.drawn).is_whole:
            summed = partial(self._summed, predictors=predictors, label="Refining the network")
            model = finished_network(model, *narrow, examples, self.drawn.n_effective, summed)
        if examples.targets.n_classes:
            return model
        indexed = replace(examples, x=examples.x @ model.directions)
        widening = self.widening * networks.likeliest_widening(model.network, indexed, rows)
        return replace(model, network=networks.rescaled(model.network, 1, widening))

    def _with_network(self, leading: LeadingRows, draft: Draft) -> Draft:
        if not self.network:
            return draft
        scale = draft.scale
        basis = networks.network_basis(leading.problem(scale, self.network["features"]))
        model = self._network(self.network, scale, basis)
        fit = replace(draft.fit, link=draft.fit.link.times(1 - self.share))
        draft = Draft(
            scale, draft.basis, fit, None, model.network, basis @ model.directions, self.share
        )
        if self.sample.target.n_classes:
            return draft
        _, problem, scores = draft.scored(leading.rows)
        return replace(draft, fit=replace(fit, noise=max(problem.noise(scores), 1e-10)))


def _of_sample(
    sample: Observations, function: Callable[[Observations], Sums], predictors: Array, label: str
) -> Sums:
    return function(replace(sample, x=sample.x[:, predictors]))
