"""Targets so far from the others that they would swamp every squared error."""

import numpy as np

from daskdr.core.arrays import Array

ANY_TARGET = (-np.inf, np.inf)

_LEAST_REACH = 5.0
_FEWEST_TO_JUDGE = 5
_FALSE_ALARMS = 1e-3
_COMPARED_ROWS = 4000


def target_limits(y: Array) -> tuple[float, float]:
    """The range outside which a target may be a mistake.

    It reaches as far as the tail, continued as a power law, would in a hundred such samples.
    """
    middle = float(np.median(y))
    distances = np.sort(np.abs(y[y != middle] - middle))[::-1]
    if len(distances) < 10:
        return ANY_TARGET
    outer = max(len(distances) // 100, 2)
    inner = min(10 * outer, len(distances) // 2)
    power = np.log(distances[outer] / distances[inner]) / np.log(inner / outer)
    with np.errstate(over="ignore"):
        reach = float(distances[outer] * max((100.0 * outer) ** power, _LEAST_REACH))
    return middle - reach, middle + reach


def are_explained(outlying_x: Array, outlying_y: Array, x: Array, y: Array) -> Array:
    """Which outlying targets the predictors account for, given some ordinary rows.

    All are if they are a population that a column marks out. So is any that a plane through the
    ordinary rows predicts, to within half its distance from them.
    """
    from scipy.stats import ks_2samp

    x, y = x[:_COMPARED_ROWS].astype(float), y[:_COMPARED_ROWS]
    if len(outlying_y) >= _FEWEST_TO_JUDGE:
        # A gap counts as a value beyond all others.
        pair = (np.nan_to_num(each, nan=np.inf) for each in (outlying_x, x))
        chances = ks_2samp(*pair, method="asymp").pvalue
        if chances.min() * len(chances) < _FALSE_ALARMS:
            return np.ones(len(outlying_y), bool)
    centres = np.nan_to_num(x).sum(axis=0) / np.maximum(np.isfinite(x).sum(axis=0), 1)
    x, outlying_x = (np.nan_to_num(each - centres) for each in (x, outlying_x))
    spreads = np.abs(x).max(axis=0) + 1e-300
    slopes = np.linalg.lstsq(x / spreads, y - y.mean())[0]
    with np.errstate(all="ignore"):
        return np.asarray(np.abs(outlying_x / spreads @ slopes / (outlying_y - y.mean()) - 1) < 0.5)
