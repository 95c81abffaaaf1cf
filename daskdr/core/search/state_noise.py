"""The doubt that a gap or a level adds to a prediction, beyond what the link has learnt.

A link learns little about a state that few rows have, and nothing about an unseen level.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, logsumexp

from daskdr.core.arrays import Array
from daskdr.core.gaps import gap_kinds
from daskdr.core.network.mixture import Mixture
from daskdr.core.network.outputs import Targets
from daskdr.core.projection import Directions
from daskdr.core.search.index_link import IndexLink
from daskdr.core.search.scaling import Observations
from daskdr.core.search.terms import GAP, LEVEL, VALUE, Terms

_USUAL_ROWS, _ROWS_PER_GAP = 256, 500
# A gap's coefficients and the link can together fit about so many of its rows exactly.
_FITTED_ROWS = 5
# As shares of the target's variance.
_TRIED_VARIANCES = np.append(0, np.geomspace(1e-6, 16, 48))


@dataclass(frozen=True, eq=False)
class StateNoise:
    """A row's variance grows by ``base + terms @ by_term``: that of ln y, if `logarithmic`."""

    base: float
    by_term: Array
    logarithmic: bool

    def variances(self, terms: Array, means: Callable[[], Array]) -> Array:
        """(n,): what is added in the target's units. `means` gives the rows' predictions."""
        own = np.flatnonzero(self.by_term)
        added = np.maximum(self.base + np.nan_to_num(terms[:, own]) @ self.by_term[own], 0)
        return np.asarray(np.expm1(added) * means() ** 2 if self.logarithmic else added)


def fit_state_noise(
    sample: Observations, used: Array, terms: Terms, directions: Directions, link: IndexLink
) -> StateNoise | None:
    """That of a model of the `used` predictors. None for classes, or without gaps and levels."""
    if sample.target.n_classes or not np.isin(terms.kinds, (LEVEL, GAP)).any():
        return None
    rows, of_gaps = _rows_of_gaps(sample.x, used, terms)
    seen = sample.take(rows)
    values = terms.apply(seen.x[:, used].astype(float))
    indices = directions.project(values)
    usual = link.scores(indices[:_USUAL_ROWS])

    def loss_without(j: int, gap: int | None = None) -> float:
        """The mean squared change of the score, if predictor j had this gap or an unseen level."""
        own = np.flatnonzero(terms.predictors == j)
        blank = np.where(terms.kinds[own] == VALUE, terms.fills[j], own == gap)
        moves = (blank - values[:_USUAL_ROWS, own]) @ directions.components[:, own].T
        return float(np.mean((link.scores(indices[:_USUAL_ROWS] + moves) - usual) ** 2))

    base, by_term = 0.0, np.zeros(len(terms))
    noise = link.mixture(indices[:_USUAL_ROWS]).variances().mean() + 1e-24
    for j in np.unique(terms.predictors[terms.kinds == LEVEL]).tolist():
        # A level's effect is as doubtful as the levels differ, until its own rows pin it down.
        own, column = (terms.predictors == j) & (terms.kinds == LEVEL), sample.x[:, used[j]]
        counts = np.bincount(column[column >= 0].astype(np.intp), minlength=own.sum())
        between = loss_without(j)
        by_term[own] = between / (1 + counts * between / noise) - between
        by_term[(terms.predictors == j) & ~own] = -between
        base += between
    added = base + values @ by_term
    # Gaps often come together, so the commonest are first given what they can account for.
    for gap, own in sorted(of_gaps.items(), key=lambda each: -len(each[1])):
        if len(own):
            mixture = link.mixture(indices[own], added[own].clip(0))
            targets = seen.take(own).examples(indices[own]).targets
            variance = _gap_variance(mixture, targets, loss_without(terms.predictors[gap], gap))
            by_term[gap] += variance
            added += variance * values[:, gap]
    units = sample.target.spread**2
    return StateNoise(base * units, by_term * units, sample.target.logarithmic)


def _rows_of_gaps(x: Array, used: Array, terms: Terms) -> tuple[Array, dict[int, Array]]:
    """The leading rows, then some with each gap; and for each gap's term, their places in those."""
    found = {
        gap: np.flatnonzero(gap_kinds(x[:, used[terms.predictors[gap]]]) == terms.keys[gap])
        for gap in np.flatnonzero(terms.kinds == GAP).tolist()
    }
    found = {gap: own[:_ROWS_PER_GAP] for gap, own in found.items()}
    rows = np.unique(np.concatenate([np.arange(min(len(x), _USUAL_ROWS)), *found.values()]))
    return rows, {gap: rows.searchsorted(own) for gap, own in found.items()}


def _gap_variance(mixture: Mixture, targets: Targets, expected: float) -> float:
    """The `expected` cost of a lost value, moved to within two sigma of what its rows show."""
    errors = 0 if targets.errors is None else targets.errors[:, None] ** 2
    variances = mixture.deviations**2 + errors + _TRIED_VARIANCES[:, None, None] + 1e-24
    z = (targets.y[:, None] - mixture.means) / np.sqrt(variances)
    logs = -(z**2 + np.log(variances)) / 2
    if targets.limit is not None:
        limits = targets.limit != 0
        logs[:, limits] = log_ndtr(-targets.limit[limits, None] * z[:, limits])
    likelihoods = logsumexp(logs, axis=2, b=mixture.weights).sum(axis=1)
    # As in restricted maximum likelihood, the rows that the fit used up are discounted.
    likelihoods += min(len(targets.y), _FITTED_ROWS) * np.log(np.mean(variances, axis=(1, 2))) / 2
    allowed = _TRIED_VARIANCES[likelihoods >= likelihoods.max() - 2]
    return float(np.clip(expected, allowed.min(), allowed.max()))
