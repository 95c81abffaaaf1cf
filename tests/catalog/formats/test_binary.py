import pickle
import shutil
from decimal import Decimal

import dask
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from astropy.io import fits
from astropy.table import MaskedColumn, Table

from daskdr.catalog.catalog import open_catalog
from daskdr.catalog.formats import astropy_formats, open_source, records
from daskdr.catalog.formats import fits as fits_format
from daskdr.errors import DaskdrWarning, ReadError
from tests.catalog.formats.tables import assert_same, cells, read_all

ASTROPY_OPTIONS = {
    "t.fits": {},
    "t.fits.gz": {},
    "t.h5": {"path": "data/main", "serialize_meta": True},
    "t.parquet": {},
    "t.xml": {"format": "votable"},
    "binary.xml": {"format": "votable", "tabledata_format": "binary2"},
    "t.tbl": {"format": "ascii.ipac"},
}


def astropy_table(n_rows=300):
    rows = np.arange(n_rows)
    return Table(
        {
            "id": rows + 2**62 + 1,
            "name": [f"NGC {row}" for row in rows],
            "count": MaskedColumn(np.where(rows % 7, rows, -99), mask=rows % 7 == 0, dtype="i4"),
            "mass": MaskedColumn(
                rows / 4, mask=rows == 5, unit="kg", description="Total " * 19 + "mass"
            ),
        }
    )


@pytest.mark.parametrize("name", ASTROPY_OPTIONS)
def test_what_astropy_writes(tmp_path, name):
    table = astropy_table()
    if name != "t.tbl":
        table["flux"] = np.arange(900, dtype="f4").reshape(300, 3)
    table.write(tmp_path / name, **ASTROPY_OPTIONS[name])
    source = open_source(tmp_path / name)
    copy = pickle.loads(pickle.dumps(source))
    assert_same(copy.read(list(source.columns), 3, 290), dict(table[3:290].columns))
    assert all(len(values) == 0 for values in copy.read(list(source.columns), 7, 7).values())
    assert source.columns["mass"].unit == "kg"
    if name != "t.tbl":
        assert " ".join(source.columns["mass"].description.split()) == table["mass"].description


@pytest.mark.parametrize("name", [name for name in ASTROPY_OPTIONS if name != "t.tbl"])
@pytest.mark.parametrize("share", [0.0, 0.002, 0.2, 0.7])
def test_truncated_file_is_named(tmp_path, name, share):
    astropy_table().write(tmp_path / name, **ASTROPY_OPTIONS[name])
    stored = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(stored[: int(share * len(stored))])
    with pytest.raises(ReadError, match=name):
        read_all(tmp_path / name)


def test_fits_column_kinds(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "_TILE_BYTES", 200)
    huge = np.array([2**64 - 1, 2**63, 1], "u8")
    bits = np.arange(33).reshape(3, 11) % 3 == 0
    hdu = fits.BinTableHDU.from_columns(
        [
            fits.Column("packed", "I", null=-1, array=np.array([4, -1, 6], "i2")),
            fits.Column("huge", "K", bzero=2**63, array=huge),
            fits.Column("word", "I", bzero=2**15, array=np.array([0, 65535, 7], "u2")),
            fits.Column("seen", "L", array=[True, False, True]),
            fits.Column("bits", "11X", array=bits),
            fits.Column("stamp", "6E", dim="(3,2)", array=np.arange(18).reshape(3, 2, 3)),
            fits.Column("name", "4A", array=[b"a\0zz", b"bc  ", b""]),
            fits.Column("ragged", "PE()", array=[[1.0], [2.0, 3.0], []]),
        ]
    )
    hdu.writeto(tmp_path / "t.fits")
    for key, value in {"TSCAL1": 0.5, "TZERO1": 10}.items():
        fits.setval(tmp_path / "t.fits", key, value=value, ext=1)
    expected = {
        "packed": [12, np.nan, 13],
        "huge": huge,
        "word": [0, 65535, 7],
        "seen": [True, False, True],
        "bits": bits,
        "stamp": np.arange(18).reshape(3, 6),
        "name": ["a", "bc", ""],
    }
    assert_same(read_all(tmp_path / "t.fits"), expected)
    assert "varies" in open_source(tmp_path / "t.fits").left_out["ragged"]


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8"])
def test_masked_unsigned_integers_as_astropy_writes_them(tmp_path, dtype):
    values = MaskedColumn(np.array([7, 8, np.iinfo(dtype).max], dtype), mask=[0, 1, 0])
    Table({"n": values}).write(tmp_path / "t.fits")
    assert_same(read_all(tmp_path / "t.fits"), {"n": values})


