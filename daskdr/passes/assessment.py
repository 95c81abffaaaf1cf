"""Passes that score predictions against labelled rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from daskdr.core.accumulate import accumulate
from daskdr.core.arrays import Array
from daskdr.core.distribution_scores import LEAST_PROBABILITY
from daskdr.core.moments import Moments, merge_moments
from daskdr.core.real_residuals import ResidualFit, real_residuals
from daskdr.core.sample import Sample, merge_samples
from daskdr.core.storable import storable
from daskdr.errors import InputError
from daskdr.passes.blocks import RowBlock
from daskdr.passes.rows import Rows
from daskdr.passes.sample import sample_block, sample_rows, sample_size

Predictor: TypeAlias = Callable[[Array], Array]
"""A function of the features, gaps included. It gives NaN for a row that it cannot predict."""

Losses: TypeAlias = Callable[[Array, Array], Sequence[Array]]

MOST_SAMPLED = 200_000

# Copies and groups fall in one batch, so the scatter among batches gives an honest standard error.
_BATCHES = 1024


@storable
@dataclass(frozen=True)
class Assessment:
    """Weighted sums of each model's losses, in batches of the rows that all of them predict."""

    weights: Array
    """(batches,)"""
    sums: Array
    """(models, losses, batches)"""
    n_shared: int
    """The number of those rows."""
    n_rows: int
    """The number of rows that were offered."""
    sample: Sample
    """Of the rows that the first model predicts."""
    n_first: int
    """The number of those rows."""

    @property
    def means(self) -> Array:
        """(models, losses): the mean of each loss."""
        return np.asarray(self.sums.sum(axis=-1) / (self.weights.sum() or np.nan))

    @property
    def standard_errors(self) -> Array:
        """The standard errors of `means`; NaN if all rows are of one group."""
        n_batches = np.count_nonzero(self.weights)
        excess = (self.sums - self.means[..., None] * self.weights) / (self.weights.sum() or 1)
        correction = n_batches / (n_batches - 1) if n_batches > 1 else np.nan
        return np.asarray(np.sqrt((excess**2).sum(axis=-1) * correction))

    def gain(self, model: int, rival: int) -> float:
        """By how many standard errors `model` has less of the first loss than `rival`."""
        paired = replace(self, sums=self.sums[[rival]] - self.sums[[model]])
        with np.errstate(all="ignore"):
            return float(paired.means[0, 0] / paired.standard_errors[0, 0])


def assess(
    rows: Rows, predictors: Sequence[Predictor], losses: Losses, sample_size: int, label: str
) -> Assessment:
    """Sum ``losses(y, predictor(x))`` over the rows, for each predictor, in one read.

    If some targets are limits, `losses` must be `regression_losses`. A read before that one then
    draws the sample to which each predictor's residuals are fitted.
    """
    fits: list[ResidualFit | None] = [None] * len(predictors)
    if rows.has_limits:
        fits = _residual_fits(sample_rows(rows, sample_size), predictors, losses)
    found: Assessment = rows.scan(
        partial(_assess_block, predictors, losses, fits, sample_size),
        partial(_merge, sample_size),
        label=label,
        summary_bytes=8 * sample_size * (rows.n_features + 4),
    )
    require_predictions(found.n_first)
    return found


def r_squared(rows: Rows, predict: Predictor) -> float:
    """The share of the target's variance that `predict` explains, in the rows that it predicts."""
    if rows.has_limits:
        moments = _real_moments(
            predict, sample_rows(rows, sample_size(rows.n_features, MOST_SAMPLED))
        )
    else:
        moments = rows.scan(partial(_residual_moments, predict), merge_moments, label="Scoring")
    require_predictions(float(moments.weight))
    variance, spread = np.diag(moments.covariance)
    error = spread + moments.mean[1] ** 2
    return float(1 - error / variance) if variance else float(error == 0)


def accuracy(rows: Rows, predict_proba: Predictor, classes: Array) -> float:
    """The weighted share of the predicted rows whose likeliest of the `classes` is their own."""
    assert rows.classes is not None
    losses = partial(class_losses, columns=class_columns(rows.classes, classes))
    return float(assess(rows, [predict_proba], losses, 0, "Scoring").means[0, 1])


def require_predictions(count: float) -> None:
    """Refuse to score no rows."""
    if not count:
        raise InputError("No rows are left to score: each lacks a predictor that the model needs.")


def class_columns(labels: Array, known: Array) -> Array:
    """The position of each label among the `known` ones, or -1."""
    positions = {label: k for k, label in enumerate(known.tolist())}
    return np.array([positions.get(label, -1) for label in labels.tolist()], int)


