"""The sample: the rows of least rank, which merges like any other summary."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskdr.core.arrays import Array, take_rows
from daskdr.core.storable import storable


@storable
@dataclass(frozen=True)
class Sample:
    """Some rows, with their keys."""

    x: Array
    y: Array | None
    weight: Array | None
    key: Array
    """Shared by copies, and by the rows of a group. Take it modulo k for folds."""
    rank: Array
    """A hash that ignores groups: a few large groups must not fill the sample."""
    limit: Array | None = None
    """int8: -1 where the real value is below y, +1 above, and 0 where it was measured."""
    y_error: Array | None = None

    def __len__(self) -> int:
        return len(self.rank)

    def take(self, rows: Array) -> Sample:
        """Some of the rows, by number."""
        fields: list[Any] = [None if a is None else take_rows(a, rows) for a in vars(self).values()]
        return Sample(*fields)

    def least(self, count: int, ceiling: int = 2**64 - 1) -> Sample:
        """The `count` rows of least rank among those not above `ceiling`, in no set order."""
        rows = np.flatnonzero(self.rank <= np.uint64(ceiling))
        if len(rows) > count:
            ranks = self.rank[rows]
            highest = np.partition(ranks, count)[count]
            below, tied = rows[ranks < highest], rows[ranks == highest]
            rows = np.concatenate([below, tied[self._order(tied)[: count - len(below)]]])
        return self if len(rows) == len(self) else self.take(rows)

    def ordered(self) -> Sample:
        """In order of rank, so that any leading part is itself a random sample."""
        order = np.argsort(self.rank)
        tied = (np.diff(self.rank[order]) == 0).any()
        return self.take(self._order(np.arange(len(self))) if tied else order)

    def _order(self, rows: Array) -> Array:
        """Copies share a rank, and are told apart by whatever else they have."""
        fields = [self.weight, self.y_error, self.limit, self.key, self.rank]
        return np.lexsort([field[rows] for field in fields if field is not None])


def effective_weights(weights: Array) -> Array:
    """The weights, scaled to add up to the number of rows that tests and criteria count."""
    weights = weights / weights.max()
    return np.asarray(weights * (weights.sum() / (weights @ weights)))


def join_samples(parts: Sequence[Sample]) -> Sample:
    """All the rows of `parts`."""
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    fields: list[Any] = [None if each[0] is None else np.concatenate(each) for each in columns]
    return Sample(*fields)


def merge_samples(count: int, parts: Sequence[Sample]) -> Sample:
    """The sample of all the rows behind `parts`."""
    return join_samples(parts).least(count)


def merge_copies(sample: Sample) -> Sample:
    """One row for each set of copies, with their total weight. The sample must be `ordered`."""
    starts = np.append(True, sample.rank[1:] != sample.rank[:-1])
    tied = np.flatnonzero(~starts)
    for field in sample.x, sample.y, sample.limit, sample.y_error:
        if field is not None:
            own, before = field[tied], field[tied - 1]
            differs = (own != before) & ~(np.isnan(own) & np.isnan(before))
            starts[tied] |= differs.any(axis=1) if field.ndim == 2 else differs
    weight = np.ones(len(sample)) if sample.weight is None else sample.weight
    firsts = np.flatnonzero(starts)
    return replace(sample.take(firsts), weight=np.add.reduceat(weight, firsts))
