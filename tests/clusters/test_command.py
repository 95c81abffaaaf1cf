"""`daskdr fit` on clusters, cut short in each way and then run again."""

import os
import shutil
import signal
from contextlib import ExitStack

import pytest
import zarr

from tests.clusters.survey import FIT, SMALL_BLOCKS, assert_same_summary
from tests.services import environment, family, is_alive, running, wait_until

REUSED = "finished in an earlier run"


class Fit:
    """Runs the command in a folder of its own, with the logs kept elsewhere."""

    def __init__(self, stack, root):
        self.stack, self.log, self.folder = stack, root / "fit.log", root / "work"
        self.folder.mkdir()

    def start(self, catalog, *options):
        command = ["daskdr", "fit", catalog, *FIT, "--output", "fit", *options]
        started = running(command, self.log, cwd=self.folder, env=environment(**SMALL_BLOCKS))
        self.process = self.stack.enter_context(started)
        return self

    def reach(self, phase):
        wait_until(lambda: phase in self.log.read_text() or self.process.poll() is not None)
        self.family = family(self.process)
        return self

    def end(self):
        """The exit status and the log, once nothing that the command started is left."""
        status, log = self.process.wait(300), self.log.read_text()
        assert "Traceback" not in log
        wait_until(lambda: not any(map(is_alive, getattr(self, "family", ()))), seconds=10)
        return status, log

    def left(self):
        return sorted(path.name for path in self.folder.iterdir())

    def summary(self):
        return (self.folder / "fit" / "summary.json").read_text()


@pytest.fixture
def fit(tmp_path):
    with ExitStack() as stack:
        yield Fit(stack, tmp_path)


@pytest.mark.slow
def test_a_job_stopped_by_sigterm_resumes_on_new_workers(fit, survey, local_summary):
    options = ["--workers", 2, "--memory-limit", "700MB", "--performance-report", "dask.html"]
    fit.start(survey, *options).reach("submodels").process.terminate()
    status, log = fit.end()
    assert (status, fit.left()) == (128 + signal.SIGTERM, [".fit.resume"])
    assert "Stopped by SIGTERM" in log
    assert len(fit.family) >= 3

    status, log = fit.start(survey, *options).end()
    assert (status, fit.left()) == (0, ["dask.html", "fit"])
    before = log.partition("submodels")[0].partition("Examining")[2].splitlines()[1:-1]
    passes = [line for line in before if line.startswith("[")]
    assert len(passes) >= 3
    assert all(REUSED in line for line in passes)
    assert_same_summary(fit.summary(), local_summary)


@pytest.mark.parametrize("phase", ["Waiting for 2 workers", "Drawing the sample"])
@pytest.mark.slow
def test_ctrl_c_reaches_every_process_and_leaves_no_output(fit, survey, phase):
    fit.start(survey, "--workers", 2).reach(phase)
    wait_until(lambda: len(fit.reach(phase).family) >= 3)
    os.killpg(fit.process.pid, signal.SIGINT)
    status, log = fit.end()
    assert status == 128 + signal.SIGINT
    assert fit.left() in ([], [".fit.resume"])
    assert "Stopped by Ctrl-C" in log


@pytest.mark.parametrize("change", ["options", "catalog"])
@pytest.mark.slow
def test_a_changed_job_starts_afresh(fit, survey, tmp_path, change):
    catalog = shutil.copytree(survey, tmp_path / "copy.zarr")
    fit.start(catalog, "--seed", 0).reach("Placing the slices").process.terminate()
    assert (fit.end()[0], fit.left()) == (128 + signal.SIGTERM, [".fit.resume"])
    if change == "catalog":
        zarr.open_group(catalog)["x0"][5] = 1.5
    seed = 1 if change == "options" else 0
    fit.start(catalog, "--seed", seed).reach("Drawing the sample").process.terminate()
    assert REUSED not in fit.end()[1]


def test_a_lost_scheduler_ends_the_job(fit, survey, tmp_path):
    file = tmp_path / "scheduler.json"
    private = ["--scheduler-file", file, "--host=127.0.0.1", "--no-dashboard"]
    private += ["--dashboard-address=127.0.0.1:0"]
    with (
        running(["dask", "scheduler", "--port=0", *private], tmp_path / "s.log") as scheduler,
        running(["dask", "worker", "--nthreads=1", *private], tmp_path / "w.log"),
    ):
        fit.start(survey, "--scheduler-file", file).reach("Drawing the sample")
        scheduler.kill()
        status, log = fit.end()
    assert status == 1
    assert fit.left() in ([], [".fit.resume"])
    assert "scheduler was lost" in log
