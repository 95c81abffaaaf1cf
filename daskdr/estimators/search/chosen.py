"""The model that a search chose, as an estimator whose parameters are the choices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self, cast

from sklearn.base import clone

from daskdr.core.link import Link
from daskdr.core.search.treatments import TREATMENTS
from daskdr.engine.scheduling import one_blas_thread
from daskdr.errors import InputError
from daskdr.estimators.index_model import IndexClassifier, IndexModel, IndexRegression
from daskdr.estimators.options import number, one_of
from daskdr.estimators.search.drawing import Drawn, draw
from daskdr.estimators.search.fitting import Fitting
from daskdr.estimators.search.options import EveryRowPredictor, positions
from daskdr.passes.model import FittedModel
from daskdr.passes.rows import Rows


class ChosenIndexModel(EveryRowPredictor, IndexModel):
    """What `ChosenIndexRegression` and `ChosenIndexClassifier` share."""

    # It has none of the stages of the paper's pipeline.
    columns_ = reducer_ = full_reducer_ = selector_ = None  # type: ignore[assignment]

    def __init__(
        self,
        *,
        features: Sequence[int] | None = None,
        treatment: str = "raw",
        logarithmic: bool = False,
        scatter: float | None = None,
        curves: Mapping[str, Any] | None = None,
        network: Mapping[str, Any] | None = None,
        share: float = 0.0,
        widening: float = 1.0,
        max_components: int | None = None,
        max_rows: int | None = None,
        gaps: str = "fit",
        categorical: Sequence[str | int] | None = None,
        always: Sequence[str | int] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.features = features
        self.treatment = treatment
        self.logarithmic = logarithmic
        self.scatter = scatter
        self.curves = curves
        self.network = network
        self.share = share
        self.widening = widening
        self.max_components = max_components
        self.max_rows = max_rows
        self.gaps = gaps
        self.categorical = categorical
        self.always = always
        self.random_state = random_state

    @property
    def smoother_(self) -> Link:  # type: ignore[override]
        """The link. Its `curves` gives what each curve adds, from an array of indices."""
        return self._model.link

    @property
    def widening_(self) -> float:
        """The factor by which the noise is stretched, since new rows err more than fitted ones."""
        return self.widening

    def without_selection(self, rows: Rows) -> Self:
        """The same model on all columns, given the rows of this fit. It is fitted anew.

        Parameters
        ----------
        rows : Rows
            The rows that this model was fitted to, as `analyze` opens them.

        Returns
        -------
        IndexRegression or IndexClassifier
            A fitted copy, or this model if it uses every column.
        """
        if self.support_.all():
            return self
        everything = {"features": list(range(rows.n_features))}
        parts = {name: getattr(self, name) for name in ("curves", "network")}
        parts = {name: part and {**part, **everything} for name, part in parts.items()}
        return cast(Self, clone(self).set_params(features=None, **parts).fit(rows))

    def _side_columns(self) -> Sequence[str]:
        return ()

    def _check_parameters(self) -> None:
        super()._check_parameters()
        one_of("treatment", self.treatment, TREATMENTS)
        number("share", self.share, 0, 1)
        number("widening", self.widening, 0, closed=False)
        if not self.curves and not self.network:
            raise InputError(
                "This model needs the curves or the network that a search chose. "
                "Fit IndexRegressionCV or IndexClassifierCV, and clone its best_estimator_."
            )

    def _fit_rows(self, rows: Rows) -> Rows:
        for part in filter(None, (self.curves, self.network)):
            positions("features", part["features"], rows.names)
        with one_blas_thread():
            self._fit_drawn(draw(rows, self.max_rows))
        return rows

    def _fit_drawn(self, drawn: Drawn) -> Self:
        names = drawn.rows.names
        if self.logarithmic and drawn.sample.y.min() <= 0:
            raise InputError(
                "This model fits the target's logarithm, but not every target is positive. "
                "Search anew on these rows."
            )
        features = range(len(names)) if self.features is None else self.features
        fitted = Fitting(
            drawn,
            drawn.sample.fitted_as(self.logarithmic, self.scatter),
            self.treatment,
            self.curves,
            self.network,
            self.share,
            self.widening,
            positions("features", features, names),
            positions("always", self.always, names),
            self._most_indices,
        ).model()
        inputs = drawn.inputs
        parts = fitted.used, fitted.terms, fitted.directions, fitted.link
        self.model_ = FittedModel(inputs, *parts, fitted.state_noise)
        self.component_errors_ = self._by_feature(fitted.errors)
        self.n_outliers_ = drawn.n_outliers
        self._remember(inputs)
        return self


class ChosenIndexRegression(ChosenIndexModel, IndexRegression):
    """The `best_estimator_` of `IndexRegressionCV`: its choices, fitted with no further search.

    A clone that is fitted to the same rows repeats the fit. On other rows it keeps its columns.

    Parameters
    ----------
    features : sequence of int, optional
        The positions of the predictors that the model may use. By default, any that the rows show
        clearly may join those of `curves` and `network`.
    treatment : {"raw", "clipped", "monotone"}, default "raw"
        How long-tailed columns are changed, as in `ColumnTreatment`.
    logarithmic : bool, default False
        Whether the link describes the target's logarithm. Results are still in its own units.
    scatter : float, optional
        The intrinsic scatter by which rows are weighted, if the target has errors.
    curves : dict, optional
        The sum of curves: its "features", "start", "refined", "n_components", "n_knots", "line",
        and the "directions" that it starts from. With "features" alone, it is the mean.
    network : dict, optional
        The network: its "features", its "n_components" and its members' "styles".
    share : float, default 0
        The network's share of the prediction.
    widening : float, default 1
        Stretches the noise, since new rows err more than fitted ones.
    max_components, max_rows, gaps, categorical, always, random_state
        As in `IndexRegressionCV`.

    Attributes
    ----------
    components_, component_errors_, support_, n_outliers_
        As in `IndexRegressionCV`.
    smoother_
        The link. ``smoother_.curves(indices)`` gives what each curve adds to the prediction.
    """


class ChosenIndexClassifier(ChosenIndexModel, IndexClassifier):
    """The `best_estimator_` of `IndexClassifierCV`, with the options of `ChosenIndexRegression`."""
