"""The tasks that fit networks. Those that validate give each fold a member, trained together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.network.layers import Network
from daskdr.core.network.newton import IndexNetwork
from daskdr.core.network.training import Examples, Member, Style
from daskdr.core.search import networks
from daskdr.core.search.index_link import network_means
from daskdr.core.search.networks import Size, Spread
from daskdr.core.search.validation import Folds


@dataclass(frozen=True)
class Validated:
    """A member for each fold, with its expected targets and surprises on the validation rows."""

    network: Network
    means: Array
    surprises: Array


@dataclass(frozen=True)
class NetworkFolds:
    """Examples, their folds, and the size of the members that learn them."""

    examples: Examples
    folds: Folds
    size: Size

    def members(self, style: Style) -> list[Member]:
        """One for each fold. A refit sees the same batches whatever it has lost."""
        return [Member(style, rows, fold) for fold, rows in enumerate(self.folds.training)]

    def validated(self, network: Network) -> Validated:
        """Each member on its own fold."""
        x, n_classes = self.examples.x, self.examples.targets.n_classes
        pairs = [(network.take([fold]), rows) for fold, rows in enumerate(self.folds.validation)]
        means = np.vstack([network_means(member, x[rows], n_classes) for member, rows in pairs])
        surprises = [networks.surprises(member, self.examples, rows) for member, rows in pairs]
        return Validated(network, means.astype(np.float32), np.concatenate(surprises))

    def steepness(self, network: Network) -> list[Array]:
        """That of each member, on its own training rows."""
        return [
            networks.steepness(network.take([fold]), self.examples, rows)
            for fold, rows in enumerate(self.folds.training)
        ]


def try_style(folded: NetworkFolds, style: Style) -> Validated:
    """New members of one style."""
    return folded.validated(networks.fitted(folded.examples, folded.members(style), folded.size))


def try_directions(
    folded: NetworkFolds, task: tuple[Network, Style, Spread, Sequence[Sequence[Array]]]
) -> list[Validated]:
    """The members refitted to see only some directions: for each trial, those of each fold."""
    network, style, spread, trials = task
    seeing = [
        networks.seeing(network.take([fold]), spread, directions)
        for trial in trials
        for fold, directions in enumerate(trial)
    ]
    members = folded.members(style) * len(trials)
    refitted = networks.refitted(Network.joined(seeing), folded.examples, members, folded.size)
    positions = np.arange(len(members)).reshape(len(trials), -1)
    return [folded.validated(refitted.take(each)) for each in positions]


def fit_members(shared: tuple[Examples, Size], members: Sequence[Member]) -> Network:
    """Some members of the final ensemble."""
    return networks.fitted(shared[0], members, shared[1])


def on_indices(
    network: Network, examples: Examples, members: Sequence[Member], size: Size, most: int
) -> IndexNetwork:
    """The network of at most `most` indices, which the members share."""
    spread = Spread.of(examples.x)
    directions = spread.axes(networks.steepness(network, examples, members[0].rows))
    network = network.in_terms_of(*spread.regression(directions[:, :most]))
    if most < directions.shape[1]:
        indexed = replace(examples, x=examples.x @ directions[:, :most])
        network = networks.refitted(network, indexed, members, size, thorough=True)
    return IndexNetwork(network, directions[:, :most])