def residuals(y: Array, prediction: Array, *, relative: bool = False) -> Array:
    """Prediction less truth; if `relative`, over 1 + y, as redshifts are judged."""
    excess = prediction.reshape(y.shape) - y
    return np.asarray(excess / (1 + y) if relative else excess)


def regression_losses(y: Array, prediction: Array, *, relative: bool = False) -> list[Array]:
    """The squared residual and the residual."""
    residual = residuals(y, prediction, relative=relative)
    return [residual * residual, residual]


def class_losses(y: Array, probabilities: Array, *, columns: Array | None = None) -> list[Array]:
    """Half the Brier score, whether the likeliest class is right, and the log-loss.

    `columns` gives each class number's column of `probabilities`, or -1 if it has none. With two
    classes, half the Brier score is the squared error of either's probability.
    """
    own = y.astype(int) if columns is None else columns[y.astype(int)]
    of_truth = np.where(own >= 0, probabilities[np.arange(len(y)), own], 0)
    return [
        ((probabilities**2).sum(axis=1) - 2 * of_truth + 1) / 2,
        probabilities.argmax(axis=1) == own,
        -np.log(np.maximum(of_truth, LEAST_PROBABILITY)),
    ]


def on_columns(columns: Sequence[int], function: Callable[[Array], Array], x: Array) -> Array:
    """`function` of some columns of `x`."""
    return function(x if len(columns) == x.shape[1] else x[:, columns])


def _predicted(predictors: Sequence[Predictor], x: Array) -> tuple[list[Array], list[Array]]:
    """The predictions, and for each the rows that have one."""
    x = x.astype(float, copy=False)
    predictions = [predict(x) for predict in predictors]
    return predictions, [~np.isnan(each if each.ndim == 1 else each[:, 0]) for each in predictions]


def _residual_fits(
    sample: Sample, predictors: Sequence[Predictor], losses: Losses
) -> list[ResidualFit | None]:
    predictions, able = _predicted(predictors, sample.x)
    shared, fits = np.logical_and.reduce(able), []
    own = sample.take(np.flatnonzero(shared))
    for prediction in (each[shared].ravel() for each in predictions):
        assert own.y is not None
        assert own.limit is not None
        residual = losses(own.y, prediction)[1]
        usable = shared.any() and np.isfinite(residual).all()
        fits.append(ResidualFit.of(prediction, residual, own.limit, own.weight) if usable else None)
    return fits


def _assess_block(
    predictors: Sequence[Predictor],
    losses: Losses,
    fits: Sequence[ResidualFit | None],
    sample_size: int,
    block: RowBlock,
) -> Assessment:
    predictions, able = _predicted(predictors, block.x)
    shared = np.logical_and.reduce(able)
    rows = slice(None) if shared.all() else shared
    batch, weight = (block.key[rows] % np.uint64(_BATCHES)).astype(int), block.weights[rows]

    def summed(prediction: Array, fit: ResidualFit | None) -> list[Array]:
        found = losses(block.target[rows], prediction[rows])
        if fit and block.limit is not None:
            found = fit.losses(prediction[rows].ravel(), found[1], block.limit[rows])
        return [np.bincount(batch, weight * each, _BATCHES) for each in found]

    return Assessment(
        np.bincount(batch, weight, _BATCHES).astype(float),
        np.array(list(map(summed, predictions, fits)), float),
        int(shared.sum()),
        len(shared),
        sample_block(sample_size, block if able[0].all() else block.take(able[0])),
        int(able[0].sum()),
    )


def _merge(sample_size: int, parts: list[Assessment]) -> Assessment:
    return Assessment(
        np.sum([part.weights for part in parts], axis=0),
        np.sum([part.sums for part in parts], axis=0),
        sum(part.n_shared for part in parts),
        sum(part.n_rows for part in parts),
        merge_samples(sample_size, [part.sample for part in parts]),
        sum(part.n_first for part in parts),
    )


def _residual_moments(predict: Predictor, block: RowBlock) -> Moments:
    (prediction,), (able,) = _predicted([predict], block.x)
    values = np.column_stack([block.target, block.target - prediction])[able]
    return accumulate(values, None if block.weight is None else block.weight[able])[0]


def _real_moments(predict: Predictor, sample: Sample) -> Moments:
    """`_residual_moments`, with a value drawn for each limit."""
    (prediction,), (able,) = _predicted([predict], sample.x)
    require_predictions(able.sum())
    sample, prediction = sample.take(np.flatnonzero(able)), prediction[able]
    assert sample.y is not None
    residual = real_residuals(prediction, prediction - sample.y, sample.limit, sample.weight)
    return accumulate(np.column_stack([prediction - residual, residual]), sample.weight)[0]
