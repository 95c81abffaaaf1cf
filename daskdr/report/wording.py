"""Numbers, names and sentences, as the report and the terminal both put them."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from daskdr.errors import listed

_MODELS = {
    "plane": "Plane",
    "equation": "Equation",
    "equations_by": "Equation of each class",
    "model": "Index model",
    "boosting": "Boosting, untuned",
    "all_columns": "Before selection",
    "paper": "SIR with a kernel link",
    "linear": "Linear regression",
    "mean": "The mean",
}
_CLASSIFIERS = _MODELS | {"linear": "Logistic regression", "mean": "The class shares"}
_TREATMENTS = {
    "raw": "",
    "clipped": "Columns are clipped in their tails.",
    "monotone": "Columns pass through monotone transforms.",
}
_ACRONYMS = {"sir": "SIR", "save": "SAVE", "phd": "pHd", "principal": "principal-component"}
_KINDS_OF_REASON = {"uncertainty": "uncertainties", "missing in": "often missing"}
_ROUNDING = 1e-12
MOST_TERMS, MOST_INDICES = 30, 4
CLASS_MEASURES = {"accuracy": "Accuracy", "log_loss": "Log-loss", "rmse": "RMSE of probability"}


def counted(count: int, singular: str, plural: str | None = None) -> str:
    """Such as "1 row" or "2,000 rows"."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def class_names(classes: Any) -> list[str]:
    """Labels as text, with whole numbers written as such."""
    labels = list(classes.tolist() if hasattr(classes, "tolist") else classes)
    return [f"{label:.17g}" if isinstance(label, float) else str(label) for label in labels]


def with_error(value: float | None, error: float | None) -> str:
    """A value and its standard error, both to the second digit of the error."""
    if value is None:
        return "–"
    if not error or math.isnan(error) or error < _ROUNDING * abs(value):
        text = f"{value:.4g}"
    elif -4 <= (places := 1 - math.floor(math.log10(error))) <= 7:
        text = " ± ".join(f"{round(part, places):.{max(places, 0)}f}" for part in (value, error))
    else:
        text = f"{value:#.4g} ± {error:.2g}"
    return f"−{text[1:]}" if text[0] == "-" else text


def formula_terms(formula: str) -> list[str]:
    """The pieces between which a line may break. Each but the first starts with its sign."""
    terms = re.split(r" (?=[+-] \d[\d.e+-]*(?:\*|$))", formula)
    if len(terms) <= MOST_TERMS + 1:
        return terms
    return [*terms[:8], f"+ … ({len(terms) - 8:,} more terms, given at the end of this page)"]


def definitions(summary: Mapping[str, Any]) -> list[str]:
    """Such as "g_r = g - r", for the derived columns that the formula names."""
    return [f"{name} = {text}" for name, text in derived(summary, summary["selected"]).items()]


def derived(summary: Mapping[str, Any], columns: Sequence[str]) -> dict[str, str]:
    """The expressions of those that were derived, among the target and these columns."""
    named = {summary["target"], *columns}
    return {k: text for k, text in (summary["options"]["derive"] or {}).items() if k in named}


def is_flat(summary: Mapping[str, Any]) -> bool:
    """Whether the model ignores its index."""
    return bool(summary["search"]) and summary["search"]["link"] == "mean"


def score_table(summary: Mapping[str, Any]) -> tuple[list[str], list[list[str]]]:
    """The headings and rows of the table that compares a fit with its rivals."""
    classify = summary["task"] == "classification"
    measures = {"rmse": "RMSE" + f" [{summary['target_unit']}]" * bool(summary["target_unit"])}
    if classify:
        measures = CLASS_MEASURES
    rows = []
    for name, title in (_CLASSIFIERS if classify else _MODELS).items():
        scores = summary["scores"].get(name)
        if scores and (name != "model" or summary["n_components"]):
            n_columns = 0 if name == "model" and is_flat(summary) else scores["n_columns"]
            cells = [with_error(scores[measure], scores[f"{measure}_se"]) for measure in measures]
            rows.append([title, f"{n_columns:,}", str(scores["n_constants"] or ""), *cells])
    return ["Model", "Columns", "Constants", *measures.values()], rows


