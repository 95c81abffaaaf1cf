"""The bandwidth that is chosen, thin data, and uncertainty."""

import warnings

import numpy as np
import pytest
from scipy.stats import norm

from daskdr import DaskdrWarning, FunctionalKernelRegression, KernelRegression, open_catalog
from daskdr.core.smoothing.kernels import KERNELS
from daskdr.core.smoothing.selection import KSMOOTH_UNIT

pytestmark = pytest.mark.filterwarnings("ignore:Cross-validation chose")


def sine(n_rows, seed=0, frequency=4):
    random = np.random.default_rng(seed)
    x = random.random((n_rows, 1))
    return x, np.sin(frequency * x[:, 0]) + random.normal(size=n_rows) / 3


def error_of(model, x, truth):
    return np.sqrt(np.mean((model.predict(x) - truth) ** 2))


def naive_paper_bandwidth(x, y):
    """The paper's search around R's ksmooth, from all pairs of rows."""
    widths = np.ptp(x) * np.linspace(1 / 20, 1 / 2, 25)
    apart = abs(x - x.T) / (0.25 / norm.ppf(0.75) * widths[:, None, None])
    weight = np.exp(-(apart**2) / 2) * (apart <= 4) * (1 - np.eye(len(x)))
    with np.errstate(invalid="ignore"):
        errors = ((y - weight @ y / weight.sum(axis=2)) ** 2).sum(axis=1)
    return widths[np.nanargmin(errors)]


def test_the_preset_chooses_as_the_paper_does_on_its_sine():
    """The paper printed 0.12 for one sample. That is a usual choice, though below the median."""
    preset, samples = KernelRegression(degree=0, candidates="paper"), range(60)
    chosen = [preset.fit(*sine(100, s)).bandwidth_ / KSMOOTH_UNIT["gaussian"] for s in samples]
    np.testing.assert_allclose(chosen, [naive_paper_bandwidth(*sine(100, s)) for s in samples])
    assert 0.08 < np.quantile(chosen, 0.15) < 0.125 < np.quantile(chosen, 0.85) < 0.22


def test_forty_noisy_points_always_get_a_usable_bandwidth():
    n_warned = 0
    for seed in range(40):
        x, y = np.random.default_rng(seed).normal(size=(2, 40))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model = KernelRegression().fit(x[:, None], y)
        assert 0 < model.bandwidth_ < np.inf
        assert bool(caught) == (model.bandwidth_ == model.cv_results_["bandwidth"].max())
        n_warned += bool(caught)
    assert n_warned


def test_candidates_and_given_bandwidths_are_used_as_given():
    x, y = sine(300)
    assert KernelRegression(bandwidth=0.123).fit(x, y).bandwidth_ == 0.123
    model = KernelRegression(candidates=[0.5, 0.06, 0.002]).fit(x, y)
    assert (model.bandwidth_, model.cv_results_["bandwidth"].tolist()) == (0.06, [0.5, 0.06, 0.002])
    with pytest.warns(DaskdrWarning, match="smallest bandwidth"):
        KernelRegression(candidates=[0.3, 0.5, 0.9]).fit(x, y)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("n_rows", "frequency"), [(1000, 4), (1000, 60), (100_000, 60)])
def test_the_chosen_bandwidth_is_nearly_the_best(kernel, n_rows, frequency):
    x, y = sine(n_rows, frequency=frequency)
    queries = np.linspace(0.01, 0.99, 500)[:, None]
    model, truth = KernelRegression(kernel=kernel).fit(x, y), np.sin(frequency * queries[:, 0])
    others = [KernelRegression(kernel=kernel, bandwidth=model.bandwidth_ * f) for f in (0.6, 1.6)]
    least = min(error_of(other.fit(x, y), queries, truth) for other in others)
    assert error_of(model, queries, truth) < 1.2 * least


@pytest.mark.parametrize("bandwidth", ["cv", "neighbors"])
@pytest.mark.parametrize("idle", [0, 1])
def test_an_input_that_does_not_matter_gets_a_wider_window(bandwidth, idle):
    x = np.random.default_rng(1).random((4000, 2))
    y = np.sin(12 * x[:, 1 - idle]) + np.random.default_rng(2).normal(size=len(x)) / 3
    widths = KernelRegression(bandwidth=bandwidth).fit(x, y).bandwidth_
    assert widths[idle] > 3 * widths[1 - idle]


def test_neighbors_beat_one_width_in_heavy_tails():
    random = np.random.default_rng(0)
    x, queries = random.standard_t(3, (2, 3000, 2))
    y = np.tanh(2 * x).prod(axis=1) + random.normal(size=len(x)) / 3
    fixed, adaptive = (
        error_of(
            KernelRegression(bandwidth=b).fit(x, y), queries, np.tanh(2 * queries).prod(axis=1)
        )
        for b in ("cv", "neighbors")
    )
    assert adaptive < 0.9 * fixed


