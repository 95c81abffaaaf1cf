import dask
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import daskdr
from daskdr.core.quantiles import in_order, slice_edges, slice_numbers
from daskdr.passes import slicing
from daskdr.passes.opening import open_rows

LAWS = {
    "normal": lambda random, n: random.normal(size=n),
    "offset": lambda random, n: 1e9 + random.normal(size=n),
    "cauchy": lambda random, n: random.standard_cauchy(n),
    "ties": lambda random, n: random.normal(size=n).round(1) * random.choice([-1, 1], n),
    "sorted": lambda random, n: np.sort(random.exponential(size=n)),
}


@pytest.fixture(autouse=True, params=[20_000, 40_000], ids=["read again", "held"])
def many_blocks_and_few_cells(request, monkeypatch):
    monkeypatch.setattr(slicing, "EXACT_RANKS", 32)
    monkeypatch.setattr(slicing, "_LATER_CELLS", 128)
    with dask.config.set({"daskdr.block-size": request.param}):
        yield


def found(y, n_slices, weight=None):
    target = daskdr.open_catalog({"y": y}, missing=[])
    rows = open_rows(np.ones((len(y), 1)), target, weight)
    return slice_edges(slicing.tally_targets(rows, [n_slices])[0], n_slices)


def by_sorting(y, n_slices):
    ranks = -(-np.arange(1, n_slices + 1) * len(y) // n_slices)
    return np.unique(np.sort(y)[ranks - 1])


@pytest.mark.parametrize("law", LAWS)
def test_edges_are_exact_order_statistics(law):
    y = LAWS[law](np.random.default_rng(0), 6007)
    assert_array_equal(found(y, 10), by_sorting(y, 10))


@pytest.mark.parametrize("scale", [1, 0.1, 1e-9, 3e7])
def test_weights_act_as_repeated_rows_at_any_scale(scale):
    random = np.random.default_rng(1)
    y, times = random.normal(size=3000), np.tile([1, 2, 3, 0, 4], 600)
    assert_array_equal(found(y, 10, times * scale), by_sorting(np.repeat(y, times), 10))


def test_only_a_small_target_is_sorted_once(monkeypatch):
    y, lengths = np.random.default_rng(0).normal(size=6007), []
    monkeypatch.setattr(
        slicing, "in_order", lambda *pair: lengths.append(len(pair[0])) or in_order(*pair)
    )
    found(y, 10)
    assert (sum(lengths) == len(y)) == (y.nbytes <= 2 * dask.config.get("daskdr.block-size"))


def test_few_values_get_a_slice_each():
    assert_array_equal(found(np.repeat([3.0, 1.0, 2.0], [2000, 1, 5]), 10), [1, 2, 3])


def test_a_mass_at_the_maximum_is_cut_from_the_rest():
    y = np.concatenate([np.linspace(0, 1, 200), np.full(5000, 1.0001)])
    assert_array_equal(found(y, 10), [1, 1.0001])


@pytest.mark.parametrize("n_edges", [5, 300])
def test_a_value_on_an_edge_belongs_to_the_slice_below(n_edges):
    cuts = np.arange(n_edges, dtype=float)
    assert_array_equal(slice_numbers(np.array([-4, 0, 0.5, 3]), cuts), [0, 0, 1, 3])
