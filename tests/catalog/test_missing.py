import dask
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import daskdr

RANDOM = np.random.default_rng(0)
MAGNITUDES = RANDOM.uniform(15, 26, 3000)


def masked_values(values, block_size=2**25, **options):
    with dask.config.set({"daskdr.block-size": block_size}):
        clean = np.asarray(daskdr.open_catalog({"v": values}, **options))
    return sorted(set(values[np.isnan(clean)].tolist()))


@pytest.mark.parametrize("block_size", [2**25, 4000])
@pytest.mark.parametrize(
    ("rest", "added", "codes"),
    [
        (MAGNITUDES, [0], [0]),
        (MAGNITUDES, [0, -1, -9999, 99], [-9999, -1, 0, 99]),
        (MAGNITUDES.astype("f4"), [-99.9], [float(np.float32(-99.9))]),
        (MAGNITUDES.astype("f4").astype(float), [np.float32(99.99)], [float(np.float32(99.99))]),
        (RANDOM.lognormal(3, 2, 3000) - 10, [-99, 0], [-99]),
        (RANDOM.integers(2700, 36000, 3000), [99999], [99999]),
        (RANDOM.integers(0, 200, 3000), [99], []),
        (RANDOM.integers(0, 2, 3000), [-9], []),
        (RANDOM.poisson(8, 3000), [0] * 900, []),
        (RANDOM.lognormal(0, 1, 3000), [0] * 900, []),
        (RANDOM.uniform(0, 5, 3000), [-1], []),
        (MAGNITUDES, [123.5] * 30, []),
        (MAGNITUDES, [1234.5], []),
        (MAGNITUDES, [-999.25] * 30, [-999.25]),
        (MAGNITUDES, [-999.25] * 30 + [-1.2e7, 3.3e9], [-999.25]),
        (MAGNITUDES, [-9999] * 3 + [-12345.6], [-9999]),
        (MAGNITUDES, [-777.7, -888.8, 99] * 9, [-888.8, -777.7, 99]),
        (MAGNITUDES, [-100, 1000, -32768] * 5, [-32768, -100, 1000]),
        (MAGNITUDES, [1e20], [1e20]),
        (MAGNITUDES.astype("f4"), [-999999999, 1e30] * 5, [-1e9, float(np.float32(1e30))]),
        (MAGNITUDES.astype("f4").astype(float), [np.float32(1e30)], [float(np.float32(1e30))]),
        (RANDOM.uniform(0, 80, 3000), [100] * 200, []),
        (RANDOM.uniform(0, 5, 3000), [-1] * 9000, [-1]),
        (RANDOM.gamma(2, 200, 3000), [0, -1] * 5, [-1]),
        (RANDOM.integers(0, 200, 3000), [-1] * 30, []),
        (RANDOM.integers(0, 11, 3000), [-1] * 30, []),
        (MAGNITUDES, [0] * 3000, []),
        (MAGNITUDES, [0] * 3000 + [-1] * 100, [-1]),
        (RANDOM.integers(1, 6, 3000), [-9999] * 9 + [-70000], [-9999]),
        (RANDOM.integers(1, 6, 3000), [-9, 255, 8888] * 9, [-9, 255, 8888]),
        (RANDOM.integers(0, 2, 3000), [-99] * 30, [-99]),
        (RANDOM.integers(1, 5, 3000), [9] * 30, []),
        (RANDOM.choice([30, 60], 3000), [900] * 30, []),
        (RANDOM.choice([30, 60], 3000), [1000] * 30, []),
        (RANDOM.choice([1, 10, 100, 1000, 10000], 3000), [], []),
        (RANDOM.choice([0, 1, 2, 3], 3000), [2**20 + 2] * 30, []),
        (RANDOM.integers(0, 64, 3000), [2**31] * 30, []),
        (RANDOM.choice([0, 1, 600, 700], 3000), [], []),
        (RANDOM.choice([-1, 1], 3000), [], []),
    ],
)
def test_only_separated_codes_are_missing(rest, added, codes, block_size):
    values = np.concatenate([rest, np.array(added, rest.dtype)])
    assert masked_values(values, block_size) == codes


@pytest.mark.parametrize(
    ("rest", "added", "doubtful"),
    [
        (RANDOM.uniform(20, 400, 500), [-1], (-1,)),
        (RANDOM.lognormal(size=500), [0] * 30, (0,)),
        (RANDOM.lognormal(size=500), [0], ()),
        (RANDOM.integers(1, 200, 500), [0] * 30, ()),
        (np.arange(500) % 52 + 1, [9], ()),
        ((np.arange(3000) % 151 / 10 - 5).round(1), [9.9], ()),
    ],
)
def test_values_that_stand_a_little_apart_are_kept_and_pointed_out(rest, added, doubtful):
    (column,) = daskdr.inspect({"v": np.concatenate([rest, added])}).columns
    assert (column.n_missing, column.doubtful) == (0, doubtful)


def test_stating_the_codes_ends_the_guessing():
    values = np.concatenate([MAGNITUDES, [0, -9999, 1234.5]])
    assert masked_values(values, missing=1234.5) == [1234.5]
    assert masked_values(values, missing={"V": [0, 1234.5]}) == [0, 1234.5]
    assert masked_values(values, missing=[]) == []


@pytest.mark.filterwarnings("ignore::daskdr.DaskdrWarning")
@pytest.mark.parametrize("zero_is_code", [True, False])
def test_a_fit_follows_the_whole_column_where_a_block_would_guess_otherwise(zero_is_code):
    """Alone, the first block takes its zero for data in one case, and for a code in the other."""
    random = np.random.default_rng(1)
    column = np.concatenate([np.full(400, 20.0) if zero_is_code else MAGNITUDES[:400], MAGNITUDES])
    column[-300:] = column[-300:] if zero_is_code else random.uniform(-3, 15, 300)
    column[3] = 0
    table = {"m": column, "w": random.normal(size=3400), "y": column + random.normal(size=3400)}
    table["y"][3] = 20
    with dask.config.set({"daskdr.block-size": 10_000}):
        catalog = daskdr.open_catalog(table, derive={"d": "m - w"}, where="m < 25")
        model = daskdr.SIR().fit(catalog[["d", "w"]], catalog["y"])
        assert len(catalog) == (column < 25).sum() - zero_is_code
    assert model.n_samples_ == (column < 25).sum() - zero_is_code


def test_masks_and_infinities_are_missing_and_identifiers_stay_exact():
    table = {
        "n": np.ma.array([1, -99, 3], mask=[0, 1, 0]),
        "f": np.array([np.inf, 2, 3]),
        "id": np.array([2**60 + 1, 2**60 + 2, 2**60 + 3]),
    }
    data = daskdr.open_catalog(table).to_xarray()
    assert data["n"].chunks
    assert_array_equal(data["n"], [1, np.nan, 3])
    assert_array_equal(data["f"], [np.nan, 2, 3])
    assert data["id"].values.tolist() == table["id"].tolist()
    assert table["f"][0] == np.inf


@pytest.mark.filterwarnings("ignore::daskdr.DaskdrWarning")
def test_new_rows_may_hold_codes_that_training_lacked_and_may_extrapolate():
    x = np.column_stack([MAGNITUDES, RANDOM.integers(1, 6, 3000)])
    model = daskdr.SIR().fit(x, x.sum(axis=1))
    codes = [[99, 3], [-32768, 3], [1e20, 3], [20, -99], [20, 9999]]
    data = [[100, 3], [1e6, 3], [-1000, 3], [20, 99]]
    assert np.isnan(model.transform(np.array(codes))).all()
    assert np.isfinite(model.transform(np.array(data))).all()
