"""One small fit of everything that can be saved, and all that a user can see of each."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import BaseEstimator

import daskdr as dd
from daskdr.core.projection import Directions
from daskdr.core.search.index_link import IndexLink
from daskdr.core.search.terms import Terms
from daskdr.estimators.saving.store import Group
from daskdr.passes.opening import open_rows

COLUMNS = ["g", "r", "size", "noise"]


def table(n=240, seed=0):
    random = np.random.default_rng(seed)
    t = pd.DataFrame(random.normal(size=(n, 4)), columns=COLUMNS)
    scatter = 0.1 * random.normal(size=n)
    t = t.assign(
        flux=np.exp(1.5 * t["size"]),
        g_err=0.05,
        y=np.tanh(t.g - t.r) + scatter,
        line=t.g - t.r + 3 * scatter,
        product=np.sin(2 * t.g) * np.cos(2 * t.r) + scatter / 3,
        sum=np.sin(2 * t.g) + t["size"] + scatter,
        ring=np.exp(-((t.g - 0.5) ** 2 + t.r**2) * 3)
        + np.exp(-((t.g + 1) ** 2 + (t.r - 1) ** 2) * 3)
        + scatter / 10,
        unrelated=scatter,
        w=random.uniform(0.5, 2, n),
        night=np.arange(n) // 4,
        count=random.poisson(np.exp(t.g / 2)),
    ).round(3)
    kind = np.array(["blue", "green", "red"])[np.digitize(t.y, [-0.5, 0.5])]
    return t.assign(kind=kind, red=(t.y + 3 * scatter > 0) * 1)


def cube(t):
    variables = {name: (("v", "u"), t[name].to_numpy().reshape(-1, 4)) for name in [*COLUMNS, "y"]}
    result = xr.Dataset(variables)
    result["g"].attrs.update(units="mag", long_name="Green light")
    result["y"].attrs.update(units="km/s")
    return result


def spectra(t):
    values = xr.DataArray(t[COLUMNS].to_numpy(), {"band": [4e3, 5e3, 6e3, 7e3]}, ["star", "band"])
    return xr.Dataset({"light": values.assign_attrs(units="Jy"), "y": ("star", t.y.to_numpy())})


def fitted(model, columns=COLUMNS, target="y", n=240, **roles):
    t = table(n)
    return model.fit(t[columns], target and t[target], **{k: t[v] for k, v in roles.items()})


def summary(target="y", **options):
    t = table()
    return dd.summarize(t[COLUMNS], t[target], **options)


def coded():
    t = table()
    t.loc[:9, "r"], t.loc[10:19, "size"], t.loc[20:24, "y"] = -99, -9999, -99
    catalog = dd.open_catalog(t, derive={"colour": "g - r"})
    model = dd.IndexRegression(selector=dd.CSS(n_submodels=100))
    return model.fit(catalog[["colour", "size", "noise"]], catalog["y"])


def several_targets():
    t = table()
    model = dd.IndexRegression(reducer=dd.SIR(n_components="auto"))
    return model.fit(open_rows(t[COLUMNS], t[["y", "sum"]]))


def declared_codes():
    catalog = dd.open_catalog(table(), missing={"g": [-99, 0.5]}, where="size > -2")
    return dd.IndexRegression().fit(catalog[COLUMNS], catalog["y"], catalog["w"])


def weighted_summary():
    t = table()
    return dd.summarize(t[COLUMNS], t.y, t.w, n_slices=6, n_groups=8, groups=t.night)


def from_arrays(model):
    t = table()
    return model.fit(t[COLUMNS].to_numpy("f4"), t.y.to_numpy())


def from_cube():
    catalog = dd.open_catalog(cube(table()), sample_dims=["v", "u"])
    return dd.IndexRegression().fit(catalog[COLUMNS], catalog["y"])


def with_errors():
    catalog = dd.open_catalog(table())
    return dd.SIR(errors={"g": "g_err"}).fit(catalog[COLUMNS], catalog["y"])


def summary_with_errors():
    catalog = dd.open_catalog(table())
    return dd.summarize(catalog[COLUMNS], catalog["y"], n_slices=10, errors={"g": "g_err"})


def analysed():
    return dd.analyze(table()[[*COLUMNS, "y"]], "y").model


def incomplete():
    """The default model of a table with two kinds of gap, a category, limits and errors."""
    t = table()
    t.loc[:19, "g"], t.loc[20:39, "r"] = np.nan, -99
    t["line"] += t.red
    return dd.IndexRegressionCV().fit(
        t[["g", "r", "kind"]], t.line.clip(lower=-1), upper_limit=t.line < -1, y_error=t.g_err
    )


def power_law():
    """An equation for a logarithm, with a level's offset and limits, as `daskdr fit` saves it."""
    t = table()
    y = t.flux**1.5 * np.exp(t.unrelated + (t.kind == "red"))
    model = dd.EquationRegression(max_constants=6)
    return model.fit(t[["flux", "kind"]], y.clip(lower=0.1), upper_limit=y < 0.1).equation_


