"""The Slurm recipes on three nodes, some of which are cut off, and under an MPI launcher."""

import gzip
import stat
import sys
from contextlib import contextmanager, suppress

import numpy as np
import pytest
import zarr
from astropy.table import Table

import daskdr
from tests.clusters.survey import FEATURES, FIT, SMALL_BLOCKS, assert_same_summary
from tests.deploy.hosts import IMPATIENT, INTERFACE, network
from tests.deploy.slurm import slurm_cluster
from tests.services import REPOSITORY, environment, require, wait_until

RECIPES = REPOSITORY / "deploy" / "slurm"
SETTINGS = {"INTERFACE": INTERFACE, **SMALL_BLOCKS}
LOOPBACK = "127.0.0.1"
# A pass that needs what the first one left on the workers.
LATER_PASS = "drawing_the_sample"
LOST_WORKER = "Removing worker"
REUSED = "finished in an earlier run"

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


@pytest.fixture
def slurm(tmp_path_factory):
    with slurm_cluster(tmp_path_factory.mktemp("slurm")) as slurm:
        yield slurm


@pytest.fixture
def folder(tmp_path):
    """The shared folder in which a job runs. Its log is shown if the test fails."""
    yield tmp_path
    print(log(tmp_path))


@pytest.fixture(scope="module")
def catalogs(survey):
    """The survey in three formats."""
    table = Table({name: zarr.open_group(survey)[name][:] for name in [*FEATURES, "ssfr"]})
    csv, fits = survey.with_name("survey.csv"), survey.with_name("survey.fits.gz")
    # So many digits that the text is too large for the client to hold.
    rows, header = table.to_pandas().to_numpy(), ",".join(table.colnames)
    np.savetxt(csv, rows, "%.30e", ",", header=header, comments="")
    assert not daskdr.open_catalog(csv).source.in_memory
    with gzip.open(fits, "wb", compresslevel=1) as file:
        table.write(file, format="fits")
    return {"zarr": survey, "csv": csv, "fits": fits}


@pytest.fixture(scope="module")
def local_model(survey):
    catalog = daskdr.open_catalog(survey)
    with pytest.warns(daskdr.DaskdrWarning, match="Left out"):
        return daskdr.IndexRegression(selector=daskdr.CSS()).fit(catalog[FEATURES], catalog["ssfr"])


def submit(slurm, folder, *arguments, tasks=3, **variables):
    """The scheduler and the command are on node1, and each other node has one worker."""
    options = [f"--ntasks={tasks}", f"--nodes=2-{tasks}", "--cpus-per-task=1", "--output=job.log"]
    command = ["sbatch", "--parsable", *options, RECIPES / "fit.sbatch", *arguments]
    return slurm(*command, cwd=folder, env=SETTINGS | variables)


def log(folder):
    with suppress(FileNotFoundError):
        return (folder / "job.log").read_text()
    return ""


def left_in(folder):
    return sorted(path.name for path in folder.iterdir())


def stalled_node(slurm, gate):
    """A node whose worker has done a part of the gate's pass."""
    return slurm.nodes[min(wait_until(gate.holding, seconds=600))]


def assert_same_fit(folder, local_summary):
    assert_same_summary((folder / "fit" / "summary.json").read_text(), local_summary)


def assert_same_predictions(found, model, survey):
    with pytest.warns(daskdr.DaskdrWarning):
        daskdr.predict(model, survey, found.with_name("local.zarr"))
    found, local = (zarr.open_group(each) for each in (found, found.with_name("local.zarr")))
    assert np.isfinite(local["prediction"][:]).mean() > 0.95
    np.testing.assert_allclose(found["prediction"][:], local["prediction"][:], rtol=0, atol=1e-8)


def assert_private(slurm, folder, n_workers):
    """Other nodes reach the scheduler, each worker and its nanny, and none of the HTTP ports."""
    keys = list(folder.rglob("*key*"))
    assert keys
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in keys} == {0}
    # Each listens for Dask's own protocol last.
    wait_until(lambda: sum(a != LOOPBACK for a in slurm.listening()) >= 1 + 2 * n_workers)
    wait_until(lambda: slurm.listening().count(LOOPBACK) >= 1 + n_workers)
    public = [address for address in slurm.listening() if address != LOOPBACK]
    assert len(public) == 1 + 2 * n_workers
    assert set(public) <= {host.address for host in [slurm.login, *slurm.nodes.values()]}
    assert len(set(public)) == 1 + n_workers


