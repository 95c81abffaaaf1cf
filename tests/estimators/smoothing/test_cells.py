"""The cell path: close to exact sums, from few reads, whatever the chunking."""

from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import pytest

from benchmarks.smoothing import awkward_inputs
from daskdr import Histogram, KernelClassifier, KernelDensity, KernelRegression
from daskdr.core.smoothing.kernels import EQUIVALENT_WIDTH

pytestmark = pytest.mark.filterwarnings("ignore:Cross-validation chose")

LAWS = list(awkward_inputs(1, 1))


def response(x, seed=0):
    noise = np.random.default_rng(seed).normal(size=len(x)) / 3
    return np.sin(2 * np.arcsinh(x)).sum(axis=1) + noise


def nearby(x, count=200):
    return x[:count] + np.random.default_rng(1).normal(size=x[:count].shape) / 20


def weighted_least_squares(x, y, query, bandwidth, degree):
    """An independent local polynomial fit, and its influence."""
    offsets = (x - query) / bandwidth
    near = (offsets**2).sum(axis=1) < 64
    offsets, y = offsets[near], y[near]
    columns = [np.ones(len(y)), *(offsets.T if degree else ())]
    if degree == 2:
        columns += [a * b for i, a in enumerate(offsets.T) for b in offsets.T[i:]]
    design = np.array(columns)
    weighted = design * np.exp(-(offsets**2).sum(axis=1) / 2)
    gram = weighted @ design.T
    if np.linalg.cond(gram) > 1e9:
        return np.nan, np.inf
    inverse = np.linalg.inv(gram)
    return inverse[0] @ weighted @ y, inverse[0, 0]


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize(
    ("n_rows", "n_inputs", "bandwidth", "degree"),
    [
        (200_000, 1, 0.04, 1),
        (8000, 1, 0.1, 2),
        (200_000, 2, 0.12, 1),
        (8000, 2, 0.2, 0),
        (8000, 2, 0.3, 2),
    ],
)
def test_gaussian_is_within_a_thousandth_of_exact_sums(law, n_rows, n_inputs, bandwidth, degree):
    x = awkward_inputs(n_rows, n_inputs)[law]
    y, queries = response(x), nearby(x, 40 if n_rows > 8000 else 150)
    exact, influence = np.transpose(
        [weighted_least_squares(x, y, u, bandwidth, degree) for u in queries]
    )
    model = KernelRegression(bandwidth=bandwidth, degree=degree)
    model.fit(da.from_array(x, (n_rows // 3 + 1, 1)), y)
    assert (influence < 0.5).mean() > 0.4
    assert abs(model.predict(queries) - exact)[influence < 0.5].max() < 1e-3 * y.std()


@pytest.mark.parametrize("law", ["normal", "Cauchy"])
@pytest.mark.slow
def test_a_narrow_window_over_many_rows_is_as_accurate(law):
    """It takes the coarsest table, and a grid that leaves the tails to direct sums."""
    x = awkward_inputs(140_000, 2)[law]
    y, queries = response(x), nearby(x, 60)
    exact, influence = np.transpose([weighted_least_squares(x, y, u, 0.04, 1) for u in queries])
    binned, summed = (KernelRegression(bandwidth=0.04, exact=e).fit(x, y) for e in (False, True))
    assert abs(binned.predict(queries) - exact)[influence < 0.5].max() < 1e-3 * y.std()
    training = summed._curve.training
    scored = np.flatnonzero(training.rows.within(binned._curve.training.extent.scored))
    misses = training.rows.y[0, scored] - summed._curve.smoother.leave_one_out(scored).value[0]
    assert binned.cv_results_["score"][0] == pytest.approx(np.mean(misses**2), rel=2e-3)


@pytest.mark.parametrize("kernel", ["epanechnikov", "biweight", "tricube", "uniform"])
def test_compact_kernels_are_close_to_exact_sums(kernel):
    x = awkward_inputs(50_000, 1)["t3"]
    y, queries = response(x), nearby(x)
    options = {"kernel": kernel, "bandwidth": 0.1 * EQUIVALENT_WIDTH[kernel]}
    binned, exact = (KernelRegression(exact=e, **options).fit(x, y) for e in (False, True))
    tolerance = 1e-2 if kernel == "uniform" else 1e-3
    assert abs(binned.predict(queries) - exact.predict(queries)).max() < tolerance * y.std()


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("n_inputs", [1, 2])
@pytest.mark.parametrize(("heaviest", "tolerance"), [(0.5, 4e-3), (2, 3e-2)])
def test_scores_on_cells_are_leave_one_out_errors(law, n_inputs, heaviest, tolerance):
    """A cell leaves out its rows' usual weight, which is rougher where a few rows differ."""
    x = awkward_inputs(2500, n_inputs)[law]
    y, weight = response(x), np.random.default_rng(2).uniform(0.5, heaviest, len(x))
    binned, exact = (
        KernelRegression(candidates=[0.03, 0.1, 0.3], exact=exact).fit(x, y, weight).cv_results_
        for exact in (False, True)
    )
    np.testing.assert_allclose(binned["score"], exact["score"], rtol=tolerance)


@pytest.mark.parametrize("n_inputs", [1, 2])
def test_chunking_row_order_and_rounding_change_nothing(n_inputs):
    x = awkward_inputs(150_000, n_inputs)["t3"]
    y, queries = response(x), nearby(x)
    whole = KernelRegression().fit(x, y)
    order = np.argsort(x[:, 0])
    with dask.config.set({"daskdr.block-size": "300kB"}):
        chunked = KernelRegression().fit(da.from_array(x[order], (20_011, 1)), y[order])
    np.testing.assert_allclose(chunked.bandwidth_, whole.bandwidth_, rtol=1e-7)
    np.testing.assert_allclose(chunked.predict(queries), whole.predict(queries), atol=1e-8)
    small = [
        KernelRegression().fit(x[:1200] * (1 + e), y[:1200]) for e in (0, 1e-15, -1e-15, 3e-15)
    ]
    for model in small[1:]:
        np.testing.assert_allclose(model.bandwidth_, small[0].bandwidth_, rtol=1e-7)


@pytest.mark.parametrize("n_rows", [300, 60_000])
def test_units_and_offsets_change_nothing(n_rows):
    x = awkward_inputs(n_rows, 1)["normal"]
    y, queries = response(x), nearby(x)
    plain = KernelRegression().fit(x, y)
    moved = KernelRegression().fit(1e9 + 8 * x, 1e9 + y)
    assert moved.bandwidth_ == pytest.approx(8 * plain.bandwidth_, rel=0.02)
    np.testing.assert_allclose(
        moved.predict(1e9 + 8 * queries) - 1e9, plain.predict(queries), atol=1e-3
    )


@pytest.mark.parametrize(
    ("model", "n_inputs", "n_reads"),
    [
        (KernelRegression(), 1, 1),
        (KernelRegression(bandwidth=0.3), 2, 2),
        (KernelRegression(max_rows=1000), 3, 1),
        (KernelDensity(), 1, 1),
        (Histogram(bins=[-1.0, 0.0, 1.0]), 1, 1),
        (Histogram(bins="cv"), 1, 2),
    ],
)
def test_number_of_reads(model, n_inputs, n_reads):
    x, reads = awkward_inputs(60_000, n_inputs)["outliers"], []
    lazy = da.from_array(x, (20_000, -1)).map_blocks(lambda b: reads.append(1) or b, meta=x[:0])
    with dask.config.set({"daskdr.block-size": "100kB"}):
        model.fit(lazy, response(x))
    assert len(reads) == 3 * n_reads


@pytest.mark.parametrize("bandwidth", [0.2, "neighbors"])
@pytest.mark.parametrize("n_inputs", [1, 2, 3])
def test_answers_do_not_depend_on_the_other_queries(n_inputs, bandwidth):
    x = awkward_inputs(2500, n_inputs)["t3"]
    model, queries = KernelRegression(bandwidth=bandwidth).fit(x, response(x)), 2 * nearby(x)
    fitted = model.model_
    for method in (fitted.mean, fitted.deviation, fitted.link.standard_error, fitted.outside):
        with ThreadPoolExecutor(4) as pool:
            parts = list(pool.map(method, np.split(queries, [0, 1, 8, 77])))
        np.testing.assert_allclose(np.concatenate(parts), method(queries), rtol=1e-12)


@pytest.mark.parametrize("n_inputs", [1, 2])
def test_neighbor_windows_on_cells_follow_exact_sums(n_inputs):
    x = awkward_inputs(40_000, n_inputs)["t3"]
    y, queries = response(x), nearby(x)
    binned, exact = (KernelRegression(n_neighbors=1000, exact=e).fit(x, y) for e in (False, True))
    assert np.std(binned.predict(queries) - exact.predict(queries)) < 2e-3 * y.std()


@pytest.mark.parametrize("n_inputs", [1, 2])
@pytest.mark.parametrize("law", ["normal", "t3", "outliers", "ties"])
def test_density_on_cells_follows_exact_sums(law, n_inputs):
    x = awkward_inputs(60_000, n_inputs)[law]
    binned, exact = (KernelDensity(bandwidth=0.15, exact=e).fit(x) for e in (False, True))
    np.testing.assert_allclose(
        binned.score_samples(nearby(x)), exact.score_samples(nearby(x)), atol=1e-3
    )


@pytest.mark.parametrize("n_inputs", [1, 2])
@pytest.mark.parametrize("family", ["classes", "poisson"])
def test_local_likelihood_on_cells_follows_exact_sums(family, n_inputs):
    x = awkward_inputs(40_000, n_inputs)["normal"]
    y = np.random.default_rng(0).poisson(np.exp(np.sin(2 * x[:, 0])))
    if family == "classes":
        models = [
            KernelClassifier(bandwidth=0.2, exact=e).fit(x, y.clip(0, 2)) for e in (False, True)
        ]
        binned, exact = (model.predict_proba(nearby(x, 50)) for model in models)
    else:
        models = [KernelRegression(bandwidth=0.2, family=family, exact=e) for e in (False, True)]
        binned, exact = (model.fit(x, y).predict(nearby(x, 50)) for model in models)
    np.testing.assert_allclose(binned, exact, atol=1e-3)