def test_a_null_outside_the_stored_range_hides_nothing(tmp_path):
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file.create_dataset("n", data=np.arange(256, dtype="u1")).attrs["missing_value"] = -999
    assert_same(read_all(tmp_path / "t.h5"), {"n": np.arange(256)})


def test_votable_whose_tables_share_a_name(tmp_path):
    table = (
        '<TABLE name="t"><FIELD name="a" datatype="int"/>'
        "<DATA><TABLEDATA><TR><TD>{}</TD></TR></TABLEDATA></DATA></TABLE>"
    )
    tables = table.format(10) + table.format(11)
    (tmp_path / "t.xml").write_text(f"<VOTABLE><RESOURCE>{tables}</RESOURCE></VOTABLE>")
    assert_same(read_all(tmp_path / "t.xml", 1), {"a": [11]})


def test_parquet_parts_with_and_without_an_index(tmp_path):
    pd.DataFrame({"x": [0.5]}).to_parquet(tmp_path / "1.parquet")
    pd.DataFrame({"x": [1.5, 2.5, 3.5]}, index=[9, 2, 4]).to_parquet(tmp_path / "2.parquet")
    assert_same(read_all(tmp_path), {"x": [0.5, 1.5, 2.5, 3.5]})


def test_fits_extensions(tmp_path, monkeypatch):
    first = fits.BinTableHDU(Table({"a": [1, 2]}), name="ONE")
    second = fits.TableHDU.from_columns([fits.Column("b", "E12.4", array=[3.5])], name="TWO")
    images = [fits.PrimaryHDU(np.ones((9, 9))), fits.ImageHDU(np.ones(4))]
    fits.HDUList([*images, first]).writeto(tmp_path / "one.fits")
    fits.HDUList([*images, first, second]).writeto(tmp_path / "two.fits")
    assert_same(read_all(tmp_path / "one.fits"), {"a": [1, 2]})
    for choice in ("two", 3, "3"):
        assert_same(read_all(tmp_path / "two.fits", choice), {"b": [3.5]})
    with pytest.raises(ReadError, match="2 tables: ONE, TWO"):
        open_source(tmp_path / "two.fits")
    with pytest.raises(ReadError, match="no table numbered 1"):
        open_source(tmp_path / "two.fits", 1)
    monkeypatch.setattr(fits_format, "read_fields", None)
    assert open_source(tmp_path / "one.fits").n_rows == 2, "opening reads no rows"


def test_many_files_as_one(tmp_path):
    table = astropy_table()
    for number, rows in {2: table[:100], 3: table[:0], 10: table[100:]}.items():
        rows[rows.colnames[:: 1 if number == 2 else -1]].write(tmp_path / f"part{number}.fits")
    (tmp_path / "README.txt").write_text("notes")
    parts = [tmp_path / "part2.fits", tmp_path / "part10.fits"]
    for location in (tmp_path, tmp_path / "part*.fits", parts):
        assert_same(read_all(location), dict(table.columns))
    assert cells(open_source(parts).read(["id"], 99, 102)["id"]) == table["id"][99:102].tolist()


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (Table({"a": [1.0], "b": [2]}), r"only .*2\.fits has the column 'b'"),
        (Table({"a": ["x"]}), r"'a' is text in .*2\.fits but not in"),
        (Table({"a": [[1.0, 2.0]]}), "elements of column 'a' differ"),
        (Table({"a": [1.0]}, units={"a": "km"}), "in m and in km"),
    ],
)
def test_parts_that_differ(tmp_path, other, message):
    Table({"a": [1.0]}, units={"a": "m"}).write(tmp_path / "1.fits")
    other.write(tmp_path / "2.fits")
    with pytest.raises(ReadError, match=message):
        open_source(tmp_path)


