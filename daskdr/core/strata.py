"""Extra rows for a sample, so that it sees rare classes, limits, flags, levels and gaps.

A factor, such as the class or one column's kind of gap, gives rows a state. A row is kept if its
rank is below its share: the quota of one of its states over the number of rows in that state.
Counts only grow as blocks merge, so a block that judges by its own keeps all that will be needed.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from daskdr.core.arrays import Array, true_cells
from daskdr.core.gaps import gap_kinds
from daskdr.core.sample import Sample, join_samples
from daskdr.core.storable import storable

Factor: TypeAlias = tuple[str, int]
"""The "class" or "limit" of the target, or the "value" or "gap" of a column of x."""
Counts: TypeAlias = dict[Factor, tuple[Array, Array]]
"""For each factor, its sorted states and the number of rows in each."""
States: TypeAlias = dict[Factor, tuple[Array, Array]]
"""For each factor, the numbers of the rows that have a state of it, and those states."""

_FLAG_VALUES = 8
_FIRST_LOOK = 64
_LEAST_QUOTA = 10
_RANKS = 2.0**64


@storable
@dataclass(frozen=True)
class RareRows:
    """The counts of the states, and the rows that they call for."""

    counts: Counts
    sample: Sample


@dataclass(frozen=True)
class Strata:
    """Which factors a table has. The target, and the columns together, each get `budget` rows."""

    budget: int
    has_classes: bool
    has_gaps: bool
    categories: frozenset[int]
    """The columns of level numbers. Any other with few values is a flag."""

    def of_block(self, rows: Sample) -> RareRows:
        """The summary of one block's rows."""
        head = np.sort(rows.x[:_FIRST_LOOK], axis=0)
        is_few = (head[1:] > head[:-1]).sum(axis=0) < _FLAG_VALUES
        factors = [
            ("value", j) for j in sorted(self.categories.union(np.flatnonzero(is_few).tolist()))
        ]
        factors += [("class", 0)] * self.has_classes + [("limit", 0)] * (rows.limit is not None)
        states = _states(factors, rows) | (_gap_states(rows) if self.has_gaps else {})
        counts = {factor: np.unique(own, return_counts=True) for factor, (_, own) in states.items()}
        return self._thinned(self._few(counts), rows, states)

    def merge(self, parts: Sequence[RareRows]) -> RareRows:
        """The summary of all the rows behind `parts`."""
        counts = {}
        for factor in dict.fromkeys(factor for part in parts for factor in part.counts):
            found = [part.counts[factor] for part in parts if factor in part.counts]
            if len(found) == len(parts) or factor[0] == "gap":
                states, numbers = map(np.concatenate, zip(*found, strict=True))
                states, places = np.unique(states, return_inverse=True)
                counts[factor] = states, np.bincount(places, numbers, len(states))
        counts, rows = self._few(counts), join_samples([part.sample for part in parts])
        return self._thinned(counts, rows, _states(counts, rows) | _gap_states(rows))

    def added_to(self, uniform: Sample, rare: RareRows, n_rows: int) -> Sample:
        """A uniform sample of `n_rows` rows with the rare ones, under weights that undo the excess.

        Their ranks shrink with their weights, so that any leading part is stratified alike.
        """
        beyond = np.flatnonzero(rare.sample.rank > uniform.rank.max())
        if not len(beyond):
            return uniform
        rows = join_samples([uniform, rare.sample.take(beyond)])
        shares = self._shares(rare.counts, rows, _states(rare.counts, rows) | _gap_states(rows))
        usual = len(uniform) / n_rows
        if (shares <= usual).all():
            return uniform
        scale = usual / np.maximum(shares, usual)
        shrunk = np.nextafter(rows.rank * scale, 0).astype(np.uint64)
        weight = scale if rows.weight is None else scale * rows.weight
        rows = replace(rows, weight=weight, rank=np.where(scale < 1, shrunk, rows.rank))
        return rows.take(np.flatnonzero((scale < 1) | (np.arange(len(rows)) < len(uniform))))

    def _few(self, counts: Counts) -> Counts:
        return {
            (kind, j): found
            for (kind, j), found in counts.items()
            if kind != "value" or j in self.categories or len(found[0]) <= _FLAG_VALUES
        }

    def _thinned(self, counts: Counts, rows: Sample, states: States) -> RareRows:
        kept = rows.rank <= self._shares(counts, rows, states) * _RANKS
        return RareRows(counts, rows.take(np.flatnonzero(kept)))

    def _shares(self, counts: Counts, rows: Sample, states: States) -> Array:
        shares = np.zeros(len(rows))
        for kind, j in counts.keys() & states.keys():
            (known, numbers), (where, own) = counts[kind, j], states[kind, j]
            budget = self.budget / (rows.x.shape[1] if kind in ("value", "gap") else 1)
            quota = max(budget / max(len(known), 1), min(_LEAST_QUOTA, budget))
            of_state = np.minimum(quota / numbers, 1)
            shares[where] = np.maximum(shares[where], of_state[np.searchsorted(known, own)])
        return shares


def _states(factors: Iterable[Factor], rows: Sample) -> States:
    """Those of the factors other than gaps."""
    states = {}
    for kind, j in factors:
        if kind != "gap":
            values = rows.y if kind == "class" else rows.limit if kind == "limit" else rows.x[:, j]
            assert values is not None
            where = np.flatnonzero(~np.isnan(values))
            states[kind, j] = where, values[where]
    return states


def _gap_states(rows: Sample) -> States:
    where, columns = true_cells(np.isnan(rows.x))
    kinds, order = gap_kinds(rows.x[where, columns]), np.argsort(columns)
    holed, starts = np.unique(columns[order], return_index=True)
    cells = zip(holed.tolist(), np.split(order, starts)[1:], strict=True)
    return {("gap", j): (where[own], kinds[own]) for j, own in cells}
