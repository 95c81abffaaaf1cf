import tracemalloc
from types import SimpleNamespace

import dask
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import pytest
from astropy.io import fits

import daskdr
from daskdr.errors import InputError, OutputError
from daskdr.passes.model import FittedModel
from tests.catalog.formats.tables import read_all
from tests.cli.galaxies import galaxies

pytestmark = pytest.mark.filterwarnings("ignore::daskdr.DaskdrWarning")

GRID = np.linspace(1, 5, 41)


@pytest.fixture(scope="module")
def model():
    table = galaxies()
    return daskdr.IndexRegression().fit(table[["g", "r", "mass"]], table.rate)


@pytest.fixture
def table():
    return galaxies(300, seed=1)


@pytest.mark.parametrize("extension", ["zarr", "parquet", "fits", "ecsv", "csv"])
def test_every_format_holds_the_densities_and_their_grid(tmp_path, model, table, extension):
    path = tmp_path / f"p.{extension}"
    with dask.config.set({"daskdr.block-size": 12_000}):
        daskdr.predict(model, table, path, keep=["objid"], density=(1, 5, 41), mode=True)
    written, names = read_all(path), [f"density_{point:g}" for point in GRID]
    if extension == "csv":
        written["density"] = pd.read_csv(path)[names].to_numpy()
    else:
        assert (
            daskdr.open_catalog(path).source.columns["density"].description.endswith("1.0:5.0:41")
        )
    np.testing.assert_allclose(written["density"], model.predict_density(table, GRID), rtol=1e-6)
    np.testing.assert_allclose(written["mode"], model.predict_mode(table))
    assert written["objid"].tolist() == table.objid.tolist()


def test_an_uneven_grid_is_spelt_out(tmp_path, model, table):
    daskdr.predict(model, table, tmp_path / "p.fits", density=[2, 2.5, 4])
    assert fits.getheader(tmp_path / "p.fits", 1)["TCOMM3"].endswith("grid 2,2.5,4")


@pytest.mark.filterwarnings("ignore:There are non-finite values")
def test_qp_reads_the_hdf5_output(tmp_path, model, table):
    qp = pytest.importorskip("qp")
    table.loc[0, "kind"] = "grün"
    options = {"keep": ["objid", "kind"], "density": (1, 5, 201), "flag_outside": True}
    with dask.config.set({"daskdr.block-size": 40_000}):
        daskdr.predict(model, table, tmp_path / "p.hdf5", **options)
    ensemble = qp.read(str(tmp_path / "p.hdf5"))
    assert ensemble.ancil["kind"].tolist() == table.kind.tolist()
    assert ensemble.ancil["objid"].tolist() == table.objid.tolist()
    np.testing.assert_allclose(ensemble.ancil["prediction"], model.predict(table))
    medians = model.predict_quantiles(table[5:], [0.5])
    np.testing.assert_allclose(ensemble[5:].ppf(0.5), medians, atol=0.02)


def test_hdf5_is_replaced_only_while_it_is_ours(tmp_path, model, table):
    path = tmp_path / "p.h5"
    daskdr.predict(model, table, path, density=GRID)
    with pytest.raises(OutputError, match="already exists"):
        daskdr.predict(model, table, path, density=GRID)
    daskdr.predict(model, table, path, density=GRID, where="mass > 99", overwrite=True)
    with h5py.File(path, "r+") as file:
        assert file["data/yvals"].shape == (0, 41)
        file["mine"] = 1
    with pytest.raises(OutputError, match="has changed"):
        daskdr.predict(model, table, path, density=GRID, overwrite=True)


def test_hdf5_reaches_a_file_system_that_cannot_seek(tmp_path, model, table):
    url = f"memory://{tmp_path.name}/p.hdf5"
    daskdr.predict(model, table, url, density=GRID, keep=["objid"])
    assert np.asarray(daskdr.open_catalog(url, table="ancil")["objid"])[-1] == table.objid.iloc[-1]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("p.hdf5", {}, "qp file.*density"),
        ("p.hdf5", {"density": GRID, "keep": ["g/r"]}, "HDF5 cannot name"),
        ("p.csv", {"density": (3, 0, 10)}, "increasing"),
        ("p.csv", {"density": (0, 3, 10**10)}, "from 2 to 10,000"),
        ("p.csv", {"density": (0, 1, 2, 3)}, "start, stop, count"),
        ("p.csv", {"density": "wide"}, "must hold numbers"),
    ],
)
def test_bad_requests_write_nothing(tmp_path, model, table, name, options, message):
    with pytest.raises((InputError, OutputError), match=message):
        daskdr.predict(model, table, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_one_large_partition_is_written_in_pieces(tmp_path, model):
    table = galaxies(20_000)[["g", "r", "mass"]]
    daskdr.predict(model, dd.from_pandas(table[:9], 1), tmp_path / "warm.hdf5", density=GRID)
    with dask.config.set({"daskdr.block-size": 2**18}):
        tracemalloc.start()
        daskdr.predict(model, dd.from_pandas(table, 1), tmp_path / "p.hdf5", density=(1, 5, 301))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 20_000 * 301 * 4 / 2


def test_all_columns_come_from_one_projection(tmp_path, model, table, monkeypatch):
    calls, indices = [], FittedModel.indices
    monkeypatch.setattr(FittedModel, "indices", lambda *given: calls.append(1) or indices(*given))
    options = {"density": GRID, "mode": True, "quantiles": [0.5], "flag_outside": True}
    daskdr.predict(model, table, tmp_path / "p.parquet", **options)
    assert len(calls) == 1


def test_rows_outside_the_training_rows_or_the_grid_are_announced(tmp_path, model, table):
    table.loc[10:16, "mass"] = 30
    with pytest.warns(daskdr.DaskdrWarning) as caught:
        written = daskdr.predict(model, table, tmp_path / "p.parquet", density=(3, 5, 201))
    said = "\n".join(str(each.message) for each in caught)
    assert written.n_outside == np.nansum(model.predict_outside(table)) >= 7
    assert f"{written.n_outside} of 300 rows lie outside" in said
    below = (model.predict_cdf(table, 2.995) > 0.5).sum()
    assert f"{below} of 300 rows have most of their probability beyond the grid" in said


def test_each_target_is_predicted_as_it_is_alone(tmp_path, model, table):
    other = daskdr.IndexRegression().fit(table[["mass", "r"]], table["size"])
    fit = SimpleNamespace(model=model, other_targets=[other])
    daskdr.predict(fit, table, tmp_path / "p.parquet", quantiles=[0.5])
    written = pd.read_parquet(tmp_path / "p.parquet")
    np.testing.assert_array_equal(written.prediction, written.prediction_rate)
    for name, each in zip(["rate", "size"], [model, other], strict=True):
        np.testing.assert_allclose(written[f"prediction_{name}"], each.predict(table))
        medians = each.predict_quantiles(table, [0.5])[:, 0]
        np.testing.assert_allclose(written[f"quantile_0.5_{name}"], medians)


def test_the_blocks_of_lazy_densities_are_no_larger_than_any_other(model, table):
    catalog, grid = daskdr.open_catalog(table), np.linspace(-3, 3, 100)
    whole = np.asarray(model.predict_density(catalog, grid))
    with dask.config.set({"daskdr.block-size": 80_000}):
        cut = model.predict_density(catalog, grid).data
    assert len(cut.chunks[0]) > 1
    assert 8 * len(grid) * max(cut.chunks[0]) <= 80_000
    np.testing.assert_allclose(cut.compute(), whole, atol=1e-6)
