"""What kernel regression and classification share: fitting a local polynomial's window."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, cast

from daskdr.core.smoothing.curve import Curve
from daskdr.core.smoothing.kernels import Window
from daskdr.core.smoothing.link import KernelLink
from daskdr.core.smoothing.scoring import Trial, score_window
from daskdr.core.smoothing.selection import (
    KSMOOTH_CUT,
    KSMOOTH_UNIT,
    Selection,
    paper_windows,
    select_neighbors,
)
from daskdr.core.smoothing.training import Training
from daskdr.errors import InputError
from daskdr.estimators.base import GroupedEstimator
from daskdr.estimators.options import number, one_of
from daskdr.estimators.predictors import Predictor
from daskdr.estimators.smoothing.windowed import (
    SCORED_SAMPLE,
    WindowEstimator,
    best_of,
    start_selection,
)
from daskdr.passes.mapping import in_double
from daskdr.passes.model import FittedModel
from daskdr.passes.rows import Rows

_MOST_TERMS = 256
_MOST_ROWS_TO_SCORE_ONE = 5000
_TIE = 1e-13
_DIAGNOSTICS = ("weight", "degree", "distance")


class LocalEstimator(WindowEstimator, GroupedEstimator, Predictor):
    """A local polynomial model of y, or of each class's indicator."""

    _bandwidth_names: ClassVar[tuple[str, ...]] = ("cv", "neighbors")

    degree: int
    n_neighbors: float | None
    guard: bool

    def diagnose(self, X: Any) -> Any:
        """Three columns that tell how well the training rows support each prediction.

        They are the window's total kernel weight; the degree used (-1 in a gap, where the nearest
        rows answer); and the distance from the training rows, above 1 where `predict_outside` is 1.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The rows. The result is lazy if they are.

        Returns
        -------
        array of shape (n_rows, 3)
            NaN for a row that lacks a value.
        """
        columns = "diagnostic", list(_DIAGNOSTICS)
        return self._apply(X, partial(in_double, self._link.diagnose), "diagnostics", columns)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        one_of("degree", self.degree, (0, 1, 2))
        one_of("guard", self.guard, (True, False))
        if self.n_neighbors is not None:
            number("n_neighbors", self.n_neighbors, 1)
        if isinstance(self.candidates, str):
            one_of("candidates, unless it lists bandwidths,", self.candidates, ("paper",))
            one_of('With candidates="paper", kernel', self.kernel, tuple(KSMOOTH_UNIT))
        given = self._is_given
        if self.n_neighbors is not None and (given or self.candidates is not None):
            raise InputError("n_neighbors sets the bandwidth, so give no bandwidth or candidates.")
        if self.candidates is not None and not given and self.bandwidth != "cv":
            raise InputError('candidates are fixed bandwidths, so they need bandwidth="cv".')

    def _fit_curve(self, rows: Rows, training: Training, family: str) -> None:
        window = self._first_window(training)
        selection = self._start_selection(training, window)
        best = self._select(selection, training, self._judged(training, window))

        exact = self._sums_rows(training, window, selecting=False)
        cut = KSMOOTH_CUT if self._follows_paper else self._cut(exact=exact, guard=window.guard)
        window = replace(best, guard=window.guard, cut=cut)
        iterative = family != "gaussian" and window.degree > 0
        kept = (
            training.without_cells() if exact else training.reduced_to(window, iterative=iterative)
        )
        link = KernelLink(Curve(kept, window, family), self._map, rows.classes is not None)
        self.model_ = FittedModel.of_link(rows.inputs, link)
        self.bandwidth_ = self._reported(selection.score(best).bandwidth)
        self.n_neighbors_ = best.neighbors or None
        self.cv_results_ = self._report(selection)
        if self._follows_paper:
            widths = self.cv_results_["bandwidth"]
            self.cv_results_["ksmooth_bandwidth"] = widths / KSMOOTH_UNIT[self.kernel]

    @property
    def _is_given(self) -> bool:
        return not isinstance(self.bandwidth, str)

    @property
    def _follows_paper(self) -> bool:
        return isinstance(self.candidates, str) and not self._is_given

    def _first_window(self, training: Training) -> Window:
        """The kind of window that the options ask for, one scale of the inputs wide."""
        n_inputs = training.n_inputs
        if (n_terms := math.comb(n_inputs + self.degree, self.degree)) > _MOST_TERMS:
            raise InputError(
                f"Degree {self.degree} in {n_inputs} inputs has {n_terms:,} terms; the limit is "
                f"{_MOST_TERMS}. Lower the degree, or reduce the inputs with IndexRegression."
            )
        adaptive = (
            not self._is_given
            and self.candidates is None
            and (self.bandwidth == "neighbors" or n_inputs > 2 or self.n_neighbors is not None)
        )
        cut = KSMOOTH_CUT if self._follows_paper else self._cut(exact=False)
        scale, guard = training.extent.scale, bool(self.guard)
        return Window(scale, self.kernel, int(self.degree), float(adaptive), guard, cut)

    def _scores_rows(self, training: Training, window: Window) -> bool:
        affordable = not self._is_given or training.n_rows <= _MOST_ROWS_TO_SCORE_ONE
        return affordable and self._sums_rows(training, window, selecting=True)

    def _judged(self, training: Training, window: Window) -> Window:
        """The window as cross-validation sees it. The paper's rule has no guard."""
        if self._follows_paper:
            return replace(window, guard=False)
        if window.guard and self.exact is not True:
            return window
        exact = self._scores_rows(training, window)
        return replace(window, cut=self._cut(exact=exact, guard=window.guard))

    def _start_selection(self, training: Training, window: Window) -> Selection:
        many_inputs = training.n_inputs > 2
        sampled = many_inputs and (self._is_given or self.exact is not True)
        trial = Trial(
            training.without_cells() if self._scores_rows(training, window) else training,
            trim=window.guard and not (self._follows_paper or many_inputs or window.neighbors),
            most_targets=SCORED_SAMPLE if sampled else None,
        )
        return start_selection(score_window, trial, _TIE * training.spread**2)

    def _select(self, selection: Selection, training: Training, window: Window) -> Window:
        if self._is_given:
            return selection.best([self._sized(window, self.bandwidth)])
        if self.n_neighbors is not None:
            return selection.best([replace(window, neighbors=float(self.n_neighbors))])
        if window.neighbors:
            return select_neighbors(selection, training, window, per_axis=self._map is None)
        if self._follows_paper:
            return best_of(selection, paper_windows(training, window))
        return self._cross_validate(selection, training, window)

    @property
    def _link(self) -> KernelLink:
        return cast(KernelLink, self._model.link)

    @property
    def _curve(self) -> Curve:
        return self._link.curve