ONE, TWO, BOTH = ["g"], ["g", "r"], ["y", "sum"]
PLAIN = [
    "SIR", "SAVE", "DirectionalRegression", "SIRAlpha", "SIRSAVE", "PHD", "SeriesIR", "PFC",
    "KernelIR", "NearestNeighborIR", "RegularizedSIR", "SIRQZ", "SparseRidgeSIR", "FunctionalSIR",
    "RefinedIndices", "CSS", "LassoSelector", "IndexRegression", "CurveSumRegression",
    "KernelRegression", "FunctionalKernelRegression",
]  # fmt: skip
SERVED = [
    lambda: dd.SeriesIR(n_terms=3),
    lambda: dd.SeriesIR(basis="legendre", n_terms=3),
    lambda: dd.SeriesIR(basis="bspline", n_terms=4),
    lambda: dd.PFC(),
    lambda: dd.KernelIR(n_bins=16),
    lambda: dd.PHD(),
    lambda: dd.PHD(residuals=True),
    lambda: dd.NearestNeighborIR(),
]

CASES = {name: lambda name=name: fitted(getattr(dd, name)()) for name in PLAIN} | {
    "unfitted": lambda: dd.IndexRegression(
        reducer=dd.SIR(n_slices=(5, 10)), smoother=dd.KernelRegression(bandwidth=np.array([0.5]))
    ),
    "equation": lambda: fitted(dd.EquationRegression(max_constants=6)),
    "equation_by": lambda: dd.EquationClassifier(form="plane").fit_by(
        table()[["g", "r", "kind"]], table().unrelated + table().g / 9 > 0, "kind"
    ),
    "equation_alone": power_law,
    "unfitted_selector": lambda: dd.CSS(subset_size=3),
    "as_pandas": lambda: fitted(dd.SIR().set_output(transform="pandas")),
    "bagged": lambda: fitted(dd.BaggedSIR(n_resamples=5)),
    "alternating": lambda: fitted(dd.AlternatingSIR(n_slices=5), target=BOTH),
    "series_of_curves": lambda: fitted(dd.SeriesIR(grid=[1, 2, 4, 5])),
    "limits": lambda: fitted(dd.IndexRegression(), lower_limit="red", y_error="g_err"),
    "several_targets": several_targets,
    "pooled": lambda: fitted(dd.SIR(n_components=2, n_slices=[4, 8]), sample_weight="w"),
    "redundant": lambda: fitted(dd.SIR(), [*COLUMNS, "g_err"], "kind"),
    "errors": with_errors,
    "isotropic": lambda: fitted(dd.PFC(noise="isotropic")),
    "rsir": lambda: fitted(dd.RegularizedSIR(penalty="rsir", strength=[0.1, 1.0])),
    "grid": lambda: fitted(dd.FunctionalSIR(grid=np.array([0, 1, 3, 4.0]), strength=2)),
    "arrays": lambda: from_arrays(dd.IndexRegression(reducer=dd.SIR(n_components=2))),
    "submodels": lambda: fitted(dd.CSS(submodels=[["g", "r"], ["g", "size"]], keep_fraction=0.5)),
    "monotone": lambda: fitted(dd.ColumnTreatment(), ["g", "flux"], None),
    "clipped": lambda: fitted(dd.ColumnTreatment(method="clipped"), ["g", "flux"], None),
    "kernel_points": lambda: fitted(dd.KernelRegression(), ONE),
    "kernel_cells": lambda: fitted(dd.KernelRegression(max_rows=100), ONE, n=700),
    "kernel_cells_2": lambda: fitted(dd.KernelRegression(bandwidth=0.5, exact=False), TWO),
    "kernel_groups": lambda: fitted(dd.KernelRegression(), ONE, sample_weight="w", groups="night"),
    "kernel_neighbors": lambda: fitted(dd.KernelRegression(n_neighbors=30, exact=False), TWO),
    "kernel_paper": lambda: fitted(dd.KernelRegression(degree=0, candidates="paper"), ONE),
    "kernel_compact": lambda: fitted(
        dd.KernelRegression(kernel="tricube", degree=2, bandwidth=1.5, guard=False), ONE
    ),
    "kernel_metric": lambda: fitted(
        dd.KernelRegression(metric=np.array([[1, -1], [-1, 1.0]]), bandwidth=0.4), TWO
    ),
    "kernel_poisson": lambda: fitted(dd.KernelRegression(family="poisson"), ONE, "count"),
    "kernel_bernoulli": lambda: fitted(dd.KernelRegression(family="bernoulli"), ONE, "red"),
    "kernel_pca": lambda: fitted(dd.FunctionalKernelRegression(metric="pca", n_components=2)),
    "kernel_classes": lambda: fitted(dd.KernelClassifier(bandwidth=0.8), TWO, "kind"),
    "kernel_class_cells": lambda: fitted(dd.KernelClassifier(exact=False), ONE, "red"),
    "density": lambda: fitted(dd.KernelDensity(), TWO, None),
    "density_cells": lambda: fitted(dd.KernelDensity(bandwidth="cv", exact=False), ONE, None),
    "density_metric": lambda: fitted(dd.KernelDensity(metric=np.diag([1, 4.0])), TWO, None),
    "histogram": lambda: fitted(dd.Histogram(bins="cv"), ONE, None),
    "histogram_2": lambda: fitted(dd.Histogram(bins=[3, [-4, 0, 1, 2, 4]]), TWO, None),
    "curves_oblique": lambda: fitted(dd.CurveSumRegression(n_curves=4, max_rows=200), TWO),
    "curves_blend": lambda: fitted(dd.CurveSumRegression(n_neighbors=30), TWO),
    "curves_classes": lambda: fitted(dd.CurveSumClassifier(n_neighbors=40), TWO, "kind"),
    "pipeline_coded": coded,
    "pipeline_declared": declared_codes,
    "pipeline_treated": lambda: fitted(
        dd.IndexRegression(
            reducer=dd.SIR(n_components=2),
            selector=dd.LassoSelector(),
            smoother=dd.CurveSumRegression(),
            columns=dd.ColumnTreatment(),
        ),
        ["g", "r", "flux", "noise"],
        "sum",
    ),
    "pipeline_classes": lambda: fitted(dd.IndexClassifier(), target="kind"),
    "pipeline_cube": from_cube,
    "pipeline_spectra": lambda: dd.IndexRegression().fit(*spectra(table()).data_vars.values()),
    "search_line": lambda: fitted(dd.IndexRegressionCV(max_components=1), target="line"),
    "search_curves": lambda: fitted(dd.IndexRegressionCV(max_components=1)),
    "search_mean": lambda: fitted(dd.IndexRegressionCV(max_components=1), target="unrelated"),
    "search_treated_blend": lambda: fitted(dd.IndexRegressionCV(), ["g", "flux", "noise"], "sum"),
    "search_kernel": lambda: fitted(dd.IndexRegressionCV(), TWO, "ring", n=400),
    "search_two": lambda: fitted(dd.IndexRegressionCV(), TWO, "product", n=400),
    "search_classes": lambda: fitted(dd.IndexClassifierCV(max_components=1), target="kind"),
    "search_binary": lambda: fitted(dd.IndexClassifierCV(max_components=1), target="red"),
    "search_levels": lambda: fitted(dd.IndexRegressionCV(max_components=1), ["g", "kind"], "line"),
    "search_incomplete": incomplete,
    # With more than eight classes, the link is a network alone.
    "search_network": lambda: dd.IndexClassifierCV().fit(
        table()[TWO], pd.qcut(table().line, 9, labels=False)
    ),
    "analysed": analysed,
    "summary": lambda: summary(n_slices=10),
    "summary_served": lambda: summary(
        n_slices=5, covariances=False, sample_size=50, serve=[new() for new in SERVED]
    ),
    "summary_groups": weighted_summary,
    "summary_errors": summary_with_errors,
    "summary_subset": lambda: summary(n_slices=10, serve=dd.PHD())[["r", "g"]],
    "summary_classes": lambda: summary("kind"),
    "summary_pooled": lambda: summary(BOTH, n_slices=4, serve=dd.AlternatingSIR(n_slices=4)),
    "summary_complete": lambda: summary(BOTH, n_slices=[2, 3], multivariate="complete"),
    "summary_marginal": lambda: summary(BOTH, n_slices=4, multivariate="marginal"),
    "summary_kmeans": lambda: summary(BOTH, n_slices=4, multivariate="kmeans"),
}

