import gc
import gzip
import pickle

import dask
import numpy as np
import pytest
from astropy.table import MaskedColumn, Table

import daskdr
from daskdr.catalog import formats
from daskdr.catalog.formats import open_source
from daskdr.catalog.formats.text import TextSource
from daskdr.errors import DaskdrWarning, ReadError
from tests.catalog.formats.tables import assert_same, read_all

CLEAN = "id,g-r,kind\n1237648704577142822,1.5,a\n1237648704577142823,,b\n5,-2.25,c\n"
EXPECTED = {
    "id": [1237648704577142822, 1237648704577142823, 5],
    "g-r": [1.5, np.nan, -2.25],
    "kind": ["a", "b", "c"],
}
SPACED = CLEAN.replace(",,", ",nan,").replace(",", " ")
SPELLINGS = {
    "clean": CLEAN,
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "spaces": SPACED,
    "aligned": "  " + SPACED.replace(" ", " \t  ").replace("\n", " \n  "),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "CasJobs": "#Table1\n" + CLEAN,
    "title": "Bright galaxies, 2024\n\n" + CLEAN,
    "padded title": "Bright galaxies,,\n,,\n" + CLEAN,
    "title of three words": "Some bright galaxies\n\n" + SPACED,
    "commented names": "# From the survey\n#" + CLEAN,
    "commented spaced names": "# from the survey\n# " + SPACED,
    "comments and blank rows": CLEAN.replace("a\n", "a\n\n,,\n  \n# more\n") + "\n# end\n",
    "padded cells": CLEAN.replace(",", " , "),
    "quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "padded and quoted": CLEAN.replace(",a", ', "a"').replace(",", ", "),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing delimiters on rows": CLEAN.replace("\n", ",\n").replace("kind,", "kind"),
    "units and a rule": CLEAN.replace("kind\n", "kind\n,mag,\n---,---,---\n"),
    "dashes for units": CLEAN.replace("kind\n", "kind\n-,-,\n"),
    "grouped identifier": CLEAN.replace("1237648704577142823", '"1,237,648,704,577,142,823"'),
    "Fortran": CLEAN.replace("1.5", "+0.15D+01"),
    "whole numbers with a point": CLEAN.replace("22,", "22.0,"),
    **{null: CLEAN.replace(",,", f",{null},") for null in ("null", "NA", "--", " NULL ")},
}


@pytest.fixture
def text(tmp_path):
    def save(content, name="t.csv"):
        (tmp_path / name).write_bytes(content.encode())
        return tmp_path / name

    return save


@pytest.fixture
def in_pieces(tmp_path, monkeypatch):
    """Treat small files as large ones: in many pieces, through scratch space."""
    monkeypatch.setattr(formats, "_HELD_TEXT_BYTES", 0)
    with dask.config.set({"daskdr.block-size": 2000, "temporary-directory": tmp_path / "scratch"}):
        yield tmp_path / "scratch"


def numbered(count, changes):
    rows = [changes.get(row, f"{row},{row}") for row in range(count)]
    return "a,b\n" + "\n".join(rows) + "\n"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_ordinary_files_equal_the_clean_one(text, spelling):
    assert_same(read_all(text(SPELLINGS[spelling])), EXPECTED)


def test_units_row_and_numeric_names(text):
    source = open_source(text("teff,3500,3501\n[K],Jy,Jy\n5000,1.5,2\n6000,2.5,3\n"))
    assert {c.name: c.unit for c in source.columns.values()} == {
        "teff": "K",
        "3500": "Jy",
        "3501": "Jy",
    }
    assert source.n_rows == 2


def test_file_without_names_keeps_its_first_row(text):
    with pytest.warns(DaskdrWarning, match="col1 to col2"):
        assert_same(read_all(text("1 2\n3 4\n")), {"col1": [1, 3], "col2": [2, 4]})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "content",
    [
        'a,b\n"58,052.5",0.5\n912.25,1.5\n"-1,234,567",2\n',
        'a,b\n"58,052.5",0.5\n912.25,1.5\n"-1,234,567.0",2\n',
        "a;b\n58.052,5;0,5\n912,25;1,5\n-1.234.567,0;2\n",
    ],
)
def test_marks_of_thousands_that_leave_no_doubt_are_read(text, content):
    assert_same(read_all(text(content)), {"a": [58052.5, 912.25, -1234567], "b": [0.5, 1.5, 2]})


def test_a_column_of_doubtful_commas_is_announced_as_text(text):
    with pytest.warns(DaskdrWarning, match="'a' .* line 2 has '58,052'.* read as text"):
        open_source(text('a,b,c\n"58,052",0.5,1.5\n"1,234",1.5,2.5\n'))


