"""Which rows a fit uses: those that have every value and some weight, and are not held out.

That is known only after a whole read. So the screening also carries the fit's first pass, and
leaves a mark per row where the block ran, by which later passes pick the same rows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from daskdr.catalog.alignment import Aligned
from daskdr.catalog.expression import is_missing
from daskdr.catalog.missing import Codes, Findings, merge_findings
from daskdr.catalog.reader import Reader
from daskdr.catalog.scanning import settle_codes
from daskdr.core.arrays import Array
from daskdr.core.extremes import MANY_DISTINCT
from daskdr.core.keys import in_share
from daskdr.core.storable import storable
from daskdr.engine.blocks import Blocks
from daskdr.engine.verbs import scan_and_keep
from daskdr.errors import InputError, listed, warn
from daskdr.passes.blocks import Marks, Roles, RowBlock, RowRules, floats, labels_of

Result = TypeVar("Result")

TARGET_ROLES = ("y", "sample_weight")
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

    @property
    def missing_counts(self) -> dict[str, int]:
        """For each column that lacks values, how many rows do."""
        return {
            variable.name: int(count)
            for role, counts in self.counts.missing.items()
            if counts.any()
            for variable, count in zip(self.readers[role].variables, counts, strict=True)
            if count
        }

    @property
    def found_codes(self) -> dict[str, dict[float, int]]:
        """For each stored column, the codes that were guessed and how often each occurs."""
        return self._by_column(Findings.codes)

    @property
    def doubtful_codes(self) -> dict[str, dict[float, int]]:
        """The same for the values that look like codes, but were kept as data."""
        return self._by_column(Findings.doubtful)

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

    def read(readers: dict[str, Reader], again: bool) -> tuple[dict[str, Findings], Any]:
        carried = None if first and first.presumes_complete and again else first
        blocks, roles = aligned.blocks(readers, profiled=True), None
        if blocks.count == 1 and blocks.in_memory:
            blocks = Blocks.of(roles := blocks.load(0))
        pairs = blocks.map(partial(_screen_and_summarize, rules, carried))
        merge = partial(_merge, first and first.merge)
        merged, marks = scan_and_keep(pairs, merge, label=label, summary_bytes=n_bytes)
        return merged[0].findings, (*merged, marks, roles)

    readers, findings, outcome = settle_codes(aligned.readers, read)
    counts, result, used_keys, marks, roles = outcome
    counts = replace(counts, findings=findings)
    if not rules.number_keys and _few_distinct_rows(counts):
        rules = replace(rules, number_keys=True)
        if rules.test_fraction:
            return screen_rows(aligned, rules, first)
        result = None if used_keys else result
    only_block = None if roles is None else rules.marked(roles, marks.load(0), test=False)
    selection = Selection(counts, aligned.readers, readers, rules, marks, only_block)
    _announce(selection)
    return selection, result


def screen_block(rules: RowRules, roles: Roles) -> tuple[RowCounts, Marks, Array | None]:
    """Count what is missing, and mark each row. Also returns the training rows' numbers."""
    n_rows = next(iter(roles.values())).n_rows
    usable: Array = np.ones(n_rows, bool)
    missing = {}
    complete_target = usable
    for role, values in roles.items():
        holed: Array | None
        if role == "groups" or (role == "y" and rules.classes):
            holed = is_missing(labels_of(values))
            missing[role] = holed.sum(keepdims=True)
        else:
            holed, missing[role] = values.incomplete()
        if holed is not None:
            usable = usable & ~holed
            complete_target = ~holed if role == "y" else complete_target
    n_complete = int(np.count_nonzero(usable))

    sums = np.zeros((2, 3))
    if "y" in roles and not rules.classes and len(missing["y"]) == 1:
        sums = _target_sums(roles["y"].matrix()[:, 0], usable, complete_target)
    weight = floats(roles["sample_weight"], None) if "sample_weight" in roles else None
    if weight is not None:
        if (weight[usable] < 0).any():
            raise InputError(f"Weights cannot be negative; one is {weight[usable].min():g}.")
        usable = usable & (weight > 0)

    test: Array = np.zeros(n_rows, bool)
    if "test" in roles:
        test = usable & (abs(roles["test"].matrix()[:, 0]) > 0)
    elif rules.test_fraction:
        with np.errstate(all="ignore"):
            test = usable & in_share(rules.block(roles, None).key, rules.test_fraction)
    train = usable & ~test
    n_train = int(np.count_nonzero(train))
    weight = None if weight is None else weight[train]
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
    )
    if n_train == n_rows:
        return counts, None, None
    others = test[~train]
    others = np.repeat(others[0], 8) if others.all() or not others.any() else others
    return counts, (np.packbits(train), np.packbits(others)), np.flatnonzero(train)


