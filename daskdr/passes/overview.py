"""A first look at the training rows, taken during the read that checks them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.moments import Moments, merge_moments
from daskdr.core.sample import Sample, merge_samples
from daskdr.core.storable import storable
from daskdr.passes.blocks import RowBlock
from daskdr.passes.rows import Rows
from daskdr.passes.sample import sample_block

_SAMPLE_VALUES = 2_000_000
_LEAST_SAMPLE = 1000


@storable
@dataclass(frozen=True)
class Overview:
    """What the baselines and the figures need."""

    moments: Moments
    """Of the features, followed by the target."""
    is_binary: bool
    """Whether the target is 0 or 1 in every row."""
    sample: Sample


def sample_size(n_features: int, most: int = 10_000) -> int:
    """How many rows a figure or a median draws on: `most`, or fewer of a wide catalog."""
    return min(most, max(_SAMPLE_VALUES // n_features, _LEAST_SAMPLE))


def overview(rows: Rows) -> Overview:
    """One read. As a fit's first, it also settles which rows are used."""
    size, width = sample_size(rows.n_features), rows.n_features + 4
    seen: Overview = rows.scan(
        partial(_look, size),
        partial(_merge, size),
        label="Checking the rows",
        summary_bytes=8 * width * (size + width),
    )
    return seen


def linear_prediction(intercept: Array, coefficients: Array, x: Array) -> Array:
    """``intercept + x @ coefficients``, as a function that workers can receive."""
    return np.asarray(intercept + x @ coefficients)


def softmax_prediction(intercept: Array, coefficients: Array, x: Array) -> Array:
    """The class probabilities of a logistic regression."""
    scores = linear_prediction(intercept, coefficients, x)
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def _look(size: int, block: RowBlock) -> Overview:
    assert block.y is not None
    is_binary = bool(((block.y == 0) | (block.y == 1)).all())
    return Overview(block.moments(), is_binary, sample_block(size, block))


def _merge(size: int, parts: list[Overview]) -> Overview:
    return Overview(
        merge_moments([part.moments for part in parts]),
        all(part.is_binary for part in parts),
        merge_samples(size, [part.sample for part in parts]),
    )
