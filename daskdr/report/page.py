"""The report: one page of HTML that needs no other file, no network and no script."""

from __future__ import annotations

import base64
import io
import threading
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import jinja2
import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import AutoLocator

from daskdr.errors import ignoring_warnings
from daskdr.estimators.index_model import IndexPredictor
from daskdr.report import plot, wording
from daskdr.report.gallery import Panel, sections
from daskdr.report.observed import Observed

_WEIGHTIEST = 12
_STYLE: dict[Any, Any] = {
    "axes.edgecolor": "#57606a",
    "axes.formatter.limits": (-4, 6),
    "axes.formatter.useoffset": False,
    "axes.linewidth": 0.7,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 10,
    "savefig.dpi": 200,
    "svg.fonttype": "none",
    "svg.hashsalt": "daskdr",
}
# Inches. Fixed margins take half the time of a layout engine.
_SIZE, _PAIRS_SIZE = (4.2, 3.2), (6.6, 6.2)
_LEFT, _BOTTOM, _SPARE, _COLOR_BAR, _LETTER = 0.8, 0.52, 0.14, 0.82, 0.076
# Matplotlib has one style for the whole process, so reports take turns.
_drawing = threading.Lock()


def render(
    summary: Mapping[str, Any],
    model: IndexPredictor,
    training: Observed,
    scored: Observed,
    paper: IndexPredictor | None,
) -> str:
    """The page, given the contents of summary.json, samples of the rows, and a search's rival."""
    # The reader's browser draws the text, with its own fonts.
    with _drawing, mpl.rc_context(), ignoring_warnings(message="Glyph .* missing"):
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE)
        gallery = {
            heading: [(panel, _image(panel)) for panel in panels]
            for heading, panels in sections(summary, model, training, scored, paper).items()
        }
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string((files(__package__) / "report.html").read_text("utf-8"))
    return template.render(s=summary, gallery=gallery, terms=_terms(summary), wording=wording)


def _image(panel: Panel) -> str:
    """The figure as an SVG data URL."""
    whole = panel.draw.func is plot.pairs
    width, height = _PAIRS_SIZE if whole else _SIZE
    figure = Figure((width, height))
    ax = panel.draw(ax=figure.add_axes((0, 0, 1, 1)))
    if not whole:
        for axis in (ax.xaxis, ax.yaxis):
            if isinstance(locator := axis.get_major_locator(), AutoLocator):
                locator.set_params(nbins=5, min_n_ticks=3)
        named = [] if ax.get_ylabel() else [each.get_text() for each in ax.get_yticklabels()]
        left = max(_LEFT, _SPARE + _LETTER * max(map(len, named), default=0))
        right = _SPARE + _COLOR_BAR * bool(ax.child_axes)
        box = left, _BOTTOM, width - left - right, height - _BOTTOM - _SPARE
        ax.set_position(np.divide(box, (width, height) * 2))
    drawing = io.BytesIO()
    figure.savefig(drawing, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(drawing.getvalue()).decode()}"


def _terms(summary: Mapping[str, Any]) -> list[tuple[str, str, list[str]]]:
    """The weightiest terms, each with its column's unit and its coefficient in each index."""
    values = np.array(summary["components"], float)
    stated = summary["component_errors"]
    errors = np.zeros_like(values) if stated is None else np.nan_to_num(np.array(stated, float))
    weights = np.nan_to_num(abs(np.array(summary["standardized_components"], float))).max(axis=0)
    terms = dict(zip(summary["selected"], summary["terms"], strict=True))
    order = [j for j in np.argsort(-weights, kind="stable") if summary["features"][j] in terms]
    return [
        (
            terms[summary["features"][j]],
            summary["units"][j] or "",
            [wording.with_error(*pair) for pair in zip(values[:, j], errors[:, j], strict=True)],
        )
        for j in (order if len(order) <= wording.MOST_TERMS else order[:_WEIGHTIEST])
    ]
