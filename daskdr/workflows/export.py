"""An equation as source text, or a link as a table, so that others need no daskdr."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from daskdr.catalog.locations import Location, PathLike
from daskdr.catalog.source import Column, Table
from daskdr.catalog.writing import check_table_output, write_table, write_text
from daskdr.catalog.writing.staging import check_output
from daskdr.core.arrays import Array
from daskdr.engine.blocks import Blocks
from daskdr.errors import InputError, OutputError, option
from daskdr.estimators.equation.equation import Equation
from daskdr.estimators.equation.languages import latex_name, latex_number, to_precision
from daskdr.estimators.saving import load
from daskdr.passes.model import FittedModel
from daskdr.report.wording import class_names
from daskdr.workflows.prediction import Prediction
from daskdr.workflows.reading import EQUATION, GivenModel, opened_model, store_of

EQUATION_ENDINGS = (".tex", ".py", ".sql")

_NODES = {1: 512, 2: 128}
_LEVELS = np.array([0.05, 0.16, 0.5, 0.84, 0.95])


def export_equation(model: GivenModel, output: PathLike, *, overwrite: bool = False) -> str:
    """Write an equation as a LaTeX table of its constants, a NumPy function, or ADQL.

    If the fit has an equation for each class, all of them are written.

    Parameters
    ----------
    model : Equation, estimator, Analysis, str or path-like
        An equation, the estimator that chose it, a store of either, or what `analyze` made.
    output : str or path-like
        A path or URL ending in .tex, .py or .sql.
    overwrite : bool, default False
        Replace what daskdr wrote there before. Nothing else is ever replaced.

    Returns
    -------
    str
        The text that was written.

    Examples
    --------
    >>> import daskdr
    >>> catalog = daskdr.simulate(rows=500, columns=3)
    >>> model = daskdr.EquationRegression(form="plane").fit(catalog[["g_r"]], catalog["ssfr"])
    >>> daskdr.export_equation(model, "ssfr.py").splitlines()[3]
    'def equation(table):'
    """
    target = Location.of(output)
    if (ending := os.path.splitext(target.name)[1].lower()) not in EQUATION_ENDINGS:
        raise OutputError(f"Cannot tell the format of {target}. End its name in .tex, .py or .sql.")
    check_output(target, overwrite=overwrite, kind="file", inputs=_stores(model))
    found = _equations(model)
    if not isinstance(found, Equation):
        text = {".tex": _table_by, ".py": _module_by, ".sql": _queries_by}[ending](found)
    elif ending == ".tex":
        text = f"% ${found.latex()}$\n{_index_comments(found.model)}{found.latex_table()}"
    else:
        text = found.python() if ending == ".py" else f"{found.sql()}\n"
    write_text(output, text, overwrite=overwrite)
    return text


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
    check_table_output(output, overwrite=overwrite, inputs=_stores(model))
    fitted = opened_model(model)
    if not fitted.index_names:
        raise InputError("An equation has no link to tabulate. Export it to .tex, .py or .sql.")
    if (count := len(fitted.index_names)) not in _NODES:
        raise InputError(
            f"Only a link of one or two indices can be tabulated, and this one has {count}. "
            f"Fit again with {option('components', 2)}, or export the equation instead."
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


def _stores(model: GivenModel) -> list[str | None]:
    """The stores that no output may replace, or be put into."""
    store = store_of(model)
    is_folder = isinstance(model, str | os.PathLike) and store != os.fspath(model)
    return [store, f"{model}/{EQUATION}" if is_folder else None]


def _equations(model: GivenModel) -> Equation | Mapping[Any, Equation]:
    """The equation of each class if there are such, or else the one equation."""
    found: Any = model
    if isinstance(model, str | os.PathLike):
        found, beside = load(model), f"{os.fspath(model)}/{EQUATION}"
        if not hasattr(found, "equation_") and Location.of(beside).is_folder():
            found = load(beside)
    found = getattr(found, "equation_search", None) or getattr(found, "equation", found)
    found = getattr(found, "equations_", None) or getattr(found, "equation_", found)
    if not isinstance(found, Equation | Mapping):
        raise InputError(
            "This holds no equation. Give the folder of a fit that found one, or fit again with "
            f"{option('method', 'equation')}."
        )
    return found


def _index_comments(model: FittedModel) -> str:
    """What the indices in an equation stand for. No line break in a name can end a comment."""
    lines = (f"where {name} = {model.formula(k, 6)}" for k, name in enumerate(model.index_names))
    return "".join(f"% {' '.join(line.splitlines())}\n" for line in lines)


def _table_by(equations: Mapping[Any, Equation]) -> str:
    def cell(value: float, error: float) -> str:
        return latex_number(f"{to_precision(value, error)} ± {to_precision(error, error)}")

    first = next(iter(equations.values()))
    has_scatter = first.model.inputs.classes is None
    scatter = ["scatter" + " (dex)" * first.log_target] * has_scatter
    rows = [[latex_name(name) for name in ("class", "rows", *first.constants.index, *scatter)]]
    for label, each in equations.items():
        pairs = [*each.constants.to_numpy(), *[(each.scatter, each.scatter_error)] * has_scatter]
        rows.append([latex_name(str(label)), str(each.n_samples), *(cell(*pair) for pair in pairs)])
    heading, *body = (" & ".join(f"${text}$" for text in row) + r" \\" for row in rows)
    forms = [f"% ${latex_name(str(label))}$: ${each.latex()}$" for label, each in equations.items()]
    start = rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}"
    rule = r"\hline"
    return "\n".join([*forms, start, rule, heading, rule, *body, rule, r"\end{tabular}", ""])


def _module_by(equations: Mapping[Any, Equation]) -> str:
    names = {label: f"equation_{k}" for k, label in enumerate(equations, 1)}
    modules = [each.python(names[label]).partition("\n\n\n") for label, each in equations.items()]
    entries = "".join(f"    {label!r}: {name},\n" for label, name in names.items())
    functions = (function for _, _, function in modules)
    return "\n\n".join([f"{modules[0][0]}\n", *functions, f"EQUATIONS = {{\n{entries}}}\n"])


def _queries_by(equations: Mapping[Any, Equation]) -> str:
    return "".join(f"-- {label!r}\n{each.sql()}\n" for label, each in equations.items())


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
