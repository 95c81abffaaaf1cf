"""The moments of one block of rows: the loop in which a fit spends its time."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskdr.core.arrays import Array, for_kernel
from daskdr.core.jit import summing_kernel, summing_routine
from daskdr.core.moments import Moments, ratio

_TILE_ROWS = 256
# Rows are sorted by partition within stretches, so that gathering them stays in cache.
_STRETCH_TILES = 2
# From this many columns on, BLAS's cache blocking beats the register-blocked loop.
_BLAS_COLUMNS = 200
_BLAS_ROWS = 1024
# Wide matrices are updated this many rows at a time, so that no second one is made.
_PANEL = 256


class Labels(NamedTuple):
    """For each row, a number below `size`."""

    of_row: Array
    size: int


def accumulate(
    x: Array,
    weight: Array | None = None,
    *,
    extra: Array | None = None,
    partition: Labels | None = None,
    binnings: Sequence[Labels] = (),
) -> tuple[Moments, list[Moments]]:
    """Moments of the columns of `x`, followed by those of `extra`, in float64.

    Returns the moments of each `partition` (of all rows, without one), and for each of
    `binnings` the weight and mean of its bins.
    """
    n = len(x)
    x = for_kernel(x)
    extra = np.empty((n, 0)) if extra is None else np.array(extra, float, order="C")
    p = x.shape[1] + extra.shape[1]
    # The first row is near the mean, and leaves a constant column exactly zero.
    origin = np.concatenate([x[0], extra[0]], dtype=float) if n else np.zeros(p)
    root = np.empty(0) if weight is None else np.sqrt(weight, dtype=float)
    parts, n_parts = partition or (np.empty(0), 1)
    parts = np.array(parts, np.uint32)
    starts = [0, *itertools.accumulate(binning.size for binning in binnings)]
    bins = np.empty((len(binnings), n), np.uint32)
    for row, binning, start in zip(bins, binnings, starts, strict=False):
        np.add(binning.of_row, start, out=row, casting="unsafe")

    # Column p is the root of the weight, so the products hold the sums and the weight too.
    padded = -(-(p + 1) // 4) * 4
    products = np.zeros((n_parts, padded, padded))
    sums = np.zeros((starts[-1], padded))
    wide = p >= _BLAS_COLUMNS
    # As flat cells with their steps, both memory orders share one compilation.
    cells = for_kernel(x.ravel("K"))
    steps = (1, n) if x.flags.f_contiguous else (x.shape[1], 1)
    # A row length that is no power of two keeps the tile's rows in different cache sets.
    tile = np.zeros((padded + 2, _TILE_ROWS + 8))
    order = np.zeros(min(_TILE_ROWS * _STRETCH_TILES * n_parts, n + 1), np.uint32)
    work = tile, order, np.zeros(n_parts + 1, np.int64)
    _add_tiles(cells, steps, extra, origin, root, parts, bins, products, sums, not wide, *work)
    if wide:
        _add_products_by_blas(x, extra, origin, root, parts, products)

    total = products[:, p, p].copy()
    offset = ratio(products[:, p, :p], total[:, None])
    scaled = offset * np.sqrt(total)[:, None]
    cross = products[:, :p, :p]
    for start in range(0, p, _PANEL):
        panel = slice(start, start + _PANEL)
        cross[:, panel] -= scaled[:, panel, None] * scaled[:, None, :]
    moments = Moments(origin, total, offset, cross)
    binned = Moments(origin, sums[:, p].copy(), ratio(sums[:, :p], sums[:, p, None]))
    return (
        moments if partition else moments[0],
        [binned[starts[k] : starts[k + 1]] for k in range(len(binnings))],
    )


def _add_products_by_blas(
    x: Array, extra: Array, origin: Array, root: Array, parts: Array, products: Array
) -> None:
    p = len(origin)
    panels = [(first, min(first + _PANEL, p + 1)) for first in range(0, p + 1, _PANEL)]
    for part, total in enumerate(products):
        members = np.flatnonzero(parts == part) if len(parts) else np.arange(len(x))
        for start in range(0, len(members), _BLAS_ROWS):
            rows = members[start : start + _BLAS_ROWS]
            tile = np.hstack([x[rows], extra[rows], np.ones((len(rows), 1))])
            tile[:, :p] -= origin
            if len(root):
                tile *= root[rows, None]
            for first, last in panels:
                total[first:last, :last] += tile[:, first:last].T @ tile[:, :last]
        for first, last in panels:
            total[:first, first:last] = total[first:last, :first].T


@summing_kernel
def _add_tiles(
    cells: Array,
    steps: tuple[int, int],
    extra: Array,
    origin: Array,
    root: Array,
    parts: Array,
    bins: Array,
    products: Array,
    sums: Array,
    multiply: bool,
    tile: Array,
    order: Array,
    ends: Array,
) -> None:
    n, n_parts, padded = len(extra), len(products), products.shape[1]
    stretch = len(order)
    for first in range(0, n, stretch):
        _sort_by_part(parts, first, min(first + stretch, n), order, ends)
        start = 0
        for part in range(n_parts):
            while start < ends[part]:
                rows = order[start : min(start + _TILE_ROWS, ends[part])]
                _fill(tile, cells, steps, extra, origin, root, rows)
                if multiply:
                    _add_products(tile, len(rows), products[part])
                _add_sums(tile, len(origin), rows, bins, sums)
                start += len(rows)
    for part in range(n_parts if multiply else 0):
        for j in range(padded):
            for k in range(j):
                products[part, k, j] = products[part, j, k]


@summing_routine
def _sort_by_part(parts: Array, first: int, last: int, order: Array, ends: Array) -> None:
    """A counting sort of rows `first` to `last`. Part k then ends at ``ends[k]`` of `order`."""
    if len(parts) == 0:
        for row in range(first, last):
            order[row - first] = row
        ends[0] = last - first
        return
    for part in range(len(ends)):
        ends[part] = 0
    for row in range(first, last):
        ends[parts[row] + 1] += 1
    for part in range(1, len(ends)):
        ends[part] += ends[part - 1]
    for row in range(first, last):
        order[ends[parts[row]]] = row
        ends[parts[row]] += 1


@summing_routine
def _fill(
    tile: Array,
    cells: Array,
    steps: tuple[int, int],
    extra: Array,
    origin: Array,
    root: Array,
    rows: Array,
) -> None:
    """Copy `rows` into the tile, one column per tile row, centred and weighted."""
    m, width, p = len(rows), len(origin) - extra.shape[1], len(origin)
    down, across = np.uint64(steps[0]), np.uint64(steps[1])
    if down == 1 and rows[m - 1] - rows[0] == m - 1:
        for j in range(width):
            centre, first = origin[j], rows[0] + np.uint64(j) * across
            for i in range(m):
                tile[j, i] = cells[first + np.uint64(i)] - centre
    else:
        # Four rows at a time suit either memory order. The last may repeat, beyond the m in use.
        for i in range(0, m, 4):
            r0, r1 = rows[i] * down, rows[min(i + 1, m - 1)] * down
            r2, r3 = rows[min(i + 2, m - 1)] * down, rows[min(i + 3, m - 1)] * down
            out = tile[:, i:]
            for j in range(width):
                centre, at = origin[j], np.uint64(j) * across
                out[j, 0], out[j, 1] = cells[at + r0] - centre, cells[at + r1] - centre
                out[j, 2], out[j, 3] = cells[at + r2] - centre, cells[at + r3] - centre
    for j in range(p - width):
        for i in range(m):
            tile[width + j, i] = extra[rows[i], j] - origin[width + j]
    for i in range(m):
        tile[p, i] = root[rows[i]] if len(root) else 1.0
    for j in range(p if len(root) else 0):
        for i in range(m):
            tile[j, i] *= tile[p, i]


@summing_routine
def _add_sums(tile: Array, p: int, rows: Array, bins: Array, sums: Array) -> None:
    for binning in range(len(bins)):
        for i in range(len(rows)):
            label, root = bins[binning, rows[i]], tile[p, i]
            for j in range(p + 1):
                sums[label, j] += root * tile[j, i]


@summing_routine
def _add_products(tile: Array, m: int, out: Array) -> None:
    """Add the lower triangle of tile·tileᵀ, 4 × 3 entries at a time.

    Twelve sums and four factors just fill 16 vector registers. The tile has two rows to spare.
    """
    for j in range(0, len(out), 4):
        a0, a1, a2, a3 = tile[j], tile[j + 1], tile[j + 2], tile[j + 3]
        for k in range(0, j + 4, 3):
            b0, b1, b2 = tile[k], tile[k + 1], tile[k + 2]
            s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = s30 = s31 = s32 = 0.0
            for i in range(m):
                v0, v1, v2 = b0[i], b1[i], b2[i]
                s00, s01, s02 = s00 + a0[i] * v0, s01 + a0[i] * v1, s02 + a0[i] * v2
                s10, s11, s12 = s10 + a1[i] * v0, s11 + a1[i] * v1, s12 + a1[i] * v2
                s20, s21, s22 = s20 + a2[i] * v0, s21 + a2[i] * v1, s22 + a2[i] * v2
                s30, s31, s32 = s30 + a3[i] * v0, s31 + a3[i] * v1, s32 + a3[i] * v2
            block = (s00, s10, s20, s30, s01, s11, s21, s31, s02, s12, s22, s32)
            for entry in range(4 * min(3, j + 4 - k)):
                out[j + entry % 4, k + entry // 4] += block[entry]
