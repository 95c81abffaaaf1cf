"""The three things done with Dask: scan blocks, map them lazily, and fan out candidates."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from daskdr.engine.blocks import Blocks
from daskdr.engine.graphs import (
    Merge,
    Payload,
    as_node,
    in_runs,
    kept_blocks,
    merge_tree,
    task_name,
    to_array,
)
from daskdr.engine.progress import announce
from daskdr.engine.resume import stored_pass
from daskdr.engine.scheduling import active_client, compute, inside_task, task_context, would_crowd

__all__ = ["collect", "fan_out", "scan", "scan_and_keep", "to_array"]

T = TypeVar("T")
Summary = TypeVar("Summary")
Kept = TypeVar("Kept")
Shared = TypeVar("Shared")
Result = TypeVar("Result")

_REUSED = "(finished in an earlier run)"


def scan(
    summaries: Blocks[Summary],
    merge: Callable[[list[Summary]], Summary],
    *,
    label: str,
    summary_bytes: int = 0,
) -> Summary:
    """Merge one summary per block, in order, by a Dask array reduction.

    `summary_bytes`, the size of one summary, limits how many a task merges at once.
    """
    stored = stored_pass(label, summaries)
    result: Summary
    if stored and (finished := stored.read()):
        announce(f"{label} {_REUSED}")
        (result,) = finished
        return result
    result = _scan(summaries, merge, label, summary_bytes)
    if stored:
        stored.write(result)
    return result


def scan_and_keep(
    pairs: Blocks[tuple[Summary, Kept]],
    merge: Callable[[list[Summary]], Summary],
    *,
    label: str,
    summary_bytes: int = 0,
) -> tuple[Summary, Blocks[Kept]]:
    """Scan the first of each pair, and leave the second where it was computed."""
    if not (stored := stored_pass(label, pairs)):
        return _scan_and_keep(pairs, merge, label, summary_bytes)
    if finished := stored.read():
        announce(f"{label} {_REUSED}")
        return finished[0], stored.stored_kept(pairs)
    summary, kept = _scan_and_keep(stored.storing_kept(pairs), merge, label, summary_bytes)
    stored.write(summary)
    return summary, kept


def collect(blocks: Blocks[T], *, label: str) -> list[T]:
    """Run every block and return the results in order. A resumed job runs them again."""
    results: list[T] = _scan(blocks.map(_as_list), _join_lists, label, 0)
    return results


def fan_out(
    function: Callable[[Shared, T], Result],
    shared: Shared,
    candidates: Sequence[T],
    *,
    label: str,
    quick: bool = False,
) -> list[Result]:
    """``function(shared, candidate)`` for each candidate, as `dask.delayed` tasks.

    `shared` is sent once. `quick` work costs less than a graph, and runs inline unless a
    cluster is active.
    """
    announce(label)
    if inside_task() or len(candidates) < 2 or (quick and not active_client()):
        with task_context():
            return [function(shared, candidate) for candidate in candidates]
    from dask.delayed import delayed

    bound = as_node(Payload(partial(function, shared)), "shared")
    payloads = [Payload(candidate) for candidate in candidates]
    if would_crowd(len(payloads)):
        payloads = [as_node(payload, "candidate") for payload in payloads]
    run, name = delayed(_run_candidate, name="candidate", pure=False), task_name(label)
    tasks = [run(bound, each, dask_key_name=(name, n)) for n, each in enumerate(payloads)]
    return list(compute(*tasks))


def _scan(summaries: Blocks[Any], merge: Merge, label: str, summary_bytes: int) -> Any:
    announce(label)
    if _is_inline(summaries):
        return summaries.load(0)
    merged, _ = merge_tree(in_runs(summaries.map(_keeping_nothing)), merge, label, summary_bytes)
    return compute(merged, local=summaries.in_memory)[0][0]


def _scan_and_keep(
    pairs: Blocks[Any], merge: Merge, label: str, summary_bytes: int
) -> tuple[Any, Blocks[Any]]:
    announce(label)
    if _is_inline(pairs):
        summary, only = pairs.load(0)
        return summary, Blocks.of(only)
    pairs = in_runs(pairs)
    merged, kept = merge_tree(pairs, merge, label, summary_bytes)
    if not pairs.in_memory and (client := active_client()):
        # The scheduler remembers how each was made, and makes it again if its worker is lost.
        merged, kept = client.persist([merged, kept])
        try:
            return compute(merged)[0][0], kept_blocks(kept, pairs)
        except BaseException:
            # A notebook's traceback would keep these alive, and the pass running.
            if client.status == "running":
                client.cancel([merged, kept])
            raise
    box, runs = compute(merged, kept, local=True)
    seconds = [second for run in runs for second in run.values()]
    return box[0], Blocks(pairs.count, seconds.__getitem__, (), pairs.in_memory)


def _is_inline(blocks: Blocks[Any]) -> bool:
    return blocks.count == 1 and not blocks.inputs and (blocks.in_memory or not active_client())


def _run_candidate(function: Payload, candidate: Payload) -> Any:
    return function.call(candidate.value())


def _keeping_nothing(summary: T) -> tuple[T, None]:
    return summary, None


def _as_list(value: T) -> list[T]:
    return [value]


def _join_lists(parts: list[list[T]]) -> list[T]:
    return [value for part in parts for value in part]
