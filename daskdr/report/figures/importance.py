"""The figure of what each column is worth."""

from __future__ import annotations

import textwrap
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from daskdr.errors import InputError, listed
from daskdr.estimators.index_model import IndexPredictor
from daskdr.report.figures import style
from daskdr.report.terms import column_labels

_MOST_COLUMNS, _MOST_SETS = 16, 4
_KEY_WIDTH = 50
_KINDS = {
    "column": ("One column", style.DATA),
    "near-duplicates": ("Near-duplicates together", style.MODEL),
}


def importances(model: IndexPredictor, *, ax: Axes | None = None) -> Axes:
    """The rise in validated error when a column is removed and the others are refitted.

    Near-duplicates stand in for one another, so each set of them is also removed together. The 16
    columns and four sets that matter most are shown, with bars of one standard error. A set with
    a long name is numbered, and its columns are named below the axis.

    Parameters
    ----------
    model : IndexRegressionCV or IndexClassifierCV
        A fitted search.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn in.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(500, 4))
    >>> y = np.tanh(X[:, 0] + X[:, 1]) + 0.1 * rng.normal(size=500)
    >>> model = daskdr.IndexRegressionCV(max_components=1).fit(X, y)
    >>> ax = daskdr.plot.importances(model)
    """
    if not hasattr(model, "importances_"):
        raise InputError("This figure needs a fitted IndexRegressionCV or IndexClassifierCV.")
    table = model.importances_
    rises, kinds = table["importance"], table["kind"]
    order = np.argsort(-rises, kind="stable")[: np.isfinite(rises).sum()]
    of_kinds = [
        order[kinds[order] == kind][:most]
        for kind, most in zip(_KINDS, (_MOST_COLUMNS, _MOST_SETS), strict=True)
    ]
    shown = order[np.isin(order, np.concatenate(of_kinds))]
    ax = style.axes_for_rows(ax, len(shown))
    for kind, (label, color) in _KINDS.items():
        if len(rows := np.flatnonzero(kinds[shown] == kind)):
            errors, look = table["importance_se"][shown[rows]], {"elinewidth": 0.9}
            ax.barh(
                rows, rises[shown[rows]], 0.66, xerr=errors, color=color, label=label, error_kw=look
            )
    ax.axvline(0, color=style.INK, linewidth=0.7)
    labels = column_labels(model.model_.inputs)
    names = table["name"][shown].tolist()
    long_sets = [n for n in names if n not in labels and len(n) > style.LONGEST_ROW_NAME]
    labels |= {name: f"Set {number}" for number, name in enumerate(long_sets, 1)}
    style.name_rows(ax, [labels.get(name, name) for name in names])
    if len(of_kinds[1]):
        style.legend(ax, "lower right")
    target = model.model_.inputs.targets[0]
    unit = None if model.model_.inputs.classes is not None else target.unit
    title = style.label(replace(target, name="Rise in RMSE without it", unit=unit))
    ax.set_xlabel("\n".join([title, *(_key(labels[name], name) for name in long_sets)]))
    return ax


def _key(label: str, members: str) -> str:
    names = listed(style.literal(name, style.LONGEST_ROW_NAME) for name in members.split(", "))
    return textwrap.fill(f"{label}: {names}", _KEY_WIDTH, break_long_words=False)
