"""Which rows a fit uses: those that have the values it needs and some weight, and are not held out.

That is known only after a whole read. So the screening also carries the fit's first pass, and
leaves a mark per row where the block ran, by which later passes pick the same rows.
"""

from __future__ import annotations

import math
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from daskdr.catalog.alignment import Aligned
from daskdr.catalog.expression import is_missing
from daskdr.catalog.missing import Codes, Findings, merge_findings
from daskdr.catalog.reader import Reader, Values
from daskdr.catalog.scanning import settle_codes
from daskdr.core.arrays import Array
from daskdr.core.extremes import MANY_DISTINCT
from daskdr.core.gaps import gap_kinds
from daskdr.core.storable import storable
from daskdr.engine.blocks import Blocks
from daskdr.engine.verbs import scan_and_keep
from daskdr.errors import InputError, listed, option, warn
from daskdr.passes.blocks import (
    LIMIT_ROLES,
    Marks,
    Roles,
    RowBlock,
    RowRules,
    floats,
    labels_of,
    limit_mask,
)
from daskdr.passes.split import IDENTITY, Split, plan_split

Result = TypeVar("Result")

TARGET_ROLES = ("y", "sample_weight", *LIMIT_ROLES, "y_error")
"""The roles that a pass over the target reads."""

_FEW_DISTINCT_ROWS = 1000


class Pass(NamedTuple, Generic[Result]):
    """One read: what to make of each block, and how to merge those results."""

    summarize: Callable[[RowBlock], Result]
    merge: Callable[[list[Result]], Result]
    label: str
    summary_bytes: int = 0
    presumes_complete: bool = False
    """Whether it was planned from every row with a target, so that other gaps make it void."""


@storable
@dataclass(frozen=True)
class RowCounts:
    """Counts of the rows that pass the filter. Dictionaries are by role: "X", "y" and so on."""

    n_rows: int
    n_dropped: int
    """Rows that lack a value. Rows of zero weight are neither dropped nor used."""
    n_train: int
    n_test: int
    weight: float
    squared_weight: float
    missing: dict[str, Array]
    findings: dict[str, Findings]
    target_sums: Array
    """Count, sum and sum of squares of the target, over complete rows and over dropped ones."""
    n_empty: int
    """If gaps are fitted, the rows that lack every predictor."""
    cells: dict[tuple[int, int], int]
    """By column of x and kind of gap, the training rows that have it."""
    n_upper_limits: int
    """Among the training rows, as are the lower limits."""
    n_lower_limits: int
    n_double_limits: int
    n_negative_errors: int


