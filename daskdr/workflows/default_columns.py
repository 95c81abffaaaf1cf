"""The predictors of a fit for which the user named none."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskdr.catalog.catalog import Catalog
from daskdr.catalog.schema import Variable
from daskdr.core.arrays import Array
from daskdr.errors import ColumnError, listed, option
from daskdr.workflows.column_roles import error_columns, is_identifier
from daskdr.workflows.column_scan import ColumnScan, scan_columns

_MOST_BLOCKS = 12
_ROWS_TO_KEEP = 0.85
_SMALL_LOSS = 0.03


@dataclass(frozen=True)
class ColumnChoice:
    """The columns to use, and why each other one is left out."""

    features: tuple[str, ...]
    left_out: dict[str, str]


def default_columns(
    catalog: Catalog, target: str | Sequence[str], *, exclude: Sequence[str] = ()
) -> ColumnChoice:
    """Every column but text, identifiers, uncertainties, the target's sources and costly ones.

    A large catalog is judged by a dozen blocks, evenly spaced.
    """
    targets = catalog[target].scalars().variables
    unwanted = [*targets, *(catalog[exclude].scalars().variables if exclude else ())]
    skipped = {variable.name for variable in unwanted}
    offered = {
        column.name: [each for each in column.scalars() if each.name not in skipped]
        for column in catalog.variables
    }
    reasons = _reasons_by_name(catalog, offered, targets)
    candidates = [v for parts in offered.values() for v in parts if v.name not in reasons]
    if candidates:
        responses = [each for each in targets if catalog.dtype_of(each).kind != "O"]
        scanned, _ = scan_columns(catalog.of([*candidates, *responses]), most_blocks=_MOST_BLOCKS)
        reasons |= _reasons_by_value(catalog, candidates, scanned)
    features, left_out = [], {}
    for column in catalog.variables:
        names = [variable.name for variable in offered[column.name]]
        kept = [name for name in names if name not in reasons]
        features += [column.name] if len(kept) == (column.width or 1) else kept
        if len({reasons.get(name) for name in names}) == 1 and not kept:
            left_out[column.name] = reasons[names[0]]
        else:
            left_out |= {name: reasons[name] for name in names if name in reasons}
    if not features:
        why = listed(f"{name}: {reason}" for name, reason in left_out.items())
        raise ColumnError(
            f"No column of {catalog.source.label} can serve as a predictor"
            f"{f' ({why})' if why else ''}. Name some with {option('features')}."
        )
    return ColumnChoice(tuple(features), left_out)


def identifiers(catalog: Catalog, variables: Sequence[Variable], scanned: ColumnScan) -> list[int]:
    """The positions of the stored identifiers among the first `variables`."""
    return [
        j
        for j, each in enumerate(variables)
        if each.formula is None
        and is_identifier(
            each.name, catalog.dtype_of(each), scanned.sample.x[:, j], scanned.sample.key
        )
    ]


def affordable(gaps: Array, counts: Array) -> Array:
    """Which columns a fit can have and still keep most rows, given patterns of missing values.

    Columns with few gaps stay even if together they cost more, as long as rows remain to fit.
    """
    # Rows that lack most values are lost to any choice, so no column is blamed for them.
    if counts[usable := 2 * gaps.sum(axis=1) <= gaps.shape[1]].any():
        gaps, counts = gaps[usable], counts[usable]
    total, lacking = counts.sum(), counts @ gaps
    kept, complete = np.zeros(gaps.shape[1], bool), np.ones(len(gaps), bool)
    for j in np.argsort(lacking, kind="stable"):
        remaining = counts[complete & ~gaps[:, j]].sum()
        is_small = lacking[j] <= _SMALL_LOSS * total and remaining > 2 * kept.sum()
        if remaining >= _ROWS_TO_KEEP * total or is_small or (remaining and not kept.any()):
            kept[j], complete = True, complete & ~gaps[:, j]
    return kept


def _sources(catalog: Catalog, variables: Iterable[Variable]) -> set[str]:
    """The stored scalars from which the variables are computed."""
    elements = replace(catalog.of(variables), where=None).reader().elements
    return {name for names in elements.values() for name in names}


def _reasons_by_name(
    catalog: Catalog, offered: dict[str, list[Variable]], targets: Sequence[Variable]
) -> dict[str, str]:
    errors = error_columns(catalog.schema.stored)
    of_target = _sources(catalog, targets)
    reasons = {}
    for column in catalog.variables:
        for variable in offered[column.name]:
            if catalog.dtype_of(column).kind == "O":
                reasons[variable.name] = "text"
            elif column.formula is None and variable.name in of_target:
                reasons[variable.name] = "the target is made from it"
            elif column.formula and of_target & _sources(catalog, [variable]):
                reasons[variable.name] = "made from the same columns as the target"
            elif column.formula is None and column.name in errors:
                owner = errors[column.name]
                reasons[variable.name] = (
                    f"the uncertainty of {owner}" if owner else "an uncertainty"
                )
    return reasons


def _reasons_by_value(
    catalog: Catalog, candidates: list[Variable], scanned: ColumnScan
) -> dict[str, str]:
    labels = identifiers(catalog, candidates, scanned)
    reasons = {candidates[j].name: "an identifier" for j in labels}
    gaps, counts = scanned.patterns()
    has_target = ~gaps[:, len(candidates) :].any(axis=1)
    if counts[has_target].any():
        others = np.setdiff1d(np.arange(len(candidates)), labels)
        for j in others[~affordable(gaps[has_target][:, others], counts[has_target])]:
            share = scanned.n_missing[j] / scanned.n_rows
            reasons[candidates[j].name] = f"missing in {share:.0%} of the rows"
    return reasons
