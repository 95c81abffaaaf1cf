"""Cells keep the moments of their rows, and the tree finds the right windows."""

import numpy as np
import pytest

from daskdr.core.smoothing.binning import CellSizes, bin_rows, merge_bins
from daskdr.core.smoothing.cells import Cells
from daskdr.core.smoothing.kernels import Window
from daskdr.core.smoothing.points import Points
from daskdr.core.smoothing.smoother import Smoother


def rows(seed, n_inputs):
    random = np.random.default_rng(seed)
    x = random.standard_t(2, (5000, n_inputs)).round(random.integers(1, 6))
    x[: random.integers(0, 4500)] = 0
    return x, x[:, 0] + random.normal(size=len(x)), random.uniform(0.1, 2, len(x))


@pytest.mark.parametrize("n_inputs", [1, 2])
@pytest.mark.parametrize("seed", range(8))
def test_cells_depend_on_the_set_of_rows_and_keep_its_moments(seed, n_inputs):
    x, y, weight = rows(seed, n_inputs)
    cell_sizes = CellSizes(np.zeros(n_inputs), np.full(n_inputs, n_inputs - 1.0), 100)
    whole = merge_bins([bin_rows(x, y, weight, cell_sizes)], cell_sizes)
    blocks = np.split(np.argsort(y), [1, 700, 701, 4000])
    parts = [bin_rows(x[block], y[block], weight[block], cell_sizes) for block in blocks]
    merged = merge_bins([merge_bins(parts[3:], cell_sizes), *parts[:3]], cell_sizes)
    assert merged.shift == whole.shift
    assert len(whole.keys) <= 100
    first, second = (bins.table[np.argsort(bins.keys)] for bins in (whole, merged))
    np.testing.assert_allclose(second, first, rtol=1e-9, atol=1e-9)

    points = Cells(whole.table, np.zeros(len(whole.keys), int), n_inputs).points()
    of_rows, of_points = (
        np.vstack([np.ones(len(x)), x.T, y]),
        np.vstack([np.ones(len(points)), points.x, points.y]),
    )
    moments = (of_points * points.weight) @ of_points.T
    moments[-1, -1] += points.scatter.sum()
    np.testing.assert_allclose(moments, (of_rows * weight) @ of_rows.T, rtol=1e-8)


@pytest.mark.parametrize("neighbors", [0.0, 30.0])
@pytest.mark.parametrize("n_inputs", [1, 2, 4])
def test_leaving_a_row_out_is_fitting_without_it(n_inputs, neighbors):
    x, y, weight = (values[-300:] for values in rows(0, n_inputs))
    window = Window(np.full(n_inputs, 0.4), "tricube", 1, neighbors)
    left_out = Smoother(Points.of_rows(x, y, weight), window).leave_one_out(np.arange(40)).value[0]
    for row, value in enumerate(left_out):
        others = Points.of_rows(*(np.delete(values, row, 0) for values in (x, y, weight)))
        assert Smoother(others, window).fit(x[[row]]).value[0, 0] == pytest.approx(value, abs=1e-7)


@pytest.mark.parametrize("n_inputs", [1, 2, 4])
@pytest.mark.parametrize("seed", range(3))
def test_the_tree_finds_the_windows_that_all_distances_give(seed, n_inputs):
    x, y, _ = rows(seed, n_inputs)
    queries = np.random.default_rng(seed).standard_cauchy((200, n_inputs))
    squares = ((queries[:, None] - x) ** 2).sum(axis=2)
    smoother = Smoother(Points.of_rows(x, y), Window(np.ones(n_inputs), neighbors=60.0))
    radius = smoother.fit(queries).radius
    depth = radius**2 - squares.min(axis=1)
    spread = depth > 1e-9 * radius**2
    counted = np.maximum(radius[:, None] ** 2 - squares, 0).sum(axis=1)[spread] / depth[spread]
    assert spread.sum() > 20
    np.testing.assert_allclose(counted, 60 * 2 / (n_inputs + 2), rtol=1e-5)
    np.testing.assert_allclose(smoother.distance(queries), np.sqrt(squares.min(axis=1)), rtol=1e-6)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_products_find_the_windows_that_the_tree_does(offset):
    """A few queries always use the tree. A far clump of rows makes products lose their digits."""
    random = np.random.default_rng(0)
    x = random.normal(size=(1500, 20))
    x[:300], x[300:700] = x[0], x[300:700] + offset
    smoother = Smoother(
        Points.of_rows(x, x[:, 1] % 1), Window(np.ones(20), degree=0, neighbors=40.0)
    )
    which = np.arange(0, len(x), 25)
    assert len(next(smoother.batches(x))[1].norms)
    together = smoother.leave_one_out(which)
    apart = [smoother.leave_one_out(which[[k]]) for k in range(len(which))]
    np.testing.assert_allclose(together.value[0], [fit.value[0, 0] for fit in apart], rtol=1e-10)
    np.testing.assert_allclose(together.radius, [fit.radius[0] for fit in apart], rtol=1e-10)
