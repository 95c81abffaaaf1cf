"""The text formats of astronomy's programs and archives, and VOTable."""

import gzip

import numpy as np
import pytest

from daskdr import open_catalog
from daskdr.catalog.formats import open_source
from daskdr.errors import DaskdrWarning, ReadError
from tests.catalog.formats.tables import assert_same, read_all

NAN = np.nan
RULE = "-" * 80 + "\n"
DESCRIPTION = (
    "Byte-by-byte Description of file: other.dat\n      stars*.dat\n"
    f"{RULE}   Bytes Format Units   Label     Explanations\n{RULE}"
    "   1-  4  A4    ---     Name      Name\n"
    "       6  A1    ---     DE-       Sign\n"
    "   8- 12  F5.2  mag     Vmag      *?=99.99 Brightness\n"
    f"  14- 17  I4    K       Teff      Temperature\n{RULE}"
)
CDS_ROWS = "0012 -  5.25 4000\nHD 1 + 99.99    -\nHD 2 -       ----\n"
CDS_TABLE = {
    "Name": ["0012", "HD 1", "HD 2"],
    "DE-": ["-", "+", "-"],
    "Vmag": [5.25, NAN, NAN],
    "Teff": [4000, NAN, NAN],
}


def saved(path, content):
    path.write_text(content)
    return path


def units(path, **options):
    return {name: column.unit for name, column in open_source(path, **options).columns.items()}


def test_sextractor_with_a_vector(tmp_path):
    head = "#   1 NUMBER  Serial\n#   2 FLUX_APER Aperture flux [count]\n"
    head += "#   4 MAG_AUTO Kron magnitude [mag]\n"
    path = saved(tmp_path / "t.cat", head + "  1  2.5  3.5  20.5\n  2  4.5  5.5  21.5\n")
    expected = {"FLUX_APER": [2.5, 4.5], "FLUX_APER_1": [3.5, 5.5], "MAG_AUTO": [20.5, 21.5]}
    assert_same(read_all(path), {"NUMBER": [1, 2], **expected})
    assert units(path)["MAG_AUTO"] == "mag"


def test_numbered_remarks_are_no_sextractor_header(tmp_path):
    path = saved(tmp_path / "t.txt", "# 1 First remark\n# 2 Second remark\ng r\n1.5 2.5\n")
    assert_same(read_all(path), {"g": [1.5], "r": [2.5]})


def test_cds_with_its_readme(tmp_path):
    saved(tmp_path / "ReadMe", "J/X/1 Stars\n" + DESCRIPTION + "Note on Vmag: none\n" + RULE)
    (tmp_path / "stars2.dat.gz").write_bytes(gzip.compress(CDS_ROWS.encode()))
    assert_same(read_all(saved(tmp_path / "stars1.dat", CDS_ROWS)), CDS_TABLE)
    assert_same(read_all(tmp_path / "stars2.dat.gz"), CDS_TABLE)
    assert_same(read_all(saved(tmp_path / "unlisted.dat", "g r\n1 2\n")), {"g": [1], "r": [2]})


@pytest.mark.parametrize(
    "top", ["J/X/1 Stars\n", "Title: Stars\n" + "  and more\n" * 9000], ids=len
)
def test_cds_and_mrt_under_their_description(tmp_path, top):
    description = DESCRIPTION.replace("\n      stars*.dat", "")
    assert_same(read_all(saved(tmp_path / "t.txt", top + description + CDS_ROWS)), CDS_TABLE)


@pytest.mark.parametrize("n_comments", [0, 9000])
def test_ipac_with_dashes(tmp_path, n_comments):
    head = "\\ a remark\n" * n_comments + "|  id|     g|\n|char|double|\n"
    path = saved(tmp_path / "t.tbl", head + "  007    1.5 \n    -      - \n")
    assert_same(read_all(path), {"id": ["007", "-"], "g": [1.5, NAN]})


def test_mesa_history_with_a_restart(tmp_path):
    head = '1 2\nversion mass\n"r1" 1.0\n\n1 2\nmodel_number log_L\n'
    path = saved(tmp_path / "history.data", head + "1 0.5\n2 9.5\n2 1.5\n3 2.5\n")
    with pytest.warns(DaskdrWarning, match="1 rows .* restart"):
        assert_same(read_all(path), {"model_number": [1, 2, 3], "log_L": [0.5, 1.5, 2.5]})


def test_daophot(tmp_path):
    head = "#K IRAF = V2 version %-23s\n#N ID    MAG      \\\n#U ##    magnitudes \\\n"
    path = saved(
        tmp_path / "t.mag", head + "#F %-9d  %-12.3f   \\\n#\n1        17.5\n2        INDEF\n"
    )
    assert_same(read_all(path), {"ID": [1, 2], "MAG": [17.5, NAN]})


def test_vizier_export_of_several_tables(tmp_path):
    path = saved(
        tmp_path / "asu.tsv",
        "#RESOURCE=yCat\n#Table\tJ_X_1_main:\n\nV\tMass\tlogg\nmag\t[Msun]\t[-]\n---\t---\t---\n"
        "1.5\t2.5\t3.5\n\n#Table\tJ_X_1_notes:\n\nJ\tK\nmag\tmag\n---\t---\n3\t4\n5\toops\n7\t8\n",
    )
    with pytest.raises(ReadError, match="2 tables: J_X_1_main, J_X_1_notes"):
        open_source(path)
    assert_same(read_all(path, "J/X/1/main"), {"V": [1.5], "Mass": [2.5], "logg": [3.5]})
    assert units(path, table=0) == {"V": "mag", "Mass": "dex(Msun)", "logg": "dex"}
    assert "line 15 has 'oops'" in open_source(path, "J_X_1_notes").faults["K"]


