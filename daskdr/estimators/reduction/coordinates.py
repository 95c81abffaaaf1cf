"""Do these columns add anything to the others? Cook's (2004) coordinate tests."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.reduction.inference import Law, outer_rows, save_statistic
from daskdr.core.reduction.whitening import whiten
from daskdr.errors import InputError
from daskdr.estimators.options import one_of, whole_number
from daskdr.estimators.reduction.summarizing import reducer_of
from daskdr.estimators.reduction.summary_fit import SummaryFit, null_theory, open_data
from daskdr.passes.statistics import KeptRows, Needs
from daskdr.passes.summary import Summary, positions_among

if TYPE_CHECKING:
    import xarray as xr


def coordinate_test(
    reducer: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    columns: Any = None,
    method: str | None = None,
    max_rows: int = 20_000,
) -> xr.Dataset:
    """Test that y is independent of some columns, given the others.

    Parameters
    ----------
    reducer : reducer
        `SIR` or `SAVE` with one slicing, `SeriesIR` or `PFC`.
    X : Catalog, Summary or array-like
        The columns, or their summary, which then comes alone.
    y : Catalog or array-like, optional
        The target.
    sample_weight : Catalog or array-like, optional
        A weight for each row.
    columns : list of names or positions, optional
        Columns to test together. By default each column is tested on its own.
    method : {"weighted", "conditional", "general", "chi2"}, optional
        "weighted", the default, assumes that the tested columns have a constant covariance given
        the others. "conditional" also takes the reducer's number of components as true, and has
        more power. "general" assumes neither, and takes its weights from a sample. `SAVE` has only
        "chi2", for normal columns.
    max_rows : int, default 20000
        The size of that sample, which takes a second read.

    Returns
    -------
    xarray.Dataset
        `statistic`, `df` and `p_value`: along "feature", or single numbers if `columns` is given.
        A column that the others determine has a p-value of 1.

    References
    ----------
    Cook (2004), Annals of Statistics 32, 1062.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> y = X[:, 0] + np.random.default_rng(1).normal(size=2000)
    >>> daskdr.coordinate_test(daskdr.SIR(), X, y)["p_value"].values < 0.01
    array([ True, False, False])
    """
    import xarray as xr

    reducer = reducer_of(reducer)
    data = open_data(reducer, X, y, sample_weight, None)
    theory = null_theory(reducer, data)
    if theory in (None, "phd"):
        raise InputError(
            f"There is no coordinate test for {reducer!r} here. Use SIR or SAVE with one slicing "
            "(of several responses, not pooled), SeriesIR or PFC."
        )
    if reducer.errors or (
        isinstance(data, Summary) and data.error_variances and reducer.errors is None
    ):
        raise InputError("Coordinate tests do not allow for errors. Pass errors={} to ignore them.")
    choices = ["chi2"] if theory == "save" else ["weighted", "conditional", "general"]
    method = one_of("method", choices[0] if method is None else method, choices)
    sets = [[j] for j in range(data.n_features)]
    if columns is not None:
        sets = [positions_among(data.names, columns)]
    needs = Needs(KeptRows(whole_number("max_rows", max_rows, 100) * (method == "general")))
    fit = SummaryFit.of(reducer, data, needs, corrected=False)
    fit.require_inverse()

    results = [_test(fit, _null_space(fit, tested), method) for tested in sets]
    table = np.array([(statistic, law.df, law.tail(statistic)) for statistic, law in results])
    result = xr.Dataset(
        {name: ("feature", table[:, j]) for j, name in enumerate(["statistic", "df", "p_value"])},
        {"feature": [", ".join(data.names[j] for j in tested) for tested in sets]},
        {"method": method, "n_samples": fit.summary.n_samples},
    )
    return result if columns is None else result.isel(feature=0)


def _null_space(fit: SummaryFit, tested: list[int]) -> Array:
    """An orthonormal basis of the whitened directions that the other columns cannot reach."""
    if fit.whitening.rank == fit.summary.n_features:
        return np.linalg.qr(fit.whitening.matrix[tested].T)[0]
    others = np.setdiff1d(fit.whitening.kept, tested)
    redundant = np.setdiff1d(np.arange(fit.summary.n_features), [*others, *tested])
    others = np.append(others, redundant)
    whitening = whiten(fit.covariance[np.ix_(others, others)], fit.summary.total.mean[others])
    reached = fit.whitening.matrix.T @ fit.covariance[:, others] @ whitening.matrix
    return np.linalg.qr(reached, mode="complete")[0][:, whitening.rank :]


def _test(fit: SummaryFit, null: Array, method: str) -> tuple[float, Law]:
    q = null.shape[1]
    if q == 0:
        return 0.0, Law.chi2(0)
    if method == "chi2":
        slices = fit.slices()
        df = (len(slices.shares) - 1) * q * (q + 1) / 2
        return fit.n * save_statistic(slices, null), Law.chi2(df)
    factor, terms = fit.response_terms()
    count = fit.reducer.n_components_ if method == "conditional" else factor.shape[1]
    full, without = (
        np.linalg.eigvalsh(each.T @ each)[::-1][:count]
        for each in (factor, factor - null @ (null.T @ factor))
    )
    statistic = fit.n * max((full - without).sum(), 0)
    if method != "general":
        return statistic, Law.of(np.diag(1 - full), q)
    z = fit.whitened_sample
    residuals, tested = terms(fit.sample_y) - z @ factor, z @ null
    return statistic, Law.of(
        fit.covariance_of(lambda rows: outer_rows(residuals[rows], tested[rows]))
    )