def assert_turns_strangers_away(slurm, folder):
    address = log(folder).partition("tls://")[2].split()[0]
    visit = [sys.executable, "-c", VISITOR, *address.split(":")]
    assert slurm(*visit, *sorted(folder.glob(".daskdr-job.*/*.pem"))) == "1"
    assert slurm(*visit) == "0"


def test_a_batch_fit_is_private_and_outlasts_a_short_cut_and_a_killed_worker(
    slurm, gate, survey, local_summary, folder
):
    gate.place_in(LATER_PASS)
    # Longer than any cut that a busy machine could make of the short one.
    patient = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "300s"}
    job = submit(slurm, folder, survey, *FIT, "--output", "fit", **gate.env, **patient)
    node = stalled_node(slurm, gate)
    assert_private(slurm, folder, n_workers=2)
    assert_turns_strangers_away(slurm, folder)
    node.cut_off()
    gate.open()
    wait_until(node.is_resending)
    node.reconnect()
    wait_until(lambda: "Scoring submodels" in log(folder), seconds=600)
    assert LOST_WORKER not in log(folder)
    next(each for each in slurm.pythons(node) if "spawn_main" in str(each.cmdline())).kill()

    assert slurm.wait(job) == ("COMPLETED", 0)
    assert "Restarting worker" in log(folder)
    assert_same_fit(folder, local_summary)
    assert left_in(folder) == ["fit", "job.log"]
    assert not slurm.pythons()


def test_a_batch_fit_of_text_ends_without_a_node_that_is_cut_off_for_good(
    slurm, gate, catalogs, local_summary, folder
):
    gate.place_in(LATER_PASS)
    job = submit(slurm, folder, catalogs["csv"], *FIT, "--output", "fit", **gate.env, **IMPATIENT)
    node = stalled_node(slurm, gate)
    node.cut_off()
    gate.open()
    # The job does not wait for Slurm to notice.
    wait_until(lambda: job not in slurm.queue("RUNNING"), seconds=600, pause=0.5)
    slurm.give_up(node.name)

    assert slurm.wait(job) == ("COMPLETED", 0)
    assert LOST_WORKER in log(folder)
    assert_same_fit(folder, local_summary)
    assert left_in(folder) == ["fit", "job.log"]


def test_a_batch_fit_of_gzipped_fits_resumes_when_its_first_node_is_lost(
    slurm, gate, catalogs, local_summary, folder
):
    gate.place_in(LATER_PASS)
    job = submit(slurm, folder, catalogs["fits"], *FIT, "--output", "fit", **gate.env)
    stalled_node(slurm, gate)
    slurm.nodes["node1"].cut_off()
    gate.open()
    slurm.give_up("node1")
    assert REUSED not in log(folder)
    slurm.restart(job)

    assert slurm.wait(job) == ("COMPLETED", 0)
    assert REUSED in log(folder)
    assert_same_fit(folder, local_summary)
    assert left_in(folder) == ["fit", "job.log"]


@pytest.mark.usefixtures("local_summary")
def test_a_batch_prediction_starts_again_when_slurm_gives_a_node_up(
    slurm, gate, catalogs, survey, folder
):
    gate.place_in("writing")
    model = survey.with_name("survey-fit")
    arguments = ["predict", model, catalogs["fits"], "--output", "found.zarr"]
    job = submit(slurm, folder, *arguments, **gate.env, **IMPATIENT)
    node = stalled_node(slurm, gate)
    node.cut_off()
    slurm.give_up(node.name)
    slurm.restart(job)
    gate.open()  # The lost worker now tries to write for the first attempt.

    assert slurm.wait(job) == ("COMPLETED", 0)
    assert slurm.describe(job)["Restarts"] == "1"
    assert left_in(folder) == ["found.zarr", "job.log"]
    assert_same_predictions(folder / "found.zarr", model, survey)


