import os
from pathlib import Path
from threading import Lock

import dask
import dask.array as da
import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from astropy.io import fits
from astropy.table import Table

from daskdr import OutputError, analyze, convert, open_catalog
from daskdr.catalog.locations import Location
from daskdr.catalog.writing import check_table_output
from tests.catalog.formats.tables import assert_same, read_all, write

TABLE = {"a": np.arange(5.0), "results": np.ones(5)}


@pytest.fixture(autouse=True)
def catalogs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("t.zarr", "t.csv", "t.parquet", "parts/one.parquet"):
        write(name, TABLE)
    for folder in ("linked", "deep", "results"):
        os.mkdir(folder)
    os.symlink("../t.csv", "linked/north.csv")
    os.symlink("../parts", "deep/parts")
    os.symlink("t.csv", "soft.csv")
    os.link("t.csv", "hard.csv")


def delayed_frame():
    read = dask.delayed(lambda lock, path: pd.read_parquet(path))
    return dd.from_delayed([read(Lock(), "t.parquet")], meta=pd.DataFrame(TABLE))


CASES = {
    "itself": (lambda: "t.csv", "t.csv"),
    "a list": (lambda: ["t.parquet", Path("t.csv")], "t.csv"),
    "a pattern": (lambda: "t*.csv", "t.csv"),
    "a symbolic link": (lambda: "soft.csv", "t.csv"),
    "a symbolic link as output": (lambda: "t.csv", "soft.csv"),
    "a hard link": (lambda: "hard.csv", "t.csv"),
    "a folder of links": (lambda: "linked", "t.csv"),
    "a linked folder": (lambda: "deep", "parts/one.parquet"),
    "one array": (lambda: "t.zarr/a", "t.zarr"),
    "a Catalog": (lambda: open_catalog("t.csv", where="a > 0")["a"], "t.csv"),
    "a Catalog's Dataset": (lambda: open_catalog("t.csv").to_xarray(), "t.csv"),
    "a Dataset": (lambda: xr.open_zarr("t.zarr"), "t.zarr"),
    "a Dataset without Dask": (lambda: xr.open_zarr("t.zarr", chunks=None), "t.zarr"),
    "a loaded Dataset": (lambda: xr.load_dataset("t.zarr", engine="zarr"), "t.zarr"),
    "a derived DataArray": (lambda: 2 * xr.open_zarr("t.zarr").a, "t.zarr"),
    "a Catalog of a Dataset": (lambda: open_catalog(xr.open_zarr("t.zarr")), "t.zarr"),
    "a zarr array": (lambda: zarr.open_array("t.zarr/a"), "t.zarr"),
    "Dask arrays": (lambda: {"b": da.from_zarr("t.zarr/a") + 1}, "t.zarr"),
    "a Parquet frame": (lambda: dd.read_parquet("t.parquet").query("a > 1"), "t.parquet"),
    "a CSV frame": (lambda: dd.read_csv("soft.csv"), "t.csv"),
    "a delayed frame": (delayed_frame, "t.parquet"),
    "inside a folder": (lambda: "parts", "parts/new/all.parquet"),
    "inside a linked folder": (lambda: "deep", "parts/all.parquet"),
    "inside a store": (lambda: xr.open_zarr("t.zarr"), "t.zarr/copy.zarr"),
    "inside a frame's folder": (lambda: dd.read_parquet("parts"), "parts/all.parquet"),
    "within a pattern": (lambda: "parts/*.parquet", "parts/all.parquet"),
}


@pytest.mark.parametrize("case", CASES)
def test_an_input_is_never_the_output(case):
    make, output = CASES[case]
    source = make()
    with pytest.raises(OutputError, match="is an input"):
        convert(source, output, overwrite=True)
    for elsewhere in ("new.csv", "results/new.zarr"):
        check_table_output(elsewhere, inputs=[source])


def test_a_fit_is_not_written_inside_its_catalog():
    for source in ("parts", "t.zarr"):
        with pytest.raises(OutputError, match="is an input"):
            analyze(source, "a", output=f"{source}/fit")


def test_a_remote_input_is_never_the_output(tmp_path):
    write(store := f"memory://{tmp_path.name}/t.zarr", TABLE)
    for source in (store, xr.open_zarr(store)):
        for output in (store, f"{store}/inner.csv"):
            with pytest.raises(OutputError, match="is an input"):
                convert(source, output, overwrite=True)
        convert(source, f"{store}.csv", overwrite=True)
    assert_same(read_all(f"{store}.csv"), TABLE)
    fsspec.filesystem("memory").rm(tmp_path.name, recursive=True)


@pytest.mark.parametrize(("folder", "file"), [("linked", "t.csv"), ("deep", "parts/one.parquet")])
def test_a_fingerprint_follows_links(folder, file):
    os.symlink(".", f"{folder}/loop")
    before = Location.of(folder).fingerprint()
    assert Location.of(folder).fingerprint() == before
    with open(file, "ab") as stream:
        stream.write(b"5,1\n")
    assert Location.of(folder).fingerprint() != before


@pytest.mark.parametrize(
    "mapped",
    [
        lambda hdus: hdus[1].data,
        lambda hdus: {"a": hdus[1].data["a"][1:]},
        lambda hdus: open_catalog(hdus[1].data, where="a > 0"),
        lambda hdus: Table.read(hdus, memmap=True),
        lambda hdus: np.memmap(hdus.filename(), ">f8", "r", 2 * 2880, (5, 2)),
    ],
)
def test_a_memory_mapped_input_is_never_the_output(mapped):
    convert(TABLE, "t.fits")
    convert({name: values + 1 for name, values in TABLE.items()}, "other.fits")
    with fits.open("t.fits") as hdus:
        with pytest.raises(OutputError, match="is an input"):
            convert(mapped(hdus), "t.fits", overwrite=True)
        convert(mapped(hdus), "other.fits", overwrite=True)
    assert_same(read_all("t.fits"), TABLE)
