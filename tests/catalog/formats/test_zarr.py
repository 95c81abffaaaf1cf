import pickle
import shutil

import dask
import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec

from daskdr.catalog.catalog import open_catalog
from daskdr.catalog.formats import open_source
from daskdr.catalog.locations import Location
from daskdr.errors import DaskdrWarning, ReadError
from tests.catalog.formats.tables import assert_same, cells, read_all, write

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

VALUES = np.random.default_rng(0).normal(size=(500, 6))
LAYOUTS = {
    "zstd": {},
    "raw": {"compressors": None},
    "blosc": {"compressors": BloscCodec()},
    "checked gzip": {"compressors": [GzipCodec(), Crc32cCodec()]},
    "big-endian": {"serializer": BytesCodec(endian="big")},
    "transposed": {"filters": TransposeCodec(order=(1, 0))},
    "sharded": {"shards": (140, 8)},
    "index first": {"shards": {"shape": (140, 4), "index_location": "start"}},
    "format 2": {"zarr_format": 2, "compressors": numcodecs.Blosc()},
    "format 2 zlib": {"zarr_format": 2, "compressors": numcodecs.Zlib()},
    "format 2 Fortran": {"zarr_format": 2, "order": "F"},
}


def column_store(path, values, zarr_format=3, **options):
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    group.create_array("a", data=values, **{"chunks": (50,), **options})
    return path


def chunk_files(path):
    return sorted(f for f in path.rglob("*") if f.is_file() and f.name[0].isdigit())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_rows_of_any_layout(tmp_path, layout):
    zarr.create_array(tmp_path / "x.zarr", data=VALUES, chunks=(70, 4), **LAYOUTS[layout])
    source = pickle.loads(pickle.dumps(open_source(tmp_path / "x.zarr")))
    assert source.chunk_bounds("X").tolist() == [*range(0, 500, 70), 500]
    for start, stop in [(0, 500), (70, 140), (69, 281), (499, 500), (30, 30)]:
        np.testing.assert_array_equal(source.read(["X"], start, stop)["X"], VALUES[start:stop])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("damage", ["truncate", "delete"])
def test_damaged_chunk_is_refused(tmp_path, layout, damage):
    zarr.create_array(tmp_path / "x.zarr", data=VALUES, chunks=(70, 4), **LAYOUTS[layout])
    file = chunk_files(tmp_path)[2]
    file.write_bytes(file.read_bytes()[:-30]) if damage == "truncate" else file.unlink()
    with pytest.raises(ReadError, match=r"x\.zarr"):
        read_all(tmp_path / "x.zarr")


def test_chunk_of_another_size_is_refused(tmp_path):
    store = column_store(tmp_path / "s", VALUES[:, 0])
    (store / "a/c/3").write_bytes(numcodecs.Zstd().encode(VALUES[:20, 0].copy()))
    with pytest.raises(ReadError, match="'a' is damaged"):
        read_all(store)


@pytest.mark.parametrize("options", [{}, {"zarr_format": 2}, {"shards": (100,)}])
def test_omitted_chunks_are_data_where_they_can_be(tmp_path, options):
    rows = np.arange(500)
    inflated = np.where(rows % 3 == 0, 0, VALUES[:, 0])
    inflated[100:200] = 0
    for values in [(rows > 400).astype("i1"), inflated, np.where(rows < 120, 0, VALUES[:, 0])]:
        assert_same(read_all(column_store(tmp_path / "s", values, **options)), {"a": values})
    gaps = np.where(rows < 100, np.nan, VALUES[:, 0])
    store = column_store(tmp_path / "s", gaps, fill_value=np.nan, **options)
    assert_same(read_all(store), {"a": gaps})


@pytest.mark.parametrize("values", [VALUES[:, 0], np.zeros(500, int), np.array(["x"] * 500)])
def test_our_own_store_may_lack_no_chunk(tmp_path, values):
    write(tmp_path / "s.zarr", {"a": values})
    chunk_files(tmp_path)[0].unlink()
    with pytest.raises(ReadError, match="'a' has lost its chunk"):
        read_all(tmp_path / "s.zarr")


def test_store_that_xarray_rewrote_is_not_ours(tmp_path):
    table = {"a": VALUES[:, 0], "gap": np.full(500, np.nan)}
    write(tmp_path / "s.zarr", table | {"dropped": VALUES[:, 1]})
    xr.open_zarr(tmp_path / "s.zarr")[list(table)].to_zarr(tmp_path / "t.zarr")
    assert_same(read_all(tmp_path / "t.zarr"), table)


def test_our_store_with_a_column_added_or_lost(tmp_path):
    write(tmp_path / "s.zarr", {"a": VALUES[:, 0]})
    zarr.create_array(tmp_path / "s.zarr/flag", data=np.zeros(500, int))
    assert_same(read_all(tmp_path / "s.zarr"), {"a": VALUES[:, 0], "flag": np.zeros(500)})
    shutil.rmtree(tmp_path / "s.zarr/a")
    with pytest.raises(ReadError, match="lost its column 'a'"):
        open_source(tmp_path / "s.zarr")


def test_vanished_store_is_not_read_as_fill_values(tmp_path):
    source = open_source(column_store(tmp_path / "s", np.ones(500), fill_value=np.nan))
    shutil.rmtree(tmp_path / "s")
    with pytest.raises(ReadError, match="no longer exists"):
        source.read(["a"], 0, 10)


