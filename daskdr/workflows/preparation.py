"""From a catalog and the options to the rows of a fit."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from daskdr.catalog.catalog import Catalog
from daskdr.catalog.schema import Variable
from daskdr.core.moments import require_squarable
from daskdr.core.sample import Sample
from daskdr.errors import InputError, ignoring_warnings, listed, option, warn
from daskdr.estimators.base import Estimator
from daskdr.passes.opening import open_rows
from daskdr.passes.rows import Rows
from daskdr.passes.sample import sample_both_parts, sample_size
from daskdr.workflows.choosing import chosen_columns, single_column
from daskdr.workflows.features import choose_features
from daskdr.workflows.notes import note_oddities
from daskdr.workflows.options import FitOptions

_FEWEST_ROWS = 5
_MANY_CLASSES = 10
# The most rows and values of the sample. A search takes longer, so its rivals can have more.
_SEARCH_SAMPLE, _PIPELINE_SAMPLE = (100_000, 5_000_000), (20_000, 500_000)


@dataclass(frozen=True)
class Prepared:
    """The rows of a fit after their first read, and why each other column is not a feature."""

    rows: Rows
    """With one target."""
    joint_rows: Rows
    """The same with every target that the reducer sees."""
    joint_sample: Sample
    """Some training rows in random order, for rivals, notes and figures."""
    joint_test_sample: Sample | None
    """The same of the held-out rows, if there are any."""
    sample_size: int
    """The most rows that a sample may have."""
    left_out: dict[str, str]
    options: FitOptions
    """With the columns that they name in the catalog's own spelling."""

    @property
    def sample(self) -> Sample:
        """`joint_sample`, with the target of `rows`."""
        return self._with_own_target(self.joint_sample)

    @property
    def scored_sample(self) -> Sample:
        """The same of the held-out rows, or else of the training rows."""
        return self._with_own_target(self.joint_test_sample or self.joint_sample)

    def for_target(self, position: int) -> Prepared:
        """The same rows with another of the joint targets."""
        return replace(self, rows=self.joint_rows.one_target(position))

    def _with_own_target(self, sample: Sample) -> Sample:
        if (position := self.rows.target_position) is None or sample.y is None:
            return sample
        return replace(sample, y=sample.y[:, position])


def prepare(
    catalog: Catalog, options: FitOptions, targets: Sequence[str], estimator: Estimator
) -> Prepared:
    """Choose the columns, and read the rows once to check them and hold some out.

    `targets` are those of the `options` that this fit is for. The `estimator`'s parameters tell
    whether it takes gaps and categories.
    """
    parameters = estimator.get_params(deep=False)
    column = partial(_column, catalog, options)
    every = {text: single_column(catalog, text, "target").variables[0] for text in options.targets}
    roles = {name: column(name) for name in ("weights", "groups", "target_error")}
    errors = {}
    for pair in (options.errors or {}).items():
        noisy, error = (single_column(catalog, text, "errors") for text in pair)
        errors[noisy.columns[0]] = error.variables[0]
    limits = {name: _condition(catalog, options, name) for name in ("upper_limit", "lower_limit")}
    named = {
        name: chosen_columns(catalog, given).scalars() if (given := parameters.get(name)) else None
        for name in ("always", "categorical")
    }
    if (by := column("by")) is not None:
        named["categorical"] = by.of(dict.fromkeys(_variables(named["categorical"], by)))
    takes_text = "categorical" in parameters
    # An equation has no such parameter, since it minds only the gaps in its own columns.
    fits_gaps = takes_text and parameters.get("gaps", options.gaps or "fit") == "fit"
    features, left_out = choose_features(
        catalog,
        options,
        list(every.values()),
        reserved=[*errors.values(), *_variables(*roles.values())],
        limits=_variables(*limits.values()),
        required=_variables(*named.values()),
        fits_gaps=fits_gaps,
        takes_text=takes_text,
    )
    spelt = {name: each.columns for name, each in named.items() if each}
    opened = partial(
        open_rows,
        features.of([*features.variables, *errors.values()]),
        catalog.of(every[text] for text in targets),
        roles["weights"],
        roles["groups"],
        fit_gaps=fits_gaps,
        categories=spelt.get("categorical", ()) if takes_text else None,
        upper_limit=limits["upper_limit"],
        lower_limit=limits["lower_limit"],
        y_error=roles["target_error"],
        side=list(dict.fromkeys(each.name for each in errors.values())),
        test_fraction=options.held_out_share,
        test=_condition(catalog, options, "test_where"),
        random_state=options.seed,
    )
    bounds = _SEARCH_SAMPLE if takes_text else _PIPELINE_SAMPLE
    size = sample_size(len(features.variables), *bounds)

    classify = False if len(targets) > 1 else options.classify
    joint = opened(categorical=classify)
    sample, test_sample = sample_both_parts(joint, size)
    assert sample.y is not None
    may_classify = classify is None and not (joint.has_limits or joint.has_errors)
    if may_classify and joint.classes is None and np.isin(sample.y, (0, 1)).all():
        classes = None
        with suppress(InputError):  # The other rows may hold fractions.
            classes = (classified := opened(categorical=True)).classes
        if classes is not None and len(classes) == 2:
            joint, (sample, test_sample) = classified, sample_both_parts(classified, size)
    options = replace(
        options,
        by=None if by is None else by.columns[0],
        errors={name: each.name for name, each in errors.items()} or None,
        always=options.always and spelt["always"],
        categorical=options.categorical and spelt["categorical"],
    )
    prepared = Prepared(joint.one_target(), joint, sample, test_sample, size, left_out, options)
    for each in map(prepared.for_target, range(len(targets))):
        _check(each.rows, each.sample, options)
        _ask_about_zeros(each.rows, each.sample)
    note_oddities(prepared.rows, prepared.sample)
    return prepared