# What each summary is asked to fit.
_FROM_SUMMARY = {
    "summary": [dd.SIR, dd.SAVE, lambda: dd.CSS(subset_size=2)],
    "summary_served": [lambda: dd.SIR(n_slices=5), *SERVED],
    "summary_groups": [
        lambda: dd.SAVE(n_slices=3),
        lambda: dd.RegularizedSIR(n_slices=6, strength=[0.1, 1]),
    ],
    "summary_errors": [dd.SIR, lambda: dd.SIR(errors={})],
    "summary_subset": [dd.SIR, dd.PHD],
    "summary_classes": [dd.SIR, dd.SAVE],
    "summary_pooled": [lambda: dd.SIR(n_slices=4), lambda: dd.AlternatingSIR(n_slices=4)],
    "summary_complete": [lambda: dd.SIR(n_slices=[2, 3], multivariate="complete")],
    "summary_marginal": [lambda: dd.SAVE(n_slices=4, multivariate="marginal")],
    "summary_kmeans": [lambda: dd.SIR(n_slices=4, multivariate="kmeans")],
}
# These attributes are seen through the methods that use them.
_OBJECTS = ("model_", "treatment_")
_OF_EQUATIONS = [
    "columns", "target", "log_target", "n_constants", "n_samples", "constants", "covariance",
    "scatter", "scatter_error", "validated_error",
]  # fmt: skip
_ROW_METHODS = [
    "predict", "predict_proba", "predict_std", "predict_outside", "standard_error", "transform",
    "predict_derivative", "diagnose", "curves", "score_samples", "predict_mode",
]  # fmt: skip


