"""The predictors of a fit: those that the user named, or else those that look like predictors."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from daskdr.catalog.catalog import Catalog
from daskdr.catalog.levels import looks_like_numbers
from daskdr.catalog.schema import Variable
from daskdr.core.arrays import Array
from daskdr.engine.progress import announce
from daskdr.errors import ColumnError, listed, option, warn
from daskdr.report.wording import left_out_rows
from daskdr.workflows.choosing import chosen_columns, is_wildcard
from daskdr.workflows.column_roles import error_columns, is_identifier
from daskdr.workflows.column_scan import ColumnScan, scan_columns, scan_labels
from daskdr.workflows.options import FitOptions

_MOST_BLOCKS = 12
_ROWS_TO_KEEP = 0.85
_SMALL_LOSS = 0.03
_FEWEST_VALUES = 5
# An error that was scaled from its value is negative in the few rows where that is.
_STRAY_SIGNS = 0.05
_MOST_LEVELS, _ROWS_PER_LEVEL = 100, 5
_NUMBERS_AS_TEXT = "text that mostly looks like numbers"


@dataclass(frozen=True)
class ColumnChoice:
    """The columns to use, and why each other one is left out."""

    features: tuple[str, ...]
    left_out: dict[str, str]


def choose_features(
    catalog: Catalog,
    options: FitOptions,
    targets: Sequence[Variable],
    *,
    reserved: Sequence[Variable],
    limits: Sequence[Variable],
    required: Sequence[Variable],
    fits_gaps: bool,
    takes_text: bool,
) -> tuple[Catalog, dict[str, str]]:
    """The predictors, and why each other column is left out, which is also announced.

    `reserved` columns have another role, `limits` mark the target's, and `required` must be used.
    """
    names = [each.name for each in targets]
    catalog = catalog.extended(None, {name: name for name in names if name not in catalog}, None)
    excluded = chosen_columns(catalog, options.exclude).scalars().columns if options.exclude else []
    others = [each.name for each in reserved if each.name in catalog]
    for name in {each.name for each in required}.intersection([*names, *excluded]):
        raise ColumnError(f"{name!r} is the target or is excluded, so it cannot be a predictor.")
    announce("Choosing the columns")
    chosen: Sequence[Variable]
    if options.features is None:
        # A flag or a signal-to-noise ratio would give the limits away.
        flags, of_target = catalog.sources(limits), catalog.sources(targets)
        marks = dict.fromkeys(sorted(flags) if flags.isdisjoint(of_target) else (), "marks limits")
        unwanted = [*excluded, *others, *(name for name in marks if name in catalog)]
        choice = default_columns(
            catalog, names, exclude=unwanted, fits_gaps=fits_gaps, takes_text=takes_text
        )
        chosen = catalog[choice.features].scalars().variables if choice.features else ()
        left_out = choice.left_out | marks
    else:
        chosen, left_out = _named(catalog, options, names, excluded, others, takes_text)
    features = {each.name: each for each in (*chosen, *required)}
    left_out = {name: reason for name, reason in left_out.items() if name not in features}
    if not features:
        why = listed(f"{name}: {reason}" for name, reason in left_out.items())
        raise ColumnError(
            f"No column of {catalog.source.label} can serve as a predictor"
            f"{f' ({why})' if why else ''}. Name some with {option('features')}."
        )
    if left_out:
        parts = [f"{columns} ({reason})" for reason, columns in left_out_rows(left_out, 8)]
        warn(
            f"Not used as predictors: {'; '.join(parts)}. "
            f"Choose your own with {option('features')}."
        )
    return catalog.of(features.values()), left_out


def _named(
    catalog: Catalog,
    options: FitOptions,
    targets: list[str],
    excluded: list[str],
    reserved: list[str],
    takes_text: bool,
) -> tuple[Sequence[Variable], dict[str, str]]:
    """A pattern passes over what cannot be a predictor; a name must be one."""
    items = options.features or ()
    chosen = chosen_columns(catalog, items).scalars().variables
    exact = [item for item in items if not is_wildcard(catalog, item)]
    named = set(chosen_columns(catalog, exact).scalars().columns if exact else ())
    for target in named.intersection(targets).difference(excluded):
        raise ColumnError(f"{target!r} is the target, so it cannot be in {option('features')}.")
    unwanted = {*targets, *excluded, *(set(reserved) - named)}
    chosen = tuple(each for each in chosen if each.name not in unwanted)
    left_out = _text_reasons(
        catalog, [each for each in chosen if each.name not in named], takes_text
    )
    if not (kept := [each for each in chosen if each.name not in left_out]):
        raise ColumnError(
            f"No predictor is left: {option('features')} names only the target, text or "
            f"{option('exclude')}."
        )
    return kept, left_out


def default_columns(
    catalog: Catalog,
    target: str | Sequence[str],
    *,
    exclude: Sequence[str] = (),
    fits_gaps: bool = False,
    takes_text: bool = False,
) -> ColumnChoice:
    """Every column but identifiers, uncertainties, the target's sources and unusable ones.

    Those are text, except that of few levels for a fit that `takes_text`, and columns that would
    cost many rows, unless it `fits_gaps`. A large catalog is judged by a dozen blocks.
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
    # Unreadable cells hide a column's signs, so its name alone says if it is an uncertainty.
    for name, owner in error_columns(catalog.schema.stored).items():
        if name in catalog.source.faults:
            reasons[name] = _uncertainty(owner)
    candidates = [each for each in candidates if each.name not in reasons]
    reasons |= _text_reasons(catalog, candidates, takes_text)
    if numeric := [each for each in candidates if catalog.dtype_of(each).kind != "O"]:
        responses = [each for each in targets if catalog.dtype_of(each).kind != "O"]
        scanned, _ = scan_columns(catalog.of([*numeric, *responses]), most_blocks=_MOST_BLOCKS)
        owners = {each.name: c.name for c in catalog.variables for each in offered[c.name]}
        reasons |= _reasons_by_value(catalog, numeric, owners, scanned, fits_gaps)
    features, left_out = [], {}
    for column in catalog.variables:
        names = [variable.name for variable in offered[column.name]]
        kept = [name for name in names if name not in reasons]
        features += [column.name] if len(kept) == (column.width or 1) else kept
        if len({reasons.get(name) for name in names}) == 1 and not kept:
            left_out[column.name] = reasons[names[0]]
        else:
            left_out |= {name: reasons[name] for name in names if name in reasons}
    return ColumnChoice(tuple(features), left_out)


