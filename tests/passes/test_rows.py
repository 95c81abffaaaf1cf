import dask
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from daskdr import DaskdrWarning, open_catalog
from daskdr.core.sample import merge_copies
from daskdr.passes.opening import open_rows
from daskdr.passes.sample import sample_rows


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    return random.normal(size=(4000, 3)), random.normal(size=4000)


def held_out(X, y, block_size=2**25, **options):
    with dask.config.set({"daskdr.block-size": block_size}):
        rows = open_rows(X, y, test_fraction=0.2, **options)
        return sample_rows(rows.held_out(), 10**6), sample_rows(rows, 10**6)


def test_the_split_ignores_row_order_and_blocks_but_follows_the_seed(table):
    X, y = table
    order = np.random.default_rng(1).permutation(len(y))
    test, train = held_out(X, y)
    assert_array_equal(held_out(X[order], y[order], 9000)[0].y, test.y)
    assert len(test) == pytest.approx(800, abs=80)
    assert sorted([*test.y, *train.y]) == sorted(y)
    assert len(np.intersect1d(held_out(X, y, random_state=1)[0].y, test.y)) < 250


def test_copies_stay_on_one_side(table):
    X, y = (np.concatenate([part] * 3) for part in table)
    test, train = held_out(X, y, 9000)
    assert len(test) > 2000
    assert not np.isin(test.y, train.y).any()


@pytest.mark.parametrize("label", [lambda g: g, lambda g: g / 4, lambda g: g.astype(str)])
def test_groups_stay_on_one_side(table, label):
    X, _ = table
    groups = np.arange(len(X)) % 200 + 1
    test, train = held_out(X, groups + 0.5, 9000, groups=label(groups))
    assert 400 < len(test) < 1200
    assert not np.isin(test.y, train.y).any()


def test_rows_of_few_values_are_split_by_number(table):
    X, y = ((part > 0).astype(float) for part in table)
    test, _ = held_out(X, y, 9000)
    assert len(test) == pytest.approx(800, abs=80)
    assert len(np.unique(np.column_stack([test.x, test.y]), axis=0)) == 16


def test_rows_that_differ_only_beyond_float32_are_split_by_number(table):
    test, _ = held_out(*(part + 1e9 for part in table), 9000)
    assert len(test) == pytest.approx(800, abs=80)


def numbered(frame, features, target="y", block_size=2**25):
    """The numbers of the test rows."""
    catalog = open_catalog(frame, derive={"number": "row_number + 0.5"})
    with dask.config.set({"daskdr.block-size": block_size}):
        rows = open_rows(catalog[[*features, "number"]], catalog[target], test_fraction=0.2)
        return np.sort(sample_rows(rows.held_out(), 10**6).x[:, -1]).astype(int)


@pytest.mark.parametrize("n_copied", [0, 20, 1500])
@pytest.mark.parametrize("target", ["y", "rounded", "label"])
def test_the_split_ignores_the_features_and_their_units(table, target, n_copied):
    frame = pd.DataFrame(table[0], columns=list("abc")).assign(y=table[1])
    frame = frame.assign(rounded=frame.y.round(1), label=np.where(frame.y > 0, "red", "blue"))
    frame = pd.concat([frame, frame[:n_copied]]).assign(objid=np.arange(4000 + n_copied))
    test = numbered(frame, "abc", target)
    assert len(test) / len(frame) == pytest.approx(0.2, abs=0.025)
    assert_array_equal(numbered(frame, "ca", target, 9000), test)
    assert_array_equal(numbered(frame.assign(a=np.exp(frame.a), c=7 * frame.c), "b", target), test)
    assert_array_equal(test[test >= 4000] - 4000, test[test < n_copied])


def test_small_sets_of_ties_stay_together_but_piles_and_rounded_values_do_not(table):
    X, y = table
    y[:1200] = np.repeat(y[:60], 20).clip(-1.9, 1.9) + np.repeat(np.arange(60) / 1e3, 20)
    y = np.minimum(y, 2.3)
    y[1200:1500] = 0
    test, train = held_out(X, y, 9000)
    assert np.intersect1d(test.y, train.y).tolist() == [0, 2.3]
    test, train = held_out(X, np.log(10 + y.round(2)))
    assert np.isin(test.y, train.y).mean() > 0.9


@pytest.mark.parametrize("block_size", [2**25, 200_000])
def test_equal_rows_that_chance_explains_are_no_copies(block_size):
    random = np.random.default_rng(0)
    X = random.integers(0, [60, 30, 2], size=(20_000, 3))
    y = random.random(len(X)) < X[:, 0] / 60
    with dask.config.set({"daskdr.block-size": block_size}):
        assert len(merge_copies(sample_rows(open_rows(X, y), 5000))) == 5000
        test = sample_rows(open_rows(X, y, test_fraction=0.2).held_out(), 10**6)
    assert len(np.unique(test.x, axis=0)) > 2000


def test_ties_in_a_lone_rounded_column_are_no_copies(table):
    frame = pd.DataFrame({"age": table[1].round(1), "y": table[0][:, 0] > 0})
    test = numbered(frame, ["age"])
    assert frame.age[test].nunique() > 0.7 * frame.age.nunique()


def test_copies_of_rounded_rows_share_a_key(table):
    X, y = (np.concatenate([part.round(2)] * 2) for part in table)
    assert_array_equal(merge_copies(sample_rows(open_rows(X, y), 10**6)).weight, 2)


@pytest.mark.parametrize("seed", range(3))
def test_one_common_row_takes_its_share_of_the_sample(table, seed):
    X, y = table
    X[:1200], y[:1200] = 0.5, 0.5
    sample = sample_rows(open_rows(X, y, random_state=seed), 1000)
    assert np.mean(sample.y == 0.5) == pytest.approx(0.3, abs=0.05)


def test_rows_with_a_blanked_column_regain_those_that_lacked_it(table):
    X, y = table
    X[::2, 1] = np.nan
    rows = open_rows(X, y, test_fraction=0.2)
    with pytest.warns(DaskdrWarning):
        test = sample_rows(rows.held_out(), 10**6)
    narrow = rows.blanked({"x1": 0.0})
    assert narrow.screen().counts.n_dropped == 0
    assert set(sample_rows(narrow.held_out(), 10**6).y) & set(y[1::2]) == set(test.y)


def test_dropped_rows_are_on_neither_side(table):
    X, y = table
    X[:1500:3, 1] = np.nan
    with pytest.warns(DaskdrWarning):
        test, train = held_out(X, y, 9000)
    assert sorted([*test.y, *train.y]) == sorted(y[np.isfinite(X[:, 1])])


@pytest.mark.parametrize("share_missing", [0, 0.9])
@pytest.mark.filterwarnings("ignore::daskdr.DaskdrWarning")
def test_the_sample_is_the_head_of_any_larger_one(table, share_missing):
    X, y = table
    X[: int(share_missing * len(X)), 0] = np.nan
    with dask.config.set({"daskdr.block-size": 9000}):
        small = sample_rows(open_rows(X[::-1], y[::-1]), 300)
    assert_array_equal(small.x, sample_rows(open_rows(X, y), 10**6).x[:300])
