"""The reads that turn rows into a `Summary`, or into their covariance alone."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from daskdr.catalog.schema import Variable
from daskdr.core.accumulate import accumulate
from daskdr.core.arrays import Array
from daskdr.core.moments import Moments, merge_moments, require_squarable
from daskdr.errors import InputError
from daskdr.passes.blocks import RowBlock
from daskdr.passes.rows import Rows
from daskdr.passes.slicing import tally_targets
from daskdr.passes.statistics import (
    Needs,
    Slices,
    Statistic,
    Tables,
    block_tables,
    merge_tables,
    pooled_tables,
)
from daskdr.passes.summary import Summary

# Merging and solving hold this many summaries' worth of memory per thread.
_COPIES = 4
_ALWAYS_FITS = 2**26


def read_summary(rows: Rows, needs: Needs) -> Summary:
    """Read X once. Residuals, neighbours, alternating slices and a sample each cost one more."""
    p, n_targets, n_groups = rows.n_features, len(rows.targets), needs.n_groups
    n_classes = 0 if rows.classes is None else len(rows.classes)
    if n_classes:
        needs |= Needs(Slices((("pooled", 0),)))
    wanted = [each.for_target(n_targets, bool(n_classes)) for each in needs.statistics]
    n_values = p * p + sum(each.n_values(p, n_targets, n_classes) for each in wanted)
    n_bytes = 8 * max(n_groups, 1) * n_values
    require_memory(
        n_bytes,
        f"The summary of {p:,} columns",
        "Use fewer columns, slices or groups, or keep no covariances per slice (a first-moment "
        "method such as SIR, or summarize(covariances=False)).",
    )
    if n_classes and any(each.needs_numbers for each in wanted):
        raise InputError("This method needs a numeric target. For classes, use SIR or SAVE.")
    planned, tables = rows.scan_planned(
        partial(_plan, wanted),
        partial(_tables, n_groups),
        merge_tables,
        label="Summarising the rows",
        summary_bytes=n_bytes,
    )
    statistics = []
    for each in planned:
        finished, tables = each.finished(rows, tables, n_groups)
        statistics.append(finished)
    pooled, groups = pooled_tables(tables, n_groups)
    spreads = pooled["joint"].covariance.diagonal()
    require_squarable(spreads, rows.names + [rows.targets[0].name] * (len(spreads) - p))
    return Summary(rows.inputs, tuple(statistics), n_groups, pooled, groups, np.arange(p), p)


def read_covariance(rows: Rows) -> Array:
    """The weighted covariance matrix of the features, from one read."""
    size = 8 * rows.n_features**2
    return rows.scan(_moments, merge_moments, label="Covariance", summary_bytes=size).covariance


def principal_summary(summary: Summary, rows: Rows | None, basis: Array, needs: Needs) -> Summary:
    """The slices or bases of ``x @ basis``: from the summary if it has them, else by a read."""
    from scipy.linalg import block_diag

    names = [f"axis {k}" for k in range(basis.shape[1])]
    if lacking := summary.lacks(needs):
        if rows is None:
            raise InputError(
                f"This summary lacks {lacking}, which tuning needs. Keep that next time, or give "
                "the strength."
            )
        return read_summary(rows.project(partial(_along, summary.total.mean, basis), names), needs)

    def turned(table: Moments, is_joint: bool) -> Moments:
        turn = block_diag(basis, np.eye(len(table.origin) - len(basis)))
        products = turn.T @ table.cross @ turn if is_joint and table.cross is not None else None
        return Moments(table.origin @ turn, table.weight, table.offset @ turn, products)

    tables, groups = (
        {name: turned(table, name == "joint") for name, table in each.items()}
        for each in (summary.tables, summary.groups)
    )
    inputs = replace(summary.inputs, features=tuple(map(Variable, names)))
    return replace(summary, inputs=inputs, tables=tables, groups=groups)


def _along(mean: Array, basis: Array, x: Array) -> Array:
    stretches = np.array_split(x, len(x) // 256 + 1)
    return np.concatenate([(stretch - mean) @ basis for stretch in stretches])


def require_memory(n_bytes: int, what: str, remedy: str) -> None:
    """Refuse a summary that threads could not merge in this machine's memory."""
    if n_bytes <= _ALWAYS_FITS:
        return
    from distributed.system import MEMORY_LIMIT

    if n_bytes * _COPIES * 2 > MEMORY_LIMIT:
        raise InputError(
            f"{what} would take {n_bytes / 1e9:,.1f} GB, and merging needs several at once: too "
            f"large for the {MEMORY_LIMIT / 1e9:,.1f} GB of memory here. {remedy}"
        )


def _plan(wanted: list[Statistic], rows: Rows) -> list[Statistic]:
    counts = [] if rows.classes is not None else [n for each in wanted for n in each.slice_counts()]
    # A plan that reads x screens the rows, so it precedes those that presume them complete.
    in_order = sorted(wanted, key=lambda each: not each.depends_on_features)
    planned = [each.planned(rows, counts) for each in in_order]
    if rows.classes is None and not any(isinstance(each, Slices) and each.cuts for each in wanted):
        tally_targets(rows, counts or [1])  # This refuses a constant target.
    return planned


def _tables(n_groups: int, planned: list[Statistic], block: RowBlock) -> Tables:
    return block_tables(planned, n_groups, block)


def _moments(block: RowBlock) -> Moments:
    return accumulate(block.x, block.weight)[0]