def identifiers(catalog: Catalog, variables: Sequence[Variable], scanned: ColumnScan) -> list[int]:
    """The positions of the stored identifiers among the first `variables`."""
    return [
        j
        for j, each in enumerate(variables)
        if each.formula is None
        and not each.unit
        and is_identifier(
            each.name, catalog.dtype_of(each), scanned.sample.x[:, j], scanned.sample.key
        )
    ]


def uncertainties(
    catalog: Catalog, columns: Sequence[str], scanned: ColumnScan
) -> dict[str, str | None]:
    """`error_columns`, by names and signs. `columns` hold the first scanned values, in order."""
    negative, positive = (scanned.sample.x < 0).sum(axis=0), (scanned.sample.x > 0).sum(axis=0)
    has_both_signs = np.minimum(negative, positive) > _STRAY_SIGNS * (negative + positive)
    return error_columns(catalog.schema.stored, set(compress(columns, has_both_signs)))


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


def _reasons_by_name(
    catalog: Catalog, offered: dict[str, list[Variable]], targets: Sequence[Variable]
) -> dict[str, str]:
    errors = error_columns(catalog.schema.stored, signed=catalog.schema.stored)
    of_target = catalog.sources(targets)
    reasons = {}
    for column in catalog.variables:
        for variable in offered[column.name]:
            if column.formula is None and variable.name in of_target:
                reasons[variable.name] = "the target is made from it"
            elif column.formula and of_target & catalog.sources([variable]):
                reasons[variable.name] = "made from the same columns as the target"
            elif column.formula is None and column.name in errors:
                reasons[variable.name] = _uncertainty(errors[column.name])
    return reasons


def _uncertainty(owner: str | None) -> str:
    return f"the uncertainty of {owner}" if owner else "an uncertainty"


def _text_reasons(
    catalog: Catalog, offered: Sequence[Variable], takes_text: bool
) -> dict[str, str]:
    """Why the text columns that are no categories are left out."""
    texts = [each for each in offered if catalog.dtype_of(each).kind == "O"]
    reasons = {
        each.name: "text" for each in texts if not takes_text or each.name in catalog.source.faults
    }
    # A sorted catalog may hide most levels from a sample, so those that pass are read whole.
    for most_blocks in (_MOST_BLOCKS, None):
        if not (texts := [each for each in texts if each.name not in reasons]):
            break
        found = scan_labels(catalog.of(texts), _MOST_LEVELS, most_blocks)
        for each, counts in zip(texts, found, strict=True):
            if looks_like_numbers(counts):
                reasons[each.name] = _NUMBERS_AS_TEXT
            elif len(counts) > min(_MOST_LEVELS, max(counts.total() / _ROWS_PER_LEVEL, 2)):
                reasons[each.name] = "text of many levels"
            elif len(counts) < 2 and not most_blocks:
                reasons[each.name] = "constant text"
    return reasons


def _reasons_by_value(
    catalog: Catalog,
    candidates: list[Variable],
    columns: dict[str, str],
    scanned: ColumnScan,
    fits_gaps: bool,
) -> dict[str, str]:
    """`columns` names the column, a vector or itself, that holds each candidate."""
    reasons = {
        candidates[j].name: "an identifier" for j in identifiers(catalog, candidates, scanned)
    }
    errors = uncertainties(catalog, [columns[each.name] for each in candidates], scanned)
    for each in candidates:
        if each.formula is None and columns[each.name] in errors:
            reasons[each.name] = _uncertainty(errors[columns[each.name]])
    others = np.array([j for j, each in enumerate(candidates) if each.name not in reasons], int)
    gaps, counts = scanned.patterns()
    has_target = ~gaps[:, len(candidates) :].any(axis=1)
    if fits_gaps:
        n_values = scanned.n_rows - scanned.n_missing[others]
        is_usable = n_values >= min(_FEWEST_VALUES, scanned.n_rows / 2)
    elif counts[has_target].any():
        is_usable = affordable(gaps[has_target][:, others], counts[has_target])
    else:
        return reasons
    for j in others[~is_usable]:
        reasons[candidates[j].name] = (
            f"missing in {scanned.n_missing[j] / scanned.n_rows:.0%} of the rows"
        )
    return reasons
