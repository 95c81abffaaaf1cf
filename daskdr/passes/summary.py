"""`Summary`: all that dimension reduction keeps of the rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.moments import Moments
from daskdr.core.reduction.responses import Slicer
from daskdr.core.sample import Sample
from daskdr.core.storable import storable
from daskdr.errors import ColumnError, listed
from daskdr.passes.rows import Inputs
from daskdr.passes.statistics import (
    Bases,
    Cut,
    Errors,
    KeptRows,
    Kind,
    Needs,
    Slices,
    Statistic,
    Tables,
    cells_table,
    plain_cuts,
)

_ENOUGH_GROUPS = 32


@dataclass(frozen=True, repr=False, eq=False)
class MomentTables:
    """The tables of moments of one read, and the views of them that reducers take.

    This is the side of a `Summary` that the other layers use. It is no part of the public API.
    """

    inputs: Inputs
    statistics: tuple[Statistic, ...]
    n_groups: int
    tables: Tables
    groups: Tables
    """The same tables for each random group of rows, if any were kept."""
    positions: Array
    """Where each column stood among the `n_read` that were read."""
    n_read: int

    @property
    def total(self) -> Moments:
        """The moments of the columns over all rows."""
        joint, p = self.tables["joint"], len(self.inputs.features)
        assert joint.cross is not None
        return Moments(joint.origin[:p], joint.weight, joint.offset[:p], joint.cross[:p, :p])

    @property
    def sample(self) -> Sample | None:
        """The rows that were kept, if any."""
        return self.get(KeptRows).sample

    @property
    def error_variances(self) -> dict[str, float]:
        """The mean square error of each column whose errors were given."""
        return self.get(Errors).variances

    def get(self, kind: type[Kind]) -> Kind:
        """The statistic of this kind, which is an empty one if it was not kept."""
        return next((each for each in self.statistics if isinstance(each, kind)), None) or kind()

    def columns(self, positions: Sequence[int] | Array) -> Self:
        """The summary of the columns at these positions."""
        chosen = np.asarray(positions, int)
        if np.array_equal(chosen, np.arange(len(self.inputs.features))):
            return self
        terms = np.arange(len(self.inputs.features), len(self.tables["joint"].origin))
        subsets = [each.subset(chosen) for each in self.statistics]
        void = {name for _, names in subsets for name in names}

        def narrowed(tables: Tables) -> Tables:
            return {
                name: table.columns(np.append(chosen, terms) if name == "joint" else chosen)
                for name, table in tables.items()
                if name not in void
            }

        return replace(
            self,
            inputs=self.inputs.columns(chosen),
            statistics=tuple(statistic for statistic, _ in subsets),
            tables=narrowed(self.tables),
            groups=narrowed(self.groups),
            positions=self.positions[chosen],
        )

    def slicings(self, cuts: Sequence[Cut], *, covariances: bool = False) -> list[Moments]:
        """The non-empty slices of each cut, for each response that is sliced on its own."""
        found = []
        for name, labels in self.cells(cuts):
            cells = self.tables[name]
            cells = cells if covariances else Moments(cells.origin, cells.weight, cells.offset)
            slices = cells if labels[-1] + 1 == len(labels) else cells.regroup(labels)
            found.append(slices if slices.weight.all() else slices[slices.weight > 0])
        return found

    def cells(self, cuts: Sequence[Cut]) -> Iterator[tuple[str, Array]]:
        """For each slicing: the table of its cells, and the slice of each cell."""
        return ((cells_table(number), labels) for number, labels in self._slices_of(cuts))

    def slicer(self, cuts: Sequence[Cut]) -> Slicer:
        """What numbers the cells of the first slicing."""
        return self.get(Slices).slicers[next(self._slices_of(cuts))[0]]

    def _slices_of(self, cuts: Sequence[Cut]) -> Iterator[tuple[int, Array]]:
        for cut in cuts:
            for plain in plain_cuts(cut, len(self.inputs.targets), self.inputs.classes is not None):
                yield from self.get(Slices).slices_of[plain]

    def joined(self, basis: tuple[Any, int], *, by_group: bool = False) -> Moments:
        """The moments of the columns followed by the terms of a basis."""
        bases = self.get(Bases).fitted
        widths, place = [each.n_terms for each in bases.values()], list(bases).index(basis)
        terms = len(self.inputs.features) + sum(widths[:place]) + np.arange(widths[place])
        joint = (self.groups if by_group else self.tables)["joint"]
        return joint.columns(np.append(np.arange(len(self.inputs.features)), terms))

    def slice_parts(self, cuts: Sequence[Cut]) -> Iterator[list[Moments]]:
        """For each slicing, each slice in parts: its random groups, or else its finer cells."""
        for name, labels in self.cells(cuts):
            members = [labels == label for label in np.unique(labels)]
            if not self.n_groups:
                yield [self.tables[name][cells] for cells in members]
                continue
            groups, every = self.groups[name], np.arange(self.n_groups)
            yield [
                groups[:, cells].reshape(-1).regroup(every.repeat(cells.sum())) for cells in members
            ]

    def one_target(self, position: int) -> Self:
        """The summary of one of several responses, with the slices that it has on its own."""
        slices, others = self.get(Slices), self.omitting(Slices).statistics
        own = {
            cut: [each[position]] for cut, each in slices.slices_of.items() if cut[0] == "pooled"
        }
        return replace(
            self,
            inputs=replace(self.inputs, targets=(self.inputs.targets[position],)),
            statistics=(replace(slices, cuts=tuple(own), slices_of=own), *others),
        )

    def resampled(self, times: Array) -> Self:
        """The summary of the groups, each counted so many times."""
        return replace(self, tables={name: each.pool(times) for name, each in self.groups.items()})

    def replicates(self, count: int, seed: int) -> Iterator[Self]:
        """Bootstrap replicates, which draw the groups with replacement."""
        filled = self.groups["joint"].weight > 0
        draws = np.random.default_rng(seed).multinomial(filled.sum(), filled / filled.sum(), count)
        return map(self.resampled, draws.astype(float))

    def without(self, variances: Array) -> Self:
        """With these error variances taken from every covariance."""

        def corrected(table: Moments) -> Moments:
            if table.cross is None:
                return table
            cross, diagonal = table.cross.copy(), np.arange(len(variances))
            cross[..., diagonal, diagonal] -= table.weight[..., None] * variances
            return replace(table, cross=cross)

        tables, groups = (
            {name: corrected(table) for name, table in each.items()}
            for each in (self.tables, self.groups)
        )
        return replace(self.omitting(Errors), tables=tables, groups=groups)

    def omitting(self, kind: type[Statistic]) -> Self:
        """As if a statistic that has no table had not been kept."""
        return replace(self, statistics=tuple(s for s in self.statistics if type(s) is not kind))

    def lacks(self, needs: Needs) -> str | None:
        """What `needs` asks for and is absent, with the option of `summarize` that keeps it."""
        for each in needs.statistics:
            wanted = each.for_target(len(self.inputs.targets), self.inputs.classes is not None)
            if absent := self.get(type(each)).lacks(wanted, self.inputs.n_samples):
                return absent
        if min(needs.n_groups, _ENOUGH_GROUPS) > self.n_groups:
            return f"random groups of rows (n_groups={needs.n_groups})"
        return None


@storable
@dataclass(frozen=True, repr=False, eq=False)
class Summary(MomentTables):
    """The moments of a catalog, from which reducers, selectors and tests work without a read.

    `daskdr.summarize` makes one, and `daskdr.save` stores it. ``summary[names]`` is the summary
    of some of its columns, over the same rows.

    Attributes
    ----------
    n_samples : int
        The number of rows used.
    n_features : int
        The number of columns.
    names : list of str
        The names of the columns.

    Examples
    --------
    >>> import daskdr
    >>> catalog = daskdr.simulate(rows=1000, columns=3)
    >>> summary = daskdr.summarize(catalog[["log_mass", "g_r", "d4000"]], catalog["ssfr"])
    >>> summary[["g_r", "d4000"]]
    <Summary of 1,000 rows, 2 columns and ssfr>
    """

    def __repr__(self) -> str:
        targets = ", ".join(variable.name for variable in self.inputs.targets)
        return f"<Summary of {self.n_samples:,} rows, {self.n_features} columns and {targets}>"

    @property
    def n_samples(self) -> int:
        """The number of rows used."""
        return self.inputs.n_samples

    @property
    def n_features(self) -> int:
        """The number of columns."""
        return len(self.inputs.features)

    @property
    def names(self) -> list[str]:
        """The names of the columns."""
        return self.inputs.names

    def __getitem__(self, names: str | Sequence[str]) -> Summary:
        return self.columns(positions_among(self.names, names))


def positions_among(names: list[str], columns: Any) -> list[int]:
    """The positions of one or more columns, which are given by name or by position."""
    known: dict[Any, int] = {key: j for j, name in enumerate(names) for key in (name, j)}
    wanted = np.ravel(np.array(columns, object)).tolist()
    if not wanted:
        raise ColumnError("No columns were chosen.")
    for column in wanted:
        if isinstance(column, bool | np.bool_) or column not in known:
            raise ColumnError(f"There is no column {column!r} among {listed(names, 12)}.")
    return list(dict.fromkeys(known[column] for column in wanted))