def new_rows(name):
    """Rows that no model has seen. Some hold a code, lack a value or lie far out."""
    t = table(12, seed=1)
    t.loc[0, "g"], t.loc[1, "r"], t.loc[2, "g"] = np.nan, -99, 9
    if name == "arrays":
        return t[COLUMNS].to_numpy()
    if name == "pipeline_cube":
        return cube(t)
    return spectra(t)["light"] if name == "pipeline_spectra" else t


def observe(name, model):
    """All that a user can see of a case, as a flat dictionary of plain values."""
    with warnings.catch_warnings(action="ignore"):
        if isinstance(model, dd.Summary):
            seen = _of_summary(name, model)
        elif isinstance(model, dd.Equation):
            seen = {"attributes": model, "predict": model.predict(new_rows(name))}
        else:
            seen = {"attributes": model} | (
                _results(model, new_rows(name)) if hasattr(model, "n_samples_") else {}
            )
        return dict(_flat("", seen))


def _of_summary(name, summary):
    seen = {key: getattr(summary, key) for key in ("n_samples", "n_features", "names")}
    seen |= {"repr": repr(summary), "fits": [new().fit(summary) for new in _FROM_SUMMARY[name]]}
    seen["transform"] = seen["fits"][0].transform(new_rows(name))
    if name == "summary_served":
        for number in 0, 1, 3:
            test = dd.dimension_test(
                _FROM_SUMMARY[name][number](), summary, method="permutation", n_resamples=20
            )
            seen[f"test_{number}"] = test
    return seen


