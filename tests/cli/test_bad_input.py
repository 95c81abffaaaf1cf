"""Each mistake exits 2 with a few lines that name it, and changes nothing on disk."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

from tests.cli.galaxies import galaxies

FIT = "fit good.parquet -o out --target rate"
SIR = f"{FIT} --method sir"
PREDICT = "predict fit good.parquet -o out.csv"

MISTAKES = [
    ("fit good.parquet -o out --target raet", "Did you mean 'rate'"),
    (f"{FIT} --features g,mas", "Did you mean 'mass'"),
    (f"{FIT} --features mag_*", "matches 'mag_*'"),
    (f"{FIT} --features mass..g", "write g..mass"),
    (f"{FIT} --features g,rate", "is the target"),
    (f"{FIT} --features g,kind --method sir", "holds text"),
    (f"{FIT} --features ,", "empty"),
    (f"{FIT} --features g --exclude g", "No predictor is left"),
    (f"{FIT} --exclude sise", "Did you mean 'size'"),
    (f"{FIT} --weights noise1", "negative"),
    (f"{FIT} --groups galaxy", "no column 'galaxy'"),
    ("fit absent.fits -o out --target rate", "absent.fits"),
    ("fit cut.parquet -o out --target rate", "cut.parquet"),
    ("fit cut.fits -o out --target rate", "cut.fits"),
    ("fit ragged.zarr -o out --target short", "length"),
    (f"{FIT} --where 'mass > 100'", "No rows"),
    (f"{FIT} --where 'row_number < 3'", "Too few rows"),
    (f"{FIT} --where 'mass >'", "mass >"),
    (f"{FIT} --where \"__import__('os').getcwd()\"", "__import__"),
    ("fit good.parquet -o out --target 'rate * 0'", "constant"),
    ("fit good.parquet -o out --target kind --where 'kind == \"red\"'", "single class"),
    ("fit good.parquet -o out --target kind --regress", "holds text"),
    (f"{FIT} --classify", "continuous"),
    (f"{FIT} --features 'g * 0'", "constant"),
    (f"{FIT} --derive g-r", "NAME=EXPR"),
    (f"{FIT} --derive a=g --derive a=r", "twice"),
    (f"{FIT} --missing g=lots", "'lots'"),
    (f"{FIT} --missing gg=-99", "Did you mean 'g'"),
    (f"{FIT} --method sirr", "Did you mean 'sir'"),
    (f"{FIT} --method auto --kernel uniform", "--kernel"),
    (f"{FIT} --method phd --slices 5", "--slices"),
    (f"{FIT} --select best", "css, lasso or none"),
    (f"{FIT} --select none --submodels 10", "--submodels"),
    (f"{SIR} --set gamma=1", "no parameter 'gamma'"),
    (f"{SIR} --components 0", "components"),
    (f"{SIR} --components 50", "components"),
    (f"{SIR} --slices 1", "slices"),
    (f"{SIR} --bandwidth -1", "positive"),
    (f"{SIR} --kernel box", "kernel"),
    (f"{SIR} --keep-fraction 0", "keep"),
    (f"{FIT} --test-fraction 1", "--test-fraction"),
    (f"{FIT} --test-fraction nan", "--test-fraction"),
    (f"{FIT} --test-fraction 0.1 --test-where 'g > 1'", "only one"),
    (f"{FIT} --test-where 'mass > 100'", "holds out none"),
    (f"{FIT} --test-where 'mass > 0'", "all are held out"),
    (f"{FIT} --seed -1", "--seed"),
    (f"{FIT} --seed one", "--seed"),
    (f"{FIT} --workers 0", "--workers"),
    (f"{FIT} --performance-report mine.csv", "mine.csv already exists"),
    (f"{FIT} --workers 1 --performance-report mine.csv --overwrite", "mine.csv already exists"),
    (f"{FIT},size --upper-limit 'g > 18'", "--upper-limit describes one target"),
    (f"{FIT},rate", "names a column twice"),
    (f"{FIT} --upper-limit 'rate > -99'", "limit"),
    (f"{FIT} --upper-limit 'g > 18' --lower-limit 'g > 19'", "both"),
    (f"{FIT} --target-error noise1", "negative"),
    (f"{FIT} --gaps fill", "--gaps must be fit or drop"),
    (f"{FIT} --always mass --method sir", "takes no --always"),
    (f"{FIT} --always rate", "is the target"),
    (f"{FIT} --categorical objid", "levels"),
    (f"{FIT},size --method phd", "For several: sir"),
    (f"{FIT},kind --method sir", "holds text"),
    (f"{FIT},size --features g,size", "is the target"),
    (f"{FIT} --features g r", "by commas"),
    (f"{FIT} --where mass > 10.5", "in quotes"),
    (f"{FIT} --features g,r*1e200", "too large"),
    ("fit good.parquet -o out --target rate*1e200", "too large"),
    ("fit good.parquet -o out --target row_number --classify --where row_number<99", "99 classes"),
    (f"{FIT} --tagret rate", "--tagret"),
    ("fit good.parquet -o out", "--target"),
    ("fit good.parquet --target rate -o fit", "already exists"),
    ("fit good.parquet --target rate -o mine.csv --overwrite", "not a folder"),
    ("fit good.parquet --target rate -o mine.csv/out", "mine.csv"),
    ("predict absent good.parquet -o out.csv", "absent"),
    ("predict ragged.zarr good.parquet -o out.csv", "not a saved daskdr model"),
    ("predict fit ragged.zarr -o out.csv", "no column"),
    ("predict fit good.parquet -o out.xls", ".parquet"),
    ("predict fit good.parquet -o mine.csv", "already exists"),
    ("predict fit good.parquet -o good.parquet --overwrite", "good.parquet"),
    ("predict fit good.parquet -o fit/model.zarr --overwrite", "model.zarr"),
    (f"{PREDICT} --keep objd", "Did you mean 'objid'"),
    (f"{PREDICT} --quantiles 5,95", "between 0 and 1"),
    (f"{PREDICT} --quantiles median", "--quantiles"),
    (f"{PREDICT} --rename mass", "OLD=NEW"),
    (f"{PREDICT} --rename weight=mass", "no column 'weight'"),
    (f"{PREDICT} --derive prediction=g --keep prediction", "two columns"),
    ("evaluate fit good.parquet --target truth", "no column 'truth'"),
    ("evaluate fit good.parquet --coverage 90", "--coverage"),
    ("evaluate fit good.parquet --where 'mass > 100'", "No rows"),
    ("evaluate fit good.parquet --target 0*rate-1 --relative", "1 + y"),
    ("inspect cut.fits", "cut.fits"),
    ("convert good.parquet good.parquet --overwrite", "good.parquet"),
    ("simulate out.zarr --rows 0", "--rows"),
    ("simulate out.zarr --rows many", "--rows"),
    ("simulate out.zarr --columns 2", "--columns"),
    ("demo --output fit", "already exists"),
    ("demo --method sirr", "Did you mean 'sir'"),
    ("fitt", "fitt"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, catalog, fitted):
    from astropy.table import Table

    folder = tmp_path_factory.mktemp("mistakes")
    shutil.copy(catalog, folder / "good.parquet")
    shutil.copytree(fitted, folder / "fit")
    (folder / "mine.csv").write_text("a,b\n1,2\n")
    (folder / "cut.parquet").write_bytes(catalog.read_bytes()[:20_000])
    Table.from_pandas(galaxies()).write(folder / "cut.fits")
    (folder / "cut.fits").write_bytes((folder / "cut.fits").read_bytes()[:20_000])
    group = zarr.create_group(folder / "ragged.zarr")
    for name, length in {"a": 100, "b": 100, "short": 90}.items():
        group.create_array(name, data=np.random.default_rng(length).normal(size=length))
    return folder


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(("command", "cause"), MISTAKES)
def test_a_mistake_is_named_and_leaves_no_trace(daskdr, folder, monkeypatch, command, cause):
    monkeypatch.chdir(folder)
    before = contents()
    run = daskdr(*shlex.split(command))
    message = run.err[run.err.index("Error: ") :]
    assert (run.status, run.out) == (2, "")
    assert cause in message
    assert len(message.splitlines()) <= 4
    assert contents() == before
