"""A local linear smoother whose window is shaped by a fitted link."""

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.moments import ratio
from daskdr.core.search.curves import CurveSum, centre_and_spread
from daskdr.core.smoothing.kernels import Window
from daskdr.core.smoothing.points import Points
from daskdr.core.smoothing.smoother import Smoother

_FEWEST_NEIGHBORS = 10.0
_SHAPING_ROWS = 4096


def window_shape(link: CurveSum, indices: Array) -> Array:
    """A window's relative width along each index: narrowest where the link is steepest."""
    indices = np.ascontiguousarray(indices[:_SHAPING_ROWS])
    spreads, means = centre_and_spread(indices)[1], link.means(link.scores(indices))
    weights = means * (1 - means) if link.logistic else np.ones_like(means)
    squares = [weights[:, k] @ (link.gradients(indices, k) * spreads) ** 2 for k in link.outputs]
    steepness = np.sum(squares, axis=0)
    shares = ratio(steepness, np.max(steepness))
    return np.asarray(spreads * np.maximum(shares, 1e-4) ** -0.25)


class Neighbors:
    """Local linear fits to `targets`, each over about `count` of the nearest rows."""

    def __init__(
        self, shape: Array, indices: Array, targets: Array, weights: Array, count: float
    ) -> None:
        window = Window(shape, neighbors=max(count, _FEWEST_NEIGHBORS))
        points = Points.of_rows(indices, targets, weights / weights.mean())
        self._smoother, self._limits = Smoother(points, window), (targets.min(), targets.max())

    def predict(self, indices: Array, omit: Array | None = None) -> Array:
        """The expected targets, each without the row that `omit` names for it."""
        means: Array = np.clip(self._smoother.fit(indices, omit).value.T, *self._limits)
        return means if means.shape[1] == 1 else ratio(means, means.sum(axis=1, keepdims=True))
