"""One split of some real tasks. The benchmark runs all five splits of all six."""

import h5py
import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from benchmarks.tasks import REAL_TASKS
from daskdr import IndexClassifierCV, IndexRegressionCV

pytestmark = pytest.mark.usefixtures("shared")


@pytest.mark.parametrize("name", ["ssfr", "galaxy_z", "is_galaxy"])
@pytest.mark.slow
def test_is_about_as_accurate_as_boosting(name):
    x, y, x_test, y_test = REAL_TASKS[name]().split(0)
    if name == "is_galaxy":
        predicted = IndexClassifierCV().fit(x, y).predict_proba(x_test)[:, 1]
    else:
        predicted = IndexRegressionCV().fit(x, y).predict(x_test)
    with threadpool_limits(1):
        boosted = HistGradientBoostingRegressor(random_state=0).fit(x, y).predict(x_test)
    assert np.linalg.norm(predicted - y_test) < 1.1 * np.linalg.norm(boosted - y_test)


@pytest.mark.slow
def test_the_median_redshift_of_a_quasar_is_seldom_far_off():
    x, y, x_test, y_test = REAL_TASKS["qso_z"]().split(0)
    median = IndexRegressionCV().fit(x, y).predict_quantiles(x_test, [0.5])[:, 0]
    assert np.mean(np.abs(median - y_test) / (1 + y_test) > 0.15) < 0.16


def test_binned_pixels_are_validated_as_if_each_bin_were_one_row(shared):
    with h5py.File(shared / "data" / "NGC4047_allpix.pipe3d.hdf5") as file:
        table = file["indices"][:]
    rows = np.column_stack(
        [table[name] for name in ("Hdel_idx", "Hbet_idx", "Mgb_idx", "D4000_idx")]
    )
    rows = rows[np.isfinite(rows).all(axis=1)]
    distinct = np.unique(rows, axis=0, return_counts=True)
    assert len(distinct[0]) < len(rows) / 3
    copied = IndexRegressionCV().fit(rows[:, :3], rows[:, 3])
    weighted = IndexRegressionCV().fit(distinct[0][:, :3], distinct[0][:, 3], distinct[1])
    assert copied.best_error_ == pytest.approx(weighted.best_error_, rel=0.05)
