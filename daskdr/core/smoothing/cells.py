"""Cells of rows, each kept as the weight, mean and centred cross-products of its (x, y)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.jit import kernel
from daskdr.core.smoothing.points import N_FOLDS, Points, indicators, plain
from daskdr.core.smoothing.tree import build_tree
from daskdr.core.storable import storable

# A cell is a row of a table: Σw, Σw², the means, then the cross-products' lower triangle by rows.
WEIGHT, SQUARE, MEAN = 0, 1, 2

_LATTICE_BITS = 23
# The odd fraction keeps the lattice's lines off round values, where rounding would pick the side.
_LATTICE_ORIGIN = 2.0 ** (_LATTICE_BITS - 1) + 0.381966
_CELLS_FOR_WIDTH = 4096
_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)


def empty_table(n_cells: int, n_inputs: int) -> Array:
    """A table of cells that hold no rows."""
    return np.zeros((n_cells, MEAN + (n_inputs + 1) * (n_inputs + 4) // 2))


@storable
@dataclass(frozen=True, eq=False)
class Cells:
    """Cells over one or two inputs. Rows of different classes or folds never share a cell.

    `stratum` is ``class * N_FOLDS + fold``. With `n_classes`, y is the class number.
    """

    table: Array
    stratum: Array
    n_inputs: int
    n_classes: int = 0

    @staticmethod
    def of_rows(x: Array, y: Array, weight: Array, stratum: Array, n_classes: int = 0) -> Cells:
        """One cell for each row."""
        n_inputs = x.shape[1]
        table = empty_table(len(x), n_inputs)
        table[:, : MEAN + n_inputs + 1] = np.column_stack([weight, weight**2, x, y])
        return Cells(table, stratum.astype(np.int64), n_inputs, n_classes)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def weight(self) -> Array:
        """The total weight of each cell."""
        return self.table[:, WEIGHT]

    @property
    def rows(self) -> Array:
        """The effective number of rows in each cell."""
        return np.asarray(self.weight**2 / self.table[:, SQUARE])

    @property
    def mean(self) -> Array:
        """Each cell's mean of x, then of y."""
        return self.table[:, MEAN : MEAN + self.n_inputs + 1]

    def variance(self, axis: int) -> Array:
        """Each cell's variance along one axis, y being the last."""
        return self.table[:, MEAN + self.n_inputs + 1 + axis * (axis + 3) // 2] / self.weight

    def deviation(self) -> Array:
        """The standard deviation over all the rows, along each axis."""
        slots = np.zeros(len(self), np.uint32)
        total = replace(self, table=absorb([self.table], slots, 1, self.n_inputs))
        return np.sqrt([total.variance(axis)[0] for axis in range(self.n_inputs + 1)])

    def width(self, axis: int) -> Array:
        """Each cell's width along one axis, were its rows evenly spread."""
        return np.asarray(np.sqrt(12 * self.variance(axis)))

    def usual_width(self, level: float) -> Array:
        """A quantile, over the rows, of the width of their cells along each input."""
        some = replace(self, table=self.table[:: len(self) // _CELLS_FOR_WIDTH + 1])
        widths = np.array([some.width(axis) for axis in range(self.n_inputs)])
        found: Array = np.quantile(widths, level, axis=1, weights=some.rows, method="inverted_cdf")
        return found

    def quantiles(self, axis: int, levels: Array) -> Array:
        """Quantiles of one input over the rows."""
        order = np.argsort(self.mean[:, axis])
        middle, half, rows = self.mean[order, axis], self.width(axis)[order] / 2, self.rows[order]
        through = np.cumsum(rows)
        wanted = levels * through[-1]
        at = np.searchsorted(through, wanted)
        found: Array = middle[at] + half[at] * (1 - 2 * (through[at] - wanted) / rows[at])
        return found

    def rescaled(self, factor: float, offset: float) -> Cells:
        """With every weight times `factor`, and `offset` taken from y."""
        table = self.table.copy()
        if factor != 1:
            table[:, WEIGHT] *= factor
            table[:, SQUARE] *= factor**2
            table[:, MEAN + self.n_inputs + 1 :] *= factor
        table[:, MEAN + self.n_inputs] -= offset
        return replace(self, table=table)

    def with_copies(self, copies: float) -> Cells:
        """Make leave-one-out remove a row with its `copies`, counting itself.

        A cell whose rows are all equal is removed whole.
        """
        table, whole = self.table.copy(), self.weight**2
        alike = np.all([self.variance(axis) == 0 for axis in range(self.n_inputs + 1)], axis=0)
        table[:, SQUARE] = np.where(alike, whole, np.minimum(table[:, SQUARE] * copies, whole))
        return replace(self, table=table)

    def on_lattice(self, step: Array, box: Array) -> Cells:
        """Merge cells whose means share a square of a lattice, and a side of the `box`."""
        keys = np.empty(len(self), np.uint64)
        _lattice_keys(self.table, self.stratum, plain(step), plain(box), keys)
        return self._merged(keys)

    def in_groups(self, rows: Array, scale: Array) -> Cells:
        """Merge nearby cells into groups of at most `rows` rows, a number given for each cell."""
        leaves = build_tree((self.mean[:, :-1] / scale).T, self.rows / rows, 1.0).leaf_numbers()
        return self._merged((self.stratum * len(self) + leaves).astype(np.uint64))

    def points(self) -> Points:
        """Up to 2d points for each cell, which between them have the cell's moments."""
        room = 2 * self.n_inputs * len(self)
        columns, source = np.empty((self.n_inputs + 4, room)), np.empty(room, np.int64)
        count = _spread(self.table, np.zeros((self.n_inputs + 1,) * 2), columns, source)
        x, y = plain(columns[:-4, :count]), columns[-4:-3, :count]
        weight, own, scatter = columns[-3:, :count]
        stratum = self.stratum[source[:count]] if self.stratum.any() else np.zeros(count, np.int8)
        if self.n_classes:
            y = indicators(stratum // N_FOLDS, self.n_classes)
        return Points(x, y, weight, own, scatter, stratum % N_FOLDS)

    def _merged(self, keys: Array) -> Cells:
        slots, first = number_keys(keys, len(keys))
        table = absorb([self.table], slots, len(first), self.n_inputs)
        return replace(self, table=table, stratum=self.stratum[first])


def number_keys(keys: Array, most: int) -> tuple[Array, Array]:
    """Number distinct keys as they appear: each key's number, and where each first appears.

    Gives up after finding more than `most`.
    """
    bits = (2 * most + 2).bit_length()
    slots, first = np.empty(len(keys), np.uint32), np.empty(most + 1, np.int64)
    distinct, buckets = np.empty(most + 1, np.uint64), np.zeros(2**bits, np.uint32)
    count = _number_keys(keys, np.uint64(64 - bits), buckets, distinct, slots, first)
    return slots, first[:count]


def absorb(sources: Sequence[Array], slots: Array, n_cells: int, n_inputs: int) -> Array:
    """Merge each cell of the tables `sources` into the cell of a new table that `slots` names."""
    table = empty_table(n_cells, n_inputs)
    for source in sources:
        _absorb(table, slots[: len(source)], plain(source), (0,) * (n_inputs + 1))
        slots = slots[len(source) :]
    return table


@kernel
def _number_keys(
    keys: Array, shift: np.uint64, buckets: Array, distinct: Array, slots: Array, first: Array
) -> int:
    count, one = 0, np.uint32(1)
    mask = np.uint64(len(buckets) - 1)
    for i in range(len(keys)):
        key = keys[i]
        bucket = ((key ^ (key >> np.uint64(29))) * _HASH_FACTOR) >> shift
        while buckets[bucket] and distinct[buckets[bucket] - one] != key:
            bucket = (bucket + one) & mask
        if not buckets[bucket]:
            distinct[count], first[count] = key, i
            count += 1
            buckets[bucket] = count
            if count == len(first):
                break
        slots[i] = buckets[bucket] - one
    return count


@kernel
def _absorb(table: Array, slots: Array, source: Array, axes: tuple[int, ...]) -> None:
    """The length of `axes` is known to the compiler, which unrolls the loops over it."""
    size = len(axes)
    for i in range(len(slots)):
        cell, before, added = slots[i], table[slots[i], WEIGHT], source[i, WEIGHT]
        share = added / (before + added)
        table[cell, WEIGHT] += added
        table[cell, SQUARE] += source[i, SQUARE]
        column = MEAN + size
        for a in range(size):
            pull = (source[i, MEAN + a] - table[cell, MEAN + a]) * (before * share)
            for b in range(a + 1):
                offset = source[i, MEAN + b] - table[cell, MEAN + b]
                table[cell, column] += source[i, column] + pull * offset
                column += 1
        for a in range(size):
            table[cell, MEAN + a] += (source[i, MEAN + a] - table[cell, MEAN + a]) * share


@kernel
def _lattice_keys(table: Array, stratum: Array, step: Array, box: Array, keys: Array) -> None:
    for cell in range(len(table)):
        key, inside, remote = stratum[cell], True, False
        for axis in range(len(step)):
            value = table[cell, MEAN + axis]
            inside &= box[0, axis] <= value <= box[1, axis]
            place = (value - box[0, axis]) / step[axis] + _LATTICE_ORIGIN
            remote |= not 0 <= place < 2.0**_LATTICE_BITS
            key = (key << _LATTICE_BITS) + (0 if remote else int(place))
        keys[cell] = ~cell if remote else 2 * key + inside


@kernel
def _spread(table: Array, factor: Array, points: Array, source: Array) -> int:
    """Place points at the mean ± a multiple of each of the first d columns of the Cholesky factor.

    A column that is zero needs no points, so a cell with one distinct x is one point.
    """
    size, count = len(factor), 0
    for cell in range(len(table)):
        weight, column, rank = table[cell, WEIGHT], MEAN + size, 0
        for a in range(size):
            for b in range(a + 1):
                rest = table[cell, column]
                for c in range(b):
                    rest -= factor[a, c] * factor[b, c]
                if b < a:
                    factor[a, b] = rest / factor[b, b] if factor[b, b] else 0.0
                else:
                    factor[a, a] = np.sqrt(rest) if rest > 1e-10 * table[cell, column] else 0.0
                    rank += a < size - 1 and factor[a, a] > 0
                column += 1
        share, stretch = 1 / max(2 * rank, 1), np.sqrt(rank / weight)
        for side in range(2 * (size - 1) if rank else 1):
            if rank and not factor[side // 2, side // 2]:
                continue
            stretch = -stretch
            for a in range(size):
                points[a, count] = table[cell, MEAN + a] + stretch * factor[a, side // 2]
            points[size, count] = weight * share
            points[size + 1, count] = table[cell, SQUARE] / weight
            points[size + 2, count] = factor[size - 1, size - 1] ** 2 * share
            source[count] = cell
            count += 1
    return count
