"""Which line names the columns, which lines are rows, and how a user overrules the guess."""

import dask
import numpy as np
import pandas as pd
import pytest

import daskdr
from daskdr.catalog import formats
from daskdr.catalog.formats import open_source
from daskdr.cli.options import reading
from daskdr.errors import DaskdrWarning, InputError, ReadError
from daskdr.workflows.features import default_columns
from tests.catalog.formats.tables import assert_same, read_all

ROWS = "1.5 2.5 3.5\n4.5 5.5 6.5\n"
STARS = {"mass": [1.5, 4.5], "radius": [2.5, 5.5], "teff": [3.5, 6.5]}
NAN = np.nan


@pytest.fixture
def text(tmp_path):
    def save(content, name="t.txt"):
        (tmp_path / name).write_text(content)
        return tmp_path / name

    return save


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "head",
    [
        "# mass radius teff\n# Msun Rsun K\n",
        "# mass radius teff\n# [Msun] [Rsun] [K]\n",
        "# mass radius teff\n# chosen by signal\n",
        "# stars of M67\n# mass radius teff\n",
        "# mass radius teff\n# (1) (2) (3)\n# ---- ---- ----\n",
        "# seed = 3\n# Columns: mass radius teff\n",
        "# mass radius teff\n#9.5 9.5 9.5\n",
        "# not these names\nmass radius teff\n",
        "mass radius teff\n\nMsun Rsun K\n",
        "# a remark\n" * 20_000 + "mass radius teff\n",
    ],
    ids=range(10),
)
def test_names_are_found_among_other_lines(text, head):
    assert_same(read_all(text(head + ROWS)), STARS)


@pytest.mark.parametrize(
    ("head", "readings", "line"),
    [
        ("# a b c\n# mass radius teff\n", "header=1 for a, b, c; or header=2 for mass", 2),
        ("# mass radius teff\n# F1 E1 F2\n", "header=1 for mass, .*header=2 for F1", 1),
        ("my bright stars\nmass radius teff\n", "header=1 for my, .*header=2 for mass", 2),
        ("mass radius teff\nsolar suns kelvins\n", "header=1 for mass, .*header=2 for solar", 1),
    ],
)
def test_two_readings_are_shown_and_either_can_be_chosen(text, head, readings, line):
    with pytest.raises(ReadError, match=readings):
        open_source(text(head + ROWS))
    assert_same(read_all(text(head + ROWS), header=line), STARS)


def test_units_do_not_stand_in_for_miscounted_names(text):
    with pytest.raises(ReadError, match="line 1 has 4 names"):
        open_source(text("mass radius eff temp\nMsun Rsun K\n" + ROWS))


def test_options_on_the_command_line():
    options = reading(format="csv", delimiter="tab", header="2")
    assert (options["format"], options["delimiter"], options["header"]) == ("csv", "tab", 2)
    assert [reading(header=text)["header"] for text in ("a,b", "none")] == [["a", "b"], "none"]


def test_whole_numbers_over_decimals_may_be_names(text):
    path = text("3500 3501 3502\n" + ROWS)
    with pytest.raises(ReadError, match=r"header=1 for 3500, .*header='none'"):
        open_source(path)
    assert read_all(path, header=1)["3501"].tolist() == [2.5, 5.5]
    assert read_all(path, header="none")["col2"].tolist() == [3501, 2.5, 5.5]
    assert list(read_all(text("0 1 2\n" + ROWS))) == ["0", "1", "2"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("content", "first"),
    [
        ("name,g,r\nA,-,-\nB,1.5,2.5\nC,1.5,2.5\n", "name"),
        ("name g r\nA ----- -----\nB 1.5 2.5\nC 1.5 2.5\n", "name"),
        ("# name g r\nA nan nan\nB 1.5 2.5\nC 1.5 2.5\n", "name"),
        ('"","g","r"\n"A",NA,NA\n"B",1.5,2.5\n"C",1.5,2.5\n', "row_id"),
        ('"g" "r"\n"A" NA NA\n"B" 1.5 2.5\n"C" 1.5 2.5\n', "row_id"),
        ("| name | g | r |\n| A | | |\n| B | 1.5 | 2.5 |\n| C | 1.5 | 2.5 |\n", "name"),
        ("name\tg\tr\nS\tN\tN\nA\t\t\nB\t1.5\t2.5\nC\t1.5\t2.5\n", "name"),
        ("name   g   r\n---- --- ---\n   A\n   B 1.5 2.5\n   C 1.5 2.5\n", "name"),
    ],
)
def test_first_row_without_numbers_is_a_row(text, content, first):
    expected = {first: ["A", "B", "C"], "g": [NAN, 1.5, 1.5], "r": [NAN, 2.5, 2.5]}
    assert_same(read_all(text(content)), expected)


@pytest.mark.parametrize("mark", [" ", ",", "\t"])
def test_commented_rows_are_left_out_and_counted(text, mark):
    path = text('name g\nA 1.5\n#B 9.5\n# a 5" "gap\n"#C\nD" 3.5\n'.replace(" ", mark))
    with pytest.warns(DaskdrWarning, match="1 rows .* commented out"):
        assert_same(read_all(path), {"name": ["A", "#C\nD"], "g": [1.5, 3.5]})


