"""The verbs on real worker processes."""

import operator
import os
import pickle
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections import Counter
from contextlib import suppress
from functools import partial

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import get_task_stream

from daskdr.engine import graphs
from daskdr.engine.blocks import Blocks, zip_blocks
from daskdr.engine.cluster import check_workers, cluster
from daskdr.engine.progress import listening
from daskdr.engine.resume import resuming
from daskdr.engine.scheduling import block_bytes
from daskdr.engine.verbs import collect, fan_out, scan, scan_and_keep, to_array
from daskdr.errors import ClusterError, InputError
from tests.engine.helpers import Recorder, join, mark, marked_pair, number_and_square, slowly
from tests.services import is_alive, listeners, wait_until


@pytest.fixture(scope="module")
def started():
    with cluster(workers=2, memory_limit="700MB") as client:
        yield client
        pids = client.run(os.getpid).values()
        workers = [psutil.Process(pid) for pid in pids]
    assert not any(map(is_alive, workers))


@pytest.fixture
def client(started):
    started.wait_for_workers(2, timeout=120)
    return started


class CountsItsArrivals:
    def __init__(self, folder):
        self.folder = folder

    def __setstate__(self, state):
        vars(self).update(state)
        mark(self.folder)


def test_a_task_makes_the_chunks_that_only_it_needs(client):
    def total(*inputs):
        blocks = Blocks(12, lambda number, *chunks: sum(map(np.sum, chunks)), inputs)
        return scan(blocks, sum, label="Adding")

    random = da.random.default_rng(0)
    a, b, shared = (random.integers(100, size=1200, chunks=size) for size in (100, 20, 100))
    own = (a, a * 2, b.rechunk(100))
    with get_task_stream() as stream:
        found = total(*own)
    assert 12 <= len(stream.data) < 3 * 12
    assert found == sum(map(np.sum, dask.compute(*own, scheduler="sync")))

    # Each output of such a shuffle is bound to one worker, so two cannot share a task.
    shuffled = [
        random.integers(100, size=(1200, 6), chunks=(1200, 1)).rechunk((100, 6), method="p2p")
        for _ in range(2)
    ]
    others = (a.persist(), shared - shared.max(), *shuffled)
    assert total(b.rechunk(100), *others) == sum(map(np.sum, dask.compute(b, *others)))


def test_everything_listens_on_loopback_and_serves_no_pages(client):
    pids = client.run(os.getpid).values()
    found = listeners([psutil.Process(), *map(psutil.Process, pids)])
    assert len(found) >= 8
    assert {host for host, _ in found} == {"127.0.0.1"}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    port = client.scheduler_info()["services"]["dashboard"]
    with pytest.raises(urllib.error.HTTPError, match="404"):
        direct.open(f"http://127.0.0.1:{port}/info/main/logs.html")


def test_workers_keep_the_systems_malloc_settings(client):
    assert set(client.run(os.getenv, "MALLOC_TRIM_THRESHOLD_").values()) == {None}


def test_blocks_fit_the_workers(client):
    assert block_bytes() == 16 * 2**20
    with dask.config.set({"daskdr.block-size": None}):
        assert block_bytes() == 16 * 2**20


@pytest.mark.parametrize(("most_tasks", "runs"), [(7, None), (8192, None), (3, (0, 1, 9, 20, 30))])
def test_what_is_kept_stays_on_the_workers_and_serves_every_verb(
    client, monkeypatch, most_tasks, runs
):
    monkeypatch.setattr(graphs, "MOST_TASKS", most_tasks)
    summary, kept = scan_and_keep(Blocks(30, number_and_square, runs=runs), join, label="Read")
    squares = [n**2 for n in range(30)]
    assert summary == list(range(30))
    assert len(pickle.dumps(kept.load)) < 200
    assert not kept.in_memory
    assert collect(kept, label="Again") == squares
    lazy = to_array(kept.map(np.atleast_1d), [1] * 30, dtype=int, label="Map")
    assert lazy.compute().tolist() == squares
    theirs = Blocks(30, lambda number, chunk: chunk[0], (da.arange(30, chunks=1),))
    assert collect(zip_blocks(theirs, kept), label="Both") == list(enumerate(squares))


