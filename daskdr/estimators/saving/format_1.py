"""Format 1, which version 0.1.0 wrote, as the groups of format 2.

Format 1 is one JSON tree of that version's class names and attributes. The names on the left of
the tables here are therefore fixed, whatever becomes of the code.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from daskdr.catalog.locations import Location
from daskdr.core.arrays import Array
from daskdr.estimators.saving.store import Group, read_arrays, verify

if TYPE_CHECKING:
    import zarr

State = dict[str, Any]

# Each class's kind, or None for a record in JSON, and the attributes that were renamed.
_VALUES: dict[str, tuple[str | None, dict[str, str]]] = {
    "Variable": (None, {}),
    "Codes": (None, {"by_field": "by_column"}),
    "TargetScale": (None, {"centre": "center"}),
    "Inputs": ("inputs", {}),
    "Treatment": ("transforms", {"centres": "center", "widths": "width"}),
    "SampledLink": ("curves_link", {"link": "fit", "indices": "x", "weights": "weight"}),
    "Link": ("curves_fit", {"curves": "splines"}),
    "CurveSum": ("splines", {"centres": "center"}),
    "Curve": ("kernel_fit", {}),
    "Density": ("density_fit", {}),
    "Window": ("window", {}),
    "Training": ("training", {}),
    "Points": ("points", {"own": "own_weight"}),
    "Cells": ("cells", {}),
    "Extent": ("extent", {}),
    "Moments": ("moments", {}),
    "Slicer": ("slicer", {"levels": "edges", "centres": "centers"}),
    "Basis": ("basis", {"kind": "form"}),
    "Sample": ("sample", {}),
    "Plan": (None, {}),
}
_ESTIMATORS = {
    "SIR": "sir",
    "BaggedSIR": "bagged_sir",
    "AlternatingSIR": "alternating_sir",
    "SAVE": "save",
    "DirectionalRegression": "directional_regression",
    "SIRAlpha": "sir_alpha",
    "SIRSAVE": "sir_save",
    "PHD": "phd",
    "SeriesIR": "series_ir",
    "PFC": "pfc",
    "KernelIR": "kernel_ir",
    "NearestNeighborIR": "nearest_neighbor_ir",
    "RegularizedSIR": "regularized_sir",
    "FunctionalSIR": "functional_sir",
    "SIRQZ": "sir_qz",
    "SparseRidgeSIR": "sparse_ridge_sir",
    "RefinedIndices": "refined_indices",
    "CSS": "css",
    "LassoSelector": "lasso_selector",
    "ColumnTreatment": "column_treatment",
    "KernelRegression": "kernel_regression",
    "FunctionalKernelRegression": "functional_kernel_regression",
    "KernelClassifier": "kernel_classifier",
    "KernelDensity": "kernel_density",
    "Histogram": "histogram",
    "CurveSumRegression": "curves_regression",
    "CurveSumClassifier": "curves_classifier",
    "IndexRegression": "index_regression",
    "IndexClassifier": "index_classifier",
    "IndexRegressionCV": "index_regression_cv",
    "IndexClassifierCV": "index_classifier_cv",
}
# These repeat the inputs.
_REPEATED = ("n_features_in_", "feature_names_in_", "n_samples_", "missing_counts_", "classes_")
_PRIVATE = {"_inputs": "inputs", "_sklearn_output_config": "output"}


def read(root: zarr.Group, location: Location) -> Any:
    """What a store holds. A damaged one raises KeyError, TypeError or ValueError."""
    attributes: State = dict(root.attrs)
    arrays = read_arrays({name: root[name] for name in attributes["arrays"]}, location)
    verify(attributes["checksum"], attributes["content"], arrays)
    return _decoded(attributes["content"], arrays)


def _decoded(tree: Any, arrays: Mapping[str, Array]) -> Any:
    if isinstance(tree, list):
        return [_decoded(item, arrays) for item in tree]
    if not isinstance(tree, dict):
        return tree
    match tree["type"]:
        case "float":
            return float(tree["text"])
        case "tuple":
            return tuple(_decoded(tree["items"], arrays))
        case "dict":
            return dict(_decoded(tree["items"], arrays))
        case "array":
            return arrays[tree["name"]]
        case "inline":
            return np.array(_decoded(tree["items"], arrays), tree["dtype"]).reshape(tree["shape"])
    state = {name: _decoded(item, arrays) for name, item in tree["state"].items()}
    return _migrated(tree["class"], state)


def _migrated(name: str, state: State) -> Any:
    if name in _ESTIMATORS:
        return _estimator(_ESTIMATORS[name], state)
    if name == "Summary":
        return _summary(state)
    if name not in _VALUES:
        raise ValueError(f"it holds an unknown entry, {name!r}")
    kind, renamed = _VALUES[name]
    members = {renamed.get(key, key): item for key, item in state.items()}
    if kind == "inputs":
        members.update(features=list(state["features"]), targets=list(state["targets"]))
    return members if kind is None else Group(kind=kind, **members)


def _estimator(kind: str, state: State) -> Group:
    """Format 1 does not tell parameters from a user's own attributes, and nor need this."""
    given = {name: item for name, item in state.items() if name == name.strip("_")}
    group = Group(kind=kind, parameters={}, notes=given)
    for name, item in state.items():
        if name not in (*given, *_REPEATED) and not name.startswith("_"):
            group[name.removesuffix("_")] = item
    group.update({new: state[old] for old, new in _PRIVATE.items() if old in state})
    if kind.startswith("curves_"):
        del given["start"]
    if kind == "css" and given["subset_size"] == 10:  # It gave way if there were too few columns.
        given["subset_size"] = "auto"
    if "inputs" not in group:
        return group
    if "_curve" in state:
        classifies = kind == "kernel_classifier"
        link = {"fit": state["_curve"], "metric_map": state["_map"], "classifies": classifies}
        group["model"] = _model(group["inputs"], Group(kind="kernel_link", **link))
    elif "_fitted" in state:
        group["model"] = _model(group["inputs"], state["_fitted"])
    elif "_density" in state:
        group.update(fit=state["_density"], metric_map=state["_map"])
    elif "smoother" in group:
        _gather_pipeline(group, state["_covariance"])
    elif "best_estimator" in group:
        # The search's own parameters chose these columns, so a clone of the winner needs them.
        best = group["best_estimator"]
        best["notes"]["features"] = best["model"]["used"].tolist()
        del group["components"], group["n_components"], group["support"]
    return group


