"""A local polynomial as a link, with the further results that only it can give."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.link import Distribution, QuantileDistribution, TypicalRows
from daskdr.core.smoothing.curve import Curve
from daskdr.core.smoothing.metrics import apply_map


@dataclass(frozen=True, eq=False)
class KernelLink:
    """A `Link` that is a curve over the inputs, after a metric's map if there is one."""

    curve: Curve
    metric_map: Array | None
    classifies: bool

    def mean(self, x: Array) -> Array:
        """The conditional mean, or the probability of each class as rows × classes."""
        means = self.curve.predict(self._mapped(x))
        if not self.classifies:
            return np.asarray(means[0])
        shares = np.concatenate([1 - means, means]) if len(means) == 1 else means
        if self.curve.window.guard:
            shares = np.maximum(shares, 0.5 / (self.curve.training.n_rows + 1))
        return np.ascontiguousarray((shares / shares.sum(axis=0)).T)

    def distribution(self, x: Array) -> Distribution:
        """The spread of y among the neighbours of each row."""
        curve, x = self.curve, self._mapped(x)
        return QuantileDistribution(partial(curve.quantiles, x), partial(curve.noise.deviation, x))

    def typical_rows(self) -> TypicalRows:
        """The sampled training rows."""
        training = self.curve.training
        rows = training.rows
        y = rows.y[0] + training.offset if len(rows.y) == 1 else rows.y.argmax(axis=0)
        return TypicalRows(rows.x.T, y, rows.weight)

    def standard_error(self, x: Array) -> Array:
        """The standard error of the mean."""
        return self.curve.standard_error(self._mapped(x))

    def derivative(self, x: Array, order: int) -> Array:
        """The derivative along each input, as rows × inputs."""
        terms = self.curve.window.terms
        wanted = [number for number, term in enumerate(terms) if len(term) == order]
        found = self.curve.smoother.derivatives(self._mapped(x))[wanted, 0]
        matrix = np.eye(x.shape[1]) if self.metric_map is None else self.metric_map
        # The chain rule, in which a mixed term stands for both its orders.
        factors = [matrix[:, list(terms[t])].prod(axis=1) * len(set(terms[t])) for t in wanted]
        return np.asarray(found.T @ np.array(factors))

    def outside(self, x: Array) -> Array:
        """Whether each row is far from the training rows."""
        return self.curve.support.is_far(self._mapped(x))

    def distance(self, x: Array) -> Array:
        """Each row's distance from the training rows, in units such that `outside` is above 1."""
        return self.curve.support.distance(self._mapped(x))

    def diagnose(self, x: Array) -> Array:
        """The window's total kernel weight, the degree used, and `distance`."""
        fit = self.curve.smoother.fit(self._mapped(x))
        return np.column_stack([fit.mass, fit.degree, self.distance(x)])

    def _mapped(self, x: Array) -> Array:
        return apply_map(self.metric_map, x)
