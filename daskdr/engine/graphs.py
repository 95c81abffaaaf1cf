"""Blocks as Dask arrays, and the tree that merges their summaries.

A summary is not an array, so it travels in a box: an object array of length one.
"""

from __future__ import annotations

import pickle
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import metadata
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeAlias
from uuid import uuid4

import numpy as np
from numpy.typing import DTypeLike

from daskdr.core.arrays import Array
from daskdr.engine.blocks import Blocks
from daskdr.engine.scheduling import (
    active_client,
    block_bytes,
    task_context,
    thread_count,
    would_crowd,
)
from daskdr.errors import ClusterError, on_command_line, setting

if TYPE_CHECKING:
    import dask.array as da

Merge: TypeAlias = Callable[[list[Any]], Any]

# Past this, a task takes a run of blocks, so that the graph stays small however long the catalog.
MOST_TASKS = 4096
# Runs also mean less scheduling, so they are used if every thread still gets this many tasks.
_TASKS_PER_THREAD = 48
_MOST_PER_OPTIONAL_RUN = 4
_MOST_PER_MERGE = 16
_WIDEST_JOINED = 8


@cache
def daskdr_version() -> str:
    """The version installed in this process."""
    return metadata.version("daskdr")


class Payload:
    """Hides a value from Dask, which would search containers for keys and hash arrays.

    It stays pickled in transit, so the scheduler imports nothing that the value needs.
    """

    def __init__(self, value: Any) -> None:
        self._value = value
        self._pickled: tuple[str, bytes] | None = None
        self._token = uuid4().hex
        self._on_command_line = on_command_line.get()

    def value(self) -> Any:
        """The value. A worker that joined after the first check has its version checked here."""
        if pickled := self._pickled:
            import cloudpickle

            version, data = pickled
            if version != daskdr_version():
                raise ClusterError(
                    f"A worker runs daskdr {daskdr_version()} and the client {version}. "
                    "Install the same version on both."
                )
            self._value = cloudpickle.loads(data)
            self._pickled = None
        return self._value

    def call(self, *arguments: Any) -> Any:
        """Call the value as the body of a task of the job that made it."""
        with task_context(), setting(on_command_line, self._on_command_line):
            return self.value()(*arguments)

    def __getstate__(self) -> dict[str, Any]:
        import cloudpickle

        pickled = self._pickled or (daskdr_version(), cloudpickle.dumps(self._value))
        return vars(self) | {"_value": None, "_pickled": pickled}

    def __dask_tokenize__(self) -> str:
        return self._token


def task_name(label: str) -> str:
    """A fresh key that shows the phase in Dask's task stream."""
    return f"{_slug(label)}-{uuid4().hex}"


def as_node(payload: Payload, label: str) -> Any:
    """A node of its own, which a worker receives once however many of its tasks need it."""
    from dask.delayed import delayed

    return delayed(payload, name=task_name(label), traverse=False)


def to_array(
    blocks: Blocks[Array],
    lengths: Sequence[float],
    *,
    dtype: DTypeLike,
    width: int | None = None,
    label: str,
) -> da.Array:
    """The blocks as a lazy Dask array, `width` columns wide. A length may be NaN if unknown."""
    import dask.array as da

    if blocks.runs and not blocks.inputs and (width or 1) <= _WIDEST_JOINED:
        runs = _task_runs(blocks)
        blocks = replace(blocks, runs=runs).by_run().map(list).map(np.concatenate)
        lengths = [sum(lengths[start:stop]) for start, stop in pairwise(runs)]
    arguments: list[Any] = []
    for position, array in enumerate(_inputs_by_block(blocks)):
        # With an index of its own, the axis of the columns reaches a task as a list of chunks.
        arguments += [array, ("row", f"column-{position}")[: array.ndim]]
    if not blocks.inputs and would_crowd(blocks.count):
        numbers = da.arange(blocks.count, chunks=1)
    else:
        # Unlike `arange`, this fuses with the tasks that use it.
        chunks, name = ((1,) * blocks.count,), task_name(label)
        numbers = da.map_blocks(_block_number, chunks=chunks, name=name, meta=np.empty(0, int))
    result: da.Array = da.blockwise(
        _run_block,
        ("row",) if width is None else ("row", "column"),
        as_node(Payload(blocks.load), "load"),
        None,
        numbers,
        ("row",),
        *arguments,
        name=task_name(label),
        new_axes=None if width is None else {"column": width},
        adjust_chunks={"row": tuple(lengths)},
        align_arrays=False,
        concatenate=False,
        meta=np.empty((0,) if width is None else (0, 0), dtype),
    )
    return result


