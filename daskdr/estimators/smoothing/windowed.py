"""What kernel estimators share: their options, their one read, and the search for a window."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskdr.core.arrays import Array
from daskdr.core.smoothing.kernels import EXACT_CUT, KERNELS, NO_CUT, USUAL_CUT, Window
from daskdr.core.smoothing.metrics import apply_map, structured_map
from daskdr.core.smoothing.scoring import Score, Trial
from daskdr.core.smoothing.selection import Selection, select_bandwidth
from daskdr.core.smoothing.training import Training
from daskdr.engine.verbs import fan_out
from daskdr.errors import InputError, warn
from daskdr.estimators.base import Estimator
from daskdr.estimators.options import number, one_of, whole_number
from daskdr.passes.cells import read_training
from daskdr.passes.rows import Rows

if TYPE_CHECKING:
    import xarray as xr

_SAMPLE_BESIDE_CELLS, _SAMPLE_ALONE, _MOST_SAMPLED_VALUES = 2**15, 200_000, 2**25
_MOST_EXACT_ROWS = 20_000_000
# Up to these numbers of rows, "auto" sums over the rows: to choose a bandwidth, and to predict.
_EXACT_TO_SELECT, _EXACT_TO_PREDICT = 500, 2000
_QUICK_ROWS = 20_000
SCORED_SAMPLE = 3000


class WindowEstimator(Estimator):
    """An estimator that looks at its training rows through a kernel."""

    _bandwidth_names: ClassVar[tuple[str, ...]]

    kernel: str
    bandwidth: Any
    candidates: Any
    metric: Any
    exact: bool | str
    truncate: float | None
    max_rows: int | None
    bandwidth_: float | Array
    cv_results_: dict[str, Array]

    def to_xarray(self) -> xr.Dataset:
        """The bandwidth and the cross-validation results, with labels.

        Returns
        -------
        xarray.Dataset
            ``bandwidth``, and each entry of `cv_results_` with ``cv_`` before its name.
        """
        import xarray as xr

        check_is_fitted(self)
        variables: dict[str, Any] = {
            f"cv_{name}": (("candidate", "feature")[: values.ndim], values)
            for name, values in self.cv_results_.items()
        }
        variables["bandwidth"] = (("feature",)[: np.ndim(self.bandwidth_)], self.bandwidth_)
        return xr.Dataset(variables, {"feature": self._inputs.names})

    def _check_parameters(self) -> None:
        one_of("kernel", self.kernel, KERNELS)
        one_of("exact", self.exact, ("auto", True, False))
        if isinstance(self.bandwidth, str):
            one_of(
                "bandwidth, unless it is a positive number,", self.bandwidth, self._bandwidth_names
            )
        else:
            _positive("bandwidth", self.bandwidth)
        if self.candidates is not None and not isinstance(self.candidates, str):
            _positive("Each of the candidates for the bandwidth", self.candidates)
        if self.truncate is not None:
            number("truncate", self.truncate, 0, closed=False)
        if self.max_rows is not None:
            whole_number("max_rows", self.max_rows, 10)

    def _metric_map(self, rows: Rows) -> Array | None:
        """The matrix that maps inputs to where distances are Euclidean; None if they are so."""
        return None if self.metric is None else structured_map(self.metric, rows.n_features)

    def _usual_sample(self, n_inputs: int) -> int:
        return _SAMPLE_BESIDE_CELLS if n_inputs <= 2 else _SAMPLE_ALONE

    def _read(self, rows: Rows, fewest: int, *, centered: bool = True) -> Training:
        """The training data, after the metric's map."""
        self._map = self._metric_map(rows)
        if self._map is not None:
            names = [f"coordinate {j + 1}" for j in range(self._map.shape[1])]
            rows = rows.project(partial(apply_map, self._map), names)
        usual = self._usual_sample(rows.n_features)
        max_rows = self.max_rows or min(usual, _MOST_SAMPLED_VALUES // rows.n_features)
        if self.exact is True:
            max_rows = _MOST_EXACT_ROWS
            if (rows.most_rows or math.inf) > max_rows and rows.screen().counts.n_train > max_rows:
                raise InputError(
                    f"exact=True holds every row in memory, and takes at most {max_rows:,}; "
                    f'there are {rows.counts.n_train:,}. Use exact="auto".'
                )
        training = read_training(rows, max_rows, centered=centered)
        check_enough_rows(self, rows, fewest)
        constant = training.bounds[0, :-1] == training.bounds[1, :-1]
        if self._map is None or constant.all():
            check_not_constant(rows.names, constant)
        scale = training.extent.scale
        if self._map is not None:
            scale = np.full(len(scale), np.sqrt(np.mean(scale**2)))
        scale = np.where(scale > 0, scale, np.diff(training.bounds[:, :-1], axis=0).max() / 5)
        return replace(training, extent=replace(training.extent, scale=scale))

    def _sums_rows(self, training: Training, window: Window, *, selecting: bool) -> bool:
        """Whether to sum over the rows themselves, rather than over cells."""
        if training.cells is None or self.exact != "auto":
            return training.cells is None or self.exact is True
        # One Gaussian input is tabulated to about 1e-6, so it need not wait for more rows.
        cheaply_close = window.is_separable and (selecting or training.n_inputs == 1)
        most = _EXACT_TO_SELECT if cheaply_close else _EXACT_TO_PREDICT
        return training.n_rows <= most and len(training.rows) == training.n_rows

    def _cut(self, *, exact: bool, guard: bool = True) -> float:
        if self.truncate is not None:
            return min(float(self.truncate), NO_CUT)
        return (EXACT_CUT if guard else NO_CUT) if exact else USUAL_CUT

    def _sized(self, window: Window, bandwidth: Any) -> Window:
        """The window with the user's `bandwidth`."""
        widths, n_inputs = np.asarray(bandwidth, float), len(window.bandwidth)
        if widths.ndim > 1 or widths.size not in (1, n_inputs if self._map is None else 1):
            each = f", or one for each of the {n_inputs} inputs" * (self._map is None)
            raise InputError(f"A bandwidth is one number{each}; not {widths.tolist()}.")
        return replace(window, bandwidth=np.full(n_inputs, widths))

    def _cross_validate(self, selection: Selection, training: Training, window: Window) -> Window:
        """The best of the user's candidates, or of automatic ones."""
        if self.candidates is not None:
            windows = [self._sized(window, each) for each in np.atleast_1d(self.candidates)]
            return best_of(selection, windows)
        best, end = select_bandwidth(
            selection, training, window, per_axis=self._map is None, precise=self.exact is True
        )
        _warn_at(end)
        return best

    def _report(self, selection: Selection) -> dict[str, Array]:
        """`cv_results_`, in the order given or else from the smallest bandwidth to the largest."""
        windows, scores = zip(*selection.tried.values(), strict=True)
        widths = np.array([score.bandwidth for score in scores])
        results = {
            "bandwidth": widths[:, 0] if widths.shape[1] == 1 or self._map is not None else widths,
            "score": np.array([score.error for score in scores]),
        }
        if windows[0].neighbors:
            results["neighbors"] = np.array([window.neighbors for window in windows])
        if self.candidates is not None:
            return results
        order = np.argsort(np.log(widths).sum(axis=1))
        return {name: values[order] for name, values in results.items()}

    def _reported(self, bandwidth: Array) -> float | Array:
        return float(bandwidth[0]) if len(bandwidth) == 1 or self._map is not None else bandwidth


def check_enough_rows(estimator: Estimator, rows: Rows, fewest: int) -> None:
    """Refuse a fit on too few rows."""
    if (n := rows.screen().counts.n_train) < fewest:
        raise InputError(
            f"Too few rows: {type(estimator).__name__} needs at least {fewest}, and has "
            f"{n} sample{'s' * (n != 1)}."
        )


def check_not_constant(names: Sequence[str], constant: Array) -> None:
    """Refuse inputs that do not vary."""
    if named := [name for name, same in zip(names, constant, strict=True) if same]:
        raise InputError(
            f"The input {', '.join(named[:8])} is constant, so there is nothing to smooth along. "
            "Leave it out."
        )


def start_selection(
    score: Callable[[Trial, Window], Score], trial: Trial, slack: float = 0.0
) -> Selection:
    """A search whose batches of candidates run as tasks."""
    cells = trial.training.cells
    quick = len(trial.training.rows) <= _QUICK_ROWS or (cells is not None and cells.n_inputs == 1)
    evaluate = partial(fan_out, score, trial, label="Choosing the bandwidth", quick=quick)
    return Selection(evaluate, slack)


def best_of(selection: Selection, windows: Sequence[Window]) -> Window:
    """The best of a fixed list of windows."""
    if np.isinf(selection.errors(windows)).all():
        raise InputError(
            "At every candidate bandwidth, some row has too few neighbours to be predicted. "
            "Offer larger candidates, or leave guard=True."
        )
    widest_first = sorted(windows, key=lambda window: -np.log(window.bandwidth).sum())
    best = selection.best(widest_first)
    if len(windows) > 2:
        _warn_at({widest_first[0]: "largest", widest_first[-1]: "smallest"}.get(best))
    return best


def _warn_at(end: str | None) -> None:
    if end:
        causes = {
            "largest": "the data may have no finer structure",
            "smallest": "the data may have little noise, or dependent rows that need groups",
        }
        message = f"Cross-validation chose the {end} bandwidth that it tried, at the boundary of"
        warn(f"{message} its search: {causes[end]}.")


def _positive(name: str, values: Any) -> None:
    try:
        numbers = np.asarray(values, float)
    except (TypeError, ValueError):
        numbers = np.array(np.nan)
    if numbers.size == 0 or not (np.isfinite(numbers) & (numbers > 0)).all():
        raise InputError(f"{name} must be positive and finite, not {values!r}.")
