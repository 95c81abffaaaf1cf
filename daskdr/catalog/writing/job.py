"""What the writers share: the table on its way to a stage, its parts and its nulls."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from daskdr.catalog.formats.encoding import null_value
from daskdr.catalog.locations import Location
from daskdr.catalog.source import Column, Layout, Table
from daskdr.catalog.writing.staging import created
from daskdr.core.arrays import Array
from daskdr.engine.blocks import Blocks
from daskdr.engine.scheduling import block_bytes
from daskdr.engine.verbs import collect
from daskdr.errors import OutputError

T = TypeVar("T")


RowMaker: TypeAlias = Callable[[slice], tuple[Table, Counter[Any]]]
"""Computes some of a block's rows, and counts what is notable among them."""


@dataclass
class Job:
    """The rows to write, which may be the pixels of a `layout`.

    Each block is written in pieces. `cuts` are the row numbers within it at which they begin and
    end.
    """

    stage: Location
    columns: list[Column]
    blocks: Blocks[RowMaker]
    cuts: list[list[int]]
    layout: Layout | None
    counts: Counter[Any] = field(default_factory=Counter)
    """What the blocks counted, once they are written."""

    @property
    def lengths(self) -> list[int]:
        """The number of rows of each piece."""
        return [stop - start for cuts in self.cuts for start, stop in pairwise(cuts)]

    def write_blocks(self, write: Callable[[int, Table], T]) -> list[T]:
        """Call `write` with each piece's number and rows, in the task that reads its block."""
        firsts = [0, *accumulate(len(cuts) - 1 for cuts in self.cuts)]
        tasks = self.blocks.numbered().map(partial(_write_pieces, write, self.cuts, firsts))
        outcomes = collect(tasks, label=f"Writing {self.stage.name}")
        self.counts = sum((counts for _, counts in outcomes), Counter())
        return [result for results, _ in outcomes for result in results]

    def finish(self, *steps: Callable[[], None]) -> None:
        """Run each step as a task, where the blocks' tasks ran."""
        tasks = Blocks(len(steps), partial(_run, steps), in_memory=self.blocks.in_memory)
        collect(tasks, label=f"Finishing {self.stage.name}")


def piece_cuts(columns: Sequence[Column], lengths: Sequence[int]) -> list[list[int]]:
    """Where to cut the blocks whose rows of output would fill many blocks.

    The cuts are multiples of a power of two in the whole table, as are a zarr store's chunks.
    """
    fitting = max(block_bytes() // sum(column.row_bytes for column in columns), 1)
    step = 1 << (fitting.bit_length() - 1)
    return [
        [0, *(range(step - first % step, length, step) if length > 4 * fitting else ()), length]
        for first, length in zip(accumulate(lengths, initial=0), lengths, strict=False)
    ]


def _write_pieces(
    write: Callable[[int, Table], T],
    cuts: list[list[int]],
    firsts: list[int],
    block: tuple[int, RowMaker],
) -> tuple[list[T], Counter[Any]]:
    number, make_rows = block
    results, total = [], Counter[Any]()
    for piece, (start, stop) in enumerate(pairwise(cuts[number]), firsts[number]):
        table, counts = make_rows(slice(start, stop))
        results.append(write(piece, table))
        total += counts
    return results, total


def _run(steps: Sequence[Callable[[], None]], number: int) -> None:
    steps[number]()


def part(stage: Location, name: object) -> Location:
    """A temporary file. Messages call it by the output's name."""
    return replace(stage, path=stage.sibling(f".part-{name}").path)


def arrow_schema(columns: Sequence[Column]) -> Any:
    """The columns' Arrow types, with their units, descriptions and labels."""
    fields = []
    for column in columns:
        kind = (
            pa.string() if column.is_text else pa.from_numpy_dtype(column.dtype.newbyteorder("="))
        )
        labels = "\n".join(column.labels or ())
        notes = {"unit": column.unit, "description": column.description, "labels": labels}
        kind = pa.list_(kind, column.width) if column.width else kind
        fields.append(pa.field(column.name, kind, metadata={k: v for k, v in notes.items() if v}))
    return pa.schema(fields)


def to_arrow(table: Table, columns: Sequence[Column]) -> Any:
    """A block as an Arrow table."""
    arrays = []
    for column in columns:
        values = arrow_values(table[column.name].ravel(), column)
        width = column.width
        arrays.append(pa.FixedSizeListArray.from_arrays(values, width) if width else values)
    return pa.Table.from_arrays(arrays, schema=arrow_schema(columns))


def arrow_values(values: Array, column: Column) -> Any:
    """A flat array of a column's values as an Arrow array."""
    mask = np.ma.getmaskarray(values) if np.ma.is_masked(values) else None
    if column.is_text:
        return pa.array(np.ma.getdata(values), pa.string(), mask=mask, from_pandas=True)
    return pa.array(np.ascontiguousarray(values, column.dtype.newbyteorder("=")), mask=mask)


def save_part(file: Location, table: Any) -> None:
    """Set down an Arrow table."""
    with created(file) as stream, pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)


def load_part(file: Location) -> Any:
    """The Arrow table that `save_part` set down."""
    return file.attempt(lambda: pa.ipc.open_stream(file.read_bytes()).read_all())


class NullUsage(NamedTuple):
    """The columns of a block that hold masked values, and those with no value to spare for them."""

    masked: set[str]
    full: set[str]


def null_usage(table: Table, columns: list[Column]) -> NullUsage:
    """What a block needs of the values that stand for masked ones."""
    whole = [column for column in columns if column.dtype.kind in "biu"]
    masked = {column.name for column in whole if np.ma.is_masked(table[column.name])}
    full = {
        column.name
        for column in whole
        if column.dtype.kind == "b"
        or np.ma.filled(table[column.name] == null_value(column.dtype), False).any()
    }
    return NullUsage(masked, full)


def with_room_for_nulls(
    columns: list[Column], usages: Sequence[NullUsage]
) -> tuple[list[Column], set[str]]:
    """The columns, widened where their nulls need it, and the names of those with nulls."""
    masked = {name for usage in usages for name in usage.masked}
    crowded = masked & {name for usage in usages for name in usage.full}
    return [_widened(c) if c.name in crowded else c for c in columns], masked


def _widened(column: Column) -> Column:
    if column.dtype.itemsize == 8:
        raise OutputError(
            f"Column {column.name!r} holds both masked values and {null_value(column.dtype)}, "
            "which would stand for them in this format. Write Parquet instead."
        )
    return replace(column, dtype=np.dtype(f"i{2 * column.dtype.itemsize}"))
