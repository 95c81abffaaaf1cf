import csv
import json
import os
import tempfile
from collections import Counter

import dask
import numpy as np
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from astropy.table import Table
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from daskdr.catalog.formats import open_source
from daskdr.catalog.source import Column
from daskdr.catalog.writing import zarr_writer
from daskdr.catalog.writing.job import null_value
from daskdr.errors import OutputError
from tests.catalog.formats.tables import assert_same, read_all, write

TYPED_FORMATS = ["zarr", "parquet", "fits", "ecsv"]
NUMBER_TYPES = ["?", "i1", "u1", "i2", "u2", ">i4", "u4", "i8", "u8", "f2", "f4", ">f8"]
NAMES = ["g-r", "[OIII]5007", "a/b", "a_b", "Z", "z", "x y", "row", "#n", "1", "it's", 'a,"b"']
NAMES += ["zarr.json", "null", "x" * 68]
WORDS = st.from_regex(r"""[a-zé]([a-z0-9 ,;"'#]{0,6}[a-z])?x""", fullmatch=True)
LABELS = st.sampled_from(["-05:10:00", "+12 30 00.5", "007", "#1", "", "a\\b", "-05d10m00s"])
WORDS |= LABELS


@st.composite
def tables(draw, types=NUMBER_TYPES, widths=((), (1,), (3,))):
    n_rows = draw(st.integers(1, 40))
    table = {"position": np.arange(n_rows)}
    for name in draw(st.lists(st.sampled_from(NAMES), unique=True, max_size=6)):
        shape = (n_rows, *draw(st.sampled_from(widths)))
        values = draw(arrays(draw(st.sampled_from(types)), shape))
        if values.dtype.kind != "f" and draw(st.booleans()):
            if values.itemsize == 8:  # One value of the type must be free to stand for a null.
                values[values == null_value(Column(name, values.dtype))] = 2**62 + 1
            values = np.ma.masked_array(values, draw(arrays(bool, shape)))
        table[name] = values
    table["name"] = np.array(draw(st.lists(WORDS, min_size=n_rows, max_size=n_rows)), object)
    table["name"][0] = "text"  # CSV has no types, so a column of digits alone would be numbers.
    return table, sorted(draw(st.lists(st.integers(0, n_rows), max_size=3)))


def read_elsewhere(path):
    """The table as the format's usual library reads it."""
    if path.endswith(".parquet"):
        return {name: np.array(v, object) for name, v in pq.read_table(path).to_pydict().items()}
    if path.endswith(".zarr"):
        group = zarr.open_group(path)
        arrays = {
            name: group[key] for name, key in json.loads(group.attrs["daskdr_columns"]).items()
        }
        return {
            name: np.ma.masked_equal(a[...], a.fill_value) if "_FillValue" in a.attrs else a[...]
            for name, a in arrays.items()
        }
    table = Table.read(path)
    table.convert_bytestring_to_unicode()
    if path.endswith(".csv"):  # astropy takes the words True and False for text.
        for name in table.colnames[1:-1]:
            if table[name].dtype.kind == "U":
                table[name] = np.ma.masked_array(table[name] == "True", np.ma.getmask(table[name]))
    return dict(table.columns)


def round_trip(extension, table, cuts):
    with tempfile.TemporaryDirectory() as folder, dask.config.set({"daskdr.block-size": 900}):
        write(f"{folder}/t.{extension}", table, cuts)
        beside = [".t.csv.daskdr-checksum"] if extension == "csv" else []
        assert sorted(os.listdir(folder)) == [*beside, f"t.{extension}"]
        read = read_all(f"{folder}/t.{extension}")
        assert_same(read_elsewhere(f"{folder}/t.{extension}"), table)
    assert list(read) == list(table)
    assert_same(read, table)


@pytest.mark.parametrize("extension", TYPED_FORMATS)
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(tables())
def test_round_trip(extension, case):
    round_trip(extension, *case)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(tables(["?", "i2", "i8", "u8", "f8"], [()]))
def test_round_trip_through_csv(case):
    round_trip("csv", *case)


@pytest.mark.parametrize("extension", [*TYPED_FORMATS, "csv"])
def test_no_rows(tmp_path, extension):
    write(tmp_path / f"t.{extension}", {"a": np.ones(0), "b": np.array([], object)})
    assert_same(read_all(tmp_path / f"t.{extension}"), {"a": [], "b": []})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("extension", TYPED_FORMATS)
