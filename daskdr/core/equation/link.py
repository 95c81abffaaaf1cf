"""A fitted equation as the link of a model."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from daskdr.core.arrays import Array
from daskdr.core.equation.features import FeatureTable
from daskdr.core.equation.forms import Evaluation, Form
from daskdr.core.link import Distribution, NormalDistribution, TypicalRows

_CHUNK_ROWS = 16_384


@dataclass(frozen=True)
class LogNormalDistribution:
    """In each row, the distribution of a target whose logarithm to base 10 is normal."""

    logarithm: NormalDistribution

    def quantiles(self, levels: Array) -> Array:
        """(n, levels)"""
        return np.asarray(10 ** self.logarithm.quantiles(levels))

    def deviation(self) -> Array:
        """(n,)"""
        variances = (self.logarithm.deviations * math.log(10)) ** 2
        medians = 10**self.logarithm.means
        return np.asarray(medians * np.sqrt(np.exp(variances) * np.expm1(variances)))

    def cdf(self, y: Array) -> Array:
        """(n, m)"""
        with np.errstate(divide="ignore"):
            return self.logarithm.cdf(np.log10(np.maximum(y, 0)))

    def mode(self) -> Array:
        """(n,)"""
        normal = self.logarithm
        return np.asarray(10 ** (normal.means - math.log(10) * normal.deviations**2))

    def widened(self, variances: Array) -> LogNormalDistribution:
        """With these variances of the target added."""
        in_dex = np.log1p(variances / 100**self.logarithm.means) / math.log(10) ** 2
        return LogNormalDistribution(self.logarithm.widened(in_dex))


@dataclass(frozen=True, eq=False)
class EquationLink:
    """A form whose value is the target, its logarithm, or the log odds of the second class.

    `gives` is "value", "logarithm" or "log odds". `covariance` is that of `form.constants`. `low`
    and `high` bound each input over the training rows, of which `x` and `y` are a few.
    """

    form: Form
    gives: str
    covariance: Array
    scatter: float
    low: Array
    high: Array
    x: Array
    y: Array

    def mean(self, indices: Array) -> Array:
        """The equation's value, which for a logarithm is the median. NaN where it is undefined."""
        starts = range(0, max(len(indices), 1), _CHUNK_ROWS)
        scores = np.concatenate([self.form.scores(indices[i : i + _CHUNK_ROWS]) for i in starts])
        scores = _finite(scores)
        if self.gives == "log odds":
            return np.column_stack([expit(-scores), expit(scores)])
        with np.errstate(over="ignore"):
            return _finite(10**scores) if self.gives == "logarithm" else scores

    def distribution(self, indices: Array) -> Distribution:
        """The intrinsic scatter, and the uncertainty of the constants."""
        with np.errstate(all="ignore"):
            evaluation = Evaluation(self.form, FeatureTable(indices))
            scores = _finite(evaluation.scores(self.form.constants))
            jacobian = evaluation.jacobian()
            of_constants = np.maximum((self.covariance @ jacobian * jacobian).sum(axis=0), 0)
            deviations = np.sqrt(self.scatter**2 + of_constants + 0 * scores)
        normal = NormalDistribution(scores, deviations)
        return LogNormalDistribution(normal) if self.gives == "logarithm" else normal

    def outside(self, indices: Array) -> Array:
        """Whether any input is beyond its range in the training rows."""
        return np.asarray(((indices < self.low) | (indices > self.high)).any(axis=1))

    def typical_rows(self) -> TypicalRows:
        """A few of the training rows."""
        return TypicalRows(self.x, self.y, np.ones(len(self.y)))


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, np.nan)
