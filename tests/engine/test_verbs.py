import operator
import subprocess
import sys
import threading
import time
from functools import partial

import cloudpickle
import dask
import dask.array as da
import numpy as np
import pytest
from dask.callbacks import Callback
from threadpoolctl import threadpool_info, threadpool_limits

from daskdr.engine import graphs
from daskdr.engine.blocks import Blocks, zip_blocks
from daskdr.engine.progress import listening
from daskdr.engine.scheduling import block_bytes, block_bytes_within
from daskdr.engine.verbs import collect, fan_out, scan, scan_and_keep, to_array
from tests.engine.helpers import Recorder, join, listed, number_and_square


def count_tasks(work):
    counts = []
    with Callback(start=lambda graph: counts.append(len(graph))):
        work()
    return sum(counts)


@pytest.mark.parametrize("count", [1, 2, 16, 17, 49, 50, 51, 300])
@pytest.mark.parametrize("most_tasks", [7, 8192])
def test_every_block_is_merged_once_and_in_order(count, most_tasks, monkeypatch):
    monkeypatch.setattr(graphs, "MOST_TASKS", most_tasks)
    summary, kept = scan_and_keep(Blocks(count, number_and_square), join, label="Read")
    assert summary == list(range(count))
    assert collect(kept.numbered(), label="Again") == [(n, n**2) for n in range(count)]


def test_dask_inputs_arrive_whole_with_their_block(monkeypatch):
    monkeypatch.setattr(graphs, "MOST_TASKS", 2)
    matrix = np.arange(60).reshape(10, 6)
    x = Blocks(5, lambda number, chunk: chunk, (da.from_array(matrix, chunks=(2, 4)),))
    pairs = collect(zip_blocks(Blocks(5, int), x), label="Read")
    assert [number for number, _ in pairs] == list(range(5))
    np.testing.assert_array_equal(np.concatenate([chunk for _, chunk in pairs]), matrix)


def test_a_lazy_array_reads_only_what_is_asked_for():
    read = []

    def load(number):
        read.append(number)
        return np.full((3, 2), number)

    array = to_array(Blocks(4, load), [3] * 4, dtype=int, width=2, label="Map")
    assert (array.shape, read) == ((12, 2), [])
    assert (array[7, 1].compute(), read) == (2, [2])


def test_one_block_and_quick_candidates_need_no_graph():
    assert count_tasks(lambda: scan(Blocks(1, listed), join, label="Read")) == 0
    assert count_tasks(lambda: fan_out(operator.add, 1, [1, 2], label="Try", quick=True)) == 0


@pytest.mark.parametrize(
    ("count", "threads", "n_reading"), [(200, 8, 200), (200, 2, 100), (20_000, 2, 200)]
)
def test_a_block_costs_about_one_task_and_long_catalogs_no_more(
    monkeypatch, count, threads, n_reading
):
    monkeypatch.setattr(graphs, "MOST_TASKS", 200)
    with dask.config.set(num_workers=threads):
        n_tasks = count_tasks(partial(scan, Blocks(count, int), sum, label="Read"))
    assert n_reading < n_tasks < 1.1 * n_reading


def test_large_summaries_are_merged_a_few_at_a_time():
    widths = []

    def merge(parts):
        widths.append(len(parts))
        return sum(parts)

    assert scan(Blocks(40, int), merge, label="Read", summary_bytes=block_bytes() // 3) == 780
    assert max(widths) == 3


def test_blocks_shrink_with_a_workers_memory_and_its_threads():
    sizes = [block_bytes_within(*worker) for worker in [(0, 1), (7e8, 1), (7e8, 4), (1e8, 1)]]
    assert sizes == [32 * 2**20, 16 * 2**20, 4 * 2**20, 2 * 2**20]
    with dask.config.set({"daskdr.block-size": "1MB"}):
        assert block_bytes() == 10**6


def test_candidates_are_not_mistaken_for_graphs():
    candidates = [(len, "abc"), {"key": [1]}, "candidate"]
    assert fan_out(lambda shared, each: each, None, candidates, label="Try") == candidates


def test_progress_is_announced_and_nested_work_is_silent():
    def nested(number):
        return scan(Blocks(3, int), sum, label="Inner")

    with listening(recorder := Recorder()):
        assert scan(Blocks(5, nested), sum, label="Outer") == 15
    ((label, steps),) = recorder.phases
    assert label == "Outer"
    assert steps == [(done + 1, len(steps)) for done in range(len(steps))]


def test_blas_has_one_thread_in_tasks_and_is_restored():
    def threads(number=None):
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    collect(Blocks(2, int), label="Load the libraries")
    with threadpool_limits(2):
        assert collect(Blocks(2, threads), label="Read") == [{1}, {1}]
        assert threads() == {2}


def test_no_task_outlives_a_failure():
    both_started, finished = threading.Barrier(2), []

    def load(number):
        both_started.wait(30)
        if number:
            raise ZeroDivisionError
        time.sleep(0.2)
        finished.append(number)

    with dask.config.set(num_workers=2), pytest.raises(ZeroDivisionError):
        collect(Blocks(2, load), label="Write")
    assert finished == [0]


def test_local_work_does_not_import_distributed():
    code = """
import sys
from daskdr.engine.blocks import Blocks
from daskdr.engine.cluster import cluster
from daskdr.engine.verbs import scan
with cluster():
    assert scan(Blocks(3, int), sum, label="Read") == 3
assert "distributed" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_task_that_makes_its_own_chunks_is_packed_from_the_scheduler_on():
    x = da.random.default_rng(0).integers(100, size=40, chunks=5).rechunk(10)
    blocks = Blocks(4, lambda number, chunk: chunk + number, (x,))
    fused = graphs._making_own_inputs(to_array(blocks, (10,) * 4, dtype=int, label="Add"))
    assert len(fused.dask) == blocks.count + 1
    for is_packed in (False, False, True, True):
        assert isinstance(fused.dask[fused.name, 0].func.task, bytes) == is_packed
        np.testing.assert_array_equal(fused, x.compute() + np.repeat(range(4), 10))
        fused = cloudpickle.loads(cloudpickle.dumps(fused))
