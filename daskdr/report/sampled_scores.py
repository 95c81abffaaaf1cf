"""The figures of merit that take a median, an interval or bins, and so come from a sample."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.distribution_scores import (
    cde_losses,
    distance_from_uniform,
    likelihood_losses,
    spanning_grid,
)
from daskdr.errors import InputError
from daskdr.passes.assessment import class_losses
from daskdr.report.observed import Observed

PREDICTION = "prediction"

# Makes the median absolute deviation of normal noise equal its standard deviation.
_NMAD = 1.4826
_OUTLIER_SCATTERS, _RELATIVE_OUTLIER = 3.0, 0.15
_CALIBRATION_BINS, _PIT_BINS, _PIT_END = 10, 20, 1e-4
_ROWS_PER_BIN, _MOST_EVEN_BINS, _MOST_EDGES = 100, 8, 1000
_MOST_DENSITIES = 50_000


@dataclass(frozen=True)
class SampledScores:
    """The scores of some rows, under the options of `evaluate`. `prediction` replaces the mean."""

    observed: Observed
    prediction: Array | None = None
    relative: bool = False
    threshold: float | None = None
    coverage: float = 0.9

    def summary(
        self,
        bins: Mapping[str, tuple[Array, Array | None]] | None = None,
        grid: Array | None = None,
    ) -> dict[str, Any]:
        """All the figures. `bins` are each column's values and edges; `grid` is the CDE loss's."""
        observed, scores = self.observed, dict[str, Any]()
        if observed.classes is not None:
            predicted, happened, weight = calibration_bins(observed)
            error = float(np.average(abs(predicted - happened), weights=weight))
            table = {"predicted": predicted, "observed": happened, "share": weight / weight.sum()}
            scores |= {"calibration_error": error, "calibration": table}
        else:
            scores |= self._robust(slice(None))
            scores |= {"outlier_threshold": self._threshold, "nominal_coverage": self.coverage}
            few = len(observed.y) <= _MOST_DENSITIES
            scores |= _of_densities(
                observed if few else observed.take(slice(_MOST_DENSITIES)), grid
            )
            bins = bins or {PREDICTION: (self.predicted, None)}
        gaps = np.asarray(np.isnan(observed.x).any(axis=1))
        return scores | {
            "with_gaps": self.of_rows(gaps) if gaps.any() else None,
            "bins": {name: self.in_bins(*each) for name, each in (bins or {}).items()},
            "rows_sampled": len(observed.y),
        }

    def in_bins(self, values: Array, edges: Array | None) -> list[dict[str, Any]]:
        """The scores from each edge up to the next, by default in equally filled bins.

        Rows beyond the edges, or with no value, get bins of their own. An open end is None.
        """
        known = values[~np.isnan(values)]
        if edges is None:
            count = int(np.clip(len(known) // _ROWS_PER_BIN, 2, _MOST_EVEN_BINS))
            edges = _even_edges(known, count)
        number = np.where(np.isnan(values), len(edges) + 1, np.digitize(values, edges))
        ends = [None, *edges.tolist(), None, None]
        return [
            {"low": ends[k], "high": ends[k + 1], "missing": k > len(edges)}
            | {"median": np.median(values[number == k])}
            | self.of_rows(number == k)
            for k in np.unique(number).tolist()
        ]

    def of_rows(self, rows: Array) -> dict[str, Any]:
        """The scores of the rows in a mask. Their standard errors take them as independent."""
        share = self.observed.weights[rows] / self.observed.weights[rows].sum()
        losses = np.array([loss[rows] for loss in self._losses], float)
        means, count = losses @ share, len(share)
        correction = count / (count - 1) if count > 1 else np.nan
        errors = np.sqrt((losses - means[:, None]) ** 2 @ share**2 * correction)
        robust = self._robust(rows) if self.observed.classes is None else {}
        return {"rows": count} | named_means(means, errors) | robust

    @property
    def predicted(self) -> Array:
        """The predictions that are scored."""
        return self.observed.prediction if self.prediction is None else self.prediction

    def _robust(self, rows: Array | slice) -> dict[str, Any]:
        observed, residual = self.observed, self._residual[rows]
        weight = None if observed.weight is None else observed.weight[rows]
        scores = {
            "nmad": _nmad(residual, weight),
            "outlier_share": np.average(abs(residual) > self._threshold, weights=weight),
            "coverage": np.average(self._covered[rows], weights=weight),
        }
        if observed.limit is not None:
            limit = observed.limit[rows]
            broken = limit * (self.predicted - observed.y)[rows] < 0
            share = np.average(limit != 0, weights=weight)
            scores["limit_share"] = share
            scores["limits_broken"] = np.average(broken, weights=weight) / (share or np.nan)
        return scores

    @cached_property
    def _residual(self) -> Array:
        return self.observed.residuals(self.predicted, relative=self.relative)

    @cached_property
    def _losses(self) -> list[Array]:
        if self.observed.classes is None:
            return [self._residual**2, self._residual]
        return class_losses(self.observed.y, self.predicted)

    @cached_property
    def _covered(self) -> Array:
        return self.observed.covered([self.coverage])[:, 0]

    @cached_property
    def _threshold(self) -> float:
        if self.threshold is not None or self.relative:
            return self.threshold or _RELATIVE_OUTLIER
        return _OUTLIER_SCATTERS * _nmad(self._residual, self.observed.weight)


def named_means(means: Array, errors: Array) -> dict[str, float]:
    """The means of the losses of a regression or of classes, each beside its standard error."""
    rmse = float(np.sqrt(max(means[0], 0)))
    scores = {"rmse": rmse, "rmse_se": errors[0] / (2 * rmse) if rmse else 0.0}
    names = ["bias"] if len(means) == 2 else ["accuracy", "log_loss"]
    for name, mean, error in zip(names, means[1:], errors[1:], strict=True):
        scores |= {name: float(mean), f"{name}_se": float(error)}
    return scores


def checked_edges(name: str, edges: Any) -> Array | None:
    """The edges of a column's bins as an array; None leaves them open."""
    if edges is None:
        return None
    found = np.atleast_1d(np.asarray(edges))
    usable = found.dtype.kind in "iuf" and found.ndim == 1 and 0 < len(found) <= _MOST_EDGES
    if not (usable and (np.diff(found := found.astype(float), prepend=np.nan)[1:] > 0).all()):
        raise InputError(
            f"The bins of {name!r} need from 1 to {_MOST_EDGES:,} increasing numbers as edges."
        )
    return np.asarray(found[np.isfinite(found)])


