"""The link of the default model: a sum of curves, a network, or a weighted mean of the two."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import expit, logit, logsumexp

from daskdr.core.arrays import Array
from daskdr.core.link import TypicalRows
from daskdr.core.network.layers import Activations, Network
from daskdr.core.network.mixture import Mixture
from daskdr.core.network.outputs import member_means, mixture_parts
from daskdr.core.search.curves import CurveSum
from daskdr.core.search.footprint import Footprint
from daskdr.core.search.scaling import FARTHEST, TargetScale

_TILE_ROWS = 4096
_LEAST_CHANCE = 1e-9
# A part with next to no weight is poorly fitted, so its width must not inflate a lognormal mean.
_WIDEST_IN_MEAN = 2.0


def network_means(network: Network, x: Array, n_classes: int) -> Array:
    """(rows, outputs): the expected targets, which for two classes are those of the second."""
    means = network.over_rows(x, lambda each: member_means(each.outputs, n_classes).mean(axis=0))
    return np.asarray(means[n_classes == 2 :].T, float)


def scores_of(means: Array, classifies: bool) -> Array:
    """The scores that give these expected targets: for classes, their log odds."""
    return np.asarray(logit(means.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE))) if classifies else means


def chances_of(scores: Array) -> Array:
    """The inverse of `scores_of` for classes. Those of several add up to one."""
    chances: Array = expit(scores) + 1e-300
    return chances if chances.shape[1] == 1 else chances / chances.sum(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class IndexLink:
    """Its score is that of the curves, plus `share` times that of the network.

    The score is the mean of the standardised target, or the log odds of each class. The network's
    mixture, moved to that mean, is the target's distribution.

    Attributes
    ----------
    splines : CurveSum
    network : Network or None
        None for classes, if it has no share.
    share : float
    target : TargetScale
    floor : float
        No value lies below this: just above zero for a positive target, else minus infinity.
    footprint : Footprint or None
        None only while the link is being fitted.
    """

    splines: CurveSum
    network: Network | None
    share: float
    target: TargetScale
    floor: float = -np.inf
    footprint: Footprint | None = None

    def mean(self, indices: Array) -> Array:
        """(n,): the conditional mean. For classes, (n, classes): their probabilities."""
        return _by_tiles(self._mean, indices)

    def distribution(self, indices: Array) -> MixtureDistribution:
        """The conditional distribution of a numeric target."""
        return MixtureDistribution(self, indices, np.zeros(len(indices)))

    def outside(self, indices: Array) -> Array:
        """(n,): whether each row is far from the training rows."""
        return _by_tiles(lambda tile: self._beyond(tile)[0] > 0, indices)

    def typical_rows(self) -> TypicalRows:
        """The centres of clusters of the training rows, which themselves are not kept."""
        assert self.footprint is not None
        return self.footprint.typical_rows()

    def curves(self, indices: Array) -> Array:
        """What each curve adds to the score of the last output, centred on the training rows."""
        typical = self.typical_rows()
        usual = typical.weights @ self.splines.parts(typical.indices)
        return np.asarray((self.splines.parts(np.asarray(indices)) - usual) * self.target.spread)

    def scores(self, indices: Array, of_network: Array | None = None) -> Array:
        """(n, outputs). `of_network` saves running the network again."""
        within = indices
        if self.footprint and not self._is_straight:
            # Beyond the rows nothing holds a curve, and it can run off at any slope.
            within = indices.clip(*self.footprint.bounds)
        scores = self.splines.scores(within)
        if self.share and self.network:
            if of_network is None:
                of_network = network_means(self.network, indices, self.target.n_classes)
            scores += self.share * scores_of(of_network, self.splines.logistic)
        if self.splines.logistic or self._is_straight:
            return scores
        return np.asarray(scores.clip(*self.splines.limits))

    def mixture(self, indices: Array, added: Array | float = 0.0) -> Mixture:
        """The distribution of the standardised target, with a variance `added` to every part."""
        assert self.network is not None
        parts = self.network.over_rows(indices, _ensemble_parts)
        weights, means, deviations = np.array(parts.transpose(0, 2, 1), float, order="C")
        weights /= weights.sum(axis=1, keepdims=True)
        own = np.einsum("ij,ij->i", weights, means)[:, None]
        means += self.scores(indices, own) - own
        return Mixture(weights, means, np.sqrt(deviations**2 + np.reshape(added, (-1, 1))))

    def extrapolated(self, indices: Array, added: Array) -> tuple[Mixture, Array]:
        """The `mixture`, wider the farther a row lies outside, and each row's least value."""
        distances, slopes = self._beyond(indices)
        mixture = self.mixture(indices, added + (slopes * distances * (1 + distances)) ** 2)
        return mixture, self._floors(indices)

    def in_terms_of(self, mixing: Array, shift: Array) -> IndexLink:
        """The same function of new indices v, where the old ones are ``v @ mixing + shift``."""
        network = self.network and self.network.in_terms_of(mixing, shift)
        return replace(self, splines=self.splines.in_terms_of(mixing, shift), network=network)

    @property
    def _is_straight(self) -> bool:
        return not self.share and self.splines.is_straight()

    def _beyond(self, indices: Array) -> tuple[Array, Array]:
        assert self.footprint is not None
        return self.footprint.beyond(indices)

    def _floors(self, indices: Array) -> Array:
        """A line that has left the data goes on through zero, as it would in a linear fit."""
        floors = np.full(len(indices), self.floor)
        if self._is_straight and self.floor > -np.inf:
            below = np.flatnonzero(self.target.values(self.scores(indices)[:, 0]) < self.floor)
            floors[below[self._beyond(indices[below])[0] > 0]] = -np.inf
        return floors

    def _mean(self, indices: Array) -> Array:
        if self.target.n_classes:
            return self.target.predictions(chances_of(self.scores(indices)))
        if self.target.logarithmic:
            return np.exp(_log_moment(self.mixture(indices), self.target, 1))
        return np.maximum(self.target.predictions(self.scores(indices)), self._floors(indices))


