"""Outputs: tables in several formats, which the tasks stream and which appear whole."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from daskdr.catalog.locations import Location, PathLike
from daskdr.catalog.source import Column, Layout, Table
from daskdr.catalog.writing.ownership import ROOT, add_file_checksum
from daskdr.catalog.writing.staging import Kind, check_output, created, staged
from daskdr.engine.blocks import Blocks
from daskdr.errors import OutputError, option

if TYPE_CHECKING:
    from daskdr.catalog.writing.job import RowMaker

_QP = ("hdf5", "h5")

# The module and the function that write each extension. They load only when they are needed.
_WRITERS = {
    "zarr": ("zarr_writer", "write_zarr"),
    "parquet": ("parquet_writer", "write_parquet"),
    "pq": ("parquet_writer", "write_parquet"),
    "fits": ("fits_writer", "write_fits"),
    "fit": ("fits_writer", "write_fits"),
    "ecsv": ("text_writer", "write_ecsv"),
    "csv": ("text_writer", "write_csv"),
    **dict.fromkeys(_QP, ("qp_writer", "write_qp")),
}


def check_table_output(
    location: PathLike,
    *,
    overwrite: bool = False,
    inputs: Sequence[object] = (),
    has_density: bool = False,
) -> None:
    """Raise `OutputError` now if `write_table` would refuse this output, or if it is an input.

    Each of the `inputs` is None or anything that `open_catalog` takes.
    """
    target = Location.of(location)
    kind = _kind(_extension(target, has_density))
    check_output(target, overwrite=overwrite, kind=kind, names=[ROOT], inputs=inputs)


def write_table(
    location: PathLike,
    columns: Sequence[Column],
    blocks: Blocks[Table],
    lengths: Sequence[int],
    *,
    overwrite: bool = False,
    layout: Layout | None = None,
) -> None:
    """Write the blocks, which have these numbers of rows, in the format that the name ends in.

    A zarr store keeps the `layout`.
    """
    cuts = [[0, length] for length in lengths]
    _write(location, columns, blocks.map(_as_row_maker), cuts, overwrite, layout)


def write_computed(
    location: PathLike,
    columns: Sequence[Column],
    blocks: Blocks[RowMaker],
    lengths: Sequence[int],
    *,
    overwrite: bool = False,
    layout: Layout | None = None,
) -> Counter[Any]:
    """`write_table` for rows that may be far wider than those they are computed from.

    A task makes about a block's worth of them at a time. Returns the sum of the blocks' counts.
    """
    from daskdr.catalog.writing.job import piece_cuts

    return _write(location, columns, blocks, piece_cuts(columns, lengths), overwrite, layout)


def _write(
    location: PathLike,
    columns: Sequence[Column],
    blocks: Blocks[RowMaker],
    cuts: list[list[int]],
    overwrite: bool,
    layout: Layout | None,
) -> Counter[Any]:
    from daskdr.catalog.writing.job import Job

    target = Location.of(location)
    name, count = Counter(column.name for column in columns).most_common(1)[0]
    if count > 1:
        raise OutputError(f"The output would have two columns {name!r}. Rename one.")
    for column in columns:
        if column.dtype.kind == "f" and column.dtype.itemsize > 8:
            raise OutputError(f"Column {column.name!r} has more than 64 bits. Make it float64.")
    extension = _extension(target, any(column.grid for column in columns))
    module, function = _WRITERS[extension]
    with staged(target, overwrite=overwrite, kind=_kind(extension)) as stage:
        job = Job(stage, list(columns), blocks, cuts, layout)
        getattr(import_module(f"{__name__}.{module}"), function)(job)
        if extension != "zarr":
            job.finish(
                partial(add_file_checksum, stage, has_metadata=extension not in ("csv", *_QP))
            )
    return job.counts


def _as_row_maker(table: Table) -> RowMaker:
    return lambda rows: ({name: values[rows] for name, values in table.items()}, Counter())


def write_text(location: PathLike, text: str, *, overwrite: bool = False) -> None:
    """Write a small file of UTF-8, whose checksum goes in a hidden file beside it."""
    with staged(location, overwrite=overwrite, kind="file") as stage:
        with created(stage) as stream:
            stream.write(text.encode())
        add_file_checksum(stage, has_metadata=False)


def _kind(extension: str) -> Kind:
    return "table store" if extension == "zarr" else "file"


def _extension(target: Location, has_density: bool) -> str:
    _, dot, extension = target.name.lower().rpartition(".")
    remedy = "End its name in .zarr, .parquet, .fits, .ecsv or .csv"
    if not dot or extension not in _WRITERS:
        raise OutputError(
            f"Cannot tell the format of {target}. {remedy}{', or in .hdf5 for qp' * has_density}."
        )
    if extension in _QP and not has_density:
        raise OutputError(
            f"{target} would be a qp file, which only predict writes, given "
            f"{option('density')}. {remedy}."
        )
    return extension
