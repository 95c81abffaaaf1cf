"""The smoothers' pass: the sample and, for one or two inputs, the cells of all the rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from daskdr.core.arrays import Array, take_rows
from daskdr.core.sample import Sample, merge_samples
from daskdr.core.smoothing.binning import MOST_CELLS, Bins, Layout, bin_rows, merge_bins
from daskdr.core.smoothing.cells import Cells
from daskdr.core.smoothing.points import N_FOLDS
from daskdr.core.smoothing.training import Extent, Totals, Training, assemble, strata
from daskdr.core.storable import storable
from daskdr.passes.blocks import RowBlock
from daskdr.passes.rows import Rows
from daskdr.passes.sample import sample_block

_LABEL = "Binning the rows"
# A second read, with a better layout, is worth it if this quantile of the rows is in cells wider
# than this share of the inputs' scale. An index's read is of many columns, and costs more.
_COARSE_CELLS = {"raw": (0.99, 1 / 256), "index": (0.99, 1 / 32), "plane": (0.9, 1 / 12)}
_HEAVY_SPAN = 12
_CELL_BYTES = 96
_EXTENT_ROWS = 2**15


@dataclass(frozen=True)
class _Plan:
    max_rows: int
    layout: Layout | None
    n_classes: int
    grouped: bool


@storable
@dataclass(frozen=True)
class BinnedRows:
    """One block's summary, or several blocks'. `bins` has an entry for each of `strata`."""

    sample: Sample
    bounds: Array
    strata: list[int]
    bins: list[Bins]


def read_training(rows: Rows, max_rows: int, *, centered: bool = True) -> Training:
    """Read the rows once. Two inputs of unknown scale, or extreme tails, cost a second read.

    Cells are kept only if there are more than `max_rows` rows, so that the sample lacks some.
    """
    n_inputs, n_classes = rows.n_features, 0 if rows.classes is None else len(rows.classes)
    may_bin = n_inputs <= 2 and (rows.most_rows is None or rows.most_rows > max_rows)
    plan = _Plan(max_rows, None, n_classes, rows.grouped)
    if may_bin and (n_inputs == 1 or rows.standardized):
        knee = np.full(n_inputs, float(rows.standardized))
        # Without a knee, half of the cells go to needless detail around zero.
        room = 1 if rows.standardized else 2
        plan = replace(plan, layout=_layout(plan, np.zeros(n_inputs), knee, room))
    binned = _scan(rows, plan)
    sample = binned.sample.ordered()
    totals, cells = Totals(rows.counts.n_train, binned.bounds, n_classes), None
    if may_bin and totals.n_rows > len(sample):
        cells, extent = _as_cells(binned, plan), Extent.of_rows(sample.x[:4096].astype(float))
        scale = np.where(extent.scale > 0, extent.scale, 1.0)
        kind = "plane" if n_inputs == 2 else "index" if rows.standardized else "raw"
        level, share = _COARSE_CELLS[kind]
        if cells is None or (cells.usual_width(level) > share * scale).any():
            # Such a knee makes the cells even over all the rows that judge a bandwidth.
            knee = 2 ** np.round(np.log2(np.maximum(extent.span, scale)))
            plan = replace(
                plan,
                max_rows=0,
                layout=_layout(plan, extent.center, knee, _tail_room(knee / scale)),
            )
            cells = _as_cells(_scan(rows, plan), plan)
    return assemble(
        sample, cells, totals, grouped=rows.grouped, centered=centered and not n_classes
    )


def read_extent(rows: Rows) -> tuple[Extent, Array]:
    """Where the inputs lie, by the sample; and each one's exact least and greatest value."""
    binned = _scan(rows, _Plan(_EXTENT_ROWS, None, 0, False))
    return Extent.of_rows(binned.sample.x.astype(float)), binned.bounds[:, :-1]


def _tail_room(spans: Array) -> int:
    """Heavy tails, whose scored box is many scales wide, need more cells."""
    return 4 if spans.max() > _HEAVY_SPAN else 1


def _layout(plan: _Plan, center: Array, knee: Array, room: int) -> Layout:
    n_strata = max(plan.n_classes, 1) * (N_FOLDS if plan.grouped else 1)
    most = room * MOST_CELLS[len(center)]
    return Layout(center, knee, most // min(max(n_strata // 2, 1), 16))


def _scan(rows: Rows, plan: _Plan) -> BinnedRows:
    size = 8 * plan.max_rows * (rows.n_features + 3)
    size += _CELL_BYTES * plan.layout.most_cells if plan.layout else 0
    summarize, merge = partial(_summarize, plan), partial(_merge, plan)
    binned: BinnedRows = rows.scan(summarize, merge, label=_LABEL, summary_bytes=size)
    return binned


def _summarize(plan: _Plan, block: RowBlock) -> BinnedRows:
    x, n = block.x, len(block.x)
    y = np.zeros(n) if block.y is None else block.y
    no_keys = np.empty(0, np.uint64)
    sample = Sample(x[:0].copy(), None, None, no_keys, no_keys)
    if plan.max_rows:
        sample = sample_block(plan.max_rows, block)
    # NumPy reduces a narrow matrix far more slowly than it does its columns one by one.
    parts = [*x.T[:, :, None], y[:, None]] if x.shape[1] <= 8 else [x, y[:, None]]
    least = np.concatenate([part.min(axis=0, initial=np.inf) for part in parts])
    greatest = np.concatenate([part.max(axis=0, initial=-np.inf) for part in parts])
    binned = BinnedRows(sample, np.array([least, greatest]), [], [])
    if plan.layout is None or n == 0:
        return binned
    if not (plan.n_classes or plan.grouped):
        return replace(binned, strata=[0], bins=[bin_rows(x, y, block.weight, plan.layout)])
    fold = (block.key % np.uint64(N_FOLDS)).astype(np.int64) if plan.grouped else 0
    stratum = strata(y, fold, plan.n_classes)
    for value in np.flatnonzero(np.bincount(stratum)).tolist():
        which = np.flatnonzero(stratum == value)
        weight = None if block.weight is None else block.weight[which]
        binned.strata.append(value)
        binned.bins.append(bin_rows(take_rows(x, which), y[which], weight, plan.layout))
    return binned


def _merge(plan: _Plan, parts: list[BinnedRows]) -> BinnedRows:
    bounds = np.array([part.bounds for part in parts])
    sample = merge_samples(plan.max_rows, [part.sample for part in parts])
    corners = np.array([bounds[:, 0].min(axis=0), bounds[:, 1].max(axis=0)])
    return BinnedRows(sample, corners, *_merge_strata(plan, parts))


def _merge_strata(plan: _Plan, parts: list[BinnedRows]) -> tuple[list[int], list[Bins]]:
    if plan.layout is None:
        return [], []
    alike: dict[int, list[Bins]] = {}
    for part in parts:
        for value, bins in zip(part.strata, part.bins, strict=True):
            alike.setdefault(value, []).append(bins)
    return sorted(alike), [merge_bins(alike[value], plan.layout) for value in sorted(alike)]


def _as_cells(binned: BinnedRows, plan: _Plan) -> Cells | None:
    if plan.layout is None:
        return None
    values, bins = _merge_strata(plan, [binned])
    table = np.concatenate([each.table.take(np.argsort(each.keys), axis=0) for each in bins])
    stratum = np.repeat(values, [len(each.keys) for each in bins])
    return Cells(table, stratum, len(plan.layout.center), plan.n_classes)
