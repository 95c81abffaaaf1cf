"""Fits that run at the same time: in threads, and as tasks of a cluster."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import dask
import dask.array as da
import joblib
import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_score
from threadpoolctl import threadpool_info, threadpool_limits

import daskdr
from daskdr.engine.blocks import Blocks
from daskdr.engine.scheduling import one_blas_thread
from daskdr.engine.verbs import collect
from daskdr.errors import diverting_warnings, ignoring_warnings, warn

X = np.random.default_rng(0).normal(size=(400, 3))
Y = np.tanh(X[:, 0] + X[:, 1]) + np.random.default_rng(1).normal(size=400) / 10


def process_state():
    blas = [pool["num_threads"] for pool in threadpool_info()]
    style = {key: mpl.rcParams[key] for key in ("font.size", "svg.fonttype", "savefig.dpi")}
    return blas, list(warnings.filters), warnings.showwarning, deepcopy(dask.config.config), style


@pytest.mark.filterwarnings("ignore::daskdr.DaskdrWarning")
def test_fits_in_threads_keep_their_notes_and_leave_the_process_as_it_was():
    def job(number):
        table = pd.DataFrame(X.copy(), columns=[f"a{number}", "b", "c"]).assign(y=Y)
        table.iloc[: 10 + number, 0] = np.nan
        analysis = daskdr.analyze(table, "y", method="sir")
        assert number > 1 or f"a{number}" in analysis.report
        return [note for note in analysis.summary["notes"] if note.startswith("Left out")]

    job(0)  # Libraries add filters of their own when they are first imported.
    with threadpool_limits(2), ThreadPoolExecutor(4) as pool:
        before = process_state()
        notes = list(pool.map(job, range(4)))
        assert process_state() == before
    assert notes == [
        [f"Left out {10 + k} of 400 rows for missing values in a{k} ({10 + k})."] for k in range(4)
    ]


def test_a_warning_in_a_task_reaches_its_own_job():
    notes = []
    with diverting_warnings(notes.append):
        collect(Blocks(3, str).map(warn), label="Warn")
    assert sorted(notes) == ["0", "1", "2"]


def test_ignoring_warnings_spares_other_threads():
    other = threading.Thread(target=warn, args=["theirs"])
    with warnings.catch_warnings(record=True, action="always") as caught:
        before = list(warnings.filters)
        with ignoring_warnings():
            warn("ours")
            other.start()
            other.join()
        assert warnings.filters == before
    assert [str(each.message) for each in caught] == ["theirs"]


@pytest.fixture
def client():
    """One thread, so that a task which waited for another would wait for ever."""
    options = {"n_workers": 1, "threads_per_worker": 1, "processes": False, "host": "127.0.0.1"}
    with Client(**options, protocol="tcp", dashboard_address="127.0.0.1:0") as running:
        yield running


def directions(x):
    return daskdr.CSS().fit(x, Y).get_support(), daskdr.SIR().fit(x, Y).components_


def test_a_fit_inside_a_task_ends(client):
    support, components = directions(X)
    held = da.from_array(X, (100, 3)).persist()
    for x in (X, da.from_array(X, (100, 3)), held):
        found = client.submit(lambda x=x: directions(x), pure=False).result(timeout=100)
        assert found[0].tolist() == support.tolist()
        assert_allclose(found[1], components)


def test_cross_validation_on_joblibs_dask_backend(client):
    model = daskdr.IndexRegression(selector=daskdr.CSS())

    def on_the_cluster():
        with joblib.parallel_config("dask"):
            return cross_val_score(model, X, Y, cv=2, n_jobs=2)

    pool = ThreadPoolExecutor(1)
    try:
        scores = pool.submit(on_the_cluster).result(timeout=100)
    finally:
        pool.shutdown(wait=False)
    assert_allclose(scores, cross_val_score(model, X, Y, cv=2))


def test_the_blas_limit_ends_in_another_thread_than_it_began():
    def counts():
        return [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"]

    first, second = one_blas_thread(), one_blas_thread()
    with one_blas_thread():  # Loads every BLAS.
        pass
    before = counts()
    with ThreadPoolExecutor(1) as other:
        other.submit(first.__enter__).result()
        with second:
            other.submit(first.__exit__, None, None, None).result()
            assert set(counts()) == {1}
        assert counts() == before
