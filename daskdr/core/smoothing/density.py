"""Kernel density estimates, and the two ways to choose their bandwidth."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.smoothing.convolution import fit_on_grid
from daskdr.core.smoothing.grid import Grid
from daskdr.core.smoothing.kernels import (
    EQUIVALENT_WIDTH,
    NO_CUT,
    USUAL_CUT,
    Window,
    log_kernel_volume,
)
from daskdr.core.smoothing.metrics import apply_map
from daskdr.core.smoothing.scoring import Score, Trial, quick_fit, scored_points
from daskdr.core.smoothing.smoother import Smoother
from daskdr.core.smoothing.table import Table, tabulate_fit
from daskdr.core.smoothing.training import Training

# Below this weight, the rows beyond the Gaussian's cut may matter to the logarithm.
_THIN_MASS, _LEAST_MASS = 1e-3, 1e-290
# For scores at a sample of the rows: the Gaussian's cut, and the weight that a window needs.
_SAMPLED_CUT, _ENOUGH_ROWS = 4.5, 300


@dataclass(frozen=True, eq=False)
class Density:
    """The kernel density of the training rows. `window` has degree 0 and no guard."""

    training: Training
    window: Window

    def log_density(self, x: Array, metric_map: Array | None) -> Array:
        """At finite queries (n × d). For an uncut Gaussian it is finite however far they are."""
        x, volume = apply_map(metric_map, x), _log_volume(self.window)
        if metric_map is not None:
            volume -= np.linalg.slogdet(metric_map.T @ metric_map)[1] / 2
        found = self._direct(x) if self._table is None else self._table.look_up(x, self._direct)
        return np.asarray(found[0] - np.log(self.training.n_rows) - volume)

    @cached_property
    def _smoother(self) -> Smoother:
        return Smoother(self.training.kept_points, self.window)

    @cached_property
    def _uncut_smoother(self) -> Smoother:
        return Smoother(self.training.kept_points, replace(self.window, cut=NO_CUT))

    @cached_property
    def _table(self) -> Table | None:
        return tabulate_fit(self.training, self.window, self._direct, self._convolve, 1.0)

    def _convolve(self, grid: Grid) -> Array:
        return np.asarray(np.log(fit_on_grid(grid, self.training.kept_points, self.window)[-1:]))

    def _direct(self, x: Array) -> Array:
        """The logarithm of the total kernel weight."""
        mass = self._smoother.fit(x).mass
        thin = np.flatnonzero((mass < _THIN_MASS) & self.window.is_whole_gaussian)
        if len(thin):
            mass[thin] = self._uncut_smoother.fit(x[thin]).mass
        with np.errstate(divide="ignore"):
            result = np.log(mass)
        if len(thin) and (remote := np.flatnonzero(mass < _LEAST_MASS)).size:
            result[remote] = -(self._smoother.distance(x[remote]) ** 2) / 2
        return np.asarray(result[None])


def rule_of_thumb(scale: Array, deviation: Array, n_rows: float, kernel: str) -> Array:
    """Silverman's bandwidth for one input, and Scott's for more."""
    factor = (0.9 if len(scale) == 1 else 1.0) * n_rows ** (-1 / (len(scale) + 4))
    return np.asarray(EQUIVALENT_WIDTH[kernel] * factor * np.minimum(scale, deviation))


def score_density(trial: Trial, window: Window) -> Score:
    """Least-squares cross-validation: ∫f² less twice the mean leave-one-out density.

    A compact kernel is scored through the Gaussian that smooths like it, for which ∫f² is itself
    a kernel sum.
    """
    training, width = trial.training, window.bandwidth / EQUIVALENT_WIDTH[window.kernel]
    cut = _SAMPLED_CUT if trial.most_targets else USUAL_CUT
    narrow, wide = (Window(width * times, degree=0, guard=False, cut=cut) for times in (1, 2**0.5))
    points = training.points(narrow, selecting=True)
    if trial.most_targets:
        # The sample is in random order, and a wide window is as well judged by its first rows.
        share = np.minimum(width / training.extent.scale, 1).prod()
        enough = min(max(_ENOUGH_ROWS / share, trial.most_targets), len(points))
        points = points.take(np.arange(int(enough)))
    targets = scored_points(trial, points)
    queries, weight, total = points.x.T[targets], points.weight[targets], points.weight.sum()
    everyone = quick_fit(training, points, wide, queries).mass / total
    others = quick_fit(training, points, narrow, queries, targets).mass
    others = others / np.maximum(total - points.own[targets], 1e-9)
    terms = everyone * np.exp(-_log_volume(wide)) - 2 * others * np.exp(-_log_volume(narrow))
    return Score(float(np.average(terms, weights=weight)), window.bandwidth)


def _log_volume(window: Window) -> float:
    unit = log_kernel_volume(window.kernel, len(window.bandwidth))
    return unit + float(np.log(window.bandwidth).sum())
