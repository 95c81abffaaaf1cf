"""The smoothers' pass: the sample and, for one or two inputs, the cells of all the rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from daskdr.core.arrays import Array, take_rows
from daskdr.core.sample import Sample, merge_samples
from daskdr.core.smoothing.binning import MOST_CELLS, Bins, CellSizes, bin_rows, merge_bins
from daskdr.core.smoothing.cells import Cells
from daskdr.core.smoothing.points import N_FOLDS
from daskdr.core.smoothing.training import Extent, Totals, Training, assemble, strata
from daskdr.core.storable import storable
from daskdr.passes.blocks import RowBlock
from daskdr.passes.rows import Rows
from daskdr.passes.sample import sample_block

_LABEL = "Binning the rows"
# A second read, with better cell sizes, is worth it if this quantile of the rows is in cells
# wider than this share of the inputs' scale. An index's read is of many columns, and costs more.
_COARSE_CELLS = {"raw": (0.99, 1 / 256), "index": (0.99, 1 / 32), "plane": (0.9, 1 / 12)}
_HEAVY_SPAN = 12
_CELL_BYTES = 96
_EXTENT_ROWS = 2**15


@dataclass(frozen=True)
class _Binning:
    max_rows: int
    cell_sizes: CellSizes | None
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
    binning = _Binning(max_rows, None, n_classes, rows.grouped)
    if may_bin and (n_inputs == 1 or rows.standardized):
        knee = np.full(n_inputs, float(rows.standardized))
        # Without a knee, half of the cells go to needless detail around zero.
        room = 1 if rows.standardized else 2
        binning = replace(binning, cell_sizes=_cell_sizes(binning, np.zeros(n_inputs), knee, room))
    binned = _scan(rows, binning)
    sample = binned.sample.ordered()
    totals, cells = Totals(rows.counts.n_train, binned.bounds, n_classes), None
    if may_bin and totals.n_rows > len(sample):
        cells, extent = _as_cells(binned, binning), Extent.of_rows(sample.x[:4096].astype(float))
        scale = np.where(extent.scale > 0, extent.scale, 1.0)
        kind = "plane" if n_inputs == 2 else "index" if rows.standardized else "raw"
        level, share = _COARSE_CELLS[kind]
        if cells is None or (cells.usual_width(level) > share * scale).any():
            # Such a knee makes the cells even over all the rows that judge a bandwidth.
            knee = 2 ** np.round(np.log2(np.maximum(extent.span, scale)))
            binning = replace(
                binning,
                max_rows=0,
                cell_sizes=_cell_sizes(binning, extent.center, knee, _tail_room(knee / scale)),
            )
            cells = _as_cells(_scan(rows, binning), binning)
    return assemble(
        sample, cells, totals, grouped=rows.grouped, centered=centered and not n_classes
    )


def read_extent(rows: Rows) -> tuple[Extent, Array]:
    """Where the inputs lie, by the sample; and each one's exact least and greatest value."""
    binned = _scan(rows, _Binning(_EXTENT_ROWS, None, 0, False))
    return Extent.of_rows(binned.sample.x.astype(float)), binned.bounds[:, :-1]


def _tail_room(spans: Array) -> int:
    """Heavy tails, whose scored box is many scales wide, need more cells."""
    return 4 if spans.max() > _HEAVY_SPAN else 1


def _cell_sizes(binning: _Binning, center: Array, knee: Array, room: int) -> CellSizes:
    n_strata = max(binning.n_classes, 1) * (N_FOLDS if binning.grouped else 1)
    most = room * MOST_CELLS[len(center)]
    return CellSizes(center, knee, most // min(max(n_strata // 2, 1), 16))


def _scan(rows: Rows, binning: _Binning) -> BinnedRows:
    size = 8 * binning.max_rows * (rows.n_features + 3)
    size += _CELL_BYTES * binning.cell_sizes.most_cells if binning.cell_sizes else 0
    summarize, merge = partial(_summarize, binning), partial(_merge, binning)
    binned: BinnedRows = rows.scan(summarize, merge, label=_LABEL, summary_bytes=size)
    return binned


def _summarize(binning: _Binning, block: RowBlock) -> BinnedRows:
    x, n = block.x, len(block.x)
    y = np.zeros(n) if block.y is None else block.y
    no_keys = np.empty(0, np.uint64)
    sample = Sample(x[:0].copy(), None, None, no_keys, no_keys)
    if binning.max_rows:
        sample = sample_block(binning.max_rows, block)
    # NumPy reduces a narrow matrix far more slowly than it does its columns one by one.
    parts = [*x.T[:, :, None], y[:, None]] if x.shape[1] <= 8 else [x, y[:, None]]
    least = np.concatenate([part.min(axis=0, initial=np.inf) for part in parts])
    greatest = np.concatenate([part.max(axis=0, initial=-np.inf) for part in parts])
    binned = BinnedRows(sample, np.array([least, greatest]), [], [])
    if binning.cell_sizes is None or n == 0:
        return binned
    if not (binning.n_classes or binning.grouped):
        return replace(binned, strata=[0], bins=[bin_rows(x, y, block.weight, binning.cell_sizes)])
    fold = (block.key % np.uint64(N_FOLDS)).astype(np.int64) if binning.grouped else 0
    stratum = strata(y, fold, binning.n_classes)
    for value in np.flatnonzero(np.bincount(stratum)).tolist():
        which = np.flatnonzero(stratum == value)
        weight = None if block.weight is None else block.weight[which]
        binned.strata.append(value)
        binned.bins.append(bin_rows(take_rows(x, which), y[which], weight, binning.cell_sizes))
    return binned


def _merge(binning: _Binning, parts: list[BinnedRows]) -> BinnedRows:
    bounds = np.array([part.bounds for part in parts])
    sample = merge_samples(binning.max_rows, [part.sample for part in parts])
    corners = np.array([bounds[:, 0].min(axis=0), bounds[:, 1].max(axis=0)])
    return BinnedRows(sample, corners, *_merge_strata(binning, parts))


def _merge_strata(binning: _Binning, parts: list[BinnedRows]) -> tuple[list[int], list[Bins]]:
    if binning.cell_sizes is None:
        return [], []
    alike: dict[int, list[Bins]] = {}
    for part in parts:
        for value, bins in zip(part.strata, part.bins, strict=True):
            alike.setdefault(value, []).append(bins)
    return sorted(alike), [merge_bins(alike[value], binning.cell_sizes) for value in sorted(alike)]


def _as_cells(binned: BinnedRows, binning: _Binning) -> Cells | None:
    if binning.cell_sizes is None:
        return None
    values, bins = _merge_strata(binning, [binned])
    table = np.concatenate([each.table.take(np.argsort(each.keys), axis=0) for each in bins])
    stratum = np.repeat(values, [len(each.keys) for each in bins])
    return Cells(table, stratum, len(binning.cell_sizes.center), binning.n_classes)
