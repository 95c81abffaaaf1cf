"""One catalog for every cluster test, and the comparison of two fits of it."""

import json

import numpy as np
import zarr

N_ROWS = 48_000
FEATURES = [f"x{j}" for j in range(20)]
SMALL_BLOCKS = {"DASK_DASKDR__BLOCK_SIZE": "200kB"}
FIT = ["--target", "ssfr", "--method", "sir", "--select", "css"]


def write_survey(store, n_chunks=12):
    """Three active columns among twenty, with NaN and a survey code."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(N_ROWS, len(FEATURES))) + rng.normal(size=(N_ROWS, 1))
    index = (x[:, 0] + x[:, 3] - 2 * x[:, 7]) / 2
    columns = dict(zip(FEATURES, x.T.astype("f4"), strict=True))
    columns["ssfr"] = index + np.sin(2 * index) + 0.3 * rng.normal(size=N_ROWS)
    columns["x2"][::50] = np.nan
    columns["x3"][1::100] = -9999
    group = zarr.open_group(store, mode="w")
    for name, values in columns.items():
        group.create_array(name, data=values, chunks=(N_ROWS // n_chunks,))
    return store


def assert_same_summary(found, expected):
    """Compare the text of two `summary.json` files."""
    found, expected = json.loads(found), json.loads(expected)
    assert found["rows_dropped"] == N_ROWS // 100  # The gaps of x2, which ends unused, cost none.
    assert found["selected"] == ["x0", "x3", "x7"]
    for name in ("rows_used", "rows_dropped", "features", "selected"):
        assert found[name] == expected[name]
    for name in ("components", "eigenvalues", "bandwidth", "test_rmse"):
        np.testing.assert_allclose(found[name], expected[name], rtol=0, atol=1e-10)
