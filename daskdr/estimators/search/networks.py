"""The search among networks: their styles, then how few columns and indices they need."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.network.layers import Network
from daskdr.core.search import network_tasks, networks, tuning
from daskdr.core.search.columns import column_counts, elimination_order
from daskdr.core.search.network_tasks import NetworkFolds, Validated
from daskdr.core.search.networks import STYLES, Size, Spread
from daskdr.core.search.problem import picks_columns
from daskdr.engine.verbs import fan_out
from daskdr.estimators.search.ranking import Outcome
from daskdr.estimators.search.sampled import SampledSearch

_MEMBERS_PER_TASK, _RUNGS_AT_ONCE = 4, 4
_QUICK_ROWS = 1000


@dataclass(frozen=True)
class _Rung:
    """One step of a ladder of ever smaller networks."""

    outcome: Outcome
    validated: Validated


@dataclass(frozen=True)
class Shrunk:
    """The smallest network that does as well as the whole.

    `order` ranks the predictors, of which `n_columns` stay, and `by_columns` has the outcome for
    each number of them. `directions` are its indices as all columns would give them.
    """

    order: Array
    n_columns: int
    directions: Array
    by_columns: list[Outcome]
    optimism: float


class NetworkSearch:
    """Networks on the folds of a `search`, for one `treatment`, of at most `most_indices`."""

    def __init__(self, search: SampledSearch, treatment: str, most_indices: int) -> None:
        self.treatment, self._ranking = treatment, search.candidates.ranking
        problem, folds = search.folded.problems[treatment], search.folded.folds
        self.basis = networks.network_basis(problem)
        self.on_columns = picks_columns(self.basis)
        self.predictors = np.unique(problem.predictors[self.basis.any(axis=1)])
        self._problem = problem.using(self.basis)
        examples = search.leading.sample.examples(self._problem.x)
        self._folded = NetworkFolds(
            examples, folds, Size.for_rows(len(folds.training[0]), examples)
        )
        self._spread = Spread.of(examples.x)
        self._rank = self._spread.axes(np.eye(self.basis.shape[1])).shape[1]
        self.n_indices = min(most_indices, self._rank)
        self._n_members = networks.ensemble_size(len(search.leading.sample))
        self._trials: dict[str, Validated] = {}
        self.outcomes: list[Outcome] = []

    def try_styles(self, names: Sequence[str]) -> None:
        """Train a member of each of these styles on every fold."""
        styles = [STYLES[name] for name in names]
        results = fan_out(
            network_tasks.try_style,
            self._folded,
            styles,
            label="Trying networks",
            quick=self._quick,
        )
        for name, result in zip(names, results, strict=True):
            if self.n_indices < self._rank:
                axes = [each[:, : self.n_indices] for each in self._axes(result.network)]
                (result,) = self._refit(result.network, [axes], "fewer indices", name)
            self._trials[name] = result

    def ensemble(self) -> tuple[list[str], Array]:
        """The styles of the final members, each the one that helps most, and their predictions."""
        # Validation seldom shows the rare rows on which supple members fail, so one is smooth.
        chosen = list(STYLES)[:1]
        while len(chosen) < self._n_members:
            chosen.append(min(self._trials, key=lambda name: self._error([*chosen, name])))
        return sorted(chosen), self._mean_of(chosen)

    def outcome(self, means: Array, n_indices: int, n_columns: int | None = None) -> Outcome:
        """Score the predictions of a network of this many indices and predictors."""
        parameters = {"columns": self.treatment, "link": "network", "refined": True}
        sizes = {"n_components": n_indices, "n_columns": n_columns or len(self.predictors)}
        return self._ranking.outcome(means, parameters | sizes)

    def shrink(self, select: bool) -> Shrunk:
        """Find how few predictors, and then indices, do as well. All stay unless `select`."""
        network, problem = self._trials[self._best_style].network, self._problem
        metrics = self._folded.steepness(network)
        products = self._spread.covariance + 1e-6 * np.eye(len(metrics[0]))
        order, counts = self.predictors, [len(self.predictors)]
        trials = [[np.eye(len(products))] * len(metrics)]
        if self.on_columns:
            order = elimination_order(problem, products, np.mean(metrics, axis=0))
            orders = [elimination_order(problem, products, metric) for metric in metrics]
            least = max(len(np.unique(problem.predictors[problem.held])), 1)
            counts += column_counts(len(order) - 1, least) if select else []
            trials = [[self._of(each[:count]) for each in orders] for count in counts]
        sizes = [(min(self.n_indices, len(t[0].T)), n) for t, n in zip(trials, counts, strict=True)]
        ladder = self._descend(network, trials, sizes, "fewer columns")
        by_columns, sound = [each.outcome for each in ladder], self._sound(ladder)
        rung = sound[self._ranking.first_that_ties(list(sound)[::-1])]
        n_columns, n_indices = (rung.outcome.parameters[n] for n in ("n_columns", "n_components"))

        axes = self._axes(network := rung.validated.network)
        counts = [n_indices, *column_counts(n_indices - 1, 1)]
        trials = [[each[:, :count] for each in axes] for count in counts]
        ladder = self._descend(network, trials, [(n, n_columns) for n in counts], "fewer indices")
        self.outcomes = [*by_columns, *(each.outcome for each in ladder)]
        # The final network makes more of spare indices than these do, and then gives up any idle.
        sound = self._sound(ladder)
        rung = sound[self._ranking.best(list(sound))]
        n_indices = rung.outcome.parameters["n_components"]
        directions = self.basis @ self._spread.axes(np.mean(metrics, axis=0))[:, :n_indices]
        return Shrunk(
            order, n_columns, directions, by_columns, self._optimism(rung.validated.network)
        )

    def without(self, sets: Sequence[Array]) -> list[Array]:
        """The predictions of the network refitted without each set of predictors."""
        trials = [
            [self._of(np.setdiff1d(self.predictors, each))] * len(self._folded.folds)
            for each in sets
        ]
        network = self._trials[self._best_style].network
        return [each.means for each in self._refit(network, trials, "without each column")]

    @property
    def _quick(self) -> bool:
        return len(self._folded.folds.training[0]) < _QUICK_ROWS

    @property
    def _best_style(self) -> str:
        return min(self._trials, key=lambda name: self._error([name]))

    def _error(self, styles: Sequence[str]) -> float:
        """Large residuals count in full here, since they are where a supple member overfits."""
        return self._folded.folds.mean(self.outcome(self._mean_of(styles), 0).losses)

    def _optimism(self, network: Network) -> float:
        """How much wider the members' mixtures must be for new rows than for their own."""
        examples, folds = self._folded.examples, self._folded.folds
        if examples.targets.n_classes:
            return 1.0
        widenings = [
            [networks.likeliest_widening(network.take([fold]), examples, rows) for rows in pair]
            for fold, pair in enumerate(zip(folds.training, folds.validation, strict=True))
        ]
        seen, unseen = np.log(widenings).mean(axis=0)
        return float(np.exp(max(unseen - seen, 0)))

    def _mean_of(self, styles: Sequence[str]) -> Array:
        return np.asarray(np.mean([self._trials[name].means for name in styles], axis=0))

    def _of(self, predictors: Array) -> Array:
        """The directions that are the columns of these predictors."""
        own = np.isin(self._problem.predictors, predictors)
        return np.eye(len(own))[:, own]

    def _axes(self, network: Network) -> list[Array]:
        """Each fold's directions, steepest first."""
        return [self._spread.axes(metric) for metric in self._folded.steepness(network)]

    def _descend(
        self, network: Network, trials: list[list[Array]], sizes: list[tuple[int, int]], what: str
    ) -> list[_Rung]:
        """Refit on ever fewer directions, until that hurts. `sizes` are (indices, predictors)."""
        ladder: list[_Rung] = []
        for start in range(0, len(trials), _RUNGS_AT_ONCE):
            own = slice(start, start + _RUNGS_AT_ONCE)
            pairs = zip(self._refit(network, trials[own], what), sizes[own], strict=True)
            ladder += [_Rung(self.outcome(each.means, *size), each) for each, size in pairs]
            if self._ranking.beats(ladder[0].outcome, ladder[-1].outcome, 0.0, tuning.FAR_BEHIND):
                break
        return ladder

    def _refit(
        self, network: Network, trials: list[list[Array]], what: str, style: str | None = None
    ) -> list[Validated]:
        count, own = max(_MEMBERS_PER_TASK // len(network), 2), STYLES[style or self._best_style]
        starts = range(0, len(trials), count)
        tasks = [(network, own, self._spread, trials[at : at + count]) for at in starts]
        results = fan_out(
            network_tasks.try_directions,
            self._folded,
            tasks,
            label=f"Trying {what}",
            quick=self._quick,
        )
        return [each for result in results for each in result]

    def _sound(self, ladder: Sequence[_Rung]) -> dict[Outcome, _Rung]:
        """The rungs that are as good as the first, in their means and in their distributions."""
        folds, full = self._folded.folds, ladder[0]

        def is_sound(rung: _Rung) -> bool:
            surprises = full.validated.surprises, rung.validated.surprises
            is_blunter = folds.beats(*surprises, tuning.FINDING_SIGMAS) and (
                folds.mean(surprises[1] - surprises[0]) > tuning.SURPRISE_GAIN
            )
            return self._ranking.ties(rung.outcome, full.outcome) and not is_blunter

        return {each.outcome: each for each in ladder if is_sound(each)}