def test_a_job_that_slurm_ends_leaves_only_its_finished_passes(slurm, gate, survey, folder):
    gate.place_in(LATER_PASS)
    job = submit(slurm, folder, survey, *FIT, "--output", "fit", tasks=2, **gate.env)
    stalled_node(slurm, gate)
    # The same signals as at a time limit, which cannot be shorter than a minute.
    slurm("scancel", job)
    assert slurm.wait(job)[0] == "CANCELLED"
    assert "Stopped by SIGTERM" in log(folder)
    assert "Traceback" not in log(folder)
    assert left_in(folder) == [".fit.resume", "job.log"]
    assert not slurm.pythons()


def test_a_failed_fit_fails_the_job(slurm, survey, folder):
    job = submit(slurm, folder, survey, "--target", "sfr", "--output", "fit", tasks=2)
    assert slurm.wait(job) == ("FAILED", 2)
    assert "ssfr" in log(folder)
    assert "Traceback" not in log(folder)
    assert left_in(folder) == ["job.log"]

    job = submit(slurm, folder, survey, *FIT, "--output", "fit", tasks=2, INTERFACE="ib9")
    assert slurm.wait(job) == ("FAILED", 2)
    assert "'ib9' is not a valid network interface" in log(folder)
    assert left_in(folder) == ["job.log"]


def test_the_script_runs_under_an_mpi_launcher(survey, folder, tmp_path_factory):
    require("mpiexec", "openssl")
    command = ["bash", RECIPES / "fit.sbatch", "convert", survey, "copy.zarr"]
    with network(tmp_path_factory.mktemp("hosts"), ["node1"]) as (host,):
        host.run(*command, cwd=folder, env=environment(LAUNCHER="mpiexec -n 2", **SETTINGS))
    assert left_in(folder) == ["copy.zarr"]
    copy, original = zarr.open_group(folder / "copy.zarr"), zarr.open_group(survey)
    np.testing.assert_array_equal(copy["ssfr"][:], original["ssfr"][:])


@contextmanager
def adapting(slurm, catalog, folder, local_model, survey, *, most_jobs, **variables):
    """Start the adaptive example on the login host. Afterwards, check all that it did."""
    command = [sys.executable, RECIPES / "adaptive.py", catalog, "ssfr", "model.zarr"]
    command += ["--predictions=found.zarr", f"--interface={INTERFACE}"]
    command += ["--cores=1", "--memory=2GB", f"--most-jobs={most_jobs}"]
    env = slurm.env | SMALL_BLOCKS | variables
    with slurm.login.running(command, folder / "job.log", cwd=folder, env=env) as example:
        yield
        assert example.wait(600) == 0
    assert not slurm.queue("PENDING,RUNNING")
    assert not list(folder.glob(".*"))
    found = daskdr.load(folder / "model.zarr").reducer_.components_
    np.testing.assert_allclose(found, local_model.reducer_.components_, rtol=0, atol=1e-10)
    assert_same_predictions(folder / "found.zarr", local_model, survey)


def test_the_adaptive_example_asks_for_jobs_and_outlasts_the_loss_of_one(
    slurm, gate, survey, local_model, folder
):
    # A short target makes this small catalog worth a second job.
    eager = {"DASK_DISTRIBUTED__ADAPTIVE__TARGET_DURATION": "10ms", **gate.env, **IMPATIENT}
    with adapting(slurm, survey, folder, local_model, survey, most_jobs=2, **eager):
        node = stalled_node(slurm, gate)
        assert_private(slurm, folder, n_workers=2)
        assert len(slurm.queue()) == 2
        node.cut_off()
        gate.open()


@pytest.mark.parametrize("kind", ["csv", "fits"])
def test_the_adaptive_example_needs_no_scratch_folder_to_be_set(
    slurm, catalogs, kind, survey, local_model, folder
):
    with adapting(slurm, catalogs[kind], folder, local_model, survey, most_jobs=1):
        pass
    assert "Traceback" not in log(folder)
