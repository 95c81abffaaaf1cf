"""Saved format 2: every kind of thing that a store can hold, and its members.

The quoted name of a kind and the keywords of its members are the format, and must not change.
After a rename in the code, give the member the new attribute as `of`. Describe each kind in
docs/saved-format.md.
"""

from typing import Any

import numpy as np

import daskdr
from daskdr.catalog.missing import Codes
from daskdr.catalog.schema import Variable
from daskdr.core.censored import IntrinsicLink, Scatter
from daskdr.core.equation.features import Feature
from daskdr.core.equation.forms import Factor, Form, Index, Term
from daskdr.core.equation.link import EquationLink
from daskdr.core.link import ProjectedLink, WidenedLink
from daskdr.core.moments import Moments
from daskdr.core.network.layers import Network
from daskdr.core.projection import Directions
from daskdr.core.reduction.responses import Basis, Slicer
from daskdr.core.sample import Sample
from daskdr.core.search.curves import CurveSum
from daskdr.core.search.footprint import Footprint
from daskdr.core.search.index_link import IndexLink
from daskdr.core.search.link import CurveLink, SampledLink
from daskdr.core.search.scaling import TargetScale
from daskdr.core.search.state_noise import StateNoise
from daskdr.core.search.terms import Terms
from daskdr.core.search.treatments import Transforms
from daskdr.core.smoothing.cells import Cells
from daskdr.core.smoothing.curve import Curve
from daskdr.core.smoothing.density import Density
from daskdr.core.smoothing.kernels import Window
from daskdr.core.smoothing.link import KernelLink
from daskdr.core.smoothing.noise import Noise
from daskdr.core.smoothing.points import Points
from daskdr.core.smoothing.support import Support
from daskdr.core.smoothing.training import Extent, Training
from daskdr.estimators.saving.kinds import (
    EstimatorKind,
    Kind,
    Member,
    Schema,
    array,
    records,
    tuples,
    value,
)
from daskdr.estimators.search.chosen import ChosenIndexClassifier, ChosenIndexRegression
from daskdr.passes.model import FittedModel
from daskdr.passes.rows import Inputs
from daskdr.passes.statistics import Bases, Errors, Hessians, KeptRows, Neighbours, Slices
from daskdr.passes.summary import Summary

_COLUMN = Kind(
    "column",
    Variable,
    name=value(),
    formula=value(),
    element=value(),
    width=value(),
    unit=value(),
    description=value(),
)
_CODES = Kind("codes", Codes, by_column=tuples(of="by_field"), elsewhere=tuples(), spans=tuples())

_MODEL = [
    Kind(
        "inputs",
        Inputs,
        features=records(_COLUMN),
        targets=records(_COLUMN),
        named=value(),
        codes=records(_CODES),
        target_codes=records(_CODES),
        sample_dims=tuples(),
        classes=value(),
        n_samples=value(),
        n_effective=value(),
        missing_counts=value(),
        units=value(),
        levels=tuples(),
        fits_gaps=value(),
        positions=value(),
        gap_counts=value(
            write=lambda gaps: {name: list(map(list, n.items())) for name, n in gaps.items()},
            read=lambda gaps: {name: dict(pairs) for name, pairs in gaps.items()},
        ),
        upper_limit=records(_COLUMN),
        lower_limit=records(_COLUMN),
        y_error=records(_COLUMN),
    ),
    Kind(
        "model",
        FittedModel,
        inputs=value(),
        used=array("predictor"),
        treatment=value(),
        directions=value(),
        link=value(),
        state_noise=value(),
        index_labels=value(),
    ),
    Kind("state_noise", StateNoise, base=value(), by_term=array("term"), logarithmic=value()),
    Kind(
        "transforms",
        Transforms,
        low=array("column"),
        high=array("column"),
        center=array("column", of="centres"),
        width=array("column", of="widths"),
    ),
    Kind(
        "terms",
        Terms,
        transforms=value(),
        fills=array("predictor"),
        predictors=array("term"),
        kinds=array("term"),
        keys=array("term"),
        labels=tuples(),
    ),
    Kind(
        "directions",
        Directions,
        mean=array("term"),
        components=array("component", "term"),
        covariance=array("term", "other_term"),
    ),
]

