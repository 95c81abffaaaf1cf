"""What all reducers share: rows become a summary, and a summary becomes directions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from daskdr.core.arrays import Array
from daskdr.core.projection import index_names, project
from daskdr.core.reduction.joint import ordered_within, precise_directions, unexplained_shares
from daskdr.core.reduction.spectrum import (
    Spectrum,
    largest_root,
    oriented,
    solve_factor,
)
from daskdr.core.reduction.whitening import Whitening, varying, whiten
from daskdr.errors import InputError, holding_warnings, listed, warn
from daskdr.estimators.base import Estimator
from daskdr.estimators.options import parameter_name, whole_number
from daskdr.passes.limits import RealTarget
from daskdr.passes.moments import read_summary
from daskdr.passes.rows import Rows
from daskdr.passes.statistics import Errors, Needs, cells_table, error_positions
from daskdr.passes.summary import Summary

if TYPE_CHECKING:
    import xarray as xr

# The noise of second moments grows with their signal, so a larger eigenvalue earns no more trust.
_MOST_TRUSTED = 0.25
# Joint indices may leave a response this much more unexplained variance than its own would.
_NEGLIGIBLE_LOSS = 1e-3
_CHANCE = 0.002


class TooFewRowsError(InputError):
    """There are no more rows than columns, so only a regularised method can fit.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(40, 60))
    >>> try:
    ...     model = daskdr.SIR().fit(X, X[:, 0])
    ... except daskdr.TooFewRowsError:
    ...     model = daskdr.RegularizedSIR().fit(X, X[:, 0])
    >>> model.components_.shape
    (1, 60)
    """


class Reading(NamedTuple):
    """A reducer's summary, and the rows behind it."""

    rows: Rows
    real_target: RealTarget | None
    summarized: Rows
    """The rows as the summary saw them: treated, and with their limits completed."""
    summary: Summary


