"""What methods take from a response: its slice, or a few smooth functions of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.quantiles import slice_numbers
from daskdr.errors import InputError


@dataclass(frozen=True)
class Slicer:
    """Numbers the cells of a response, or of combinations of several."""

    combinations: Array | None = None
    """(q, m) what is sliced, if not the response itself."""
    levels: list[list[Array]] = field(default_factory=list)
    """For each combination, its slice edges inside each cell of the earlier ones."""
    centres: Array | None = None
    """Cluster centres, in place of edges."""

    @property
    def size(self) -> int:
        """The number of cells."""
        if self.centres is not None:
            return len(self.centres)
        return sum(map(len, self.levels[-1])) if self.levels else 1

    def values(self, y: Array) -> list[Array]:
        """The combinations, added up in a fixed order so that every pass rounds them alike."""
        if self.combinations is None:
            return [y]
        columns = np.atleast_2d(y.T)
        return [
            sum((columns[j] * each[j] for j in np.flatnonzero(each)), np.zeros(len(y)))
            for each in self.combinations.T
        ]

    def __call__(self, y: Array) -> Array:
        values = self.values(y)
        if self.centres is not None:
            from scipy.cluster.vq import vq

            # Distances come from products, which lose digits far from the origin.
            middle = self.centres.mean(axis=0)
            return np.asarray(vq(np.column_stack(values) - middle, self.centres - middle)[0], int)
        if not self.levels:
            return np.zeros(len(y), int)
        cells = slice_numbers(values[0], self.levels[0][0])
        for column, level in zip(values[1:], self.levels[1:], strict=False):
            parents, cells, first = cells, np.zeros(len(y), int), 0
            for parent, edges in enumerate(level):
                inside = parents == parent
                cells[inside] = slice_numbers(column[inside], edges).astype(int) + first
                first += len(edges)
        return cells


@dataclass(frozen=True)
class Basis:
    """Functions of a response, fixed for one set of rows."""

    kind: str | Callable[[Array], Array]
    """"table", "polynomial", "bspline", "identity", or the user's function."""
    n_terms: int
    knots: Array
    """The edges of a table's bins, the range of polynomials, or the knots of splines."""
    table: Array | None = None

    def __call__(self, y: Array) -> Array:
        if len(y) == 0:
            return np.empty((0, self.n_terms))
        if callable(self.kind):
            return call_basis(self.kind, y)
        if self.table is not None:
            return self.table.take(slice_numbers(y, self.knots), axis=0)
        if self.kind == "polynomial":
            return rank_terms("legendre", (y - self.knots[0]) / np.ptp(self.knots), self.n_terms)
        if self.kind == "bspline":
            from scipy.interpolate import BSpline

            # The splines add up to one, so the first is left out.
            coefficients = np.eye(self.n_terms + 1)[:, 1:]
            degree = len(self.knots) - self.n_terms - 2
            return np.asarray(BSpline(self.knots, coefficients, degree)(y))
        return y.reshape(len(y), -1)


def rank_terms(kind: str, places: Array, n_terms: int) -> Array:
    """Cosines or Legendre polynomials on the interval from 0 to 1, without the constant."""
    if kind == "cosine":
        return np.asarray(np.sqrt(2) * np.cos(np.pi * np.outer(places, np.arange(1, n_terms + 1))))
    return np.polynomial.legendre.legvander(2 * places - 1, n_terms)[:, 1:]


def call_basis(function: Callable[[Array], Array], y: Array) -> Array:
    """A user's functions of `y`, as a finite matrix."""
    terms = np.asarray(function(y), float)
    if terms.ndim not in (1, 2) or len(terms) != len(y):
        raise InputError(
            f"The basis function must return one row for each of the {len(y):,} responses, "
            f"not an array of shape {terms.shape}."
        )
    if not np.isfinite(terms).all():
        raise InputError("The basis function returned NaN or infinity for some responses.")
    return terms.reshape(len(y), -1)