def _results(model, rows):
    seen = {"to_xarray": model.to_xarray()} if hasattr(model, "to_xarray") else {}
    for method in _ROW_METHODS:
        if hasattr(model, method):
            try:
                seen[method] = getattr(model, method)(rows)
            except dd.InputError:  # Not every kernel has derivatives.
                assert method == "predict_derivative"
    if hasattr(model, "predict_quantiles"):
        seen["quantiles"] = model.predict_quantiles(rows, [0.005, 0.1, 0.5, 0.95])
        seen["density"] = model.predict_density(rows, np.linspace(-2, 2, 5))
    if hasattr(model, "formula"):
        seen["formula"] = [model.formula(k, digits=6) for k in range(model.n_components_)]
        if isinstance(rows, pd.DataFrame):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / "predicted.parquet"
                dd.predict(model, rows, path, impute=True)
                seen["imputed"] = pd.read_parquet(path)
    return seen


def _flat(prefix, value):
    if isinstance(value, IndexLink):  # The default model's `smoother_` is seen in its predictions.
        return
    if isinstance(value, BaseEstimator):
        names = [n for n in dir(value) if n.endswith("_") and not n.startswith("_")]
        state = {n: getattr(value, n) for n in names if n not in _OBJECTS and hasattr(value, n)}
        value = {"class": type(value).__name__, **value.get_params(deep=False), **state}
    elif isinstance(value, dd.Equation):
        value = {name: getattr(value, name) for name in _OF_EQUATIONS}
    elif isinstance(value, Directions):
        value = {"mean": value.mean, "components": value.components}
    elif isinstance(value, Terms):
        value = {"labels": value.labels, "fills": value.fills}
    elif isinstance(value, xr.Dataset):
        value = {name: variable.values for name, variable in value.variables.items()}
    elif isinstance(value, pd.DataFrame):
        value = dict(value.items())
    elif isinstance(value, xr.DataArray):
        value = {"values": value.values, "dims": list(value.dims), "attrs": value.attrs}
    elif isinstance(value, list | tuple) and not all(map(np.isscalar, value)):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flat(f"{prefix}/{key}", item)
    else:
        yield prefix, np.asarray(value).tolist()


def kinds_in(group):
    members = [each for each in group.values() if isinstance(each, Group)]
    return {str(group.get("kind"))}.union(*map(kinds_in, members))


def assert_same(seen, expected, tolerance=1e-7):
    """Compare two results of `observe`. A later version may show more."""
    assert not expected.keys() - seen.keys()
    for key, value in expected.items():
        if np.asarray(value).dtype.kind == "f":
            np.testing.assert_allclose(
                seen[key], value, tolerance, tolerance / 100, err_msg=key, strict=True
            )
        else:
            np.testing.assert_equal(seen[key], value, err_msg=key)
