"""Apply a model to a catalog, and stream the results to a file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from daskdr.catalog.alignment import Aligned
from daskdr.catalog.catalog import Catalog
from daskdr.catalog.locations import Location, PathLike
from daskdr.catalog.source import Column
from daskdr.catalog.writing import check_table_output, write_table
from daskdr.core.projection import MAX_IMPUTED_COLUMNS
from daskdr.errors import InputError, option, warn
from daskdr.estimators.predictors import checked_levels
from daskdr.passes.model import FittedModel
from daskdr.passes.prediction import PredictionTable, Result, with_likeliest
from daskdr.report.wording import class_names
from daskdr.workflows.choosing import chosen_columns
from daskdr.workflows.reading import (
    GivenModel,
    model_features,
    opened_catalog,
    opened_model,
    store_of,
)


@dataclass(frozen=True)
class Prediction:
    """What `predict` or `export_link` wrote: where, how many rows, and which columns."""

    output: str
    n_rows: int
    columns: tuple[str, ...]
    n_missing: int = 0
    """How many of the rows lack a predictor, and so a prediction."""


def predict(
    model: GivenModel,
    source: Any,
    output: PathLike,
    *,
    keep: Sequence[str] = (),
    quantiles: Sequence[float] = (),
    flag_outside: bool = False,
    impute: bool = False,
    rename: Mapping[str, str] | None = None,
    overwrite: bool = False,
    **reading: Any,
) -> Prediction:
    """Write a row of predictions for each row of a catalog, in order, from one read.

    The columns are those kept, ``prediction``, the probability of each class if there are classes,
    and ``index_1``, ``index_2`` and so on. A row that lacks a predictor has none of these values,
    and a warning counts such rows. In a zarr store, the results for a whole cube are maps with its
    coordinates.

    Parameters
    ----------
    model
        A fitted index model, its saved store, or the folder that `analyze` wrote.
    source
        Anything that `open_catalog` opens. It needs only the columns that the model selected.
    output
        A path or URL ending in .zarr, .parquet, .fits, .ecsv or .csv.
    keep
        Columns to copy as they are stored, such as identifiers.
    quantiles
        Levels of conditional quantiles to add, as ``quantile_0.05`` and so on.
    flag_outside
        Add the column ``outside``: whether the row's indices lie far from all training rows.
    impute
        Fill a missing predictor with its mean given the others, and add the flag ``imputed``.
    rename
        Maps the catalog's names to the model's.
    overwrite
        Replace what daskdr wrote there before.
    **reading
        The options of `open_catalog`.
    """
    check_table_output(output, overwrite=overwrite, inputs=[source, store_of(model)])
    fitted = opened_model(model)
    table = _table(fitted, quantiles, flag_outside, impute)
    catalog = opened_catalog(source, rename, **reading)
    catalogs = {"X": (features := model_features(fitted, catalog))}
    if keep:
        kept = features.of(chosen_columns(catalog, keep).variables)
        if Location.of(output).name.lower().endswith(".csv"):
            kept = _as_spelt(kept, features)
        catalogs = {"X": (features := kept.of(features.variables)), "keep": kept}
    aligned = Aligned(catalogs, verbatim=["keep"])
    columns = [*(catalogs["keep"].described() if keep else ()), *table.columns]
    lengths = features.counted(aligned.bounds["X"])[1]
    blocks = aligned.blocks(aligned.readers).map(table)
    layout = catalog.source.layout
    if layout and (catalog.where or len(layout.dims) == 1):
        layout = None
    n_missing = write_table(
        output, columns, blocks, lengths, overwrite=overwrite, layout=layout, watched="index_1"
    )
    if n_missing:
        warn(
            f"{n_missing:,} of {sum(lengths):,} rows lack a predictor, so they have no prediction. "
            f"To fill in the gaps, pass {option('impute', True)}."
        )
    names = tuple(column.name for column in columns)
    return Prediction(str(Location.of(output)), sum(lengths), names, n_missing)


def _table(
    model: FittedModel, quantiles: Sequence[float], outside: bool, impute: bool
) -> PredictionTable:
    unit, labels = model.inputs.targets[0].unit, {}
    if (classes := model.inputs.classes) is None:
        results = [Result(_floats(["prediction"], unit), model.mean)]
    else:
        labels["prediction"] = classes
        shares = _floats([f"probability_{name}" for name in class_names(classes)])
        both = partial(with_likeliest, model.mean)
        results = [Result([Column("prediction", classes.dtype), *shares], both)]
    results.append(Result(_floats(model.index_names), model.indices))
    if np.size(quantiles):
        if classes is not None:
            raise InputError(f"This model predicts classes, so it has no {option('quantiles')}.")
        levels = np.unique(checked_levels(quantiles))
        names = [f"quantile_{level!r}" for level in levels.tolist()]
        results.append(Result(_floats(names, unit), partial(model.quantiles, levels=levels)))
    if outside:
        labels["outside"] = np.array([False, True])
        results.append(Result([Column("outside", np.dtype(bool))], model.outside))
    if impute and (model.directions is None or model.directions.covariance is None):
        raise InputError(f"Only models of up to {MAX_IMPUTED_COLUMNS:,} columns can impute.")
    return PredictionTable(results, labels, impute)


def _as_spelt(kept: Catalog, features: Catalog) -> Catalog:
    """From text to text, cells that enter no sum are copied, so that 700.10 keeps its zero."""
    derived = [each for each in kept.variables if kept.schema.field_of(each) is None]
    computed = features.of([*features.variables, *derived]).reader().stored
    return kept.with_text(set(kept.reader().stored) - set(computed))


def _floats(names: Sequence[str], unit: str | None = None) -> list[Column]:
    return [Column(name, np.dtype(float), unit=unit) for name in names]