def test_ecsv_matrix_with_an_empty_cell(tmp_path):
    head = "# %ECSV 1.0\n# ---\n# datatype:\n"
    head += "# - {name: m, datatype: string, subtype: 'int8[2,1]'}\n"
    path = saved(tmp_path / "t.ecsv", head + 'm\n[[1],[2]]\n""\n')
    assert_same(read_all(path), {"m": [[1, 2], [NAN, NAN]]})


def votable(path, field, cells, tail=""):
    rows = "".join(f"<TR><TD>{k}</TD><TD>{cell}</TD></TR>" for k, cell in enumerate(cells))
    return saved(
        path,
        f'<VOTABLE version="1.4"><RESOURCE><TABLE><FIELD name="z" datatype="int"/>'
        f'<FIELD name="v" {field}/><DATA><TABLEDATA>{rows}</TABLEDATA></DATA></TABLE>{tail}'
        "</RESOURCE></VOTABLE>",
    )


def test_votable_arrays_of_one_length_are_a_vector(tmp_path):
    path = votable(
        tmp_path / "t.vot", 'datatype="float" arraysize="*" unit="Jy"', ["1 2", "", "3 4"]
    )
    assert_same(read_all(path), {"z": [0, 1, 2], "v": [[1, 2], [NAN, NAN], [3, 4]]})
    assert units(path)["v"] == "Jy"


@pytest.mark.parametrize(
    ("field", "cells", "reason"),
    [
        ('datatype="float" arraysize="*"', ["1 2", "3"], "varying length"),
        ('datatype="floatComplex"', ["1 2", "3 4"], "complex"),
        ('datatype="int" arraysize="2x2"', ["1 2 3 4"] * 2, "3 dimensions"),
    ],
)
def test_votable_column_of_unusable_type_is_left_out(tmp_path, field, cells, reason):
    path = votable(tmp_path / "t.vot", field, cells)
    assert_same(read_all(path), {"z": [0, 1]})
    with pytest.warns(DaskdrWarning, match=f"Left out of .*'v' .*{reason}"):
        assert open_catalog(path).columns == ["z"]


def test_truncated_query_is_announced(tmp_path):
    tail = '<INFO name="QUERY_STATUS" value="OVERFLOW"/>'
    with pytest.warns(DaskdrWarning, match="incomplete"):
        open_source(votable(tmp_path / "t.vot", 'datatype="int"', [1], tail))


@pytest.mark.parametrize("version", ["1.0", "1.1", "1.2", "1.4"])
def test_an_empty_cell_of_integers_is_missing_in_any_votable(tmp_path, version):
    content = (
        f'<?xml version="1.0"?><VOTABLE version="{version}"><RESOURCE><TABLE>'
        '<FIELD name="n" datatype="short"/><DATA><TABLEDATA><TR><TD/></TR><TR><TD>0</TD></TR>'
        "</TABLEDATA></DATA></TABLE></RESOURCE></VOTABLE>"
    )
    assert_same(read_all(saved(tmp_path / "t.vot", content)), {"n": [NAN, 0]})


@pytest.mark.parametrize(
    "remarks",
    [
        "#\n# Selected on flags, by hand\n",
        "# 7 6.5 5.5\n",
        "# Made by hand\n",
        "# Deep field stars\n",
    ],
)
def test_sextractor_with_remarks_below_its_header(tmp_path, remarks):
    head = "#   1 NUMBER\n#   2 X_IMAGE\n#   3 MAG_AUTO\n"
    path = saved(tmp_path / "t.cat", f"{head}{remarks} 1 2.5 20.5\n")
    assert_same(read_all(path), {"NUMBER": [1], "X_IMAGE": [2.5], "MAG_AUTO": [20.5]})


def test_names_below_numbered_remarks(tmp_path):
    path = saved(tmp_path / "t.txt", "# 1 First remark\n# 2 Second remark\n# g r\n1.5 2.5\n")
    assert_same(read_all(path), {"g": [1.5], "r": [2.5]})


def test_a_readme_as_a_browser_saves_it(tmp_path):
    saved(tmp_path / "ReadMe.txt", DESCRIPTION)
    assert_same(read_all(saved(tmp_path / "stars.dat", CDS_ROWS)), CDS_TABLE)


def test_fixed_width_under_a_double_rule(tmp_path):
    path = saved(tmp_path / "t.txt", "name    mag\n======  ====\nNGC 1   12.5\nIC 2\n")
    assert_same(read_all(path), {"name": ["NGC 1", "IC 2"], "mag": [12.5, NAN]})


def test_a_web_page_is_no_table(tmp_path):
    path = saved(tmp_path / "t.csv", "<!DOCTYPE html>\n<html>\n<p>Log in</p>\n</html>\n")
    with pytest.raises(ReadError, match="web page"):
        open_source(path)


def test_a_blank_row_of_vizier_is_a_row(tmp_path):
    head = "#Table\tJ_X_1_main:\n\nV\tN\tName\nmag\t \t \n---\t---\t---\n"
    blank = "   \t  \t  \n"
    path = saved(tmp_path / "asu.tsv", f"{head}{blank}1.5\t2\ta\n{blank}2.5\t3\tb\n\n")
    np.testing.assert_array_equal(open_catalog(path)["V"], [NAN, 1.5, NAN, 2.5])
