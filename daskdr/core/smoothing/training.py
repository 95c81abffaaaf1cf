"""What a smoother keeps of its training rows: a sample, and for one or two inputs, cells."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.keys import value_keys
from daskdr.core.sample import Sample
from daskdr.core.smoothing.cells import Cells, number_keys
from daskdr.core.smoothing.kernels import EQUIVALENT_WIDTH, Window
from daskdr.core.smoothing.points import N_FOLDS, Points, indicators

_UNSCORED_TAIL = 0.005
_FEWEST_TO_TRIM = 20
_NORMAL_IQR = 1.349
# Copies are sought only if they make up this share, among this many distinct rows.
_LEAST_SHARE, _FEWEST_DISTINCT = 0.01, 12

# Lattice steps in a bandwidth, for one input and for two.
_STEPS_TO_SELECT = {"gaussian": (4, 2), "compact": (16, 5)}
_STEPS_TO_PREDICT = {"gaussian": (32, 6), "compact": (128, 24)}
_COARSE_STEPS = (1 / 1024, 1 / 16)
# With so many rows over two inputs, a fine lattice scores as well if its steps are twice as long.
_CROWDED_ROWS, _MANY_SQUARES = 2**17, 2**13
_FEWEST_DETAILS = 8
# Groups of rows in a window of neighbours.
_GROUPS_TO_SELECT, _GROUPS_TO_PREDICT = (24, 16), (128, 96)
# However wide the windows, the tails must show.
_FEWEST_GROUPS = 400
_TAIL_START, _MOST_THINNING = 2.0, 16


@dataclass(frozen=True, eq=False)
class Extent:
    """Where the inputs lie. `scored` holds the corners of the box whose rows judge a bandwidth."""

    center: Array
    scale: Array
    deviation: Array
    scored: Array

    @property
    def span(self) -> Array:
        """The sides of the scored box."""
        return np.asarray(self.scored[1] - self.scored[0])

    @staticmethod
    def of_rows(x: Array) -> Extent:
        """From rows (n × d). A constant input has scale 0."""
        ordered = np.sort(x.T, axis=1)
        last = len(x) - 1
        trim = int(np.ceil(last * _UNSCORED_TAIL)) if last >= _FEWEST_TO_TRIM else 0
        places = last * np.array([0.25, 0.5, 0.75])
        quartiles = np.array([np.interp(places, np.arange(len(x)), axis) for axis in ordered]).T
        scored = ordered[:, [trim, last - trim]].T
        deviation = (ordered - ordered[:, :1]).std(axis=1, ddof=min(last, 1))
        return Extent.of_quantiles(quartiles, scored, deviation)

    @staticmethod
    def of_cells(cells: Cells) -> Extent:
        """From cells, taking the rows of each to be evenly spread."""
        levels = np.array([0.25, 0.5, 0.75, _UNSCORED_TAIL, 1 - _UNSCORED_TAIL])
        found = np.array([cells.quantiles(axis, levels) for axis in range(cells.n_inputs)]).T
        return Extent.of_quantiles(found[:3], found[3:], cells.deviation()[:-1])

    @staticmethod
    def of_quantiles(quartiles: Array, scored: Array, deviation: Array) -> Extent:
        """The scale is a robust one, unless ties make that zero."""
        scale = (quartiles[2] - quartiles[0]) / _NORMAL_IQR
        scale = np.where(scale > 0, scale, (scored[1] - scored[0]) / 5)
        scale = np.where(scale > 0, scale, deviation)
        # Rows on the box's edge must stay inside, however they are rounded.
        scored = np.ascontiguousarray(scored + np.array([[-1e-9], [1e-9]]) * scale)
        return Extent(quartiles[1], scale, deviation, scored)


@dataclass(frozen=True)
class Totals:
    """What a pass knows of all the rows. `bounds` is as in `Training`."""

    n_rows: int
    bounds: Array
    n_classes: int = 0


@dataclass(frozen=True, eq=False)
class Training:
    """The sampled rows as `rows`, with copies merged, and all the rows as `cells`.

    Weights average 1 over the `n_rows` distinct rows, and `offset` has been taken from y.
    `cells` is None where fits are summed over `rows`. `bounds` holds the least and the greatest
    of each input and then of y.
    """

    rows: Points
    cells: Cells | None
    n_rows: int
    extent: Extent
    bounds: Array
    offset: float
    grouped: bool

    @property
    def n_inputs(self) -> int:
        """The number of inputs."""
        return len(self.rows.x)

    @property
    def spread(self) -> float:
        """The standard deviation of y, against which errors are judged."""
        return float(self.rows.y.std(axis=1).max()) or 1.0

    @cached_property
    def kept_points(self) -> Points:
        """The rows, or the points of the cells as they stand."""
        return self.rows if self.cells is None else self.cells.points()

    def points(self, window: Window, *, selecting: bool = False) -> Points:
        """Points fine enough to fit through `window`, or only to score it."""
        cells = self.merged(window, selecting=selecting)
        return self.rows if cells is None else cells.points()

    def merged(self, window: Window, *, selecting: bool = False) -> Cells | None:
        """The cells behind `points`."""
        if self.cells is None:
            return None
        which = self.n_inputs - 1
        if window.neighbors:
            groups = (_GROUPS_TO_SELECT if selecting else _GROUPS_TO_PREDICT)[which]
            rows = min(window.neighbors / groups, max(self.n_rows / _FEWEST_GROUPS, 1))
            # Rows in the tails are far apart, so fewer of them can share a group.
            scaled = ((self.cells.mean[:, :-1] - self.extent.center) / self.extent.scale).clip(
                -9, 9
            )
            thinness = (np.einsum("ij,ij->i", scaled, scaled) / _TAIL_START**2) ** 2
            return self.cells.in_groups(rows / thinness.clip(1, _MOST_THINNING), window.bandwidth)
        steps = _STEPS_TO_SELECT if selecting else _STEPS_TO_PREDICT
        count = steps["gaussian" if window.kernel == "gaussian" else "compact"][which]
        step = self.detail(window, selecting=selecting) / count
        crowded = selecting and self.n_inputs == 2 and self.n_rows > _CROWDED_ROWS
        if crowded and (self.extent.span / step).prod() > _MANY_SQUARES:
            step *= 2
        coarse = selecting and (step > 2 * self._coarse_step).all()
        return (self._coarse_cells if coarse else self.cells).on_lattice(step, self.extent.scored)

    @property
    def _coarse_step(self) -> Array:
        return self.extent.scale * _COARSE_STEPS[self.n_inputs - 1]

    @cached_property
    def _coarse_cells(self) -> Cells:
        """Merged once, these spare most candidates a sweep over all the cells."""
        assert self.cells is not None
        return self.cells.on_lattice(self._coarse_step, self.extent.scored)

    def detail(self, window: Window, *, selecting: bool = False) -> Array:
        """The length over which fits vary: the bandwidth, or less if it dwarfs the data.

        To be scored, a window that spans long tails need not resolve the narrow core.
        """
        size = self.extent.scale
        if selecting:
            size = np.maximum(size, self.extent.span / _FEWEST_DETAILS)
        return np.minimum(window.bandwidth, size * EQUIVALENT_WIDTH[window.kernel])

    def without_cells(self) -> Training:
        """For sums over the rows themselves."""
        return replace(self, cells=None)

    def reduced_to(self, window: Window, *, iterative: bool = False) -> Training:
        """With only the cells that fitting through `window` needs.

        An `iterative` fit cannot be convolved, so over two inputs it takes coarser cells.
        """
        if iterative and window.is_separable and self.n_inputs == 2:
            window = replace(window, bandwidth=2 * window.bandwidth)
        return replace(self, cells=self.merged(window))


def assemble(
    sample: Sample, cells: Cells | None, totals: Totals, *, grouped: bool, centered: bool
) -> Training:
    """Merge copies and scale the weights. `cells` is None if only the sample is wanted or needed.

    y is `centered` for accuracy, unless its zeros must stay exact.
    """
    x, n_classes = sample.x.astype(float), totals.n_classes
    y = np.zeros(len(x)) if sample.y is None else sample.y
    weight = np.ones(len(x)) if sample.weight is None else sample.weight / sample.weight.max()
    fold = (sample.key % np.uint64(N_FOLDS)).astype(np.int64) * grouped
    extent = Extent.of_cells(cells) if cells and x.shape[1] == 1 else Extent.of_rows(x)
    n_rows = totals.n_rows if cells else len(x)
    if copies := find_copies(x, y):
        numbers, first = copies
        merged = np.bincount(numbers, weight)
        cells = cells and cells.with_copies((merged @ merged) / (weight @ weight))
        n_rows = n_rows * len(first) // len(x)
        x, y, fold, weight = x[first], y[first], fold[first], merged
    offset = float(y.mean()) * centered
    y, weight = y - offset, weight / weight.mean()
    if cells:
        cells = cells.rescaled(n_rows / cells.weight.sum(), offset)
    elif x.shape[1] <= 2:
        cells = Cells.of_rows(x, y, weight, strata(y, fold, n_classes), n_classes)
    rows = Points.of_rows(x, indicators(y, n_classes).T if n_classes else y, weight, fold)
    grouped = bool(fold.min() < fold.max())
    return Training(rows, cells, n_rows, extent, totals.bounds, offset, grouped)


def strata(y: Array, fold: Array | int, n_classes: int) -> Array:
    """The `Cells.stratum` of each row."""
    return np.asarray(
        fold + N_FOLDS * y.astype(np.int64) if n_classes else fold + np.zeros(len(y), np.int64)
    )


def find_copies(x: Array, y: Array) -> tuple[Array, Array] | None:
    """Each row's number among the distinct rows, and where each first appears. None if no copies.

    Leaving out one copy leaves its twin in, and cross-validation then favours no smoothing at all.
    Rounded inputs and a discrete y give equal rows by chance. So rows count as copies only if
    a tie in x all but fixes y, or makes a tie in y far more likely than it is elsewhere.
    """
    n = len(x)
    if n < _FEWEST_DISTINCT:
        return None
    x, y = x - np.median(x[:64], axis=0), y - np.median(y[:64])
    numbers, first = number_keys(value_keys(x, y, 0), n)
    if not _FEWEST_DISTINCT <= len(first) <= n * (1 - _LEAST_SHARE):
        return None
    same_x, same_y = (_pairs(number_keys(value_keys(v, None, 0), n)[0]) for v in (x, y[:, None]))
    same_both = _pairs(numbers)
    chance = (same_y - same_both) / max(n * (n - 1) / 2 - same_x, 1)
    return (numbers, first) if same_both / same_x > min(0.95, 10 * chance) else None


def _pairs(numbers: Array) -> float:
    counts = np.bincount(numbers).astype(float)
    return float(counts @ (counts - 1)) / 2
