"""SOAP (Vyas et al. 2024): Adam's steps, taken along the principal axes of a layer's gradients.

It needs several times fewer steps than Adam alone, which more than pays for the rotations.
"""

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.jit import summing_kernel

_MOMENTUM, _SQUARES_MEMORY, _AXES_MEMORY = 0.9, 0.99, 0.95
_MOST_STEPS_PER_AXES = 100
# A longer side is not rotated, since finding its axes would take most of the time.
_LONGEST_ROTATED = 130


class Soap:
    """Changes `weights` (members, units, inputs) in place. Each member has its own state.

    At each step the weights shrink by `decay` times the rate.
    """

    def __init__(self, weights: Array, decay: Array) -> None:
        self._weights, self._decay = weights, decay.astype(np.float32)
        self._mean, self._squares = np.zeros_like(weights), np.zeros_like(weights)
        self._products = {
            side: np.zeros((len(weights), size, size), np.float32)
            for side, size in enumerate(weights.shape[1:])
            if size <= _LONGEST_ROTATED
        }
        self._onto: dict[int, Array] = {}
        self._back: dict[int, Array] = {}
        self._count, self._next_axes = 0, 1

    def step(self, gradient: Array, rate: float) -> None:
        """Move against `gradient`."""
        self._count += 1
        if self._count % 2 or self._count < 20:
            transposed = gradient.mT.copy()
            for side, products in self._products.items():
                products *= _AXES_MEMORY
                products += transposed @ gradient if side else gradient @ transposed
        if self._count >= self._next_axes:
            self._find_axes()
        move = _rotated(gradient, self._onto)
        unbiased = np.sqrt(1 - _SQUARES_MEMORY**self._count) / (1 - _MOMENTUM**self._count)
        _adam(move.ravel(), self._mean.ravel(), self._squares.ravel(), np.float32(rate * unbiased))
        self._weights *= 1 - np.float32(rate) * self._decay
        self._weights -= _rotated(move, self._back)

    def _find_axes(self) -> None:
        self._next_axes += min(self._count + 1, _MOST_STEPS_PER_AXES)
        mean = _rotated(self._mean, self._back)
        for side, products in self._products.items():
            axes = np.linalg.eigh(products)[1]
            pair = axes, axes.mT.copy()
            self._onto[side], self._back[side] = pair if side else pair[::-1]
        self._mean = _rotated(mean, self._onto)


def _rotated(values: Array, rotations: dict[int, Array]) -> Array:
    for side, rotation in rotations.items():
        values = values @ rotation if side else rotation @ values
    return values


@summing_kernel
def _adam(gradient: Array, mean: Array, squares: Array, rate: np.float32) -> None:
    """Update the running moments, and replace the gradient by the move."""
    for i in range(len(gradient)):
        mean[i] += np.float32(1 - _MOMENTUM) * (gradient[i] - mean[i])
        squares[i] += np.float32(1 - _SQUARES_MEMORY) * (gradient[i] * gradient[i] - squares[i])
        gradient[i] = rate * mean[i] / (np.sqrt(squares[i]) + np.float32(1e-12))
