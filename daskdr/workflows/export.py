"""A model's link as a table, so that others can use the model without daskdr."""

from __future__ import annotations

import numpy as np

from daskdr.catalog.locations import Location, PathLike
from daskdr.catalog.source import Column, Table
from daskdr.catalog.writing import check_table_output, write_table
from daskdr.core.arrays import Array
from daskdr.engine.blocks import Blocks
from daskdr.errors import InputError, option
from daskdr.passes.model import FittedModel
from daskdr.report.wording import class_names
from daskdr.workflows.prediction import Prediction
from daskdr.workflows.reading import GivenModel, opened_model, store_of

_NODES = {1: 512, 2: 128}
_LEVELS = np.array([0.05, 0.16, 0.5, 0.84, 0.95])


def export_link(model: GivenModel, output: PathLike, *, overwrite: bool = False) -> Prediction:
    """Tabulate the link of a model with one or two indices, to be interpolated linearly.

    Each row is a node of a grid over the training rows' indices, closest where they are dense. It
    holds the indices; ``prediction`` and five quantiles, or each class's probability; and the flag
    ``outside``. The description of each index column is its formula.

    Parameters
    ----------
    model : estimator, str or path-like
        A fitted index model, its saved store, or the folder that `analyze` wrote.
    output : str or path-like
        A path or URL ending in .ecsv, or in any other extension that `predict` takes.
    overwrite : bool, default False
        Replace what daskdr wrote there before. Nothing else is ever replaced.

    Returns
    -------
    Prediction
        The table's `output`, `n_rows` and `columns`.

    Examples
    --------
    >>> import daskdr
    >>> catalog = daskdr.simulate(rows=1000, columns=3)
    >>> model = daskdr.IndexRegression().fit(catalog[["log_mass", "g_r"]], catalog["ssfr"])
    >>> daskdr.export_link(model, "link.ecsv").columns[:3]
    ('index_1', 'prediction', 'quantile_0.05')
    """
    check_table_output(output, overwrite=overwrite, inputs=[store_of(model)])
    fitted = opened_model(model)
    if (count := len(fitted.index_names)) not in _NODES:
        raise InputError(
            f"Only a link of one or two indices can be tabulated, and this one has {count}. "
            f"Fit again with {option('components', 2)}."
        )
    indices = fitted.link.typical_rows().indices
    axes = [_nodes(index, _NODES[count]) for index in indices.T]
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, count)

    table: Table = {name: grid[:, k] for k, name in enumerate(fitted.index_names)}
    formulas = {name: fitted.formula(k) for k, name in enumerate(table)}
    values = _values(fitted, grid)
    unit = fitted.inputs.targets[0].unit if fitted.inputs.classes is None else None
    table |= values | {"outside": fitted.link.outside(grid)}
    columns = [
        Column(
            name, each.dtype, unit=unit if name in values else None, description=formulas.get(name)
        )
        for name, each in table.items()
    ]
    write_table(output, columns, Blocks.of(table), [len(grid)], overwrite=overwrite)
    return Prediction(str(Location.of(output)), len(grid), tuple(table))


def _nodes(index: Array, count: int) -> Array:
    """Evenly spaced near the median, and ever wider in the tails."""
    centre = np.median(index)
    ends = np.arcsinh([index.min() - centre, index.max() - centre])
    return np.asarray(centre + np.sinh(np.linspace(ends[0], ends[1], count)))


def _values(model: FittedModel, grid: Array) -> Table:
    if (classes := model.inputs.classes) is not None:
        shares = model.link.mean(grid)
        return {f"probability_{name}": shares[:, k] for k, name in enumerate(class_names(classes))}
    quantiles = model.link.distribution(grid).quantiles(_LEVELS)
    named = {f"quantile_{level}": quantiles[:, k] for k, level in enumerate(_LEVELS)}
    return {"prediction": model.link.mean(grid), **named}
