"""The figures of merit that `analyze` and `evaluate` report."""

from __future__ import annotations

from daskdr.passes.assessment import Assessment
from daskdr.report.sampled_scores import named_means

_STANDARD_ERRORS_OF_A_FINDING = 1.645


def exact_scores(assessment: Assessment, model: int) -> dict[str, float]:
    """The means over all rows, each beside its standard error."""
    return named_means(assessment.means[model], assessment.standard_errors[model])


def clearly_beats(assessment: Assessment, model: int, rival: int) -> bool:
    """Whether `model` gains beyond chance or, on too few rows to show that, halves the loss."""
    halves = 2 * assessment.means[model, 0] < assessment.means[rival, 0]
    return bool(halves or assessment.gain(model, rival) >= _STANDARD_ERRORS_OF_A_FINDING)