def _target_sums(y: Array, complete: Array, has_target: Array) -> Array:
    sums = np.zeros((2, 3))
    y = y.astype(float, copy=False)
    for k, part in enumerate([y] if complete.all() else [y[complete], y[has_target & ~complete]]):
        sums[k] = len(part), part.sum(), np.einsum("i,i", part, part)
    return sums


def _screen_and_summarize(
    rules: RowRules, first: Pass[Any] | None, roles: Roles
) -> tuple[tuple[RowCounts, Any, bool], Marks]:
    counts, marks, train = screen_block(rules, roles)
    holed = any(n.any() for role, n in counts.missing.items() if role not in TARGET_ROLES)
    if first is None or (first.presumes_complete and holed):
        return (counts, None, False), marks
    block = rules.block(roles, train)
    return (counts, first.summarize(block), bool(block.keys)), marks


def _merge(merge: Any, parts: list[tuple[RowCounts, Any, bool]]) -> tuple[RowCounts, Any, bool]:
    counts, results, used_keys = zip(*parts, strict=True)
    whole = all(result is not None for result in results)
    return _merge_counts(counts), merge(list(results)) if whole else None, any(used_keys)


def _merge_counts(parts: Sequence[RowCounts]) -> RowCounts:
    added: dict[str, Any] = {
        name: sum(vars(part)[name] for part in parts)
        for name, value in vars(parts[0]).items()
        if not isinstance(value, dict)
    }
    roles = parts[0].missing
    return RowCounts(
        missing={role: np.sum([part.missing[role] for part in parts], axis=0) for role in roles},
        findings={role: merge_findings([part.findings[role] for part in parts]) for role in roles},
        **added,
    )


def _few_distinct_rows(counts: RowCounts) -> bool:
    """Whether the used columns allow so few rows that equal values do not mean copies."""
    n_possible = 1
    for profile in [
        counts.findings[role].extremes for role in ("X", "y") if role in counts.findings
    ]:
        for values, count in zip(profile.values, (profile.counts > 0).sum(axis=1), strict=True):
            # Keys see values in float32, in which a column near 1e9 may have only one.
            seen = len(set(values[:count].clip(-3e38, 3e38).astype(np.float32).tolist()))
            n_possible *= max(seen, 1)
            if seen == MANY_DISTINCT or n_possible >= _FEW_DISTINCT_ROWS:
                return False
    return True


def _announce(selection: Selection) -> None:
    counts, notes = selection.counts, []
    worst = sorted(selection.missing_counts.items(), key=lambda item: -item[1])
    columns = listed(f"{name} ({count:,})" for name, count in worst)
    if counts.n_train == 0:
        raise InputError(f"No rows are left: {_why_empty(selection, columns)}.")
    if counts.n_dropped:
        share = f"{counts.n_dropped:,} of {counts.n_rows:,} rows"
        notes.append(f"Left out {share} for missing values in {columns}.")
    if found := selection.found_codes:
        codes = [f"{code:.15g} in {name}" for name in found for code in found[name]]
        notes.append(f"Read as missing-value codes: {listed(codes)}.")
    if notes:
        warn(" ".join(notes))


def _why_empty(selection: Selection, columns: str) -> str:
    counts, where = selection.counts, selection.readers["X"].where
    if counts.n_rows == 0:
        return f"none satisfies {where!r}" if where else "the input has 0 samples"
    if counts.n_dropped == counts.n_rows:
        return f"all {counts.n_rows:,} lack a value (NaN, infinity or a code) in {columns}"
    return "all are held out for testing" if counts.n_test else "every weight is zero"
