"""A Python caller whose scheduler and worker are on another host."""

import gzip
import sys
from contextlib import ExitStack

import numpy as np
import pytest
from astropy.table import Table

from tests.deploy.hosts import IMPATIENT, INTERFACE, network
from tests.services import environment, wait_until

# Prints the outcome of reading each catalog. The first is opened before there is a client.
READER = """
import sys, daskdr, distributed
from daskdr.catalog import formats

formats._HELD_TEXT_BYTES = 1000
early = daskdr.open_catalog(sys.argv[2])
with distributed.Client(sys.argv[1]):
    for catalog in [early, *sys.argv[3:]]:
        try:
            phase = "opening"
            catalog = daskdr.open_catalog(catalog)
            phase = "reading"
            print(daskdr.inspect(catalog).n_rows)
        except daskdr.InputError as error:
            print(phase, error)
"""

STALLED = """
import sys, daskdr, distributed

with distributed.Client(sys.argv[1]):
    try:
        daskdr.inspect(sys.argv[2])
    except daskdr.ClusterError as error:
        print(error)
"""


@pytest.fixture
def cluster(tmp_path_factory, gate):
    """The caller's host, and the scheduler's address."""
    folder = tmp_path_factory.mktemp("hosts")
    options = [f"--interface={INTERFACE}", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    with network(folder, ["caller", "node"]) as (caller, node), ExitStack() as stack:
        address, env = f"tcp://{node.address}:8786", environment(**gate.env)
        for role in (["scheduler"], ["worker", address, "--nthreads=1", "--no-nanny"]):
            command = ["dask", *role, *options]
            stack.enter_context(node.running(command, folder / f"{role[0]}.log", env=env))
        wait_until(lambda: "Registered to" in (folder / "worker.log").read_text())
        yield caller, address


def test_catalogs_are_unpacked_where_workers_see_them_or_else_refused(cluster, gate, tmp_path):
    caller, address = cluster
    gate.open()
    table = Table({"a": np.arange(1000.0), "b": np.ones(1000)})
    table.write(tmp_path / "large.csv")
    with gzip.open(tmp_path / "t.fits.gz", "wb") as file:
        table.write(file, format="fits")
    (tmp_path / "small.csv.gz").write_bytes(gzip.compress(b"a,b\n1,2\n3,4\n"))
    (tmp_path / "parts").mkdir()
    for number in range(4):
        table.write(tmp_path / "parts" / f"{number}.csv")
    before = sorted(tmp_path.iterdir())
    names = ["t.fits.gz", "t.fits.gz", "large.csv", "parts", "small.csv.gz"]
    command = [sys.executable, "-c", READER, address, *(tmp_path / name for name in names)]

    early, *others = caller.run(*command, cwd=tmp_path).splitlines()
    assert others == ["1000", "1000", "4000", "2"]
    assert "Set DASK_TEMPORARY_DIRECTORY" in early
    assert sorted(tmp_path.iterdir()) == before

    _, fits, csv, parts, small = caller.run(*command, cwd=caller.tmpdir).splitlines()
    for refusal in (fits, csv):
        assert refusal.startswith(f"opening The worker at {address.rpartition(':')[0]}")
    assert all("Set DASK_TEMPORARY_DIRECTORY" in refusal for refusal in (fits, csv, parts))
    assert small == "2"
    assert not list(caller.own_files.glob(".daskdr*"))


def test_a_caller_that_is_cut_off_is_told_so(cluster, gate, survey, tmp_path):
    caller, address = cluster
    command, log = [sys.executable, "-c", STALLED, address, survey], tmp_path / "caller.log"
    env = environment(DASK_DASKDR__BLOCK_SIZE="200kB", **IMPATIENT)
    with caller.running(command, log, env=env) as process:
        wait_until(gate.holding)
        caller.cut_off()
        assert process.wait(300) == 0
    assert "The connection to the Dask scheduler was lost" in log.read_text()
