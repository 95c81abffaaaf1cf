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
    kernel, degree, bandwidth, candidates, n_neighbors, metric, exact, truncate, max_rows
        As for `KernelRegression`. Degree 0 gives each class's share of the window's weight.
    guard : bool
        As for `KernelRegression`. It also keeps every probability above half a row's share.
    random_state : int
        Seeds the sample and the folds.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    bandwidth_, n_neighbors_, cv_results_
        As for `KernelRegression`.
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
