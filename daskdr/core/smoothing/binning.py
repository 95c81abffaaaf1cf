"""The one-pass summary: cells that widen away from a centre, as fine as a cap on them allows.

A cell's key is the leading bits of its coordinates as floating-point numbers, so cells nest, and
the cells at the end depend on the set of rows alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.jit import kernel
from daskdr.core.smoothing.cells import MEAN, SQUARE, WEIGHT, absorb, empty_table, number_keys
from daskdr.core.smoothing.points import plain
from daskdr.core.storable import storable

MOST_CELLS = {1: 2**15, 2: 2**17}

_SPREAD_MASKS = tuple(
    (np.uint64(shift), np.uint64((2**64 - 1) // (2**shift + 1))) for shift in (16, 8, 4, 2, 1)
)


@dataclass(frozen=True)
class CellSizes:
    """Cells are about proportional to |x - center| + knee in width, and at most `most_cells`."""

    center: Array
    knee: Array
    most_cells: int


@storable
@dataclass(frozen=True)
class Bins:
    """A table of cells, and their keys without the last `shift` bits."""

    keys: Array
    shift: int
    table: Array


def bin_rows(x: Array, y: Array, weight: Array | None, cell_sizes: CellSizes) -> Bins:
    """Summarise one block of rows. It may have somewhat more cells than `most_cells`."""
    x, axes = plain(x), (0,) * x.shape[1]
    keys = np.empty(len(x), np.uint64)
    _find_keys(x, plain(cell_sizes.center), plain(cell_sizes.knee), axes, keys)
    room, shift = 2 * cell_sizes.most_cells, 0
    # Some of the rows never need coarser cells than all of them do, and are quicker to sort.
    for stride in (len(x) // (2 * room) + 1, 1):
        extra = _least_shift(keys[::stride], cell_sizes.most_cells)
        keys >>= np.uint64(extra)
        shift += extra
        slots, first = number_keys(keys, min(room, len(x)))
        if len(first) <= room:
            break
    table = empty_table(len(first), x.shape[1])
    _add_rows(table, slots, x, plain(y), plain(np.empty(0) if weight is None else weight), axes)
    return Bins(keys[first], shift, table)


def merge_bins(parts: Sequence[Bins], cell_sizes: CellSizes) -> Bins:
    """The cells of all the rows behind `parts`."""
    shift = max(part.shift for part in parts)
    keys = np.concatenate([part.keys >> np.uint64(shift - part.shift) for part in parts])
    extra = _least_shift(keys, cell_sizes.most_cells)
    keys >>= np.uint64(extra)
    if len(parts) == 1 and not extra:
        return parts[0]
    slots, first = number_keys(keys, min(cell_sizes.most_cells, len(keys)))
    table = absorb([part.table for part in parts], slots, len(first), len(cell_sizes.knee))
    return Bins(keys[first], shift + extra, table)


def _least_shift(keys: Array, most: int) -> int:
    """The fewest bits to drop so that at most `most` distinct keys remain."""
    if len(keys) <= most:
        return 0
    ordered = np.sort(keys)
    differences = ordered[1:] ^ ordered[:-1]
    differences.partition(-most)
    return int(differences[-most]).bit_length()


@kernel
def _find_keys(x: Array, center: Array, knee: Array, axes: tuple[int, ...], keys: Array) -> None:
    """Keys of two axes interleave the leading half of each one's bits."""
    for i in range(len(keys)):
        key = np.uint64(0)
        for axis in range(len(axes)):
            offset = x[i, axis] - center[axis]
            bits = np.float64(abs(offset) + knee[axis]).view(np.uint64)
            bits -= np.float64(knee[axis]).view(np.uint64)
            bits = (~bits if offset < 0 else bits) ^ np.uint64(2**63)
            if len(axes) == 2:
                bits >>= np.uint64(32)
                for shift, mask in _SPREAD_MASKS:
                    bits = (bits | (bits << shift)) & mask
            key |= bits << np.uint64(axis)
        keys[i] = key


@kernel
def _add_rows(
    table: Array, slots: Array, x: Array, y: Array, weight: Array, axes: tuple[int, ...]
) -> None:
    size = len(axes) + 1
    for i in range(len(slots)):
        cell, added = slots[i], weight[i] if len(weight) else 1.0
        before = table[cell, WEIGHT]
        share = added / (before + added)
        table[cell, WEIGHT] = before + added
        table[cell, SQUARE] += added * added
        column = MEAN + size
        for a in range(size):
            value = x[i, a] if a < len(axes) else y[i]
            pull = (value - table[cell, MEAN + a]) * (before * share)
            for b in range(a + 1):
                other = x[i, b] if b < len(axes) else y[i]
                table[cell, column] += pull * (other - table[cell, MEAN + b])
                column += 1
        for a in range(size):
            value = x[i, a] if a < len(axes) else y[i]
            table[cell, MEAN + a] += (value - table[cell, MEAN + a]) * share
