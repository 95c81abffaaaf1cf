"""Exact order statistics in bounded memory, and the slices that they define."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskdr.core.arrays import Array, for_kernel
from daskdr.core.jit import kernel
from daskdr.core.storable import storable


@storable
@dataclass(frozen=True)
class Tally:
    """Values gathered in sorted cells, each with its least value, greatest value and weight.

    A cell holds the values whose bits agree after dropping the last `shift`, so cells nest, and
    the result depends on the set of values alone. With few values, each has its own cell.
    """

    low: Array
    high: Array
    weight: Array
    n_rows: int
    shift: int = 0

    def cells_at(self, shares: Array) -> Array:
        """The first cell at which the cumulative weight reaches each share of the total."""
        cumulative = self.weight.cumsum()
        # Far below one row's weight, so that rounding in weights cannot move a cut.
        slack = 1e-4 * cumulative[-1] / self.n_rows
        cells = cumulative.searchsorted(shares * cumulative[-1] - slack)
        return np.where(shares >= 1, len(cumulative) - 1, cells)

    def unresolved(self, shares: Array) -> Array:
        """The cells that hold a wanted rank and more than one value."""
        if not self.shift:
            return np.zeros(0, int)
        cells = np.unique(self.cells_at(shares))
        return np.asarray(cells[self.low[cells] < self.high[cells]])

    def refined(self, cells: Array, finer: Tally) -> Tally:
        """With `cells` replaced by a finer tally of their values."""
        places = np.searchsorted(np.delete(self.low, cells), finer.low)
        low, high, weight = (
            np.insert(np.delete(ours, cells), places, theirs)
            for ours, theirs in [
                (self.low, finer.low),
                (self.high, finer.high),
                (self.weight, finer.weight),
            ]
        )
        return Tally(low, high, weight, self.n_rows, self.shift)


def in_order(values: Array, weight: Array | None) -> tuple[Array, Array | None]:
    """The values sorted, and their weights."""
    if weight is None:
        return np.sort(values), None
    order = np.argsort(values)
    return values[order], weight[order]


def tally(
    values: Array, weight: Array | None, most: int, within: tuple[Array, Array] | None = None
) -> Tally:
    """Gather sorted `values` in at most `most` cells; only those `within` (low, high) ranges."""
    if within is not None:
        starts, stops = values.searchsorted(within[0]), values.searchsorted(within[1], "right")
        inside = np.concatenate(list(map(np.arange, starts, stops)))
        values, weight = values[inside], None if weight is None else weight[inside]
    return _coarsen(values, values, weight, len(values), 0, most)


def merge_tallies(most: int, parts: Sequence[Tally]) -> Tally:
    """The tally of all the values behind `parts`."""
    low = np.concatenate([part.low for part in parts])
    order = np.argsort(low, kind="stable")
    return _coarsen(
        low[order],
        np.concatenate([part.high for part in parts])[order],
        np.concatenate([part.weight for part in parts])[order],
        sum(part.n_rows for part in parts),
        max(part.shift for part in parts),
        most,
    )


def slice_shares(n_slices: int) -> Array:
    """The share of the weight at or below the top of each slice."""
    return np.arange(1, n_slices + 1) / n_slices


def slice_edges(values: Tally, n_slices: int) -> Array:
    """The greatest value of each slice. The cells at `slice_shares` must be resolved.

    Equal values share a slice, and a response with at most `n_slices` values gets one each.
    """
    if len(values.low) <= n_slices:
        return values.high
    edges = np.unique(values.high[values.cells_at(slice_shares(n_slices))])
    return edges if len(edges) > 1 else values.high[-2:]


def slice_numbers(values: Array, edges: Array) -> Array:
    """The slice of each value: the first whose edge is not below it."""
    if len(values) < 1000:
        return edges[:-1].searchsorted(values)
    values = np.ascontiguousarray(values)
    if len(edges) > 40:
        padded = np.full(1 << len(edges).bit_length(), np.inf)
        padded[: len(edges) - 1] = edges[:-1]
        found = np.zeros(len(values), np.uint32)
        _bisect(for_kernel(values), padded, found)
        return found
    # Counting has no branches to mispredict, which makes it faster than a search.
    numbers = np.zeros(len(values), np.uint8)
    for edge in edges[:-1]:
        numbers += (values > edge).view(np.uint8)
    return numbers


@kernel
def _bisect(values: Array, edges: Array, numbers: Array) -> None:
    """Halve for many values in step, so that no comparison waits for the one before."""
    for first in range(0, len(values), 1024):
        own, found = values[first : first + 1024], numbers[first : first + 1024]
        step = np.uint32(len(edges) // 2)
        while step:
            for i in range(len(own)):
                found[i] += step * np.uint32(edges[np.uint32(found[i] + step - 1)] < own[i])
            step = np.uint32(step // 2)


def _coarsen(
    low: Array, high: Array, weight: Array | None, n_rows: int, shift: int, most: int
) -> Tally:
    if len(low) == 0:
        return Tally(low, high, np.zeros(0), n_rows, shift)
    bits = (low + 0.0).view(np.uint64)  # Adding zero turns -0.0 into 0.0.
    steps = bits[1:] ^ bits[:-1]
    if len(steps) >= most:
        shift = max(shift, int(np.partition(steps, -most)[-most]).bit_length())
    is_bound = np.ones(len(low) + 1, bool)
    np.greater_equal(steps, np.uint64(1 << shift), out=is_bound[1:-1])
    (bounds,) = is_bound.nonzero()
    starts, stops = bounds[:-1], bounds[1:]
    total = (stops - starts).astype(float) if weight is None else np.add.reduceat(weight, starts)
    top = high[stops - 1] if high is low else np.maximum.reduceat(high, starts)
    return Tally(low[starts], top, total, n_rows, shift)
