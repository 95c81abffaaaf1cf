"""The commands that apply a fitted model."""

from dataclasses import asdict
from typing import Annotated

from daskdr.cli import options, parsing, texts
from daskdr.cli.options import option
from daskdr.cli.running import Outcome


def predict(
    model: options.Model,
    catalog: options.Catalogs,
    output: Annotated[
        str,
        option(
            "Writing",
            "FILE",
            "Ends in .zarr, .parquet, .fits, .ecsv or .csv; or in .hdf5, for qp's densities.",
            "--output",
            "-o",
        ),
    ],
    keep: Annotated[
        list[str] | None, option("Writing", "LIST", "Columns to copy, such as objid,ra,dec.")
    ] = None,
    quantiles: Annotated[
        str | None, option("Writing", "LEVELS", "Add conditional quantiles, such as 0.05,0.5,0.95.")
    ] = None,
    density: Annotated[
        str | None, option("Writing", "GRID", "Add each row's density on a grid, such as 0:3:301.")
    ] = None,
    mode: Annotated[bool, option("Writing", "", "Add the likeliest value.", "--mode")] = False,
    flag_outside: Annotated[
        bool, option("Writing", "", "Flag rows far from the training data.", "--flag-outside")
    ] = False,
    impute: Annotated[
        bool, option("Reading", "", "Fill in missing predictors, and flag the row.", "--impute")
    ] = False,
    rename: options.Rename = None,
    *,
    reading: options.Reading,
    overwrite: options.Overwrite = False,
) -> Outcome:
    """Write a model's prediction for each row of a catalog."""
    from daskdr.workflows.prediction import predict

    written = predict(
        model,
        parsing.source(catalog),
        output,
        keep=parsing.items(keep) or (),
        quantiles=() if quantiles is None else parsing.numbers("--quantiles", quantiles),
        density=parsing.grid("--density", density),
        mode=mode,
        flag_outside=flag_outside,
        impute=impute,
        rename=parsing.renaming(rename),
        overwrite=overwrite,
        **reading,
    )
    return Outcome(asdict(written), texts.written(written.output, written.n_rows, written.columns))


def evaluate(
    model: options.Model,
    catalog: options.Catalogs,
    target: Annotated[
        str | None, option("Scoring", "COL", "The true values, if not the model's own target.")
    ] = None,
    weights: Annotated[str | None, option("Scoring", "COL", "The weight of each row.")] = None,
    groups: Annotated[
        str | None, option("Scoring", "COL", "Rows that count as one in the standard errors.")
    ] = None,
    relative: Annotated[
        bool, option("Scoring", "", "Divide residuals by 1 + y, as for redshifts.", "--relative")
    ] = False,
    median: Annotated[
        bool, option("Scoring", "", "Score the conditional median, not the mean.", "--median")
    ] = False,
    outlier_threshold: Annotated[
        float | None, option("Scoring", "SIZE", "By default 3 NMAD, or 0.15 with --relative.")
    ] = None,
    coverage: Annotated[float, option("Scoring", "SHARE", "Of the intervals to check.")] = 0.9,
    bins: Annotated[
        list[str] | None,
        option("Scoring", "COL=EDGES", "Score in bins of a column, such as 'mag=20,22,24'."),
    ] = None,
    density: Annotated[
        str | None, option("Scoring", "GRID", "The grid of the CDE loss, such as 0:3:301.")
    ] = None,
    upper_limit: Annotated[
        str | None, option("Scoring", "EXPR", "True where the real value is below the target.")
    ] = None,
    lower_limit: Annotated[
        str | None, option("Scoring", "EXPR", "True where the real value is above the target.")
    ] = None,
    target_error: Annotated[
        str | None, option("Scoring", "COL", "The standard error of each true value.")
    ] = None,
    rename: options.Rename = None,
    *,
    reading: options.Reading,
) -> Outcome:
    """Score a model on another labelled catalog."""
    from daskdr.workflows.evaluation import evaluate

    scores = evaluate(
        model,
        parsing.source(catalog),
        target=target,
        weights=weights,
        groups=groups,
        relative=relative,
        median=median,
        outlier_threshold=outlier_threshold,
        coverage=coverage,
        upper_limit=upper_limit,
        lower_limit=lower_limit,
        target_error=target_error,
        bins=parsing.bins(bins),
        density=parsing.grid("--density", density),
        rename=parsing.renaming(rename),
        **reading,
    )
    return Outcome(scores, texts.evaluation(scores))


def export(
    model: options.Model,
    output: Annotated[
        str,
        option(
            "Writing",
            "FILE",
            "For the equation, a .tex, .py or .sql file. For the link, a table such as link.ecsv.",
            "--output",
            "-o",
        ),
    ],
    overwrite: options.Overwrite = False,
) -> Outcome:
    """Write the equation as LaTeX, NumPy or ADQL, or a link of one or two indices as a table."""
    from daskdr.catalog.locations import Location
    from daskdr.workflows.export import EQUATION_ENDINGS, export_equation, export_link

    if (target := Location.of(output)).name.lower().endswith(EQUATION_ENDINGS):
        text = export_equation(model, output, overwrite=overwrite)
        return Outcome({"output": str(target), "text": text}, f"Wrote the equation to {target}")
    written = export_link(model, output, overwrite=overwrite)
    return Outcome(asdict(written), texts.written(written.output, written.n_rows, written.columns))
