"""Gaps, categories, limits and errors, from a container to blocks and samples."""

from dataclasses import replace

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskdr
from daskdr import DaskdrWarning, InputError, open_catalog
from daskdr.core.gaps import NULL, gap_kinds, kind_of
from daskdr.passes.mapping import match_features
from daskdr.passes.opening import open_rows
from daskdr.passes.sample import sample_rows, stratified_sample

pytestmark = pytest.mark.filterwarnings("ignore::daskdr.DaskdrWarning")

N = 2000
Y = np.arange(N) + 0.5


@pytest.fixture(params=[2**25, 20_000], autouse=True, ids=["one block", "many"])
def block_size(request):
    with dask.config.set({"daskdr.block-size": request.param}):
        yield


@pytest.fixture
def table():
    return pd.DataFrame(np.random.default_rng(0).normal(20, 1, (N, 2)), columns=["u", "g"])


def in_order(rows):
    sample = sample_rows(rows, 10**6)
    return sample.take(np.argsort(sample.y))


def as_new_rows(data, inputs):
    catalog = match_features(data, inputs, range(len(inputs.features)))
    return catalog.blocks(catalog.bounds()).load(0).matrix()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_each_gap_arrives_with_its_kind(table, dtype):
    table.loc[:9, "u"], table.loc[10:29, "u"], table.loc[25:39, "g"] = 99, -99, np.inf
    table.loc[50, "g"] = np.array(2**63 - 1).view(float)  # The NaN that FITS writers use.
    table = table.astype(dtype)
    before = table.copy()
    rows = open_rows(table, Y, fit_gaps=True)
    with pytest.warns(DaskdrWarning, match=r"Left out 5 of 2,000 .* every predictor \(5\)\."):
        sample = in_order(rows)
    expected = np.zeros((N, 2), int)
    expected[:10, 0], expected[10:30, 0] = kind_of(99), kind_of(-99)
    expected[25:40, 1] = expected[50, 1] = NULL
    assert_array_equal(gap_kinds(sample.x), np.delete(expected, range(25, 30), axis=0))
    assert_array_equal(gap_kinds(in_order(rows.columns([1])).x), gap_kinds(sample.x[:, 1:]))
    assert rows.inputs.gap_counts == {"u": {kind_of(99): 10, kind_of(-99): 15}, "g": {NULL: 11}}
    pd.testing.assert_frame_equal(table, before)
    new = pd.DataFrame({"g": [20, 21, np.nan], "u": [99, -9999, 20]})
    kinds = [[kind_of(99), 0], [kind_of(-9999), 0], [0, NULL]]
    assert gap_kinds(as_new_rows(new, rows.inputs)).tolist() == kinds


def test_a_derived_gap_has_the_kind_of_its_first_missing_input(table):
    table.loc[:9, "u"], table.loc[5:14, "g"], table.loc[20, "u"] = 99, -99, 15.0
    catalog = open_catalog(table.assign(r=Y), derive={"c": "g - sqrt(u - 15.5)"})
    kinds = gap_kinds(in_order(open_rows(catalog[["c", "r"]], Y, fit_gaps=True)).x[:, 0])
    assert kinds[:22].tolist() == [kind_of(99)] * 5 + [kind_of(-99)] * 10 + [0] * 5 + [NULL, 0]


@pytest.mark.parametrize(
    "container",
    [
        lambda frame: frame,
        lambda frame: frame.astype({"kind": "category"}),
        lambda frame: pa.table(frame.astype({"kind": "category"})),
        lambda frame: pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=3),
    ],
)
def test_labels_become_level_numbers(table, container):
    table["kind"] = np.resize(np.array([" Sb", "E", "SB ", "Sb", None, " "], object), N)
    with pytest.warns(DaskdrWarning, match="differ only in case.*'SB', 'Sb'"):
        rows = open_rows(container(table), Y, fit_gaps=True, categories=())
    assert_array_equal(in_order(rows).x[:, 2], np.resize([2, 0, 1, 2, np.nan, np.nan], N))
    assert rows.inputs.levels == {"kind": ("E", "SB", "Sb")}
    new = table[:3].assign(kind=["Sb ", "Irr", None])
    assert_array_equal(as_new_rows(new, rows.inputs)[:, 2], [2, -1, np.nan])
    scored = open_rows(match_features(new, rows.inputs, [0, 2]), Y[:3])
    assert scored.screen().gap_counts == {"kind": {NULL: 1}}


def test_numbers_are_categories_if_named_or_declared(table):
    table["ccd"] = np.resize([10, 2, 0.1], N)
    for rows in (
        open_rows(table, Y, categories=["ccd"]),
        open_rows(table.to_numpy("f4"), Y, categories=[2]),
        open_rows(table.astype({"ccd": "category"}), Y, categories=()),
    ):
        assert list(rows.levels.values()) == [(0.1, 2, 10)]
        assert_array_equal(in_order(rows).x[:, 2], np.resize([2, 1, 0], N))
    assert open_rows(table, Y, categories=()).levels == {}


@pytest.mark.parametrize(
    ("labels", "categories", "message"),
    [
        ([f"star {k}" for k in range(N)], (), "over 1,000 levels"),
        (np.resize(["1.5", "2.25", "<0.3"], N), (), "mostly looks like numbers.*'<0.3'"),
        (np.resize(["a", "b"], N), None, "holds text"),
        (np.resize(["a", "b"], N), [7], "names 7, which is not a predictor"),
    ],
)
def test_bad_categories_are_refused_on_opening(table, labels, categories, message):
    with pytest.raises(daskdr.ColumnError, match=message):
        open_rows(table.assign(kind=labels), Y, categories=categories)


