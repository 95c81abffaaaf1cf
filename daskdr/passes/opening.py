"""The arguments of `fit`, checked and gathered into `Rows`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from daskdr.catalog.alignment import Aligned
from daskdr.catalog.catalog import Catalog, as_catalog, open_catalog
from daskdr.catalog.containers import is_instance
from daskdr.catalog.levels import (
    Label,
    count_labels,
    refuse_numbers_as_text,
    require_few_levels,
    sorted_levels,
)
from daskdr.catalog.reader import Values
from daskdr.catalog.schema import Variable
from daskdr.core.arrays import Array
from daskdr.engine.verbs import scan
from daskdr.errors import ColumnError, InputError, option, warn
from daskdr.passes.blocks import RowRules, distinct_labels
from daskdr.passes.rows import Rows

MAX_CLASSES = 1000
MAX_FEATURES = 20_000


def open_rows(
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    *,
    categorical: bool | None = None,
    fit_gaps: bool = False,
    categories: Sequence[str | int] | None = None,
    upper_limit: Any = None,
    lower_limit: Any = None,
    y_error: Any = None,
    side: Sequence[str] = (),
    test_fraction: float = 0.0,
    test: Catalog | None = None,
    random_state: Any = 0,
) -> Rows:
    """The rows of a fit. Nothing is read, except the labels of classes and categories.

    The target is `categorical` by default if it is text. The `side` columns of X are not features.
    Rows are held out where the column `test` is true, or else `test_fraction` of them.

    With `fit_gaps`, a row is used if it has any feature. `categories` names, or numbers, the
    features to take as categorical; unless it is None, text and declared categoricals are too.
    Features that were matched to a fitted model are read as that model's were.
    """
    dims = None
    if is_instance(X, "xarray", "DataArray", "Dataset") and is_instance(y, "xarray", "DataArray"):
        shared = tuple(dim for dim in y.dims if dim in X.dims)
        dims = shared if 0 < len(shared) < len(X.dims) else None
    whole = as_features(X, dims)
    layout = whole.source.layout
    beside = whole[side].scalars() if side else None
    features = whole.of(v for v in whole.variables if not (beside and v in beside.variables))
    if len(features.variables) > MAX_FEATURES:
        raise InputError(
            f"X has {len(features.variables):,} columns; the limit is {MAX_FEATURES:,}."
        )
    named = _named(features, () if categories is None else categories)
    labelled = [] if categories is None else _categorical(features, named)
    require_numbers(
        features.of(v for v in features.variables if v not in labelled) if labelled else features,
        "a predictor",
        " Leave it out, or fit the default model, which takes categories.",
    )
    features = replace(features, tags_gaps=fit_gaps or features.tags_gaps)

    catalogs = {"X": features}
    of_target = {"upper_limit": upper_limit, "lower_limit": lower_limit, "y_error": y_error}
    for role, data in {
        "y": y,
        "sample_weight": sample_weight,
        "groups": groups,
        **of_target,
    }.items():
        if role in of_target and np.isscalar(data):
            raise InputError(f"{role} must have one value per row, not the single value {data!r}.")
        if data is not None:
            fits = layout and set(layout.dims) <= set(getattr(data, "dims", ()))
            catalogs[role] = as_catalog(data, role, layout.dims if layout and fits else None)
            catalogs[role] = catalogs[role].scalars()
            if role != "y" and len(catalogs[role].variables) != 1:
                raise InputError(f"{role} must have one value per row.")
    if "sample_weight" in catalogs:
        require_numbers(catalogs["sample_weight"], "a weight")
    if "y" in catalogs:
        target = catalogs["y"]
        _warn_of_mismatch(X, y, features, target)
        if categorical is None:
            categorical = target.dtype_of(target.variables[0]).kind == "O"
        if not categorical:
            require_numbers(target, "the target of a regression")
        elif len(target.variables) > 1:
            raise InputError("A categorical target must be a single column.")
    for role in [role for role in of_target if role in catalogs]:
        require_numbers(catalogs[role], "an error" if role == "y_error" else "a mask of limits")
        if "y" not in catalogs or categorical or len(catalogs["y"].variables) > 1:
            raise InputError("Limits and errors of the target need a single, numeric target.")
    catalogs |= {role: each for role, each in {"side": beside, "test": test}.items() if each}

    aligned = Aligned(_with_real_zeros(catalogs), verbatim=["groups"])
    if labelled:
        levels = _find_levels(aligned, features.of(labelled), named)
        aligned = aligned.with_role("X", replace(features, levels=levels))
    classes = _find_classes(aligned) if categorical and "y" in catalogs else None
    numbers = None if classes is None else {label: k for k, label in enumerate(classes.tolist())}
    rules = RowRules(as_seed(random_state), test_fraction, numbers, features.source.counted)
    return Rows(aligned, rules, classes, features.variables)


def rows_in_memory(x: Array, y: Array, weight: Array | None, *, categorical: bool = False) -> Rows:
    """Rows that are already clean, so no value is taken for a code."""
    weights = None if weight is None else open_catalog(weight, missing=[])
    return open_rows(
        open_catalog(x, missing=[]), open_catalog(y, missing=[]), weights, categorical=categorical
    )


def as_features(X: Any, sample_dims: tuple[str, ...] | None) -> Catalog:
    """X as a catalog of scalar columns."""
    catalog = as_catalog(X, "X", sample_dims)
    source = catalog.source
    plain = not (isinstance(X, Catalog) or source.named or source.layout or hasattr(X, "iloc"))
    if plain and source.in_memory and catalog.columns == ["X"]:
        raise InputError("X has one dimension. Reshape your data with X.reshape(-1, 1).")
    return catalog.scalars()


def require_numbers(catalog: Catalog, use: str, remedy: str = "") -> None:
    """Refuse text columns, unless they are read as levels."""
    if any(column.is_text for column in catalog.source.columns.values()):
        for variable in catalog.variables:
            if catalog.dtype_of(variable).kind == "O" and variable.name not in catalog.levels:
                raise ColumnError(f"{variable.name!r} holds text, so it cannot be {use}.{remedy}")


def as_seed(random_state: Any) -> int:
    """scikit-learn's forms of `random_state` as one integer."""
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    raise InputError(f"random_state must be a whole number from 0 up, not {random_state!r}.")


