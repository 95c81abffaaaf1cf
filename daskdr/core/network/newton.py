"""What a Newton step on a whole ensemble needs: a loss that adds up over rows, and its equations.

A network has too many weights to solve for, but most combinations of them change next to nothing.
The step keeps to the steepest: products of the principal axes of a layer's inputs and gradients.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.network.layers import Activations, Network
from daskdr.core.network.outputs import SQUARED_ERROR, ensemble_means, ensemble_surprises
from daskdr.core.network.training import Examples

_TILE_ROWS = 512
_AXES_ROWS = 8192
# An axis of the inputs may vary far more once the layer before has moved.
_LEAST_VARIANCE = 0.03


class Layer(NamedTuple):
    """A layer's inputs and a gradient at its sums, each (members, units, rows)."""

    inputs: Array
    pulls: Array


@dataclass(frozen=True)
class IndexNetwork:
    """A `network` of ``x @ directions``. The directions count as one more layer, the last.

    Its loss is that of training: the surprise and, for a number, the squared error in units of the
    `noise`, which is the variance about the mean. Without `noise`, it is the surprise alone.
    """

    network: Network
    directions: Array
    noise: float | None = None

    def loss(self, examples: Examples) -> float:
        """The total loss."""
        return sum(self._loss(*each)[0] for each in self._tiles(examples))

    def gradient(self, examples: Examples) -> tuple[float, list[Array]]:
        """The total loss, and its gradient in the shape of each layer."""
        total, gradients = 0.0, [np.zeros(each.shape) for each in self._weights]
        for tile, activations in self._tiles(examples):
            loss, pulls = self._loss(tile, activations)
            total += loss
            for own, layer in zip(gradients, self._layers(tile, activations, pulls), strict=True):
                own += layer.pulls @ layer.inputs.mT
        return total, gradients

    def scores(self, examples: Examples) -> Iterator[list[Layer]]:
        """For each tile of rows, gradients whose outer products add up to the loss's curvature.

        Those of a log likelihood do (Berndt et al. 1974). Those of the mean, which give the squared
        error's, are added with alternating signs, so that the cross terms cancel.
        """
        for tile, activations in self._tiles(examples):
            pulls = ensemble_surprises(activations.outputs, tile.targets)[1]
            if self.noise:
                sizes = np.resize([1, -1], len(tile.x)) * np.sqrt(self._precisions(tile))
                pulls += ensemble_means(activations.outputs)[1] * sizes.astype(np.float32)
            pulls *= np.sqrt(tile.weights, dtype=np.float32)
            yield self._layers(tile, activations, pulls)

    def moved(self, changes: Sequence[Array]) -> IndexNetwork:
        """With a change added to each layer."""
        *layers, directions = (a + b for a, b in zip(self._weights, changes, strict=True))
        network = replace(self.network, layers=tuple(each.astype(np.float32) for each in layers))
        return replace(self, network=network, directions=directions[0].T)

    @property
    def _weights(self) -> list[Array]:
        return [*self.network.layers, self.directions.T[None]]

    def _loss(self, tile: Examples, activations: Activations) -> tuple[float, Array]:
        """That of a tile, and its gradient at the outputs."""
        losses, pulls = ensemble_surprises(activations.outputs, tile.targets)
        if self.noise:
            means, slopes = ensemble_means(activations.outputs)
            misses, precisions = means - tile.targets.y, self._precisions(tile)
            losses += precisions * misses**2 / 2
            pulls += slopes * (precisions * misses).astype(np.float32)
        return float(tile.weights @ losses), pulls * tile.weights.astype(np.float32)

    def _precisions(self, tile: Examples) -> Array | float:
        assert self.noise
        errors = tile.targets.errors
        return SQUARED_ERROR / (self.noise + (0 if errors is None else errors**2))

    def _tiles(self, examples: Examples) -> Iterator[tuple[Examples, Activations]]:
        """A few rows at a time, with activations that the next tile's overwrite."""
        activations = None
        for start in range(0, len(examples.x), _TILE_ROWS):
            tile = examples.take(slice(start, start + _TILE_ROWS))
            indices = np.vstack([(tile.x @ self.directions).T, np.ones(len(tile.x))], dtype="f4")
            spent = activations if len(tile.x) == _TILE_ROWS else None
            activations = self.network.forward(indices, spent)
            yield replace(tile, targets=tile.targets.single()), activations

    def _layers(self, tile: Examples, activations: Activations, pulls: Array) -> list[Layer]:
        at_sums = dict(self.network.backward(activations, pulls))
        at_indices = len(self.network) * self.network.column_gradients(activations, at_sums)
        layers = [Layer(each, at_sums[number]) for number, each in enumerate(activations.inputs)]
        return [*layers, Layer(tile.x.T[None].astype(np.float32), at_indices[None])]