@pytest.mark.parametrize(
    ("n_distinct", "n_copies", "options"),
    [(300, 4, {}), (300, 4, {"bandwidth": "neighbors"}), (30_000, 5, {}), (2000, 100, {})],
)
def test_copies_do_not_lower_the_bandwidth(n_distinct, n_copies, options):
    x, y = sine(n_distinct)
    alone = KernelRegression(**options).fit(x, y)
    copied = KernelRegression(**options).fit(np.repeat(x, n_copies, 0), np.repeat(y, n_copies))
    assert copied.bandwidth_ == pytest.approx(alone.bandwidth_, rel=0.1)


def test_rows_that_are_equal_by_chance_are_not_copies():
    random = np.random.default_rng(0)
    x = random.integers(0, 60, (20_000, 1)) / 60
    y = (random.random(len(x)) < 0.5 + 0.4 * np.sin(40 * x[:, 0])) * 1.0
    assert error_of(KernelRegression().fit(x, y), x, 0.5 + 0.4 * np.sin(40 * x[:, 0])) < 0.03


@pytest.mark.parametrize(("n_groups", "n_inputs"), [(300, 1), (8000, 1), (300, 2), (300, 3)])
def test_groups_are_left_out_together(n_groups, n_inputs):
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(n_groups), 6)
    x = random.random((n_groups, n_inputs))[groups] + random.normal(size=(len(groups), 1)) * 1e-7
    y = np.sin(4 * x[:, 0]) + random.normal(size=n_groups)[groups] / 3
    y += random.normal(size=len(y)) / 100
    model = KernelRegression().fit(x, y, groups=groups)
    assert np.min(model.bandwidth_) > 0.015
    assert np.min(model.cv_results_["score"]) == pytest.approx(1 / 9, rel=0.25)


def test_binned_pixels_of_a_real_galaxy(shared):
    table = open_catalog(shared / "data" / "NGC4047_allpix.pipe3d.hdf5", table="indices")
    with pytest.warns(DaskdrWarning, match="Left out"):
        model = KernelRegression().fit(table[["D4000_idx"]], table["Hdel_idx"])
    assert model.bandwidth_ > 0.02


def test_weights_are_relative_and_a_heavy_row_is_left_out_whole():
    x, y = sine(300)
    weight = np.random.default_rng(1).integers(1, 4, len(x))
    model, scaled = (KernelRegression().fit(x, y, weight * f) for f in (1, 1e-7))
    np.testing.assert_allclose(scaled.predict(x), model.predict(x), atol=1e-9)
    assert model.bandwidth_ > 0.02
    repeated = KernelRegression(bandwidth=model.bandwidth_)
    repeated.fit(np.repeat(x, weight, 0), np.repeat(y, weight))
    np.testing.assert_allclose(repeated.predict(x), model.predict(x), atol=1e-9)


@pytest.mark.parametrize(
    "options", [{}, {"kernel": "tricube", "degree": 2}, {"bandwidth": "neighbors"}]
)
@pytest.mark.parametrize(("n_rows", "n_inputs"), [(200, 1), (50_000, 1), (3000, 2), (600, 3)])
def test_gaps_and_far_queries_are_finite_and_flagged(options, n_rows, n_inputs):
    random = np.random.default_rng(0)
    x = random.random((n_rows, n_inputs))
    x[:, 0] += 4 * (random.random(n_rows) < 0.2)
    y = np.sin(4 * x[:, 0]) + random.normal(size=n_rows) / 3
    model = KernelRegression(**options).fit(x, y)
    far = np.full((5, n_inputs), 0.5)
    far[:, 0] = [2.5, -3, 9, 1e12, -1e300]
    assert (abs(model.predict(far)) <= abs(y).max()).all()
    for method in (model.predict_std, model.standard_error, model.predict_interval):
        assert np.isfinite(method(far)).all()
    assert model.predict_outside(far).all()
    assert not model.predict_outside(x[:100] + 1e-3).any()
    assert (model.diagnose(far)[:, 2] > 1).all()


def test_a_gap_is_answered_by_the_mean_at_the_nearest_x():
    x, y = np.array([[0.0], [0.0], [1.0], [5.0]]), np.array([1.0, 2.0, 7.0, 4.0])
    queries = np.array([[-2.0], [2.9], [3.1], [1e30]])
    model = KernelRegression(bandwidth=0.1).fit(x, y)
    np.testing.assert_allclose(model.predict(queries), [1.5, 7, 4, 4])
    assert (model.diagnose(queries)[:, 1] == -1).all()
    model.set_params(kernel="uniform", guard=False).fit(x, y)
    assert np.isnan(model.predict(queries)).all()