def test_row_of_nulls_is_a_row(text):
    assert_same(read_all(text("a,b\n1.5,2.5\nnan,nan\n")), {"a": [1.5, np.nan], "b": [2.5, np.nan]})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2,3\n4,5,6\n", "line 1 has 2 names, but line 2 has 3 fields"),
        ("# note\na b c d\n1 2 3\n4 5 6\n", "line 2 has 4 names, but line 3 has 3 fields"),
        ("a,b,c\n1,2,3\n\n4,5,6\n7,8", "line 5 should have 3 fields but has 2"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "line 4 should have 2 fields but has 3"),
        ('a,b\n"1,234",2\n"5,678",3\n', "'1,234' on line 2 may mark decimals or thousands"),
        ("a;b\n1,5;2\n2,5;2\n1.234;3\n", "line 4 has '1.234'"),
        ('a,b\n1,x\n2,"y\n3,z\n', "line 3 opens a quote"),
        ("# %ECSV 1.0\n# ---\n# datatype: [\na b\n", "ECSV header is damaged"),
        ("a,b,a\n1,2,3\n", "2 columns named 'a'"),
        ("a,b\n1,2\n\n3,oops\n5,6\n", "'b' .* line 4 has 'oops'"),
        ("# nothing\n", "holds no table"),
        ("", "is empty"),
        ("a\0,\0b\0", "nor UTF-8 text"),
    ],
)
def test_faults_are_named(text, content, message):
    with pytest.raises(ReadError, match=message):
        read_all(text(content))


def test_limits(text):
    with pytest.raises(ReadError, match="the limit"):
        open_source(text("a" * (17 * 2**20)))
    with pytest.raises(ReadError, match="the limit is 100,000"):
        open_source(text(",".join(f"c{n}" for n in range(100_001)) + "\n" + "1," * 100_000 + "1\n"))


def test_late_decimal_and_late_huge_identifier(text, in_pieces):
    table = read_all(text(numbered(1000, {990: f"{2**64 - 1},0.5"})))
    assert table["a"].tolist() == [2**64 - 1 if row == 990 else row for row in range(1000)]
    assert table["b"].tolist() == [0.5 if row == 990 else row for row in range(1000)]


def test_late_faults_name_their_line(text, in_pieces):
    source = open_source(text(numbered(1000, {900: "900,bad"})))
    assert source.read(["a"], 0, 1000)["a"].tolist() == list(range(1000))
    assert "line 902 has 'bad'" in source.faults["b"]
    with pytest.raises(ReadError, match="line 802 should have 2"):
        open_source(text(numbered(1000, {800: "800"})))


def test_column_that_turns_out_to_be_text(text, in_pieces):
    words = {row: f"{row},{row}A" for row in range(500, 1000)} | {0: "0,07"}
    with pytest.warns(DaskdrWarning, match="line 502 has '500A'.* read as text"):
        values = read_all(text(numbered(1000, words)))["b"]
    assert values[[0, 1, 999]].tolist() == ["07", "1", "999A"]


@pytest.mark.parametrize("cell", ["missing", "<{}e-3", "({})"])
def test_numbers_among_mostly_other_cells_are_announced(text, cell):
    with pytest.warns(DaskdrWarning, match="line 2 has .* read as text"):
        open_source(text(numbered(100, {row: f"{row},{cell.format(row)}" for row in range(80)})))


@pytest.mark.parametrize("inch_mark", [False, True])
def test_pieces_never_split_a_quoted_cell(text, in_pieces, inch_mark):
    rows = {row: f'{row},"x\n{row},""y""\nz"' for row in range(500)}
    expected = [f'x\n{row},"y"\nz' for row in range(500)]
    if inch_mark:
        rows[3], expected[3] = '3,5" wide', '5" wide'
    assert_same(read_all(text(numbered(500, rows))), {"a": np.arange(500), "b": expected})


def test_scratch_is_shared_then_removed(tmp_path, in_pieces):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(numbered(5000, {}).encode()))
    source = open_source(tmp_path / "t.csv.gz")
    assert source.n_rows == 5000
    (tmp_path / "t.csv.gz").unlink()
    pickled = pickle.dumps(source)
    assert len(pickled) < 5000
    assert pickle.loads(pickled).read(["b"], 700, 4200)["b"].tolist() == list(range(700, 4200))
    gc.collect()
    assert len(list(in_pieces.glob("*/*/"))) == 1
    del source
    gc.collect()
    assert not list(in_pieces.iterdir())


def test_truncated_gzip(tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(numbered(5000, {}).encode())[:-99])
    with pytest.raises(ReadError, match=r"t\.csv\.gz: Compressed file ended"):
        open_source(tmp_path / "t.csv.gz")


def test_bytes_that_are_not_utf8_spoil_only_their_character(tmp_path):
    (tmp_path / "t.csv").write_bytes("a,b\n1.5,Müller\n".encode("latin-1"))
    assert_same(read_all(tmp_path / "t.csv"), {"a": [1.5], "b": ["M\ufffdller"]})


@pytest.fixture
def parsed(in_pieces, monkeypatch):
    """The columns of each parse of a whole file, of which only a few lines are sampled."""
    monkeypatch.setattr("daskdr.catalog.formats.text._SAMPLE_BYTES", 0)
    parses, parse = [], TextSource._parse
    monkeypatch.setattr(
        TextSource,
        "_parse",
        lambda s, f, names, **k: parses.append(names) or parse(s, f, names, **k),
    )
    return parses


