import json
import shutil

import numpy as np
import pandas as pd
import pytest
import sklearn
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import daskdr
from daskdr.core.smoothing import noise, support
from daskdr.estimators.saving import store
from daskdr.estimators.saving.schema import SCHEMA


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
    return min(chunks.parent for chunks in path.glob("model/directions/*/c"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: edit(path, lambda a: a.update(daskdr_format=99)), "format 99, from a newer"),
        (lambda path: edit(path, lambda a: a.pop("kind")), "damaged"),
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


@pytest.mark.parametrize(
    ("change", "message"),
    [({"kind": "Popen"}, "a 'Popen'"), ({"shell": True}, "a sir with 'shell'")],
)
def test_only_what_the_schema_names_is_built(tmp_path, change, message):
    root = SCHEMA.to_group(daskdr.SIR())
    root.update(change)
    store.write(root, tmp_path, {"daskdr_format": 2})
    with pytest.raises(daskdr.ReadError, match=f"holds {message}, which.*upgrade"):
        daskdr.load(tmp_path)


def test_plain_values_and_a_users_attributes_survive_strict_json(tmp_path):
    model = daskdr.SIR()
    model.notes = {(1, -np.inf): [None, "a", np.array([np.nan, 2], "f4"), np.array(["x"], object)]}
    model.notes |= {"keys": np.array([2**64 - 1], np.uint64), "$tuple": {"$float": "1"}}
    daskdr.save(model, tmp_path / "m.zarr")
    json.loads((tmp_path / "m.zarr/zarr.json").read_text(), parse_constant=pytest.fail)
    assert repr(daskdr.load(tmp_path / "m.zarr").notes) == repr(model.notes)


def test_requests_for_metadata_survive(data, tmp_path):
    with sklearn.config_context(enable_metadata_routing=True):
        model = daskdr.SIR().set_fit_request(sample_weight="w", groups=False)
    daskdr.save(model.fit(data[["g", "r"]], data.y), tmp_path / "m.zarr")
    requests = daskdr.load(tmp_path / "m.zarr").get_metadata_routing().fit.requests
    assert requests == model.get_metadata_routing().fit.requests
    assert requests["sample_weight"] == "w"


@pytest.mark.parametrize("smoother", [daskdr.KernelRegression(), daskdr.CurveSumRegression()])
def test_retuning_a_constant_does_not_change_a_saved_model(smoother, data, tmp_path, monkeypatch):
    model = daskdr.IndexRegression(smoother=smoother).fit(data[["g", "r"]], data.y)
    daskdr.save(model, tmp_path / "m.zarr")
    new = data[["g", "r"]] * 2

    def results(fitted):
        quantiles = fitted.predict_quantiles(new, [0.1, 0.9])
        return np.column_stack([quantiles, fitted.predict_std(new), fitted.predict_outside(new)])

    expected = results(model)
    monkeypatch.setattr(noise, "_FEWEST_NEIGHBORS", 10)
    monkeypatch.setattr(support, "_LEAST_LIMIT", 3.0)
    assert_array_equal(results(daskdr.load(tmp_path / "m.zarr")), expected)
    refitted = results(model.fit(data[["g", "r"]], data.y))
    assert (refitted != expected).any(axis=0).all()


def test_a_kernel_too_narrow_to_leave_a_row_out_is_saved(data, tmp_path):
    model = daskdr.KernelRegression(kernel="uniform", bandwidth=1e-9, degree=0, guard=False)
    daskdr.save(model.fit(data[["g"]], data.y), tmp_path / "m.zarr")
    assert_allclose(daskdr.load(tmp_path / "m.zarr").predict(data), data.y)


def test_a_model_can_be_read_with_xarray_alone(model, path, data):
    tree = xr.open_datatree(path, engine="zarr")
    names = [tree["inputs"].attrs["features"][j]["name"] for j in tree["model/used"].values]
    x = xr.DataArray(data.assign(colour=data.g - data.r)[names], dims=["row", "term"])
    directions = tree["model/directions"]
    indices = xr.dot(x - directions["mean"], directions["components"], dim="term")
    assert_allclose(indices, model.transform(data))


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([2**63, 2**63 + 1], np.uint64),
        np.array(["E", "Sé/b"], object),
        np.array([b"E", b"S0"]),
    ],
)
def test_labels_keep_their_values_and_type(labels, data, tmp_path):
    y = labels[(data.y > 0).to_numpy(int)]
    model = daskdr.KernelClassifier(bandwidth=1.0).fit(data[["g"]], y)
    daskdr.save(model, tmp_path / "m.zarr")
    assert_array_equal(daskdr.load(tmp_path / "m.zarr").classes_, model.classes_, strict=True)


def test_any_names_and_byte_order_can_be_saved_to_a_url(data):
    table = data[["g", "r", "size"]].set_axis(["$float", "kind", "a/b"], axis=1)
    table.iloc[0, 0] = np.nan
    model = daskdr.FunctionalSIR(grid=np.array([1, 2, 4], ">f4"), strength=2).fit(table, data.y)
    daskdr.save(model, "memory://saving/odd.zarr", overwrite=True)
    loaded = daskdr.load("memory://saving/odd.zarr")
    assert (loaded.missing_counts_, list(loaded.grid)) == ({"$float": 1}, [1, 2, 4])
    assert_array_equal(loaded.transform(table), model.transform(table))
