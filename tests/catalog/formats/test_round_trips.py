"""Random tables, written by each format's own library, read back as they were."""

import dask
import dask.array as da
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from astropy.table import MaskedColumn, Table

import daskdr
from tests.catalog.formats.tables import assert_same, read_all

pytestmark = pytest.mark.filterwarnings("ignore")

TYPES = ["?", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8", "U5"]
NAMES = ["g-r", "[OIII]5007", "a b", "2MASS", "class", "M*", "x.y", "Z", "z", "(u)", "it's", "#n"]
NULL = 101


def random_table(rng, n_rows=40):
    """A column of each type and a vector, with values up to each type's ends, and nulls."""
    table = {}
    for name, dtype in zip(rng.permutation(NAMES).tolist(), [*TYPES, "vector"], strict=True):
        if dtype == "vector":
            values = rng.normal(size=(n_rows, 3))
        elif dtype == "U5":
            values = rng.choice(["007", "1e5", "NGC 1", "nan", "-0"], n_rows)
        elif dtype == "?":
            values = rng.random(n_rows) < 0.5
        elif dtype.startswith("f"):
            values = (rng.normal(size=n_rows) * 10.0 ** rng.integers(-30, 30, n_rows)).astype(dtype)
        else:
            limits = np.iinfo(dtype)
            values = rng.integers(limits.min, limits.max, n_rows, dtype, endpoint=True)
            values[rng.permutation(n_rows)[:2]] = limits.min, limits.max
            values[values == NULL] = 0
        share = 0 if dtype in ("?", "vector") else rng.choice([0, 0.1, 0.9])
        table[name] = np.ma.array(values, mask=rng.random(values.shape) < share)
    return table


def null_of(values):
    return {"f": np.nan, "U": "", "b": False}.get(values.dtype.kind, NULL)


def as_astropy(table):
    return Table({n: MaskedColumn(v, fill_value=null_of(v)) for n, v in table.items()})


def as_arrow(table):
    return pa.table(
        {
            name: pa.array(
                values.tolist() if values.ndim == 2 else values.data,
                mask=None if values.ndim == 2 else values.mask,
            )
            for name, values in table.items()
        }
    )


def as_pandas(table):
    kinds = {"i": pd.arrays.IntegerArray, "u": pd.arrays.IntegerArray, "f": pd.arrays.FloatingArray}
    return pd.DataFrame(
        {
            name: kinds[v.dtype.kind](v.data, v.mask)
            if v.ndim == 1 and v.dtype.kind in kinds
            else v.tolist()
            for name, v in table.items()
        }
    )


def as_xarray(table):
    def attributes(values):
        return {"_FillValue": values.dtype.type(NULL)} if values.dtype.kind in "iu" else {}

    return xr.Dataset(
        {
            n: (("row", "element")[: v.ndim], v.filled(null_of(v)), attributes(v))
            for n, v in table.items()
        }
    )


def write_datasets(table, path):
    with h5py.File(path, "w") as file:
        for name, variable in as_xarray(table).items():
            values = variable.values
            values = values.astype(h5py.string_dtype()) if values.dtype.kind == "U" else values
            file.create_dataset(name, data=values, chunks=path.stem == "rest" or None)
            file[name].attrs.update(variable.attrs)


WRITERS = {
    "fits": lambda table, path: as_astropy(table).write(path),
    "h5": lambda table, path: as_astropy(table).write(path, path="t", serialize_meta=True),
    "hdf5": write_datasets,
    "parquet": lambda table, path: pq.write_table(as_arrow(table), path, row_group_size=7),
    "pandas.parquet": lambda table, path: as_pandas(table).to_parquet(path, index=True),
    "nc": lambda table, path: as_xarray(table).to_netcdf(path, engine="h5netcdf"),
    "2.zarr": lambda table, path: as_xarray(table).to_zarr(path, zarr_format=2),
    "3.zarr": lambda table, path: as_xarray(table).to_zarr(path, zarr_format=3),
}
CONTAINERS = {
    "masked": dict,
    "lists": lambda table: {name: values.tolist() for name, values in table.items()},
    "astropy": as_astropy,
    "records": lambda table: as_astropy(table).as_array(),
    "arrow": as_arrow,
    "arrow arrays": lambda table: dict(zip(table, as_arrow(table).columns, strict=True)),
    "pandas": as_pandas,
    "series": lambda table: dict(as_pandas(table).items()),
    "pandas on arrow": lambda table: as_arrow(table).to_pandas(types_mapper=pd.ArrowDtype),
    "categories": lambda table: as_pandas(table).astype(
        {n: "category" for n, v in table.items() if v.ndim == 1}
    ),
    "objects": lambda table: as_pandas(table).astype(object),
    "dask arrays": lambda table: {n: da.from_array(v, chunks=9) for n, v in table.items()},
    "dask frame": lambda table: dd.from_pandas(as_pandas(table), 3),
    "xarray": as_xarray,
    "lazy xarray": lambda table: as_xarray(table).chunk(row=9),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("suffix", WRITERS)
def test_one_file_and_parts(tmp_path, suffix, seed):
    rng = np.random.default_rng(seed)
    table = random_table(rng)
    cut = int(rng.integers(2, 38))
    spans = {"all": slice(None), "first": slice(cut), "rest": slice(cut, None)}
    paths = [tmp_path / f"{name}.{suffix}" for name in spans]
    for path, rows in zip(paths, spans.values(), strict=True):
        WRITERS[suffix]({name: values[rows] for name, values in table.items()}, path)
    assert_same(read_all(paths[0]), table)
    assert_same(read_all(paths[1:]), table)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", CONTAINERS)
def test_containers(tmp_path, kind, seed):
    table = random_table(np.random.default_rng(seed))
    if kind == "dask frame":  # Dask turns cells that are lists into text.
        table = {name: values for name, values in table.items() if values.ndim == 1}
    daskdr.convert(CONTAINERS[kind](table), tmp_path / "t.parquet")
    assert_same(read_all(tmp_path / "t.parquet"), table)


def write_text(frame, path, rows):
    frame.to_csv(path, index=False)


def write_parts(frame, path, rows):
    path.mkdir()
    for start in range(0, len(frame), 2 * rows):
        frame[start : start + 2 * rows].to_parquet(path / f"{start}.parquet", row_group_size=rows)


def write_chunked(frame, path, rows):
    dataset = xr.Dataset({name: ("row", frame[name].to_numpy()) for name in frame})
    if path.suffix == ".zarr":
        dataset.chunk(row=rows).to_zarr(path)
    else:
        encoding = {name: {"chunksizes": (rows,), "zlib": True} for name in frame}
        dataset.to_netcdf(path, engine="h5netcdf", encoding=encoding)


FITTED = {
    "one-group.parquet": lambda frame, path, rows: frame.to_parquet(path),
    "t.parquet": lambda frame, path, rows: frame.to_parquet(path, row_group_size=rows),
    "parts": write_parts,
    "t.zarr": write_chunked,
    "t.nc": write_chunked,
    "t.fits": lambda frame, path, rows: Table.from_pandas(frame).write(path),
    "t.h5": lambda frame, path, rows: Table.from_pandas(frame).write(path, path="t"),
    "t.csv": write_text,
    "t.csv.gz": write_text,
}


@pytest.fixture(scope="module")
def fitted_in_memory():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(16_000, 3)).round(4), columns=["a", "b", "c"])
    frame["y"] = (frame["a"] + frame["b"] + rng.normal(size=len(frame)) / 9).round(4)
    frame["objid"] = 2**62 + np.arange(len(frame))
    return frame, daskdr.analyze(frame, "y", method="sir").summary


@pytest.mark.parametrize(("seed", "name"), list(enumerate(FITTED)))
@pytest.mark.slow
def test_default_columns_at_any_block_and_chunk_size(
    tmp_path, monkeypatch, fitted_in_memory, seed, name
):
    frame, expected = fitted_in_memory
    rng = np.random.default_rng(seed)
    FITTED[name](frame, tmp_path / name, int(rng.integers(1100, 6000)))
    # There are more blocks than the choice of columns looks at, and with many cores a row
    # group's last run of blocks starts beyond that number.
    monkeypatch.setattr("dask.system.CPU_COUNT", 16)
    with dask.config.set({"daskdr.block-size": int(rng.integers(30_000, 45_000))}):
        summary = daskdr.analyze(tmp_path / name, "y", method="sir").summary
    assert summary["left_out"] == expected["left_out"]
    assert summary["test_rmse"] == pytest.approx(expected["test_rmse"], rel=1e-6)