@pytest.mark.filterwarnings("error")
def test_stated_options_overrule_the_guess(text):
    assert_same(read_all(text("hue,g\n#f00,1\n"), format="csv"), {"hue": ["#f00"], "g": [1]})
    assert_same(read_all(text("a:b c\n1:2\n"), delimiter=":"), {"a": [1], "b c": [2]})
    assert_same(read_all(text(ROWS), header=list(STARS)), STARS)
    assert_same(
        read_all(text("x y z\n1 2 3\n" * 300 + "mass radius teff\n" + ROWS), header=601), STARS
    )
    path = text("y;x\n" + "".join(f"{k % 7};{k % 7 + k % 3}\n" for k in range(60)))
    assert len(daskdr.open_catalog(path, delimiter=";", header="none")) == 61


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "excel"}, "is one of text, csv"),
        ({"delimiter": "::"}, "is one character"),
        ({"header": 0}, "counted from 1"),
        ({"header": 9}, "line 9 has no names"),
        ({"header": ["a", "b"]}, "has 2 names, but line 1 has 3 fields"),
        ({"format": "ipac", "header": 1}, "do not apply to ipac"),
    ],
)
def test_bad_options(text, options, message):
    with pytest.raises(InputError, match=message):
        daskdr.open_catalog(text(ROWS), **options)


def test_our_own_csv_keeps_numeric_names_and_empty_rows(tmp_path):
    table = {"3500": np.array([NAN, 1, 2]), "3501": np.array([NAN, 3, 4])}
    daskdr.convert(table, tmp_path / "t.csv")
    assert_same(read_all(tmp_path / "t.csv"), table)


def test_an_index_that_pandas_added_is_no_predictor(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, 2)), rng.integers(0, 10**6, 60), ["x", "y"])
    frame.to_csv(tmp_path / "once.csv")
    pd.read_csv(tmp_path / "once.csv").to_csv(tmp_path / "twice.csv")
    choice = default_columns(daskdr.open_catalog(tmp_path / "twice.csv"), "y")
    assert set(choice.left_out) == {"row_id", "Unnamed: 0"}


@pytest.mark.parametrize("in_pieces", [False, True])
@pytest.mark.parametrize(
    ("usual", "late"),
    [("123456", "012345"), (str(2**64 - 1), "-1"), (str(2**62 + 1), "0.5"), ("1", "9" * 25)],
)
def test_labels_that_a_number_would_alter_are_text(text, usual, late, in_pieces):
    cells = [usual] * 400 + ["7"] * 900 * (late != "012345") + [late]
    with dask.config.set({"daskdr.block-size": 2000} if in_pieces else {}):
        assert read_all(text("id,g\n" + "".join(f"{c},1\n" for c in cells)))["id"].tolist() == cells


def test_padded_labels_in_one_part_only(text):
    parts = [text("id,h\n0123,05\n", "1.csv"), text("id,h\n4567,11\n", "2.csv")]
    assert_same(read_all(parts), {"id": ["0123", "4567"], "h": [5, 11]})


@pytest.mark.parametrize("held_bytes", [0, 2**20])
@pytest.mark.parametrize("name", ["in.csv", "in.csv.gz"])
def test_predict_copies_labels_as_they_are_spelt(tmp_path, monkeypatch, name, held_bytes):
    monkeypatch.setattr(formats, "_HELD_TEXT_BYTES", held_bytes)
    x = np.random.default_rng(0).normal(size=100)
    labels = {"obsid": [f"{k:05d}" for k in range(100)], "koi": [f"7.{k:02d}" for k in range(100)]}
    pd.DataFrame({**labels, "x": x, "y": x + x**3}).to_csv(tmp_path / name, index=False)
    model = daskdr.analyze(tmp_path / name, "y", features=["x"], method="sir", delimiter=",")
    daskdr.predict(model, tmp_path / name, tmp_path / "out.csv", keep=[*labels, "x"], header=1)
    written = pd.read_csv(tmp_path / "out.csv", dtype=str)
    assert written[list(labels)].to_dict("list") == labels
    assert list(map(float, written["x"])) == x.tolist()


def test_a_first_row_of_angles_is_no_header(tmp_path):
    rows = "A 10:00:00 -00:10:00\nB 11:00:00 +01:10:00\n"
    (tmp_path / "bare.txt").write_text(rows)
    with pytest.warns(DaskdrWarning, match="no line of 3 names"):
        assert read_all(tmp_path / "bare.txt")["col1"].tolist() == ["A", "B"]
    (tmp_path / "named.txt").write_text(f"# name ra dec\n{rows}")
    assert read_all(tmp_path / "named.txt")["name"].tolist() == ["A", "B"]


def test_a_commented_row_may_be_indented_with_a_tab(tmp_path):
    (tmp_path / "t.txt").write_text("name ra dec\nA 1.5 2.5\n\t#B 1.5 2.5\nC 1.5 2.5\n")
    with pytest.warns(DaskdrWarning, match="commented out"):
        assert read_all(tmp_path / "t.txt")["name"].tolist() == ["A", "C"]
