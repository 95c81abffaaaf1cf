"""The extreme values of each column, from one sweep at nearly the speed of memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskdr.core.arrays import Array, for_kernel
from daskdr.core.jit import kernel, routine
from daskdr.core.storable import storable

MANY_DISTINCT = 20
"""How many different values are kept: all, if a column has no more, or else half at each end."""

_HALF = MANY_DISTINCT // 2
_ROW_LANES, _COLUMN_LANES = 512, 128
_TILE = 32


@storable
@dataclass(frozen=True)
class Extremes:
    """The least and the greatest different values of each column, with exact counts. It merges."""

    values: Array
    """(columns, MANY_DISTINCT): finite and in increasing order, then NaN."""
    counts: Array
    n_nonfinite: Array
    n_rows: int

    @staticmethod
    def of(x: Array) -> Extremes:
        """Those of a block of float columns."""
        x = for_kernel(x)
        n, p = x.shape
        values, counts = np.full((p, MANY_DISTINCT), np.nan), np.zeros((p, MANY_DISTINCT), np.int64)
        n_nonfinite = np.zeros(p, np.int64)
        lines, owners = _lanes(x)
        work = np.empty((4, owners.shape[1]), x.dtype), np.empty(owners.shape[1], np.int32)
        _tally(lines, owners, values, counts, np.zeros(p, np.int64), n_nonfinite, *work)
        return Extremes(values, counts, n_nonfinite, n)

    @property
    def low(self) -> Array:
        """Each column's least finite value; infinite if it has none."""
        return np.asarray(np.fmin(self.values[:, 0], np.inf))

    @property
    def high(self) -> Array:
        """Each column's greatest finite value."""
        return np.asarray(np.fmax.reduce(self.values, axis=1, initial=-np.inf))


def merge_extremes(parts: Sequence[Extremes]) -> Extremes:
    """The extremes of all the rows behind `parts`."""
    values = np.hstack([part.values for part in parts])
    order = np.argsort(values, axis=1)
    values = np.take_along_axis(values, order, axis=1)
    counts = np.take_along_axis(np.hstack([part.counts for part in parts]), order, axis=1)
    ranks = np.cumsum((np.diff(values, prepend=-np.inf) > 0), axis=1) - 1
    surplus = np.maximum(ranks[:, -1:] + 1 - MANY_DISTINCT, 0)
    kept = (counts > 0) & ((ranks < _HALF) | (ranks >= _HALF + surplus))
    places = np.nonzero(kept)[0], np.where(ranks < _HALF, ranks, ranks - surplus)[kept]
    merged, totals = np.full_like(parts[0].values, np.nan), np.zeros_like(parts[0].counts)
    merged[places] = values[kept]
    np.add.at(totals, places, counts[kept])
    n_nonfinite = np.sum([part.n_nonfinite for part in parts], axis=0)
    return Extremes(merged, totals, n_nonfinite, sum(part.n_rows for part in parts))


def extremes(x: Array) -> tuple[Array, Array, Array]:
    """Each column's finite range and its count of other values. It is quicker than `Extremes`."""
    x = for_kernel(x)
    lines, owners = _lanes(x)
    low, high = (np.full(owners.shape, start, x.dtype) for start in (np.inf, -np.inf))
    others = np.zeros(owners.shape, np.int32)
    _sweep(lines, low, high, others)
    p = x.shape[1]
    lows, highs, counts = (
        each.reshape(-1, max(p, 1))[:, :p] if x.flags.c_contiguous else each.T
        for each in (low, high, others)
    )
    least, greatest = lows.min(axis=0, initial=np.inf), highs.max(axis=0, initial=-np.inf)
    return least.astype(float), greatest.astype(float), counts.sum(axis=0)


