"""Writing densities as HDF5, in the layout that the package qp reads."""

import shutil
from functools import partial
from itertools import accumulate, pairwise

import h5py
import numpy as np

from daskdr.catalog.formats.encoding import null_value
from daskdr.catalog.locations import Location
from daskdr.catalog.scratch import Scratch
from daskdr.catalog.source import Column
from daskdr.catalog.writing.fixed_width import save_parts, stored_values
from daskdr.catalog.writing.job import Job, load_part, part
from daskdr.catalog.writing.staging import created
from daskdr.errors import OutputError


def write_qp(job: Job) -> None:
    """Write the first column that has a grid as ``data/yvals``, and the others under ``ancil/``."""
    for name in (column.name for column in job.columns):
        if "/" in name or "\0" in name or name in ("", "."):
            raise OutputError(
                f"HDF5 cannot name a column {name!r}. Rename it, or write Parquet or zarr."
            )
    columns, masked = save_parts(job, job.columns)
    job.finish(partial(_join, job.stage, columns, masked, job.lengths))


def _join(stage: Location, columns: list[Column], masked: set[str], lengths: list[int]) -> None:
    with created(stage) as stream:
        if stage.is_local:
            _fill(stage.path, stage, columns, masked, lengths)
            return
        # HDF5 writes out of order, which an object store does not allow.
        scratch = Scratch()
        with scratch.in_use():
            _fill(str(scratch.path / "rows"), stage, columns, masked, lengths)
        with (scratch.path / "rows").open("rb") as file:
            shutil.copyfileobj(file, stream)


def _fill(
    path: str, stage: Location, columns: list[Column], masked: set[str], lengths: list[int]
) -> None:
    density = next(column for column in columns if column.grid)
    with h5py.File(path, "w") as file:
        file["meta/pdf_name"] = np.array([b"interp"])
        file["meta/pdf_version"] = np.zeros(1, np.int64)
        file["meta/xvals"] = np.array([density.grid])
        datasets = []
        for column in columns:
            dataset = file.create_dataset(
                "data/yvals" if column is density else f"ancil/{column.name}",
                (sum(lengths), column.width) if column.width else (sum(lengths),),
                column.dtype.newbyteorder("<"),
            )
            notes = {"units": column.unit, "description": column.description}
            dataset.attrs.update({name: note for name, note in notes.items() if note})
            if column.name in masked:
                dataset.attrs["_FillValue"] = column.dtype.type(null_value(column.dtype))
            datasets.append(dataset)
        for number, (start, stop) in enumerate(pairwise(accumulate(lengths, initial=0))):
            rows = load_part(part(stage, number))
            for column, dataset in zip(columns, datasets, strict=True):
                dataset[start:stop] = stored_values(rows, column, stage)
