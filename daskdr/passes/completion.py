"""The passes that take a model from its sample to every row."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.sample import Sample, merge_samples
from daskdr.core.search.completion import Sums
from daskdr.core.search.link import CurveLink
from daskdr.core.search.scaling import Observations
from daskdr.passes.blocks import RowBlock
from daskdr.passes.rows import Rows
from daskdr.passes.sample import sample_block


def sum_over_rows(
    rows: Rows,
    sample: Observations,
    function: Callable[[Observations], Sums],
    predictors: Array,
    label: str,
) -> Sums:
    """The total of `function` over the blocks of some predictors, on the scales of the `sample`."""
    scales = replace(sample.take(np.zeros(0, int)), x=np.zeros((0, 0)))
    weight_scale = rows.counts.weight / rows.counts.squared_weight
    summarize = partial(_of_block, function, scales, weight_scale)
    return rows.columns(predictors).scan(summarize, _added, label=label)


def fit_to_all_rows(rows: Rows, sample: Observations, link: CurveLink) -> CurveLink:
    """Correct a link that was fitted on a sample, by one Newton step over all the rows."""
    everything = np.arange(rows.n_features)
    (equations,) = sum_over_rows(
        rows, sample, partial(_equations, link), everything, "Fitting the link"
    )
    return link.corrected(equations)


def count_outside(rows: Rows, low: float, high: float) -> int:
    """How many targets lie outside these limits. It reads no predictor."""
    count: int = rows.scan_target(partial(_n_outside, low, high), _total, label="Counting outliers")
    return count


def sample_outside(rows: Rows, low: float, high: float, most: int) -> Sample:
    """Up to `most` of the rows whose target lies outside these limits."""
    summarize, merge = partial(_sample_outside, low, high, most), partial(merge_samples, most)
    sample: Sample = rows.scan(summarize, merge, label="Looking at outliers")
    return sample.ordered()


def _of_block(
    function: Callable[[Observations], Sums],
    scales: Observations,
    weight_scale: float,
    block: RowBlock,
) -> Sums:
    assert block.y is not None
    if not len(block.y):
        return ()
    weights = np.ones(len(block.y)) if block.weight is None else block.weight * weight_scale
    rows = replace(scales, x=block.x, y=block.y, weights=weights, keys=block.key)
    return function(replace(rows, limit=block.limit, errors=block.y_error))


def _added(parts: list[Sums]) -> Sums:
    return tuple(np.sum(each, axis=0) for each in zip(*filter(None, parts), strict=True))


def _equations(link: CurveLink, rows: Observations) -> Sums:
    return (link.equations(rows.x, rows.y, rows.weights),)


def _is_outside(low: float, high: float, block: RowBlock) -> Array:
    assert block.y is not None
    return np.asarray((block.y < low) | (block.y > high))


def _n_outside(low: float, high: float, block: RowBlock) -> int:
    return int(np.count_nonzero(_is_outside(low, high, block)))


def _sample_outside(low: float, high: float, most: int, block: RowBlock) -> Sample:
    return sample_block(most, block.take(_is_outside(low, high, block)))


def _total(counts: list[int]) -> int:
    return sum(counts)
