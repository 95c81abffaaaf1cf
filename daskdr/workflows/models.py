"""From the options to an estimator."""

from __future__ import annotations

import difflib
from dataclasses import replace
from typing import Any, TypeAlias, cast

from sklearn.base import clone
from sklearn.utils import get_tags

import daskdr
from daskdr.errors import InputError, option, warn
from daskdr.estimators.base import checked
from daskdr.estimators.equation.estimators import EquationModel
from daskdr.estimators.index_model import IndexPredictor
from daskdr.estimators.options import instance_of
from daskdr.estimators.reduction.methods import METHODS
from daskdr.passes.rows import Rows
from daskdr.workflows.options import FitOptions

_CSS_OPTIONS = {
    "subset_size": "subset_size",
    "submodels": "n_submodels",
    "keep_fraction": "keep_fraction",
}
_LINK_OPTIONS = ("kernel", "degree", "bandwidth")
_EQUATION_METHODS = ("equation", "plane")

Model: TypeAlias = IndexPredictor | EquationModel


def given_model(estimator: object, options: FitOptions) -> Model:
    """A copy of the user's own estimator, which no option may then describe."""
    if not isinstance(estimator, EquationModel):
        instance_of("estimator", estimator, IndexPredictor, "IndexRegression()")
    modelling = ["method", "components", "slices", "errors", "set", "select", "classify"]
    modelling += ["always", "categorical", "gaps", *_CSS_OPTIONS, *_LINK_OPTIONS]
    modelling += [] if isinstance(estimator, EquationModel) else ["by"]
    if clashing := options.given(*modelling):
        raise InputError(f"The estimator decides the model, so give no {clashing[0]} beside it.")
    return checked(cast(Model, clone(estimator)))


def chosen_method(options: FitOptions) -> str:
    """The method that the options ask for, or imply."""
    of_pipeline = options.given("slices", "errors", *_CSS_OPTIONS, *_LINK_OPTIONS)
    of_pipeline += [option("select", options.select)] if options.select in ("css", "lasso") else []
    if options.set and not (options.method or options.by):
        of_reducer = (
            daskdr.SIR().get_params().keys() - daskdr.IndexRegressionCV().get_params().keys()
        )
        of_pipeline += [option("set")] if of_reducer.intersection(options.set) else []
    implied = "equation" if options.by else "sir" if of_pipeline else "auto"
    if (method := _known_method(options.method or implied)) in _EQUATION_METHODS:
        of_indices = options.given("components", "select", "slices", *_CSS_OPTIONS, *_LINK_OPTIONS)
        if of_indices:
            raise InputError(
                f"{option('method', method)} fits no index model, so it takes no {of_indices[0]}."
            )
        return method
    if options.by:
        raise InputError(
            f"{option('by')} fits equations, not the index model of {option('method', method)}. "
            f"Use {option('method', 'equation')} or {option('method', 'plane')}."
        )
    if method == "auto" and of_pipeline:
        raise InputError(
            f"{option('method', 'auto')} makes its own choices, so it takes no {of_pipeline[0]}. "
            f"Leave that out, or use {option('method', 'sir')}."
        )
    of_search = options.given("always", "categorical")
    of_search += [option("gaps", "fit")] * (options.gaps == "fit")
    if method != "auto" and of_search:
        raise InputError(
            f"{option('method', method)} keeps to complete rows and numeric columns, and selects "
            f"its own, so it takes no {of_search[0]}. "
            f"Leave that out, or use {option('method', 'auto')}."
        )
    if options.select in ("lasso", "none") and (unused := options.given(*_CSS_OPTIONS)):
        raise InputError(
            f"{unused[0]} belongs to {option('select', 'css')}, "
            f"not to {option('select', options.select)}."
        )
    return method


def method_for_rows(method: str, rows: Rows) -> str:
    """`method`, or its regularised form if the columns are too many for it."""
    return "ridge" if method == "sir" and rows.n_features >= rows.counts.n_train else method


def announced_method(options: FitOptions, rows: Rows) -> str:
    """The method for these rows. Says why, if it is not the one that the user may expect."""
    chosen = chosen_method(options)
    method = method_for_rows(chosen, rows)
    if options.method is None and method not in ("auto", "equation"):
        warn(
            f"Using {option('method', 'sir')}, since some of the options apply only to "
            "the paper's pipeline."
        )
    if method != chosen:
        warn(
            f"With {rows.n_features:,} columns and only {rows.counts.n_train:,} training rows, "
            f"SIR needs regularisation: using {option('method', method)}."
        )
    return method


def new_model(options: FitOptions, method: str, *, classify: bool) -> Model:
    """An unfitted estimator, whose options have been checked, as have those of its equation."""
    equation = new_equation(options, method, classify=classify)
    if method in _EQUATION_METHODS:
        return equation
    return new_index_model(options, method, classify=classify)


