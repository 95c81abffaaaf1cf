"""The commands that fit a model."""

from pathlib import Path
from typing import Annotated

from daskdr.catalog.syntax import split_list
from daskdr.cli import options, parsing, texts
from daskdr.cli.options import option
from daskdr.cli.running import Outcome

_COLUMNS = "Names, patterns (mag_*), ranges (u..z) or expressions, separated by commas."

Method = Annotated[
    str | None,
    option(
        "Modelling",
        "NAME",
        "auto (the default) fits a plane, an equation and an index model. equation and plane fit "
        "only that. sir is sliced inverse regression with a kernel link; in its place also: "
        "pooled-sir, bagged-sir, alternating-sir, save, sir-ii, sir-alpha, sir-save, directional, "
        "phd, phd-residuals, series, legendre, pir, cancor, pfc, pfc-isotropic, kernel-ir, "
        "nearest-neighbor, ridge, tikhonov, pca, rsir, sr-sir, sir-qz, functional, refined.",
    ),
]
Texts = list[str] | None


def fit(
    catalog: options.Catalogs,
    target: Annotated[
        str,
        option(
            "Columns",
            "COL",
            "The column or expression to predict, or several: a,b.",
        ),
    ],
    output: Annotated[
        str,
        option("Writing", "DIR", "The folder for the model, summary and report.", "--output", "-o"),
    ],
    features: Annotated[
        Texts, option("Columns", "LIST", f"{_COLUMNS} By default, all that look like measurements.")
    ] = None,
    exclude: Annotated[Texts, option("Columns", "LIST", "Columns not to use.")] = None,
    always: Annotated[
        Texts, option("Columns", "LIST", "Columns that must stay in the model.")
    ] = None,
    categorical: Annotated[
        Texts, option("Columns", "LIST", "Numeric columns whose values are labels.")
    ] = None,
    by: Annotated[
        str | None, option("Columns", "COL", "Fit one form of equation for each of its values.")
    ] = None,
    gaps: Annotated[
        str | None,
        option("Columns", "fit|drop", "What to do with rows that lack a predictor (fit)."),
    ] = None,
    upper_limit: Annotated[
        str | None, option("Columns", "EXPR", "True where the real value is below the target.")
    ] = None,
    lower_limit: Annotated[
        str | None, option("Columns", "EXPR", "True where the real value is above the target.")
    ] = None,
    target_error: Annotated[
        str | None, option("Columns", "COL", "The standard errors of the target.")
    ] = None,
    weights: Annotated[str | None, option("Columns", "COL", "The weight of each row.")] = None,
    groups: Annotated[
        str | None, option("Columns", "COL", "Rows that share a value are held out together.")
    ] = None,
    errors: Annotated[
        Texts, option("Columns", "COL=ERR", "Correct for a noisy column's standard errors.")
    ] = None,
    classify: Annotated[
        bool | None,
        option(
            "Columns",
            "",
            "Whether the target holds classes. By default, if it is text or only 0 and 1.",
            "--classify/--regress",
        ),
    ] = None,
    *,
    reading: options.Reading,
    method: Method = None,
    components: Annotated[
        str | None,
        option("Modelling", "K", "The number of indices, or auto. For the search, the most."),
    ] = None,
    slices: Annotated[
        str | None, option("Modelling", "H", "Slices of the target (10). A list is pooled.")
    ] = None,
    settings: Annotated[
        Texts, option("Modelling", "NAME=VALUE", "Another parameter of the method.", "--set")
    ] = None,
    select: Annotated[
        str | None, option("Modelling", "css|lasso|none", "How to choose among the columns (css).")
    ] = None,
    subset_size: Annotated[
        int | None, option("Modelling", "N", "Columns in each CSS submodel (10).")
    ] = None,
    submodels: Annotated[str | None, option("Modelling", "N", "CSS submodels (50000).")] = None,
    keep_fraction: Annotated[
        float | None, option("Modelling", "SHARE", "The share of submodels that CSS counts (0.05).")
    ] = None,
    kernel: Annotated[
        str | None,
        option("Modelling", "NAME", "gaussian, uniform, epanechnikov, biweight or tricube."),
    ] = None,
    degree: Annotated[
        int | None, option("Modelling", "0|1|2", "Of the link's local polynomial (1).")
    ] = None,
    bandwidth: Annotated[
        str | None, option("Modelling", "H", "cv, neighbors, a number, or one for each index.")
    ] = None,
    test_fraction: Annotated[
        float | None, option("Testing", "SHARE", "Hold out this share of the rows (0.2), or 0.")
    ] = None,
    test_where: Annotated[
        str | None, option("Testing", "EXPR", "Hold out these rows, such as 'row_number % 5 == 0'.")
    ] = None,
    seed: Annotated[int, option("Testing", "N", "Decides the split, submodels and folds.")] = 0,
    overwrite: options.Overwrite = False,
) -> Outcome:
    """Fit a model, score it on held-out rows, and write a report."""
    from daskdr.workflows.analysis import analyze

    targets = split_list(target)
    parameters = parsing.pairs("--set", "NAME=VALUE", settings)
    analysis = analyze(
        parsing.source(catalog),
        targets if len(targets) > 1 else target,
        output=output,
        overwrite=overwrite,
        features=parsing.items(features),
        exclude=parsing.items(exclude),
        always=parsing.items(always),
        categorical=parsing.items(categorical),
        by=by,
        gaps=gaps,
        upper_limit=upper_limit,
        lower_limit=lower_limit,
        target_error=target_error,
        weights=weights,
        groups=groups,
        errors=parsing.pairs("--errors", "COL=ERR", parsing.items(errors)),
        classify=classify,
        method=method,
        components=parsing.value(components),
        slices=parsing.value(slices),
        set=parameters and {name: parsing.value(text) for name, text in parameters.items()},
        select=select,
        subset_size=subset_size,
        submodels=parsing.value(submodels),
        keep_fraction=keep_fraction,
        kernel=kernel,
        degree=degree,
        bandwidth=parsing.value(bandwidth),
        test_fraction=test_fraction,
        test_where=test_where,
        seed=seed,
        **reading,
    )
    return Outcome(analysis.summary, texts.fit(analysis.summary, output))


def demo(
    output: Annotated[
        Path, option("Writing", "DIR", "The folder to write.", "--output", "-o")
    ] = Path("daskdr-demo"),
    rows: Annotated[str, option("Modelling", "N", "The size of the catalog.")] = "200000",
    method: Method = None,
    overwrite: options.Overwrite = False,
) -> Outcome:
    """Simulate a survey with a known answer, and fit it."""
    from daskdr.workflows.demo import demo

    summary = demo(output, rows=parsing.value(rows), overwrite=overwrite, method=method).summary
    return Outcome(summary, texts.demo(summary, str(output)))
