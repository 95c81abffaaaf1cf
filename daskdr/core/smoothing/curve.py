"""A fitted regression function: training data and a window, evaluated exactly or from tables."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.smoothing.convolution import fit_on_grid
from daskdr.core.smoothing.grid import Grid
from daskdr.core.smoothing.kernels import Window
from daskdr.core.smoothing.likelihood import FAMILY_RANGE, fit_likelihood, likelihood_on_grid
from daskdr.core.smoothing.noise import Noise
from daskdr.core.smoothing.points import Points
from daskdr.core.smoothing.scoring import left_out_errors, quick_fit
from daskdr.core.smoothing.smoother import Smoother
from daskdr.core.smoothing.support import Support
from daskdr.core.smoothing.table import Table, tabulate, tabulate_fit
from daskdr.core.smoothing.training import Training

_MOST_RESIDUALS = 2**15


@dataclass(frozen=True, eq=False)
class Curve:
    """Methods take finite queries (n × d), and give each the same answer in any company.

    Trees and tables are built on first use. Threads that race to build one build the same.
    """

    training: Training
    window: Window
    family: str = "gaussian"

    def predict(self, x: Array) -> Array:
        """The fit of each response, as responses × queries."""
        value = self._direct(x) if self._table is None else self._table.look_up(x, self._direct)
        value += self.training.offset
        if self.family != "gaussian":  # Interpolation may overshoot.
            np.clip(value, *FAMILY_RANGE[self.family], out=value)
        # With several responses, the bounds of y are those of the class numbers.
        if self.window.neighbors and self.window.guard and len(value) == 1:
            np.clip(value, *self.training.bounds[:, -1], out=value)
        return value

    def standard_error(self, x: Array) -> Array:
        """The standard error of the first response's fit, whatever the variance of the noise."""
        if self._error_table is None:
            return np.asarray(self._direct_error(x)[0])
        return np.asarray(self._error_table.look_up(x, self._direct_error)[0].clip(0.0))

    def quantiles(self, x: Array, levels: Array) -> Array:
        """Conditional quantiles of y, as queries × levels."""
        found = self.noise.quantiles(x, self.predict(x)[0], levels)
        return found.clip(*FAMILY_RANGE[self.family])

    @cached_property
    def smoother(self) -> Smoother:
        """The engine for direct sums."""
        return Smoother(self.training.kept_points, self.window)

    @cached_property
    def support(self) -> Support:
        """Where the training rows are."""
        training, x = self.training, self.training.rows.x.T
        if training.cells is not None:
            # The cells know of rows that the sample lacks; a coarse lattice of them is enough.
            cells = training.cells.on_lattice(self._unit / 64, training.extent.scored)
            x = np.concatenate([x, cells.mean[:, :-1]])
        return Support.of(x, training.extent.center, self._unit)

    @cached_property
    def noise(self) -> Noise:
        """How y is spread about the curve."""
        training = self.training
        which = np.arange(min(len(training.rows), _MOST_RESIDUALS))
        rows = training.rows.take(which)
        if training.cells is None:
            fitted = self.smoother.leave_one_out(which).value[0]
            residual = rows.y[0] - fitted
        else:
            residual = self._left_out_residuals(rows)
        if np.isfinite(residual).sum() < 2:  # Unguarded windows may hold only their own rows.
            residual = rows.y[0] - rows.y[0].mean()
        known = np.flatnonzero(np.isfinite(residual))
        rows = replace(rows, y=rows.y + training.offset).take(known)
        return Noise.fit(
            rows, residual[known], self.window.bandwidth if self.window.neighbors else self._unit
        )

    @property
    def _unit(self) -> Array:
        return self.training.extent.scale

    def _left_out_residuals(self, rows: Points) -> Array:
        """Sampled rows are merged in cells, so their own pull on the fit is divided out."""
        x, points = rows.x.T, self.training.points(self.window, selecting=True)
        fit = quick_fit(self.training, points, self.window, x)
        leverage = rows.own * fit.influence
        residual = (rows.y[0] + self.training.offset - self.predict(x)[0]) / np.maximum(
            1 - leverage, 0.1
        )
        if (alone := np.flatnonzero(leverage > 0.5)).size:
            fitted = Smoother(rows, self.window).leave_one_out(alone).value[0]
            residual[alone] = rows.y[0, alone] - fitted
        return np.asarray(residual)

    @property
    def _is_linear(self) -> bool:
        return self.family == "gaussian" or self.window.degree == 0

    @cached_property
    def _table(self) -> Table | None:
        convolve = self._convolve if self._is_linear or self.training.n_inputs == 2 else None
        return tabulate_fit(
            self.training, self.window, self._direct, convolve, self.training.spread
        )

    def _convolve(self, grid: Grid) -> Array:
        if self._is_linear:
            return fit_on_grid(grid, self.training.kept_points, self.window)[:-2]
        return likelihood_on_grid(grid, self.training.kept_points, self.window, self.family)

    def _direct(self, x: Array) -> Array:
        if self._is_linear:
            return self.smoother.fit(x).value
        return np.asarray(fit_likelihood(self.smoother, x, self.family)[0])

    @cached_property
    def _error_model(self) -> tuple[Smoother, Array]:
        """A coarse smoother, and the variance of weight × y at its points."""
        points = self.training.points(self.window, selecting=True)
        if self.training.cells is None and len(points) > _MOST_RESIDUALS:
            squares = points.weight * self.noise.deviation(points.x.T) ** 2
        else:
            everyone = np.arange(len(points))
            fit = quick_fit(self.training, points, self.window, points.x.T, everyone)
            squares = np.nan_to_num(left_out_errors(points, everyone, fit))
        return Smoother(points, self.window), points.own * squares

    @cached_property
    def _error_table(self) -> Table | None:
        if self.training.cells is None:
            return None
        usual = np.nanmedian(self._direct_error(self.training.rows.x.T[:64]))
        return tabulate(self.training, self.window, self._direct_error, 0.05 * usual, coarse=True)

    def _direct_error(self, x: Array) -> Array:
        error = np.full(len(x), np.nan)
        if self.family != "gaussian":
            error = fit_likelihood(self.smoother, x, self.family)[1, 0]
        if (absent := np.flatnonzero(np.isnan(error))).size:
            smoother, noise = self._error_model
            error[absent] = np.sqrt(smoother.variance(x[absent], noise))
        return error[None]
