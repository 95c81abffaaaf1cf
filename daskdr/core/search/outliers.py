"""Targets so far from the others that they would swamp every squared error."""

import numpy as np

from daskdr.core.arrays import Array

_ANY = (-np.inf, np.inf)
_LEAST_REACH = 5.0
_FEWEST_TO_JUDGE = 5
_FALSE_ALARMS = 1e-3


def target_limits(x: Array, y: Array) -> tuple[float, float]:
    """The range outside which a target is taken for a mistake.

    It reaches as far as the tail, continued as a power law, would in a hundred such samples.
    There is no limit if the rows beyond it are a population that some column marks out.
    """
    middle = float(np.median(y))
    distances = np.sort(np.abs(y[y != middle] - middle))[::-1]
    if len(distances) < 10:
        return _ANY
    outer = max(len(distances) // 100, 2)
    inner = min(10 * outer, len(distances) // 2)
    power = np.log(distances[outer] / distances[inner]) / np.log(inner / outer)
    with np.errstate(over="ignore"):
        reach = float(distances[outer] * max((100.0 * outer) ** power, _LEAST_REACH))
    wild = np.abs(y - middle) > reach
    if wild.sum() >= _FEWEST_TO_JUDGE and _stand_apart(x[wild], x[~wild][:4000]):
        return _ANY
    return middle - reach, middle + reach


def _stand_apart(some: Array, others: Array) -> bool:
    from scipy.stats import ks_2samp

    chances = ks_2samp(some, others, method="asymp").pvalue
    return bool(chances.min() * len(chances) < _FALSE_ALARMS)
