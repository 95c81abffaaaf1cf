"""What formats declare about their values, and the layouts that other programs give them."""

import gzip
import os
import uuid
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import MaskedColumn, Table

import daskdr
from daskdr.catalog.formats import open_source
from daskdr.errors import DaskdrWarning, InputError, ReadError
from tests.catalog.formats.tables import assert_same, cells, read_all

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

ID = 5853498713190525697


def assert_reads(location, expected, table=None):
    assert {name: cells(values) for name, values in read_all(location, table).items()} == expected


def write_fits(path, kind, rows, cards):
    """A table from its bytes, for what astropy does not write."""
    header = fits.Header({"XTENSION": kind, "BITPIX": 8, "NAXIS": 2, "NAXIS1": len(rows[0])})
    header.update({"NAXIS2": len(rows), "PCOUNT": 0, "GCOUNT": 1})
    header.update({"TFIELDS": sum(key.startswith("TFORM") for key in cards), **cards})
    text = fits.PrimaryHDU().header.tostring() + header.tostring()
    path.write_bytes(text.encode() + b"".join(rows).ljust(2880))
    return path


def write_parquet(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


@pytest.mark.parametrize("name", ["rows.zarr", "rows.fits"])
def test_what_the_first_release_converted(name):
    expected = {"objid": [2**62 + 1, None, 3], "g/r": [0.5, None, -9999], "seen": [False] * 3}
    expected |= {"name": ["007", None, "é"], "flux": [[0, 1], [2, 3], [4, 5]]}
    path = Path(__file__).parents[2] / "stored/catalog-0.1.0" / name
    assert_reads(path, expected | {"n": [32767, None, 5]})


def test_fits_ascii_table(tmp_path):
    cards = {"TTYPE1": "id", "TFORM1": "I19", "TBCOL1": 1, "TNULL1": "-99"}
    cards |= {"TTYPE2": "x", "TFORM2": "D7.1", "TBCOL2": 21, "TNULL2": "NULL", "TSCAL2": 2}
    cards |= {"TFORM3": "A3", "TBCOL3": 29}
    cells = [(ID, "1.5D+01", "007"), (-99, "NULL", ""), ("", "", "D"), (0, "0.0", "a")]
    rows = [f"{a:>19} {b:>7} {c:3} ".encode() for a, b, c in cells]
    expected = {
        "id": [ID, None, None, 0],
        "x": [30, None, None, 0],
        "col3": ["007", None, "D", "a"],
    }
    assert_reads(write_fits(tmp_path / "t.fits", "TABLE", rows, cards), expected)
    with pytest.raises(ReadError, match=r"'x' .* no number"):
        read_all(write_fits(tmp_path / "t.fits", "TABLE", [rows[0].replace(b"D", b"*")], cards))


def test_unsigned_null_by_the_standard_and_by_astropy(tmp_path):
    rows = [np.array(n, ">i2").tobytes() for n in (-32768, 32766, -2)]
    cards = {"TTYPE1": "n", "TFORM1": "I", "TZERO1": 32768, "TNULL1": 32766}
    assert_reads(write_fits(tmp_path / "a.fits", "BINTABLE", rows, cards), {"n": [0, None, 32766]})
    values = MaskedColumn(np.array([1, 5, 65535], "u2"), mask=[0, 1, 0], fill_value=32767)
    Table({"n": values}).write(tmp_path / "b.fits")
    assert_reads(tmp_path / "b.fits", {"n": [1, None, 65535]})


def test_fits_records_in_memory(tmp_path):
    table = {"id": np.array([2**64 - 1, 1], "u8"), "seen": np.array([True, False])}
    daskdr.convert(fits.BinTableHDU(Table(table)).data, tmp_path / "t.parquet")
    assert_same(read_all(tmp_path / "t.parquet"), table)


def test_colfits(tmp_path):
    cards = {"TTYPE1": "n", "TFORM1": "3J", "TDIM1": "(3)", "TNULL1": -1}
    cards |= {"TTYPE2": "name", "TFORM2": "6A", "TDIM2": "(2,3)"}
    cards |= {"TTYPE3": "flux", "TFORM3": "6E", "TDIM3": "(2,3)"}
    row = np.array([4, -1, 6], ">i4").tobytes() + b"a bc\0\0" + np.arange(6, dtype=">f4").tobytes()
    source = open_source(write_fits(tmp_path / "t.fits", "BINTABLE", [row], cards))
    expected = {"n": [np.nan, 6], "name": ["bc", ""], "flux": [[2, 3], [4, 5]]}
    assert_same(source.read(list(source.columns), 1, 3), expected)
    spectrum = {"flux": np.ones((1, 3)), "error": np.ones((1, 3))}
    daskdr.convert(spectrum, tmp_path / "ours.fits")
    assert_same(read_all(tmp_path / "ours.fits"), spectrum)


def test_fits_long_name_and_topcat_wide_table(tmp_path):
    name = "long_" * 20
    cards = {"TTYPE1": name, "TFORM1": "B", "TTYPE2": "XT_MORECOLS", "TFORM2": "2B"}
    cards |= {"XT_ICOL": 2, "XT_NCOL": 3, "HIERARCH XT TTYPE2": "b", "HIERARCH XT TFORM2": "B"}
    cards |= {"HIERARCH XT TTYPE3": "c", "HIERARCH XT TFORM3": "B"}
    path = write_fits(tmp_path / "t.fits", "BINTABLE", [b"\1\2\3"], cards)
    assert_reads(path, {name: [1], "b": [2], "c": [3]})


def test_compressed_fits_extensions(tmp_path):
    table, image = fits.BinTableHDU(Table({"a": [1]})), fits.CompImageHDU(np.zeros((99, 99), "i4"))
    fits.HDUList([fits.PrimaryHDU(), table, image]).writeto(tmp_path / "t.fits")
    assert_reads(tmp_path / "t.fits", {"a": [1]})
    packed = write_fits(tmp_path / "t.fz", "BINTABLE", [bytes(8)], {"TFORM1": "PB", "ZTABLE": True})
    with pytest.raises(ReadError, match="funpack"):
        open_source(packed)


@pytest.mark.parametrize("sample_dims", [None, ("row",)])
def test_netcdf_nulls(tmp_path, sample_dims):
    variables = {
        "id": ("i8", [ID, -9223372036854775806, 3], {}),
        "packed": ("i2", [2, -32767, 6], {"scale_factor": 0.5}),
        "byte": ("i1", [1, -127, 3], {}),
        "x": ("f4", [1, 9.969209968386869e36, 3], {}),
        "ranged": ("f4", [1, -5, 3], {"valid_range": np.array([0, 3], "f4")}),
        "capped": ("i2", [2, 8, 6], {"scale_factor": 0.5, "valid_max": 3.0}),
        "floored": ("i1", [1, 0, 3], {"valid_min": np.int8(1), "_Unsigned": "true"}),
    }
    with h5py.File(tmp_path / "t.nc", "w") as file:
        file.create_dataset("row", (3,), "f4").make_scale("This is a netCDF dimension but not a")
        for name, (dtype, values, attributes) in variables.items():
            fill = None if attributes.keys() - {"scale_factor"} else values[1]
            file.create_dataset(name, data=values, dtype=dtype, fillvalue=fill)
            file[name].attrs.update(attributes)
            file[name].dims[0].attach_scale(file["row"])
    daskdr.convert(tmp_path / "t.nc", tmp_path / "t.parquet", sample_dims=sample_dims)
    expected = {name: [1, None, 3] for name in variables} | {"id": [ID, None, 3]}
    assert_reads(tmp_path / "t.parquet", expected)


def test_a_variable_that_stops_short_is_left_out_of_a_cube(tmp_path):
    for name, n_rows in {"short": 2, "z": 3}.items():
        zarr.open_group(tmp_path).create_array(name, data=np.ones(n_rows), dimension_names=["row"])
    with pytest.warns(DaskdrWarning, match="'short' .* stops short"):
        assert daskdr.open_catalog(tmp_path, sample_dims="row").columns == ["z"]


def test_packed_coordinates_label_results_unpacked(tmp_path):
    dataset = xr.Dataset({"z": ("row", [1.0, 2.0])}, {"dec": ("row", [0.25, np.nan])})
    packing = {"dec": {"dtype": "i2", "scale_factor": 0.25, "_FillValue": -999}}
    dataset.to_netcdf(tmp_path / "t.nc", engine="h5netcdf", encoding=packing)
    layout = open_source(tmp_path / "t.nc", sample_dims=("row",)).layout
    assert cells(layout.coords["dec"].values) == [0.25, None]


def test_not_a_time(tmp_path):
    times = np.array(["2020-01-01", "NaT", "2020-01-03"], "M8[D]")
    dataset = xr.Dataset({"t": ("row", times), "wait": ("row", times - times[0])})
    dataset.to_zarr(tmp_path / "t.zarr", encoding={"wait": {"units": "days"}})
    assert_reads(tmp_path / "t.zarr", {"t": [0, None, 2], "wait": [0, None, 2]})
    zarr.save_group(tmp_path / "2.zarr", t=times, zarr_format=2)
    daskdr.convert({"t": times}, tmp_path / "t.parquet")
    for name in ("2.zarr", "t.parquet"):
        assert_reads(tmp_path / name, {"t": ["2020-01-01", None, "2020-01-03"]})


def test_hdf5_values_in_other_files(tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["mass"] = [7.0, 8.0]
        file.create_dataset("z", data=[5.0, 6.0], chunks=True)
    np.array([0.0, 3.0, 4.0]).tofile(tmp_path / "raw")
    layout = h5py.VirtualLayout((2,), "f8")
    layout[:] = h5py.VirtualSource("other.h5", "mass", (2,))
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file["z"] = [1.0, 2.0]
        file["mass"], file["zp"] = (h5py.ExternalLink("other.h5", name) for name in ("mass", "z"))
        file.create_dataset("raw", (2,), "f8", external=[("raw", 8, 16)])
        file.create_virtual_dataset("virtual", layout)
    expected = {"z": [1, 2], "mass": [7, 8], "zp": [5, 6], "raw": [3, 4], "virtual": [7, 8]}
    assert_reads(tmp_path / "t.h5", expected)
    before = open_source(tmp_path / "t.h5").fingerprint()
    os.utime(tmp_path / "other.h5", (0, 0))
    assert open_source(tmp_path / "t.h5").fingerprint() != before
    (tmp_path / "t.h5.gz").write_bytes(gzip.compress((tmp_path / "t.h5").read_bytes()))
    assert_reads(tmp_path / "t.h5.gz", {"z": [1, 2]})
    (tmp_path / "other.h5").unlink()
    with pytest.warns(DaskdrWarning, match="'mass' .*'virtual' .*other.h5, which is missing"):
        assert daskdr.open_catalog(tmp_path / "t.h5").columns == ["raw", "z"]


def test_hdf5_values_never_written(tmp_path):
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file.create_dataset("cut", (4,), "f8", chunks=(2,))[:2] = 1
        file.create_dataset("gaps", (4,), "f8", chunks=(2,), fillvalue=np.nan)[:2] = 1
        file.create_dataset("never", (4,), "f8")
    source = open_source(tmp_path / "t.h5")
    assert cells(source.read(["gaps"], 0, 4)["gaps"]) == [1, 1, None, None]
    assert "never written" in source.left_out["never"]
    with pytest.raises(ReadError, match=r"'/cut' .* never written"):
        source.read(["cut"], 0, 4)


def test_small_arrays_do_not_hide_an_hdf5_table(tmp_path):
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file.update(catalog=np.zeros(9, [("g", "f8")]), low=[0, 1], high=[1, 2])
    with pytest.raises(ReadError, match="2 tables: /, catalog"):
        open_source(tmp_path / "t.h5")
    assert_reads(tmp_path / "t.h5", {"low": [0, 1], "high": [1, 2]}, "/")


def test_vaex(tmp_path):
    letters = np.frombuffer(b"abcd", "S1")
    datasets = {"z/data": [1.0, 2.0, 3.0], "z/mask": [False, True, False], "id/data": [1, ID, 0]}
    datasets |= {"id/null_bitmap": np.uint8([0b011]), "name/data": letters}
    datasets |= {"name/indices": [0, 1, 1, 4], "kind/indices/data": [1, 1, 0]}
    datasets |= {"kind/dictionary/data": letters, "kind/dictionary/indices": [0, 2, 4]}
    with h5py.File(tmp_path / "t.hdf5", "w") as file:
        columns = file.create_group("table/columns")
        columns.update(datasets)
        columns.attrs["column_order"], columns["z"].attrs["unit"] = "z,id,name,kind", "km"
    source = open_source(tmp_path / "t.hdf5")
    read = source.read(list(source.columns), 1, 3)
    assert [cells(v) for v in read.values()] == [[None, 3], [ID, None], [None, "bcd"], ["cd", "ab"]]
    assert source.columns["z"].unit == "km"


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_stale_consolidated_metadata(tmp_path, zarr_format):
    root = zarr.open_group(tmp_path, mode="w", zarr_format=zarr_format)
    values = root.create_group("a/b").create_array("x", data=np.array([1.0]))
    for path in ("a/b", "a", ""):
        zarr.consolidate_metadata(tmp_path, path)
    values.append([2.0])
    zarr.create_array(tmp_path, name="a/b/y", data=np.array([3, 4]), zarr_format=zarr_format)
    for table in (None, "a/b"):
        assert_reads(tmp_path, {"x": [1, 2], "y": [3, 4]}, table)


def test_intact_zarr_stores_are_not_called_damaged(tmp_path):
    daskdr.convert({"a": np.arange(3), "b": np.arange(3)}, tmp_path / "ours.zarr")
    xr.open_zarr(tmp_path / "ours.zarr")[["a"]].to_zarr(tmp_path / "fewer.zarr")
    assert_reads(tmp_path / "fewer.zarr", {"a": [0, 1, 2]})
    zarr.create_array(tmp_path / "x.zarr", data=np.arange(200, -1, -1), chunks=(100,))
    assert_reads(tmp_path / "x.zarr", {"X": list(range(200, -1, -1))})


def test_every_part_of_a_folder_is_read(tmp_path):
    names = ["t/k=1/000000_0", "t/k=1/field_sum.parquet", "t/k=1/notes.parquet", "far/a.parquet"]
    for number, name in enumerate([*names, "t/k=1/notes.parquet.bak"]):
        write_parquet(tmp_path / name, z=[number])
    (tmp_path / "t/k=2").symlink_to(tmp_path / "far")
    (tmp_path / "far/loop").symlink_to(tmp_path / "t")
    (tmp_path / "t/MD5SUMS.txt").write_text("sums")
    with pytest.warns(DaskdrWarning, match=r": k=1/notes\.parquet\.bak\. To read"):
        assert_reads(tmp_path / "t", {"z": [0, 1, 2, 3], "k": [1, 1, 1, 2]})
    (tmp_path / "t/k=3").symlink_to(tmp_path / "unmounted")
    with pytest.raises(ReadError, match="k=3 is a link to nothing"):
        open_source(tmp_path / "t")


def test_unreadable_subfolder(tmp_path, monkeypatch):
    def listdir(path, original=os.listdir):
        if path.endswith("k=2"):
            raise PermissionError(13, "Permission denied")
        return original(path)

    for key in (1, 2):
        write_parquet(tmp_path / f"k={key}/a.parquet", z=[key])
    monkeypatch.setattr(os, "listdir", listdir)
    with pytest.raises(ReadError, match="k=2: Permission denied"):
        open_source(tmp_path)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["007", "8"], ["007", "8"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["1_0", "nan"], ["1_0", "nan"]),
        (["0.5", "2"], [0.5, 2]),
        (["1", str(2**64 - 1)], [1, 2**64 - 1]),
        ([str(ID), "__HIVE_DEFAULT_PARTITION__"], [ID, None]),
    ],
)
def test_folder_keys_are_not_altered(tmp_path, keys, expected):
    for number, key in enumerate(keys):
        write_parquet(tmp_path / f"{number}/k={key}/a.parquet", z=[number])
    assert_reads(tmp_path, {"z": [0, 1], "k": expected})


