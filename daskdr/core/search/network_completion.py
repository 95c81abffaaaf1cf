"""Finish a network on every row, by Newton steps whose gradients add up over the blocks.

The curvature is the sample's. A step is damped until it promises most for new rows, and is kept
only if the next pass shows a lower loss.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.network.newton import IndexNetwork, Subspace
from daskdr.core.network.training import Examples
from daskdr.core.search.completion import Sums
from daskdr.core.search.index_link import network_means
from daskdr.core.search.residuals import parts_of
from daskdr.core.search.scaling import ColumnScale, Observations

_MOST_STEPS, _N_PARTS = 2, 8
# The steps may make this many kinds of change, if the sample has these rows to show each.
_MOST_CHANGES, _ROWS_PER_CHANGE = 1000, 10
# Of this many sampled rows, one in four tries the steps, and the others give the curvature.
_SAMPLE_ROWS, _TRYING = 80_000, 4
# The dampings that are tried, as shares of the greatest curvature. Rounding hides any less.
_DAMPINGS = np.geomspace(1, 1e-7, 22)
# A step is worth a read if it promises this share of the gain so far, and this much of the loss.
_LEAST_SHARE, _LEAST_GAIN = 0.05, 2.0


def finished_network(
    model: IndexNetwork,
    scale: ColumnScale,
    basis: Array,
    sample: Examples,
    n_rows: float,
    summed: Callable[[Callable[[Observations], Sums]], Sums],
) -> IndexNetwork:
    """The `model` of ``columns @ basis``, taken from its `sample` to all `n_rows` effective rows.

    `summed` reads those once, and adds up a function of blocks that hold the scale's predictors.
    """
    sample = sample.take(slice(_SAMPLE_ROWS))
    model = replace(model, noise=_noise(model, sample))
    steps = _Steps.of(model, sample, n_rows)

    def evaluated(model: IndexNetwork) -> tuple[float, Array]:
        loss, by_part = summed(partial(_loss_and_gradients, model, steps.subspace, scale, basis))
        return float(loss), by_part[by_part.any(axis=1)] @ steps.axes

    (loss, by_part), gained = evaluated(model), 0.0
    dampings, unfitted = _DAMPINGS * steps.curvatures[-1] + 1e-12, np.ones(len(steps.curvatures))
    for _ in range(_MOST_STEPS * (len(by_part) > 1)):
        variances = len(by_part) * by_part.var(axis=0, ddof=1) * unfitted
        promise, damping, trial = steps.best(model, by_part.sum(axis=0), variances, dampings)
        if promise < max(_LEAST_SHARE * gained, _LEAST_GAIN):
            break
        of_trial = evaluated(trial)
        if of_trial[0] < loss:
            model, gained, (loss, by_part) = trial, gained + loss - of_trial[0], of_trial
            unfitted *= damping / (steps.curvatures + damping)
        else:
            dampings = dampings[dampings > 4 * damping]
    return model


@dataclass(frozen=True)
class _Steps:
    """The `curvatures` of all the rows' loss along its principal `axes` in a `subspace`.

    The `trying` rows had no part in those. Their weights add up to that of all the rows.
    """

    subspace: Subspace
    curvatures: Array
    axes: Array
    trying: Examples

    @staticmethod
    def of(model: IndexNetwork, examples: Examples, n_rows: float) -> _Steps:
        tries = np.arange(len(examples.x)) % _TRYING == 0
        trying, others = (
            replace(each, weights=each.weights * n_rows / each.weights.sum())
            for each in (examples.take(tries), examples.take(~tries))
        )
        size = min(len(others.x) // _ROWS_PER_CHANGE + 1, _MOST_CHANGES)
        subspace = Subspace.of(model, others, size)
        curvatures, axes = np.linalg.eigh(subspace.curvature(model, others))
        return _Steps(subspace, curvatures.clip(0), axes, trying)

    def best(
        self, model: IndexNetwork, gradient: Array, variances: Array, dampings: Array
    ) -> tuple[float, float, IndexNetwork]:
        """What the best step promises to gain on new rows, its damping, and the model after it.

        The `gradient` gives the gain to first order, less what its `variances` put down to noise.
        The rest, which includes all that is not linear in a network, is measured on the sample.
        """
        before, own = model.gradient(self.trying)
        slopes = gradient - self.subspace.along(own) @ self.axes
        best = 0.0, np.inf, model
        for damping in dampings:
            lengths = 1 / (self.curvatures + damping)
            trial = model.moved(self.subspace.changes(self.axes @ (-lengths * gradient)))
            promise = lengths @ (slopes * gradient - variances) + before - trial.loss(self.trying)
            if promise < best[0] / 2 - _LEAST_GAIN:
                break
            if promise > best[0]:
                best = float(promise), float(damping), trial
        return best


def _noise(model: IndexNetwork, examples: Examples) -> float | None:
    """The intrinsic variance about the mean. A class or a limit has no squared error."""
    targets = examples.targets
    if targets.n_classes or targets.limit is not None:
        return None
    means = network_means(model.network, examples.x @ model.directions, 0)[:, 0]
    total = np.average((targets.y - means) ** 2, weights=examples.weights)
    known = 0 if targets.errors is None else np.average(targets.errors**2, weights=examples.weights)
    return float(max(total - known, total / 10, 1e-10))


def _loss_and_gradients(
    model: IndexNetwork, subspace: Subspace, scale: ColumnScale, basis: Array, rows: Observations
) -> Sums:
    """The loss of these rows, and each part's gradient as (parts, changes)."""
    loss, by_part = 0.0, np.zeros((_N_PARTS, len(subspace)))
    for part, numbers in parts_of(rows.keys % _N_PARTS):
        own = rows.take(numbers)
        value, gradients = model.gradient(own.examples(scale.apply(own.x) @ basis))
        loss, by_part[part] = loss + value, subspace.along(gradients)
    return np.array(loss), by_part