def test_parts_of_different_types(tmp_path):
    for number, row in enumerate(["1,1,", "2,,", f"{2**64 - 1},0.5,odd", "3,4,"]):
        (tmp_path / f"{number}.csv").write_text(f"id,x,remark\n{row}\n")
    identifiers = np.array([1, 2, 2**64 - 1, 3], "u8")
    expected = {"id": identifiers, "x": [1, np.nan, 0.5, 4], "remark": ["", "", "odd", ""]}
    assert_same(read_all(tmp_path), expected)


def test_parquet_types_and_row_groups(tmp_path):
    table = pa.table(
        {
            "id": [2**62 + 1, None, 3, 4, 5],
            "seen": [True, None, False, True, True],
            "kind": pa.array(["a", None, "b", "a", "a"]).dictionary_encode(),
            "exact": [Decimal(2**59 + row) for row in range(5)],
            "flux": [[1.0, 2.0], None, [3.0, None], [5.0, 6.0], [7.0, 8.0]],
            "curve": [[1], [], [1, 2], [3], [4]],
            "nested": [{"x": 1}] * 5,
        }
    )
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=3)
    source = open_source(tmp_path / "t.parquet")
    assert source.chunk_bounds("id").tolist() == [0, 3, 5]
    assert set(source.left_out) == {"curve", "nested"}
    expected = table.drop_columns(["curve", "nested"]).to_pydict()
    expected["flux"][1] = [None, None]
    for start, stop in [(0, 5), (1, 4), (1, 2)]:
        read = source.read(list(source.columns), start, stop)
        assert {n: cells(v) for n, v in read.items()} == {
            n: v[start:stop] for n, v in expected.items()
        }


def test_huge_row_group_is_read_in_pieces(tmp_path):
    table = {"a": np.arange(10_000), "b": np.arange(10_000) / 2}
    pq.write_table(pa.table(table), tmp_path / "t.parquet")
    with dask.config.set({"daskdr.block-size": 16 * 2800}):
        source = open_source(tmp_path / "t.parquet")
    assert source.chunk_bounds("a").tolist() == [0, 2500, 5000, 7500, 10_000]
    for start, stop in [(2500, 5000), (2499, 7501), (9999, 10_000)]:
        expected = {name: values[start:stop] for name, values in table.items()}
        assert_same(source.read(["a", "b"], start, stop), expected)


@pytest.mark.parametrize(("cores", "n_tasks"), [(2, 3), (5, 6)])
def test_a_pass_decodes_each_row_group_once_unless_cores_would_idle(
    tmp_path, monkeypatch, cores, n_tasks
):
    values = np.arange(24_000) / 2
    pq.write_table(pa.table({"a": values}), tmp_path / "t.parquet", row_group_size=8000)
    streams, iter_batches = [], pq.ParquetFile.iter_batches
    monkeypatch.setattr("dask.system.CPU_COUNT", cores)
    monkeypatch.setattr(
        pq.ParquetFile, "iter_batches", lambda *a, **k: streams.append(a) or iter_batches(*a, **k)
    )
    with dask.config.set({"daskdr.block-size": 8 * 2000}):
        catalog = open_catalog(tmp_path / "t.parquet")
        lazy = catalog.to_dask()["a"]
        assert (len(catalog.bounds()) - 1, lazy.npartitions) == (12, n_tasks)
    np.testing.assert_array_equal(lazy, values)
    assert 2 * 3 <= len(streams) <= 2 * n_tasks, "one pass finds the codes, and one the values"


def test_the_floats_of_small_files_are_copied_once(tmp_path):
    x = np.random.default_rng(0).normal(size=(30, 3)).astype("f4")
    x[7, 1] = np.nan
    for part, rows in enumerate(np.split(x, [4, 20])):
        pd.DataFrame(rows, columns=list("abc")).to_parquet(tmp_path / f"{part}.parquet")
    catalog = open_catalog(tmp_path)
    for names, order in [("abc", [0, 1, 2]), ("ca", [2, 0])]:
        values = catalog[list(names)].blocks(np.array([2, 25])).load(0)
        np.testing.assert_array_equal(values.matrix(), x[2:25, order])
        assert np.shares_memory(values.matrix(), values.table["a"])