def test_a_fan_out_sends_its_summary_once_to_each_worker(client, tmp_path):
    shared = CountsItsArrivals(tmp_path)
    pids = fan_out(lambda _, n: slowly(0.01, os.getpid()), shared, range(40), label="Try")
    arrivals = Counter(int(file.name.partition("-")[0]) for file in tmp_path.iterdir())
    assert arrivals == dict.fromkeys(pids, 1)
    assert len(arrivals) == 2


def test_a_few_tasks_are_spread_too(client):
    assert len(set(fan_out(lambda _, n: slowly(0.1, os.getpid()), 0, range(4), label="Try"))) == 2
    assert len(set(collect(Blocks(4, lambda n: slowly(0.1, os.getpid())), label="Read"))) == 2


def test_progress_rises_to_the_total(client):
    with listening(recorder := Recorder()):
        scan(Blocks(40, partial(slowly, 0.05)), sum, label="Read")
    ((_, steps),) = recorder.phases
    assert steps == sorted(steps)
    assert any(0 < done < total for done, total in steps)
    assert steps[-1][0] == steps[-1][1] >= 20


def test_the_engine_loads_no_heavy_library_on_a_worker(client):
    scan(Blocks(8, int), sum, label="Read")
    # Before 2026.11, dask.array itself loads xarray.
    listing = [sys.executable, "-c", "import sys, dask.array; print(*sys.modules)"]
    of_dask = subprocess.check_output(listing, text=True).split()
    heavy = {"pandas", "sklearn", "xarray", "bokeh"}.difference(of_dask)
    assert not any(client.run(lambda: heavy & set(sys.modules)).values())


def test_a_tasks_error_arrives_as_it_was_raised_once_the_others_have_ended(client, tmp_path):
    def load(number):
        if number:
            wait_until((tmp_path / "began").exists)
            raise InputError("a bad row")
        (tmp_path / "began").touch()
        time.sleep(1)
        (tmp_path / "ended").touch()

    with pytest.raises(InputError, match="a bad row"):
        fan_out(lambda _, number: load(number), None, [1, 0], label="Write")
    assert (tmp_path / "ended").exists()


def test_an_interrupted_pass_does_not_run_on(client):
    class Interrupter(Recorder):
        def advance(self, done, total):
            raise KeyboardInterrupt

    pairs = Blocks(200, lambda number: slowly(0.1, (number, None)))
    with listening(Interrupter()), pytest.raises(KeyboardInterrupt) as still_held:
        scan_and_keep(pairs, sum, label="Endless")
    wait_until(lambda: "endless" not in str(list(client.cluster.scheduler.tasks)), seconds=30)
    assert still_held.traceback


def test_a_catalog_that_workers_cannot_read_is_refused(client, tmp_path):
    check_workers(tmp_path.stat)
    with pytest.raises(InputError, match=r"worker at tls://127\.0\.0\.1.*cannot read.*absent"):
        check_workers((tmp_path / "absent").stat)


def test_a_worker_of_another_version_refuses_work(client, monkeypatch):
    monkeypatch.setattr(graphs, "daskdr_version", lambda: "0.0.1")
    with pytest.raises(ClusterError, match=r"the client 0\.0\.1"):
        fan_out(operator.add, 1, [1, 2], label="Try")


def test_workers_store_and_reuse_what_a_pass_keeps(client, tmp_path):
    (reads := tmp_path / "reads").mkdir()
    for _ in range(2):
        with suppress(KeyboardInterrupt), resuming(tmp_path / "resume", "job"):
            _, kept = scan_and_keep(Blocks(6, partial(marked_pair, reads)), join, label="Read")
            assert collect(kept.map(np.sum), label="Sum") == [100 * n for n in range(6)]
            raise KeyboardInterrupt
    assert len(list(reads.iterdir())) == 6


def test_what_a_dead_worker_kept_is_made_again(client, tmp_path):
    _, kept = scan_and_keep(Blocks(12, partial(marked_pair, tmp_path)), join, label="Read")
    os.kill(int(next(tmp_path.iterdir()).name.partition("-")[0]), signal.SIGKILL)
    assert collect(kept.map(np.sum), label="Sum") == [100 * n for n in range(12)]


def test_a_task_that_kills_every_worker_is_explained(client, monkeypatch):
    monkeypatch.setattr(client.cluster.scheduler, "allowed_failures", 0)
    with pytest.raises(ClusterError, match=r"died while running the same task.*memory"):
        scan(Blocks(1, os._exit), sum, label="Read")
