"""A lazy sequence of row blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    import dask.array as da

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Blocks(Generic[T]):
    """Blocks ``load(number, *chunks)`` for each number below `count`, one task apiece.

    `inputs` are Dask arrays with one chunk of rows per block, or what `scan_and_keep` left on
    the workers; `load` receives the chunks of its block.
    Blocks that are `in_memory` live in this process, so a cluster would only slow them down.
    `runs` are block numbers from 0 to `count`. The blocks between two of them are cheapest to load
    in order, by one task; an input with fewer chunks than blocks has one for each run.
    """

    count: int
    load: Callable[..., T]
    inputs: tuple[da.Array, ...] = ()
    in_memory: bool = False
    runs: tuple[int, ...] | None = None

    @staticmethod
    def of(*values: U) -> Blocks[U]:
        """Blocks that are already at hand."""
        return Blocks(len(values), values.__getitem__, in_memory=True)

    def map(self, function: Callable[[T], U]) -> Blocks[U]:
        """Apply `function` to each block, inside the task that loads it."""
        load = partial(_load_and_apply, self.load, function)
        return Blocks(self.count, load, self.inputs, self.in_memory, self.runs)

    def by_run(self) -> Blocks[Iterator[T]]:
        """One block for each of the `runs`, which loads that run's blocks as it is walked."""
        assert self.runs
        load = partial(_walk_run, self.load, self.runs)
        return Blocks(len(self.runs) - 1, load, self.inputs, self.in_memory)

    def take(self, numbers: Sequence[int]) -> Blocks[T]:
        """The blocks with these numbers, which form no runs. For blocks that have no inputs."""
        load = partial(_load_and_apply, numbers.__getitem__, self.load)
        return Blocks(len(numbers), load, in_memory=self.in_memory)

    def numbered(self) -> Blocks[tuple[int, T]]:
        """Pair each block with its number."""
        return zip_blocks(Blocks(self.count, int, in_memory=self.in_memory), self)


class lazy(Generic[T]):
    """`functools.cached_property` without its lock, which on Python 3.11 all instances share.

    With that lock, threads that work on different blocks would wait for one another.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value


def zip_blocks(*parts: Blocks[Any]) -> Blocks[Any]:
    """Tuples of corresponding blocks."""
    (count,) = {part.count for part in parts}
    load = partial(_load_each, [(part.load, len(part.inputs)) for part in parts])
    inputs = tuple(array for part in parts for array in part.inputs)
    with_inputs_first = sorted(parts, key=lambda part: not part.inputs)
    runs = next((part.runs for part in with_inputs_first if part.runs), None)
    return Blocks(count, load, inputs, all(part.in_memory for part in parts), runs)


def _load_and_apply(load: Callable[..., T], function: Callable[[T], U], *arguments: Any) -> U:
    return function(load(*arguments))


def _walk_run(load: Callable[..., T], runs: tuple[int, ...], run: int, *chunks: Any) -> Iterator[T]:
    return (load(number, *chunks) for number in range(runs[run], runs[run + 1]))


def _load_each(
    loaders: list[tuple[Callable[..., Any], int]], number: int, *chunks: Any
) -> tuple[Any, ...]:
    remaining = iter(chunks)
    return tuple(load(number, *(next(remaining) for _ in range(n))) for load, n in loaders)