def _warn_of_mismatch(X: Any, y: Any, features: Catalog, target: Catalog) -> None:
    """Two slips that would otherwise fit without complaint."""
    repeated = []
    if features.source is target.source:
        repeated = [each.name for each in target.variables if each in features.variables]
    elif is_instance(X, "pandas", "DataFrame") and is_instance(y, "pandas", "Series"):
        repeated = [y.name] if y.name in X and X[y.name].equals(y) else []
        if len(X) == len(y) and not X.index.equals(y.index) and y.index.isin(X.index).all():
            warn("X and y have their labels in different orders, but rows are paired by position.")
    for name in repeated:
        warn(f"The target {name!r} is also among the predictors. Leave it out of X.")


def _with_real_zeros(catalogs: dict[str, Catalog]) -> dict[str, Catalog]:
    """No 0 is guessed to be a code in the target or its errors, whichever role reads them."""
    for own in [catalogs[role] for role in ("y", "y_error") if role in catalogs]:
        fields = sorted(own.sources(own.variables))
        catalogs = {
            role: replace(
                each, codes=replace(each.codes, real_zeros=(*each.codes.real_zeros, *fields))
            )
            if each.source is own.source or each.source.label == own.source.label
            else each
            for role, each in catalogs.items()
        }
    return catalogs


def _named(features: Catalog, categories: Sequence[str | int]) -> set[Variable]:
    """The features that are given by name or by position."""
    found: set[Variable] = set()
    for item in [categories] if isinstance(categories, str) else categories:
        if isinstance(item, str):
            chosen = features[item].scalars().variables
        else:
            is_position = isinstance(item, Integral) and not isinstance(item, bool) and item >= 0
            chosen = features.variables[item : item + 1] if is_position else ()
        if not chosen or not set(chosen) <= set(features.variables):
            raise ColumnError(f"{option('categorical')} names {item!r}, which is not a predictor.")
        found.update(chosen)
    return found


def _categorical(features: Catalog, named: set[Variable]) -> list[Variable]:
    features.source.prepare(features.reader().stored)
    return [
        each
        for each in features.variables
        if each in named
        or features.dtype_of(each).kind == "O"
        or features.schema.field_of(each) in features.source.categorical
    ]


def _find_levels(
    aligned: Aligned, labelled: Catalog, named: set[Variable]
) -> dict[str, tuple[Label, ...]]:
    merge = partial(_merge_levels, labelled.columns)
    found = aligned.scan("X", labelled.reader(), _count_levels, merge, label="Finding the levels")
    for variable, counts in zip(labelled.variables, found, strict=True):
        if variable not in named:
            refuse_numbers_as_text(variable.name, counts)
    return {name: sorted_levels(name, n) for name, n in zip(labelled.columns, found, strict=True)}


def _count_levels(values: Values) -> list[dict[Label, int]]:
    names = [variable.name for variable in values.reader.variables]
    return _merge_levels(names, [[count_labels(each) for each in values.columns().values()]])


def _merge_levels(names: list[str], parts: list[list[dict[Label, int]]]) -> list[dict[Label, int]]:
    merged: list[dict[Label, int]] = []
    for name, *counts in zip(names, *parts, strict=True):
        merged.append(dict(sum(map(Counter, counts), Counter[Label]())))
        require_few_levels(name, merged[-1])
    return merged


def _find_classes(aligned: Aligned) -> Array:
    reader = aligned.readers["y"]
    blocks = aligned.blocks({"y": reader}, profiled=True).map(partial(distinct_labels, MAX_CLASSES))
    classes = np.array(scan(blocks, _merge_labels, label="Finding the classes"))
    name = reader.variables[0].name
    if len(classes) == 0:
        raise InputError(f"No rows are left: none has a value of the target {name!r}.")
    if classes.dtype.kind == "f" and (classes != np.rint(classes)).any():
        raise InputError(f"Unknown label type: {name!r} is continuous, where classes are needed.")
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"The target {name!r} has over {MAX_CLASSES:,} classes, which is the limit."
        )
    return classes


def _merge_labels(parts: list[list[Any]]) -> list[Any]:
    return sorted({label for part in parts for label in part})[: MAX_CLASSES + 1]