_ANY_LINK = [
    Kind("widened_link", WidenedLink, link=value(), factor=value()),
    Kind(
        "intrinsic_link",
        IntrinsicLink,
        link=value(),
        scatter=value(),
        mean_variance=value(),
        trend_covariance=array("term", "other_term"),
    ),
    Kind("intrinsic_scatter", Scatter, level=value(), slopes=array("term")),
    Kind(
        "projected_link",
        ProjectedLink,
        link=value(),
        axes=array("input", "axis"),
        x=array("row", "input", of="indices"),
        y=array("row"),
        weight=array("row", of="weights"),
    ),
    Kind(
        "scatter",
        Noise,
        x=array("input", "row"),
        weight=array("row"),
        scale=array("input"),
        basis=value(),
        response=array("row", of="values"),
        windows=tuples(),
        log_size=array("row", of="log_sizes"),
        size_neighbors=value(),
        square=array("row", of="squares"),
        square_neighbors=value(),
    ),
    Kind(
        "support",
        Support,
        points=array("point", "input"),
        center=array("input"),
        unit=array("input"),
    ),
]

_TARGET = Kind(
    "target",
    TargetScale,
    center=value(of="centre"),
    spread=value(),
    n_classes=value(),
    logarithmic=value(),
)

_INDEX_LINK = [
    Kind(
        "index_link",
        IndexLink,
        splines=value(),
        network=value(),
        share=value(),
        target=records(_TARGET),
        floor=value(),
        footprint=value(),
    ),
    Kind(
        "network",
        Network,
        mixing=array("member", "mixed", "input_or_one"),
        layers=array("member", "unit", "earlier_unit", read=tuple),
        wavy=array("member"),
    ),
    Kind(
        "footprint",
        Footprint,
        centers=array("cluster", "input", of="centres"),
        reaches=array("cluster"),
        weights=array("cluster"),
        targets=array("cluster"),
        slopes=array("cluster"),
        bounds=array("end", "input"),
    ),
]

_CURVES_LINK = [
    Kind(
        "curves_link",
        SampledLink,
        fit=value(of="link"),
        x=array("row", "input", of="indices"),
        y=array("row"),
        weight=array("row", of="weights"),
        n_neighbors=value(),
        window_shape=array("input", of="_window_shape"),
        scatter=value(of="_noise", when=lambda link: not link.link.target.n_classes),
        support=value(of="_support"),
    ),
    Kind(
        "curves_fit",
        CurveLink,
        splines=value(of="curves"),
        target=records(_TARGET),
        noise=value(),
    ),
    Kind(
        "splines",
        CurveSum,
        axes=array("input", "curve"),
        center=array("curve", of="centres"),
        n_knots=value(),
        coefficients=array("output", "coefficient"),
        stiffness=array("output", "part"),
        logistic=value(),
        limits=array("end"),
    ),
]

_KERNEL_LINK = [
    Kind(
        "kernel_link",
        KernelLink,
        fit=value(of="curve"),
        metric_map=array("unmapped", "input"),
        classifies=value(),
        scatter=value(of="curve.noise", when=lambda link: not link.classifies),
        support=value(of="curve.support"),
    ),
    Kind("kernel_fit", Curve, training=value(), window=value(), family=value()),
    Kind("density_fit", Density, training=value(), window=value()),
    Kind(
        "window",
        Window,
        bandwidth=array("input"),
        kernel=value(),
        degree=value(),
        neighbors=value(),
        guard=value(),
        cut=value(),
        bold=value(),
    ),
    Kind(
        "training",
        Training,
        rows=value(),
        cells=value(),
        n_rows=value(),
        extent=value(),
        bounds=array("end", "variable"),
        offset=value(),
        grouped=value(),
    ),
    Kind(
        "points",
        Points,
        x=array("input", "row"),
        y=array("output", "row"),
        weight=array("row"),
        own_weight=array("row", of="own"),
        scatter=array("row"),
        fold=array("row"),
    ),
    Kind(
        "cells",
        Cells,
        table=array("cell", "moment"),
        stratum=array("cell"),
        n_inputs=value(),
        n_classes=value(),
    ),
    Kind(
        "extent",
        Extent,
        center=array("input"),
        scale=array("input"),
        deviation=array("input"),
        scored=array("end", "input"),
    ),
]


def _write_form(form: Form) -> dict[str, Any]:
    def slope(index: Index, feature: Feature) -> dict[str, Any]:
        fixed, stretch = feature in index.fixed, form.stretches.get(feature)
        return feature._asdict() | {
            "slope": index.slopes[feature],
            "fixed": fixed,
            "stretch": stretch,
        }

    return {
        "indices": [[slope(index, feature) for feature in index.slopes] for index in form.indices],
        "terms": [
            {"amplitude": a, "factors": list(map(list, factors))} for a, factors in form.terms
        ],
    }


def _read_form(form: dict[str, Any]) -> Form:
    indices = []
    stretches: dict[Feature, float] = {}
    for slopes in form["indices"]:
        found = {Feature(*(each[name] for name in Feature._fields)): each for each in slopes}
        fixed = frozenset(feature for feature, each in found.items() if each["fixed"])
        indices.append(Index({feature: each["slope"] for feature, each in found.items()}, fixed))
        stretches |= {f: each["stretch"] for f, each in found.items() if f.kind == "asinh"}
    terms = (Term(t["amplitude"], tuple(Factor(*f) for f in t["factors"])) for t in form["terms"])
    return Form(tuple(indices), tuple(terms), stretches)