@dataclass(frozen=True)
class Selection:
    """The outcome of screening: how many rows are used, which, and under what codes."""

    counts: RowCounts
    stated: dict[str, Reader]
    """By role, the readers as they were before any code was guessed."""
    readers: dict[str, Reader]
    rules: RowRules
    marks: Blocks[Marks]
    only_block: RowBlock | None
    """The training rows, if they are one block in this process: later passes start there."""

    @cached_property
    def missing_counts(self) -> dict[str, int]:
        """For each column that lacks values, how many rows do."""
        return self.missing_in(self.counts.missing)

    def missing_in(self, roles: Collection[str]) -> dict[str, int]:
        """The same, for the columns of some roles alone."""
        return {
            variable.name: int(count)
            for role, counts in self.counts.missing.items()
            if role in roles and counts.any()
            for variable, count in zip(self.readers[role].variables, counts, strict=True)
            if count
        }

    @property
    def gap_counts(self) -> dict[str, dict[int, int]]:
        """For each predictor with gaps in the training rows, how many have each kind."""
        found: dict[str, dict[int, int]] = {}
        for (j, kind), count in sorted(self.counts.cells.items()):
            found.setdefault(self.readers["X"].variables[j].name, {})[kind] = count
        return found

    @cached_property
    def found_codes(self) -> dict[str, dict[float, int]]:
        """For each stored column, the codes that were guessed and how often each occurs."""
        return self._by_column(Findings.codes)

    @property
    def doubtful_codes(self) -> dict[str, dict[float, int]]:
        """The same for the values that look like codes, but were kept as data."""
        return self._by_column(Findings.doubtful)

    @property
    def note(self) -> str:
        """What the screening announced of the rows that it left out, and of codes; if anything."""
        counts, notes = self.counts, []
        if counts.n_dropped:
            share = f"{counts.n_dropped:,} of {counts.n_rows:,} rows"
            notes.append(f"Left out {share} for missing values in {_lacked(self)}.")
        if found := self.found_codes:
            codes = [f"{code:.15g} in {name}" for name in found for code in found[name]]
            notes.append(f"Read as missing-value codes: {listed(codes)}.")
        return " ".join(notes)

    def withdraw_note(self, held: list[str]) -> None:
        """Take that note from some held warnings, since another screening has replaced this one."""
        if self.note in held:
            held.remove(self.note)

    @property
    def lone_zeros(self) -> dict[str, int]:
        """For each stored column in which a 0 beyond a gap was kept as data, its rows."""
        codes, found = self.found_codes, map(Findings.lone_zeros, self.counts.findings.values())
        return {
            name: n for each in found for name, n in each.items() if 0 not in codes.get(name, ())
        }

    @property
    def piled_target_zeros(self) -> dict[str, int]:
        """The same for the columns behind a numeric target, where several rows have it."""
        if "y" not in self.readers or self.rules.classes:
            return {}
        found = self.counts.findings["y"].lone_zeros().items()
        return {name: n for name, n in found if name in self.stated["y"].codes.real_zeros and n > 1}

    def codes(self, role: str) -> Codes:
        """The codes with which a model should read new rows."""
        if role not in self.stated:
            return Codes()
        return self.stated[role].codes.settled(self.counts.findings[role], for_new_rows=True)

    def _by_column(
        self, values: Callable[[Findings], dict[str, dict[float, int]]]
    ) -> dict[str, dict[float, int]]:
        found = map(values, self.counts.findings.values())
        return {name: counts for each in found for name, counts in each.items()}


def screen_rows(
    aligned: Aligned, rules: RowRules, first: Pass[Result] | None = None
) -> tuple[Selection, Result | None]:
    """Read the rows, select those to use and announce the others. None left is an error.

    Also returns the result of the `first` pass, or None if that has to be made again.
    """
    label, n_bytes = (first.label, first.summary_bytes) if first else ("Checking the rows", 0)
    aligned, split = plan_split(aligned, rules)

    def read(readers: dict[str, Reader], again: bool) -> tuple[dict[str, Findings], Any]:
        carried = None if first and first.presumes_complete and again else first
        blocks, roles = aligned.blocks(readers, profiled=True), None
        if blocks.count == 1 and blocks.in_memory:
            blocks = Blocks.of(roles := blocks.load(0))
        pairs = blocks.map(partial(_screen_and_summarize, rules, split, carried))
        merge = partial(_merge, first and first.merge)
        merged, marks = scan_and_keep(pairs, merge, label=label, summary_bytes=n_bytes)
        return merged[0].findings, (*merged, marks, roles)

    readers, findings, outcome = settle_codes(aligned.readers, read)
    counts, result, marks, roles = outcome
    counts = replace(counts, findings=findings)
    if _few_distinct_rows(counts, readers["X"]):
        rules = replace(rules, numbered=np.ones(1, bool))
    only_block = None if roles is None else rules.marked(roles, marks.load(0), test=False)
    selection = Selection(counts, aligned.readers, readers, rules, marks, only_block)
    _check(selection)
    if selection.note:
        warn(selection.note)
    return selection, result


