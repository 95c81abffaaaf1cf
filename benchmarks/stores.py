"""The zarr stores that speed is measured on, and the bare read that it is compared with."""

from pathlib import Path

import dask
import dask.array as da
import numpy as np
import zarr

import daskdr
from benchmarks.harness import SCRATCH

N_COLUMNS = 47
CHUNK_ROWS = 100_000
NAMES = [f"x{j}" for j in range(N_COLUMNS)]


def simulate(n_rows: int, seed: int = 0, dirty: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Correlated float32 columns, three of which drive y. `dirty` adds NaN and a code."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((N_COLUMNS, n_rows), np.float32)
    for j in range(1, N_COLUMNS):
        x[j] = 0.6 * x[j - 1] + 0.8 * x[j]
    index = x[40].astype(float) + 0.8 * x[2] - 0.8 * x[1]
    y = index + 0.1 * index**3 + 0.3 * random.standard_normal(n_rows)
    if dirty:
        rows = np.flatnonzero(random.random(n_rows) < 0.02)
        x[random.integers(N_COLUMNS, size=len(rows)), rows] = np.nan
        x[7, random.random(n_rows) < 0.01] = -9999
    return np.ascontiguousarray(x.T), y


def table(n_rows, n_columns, dtype="f8", holed=False):
    random = np.random.default_rng(n_rows)
    x = random.standard_normal((n_rows, n_columns), dtype)
    y = np.tanh(x[:, 0] - x[:, 1]) + 0.3 * x[:, 2] + 0.2 * random.standard_normal(n_rows)
    if holed:
        x[::37, 1], x[5::91, -1] = np.nan, -99
    return x, y


def store(layout: str, n_rows: int = 4_000_000, dirty: bool = False) -> Path:
    """A zstd store with y and either one "matrix" X or 47 "columns". It is made once."""
    path = SCRATCH / f"{layout}-{n_rows}{'-dirty' * dirty}.zarr"
    if path.exists():
        return path
    partial = path.with_suffix(".partial")
    group = zarr.open_group(partial, mode="w")

    def create(name, dtype, *width):
        return group.create_array(
            name,
            shape=(n_rows, *width),
            chunks=(CHUNK_ROWS, *width),
            dtype=dtype,
            fill_value=np.nan,
            dimension_names=["row", "feature"][: 1 + len(width)],
        )

    target = create("y", "f8")
    matrix = create("X", "f4", N_COLUMNS) if layout == "matrix" else None
    columns = [] if matrix else [create(name, "f4") for name in NAMES]
    for start in range(0, n_rows, 5 * CHUNK_ROWS):
        rows = slice(start, min(start + 5 * CHUNK_ROWS, n_rows))
        x, target[rows] = simulate(rows.stop - start, start, dirty)
        if matrix:
            matrix[rows] = x
        for j, column in enumerate(columns):
            column[rows] = x[:, j]
    partial.rename(path)
    return path


def open_xy(path: Path) -> tuple[daskdr.Catalog, daskdr.Catalog]:
    """The predictors and the target of a store."""
    catalog = daskdr.open_catalog(path)
    return catalog["X" if "X" in catalog.columns else NAMES], catalog["y"]


def dask_sum(path: Path) -> None:
    """Read every array of a store through Dask, and add it up."""
    arrays = zarr.open_group(path, mode="r").array_values()
    dask.compute(*[da.from_zarr(array).sum() for array in arrays])
