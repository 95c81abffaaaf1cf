"""How many indices are there? Tests and criteria."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import clone

from daskdr.core.arrays import Array
from daskdr.core.reduction.inference import (
    Law,
    information_criterion,
    ladle,
    projector_agreement,
    tail_sums,
    wobble,
)
from daskdr.core.reduction.whitening import whiten
from daskdr.errors import InputError
from daskdr.estimators.options import number, one_of, whole_number
from daskdr.estimators.reduction import null_laws
from daskdr.estimators.reduction.base import Reducer
from daskdr.estimators.reduction.regularized import SIRQZ, RegularizedSIR
from daskdr.estimators.reduction.sliced import BOOTSTRAP_GROUPS, MAX_RESAMPLES
from daskdr.estimators.reduction.sparse_ridge import SparseRidgeSIR
from daskdr.estimators.reduction.summarizing import reducer_of
from daskdr.estimators.reduction.summary_fit import SummaryFit, null_theory, open_data
from daskdr.passes.rows import Rows
from daskdr.passes.statistics import KeptRows, Needs, Slices
from daskdr.passes.summary import Summary

if TYPE_CHECKING:
    import xarray as xr

_STABLE = 0.9
_PERMUTED_DIMENSIONS = 4


def dimension_test(
    reducer: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    method: str | None = None,
    max_components: int | None = None,
    level: float = 0.05,
    n_resamples: int = 199,
    n_slices: Sequence[int] | None = None,
    max_rows: int = 20_000,
    groups: Any = None,
) -> xr.Dataset:
    """Test, for k = 0, 1, …, whether k indices are enough; or score each k by a criterion.

    In a large catalog any slight curvature is significant, so read the eigenvalues as well.

    Parameters
    ----------
    reducer : reducer
        Such as ``SIR()``. It is not changed. Its `random_state` seeds the resampling. For `SIRQZ`
        and `SparseRidgeSIR`, the test is that of `RegularizedSIR` with the same slices.
    X : Catalog, Summary or array-like
        The columns, or their summary, which then comes alone.
    y : Catalog or array-like, optional
        The target.
    sample_weight : Catalog or array-like, optional
        A weight for each row.
    method : str, optional
        "weighted" is a χ² test that allows for non-normal columns and for scatter that varies with
        y; "chi2" assumes normal columns; "likelihood" is the ratio test of PFC. These are for `SIR`
        and `SAVE` with one slicing, `SeriesIR`, `PFC` and `PHD`. "ladle" and "bootstrap" take any
        reducer, "permutation" any that is not regularised, and "bic" the first-moment ones among
        those. The default is the first of "weighted", "permutation" and "ladle" that applies.
    max_components : int, optional
        The largest k. By default, all that the method can judge; for permutations, 3.
    level : float, default 0.05
        The significance level.
    n_resamples : int, default 199
        Shuffles, or bootstrap replicates.
    n_slices : list of int, optional
        For "bootstrap": numbers of slices to choose among, together with k.
    max_rows : int, default 20000
        The sample, drawn by a second read, on which the permutation test runs, and which gives the
        weights of the weighted test for reducers other than `SIR`.
    groups : Catalog or array-like, optional
        Labels of rows that are resampled together.

    Returns
    -------
    xarray.Dataset
        Along "dimension": `statistic`, `p_value` and `df` for a test, or `criterion`; and
        `eigenvalue`, that of the next direction. `n_components` is the first k that is not
        rejected, or the best k.

    References
    ----------
    Li (1991), Journal of the American Statistical Association 86, 316.

    Luo & Li (2016), Biometrika 103, 875.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> y = X[:, 0] + np.random.default_rng(1).normal(size=2000)
    >>> int(daskdr.dimension_test(daskdr.SIR(), X, y)["n_components"])
    1
    """
    import xarray as xr

    reducer = _with_ordered_directions(reducer_of(reducer))
    most = np.inf if max_components is None else whole_number("max_components", max_components, 0)
    number("level", level, 0, 1, closed=False)
    whole_number("n_resamples", n_resamples, 2, MAX_RESAMPLES)
    whole_number("max_rows", max_rows, 100)
    data = open_data(reducer, X, y, sample_weight, groups)
    theory = null_theory(reducer, data)
    method = _applicable(reducer, theory, method)
    if n_slices is not None and (method != "bootstrap" or not hasattr(reducer, "n_slices")):
        raise InputError("n_slices is for method='bootstrap', with a reducer that slices.")

    # Independent errors of measurement do not change the number of indices, so none is corrected.
    needs = _needs(method, theory, max_rows)
    if n_slices is not None:
        fit, result = _choose_slices(reducer, data, needs, n_slices, most, n_resamples)
    else:
        fit = SummaryFit.of(reducer, data, needs, corrected=False)
        if method not in ("bootstrap", "ladle"):
            fit.require_inverse()
        if method == "bootstrap":
            result = _bootstrap(fit, most, n_resamples)
        elif method in ("bic", "ladle"):
            result = _criterion(fit, method, most, n_resamples)
        else:
            columns = _test(fit, method, theory, most, n_resamples)
            result = xr.Dataset({name: ("dimension", each) for name, each in columns.items()})
            result["n_components"] = np.cumprod(columns["p_value"] <= level).sum()
    if "dimension" not in result.coords:
        result.coords["dimension"] = np.arange(result.sizes["dimension"])
    eigenvalues = np.append(fit.reducer.eigenvalues_, 0.0)
    result["eigenvalue"] = ("dimension", eigenvalues[result["dimension"].values])
    return result.assign_attrs(method=method, n_samples=fit.summary.n_samples)


def _with_ordered_directions(reducer: Reducer) -> Reducer:
    """A stand-in for a method whose directions all change with the number that is asked for."""
    if not isinstance(reducer, SIRQZ | SparseRidgeSIR):
        return reducer
    shared = ("n_components", "n_slices", "standardize", "errors", "random_state")
    return RegularizedSIR(**{name: getattr(reducer, name) for name in shared})


def _applicable(reducer: Reducer, theory: str | None, method: str | None) -> str:
    plain = not reducer._takes_wide_data()
    applies = {
        "weighted": theory is not None,
        "chi2": theory is not None,
        "likelihood": theory in ("sir", "series"),
        "permutation": plain,
        "ladle": True,
        "bootstrap": True,
        "bic": plain and reducer._first_moment,
    }
    usable = [name for name in applies if applies[name]]
    if method is None or one_of("method", method, applies) in usable:
        return method or usable[0]
    listed = ", ".join(map(repr, usable))
    raise InputError(f"The method {method!r} does not apply to {reducer!r}. Use one of {listed}.")


def _needs(method: str, theory: str | None, max_rows: int) -> Needs:
    if method == "weighted" and theory == "sir":
        return Needs(Slices(covariances=True))
    if method in ("weighted", "permutation"):
        return Needs(KeptRows(max_rows))
    return Needs(n_groups=BOOTSTRAP_GROUPS * (method in ("ladle", "bootstrap")))


def _test(
    fit: SummaryFit, method: str, theory: str | None, most: float, n_resamples: int
) -> dict[str, Array]:
    count = int(min(fit.spectrum.directions.shape[1], most + 1))
    if method == "permutation":
        count = min(count, _PERMUTED_DIMENSIONS) if most == np.inf else count
        found = null_laws.permuted_statistics(fit, count, n_resamples)
        return {"statistic": found[0], "p_value": (found >= found[0] - 1e-9).mean(axis=0)}
    laws_of = {"save": null_laws.save_laws, "phd": null_laws.hessian_laws}.get(
        theory or "", null_laws.first_moment_laws
    )
    statistics, laws = laws_of(fit, count, method == "weighted")
    if method == "likelihood":
        unexplained = np.maximum(1 - fit.spectrum.eigenvalues, 1e-300)
        statistics = -fit.n * tail_sums(np.log(unexplained))[:count]
    return {
        "statistic": statistics,
        "df": np.array([law.df for law in laws]),
        "p_value": np.array(list(map(Law.tail, laws, statistics))),
    }


def _criterion(fit: SummaryFit, method: str, most: float, n_resamples: int) -> xr.Dataset:
    import xarray as xr

    sizes, p = fit.reducer._sizes(fit.summary, fit.spectrum), fit.whitening.rank
    if method == "bic":
        n_terms = fit.reducer._inverse_mean(fit.summary)[2]
        scores = information_criterion(sizes, p, n_terms, fit.n)[: int(min(p, most + 1))]
        return xr.Dataset({"criterion": ("dimension", scores), "n_components": scores.argmax()})
    usual = p - 1 if p <= 10 else p / np.log(p)
    count = int(min(usual, most, fit.spectrum.directions.shape[1]))
    whitening, wobbles = whiten(fit.covariance).matrix, []
    coordinates = fit.covariance @ whitening
    full = coordinates.T @ fit.spectrum.directions[:, :count]
    for replicate, spectrum in fit.replicates(n_resamples, count):
        # The symmetric root keeps each replicate's coordinates closest to the full sample's.
        values, vectors = np.linalg.eigh(whitening.T @ replicate.total.covariance @ whitening)
        root = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
        wobbles.append(wobble(full, root @ (coordinates.T @ spectrum.directions[:, :count])))
    scores = ladle(sizes, np.mean(wobbles, axis=0))
    return xr.Dataset({"criterion": ("dimension", scores), "n_components": scores.argmin()})


def _bootstrap(fit: SummaryFit, most: float, n_resamples: int) -> xr.Dataset:
    import xarray as xr

    count = int(max(min(fit.whitening.rank - 1, most, fit.spectrum.directions.shape[1]), 1))

    def orthonormal(directions: Array, covariance: Array) -> Array:
        leading = directions[:, :count]
        whitening = whiten(leading.T @ covariance @ leading)
        return np.pad(leading @ whitening.matrix, [(0, 0), (0, count - whitening.rank)])

    full, agreements = orthonormal(fit.spectrum.directions, fit.covariance), []
    for replicate, spectrum in fit.replicates(n_resamples, count):
        own = replicate.total.covariance
        directions = orthonormal(spectrum.directions, own)
        agreements.append(projector_agreement(full, fit.covariance, directions, own))
    scores = np.mean(agreements, axis=0)
    return xr.Dataset(
        {"criterion": ("dimension", scores), "n_components": np.cumprod(scores >= _STABLE).sum()},
        {"dimension": np.arange(1, count + 1)},
    )


def _choose_slices(
    reducer: Reducer,
    data: Rows | Summary,
    needs: Needs,
    n_slices: Sequence[int],
    most: float,
    n_resamples: int,
) -> tuple[SummaryFit, xr.Dataset]:
    import xarray as xr

    counts = list(dict.fromkeys(np.ravel(n_slices).tolist()))
    variants = [reducer_of(clone(reducer).set_params(n_slices=count)) for count in counts or [None]]
    for variant in variants:
        needs |= variant._all_needs(data.n_features)
    summary = SummaryFit.of(variants[0], data, needs, corrected=False).summary
    fits = [SummaryFit.of(variant, summary, needs, corrected=False) for variant in variants]
    parts = [_bootstrap(fit, most, n_resamples) for fit in fits]
    result = xr.concat(parts, "n_slices", join="outer").assign_coords(n_slices=counts)
    found = result["n_components"].values
    scores = result["criterion"].sel(dimension=max(found.max(), 1)).values
    best = int(np.where(found == found.max(), scores, -np.inf).argmax())
    return fits[best], result.assign(n_components=found.max(), best_n_slices=counts[best])
