"""Which columns a fit rests on, and whether it is too good to be a prediction."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from daskdr.errors import listed, option
from daskdr.estimators.base import Estimator
from daskdr.workflows.notes import correlations
from daskdr.workflows.preparation import Prepared

Importances: TypeAlias = Mapping[str, Mapping[str, Any]]

# Measured laws scatter by several percent of their spread. Identities leave only a model's error.
_ALL_BUT_EXACT = 0.015
# Stated errors are often somewhat too large, and a few residuals may be small by chance.
_BELOW_ERRORS, _FEWEST_JUDGED = 0.7, 20
_TELLING_RISE = 3.0
_TELLING_GAPS = 0.5


def importances_by_name(model: Estimator) -> Importances | None:
    """The model's `importances_`, as a record for each column or set of columns."""
    if (table := getattr(model, "importances_", None)) is None:
        return None
    fields = [field for field in table if field != "name"]
    records: dict[str, dict[str, Any]] = {}
    for k, name in enumerate(table["name"].tolist()):
        if np.isfinite(table["importance"][k]):
            records.setdefault(name, {field: table[field][k] for field in fields})
    return records


def leading_sentence(importances: Importances | None, error: float) -> str | None:
    """The two or three columns that matter most, and the validated error without them."""
    found = importances or {}
    columns = [name for name, each in found.items() if each["kind"] == "column"]
    clear = [
        name for name in columns if found[name]["importance"] > 2 * found[name]["importance_se"]
    ]
    if not columns:
        return None
    leading = sorted(clear or columns, key=lambda name: -found[name]["importance"])[:3]
    parts = [f"{found[name]['error']:.3g} without {name}" for name in leading]
    sets = [name for name, each in found.items() if each["kind"] != "column"]
    if together := [
        name for name in sets if found[name]["importance"] > found[leading[0]]["importance"]
    ]:
        name = max(together, key=lambda each: found[each]["importance"])
        parts.append(f"{found[name]['error']:.3g} without {name} together")
    return f"What matters most: the validated error of {error:.3g} becomes {'; '.join(parts)}."


def leak_sentence(
    prepared: Prepared,
    scores: Mapping[str, Mapping[str, Any]],
    n_scored: int,
    selected: Sequence[str],
    importances: Importances | None,
) -> str | None:
    """If some model is all but exact: say so, and name what it rests on."""
    sample, target = prepared.sample, prepared.rows.targets[0].name
    error, spread = min(each["rmse"] for each in scores.values()), scores["mean"]["rmse"]
    is_classified = prepared.rows.classes is not None
    if error <= _ALL_BUT_EXACT * spread and n_scored >= (_FEWEST_JUDGED if is_classified else 3):
        how = f"{error:.2g}, or {error / spread:.2%} of its spread" if spread else "0"
    elif sample.y_error is not None and n_scored >= _FEWEST_JUDGED:
        stated = sample.y_error[sample.y_error > 0]
        if not len(stated) or error >= _BELOW_ERRORS * (usual := float(np.median(stated))):
            return None
        how = f"{error:.2g}, which is below its own errors of about {usual:.2g}"
    else:
        return None
    return (
        f"Possible leak: {target} is predicted to {how}. The fit rests on "
        f"{listed(_supports(prepared, selected, importances))}. If {target} is computed from "
        f"these, or they from it, leave them out with {option('exclude')}."
    )


def _supports(
    prepared: Prepared, selected: Sequence[str], importances: Importances | None
) -> list[str]:
    """The used columns without which the error grows severalfold, as they enter the model."""
    rows, sample = prepared.rows, prepared.sample
    needed = [
        f", {name}, "  # A set's name lists its columns.
        for name, each in (importances or {}).items()
        if each["kind"] != "leading"
        and each["error"] >= _TELLING_RISE * (each["error"] - each["importance"])
    ]
    telling = [name for name in selected if any(f", {name}, " in each for each in needed)]
    assert sample.y is not None
    of_gaps = dict(
        zip(rows.names, correlations(np.isnan(sample.x).astype(float), sample.y), strict=True)
    )
    return [
        f"the category {name}"
        if name in rows.levels
        else f"the gaps in {name}"
        if abs(of_gaps.get(name, 0)) >= _TELLING_GAPS
        else name
        for name in telling or selected
    ]