def screen_block(
    rules: RowRules, split: Split, roles: Roles
) -> tuple[RowCounts, Marks, Array | None]:
    """Count what is missing, and mark each row. Also returns the training rows' numbers."""
    n_rows = next(iter(roles.values())).n_rows
    below, above = (limit_mask(roles, role) for role in LIMIT_ROLES)
    lacking, missing, limited = {}, {}, below | above
    for role, values in roles.items():
        lacking[role], missing[role] = _lacking(rules, role, values, limited)
    usable: Array = np.ones(n_rows, bool)
    for holed in lacking.values():
        usable = usable if holed is None else usable & ~holed
    n_complete = int(np.count_nonzero(usable))

    sums = np.zeros((2, 3))
    if "y" in roles and not rules.classes and len(missing["y"]) == 1:
        has_target = np.ones(n_rows, bool) if lacking["y"] is None else ~lacking["y"]
        sums = _target_sums(roles["y"].matrix()[:, 0], usable, has_target)
    n_negative = 0
    if "y_error" in roles:
        n_negative = int((usable & ~limited & (roles["y_error"].scalar() < 0)).sum())
    weight = floats(roles["sample_weight"], None) if "sample_weight" in roles else None
    if weight is not None:
        if (weight[usable] < 0).any():
            raise InputError(f"Weights cannot be negative; one is {weight[usable].min():g}.")
        usable = usable & (weight > 0)

    test: Array = np.zeros(n_rows, bool)
    if "test" in roles:
        test = usable & (abs(roles["test"].matrix()[:, 0]) > 0)
    elif rules.test_fraction:
        test = usable & split.test_rows(rules, roles)
    train = usable & ~test
    n_train = int(np.count_nonzero(train))
    weight = None if weight is None else weight[train]
    x = roles.get("X")
    empty = lacking["X"] if x and x.reader.tags_gaps else None
    counts = RowCounts(
        n_rows=n_rows,
        n_dropped=n_rows - n_complete,
        n_train=n_train,
        n_test=int(np.count_nonzero(test)),
        weight=n_train if weight is None else weight.sum(),
        squared_weight=n_train if weight is None else (weight * weight).sum(),
        missing=missing,
        findings={role: values.findings for role, values in roles.items()},
        target_sums=sums,
        n_empty=0 if empty is None else int(np.count_nonzero(empty)),
        cells=_count_cells(x, train) if x and x.reader.tags_gaps else {},
        n_upper_limits=int(np.count_nonzero(below & train)),
        n_lower_limits=int(np.count_nonzero(above & train)),
        n_double_limits=int(np.count_nonzero(below & above & usable)),
        n_negative_errors=n_negative,
    )
    if n_train == n_rows:
        return counts, None, None
    others = test[~train]
    others = np.repeat(others[0], 8) if others.all() or not others.any() else others
    return counts, (np.packbits(train), np.packbits(others)), np.flatnonzero(train)


def _lacking(
    rules: RowRules, role: str, values: Values, limited: Array
) -> tuple[Array | None, Array]:
    """The rows that cannot be used for lack of this role, and how many lack each variable."""
    if role in (*LIMIT_ROLES, IDENTITY):
        return None, np.zeros(len(values.reader.variables), int)
    if role == "groups" or (role == "y" and rules.classes):
        holed = is_missing(labels_of(values))
    elif role == "y_error":
        holed = np.isnan(values.scalar()) & ~limited
    elif values.reader.tags_gaps:
        rows, columns = values.gap_cells()
        width = len(values.reader.variables)
        empty = np.bincount(rows, minlength=values.n_rows) == width if len(rows) else None
        return empty, np.bincount(columns, minlength=width)
    else:
        return values.incomplete()
    return holed, holed.sum(keepdims=True)


def _count_cells(x: Values, train: Array) -> dict[tuple[int, int], int]:
    matrix, (rows, columns) = x.matrix(), x.gap_cells()
    rows, columns = rows[train[rows]], columns[train[rows]]
    pairs, numbers = np.unique(columns << 32 | gap_kinds(matrix[rows, columns]), return_counts=True)
    return {
        divmod(pair, 2**32): n for pair, n in zip(pairs.tolist(), numbers.tolist(), strict=True)
    }


def _target_sums(y: Array, complete: Array, has_target: Array) -> Array:
    sums = np.zeros((2, 3))
    y = y.astype(float, copy=False)
    for k, part in enumerate([y] if complete.all() else [y[complete], y[has_target & ~complete]]):
        sums[k] = len(part), part.sum(), np.einsum("i,i", part, part)
    return sums


