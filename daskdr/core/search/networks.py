"""How networks are sized, fitted to some columns, and reduced to fewer columns or indices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.network.layers import Network
from daskdr.core.network.outputs import log_likelihoods, loss_gradient
from daskdr.core.network.training import Examples, Member, Style, new_network, trained
from daskdr.core.search.columns import regularised_basis, selection
from daskdr.core.search.growth import drawn_in
from daskdr.core.search.problem import Problem

STYLES = {"smooth": Style(0.15), "supple": Style(0.025), "wavy": Style(0.04, wavy=True)}
"""Noisy targets need the first, exact ones the second, and those like a map the third."""

# With more columns than this, or fewer rows to each, a network sees principal components.
_MOST_COLUMNS, _ROWS_PER_COLUMN = 256, 3
# How many times as often as the average row one may count.
_MOST_REPEATS = 10
_FEW_ROWS, _MANY_ROWS, _MANY_CLASSES = 2500, 30_000, 100
_MOMENT_ROWS, _GRADIENT_ROWS = 20_000, 4096
# Whitening stops at a variance of this many columns per row, since smaller ones are poorly known.
_RIDGE = 40.0
# In widening, no row counts as less likely than the median row by more than this logarithm.
_LOG_WIDENINGS, _MOST_SURPRISE = np.linspace(-0.6, 0.9, 6), 5.0
_REFIT_SHARE, _REFIT_PACE, _MOST_REFIT_STEPS = 0.25, 0.3, 120


@dataclass(frozen=True)
class Size:
    """A network's hidden layers and mixture parts, and the steps and batches of its training."""

    widths: tuple[int, ...]
    n_parts: int
    n_steps: int
    batch_rows: int

    @staticmethod
    def for_rows(count: int, examples: Examples) -> Size:
        """The size for `count` such examples. More rows get more, though ever fewer visits each."""
        if count < _FEW_ROWS:
            return Size((24, 24), 2, int(5 * np.sqrt(count)) + 20, min(128, count))
        widths = (48, 32, 32) if count < _MANY_ROWS else (64, 48, 48)
        n_steps = int(np.clip(count / 16, 300, 12 * np.sqrt(count)))
        return Size(widths, 4, n_steps, 384 if examples.targets.n_classes < _MANY_CLASSES else 128)

    def biases(self, examples: Examples) -> Array:
        """The outputs to start from: the classes' shares, or a mixture as wide as the targets."""
        if n_classes := examples.targets.n_classes:
            totals = np.bincount(examples.targets.y.astype(np.intp), examples.weights, n_classes)
            logs = np.log(totals + 0.1)
            return np.asarray(logs - logs.mean())
        steps = np.linspace(-1, 1, self.n_parts + 2)[1:-1]
        return np.concatenate([0 * steps, steps / 2, steps / 2 - 0.3])


def ensemble_size(n_rows: int) -> int:
    """How many members the final network has. With few rows they cost little and differ much."""
    return 8 if n_rows < _FEW_ROWS else 6 if n_rows < _MANY_ROWS else 4


@dataclass(frozen=True)
class Spread:
    """The mean and covariance of columns, with the most outlying rows drawn in."""

    mean: Array
    covariance: Array

    @staticmethod
    def of(x: Array) -> Spread:
        """Those of standardised rows in random order."""
        rows = drawn_in(x[:_MOMENT_ROWS], 10 * np.sqrt(x.shape[1]))
        return Spread(rows.mean(axis=0), np.atleast_2d(np.cov(rows.T, bias=True)))

    def axes(self, metric: Array) -> Array:
        """Uncorrelated directions of unit variance, those of most `metric` first."""
        scales = np.sqrt(np.maximum(self.covariance.diagonal(), 1e-20))
        values, vectors = np.linalg.eigh(self.covariance / np.outer(scales, scales))
        kept = values > 1e-9 * values[-1]
        root = vectors[:, kept] * np.sqrt(values[kept]) * scales[:, None]
        turns = np.linalg.eigh(root.T @ metric @ root)[1]
        whitening = vectors[:, kept] / np.sqrt(values[kept]) / scales[:, None]
        return np.asarray(whitening @ turns[:, ::-1])

    def regression(self, directions: Array) -> tuple[Array, Array]:
        """The slopes and the shift that best give the columns from ``x @ directions``."""
        cross = directions.T @ self.covariance
        slopes = np.linalg.lstsq(cross @ directions, cross, rcond=1e-12)[0]
        return slopes, self.mean - self.mean @ directions @ slopes


def network_basis(problem: Problem) -> Array:
    """What a network sees: the columns that vary or, of very many, their principal components."""
    varying = np.flatnonzero(np.ptp(problem.x[:_MOMENT_ROWS], axis=0) > 0)
    if len(varying) <= min(_MOST_COLUMNS, max(len(problem.x) / _ROWS_PER_COLUMN, 40)):
        return selection(problem, varying)
    return (
        regularised_basis(problem, ridged=False)
        * np.isin(np.arange(len(problem.x.T)), varying)[:, None]
    )


