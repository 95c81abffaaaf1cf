"""What is fitted, what fits it, and how a fit is scored."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.losses import CensoredLoss, LogisticLoss, Loss, SquaredLoss
from daskdr.core.search.curves import CurveSum

_NOISE_STEPS = 8


def picks_columns(basis: Array) -> bool:
    """Whether ``x @ basis`` are columns of x, rather than combinations of them."""
    return bool(np.count_nonzero(basis) == basis.shape[1])


@dataclass(frozen=True)
class Problem:
    """Standardised predictors, targets (rows x outputs), weights and the loss to lower.

    The weights add up to the effective number of rows. `owners` numbers the predictor behind each
    column, if some share one: those are kept or dropped together. `always` marks columns that stay.
    It `trusts_outliers` if the predictors are known to explain its outlying targets.
    """

    x: Array
    targets: Array
    weights: Array
    loss: Loss
    owners: Array | None = None
    always: Array | None = None
    trusts_outliers: bool = False

    @property
    def predictors(self) -> Array:
        """The predictor behind each column."""
        return np.arange(self.x.shape[1]) if self.owners is None else self.owners

    @property
    def held(self) -> Array:
        """Which columns must stay."""
        return np.zeros(self.x.shape[1], bool) if self.always is None else self.always

    @property
    def classifies(self) -> bool:
        """Whether the targets are indicators of classes."""
        return isinstance(self.loss, LogisticLoss)

    def take(self, rows: Array | slice) -> Problem:
        """The same problem on some of its rows."""
        x, targets, weights = (
            np.ascontiguousarray(part[rows]) for part in (self.x, self.targets, self.weights)
        )
        loss = self.loss
        if isinstance(loss, CensoredLoss):
            loss = CensoredLoss(loss.limit[rows])
        return replace(self, x=x, targets=targets, weights=weights, loss=loss)

    def using(self, basis: Array) -> Problem:
        """The same problem with the predictors ``x @ basis``."""
        if not picks_columns(basis):
            return replace(self, x=self.x @ basis, owners=None, always=None)
        columns = np.abs(basis).argmax(axis=0)
        x = self.x.take(columns, axis=1) * basis.sum(axis=0)
        return replace(self, x=x, owners=self.predictors[columns], always=self.held[columns])

    def robust(self) -> Problem:
        """Discount outliers: much where a few of them could turn an index, little otherwise."""
        if self.trusts_outliers or not isinstance(self.loss, SquaredLoss):
            return self
        return replace(self, loss=SquaredLoss(max(1.4, 1.4 * (len(self.x) / 1000) ** 0.3)))

    def working(self, scores: Array, output: int, fit: IndexFit) -> tuple[Array, Array]:
        """The root weights and the residuals of one output's least-squares step."""
        targets = self.targets[:, output]
        return self.loss.working(targets, scores[:, output], fit.noise, self.weights)

    def deviance(self, scores: Array, fit: IndexFit) -> float:
        """Minus twice the log likelihood of a fit that gives these scores."""
        return float(
            (self.weights @ self._by_output.deviances(self.targets, scores, fit.noise)).sum()
        )

    def residuals(self, means: Array, noise: float) -> tuple[Array, Array]:
        """The real targets less these means, and the squares; for a limit, their expectations."""
        if not isinstance(loss := self._by_output, CensoredLoss):
            return self.targets - means, (self.targets - means) ** 2
        residuals, variances = loss.real_residuals(self.targets, means, noise)
        return residuals, residuals**2 + variances

    def noise(self, means: Array, guess: float = 1.0) -> float:
        """The likeliest variance of numeric targets about these means."""
        if not isinstance(self.loss, CensoredLoss):
            return float(np.average(self.residuals(means, guess)[1][:, 0], weights=self.weights))
        measured = self.loss.limit == 0
        for _ in range(_NOISE_STEPS):
            # This solves the likelihood equation, in far fewer steps than EM would take.
            residuals = self.residuals(means, guess)[0][:, 0]
            total = self.weights @ (residuals * (self.targets - means)[:, 0])
            ratio = total / (guess * max(self.weights @ measured, 1e-300))
            guess = max(guess * float(np.clip(ratio, 0.05, 20)) ** 0.7, 1e-12)
        return guess

    def losses(self, means: Array) -> Array:
        """Each row's squared error; for classes, half the Brier score.

        With limits, they are deviances, scaled so that their mean follows the likelihood as a mean
        squared error would.
        """
        if isinstance(self.loss, CensoredLoss):
            noise, measured = self.noise(means), self.loss.limit == 0
            deviances = self.loss.deviances(self.targets[:, 0], means[:, 0], noise)
            total = max(float(self.weights @ deviances), 1e-300)
            excess = min(total / max(float(self.weights @ measured), 1e-300) - 1, 50)
            return np.asarray(deviances * noise * np.exp(excess) * self.weights.sum() / total)
        squares = (self.targets - means) ** 2
        return np.asarray(squares[:, 0] if squares.shape[1] == 1 else squares.sum(axis=1) / 2)

    @property
    def _by_output(self) -> Loss:
        """The loss, for arrays that have a column for each output."""
        loss = self.loss
        return CensoredLoss(loss.limit[:, None]) if isinstance(loss, CensoredLoss) else loss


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
        if isinstance(problem.loss, CensoredLoss):
            # Real values may lie any distance beyond the recorded ones, on the side of a limit.
            is_open = np.isin([-1, 1], problem.loss.limit)
            link = replace(link, limits=np.where(is_open, [-np.inf, np.inf], link.limits))
        n_columns = problem.x.shape[1]
        return IndexFit(np.zeros((n_columns, 0)), link, np.ones(n_columns))

    @property
    def n_indices(self) -> int:
        """How many indices there are."""
        return int(self.directions.shape[1])

    def penalty(self) -> float:
        """Minus twice the log prior."""
        link = self.link
        curves = np.vdot([link.sizes(each) for each in link.coefficients], link.stiffness)
        directions = self.column_precision @ (self.directions**2).sum(axis=1)
        return float(curves + directions + (link.axes[:, self.n_indices :] ** 2).sum())

    def with_columns(self, count: int) -> IndexFit:
        """The same fit with further columns, whose coefficients are zero so far."""
        directions = np.pad(self.directions, ((0, count), (0, 0)))
        precision = np.pad(self.column_precision, (0, count), constant_values=1)
        return replace(self, directions=directions, column_precision=precision)

    def scores(self, x: Array) -> Array:
        """The link's sum for each row and output."""
        return self.link.scores(x @ self.directions)

    def predict(self, x: Array) -> Array:
        """The expected targets."""
        return self.link.predict(x @ self.directions)
