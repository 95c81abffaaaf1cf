"""Where the training rows lie among the indices, in summary."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.link import TypicalRows

_MOST_CLUSTERS, _ROWS_PER_CLUSTER, _CLUSTERED_ROWS = 64, 40, 4000
# A cluster reaches this far beyond all but a few of its rows, and no less than this far.
_LEVEL, _MARGIN, _LEAST_REACH = 0.998, 1.15, 0.3


@dataclass(frozen=True, eq=False)
class Footprint:
    """Balls that cover the training rows.

    Attributes
    ----------
    centres : (clusters, indices)
    reaches : (clusters,)
    weights, targets : (clusters,)
        Each cluster's share of the rows, and their mean target or commonest class.
    slopes : (clusters,)
        How steep the link is there, in standardised targets to a unit of the indices.
    bounds : (2, indices)
        The least and the greatest value of each index.
    """

    centres: Array
    reaches: Array
    weights: Array
    targets: Array
    slopes: Array
    bounds: Array

    @staticmethod
    def of(rows: TypicalRows, slopes: Array, classifies: bool) -> Footprint:
        """The footprint of rows in random order, given the link's slope at the leading ones."""
        from scipy.cluster.vq import vq

        indices, y, weights = rows
        head = indices[:_CLUSTERED_ROWS]
        centres = _spread_out(head, min(len(indices) // _ROWS_PER_CLUSTER + 1, _MOST_CLUSTERS))
        nearest, distances = vq(indices, centres)
        listed = []
        for number in np.unique(nearest):
            own = np.flatnonzero(nearest == number)
            reach = max(_MARGIN * np.quantile(distances[own], _LEVEL), _LEAST_REACH)
            typical = np.average(y[own], weights=weights[own])
            if classifies:
                typical = np.bincount(y[own].astype(np.intp), weights[own]).argmax()
            steepest = slopes[own[own < len(slopes)]].max(initial=slopes.mean())
            share = weights[own].sum() / weights.sum()
            listed.append((centres[number], reach, share, typical, steepest))
        centres, reaches, shares, targets, slopes = map(np.array, zip(*listed, strict=True))
        bounds = np.array([indices.min(axis=0), indices.max(axis=0)])
        return Footprint(centres, reaches, shares, targets.astype(float), slopes, bounds)

    def typical_rows(self) -> TypicalRows:
        """The centres, and weightless points at the ends of the first two indices."""
        moves = np.eye(self.centres.shape[1])[:2]
        moves = np.vstack([moves, -moves])
        outermost = (moves @ self.centres.T + self.reaches).argmax(axis=1)
        ends = self.centres[outermost] + moves * self.reaches[outermost, None]
        targets = np.append(self.targets, self.targets[outermost])
        return TypicalRows(
            np.vstack([self.centres, ends]), targets, np.pad(self.weights, (0, len(ends)))
        )

    def beyond(self, indices: Array) -> tuple[Array, Array]:
        """How far each row lies outside every ball, and the slope at the nearest."""
        from scipy.spatial.distance import cdist

        excess = cdist(indices, self.centres) - self.reaches
        nearest = excess.argmin(axis=1)
        return np.maximum(excess[np.arange(len(excess)), nearest], 0), self.slopes[nearest]


def _spread_out(indices: Array, count: int) -> Array:
    """The centres of k-means, leaving out any that would give away a row or two."""
    from scipy.cluster.vq import kmeans, vq

    if count == 1:
        return np.asarray(indices.mean(axis=0, keepdims=True))
    centres: Array = kmeans(indices, indices[:count], thresh=1e-4)[0]
    sizes = np.bincount(vq(indices, centres)[0], minlength=len(centres))
    return np.asarray(centres[sizes >= min(3, sizes.max())])
