"""The contents of summary.json, from which the report and the terminal's text are also made."""

from __future__ import annotations

import os
import platform
from dataclasses import fields
from importlib.metadata import version
from typing import Any

import numpy as np

import daskdr
from daskdr.catalog.catalog import is_location
from daskdr.catalog.locations import without_secrets
from daskdr.core.arrays import Array
from daskdr.core.gaps import NULL
from daskdr.estimators.index_model import IndexPredictor
from daskdr.passes.rows import Rows
from daskdr.report.observed import column_spreads, pipeline_of
from daskdr.workflows.models import Model
from daskdr.workflows.notes import doubtful_values
from daskdr.workflows.options import FitOptions

_LIBRARIES = ("numpy", "scipy", "numba", "dask", "scikit-learn", "zarr")


def describe_rows(rows: Rows, left_out: dict[str, str]) -> dict[str, Any]:
    """Which rows and columns were used, and why the others were not."""
    counts, (target,) = rows.counts, rows.targets
    return {
        "catalog": rows.catalog.source.label,
        "target": target.name,
        "target_unit": target.unit,
        "task": "regression" if rows.classes is None else "classification",
        "classes": rows.classes,
        "rows_used": counts.n_train + counts.n_test,
        "rows_train": counts.n_train,
        "rows_test": counts.n_test,
        "rows_dropped": counts.n_dropped,
        "rows_upper_limit": counts.n_upper_limits,
        "rows_lower_limit": counts.n_lower_limits,
        "gap_counts": _gap_counts(rows),
        "levels": rows.levels,
        "missing_counts": rows.selection.missing_counts,
        "missing_codes": rows.selection.found_codes,
        "doubtful_values": doubtful_values(rows),
        "left_out": left_out,
        "features": rows.names,
        "units": [feature.unit for feature in rows.features],
    }


def _gap_counts(rows: Rows) -> dict[str, dict[str, int]]:
    """For each predictor, the training rows with each code in it, and with a plain null."""
    names = {kind: f"{code:.15g}" for kind, code in rows.inputs.codes.by_kind().items()}
    names[NULL] = "null"
    return {
        name: {names.get(kind, "another code"): count for kind, count in counts.items()}
        for name, counts in rows.inputs.gap_counts.items()
    }


def describe_model(model: Model, errors: Array | None) -> dict[str, Any]:
    """The indices and the link, if any. `errors` are the coefficients' standard errors."""
    if not isinstance(model, IndexPredictor):
        lists = ("terms", "formulas", "rounded_formulas", "components", "standardized_components")
        nulls = ("component_errors", "eigenvalues", "bandwidth", "neighbors", "search")
        empty = dict.fromkeys(lists, ()) | dict.fromkeys(nulls)
        return {"selected": model.equation_.columns, "n_components": 0, **empty}
    pipeline = pipeline_of(model)
    components = range(pipeline.n_components_)
    spreads = np.zeros(len(pipeline.support_))
    spreads[pipeline.support_] = column_spreads(fitted := model.model_)
    return {
        "selected": fitted.used_names,
        "terms": fitted.terms(fitted.used_names),
        "n_components": pipeline.n_components_,
        "formulas": [model.formula(k) for k in components],
        "rounded_formulas": [model.formula(k, digits=4) for k in components],
        "components": pipeline.components_,
        "component_errors": errors,
        "standardized_components": pipeline.components_ * spreads,
        "eigenvalues": getattr(pipeline.reducer_, "eigenvalues_", None),
        "bandwidth": getattr(pipeline.smoother_, "bandwidth_", None),
        "neighbors": getattr(pipeline.smoother_, "n_neighbors_", None),
        "search": getattr(model, "best_params_", None),
    }


def describe_run(
    source: Any, output: Any, options: FitOptions, estimator: object = None
) -> dict[str, Any]:
    """What repeats the run. No command can, if it was given an `estimator`."""
    parts = source if isinstance(source, list | tuple) else [source]
    named = all(map(is_location, parts))
    catalog = [without_secrets(os.fspath(part)) for part in parts] if named else ["CATALOG"]
    folder = "DIR" if output is None else without_secrets(os.fspath(output))
    versions = {"daskdr": daskdr.__version__, "python": platform.python_version()}
    return {
        "options": {field.name: getattr(options, field.name) for field in fields(options)},
        "command": options.command(catalog, folder)
        if estimator is None
        else f"# In Python: analyze with {estimator!r}",
        "versions": versions | {name: version(name) for name in _LIBRARIES},
    }


def as_plain_data(value: Any) -> Any:
    """`value` with lists for arrays, text for keys, and None for NaN."""
    if isinstance(value, np.ndarray | np.generic):
        return as_plain_data(value.tolist())
    if isinstance(value, dict):
        return {
            key if isinstance(key, str) else _plain_key(key): as_plain_data(value[key])
            for key in value
        }
    if isinstance(value, list | tuple | set | range):
        return [as_plain_data(item) for item in value]
    if isinstance(value, float):
        return value if np.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else repr(value)


def _plain_key(key: Any) -> str:
    return "*" if key is None else f"{key:.15g}"