# A front holds dozens of equations, so their small arrays are JSON and not files of their own.
_EQUATION = [
    Kind(
        "equation", daskdr.Equation, model=value(), scatter_error=value(), validated_error=value()
    ),
    Kind(
        "equation_link",
        EquationLink,
        form=value(write=_write_form, read=_read_form),
        **dict.fromkeys(["gives", "covariance", "scatter", "low", "high", "x", "y"], value()),
    ),
]


def _write_cuts(cuts: dict[Any, Any]) -> list[Any]:
    return [
        {
            "rule": rule,
            "count": np.asarray(count).tolist(),
            "slicers": [number for number, _ in slicings],
            "slice_of_cell": [labels.tolist() for _, labels in slicings],
        }
        for (rule, count), slicings in cuts.items()
    ]


def _read_cuts(cuts: list[Any]) -> dict[Any, Any]:
    return {
        (cut["rule"], tuples().read(cut["count"])): list(
            zip(cut["slicers"], map(np.array, cut["slice_of_cell"]), strict=True)
        )
        for cut in cuts
    }


_SUMMARY = [
    Kind(
        "summary",
        Summary,
        inputs=value(),
        statistics=value(read=tuple),
        n_groups=value(),
        tables=value(),
        groups=value(),
        positions=array("feature"),
        n_read=value(),
    ),
    Kind(
        "slices",
        Slices,
        wanted=tuples(of="cuts"),
        covariances=value(),
        slicers=value(),
        with_covariances=value(),
        cuts=value(of="slices_of", write=_write_cuts, read=_read_cuts),
        n_distinct=value(),
    ),
    Kind("bases", Bases, wanted=tuples(), fitted=value()),
    Kind("hessians", Hessians, wanted=tuples(of="kinds"), fits=value()),
    Kind("neighbors", Neighbours, max_rows=value(), n_paired=value()),
    Kind("kept_rows", KeptRows, max_rows=value(), sample=value()),
    Kind("errors", Errors, columns=value(), variances=value()),
    Kind(
        "moments",
        Moments,
        origin=array("column"),
        weight=array("set?", "subset?"),
        offset=array("set?", "subset?", "column"),
        cross=array("set?", "subset?", "column", "other_column"),
    ),
    Kind(
        "slicer",
        Slicer,
        combinations=array("target", "combination"),
        edges=value(of="levels"),
        centers=array("cell", "combination", of="centres"),
    ),
    Kind(
        "basis",
        Basis,
        form=value(of="kind"),
        n_terms=value(),
        knots=array("knot"),
        table=array("bin", "term"),
    ),
    Kind(
        "sample",
        Sample,
        x=array("row", "feature"),
        y=array("row", "target?"),
        weight=array("row"),
        key=array("row"),
        rank=array("row"),
        limit=array("row"),
        y_error=array("row"),
    ),
]

_REDUCER: dict[str, Member] = {
    "components": array("component", "feature"),
    "eigenvalues": array("order"),
    "mean": array("feature"),
    "n_components": value(),
    "redundant": value(),
}
_SLICED = _REDUCER | {"n_slices": value()}
_TUNED = _SLICED | {"strength": value(), "cv_results": array("candidate")}
_REGULARIZED = _TUNED | {"p_values": array("feature")}
_SELECTOR = {"reducer": value(), "support": array("feature")}
_WINDOWED = {"bandwidth": array("feature"), "cv_results": array("candidate", "feature?")}
_LOCAL = _WINDOWED | {"model": value(), "n_neighbors": value()}
_PIPELINE = dict.fromkeys(
    ["model", "columns", "full_reducer", "selector", "reducer", "smoother"], value()
) | {"target_axes": array("component", "axis")}
_SEARCH = {
    "best_estimator": value(),
    "best_params": value(),
    "best_error": value(),
    "found_signal": value(),
    "component_errors": array("component", "feature"),
    "column_order": array("place"),
    "cv_results": array("candidate"),
    "error_by_components": array("step"),
    "error_by_columns": array("step"),
    "importances": array("removal"),
    "n_outliers": value(),
    "full_terms": value(),
    "full_directions": value(),
}
_CHOSEN = {
    "model": value(),
    "component_errors": array("component", "feature"),
    "n_outliers": value(),
}
_EQUATION_FIT = {
    **dict.fromkeys(["equation", "plane", "front", "equations"], value()),
    "column_frequencies": array("feature", of="_frequencies"),
    "agreement": value(of="_agreement"),
}
_BINS = [f"bin_{j}?" for j in range(32)]

