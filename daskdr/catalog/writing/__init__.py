"""Outputs: tables in several formats, which the tasks stream and which appear whole."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from importlib import import_module

from daskdr.catalog.locations import Location, PathLike
from daskdr.catalog.source import Column, Layout, Table
from daskdr.catalog.writing.ownership import ROOT, seal_file
from daskdr.catalog.writing.staging import Kind, check_output, staged
from daskdr.engine.blocks import Blocks
from daskdr.errors import OutputError

# The module and the function that write each extension. They load only when they are needed.
_WRITERS = {
    "zarr": ("zarr_writer", "write_zarr"),
    "parquet": ("parquet_writer", "write_parquet"),
    "pq": ("parquet_writer", "write_parquet"),
    "fits": ("fits_writer", "write_fits"),
    "fit": ("fits_writer", "write_fits"),
    "ecsv": ("text_writer", "write_ecsv"),
    "csv": ("text_writer", "write_csv"),
}


def check_table_output(
    location: PathLike, *, overwrite: bool = False, inputs: Sequence[object] = ()
) -> None:
    """Raise `OutputError` now if `write_table` would refuse this output, or if it is an input.

    Each of the `inputs` is None or anything that `open_catalog` takes.
    """
    target = Location.of(location)
    check_output(target, overwrite=overwrite, kind=_kind(target), names=[ROOT], inputs=inputs)


def write_table(
    location: PathLike,
    columns: Sequence[Column],
    blocks: Blocks[Table],
    lengths: Sequence[int],
    *,
    overwrite: bool = False,
    layout: Layout | None = None,
    watched: str | None = None,
) -> int:
    """Write the blocks, which have these numbers of rows, in the format that the name ends in.

    A zarr store keeps the `layout`. Returns how many rows lack a value in the column `watched`.
    """
    from daskdr.catalog.writing.job import Job

    target = Location.of(location)
    name, count = Counter(column.name for column in columns).most_common(1)[0]
    if count > 1:
        raise OutputError(f"The output would have two columns {name!r}. Rename one.")
    for column in columns:
        if column.dtype.kind == "f" and column.dtype.itemsize > 8:
            raise OutputError(f"Column {column.name!r} has more than 64 bits. Make it float64.")
    module, function = _WRITERS[extension := _extension(target)]
    with staged(target, overwrite=overwrite, kind=_kind(target)) as stage:
        job = Job(stage, list(columns), blocks, lengths, layout, watched)
        getattr(import_module(f"{__name__}.{module}"), function)(job)
        if extension != "zarr":
            job.finish(partial(seal_file, stage, has_metadata=extension != "csv"))
    return job.n_missing


def _kind(target: Location) -> Kind:
    return "table store" if _extension(target) == "zarr" else "file"


def _extension(target: Location) -> str:
    _, dot, extension = target.name.lower().rpartition(".")
    if not dot or extension not in _WRITERS:
        raise OutputError(
            f"Cannot tell the format of {target}. "
            "End its name in .zarr, .parquet, .fits, .ecsv or .csv."
        )
    return extension
