"""A network goes on learning from the rows beyond its sample."""

import dask
import dask.array as da
import numpy as np
import pytest
from dask.distributed import Client
from scipy.special import softmax

from daskdr.core.network.newton import IndexNetwork
from daskdr.core.search import completion, network_completion
from daskdr.estimators.search.chosen import ChosenIndexClassifier, ChosenIndexRegression

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40_000, 4))
TRUTH = (X[:, 0] + X[:, 1]) * np.tanh(X[:, 2])
Y = TRUTH + 1.5 * RANDOM.normal(size=len(X))
# Its own sample has 2,000 rows.
CHOICES = {
    "network": {"features": [0, 1, 2], "n_components": 2, "styles": ["smooth", "supple"]},
    "share": 1.0,
    "max_rows": 200,
}


@pytest.fixture(autouse=True)
def no_curves_beside(monkeypatch):
    monkeypatch.setattr(completion, "_MOST_GROWTHS", 0)


def error(model):
    return np.sqrt(np.mean((model.predict(X) - TRUTH) ** 2))


def test_the_link_and_the_directions_improve_with_each_stage(monkeypatch):
    finished = ChosenIndexRegression(**CHOICES).fit(X, Y)
    monkeypatch.setattr(network_completion, "_MOST_STEPS", 0)
    sampled = ChosenIndexRegression(**CHOICES).fit(X, Y)
    few = ChosenIndexRegression(**CHOICES).fit(X[:200], Y[:200])
    assert error(finished) < 0.8 * error(sampled) < 0.4 * error(few)
    astray = [np.linalg.norm(each.components_ @ [1, -1, 0, 0]) for each in (finished, sampled)]
    assert astray[0] < 0.5 * astray[1]
    low, high = finished.predict_interval(X)
    assert np.mean((low < Y) & (high > Y)) == pytest.approx(0.9, abs=0.015)


def test_many_classes_improve_too(monkeypatch):
    random = np.random.default_rng(1)
    chances = softmax(X[:, :2] @ random.normal(size=(2, 12)), axis=1)
    labels = (chances.cumsum(axis=1) < random.random((len(X), 1))).sum(axis=1)

    def divergence():
        found = ChosenIndexClassifier(**CHOICES).fit(X, labels).predict_proba(X)
        return (chances * np.log(chances / found)).sum(axis=1).mean()

    finished = divergence()
    monkeypatch.setattr(network_completion, "_MOST_STEPS", 0)
    assert finished < 0.5 * divergence()


def test_a_step_that_raises_the_loss_is_undone(monkeypatch):
    best = network_completion._Steps.best

    def spoilt(*arguments):
        promise, damping, model = best(*arguments)
        return promise, damping, IndexNetwork(model.network, 2 * model.directions, model.noise)

    monkeypatch.setattr(network_completion._Steps, "best", spoilt)
    found = ChosenIndexRegression(**CHOICES).fit(X, Y)
    monkeypatch.setattr(network_completion, "_MOST_STEPS", 0)
    assert error(found) == error(ChosenIndexRegression(**CHOICES).fit(X, Y))


def test_a_cluster_gives_the_same_network_from_four_more_reads(tmp_path):
    def counted(block):
        with (tmp_path / "reads").open("a") as log:
            print(len(block), file=log)
        return block

    order = np.argsort(Y)
    lazy = da.from_array(X[order], (9000, -1)).map_blocks(counted, meta=X[:0])
    with (
        dask.config.set({"daskdr.block-size": X[:9000].nbytes}),
        Client(processes=False, threads_per_worker=2, dashboard_address=None),
    ):
        found = ChosenIndexRegression(**CHOICES).fit(lazy, Y[order])
    expected = ChosenIndexRegression(**CHOICES).fit(X, Y)
    np.testing.assert_allclose(found.predict(X), expected.predict(X), atol=1e-4)
    # The other two draw the first sample, and settle the curves beside the network.
    assert np.loadtxt(tmp_path / "reads").sum() == (2 + 4) * len(X)
