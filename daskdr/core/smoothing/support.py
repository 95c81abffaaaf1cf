"""How far a query is from the training rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.smoothing.grid import MOST_NODES

_LEAST_LIMIT = 0.25
_SPACING_LEVEL, _SPACING_MARGIN, _SPACING_ROWS = 0.95, 2.0, 2000
_LARGEST = 1e100


@dataclass(frozen=True, eq=False)
class Support:
    """Distances from ``(query - center) / unit`` to the nearest of `points` (n × d)."""

    points: Array
    center: Array
    unit: Array

    @staticmethod
    def of(x: Array, center: Array, scale: Array) -> Support:
        """The support of the rows `x`, in a unit such that a distance above 1 is far.

        That is a quarter of the `scale`, or twice the distance within which 95% of the rows have a
        neighbour, if that is more.
        """
        rows = np.unique(_scaled(x, center, scale), axis=0)
        spacing = _tree_of(rows).query(rows[:: len(rows) // _SPACING_ROWS + 1], k=[2])[0]
        usual = np.quantile(spacing, _SPACING_LEVEL, method="lower") if len(rows) > 1 else 0.0
        unit = scale * max(_SPACING_MARGIN * usual, _LEAST_LIMIT)
        return Support(rows * (scale / unit), center, unit)

    def distance(self, x: Array) -> Array:
        """Each query's distance from the training rows; above 1 is far."""
        return np.asarray(self._tree.query(_scaled(x, self.center, self.unit))[0])

    def is_far(self, x: Array) -> Array:
        """``distance(x) > 1``, with no search for queries that share a small square with a row."""
        squares, inner = self._squares(_scaled(x, self.center, self.unit))
        far: Array = ~(inner & self._occupied[squares])
        unsure = np.flatnonzero(far)
        far[unsure] = self.distance(x[unsure]) > 1
        return far

    @cached_property
    def _tree(self) -> Any:
        return _tree_of(self.points)

    @property
    def _side(self) -> int:
        return min(int(MOST_NODES ** (1 / len(self.unit))), 1024)

    @cached_property
    def _occupied(self) -> Array:
        occupied = np.zeros(self._side ** len(self.unit), bool)
        squares, inner = self._squares(self.points)
        occupied[squares[inner]] = True
        return occupied

    def _squares(self, scaled: Array) -> tuple[Array, Array]:
        squares, inner = np.zeros(len(scaled), np.intp), np.ones(len(scaled), bool)
        for axis in scaled.T:
            place = axis * np.sqrt(scaled.shape[1]) + self._side / 2
            inner &= (place >= 0) & (place < self._side)
            squares = squares * self._side + place.clip(0, self._side - 1).astype(np.intp)
        return squares, inner


def _scaled(x: Array, center: Array, unit: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(((x - center) / unit).clip(-_LARGEST, _LARGEST))


def _tree_of(points: Array) -> Any:
    from scipy.spatial import KDTree

    return KDTree(points)