class Reducer(TransformerMixin, Estimator):
    """Finds indices ``(x - mean_) @ components_.T`` that carry what x says about y.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        One direction per row, in the columns' units. Each index has variance one.
    eigenvalues_ : ndarray of shape (n_features,)
        The strength of each direction that the method ranks, strongest first.
    mean_ : ndarray of shape (n_features,)
    n_components_ : int
    redundant_ : list of str
        Columns that are constant or a combination of earlier ones. They get zero weight.
    n_samples_ : int
        The number of rows used.
    missing_counts_ : dict
        For each column that lacked values, how many rows did.
    """

    _categorical: ClassVar[bool | None] = None
    _several_targets: ClassVar[bool] = False
    _first_moment: ClassVar[bool] = True
    """Whether the method works from `_inverse_mean`. If not, it writes its own `_spectrum`."""
    _takes_single: ClassVar[bool] = True

    n_components: int | str
    errors: Mapping[str, str] | None = None

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        upper_limit: Any = None,
        lower_limit: Any = None,
        y_error: Any = None,
    ) -> Self:
        """Read the rows and fit, or fit from a `Summary` without reading anything.

        Parameters
        ----------
        X : Catalog, Summary, array, DataFrame, or a Dask or xarray object
            The columns. A `Summary` is given alone.
        y : Catalog or array-like, optional
            The target, unless X is a `Summary`.
        sample_weight : Catalog or array-like, optional
            A weight for each row.
        groups : Catalog or array-like, optional
            A label for each row. Rows that share one stay together in folds and resamples.
        upper_limit, lower_limit : Catalog or array-like of bool, optional
            True where the real value lies below, or above, its `y`. First-moment reducers take
            limits, for one more read of X.
        y_error : Catalog or array-like, optional
            The standard errors of `y`, which weight the rows. The same reducers take them.

        Returns
        -------
        self
            The fitted estimator.
        """
        roles = {"upper_limit": upper_limit, "lower_limit": lower_limit, "y_error": y_error}
        if not isinstance(X, Summary):
            return self._fit(X, y, sample_weight, groups, **roles)
        refuse_beside_summary(y, sample_weight, groups, *roles.values())
        return self._fit_summary(X)._announced()

    def transform(self, X: Any) -> Any:
        """The indices of each row.

        Parameters
        ----------
        X : Catalog, array, DataFrame, or a Dask or xarray object
            The rows. The result is lazy if they are.

        Returns
        -------
        array of shape (n_rows, n_components)
            NaN for a row that lacks a value.
        """
        check_is_fitted(self)
        used = self._used_features()
        function = partial(project, self.mean_[used], self.components_[:, used])
        labels = np.arange(1, self.n_components_ + 1)
        return self._apply(X, function, "index", ("component", labels))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the indices: index_1, index_2 and so on.

        Parameters
        ----------
        input_features : array-like of str, optional
            Not used. scikit-learn's pipelines pass it.

        Returns
        -------
        ndarray of shape (n_components,)
            The names, as objects.
        """
        check_is_fitted(self)
        return np.array(index_names(self.n_components_), object)

    def to_xarray(self) -> xr.Dataset:
        """The directions, means and eigenvalues, with labels.

        Returns
        -------
        xarray.Dataset
            ``components``, ``mean`` and ``eigenvalues``.
        """
        import xarray as xr

        check_is_fitted(self)
        return xr.Dataset(
            {
                "components": (("component", "feature"), self.components_),
                "mean": ("feature", self.mean_),
                "eigenvalues": ("order", self.eigenvalues_),
            },
            {
                "component": np.arange(1, self.n_components_ + 1),
                "feature": self._inputs.names,
                "order": np.arange(1, len(self.eigenvalues_) + 1),
            },
            {"method": type(self).__name__, "n_samples": self.n_samples_},
        )

    def _needs(self, n_features: int) -> Needs:
        """What the method needs from the rows, apart from their errors."""
        raise NotImplementedError

    def _inverse_mean(self, summary: Summary) -> tuple[Array, int, float]:
        """C, where CCᵀ is the covariance of E(x | y); its greatest rank; the terms noise fills."""
        raise NotImplementedError

    def _spectrum(self, summary: Summary, whitening: Whitening) -> Spectrum:
        """The method itself."""
        factor, rank, n_terms = self._inverse_mean(summary)
        if not rank:
            self._require_components(0)
        noise = largest_root(whitening.rank, n_terms, summary.inputs.n_effective)
        return solve_factor(whitening.matrix, factor, rank, noise)

    def _most_components(self, n_targets: int, n_classes: int) -> float:
        """A limit on the number of components that the options alone set."""
        return np.inf

    def _takes_wide_data(self) -> bool:
        """Whether the method needs no inverse of the covariance."""
        return False

    def _is_penalized(self, n_rows: int | None, n_features: int) -> bool:
        """Whether it does without that inverse for a table of this size."""
        return self._takes_wide_data()

    def _helpful(self, rows: Rows) -> Needs:
        """What else it keeps when it reads the rows itself, but does not demand of a summary."""
        return Needs()

    def _needs_of_each_target(self) -> Needs:
        """What it takes to solve for each of several responses alone."""
        return Needs()

    def _ordered_spectrum(self, summary: Summary, whitening: Whitening) -> Spectrum:
        """A solution with its floor, whose directions do not depend on how many are wanted."""
        return self._spectrum(summary, whitening)

    def _sizes(self, summary: Summary, spectrum: Spectrum) -> Array:
        """The eigenvalues as tests add them up: free of units, and not negative."""
        return np.maximum(spectrum.eigenvalues, 0)

    def _factor(self, summary: Summary) -> tuple[Array, Array]:
        """The covariance, and C such that the fitted directions solve CCᵀb = λΣb.

        Without inverse means, C is made from the directions. Selectors then seek the columns
        whose own indices come nearest, and take λ as a measure of their noise.
        """
        summary, directions = self._corrected(summary), self.components_.T
        covariance = summary.total.covariance
        if self._first_moment:
            return covariance, self._inverse_mean(summary)[0]
        sizes = self._sizes(summary, Spectrum(self.eigenvalues_[: self.n_components_], directions))
        return covariance, covariance @ directions * np.sqrt(np.clip(sizes, 1e-6, _MOST_TRUSTED))

    def _check_parameters(self) -> None:
        if not (isinstance(self.n_components, str) and self.n_components == "auto"):
            whole_number("n_components (unless 'auto')", self.n_components, 1)
        check_errors(self.errors)

    def _side_columns(self) -> Sequence[str]:
        return list(dict.fromkeys((self.errors or {}).values()))

    def _used_features(self) -> list[int]:
        return list(np.flatnonzero(self.components_.any(axis=0)).tolist())

    def _all_needs(self, n_features: int) -> Needs:
        needs = self._needs(n_features)
        return needs | Needs(Errors(dict(self.errors))) if self.errors else needs

    def _check_shape(self, n_features: int, n_targets: int, classes: Array | None) -> None:
        name = type(self).__name__
        if n_targets > 1 and not self._several_targets:
            raise InputError(f"{name} takes one target, not {n_targets}.")
        if self._categorical is False and classes is not None:
            raise InputError(f"{name} needs a numeric target. For classes, use SIR or SAVE.")
        n_classes = 0 if classes is None else len(classes)
        self._require_components(min(n_features, self._most_components(n_targets, n_classes)))

    def _require_components(self, most: float) -> None:
        if most < 1:
            raise InputError(
                "The target has 1 class or value in the rows used: nothing to predict."
            )
        if isinstance(self.n_components, str) or self.n_components <= most:
            return
        name = parameter_name("n_components")
        raise InputError(
            f"{name}={self.n_components} is more than the {most:.0f} that "
            f"{type(self).__name__} can give here: the limit is set by the independent columns, "
            f"and by the slices, classes or terms of the target. Lower {name}."
        )

    def _require_rows(self, n_rows: int | None, n_features: int) -> None:
        if n_rows and n_rows <= n_features and not self._takes_wide_data():
            raise TooFewRowsError(
                f"{type(self).__name__} needs more rows than columns, but has {n_rows:,} sample"
                f"{'s' * (n_rows > 1)} of {n_features:,} columns. Use a regularised method: "
                "RegularizedSIR, SIRQZ, SparseRidgeSIR, FunctionalSIR or SeriesIR."
            )

    def _summarize(self, rows: Rows, also: Needs | None = None) -> Summary:
        """Read what this reducer needs, and in the same read what `also` asks for."""
        self._check_parameters()
        self._check_shape(rows.n_features, len(rows.targets), rows.classes)
        needs = self._reading_needs(rows)
        return read_summary(rows, needs | also if also else needs)

    def _reading_needs(self, rows: Rows) -> Needs:
        needs = self._all_needs(rows.n_features) | self._helpful(rows)
        counts_each = self.n_components == "auto" and len(rows.targets) > 1
        return needs | self._needs_of_each_target() if counts_each else needs

    def _takes_limits(self) -> bool:
        return self._first_moment

    def _real_target(self, rows: Rows) -> RealTarget | None:
        """The fit that completes the rows, if their target has limits or errors."""
        if not (rows.has_limits or rows.has_errors):
            return None
        if not self._takes_limits():
            raise InputError(
                f"{type(self).__name__} cannot use limits or errors of the target. Use SIR, "
                "SeriesIR or IndexRegressionCV."
            )
        self._check_shape(rows.n_features, len(rows.targets), rows.classes)
        return RealTarget.of(rows, 1 if self.n_components == "auto" else int(self.n_components))

    def _read(
        self, rows: Rows, also: Needs | None = None, treated: Callable[[Rows], Rows] | None = None
    ) -> Reading:
        """Summarise the `treated` rows; again, if rows were lost to a redundant column."""
        with holding_warnings() as held:
            real = self._real_target(ready := treated(rows) if treated else rows)
            summary = self._summarize(ready := real.drawn() if real else ready, also)
            if not (idle := self._costly_columns(rows, summary)):
                return Reading(rows, real, ready, summary)
            rows.selection.withdraw_note(held)
        return self._read(rows.blanked(idle), also, treated)

    def _costly_columns(
        self, rows: Rows, summary: Summary, kept: Array | None = None
    ) -> dict[str, float]:
        """Columns outside `kept` that lose rows, with a constant for each, and their error columns.

        By default, all but the redundant columns are kept.
        """
        if not (lacking := rows.selection.missing_counts):
            return {}
        names, total, sides = rows.names, summary.total, rows.variables("side")
        errors = error_positions(rows, self.errors or {})
        error_of = {name: sides[j].name for name, j in errors.items()}
        gappy = [j for j, name in enumerate(names) if {name, error_of.get(name)} & lacking.keys()]
        if kept is None and gappy:
            # With so few rows, every further column would seem to be a combination of the others.
            is_wide = summary.n_samples <= summary.n_features
            varied = np.flatnonzero(varying(total.covariance, total.mean))
            kept = varied if is_wide else self._whiten(summary).kept
        idle = {names[j]: float(total.mean[j]) for j in gappy if kept is not None and j not in kept}
        needed = {error for name, error in error_of.items() if name not in idle}
        return idle | dict.fromkeys({*error_of.values()} - needed, 0.0)

    def _fit_rows(self, rows: Rows) -> Rows:
        self._require_rows(rows.most_rows, rows.n_features)
        reading = self._read(rows)
        self._fit_summary(reading.summary, reading.summarized)._announced()
        return reading.rows

    def _served(
        self, summary: Summary, rows: Rows | None = None, also: Needs | None = None
    ) -> Summary:
        """A summary that serves this reducer: the one given, or else a new one of `rows`."""
        self._check_parameters()
        self._check_shape(summary.n_features, len(summary.inputs.targets), summary.inputs.classes)
        lacking = summary.lacks(self._all_needs(summary.n_features) | (also or Needs()))
        if lacking is None:
            return summary
        if rows is not None:
            return self._summarize(rows, also)
        served = "" if also and summary.lacks(also) else f": summarize(X, y, serve={self!r})"
        raise InputError(f"This summary lacks {lacking}. Keep that next time{served}.")

    def _fit_summary(self, summary: Summary, rows: Rows | None = None) -> Self:
        """Fit from a summary. Its `rows`, if given, are read only if it falls short."""
        self._fit_served(self._served(summary, rows), rows)
        self._remember(summary.inputs)
        return self

    def _fit_served(self, summary: Summary, rows: Rows | None) -> None:
        if (
            summary.inputs.classes is not None
            and np.count_nonzero(summary.tables[cells_table(0)].weight) < 2
        ):
            self._require_components(0)
        self._require_rows(summary.n_samples, summary.n_features)
        summary, whitening = self._whitened(summary)
        spectrum = self._learn(summary, whitening, rows)
        self._require_components(spectrum.directions.shape[1])
        directions, total = self._kept_directions(spectrum, summary, whitening), summary.total
        assert total.cross is not None
        self.components_ = oriented(directions, total.cross).T.copy()
        self.eigenvalues_ = np.zeros(summary.n_features)
        self.eigenvalues_[: len(spectrum.eigenvalues)] = spectrum.eigenvalues
        self.mean_, self.n_components_, self.redundant_ = total.mean, directions.shape[1], []
        if whitening.rank < summary.n_features:
            self.redundant_ = np.delete(summary.names, whitening.kept).tolist()

    def _announced(self) -> Self:
        """Warn of the redundant columns. A fit that is one step of another leaves it to that."""
        warn_unused(self.redundant_)
        return self

    def _learn(self, summary: Summary, whitening: Whitening, rows: Rows | None) -> Spectrum:
        """Solve, and set the fitted attributes that are the method's own."""
        return self._spectrum(summary, whitening)

    def _count(self, spectrum: Spectrum, summary: Summary, whitening: Whitening) -> int:
        return int(self._kept_directions(spectrum, summary, whitening).shape[1])

    def _kept_directions(self, spectrum: Spectrum, summary: Summary, whitening: Whitening) -> Array:
        if self.n_components != "auto":
            return spectrum.directions[:, : int(self.n_components)]
        least, covariance = spectrum.dimension(), summary.total.covariance
        alone = [self._ordered_spectrum(each, whitening) for each in self._each_target(summary)]
        most = max(least, sum(own.n_real() for own in alone))

        def enough(directions: Array) -> Array:
            counts = (self._enough_for(own, directions[:, : most + 1], summary) for own in alone)
            return directions[:, : max([least, *counts])]

        kept = enough(spectrum.directions)
        if kept.shape[1] == least or self._is_penalized(summary.n_samples, summary.n_features):
            return kept[:, :most]
        # The noise of one response tilts the pooled directions more than a sharper one can bear.
        sharp = precise_directions(
            spectrum, alone, covariance, whitening.matrix, self._first_moment
        )
        return ordered_within(enough(sharp)[:, :most], spectrum, covariance)

    def _enough_for(self, own: Spectrum, directions: Array, summary: Summary) -> int:
        """How many of the joint `directions` carry what a response's `own` solution does."""
        from scipy.special import chdtri

        real, n, p = slice(own.n_real()), summary.inputs.n_effective, summary.n_features
        left = unexplained_shares(directions, own.directions[:, real], summary.total.covariance)
        sizes, allowed = own.eigenvalues[real], np.resize(own.floor, len(own.eigenvalues))[real]
        if self._first_moment and not self._is_penalized(summary.n_samples, p):
            # The less is unexplained, the better a direction is known and the more a tilt costs.
            chance = chdtri(np.maximum(p - 1 - np.arange(len(left)), 1), _CHANCE)[:, None] / n
            allowed = (1 - sizes) * np.maximum(chance, _NEGLIGIBLE_LOSS)
        return min(int((sizes * left > allowed).any(axis=1).sum()) + 1, len(left))

    def _each_target(self, summary: Summary) -> list[Summary]:
        """The summary of each response, if there are several and each was sliced on its own."""
        n_targets = len(summary.inputs.targets)
        each = [summary.one_target(k) for k in range(n_targets)] if n_targets > 1 else []
        return [] if each and each[0].lacks(self._needs_of_each_target()) else each

    def _alone(self, summary: Summary) -> list[tuple[Summary, Self, bool]]:
        """For each response: its summary, this fit solved for it, and whether that beats noise."""
        found = []
        for each in self._each_target(summary):
            spectrum, own = self._ordered_spectrum(*self._whitened(each)), copy(self)
            own.n_components_ = min(spectrum.dimension(), self.n_components_)
            own.components_ = spectrum.directions[:, : own.n_components_].T
            own.eigenvalues_ = spectrum.eigenvalues
            found.append((each, own, spectrum.n_real() > 0))
        return found

    def _whitened(self, summary: Summary) -> tuple[Summary, Whitening]:
        """The summary corrected for errors of measurement, and the whitening of that."""
        whitening = self._whiten(summary)
        if not whitening.rank:
            raise InputError("Every predictor is constant, so there is no direction to find.")
        corrected = self._corrected(summary)
        if corrected is summary:
            return summary, whitening
        before, whitening = whitening, self._whiten(corrected)
        if len(lost := np.setdiff1d(before.kept, whitening.kept)):
            raise InputError(
                f"The stated errors exceed the spread that {summary.names[lost[0]]!r} has beside "
                "the earlier columns. Check the error columns, or leave that column out."
            )
        return corrected, whitening

    def _whiten(self, summary: Summary) -> Whitening:
        total = summary.total
        if self._is_penalized(summary.n_samples, summary.n_features):
            # Only constant columns are set aside.
            kept = np.flatnonzero(varying(total.covariance, total.mean))
            return Whitening(np.empty((summary.n_features, 0)), kept)
        return whiten(total.covariance, total.mean)

    def _corrected(self, summary: Summary) -> Summary:
        stated = {
            name: variance
            for name, variance in summary.error_variances.items()
            if self.errors is None or {name, name.partition("[")[0]} & set(self.errors)
        }
        if not stated:
            return summary
        variances = np.array([stated.get(name, 0.0) for name in summary.names])
        spreads = summary.total.covariance.diagonal()
        for j in np.flatnonzero((variances >= spreads) & (variances > 0)):
            raise InputError(
                f"The errors of {summary.names[j]!r} (rms {variances[j] ** 0.5:.3g}) exceed its "
                f"spread ({spreads[j] ** 0.5:.3g}). Check their units, or leave the column out."
            )
        return summary.without(variances)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self._several_targets
        return tags