@pytest.mark.parametrize(
    ("first", "second"),
    [([ID], [None]), ([ID], [7.0, np.nan]), ([1], [0.5]), ([ID], ["007"]), ([True], [None])],
)
def test_parts_of_two_types(tmp_path, first, second):
    write_parquet(tmp_path / "1.parquet", a=first)
    write_parquet(tmp_path / "2.parquet", a=second)
    first = [str(ID)] if second == ["007"] else first
    assert_reads(tmp_path, {"a": first + cells(np.array(second))})


def test_parts_that_no_type_holds(tmp_path):
    write_parquet(tmp_path / "1.parquet", a=[ID])
    write_parquet(tmp_path / "2.parquet", a=[0.5])
    with pytest.raises(ReadError, match="No 64-bit type holds"):
        read_all(tmp_path)


def test_arrow_extension_types_and_added_indexes(tmp_path):
    tensor = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(4.0).reshape(2, 2))
    keys = pa.array([uuid.UUID(int=255).bytes, None], pa.uuid())
    write_parquet(tmp_path / "t.parquet", flux=tensor, key=keys, __null_dask_index__=[4, 9])
    expected = {"flux": [[0, 1], [2, 3]], "key": [str(uuid.UUID(int=255)), None]}
    assert_reads(tmp_path / "t.parquet", expected)
    frame = pd.DataFrame({"z": [1.0, 2.0, 3.0]}, index=[9, 2, 4])
    frame.to_xarray().to_zarr(tmp_path / "t.zarr")
    for source in (pa.Table.from_pandas(frame), tmp_path / "t.zarr"):
        assert daskdr.open_catalog(source).columns == ["z"]