def new_equation(options: FitOptions, method: str, *, classify: bool) -> EquationModel:
    """The unfitted equation of a method, which is its whole model or goes with its index model."""
    kind = daskdr.EquationClassifier if classify else daskdr.EquationRegression
    equation = kind(form="plane" if method == "plane" else "auto", random_state=options.seed)
    settings = {"always": options.always, "categorical": options.categorical}
    if method not in _EQUATION_METHODS:
        options = replace(options, set=equation_settings(options, method))
    elif options.errors and classify:
        raise InputError(f"An equation for classes takes no {option('errors')}.")
    else:
        settings["errors"] = options.errors  # type: ignore[assignment]
    return checked(cast(EquationModel, _configure(equation, method, settings, options)))


def equation_settings(options: FitOptions, method: str) -> dict[str, Any]:
    """Those parameters to `set` that are for the equation beside the method's index model."""
    names = ("max_constants", "log_target") if method == "auto" else ("max_constants",)
    return {name: value for name, value in (options.set or {}).items() if name in names}


def new_index_model(options: FitOptions, method: str, *, classify: bool) -> IndexPredictor:
    """An unfitted search or pipeline."""
    of_equation = equation_settings(options, method)
    own = {name: value for name, value in (options.set or {}).items() if name not in of_equation}
    options = replace(options, set=own)
    if method == "auto":
        search = daskdr.IndexClassifierCV if classify else daskdr.IndexRegressionCV
        most = None if options.components == "auto" else options.components
        model = search(select=options.select != "none", random_state=options.seed)
        settings = {name: getattr(options, name) for name in ("always", "categorical", "gaps")}
        _configure(model, method, {"max_components": most, **settings}, options)
    else:
        if options.components is None and len(options.targets) > 1:
            options = replace(options, components="auto")
        link = {name: getattr(options, name) for name in _LINK_OPTIONS}
        if link["bandwidth"] is None and options.components not in (None, 1, "auto"):
            link["bandwidth"] = "neighbors"  # One fixed width fails in the tails of two indices.
        smoother = daskdr.KernelClassifier if classify else daskdr.KernelRegression
        model = (daskdr.IndexClassifier if classify else daskdr.IndexRegression)(
            reducer=_reducer(options, method),
            selector=_selector(options),
            smoother=smoother(**_stated(link), random_state=options.seed),
            random_state=options.seed,
        )
    return checked(cast(IndexPredictor, model))


def _known_method(typed: str) -> str:
    """A method's name, from that name or its class's, in any case and with any hyphens."""
    known = ["auto", *_EQUATION_METHODS, *METHODS, "refined"]
    classes = {getattr(new, "func", new).__name__: name for name, new in reversed(METHODS.items())}
    spellings = {_plain(text): name for text, name in (classes | {n: n for n in known}).items()}
    if _plain(typed) not in spellings:
        near = "".join(f"Did you mean {n!r}? " for n in difflib.get_close_matches(typed, known, 1))
        raise InputError(
            f"There is no {option('method')} {typed!r}. {near}There are: {', '.join(known)}."
        )
    return spellings[_plain(typed)]


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _reducer(options: FitOptions, method: str) -> Any:
    reducer = daskdr.RefinedIndices() if method == "refined" else METHODS[method]()
    if len(options.targets) > 1 and not get_tags(reducer).target_tags.multi_output:
        able = [name for name, new in METHODS.items() if get_tags(new()).target_tags.multi_output]
        raise InputError(
            f"{option('method', method)} takes one {option('target')}. "
            f"For several: {', '.join(able)}."
        )
    accepted = reducer.get_params()
    settings = {"random_state": options.seed} if "random_state" in accepted else {}
    for keyword, parameter in [
        ("components", "n_components"),
        ("slices", "n_slices"),
        ("errors", "errors"),
    ]:
        if (value := getattr(options, keyword)) is not None:
            if parameter not in accepted:
                raise InputError(f"{option('method', method)} takes no {option(keyword)}.")
            settings[parameter] = value
    return _configure(reducer, method, settings, options)


def _configure(estimator: Any, method: str, settings: dict[str, Any], options: FitOptions) -> Any:
    accepted = estimator.get_params()
    if unknown := [name for name in options.set or () if name not in accepted]:
        raise InputError(
            f"{option('method', method)} has no parameter {unknown[0]!r} to {option('set')}. "
            f"It has {', '.join(accepted)}."
        )
    return estimator.set_params(**_stated(settings) | dict(options.set or {}))


def _selector(options: FitOptions) -> Any:
    if options.select == "none":
        return None
    if options.select == "lasso":
        return daskdr.LassoSelector()
    settings = {parameter: getattr(options, name) for name, parameter in _CSS_OPTIONS.items()}
    return daskdr.CSS(**_stated(settings), random_state=options.seed)


def _stated(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}
