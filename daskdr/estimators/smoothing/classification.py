"""Kernel classification."""

from __future__ import annotations

from typing import Any

from daskdr.errors import InputError
from daskdr.estimators.predictors import Classifier
from daskdr.estimators.smoothing.local import LocalEstimator
from daskdr.passes.rows import Rows


class KernelClassifier(LocalEstimator, Classifier):
    """Local logistic regression, for two or more classes with labels of any kind.

    Beyond two classes, each is fitted against the rest and the probabilities are scaled to add up
    to 1. The bandwidth is the one with the least cross-validated Brier score.

    Parameters
    ----------
    kernel : {"gaussian", "uniform", "epanechnikov", "biweight", "tricube"}, default "gaussian"
        The radial weight function.
    degree : {0, 1, 2}, default 1
        Of the local polynomial. 0 gives each class's share of the window's weight.
    bandwidth : "cv", "neighbors", float or one float per input, default "cv"
        The window's width, or how to choose it, as in `KernelRegression`.
    candidates : sequence of bandwidths or "paper", optional
        The fixed bandwidths that "cv" chooses among.
    n_neighbors : float, optional
        About how many rows each window holds.
    metric : array of shape (n_features, n_features), optional
        A positive semi-definite matrix that defines distances, as in `KernelRegression`.
    exact : "auto" or bool, default "auto"
        Whether to sum over the rows themselves, all held in memory.
    guard : bool, default True
        As for `KernelRegression`. It also keeps every probability above half a row's share.
    truncate : float, optional
        Cut the Gaussian at this many bandwidths.
    max_rows : int, optional
        The size of the saved sample, as in `KernelRegression`.
    random_state : int, default 0
        Seeds the sample and the folds.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    bandwidth_ : float or ndarray of shape (n_features,)
        The bandwidth in use.
    n_neighbors_ : float or None
        The rows in a window, if that is what sets its width.
    cv_results_ : dict of ndarray
        Each "bandwidth" tried and its "score".

    References
    ----------
    Fan & Gijbels (1996), Local Polynomial Modelling and Its Applications.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    >>> labels = np.where(x + noise > 0, "red", "blue")
    >>> model = daskdr.KernelClassifier(bandwidth=0.5).fit(x[:, None], labels)
    >>> model.predict([[-1.0], [1.0]]).tolist()
    ['blue', 'red']
    """

    def __init__(
        self,
        *,
        kernel: str = "gaussian",
        degree: int = 1,
        bandwidth: Any = "cv",
        candidates: Any = None,
        n_neighbors: float | None = None,
        metric: Any = None,
        exact: bool | str = "auto",
        guard: bool = True,
        truncate: float | None = None,
        max_rows: int | None = None,
        random_state: int = 0,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.bandwidth = bandwidth
        self.candidates = candidates
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.exact = exact
        self.guard = guard
        self.truncate = truncate
        self.max_rows = max_rows
        self.random_state = random_state

    def _fit_rows(self, rows: Rows) -> None:
        assert rows.classes is not None
        training = self._read(rows, max(self.degree + 2, 3))
        first, last = training.bounds[:, -1]
        if first == last:
            raise InputError(
                f"Every row is of one class, {rows.classes.tolist()[int(first)]!r}. "
                "A classifier needs at least two classes, not a single class."
            )
        self._fit_curve(rows, training, "bernoulli")
