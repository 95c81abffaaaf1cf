"""SIR for curves, such as spectra."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from daskdr.estimators.reduction.regularized import RegularizedSIR
from daskdr.passes.rows import Rows
from daskdr.passes.summary import Summary


class FunctionalSIR(RegularizedSIR):
    """Functional SIR (Ferré & Yao 2003): each row is a curve, sampled on a shared grid.

    An index is the integral of the centred curve times a direction function.

    Parameters
    ----------
    n_components : int or "auto", default 1
        The number of indices. "auto" keeps those that stand above the noise.
    n_slices : int or list of int, default 10
        Slices of equal weight, as in `SIR`.
    grid : array of shape (n_features,), optional
        Where the curves are sampled, in order. Integrals then follow the trapezoid rule. By default
        every column has weight one.
    penalty : {"ridge", "tikhonov", "pca", "rsir"}, default "pca"
        As in `RegularizedSIR`, whose reads it takes.
    strength : float, list of float or "cv", default "cv"
        As in `RegularizedSIR`. For "pca", it is the number of principal components.
    errors : dict, optional
        For each noisy column, the column of its standard errors, as in `SIR`.
    random_state : int, default 0
        Seeds the resampling, and any sample of the rows.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The directions, in the columns' units. Each index has variance one.
    eigenvalues_ : ndarray of shape (n_features,)
        The strength of each direction, strongest first. The other attributes are those of `SIR`.
    direction_functions_ : ndarray of shape (n_components, n_features)
        `components_` divided by the quadrature weights.

    References
    ----------
    Ferré & Yao (2003), Statistics 37, 475.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> grid = np.linspace(0, 1, 30)
    >>> height = np.random.default_rng(0).normal(size=300)
    >>> curves = np.outer(height, 1 + grid)
    >>> model = daskdr.FunctionalSIR(grid=grid).fit(curves, height**3)
    >>> model.direction_functions_.shape
    (1, 30)
    """

    standardize = False

    def __init__(
        self,
        *,
        n_components: int | str = 1,
        n_slices: int | Sequence[int] = 10,
        grid: Any = None,
        penalty: str = "pca",
        strength: float | Sequence[float] | str = "cv",
        errors: Mapping[str, str] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.n_slices = n_slices
        self.grid = grid
        self.penalty = penalty
        self.strength = strength
        self.errors = errors
        self.random_state = random_state

    def _fit_served(self, summary: Summary, rows: Rows | None) -> None:
        super()._fit_served(summary, rows)
        self.direction_functions_ = self.components_ / self._spacings(summary)