def _screen_and_summarize(
    rules: RowRules, split: Split, first: Pass[Any] | None, roles: Roles
) -> tuple[tuple[RowCounts, Any], Marks]:
    counts, marks, train = screen_block(rules, split, roles)
    holed = (n.any() for role, n in counts.missing.items() if role not in TARGET_ROLES)
    if first is None or (first.presumes_complete and any(holed)):
        return (counts, None), marks
    block = replace(rules.block(roles, train), held_out=partial(rules.marked, roles, marks, True))
    return (counts, first.summarize(block)), marks


def _merge(merge: Any, parts: list[tuple[RowCounts, Any]]) -> tuple[RowCounts, Any]:
    counts, results = zip(*parts, strict=True)
    whole = all(result is not None for result in results)
    return _merge_counts(counts), merge(list(results)) if whole else None


def _merge_counts(parts: Sequence[RowCounts]) -> RowCounts:
    added: dict[str, Any] = {
        name: sum(vars(part)[name] for part in parts)
        for name, value in vars(parts[0]).items()
        if not isinstance(value, dict)
    }
    roles = parts[0].missing
    return RowCounts(
        cells=dict(sum((Counter(part.cells) for part in parts), Counter[tuple[int, int]]())),
        missing={role: np.sum([part.missing[role] for part in parts], axis=0) for role in roles},
        findings={role: merge_findings([part.findings[role] for part in parts]) for role in roles},
        **added,
    )


def _few_distinct_rows(counts: RowCounts, x: Reader) -> bool:
    """Whether the used columns allow so few rows that equal values do not mean copies."""
    n_possible = math.prod(max(len(levels), 1) for levels in x.levels.values())
    for role in counts.findings.keys() & {"X", "y"}:
        for values in counts.findings[role].extremes.values:
            # Keys see values in float32, in which a column near 1e9 may have only one.
            singles = array("f", values.tolist())
            seen = len({value for value in singles if not math.isnan(value)})
            n_possible *= max(seen, 1)
            if seen == MANY_DISTINCT or n_possible >= _FEW_DISTINCT_ROWS:
                return False
    return n_possible < _FEW_DISTINCT_ROWS


def _check(selection: Selection) -> None:
    counts = selection.counts
    if counts.n_train == 0:
        raise InputError(f"No rows are left: {_why_empty(selection, _lacked(selection))}.")
    if counts.n_double_limits:
        raise InputError(
            f"{option('upper_limit')} and {option('lower_limit')} are both true in "
            f"{counts.n_double_limits:,} row(s). Mark each row as one kind of limit at most."
        )
    if counts.n_upper_limits + counts.n_lower_limits == counts.n_train:
        raise InputError(
            f"All {counts.n_train:,} rows are marked as limits, so none has a measured target. "
            "The mask must be true only where the target is a limit."
        )
    if counts.n_negative_errors:
        raise InputError(
            f"The target's errors cannot be negative, but {counts.n_negative_errors:,} in "
            f"{selection.readers['y_error'].variables[0].name!r} are. Give their sizes, or declare "
            f"a code with {option('missing')}."
        )


def _lacked(selection: Selection) -> str:
    """The columns for lack of which rows were left out, the worst first."""
    lacked, x = selection.missing_counts, selection.readers["X"]
    if x.tags_gaps:
        # By role: a Series computed from one predictor inherits its name.
        lacked = selection.missing_in(set(selection.counts.missing) - {"X"})
        lacked["every predictor"] = selection.counts.n_empty
    worst = sorted(lacked.items(), key=lambda item: -item[1])
    return listed(f"{name} ({count:,})" for name, count in worst if count)


def _why_empty(selection: Selection, columns: str) -> str:
    counts, where = selection.counts, selection.readers["X"].where
    if counts.n_rows == 0:
        return f"none satisfies {where!r}" if where else "the input has 0 samples"
    if counts.n_dropped == counts.n_rows:
        return f"all {counts.n_rows:,} lack a value (NaN, infinity or a code) in {columns}"
    return "all are held out for testing" if counts.n_test else "every weight is zero"
