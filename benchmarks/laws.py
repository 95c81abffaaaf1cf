"""Laws with known forms, drawn with noise among irrelevant columns."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Law(NamedTuple):
    """How each column is drawn, the law, its number of constants, and any scatter in dex."""

    columns: str
    function: Callable[..., np.ndarray]
    n_constants: int
    dex: float = 0.0


DRAWS = {
    "n": lambda rng, n: rng.normal(size=n),
    "u": lambda rng, n: rng.uniform(1, 5, n),
    "p": lambda rng, n: 10 ** rng.normal(0, 0.3, n),
    "v": lambda rng, n: 10 ** rng.normal(2.2, 0.18, n),
    "m": lambda rng, n: rng.uniform(8.5, 11.5, n),
    "M": lambda rng, n: 10 ** rng.uniform(8.5, 11.5, n),
}


def _sigmoid(u):
    return 1 / (1 + np.exp(-u))


LAWS = {
    "Tully-Fisher": Law("v", lambda v: 50 * v**3.8, 2, 0.15),
    "Tully-Fisher in magnitudes": Law("v", lambda v: -21 - 7.5 * np.log10(v / 200), 2),
    "fundamental plane": Law("vp", lambda s, i: 0.01 * s**1.24 * i**-0.82, 3, 0.07),
    "broken main sequence": Law("m", lambda m: 0.9 * (m - 10) - 0.7 * np.maximum(m - 10.2, 0), 4),
    "bent main sequence": Law("M", lambda m: 1 - np.log10(1 + (m / 2e10) ** -1.1), 4),
    "broken power law": Law(
        "p", lambda x: np.where(x < 1.2, (x / 1.2) ** 2, (x / 1.2) ** -0.5), 4, 0.05
    ),
    "product of sums": Law("nnnn", lambda a, b, c, d: (a + b) * (c - d), 1),
    "square over a column": Law("uu", lambda a, b: a**2 / b, 1),
    "plane": Law("nnn", lambda a, b, c: 1 + 2 * a - b + 0.5 * c, 4),
    "parabola": Law("m", lambda m: -1.5 + 1.85 * m - 0.08 * m**2, 3),
    "sigmoid of an index": Law("nn", lambda a, b: np.tanh(1.5 * a - b), 5),
    "bump on a slope": Law("nn", lambda a, b: 2 * np.exp(-2 * (a - 0.5) ** 2) + 0.4 * b, 5),
    "exponential disc": Law("up", lambda r, i: 3 * i * np.exp(-r / 1.5), 2),
    "Schechter function": Law("p", lambda x: x**-1.2 * np.exp(-x / 1.5), 3, 0.1),
    "product and a line": Law("nnn", lambda a, b, c: a * b + 0.7 * c, 3),
    "gravity": Law("uuu", lambda m, n, r: 6.7 * m * n / r**2, 1),
    "cubic of an index": Law("nn", lambda a, b: (a + 0.5 * b) ** 3 + 2 * (a + 0.5 * b), 3),
    "saturation": Law("pn", lambda x, b: 4 * x / (x + 0.8) + 0.3 * b, 5),
    "gated line": Law("nn", lambda a, b: a * _sigmoid(3 * b), 3),
    "Leavitt law": Law("pn", lambda p, c: -4 - 3.3 * np.log10(p) + 0.4 * c, 3),
}

# The search's rules were not tuned on these.
UNTUNED_LAWS = {
    "Kepler's third law": Law("pp", lambda a, m: a**1.5 / np.sqrt(m), 3, 0.03),
    "Stefan-Boltzmann": Law("pv", lambda r, t: 1e-8 * r**2 * t**4, 1, 0.1),
    "Jeans mass": Law("uu", lambda t, n: 2 * t**1.5 / np.sqrt(n), 3),
    "bump of a colour": Law("nn", lambda a, b: np.exp(-((a - b) ** 2) / 2), 4),
    "two parabolas": Law("nn", lambda a, b: a**2 - 0.5 * (b - 1) ** 2, 3),
    "triple product": Law("nuu", lambda a, b, c: a * b * c, 1),
    "growth and a step": Law("nn", lambda a, b: np.exp(0.6 * a) + _sigmoid(4 * b - 2), 6),
    "V": Law("nn", lambda a, b: np.abs(a - 0.3) + 0.5 * b, 5),
    "signed ratio": Law("nnu", lambda a, b, c: (a - b) / c, 1),
    "metallicity plane": Law("mp", lambda m, s: 8.9 - 0.1 * (m - 0.5 * np.log10(s) - 11) ** 2, 4),
}


def draw(law, n_rows, seed, n_irrelevant=8, noise=0.15):
    """Columns (the law's come first), the noisy target, and the law's own values."""
    rng = np.random.default_rng(seed)
    kinds = law.columns + ("npu" * n_irrelevant)[:n_irrelevant]
    x = np.column_stack([DRAWS[kind](rng, n_rows) for kind in kinds])
    truth = law.function(*x.T[: len(law.columns)])
    errors = rng.normal(size=n_rows)
    y = truth * 10 ** (law.dex * errors) if law.dex else truth + noise * truth.std() * errors
    return x, y, truth
