"""Refined directions and their errors, and the parts that the search is made of."""

import numpy as np
import pytest

from daskdr import (
    CSS,
    SIR,
    ColumnTreatment,
    CurveSumRegression,
    IndexRegression,
    IndexRegressionCV,
    RefinedIndices,
)


def bent(n_rows, seed):
    """Columns whose curved relation misleads SIR, and a target of one index."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(n_rows, 4))
    x[:, 1] = x[:, 0] ** 2 + 0.5 * x[:, 1]
    index = x[:, 0] + x[:, 2]
    return x, np.exp(index / 2) + 0.2 * random.normal(size=n_rows), index


def test_refinement_removes_the_bias_of_sir():
    x, _, index = bent(3000, 0)
    y = (index + 0.7) ** 2 + np.random.default_rng(1).normal(size=len(x))
    misses = [
        1 - np.corrcoef(reducer.fit_transform(x, y)[:, 0], index)[0, 1] ** 2
        for reducer in (SIR(), RefinedIndices())
    ]
    assert misses[1] < 1e-3 < 0.02 < misses[0]


def test_indices_are_whitened_and_may_outnumber_the_reducers():
    random = np.random.default_rng(0)
    x = random.normal(size=(1500, 6)) * np.arange(1, 7)
    reducer = RefinedIndices(n_components=2).fit(x, x[:, 0] * x[:, 1] > 0)
    indices = reducer.transform(x)
    np.testing.assert_allclose(indices.T @ indices / len(x), np.eye(2), atol=1e-9)
    assert np.abs(reducer.components_[:, 2:] * np.arange(3, 7)).max() < 0.05
    assert reducer.eigenvalues_.sum() == pytest.approx(1)


def test_serves_as_the_reducer_of_a_pipeline():
    x, y, _ = bent(1500, 0)
    model = IndexRegression(reducer=RefinedIndices(), selector=CSS(n_submodels=200)).fit(x, y)
    assert model.support_[[0, 2]].all()
    assert model.score(*bent(1500, 1)[:2]) > 0.9


@pytest.mark.parametrize("group_size", [1, 10])
@pytest.mark.slow
def test_coefficient_errors_match_the_scatter_between_samples(group_size):
    truth, scores = np.array([2.0, -1.0, 1.0]), []
    for seed in range(25):
        random = np.random.default_rng(seed)
        groups = np.repeat(np.arange(200), group_size)
        x = random.normal(size=(200, 3))[groups] + 0.05 * random.normal(size=(len(groups), 3))
        y = np.tanh(x @ truth / 3) + 0.15 * random.normal(size=200)[groups]
        model = IndexRegressionCV(max_components=1, select=False).fit(x, y, groups=groups)
        expected = truth / (x @ truth).std()
        scores.append((model.components_[0] - expected) / model.component_errors_[0])
    assert 0.75 < np.sqrt(np.mean(np.square(scores))) < 1.3


def test_a_sum_of_curves_gives_back_each_curve():
    random = np.random.default_rng(0)
    x = random.uniform(-2, 2, (3000, 2))
    parts = np.column_stack([np.sin(2 * x[:, 0]), x[:, 1] ** 2 + x[:, 1]])
    model = CurveSumRegression().fit(x, parts.sum(axis=1) + 0.1 * random.normal(size=len(x)))
    np.testing.assert_allclose(model.curves(x), parts - parts.mean(axis=0), atol=0.08)
    assert model.predict_outside([[0.0, 0.0], [9.0, 0.0]]).tolist() == [0, 1]
    np.testing.assert_array_equal(model.to_xarray()["axes"] != 0, np.eye(2))


def test_oblique_curves_let_inputs_interact():
    x = np.random.default_rng(0).normal(size=(1500, 2))
    y = x[:, 0] * x[:, 1]
    assert CurveSumRegression().fit(x, y).score(x, y) < 0.1
    assert CurveSumRegression(n_curves=4).fit(x, y).score(x, y) > 0.99


@pytest.mark.parametrize("method", ["monotone", "clipped"])
def test_a_treatment_tames_long_tails_and_leaves_other_columns_alone(method):
    random = np.random.default_rng(0)
    x = np.column_stack([random.normal(size=5000), random.random(5000) < 0.1, np.ones(5000)])
    x = np.column_stack([x, random.standard_cauchy(5000)])
    treatment = ColumnTreatment(method=method)
    treated = treatment.fit_transform(x)
    assert treatment.to_xarray()["formula"].str.contains("clip|arcsinh").values.tolist() == [
        0,
        0,
        0,
        1,
    ]
    np.testing.assert_array_equal(treated[:, :3], x[:, :3])
    assert (np.diff(treated[np.argsort(x[:, 3]), 3]) >= 0).all()
    assert np.abs(treated[:, 3]).max() < np.abs(x[:, 3]).max() / 10
