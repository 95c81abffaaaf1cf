"""The figures of the report. Each takes a fitted model and an optional `ax`, and returns the Axes.

Those that take X and y read them once, whatever their size, and draw a sample of up to 10,000 rows
as binned counts. In place of both, pass the ``training`` or ``scored`` rows of an `Analysis`,
or a `sample`, which may have weights, limits and errors.
"""

from daskdr.report.figures.directions import (
    coefficients,
    eigenvalues,
    selection_counts,
    simplified_against_full,
)
from daskdr.report.figures.equation import equation, error_by_constants
from daskdr.report.figures.errors import (
    calibration,
    coverage,
    pit,
    predicted_against_true,
    residuals,
    scores_in_bins,
)
from daskdr.report.figures.importance import importances
from daskdr.report.figures.links import index_plane, link, target_against_index
from daskdr.report.figures.pairs import pairs
from daskdr.report.figures.validation import (
    cross_validation,
    error_by_columns,
    error_by_components,
)
from daskdr.report.observed import sample

__all__ = [
    "calibration",
    "coefficients",
    "coverage",
    "cross_validation",
    "eigenvalues",
    "equation",
    "error_by_columns",
    "error_by_components",
    "error_by_constants",
    "importances",
    "index_plane",
    "link",
    "pairs",
    "pit",
    "predicted_against_true",
    "residuals",
    "sample",
    "scores_in_bins",
    "selection_counts",
    "simplified_against_full",
    "target_against_index",
]
