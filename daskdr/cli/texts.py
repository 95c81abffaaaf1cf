"""Each command's result, as text for people."""

from collections.abc import Mapping, Sequence
from typing import Any

from daskdr.errors import listed
from daskdr.report import wording
from daskdr.report.wording import aligned_lines, counted, detail_lines, with_error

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
    """The equation, the scores, and where the rest is."""
    from daskdr.catalog.locations import without_secrets

    headings, rows = wording.score_table(summary)
    folder = without_secrets(output).rstrip("/")
    others = [
        f"{each['target']}: test RMSE {with_error(each['test_rmse'], None)} from "
        f"{listed(each['selected'], 6)}. Report: {folder}/{each['folder']}/report.html"
        for each in summary["other_targets"]
    ]
    paragraphs = [
        [each["leak"] for each in (summary, *summary["other_targets"]) if each["leak"]],
        _equation(summary),
        _by_class(summary),
        [
            f"Scores on {wording.scored_rows(summary)}:",
            *aligned_lines([headings, *rows], "  "),
            *wording.score_sentences(summary),
        ],
        [*_columns(summary), *wording.rows_sentences(summary)],
        [f"Report: {folder}/report.html", *others],
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def _equation(summary: Mapping[str, Any]) -> list[str]:
    from daskdr.report import equations

    lines = []
    if summary["found_signal"] is False:
        lines.append(f"Found nothing: {wording.nothing_sentence(summary)}")
    if equations.shown(summary):
        opening, equation = equations.foremost(summary)
        lines += [*filter(None, [opening]), *equations.lines(equation["text"])]
        for k, (name, text) in enumerate(equations.definitions(summary).items()):
            is_long = name in equation["indices"] and len(text) > _LONGEST_FORMULA
            shown = _abridged(summary, name) if is_long else text
            lines.append(f"  {'and' if k else 'where'} {name} = {shown}")
        lines.append(" ".join(equations.sentences(summary)))
        lines += [line for text in equations.on_all_rows(summary) for line in equations.lines(text)]
    return [*lines, *equations.cautions(summary)]


def _abridged(summary: Mapping[str, Any], index: str) -> str:
    sizes = map(abs, summary["standardized_components"][int(index.rpartition("_")[2]) - 1])
    ranked = sorted(zip(sizes, summary["features"], strict=True), reverse=True)
    leading = ", ".join(name for _, name in ranked[:_LEADING_TERMS])
    return f"a long sum, led by {leading}; see summary.json"


def _by_class(summary: Mapping[str, Any]) -> list[str]:
    from daskdr.report.equations import constants_by

    caption, headings, rows, _ = constants_by(summary)
    return [f"{caption}:", *aligned_lines([headings, *rows], "  ")] if rows else []


def _columns(summary: Mapping[str, Any]) -> list[str]:
    """An index's coefficients are not given here, where they could be taken for slopes."""
    if summary["found_signal"] is False:
        return []
    selected, n_indices = summary["selected"], summary["n_components"]
    indices = f"has {counted(n_indices, 'index', 'indices')} and " if n_indices else ""
    used = (
        f"The {wording.model_name(summary)} {indices}uses {len(selected):,} of "
        f"{counted(len(summary['features']), 'column')}: {listed(selected, 12)}."
    )
    return [used, *filter(None, [summary["leading_columns"]])]


def demo(summary: Mapping[str, Any], output: str) -> str:
    """The fit, between the truth and how near it came."""
    lines = [truth(), fit(summary, output)]
    if (distance := summary["truth"]["distance"]) is not None:
        lines.append(
            f"The equation lies within {distance:.2g} of the truth (root mean square), "
            f"under noise of {summary['truth']['scatter']}."
        )
    return "\n\n".join(lines)


def truth() -> str:
    """What a fit of the simulated survey should find."""
    from daskdr.workflows.simulation import NOISE, TARGET, TRUE_INDEX, TRUE_LINK

    return f"The truth: {TARGET} = {TRUE_LINK}, scatter {NOISE}\n  where u = {TRUE_INDEX}"


def written(output: str, n_rows: int, columns: Sequence[str]) -> str:
    """What a table holds."""
    return f"Wrote {counted(n_rows, 'row')} to {output}: {listed(columns, 12)}"


def evaluation(scores: Mapping[str, Any]) -> str:
    """For each target, a line for each figure of merit, and a table for each set of bins."""
    names = wording.CLASS_MEASURES if "accuracy" in scores else {"rmse": "RMSE"}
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
