"""How a job opens its inputs: a catalog, and the model that is applied to it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from itertools import count, takewhile
from typing import Any, Protocol, TypeAlias

from daskdr.catalog.catalog import Catalog, open_catalog
from daskdr.catalog.locations import Location, PathLike
from daskdr.catalog.source import RangeSource
from daskdr.catalog.syntax import quote
from daskdr.engine.cluster import check_workers
from daskdr.engine.progress import announce
from daskdr.engine.scheduling import active_client
from daskdr.errors import ColumnError, InputError, option
from daskdr.estimators.equation.equation import Equation
from daskdr.estimators.equation.estimators import EquationModel
from daskdr.estimators.index_model import IndexPredictor
from daskdr.estimators.predictors import Predictor
from daskdr.estimators.saving import load
from daskdr.passes.mapping import match_features
from daskdr.passes.model import FittedModel

MODEL, EQUATION, OTHER_TARGETS = "model.zarr", "equation.zarr", "other-targets"
STORAGE_OPTIONS = ("table", "format", "delimiter", "header", "sample_dims")


class HasModel(Protocol):
    """What `analyze` returns."""

    @property
    def model(self) -> Predictor:
        """The fitted estimator."""


GivenModel: TypeAlias = Predictor | Equation | HasModel | PathLike


def opened_model(model: GivenModel) -> FittedModel:
    """The model of a fitted estimator, of its store, or of what `analyze` returned or wrote."""
    if isinstance(model, str | os.PathLike):
        announce("Loading the model")
        model = load(model)
    if isinstance(model, Equation):
        return model.model
    model = getattr(model, "model", model)
    if not isinstance(model, IndexPredictor | EquationModel) or not hasattr(model, "model_"):
        raise InputError(f"This {type(model).__name__} is not a fitted index model or equation.")
    return model.model_


def opened_models(model: GivenModel) -> list[FittedModel]:
    """The model of each target: several if `analyze` was given several, else one."""
    others: list[GivenModel] = list(getattr(model, "other_targets", ()))
    if isinstance(model, str | os.PathLike):
        folders = (f"{os.fspath(model)}/{folder_of_target(k)}" for k in count(1))
        others = [*takewhile(_is_folder, folders)]
    return [opened_model(each) for each in (model, *others)]


def _is_folder(path: str) -> bool:
    return Location.of(path).is_folder()


def folder_of_target(position: int) -> str:
    """Where a fit's folder keeps the results for a target after the first."""
    return f"{OTHER_TARGETS}/{position + 1}"


def store_of(model: GivenModel) -> str | None:
    """The store that holds the model, which no output may replace."""
    if not isinstance(model, str | os.PathLike):
        return None
    inside = (Location.of(model) / MODEL).info() is not None
    return f"{os.fspath(model)}/{MODEL}" if inside else os.fspath(model)


def opened_catalog(source: Any, rename: Mapping[str, str] | None = None, **reading: Any) -> Catalog:
    """The catalog with its columns renamed from old to new, once the workers can read it."""
    announce("Opening the catalog")
    stored = {name: reading.pop(name, None) for name in STORAGE_OPTIONS}
    catalog = open_catalog(source, **stored)
    if rename:
        catalog = _renamed(catalog, rename)
    catalog = open_catalog(catalog, **reading)
    found = catalog.source
    if active_client() and isinstance(found, RangeSource) and not found.in_memory:
        check_workers(partial(found.read, found.narrowest(), 0, min(found.n_rows, 1)))
    return catalog


def model_features(model: FittedModel, catalog: Catalog) -> Catalog:
    """The columns that a model needs, or an error that says how to supply them."""
    try:
        return match_features(catalog, model.inputs, model.used)
    except ColumnError as error:
        dims = model.inputs.sample_dims or ()
        remedy = f"If it has another name, pass {option('rename', {'OLD': 'NEW'})}."
        if len(dims) > 1 and catalog.source.layout is None:
            remedy = f"If this is a cube, pass {option('sample_dims', list(dims))}."
        raise ColumnError(f"{error} {remedy}") from None


def _renamed(catalog: Catalog, rename: Mapping[str, str]) -> Catalog:
    """All at once, so that two columns can trade names."""
    if not isinstance(rename, Mapping):
        raise InputError(f"rename must map old names to new ones, not {rename!r}.")
    if len(set(rename.values())) < len(rename):
        raise InputError(f"{option('rename')} gives two columns the same name.")
    renamed = {new: catalog.schema.define(new, quote(old)) for old, new in rename.items()}
    schema = catalog.schema.extended({})
    schema.variables = {**schema.variables, **renamed}
    variables = {each.name: each for each in catalog.variables} | renamed
    return Catalog(catalog.source, schema, tuple(variables.values()), catalog.where, catalog.codes)