def test_other_programs_read_ours(tmp_path, extension):
    table = {
        "id": np.array([2**63 - 1, 5]),
        "big": np.array([2**64 - 1, 5], "u8"),
        "n": np.ma.masked_array([-99, 4], [True, False]),
        "flux": np.array([[1.5, 2], [3, 4]]),
        "name": np.array(["a b", "c"]),
    }
    columns = [Column(name, values.dtype) for name, values in table.items()]
    columns[3] = Column("flux", np.dtype(float), 2, ("g", "r"), "Jy", "Flux: 'total' " * 8 + "sum")
    write(path := tmp_path / f"t.{extension}", table, [1], columns)
    flux = open_source(path).columns["flux"]
    assert (flux.unit, flux.description) == ("Jy", columns[3].description)
    if extension == "zarr":
        dataset = xr.open_zarr(path)
        assert dataset["flux"].attrs["units"] == "Jy"
        assert_same({name: dataset[name].values for name in table}, table)
    elif extension == "parquet":
        assert pq.read_table(path).to_pydict() == {name: v.tolist() for name, v in table.items()}
    else:
        theirs = Table.read(path)
        assert theirs["flux"].unit == "Jy"
        assert_same(dict(theirs.columns), table)


def test_masked_64_bit_identifiers(tmp_path):
    table = {"id": np.ma.masked_array(np.array([2**64 - 2, 0, 1], "u8"), [0, 0, 1])}
    for extension in TYPED_FORMATS:
        round_trip(extension, table, [1])
    table["id"][0] += np.uint64(1)
    with pytest.raises(OutputError, match="Write Parquet instead"):
        write(tmp_path / "t.zarr", table)


def test_csv_is_inert_in_a_spreadsheet(tmp_path):
    cells = [
        "=1+1",
        "+x",
        "-x",
        "@SUM(A1)",
        "\t=1",
        " =1",
        "-1+1",
        "-2+cmd|x!A0",
        "+1:2*A1",
        "plain",
    ]
    write(tmp_path / "t.csv", {"=cmd()": np.array(cells), "v": -np.ones((10, 2))})
    with open(tmp_path / "t.csv", newline="") as file:
        names, *rows = csv.reader(file)
    assert names == ["'=cmd()", "v[0]", "v[1]"]
    assert [row[0] for row in rows] == [*(f"'{cell}" for cell in cells[:-1]), "plain"]
    assert rows[0][1] == "-1"


def test_csv_keeps_signed_angles(tmp_path):
    table = {"dec": np.array(["-05:10:00", "+12:30:00.5", "-00 10 00", "-5d10m3s", "-5°10'3\""])}
    write(tmp_path / "t.csv", table)
    assert_same(read_all(tmp_path / "t.csv"), table)
    assert_same(dict(Table.read(tmp_path / "t.csv").columns), table)


@pytest.mark.parametrize("name", ["x" * 69, "'" * 35, "a ", "", "Hα"])
def test_a_name_that_fits_cannot_hold_is_refused(tmp_path, name):
    with pytest.raises(OutputError, match="FITS cannot name a column"):
        write(tmp_path / "t.fits", {name: np.ones(2)})
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("extension", ["csv", "ecsv"])
def test_a_name_with_a_line_break_is_refused_in_text(tmp_path, extension):
    with pytest.raises(OutputError, match="line break"):
        write(tmp_path / f"t.{extension}", {"a\nb": np.ones(2)})


@pytest.mark.parametrize("extension", [*TYPED_FORMATS, "csv"])
@pytest.mark.parametrize(
    "table",
    [
        {"plate": np.array(["007", "010"]), "x": np.ones(2)},
        {"x": np.ma.array([1.5, 2], mask=[0, 1]), "name": np.array(['5" a,b', ""])},
        {"month": np.array(["05", "12"])},
        {"label": np.array(["NA", "null", " a", "--", "x"])},
        {"4861": np.array([1.5, 2.5]), "name": np.array(["a", "b"])},
        {"id": np.ma.array([2**62 + 1, 2, 3], mask=[0, 1, 0]), "name": np.array(["a", "", "b"])},
        {"id": np.ma.array([1, 2, 3], mask=[1, 0, 1]), "n": np.ma.array([1, 2, 3], mask=[1, 0, 1])},
    ],
)
def test_labels_and_rows_of_nulls_come_back(tmp_path, extension, table):
    write(tmp_path / f"t.{extension}", table)
    assert_same(read_all(tmp_path / f"t.{extension}"), table)


def test_each_chunk_is_written_once(tmp_path, monkeypatch):
    writes, created = Counter(), zarr_writer.created
    monkeypatch.setattr(
        zarr_writer, "created", lambda file: writes.update([file.path]) or created(file)
    )
    table = {"a": np.arange(1000.0), "zero": np.zeros(1000)}
    with dask.config.set({"daskdr.block-size": 128 * 16}):
        write(tmp_path / "t.zarr", table, range(30, 1000, 30))
    assert set(writes.values()) == {1}
    assert len(list((tmp_path / "t.zarr/zero/c").iterdir())) == 8
    assert_same(read_all(tmp_path / "t.zarr"), table)


@pytest.mark.parametrize("extension", [*TYPED_FORMATS, "csv"])
def test_text_of_digits_and_a_column_named_like_a_mask_come_back(tmp_path, extension):
    table = {"a": np.array([1.5, 2.5]), "a.mask": np.array([True, False])}
    table |= {"field": np.array(["1", "2"]), "label": np.array(["1.10", "1e5"])}
    write(tmp_path / f"t.{extension}", table)
    assert_same(read_all(tmp_path / f"t.{extension}"), table)
