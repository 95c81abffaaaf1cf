"""Weighted points: what every local fit is made from."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from daskdr.core.arrays import Array

N_FOLDS = 5


def plain(array: Array) -> Array:
    """Contiguous, writable float64: the one kind of array that the kernels are compiled for."""
    return np.require(array, np.float64, ["C", "W"])


@dataclass(frozen=True, eq=False)
class Points:
    """Points along the last axis. A point is one row, or a share of the rows of a cell.

    `own` is the weight of one of its rows, which is what leave-one-out removes, and `scatter`
    the sum of squares of y among its rows that its position does not explain.
    """

    x: Array
    y: Array
    weight: Array
    own: Array
    scatter: Array
    fold: Array

    @staticmethod
    def of_rows(
        x: Array, y: Array, weight: Array | None = None, fold: Array | None = None
    ) -> Points:
        """One point for each row of x (n × d) and y (n, or n × k). Weights should average 1."""
        n = len(x)
        weight = np.ones(n) if weight is None else plain(weight)
        fold = np.zeros(n, np.int8) if fold is None else fold
        return Points(plain(x.T), plain(y.reshape(n, -1).T), weight, weight, np.zeros(n), fold)

    def __len__(self) -> int:
        return len(self.weight)

    def take(self, index: Array) -> Points:
        """The points at the given positions."""
        arrays = (self.x, self.y, self.weight, self.own, self.scatter, self.fold)
        return Points(*(np.take(array, index, axis=-1) for array in arrays))

    def within(self, box: Array) -> Array:
        """Which points lie between the corners ``box[0]`` and ``box[1]``."""
        inside: Array = ((self.x >= box[0][:, None]) & (self.x <= box[1][:, None])).all(axis=0)
        return inside


def indicators(labels: Array, n_classes: int) -> Array:
    """Class numbers as 0/1 responses, one row per class; two classes need only the second."""
    classes = np.arange(n_classes)[1 if n_classes == 2 else 0 :]
    return plain(classes[:, None] == labels)
