"""Every kind of store that version 0.1.0 wrote gives what it gave there."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import daskdr
from tests.stored.archives import names_in, unpack
from tests.stored.cases import assert_same, observe

FOLDER = Path(__file__).parent / "format-1"


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    return unpack(1, tmp_path_factory.mktemp("format-1"))


@pytest.mark.parametrize("name", names_in(1))
def test_results_and_attributes_are_as_recorded(name, unpacked):
    recorded = json.loads((unpacked / f"{name}.json").read_text())
    # The sums of curves have lost their parameter `start`, which was always None in a store.
    recorded = {key: each for key, each in recorded.items() if (key[-6:], each) != ("/start", None)}
    # What was CSS's default size of 10 is called "auto".
    recorded |= {
        key: "auto" for key in recorded if (key[-12:], recorded[key]) == ("/subset_size", 10)
    }
    assert_same(observe(name, daskdr.load(unpacked / f"{name}.zarr")), recorded)


@pytest.mark.parametrize("name", ["classifier", "pipeline", "search", "summary"])
def test_the_first_stores_still_open(name):
    rows, model = pd.read_csv(FOLDER / "rows.csv"), daskdr.load(FOLDER / f"{name}.zarr")
    if isinstance(model, daskdr.Summary):
        found = daskdr.SIR().fit(model).transform(rows)[:, 0]
    elif hasattr(model, "predict_proba"):
        found = model.predict_proba(rows)[:, 0]
    else:
        found = model.predict(rows) + model.predict_quantiles(rows, 0.9)[:, 0]
    assert_allclose(found, rows[name], atol=1e-6)


@pytest.mark.parametrize("name", ["search_treated_blend", "pipeline_coded", "summary_served"])
def test_an_old_store_can_be_saved_again_in_its_place(name, unpacked, tmp_path):
    path = shutil.copytree(unpacked / f"{name}.zarr", tmp_path / "old.zarr")
    old = daskdr.load(path)
    daskdr.save(old, path, overwrite=True)
    assert_same(observe(name, daskdr.load(path)), observe(name, old))


def test_an_old_store_that_lost_a_chunk_is_refused(unpacked, tmp_path):
    path = shutil.copytree(unpacked / "kernel_points.zarr", tmp_path / "old.zarr")
    shutil.rmtree(min(path.glob("x_*/c")))
    with pytest.raises(daskdr.ReadError, match="damaged: its contents do not match"):
        daskdr.load(path)
