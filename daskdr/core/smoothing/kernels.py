"""The five radial kernels, and the window that a local fit looks through."""

import math
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.jit import summing_routine

KERNELS = ("gaussian", "uniform", "epanechnikov", "biweight", "tricube")
GAUSSIAN, UNIFORM, EPANECHNIKOV, BIWEIGHT, TRICUBE, TAPERED_GAUSSIAN = range(6)

# The bandwidth at which each kernel smooths like a Gaussian of bandwidth 1.
EQUIVALENT_WIDTH = dict(zip(KERNELS, (1.0, 1.740, 2.214, 2.623, 2.610), strict=True))

# Each compact kernel is (1 - r**power)**exponent.
_SHAPES = {"uniform": (2, 0), "epanechnikov": (2, 1), "biweight": (2, 2), "tricube": (3, 3)}

# Where the Gaussian is cut, in bandwidths: at 1e-9, at rounding error, and at underflow.
USUAL_CUT, EXACT_CUT, NO_CUT = 6.5, 9.0, 38.0

_TAPER = 3.125
_TAPER_EDGE = math.exp(-_TAPER)


@dataclass(frozen=True, eq=False)
class Window:
    """The settings of a local fit.

    With `neighbors`, each window grows until it holds about that many rows, and `bandwidth`
    gives only the proportions of its axes. A `bold` one follows slopes far beyond those rows.
    """

    bandwidth: Array
    kernel: str = "gaussian"
    degree: int = 1
    neighbors: float = 0.0
    guard: bool = True
    cut: float = USUAL_CUT
    bold: bool = False

    @property
    def code(self) -> int:
        """The kernel's number in compiled code."""
        if self.neighbors and self.kernel == "gaussian":
            return TAPERED_GAUSSIAN
        return KERNELS.index(self.kernel)

    @property
    def reach(self) -> float:
        """The distance, in bandwidths, beyond which rows have no weight."""
        return float(self.cut) if self.code == GAUSSIAN else 1.0

    @property
    def is_whole_gaussian(self) -> bool:
        """Whether the kernel is a Gaussian that is cut, if at all, only to save time."""
        return self.code == GAUSSIAN and self.cut >= USUAL_CUT

    @property
    def is_separable(self) -> bool:
        """Whether the sums are a convolution along each axis in turn, and can be tabulated so."""
        return self.is_whole_gaussian and len(self.bandwidth) <= 2

    @property
    def terms(self) -> list[tuple[int, ...]]:
        """The local polynomial's monomials as the axes that they multiply, lowest degree first."""
        axes = range(len(self.bandwidth))
        return [
            term
            for degree in range(self.degree + 1)
            for term in combinations_with_replacement(axes, degree)
        ]


def log_kernel_volume(kernel: str, n_inputs: int) -> float:
    """The logarithm of the kernel's integral, its peak being 1."""
    half = n_inputs / 2
    if kernel == "gaussian":
        return half * math.log(2 * math.pi)
    power, exponent = _SHAPES[kernel]
    ball = half * math.log(math.pi) - math.lgamma(half + 1)
    return ball + sum(math.log(j / (j + n_inputs / power)) for j in range(1, exponent + 1))


@summing_routine
def decay(value: float) -> float:
    """exp(-value) in arithmetic that vectorises; good to 1e-12 of itself up to value = 41."""
    x = value / 64
    series = 1 / 40320 + x * (1 / 362880 + x * (1 / 3628800 + x * (1 / 39916800 + x / 479001600)))
    series = 1 / 24 + x * (1 / 120 + x * (1 / 720 + x * (1 / 5040 + x * series)))
    result = 1 / (1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * series))))
    for _ in range(6):
        result *= result
    return result


@summing_routine
def weigh(code: int, values: Array, count: int, reach: float) -> None:
    """Replace the first `count` squared distances, none beyond `reach`, by the kernel's values."""
    if code == GAUSSIAN and reach > EXACT_CUT:
        for i in range(count):
            values[i] = np.exp(-0.5 * values[i])
    elif code in (GAUSSIAN, TAPERED_GAUSSIAN):
        rate, edge = (0.5, 0.0) if code == GAUSSIAN else (_TAPER, _TAPER_EDGE)
        for i in range(count):
            values[i] = max(decay(rate * values[i]) - edge, 0.0) / (1 - edge)
    else:
        for i in range(count):
            gap = max(1 - values[i] * (np.sqrt(values[i]) if code == TRICUBE else 1.0), 0.0)
            first = gap if code >= EPANECHNIKOV else 1.0
            second = gap if code >= BIWEIGHT else 1.0
            values[i] = first * second * (gap if code == TRICUBE else 1.0)
