"""The whole search: curves, networks and their blends, down to the choices of one model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.stats import skew

from daskdr.core.arrays import Array
from daskdr.core.search import networks, tuning
from daskdr.core.search.index_link import chances_of, scores_of
from daskdr.core.search.network_tasks import NetworkFolds, try_style
from daskdr.core.search.networks import STYLES, Size
from daskdr.core.search.scaling import Observations
from daskdr.core.search.starts import start_names
from daskdr.core.search.tasks import Model
from daskdr.core.search.treatments import TREATMENTS
from daskdr.estimators.search.networks import NetworkSearch
from daskdr.estimators.search.ranking import Candidate, Outcome
from daskdr.estimators.search.results import ResultTables
from daskdr.estimators.search.sampled import LeadingRows, SampledSearch

_PILOT_ROWS = 2400
# The logarithm is tried for a positive target that is more skewed than this.
_SKEWED = 2.0
_MOST_CURVE_INDICES = 4
_MOST_OPTIMISM = 3.0


def target_choices(leading: LeadingRows) -> dict[str, Any]:
    """Whether to fit the target's logarithm, and its intrinsic scatter if it has errors.

    Both are read from the residuals of a quick network.
    """
    sample = leading.sample.head(_PILOT_ROWS)
    y, errors = sample.y, sample.errors
    may_be_logarithm = not sample.target.n_classes and leading.sample.y.min() > 0
    if errors is None and not (may_be_logarithm and skew(y / y.max()) > _SKEWED):
        return {"logarithmic": False, "scatter": None}
    pilot = replace(leading, sample=sample)
    problem = pilot.problem(pilot.scale("monotone"), None)
    x, folds = problem.x @ networks.network_basis(problem), pilot.folds(problem)
    rows = np.concatenate(folds.validation)

    def validated(scaled: Observations) -> Array:
        examples = scaled.examples(x)
        size = Size.for_rows(len(folds.training[0]), examples)
        return try_style(NetworkFolds(examples, folds, size), STYLES["smooth"]).means

    if errors is not None:
        squares, errors = sample.take(rows).squared_errors(validated(sample)), errors[rows]
        variance, least = squares.mean(), 0.01 * np.median(errors) ** 2 + 1e-6 * squares.mean()
        for _ in range(10):
            weights = sample.weights[rows] / (variance + errors**2) ** 2
            variance = max(np.average(squares - errors**2, weights=weights), least)
        return {"logarithmic": False, "scatter": float(np.sqrt(variance))}
    variances = []
    for scaled in (sample, sample.fitted_as(True, None)):
        losses = scaled.take(rows).problem(x[rows]).losses(validated(scaled))
        variances.append(folds.mean(losses) * scaled.target.spread**2)
    measured = sample.weights * (True if sample.limit is None else sample.limit == 0) + 1e-300
    typical = np.exp(np.average(np.log(y), weights=measured))
    return {"logarithmic": bool(variances[1] * typical**2 < variances[0]), "scatter": None}


@dataclass(frozen=True)
class _Rival:
    """A network's `share` of a blend with the curves, and how that does."""

    outcome: Outcome
    share: float
    search: NetworkSearch


