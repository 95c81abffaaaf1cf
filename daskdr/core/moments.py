"""Weights, means and centred cross-products that merge exactly."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.storable import storable
from daskdr.errors import InputError


@storable
@dataclass(frozen=True)
class Moments:
    """The moments of one set of rows, or of several sets along leading axes.

    Means are kept as offsets from `origin`, so a column near 1e9 loses no digits.
    """

    origin: Array
    """(p,) a point among the rows."""
    weight: Array
    """(...) the total weight of each set."""
    offset: Array
    """(..., p) each set's mean, less the origin."""
    cross: Array | None = None
    """(..., p, p) cross-products about each set's mean, if they were kept."""

    @property
    def mean(self) -> Array:
        """The mean of each set."""
        return np.asarray(self.origin + self.offset)

    @property
    def covariance(self) -> Array:
        """The covariance of each set, with its weight as divisor."""
        assert self.cross is not None
        return ratio(self.cross, self.weight[..., None, None])

    def offsets_from(self, other: Moments) -> Array:
        """Our means less those of `other`."""
        return np.asarray((self.origin - other.origin) + (self.offset - other.offset))

    def __getitem__(self, sets: Any) -> Moments:
        cross = None if self.cross is None else self.cross[sets]
        return Moments(self.origin, np.asarray(self.weight[sets]), self.offset[sets], cross)

    def reshape(self, *shape: int) -> Moments:
        """The same sets, arranged along other leading axes."""
        p = len(self.origin)
        cross = None if self.cross is None else self.cross.reshape(*shape, p, p)
        return Moments(
            self.origin, self.weight.reshape(shape), self.offset.reshape(*shape, p), cross
        )

    def columns(self, columns: Array) -> Moments:
        """The moments of some of the columns."""
        cross = None if self.cross is None else self.cross[..., columns[:, None], columns]
        return Moments(self.origin[columns], self.weight, self.offset[..., columns], cross)

    def pool(self, times: Array | None = None) -> Moments:
        """Join the sets along the first axis, counting each `times` over (default once)."""
        times = np.ones(len(self.weight)) if times is None else times
        weights = self.weight * times.reshape(-1, *[1] * (self.weight.ndim - 1))
        weight = np.asarray(weights.sum(axis=0))
        offset = ratio((weights[..., None] * self.offset).sum(axis=0), weight[..., None])
        if self.cross is None:
            return Moments(self.origin, weight, offset)
        apart = np.moveaxis((self.offset - offset) * np.sqrt(weights)[..., None], 0, -1)
        cross = np.tensordot(times, self.cross, 1)
        cross += apart @ apart.swapaxes(-1, -2)
        return Moments(self.origin, weight, offset, cross)

    def regroup(self, labels: Array) -> Moments:
        """Join the sets along the first axis that share a label, in order of label."""
        parts = [self[labels == label].pool() for label in np.unique(labels)]
        return Moments(
            self.origin,
            np.array([part.weight for part in parts]),
            np.array([part.offset for part in parts]),
            None if self.cross is None else np.array([part.cross for part in parts]),
        )


def merge_moments(parts: Sequence[Moments]) -> Moments:
    """The moments of all the rows behind `parts`, set by set."""
    return reduce(_merge_pair, [part for part in parts if part.weight.any()] or parts[:1])


def require_squarable(squares: Array, names: Sequence[str]) -> None:
    """Refuse the first column whose square, or variance, is beyond float64."""
    if not (is_finite := np.isfinite(squares)).all():
        name = names[int(is_finite.argmin())]
        raise InputError(
            f"{name!r} is too large to square in float64: rescale it, or take its log10."
        )


def ratio(total: Array, weight: Array) -> Array:
    """`total` over `weight`, and zero where the set is empty."""
    return np.asarray(total / np.where(weight > 0, weight, np.inf))


def _merge_pair(first: Moments, second: Moments) -> Moments:
    weight = np.asarray(first.weight + second.weight)
    share = ratio(second.weight, weight)[..., None]
    apart = second.offsets_from(first)
    offset = first.offset + share * apart
    if first.cross is None or second.cross is None:
        return Moments(first.origin, weight, offset)
    scaled = apart * np.sqrt(first.weight[..., None] * share)
    cross = scaled[..., :, None] * scaled[..., None, :]
    cross += first.cross
    cross += second.cross
    return Moments(first.origin, weight, offset, cross)
