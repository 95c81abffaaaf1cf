import json
import shutil

import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_array_equal

import daskdr
from daskdr.core.storable import from_tree, to_tree
from daskdr.estimators import saving


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(300, 4)), columns=["g", "r", "size", "noise"])
    return table.assign(y=np.tanh(table.g - table.r) + 0.1 * random.normal(size=300))


@pytest.fixture(scope="module")
def model(data):
    catalog = daskdr.open_catalog(data, derive={"colour": "g - r"}, missing=-99)
    model = daskdr.IndexRegression(selector=daskdr.CSS(n_submodels=100))
    return model.fit(catalog[["colour", "size", "noise"]], catalog["y"])


@pytest.fixture
def path(model, tmp_path):
    daskdr.save(model, tmp_path / "model.zarr")
    return tmp_path / "model.zarr"


def edit(path, change):
    document = json.loads((path / "zarr.json").read_text())
    change(document["attributes"])
    (path / "zarr.json").write_text(json.dumps(document))


def test_a_loaded_model_is_the_same_model(model, path, data):
    new = data[["g", "r"]].copy()
    new.loc[0] = -99
    expected = model.predict_quantiles(new, [0.1, 0.9])
    daskdr.save(model, path, overwrite=True)
    for loaded in daskdr.load(path), daskdr.load(path.parent):
        assert_array_equal(loaded.predict_quantiles(new, [0.1, 0.9]), expected)
        assert_array_equal(loaded.predict(new), model.predict(new))
        assert (loaded.formula(), repr(loaded)) == (model.formula(), repr(model))
    assert np.isnan(expected[0]).all()


def test_nothing_is_replaced_unasked(model, path, tmp_path):
    with pytest.raises(daskdr.OutputError, match="already exists"):
        daskdr.save(model, path)
    zarr.open_group(tmp_path / "theirs.zarr", mode="w")["mass"] = np.arange(3)
    with pytest.raises(daskdr.OutputError):
        daskdr.save(model, tmp_path / "theirs.zarr", overwrite=True)
    assert_array_equal(zarr.open_group(tmp_path / "theirs.zarr")["mass"], np.arange(3))


def test_code_is_not_saved(tmp_path):
    with pytest.raises(daskdr.InputError, match="`reducer` holds a function"):
        daskdr.save(daskdr.IndexRegression(reducer=lambda: 0), tmp_path / "model.zarr")
    assert not list(tmp_path.iterdir())


def first_array(path):
    return min(chunks.parent for chunks in path.glob("*/c"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: edit(path, lambda a: a.update(daskdr_format=99)), "format 99, from a newer"),
        (lambda path: edit(path, lambda a: a["content"]["state"].popitem()), "damaged"),
        (lambda path: edit(path, dict.clear), "not a saved daskdr model"),
        (lambda path: shutil.rmtree(first_array(path) / "c"), "damaged"),
        (lambda path: shutil.rmtree(first_array(path)), "damaged"),
        (lambda path: (path / "zarr.json").write_text("{"), "damaged"),
        (lambda path: (path / "zarr.json").unlink(), "not finished"),
        (shutil.rmtree, "no such file"),
    ],
)
def test_a_damaged_or_newer_store_is_refused_by_name(path, damage, message):
    damage(path)
    with pytest.raises(daskdr.ReadError, match=f"model.zarr.*{message}"):
        daskdr.load(path)


def test_only_registered_classes_are_built(path):
    def name_another_class(attributes):
        attributes.update(content={"type": "object", "class": "Popen", "state": {}}, arrays=[])
        attributes["checksum"] = saving._checksum(attributes["content"], {})

    edit(path, name_another_class)
    with pytest.raises(daskdr.ReadError, match="unknown entry, 'Popen'"):
        daskdr.load(path)


def test_plain_values_survive_strict_json():
    value = {(1, -np.inf): [None, "a", np.array([np.nan, 2], "f4"), np.array(["x"], object)]}
    value["keys"] = np.array([2**64 - 1], np.uint64)
    tree, arrays = to_tree(value)
    assert repr(from_tree(json.loads(json.dumps(tree, allow_nan=False)), arrays)) == repr(value)