@pytest.mark.parametrize("kind", [2, 3, "netcdf"])
def test_xarray_conventions(tmp_path, kind):
    packed = np.array([1.5, np.nan, 2.25, 0.0])
    dataset = xr.Dataset(
        {
            "packed": ("row", packed, {"units": "mag", "long_name": "Depth"}),
            "coded": ("row", packed.astype("f4")),
            "flag": ("row", np.array([0, 1, 0, 1], "i1")),
            "seen": ("row", [True, False, True, False]),
            "name": ("row", ["a", "bc", "", "é"]),
            "mag": (("row", "band"), VALUES[:4, :2]),
            "turned": (("band", "row"), VALUES[:4, 2:4].T),
        },
        coords={"row": [5, 6, 7, 8], "band": ["g", "r"]},
    )
    encoding = {
        "packed": {"dtype": "i2", "scale_factor": 0.25, "add_offset": 1, "_FillValue": -32768},
        "coded": {"_FillValue": -77.7},
    }
    path = tmp_path / "data"
    if kind == "netcdf":
        dataset.to_netcdf(path, engine="h5netcdf", encoding=encoding)
    else:
        dataset.to_zarr(path, zarr_format=kind, encoding=encoding)
    expected = {name: dataset[name].transpose("row", ...).values for name in [*dataset, "row"]}
    assert_same(read_all(path), expected)
    columns = open_source(path).columns
    assert columns["mag"].labels == columns["turned"].labels == ("g", "r")
    assert (columns["packed"].unit, columns["packed"].description) == ("mag", "Depth")
    cube = open_catalog(path, sample_dims="row")
    for name in ("packed", "coded"):
        assert cells(np.asarray(cube[name])) == cells(packed)


def test_zero_fill_of_format_2_is_not_a_null(tmp_path):
    flag = np.arange(500) % 2
    store = column_store(tmp_path / "s", flag, 2, attributes={"_ARRAY_DIMENSIONS": ["row"]})
    assert_same(read_all(store), {"a": flag})
    assert np.asarray(open_catalog(store, sample_dims="row")).tolist() == flag.tolist()


@pytest.mark.parametrize("chunks", [(5, 5, 6), (20, 25, 1)])
def test_cube_with_an_omitted_or_a_lost_chunk(tmp_path, chunks):
    flux = VALUES.reshape(20, 25, 6).copy()
    flux[:7, :7] = 0 if chunks[0] == 5 else 1.5
    names = ("y", "x", "wavelength")
    zarr.open_group(tmp_path, mode="w").create_array(
        "flux", data=flux, chunks=chunks, dimension_names=names
    )
    cube = open_catalog(tmp_path, sample_dims=("y", "x"), missing=[])
    np.testing.assert_array_equal(cube, flux.reshape(500, 6))
    chunk_files(tmp_path)[-2].unlink()
    with pytest.raises(ReadError, match="'flux' has lost its chunk"):
        np.asarray(cube)


def test_netcdf_cube_is_read_in_slabs_and_checked(tmp_path):
    cube = xr.Dataset({"flux": (("wavelength", "y", "x"), VALUES.reshape(6, 20, 25))})
    cube.to_netcdf(tmp_path / "plain.nc", engine="h5netcdf")
    with dask.config.set({"daskdr.block-size": 6000}):
        source = open_source(tmp_path / "plain.nc", sample_dims=("y", "x"))
    assert source.chunk_bounds("flux").tolist() == [0, 125, 250, 375, 500]
    cube.to_netcdf(tmp_path / "bad.nc", engine="h5netcdf", encoding={"flux": {"zlib": True}})
    with open(tmp_path / "bad.nc", "r+b") as file:
        file.seek(-5000, 2)
        file.write(b"corrupt")
    with pytest.raises(ReadError, match=r"bad\.nc"):
        np.asarray(open_catalog(tmp_path / "bad.nc", sample_dims=("y", "x")))


def test_groups_labels_and_other_lengths(tmp_path):
    group = zarr.open_group(tmp_path / "s", mode="w").create_group("main")
    group.create_array("X", data=VALUES, attributes={"columns": list("abcdef")})
    group.create_array("wavelength", data=np.arange(6.0))
    group.create_array("y", data=VALUES[:, 0])
    group.create_array("short", data=VALUES[:90, 0])
    with pytest.warns(DaskdrWarning, match="'short'.* 90 .* 500"):
        source = open_catalog(tmp_path / "s").source
    assert list(source.columns) == ["X", "y"]
    assert source.columns["X"].labels == tuple("abcdef")
    assert set(source.left_out) == {"short", "wavelength"}
    with pytest.raises(ReadError, match="Its tables are: main"):
        open_source(tmp_path / "s", "other")


def test_only_the_chunks_asked_for_are_read(tmp_path, monkeypatch):
    zarr.save_group(tmp_path / "s", b=VALUES[:, 1])
    zarr.create_array(tmp_path / "s/a", data=VALUES[:, 0], chunks=(50,))
    reads, read_bytes = [], Location.read_bytes
    monkeypatch.setattr(Location, "read_bytes", lambda s: reads.append(s.path) or read_bytes(s))
    open_source(tmp_path / "s").read(["a"], 100, 200)
    assert reads == [str(tmp_path / "s/a/c" / name) for name in "23"]


def test_fingerprint_follows_the_chunks(tmp_path):
    store = column_store(tmp_path / "s", VALUES[:, 0])
    before = open_source(store).fingerprint()
    assert open_source(store).fingerprint() == before
    zarr.open_array(store / "a")[77] = 1
    assert open_source(store).fingerprint() != before
