"""Kernel density estimation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from daskdr.core.arrays import Array
from daskdr.core.smoothing.density import Density, rule_of_thumb, score_density
from daskdr.core.smoothing.kernels import Window
from daskdr.core.smoothing.scoring import Trial
from daskdr.core.smoothing.training import Training
from daskdr.errors import InputError
from daskdr.estimators.base import Estimator
from daskdr.estimators.smoothing.windowed import SCORED_SAMPLE, WindowEstimator, start_selection
from daskdr.passes.density import log_likelihood
from daskdr.passes.rows import Rows

_SMALL_SAMPLE = 4096


class DensityEstimator(DensityMixin, Estimator):
    """Subclasses write `_log_density`, which gives a function that tasks can run."""

    _needs_target: ClassVar[bool] = False

    def score_samples(self, X: Any) -> Any:
        """The log density at each row.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The rows. The result is lazy if they are.

        Returns
        -------
        array of shape (n_rows,)
            NaN for a row that lacks a value.
        """
        check_is_fitted(self)
        return self._apply(X, self._log_density(), "log_density")

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The total log density of the rows that lack no value.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The rows.
        y : None, optional
            Not used. scikit-learn's pipelines pass it.
        sample_weight : Catalog or array-like, optional
            A weight for each row.

        Returns
        -------
        float
            The weighted sum of the log densities.
        """
        return log_likelihood(self._scored_rows(X, None, sample_weight), self._log_density())

    def _log_density(self) -> Callable[[Array], Array]:
        raise NotImplementedError


class KernelDensity(WindowEstimator, DensityEstimator):
    """A kernel density estimate from one read of any catalog.

    Parameters
    ----------
    kernel : {"gaussian", "uniform", "epanechnikov", "biweight", "tricube"}, default "gaussian"
        The radial weight function. "uniform" gives the moving average.
    bandwidth : "silverman", "cv", float or one float per input, default "silverman"
        "silverman" is the rule of thumb, and "cv" is least-squares cross-validation.
    candidates : sequence of bandwidths, optional
        The bandwidths that cross-validation chooses among. Giving them implies "cv".
    metric : array of shape (n_features, n_features), optional
        A positive semi-definite matrix that defines distances, as in `KernelRegression`. If it is
        singular, the density is that of the projection.
    exact : "auto" or bool, default "auto"
        Whether to sum over the rows themselves, all held in memory.
    truncate : float, optional
        Cut the Gaussian at this many bandwidths.
    max_rows : int, optional
        The size of the saved sample, as in `KernelRegression`.
    random_state : int, default 0
        Seeds the sample.

    Attributes
    ----------
    bandwidth_ : float or ndarray of shape (n_features,)
        The bandwidth in use.
    cv_results_ : dict of ndarray
        Each "bandwidth" tried and its "score"; empty without cross-validation.

    References
    ----------
    Silverman (1986), Density Estimation for Statistics and Data Analysis.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(2000, 1))
    >>> np.exp(daskdr.KernelDensity().fit(X).score_samples([[0.0]])).round(1)
    array([0.4])
    """

    _bandwidth_names: ClassVar[tuple[str, ...]] = ("silverman", "cv")

    def __init__(
        self,
        *,
        kernel: str = "gaussian",
        bandwidth: Any = "silverman",
        candidates: Any = None,
        metric: Any = None,
        exact: bool | str = "auto",
        truncate: float | None = None,
        max_rows: int | None = None,
        random_state: int = 0,
    ) -> None:
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.candidates = candidates
        self.metric = metric
        self.exact = exact
        self.truncate = truncate
        self.max_rows = max_rows
        self.random_state = random_state

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if isinstance(self.candidates, str):
            raise InputError(f"candidates must list bandwidths, not {self.candidates!r}.")

    def _usual_sample(self, n_inputs: int) -> int:
        """Over one input, a density takes all that it needs from the cells."""
        return _SMALL_SAMPLE if n_inputs == 1 else super()._usual_sample(n_inputs)

    def _fit_rows(self, rows: Rows) -> None:
        training = self._read(rows, 2)
        window = Window(training.extent.scale, self.kernel, 0, guard=False)
        self.cv_results_ = {}
        if not isinstance(self.bandwidth, str):
            window = self._sized(window, self.bandwidth)
        elif self.bandwidth == "cv" or self.candidates is not None:
            window = self._validated(training, window)
        else:
            extent, n_rows = training.extent, rows.inputs.n_effective
            n_rows *= min(training.n_rows / rows.counts.n_train, 1) if training.cells is None else 1
            deviation = extent.deviation if self._map is None else extent.scale
            window = replace(
                window, bandwidth=rule_of_thumb(extent.scale, deviation, n_rows, self.kernel)
            )
        exact = self._sums_rows(training, window, selecting=False)
        window = replace(window, cut=self._cut(exact=exact))
        kept = training.without_cells() if exact else training.reduced_to(window)
        self._density = Density(kept, window)
        self.bandwidth_ = self._reported(window.bandwidth)

    def _validated(self, training: Training, window: Window) -> Window:
        exact = self._sums_rows(training, replace(window, kernel="gaussian"), selecting=True)
        most_targets = SCORED_SAMPLE if training.n_inputs > 2 and self.exact is not True else None
        trial = Trial(training.without_cells() if exact else training, not exact, most_targets)
        selection = start_selection(score_density, trial)
        best = self._cross_validate(selection, training, window)
        self.cv_results_ = self._report(selection)
        return best

    def _log_density(self) -> Callable[[Array], Array]:
        return partial(self._density.log_density, metric_map=self._map)
