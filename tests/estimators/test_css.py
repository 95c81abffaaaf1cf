import json
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import eigh
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import daskdr
from daskdr.core.selection.submodels import Problem, draw_subsets, score_subsets
from daskdr.core.selection.sufficient import sufficient_columns

REFERENCE = Path(__file__).parents[1] / "reference" / "reduction"
CASES = {c["id"]: c for c in json.loads((REFERENCE / "edr.json").read_text())["cases"]}
ACTIVE = [1, 2, 40]


def survey(n, seed, p=47):
    random = np.random.default_rng(seed)
    x = random.standard_normal((p, n))
    for j in range(1, p):
        x[j] = 0.6 * x[j - 1] + 0.8 * x[j]
    index = x[min(40, p - 1)] + 0.8 * x[2] - 0.8 * x[1]
    return x.T, index + 0.1 * index**3 + 0.3 * random.standard_normal(n)


def rank_slices(y, n_slices):
    sizes = np.full(n_slices, len(y) // n_slices)
    sizes[1 : 1 + len(y) % n_slices] += 1
    return np.repeat(np.arange(n_slices), sizes)[np.argsort(np.argsort(y, kind="stable"))]


@pytest.mark.parametrize("chunked", [False, True])
def test_reference_case(chunked):
    case = CASES["css-catalog-1"]
    table = pd.read_csv(REFERENCE / case["data"])
    X, y = table.drop(columns="y").to_numpy(), rank_slices(table["y"].to_numpy(), 10)
    if chunked:
        X, y = da.from_array(X, (13, 20)), da.from_array(y, 30)
    css = daskdr.CSS(submodels=case["params"]["submodels"]).fit(X, y)
    assert_allclose(css.scores_, case["expected"]["squared_correlations"], atol=1e-8)
    assert_array_equal(css.counts_, case["expected"]["counts"])


@pytest.mark.parametrize(("n_components", "size"), [(1, 4), (2, 4), (1, 35)])
def test_scores_are_trace_correlations_of_refitted_submodels(n_components, size):
    X, y = survey(500, 0)
    reducer = daskdr.SIR(n_components=n_components)
    css = daskdr.CSS(reducer=reducer, subset_size=size, n_submodels=70).fit(X, y)
    full = clone(reducer).fit_transform(X, y)
    for subset, score in list(zip(css.submodels_, css.scores_, strict=True))[::9]:
        own = clone(reducer).fit_transform(X[:, subset], y)
        assert score == pytest.approx(((own.T @ full / 500) ** 2).sum() / n_components, abs=1e-9)


def test_subsets_are_uniform():
    subsets = draw_subsets(6, 3, 40_000, np.random.default_rng(0))
    distinct, counts = np.unique(subsets, axis=0, return_counts=True)
    assert len(distinct) == 20
    assert abs(counts - 2000).max() < 200


def test_the_active_columns_are_found_at_2000_rows():
    hits = [
        daskdr.CSS().fit(*survey(2000, seed)).get_support(indices=True).tolist() == ACTIVE
        for seed in range(30)
    ]
    assert np.mean(hits) >= 0.9


def test_the_active_columns_are_found_at_a_million_rows():
    X, y = survey(1_000_000, 0)
    assert daskdr.CSS().fit(X, y).get_support(indices=True).tolist() == ACTIVE


def test_a_significant_but_worthless_column_is_left_out():
    direction = np.array([[1, 0.003, 0.2]])
    problem = Problem.of(np.eye(3), 0.9 * direction.T, direction)
    assert sufficient_columns(problem, np.arange(3), 1e9).tolist() == [True, False, True]


def test_many_weak_columns_are_kept_when_together_they_matter():
    direction = np.full((1, 30), 30**-0.5)
    problem = Problem.of(np.eye(30), 0.6 * direction.T, direction)
    assert sufficient_columns(problem, np.arange(30), 600).sum() >= 22


@pytest.mark.parametrize(("n", "noise"), [(2000, 0.02), (100_000, 0.005), (2000, 0)])
@pytest.mark.filterwarnings("ignore::daskdr.DaskdrWarning")
def test_one_of_two_near_duplicates_is_enough(n, noise):
    X, y = survey(n, 1)
    twin = X[:, 40] + noise * np.random.default_rng(0).normal(size=n)
    chosen = daskdr.CSS().fit(np.column_stack([X, twin]), y).get_support(indices=True).tolist()
    assert chosen in ([1, 2, 40], [1, 2, 47])


@pytest.mark.filterwarnings("ignore::daskdr.DaskdrWarning")
def test_a_redundant_column_can_be_the_one_selected():
    X, _ = survey(3000, 2, p=12)
    X = np.column_stack([X, X[:, 0] - X[:, 1], np.ones(3000)])
    y = X[:, 12] + 0.2 * np.random.default_rng(0).normal(size=3000)
    assert daskdr.CSS().fit(X, y).get_support(indices=True).tolist() == [12]


def test_the_default_size_shrinks_to_fit_few_columns():
    X, y = survey(2000, 3, p=6)
    css = daskdr.CSS().fit(X, y)
    assert css.submodels_.shape == (20, 3)
    assert css.get_support(indices=True).tolist() == [1, 2, 5]
    assert_array_equal(css.transform(X), X[:, [1, 2, 5]])
    assert daskdr.CSS().fit(X[:, :1], y).get_support().tolist() == [True]


def test_a_threshold_and_a_fixed_number_of_columns():
    css = daskdr.CSS(min_score=0.9, n_submodels=5000, n_features_to_select=5).fit(*survey(900, 4))
    assert_array_equal(css.counts_, np.bincount(css.submodels_[css.scores_ > 0.9].ravel()))
    assert css.counts_[css.get_support()].min() >= css.counts_[~css.get_support()].max()
    assert css.get_support().sum() == 5


@pytest.mark.parametrize("size", [1, 2, 5, 10, 33, 64, 65])
@pytest.mark.parametrize("rank", [1, 3, 70])
@pytest.mark.parametrize("scale", [1e-9, 1, 1e6])
def test_scores_agree_with_a_general_eigensolver(size, rank, scale):
    random = np.random.default_rng(size)
    correlation = np.corrcoef(random.normal(size=(70, 200)))
    factor, loadings = random.normal(size=(70, rank)), random.normal(size=(70, 1)) / 10
    subsets = draw_subsets(70, size, 5, random)
    expected = []
    for each in subsets:
        pair = factor[each] @ factor[each].T, correlation[np.ix_(each, each)]
        expected.append((eigh(*pair)[1][:, -1] @ loadings[each, 0]) ** 2)
    problem = Problem(np.ones(70), correlation, factor * (scale if size < 65 else 1), loadings)
    assert_allclose(score_subsets(problem, subsets), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("strengths", "least", "most"),
    [([1, 2, 1], 0.25, 0.25), ([2, 1, 2], 0, 0.16), ([1] * 3, 0, 0.41)],
)
def test_tied_eigenvalues_give_the_score_of_some_leading_vector(strengths, least, most):
    problem = Problem(np.ones(3), np.eye(3), np.diag(strengths) / 3, np.array([[0], [0.5], [0.4]]))
    (score,) = score_subsets(problem, np.array([[0, 1, 2]]))
    assert least - 1e-12 <= score <= most + 1e-12


def test_a_subset_of_constants_scores_zero():
    problem = Problem.of(np.diag([1.0, 0, 0]), np.array([[0.5], [0], [0]]), np.eye(1, 3))
    assert_allclose(score_subsets(problem, np.array([[1, 2], [0, 2]])), [0, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subset_size": 47}, "below the 47 columns"),
        ({"n_submodels": 10}, "keeps none"),
        ({"min_score": 1.0, "n_submodels": 100}, "No submodel scores above"),
        ({"submodels": [[0, 1], [2]]}, "equal length"),
        ({"submodels": [[0, 47]]}, "47"),
        ({"n_submodels": 10**9}, "n_submodels"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(daskdr.InputError, match=message):
        daskdr.CSS(**options).fit(*survey(200, 0))


def test_a_stated_size_is_obeyed_and_only_the_default_gives_way():
    X, y = survey(200, 0)
    X = np.asarray(X)
    assert daskdr.CSS().fit(X[:, :8], y).submodels_.shape[1] == 4
    assert daskdr.CSS(subset_size=10).fit(X[:, :11], y).submodels_.shape[1] == 10
    with pytest.raises(daskdr.InputError, match=r"below the 8 columns.*not 10"):
        daskdr.CSS(subset_size=10).fit(X[:, :8], y)


@pytest.mark.parametrize("kind", [daskdr.CSS, daskdr.LassoSelector])
def test_groups_reach_the_reducers_folds(kind):
    X, y = survey(200, 0)
    X, groups = np.asarray(X)[:, :6], np.arange(200) // 10
    selector = kind(reducer=daskdr.RegularizedSIR())
    with pytest.raises(NotFittedError):
        selector.get_feature_names_out()
    plain = selector.fit(X, y).reducer_.cv_results_["score"]
    grouped = selector.fit(X, y, groups=groups).reducer_.cv_results_["score"]
    assert_allclose(grouped, daskdr.RegularizedSIR().fit(X, y, groups=groups).cv_results_["score"])
    assert not np.allclose(grouped, plain)
    with pytest.raises(daskdr.InputError, match="pass it alone"):
        kind().fit(daskdr.summarize(X, y), groups=groups)
