"""Monotone treatments of single columns, each with a closed form."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from daskdr.core.arrays import Array

TREATMENTS = ("raw", "clipped", "monotone")

_LEVELS = np.linspace(0.005, 0.995, 41)
_CENTRES_TRIED = (0, 2, 5, 10, 15, 20, 25, 30, 35, 38, 40)
_WIDTHS_TRIED = (3.0, 1.0, 0.3, 0.1, 0.03, 0.01)


@dataclass(frozen=True)
class Transforms:
    """A `Treatment` of one term per column.

    It may clip to (`low`, `high`), or take ``arcsinh((x - centre) / width)``. Infinite limits and
    a zero width leave a column as it is.
    """

    low: Array
    high: Array
    centres: Array
    widths: Array

    @property
    def changed(self) -> Array:
        """Which columns are not left as they are."""
        return np.asarray(np.isfinite(self.low) | (self.widths > 0))

    @property
    def predictors(self) -> Array:
        """Each term has a column of its own."""
        return np.arange(len(self.widths))

    def take(self, columns: Array | slice) -> Transforms:
        """The treatment of some of the columns."""
        parts = (self.low, self.high, self.centres, self.widths)
        return Transforms(*(part[columns] for part in parts))

    def apply(self, x: Array) -> Array:
        """The treated columns."""
        if not self.changed.any():
            return x
        treated, bent = np.clip(x, self.low, self.high), np.flatnonzero(self.widths)
        treated[:, bent] = np.arcsinh((treated[:, bent] - self.centres[bent]) / self.widths[bent])
        return treated

    def expressions(self, names: Sequence[str]) -> list[str]:
        """The treated columns as text."""
        return [self._expression(column, name) for column, name in enumerate(names)]

    def _expression(self, column: int, name: str) -> str:
        if width := float(self.widths[column]):
            centre = float(self.centres[column])
            shifted = f"({name} {'+' if centre < 0 else '-'} {abs(centre)!r})" if centre else name
            return f"arcsinh({shifted} / {width!r})"
        if np.isfinite(self.low[column]):
            return f"clip({name}, {float(self.low[column])!r}, {float(self.high[column])!r})"
        return name


def fit_treatment(x: Array, method: str) -> Transforms:
    """Treat the columns of `x` that need it, by one of `TREATMENTS`."""
    n_columns = x.shape[1]
    endless, zeros = np.full(n_columns, np.inf), np.zeros(n_columns)
    if method == "raw":
        return Transforms(-endless, endless, zeros, zeros)
    ordered = np.sort(x.T, axis=1).T
    quantiles = ordered[np.round(_LEVELS * (len(x) - 1)).astype(int)]
    if method == "monotone":
        return Transforms(-endless, endless, *_straightening(quantiles))
    low, high = quantiles[0], quantiles[-1]
    # A normal column never has a value this far out, and is left alone.
    wild = (np.maximum(low - ordered[0], ordered[-1] - high) > 0.6 * (high - low)) & (high > low)
    low, high = (_rounded(limit, high - low) for limit in (low, high))
    return Transforms(np.where(wild, low, -endless), np.where(wild, high, endless), zeros, zeros)


def _straightening(quantiles: Array) -> tuple[Array, Array]:
    """The centre and width that make each column nearest to normal; zeros if that gains little."""
    spreads = quantiles[30] - quantiles[10]
    # Columns of a few values, such as flags, have no shape to straighten.
    varied = ((np.diff(quantiles, axis=0) > 0).sum(axis=0) >= 10) & (spreads > 0)
    spreads = np.where(varied, spreads, 1.0)
    misfit = _distance_from_normal(quantiles)
    best = np.where(varied & (misfit > 0.02), 0.6 * misfit, 0.0)
    centres, widths = np.zeros_like(spreads), np.zeros_like(spreads)
    for width in (share * spreads for share in _WIDTHS_TRIED):
        # Zero comes first: it makes the logarithm of a flux, so that colours stay linear.
        for centre in (np.zeros_like(spreads), *quantiles[list(_CENTRES_TRIED)]):
            misfit = _distance_from_normal(np.arcsinh((quantiles - centre) / width))
            better = misfit < best
            best = np.where(better, 0.9 * misfit, best)
            centres, widths = np.where(better, centre, centres), np.where(better, width, widths)
    return _rounded(centres, widths), _rounded(widths, widths)


def _distance_from_normal(quantiles: Array) -> Array:
    normal, centred = ndtri(_LEVELS), quantiles - quantiles.mean(axis=0)
    lengths = np.linalg.norm(normal) * np.linalg.norm(centred, axis=0)
    return np.asarray(1 - normal @ centred / np.maximum(lengths, 1e-300))


def _rounded(values: Array, scales: Array) -> Array:
    """Values to three digits of their scales, so that a formula stays short and exact."""
    digits = 2 - np.floor(np.log10(np.where(scales > 0, scales, 1.0))).astype(int)
    return np.array([round(float(v), int(d)) + 0.0 for v, d in zip(values, digits, strict=True)])
