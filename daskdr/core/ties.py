"""Equal rows: how common they are, and whether chance explains them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskdr.core.arrays import Array, take_rows
from daskdr.core.jit import kernel
from daskdr.core.keys import scramble
from daskdr.core.storable import storable

# A set of equal rows is small if it has 10 rows, or 2% of all up to 300.
_SMALL_SET, _SMALL_SHARE, _LARGEST_SMALL_SET = 10, 0.02, 300
_LEAST_CHANCE = 0.2
_FEW_VALUES = 20
# Among continuous values, one step in 30 is this close to the next in size.
_EVEN_STEP, _EVEN_SHARE = 0.03, 0.25


@storable
@dataclass(frozen=True)
class Ties:
    """Row keys counted in buckets, with the least key of each: a sample of the distinct rows."""

    counts: Array
    least: Array
    repeats: Array
    """How many rows have the least key."""
    values: Array
    """(buckets, columns): a row with that key, if values were given."""

    @staticmethod
    def of(keys: Array, n_buckets: int, values: Array | None = None) -> Ties:
        """Those of one block. The number of buckets is a power of two."""
        counts, repeats, rows = np.zeros((3, n_buckets), np.int64)
        least = np.full(n_buckets, 2**64 - 1, np.uint64)
        _count_keys(keys, counts, least, repeats, rows)
        kept = np.zeros((n_buckets, 0 if values is None else values.shape[1]), np.float32)
        if values is not None and len(values):
            with np.errstate(over="ignore"):
                kept[...] = take_rows(values, rows)
        return Ties(counts, least, repeats, kept)

    @property
    def repeated_share(self) -> float:
        """The share of the distinct rows that occur more than once."""
        return int((self.repeats > 1).sum()) / max(int((self.counts > 0).sum()), 1)

    def common(self) -> Array:
        """The buckets that hold a row far more common than the others are."""
        if self.counts.max() <= _SMALL_SET:
            return np.zeros(len(self.counts), bool)
        usual = np.quantile(self.counts[self.counts > 0], 0.9, method="lower")
        return np.asarray(self.counts > self._small_set + 2 * usual)

    def by_chance(self) -> bool:
        """Whether independent rows would be equal about as often. Needs the values.

        Chance that makes rows agree in every column also makes them agree in all but one, which
        copying does not. Such near misses tell how many equal rows to expect.
        """
        filled = self.counts > 0
        cells = (self.values[filled] + np.float32(0)).view(np.uint32)
        terms = [scramble(column, j) for j, column in enumerate(cells.T)]
        whole, n_pairs = np.sum(terms, axis=0), len(cells) * (len(cells) - 1) // 2
        sampled_share = self.repeats.sum() / self.counts.sum()
        enough = _LEAST_CHANCE * sampled_share * np.count_nonzero(self.repeats > 1)
        for term in terms:
            agreeing = _equal_pairs(term)
            odds = agreeing / max(n_pairs - agreeing, 1)
            if odds and odds * _equal_pairs(whole - term) >= enough:
                return True
        return False

    def one_rounded_quantity(self) -> bool:
        """Whether one column sets the others, and none is continuous: that has no near misses."""
        columns = [np.unique(column) for column in self.values[self.counts > 0].T]
        sets_the_others = max(map(len, columns)) >= np.count_nonzero(self.counts)
        return bool(sets_the_others) and not any(map(_is_continuous, columns))

    def small_sets(self) -> Array:
        """The buckets whose ties are small sets among otherwise distinct values of one column.

        There are none if the column is rounded or has few values. Nor is a pile such a set: a
        value that is common, or more common than the others at an end or at zero.
        """
        filled, values = self.counts > 0, self.values[:, 0].astype(float)
        distinct = np.unique(values[filled])
        if not _is_continuous(distinct):
            return np.zeros(len(filled), bool)
        piled = np.isin(values, [distinct[0], distinct[-1], 0])
        piled &= self.repeats > 2 + 3 * np.median(self.repeats[filled])
        return np.asarray((self.counts <= self._small_set + 3 * self.counts.mean()) & ~piled)

    @property
    def _small_set(self) -> float:
        return float(np.clip(_SMALL_SHARE * self.counts.sum(), _SMALL_SET, _LARGEST_SMALL_SET))


def merge_ties(parts: Sequence[Ties]) -> Ties:
    """The ties of all the rows behind `parts`."""
    keys = np.array([part.least for part in parts])
    least, values = keys.min(axis=0), parts[0].values.copy()
    for part in parts[1:]:
        np.copyto(values, part.values, where=(part.least == least)[:, None])
    repeats = (np.array([part.repeats for part in parts]) * (keys == least)).sum(axis=0)
    return Ties(np.sum([part.counts for part in parts], axis=0), least, repeats, values)


def in_buckets(keys: Array, chosen: Array) -> Array:
    """Which keys fall in the `chosen` buckets, a mask."""
    return np.asarray(chosen[(keys & np.uint64(len(chosen) - 1)).view(np.int64)])


def _is_continuous(distinct: Array) -> bool:
    """Whether sorted values are many and unevenly spaced, unlike rounded ones or their logs."""
    steps = np.diff(distinct[np.isfinite(distinct)].astype(float))
    is_even = abs(np.diff(steps)) <= _EVEN_STEP * (steps[1:] + steps[:-1])
    return bool(len(steps) >= _FEW_VALUES and is_even.mean() <= _EVEN_SHARE)


def _equal_pairs(values: Array) -> int:
    counts = np.unique(values, return_counts=True)[1]
    return int(counts @ (counts - 1)) // 2


@kernel
def _count_keys(keys: Array, counts: Array, least: Array, repeats: Array, rows: Array) -> None:
    mask = np.uint64(len(counts) - 1)
    for i in range(len(keys)):
        bucket = keys[i] & mask
        counts[bucket] += 1
        if keys[i] < least[bucket]:
            least[bucket], repeats[bucket], rows[bucket] = keys[i], 1, i
        elif keys[i] == least[bucket]:
            repeats[bucket] += 1