def model_name(summary: Mapping[str, Any]) -> str:
    """What the fit's own model is."""
    return "index model" if summary["n_components"] else "equation"


def nothing_sentence(summary: Mapping[str, Any]) -> str:
    """What it means that nothing was found."""
    return f"no {model_name(summary)} predicts {summary['target']} better than its mean does."


def scored_rows(summary: Mapping[str, Any]) -> str:
    """On which rows the scores were taken."""
    is_test, count = summary["scored_on"] == "test", summary["rows_compared"]
    text = counted(count, "held-out row" if is_test else "training row")
    if (share := summary["share_compared"]) < 1:
        text += f", from the {math.floor(1000 * share) / 10:g}% that every model can predict"
    elif count < (total := summary["rows_test" if is_test else "rows_train"]):
        text += f", drawn from {total:,}"
    return text if is_test else f"{text}; none was held out, so they are optimistic"


def score_sentences(summary: Mapping[str, Any]) -> list[str]:
    """What must be known in order to compare the scores."""
    sentences, scores = [], summary["scores"]
    is_part = summary["scored_on"] == "test" and summary["rows_compared"] < summary["rows_test"]
    if is_part and not summary["equations_by"]:
        error = with_error(summary["test_rmse"], summary["test_rmse_se"])
        name = model_name(summary)
        sentences.append(f"On all the held-out rows that it predicts, the {name} has RMSE {error}.")
    if (fitted := scores["mean"]["rows_fitted"]) < summary["rows_train"]:
        sentences.append(f"Boosting and the models below it were fitted on {fitted:,} of the rows.")
    return sentences


def rows_sentences(summary: Mapping[str, Any]) -> list[str]:
    """How many rows were used, how many are limits, and how many were left out."""
    limits = [
        counted(count, f"{side} limit")
        for side in ("upper", "lower")
        if (count := summary[f"rows_{side}_limit"])
    ]
    used = counted(summary["rows_used"], "row")
    sentences = [f"Used {used}; dropped {summary['rows_dropped']:,} for missing values."]
    if limits:
        training = counted(summary["rows_train"], "training row")
        sentences.append(f"The {training} hold {' and '.join(limits)}.")
    if count := summary["rows_outlying"]:
        outlying = counted(count, "training row")
        sentences.append(f"The index model leaves out {outlying} of outlying {summary['target']}.")
    return sentences


def index_list(summary: Mapping[str, Any]) -> str:
    """Such as "index_1, index_2" or "index_1, …, index_9"."""
    names = [f"index_{k + 1}" for k in range(summary["n_components"])]
    return ", ".join(names if len(names) <= MOST_INDICES else [names[0], "…", names[-1]])


def states_sentences(summary: Mapping[str, Any]) -> list[str]:
    """How gaps and categories enter the indices."""
    selected, sentences = set(summary["selected"]), []
    if any(summary["gap_counts"].get(name) for name in selected):
        sentences.append(
            "A gap is information. The column then takes a middle value, and each kind of gap adds "
            "its own fitted offset to each index. A kind that training lacked gets no prediction."
        )
    if selected.intersection(summary["levels"]):
        sentences.append(
            "Each level of a category adds its own offset to each index, shrunk if the level is "
            "rare. A level that training lacked is predicted as the average."
        )
    return sentences