def odd_hdf5(path, dtype, *, is_field):
    with h5py.File(path, "w") as file:
        if is_field:
            file.create_dataset("t", (2,), [("odd", dtype), ("z", "f8")])["z"] = [1.0, 2.0]
        else:
            file["z"] = [1.0, 2.0]
            file.create_dataset("odd", (2,), dtype, chunks=True)


def odd_parts(path, first, second):
    write_parquet(path / "1.parquet", odd=[first], z=[1.0])
    write_parquet(path / "2.parquet", odd=[second], z=[2.0])


def odd_zarr(path):
    zarr.save_group(path, z=np.array([1.0, 2.0]), odd=np.ones(2), zarr_format=2)
    (path / "odd/.zarray").write_text((path / "odd/.zarray").read_text().replace("<f8", "|O"))


Z = {"z": np.array([1.0, 2.0])}
RAGGED = {"odd": [[1.0], [2.0, 3.0]], **Z}
COMPLEX = {"odd": np.array([1j, 2j]), **Z}
ODD = {
    "fits": lambda path: Table(COMPLEX).write(path, format="fits"),
    "hdf5 complex": lambda path: odd_hdf5(path, "c16", is_field=False),
    "hdf5 ragged": lambda path: odd_hdf5(path, h5py.vlen_dtype("f8"), is_field=False),
    "hdf5 nested field": lambda path: odd_hdf5(path, [("a", "f8")], is_field=True),
    "zarr complex": lambda path: zarr.save_group(path, **COMPLEX),
    "zarr objects": odd_zarr,
    "intervals": lambda path: pd.DataFrame({"odd": pd.interval_range(0, 2), **Z}).to_parquet(path),
    "row groups": lambda path: pq.write_table(pa.table(RAGGED), path, row_group_size=1),
    "parts": lambda path: odd_parts(path, [1.0], [2.0, 3.0]),
    "part with no list": lambda path: odd_parts(path, [1.0], []),
    "dict": lambda path: RAGGED,
    "pandas": lambda path: pd.DataFrame(RAGGED),
    "arrow": lambda path: pa.table(RAGGED),
    "astropy": lambda path: Table({"odd": SkyCoord([1, 2], [3, 4], unit="deg"), **Z}),
    "xarray": lambda path: xr.Dataset({name: ("row", v) for name, v in COMPLEX.items()}),
}