def _model(inputs: Group, link: Group) -> Group:
    used = np.arange(len(inputs["features"]))
    return Group(kind="model", inputs=inputs, used=used, treatment=None, directions=None, link=link)


def _gather_pipeline(group: Group, covariance: Array | None) -> None:
    """Move what predictions depend on into the model, where it covers only the used columns."""
    link, used = group["smoother"]["model"]["link"], np.flatnonzero(group.pop("support"))
    if (factor := group.pop("widening")) != 1:
        link = Group(kind="widened_link", link=link, factor=factor)
    mean, components = group.pop("mean")[used], group.pop("components")[:, used]
    directions = Group(kind="directions", mean=mean, components=components, covariance=covariance)
    group["model"] = model = _model(group["inputs"], link)
    model.update(used=used, directions=directions)
    if group["columns"] is not None:
        whole = group["columns"]["treatment"]
        parts = {name: whole[name][used] for name in ("low", "high", "center", "width")}
        model["treatment"] = Group(kind="transforms", **parts)
    del group["n_components"]


def _summary(state: State) -> Group:
    plan = state["plan"]
    cuts = [
        {
            "rule": rule,
            "count": count,
            "slicers": [number for number, _ in slicings],
            "slice_of_cell": [labels for _, labels in slicings],
        }
        for (rule, count), slicings in plan["cuts"].items()
    ]
    sample, n_paired, sliced = state["sample"], state["n_paired"], plan["with_covariances"]
    statistics = [
        Group(
            kind="slices",
            wanted=list(plan["cuts"]),
            covariances=bool(sliced),
            slicers=plan["slicers"],
            with_covariances=sliced,
            cuts=cuts,
            n_distinct=plan["n_distinct"],
        ),
        Group(kind="bases", wanted=list(plan["bases"]), fitted=plan["bases"]),
        Group(kind="hessians", wanted=list(plan["fits"]), fits=plan["fits"]),
        Group(kind="neighbors", max_rows=n_paired, n_paired=n_paired),
        Group(kind="kept_rows", max_rows=len(sample["rank"]) if sample else 0, sample=sample),
        Group(kind="errors", columns={}, variances=state["error_variances"]),
    ]
    members = {name: state[name] for name in ("inputs", "positions", "n_read")}
    for name in "tables", "groups":
        members[name] = {
            key if isinstance(key, str) else f"cells_{key}": table
            for key, table in state[name].items()
        }
    return Group(kind="summary", statistics=statistics, n_groups=plan["n_groups"], **members)
