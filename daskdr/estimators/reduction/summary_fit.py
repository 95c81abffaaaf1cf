"""A fitted reducer beside its summary: what tests and resampling start from."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone

from daskdr.core.arrays import Array
from daskdr.core.reduction.inference import moments_of
from daskdr.core.reduction.matrices import Slices, basis_factor, slice_factor
from daskdr.core.reduction.spectrum import Spectrum
from daskdr.core.reduction.whitening import Whitening
from daskdr.core.sample import Sample
from daskdr.errors import InputError
from daskdr.estimators.reduction.base import Reducer, TooFewRowsError, refuse_beside_summary
from daskdr.estimators.reduction.second_moment import PHD, SAVE
from daskdr.estimators.reduction.slice_free import BasisReducer
from daskdr.estimators.reduction.sliced import SIR
from daskdr.passes.moments import require_memory
from daskdr.passes.opening import as_seed
from daskdr.passes.rows import Rows
from daskdr.passes.statistics import Bases, Errors, Needs, plain_cuts
from daskdr.passes.summary import Summary


def open_data(reducer: Reducer, X: Any, y: Any, sample_weight: Any, groups: Any) -> Rows | Summary:
    """The arguments of a test as rows, or as the summary that they are. Nothing is read."""
    if isinstance(X, Summary):
        refuse_beside_summary(y, sample_weight, groups)
        return X
    return X if isinstance(X, Rows) else reducer._open_rows(X, y, sample_weight, groups)


def null_theory(reducer: Any, data: Rows | Summary) -> str | None:
    """Which asymptotic theory covers the reducer: "sir", "series", "save", "phd" or none."""
    if isinstance(reducer, SIR | SAVE):
        known = data if isinstance(data, Rows) else data.inputs
        n_targets, categorical = len(known.targets), known.classes is not None
        cuts = {cut for each in reducer._cuts() for cut in plain_cuts(each, n_targets, categorical)}
        pooled = len(cuts) > 1 or (n_targets > 1 and reducer.multivariate == "pooled")
        return None if pooled else "sir" if isinstance(reducer, SIR) else "save"
    if isinstance(reducer, BasisReducer) and not reducer._takes_wide_data():
        return "series"
    return "phd" if isinstance(reducer, PHD) else None


@dataclass(frozen=True)
class SummaryFit:
    """A clone of a reducer, fitted to a summary that also holds what a test needs."""

    reducer: Any
    summary: Summary

    @classmethod
    def of(
        cls, reducer: Reducer, data: Rows | Summary, also: Needs, *, corrected: bool
    ) -> SummaryFit:
        """Read if need be, and fit. Unless `corrected`, stated errors are ignored."""
        reducer, rows = clone(reducer), None
        if isinstance(data, Rows):
            reducer._require_rows(data.most_rows, data.n_features)
            _, _, rows, summary = reducer._read(data, also)
        else:
            summary = reducer._served(data, None, also)
        if not corrected:
            reducer.errors, summary = None, summary.omitting(Errors)
        return cls(reducer._fit_summary(summary, rows)._announced(), summary)

    def require_inverse(self) -> None:
        """Refuse a fit that was regularised for want of rows, where a test assumes none."""
        if self.reducer._is_penalized(n := self.summary.n_samples, p := self.summary.n_features):
            raise TooFewRowsError(
                f"This test needs more rows than columns, but has {n:,} rows of {p:,} columns. "
                "Use dimension_test with method='ladle' or 'bootstrap'."
            )

    @property
    def n(self) -> float:
        """The number of rows that tests count."""
        return self.summary.inputs.n_effective

    @property
    def sample(self) -> Sample:
        """The rows that were kept."""
        assert self.summary.sample is not None
        return self.summary.sample

    @property
    def sample_y(self) -> Array:
        """Their responses."""
        assert self.sample.y is not None
        return self.sample.y

    @cached_property
    def whitening(self) -> Whitening:
        """The whitening of the full sample."""
        whitening: Whitening = self.reducer._whitened(self.summary)[1]
        return whitening

    @cached_property
    def spectrum(self) -> Spectrum:
        """All the directions that the method gives."""
        spectrum: Spectrum = self.reducer._spectrum(*self.reducer._whitened(self.summary))
        return spectrum

    @cached_property
    def covariance(self) -> Array:
        """The covariance of the columns."""
        return np.asarray(self.reducer._corrected(self.summary).total.covariance)

    @cached_property
    def whitened_sample(self) -> Array:
        """The kept rows, centred and whitened."""
        return np.asarray((self.sample.x - self.summary.total.mean) @ self.whitening.matrix)

    def whitened(self, directions: Array) -> Array:
        """Directions in whitened coordinates."""
        return np.asarray(self.whitening.matrix.T @ self.covariance @ directions)

    def slices(self) -> Slices:
        """The whitened slices, with their covariances."""
        cells = self.summary.slicings(self.reducer._cuts(), covariances=True)[0]
        return Slices.of(cells, self.whitening.matrix)

    def covariance_of(self, terms: Callable[[slice], Array]) -> Array:
        """The covariance of many terms per kept row."""
        width = terms(slice(1)).shape[1]
        require_memory(8 * width**2, "This test's fourth moments", "Use another method.")
        return moments_of(terms, len(self.sample), self.sample.weight).covariance

    def response_terms(self) -> tuple[Array, Callable[[Array], Array]]:
        """Cov(z, g) for whitened columns z, and g(y): uncorrelated terms of variance one."""
        summary, p = self.summary, self.summary.n_features
        if isinstance(self.reducer, BasisReducer):
            joint = summary.joined(self.reducer._basis())
            basis = summary.get(Bases).fitted[self.reducer._basis()]
            factor, whitening = basis_factor(joint, p)
            return (
                self.whitening.matrix.T @ factor,
                lambda y: (basis(y) - joint.mean[p:]) @ whitening,
            )
        name, labels = next(summary.cells(self.reducer._cuts()))
        filled = np.bincount(labels, summary.tables[name].weight) > 0
        slices, slicer = (
            summary.slicings(self.reducer._cuts())[0],
            summary.slicer(self.reducer._cuts()),
        )
        turn, terms = slice_terms(slices.weight / slices.weight.sum())
        of_cell = (np.cumsum(filled) - 1)[labels]
        factor = self.whitening.matrix.T @ slice_factor(slices) @ turn
        return factor, lambda y: terms[of_cell[slicer(y)]]

    def replicates(self, count: int, least: int) -> Iterator[tuple[Summary, Spectrum]]:
        """Each bootstrap replicate that gives `least` directions or more, and its solution."""
        summary = self.reducer._corrected(self.summary)
        if np.count_nonzero(summary.groups["joint"].weight) < 5:
            raise InputError("The bootstrap needs at least 5 distinct rows, or groups of rows.")
        solver, n_solved = clone(self.reducer), 0
        vars(solver).update(
            vars(self.reducer), errors=None, n_components=self.reducer.n_components_
        )
        for replicate in summary.replicates(count, as_seed(self.reducer.random_state)):
            try:
                spectrum = solver._spectrum(*solver._whitened(replicate))
            except InputError:  # It drew too few distinct rows.
                continue
            if spectrum.directions.shape[1] >= least:
                n_solved += 1
                yield replicate, spectrum
        if n_solved < max(count // 2, 2):
            raise InputError(
                f"Only {n_solved} of {count} bootstrap replicates had rows enough for {least} "
                "direction(s). Ask for fewer."
            )


def slice_terms(shares: Array) -> tuple[Array, Array]:
    """A rotation of H slices to H − 1 contrasts, and each slice's value of those contrasts."""
    turn = np.linalg.qr(np.sqrt(shares)[:, None], mode="complete")[0][:, 1:]
    return turn, turn / np.sqrt(shares)[:, None]
