"""From a model's predictors to its terms, and from those to its indices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from daskdr.core.arrays import Array, for_kernel
from daskdr.core.jit import summing_kernel

# Imputing needs the covariance of the terms, which would dwarf a wider model.
MAX_IMPUTED_COLUMNS = 2000


class Treatment(Protocol):
    """Turns each predictor into a group of terms, which a model keeps or drops together."""

    @property
    def predictors(self) -> Array:
        """(terms,): the position of the predictor behind each term."""

    def apply(self, x: Array) -> Array:
        """(n, terms), from the predictors (n, predictors)."""

    def expressions(self, names: Sequence[str]) -> list[str]:
        """Each term as text that `derive` accepts, given the predictors' names."""


@dataclass(frozen=True)
class Directions:
    """The indices ``(terms - mean) @ components.T``, and the terms' covariance if it was kept."""

    mean: Array
    components: Array
    covariance: Array | None = None

    def project(self, terms: Array) -> Array:
        """The indices. With a covariance, a NaN stands for its mean given the rest of its row."""
        indices = project(self.mean, self.components, terms)
        if self.covariance is not None and (holed := np.isnan(indices[:, 0])).any():
            filled = _conditional_means(terms[holed] - self.mean, self.covariance)
            indices[holed] = filled @ self.components.T
        return indices

    def doubts(self, terms: Array) -> Array:
        """(n, K, K): for each row, independent moves of its indices that its NaNs leave open."""
        assert self.covariance is not None
        count = len(self.components)
        moves = np.zeros((len(terms), count, count))
        precision, spread = _scaled_precision(self.covariance)
        for pattern, rows in _by_pattern(np.isnan(terms)):
            own = (self.components * spread)[:, pattern]
            values, axes = np.linalg.eigh(
                own @ np.linalg.solve(precision[pattern][:, pattern], own.T)
            )
            moves[rows] = (axes * np.sqrt(np.maximum(values, 0))).T
        return moves

    @property
    def spreads(self) -> Array:
        """The standard deviation of each term; NaN without the covariance."""
        if self.covariance is None:
            return np.full(len(self.mean), np.nan)
        return np.asarray(np.sqrt(np.maximum(np.diag(self.covariance), 0)))


def indices_of(treatment: Treatment | None, directions: Directions | None, x: Array) -> Array:
    """The indices of the predictors `x`, in float64. A stage that is None changes nothing."""
    if treatment is not None:
        x = treatment.apply(x.astype(float, copy=False))
    return x.astype(float, copy=False) if directions is None else directions.project(x)


def index_names(count: int) -> list[str]:
    """What the indices are called in every output."""
    return [f"index_{k + 1}" for k in range(count)]


def project(mean: Array, components: Array, x: Array) -> Array:
    """``(x - mean) @ components.T`` in float64, with no float64 copy of `x`."""
    indices = np.zeros((len(components), len(x)))
    mean, components = np.array(mean, float), np.array(components, float, order="C")
    by_row = x.shape[1] >= 16 and not x.flags.f_contiguous
    (_project_rows if by_row else _project_columns)(for_kernel(x), mean, components, indices)
    return indices.T


def _conditional_means(centred: Array, covariance: Array) -> Array:
    """Centred rows with each NaN replaced by its linear regression on the row's other values."""
    precision, spread = _scaled_precision(covariance)
    gaps = np.isnan(centred)
    scaled = np.where(gaps, 0.0, centred / spread)
    for pattern, rows in _by_pattern(gaps):
        pull = precision[pattern] @ scaled[rows].T
        scaled[np.ix_(rows, pattern)] = -np.linalg.solve(precision[pattern][:, pattern], pull).T
    return np.asarray(scaled * spread)


def _scaled_precision(covariance: Array) -> tuple[Array, Array]:
    """The inverse of the correlations, and the standard deviations."""
    spread = np.sqrt(np.diag(covariance))
    spread = np.where(spread > 0, spread, 1.0)
    # The ridge lets redundant columns predict one another.
    return np.linalg.inv(covariance / np.outer(spread, spread) + 1e-9 * np.eye(len(spread))), spread


def _by_pattern(gaps: Array) -> Iterator[tuple[Array, Array]]:
    """Each pattern of gaps, with the rows that have it."""
    patterns, which, counts = np.unique(gaps, axis=0, return_inverse=True, return_counts=True)
    return zip(patterns, np.split(np.argsort(which.ravel()), np.cumsum(counts)[:-1]), strict=True)


@summing_kernel
def _project_rows(x: Array, mean: Array, components: Array, indices: Array) -> None:
    for i in range(len(x)):
        for k in range(len(components)):
            total = 0.0
            for j in range(len(mean)):
                total += (x[i, j] - mean[j]) * components[k, j]
            indices[k, i] = total


@summing_kernel
def _project_columns(x: Array, mean: Array, components: Array, indices: Array) -> None:
    for first in range(0, len(x), 2048):
        for k in range(len(components)):
            out = indices[k, first : first + 2048]
            for j in range(len(mean)):
                centre, coefficient = mean[j], components[k, j]
                for i in range(len(out)):
                    out[i] += (x[np.uint64(first + i), j] - centre) * coefficient