@pytest.mark.parametrize("kind", ODD)
def test_an_unusable_column_is_left_out_and_named(tmp_path, kind):
    source = ODD[kind](tmp_path / "t")
    with pytest.warns(DaskdrWarning, match="Left out of .*'odd'"):
        daskdr.convert(tmp_path / "t" if source is None else source, tmp_path / "out.parquet")
    assert_same(read_all(tmp_path / "out.parquet"), Z)


def test_no_usable_column():
    with pytest.raises(InputError, match=r"No column .* 'odd' \(it is complex\)"):
        daskdr.open_catalog({"odd": COMPLEX["odd"]})


def test_odd_names(tmp_path):
    daskdr.convert({"": [1, 2]}, tmp_path / "t.parquet")
    assert_reads(tmp_path / "t.parquet", {"(unnamed)": [1, 2]})
    x = np.random.default_rng(0).normal(size=(99, 2))
    model = daskdr.SIR().fit(x, x[:, 0])
    daskdr.save(model, tmp_path / "m::1")
    np.testing.assert_array_equal(daskdr.load(tmp_path / "m::1").components_, model.components_)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("t.fits", {"serialize_method": "data_mask"}),
        ("t.parquet", {}),
        ("t.h5", {"path": "t"}),
        ("t.h5", {"path": "t", "serialize_meta": True}),
    ],
)
def test_masks_that_astropy_stores_as_columns(tmp_path, name, options):
    table = Table({"n": MaskedColumn([1, 2, 3], mask=[0, 1, 0])}, meta={"survey": "x"})
    table.write(tmp_path / name, **options)
    assert_reads(tmp_path / name, {"n": [1, None, 3]})


