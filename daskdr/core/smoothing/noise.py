"""The spread of y about a fitted mean, read from the neighbours of each query."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.smoothing.kernels import Window
from daskdr.core.smoothing.points import Points
from daskdr.core.smoothing.quantiles import local_quantiles
from daskdr.core.smoothing.smoother import Smoother

Function = Callable[[Array], Array]
Basis = Literal["scaled residual", "residual", "target"]
Windows = tuple[tuple[float, float], ...]
"""Ever wider windows: the least tail probability that each serves, and its number of rows."""
Tiers = list[tuple[float, Smoother]]

_FEWEST_NEIGHBORS, _MOST_NEIGHBORS = 50, 8192
_TRIAL_ROWS = 1024
_TRIAL_LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
# A window for a tail probability holds this many rows beyond that quantile.
_ROWS_IN_TAIL = 10
_TAILS = (0.2, 0.0499, 0.01, 0.002, 0.0)
_MOST_FOR_RESPONSE = 500
_MOST_TABLES = 8
_MOST_UNTABULATED, _MOST_LEFT_OUT = 512, 4096
# These keep a residual near zero, or a huge one, from swaying the fit of their size.
_SIZE_FLOOR, _LARGEST_RATIO = 0.05, 6.0


# Multiples of the usual number of neighbours, and what their quantiles are taken of.
_OPTIONS: list[tuple[float, Basis]] = [
    (4, "scaled residual"),
    (0.5, "scaled residual"),
    (4, "residual"),
    (0.125, "residual"),
    (0.5, "target"),
    (0.125, "target"),
]


@dataclass(frozen=True, eq=False)
class _Neighborhoods:
    """Rows at `x` (d × n), of which the nearest in units of `scale` are a query's neighbours."""

    x: Array
    weight: Array
    scale: Array

    def smoother(self, values: Array, neighbors: float, degree: int = 0) -> Smoother:
        window = Window(self.scale, "epanechnikov", degree, neighbors)
        return Smoother(Points.of_rows(self.x.T, values, self.weight), window)

    def tiers(self, values: Array, windows: Windows) -> Tiers:
        return [(tail, self.smoother(values, neighbors)) for tail, neighbors in windows]

    def local_fit(self, smoother: Smoother) -> Function:
        return self.tabulated(partial(_local_fits, smoother), smoother.window.neighbors)

    def tabulated(self, function: Function, neighbors: float) -> Function:
        """Linear interpolation, for one or two inputs. It keeps quantiles in order."""
        n_inputs = len(self.scale)
        if n_inputs > 2:
            return function
        count = int(16 + 12 * (len(self.weight) / neighbors) ** (1 / n_inputs))
        levels = np.sin(np.linspace(0, np.pi / 2, count)) ** 2
        axes = [
            np.unique(np.append(np.quantile(x, levels), x.max() + scale))
            for x, scale in zip(self.x, self.scale, strict=True)
        ]
        nodes = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        values = function(nodes.reshape(-1, n_inputs))
        return partial(_interpolate, axes, values.reshape(*nodes.shape[:-1], -1))


@dataclass(frozen=True, eq=False)
class Noise(_Neighborhoods):
    """Conditional quantiles and deviations, from the neighbours of each query.

    Quantiles are those of `values`: leave-one-out residuals, plain or divided by their local size,
    or y itself, which keeps separate modes sharp. That size is the exponential of a local linear
    fit to `log_sizes`, and `squares` are those of the residuals divided by it.
    """

    basis: Basis
    values: Array
    windows: Windows
    log_sizes: Array
    size_neighbors: float
    squares: Array
    square_neighbors: float

    @staticmethod
    def fit(rows: Points, residual: Array, scale: Array) -> Noise:
        """Follow the size of the residuals, and choose the windows and basis that predict best."""
        near = _Neighborhoods(rows.x, rows.weight, scale)
        usual = float(len(rows) ** (4 / (min(len(scale), 4) + 4)))
        most = _MOST_NEIGHBORS if len(scale) <= 2 else _MOST_UNTABULATED
        size_neighbors = float(np.clip(2 * usual, 4 * _FEWEST_NEIGHBORS, most))
        log_sizes = _log_sizes(near, residual, size_neighbors)
        sizes = _left_out_sizes(near, log_sizes, size_neighbors)
        values: dict[Basis, Array] = {
            "scaled residual": residual / sizes,
            "residual": residual,
            "target": rows.y[0],
        }
        windows, basis = _best_option(near, values, sizes, usual)
        return Noise(
            x=rows.x,
            weight=rows.weight,
            scale=scale,
            basis=basis,
            values=values[basis],
            windows=windows,
            log_sizes=log_sizes,
            size_neighbors=size_neighbors,
            squares=values["scaled residual"] ** 2,
            square_neighbors=max(usual, 4 * _FEWEST_NEIGHBORS),
        )

    def quantiles(self, x: Array, mean: Array, levels: Array) -> Array:
        """Quantiles (queries × levels) at x, where the fitted mean is `mean`."""
        if (table := self._tables.get(name := levels.tobytes())) is None:
            function = partial(_tiered_quantiles, self.tiers(self.values, self.windows), levels)
            table = self._tables[name] = self.tabulated(function, self.windows[0][1])
            for oldest in list(self._tables)[:-_MOST_TABLES]:
                self._tables.pop(oldest, None)
        found = table(x)
        if self.basis == "scaled residual":
            found *= np.exp(self._log_size(x))
        return found if self.basis == "target" else np.asarray(found + mean[:, None])

    def deviation(self, x: Array) -> Array:
        """The standard deviation of y about the mean, at x."""
        return np.asarray(np.sqrt(self._scaled_variance(x)) * np.exp(self._log_size(x)))[:, 0]

    @cached_property
    def _tables(self) -> dict[bytes, Function]:
        return {}

    @cached_property
    def _log_size(self) -> Function:
        return self.local_fit(self.smoother(self.log_sizes, self.size_neighbors, degree=1))

    @cached_property
    def _scaled_variance(self) -> Function:
        return self.local_fit(self.smoother(self.squares, self.square_neighbors))