@pytest.mark.parametrize("container", [np.asarray, pd.Series, lambda a: da.from_array(a, 300)])
def test_limits_and_errors_follow_their_rows(table, container):
    limit, error = np.resize([0, -1, 0, 1], N), np.resize([0.1, np.nan, 0.0, 0.4], N)
    error[0] = np.nan
    upper, lower = container(limit < 0), container(1.0 * (limit > 0))
    rows = open_rows(table, Y, upper_limit=upper, lower_limit=lower, y_error=container(error))
    sample = in_order(rows)
    assert sample.limit.dtype == np.int8
    assert_array_equal(sample.limit, limit[1:])
    assert_array_equal(sample.y_error, np.nan_to_num(error[1:]))
    assert (rows.counts.n_upper_limits, rows.counts.n_dropped) == (N / 4, 1)
    assert_array_equal(in_order(rows.within(0, 4)).limit, limit[1:4])


def test_a_blank_flag_marks_a_measurement(table):
    catalog = open_catalog(table.assign(l_y=np.resize(["<", ""], N)), derive={"lim": "l_y == '<'"})
    rows = open_rows(catalog[["u", "g"]], Y, upper_limit=catalog["lim"])
    assert_array_equal(in_order(rows).limit, np.resize([-1, 0], N))


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"upper_limit": Y[:10] > 3}, "upper_limit has 10 rows"),
        ({"upper_limit": Y > 9, "lower_limit": Y < 9}, "All 2,000 rows are marked as limits"),
        ({"upper_limit": Y < 9, "lower_limit": Y < 3}, "both true in 3 row"),
        ({"lower_limit": Y}, "lower_limit` must be true or false"),
        ({"y_error": np.sin(Y)}, "errors cannot be negative"),
        ({"y_error": Y, "categorical": True}, "single, numeric target"),
    ],
)
def test_bad_limits_and_errors_are_refused(table, roles, message):
    with pytest.raises(InputError, match=message):
        open_rows(table, Y, **roles).screen()


def test_a_stratified_sample_sees_what_is_rare_and_weights_undo_it():
    random, n = np.random.default_rng(0), 40_000
    table = pd.DataFrame({"a": random.normal(size=n), "flag": np.arange(n) % 4000 == 1})
    table["kind"] = np.where(np.arange(n) < 8, "rare", "usual")
    table.loc[100:111, "a"] = np.nan
    y = (table.a > 0) + 0 + 2 * (np.arange(n) >= n - 30)
    options = {"categorical": True, "fit_gaps": True, "categories": ()}
    sample = stratified_sample(open_rows(table, y, **options), 1000)
    rare = [sample.y >= 2, np.isnan(sample.x[:, 0]), sample.x[:, 1] == 1, sample.x[:, 2] == 0]
    assert [each.sum() for each in rare] == [30, 12, 10, 8]
    assert_allclose([sample.weight[each].sum() * 40 for each in rare], [30, 12, 10, 8])
    assert len(sample) < 1100
    assert 5 < rare[0][: len(sample) // 2].sum() < 25
    with dask.config.set({"daskdr.block-size": 300_000}):
        again = stratified_sample(open_rows(table[::-1], y[::-1], **options), 1000)
    assert_array_equal(again.x, sample.x)
    assert_array_equal(again.weight, sample.weight)


def test_levels_and_gap_counts_are_saved(table, tmp_path):
    table.loc[:9, "u"] = -99
    table["kind"], table["ccd"] = np.resize(["a", "b"], N), np.resize([1, 2, 0.5], N)
    rows = open_rows(table, Y, fit_gaps=True, categories=["ccd"])
    rows.screen()
    summary = replace(daskdr.summarize(table[["g"]], Y), inputs=rows.inputs)
    daskdr.save(summary, tmp_path / "summary.zarr")
    assert daskdr.load(tmp_path / "summary.zarr").inputs == rows.inputs


def test_a_filtered_text_file_splits_as_its_frame_does(table, tmp_path):
    table = table.round(4).assign(kind=np.resize(["a", "b", ""], N), y=np.resize([0, 1], N))
    table.loc[:9, "u"] = -99
    table = pd.concat([table, table[:500]])
    table.to_csv(tmp_path / "table.csv", index=False)
    found = []
    for source in (table, tmp_path / "table.csv"):
        catalog = open_catalog(source, where="u < 21")
        options = {"fit_gaps": True, "categories": (), "test_fraction": 0.2}
        rows = open_rows(catalog[["u", "g", "kind"]], catalog["y"], **options)
        found.append(sample_rows(rows.held_out(), 10**6).x)
        train = sample_rows(rows, 10**6).x
        assert not set(map(tuple, train[:, :2])) & set(map(tuple, found[-1][:, :2]))
        assert rows.counts.n_rows == table.u.between(0, 21, "neither").sum()
    assert_array_equal(*found)


def test_long_whole_numbers_are_separate_levels():
    labels = np.ma.array(2**62 + np.arange(60) % 3, mask=np.arange(60) == 7)
    rows = open_rows({"tile": labels}, np.arange(60.0), fit_gaps=True, categories=["tile"])
    assert rows.levels == {"tile": (2**62, 2**62 + 1, 2**62 + 2)}
    with pytest.warns(DaskdrWarning, match="Left out 1 of 60"):
        sample = sample_rows(rows, 100)
    np.testing.assert_array_equal(sample.x[:, 0], sample.y % 3)


@pytest.mark.parametrize("role", ["upper_limit", "lower_limit", "y_error"])
def test_a_single_value_for_all_rows_is_refused(role):
    with pytest.raises(InputError, match=f"{role} must have one value per row, not the single"):
        open_rows(Y[:, None], Y, **{role: 1})
