"""The histogram as a density estimate."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskdr.core.arrays import Array
from daskdr.core.smoothing.histogram import (
    MOST_BINS,
    bin_volumes,
    coarsenings,
    finest_bin_count,
    histogram_risk,
    log_density_in_bins,
    usual_bin_counts,
)
from daskdr.errors import InputError
from daskdr.estimators.options import one_of, whole_number
from daskdr.estimators.smoothing.density import DensityEstimator
from daskdr.estimators.smoothing.windowed import check_enough_rows, check_not_constant
from daskdr.passes.cells import read_extent
from daskdr.passes.density import count_in_bins
from daskdr.passes.rows import Rows

if TYPE_CHECKING:
    import xarray as xr

_MOST_INPUTS = 32


class Histogram(DensityEstimator):
    """Exact counts in bins, as a density. Bins are [a, b), and the last is closed.

    It reads the rows once if the edges are known, and otherwise once more to find them.

    Parameters
    ----------
    bins : "auto", "cv", int, array of edges, or one int or array of edges per input, default "auto"
        "auto" is the Freedman–Diaconis rule (Scott's for several inputs), and "cv" chooses the
        number of bins by leave-one-out.
    range : (low, high), or one such pair per input, optional
        What equal bins cover; by default all the rows. Rows outside still count in the total.

    Attributes
    ----------
    edges_ : list of ndarray
        The edges along each input.
    counts_, density_ : ndarray with one axis per input
        Each bin's total weight, and that over the weight of all rows and the bin's volume.
    cv_results_ : dict of ndarray
        Each number of "bins" tried and its "score"; empty without cross-validation.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.array([[0.1], [0.4], [0.5], [1.5]])
    >>> daskdr.Histogram(bins=2, range=(0, 2)).fit(X).counts_
    array([3, 1])
    """

    def __init__(self, *, bins: Any = "auto", range: Any = None) -> None:
        self.bins = bins
        self.range = range

    def to_xarray(self) -> xr.Dataset:
        """The counts and the density, over the middles of the bins.

        Returns
        -------
        xarray.Dataset
            ``bin_count`` and ``bin_density``, with a dimension for each input.
        """
        import xarray as xr

        check_is_fitted(self)
        names = self._inputs.names
        middles = [(edges[1:] + edges[:-1]) / 2 for edges in self.edges_]
        variables = {"bin_count": (names, self.counts_), "bin_density": (names, self.density_)}
        return xr.Dataset(variables, dict(zip(names, middles, strict=True)))

    def _check_parameters(self) -> None:
        if isinstance(self.bins, str):
            one_of("bins, unless it gives numbers or edges,", self.bins, ("auto", "cv"))

    def _fit_rows(self, rows: Rows) -> None:
        if rows.n_features > _MOST_INPUTS:
            raise InputError(
                f"Histogram takes at most {_MOST_INPUTS} inputs, not {rows.n_features}."
            )
        edges = self._edges(rows)
        counts, row_counts = count_in_bins(rows, edges), rows.counts
        self.cv_results_: dict[str, Array] = {}
        if isinstance(self.bins, str) and self.bins == "cv":
            check_enough_rows(self, rows, 2)
            options, volume = coarsenings(counts), math.prod(np.ptp(axis) for axis in edges)
            n_rows = max(rows.inputs.n_effective, 2.0)
            risks = [
                histogram_risk(c / row_counts.weight, volume, n_rows) for c in options.values()
            ]
            self.cv_results_ = {"bins": np.array(list(options)), "score": np.array(risks)}
            size = list(options)[np.argmin(risks)]
            edges, counts = [axis[:: len(counts) // size] for axis in edges], options[size]
        self.edges_, self.counts_ = edges, counts
        self.density_ = counts / (row_counts.weight * bin_volumes(edges))

    def _edges(self, rows: Rows) -> list[Array]:
        n_inputs, ends = rows.n_features, self._ends(rows.n_features)
        automatic = isinstance(self.bins, str) and self.bins == "auto"
        axes = [] if automatic else self._given_axes(n_inputs)
        if automatic or (ends is None and any(isinstance(axis, int) for axis in axes)):
            extent, bounds = read_extent(rows)
            check_enough_rows(self, rows, 2)
            if ends is None:
                check_not_constant(rows.names, bounds[0] == bounds[1])
                ends = bounds
            axes = axes or usual_bin_counts(extent, ends[1] - ends[0], rows.counts.n_train)
        size = math.prod(axis if isinstance(axis, int) else len(axis) - 1 for axis in axes)
        if size > MOST_BINS:
            raise InputError(f"These bins number {size:,}, and the limit is {MOST_BINS:,}.")
        return [
            np.linspace(ends[0, j], ends[1, j], axis + 1) if isinstance(axis, int) else axis
            for j, axis in enumerate(axes)
        ]

    def _given_axes(self, n_inputs: int) -> list[Any]:
        """For each input, a number of bins or an array of edges."""
        bins: Any = finest_bin_count(n_inputs) if isinstance(self.bins, str) else self.bins
        if np.isscalar(bins) or bins is None:
            return [whole_number("bins", bins, 1)] * n_inputs
        per_input = len(bins) == n_inputs and all(
            isinstance(axis, Integral) or not np.isscalar(axis) for axis in bins
        )
        return [_checked_axis(axis) for axis in (bins if per_input else [bins] * n_inputs)]

    def _ends(self, n_inputs: int) -> Any:
        if self.range is None:
            return None
        ends = np.asarray(self.range, float)
        shaped = ends.shape in ((2,), (n_inputs, 2))
        if not (shaped and np.isfinite(ends).all() and (np.diff(ends) > 0).all()):
            raise InputError(
                f"range must be a finite (low, high), or one for each input; not {self.range!r}."
            )
        return np.broadcast_to(ends, (n_inputs, 2)).T

    def _log_density(self) -> Callable[[Array], Array]:
        return partial(log_density_in_bins, self.density_, self.edges_)


def _checked_axis(axis: Any) -> int | Array:
    if np.isscalar(axis):
        return whole_number("bins", axis, 1)
    edges = np.array(axis, float)
    if (
        edges.ndim != 1
        or len(edges) < 2
        or not (np.isfinite(edges).all() and np.diff(edges).min() > 0)
    ):
        raise InputError("The edges in bins must be two or more finite, increasing numbers.")
    return edges