def wide(changes):
    rows = [changes.get(row, f"{row},{row % 7}.5,{row % 11},x,1,2,3") for row in range(1000)]
    return "a,b,c,d,e,f,g\n" + "\n".join(rows) + "\n"


def test_a_fit_parses_only_its_columns_once(text, parsed, tmp_path):
    path = text(wide({500: "500,3.5,0.25,x,1,2,oops", 600: ",,,,,,", 700: ",,,x,1,2,3"}))
    catalog = daskdr.open_catalog(path)
    with pytest.warns(DaskdrWarning, match="1 of 999 rows"):
        daskdr.SIR().fit(catalog[["a", "b"]], catalog["c"])
    assert parsed == [["a", "b", "c"]]
    earlier = pickle.dumps(catalog.source)
    assert np.asarray(catalog["e"]).tolist() == [1] * 999
    assert "line 502 has 'oops'" in catalog.source.faults["g"]
    assert parsed[1:] == [list("abcdefg")]
    assert pickle.loads(earlier).read(["c"], 500, 501)["c"] == 0.25
    daskdr.convert(path, tmp_path / "c.zarr", columns=["c"])
    assert read_all(tmp_path / "c.zarr")["c"][500] == 0.25


def test_a_column_of_unknown_kind_is_parsed_at_once(text, parsed):
    rows = {row: f"{row},{'remark' * (row == 777)}" for row in range(1000)}
    source = open_source(text(numbered(1000, rows)))
    assert source.columns["b"].is_text


def test_a_file_that_changes_before_it_is_parsed(text, parsed):
    source = open_source(text(wide({})))
    text(wide({3: "3333333,3.5,3,x,1,2,3"}))
    with pytest.raises(ReadError, match="has changed since it was opened"):
        source.prepare(["a"])


@pytest.mark.parametrize("delimiter", [" ", ","])
@pytest.mark.parametrize("method", ["null_value", "data_mask"])
def test_ecsv_whatever_its_suffix(tmp_path, delimiter, method):
    table = Table(
        {
            "code": ["007", "NA", "a  b"],
            "n": MaskedColumn([1, -99, 3], mask=[0, 1, 0], dtype="i2", description="Count: all"),
            "seen": [True, False, True],
            "flux": MaskedColumn([[1, 2], [3, 4], [5, 6.5]], mask=np.eye(3, 2), unit="Jy"),
        }
    )
    options = {"delimiter": delimiter, "serialize_method": method}
    table.write(tmp_path / "t.dat", format="ascii.ecsv", **options)
    assert_same(read_all(tmp_path / "t.dat"), dict(table.columns))
    columns = open_source(tmp_path / "t.dat").columns
    assert (columns["flux"].unit, columns["n"].description) == ("Jy", "Count: all")
    assert columns["n"].dtype == np.int16


QUOTED_NUMBERS = {
    "beside bare ones": ('a,b\n"1",2.5\n"2.10",3.5\n', ["1", "2.10"]),
    "aligned": ('  b     a\n2.5  "1"\n 3.5   "2"\n', ["1", "2"]),
    "aligned, beside text": ('s  a   b\n"x"  1   2.5\n"y"  2   3.5\n', [1, 2]),
    "all": ('a,b\n"1","2.5"\n"2","3.5"\n', [1, 2]),
    "all but the nulls": ('a,c,b\n"1",NULL,"2.5"\n"2","7","3.5"\n', [1, 2]),
    "for their commas": ('a,b\n"1,234.5",2.5\n"2,000.5",3.5\n', [1234.5, 2000.5]),
}


@pytest.mark.parametrize(("content", "expected"), QUOTED_NUMBERS.values(), ids=QUOTED_NUMBERS)
def test_quotes_mark_text_where_numbers_have_none(tmp_path, content, expected):
    (tmp_path / "t.txt").write_text(content)
    table = read_all(tmp_path / "t.txt")
    assert (table["a"].tolist(), table["b"].tolist()) == (expected, [2.5, 3.5])


@pytest.mark.parametrize("north", ["05", "+05", "5"])
@pytest.mark.parametrize("n_before", [1, 3000])
def test_degrees_of_minus_zero_keep_their_sign(tmp_path, north, n_before):
    path = tmp_path / "t.csv"
    path.write_text("d,m,flag\n" + f"{north},30,0\n" * n_before + "-00,30,0\n00,30,1\n-1,30,0\n")
    with dask.config.set({"daskdr.block-size": 8000}):
        catalog = daskdr.open_catalog(path, derive={"dec": "copysign(abs(d) + m/60, d)"})
        assert np.asarray(catalog["dec"])[-4:].tolist() == [5.5, -0.5, 0.5, -1.5]
        assert np.asarray(catalog["flag"]).dtype == np.int64
