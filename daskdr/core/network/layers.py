"""Several small networks of one shape, which are evaluated together by batched products.

Arrays run (members, units, rows) and are float32. Each layer's input ends in a row of ones, so its
last weight is its bias.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.jit import summing_kernel

WAVE_SHARE = 3
"""In a wavy member, one in this many units of the first layer is a sine."""
WAVE_RATE = 3.0
"""The sines' frequency for a unit weight, which sets how fast training changes them."""

_TILE_ROWS = 512
# Inputs level off beyond this many deviations, so that no row can drive a network far.
_REACH = 5.0


class Activations(NamedTuple):
    """A batch's outputs, the input of each layer, and the slope of each hidden unit."""

    outputs: Array
    inputs: list[Array]
    slopes: list[Array]


@dataclass(frozen=True, eq=False)
class Network:
    """The members of an ensemble, which count equally.

    Attributes
    ----------
    mixing : (members, inputs, columns + 1)
        Whitens the columns. Training leaves it alone.
    layers : tuple of (members, units, units before + 1)
        The last layer also sees the inputs, which lets it keep a straight line straight.
    wavy : (members,) of bool
        Which members have sines in their first layer, to follow fine detail.
    """

    mixing: Array
    layers: tuple[Array, ...]
    wavy: Array

    @staticmethod
    def joined(parts: Sequence[Network]) -> Network:
        """One ensemble of the members of all."""
        layers = zip(*(part.layers for part in parts), strict=True)
        return Network(
            np.concatenate([part.mixing for part in parts]),
            tuple(np.concatenate(each) for each in layers),
            np.concatenate([part.wavy for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.wavy)

    def take(self, members: Sequence[int] | Array) -> Network:
        """Copies of some members."""
        at = np.asarray(members, np.intp)
        return Network(self.mixing[at], tuple(layer[at] for layer in self.layers), self.wavy[at])

    def in_terms_of(self, mixing: Array, shift: Array) -> Network:
        """The same function of new columns v, where the old ones are ``v @ mixing + shift``."""
        slopes = self.mixing[..., :-1].astype(float)
        biases = self.mixing[..., -1] + slopes @ shift
        return replace(self, mixing=np.dstack([slopes @ mixing.T, biases]).astype(np.float32))

    def forward(self, columns: Array, spent: Activations | None = None) -> Activations:
        """Run a batch: (columns + 1, rows) for all members, or one such for each.

        The arrays of `spent`, an earlier batch of this size, are used again. Its outputs are not.
        """
        _, inputs, slopes = spent or self._blank(columns.shape[-1])
        first, mixed = inputs[0], self._distinct_mixing @ columns
        mixed /= np.sqrt(1 + np.square(mixed / _REACH))
        first[:, :-1] = mixed
        inputs[-1][:, -first.shape[1] :] = first
        for number, (sums, units) in enumerate(zip(slopes, inputs[1:], strict=True)):
            np.matmul(self.layers[number], inputs[number], out=sums)
            width = sums.shape[1]
            waves = slice(width - width // WAVE_SHARE, width)
            wavy = [] if number else np.flatnonzero(self.wavy).tolist()
            phases = [WAVE_RATE * sums[member, waves] for member in wavy]
            _activate(sums.reshape(len(sums), -1), units.reshape(len(units), -1))
            for member, phase in zip(wavy, phases, strict=True):
                np.sin(phase, out=units[member, waves])
                np.multiply(np.cos(phase, out=phase), WAVE_RATE, out=sums[member, waves])
        return Activations(self.layers[-1] @ inputs[-1], inputs, slopes)

    def backward(self, activations: Activations, pulls: Array) -> Iterator[tuple[int, Array]]:
        """From a gradient at the outputs, that at each layer's sums, the last layer first.

        A layer is not read after its number has been given, so the caller may then change it.
        """
        for number in range(len(self.layers) - 1, 0, -1):
            slopes = activations.slopes[number - 1]
            earlier = self.layers[number][..., : slopes.shape[1]].mT @ pulls
            earlier *= slopes
            yield number, pulls
            pulls = earlier
        yield 0, pulls

    def column_gradients(self, activations: Activations, at_sums: dict[int, Array]) -> Array:
        """(columns, rows): from all that `backward` gives, the members' mean one at the columns."""
        first, pulls = activations.inputs[0][:, :-1], at_sums[len(self.layers) - 1]
        at_inputs = self.layers[0][..., :-1].mT @ at_sums[0]
        if len(self.layers) > 1:
            at_inputs += self.layers[-1][..., -first.shape[1] - 1 : -1].mT @ pulls
        at_inputs *= np.maximum(1 - np.square(first / _REACH), 0) ** 1.5
        return np.asarray((self.mixing[..., :-1].mT @ at_inputs).mean(axis=0))

    def over_rows(self, x: Array, function: Callable[[Activations], Array]) -> Array:
        """`function` of the activations of x (rows, columns). Its last axis must be the rows.

        It may keep only the outputs, since the next tile overwrites the rest.
        Every tile has one size, so that rounding gives a row the same answer in any company.
        """
        tile, parts = np.ones((x.shape[1] + 1, _TILE_ROWS), np.float32), []
        activations = None
        for start in range(0, max(len(x), 1), _TILE_ROWS):
            rows = x[start : start + _TILE_ROWS]
            tile[:-1, : len(rows)] = rows.T
            activations = self.forward(tile, activations)
            parts.append(function(activations))
        return np.concatenate(parts, axis=-1)[..., : len(x)]

    @property
    def _distinct_mixing(self) -> Array:
        """Members that were trained together share one, which is then applied once."""
        return self.mixing[:1] if (self.mixing == self.mixing[:1]).all() else self.mixing

    def _blank(self, n_rows: int) -> Activations:
        inputs = [np.empty((len(self), each.shape[2], n_rows), np.float32) for each in self.layers]
        for each in inputs:
            each[:, -1] = 1
        sums = [np.empty((*each.shape[:2], n_rows), np.float32) for each in self.layers[:-1]]
        return Activations(np.empty(0), inputs, sums)


@summing_kernel
def _activate(sums: Array, units: Array) -> None:
    """Write each sum times a smooth step of it in `units`, and replace the sum by the slope."""
    one, half = np.float32(1), np.float32(0.5)
    for member in range(len(sums)):
        own, out = sums[member], units[member]
        for i in range(len(own)):
            t = min(max(own[i] * np.float32(0.4), -one), one)
            step = half + t * (np.float32(0.75) - np.float32(0.25) * t * t)
            out[i] = own[i] * step
            own[i] = step + np.float32(0.75) * t * (one - t * t)
