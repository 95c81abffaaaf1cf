"""The Slurm recipes on a real one-node Slurm, and the batch script under an MPI launcher."""

import stat
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest

import daskdr
from tests.clusters.survey import FEATURES, FIT, SMALL_BLOCKS, assert_same_summary
from tests.services import REPOSITORY, environment, is_alive, require, running, wait_until

RECIPES = REPOSITORY / "deploy" / "slurm"
SETTINGS = {"INTERFACE": "lo:nodes", **SMALL_BLOCKS}
NODES, LOOPBACK = "127.0.0.2", "127.0.0.1"

# Dask greets whoever it admits. This prints how many bytes of that greeting arrive.
VISITOR = """
import contextlib, socket, ssl, sys
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
if sys.argv[3:]:
    context.load_cert_chain(*sys.argv[3:])
greeting = b""
with contextlib.suppress(OSError):
    greeting = context.wrap_socket(socket.create_connection(sys.argv[1:3], 60)).recv(1)
print(len(greeting))
"""


def submit(slurm, folder, *arguments, tasks=4, **variables):
    options = ["--parsable", f"--ntasks={tasks}", "--cpus-per-task=1", "--output=job.log"]
    env = SETTINGS | variables
    return slurm("sbatch", *options, RECIPES / "fit.sbatch", *arguments, cwd=folder, env=env)


def log_has(folder, text):
    with suppress(FileNotFoundError):
        return text in (folder / "job.log").read_text()


def python_processes(processes):
    return [each for each in processes if is_alive(each) and each.name().startswith("python")]


def worker_processes(processes):
    return [each for each in python_processes(processes) if "spawn_main" in str(each.cmdline())]


def assert_private(slurm, folder, processes, n_workers):
    """Other nodes reach the scheduler, each worker and its nanny, and none of the HTTP ports."""
    keys = list(folder.rglob("*key*"))
    assert keys
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in keys} == {0}
    hosts = slurm.listening_hosts(python_processes(processes))
    assert hosts.count(NODES) == 1 + 2 * n_workers
    assert hosts.count(LOOPBACK) >= 1 + n_workers
    assert set(hosts) == {NODES, LOOPBACK}


def test_the_batch_script_is_private_and_survives_a_killed_worker(
    slurm, gate, survey, local_summary, tmp_path
):
    job = submit(slurm, tmp_path, survey, *FIT, "--output", "fit", **gate.env)
    wait_until(lambda: log_has(tmp_path, "Waiting for the first worker"))
    processes = slurm.processes(job)
    assert_private(slurm, tmp_path, processes, n_workers=2)
    assert log_has(tmp_path, f"scheduler at tls://{NODES}:")
    gate.open()
    wait_until(lambda: log_has(tmp_path, "Drawing the sample"))
    worker_processes(processes)[0].kill()

    assert slurm.wait(job) == ("COMPLETED", 0), (tmp_path / "job.log").read_text()
    assert_same_summary((tmp_path / "fit" / "summary.json").read_text(), local_summary)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fit", "job.log"]
    assert not any(map(is_alive, processes))


def test_a_failed_fit_fails_the_job(slurm, survey, tmp_path):
    job = submit(slurm, tmp_path, survey, "--target", "sfr", "--output", "fit", tasks=3)
    assert slurm.wait(job) == ("FAILED", 2)
    assert log_has(tmp_path, "ssfr")
    assert [path.name for path in tmp_path.iterdir()] == ["job.log"]


def test_a_job_that_slurm_ends_leaves_only_its_finished_passes(slurm, survey, tmp_path):
    job = submit(slurm, tmp_path, survey, *FIT, "--output", "fit", tasks=3)
    wait_until(lambda: list(tmp_path.glob(".*/*/*/summary.npz")))
    processes = slurm.processes(job)
    # The same signals as at a time limit, which cannot be shorter than a minute.
    slurm("scancel", job)
    assert slurm.wait(job)[0] == "CANCELLED"
    assert log_has(tmp_path, "Stopped by SIGTERM")
    assert not log_has(tmp_path, "Traceback")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".fit.resume", "job.log"]
    assert not any(map(is_alive, processes))


def test_the_script_runs_under_an_mpi_launcher_and_turns_strangers_away(
    isolated, gate, survey, local_summary, tmp_path
):
    require("mpiexec", "openssl")
    command = [*isolated, "bash", RECIPES / "fit.sbatch", survey, *FIT, "--output", "fit"]
    env = environment(LAUNCHER="mpiexec -n 3", **SETTINGS, **gate.env)
    with running(command, tmp_path / "job.log", env=env, cwd=tmp_path) as job:
        wait_until(lambda: log_has(tmp_path, "Waiting for the first worker"))
        address = (tmp_path / "job.log").read_text().partition("tls://")[2].split()[0]
        visit = [*isolated, sys.executable, "-c", VISITOR, *address.split(":")]
        credentials = sorted(tmp_path.glob(".daskdr-job.*/*.pem"))
        assert int(subprocess.check_output([*visit, *credentials])) == 1
        assert int(subprocess.check_output(visit)) == 0
        gate.open()
        assert job.wait(300) == 0
    assert_same_summary((tmp_path / "fit" / "summary.json").read_text(), local_summary)


def test_the_adaptive_example_asks_for_jobs_and_gives_them_back(slurm, gate, survey, tmp_path):
    command = [*slurm.prefix, sys.executable, RECIPES / "adaptive.py", survey, "ssfr", "model.zarr"]
    command += ["--interface=lo:nodes", "--cores=1", "--memory=2GB", "--most-jobs=2"]
    # A short target makes this small catalog worth a second job.
    eager = {"DASK_DISTRIBUTED__ADAPTIVE__TARGET_DURATION": "10ms"}
    env = slurm.env | SMALL_BLOCKS | eager | gate.env
    with running(command, tmp_path / "job.log", env=env, cwd=tmp_path) as example:

        def processes():
            return [example, *(each for job in slurm.queue() for each in slurm.processes(job))]

        wait_until(lambda: slurm.listening_hosts(processes()).count(NODES) >= 5)
        assert len(slurm.queue()) == 2
        assert_private(slurm, tmp_path, processes(), n_workers=2)
        gate.open()
        assert example.wait(300) == 0
    wait_until(lambda: not slurm.queue())
    assert not list(tmp_path.glob(".*"))
    assert not log_has(tmp_path, "Traceback")

    catalog = daskdr.open_catalog(survey)
    with pytest.warns(daskdr.DaskdrWarning, match="Left out"):
        local = daskdr.IndexRegression(selector=daskdr.CSS()).fit(
            catalog[FEATURES], catalog["ssfr"]
        )
    found = daskdr.load(tmp_path / "model.zarr").reducer_.components_
    np.testing.assert_allclose(found, local.reducer_.components_, rtol=0, atol=1e-10)