def _log_sizes(near: _Neighborhoods, residual: Array, neighbors: float) -> Array:
    """Values whose local fit is the log of the residuals' size.

    With this trend divided out, wide windows do not mix large residuals with small ones.
    """
    size = np.abs(residual)
    size += 1e-6 * size.mean() + 1e-150
    rough = _left_out_sizes(near, np.log(size + _SIZE_FLOOR * np.median(size)), neighbors)
    # One step of Fisher scoring removes the floor's bias, and much of the logarithm's noise.
    ratio = np.minimum(size / rough, _LARGEST_RATIO)
    return np.asarray(np.log(rough) + ratio / ratio.mean() - 1)


def _left_out_sizes(near: _Neighborhoods, logs: Array, neighbors: float) -> Array:
    """The fitted size at each row. Among many rows, its own part is too small to leave out."""
    smoother = near.smoother(logs, neighbors, degree=1)
    if len(near.scale) <= 2 and len(logs) > _MOST_LEFT_OUT:
        return np.asarray(np.exp(near.local_fit(smoother)(near.x.T)[:, 0]))
    return np.asarray(np.exp(smoother.leave_one_out(np.arange(len(logs))).value[0]))


def _best_option(
    near: _Neighborhoods, values: dict[Basis, Array], sizes: Array, usual: float
) -> tuple[Windows, Basis]:
    """The windows and the basis with the least pinball loss."""
    which = np.arange(min(len(sizes), _TRIAL_ROWS))
    x, weight = near.x.T[which], near.weight[which]

    def losses(windows: Windows, basis: Basis) -> Array:
        found = _tiered_quantiles(near.tiers(values[basis], windows), _TRIAL_LEVELS, x, which)
        miss = values[basis][which, None] - found
        unit = sizes[which] if basis == "scaled residual" else 1.0
        return np.asarray(unit * weight * (miss * (_TRIAL_LEVELS - (miss < 0))).sum(axis=1))

    first, *others = dict.fromkeys(
        (_windows(usual * times, basis, len(sizes)), basis) for times, basis in _OPTIONS
    )
    # The steadiest option stays unless another beats it by more than chance would.
    reference, gains = losses(*first), {first: 0.0}
    for option in others:
        gain = reference - losses(*option)
        gains[option] = gain.mean() - gain.std() / np.sqrt(len(gain))
    return max(gains, key=gains.__getitem__)


def _windows(neighbors: float, basis: Basis, n_rows: int) -> Windows:
    neighbors = float(np.clip(neighbors, _FEWEST_NEIGHBORS, _MOST_NEIGHBORS))
    # A wide window of y itself would take the slope of the mean for noise.
    most = _MOST_FOR_RESPONSE if basis == "target" else 2 * n_rows
    sizes = (min(_ROWS_IN_TAIL / max(tail, 1e-3), most) for tail in _TAILS)
    tails = {max(size, neighbors): tail for size, tail in zip(sizes, _TAILS, strict=True)}
    return tuple((tail, size) for size, tail in tails.items())


def _tiered_quantiles(tiers: Tiers, levels: Array, x: Array, omit: Array | None = None) -> Array:
    """Each tier is held outside the last quantiles of the one before, so none cross."""
    result, tails = np.empty((len(x), len(levels))), np.minimum(levels, 1 - levels)
    low, high, last_tail = np.full((len(x), 1), np.inf), np.full((len(x), 1), -np.inf), 1.0
    for tail, smoother in tiers:
        if (tails >= last_tail).all():
            break
        served = (tails < last_tail) & (tails >= tail)
        wanted = np.append(levels[served], [tail, 1 - tail])
        found = local_quantiles(smoother, x, wanted, omit)
        found = np.where(wanted < 0.5, np.minimum(found, low), np.maximum(found, high))
        result[:, served], low, high = found[:, :-2], found[:, -2:-1], found[:, -1:]
        last_tail = tail
    return result


def _local_fits(smoother: Smoother, x: Array) -> Array:
    return smoother.fit(x).value.T


def _interpolate(axes: list[Array], values: Array, x: Array) -> Array:
    if len(axes) == 1:
        return np.column_stack([np.interp(x[:, 0], axes[0], column) for column in values.T])
    from scipy.interpolate import RegularGridInterpolator

    inside = x.clip([axis[0] for axis in axes], [axis[-1] for axis in axes])
    return np.asarray(RegularGridInterpolator(axes, values)(inside))
