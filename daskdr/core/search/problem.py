"""What is fitted, what fits it, and how a fit is scored."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.losses import LogisticLoss, Loss, SquaredLoss
from daskdr.core.search.curves import CurveSum


@dataclass(frozen=True)
class Problem:
    """Standardised predictors, targets (rows x outputs), weights and the loss to lower.

    The weights add up to the effective number of rows.
    """

    x: Array
    targets: Array
    weights: Array
    loss: Loss

    @property
    def classifies(self) -> bool:
        """Whether the targets are indicators of classes."""
        return isinstance(self.loss, LogisticLoss)

    def take(self, rows: Array | slice) -> Problem:
        """The same problem on some of its rows."""
        x, targets, weights = (
            np.ascontiguousarray(part[rows]) for part in (self.x, self.targets, self.weights)
        )
        return replace(self, x=x, targets=targets, weights=weights)

    def using(self, basis: Array) -> Problem:
        """The same problem with the predictors ``x @ basis``."""
        return replace(self, x=self.x @ basis)

    def robust(self) -> Problem:
        """Discount outliers: much where a few of them could turn an index, little otherwise."""
        if not isinstance(self.loss, SquaredLoss):
            return self
        return replace(self, loss=SquaredLoss(max(1.4, 1.4 * (len(self.x) / 1000) ** 0.3)))

    def working(self, scores: Array, output: int, fit: IndexFit) -> tuple[Array, Array]:
        """The root weights and the residuals of one output's least-squares step."""
        targets = self.targets[:, output]
        return self.loss.working(targets, scores[:, output], fit.noise, self.weights)

    def deviance(self, scores: Array, fit: IndexFit) -> float:
        """Minus twice the log posterior of a fit that gives these scores."""
        losses = self.loss.deviances(self.targets, scores, fit.noise)
        link = fit.link
        curves = np.vdot([link.sizes(each) for each in link.coefficients], link.stiffness)
        directions = fit.column_precision @ (fit.directions**2).sum(axis=1)
        oblique = (link.axes[:, fit.n_indices :] ** 2).sum()
        return float((self.weights @ losses).sum() + curves + directions + oblique)

    def losses(self, means: Array) -> Array:
        """Each row's squared error; for classes, half the Brier score."""
        squares = (self.targets - means) ** 2
        return np.asarray(squares[:, 0] if squares.shape[1] == 1 else squares.sum(axis=1) / 2)


@dataclass(frozen=True)
class IndexFit:
    """The indices ``x @ directions`` and their link.

    The link's first curves lie along the indices themselves; any others are oblique.
    `column_precision` is the prior on each row of `directions`, and `noise` the variance of
    the residuals.
    """

    directions: Array
    link: CurveSum
    column_precision: Array
    noise: float = 1.0

    @staticmethod
    def empty(problem: Problem, n_knots: int) -> IndexFit:
        """No index yet: the prediction is the mean."""
        link = CurveSum.constant(problem.targets, problem.weights, n_knots, problem.classifies)
        n_columns = problem.x.shape[1]
        return IndexFit(np.zeros((n_columns, 0)), link, np.ones(n_columns))

    @property
    def n_indices(self) -> int:
        """How many indices there are."""
        return int(self.directions.shape[1])

    def scores(self, x: Array) -> Array:
        """The link's sum for each row and output."""
        return self.link.scores(x @ self.directions)

    def predict(self, x: Array) -> Array:
        """The expected targets."""
        return self.link.predict(x @ self.directions)
