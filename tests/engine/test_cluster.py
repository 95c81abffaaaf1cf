"""Starting and joining clusters: the options, the checks and the time limits."""

import os
import signal
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from copy import deepcopy
from functools import partial
from http.client import HTTPConnection
from urllib.parse import urlsplit

import dask
import pytest
from distributed import LocalCluster

from daskdr.engine import cluster as cluster_module
from daskdr.engine.blocks import Blocks
from daskdr.engine.cluster import cluster
from daskdr.engine.progress import listening
from daskdr.engine.signals import Stopped
from daskdr.engine.verbs import collect, scan
from daskdr.errors import ClusterError, InputError, on_command_line, setting
from tests.engine.helpers import KillsItsSender, Recorder, named_option, slowly
from tests.services import REPOSITORY, environment, free_ports, running, wait_until


@pytest.fixture
def theirs():
    """Someone else's cluster, reached over TCP."""
    with LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as local:
        yield local


def count():
    return scan(Blocks(4, int), sum, label="Count")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 2, "scheduler": "tcp://127.0.0.1:1"}, "only one of"),
        ({"workers": 0}, "`workers` must be from 1"),
        ({"workers": 10**6}, "`workers` must be from 1"),
        ({"threads": -1}, "`threads` must be from 1"),
        ({"threads": 2, "scheduler_file": "file.json"}, "cannot change a running cluster"),
        ({"memory_limit": "2GB"}, "Give both"),
        ({"workers": 1, "memory_limit": "plenty"}, "a size such as 4GB"),
        ({"workers": 1, "memory_limit": "100MB"}, "at least 500MB"),
        ({"wait": float("nan")}, "`wait` must be"),
        ({"scheduler": ""}, "needs an address"),
        ({"scheduler": "nonsense://127.0.0.1:1"}, "Cannot connect"),
        ({"performance_report": "report.html"}, "Add `workers` or `scheduler`"),
        ({"workers": 1, "performance_report": "absent/report.html"}, "existing folder"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message), cluster(**options):
        pytest.fail("the job ran")


def test_local_workers_admit_nobody_without_the_key():
    limits = os.environ.get("OMP_NUM_THREADS"), os.environ.get("PYTHONHASHSEED")
    with cluster(workers=1) as client:
        (worker,) = client.scheduler_info()["workers"].values()
        stranger = ssl.create_default_context()
        stranger.check_hostname, stranger.verify_mode = False, ssl.CERT_NONE
        for address in (client.scheduler.address, *client.nthreads(), worker["nanny"]):
            assert address.startswith("tls://127.0.0.1:")
            plain = socket.create_connection(("127.0.0.1", urlsplit(address).port), 20)
            with suppress(ssl.SSLError, ConnectionError), stranger.wrap_socket(plain) as secured:
                assert secured.recv(1) == b""  # Dask speaks first to whoever it admits.
        for server in (client.scheduler_info(), worker):
            for page in ("health", "metrics", "json/identity.json", "status"):
                connection = HTTPConnection("127.0.0.1", server["services"]["dashboard"])
                with closing(connection):
                    connection.request("GET", f"/{page}")
                    assert connection.getresponse().status == 404
        assert count() == 6
        with setting(on_command_line, True):
            assert collect(Blocks(2, partial(named_option, "seed")), label="Name") == ["--seed"] * 2
    assert (os.environ.get("OMP_NUM_THREADS"), os.environ.get("PYTHONHASHSEED")) == limits


def test_settings_return_when_jobs_end_in_the_order_that_they_began():
    before = deepcopy(dask.config.config)
    first, second = (ThreadPoolExecutor(1) for _ in range(2))
    with first, second:
        jobs = cluster(threads=5), cluster(threads=7)
        first.submit(jobs[0].__enter__).result()
        second.submit(jobs[1].__enter__).result()
        first.submit(jobs[0].__exit__, None, None, None).result()
        assert dask.config.get("num_workers") == 7
        second.submit(jobs[1].__exit__, None, None, None).result()
    assert dask.config.config == before


def test_threads_limits_local_work():
    with cluster(threads=1) as client:
        names = collect(Blocks(8, lambda n: slowly(0.01, threading.get_ident())), label="Read")
    assert (client, len(set(names))) == (None, 1)


