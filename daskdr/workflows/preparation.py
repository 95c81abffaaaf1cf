"""From a catalog and the options to the rows of a fit."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from daskdr.catalog.catalog import Catalog
from daskdr.catalog.schema import Variable
from daskdr.core.moments import require_squarable
from daskdr.engine.progress import announce
from daskdr.errors import ColumnError, InputError, ignoring_warnings, listed, option, warn
from daskdr.passes.opening import open_rows
from daskdr.passes.overview import Overview, overview
from daskdr.passes.rows import Rows
from daskdr.report.wording import left_out_rows
from daskdr.workflows.choosing import chosen_columns, is_wildcard, single_column
from daskdr.workflows.default_columns import default_columns
from daskdr.workflows.notes import note_oddities
from daskdr.workflows.options import FitOptions

_FEWEST_ROWS = 5
_MANY_CLASSES = 10


@dataclass(frozen=True)
class Prepared:
    """The rows of a fit after their first read, and why each other column is not a feature."""

    rows: Rows
    """With the target that is predicted."""
    joint_rows: Rows
    """The same with every response, as the reducer sees them."""
    overview: Overview
    left_out: dict[str, str]
    errors: dict[str, str]
    """`FitOptions.errors`, in the catalog's own spelling."""


def prepare(catalog: Catalog, options: FitOptions) -> Prepared:
    """Choose the columns, and read the rows once to check them and hold some out."""
    targets = catalog.of(
        single_column(catalog, text, "target").variables[0] for text in options.targets
    )
    several = len(options.targets) > 1
    if several and options.classify:
        raise InputError(f"{option('classify')} takes one {option('target')}.")
    weights = single_column(catalog, options.weights, "weights") if options.weights else None
    groups = single_column(catalog, options.groups, "groups") if options.groups else None
    test = None
    if options.test_where is not None:
        test = catalog.of(
            [Variable(option("test_where"), catalog.schema.condition(options.test_where))]
        )
    errors = {}
    for pair in (options.errors or {}).items():
        noisy, error = (single_column(catalog, text, "errors") for text in pair)
        errors[noisy.columns[0]] = error
    others = [each for each in (weights, groups, *errors.values()) if each]
    features, left_out = _features(catalog, options, targets.columns, others)
    side = {each.columns[0]: each.variables[0] for each in errors.values()}

    def opened(categorical: bool | None) -> Rows:
        return open_rows(
            features.of([*features.variables, *side.values()]),
            targets,
            weights,
            groups,
            categorical=categorical,
            side=list(side),
            test_fraction=options.held_out_share,
            test=test,
            random_state=options.seed,
        )

    classify = False if several else options.classify
    joint = opened(classify)
    rows = joint.one_target()
    with ignoring_warnings(RuntimeWarning):  # `_check` sees overflow.
        seen = overview(rows)
    _check(rows, seen, options)
    note_oddities(rows, seen)
    if classify is None and rows.classes is None and seen.is_binary:
        classified = opened(True)
        if classified.classes is not None and len(classified.classes) == 2:  # Held-out rows too.
            rows = joint = classified
            seen = overview(rows)
    spelled = {name: each.columns[0] for name, each in errors.items()}
    return Prepared(rows, joint, seen, left_out, spelled)


def _features(
    catalog: Catalog, options: FitOptions, targets: list[str], others: list[Catalog]
) -> tuple[Catalog, dict[str, str]]:
    catalog = catalog.extended(None, {name: name for name in targets if name not in catalog}, None)
    excluded = chosen_columns(catalog, options.exclude).scalars().columns if options.exclude else []
    reserved = [each.columns[0] for each in others if each.columns[0] in catalog]
    announce("Choosing the columns")
    if options.features is None:
        choice = default_columns(catalog, targets, exclude=[*excluded, *reserved])
        features, left_out = catalog[choice.features], choice.left_out
    else:
        features, left_out = _named_features(catalog, options, targets, excluded, reserved)
    if left_out:
        parts = [f"{columns} ({reason})" for reason, columns in left_out_rows(left_out, 8)]
        warn(
            f"Not used as predictors: {'; '.join(parts)}. "
            f"Choose your own with {option('features')}."
        )
    return features.scalars(), left_out


def _named_features(
    catalog: Catalog,
    options: FitOptions,
    targets: list[str],
    excluded: list[str],
    reserved: list[str],
) -> tuple[Catalog, dict[str, str]]:
    """A pattern passes over what cannot be a predictor; a name must be one."""
    items = options.features or ()
    chosen = chosen_columns(catalog, items).scalars()
    exact = [item for item in items if not is_wildcard(catalog, item)]
    named = set(chosen_columns(catalog, exact).scalars().columns if exact else ())
    for target in named.intersection(targets).difference(excluded):
        raise ColumnError(f"{target!r} is the target, so it cannot be in {option('features')}.")
    left_out = {
        each.name: "text"
        for each in chosen.variables
        if each.name not in named and catalog.dtype_of(each).kind == "O"
    }
    unwanted = {*targets, *excluded, *left_out, *(set(reserved) - named)}
    if not (kept := [each for each in chosen.variables if each.name not in unwanted]):
        raise ColumnError(
            f"No predictor is left: {option('features')} names only the target, text or "
            f"{option('exclude')}."
        )
    return chosen.of(kept), left_out


def _check(rows: Rows, seen: Overview, options: FitOptions) -> None:
    counts, name = rows.counts, rows.targets[0].name
    if options.test_where is not None and counts.n_test == 0:
        raise InputError(
            f"{option('test_where', options.test_where)} holds out none of the usable rows."
        )
    if counts.n_train < _FEWEST_ROWS:
        raise InputError(
            f"Too few rows: {counts.n_train} left for training, and a fit needs {_FEWEST_ROWS}."
        )
    if rows.classes is not None and len(rows.classes) > max(counts.n_rows / 2, _MANY_CLASSES):
        raise InputError(
            f"The target {name!r} has {len(rows.classes):,} classes in {counts.n_rows:,} rows, so "
            "it names the rows more than it classifies them: choose another."
        )
    spreads = np.diag(seen.moments.covariance)
    require_squarable(spreads, [*rows.names, name])
    if spreads[-1] <= 0:
        what = "has a single class" if rows.classes is not None else "is constant"
        raise InputError(f"The target {name!r} {what} in the training rows: choose another.")
    if (spreads[:-1] <= 0).all():
        raise InputError(f"Every predictor is constant in the training rows: {listed(rows.names)}.")
    if options.held_out_share and counts.n_test == 0:
        warn("No row was held out, as there are so few rows or groups: there is no test error.")
