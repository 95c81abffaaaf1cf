"""The passes that finish equations on every row, reading only their own columns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.equation.discovery import Candidate, SampledRows
from daskdr.core.equation.finish import (
    Finished,
    FinishRows,
    NewtonSums,
    Point,
    Refinement,
    merge_sums,
)
from daskdr.core.equation.fitting import Target
from daskdr.core.sample import Sample
from daskdr.errors import InputError, option
from daskdr.passes.blocks import RowBlock
from daskdr.passes.rows import Rows

_MOST_PASSES_IN_MEMORY, _MOST_READS = 40, 8
# A form that is only shown beside the chosen one was already fitted to the sample.
_MOST_SAMPLE_PASSES = 3


class Job(NamedTuple):
    """A form to finish: on all rows, or on those in which a column has a certain level."""

    candidate: Candidate
    level: tuple[int, int] | None = None


def sampled_rows(sample: Sample, logistic: bool) -> SampledRows:
    """A sample as the search takes it."""
    return SampledRows(sample.x.astype(float), _target(sample, logistic), sample.key)


def finish_on_rows(rows: Rows, jobs: Sequence[Job], errors: Mapping[int, int]) -> list[Finished]:
    """Finish the jobs in shared reads. Each form comes back on its own columns, renumbered.

    `errors` gives, for each noisy column, the position of its errors among the side columns.
    """
    used = {j for job in jobs for j in job.candidate.form.columns}
    columns = sorted(used | {job.level[0] for job in jobs if job.level}) or [0]
    if rows.n_blocks == 1:
        columns = list(range(rows.n_features))  # They are at hand, and need no read.
    narrow = rows.columns(columns)
    levels = [job.level and (columns.index(job.level[0]), job.level[1]) for job in jobs]
    sides = {columns.index(j): side for j, side in errors.items() if j in used}
    convert = partial(_finish_rows, rows.classes is not None, rows.grouped, sides)

    def one_pass(points: dict[int, Point]) -> list[NewtonSums]:
        work = [(point, levels[i]) for i, point in points.items()]
        return narrow.scan(
            partial(_block_sums, convert, work), _merge, label="Fitting the equation"
        )

    refinements = [
        _refinement(job.candidate, columns, rows.grouped, bool(errors.keys() & own))
        for job in jobs
        for own in [job.candidate.form.columns]
    ]
    _refine(refinements, one_pass, _MOST_PASSES_IN_MEMORY if rows.n_blocks == 1 else _MOST_READS)
    for job, refinement in zip(jobs, refinements, strict=True):
        if not refinement.is_determined:
            names = [repr(rows.names[j]) for j in job.candidate.form.columns if j in errors]
            raise InputError(
                f"The errors of {', '.join(names)} are as large as their spread, which leaves no "
                f"slope to measure. Check that {option('errors')} gives standard errors."
            )
    return [_on_own_columns(refinement) for refinement in refinements]


def finish_on_sample(
    sample: SampledRows, candidates: Sequence[Candidate], grouped: bool
) -> list[Finished]:
    """The same on rows in memory."""
    rows = FinishRows(np.asfortranarray(sample.x), sample.target, sample.keys if grouped else None)
    columns = list(range(sample.x.shape[1]))
    refinements = [_refinement(each, columns, grouped, False) for each in candidates]
    _refine(
        refinements, lambda points: [p.sums(rows) for p in points.values()], _MOST_SAMPLE_PASSES
    )
    return [_on_own_columns(refinement) for refinement in refinements]


def _refinement(each: Candidate, columns: list[int], grouped: bool, corrected: bool) -> Refinement:
    point = Point(each.form.renumbered(columns), each.log_target, each.variance)
    return Refinement(point, grouped, corrected)


def _refine(
    refinements: list[Refinement],
    one_pass: Callable[[dict[int, Point]], list[NewtonSums]],
    most_passes: int,
) -> None:
    for passes_left in reversed(range(most_passes)):
        points = {i: each.point for i, each in enumerate(refinements) if not each.done}
        if not points:
            return
        for i, sums in zip(points, one_pass(points), strict=True):
            refinements[i].advance(sums, is_last=not passes_left)


def _on_own_columns(refinement: Refinement) -> Finished:
    finished = refinement.finished()
    return finished._replace(form=finished.form.renumbered(finished.form.columns))


def _target(rows: Sample | RowBlock, logistic: bool) -> Target:
    assert rows.y is not None
    weights = np.ones(len(rows.y)) if rows.weight is None else rows.weight
    variances = None if rows.y_error is None else rows.y_error**2
    return Target(rows.y, weights, rows.limit, variances, logistic)


def _finish_rows(
    logistic: bool, grouped: bool, sides: Mapping[int, int], block: RowBlock
) -> FinishRows:
    errors: dict[int, Array] = {}
    if block.side is not None:
        errors = {column: block.side[:, side] for column, side in sides.items()}
    if any((each < 0).any() for each in errors.values()):
        raise InputError(f"A column named in {option('errors')} has negative standard errors.")
    return FinishRows(block.x, _target(block, logistic), block.key if grouped else None, errors)


def _block_sums(
    convert: Callable[[RowBlock], FinishRows],
    work: list[tuple[Point, tuple[int, int] | None]],
    block: RowBlock,
) -> list[NewtonSums]:
    rows, sums = convert(block), []
    for point, level in work:
        part = rows.take(np.flatnonzero(rows.x[:, level[0]] == level[1])) if level else rows
        errors = {j: each for j, each in part.x_errors.items() if j in point.form.columns}
        sums.append(point.sums(part._replace(x_errors=errors)))
    return sums


def _merge(parts: list[list[NewtonSums]]) -> list[NewtonSums]:
    return [merge_sums(each) for each in zip(*parts, strict=True)]