@pytest.mark.parametrize("way", ["scheduler", "scheduler_file", "environment"])
def test_each_way_of_joining_runs_the_work_there_and_leaves_the_cluster_up(
    theirs, way, tmp_path, monkeypatch
):
    address, file = theirs.scheduler_address, tmp_path / "scheduler.json"
    with theirs.get_client() as client:
        client.write_scheduler_file(file)
    if way == "environment":
        monkeypatch.setenv("DASK_SCHEDULER_ADDRESS", address)
    options = {"scheduler": {way: address}, "scheduler_file": {way: file}, "environment": {}}[way]
    with listening(recorder := Recorder()), cluster(**options):
        assert count() == 6
    assert "Waiting for the first worker (up to 120 s)" in recorder.labels
    assert theirs.scheduler.n_tasks > 4
    assert len(theirs.scheduler.workers) == 1


def test_an_absent_scheduler_or_file_is_given_up_on(tmp_path):
    address = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    with pytest.raises(InputError, match="Cannot connect"), cluster(scheduler=address, wait=0.2):
        pytest.fail("the job ran")
    absent = partial(cluster, scheduler_file=tmp_path / "absent.json", wait=0.2)
    with pytest.raises(InputError, match="No scheduler wrote"), absent():
        pytest.fail("the job ran")


def test_the_first_worker_is_awaited_for_a_limited_time(theirs):
    theirs.scale(0)
    theirs.sync(lambda: theirs)
    join = partial(cluster, scheduler=theirs.scheduler_address)
    with pytest.raises(InputError, match="Waited 1 s for the first worker"), join(wait=1):
        pytest.fail("the job ran")
    threading.Timer(0.5, theirs.scale, [1]).start()
    with join():
        assert count() == 6


def test_losing_every_worker_ends_the_job(theirs):
    with cluster(scheduler=theirs.scheduler_address, wait=1):
        theirs.scale(0)
        theirs.sync(lambda: theirs)
        with pytest.raises(ClusterError, match="No worker has been able to run for 1 s"):
            count()


def test_losing_the_last_worker_while_its_result_is_fetched_ends_the_job(theirs, tmp_path):
    theirs.scale(0)
    theirs.sync(lambda: theirs)
    worker = ["dask", "worker", theirs.scheduler_address, "--nthreads=1", "--no-nanny"]
    worker += ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    with (
        running(worker, tmp_path / "worker.log", env=environment(PYTHONPATH=str(REPOSITORY))),
        cluster(scheduler=theirs.scheduler_address),
        dask.config.set({"daskdr.worker-timeout": 1}),
        pytest.raises(ClusterError, match="No worker has been able to run"),
    ):
        collect(Blocks(1, KillsItsSender), label="Fetch")


def test_a_client_that_connects_again_says_why_its_work_is_gone(theirs):
    class Disconnects(Recorder):
        def advance(self, done, total):
            connections = theirs.scheduler.client_comms
            connection = connections[client.id]
            theirs.loop.add_callback(connection.comm.abort)
            wait_until(lambda: connections.get(client.id) not in (None, connection))
            wait_until(lambda: client.status == "running")

    with (
        cluster(scheduler=theirs.scheduler_address) as client,
        listening(Disconnects()),
        pytest.raises(ClusterError, match="scheduler was lost"),
    ):
        collect(Blocks(100, partial(slowly, 0.2)), label="Wait")


def test_a_scheduler_lost_between_phases_is_not_replaced_by_local_threads(theirs):
    def job():
        with cluster(scheduler=theirs.scheduler_address):
            theirs.close()
            count()

    with pytest.raises(ClusterError, match="scheduler was lost"):
        job()


def test_another_version_is_refused(theirs, monkeypatch):
    monkeypatch.setattr(cluster_module, "daskdr_version", lambda: "9.9")
    with (
        pytest.raises(InputError, match=r"worker at .* runs daskdr 0.*Install daskdr 9\.9"),
        cluster(scheduler=theirs.scheduler_address),
    ):
        pytest.fail("the job ran")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signals_raise_and_their_handlers_are_restored(number):
    before = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    with pytest.raises(Stopped, match="Stopped by") as stopped, cluster():
        signal.raise_signal(number)
    assert stopped.value.signal == number
    assert (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)) == before


def test_a_signal_that_lands_in_a_destructor_still_stops_the_job():
    class Unlucky:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    def job():
        with cluster():
            Unlucky()
            slowly(30, None)

    with pytest.raises(Stopped):
        job()


def test_the_performance_report_shows_the_phases(theirs, tmp_path):
    with cluster(scheduler=theirs.scheduler_address, performance_report=tmp_path / "dask.html"):
        count()
    assert "count_merge" in (tmp_path / "dask.html").read_text()