def _lanes(x: Array) -> tuple[Array, Array]:
    """The block as lines of memory, and the column of each lane of each line.

    A line is swept in order, a row of lanes at a time, which is wide enough to vectorise.
    """
    n, p = x.shape
    if x.flags.c_contiguous:
        repeats = max(1, min(n // 16, _ROW_LANES // max(p, 1)))
        return x.reshape(1, n * p), np.arange(repeats * p)[None] % max(p, 1)
    return x.T, np.arange(p)[:, None].repeat(max(1, min(n // 16, _COLUMN_LANES)), axis=1)


@kernel
def _sweep(lines: Array, lows: Array, highs: Array, counts: Array) -> None:
    width = max(lows.shape[1], 1)
    for k in range(len(lines)):
        low, high, others = lows[k], highs[k], counts[k]
        for start in range(0, lines.shape[1], width):
            values = lines[k, start : start + width]
            for i in range(len(values)):
                value, least, greatest = values[i], low[i], high[i]
                finite = abs(value) < np.inf
                low[i] = value if finite & (value < least) else least
                high[i] = value if finite & (value > greatest) else greatest
                others[i] += np.int32(not finite)


@kernel
def _tally(
    lines: Array,
    owners: Array,
    kept: Array,
    counts: Array,
    n_kept: Array,
    n_nonfinite: Array,
    limits: Array,
    sums: Array,
) -> None:
    """Sweep a tile at a time, and go through a lane by value only if it reaches the kept ones.

    Piles at the very ends, as flags and codes make, are counted in the sweep.
    """
    width, length = owners.shape[1], lines.shape[1]
    size = _TILE * max(width, 1)
    n_tiles = (length + size - 1) // size
    least, floor, ceiling, greatest = limits[0], limits[1], limits[2], limits[3]
    for k in range(len(lines)):
        line = lines[k]
        for tile in range(n_tiles):
            # Starting at the end settles both ends of a sorted column within two tiles.
            first = (tile + n_tiles - 1) % n_tiles * size
            last = min(first + size, length)
            for i in range(width):
                j = owners[k, i]
                least[i], greatest[i] = kept[j, 0], kept[j, n_kept[j] - 1]
                floor[i] = kept[j, _HALF - 1] if n_kept[j] == MANY_DISTINCT else np.inf
                ceiling[i], sums[i] = kept[j, _HALF], 0
            for start in range(first, last, width):
                values = line[start : start + width]
                for i in range(len(values)):
                    # Four counts share one integer, a byte each.
                    value = values[i]
                    mark = np.int32((value <= floor[i]) | (value >= ceiling[i]))
                    mark = np.int32(1 << 8) if value == least[i] else mark
                    mark = np.int32(1 << 16) if value == greatest[i] else mark
                    sums[i] += mark if abs(value) < np.inf else np.int32(1 << 24)
            for i in range(width):
                j, total = owners[k, i], sums[i]
                if total == 0:
                    continue
                n_nonfinite[j] += total >> 24
                n_least, n_greatest = total >> 8 & 255, total >> 16 & 255
                if n_least:
                    _enter(kept, counts, n_kept, j, np.float64(least[i]), n_least)
                if n_greatest:
                    _enter(kept, counts, n_kept, j, np.float64(greatest[i]), n_greatest)
                for at in range(first + i, last if total & 255 else 0, width):
                    each = np.float64(line[np.uint64(at)])
                    if n_kept[j] == MANY_DISTINCT and kept[j, _HALF - 1] < each < kept[j, _HALF]:
                        continue
                    if abs(each) < np.inf and each != least[i] and each != greatest[i]:
                        _enter(kept, counts, n_kept, j, each, np.int64(1))


@routine
def _enter(
    kept: Array, counts: Array, n_kept: Array, j: int, value: float, count: int | np.int64
) -> None:
    """Count a value. If the column is full, a new one pushes out the innermost of its half."""
    n = n_kept[j]
    if n == MANY_DISTINCT and kept[j, _HALF - 1] < value < kept[j, _HALF]:
        return
    place = 0
    for k in range(MANY_DISTINCT):
        place += kept[j, k] < value
    if place < n and kept[j, place] == value:
        counts[j, place] += count
        return
    if n < MANY_DISTINCT or place < _HALF:
        for k in range(n if n < MANY_DISTINCT else _HALF - 1, place, -1):
            kept[j, k], counts[j, k] = kept[j, k - 1], counts[j, k - 1]
    else:
        place -= 1
        for k in range(_HALF, place):
            kept[j, k], counts[j, k] = kept[j, k + 1], counts[j, k + 1]
    kept[j, place], counts[j, place], n_kept[j] = value, count, min(n + 1, MANY_DISTINCT)
