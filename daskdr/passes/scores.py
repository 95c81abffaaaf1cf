"""The error of a model's predictions on labelled rows."""

from collections.abc import Callable
from functools import partial

import numpy as np

from daskdr.core.accumulate import accumulate
from daskdr.core.arrays import Array
from daskdr.core.moments import Moments, merge_moments
from daskdr.passes.blocks import RowBlock
from daskdr.passes.rows import Rows


def r_squared(rows: Rows, predict: Callable[[Array], Array]) -> float:
    """The share of the target's variance that `predict` explains."""
    moments = rows.scan(partial(_residual_moments, predict), merge_moments, label="Scoring")
    variance, spread = np.diag(moments.covariance)
    error = spread + moments.mean[1] ** 2
    return float(1 - error / variance) if variance else float(error == 0)


def accuracy(rows: Rows, predict_proba: Callable[[Array], Array], classes: Array) -> float:
    """The weighted share of rows whose most probable class, among `classes`, is their own."""
    assert rows.classes is not None
    numbers = {label: k for k, label in enumerate(rows.classes.tolist())}
    as_in_rows = np.array([numbers.get(label, -1) for label in classes.tolist()])
    summarize = partial(_hit_moments, predict_proba, as_in_rows)
    return float(rows.scan(summarize, merge_moments, label="Scoring").mean[0])


def _residual_moments(predict: Callable[[Array], Array], block: RowBlock) -> Moments:
    assert block.y is not None
    residual = block.y - predict(block.x.astype(float, copy=False))
    return _moments(np.column_stack([block.y, residual]), block, ~np.isnan(residual))


def _hit_moments(
    predict_proba: Callable[[Array], Array], numbers: Array, block: RowBlock
) -> Moments:
    probabilities = predict_proba(block.x.astype(float, copy=False))
    hits = numbers[probabilities.argmax(axis=1)] == block.y
    return _moments(hits[:, None].astype(float), block, ~np.isnan(probabilities[:, 0]))


def _moments(values: Array, block: RowBlock, predicted: Array) -> Moments:
    """Those of the rows that have a prediction."""
    weights = None if block.weight is None else block.weight[predicted]
    return accumulate(values[predicted], weights)[0]