def calibration_bins(observed: Observed) -> tuple[Array, Array, Array]:
    """By bins of probability: its mean, how often the class was the true one, and the weight.

    Of two classes the second is judged; of more, each row's likeliest.
    """
    shares = observed.prediction
    judged = np.ones(len(shares), int) if shares.shape[1] == 2 else shares.argmax(axis=1)
    stated = shares[np.arange(len(shares)), judged]
    weight = observed.weights
    bins = np.minimum(stated * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    total, said, right = (np.bincount(bins, weight * v) for v in (1, stated, judged == observed.y))
    filled = total > 0
    return said[filled] / total[filled], right[filled] / total[filled], total[filled]


def pit_scores(observed: Observed) -> dict[str, Any]:
    """The shares of the PIT in equal bins, its distance from uniform, and the share at its ends."""
    pit, weight = observed.pit.clip(0, 1), observed.weight
    counts = np.histogram(pit, _PIT_BINS, (0, 1), weights=weight)[0]
    return {
        "pit_histogram": counts / counts.sum(),
        "pit_ks": distance_from_uniform(pit, weight),
        "pit_extreme_share": np.average(np.minimum(pit, 1 - pit) < _PIT_END, weights=weight),
    }


def _of_densities(observed: Observed, grid: Array | None) -> dict[str, Any]:
    grid = spanning_grid(observed.y) if grid is None else grid
    width, cde_loss = float(np.diff(grid).mean()), None
    likelihood = observed.of_distributions(
        lambda each, rows: likelihood_losses(each, rows.y, rows.limit, rows.y_error, width),
        len(grid),
    )
    if observed.is_exact:
        losses = observed.of_distributions(
            lambda each, rows: cde_losses(each, rows.y, grid), len(grid)
        )
        cde_loss = np.average(losses, weights=observed.weight)
    return pit_scores(observed) | {
        "cde_loss": cde_loss,
        "likelihood_loss": np.average(likelihood, weights=observed.weight),
        "density_grid": [grid[0], grid[-1], len(grid)],
    }


def _even_edges(values: Array, count: int) -> Array:
    """Inner edges of about equally filled bins, with no more digits than tell them apart."""
    if len(distinct := np.unique(values)) <= count:
        return distinct[1:]
    edges = np.unique(np.quantile(values, np.arange(1, count) / count))
    step = np.diff(edges).min() if len(edges) > 1 else np.ptp(values) / 10
    return np.unique(edges.round(1 - int(np.floor(np.log10(step)))))


def _nmad(residual: Array, weight: Array | None) -> float:
    return _NMAD * _median(abs(residual - _median(residual, weight)), weight)


def _median(values: Array, weight: Array | None) -> float:
    if weight is None:
        return float(np.median(values))
    return float(np.quantile(values, 0.5, weights=weight, method="inverted_cdf"))