@dataclass(frozen=True)
class MixtureDistribution:
    """A link's distributions at some indices, with variances `added` in standardised units.

    The mixtures are made a few rows at a time, since they are far larger than the results.
    """

    link: IndexLink
    indices: Array
    added: Array

    def quantiles(self, levels: Array) -> Array:
        """(n, levels)"""

        def of_tile(indices: Array, added: Array) -> Array:
            mixture, floors = self.link.extrapolated(indices, added)
            values = self.link.target.values(mixture.quantiles(np.asarray(levels, float)))
            return np.asarray(np.maximum(values, floors[:, None]))

        return _by_tiles(of_tile, self.indices, self.added)

    def deviation(self) -> Array:
        """(n,)"""
        return _by_tiles(self._deviation, self.indices, self.added)

    def cdf(self, y: Array) -> Array:
        """(n, m). What the mixture puts below the floor lies at the floor."""

        def of_tile(indices: Array, added: Array, y: Array) -> Array:
            mixture, floors = self.link.extrapolated(indices, added)
            probabilities = mixture.cdf(self.link.target.standardised(y))
            reached = np.flatnonzero((y < self.link.floor).any(axis=0))
            probabilities[:, reached] *= y[:, reached] >= floors[:, None]
            return probabilities

        if len(y) == 1:
            return _by_tiles(partial(of_tile, y=y), self.indices, self.added)
        return _by_tiles(of_tile, self.indices, self.added, y)

    def mode(self) -> Array:
        """(n,)"""
        return _by_tiles(self._mode, self.indices, self.added)

    def widened(self, variances: Array) -> MixtureDistribution:
        """The same with these variances, in the target's units, added to each row's."""
        target = self.link.target
        if target.logarithmic:
            variances = np.log1p(variances / self.link.mean(self.indices) ** 2)
        return replace(self, added=self.added + variances / target.spread**2)

    def _deviation(self, indices: Array, added: Array) -> Array:
        mixture, target = self.link.extrapolated(indices, added)[0], self.link.target
        if not target.logarithmic:
            return np.asarray(target.spread * np.sqrt(mixture.variances()))
        first, second = (_log_moment(mixture, target, order) for order in (1, 2))
        return np.asarray(np.exp(first) * np.sqrt(np.expm1((second - 2 * first).clip(0, 700))))

    def _mode(self, indices: Array, added: Array) -> Array:
        (mixture, floors), target = self.link.extrapolated(indices, added), self.link.target
        if target.logarithmic:
            # The density of y is that of its logarithm over y, which is again a mixture.
            shifts = target.spread * mixture.deviations**2
            logs = np.log(mixture.weights) + target.spread * (shifts / 2 - mixture.means)
            weights = np.exp(logs - logs.max(axis=1, keepdims=True))
            mixture = Mixture(weights, mixture.means - shifts, mixture.deviations)
        return np.asarray(np.maximum(target.values(mixture.mode()), floors))


def _ensemble_parts(activations: Activations) -> Array:
    """(3, parts of all members, rows): weights, means and deviations."""
    weights, means, logs = mixture_parts(activations.outputs)
    return np.array([weights, means, np.exp(logs)]).reshape(3, -1, weights.shape[-1])


def _log_moment(mixture: Mixture, target: TargetScale, order: int) -> Array:
    """The logarithm of the mean of a power of y, whose standardised logarithm is the mixture."""
    usual = np.sqrt(mixture.variances())[:, None]
    deviations = target.spread * np.minimum(mixture.deviations, _WIDEST_IN_MEAN * usual)
    logs = order * (target.centre + target.spread * mixture.means) + (order * deviations) ** 2 / 2
    return np.asarray(np.minimum(logsumexp(logs, axis=1, b=mixture.weights), 700))


def _by_tiles(function: Callable[..., Array], indices: Array, *beside: Array) -> Array:
    """`function` of the indices and of the arrays `beside` them, a few rows at a time."""
    found = np.zeros(0)
    for start in range(0, max(len(indices), 1), _TILE_ROWS):
        rows = slice(start, start + _TILE_ROWS)
        tile = np.ascontiguousarray(indices[rows].clip(-FARTHEST, FARTHEST), float)
        part = function(tile, *(each[rows] for each in beside))
        if len(tile) == len(indices):
            return part
        if not start:
            found = np.empty((len(indices), *part.shape[1:]), part.dtype)
        found[rows] = part
    return found
