"""A fitted equation as the link of a model."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtr, ndtri

from daskdr.core.arrays import Array
from daskdr.core.equation.features import FeatureTable
from daskdr.core.equation.forms import Evaluation, Form
from daskdr.core.link import TypicalRows

_CHUNK_ROWS = 16_384


@dataclass(frozen=True)
class NormalDistribution:
    """A normal distribution in each row: of the target or, `in_dex`, of its logarithm."""

    centres: Array
    deviations: Array
    in_dex: bool

    def quantiles(self, levels: Array) -> Array:
        """(n, levels)"""
        values = self.centres[:, None] + self.deviations[:, None] * ndtri(levels)
        return np.asarray(10**values if self.in_dex else values)

    def deviation(self) -> Array:
        """(n,)"""
        if not self.in_dex:
            return self.deviations
        variances = (self.deviations * math.log(10)) ** 2
        return np.asarray(10**self.centres * np.sqrt(np.exp(variances) * np.expm1(variances)))

    def cdf(self, y: Array) -> Array:
        """(n, m)"""
        with np.errstate(all="ignore"):
            values = np.log10(np.maximum(y, 0)) if self.in_dex else y
            return np.asarray(ndtr((values - self.centres[:, None]) / self.deviations[:, None]))

    def mode(self) -> Array:
        """(n,)"""
        if not self.in_dex:
            return self.centres
        return np.asarray(10 ** (self.centres - math.log(10) * self.deviations**2))

    def widened(self, variances: Array) -> NormalDistribution:
        """With these variances of the target added."""
        if self.in_dex:
            variances = np.log1p(variances / 100**self.centres) / math.log(10) ** 2
        return NormalDistribution(
            self.centres, np.sqrt(self.deviations**2 + variances), self.in_dex
        )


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

    def distribution(self, indices: Array) -> NormalDistribution:
        """The intrinsic scatter, and the uncertainty of the constants."""
        with np.errstate(all="ignore"):
            evaluation = Evaluation(self.form, FeatureTable(indices))
            scores = _finite(evaluation.scores(self.form.constants))
            jacobian = evaluation.jacobian()
            of_constants = np.maximum((self.covariance @ jacobian * jacobian).sum(axis=0), 0)
            deviations = np.sqrt(self.scatter**2 + of_constants + 0 * scores)
        return NormalDistribution(scores, deviations, self.gives == "logarithm")

    def outside(self, indices: Array) -> Array:
        """Whether any input is beyond its range in the training rows."""
        return np.asarray(((indices < self.low) | (indices > self.high)).any(axis=1))

    def typical_rows(self) -> TypicalRows:
        """A few of the training rows."""
        return TypicalRows(self.x, self.y, np.ones(len(self.y)))


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, np.nan)
