"""The Lasso path, for shrinking a direction's coefficients to zero one by one."""

import numpy as np

from daskdr.core.arrays import Array
from daskdr.errors import ignoring_warnings

_MOST_KNOTS = 1000


def lasso_path(gram: Array, cross: Array) -> Array:
    """(knots, p): the minimisers of αᵀGα − 2αᵀc + τ‖α‖₁, from α = 0 as τ falls."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import lars_path_gram

    # The solver's tolerances are absolute, and it warns when a singular G ends the path.
    unit = max(abs(cross).max(), 1e-300) * 1e-6
    with ignoring_warnings(ConvergenceWarning):
        *_, path = lars_path_gram(
            cross / unit, gram / unit, n_samples=1, max_iter=_MOST_KNOTS, method="lasso"
        )
    # A coefficient that leaves the path is left as rounding.
    return np.where(abs(path) > 1e-12 * abs(path).max(axis=0), path, 0).T
