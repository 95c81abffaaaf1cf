import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import truncnorm

from daskdr.core.losses import CensoredLoss, LogisticLoss, SquaredLoss

RANDOM = np.random.default_rng(0)
SCORES, TARGETS = RANDOM.normal(size=(2, 60))
LIMIT, WEIGHTS, NOISE = RANDOM.integers(-1, 2, 60), RANDOM.uniform(1, 2, 60), 0.7


@pytest.mark.parametrize(
    ("loss", "targets"),
    [(SquaredLoss(1.0), TARGETS), (LogisticLoss(), TARGETS > 0), (CensoredLoss(LIMIT), TARGETS)],
)
def test_a_step_follows_the_slope_of_the_deviance(loss, targets):
    above, below = (loss.deviances(targets, SCORES + step, NOISE) for step in (1e-6, -1e-6))
    roots, residuals = loss.working(targets, SCORES, NOISE, WEIGHTS)
    assert_allclose(-2 * roots**2 * residuals, WEIGHTS * (above - below) / 2e-6, atol=1e-6)


def test_a_limit_stands_for_a_truncated_normal():
    edge = (TARGETS - SCORES) / np.sqrt(NOISE)
    means, variances = CensoredLoss(np.full(60, -1)).real_residuals(TARGETS, SCORES, NOISE)
    expected = truncnorm(-np.inf, edge, scale=np.sqrt(NOISE))
    assert_allclose([means, variances], [expected.mean(), expected.var()], rtol=1e-7)
