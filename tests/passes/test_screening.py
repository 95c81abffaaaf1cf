from dataclasses import FrozenInstanceError

import dask
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from daskdr import DaskdrWarning, InputError, open_catalog
from daskdr.engine.progress import listening
from daskdr.passes.opening import open_rows
from daskdr.passes.sample import sample_rows
from tests.engine.helpers import Recorder


@pytest.fixture(params=[2**25, 8000], autouse=True, ids=["one block", "many"])
def block_size(request):
    with dask.config.set({"daskdr.block-size": request.param}):
        yield request.param


@pytest.fixture
def table():
    values = np.random.default_rng(0).normal(20, 1, size=(2000, 3))
    return pd.DataFrame(values, columns=["a", "b", "y"])


def test_every_row_is_counted_once(table):
    weight = np.full(len(table), 2.0)
    table.loc[:9, "a"], table.loc[5:24, "b"], table.loc[30:32, "y"] = np.nan, -99, np.inf
    weight[100:150] = 0
    rows = open_rows(table[["a", "b"]], table.y, weight, test_fraction=0.25)
    with pytest.warns(DaskdrWarning, match="Left out 28 of 2,000 rows.*-99 in b"):
        selection = rows.screen()
    counts = selection.counts
    assert (counts.n_rows, counts.n_dropped, counts.n_train + counts.n_test) == (2000, 28, 1922)
    assert counts.weight == 2 * counts.n_train
    assert selection.missing_counts == {"a": 10, "b": 20, "y": 3}
    assert selection.found_codes == {"b": {-99: 20}}
    assert len(sample_rows(rows.held_out(), 10**6)) == counts.n_test


def test_the_first_pass_screens_and_no_property_reads(table):
    rows = open_rows(table[["a", "b"]], table.y)
    with listening(recorder := Recorder()):
        with pytest.raises(RuntimeError, match="not screened"):
            _ = rows.inputs
        sample_rows(rows, 10)
        assert rows.columns([1]).screen() is rows.selection
        assert rows.inputs.n_samples == 2000
    assert recorder.labels[-1:] == ["Drawing the sample"]
    assert "Checking the rows" not in recorder.labels
    with pytest.raises(FrozenInstanceError):
        rows.selection.marks = None


def test_a_value_that_only_one_block_takes_for_a_code_is_kept(table):
    table.loc[1000:, "a"] = np.linspace(-200, 20, 1000)
    table.loc[:4, "a"] = -99
    rows = open_rows(table[["a", "b"]], table.y)
    assert_array_equal(np.sort(sample_rows(rows, 10**6).x[:, 0]), np.sort(table.a))
    assert rows.selection.found_codes == {}


def test_no_rows_left_is_explained(table):
    catalog = open_catalog(table, where="a > 100")
    with pytest.raises(InputError, match="none satisfies"):
        open_rows(catalog["a"], catalog["y"]).screen()
    with pytest.raises(InputError, match="every weight is zero"):
        open_rows(table[["a"]], table.y, np.zeros(2000)).screen()
    with pytest.raises(InputError, match=r"all 2,000 lack a value .* in b"):
        open_rows(table[["a", "b"]].assign(b=np.nan), table.y).screen()
