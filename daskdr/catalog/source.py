"""What every format and in-memory container provides: columns, and rows on request."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from daskdr.catalog.locations import Location
from daskdr.core.arrays import Array
from daskdr.engine.blocks import Blocks

Table: TypeAlias = dict[str, Array]
"""Some rows of some columns. A vector column is 2-D, rows first.

Numbers keep their stored type, in either byte order; daskdr never writes to them. A declared null
is NaN among floats, masked (`numpy.ma`) among integers and booleans, and None or "" in text. Text
is an array of `str`, with dtype kind "U" or "O".
"""


@dataclass(frozen=True)
class Coordinate:
    """Where each element of a vector column lies, such as a spectrum's wavelengths."""

    label: str
    values: tuple[float, ...] = field(repr=False)

    @staticmethod
    def of(name: str, unit: str | None, values: Array) -> "Coordinate | None":
        """None unless the values are numbers that only rise or only fall."""
        if values.dtype.kind not in "iuf":
            return None
        steps = np.diff(numbers := np.asarray(values, float))
        if not (np.isfinite(numbers).all() and ((steps > 0).all() or (steps < 0).all())):
            return None
        return Coordinate(f"{name} [{unit}]" if unit else name, tuple(numbers.tolist()))


@dataclass(frozen=True)
class Column:
    """A stored column. A vector column has `width` values per row, which `labels` may name."""

    name: str
    dtype: np.dtype[Any]
    width: int | None = None
    labels: tuple[str, ...] | None = None
    unit: str | None = None
    description: str | None = None
    is_mask: bool = False
    """Whether the file declares this column, ``NAME.mask``, to mark the gaps of ``NAME``."""
    grid: tuple[float, ...] | None = None
    """The points at which a column of densities is given."""
    coordinate: Coordinate | None = None

    @property
    def is_text(self) -> bool:
        """Whether the column holds anything but numbers or booleans."""
        return self.dtype.kind not in "biuf"

    @property
    def row_bytes(self) -> int:
        """Roughly what one decoded row takes."""
        return (64 if self.is_text else max(self.dtype.itemsize, 4)) * (self.width or 1)


class Unusable(str):
    """Why a stored column cannot be read. Opening a catalog announces such a reason."""


COMPLEX = Unusable("it is complex")
NESTED = Unusable("its cells are nested, or lists of varying length")


@dataclass(frozen=True)
class Layout:
    """The labelled dimensions that were flattened into rows."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    coords: Mapping[Any, Any]


class Source(ABC):
    """A table whose rows can be read in any order. It must pickle small: workers reopen it.

    Attributes
    ----------
    label
        Names the source in messages and reports; never holds credentials.
    columns
        The stored columns, in order.
    n_rows
        The number of rows; if the source is not `counted`, the number of its partitions.
    named
        Whether the user named the columns. Otherwise they are matched by position.
    layout
        How results are labelled, if the source was.
    coordinates
        Columns that label the rows, and are used only when asked for by name.
    categorical
        Columns that the container declares to be categories, even if their labels are numbers.
    left_out
        Stored things that are not columns, and why.
    faults
        Columns that cannot be read, and the message that reading them gives.
    locations
        The paths and patterns from which it was opened, which no output may replace.
    """

    label: str
    columns: Mapping[str, Column]
    n_rows: int
    in_memory = False
    counted = True
    named = True
    layout: Layout | None = None
    coordinates: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    left_out: Mapping[str, str] = {}
    faults: Mapping[str, str] = {}
    locations: tuple[Location, ...] = ()

    @abstractmethod
    def blocks(self, names: Sequence[str], bounds: Array) -> Blocks[Table]:
        """The named columns, cut at the increasing row numbers `bounds`."""

    def prepare(self, names: Sequence[str]) -> None:  # noqa: B027
        """Get ready to read these columns. Text is parsed now, which may widen their types."""

    def with_text(self, names: Collection[str]) -> "Source":
        """With these columns as the text that spells them, if the source is text of no types."""
        return self

    def chunk_bounds(self, name: str) -> Array | None:
        """The row numbers, from 0 to `n_rows`, at which a column's stored chunks begin and end.

        None means that any range of rows can be read at no extra cost.
        """
        return None

    def narrowest(self) -> list[str]:
        """The cheapest column, for a read that needs only the length of each block."""
        return [min(self.columns.values(), key=lambda column: column.row_bytes).name]

    def fingerprint(self) -> str | None:
        """Text that changes whenever the stored rows do, or None if that cannot be told."""
        return None


class RangeSource(Source):
    """A source that reads a range of rows by itself, with no Dask graph."""

    @abstractmethod
    def read(self, names: Sequence[str], start: int, stop: int) -> Table:
        """Rows `start` to `stop` of the named columns. Thread-safe; raises `ReadError`."""

    def with_text(self, names: Collection[str]) -> "RangeSource":
        return self

    def stream_bounds(self) -> Array | None:
        """The row numbers between which rows can only be decoded in order, if there are such."""
        return None

    def blocks(self, names: Sequence[str], bounds: Array) -> Blocks[Table]:
        load = partial(self._read_block, tuple(names), bounds)
        runs = None
        if (streams := self.stream_bounds()) is not None:
            runs = tuple(
                np.unique([0, *np.searchsorted(bounds, streams), len(bounds) - 1]).tolist()
            )
        return Blocks(len(bounds) - 1, load, in_memory=self.in_memory, runs=runs)

    def _read_block(self, names: Sequence[str], bounds: Array, number: int) -> Table:
        return self.read(names, int(bounds[number]), int(bounds[number + 1]))
