"""New networks, and their training on batches of rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.network.layers import WAVE_RATE, WAVE_SHARE, Network
from daskdr.core.network.optimizer import Soap
from daskdr.core.network.outputs import Targets, loss_gradient

_RATE, _WARMING_STEPS, _COOLING_SHARE = 0.03, 20, 0.7
# A style's decay is for this many rows. Fewer rows need more, by the root of the ratio.
_USUAL_ROWS = 10_000
# Sines start along single columns, with from one to this many radians to a standard deviation.
_MOST_FREQUENCY = 20.0


class Style(NamedTuple):
    """What a member is like: how strongly its weights decay, and whether it has sines."""

    decay: float
    wavy: bool = False


@dataclass(frozen=True)
class Examples:
    """Standardised columns (rows, columns), their targets and their weights."""

    x: Array
    targets: Targets
    weights: Array

    def take(self, rows: Array | slice) -> Examples:
        """Some of the rows."""
        return Examples(self.x[rows], self.targets.take(rows), self.weights[rows])


class Member(NamedTuple):
    """A member's style, the rows that it learns from, and the seed of all its chances."""

    style: Style
    rows: Array
    seed: int


def new_network(
    mixing: Array, widths: Sequence[int], biases: Array, members: Sequence[Member]
) -> Network:
    """Random members with hidden layers of these `widths`, whose outputs start near `biases`."""
    n_inputs, parts = len(mixing), []
    before = [n_inputs, *widths[:-1], widths[-1] + n_inputs] if widths else [n_inputs]
    for style, _, seed in members:
        random = np.random.default_rng([seed, 0])
        layers = [
            random.normal(size=(units, size + 1)) / np.sqrt(size + 1)
            for units, size in zip([*widths, len(biases)], before, strict=True)
        ]
        layers[-1] *= 0.05
        layers[-1][:, -1] = biases
        if style.wavy:
            waves = layers[0][-(widths[0] // WAVE_SHARE) :]
            columns = np.linalg.pinv(mixing[:, :-1])[mixing[:, :-1].any(axis=0)]
            along = columns[np.resize(random.permutation(len(columns)), len(waves))]
            rates = _MOST_FREQUENCY ** random.random((len(waves), 1))
            phases = random.uniform(-np.pi, np.pi, len(waves))
            waves[:] = np.column_stack([along * rates, phases]) / WAVE_RATE
        stacked = tuple(layer[None].astype(np.float32) for layer in layers)
        parts.append(Network(mixing[None].astype(np.float32), stacked, np.array([style.wavy])))
    return Network.joined(parts)


def trained(
    network: Network,
    examples: Examples,
    members: Sequence[Member],
    n_steps: int,
    batch_rows: int,
    pace: float = 1.0,
) -> Network:
    """The network after `n_steps`, at `pace` times the usual rate. Members do not interact."""
    network = network.take(np.arange(len(network)))
    columns = np.ones((len(examples.x), examples.x.shape[1] + 1), np.float32)
    columns[:, :-1] = examples.x
    targets = examples.targets.single()
    draws = np.array([_draws(each, examples.weights, n_steps * batch_rows) for each in members])
    optimizers = list(map(Soap, network.layers, _decays(network, members)))
    activations = None
    for step in range(n_steps):
        rows = draws[:, step * batch_rows : (step + 1) * batch_rows]
        activations = network.forward(columns.take(rows, axis=0).mT, activations)
        pulls = loss_gradient(activations.outputs, targets.take(rows[:, None]))
        share = min((step + 1) / _WARMING_STEPS, 1, (n_steps - step) / (_COOLING_SHARE * n_steps))
        for number, at_sums in network.backward(activations, pulls):
            optimizers[number].step(at_sums @ activations.inputs[number].mT, pace * _RATE * share)
    return network


def _draws(member: Member, weights: Array, count: int) -> Array:
    """Rows in random order, each as often as its weight says, so that a batch needs no weights."""
    random, totals = np.random.default_rng([member.seed, 1]), np.cumsum(weights[member.rows])
    size = min(len(totals), count)
    rounds = []
    for _ in range(-(-count // size)):
        places = (random.permutation(size) + random.random()) * (totals[-1] / size)
        rounds.append(member.rows[np.searchsorted(totals[:-1], places)].astype(np.int32))
    return np.concatenate(rounds)[:count]


def _decays(network: Network, members: Sequence[Member]) -> list[Array]:
    """For each weight. Sines keep their frequencies, and the outputs their levels."""
    strengths = [each.style.decay * np.sqrt(_USUAL_ROWS / len(each.rows)) for each in members]
    decays = [np.reshape(strengths, (-1, 1, 1)) * np.ones(each.shape) for each in network.layers]
    decays[0][network.wavy, -(decays[0].shape[1] // WAVE_SHARE) :] = 0
    decays[-1][..., -1] = 0
    return decays
