"""Apply a model to a catalog, and stream the results to a file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskdr.catalog.alignment import Aligned
from daskdr.catalog.catalog import Catalog
from daskdr.catalog.locations import Location, PathLike
from daskdr.catalog.writing import check_table_output, write_computed
from daskdr.core.projection import MAX_IMPUTED_COLUMNS
from daskdr.errors import InputError, listed, option, warn
from daskdr.estimators.predictors import checked_levels, grid_points
from daskdr.passes.model import FittedModel
from daskdr.passes.prediction import (
    GUESSED,
    KEPT,
    NEW_GAP,
    NEW_LEVEL,
    OFF_GRID,
    OUTSIDE,
    UNPREDICTED,
    PredictionTable,
    Request,
    TargetColumns,
)
from daskdr.report.wording import class_names
from daskdr.workflows.choosing import chosen_columns
from daskdr.workflows.reading import (
    GivenModel,
    model_features,
    opened_catalog,
    opened_models,
    store_of,
)


@dataclass(frozen=True)
class Prediction:
    """What `predict` or `export_link` wrote. The counts are those of the first target.

    Attributes
    ----------
    output : str
        Where it is.
    n_rows : int
        How many rows it has.
    columns : tuple of str
        The names of its columns.
    n_missing : int
        How many rows have no prediction, for lack of a predictor.
    n_outside : int
        How many rows lie far from the training rows.
    """

    output: str
    n_rows: int
    columns: tuple[str, ...]
    n_missing: int = 0
    n_outside: int = 0


def predict(
    model: GivenModel,
    source: Any,
    output: PathLike,
    *,
    keep: Sequence[str] = (),
    quantiles: Sequence[float] = (),
    density: Any = None,
    mode: bool = False,
    flag_outside: bool = False,
    impute: bool = False,
    rename: Mapping[str, str] | None = None,
    overwrite: bool = False,
    **reading: Any,
) -> Prediction:
    """Write a row of predictions for each row of a catalog, in order, from one read.

    The columns are those kept, ``prediction``, the probability of each class if there are classes,
    and ``index_1``, ``index_2`` and so on. With several targets, each has such columns, which end
    in its name. Warnings count the rows that have no prediction, and those that lie far from the
    training rows. In a zarr store, the results for a whole cube are maps with its coordinates.

    Parameters
    ----------
    model : estimator, Analysis or path
        A fitted model, its saved store, or what `analyze` returned or wrote.
    source : anything that `open_catalog` opens
        It needs only the columns that the model selected.
    output : path or URL
        Ends in .zarr, .parquet, .fits, .ecsv or .csv. With `density`, .hdf5 gives the layout of qp.
    keep : list of str, default ()
        Columns to copy as they are stored, such as identifiers.
    quantiles : list of float, default ()
        Levels of conditional quantiles to add, as ``quantile_0.05`` and so on.
    density : tuple (start, stop, count), or list or array of points, optional
        Add the vector column ``density``: the conditional density, averaged around each point.
    mode : bool, default False
        Add the column ``mode``: the likeliest value.
    flag_outside : bool, default False
        Add the column ``outside``: whether the row is imputed, or lies far from all training rows.
    impute : bool, default False
        Where a gap would leave a row without a prediction, fill it with its mean given the other
        predictors. Adds the flag ``imputed``.
    rename : dict, optional
        Maps the catalog's names to the model's.
    overwrite : bool, default False
        Replace what daskdr wrote there before.
    **reading
        The options of `open_catalog`.

    Returns
    -------
    Prediction
        What was written.

    Examples
    --------
    >>> import daskdr, numpy as np
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 500))
    >>> table = daskdr.open_catalog({"x": x, "y": np.tanh(x) + 0.1 * noise})
    >>> model = daskdr.IndexRegression().fit(table["x"], table["y"])
    >>> daskdr.predict(model, table, "densities.hdf5", density=(-5, 5, 101)).columns
    ('prediction', 'index_1', 'density')
    """
    levels = np.unique(checked_levels(quantiles)) if np.size(quantiles) else np.empty(0)
    grid = None if density is None else grid_points(density)
    check_table_output(
        output, overwrite=overwrite, inputs=[source, store_of(model)], has_density=grid is not None
    )
    table = _table(opened_models(model), Request(levels, grid, mode, flag_outside, impute))
    catalog = opened_catalog(source, rename, **reading)
    catalogs = {each.role: model_features(each.model, catalog) for each in table.targets}
    first = catalogs["X"]
    if keep:
        kept = first.of(chosen_columns(catalog, keep).variables)
        if Location.of(output).name.lower().endswith(".csv"):
            kept = _as_spelt(kept, list(catalogs.values()))
        catalogs = {
            role: replace(each, source=kept.source, schema=kept.schema)
            for role, each in catalogs.items()
        } | {KEPT: kept}
    aligned = Aligned(catalogs, verbatim=[KEPT])
    columns = [*(catalogs[KEPT].described() if keep else ()), *table.columns]
    lengths = catalogs["X"].counted(aligned.bounds["X"])[1]
    blocks = aligned.blocks(aligned.readers).map(table)
    layout = catalog.source.layout
    if layout and (catalog.where or len(layout.dims) == 1):
        layout = None
    counts = write_computed(output, columns, blocks, lengths, overwrite=overwrite, layout=layout)
    for target in table.targets:
        own = Counter({what: n for (role, what), n in counts.items() if role == target.role})
        subject = f"{target.model.inputs.targets[0].name}: " if target.suffix else ""
        for count, text in _notes(target, own):
            if count:
                warn(f"{subject}{count:,} of {sum(lengths):,} rows {text}")
    return Prediction(
        str(Location.of(output)),
        sum(lengths),
        tuple(column.name for column in columns),
        counts["X", UNPREDICTED],
        counts["X", OUTSIDE],
    )


def _table(models: list[FittedModel], request: Request) -> PredictionTable:
    wanted = {"quantiles": len(request.levels), "density": request.grid is not None}
    for name in (name for name, given in (wanted | {"mode": request.mode}).items() if given):
        if all(model.inputs.classes is not None for model in models):
            raise InputError(f"This model predicts classes, so it has no {option(name)}.")
    if request.impute and not all(map(_can_impute, models)):
        raise InputError(
            f"This model cannot impute: that takes an index model of up to "
            f"{MAX_IMPUTED_COLUMNS:,} columns."
        )
    of_classes = replace(request, levels=np.empty(0), grid=None, mode=False)
    return PredictionTable(
        [
            TargetColumns(
                model,
                request if model.inputs.classes is None else of_classes,
                role=f"X{number or ''}",
                suffix=f"_{model.inputs.targets[0].name}" if len(models) > 1 else "",
                class_names=[] if (labels := model.inputs.classes) is None else class_names(labels),
            )
            for number, model in enumerate(models)
        ]
    )


def _can_impute(model: FittedModel) -> bool:
    return model.directions is not None and model.directions.covariance is not None


def _notes(target: TargetColumns, counts: Counter[Any]) -> Iterator[tuple[int, str]]:
    """A number of rows, and what is to be said of them."""
    model, request = target.model, target.request

    def columns(what: str) -> str:
        return listed([name for name in model.used_names if counts[what, name]])

    lack = f"have a kind of gap that training lacks, in {columns(NEW_GAP)}"
    if not model.inputs.fits_gaps:
        lack = "lack a predictor"
    remedy = f" To fill in the gaps, pass {option('impute', True)}." * _can_impute(model)
    outcome = "they are imputed." if request.impute else f"they have no prediction.{remedy}"
    yield counts[GUESSED], f"{lack}, so {outcome}"
    yield (
        counts[UNPREDICTED] - (0 if request.impute else counts[GUESSED]),
        "have none of the model's predictors, so they have no prediction.",
    )
    # An equation takes its levels untreated, as offsets from the commonest.
    stand_in = "average" if model.treatment is not None else "commonest level"
    yield (
        counts[NEW_LEVEL],
        f"have a level that training lacks, in {columns(NEW_LEVEL)}. It counts as the {stand_in}.",
    )
    remedy = f" To mark them, pass {option('flag_outside', True)}." * (not request.flag_outside)
    yield counts[OUTSIDE], f"lie outside the training rows, so they are extrapolated.{remedy}"
    yield (
        counts[OFF_GRID],
        f"have most of their probability beyond the grid. Widen {option('density')}.",
    )


def _as_spelt(kept: Catalog, features: list[Catalog]) -> Catalog:
    """From text to text, cells that enter no sum are copied, so that 700.10 keeps its zero."""
    derived = [each for each in kept.variables if kept.schema.field_of(each) is None]
    computed = kept.of([*(v for each in features for v in each.variables), *derived]).reader()
    return kept.with_text(set(kept.reader().stored) - set(computed.stored))
