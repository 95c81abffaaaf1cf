"""Random tables, written by each text format's reference library, read back equal."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from astropy.table import MaskedColumn, Table

from tests.catalog.formats.tables import assert_same, read_all

AWKWARD = ["g-r", "[Fe/H]", "2MASS", "log M*", "σ", "a,b", "class", "e.V", "Na", "x;y", "flux_1"]
PLAIN = [f"c_{number}" for number in range(len(AWKWARD))]
WORDS = ["star", "NGC 12", "a,b", 'say "x"', "5A", "Müller", "-05:10:00", "a#b"]
DTYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8", "?"]
SIGNED = ["i2", "i4", "i8", "f4", "f8"]


def by_pandas(table, path, **options):
    frame = pd.DataFrame({c.name: pd.array(c.tolist(), object) for c in table.itercols()})
    frame.to_csv(path, index=False, **options)


def by_astropy(table, path, **options):
    table.write(path, **options)


def binary_votable(table, path):
    table["kind"] = table["kind"].filled("")  # astropy would write the text under the mask.
    table.write(path, format="votable", tabledata_format="binary2")


def astropy_text(kind, **options):
    return partial(by_astropy, format=f"ascii.{kind}", **options)


# The writer, and the names, types and words that its format can hold.
FORMATS = {
    "pandas csv": (by_pandas, AWKWARD, DTYPES, WORDS),
    "pandas tsv": (partial(by_pandas, sep="\t", na_rep="NA"), AWKWARD, DTYPES, WORDS),
    "pandas spaces": (partial(by_pandas, sep=" ", na_rep="nan"), AWKWARD, DTYPES, WORDS),
    "pandas semicolons": (partial(by_pandas, sep=";"), AWKWARD, DTYPES, WORDS),
    "csv": (astropy_text("csv"), AWKWARD, DTYPES, WORDS),
    "basic": (astropy_text("basic"), AWKWARD, DTYPES, WORDS),
    "tab": (astropy_text("tab"), AWKWARD, DTYPES, WORDS),
    "rdb": (astropy_text("rdb"), AWKWARD, DTYPES, WORDS),
    "commented names": (astropy_text("commented_header"), AWKWARD, DTYPES, WORDS),
    "bars": (astropy_text("fixed_width"), AWKWARD, DTYPES, WORDS[:3]),
    "ruled": (astropy_text("fixed_width_two_line"), PLAIN, DTYPES, WORDS[:3]),
    "ecsv": (astropy_text("ecsv"), AWKWARD, DTYPES, WORDS),
    "ecsv with commas": (astropy_text("ecsv", delimiter=","), AWKWARD, DTYPES, WORDS),
    "ipac": (astropy_text("ipac"), PLAIN, SIGNED, WORDS[:5]),
    # astropy can declare the wrong width for masked integers in MRT.
    "mrt": (astropy_text("mrt"), PLAIN, ["f8"] * 4, WORDS[:5]),
    "votable": (partial(by_astropy, format="votable"), AWKWARD, [*SIGNED, "u1", "?"], WORDS),
    "binary votable": (
        binary_votable,
        AWKWARD,
        [*SIGNED, "u1", "?"],
        WORDS,
    ),
}


def random_table(rng, names, dtypes, words, n_rows=36):
    def values(dtype):
        if dtype.kind in "iu":
            return rng.integers(np.iinfo(dtype).min + 1, np.iinfo(dtype).max, n_rows, dtype)
        # Eighths are spelt exactly in either precision.
        eighths = rng.integers(-8000, 8000, n_rows) / 8
        return eighths > 0 if dtype.kind == "b" else eighths.astype(dtype)

    columns = {
        str(name): values(np.dtype(dtype))
        for name, dtype in zip(rng.permutation(names), rng.permutation(dtypes), strict=False)
    }
    columns["kind"] = rng.choice(words, n_rows)
    table = Table({n: MaskedColumn(v, mask=rng.random(n_rows) < 0.15) for n, v in columns.items()})
    table["objid"] = rng.integers(2**60, 2**63, n_rows)
    table["obsid"] = [f"{number:05d}" for number in np.sort(rng.integers(0, 30_000, n_rows))]
    return table[[str(name) for name in rng.permutation(table.colnames)]]


@pytest.mark.filterwarnings(
    "error::daskdr.DaskdrWarning", "ignore::astropy.utils.exceptions.AstropyWarning"
)
@pytest.mark.parametrize("n_parts", [1, 3])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", FORMATS)
def test_random_table_reads_back_equal(tmp_path, kind, seed, n_parts):
    write, *allowed = FORMATS[kind]
    table = random_table(np.random.default_rng([seed, n_parts]), *allowed)
    paths = [tmp_path / f"part{number}.txt" for number in range(n_parts)]
    for path, rows in zip(paths, np.array_split(np.arange(len(table)), n_parts), strict=True):
        write(table[rows], path)
    assert_same(read_all(paths), dict(table.columns))
