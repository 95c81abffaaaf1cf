"""The parts of `benchmarks.interfaces` that time the command line."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pandas as pd

import daskdr
from benchmarks import formats
from benchmarks.harness import SCRATCH, best_times, report, scaled
from benchmarks.meters import compare
from benchmarks.models import APPLIED_ROWS, FITTED_ROWS, survey
from benchmarks.stores import N_COLUMNS, table

LIBRARIES = "import sklearn.base, dask.array, matplotlib.pyplot"


@contextmanager
def workplace():
    """A temporary folder that holds small.csv, of 1000 rows."""
    with tempfile.TemporaryDirectory(prefix="daskdr-commands-") as folder:
        x, y = table(1000, 12)
        pd.DataFrame(x).add_prefix("c").assign(y=y).to_csv(f"{folder}/small.csv", index=False)
        yield Path(folder)


def process(folder, *words, **variables):
    options = {"cwd": folder, "env": os.environ | variables, "check": True, "capture_output": True}
    return partial(subprocess.run, words, **options)


def command(folder, line, **variables):
    return process(folder, Path(sys.executable).with_name("daskdr"), *line.split(), **variables)


def python(folder, code):
    return process(folder, sys.executable, "-c", code)


def beside_importing(folder, lines, repeats):
    """Time each command, in order, so that one can use what another wrote."""
    jobs = [command(folder, line) for line in lines.values()]
    theirs, *ours = best_times(python(folder, LIBRARIES), *jobs, repeats=repeats)
    for name, seconds in zip(lines, ours, strict=True):
        report(f"daskdr {name}", seconds, "importing the libraries", theirs)


def commands():
    """Every command on 1000 rows, where starting up is most of the time."""
    lines = {
        "fit --method sir": "fit small.csv --target y --method sir --output fit --overwrite",
        "fit": "fit small.csv --target y --output auto --overwrite",
        "predict": "predict fit small.csv --output out.fits --overwrite",
        "evaluate": "evaluate fit small.csv",
        "export": "export fit --output link.ecsv --overwrite",
        "inspect": "inspect small.csv",
        "convert": "convert small.csv small.zarr --overwrite",
        "simulate": "simulate made.zarr --rows 1000 --overwrite",
        "fit --workers 2": "fit small.zarr --target y --method sir --output two --overwrite "
        "--workers 2",
    }
    with workplace() as folder:
        jobs = command(folder, "--help"), python(folder, "import numpy")
        ours, theirs = best_times(*jobs, repeats=10)
        report("daskdr --help", ours, "import numpy", theirs, "2.5")
        beside_importing(folder, lines, repeats=1)


def model_commands():
    """The models of gaps and categories, their densities and their equations."""
    fit, apply = "fit train.parquet --overwrite", "new.fits --overwrite --output"
    numeric = f"{fit} --target y --exclude high"
    lines = {
        "fit": f"{numeric} --output auto",
        "fit --method equation": f"{numeric} --method equation --output equation",
        "fit --method equation, classes": f"{fit} --target high --exclude y --method equation "
        "--output classes",
        "fit --method series": f"{numeric} --method series --output series",
        "predict": f"predict auto {apply} mean.zarr",
        "predict --density": f"predict auto {apply} densities.hdf5 --density=-3:3:121",
        "predict --mode --quantiles": f"predict auto {apply} mode.parquet --mode "
        "--quantiles 0.16,0.5,0.84",
        "predict, equation": f"predict equation {apply} equation.fits",
        "predict, classes": f"predict classes {apply} classes.parquet",
        "evaluate": "evaluate auto new.fits",
        "export, equation": "export equation --overwrite --output equation.sql",
    }
    print(f"Fits on {FITTED_ROWS:,} rows, applied to {APPLIED_ROWS:,}")
    with workplace() as folder:
        daskdr.convert(survey(FITTED_ROWS), folder / "train.parquet")
        daskdr.convert(survey(APPLIED_ROWS), folder / "new.fits")
        command(folder, "fit small.csv --target y --output compiled")()
        beside_importing(folder, lines, repeats=0)


def first_fit():
    """The default fit with nothing compiled, as after installing, and the same again."""
    with workplace() as folder:
        line, cache = "fit small.csv --target y --output auto --overwrite", folder / "compiled"
        fit, times = command(folder, line, NUMBA_CACHE_DIR=str(cache)), []
        for _ in range(2):
            times.append(best_times(fit, fit, repeats=0))
            shutil.rmtree(cache)
    first, second = map(min, zip(*times, strict=True))
    report("The first daskdr fit, 1000 rows", first, "the second", second, "2.5")


def whole_fit():
    """All of ``daskdr fit --method sir`` beside `SIR.fit`: in this process, and each in its own."""
    n_rows = scaled(2_000_000, formats.BLOCK_ROWS)
    path, output = formats.stored("parquet", n_rows), SCRATCH / "whole-fit"
    analyze = partial(daskdr.analyze, path, "y", method="sir", output=output, overwrite=True)
    jobs = {
        f"analyze, method sir, {n_rows:,} rows": (analyze, 4),
        "  with features": (partial(analyze, features=formats.FEATURES), 4),
    }
    compare(jobs, "SIR.fit", partial(formats.fit, path), n_rows * N_COLUMNS)
    shutil.rmtree(output)

    line = f"fit {path.name} --target y --method sir --output {output.name} --overwrite"
    script = (
        f"import daskdr; table = daskdr.open_catalog({path.name!r}); "
        f"daskdr.SIR().fit(table[{formats.FEATURES}], table['y'])"
    )
    lines = {"daskdr fit --method sir": line, "  with --features": f"{line} --features x*"}
    jobs = [command(SCRATCH, each) for each in lines.values()]
    theirs, *ours = best_times(python(SCRATCH, script), *jobs, repeats=2)
    for name, seconds in zip(lines, ours, strict=True):
        report(name, seconds, "a script of SIR.fit", theirs, "4")
    shutil.rmtree(output)