def skewed(n_rows, n_inputs, slope, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(n_rows, n_inputs))
    size = 0.2 * np.exp(x[:, 0] / 2)
    return x, slope(x.sum(axis=1)) + size * (random.exponential(size=n_rows) - 1), size


@pytest.mark.parametrize(
    ("n_rows", "n_inputs", "link"),
    [
        (10_000, 1, np.sinh),
        (200_000, 1, np.sinh),
        (200_000, 1, np.negative),
        (50_000, 2, np.sin),
        (20_000, 3, np.negative),
    ],
)
@pytest.mark.slow
def test_intervals_cover_under_skewed_noise_of_varying_size(n_rows, n_inputs, link):
    model = KernelRegression().fit(*skewed(n_rows, n_inputs, link, 0)[:2])
    x, y, size = skewed(15_000, n_inputs, link, 1)
    lower, upper = model.predict_interval(x)
    for third in np.array_split(np.argsort(x[:, 0]), 3):
        assert 0.88 <= ((lower <= y) & (y <= upper))[third].mean() <= 0.92
    assert 0.035 < (y < lower).mean() < 0.065
    assert np.median(abs(model.predict_std(x[:2000]) / size[:2000] - 1)) < 0.12


@pytest.mark.parametrize("n_inputs", [1, 2, 3])
def test_quantiles_never_cross_even_between_calls(n_inputs):
    x, y, _ = skewed(3000, n_inputs, np.sin, 0)
    model = KernelRegression().fit(x, y)
    levels = [1e-4, 0.0099, 0.01, 0.049, 0.05, 0.199, 0.2, 0.5, 0.8, 0.801, 0.95, 0.951, 0.999]
    together = model.predict_quantiles(2 * x[:100], levels)
    apart = np.column_stack([model.predict_quantiles(2 * x[:100], level) for level in levels])
    np.testing.assert_allclose(apart, together, atol=1e-12)
    assert (np.diff(together, axis=1) >= 0).all()


@pytest.mark.parametrize("n_rows", [400, 5000])
def test_the_standard_error_is_the_spread_of_refits(n_rows):
    x, queries = np.linspace(0, 1, n_rows)[:, None], np.array([[0.0], [0.3], [0.9]])
    fits, errors = [], []
    for seed in range(150):
        y = x[:, 0] + (0.1 + x[:, 0]) * np.random.default_rng(seed).normal(size=n_rows)
        model = KernelRegression(bandwidth=0.1).fit(x, y)
        fits.append(model.predict(queries))
        errors += [model.standard_error(queries)] if seed < 10 else []
    np.testing.assert_allclose(np.mean(errors, axis=0), np.std(fits, axis=0), rtol=0.2)


def test_derivatives_pass_through_a_metric():
    x = np.random.default_rng(0).normal(size=(500, 2))
    y = 3 * x[:, 0] ** 2 + x[:, 0] * x[:, 1] - x[:, 1]
    model = KernelRegression(degree=2, bandwidth=2.0, metric=[[2, 1], [1, 3]]).fit(x, y)
    np.testing.assert_allclose(model.predict_derivative([[0.5, 0.2]]), [[3.2, -0.5]], atol=1e-9)
    np.testing.assert_allclose(model.predict_derivative([[0.5, 0.2]], 2), [[6, 0]], atol=1e-9)


def test_smoothed_derivatives_see_through_offsets_and_noise():
    random, grid = np.random.default_rng(0), np.linspace(0, 1, 80)
    y = random.uniform(2, 6, 600)
    curves = np.sin(np.outer(y, grid)) + random.normal(size=(600, 1)) * 10
    curves += random.normal(size=curves.shape) / 10
    scores = [
        FunctionalKernelRegression(**options)
        .fit(curves[:400], y[:400])
        .score(curves[400:], y[400:])
        for options in ({}, {"metric": "derivative"}, {"metric": "derivative", "n_basis": 6})
    ]
    assert scores[2] > max(0.97, *scores[:2])


def test_temperatures_from_real_spectra(shared):
    import h5py

    with h5py.File(shared / "data" / "miles_spectra.h5") as file:
        flux, grid, teff = (file[name][:] for name in ("flux", "wavelength", "teff"))
    test = np.arange(len(teff)) % 5 == 0
    train, test, y = ~test & (teff < 99999), test & (teff < 99999), np.log10(teff)
    model = FunctionalKernelRegression(metric="pca", grid=grid, degree=1).fit(flux[train], y[train])
    assert error_of(model, flux[test], y[test]) < 0.035