class ModelSearch:
    """Chooses a model on the `leading` rows, of `most_indices` and the `independent` predictors.

    Redundant predictors may stand in for those if `select`, and useless ones are then dropped.

    Attributes
    ----------
    choices : dict
        The parameters of the chosen model that this search decides.
    chosen : Outcome
    outcomes, by_columns : list of Outcome
        All that were tried, and the chosen model on ever fewer predictors.
    order : array
        The predictors from most to least useful.
    full_directions : array of shape (columns, indices)
        Those of the model before any predictor was dropped.
    """

    order: Array
    full_directions: Array

    def __init__(
        self, leading: LeadingRows, independent: Array, most_indices: int, select: bool
    ) -> None:
        allowed = None if select else np.union1d(independent, leading.held)
        self.search = search = SampledSearch(leading, TREATMENTS, allowed)
        self.ranking, self._select = search.candidates.ranking, select
        self.tables = ResultTables(self.ranking, leading.rows)
        self._most_columns = len(np.union1d(independent, leading.held))
        rank = int(search.scales["raw"].terms.of_predictors(independent).sum())
        self._most_indices = min(most_indices, rank)
        self._may_blend_any = most_indices >= rank

        has_curves = self.ranking.mean.means.shape[1] <= tuning.MOST_CURVE_OUTPUTS
        self._networks: dict[str, NetworkSearch] = {}
        self._others: list[Outcome] = []
        first = None
        if not has_curves or search.candidates.n_rows >= tuning.FEWEST_NETWORK_ROWS:
            # Long tails harm a network more than they do curves.
            first = self._network_for("monotone" if "monotone" in search.scales else "raw")
        self._grown = self._grow_curves(first) if has_curves else None
        self._rival = self._best_rival() if first else None
        best = self._rival.outcome if self._rival else self._grown
        assert best is not None
        self.found_signal = self.ranking.finds_something(best)
        self.share = self._rival.share if self._rival else 0.0
        self.treatment: str = best.parameters["columns"]
        self.choices: dict[str, Any] = {"treatment": self.treatment, "share": self.share}
        self.chosen, self.by_columns = best, [best]
        if self._grown and self.share < 1:
            self._choose_curves(self._grown)
        if self._rival:
            self._choose_network(self._rival)
        if not self.found_signal:
            self.chosen = self.ranking.mean
            self.choices = {
                "treatment": self.treatment,
                "share": 0.0,
                "curves": {"features": self.order[:1].tolist()},
            }

    @property
    def outcomes(self) -> list[Outcome]:
        """Curves in the order tried, then networks and blends."""
        return [*self.ranking.candidates, *self._others]

    def without(self, sets: Sequence[Array]) -> list[Array]:
        """The validated predictions of the model before selection, refitted without each set."""
        rival, share = self._rival, self.share
        if rival and not rival.search.on_columns:
            rival, share = None, 0.0
        of_network = rival.search.without(sets) if rival else []
        if share == 1 or not self._grown:
            return of_network
        of_curves = self.search.candidates.without(self._grown, sets)
        if not share:
            return of_curves
        return [self._blended(*pair, share) for pair in zip(of_curves, of_network, strict=True)]

    def _network_for(self, treatment: str) -> NetworkSearch:
        """The search for one treatment, which has tried its first style."""
        if treatment not in self._networks:
            self._networks[treatment] = NetworkSearch(self.search, treatment, self._most_indices)
            self._networks[treatment].try_styles(list(STYLES)[:1])
        return self._networks[treatment]

    def _grow_curves(self, network: NetworkSearch | None) -> Candidate:
        candidates, most = self.search.candidates, min(self._most_indices, _MOST_CURVE_INDICES)
        contenders = candidates.begin(start_names(candidates.problem), allow_unrefined=True)
        rival = network.outcome(network.ensemble()[1], 0) if network else None
        candidates.grow(contenders, 1, most, rival)
        candidates.follow_wave(most)
        candidates.sharpen()
        grown = candidates.simplest(1)
        return grown if self.ranking.finds_something(grown) else self.ranking.best(contenders)

    def _best_rival(self) -> _Rival | None:
        """The best use of a network, if that clearly beats the curves alone."""
        grown, ranking = self._grown, self.ranking
        if grown:
            self._network_for(grown.recipe.columns)
        rivals = list(map(self._best_share, self._networks.values()))
        self._others = [each.outcome for each in rivals]
        rival = rivals[self._others.index(ranking.best(self._others))]
        if grown and not ranking.beats(rival.outcome, grown, 0.0, tuning.NEGLIGIBLE):
            return None
        rival.search.try_styles(list(STYLES)[1:])
        rival = self._best_share(rival.search)
        self._others.append(rival.outcome)
        if grown and not ranking.beats(
            rival.outcome, grown, tuning.CLEAR_SIGMAS, tuning.NEGLIGIBLE
        ):
            return None
        return rival

    def _best_share(self, search: NetworkSearch) -> _Rival:
        grown, ranking, means = self._grown, self.ranking, search.ensemble()[1]
        alone = _Rival(search.outcome(means, search.n_indices), 1.0, search)
        if not grown or grown.recipe.columns != search.treatment:
            return alone
        if not self._may_blend_any and grown.n_indices + search.n_indices > self._most_indices:
            return alone
        parameters = grown.parameters | alone.outcome.parameters | {"link": "blend"}
        parameters |= {name: grown.parameters[name] for name in ("start", "n_curves", "n_knots")}
        blends = [
            ranking.outcome(self._blended(grown.means, means, share), parameters)
            for share in tuning.SHARES
        ]
        best = ranking.best(blends)
        is_close = not ranking.beats(best, alone.outcome, tuning.BLEND_SIGMAS, tuning.BLEND_GAIN)
        if is_close and ranking.beats(alone.outcome, grown, tuning.CLEAR_SIGMAS, tuning.NEGLIGIBLE):
            return alone
        return _Rival(best, tuning.SHARES[blends.index(best)], search)

    def _blended(self, of_curves: Array, of_network: Array, share: float) -> Array:
        classifies = bool(self.search.leading.sample.target.n_classes)
        own, other = (scores_of(each.astype(float), classifies) for each in (of_curves, of_network))
        scores = (1 - share) * own + share * other
        return chances_of(scores) if classifies else scores

    def _choose_curves(self, grown: Candidate) -> None:
        search = self.search
        ladder = search.candidates.prune(grown) if self._select else [grown]
        allowed = [each for each in ladder if each.n_columns <= self._most_columns]
        chosen = self.ranking.fewest_columns(allowed or ladder)
        full, model, self.order = search.refit(grown, chosen.n_columns)
        self.by_columns, self.full_directions = list(ladder), full.directions
        terms = search.scales[self.treatment].terms
        directions = model.directions @ model.fit.link.axes
        self.choices["curves"] = {
            "features": np.unique(terms.predictors[model.used]).tolist(),
            "start": grown.recipe.start,
            "refined": grown.recipe.refined,
            "n_components": model.fit.n_indices,
            "n_knots": model.fit.link.n_knots,
            "line": grown.is_line,
            "directions": {
                name: row.tolist()
                for name, row, is_used in zip(terms.names, directions, model.used, strict=True)
                if is_used
            },
        }
        if not self.share:
            self.chosen = chosen
            self.choices["widening"] = self._optimism(chosen, model)

    def _choose_network(self, rival: _Rival) -> None:
        search = rival.search
        shrunk = search.shrink(self._select)
        self._others += search.outcomes
        self.choices["widening"] = shrunk.optimism**self._fold_share
        self.choices["network"] = {
            "features": sorted(shrunk.order[: shrunk.n_columns].tolist()),
            "n_components": shrunk.directions.shape[1],
            "styles": search.ensemble()[0],
        }
        if self.share == 1 or (search.on_columns and self.share >= 0.5):
            self.order, self.by_columns = shrunk.order, shrunk.by_columns
            self.full_directions = shrunk.directions

    @property
    def _fold_share(self) -> float:
        """The folds' models have this share of the final one's rows, and so overfit more."""
        return self.search.candidates.n_rows / len(self.search.leading.sample)

    def _optimism(self, validated: Candidate, model: Model) -> float:
        """How much larger the errors of new rows are than the residuals of the refitted `model`."""
        folded, sample = self.search.folded, self.search.leading.sample
        if sample.target.n_classes:
            return 1.0
        folds = folded.folds
        problem = folded.problems[self.treatment].take(np.concatenate(folds.validation))
        sizes = np.sqrt(problem.losses(model.predict(problem.x))), np.sqrt(validated.losses)
        seen, unseen = (folds.mean(np.minimum(each, np.quantile(each, 0.95))) for each in sizes)
        excess = (unseen / max(seen, 1e-9) - 1) * self._fold_share
        return 1 + float(np.clip(excess, 0, _MOST_OPTIMISM))