def _column(catalog: Catalog, options: FitOptions, name: str) -> Catalog | None:
    text = getattr(options, name)
    return single_column(catalog, text, name) if text else None


def _condition(catalog: Catalog, options: FitOptions, name: str) -> Catalog | None:
    if (text := getattr(options, name)) is None:
        return None
    return catalog.of([Variable(option(name), catalog.schema.condition(text))])


def _variables(*catalogs: Catalog | None) -> list[Variable]:
    return [variable for each in catalogs if each is not None for variable in each.variables]


def _check(rows: Rows, sample: Sample, options: FitOptions) -> None:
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
    assert sample.y is not None
    values = np.column_stack([sample.x, sample.y])
    with ignoring_warnings(RuntimeWarning):
        spans = np.fmax.reduce(values) - np.fmin.reduce(values)
        require_squarable(np.nan_to_num(spans, posinf=np.inf) ** 2, [*rows.names, name])
    # A rare value may lie outside a sample. The fit itself refuses what is constant in all rows.
    if len(sample) == counts.n_train:
        if spans[-1] == 0:
            what = "has a single class" if rows.classes is not None else "is constant"
            raise InputError(f"The target {name!r} {what} in the training rows: choose another.")
        if not (spans[:-1] > 0).any() and not np.isnan(sample.x).any():
            names = listed(rows.names)
            raise InputError(f"Every predictor is constant in the training rows: {names}.")
    if options.held_out_share and counts.n_test == 0:
        warn("No row was held out, as there are so few rows or groups: there is no test error.")


def _ask_about_zeros(rows: Rows, sample: Sample) -> None:
    """A wrong guess either way would spoil the model, and its test error would not show that."""
    target = rows.targets[0]
    field = rows.catalog.schema.field_of(target)
    for name, count in rows.selection.piled_target_zeros.items():
        if name not in rows.catalog.sources([target]):
            continue
        if name == field:
            remain = not rows.catalog.where or bool(np.any(sample.y == 0))
        else:  # A logarithm, or the filter, may have removed those rows already.
            n_lacking = rows.selection.missing_counts.get(target.name, 0)
            remain = n_lacking < count and name not in rows.catalog.filter_sources
        if remain:
            codes = list(rows.selection.found_codes.get(name, ()))
            as_code, as_value = (option("missing", {name: each}) for each in ([*codes, 0], codes))
            raise InputError(
                f"{name!r} is exactly 0 in {count:,} rows, beyond a gap from its other values. "
                f"If 0 means that the value is missing, pass {as_code}. "
                f"If it is real, as for the redshift of a star, pass {as_value}."
            )