_ESTIMATORS = [
    EstimatorKind("sir", daskdr.SIR, **_SLICED),
    EstimatorKind("bagged_sir", daskdr.BaggedSIR, **_SLICED),
    EstimatorKind(
        "alternating_sir",
        daskdr.AlternatingSIR,
        **_SLICED,
        target_components=array("combination", "target"),
    ),
    EstimatorKind("save", daskdr.SAVE, **_SLICED),
    EstimatorKind("directional_regression", daskdr.DirectionalRegression, **_SLICED),
    EstimatorKind("sir_alpha", daskdr.SIRAlpha, **_SLICED),
    EstimatorKind("sir_save", daskdr.SIRSAVE, **_SLICED),
    EstimatorKind("phd", daskdr.PHD, **_REDUCER),
    EstimatorKind(
        "series_ir",
        daskdr.SeriesIR,
        **_REDUCER,
        strength=value(),
        cv_results=array("candidate"),
        direction_functions=array("component", "feature"),
    ),
    EstimatorKind("pfc", daskdr.PFC, **_REDUCER, noise_variance=value()),
    EstimatorKind("kernel_ir", daskdr.KernelIR, **_REDUCER, bandwidth=value()),
    EstimatorKind("nearest_neighbor_ir", daskdr.NearestNeighborIR, **_REDUCER),
    EstimatorKind("regularized_sir", daskdr.RegularizedSIR, **_REGULARIZED),
    EstimatorKind(
        "functional_sir",
        daskdr.FunctionalSIR,
        **_REGULARIZED,
        direction_functions=array("component", "feature"),
    ),
    EstimatorKind("sir_qz", daskdr.SIRQZ, **_SLICED, ridge=value()),
    EstimatorKind(
        "sparse_ridge_sir", daskdr.SparseRidgeSIR, **_TUNED, l1_bound=value(), n_iter=value()
    ),
    EstimatorKind(
        "refined_indices",
        daskdr.RefinedIndices,
        **_REDUCER,
        reducer=value(),
        component_errors=array("component", "feature"),
        cv_results=array("candidate"),
    ),
    EstimatorKind(
        "css",
        daskdr.CSS,
        **_SELECTOR,
        submodels=array("submodel", "member"),
        scores=array("submodel"),
        counts=array("feature"),
        n_kept=value(),
        chance_level=value(),
    ),
    EstimatorKind(
        "lasso_selector",
        daskdr.LassoSelector,
        **_SELECTOR,
        path=array("step", "feature"),
        criterion=array("step"),
    ),
    EstimatorKind(
        "column_treatment", daskdr.ColumnTreatment, treatment=value(), changed=array("feature")
    ),
    EstimatorKind("kernel_regression", daskdr.KernelRegression, **_LOCAL),
    EstimatorKind("functional_kernel_regression", daskdr.FunctionalKernelRegression, **_LOCAL),
    EstimatorKind("kernel_classifier", daskdr.KernelClassifier, **_LOCAL),
    EstimatorKind(
        "kernel_density",
        daskdr.KernelDensity,
        **_WINDOWED,
        fit=value(of="_density"),
        metric_map=array("feature", "input", of="_map"),
    ),
    EstimatorKind(
        "histogram",
        daskdr.Histogram,
        edges=array("edge"),
        counts=array(*_BINS),
        density=array(*_BINS),
        cv_results=array("candidate"),
    ),
    EstimatorKind("curves_regression", daskdr.CurveSumRegression, model=value(), n_curves=value()),
    EstimatorKind("curves_classifier", daskdr.CurveSumClassifier, model=value(), n_curves=value()),
    EstimatorKind("equation_regression", daskdr.EquationRegression, **_EQUATION_FIT),
    EstimatorKind("equation_classifier", daskdr.EquationClassifier, **_EQUATION_FIT),
    EstimatorKind("index_regression", daskdr.IndexRegression, **_PIPELINE),
    EstimatorKind("index_classifier", daskdr.IndexClassifier, **_PIPELINE),
    EstimatorKind("chosen_index_regression", ChosenIndexRegression, **_CHOSEN),
    EstimatorKind("chosen_index_classifier", ChosenIndexClassifier, **_CHOSEN),
    EstimatorKind("index_regression_cv", daskdr.IndexRegressionCV, **_SEARCH),
    EstimatorKind("index_classifier_cv", daskdr.IndexClassifierCV, **_SEARCH),
]

SCHEMA = Schema(
    *_MODEL,
    *_ANY_LINK,
    *_INDEX_LINK,
    *_CURVES_LINK,
    *_KERNEL_LINK,
    *_EQUATION,
    *_SUMMARY,
    *_ESTIMATORS,
)