def fitted(examples: Examples, members: Sequence[Member], size: Size) -> Network:
    """New members, trained on every column of the examples."""
    mixing = _whitening(examples.x, len(members[0].rows))
    network = new_network(mixing, size.widths, size.biases(examples), members)
    return trained(network, examples, members, size.n_steps, size.batch_rows)


def seeing(network: Network, spread: Spread, directions: Array) -> Network:
    """The network with its columns replaced by their regression on ``x @ directions``."""
    slopes, shift = spread.regression(directions)
    return network.in_terms_of(directions @ slopes, shift)


def refitted(
    network: Network,
    examples: Examples,
    members: Sequence[Member],
    size: Size,
    thorough: bool = False,
) -> Network:
    """The network after a short further training, as it needs when its inputs have changed."""
    n_steps = int(_REFIT_SHARE * size.n_steps)
    n_steps = n_steps if thorough else min(n_steps, _MOST_REFIT_STEPS)
    return trained(network, examples, members, n_steps, size.batch_rows, _REFIT_PACE)


def steepness(network: Network, examples: Examples, rows: Array) -> Array:
    """The mean outer product of the loss's gradient at the columns, over some of these rows.

    It is large along any direction that the distribution follows, be it only in its width.
    """
    rows = rows[:_GRADIENT_ROWS]
    activations = network.forward(np.vstack([examples.x[rows].T, np.ones(len(rows))], dtype="f4"))
    pulls = loss_gradient(activations.outputs, examples.targets.take(rows)).astype(np.float32)
    at_sums = dict(network.backward(activations, pulls))
    gradients = network.column_gradients(activations, at_sums).astype(float)
    return np.asarray(gradients * examples.weights[rows] @ gradients.T / len(rows))


def surprises(network: Network, examples: Examples, rows: Array) -> Array:
    """Minus the ensemble's log likelihood of each of these rows."""
    outputs = network.over_rows(examples.x[rows], lambda each: each.outputs)
    logs = log_likelihoods(outputs, examples.targets.take(rows))
    return np.asarray(np.log(len(logs)) - np.logaddexp.reduce(logs, axis=0), float)


def likeliest_widening(network: Network, examples: Examples, rows: Array) -> float:
    """The factor on the deviations of the mixtures' parts that suits some of these rows best."""
    rows = _thinned(examples, rows[:_GRADIENT_ROWS])
    worst = np.median(surprises(network, examples, rows)) + _MOST_SURPRISE
    totals = [
        examples.weights[rows] @ np.minimum(surprises(widened, examples, rows), worst)
        for widened in (rescaled(network, 1, np.exp(log)) for log in _LOG_WIDENINGS)
    ]
    finer = np.linspace(_LOG_WIDENINGS[0], _LOG_WIDENINGS[-1], 100)
    return float(np.exp(finer[np.polyval(np.polyfit(_LOG_WIDENINGS, totals, 3), finer).argmin()]))


def _thinned(examples: Examples, rows: Array) -> Array:
    """These rows, with few of any that is very common: it would ask for no width at all."""
    table = np.column_stack([examples.x[rows], examples.targets.y[rows]])
    _, which, counts = np.unique(table, axis=0, return_inverse=True, return_counts=True)
    most, kept = int(_MOST_REPEATS * counts.mean()), np.ones(len(rows), bool)
    for common in np.flatnonzero(counts > most):
        kept[np.flatnonzero(which.ravel() == common)[most:]] = False
    return np.asarray(rows[kept])


def rescaled(network: Network, means: float, deviations: float) -> Network:
    """The network whose mixtures' means and deviations are multiplied by these factors."""
    last = network.layers[-1].copy()
    count = last.shape[1] // 3
    last[:, count : 2 * count] *= means
    last[:, 2 * count :, -1] += np.log(deviations)
    return replace(network, layers=(*network.layers[:-1], last))


def _whitening(x: Array, n_rows: int) -> Array:
    """Mixes the measurements so that small differences, such as colours, count as much as any.

    Flags stay apart, since a rare one would become huge. A constant column is ignored.
    """
    head, n_columns = x[:_MOMENT_ROWS], x.shape[1]
    mixing = np.zeros((n_columns, n_columns + 1))
    if not n_columns:
        return mixing
    spread, low, high = Spread.of(x), x.min(axis=0), x.max(axis=0)
    is_flag = ((head == low) | (head == high)).all(axis=0)
    flags, others = np.flatnonzero(is_flag & (high > low)), np.flatnonzero(~is_flag)
    mixing[flags, flags] = 2 / (high - low)[flags]
    if len(others):
        values, vectors = np.linalg.eigh(spread.covariance[np.ix_(others, others)])
        scales = (np.abs(values) + _RIDGE * len(values) / n_rows) ** -0.5
        scales /= np.sqrt(np.mean(values * scales**2) + 1e-12)
        mixing[np.ix_(others, others)] = vectors * scales @ vectors.T
    mixing[:, -1] = -mixing[:, :-1] @ spread.mean
    return mixing
