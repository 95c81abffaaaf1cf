"""What every reducer promises."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskdr
from daskdr.estimators.reduction.methods import METHODS
from tests.estimators.reduction.helpers import agreement, counting, one_index, small_blocks
from tests.sklearn_checks import scikit_learn_checks

X, Y = one_index(1500, 5)
TRUTH = [1, 0, -1, 0, 0]
DEFAULTS = [kind() for kind in dict.fromkeys(type(make()) for make in METHODS.values())]
TWO_READS = {"phd-residuals", "nearest-neighbor"}
# These use the divisor n − 1, and the number of rows is not the same when rows are repeated.
COUNT_ROWS = {"rsir", "sr-sir"}

# SIR-II sees only how the variance changes between slices, which is little in this model.
LEAST_AGREEMENT = dict.fromkeys(METHODS, 0.95) | {"sir-ii": 0.85}

every_method = pytest.mark.parametrize("name", METHODS)


def assert_same_fit(found, expected, tolerance=1e-9):
    for name in ("components_", "eigenvalues_", "mean_"):
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=0, atol=tolerance)


SHRUNKEN = [
    each
    for each in DEFAULTS
    if isinstance(each, daskdr.RegularizedSIR | daskdr.SparseRidgeSIR | daskdr.SIRQZ)
]
test_scikit_learn_checks = scikit_learn_checks(
    *SHRUNKEN,
    unlike_repeated_rows=[*(e for e in DEFAULTS if e not in SHRUNKEN), daskdr.LassoSelector()],
)


@every_method
def test_finds_the_index_with_unit_variance(name):
    model = METHODS[name]().fit(X, Y)
    assert agreement(X, model.components_, TRUTH) > LEAST_AGREEMENT[name]
    index = model.transform(X)
    assert_allclose([index.mean(), index.std()], [0, 1], atol=1e-9)
    assert model.to_xarray().components.shape == (1, 5)


@every_method
def test_chunks_and_row_order_change_nothing_and_reads_are_as_stated(name):
    order = np.argsort(Y)
    lazy, seen = counting(X[order], 400)
    with small_blocks(30_000):
        model = METHODS[name]().fit(lazy, da.from_array(Y[order], 400))
        model.transform(lazy), model.to_xarray()
    assert list(seen.values()) == [1 + (name in TWO_READS)] * 4
    assert_same_fit(model, METHODS[name]().fit(X, Y))


@every_method
def test_rows_with_missing_values_are_left_out(name):
    holed, y = X.copy(), Y.copy()
    holed[::50, 1], holed[7::90, 3], y[3] = np.nan, -9999, np.inf
    y[-600:] = np.nan  # Whole blocks are left empty.
    clean = np.isfinite(y + holed[:, 1]) & (holed[:, 3] > -9999)
    with small_blocks(40_000), pytest.warns(daskdr.DaskdrWarning, match="Left out"):
        model = METHODS[name]().fit(holed, y)
    assert_same_fit(model, METHODS[name]().fit(X[clean], Y[clean]))
    assert (model.n_samples_, sum(model.missing_counts_.values())) == (clean.sum(), 648)


@every_method
def test_weights_are_relative_and_act_as_repeated_rows(name):
    times = np.random.default_rng(1).integers(0, 4, len(X))
    model = METHODS[name]().fit(X, Y, times)
    assert_same_fit(METHODS[name]().fit(X, Y, times * 1e-7), model)
    repeated = METHODS[name]().fit(X.repeat(times, axis=0), Y.repeat(times))
    tolerance = 1e-3 if name in COUNT_ROWS else 1e-9
    assert_allclose(model.components_, repeated.components_, rtol=0, atol=tolerance)


@every_method
def test_a_summary_serves_it_and_both_can_be_saved(name, tmp_path):
    model = METHODS[name]().fit(X, Y)
    daskdr.save(daskdr.summarize(X, Y, n_slices=2, serve=model), tmp_path / "summary.zarr")
    daskdr.save(model, tmp_path / "model.zarr")
    assert_same_fit(METHODS[name]().fit(daskdr.load(tmp_path / "summary.zarr")), model)
    assert_array_equal(daskdr.load(tmp_path / "model.zarr").transform(X), model.transform(X))


@every_method
@pytest.mark.filterwarnings("ignore::daskdr.errors.DaskdrWarning")
def test_works_in_the_pipeline_with_selection(name):
    smoother = daskdr.KernelRegression(bandwidth=0.2)
    model = daskdr.IndexRegression(
        reducer=METHODS[name](), selector=daskdr.CSS(), smoother=smoother
    )
    assert model.fit(X, Y).support_[[0, 2]].all()
    assert model.score(X, Y) > 0.9


@every_method
def test_a_constant_column_is_named_and_gets_no_weight(name):
    frame = pd.DataFrame(X, columns=list("abcde"))
    frame.insert(0, "flat", 3.25)
    with pytest.warns(daskdr.DaskdrWarning, match="flat"):
        model = METHODS[name]().fit(frame, Y)
    assert (model.redundant_, model.components_[0, 0]) == (["flat"], 0)
    assert agreement(X, model.components_[:, 1:], METHODS[name]().fit(X, Y).components_) > 0.99


@every_method
def test_units_and_offsets_change_nothing_unless_the_method_says_so(name):
    model = METHODS[name]()
    scales = 1 if name in ("pfc-isotropic", "functional") else np.array([1e-8, 1, 1e3, 1e9, 0.1])
    moved = METHODS[name]().fit_transform((X + np.array([0, 1e9, 0, 6e4, 0])) * scales, Y)
    # Random groups come from the rows' values, so they differ.
    tolerance = 0.1 if model._needs(5).n_groups else 1e-5
    assert_allclose(moved, model.fit_transform(X, Y), atol=tolerance)


@every_method
def test_classes_work_or_are_refused_clearly(name):
    labels = np.array(["low", "middle", "high"])[np.digitize(Y, [0.7, 1.4])]
    model = METHODS[name]()
    if model._categorical is False:
        with pytest.raises(daskdr.InputError, match="text"):
            model.fit(X, labels)
    else:
        assert model.fit(X, labels).n_slices_ in (3, [3] * 3, [3] * 4)
        assert agreement(X, model.components_, TRUTH) > LEAST_AGREEMENT[name]


@every_method
def test_impossible_requests_are_refused(name):
    lazy, seen = counting(X, 400)
    for count in (6, 0, 1.5, "all"):
        with pytest.raises(daskdr.InputError, match="n_components"):
            METHODS[name](n_components=count).fit(lazy, Y)
    assert not seen
    with pytest.raises(daskdr.InputError, match="constant"):
        METHODS[name]().fit(X, np.ones(len(X)))
    with pytest.raises(daskdr.InputError, match="constant"):
        METHODS[name]().fit(np.ones_like(X), Y)
    with pytest.raises(daskdr.InputError, match="'x1' is too large"), np.errstate(all="ignore"):
        METHODS[name]().fit(X * [1, 1e200, 1, 1, 1], Y)
