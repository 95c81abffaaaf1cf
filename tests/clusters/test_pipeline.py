"""The paper's pipeline on real worker processes, some of which die or come late."""

import os
import re
import signal
from collections import defaultdict

import dask
import numpy as np
import pytest
import zarr
from distributed import SchedulerPlugin, get_task_stream

import daskdr
from daskdr.engine.progress import listening
from tests.clusters.survey import FEATURES
from tests.engine.helpers import Recorder

pytestmark = pytest.mark.filterwarnings("ignore::daskdr.DaskdrWarning")


def fit(survey):
    catalog = daskdr.open_catalog(survey)
    return daskdr.IndexRegression(selector=daskdr.CSS()).fit(catalog[FEATURES], catalog["ssfr"])


def assert_same_model(found, expected):
    assert found.n_samples_ == expected.n_samples_
    assert found.missing_counts_ == expected.missing_counts_
    np.testing.assert_array_equal(found.selector_.counts_, expected.selector_.counts_)
    np.testing.assert_array_equal(found.support_, expected.support_)
    for stage in ("full_reducer_", "reducer_"):
        ours, theirs = (getattr(model, stage).components_ for model in (found, expected))
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-10)
    np.testing.assert_allclose(found.smoother_.bandwidth_, expected.smoother_.bandwidth_, 1e-10)


def phase_of(key):
    """A task's phase. Dask's fusing puts the phase's name first in a key."""
    name = key if isinstance(key, str) else key[0]
    return re.sub("_merge$", "", name.partition("-")[0])


def slug(label):
    return re.sub("[^a-z]+", "_", label.lower())


@pytest.fixture(scope="module")
def local(survey):
    return fit(survey)


@pytest.fixture(scope="module")
def started(local):
    with (
        dask.config.set({"daskdr.block-size": "200kB"}),
        daskdr.cluster(workers=2, memory_limit="1GB") as client,
    ):
        yield client


@pytest.fixture
def client(started):
    started.wait_for_workers(2, timeout=120)
    return started


@pytest.mark.slow
def test_fitting_and_applying_load_none_of_the_clients_libraries_on_new_workers(client, survey):
    def loaded():
        import sys

        return {"sklearn", "xarray", "pandas", "matplotlib", "astropy"} & set(sys.modules)

    catalog = daskdr.open_catalog(survey, derive={"red": "ssfr < 0"})
    for target, options in [("ssfr", {}), ("red", {"classify": True})]:
        model = daskdr.analyze(catalog, target, features=FEATURES, method="sir", **options).model
        model.predict(catalog).data.sum().compute()
    assert list(client.run(loaded).values()) == [set(), set()]


def test_a_cluster_gives_the_local_result_and_every_worker_takes_part(client, survey, local):
    fit(survey)  # A worker that is still loading libraries could be passed over.
    with get_task_stream(client) as stream:
        model = fit(survey)
    assert_same_model(model, local)
    workers = defaultdict(set)
    for task in stream.data:
        workers[phase_of(task["key"])].add(task["worker"])
    fanned_out = [phase for phase in workers if re.search("submodel|bandwidth", phase)]
    assert len(fanned_out) == 2
    assert [len(workers[phase]) for phase in fanned_out] == [2, 2]

    catalog = daskdr.open_catalog(survey)
    predicted = model.predict(catalog).compute()
    np.testing.assert_allclose(predicted, local.predict(catalog).compute(scheduler="threads"), 1e-9)


class Assassin(Recorder, SchedulerPlugin):
    """In each phase, kills the first worker to finish one of its tasks, and so its result."""

    def __init__(self, scheduler):
        super().__init__()
        self.scheduler, self.struck = scheduler, set()

    def transition(self, key, start, finish, *arguments, worker=None, **details):
        phase = self.labels[-1] if self.phases else None
        finished = (start, finish) == ("processing", "memory")
        if finished and phase and phase not in self.struck and phase_of(key) == slug(phase):
            self.struck.add(phase)
            os.kill(self.scheduler.workers[worker].pid, signal.SIGKILL)


@pytest.mark.slow
def test_a_worker_killed_in_every_phase_changes_nothing(client, survey, local, tmp_path):
    scheduler = client.cluster.scheduler
    scheduler.add_plugin(assassin := Assassin(scheduler), name="assassin")
    try:
        with listening(assassin):
            model = fit(survey)
            daskdr.predict(model, survey, output=tmp_path / "predicted.zarr")
    finally:
        scheduler.remove_plugin("assassin")
    assert assassin.struck == {label for label, steps in assassin.phases if steps}
    assert len(assassin.struck) >= 6
    assert_same_model(model, local)
    written = zarr.open_group(tmp_path / "predicted.zarr")["prediction"][:]
    np.testing.assert_allclose(written, local.predict(daskdr.open_catalog(survey)), 1e-9)


def test_a_worker_that_joins_late_takes_part_and_changes_nothing(client, survey, local):
    class Recruiter(Recorder):
        def begin(self, label):
            super().begin(label)
            if "submodel" in label:
                client.cluster.scale(3)
                client.wait_for_workers(3, timeout=120)

    before = set(client.nthreads())
    with listening(Recruiter()), get_task_stream(client) as stream:
        model = fit(survey)
    assert {task["worker"] for task in stream.data} > before
    assert_same_model(model, local)
