"""Each command's result, as text for people."""

from collections.abc import Mapping, Sequence
from typing import Any

from daskdr.errors import listed
from daskdr.report.wording import (
    aligned_lines,
    counted,
    detail_lines,
    score_table,
    scored_rows,
    with_error,
)

_LONGEST_FORMULA = 600
_LEADING_TERMS = 3
_IN_BINS = {
    "accuracy": ("Accuracy", ".1%"),
    "log_loss": ("Log-loss", "#.3g"),
    "rmse": ("RMSE", "#.3g"),
    "bias": ("Bias", "+#.2g"),
    "nmad": ("NMAD", "#.3g"),
    "outlier_share": ("Outliers", ".1%"),
    "coverage": ("Coverage", ".1%"),
    "limit_share": ("Limits", ".0%"),
}


def fit(summary: Mapping[str, Any], output: str) -> str:
    """The formula, the scores, and where the rest is."""
    from daskdr.catalog.locations import without_secrets
    from daskdr.core.projection import index_names

    indices = index_names(summary["n_components"])
    formulas = [f"  {index} = {_formula(summary, k)}" for k, index in enumerate(indices)]
    selected = summary["selected"]
    finding = [
        f"{summary['target']} is a smooth function of {', '.join(indices)}:",
        *formulas,
        f"Selected {len(selected):,} of {counted(len(summary['features']), 'column')}: "
        f"{listed(selected, 12)}",
    ]
    if summary["found_signal"] is False:
        finding = [f"Found nothing: no index predicts {summary['target']} better than its mean."]
    headings, rows = score_table(summary)
    folder = without_secrets(output).rstrip("/")
    return "\n".join(
        [
            *finding,
            f"Used {counted(summary['rows_used'], 'row')}; "
            f"dropped {summary['rows_dropped']:,} for missing values.",
            "",
            f"Scores on {scored_rows(summary)}:",
            *aligned_lines([headings, *rows], "  "),
            "",
            f"Report: {folder}/report.html",
        ]
    )


def _formula(summary: Mapping[str, Any], component: int) -> str:
    if len(text := summary["rounded_formulas"][component]) <= _LONGEST_FORMULA:
        return str(text)
    sizes = map(abs, summary["standardized_components"][component])
    ranked = sorted(zip(sizes, summary["features"], strict=True), reverse=True)
    leading = ", ".join(name for _, name in ranked[:_LEADING_TERMS])
    return f"a long sum, led by {leading}; see summary.json"


def demo(summary: Mapping[str, Any], output: str) -> str:
    """The fit, beside the truth."""
    return f"{truth()}\n\n{fit(summary, output)}"


def truth() -> str:
    """What a fit of the simulated survey should find."""
    from daskdr.workflows.simulation import NOISE, TARGET, TRUE_COEFFICIENTS

    index = " + ".join(f"{value:g}*{name}" for name, value in TRUE_COEFFICIENTS.items())
    return f"The truth: {TARGET} is a curve of {index}, plus noise of {NOISE}."


def written(output: str, n_rows: int, columns: Sequence[str]) -> str:
    """What a table holds."""
    return f"Wrote {counted(n_rows, 'row')} to {output}: {listed(columns, 12)}"


def evaluation(scores: Mapping[str, Any]) -> str:
    """For each target, a line for each figure of merit, and a table for each set of bins."""
    names = {"rmse": "RMSE"}
    if "accuracy" in scores:
        names = {"accuracy": "Accuracy", "log_loss": "Log-loss", "rmse": "RMSE of probability"}
    means = [(names[n], with_error(scores[n], scores[f"{n}_se"])) for n in names]
    how = ", conditional median" * scores["median"] + ", residuals over 1 + y" * scores["relative"]
    heading = (
        f"{scores['target']} in {counted(scores['rows_used'], 'row')} of {scores['catalog']}{how}:"
    )
    lines = [heading, *aligned_lines([*means, *detail_lines(scores)], "  ")]
    sampled = scores["rows_sampled"] < scores["rows_used"]
    for name, bins in scores["bins"].items():
        rows = [[_bin_name(each), f"{each['rows']:,}", *_bin_cells(each).values()] for each in bins]
        headings = [name, "Sampled rows" if sampled else "Rows", *_bin_cells(bins[0])]
        lines += ["", *aligned_lines([headings, *rows], "  ", range(1, len(headings)))]
    return "\n\n".join(["\n".join(lines), *map(evaluation, scores.get("other_targets", ()))])


def _bin_name(scores: Mapping[str, Any]) -> str:
    low, high = scores["low"], scores["high"]
    if low is None and high is None:
        return "missing" if scores["missing"] else "all"
    if low is None or high is None:
        return f"below {high:.12g}" if low is None else f"{low:.12g} and above"
    return f"{low:.12g} to {high:.12g}"


def _bin_cells(scores: Mapping[str, Any]) -> dict[str, str]:
    return {
        heading: format(scores[name], style)
        for name, (heading, style) in _IN_BINS.items()
        if name in scores
    }