def detail_lines(scores: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The further figures of merit of one model, each with its name."""
    gaps = scores["with_gaps"]
    in_gaps = gaps and f"in {counted(gaps['rows'], 'row')} with gaps"
    if "accuracy" in scores:
        apart = [(f"Accuracy {in_gaps}", f"{gaps['accuracy']:.1%}")] if gaps else []
        return [("Calibration error", f"{scores['calibration_error']:.3f}"), *apart]
    coverage = f"Coverage of {100 * scores['nominal_coverage']:g}% intervals"
    lines = [
        ("Bias", with_error(scores["bias"], scores["bias_se"])),
        ("Robust scatter (NMAD)", f"{scores['nmad']:.3g}"),
        (f"Errors beyond ±{scores['outlier_threshold']:.3g}", f"{scores['outlier_share']:.1%}"),
        (coverage, f"{scores['coverage']:.1%}"),
        ("CDE loss", with_error(scores["cde_loss"], None))
        if scores["cde_loss"] is not None
        else ("Negative log likelihood", with_error(scores["likelihood_loss"], None)),
        ("PIT's distance from uniform (KS)", f"{scores['pit_ks']:.3f}"),
        ("PIT within 0.0001 of an end", f"{scores['pit_extreme_share']:.2%}"),
    ]
    if scores.get("limit_share"):
        lines.append(("Targets that are limits", f"{scores['limit_share']:.1%}"))
        lines.append(("Limits that the prediction breaks", f"{scores['limits_broken']:.1%}"))
    if gaps:
        lines.append((f"RMSE {in_gaps}", with_error(gaps["rmse"], gaps["rmse_se"])))
        lines.append(("Coverage in those rows", f"{gaps['coverage']:.1%}"))
    return lines


def method_sentence(summary: Mapping[str, Any]) -> str:
    """How the indices and the link g were found."""
    search, parts = summary["search"], []
    if is_flat(summary):
        return "Cross-validation preferred no index at all, so every row gets the same prediction."
    if search and search["link"] == "network":
        parts += ["The indices were fitted together with the link.", _TREATMENTS[search["columns"]]]
    elif search:
        refined = ", then refined against the prediction error" * search["refined"]
        start = " ".join(_ACRONYMS.get(word, word) for word in search["start"].split())
        parts.append(f"Cross-validation chose indices started by {start}{refined}.")
        parts.append(_TREATMENTS[search["columns"]])
    else:
        method = _ACRONYMS.get(summary["method"], f"the method {summary['method']}")
        chosen = len(summary["selected"]) < len(summary["features"])
        parts.append(f"Directions are those of {method}{' on the selected columns' * chosen}.")
    if summary["neighbors"]:
        parts.append(f"The link g is a local fit to the {summary['neighbors']:,.0f} nearest rows.")
    elif (bandwidth := summary["bandwidth"]) is not None:
        widths = bandwidth if isinstance(bandwidth, list) else [bandwidth]
        text = ", ".join(f"{width:.3g}" for width in widths)
        parts.append(f"The link g is a kernel smoother of bandwidth {text}.")
    elif search["link"] == "line":
        scale = " in the log odds" * (summary["task"] == "classification")
        parts.append(f"The link g is a straight line{scale}.")
    elif search["link"] == "network":
        parts.append("The link g is a small neural network.")
    else:
        blend = ", averaged with a small neural network" * (search["link"] == "blend")
        parts.append(f"The link g is made of {counted(search['n_curves'], 'spline curve')}{blend}.")
    return " ".join(filter(None, parts))


def scale_sentence(summary: Mapping[str, Any]) -> str:
    """Why an index is not the relation."""
    return (
        f"An index is scaled to unit variance, so its coefficients are not slopes of "
        f"{summary['target']}."
    )


def uncertainty_sentence(summary: Mapping[str, Any]) -> str:
    """What the coefficients' errors mean, or why there are none."""
    if summary["component_errors"] is not None:
        return "Standard errors take the choice of columns as given."
    if len(summary["selected"]) == summary["n_components"]:
        return (
            "With as many indices as columns, the directions are a convention and have no errors."
        )
    return "Standard errors are not available for this fit."


def unselected(summary: Mapping[str, Any]) -> list[str]:
    """The candidate columns that the model does without."""
    selected = set(summary["selected"])
    return [name for name in summary["features"] if name not in selected]


def left_out_rows(left_out: Mapping[str, str], most: int) -> list[tuple[str, str]]:
    """The columns that were not offered to a fit, grouped by the kind of reason."""
    groups: dict[str, list[str]] = {}
    for column, reason in left_out.items():
        kind = next((name for word, name in _KINDS_OF_REASON.items() if word in reason), reason)
        groups.setdefault(kind, []).append(column)
    return [(kind, listed(columns, most)) for kind, columns in groups.items()]


def aligned_lines(
    rows: Sequence[Sequence[str]], indent: str = "", right: Sequence[int] = ()
) -> list[str]:
    """A line for each row. None is wrapped or cut, so that they can be searched."""
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    formats = [f"{'>' if j in right else '<'}{width}" for j, width in enumerate(widths)]
    return [indent + "  ".join(map(format, row, formats)).rstrip() for row in rows]
