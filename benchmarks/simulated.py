"""Simulated prediction tasks whose indices are known."""

from functools import partial

import numpy as np

from benchmarks.tasks import task_of


def simulate(link, noise, n_rows=5000, n_columns=10, seed=0):
    """Correlated normal columns, and a target that is `link` of two indices plus noise."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(n_rows, n_columns))
    x[:, 1:] += 0.5 * x[:, :-1]
    first, second = (x[:, 0] + x[:, 1] - x[:, 2]) / 1.6, (x[:, 3] - x[:, 5]) / 1.6
    return task_of(x, link(first, second) + noise * random.normal(size=n_rows))


SIMULATED_TASKS = {
    "linear": partial(simulate, lambda u, v: u + v, 0.5),
    "one index": partial(simulate, lambda u, v: u + np.sin(3 * u), 0.3),
    "two indices": partial(simulate, lambda u, v: u / (0.5 + (v + 1.5) ** 2), 0.2),
    "symmetric": partial(simulate, lambda u, v: np.cos(2 * u) + np.abs(v), 0.3),
    "pure noise": partial(simulate, lambda u, v: 0 * u, 1.0),
}

# True means of ten normal columns, each with terms that a hundred thousand rows hardly show.
WEAK_LAWS = {
    "weak slopes": lambda x: x[:, :6] @ [1, 0.5, 0.1, 0.05, 0.03, 0.01],
    "weak curve": lambda x: 2 * np.tanh(x[:, 0] - x[:, 1]) + 0.05 * np.sin(2 * x[:, 4]),
    "weak product": lambda x: x[:, 0] + np.cos(x[:, 1] + x[:, 2]) + 0.04 * x[:, 3] * x[:, 4],
    "weak index": lambda x: (
        np.exp(x[:, :4] @ [0.4, 0.3, 0.02, 0.01]) + 0.05 * np.tanh(x[:, 5] + x[:, 6] - x[:, 7])
    ),
    "eight curves": lambda x: np.sin(1.5 * x[:, :8] + np.arange(8)) @ 0.6 ** np.arange(8),
    "three-way": lambda x: (
        x[:, 0] * x[:, 1] * np.tanh(x[:, 2]) + np.hypot(x[:, 3], x[:, 4]) + 0.03 * x[:, 5]
    ),
}
