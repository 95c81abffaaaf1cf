"""The statistics that a `Summary` can hold beside the mean and covariance of all rows.

Each is one class. A method asks for it with its first fields; planning returns a copy with the
other fields filled in, which goes to every block. Its tables are `Moments`, and so merge alike.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from daskdr.core.accumulate import Labels, accumulate
from daskdr.core.arrays import Array
from daskdr.core.moments import Moments, merge_moments, ratio, require_squarable
from daskdr.core.projection import project
from daskdr.core.quantiles import slice_edges
from daskdr.core.reduction.matrices import neighbour_means
from daskdr.core.reduction.responses import Basis, Slicer
from daskdr.core.reduction.whitening import whiten
from daskdr.core.sample import Sample, merge_copies
from daskdr.core.storable import storable
from daskdr.errors import ColumnError
from daskdr.passes import slicing
from daskdr.passes.blocks import RowBlock
from daskdr.passes.rows import Rows
from daskdr.passes.sample import sample_rows

Tables: TypeAlias = dict[str, Moments]
"""Moments by name. "joint" holds x and then the terms of every statistic."""

Cut: TypeAlias = tuple[str, Any]
"""A way to slice, and its number of slices.

The rule is a value of `multivariate`, "ranks" (fine bins that never keep covariances), or
"alternating", whose count is (slices, indices of x, indices of y, rows to alternate on).
"""

IDENTITY = ("identity", 0)
"""The basis whose terms are the responses themselves."""


class Cells(NamedTuple):
    """A table to be made from a block: the moments of x in each cell."""

    labels: Labels
    weight: Array | None
    covariances: bool = True


class Statistic:
    """What every statistic answers. Each overrides the steps that it has."""

    needs_numbers = False
    """Whether the target must be numeric."""

    @property
    def depends_on_features(self) -> bool:
        """Whether its plan, or what it does after the read, is fitted to x."""
        return False

    def __or__(self, other: Self) -> Self:
        """A request for both."""
        raise NotImplementedError

    def for_target(self, n_targets: int, categorical: bool) -> Self:
        """The request under its usual name, for such a target."""
        return self

    def n_values(self, n_features: int, n_targets: int, n_classes: int) -> int:
        """About how many numbers its tables hold."""
        return 0

    def slice_counts(self) -> list[int]:
        """The numbers of slices whose edges it needs. The same reads place those of all."""
        return []

    def planned(self, rows: Rows, slice_counts: Sequence[int]) -> Self:
        """With everything that must be the same in every block."""
        return self

    def terms(self, block: RowBlock) -> list[Array]:
        """Columns to follow x in the table "joint"."""
        return []

    def cells(self, block: RowBlock) -> dict[str, Cells]:
        """Its tables of x."""
        return {}

    def other_tables(self, block: RowBlock) -> Tables:
        """Its tables of anything else, which `finished` must take away."""
        return {}

    def finished(self, rows: Rows, tables: Tables, n_groups: int) -> tuple[Self, Tables]:
        """Itself and all the merged tables, after any work that follows the read."""
        return self, tables

    def subset(self, columns: Array) -> tuple[Self, list[str]]:
        """Itself for some of the features, and the tables that do not hold for those."""
        return self, []

    def lacks(self, wanted: Self, n_rows: int) -> str | None:
        """What is `wanted` and absent, with the option of `summarize` that keeps it."""
        raise NotImplementedError


Kind = TypeVar("Kind", bound=Statistic)


class Needs:
    """What a method asks of a summary: at most one statistic of each kind, and random groups.

    With `n_groups`, a power of two, every table is also kept for each group of rows.
    """

    def __init__(self, *statistics: Statistic, n_groups: int = 0) -> None:
        by_kind: dict[type, Statistic] = {}
        for each in statistics:
            by_kind[type(each)] = by_kind[type(each)] | each if type(each) in by_kind else each
        self.statistics = tuple(by_kind.values())
        self.n_groups = n_groups

    def __or__(self, other: Needs) -> Needs:
        n_groups = max(self.n_groups, other.n_groups)
        return Needs(*self.statistics, *other.statistics, n_groups=n_groups)


@storable
@dataclass(frozen=True)
class Slices(Statistic):
    """The mean of x, and its covariance if asked, in slices of the response."""

    cuts: tuple[Cut, ...] = ()
    covariances: bool = False
    slicers: list[Slicer] = field(default_factory=list)
    with_covariances: list[int] = field(default_factory=list)
    """The slicers whose cells keep covariances."""
    slices_of: dict[Cut, list[tuple[int, Array]]] = field(default_factory=dict)
    """For each cut and each response: a slicer, and the slice that each of its cells lies in."""
    n_distinct: int = 0
    """The number of distinct responses, up to the limit of exact ranks."""

    @property
    def depends_on_features(self) -> bool:
        return any(rule == "alternating" for rule, _ in self.cuts)

    def __or__(self, other: Slices) -> Slices:
        return Slices(_union(self.cuts, other.cuts), self.covariances or other.covariances)

    def for_target(self, n_targets: int, categorical: bool) -> Slices:
        named = (cut for each in self.cuts for cut in plain_cuts(each, n_targets, categorical))
        return Slices(tuple(dict.fromkeys(named)), self.covariances)

    def n_values(self, n_features: int, n_targets: int, n_classes: int) -> int:
        n_slices = n_classes or n_targets * max(map(_n_slices, self.cuts), default=0)
        return n_slices * n_features * (1 + self.covariances * n_features)

    def slice_counts(self) -> list[int]:
        return [count for rule, count in self.cuts if rule in ("pooled", "ranks")]

    def planned(self, rows: Rows, slice_counts: Sequence[int]) -> Slices:
        slicers: list[Slicer] = []
        with_covariances: list[int] = []
        slices_of: dict[Cut, list[tuple[int, Array]]] = {}
        for slicer, slices in self._slicers(rows, slice_counts):
            for cut, labels in slices.items():
                slices_of.setdefault(cut, []).append((len(slicers), labels))
            if self.covariances and any(rule != "ranks" for rule, _ in slices):
                with_covariances.append(len(slicers))
            slicers.append(slicer)
        n_distinct = 0
        if slice_counts:
            n_distinct = slicing.distinct_count(slicing.tally_targets(rows, slice_counts)[0])
        return Slices(self.cuts, self.covariances, slicers, with_covariances, slices_of, n_distinct)

    def _slicers(
        self, rows: Rows, slice_counts: Sequence[int]
    ) -> Iterator[tuple[Slicer, dict[Cut, Array]]]:
        if rows.classes is not None:
            classes = np.arange(len(rows.classes))
            yield Slicer(levels=[[classes.astype(float)]]), {("pooled", 0): classes}
            return
        # Alternating reads x, which must precede any read that presumes x to be complete.
        joint = {
            cut: slicing.joint_slicer(rows, *cut)
            for cut in sorted(self.cuts, key=lambda cut: cut[0] != "alternating")
            if cut[0] not in ("pooled", "ranks")
        }
        for rule in ("pooled", "ranks"):
            cuts = [cut for cut in self.cuts if cut[0] == rule]
            tallies = slicing.tally_targets(rows, slice_counts) if cuts else []
            for j, values in enumerate(tallies):
                # Cells between all the edges join into the slices of each cut.
                edges = {cut: slice_edges(values, cut[1]) for cut in cuts}
                cells = reduce(np.union1d, edges.values())
                pick = np.eye(len(tallies))[:, [j]] if len(tallies) > 1 else None
                yield Slicer(pick, [[cells]]), {cut: edges[cut].searchsorted(cells) for cut in cuts}
        for cut, slicer in joint.items():
            yield slicer, {cut: np.arange(slicer.size)}

    def cells(self, block: RowBlock) -> dict[str, Cells]:
        return {
            cells_table(number): Cells(
                Labels(slicer(block.target), slicer.size),
                block.weight,
                number in self.with_covariances,
            )
            for number, slicer in enumerate(self.slicers)
        }

    def subset(self, columns: Array) -> tuple[Slices, list[str]]:
        kept = {cut: each for cut, each in self.slices_of.items() if cut[0] != "alternating"}
        return replace(self, cuts=tuple(kept), slices_of=kept), []

    def lacks(self, wanted: Slices, n_rows: int) -> str | None:
        for rule, count in wanted.cuts:
            if (rule, count) not in self.slices_of:
                if rule != "pooled":
                    return f"{'fine bins' if rule == 'ranks' else rule + ' slices'} of the response"
                kept = sorted(each for name, each in self.slices_of if name == "pooled")
                return f"{count} slices (n_slices={count}; it serves {kept})"
        sliced = [cut for cut in wanted.cuts or self.slices_of if cut[0] != "ranks"]
        numbers = {number for cut in sliced for number, _ in self.slices_of[cut]}
        if wanted.covariances and not numbers.issubset(self.with_covariances):
            return "the covariance of each slice (covariances=True)"
        return None


@storable
@dataclass(frozen=True)
class Bases(Statistic):
    """The covariance of x with functions of the response, each named by its kind and number."""

    wanted: tuple[tuple[Any, int], ...] = ()
    fitted: dict[tuple[Any, int], Basis] = field(default_factory=dict)

    needs_numbers = True

    def __or__(self, other: Bases) -> Bases:
        return Bases(_union(self.wanted, other.wanted))

    def slice_counts(self) -> list[int]:
        return [slicing.basis_counts(*basis) for basis in self.wanted]

    def planned(self, rows: Rows, slice_counts: Sequence[int]) -> Bases:
        tallies = slicing.tally_targets(rows, slice_counts)
        return Bases(self.wanted, {each: slicing.fit_basis(*each, tallies) for each in self.wanted})

    def terms(self, block: RowBlock) -> list[Array]:
        return [basis(block.target) for basis in self.fitted.values()]

    def lacks(self, wanted: Bases, n_rows: int) -> str | None:
        return "these functions of the response" if set(wanted.wanted) - set(self.fitted) else None


@storable
@dataclass(frozen=True)
class Hessians(Statistic):
    """Cross-products weighted by the "response" or by its linear "residuals".

    Each table has two cells, for positive and negative weights, whose products are subtracted.
    """

    kinds: tuple[str, ...] = ()
    fits: dict[str, tuple[float, Array | None, Array | None]] = field(default_factory=dict)
    """For each kind, what is taken from the response: a level, a centre and slopes."""

    needs_numbers = True

    @property
    def depends_on_features(self) -> bool:
        return "residuals" in self.kinds

    def __or__(self, other: Hessians) -> Hessians:
        return Hessians(_union(self.kinds, other.kinds))

    def n_values(self, n_features: int, n_targets: int, n_classes: int) -> int:
        return 2 * len(self.kinds) * n_features**2

    def planned(self, rows: Rows, slice_counts: Sequence[int]) -> Hessians:
        fits: dict[str, tuple[float, Array | None, Array | None]] = {}
        if "residuals" in self.kinds:
            size = 8 * rows.n_features**2
            joint = rows.scan(
                RowBlock.moments, merge_moments, label="Fitting a plane", summary_bytes=size
            )
            require_squarable(joint.covariance.diagonal(), [*rows.names, rows.targets[0].name])
            covariance, mean = joint.covariance, joint.mean
            whitening = whiten(covariance[:-1, :-1], mean[:-1]).matrix
            slopes = whitening @ (whitening.T @ covariance[:-1, -1])
            fits["residuals"] = (float(mean[-1]), mean[:-1], slopes)
        if "response" in self.kinds:
            values = slicing.tally_targets(rows, slice_counts)[0]
            fits["response"] = (float(values.high[values.cells_at(np.array([0.5]))][0]), None, None)
        return Hessians(self.kinds, fits)

    def cells(self, block: RowBlock) -> dict[str, Cells]:
        found = {}
        for kind, (level, centre, slopes) in self.fits.items():
            excess = block.target - level
            if centre is not None and slopes is not None:
                excess -= project(centre, slopes[None], block.x)[:, 0]
            size = abs(excess) if block.weight is None else abs(excess) * block.weight
            found[kind] = Cells(Labels(excess < 0, 2), size)
        return found

    def subset(self, columns: Array) -> tuple[Hessians, list[str]]:
        fits = {kind: fit for kind, fit in self.fits.items() if kind != "residuals"}
        return Hessians(tuple(fits), fits), ["residuals"]

    def lacks(self, wanted: Hessians, n_rows: int) -> str | None:
        absent = set(wanted.kinds) - set(self.fits)
        return "the third moments of the principal Hessian" if absent else None


@storable
@dataclass(frozen=True)
class Neighbours(Statistic):
    """The products of up to `max_rows` rows with their nearest neighbours in the response.

    The table "neighbours" holds half sums and half differences, whose products differ by those.
    """

    max_rows: int = 0
    n_paired: int = 0

    needs_numbers = True

    @property
    def depends_on_features(self) -> bool:
        return True

    def __or__(self, other: Neighbours) -> Neighbours:
        return Neighbours(max(self.max_rows, other.max_rows))

    def n_values(self, n_features: int, n_targets: int, n_classes: int) -> int:
        return 2 * n_features**2

    def finished(self, rows: Rows, tables: Tables, n_groups: int) -> tuple[Neighbours, Tables]:
        drawn = sample_rows(rows, self.max_rows)
        sample = merge_copies(drawn)
        assert sample.y is not None
        assert sample.weight is not None
        centre = np.average(sample.x, axis=0, weights=sample.weight)
        own = np.subtract(sample.x, centre, order="F")
        other = neighbour_means(own, sample.y, sample.weight)
        groups, halves = _groups(sample.key, n_groups) if n_groups else None, []
        for side, join in enumerate((np.add, np.subtract)):
            cells = Cells(Labels(np.full(len(sample), side), 2), sample.weight)
            half = _cell_moments(join(own, other) / 2, cells, groups)
            halves.append(replace(half, origin=half.origin + centre))
        return Neighbours(self.max_rows, len(drawn)), tables | {"neighbours": merge_moments(halves)}

    def lacks(self, wanted: Neighbours, n_rows: int) -> str | None:
        served = min(wanted.max_rows, n_rows) == self.n_paired
        return None if served else "the products of neighbouring rows"


@storable
@dataclass(frozen=True)
class KeptRows(Statistic):
    """Up to `max_rows` rows as they are."""

    max_rows: int = 0
    sample: Sample | None = None

    def __or__(self, other: KeptRows) -> KeptRows:
        return KeptRows(max(self.max_rows, other.max_rows))

    def finished(self, rows: Rows, tables: Tables, n_groups: int) -> tuple[KeptRows, Tables]:
        sample = sample_rows(rows, self.max_rows) if self.max_rows else None
        return KeptRows(self.max_rows, sample), tables

    def subset(self, columns: Array) -> tuple[KeptRows, list[str]]:
        sample = self.sample and replace(self.sample, x=self.sample.x[:, columns])
        return KeptRows(self.max_rows, sample), []

    def lacks(self, wanted: KeptRows, n_rows: int) -> str | None:
        absent = wanted.max_rows and not self.sample
        return f"a sample of rows (sample_size={wanted.max_rows})" if absent else None


@storable
@dataclass(frozen=True)
class Errors(Statistic):
    """The error variance of noisy features, from the `columns` of their standard errors."""

    columns: dict[str, str] = field(default_factory=dict)
    variances: dict[str, float] = field(default_factory=dict)

    def __or__(self, other: Errors) -> Errors:
        return Errors(self.columns | other.columns)

    def planned(self, rows: Rows, slice_counts: Sequence[int]) -> Errors:
        error_positions(rows, self.columns)
        return self

    def other_tables(self, block: RowBlock) -> Tables:
        if block.side is None:
            return {}
        weight = block.weights
        total = np.asarray(weight.sum())
        squares = np.einsum("ij,ij,i->j", block.side, block.side, weight, dtype=float)
        return {"errors": Moments(np.zeros(len(squares)), total, ratio(squares, total))}

    def finished(self, rows: Rows, tables: Tables, n_groups: int) -> tuple[Errors, Tables]:
        positions = error_positions(rows, self.columns)
        variances = {name: float(tables["errors"].mean[j]) for name, j in positions.items()}
        others = {name: table for name, table in tables.items() if name != "errors"}
        return Errors(self.columns, variances), others

    def lacks(self, wanted: Errors, n_rows: int) -> str | None:
        known = {*self.variances, *(name.partition("[")[0] for name in self.variances)}
        absent = set(wanted.columns) - known
        return f"the error variances (errors={wanted.columns})" if absent else None


def error_positions(rows: Rows, columns: Mapping[str, str]) -> dict[str, int]:
    """For each noisy feature, the position of its error among the side columns."""
    beside = {variable.name: j for j, variable in enumerate(rows.variables("side"))}
    features, found = [variable.name for variable in rows.variables("X")], {}
    for column, error in columns.items():
        elements = [name for name in features if column in (name, name.partition("[")[0])]
        if not elements:
            raise ColumnError(f"errors names {column!r}, which is not one of the predictors.")
        for name in elements:
            own = error if error in beside else error + name[len(column) :]
            if own not in beside:
                raise ColumnError(f"{error!r} does not give the error of {name!r}.")
            found[name] = beside[own]
    return found


def block_tables(statistics: Sequence[Statistic], n_groups: int, block: RowBlock) -> Tables:
    """The tables of one block. With groups, these are their first axis."""
    groups = _groups(block.key, n_groups) if n_groups else None
    cells = {
        name: each for statistic in statistics for name, each in statistic.cells(block).items()
    }
    terms = [term for statistic in statistics for term in statistic.terms(block)]
    tables = {
        n: _cell_moments(block.x, each, groups) for n, each in cells.items() if each.covariances
    }
    # Means by cell come from the sweep for "joint", which cells with covariances can replace.
    binned = [name for name in cells if name not in tables]
    if binned or terms or cells_table(0) not in tables:
        tables["joint"], bins = accumulate(
            block.x,
            block.weight,
            extra=np.concatenate(terms, axis=1) if terms else None,
            partition=groups,
            binnings=[_within(groups, cells[name].labels) for name in binned],
        )
        for name, moments in zip(binned, bins, strict=True):
            narrow = moments.columns(np.arange(block.x.shape[1])) if terms else moments
            tables[name] = narrow.reshape(n_groups, -1) if n_groups else narrow
    for statistic in statistics:
        tables |= statistic.other_tables(block)
    return tables


def merge_tables(parts: list[Tables]) -> Tables:
    """The tables of all the rows behind `parts`."""
    return {name: merge_moments([part[name] for part in parts]) for name in parts[0]}


def pooled_tables(tables: Tables, n_groups: int) -> tuple[Tables, Tables]:
    """Merged tables as a summary holds them: over all rows, and by group."""
    if "joint" not in tables:
        cells = tables[cells_table(0)]
        owners = np.arange(cells.weight.size) // cells.weight.shape[-1]
        tables = tables | {"joint": cells.reshape(-1).regroup(owners) if n_groups else cells.pool()}
    if not n_groups:
        return tables, {}
    return {name: table.pool() for name, table in tables.items()}, tables


def cells_table(number: int) -> str:
    """The name of the table that holds the cells of a slicer."""
    return f"cells_{number}"


def plain_cuts(cut: Cut, n_targets: int, categorical: bool) -> list[Cut]:
    """The usual name of a cut. With one response every rule is the same, and a list pools."""
    rule, count = cut
    if categorical:
        return [("pooled", 0)]
    if n_targets > 1 or rule == "ranks":
        return [cut]
    counts = count[:1] if rule == "alternating" else count
    return [("pooled", each) for each in (counts if isinstance(counts, tuple) else [counts])]


def _n_slices(cut: Cut) -> int:
    rule, count = cut
    if rule in ("ranks", "alternating"):
        return 0 if rule == "ranks" else int(count[0])
    return math.prod(count) if isinstance(count, tuple) else int(count)


def _union(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(first + second))


def _groups(keys: Array, n_groups: int) -> Labels:
    return Labels((keys & np.uint64(n_groups - 1)).astype(np.uint32), n_groups)


def _within(groups: Labels | None, cells: Labels) -> Labels:
    if groups is None:
        return cells
    return Labels(groups.of_row * cells.size + cells.of_row, groups.size * cells.size)


def _cell_moments(x: Array, cells: Cells, groups: Labels | None) -> Moments:
    moments = accumulate(x, cells.weight, partition=_within(groups, cells.labels))[0]
    return moments if groups is None else moments.reshape(groups.size, -1)