def test_default_fill_that_only_netcdf_knows(tmp_path):
    dataset = xr.Dataset({"x": ("row", np.array([1, 9.969209968386869e36], "f4"))})
    dataset.to_netcdf(tmp_path / "t.nc", engine="h5netcdf", encoding={"x": {"_FillValue": None}})
    assert_reads(tmp_path / "t.nc", {"x": [1, None]})


@pytest.mark.parametrize("scale", [0.1, -0.1])
def test_valid_range_of_values_that_xarray_has_scaled(scale):
    attrs = {"valid_range": np.array([3, 7], "i2"), "scale_factor": np.float32(scale)}
    stored = xr.Dataset({"x": ("row", np.array([2, 3, 7, 8], "i2"), attrs)})
    values = np.asarray(daskdr.open_catalog(xr.decode_cf(stored)))
    np.testing.assert_allclose(values, np.array([np.nan, 3, 7, np.nan]) * scale, rtol=1e-6)


def test_parts_named_after_their_codec(tmp_path):
    for number, suffix in enumerate(["parquet", "parquet.gzip", "parquet.snappy"]):
        pq.write_table(pa.table({"x": [number]}), tmp_path / f"{number}.{suffix}")
    assert_reads(tmp_path, {"x": [0, 1, 2]})


def test_a_named_index_that_pandas_stores_as_a_range(tmp_path):
    indexes = [pd.RangeIndex(ID, ID + 6, 2), pd.Index([7, 3, 4])]
    for number, index in enumerate(indexes):
        frame = pd.DataFrame({"x": [1.5, 2.5, 3.5]}, index.rename("objid"))
        frame.to_parquet(tmp_path / f"{number}.parquet")
    assert_reads(tmp_path, {"x": [1.5, 2.5, 3.5] * 2, "objid": [ID, ID + 2, ID + 4, 7, 3, 4]})
    assert open_source(tmp_path).read(["objid"], 1, 4)["objid"].tolist() == [ID + 2, ID + 4, 7]
