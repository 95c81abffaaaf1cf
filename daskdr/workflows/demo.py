"""Simulate a catalog with a known answer, and fit it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from daskdr.catalog.writing.staging import staged_output
from daskdr.workflows.analysis import FILES, Analysis, analyze, write_files
from daskdr.workflows.options import FitOptions
from daskdr.workflows.simulation import NOISE, TARGET, simulate, true_mean

CATALOG = "catalog.zarr"

_MISSING_FRACTION = 0.02


def demo(output: Path, *, rows: float, overwrite: bool = False, **options: Any) -> Analysis:
    """Write the catalog and the results of its fit to one folder, all or none."""
    with staged_output(output, overwrite=overwrite, names=[CATALOG, *FILES]) as folder:
        simulate(folder / CATALOG, rows=rows, missing_fraction=_MISSING_FRACTION)
        analysis = analyze(folder / CATALOG, TARGET, **options)
        final = str(output / CATALOG)
        command = FitOptions(target=TARGET, **options).command([final], str(output / "again"))
        own = {"catalog": final, "command": command, "truth": _truth(analysis)}
        analysis = replace(analysis, summary=analysis.summary | own)
        write_files(analysis, folder)
    return analysis


def _truth(analysis: Analysis) -> dict[str, Any]:
    """The true scatter, and how far the equation lies from the true mean in the scored rows."""
    distance = None
    if analysis.equation is not None:
        rows = analysis.scored.seen_by(analysis.equation.model)
        table = dict(zip(rows.model.inputs.names, np.asarray(rows.all_x).T, strict=True))
        distance = float(np.sqrt(np.nanmean((rows.prediction - true_mean(table)) ** 2)))
    return {"scatter": NOISE, "distance": distance}