class _Axes(NamedTuple):
    """A layer's principal axes, and which (member, pull's axis, input's axis) are in use."""

    of_pulls: Array
    of_inputs: Array
    used: tuple[Array, ...]


@dataclass(frozen=True)
class Subspace:
    """Changes to the weights. Each is the outer product of two axes of one layer.

    All move their layer's sums about as far, which is what limits a step.
    """

    layers: list[_Axes]

    @staticmethod
    def of(model: IndexNetwork, examples: Examples, size: int) -> Subspace:
        """The `size` changes that most affect the loss of the leading examples."""
        examples = examples.take(slice(_AXES_ROWS))
        moments = [
            [(each.pulls @ each.pulls.mT, each.inputs @ each.inputs.mT) for each in layers]
            for layers in model.scores(examples)
        ]
        axes, effects = [], []
        for tiles in zip(*moments, strict=True):
            (of_pulls, pull_axes), (of_inputs, input_axes) = (
                np.linalg.eigh(np.sum(each, axis=0, dtype=float) / len(examples.x))
                for each in zip(*tiles, strict=True)
            )
            variances = of_inputs[:, None] + _LEAST_VARIANCE
            axes.append((pull_axes.astype("f4"), (input_axes / np.sqrt(variances)).astype("f4")))
            effects.append(of_pulls[..., None] * of_inputs[:, None] / variances)
        least = np.sort(np.concatenate(effects, axis=None))[-size:][0]
        used = [np.nonzero(each >= least) for each in effects]
        return Subspace([_Axes(*pair, own) for pair, own in zip(axes, used, strict=True)])

    def __len__(self) -> int:
        return sum(len(each.used[0]) for each in self.layers)

    def along(self, gradients: Sequence[Array]) -> Array:
        """A gradient's slope along each change."""
        pairs = zip(self.layers, gradients, strict=True)
        return np.concatenate([(a.of_pulls.mT @ each @ a.of_inputs)[a.used] for a, each in pairs])

    def changes(self, amounts: Array) -> list[Array]:
        """What so much of each change adds to each layer."""
        ends, changes = np.cumsum([len(each.used[0]) for each in self.layers]), []
        for axes, own in zip(self.layers, np.split(amounts, ends[:-1]), strict=True):
            turned = np.zeros((*axes.of_pulls.shape[:2], axes.of_inputs.shape[1]))
            turned[axes.used] = own
            changes.append(axes.of_pulls @ turned @ axes.of_inputs.mT)
        return changes

    def curvature(self, model: IndexNetwork, examples: Examples) -> Array:
        """That of the examples' total loss, along each pair of changes."""
        total = np.zeros(())
        for layers in model.scores(examples):
            slopes = np.vstack(
                [
                    (axes.of_pulls.mT @ layer.pulls)[axes.used[0], axes.used[1]]
                    * (axes.of_inputs.mT @ layer.inputs)[axes.used[0], axes.used[2]]
                    for axes, layer in zip(self.layers, layers, strict=True)
                ]
            )
            total = total + slopes @ slopes.T
        return total
