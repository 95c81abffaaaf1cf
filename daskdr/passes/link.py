"""The pass that fits a sum of curves to every row."""

from functools import partial

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.search.link import CurveLink
from daskdr.passes.blocks import RowBlock
from daskdr.passes.rows import Rows


def fit_to_all_rows(rows: Rows, link: CurveLink) -> CurveLink:
    """Correct a link that was fitted on a sample, by one Newton step over all the rows."""
    summarize = partial(_equations, link, rows.counts.weight / rows.counts.squared_weight)
    return link.corrected(rows.scan(summarize, partial(np.sum, axis=0), label="Fitting the link"))


def _equations(link: CurveLink, weight_scale: float, block: RowBlock) -> Array:
    assert block.y is not None
    weights = np.ones(len(block.y)) if block.weight is None else block.weight * weight_scale
    return link.equations(block.x, block.y, weights)