def in_runs(blocks: Blocks[Any]) -> Blocks[Any]:
    """The blocks with the `runs` that the tasks of a scan will take."""
    if any(array.numblocks[0] == blocks.count for array in blocks.inputs):
        inputs = _inputs_by_block(blocks)
        return replace(blocks, inputs=inputs, runs=tuple(range(blocks.count + 1)))
    return blocks if blocks.inputs else replace(blocks, runs=_task_runs(blocks))


def _task_runs(blocks: Blocks[Any]) -> tuple[int, ...]:
    """Stored runs are split until every thread has one, and short ones are joined."""
    count, threads = blocks.count, thread_count()
    starts = list(range(count))
    joined = min(count // (_TASKS_PER_THREAD * threads), _MOST_PER_OPTIONAL_RUN)
    if blocks.runs:
        longest, joined, starts = -(-count // threads), 0, []
        for first, last in pairwise(blocks.runs):
            parts = -(-(last - first) // longest)
            # A later part must first pass over those before it, so the early ones are longer.
            starts += [last - (last - first) * (parts - k) // parts for k in range(parts)]
    return (*starts[:: max(-(-len(starts) // MOST_TASKS), joined)], count)


def merge_tree(
    pairs: Blocks[tuple[Any, Any]], merge: Merge, label: str, summary_bytes: int
) -> tuple[da.Array, da.Array]:
    """One box with the merged first halves, and for each of the runs a box of its second ones."""
    import dask.array as da

    tasks = pairs.numbered().by_run().map(partial(_merge_run, merge))
    boxes = to_array(tasks, (1,) * tasks.count, dtype=object, label=label)
    has_arrays = any(array.dtype != object for array in tasks.inputs)  # Not only kept boxes.
    if has_arrays and active_client() and not would_crowd(tasks.count):
        boxes = _making_own_inputs(boxes)
    most_that_fit = block_bytes() // summary_bytes if summary_bytes else _MOST_PER_MERGE
    merged = da.reduction(
        boxes,
        _first_half,
        partial(_merge_boxes, Payload(merge)),
        keepdims=True,
        dtype=object,
        split_every=min(max(most_that_fit, 2), _MOST_PER_MERGE),
        name=_slug(f"{label} merge"),
        concatenate=False,
        meta=np.empty(0, object),
    )
    return merged, boxes.map_blocks(_second_half, name=task_name("keep"), meta=np.empty(0, object))


def _making_own_inputs(boxes: da.Array) -> da.Array:
    """The same array, each of whose tasks includes the branches of the graph that only it needs.

    Dask leaves chunks that come from `delayed` or `random` as tasks of their own. Workers would
    then send one another the columns of a block, and hold a record of each chunk.
    """
    import dask
    import dask.array as da
    from dask.task_spec import Task, TaskRef

    # Fusing drops annotations, so those who need them turn it off.
    if dask.config.get("optimization.fuse.active", None) is False:
        return boxes
    graph = dict(da.optimize(boxes.dask, boxes.__dask_keys__()))
    uses = Counter(key for task in graph.values() for key in task.dependencies)
    alone = {key for key, task in graph.items() if uses[key] == 1 and not task.block_fusion}
    branches: dict[Any, list[Any]] = {
        key: [each for top in graph[key].dependencies for each in _branch(graph, top, alone)]
        for key in boxes.__dask_keys__()
    }
    if not any(branches.values()):
        return boxes
    for key, own in branches.items():
        fused = Task.fuse(graph[key], *map(graph.pop, own), key=key)
        needs = tuple(fused.dependencies)
        graph[key] = Task(key, _PackedForWorkers(fused, needs), *map(TaskRef, needs))
    return da.Array(graph, boxes.name, boxes.chunks, meta=np.empty(0, object))


@dataclass(eq=False)
class _PackedForWorkers:
    """A task that the scheduler sends on as bytes, in which form it takes a fifth of the room.

    A worker holds every task of a pass from its start to its end. The client sends them unpacked,
    so that what they have in common travels once.
    """

    task: Any
    needs: tuple[Any, ...]
    has_left_client: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        packs = self.has_left_client and not isinstance(self.task, bytes)
        return type(self), (cloudpickle.dumps(self.task) if packs else self.task, self.needs, True)

    def __call__(self, *values: Any) -> Any:
        task = pickle.loads(self.task) if isinstance(self.task, bytes) else self.task
        return task(dict(zip(self.needs, values, strict=True)))


def _branch(graph: dict[Any, Any], top: Any, allowed: set[Any]) -> list[Any]:
    """The keys of a task and of all that it needs; none, unless every one is allowed.

    A task that needs a shared result may be bound to a worker, as the outputs of a shuffle are.
    """
    keys = [top]
    for key in keys:
        if key not in allowed:
            return []
        keys += graph[key].dependencies
    return keys


def kept_blocks(kept: da.Array, pairs: Blocks[Any]) -> Blocks[Any]:
    """The second halves that `merge_tree` listed for these pairs, as blocks again."""
    runs = pairs.runs if kept.numblocks[0] < pairs.count else None
    return Blocks(pairs.count, _take_from_run, (kept,), runs=runs)


def _slug(label: str) -> str:
    return re.sub("[^a-z]+", "_", label.lower())


def _inputs_by_block(blocks: Blocks[Any]) -> tuple[da.Array, ...]:
    """The inputs, with the chunk of a run repeated for each of its blocks."""
    return tuple(
        array.blocks[np.repeat(np.arange(array.numblocks[0]), np.diff(blocks.runs or ()))]
        if array.numblocks[0] < blocks.count
        else array
        for array in blocks.inputs
    )


def _block_number(block_id: tuple[int]) -> Array:
    return np.array(block_id)


def _run_block(load: Payload, number: Array, *chunks: Any) -> Any:
    return load.call(int(number[0]), *map(_side_by_side, chunks))


def _side_by_side(chunks: Any) -> Any:
    """Dask's own joining would copy a lone chunk too."""
    if not isinstance(chunks, list):
        return chunks
    join = np.ma.hstack if any(map(np.ma.isMaskedArray, chunks)) else np.hstack
    return join(chunks) if len(chunks) > 1 else chunks[0]


def _merge_run(merge: Merge, pairs: Iterator[tuple[int, tuple[Any, Any]]]) -> Array:
    summary, kept = None, dict[int, Any]()
    for number, (part, second) in pairs:
        summary = merge([summary, part]) if kept else part
        kept[number] = second
    return _box((summary, kept))


def _take_from_run(number: int, box: Array) -> Any:
    return box[0][number]


def _box(value: Any) -> Array:
    box = np.empty(1, object)
    box[0] = value
    return box


def _first_half(box: Array, axis: Any, keepdims: bool) -> Array:
    return _box(box[0][0])


def _second_half(box: Array) -> Array:
    return _box(box[0][1])


def _merge_boxes(
    merge: Payload, boxes: Any, axis: Any, keepdims: bool, computing_meta: bool = False
) -> Any:
    if computing_meta or not isinstance(boxes, list):
        return boxes
    if len(boxes) == 1:
        return boxes[0]
    return _box(merge.call([box[0] for box in boxes]))
