"""Dimension reduction and kernel smoothing for catalogs of any size."""

from typing import Any

__version__ = "0.2.0"

# Names load on first use, so that importing daskdr costs nothing.
_HOMES = {
    "catalog.catalog": ["Catalog", "open_catalog"],
    "engine.cluster": ["cluster"],
    "errors": [
        "ClusterError",
        "ColumnError",
        "DaskdrWarning",
        "InputError",
        "OutputError",
        "ReadError",
    ],
    "estimators.equation.equation": ["Equation"],
    "estimators.equation.estimators": ["EquationClassifier", "EquationRegression", "closed_form"],
    "estimators.index_model": ["IndexClassifier", "IndexRegression"],
    "estimators.reduction.base": ["TooFewRowsError"],
    "estimators.reduction.coordinates": ["coordinate_test"],
    "estimators.reduction.dimension": ["dimension_test"],
    "estimators.reduction.functional": ["FunctionalSIR"],
    "estimators.reduction.regularized": ["RegularizedSIR", "SIRQZ"],
    "estimators.reduction.second_moment": [
        "DirectionalRegression",
        "PHD",
        "SAVE",
        "SIRAlpha",
        "SIRSAVE",
    ],
    "estimators.reduction.slice_free": ["KernelIR", "NearestNeighborIR", "PFC", "SeriesIR"],
    "estimators.reduction.sliced": ["AlternatingSIR", "BaggedSIR", "SIR"],
    "estimators.reduction.sparse_ridge": ["SparseRidgeSIR"],
    "estimators.reduction.stability": ["bootstrap_stability"],
    "estimators.reduction.summarizing": ["summarize"],
    "estimators.saving": ["load", "save"],
    "estimators.search.columns": ["ColumnTreatment"],
    "estimators.search.curve_sum": ["CurveSumClassifier", "CurveSumRegression"],
    "estimators.search.cv": ["IndexClassifierCV", "IndexRegressionCV"],
    "estimators.search.refined": ["RefinedIndices"],
    "estimators.selection.css": ["CSS"],
    "estimators.selection.lasso": ["LassoSelector"],
    "estimators.smoothing.classification": ["KernelClassifier"],
    "estimators.smoothing.density": ["KernelDensity"],
    "estimators.smoothing.functional": ["FunctionalKernelRegression"],
    "estimators.smoothing.histogram": ["Histogram"],
    "estimators.smoothing.regression": ["KernelRegression"],
    "passes.summary": ["Summary"],
    "workflows.analysis": ["Analysis", "analyze"],
    "workflows.conversion": ["Conversion", "convert"],
    "workflows.evaluation": ["evaluate"],
    "workflows.export": ["export_equation", "export_link"],
    "workflows.inspection": ["ColumnSummary", "Inspection", "inspect"],
    "workflows.options": ["FitOptions"],
    "workflows.prediction": ["predict"],
    "workflows.simulation": ["simulate"],
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}

__all__ = sorted([*_HOME_OF, "plot"])


def __getattr__(name: str) -> Any:
    from importlib import import_module

    if name == "plot":
        return import_module("daskdr.report.plot")
    if name not in _HOME_OF:
        raise AttributeError(f"module 'daskdr' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"daskdr.{_HOME_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
