"""An equation's LaTeX as SVG outlines, in pieces between which a line may break."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.textpath import TextPath

_SIZE = 100
_FONT = FontProperties(math_fontfamily="stix")
# Beyond Greek and Cyrillic, the font lacks most letters.
_LAST_LETTER = "\u04ff"
_TOKEN = re.compile(r"\\left.|\\right.|\\[A-Za-z]+|\\.|.", re.DOTALL)
_COMMANDS = {Path.MOVETO: "M", Path.LINETO: "L", Path.CURVE3: "Q", Path.CURVE4: "C"}
# In characters of LaTeX. A longer piece would not fit on a line, so its brackets are opened.
_LONGEST = 150


class Piece(NamedTuple):
    """An SVG path and its view box. The other lengths are in em; `depth` is below the baseline."""

    outline: str
    box: str
    width: float
    depth: float


def typeset(latex: str) -> list[Piece]:
    """The pieces of a formula. There are none if a column's name is beyond the font."""
    if max(latex) > _LAST_LETTER:
        return []
    try:
        return [_drawn(text) for text in latex_pieces(latex)]
    except ValueError:  # Matplotlib knows only a part of LaTeX.
        return []


def latex_pieces(latex: str) -> list[str]:
    """Cut before each sign that stands outside all brackets, or within those of a long piece."""
    pieces = []
    for piece in _cut(latex, ("\\left", "(", "{"), ("\\right", ")", "}")):
        is_long = len(piece) > _LONGEST
        opened = re.sub(r"\\(?:left|right)(?=[()])", "", piece)
        pieces += _cut(opened, ("\\left", "{"), ("\\right", "}")) if is_long else [piece]
    return pieces


def _cut(latex: str, opening: tuple[str, ...], closing: tuple[str, ...]) -> list[str]:
    pieces, depth = [""], 0
    for token in _TOKEN.findall(latex):
        follows_value = pieces[-1].rstrip()[-1:] not in ("", "=", "(")
        # A symbol's definition starts a piece, and keeps its equals sign.
        is_sign = token in ("+", "-", r"\quad") or (token == "=" and len(pieces) == 1)
        if depth == 0 and is_sign and follows_value:
            pieces.append("")
        depth += token.startswith(opening) - token.startswith(closing)
        pieces[-1] += token
    return pieces


def _drawn(latex: str) -> Piece:
    latex = re.sub(r"^([^{]*)\\frac", r"\1\\dfrac", latex)  # The outermost fraction, in full size.
    # A sign is spaced as an operator only if something stands before it.
    path = TextPath((0, 0), rf"$\hspace{{0}}{latex}$", _SIZE, _FONT)
    steps = [
        _COMMANDS[code]
        + " ".join(f"{value:.1f}" for value in points * np.resize([1, -1], len(points)))
        for points, code in path.iter_segments(simplify=False)
        if code in _COMMANDS
    ]
    points = np.asarray(path.vertices)[np.asarray(path.codes) != Path.CLOSEPOLY]
    (left, bottom), (right, top) = points.min(axis=0) - 2, points.max(axis=0) + 2
    box = f"{left:.1f} {-top:.1f} {right - left:.1f} {top - bottom:.1f}"
    return Piece(
        "".join(steps), box, *np.round([(right - left) / _SIZE, -bottom / _SIZE], 3).tolist()
    )
