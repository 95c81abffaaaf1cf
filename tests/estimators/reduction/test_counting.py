"""n_components="auto" with skewed columns, and with several responses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskdr
from daskdr.estimators.reduction.methods import METHODS
from daskdr.passes.opening import open_rows

pytestmark = pytest.mark.filterwarnings("ignore:Cross-validation chose")

COLUMNS = {
    "lognormal": lambda random, shape: np.exp(random.normal(size=shape)),
    "student": lambda random, shape: random.standard_t(3, size=shape),
}


@pytest.mark.parametrize("columns", COLUMNS)
@pytest.mark.parametrize("name", ["save", "sir-ii", "directional", "sir-save", "phd", "pir", "sir"])
def test_skewed_noise_has_no_second_index(name, columns):
    model, extra = METHODS[name](n_components="auto"), 0
    for seed in range(12):
        random = np.random.default_rng(seed)
        X = COLUMNS[columns](random, (500, 6))
        extra += model.fit(X, np.exp(random.normal(size=500))).n_components_ > 1
    assert extra == 0


def test_skewed_noise_has_no_second_index_in_a_plain_summary_or_among_classes():
    model = daskdr.SAVE(n_components="auto")
    for seed in range(12):
        random = np.random.default_rng(seed)
        X, y = np.exp(random.normal(size=(500, 6))), random.normal(size=500)
        assert model.fit(daskdr.summarize(X, y)).n_components_ == 1
        assert model.fit(X, np.where(y > 0, "up", "down")).n_components_ == 1


@pytest.mark.parametrize("name", ["save", "directional", "phd"])
def test_real_indices_are_found_beside_skewed_columns(name):
    for seed in range(5):
        random = np.random.default_rng(seed)
        X = np.column_stack([random.normal(size=(4000, 2)), random.exponential(size=(4000, 4))])
        y = X[:, 0] ** 2 - X[:, 1] ** 2 + 0.2 * random.normal(size=4000)
        assert METHODS[name](n_components="auto").fit(X, y).n_components_ == 2


def targets(kind, n=6000, seed=0):
    """Columns, two responses, and their true means."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, 8))
    second, noise = {
        "weak": (0.15 * X[:, 2], 1.0),
        "near": (X[:, 0] + 0.9 * X[:, 1], 0.03),
        "same": (np.exp(X[:, 0] / 3 + X[:, 1] / 3), 0.3),
        "none": (0 * X[:, 0], 1.0),
    }[kind]
    means = np.column_stack([X[:, 0] + X[:, 1], second])
    return X, means + random.normal(size=(n, 2)) * [0.03, noise], means


@pytest.mark.parametrize(("kind", "count"), [("weak", 2), ("near", 2), ("same", 1), ("none", 1)])
def test_joint_indices_are_just_enough_for_every_target(kind, count):
    for seed in range(4):
        X, Y, _ = targets(kind, seed=seed)
        assert daskdr.SIR(n_components="auto").fit(X, Y).n_components_ == count


@pytest.mark.parametrize(
    "reducer",
    [
        daskdr.SIR(multivariate="complete", n_slices=25),
        daskdr.BaggedSIR(n_resamples=10),
        daskdr.AlternatingSIR(),
        daskdr.RegularizedSIR(),
        daskdr.SIRQZ(),
        daskdr.SparseRidgeSIR(sparse=False),
        daskdr.SIRSAVE(),
    ],
    ids=repr,
)
def test_other_reducers_count_a_weak_target_too(reducer):
    X, Y, _ = targets("weak", 20_000)
    model = daskdr.IndexRegression(
        reducer=reducer.set_params(n_components="auto"), selector=daskdr.CSS()
    ).fit(open_rows(X, Y))
    assert model.n_components_ >= 2
    assert model.support_[:3].all()


@pytest.mark.parametrize("selector", [daskdr.CSS(), daskdr.LassoSelector()], ids=repr)
@pytest.mark.parametrize("kind", ["weak", "near"])
def test_each_target_is_predicted_as_well_as_alone(kind, selector, tmp_path):
    X, Y, _ = targets(kind)
    new, noisy, _ = targets(kind, seed=1)
    rows, reducer = open_rows(X, Y), daskdr.SIR(n_components="auto")
    joint = daskdr.IndexRegression(reducer=reducer, selector=selector).fit(rows)
    for k in range(2):
        model = joint.for_target(rows, k)
        alone = daskdr.IndexRegression(selector=selector).fit(X, Y[:, k])
        errors = [np.std(each.predict(new) - noisy[:, k]) for each in (model, alone)]
        assert errors[0] < 1.03 * errors[1]
        assert_array_equal(model.transform(new), joint.transform(new))
        assert (model.support_ >= alone.support_).all()
        assert model.model_.link.typical_rows().indices.shape[1] == 2
    daskdr.save(model, tmp_path / "second.zarr")
    loaded = daskdr.load(tmp_path / "second.zarr")
    assert_allclose(loaded.predict_interval(new[:50]), model.predict_interval(new[:50]))