@pytest.mark.parametrize("order", [[0, 1, 2], [0, 2], [2, 1, 0], [1, 2]])
@pytest.mark.parametrize("bounds", [(0, 6), (1, 4)])
def test_columns_of_one_array_keep_their_order_and_rows(order, bounds):
    columns = np.arange(18.0).reshape(3, 6)
    catalog = open_catalog({f"c{j}": columns[j] for j in order})
    matrix = catalog.blocks(np.array(bounds)).load(0).matrix()
    np.testing.assert_array_equal(matrix, columns[order, slice(*bounds)].T)


def test_partitioned_parquet(tmp_path):
    frame = pd.DataFrame({"x": [0.5, 1.5, 2.5], "run": [2, 10, 10], "band": ["g", "g", "r i"]})
    frame.to_parquet(tmp_path / "t", partition_cols=["run", "band"])
    pq.write_table(pa.table({"x": pa.nulls(0)}), tmp_path / "t/run=2/band=g/empty.parquet")
    (tmp_path / "t/_SUCCESS").touch()
    assert_same(read_all(tmp_path / "t"), {name: frame[name].to_numpy() for name in frame})


@pytest.mark.parametrize("options", [{}, {"chunks": True, "compression": "gzip", "shuffle": True}])
def test_hdf5_datasets(tmp_path, options):
    table = {"flux": np.arange(60, dtype=">f4").reshape(20, 3), "y": np.arange(20)}
    with h5py.File(tmp_path / "t.h5", "w", userblock_size=512) as file:
        for name, values in (table | {"wavelength": np.arange(3.0)}).items():
            file.create_dataset(f"stars/{name}", data=values, **options)
        file["stars/name"] = [f"é{row}" for row in range(20)]
    table["name"] = np.array([f"é{row}" for row in range(20)])
    for choice in (None, "STARS", "/stars"):
        source = open_source(tmp_path / "t.h5", choice)
        assert_same(
            source.read(list(source.columns), 4, 17), {n: v[4:17] for n, v in table.items()}
        )


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("dtype", "shape"), [(">f8", ()), ("i4", (3,)), ("f4,i8,S3", ())])
def test_hdf5_gzip_chunks(tmp_path, shuffle, dtype, shape):
    values = np.random.default_rng(0).integers(999, size=(10_000, *shape)).astype(dtype)
    with h5py.File(tmp_path / "t.h5", "w") as file:
        options = {"chunks": (3000, *shape), "compression": "gzip", "shuffle": shuffle}
        options["fillvalue"] = np.ones((), dtype)
        file.create_dataset("a", values.shape, dtype, **options)[3000:] = values[3000:]
        values = file["a"][:]
        damaged = file["a"].id.get_chunk_info(1).byte_offset + 100
    source = open_source(tmp_path / "t.h5")
    name, expected = ("f1", values["f1"]) if values.dtype.names else ("a", values)
    for start, stop in [(3001, 10_000), (0, 4000)]:
        assert_same(source.read([name], start, stop), {name: expected[start:stop]})
    with open(tmp_path / "t.h5", "r+b") as file:
        file.seek(damaged)
        file.write(b"corrupt")
    with pytest.raises(ReadError, match=r"t\.h5"):
        source.read([name], 3000, 10_000)


def test_whole_file_limit(tmp_path, monkeypatch):
    astropy_table().write(tmp_path / "t.xml", format="votable")
    monkeypatch.setattr(astropy_formats, "MAX_BYTES", 100)
    with pytest.raises(ReadError, match="must be read whole"):
        open_source(tmp_path / "t.xml")


def test_votable_may_not_point_elsewhere(tmp_path):
    (tmp_path / "t.xml").write_text(
        '<VOTABLE version="1.4"><RESOURCE><TABLE><FIELD name="a" datatype="unsignedByte"/><DATA>'
        f'<BINARY><STREAM href="file://{tmp_path}/t.xml"/></BINARY></DATA></TABLE></RESOURCE></VOTABLE>'
    )
    with pytest.raises(ReadError, match="only points to its rows"):
        open_source(tmp_path / "t.xml")


