"""The report: one page of HTML that needs no other file, no network and no script."""

from __future__ import annotations

import base64
import io
import threading
from importlib.resources import files
from typing import Any

import jinja2
import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.textpath import text_to_path
from matplotlib.ticker import AutoLocator

from daskdr.errors import ignoring_warnings
from daskdr.report import equations, plot, tables, wording
from daskdr.report.figures import pairs, style
from daskdr.report.gallery import Fit, Panel, opening, sections
from daskdr.report.typesetting import typeset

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
_WIDTH = 4.2
_LEFT, _BOTTOM, _TOP, _SPARE, _COLOR_BAR = 0.8, 0.52, 0.2, 0.14, 0.82
_POINTS_PER_INCH = 72
# Matplotlib has one style for the whole process, so reports take turns.
_drawing = threading.Lock()


def render(fit: Fit) -> str:
    """The page."""
    # The reader's browser draws the text, with its own fonts.
    with _drawing, mpl.rc_context(), ignoring_warnings(message="Glyph .* missing"):
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE)
        drawn = {
            "pieces": typeset(equations.latex(fit.summary)) if equations.shown(fit.summary) else [],
            "opening": [(panel, _image(panel)) for panel in opening(fit)],
            "gallery": {
                heading: [(panel, _image(panel)) for panel in panels]
                for heading, panels in sections(fit).items()
            },
        }
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string((files(__package__) / "report.html").read_text("utf-8"))
    modules = {"equations": equations, "tables": tables, "wording": wording}
    return template.render(s=fit.summary, model=fit.model.model_, **drawn, **modules)


def _image(panel: Panel) -> str:
    """The figure as an SVG data URL."""
    figure = Figure(pairs.SIZE)
    ax = panel.draw(ax=figure.add_axes((0, 0, 1, 1)))
    if panel.draw.func is not plot.pairs:
        _arrange(figure, ax)
    drawing = io.BytesIO()
    figure.savefig(drawing, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(drawing.getvalue()).decode()}"


def _arrange(figure: Figure, ax: Axes) -> None:
    """Size the figure, and leave margins for its labels."""
    for axis in (ax.xaxis, ax.yaxis):
        if isinstance(locator := axis.get_major_locator(), AutoLocator):
            locator.set_params(nbins=5, min_n_ticks=3)
    named = [] if ax.get_ylabel() else ax.get_yticklabels()
    widths = [
        text_to_path.get_text_width_height_descent(
            each.get_text(), each.get_fontproperties(), False
        )
        for each in named
    ]
    left = max(_LEFT, _SPARE + max((each[0] for each in widths), default=0) / _POINTS_PER_INCH)
    right = _SPARE + _COLOR_BAR * bool(ax.child_axes)
    height = style.height_for(len(named))
    figure.set_size_inches(_WIDTH, height)
    box = left, _BOTTOM, _WIDTH - left - right, height - _BOTTOM - _TOP
    ax.set_position(tuple(np.divide(box, (_WIDTH, height) * 2)))