def warn_redundant(names: Sequence[str], consequence: str) -> None:
    """Name the columns that add nothing to the others."""
    cause = "constant, or a combination of earlier ones"
    warn(f"Redundant columns ({cause}): {listed(names)}. {consequence}")


def warn_unused(redundant: Sequence[str]) -> None:
    """Name the redundant columns that a finished fit does without, if there are any."""
    if redundant:
        warn_redundant(redundant, "They get zero weight.")


def check_errors(errors: Any) -> None:
    """Refuse an `errors` option that does not map names to names."""
    named = isinstance(errors, Mapping) and all(
        isinstance(name, str) for pair in errors.items() for name in pair
    )
    if errors is not None and not named:
        raise InputError(
            f"errors must map each noisy column's name to that of its error, not {errors!r}."
        )


def refuse_beside_summary(*arguments: Any) -> None:
    """Refuse a target, weights or groups that come with a summary."""
    if any(argument is not None for argument in arguments):
        raise InputError("A Summary already holds all that is known of its rows: pass it alone.")


def first_moment_strengths(reducer: Reducer, n_rows: int, n_features: int) -> Array | None:
    """The eigenvalues summed over targets, if they come from unpenalized means given the target."""
    if not reducer._first_moment or reducer._is_penalized(n_rows, n_features):
        return None
    return np.asarray(reducer.eigenvalues_ * len(reducer._inputs.targets))