@pytest.mark.parametrize("name", ["absent.fits", "absent*.csv", "absent.zarr"])
def test_absent(tmp_path, name):
    with pytest.raises(ReadError, match="no such file"):
        open_source(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "table", "n_rows", "n_columns"),
    [
        ("ecalifa_global.csv", None, 895, 107),
        ("ecalifa_demo.ecsv", None, 895, 32),
        ("NGC4047_allpix.pipe3d.hdf5", "ELINES", 5544, 39),
        ("NGC4047_allpix.pipe3d.hdf5", "SFH", 5544, 139),
        ("gst_tests_small.fits", None, 10_000, 18),
        ("miles_spectra.h5", None, 984, 6),
        ("SDSS_QSO.tab.gz", None, 77_429, 15),
        ("sdss_qso_hats", None, 77_429, 18),
        ("sdss_qso_hats/sdss_qso", None, 77_429, 18),
        ("sdss_qso_hats/sdss_qso/dataset", None, 77_429, 18),
        ("skyserver_dr14.csv", None, 10_000, 18),
    ],
)
@pytest.mark.filterwarnings("error")
def test_real_files(shared, name, table, n_rows, n_columns):
    read = read_all(shared / "data" / name, table)
    assert [len(values) for values in read.values()] == [n_rows] * n_columns


@pytest.mark.parametrize(
    "name", ["ecalifa_global.csv", "gst_tests_small.fits", "skyserver_dr14.csv"]
)
def test_real_values_equal_astropys(shared, name):
    kind = "ascii.ecsv" if "califa" in name else None
    assert_same(
        read_all(shared / "data" / name),
        dict(Table.read(shared / "data" / name, format=kind).columns),
    )


def test_hats_is_in_sky_order_and_whole(shared, tmp_path):
    catalog = shared / "data/sdss_qso_hats/sdss_qso"
    starts = open_source(catalog).chunk_bounds("z")[:-1]
    assert (np.diff(read_all(catalog)["_healpix_29"][starts]) > 0).all()
    ignore = shutil.ignore_patterns("Npix=39.parquet")
    shutil.copytree(catalog, tmp_path / "copy", ignore=ignore)
    with pytest.raises(ReadError, match="should have 77,429 rows"):
        open_source(tmp_path / "copy")


@pytest.mark.parametrize("suffix", ["parquet", "fits", "csv"])
def test_a_part_named_like_a_readme_is_read(tmp_path, suffix):
    for value, name in enumerate(["a", "README", "readme_b"]):
        Table({"x": [value + 0.5]}).write(tmp_path / f"{name}.{suffix}")
    for name in ("ReadMe", "README.html", "readme.txt"):
        (tmp_path / name).write_text("Some notes")
    assert sorted(read_all(tmp_path)["x"]) == [0.5, 1.5, 2.5]
    (tmp_path / "readme_too.txt").write_text("More notes")
    with pytest.warns(DaskdrWarning, match=r"Not read from .*readme_too\.txt"):
        assert len(open_catalog(tmp_path)) == 3


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_long_identifiers_with_gaps_stay_exact(dtype):
    exact = [2**60 + 1, None, 2**60 + 3]
    ids = np.ma.array([2**60 + 1, 0, 2**60 + 3], dtype, mask=[0, 1, 0])
    catalog = open_catalog({"id": ids, "short": ids % 8})
    assert catalog.to_dask()["id"].compute().tolist() == exact
    dataset = catalog.to_xarray()
    assert dataset.id.values.tolist() == [2**60 + 1, dataset.id.attrs["_FillValue"], 2**60 + 3]
    np.testing.assert_array_equal(dataset.short, [1, np.nan, 3])
    assert open_catalog(dataset).to_dask()["id"].compute().tolist() == exact
    with pytest.warns(DaskdrWarning, match="rounds the long integers of .?id"):
        np.testing.assert_array_equal(catalog["id"], [2.0**60, np.nan, 2.0**60])
