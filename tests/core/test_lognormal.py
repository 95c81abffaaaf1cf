import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from daskdr.core.equation.link import LogNormalDistribution
from daskdr.core.link import NormalDistribution


def test_a_normal_logarithm_gives_a_lognormal_target():
    found = LogNormalDistribution(NormalDistribution(np.array([1.0]), np.array([0.2])))
    expected = stats.lognorm(0.2 * np.log(10), scale=10)
    levels, y = np.array([0.1, 0.5, 0.9]), np.array([[-1.0, 0, 5, 20]])
    assert_allclose(found.quantiles(levels)[0], expected.ppf(levels))
    assert_allclose(found.cdf(y), expected.cdf(y))
    assert_allclose(found.deviation(), expected.std())
    grid = np.linspace(1, 20, 19_001)
    assert_allclose(found.mode(), grid[expected.pdf(grid).argmax()], atol=1e-3)
