"""A model on a catalog whose units or codes are not those that it was fitted on."""

import numpy as np
import pandas as pd
import pytest
from astropy import units
from astropy.table import Table
from numpy.testing import assert_allclose

import daskdr
from daskdr.catalog.units import UnitConversion

DERIVE = {"ratio": "log10(f/g)", "twice": "2*ratio", "total": "sum(bands)"}
FEATURES = ["f", "mass", "twice", "total", "bands"]


def table(**changed):
    rng = np.random.default_rng(0)
    f, g, mass = rng.uniform(1, 3, (3, 600))
    bands = rng.uniform(1, 2, (600, 2))
    y = f + mass + np.log10(f / g) + bands @ [1, 2] + rng.normal(size=600) / 20
    made = Table(
        {"f": f, "g": g, "mass": mass, "bands": bands, "y": y},
        units={"f": "Jy", "g": "Jy", "mass": "dex(solMass)", "bands": "Jy", "y": "km/s"},
    )
    for name, unit in changed.items():
        values = units.Quantity(made[name].value, made[name].unit, subok=True).to_value(unit)
        made[name] = Table.Column(values, unit=unit)
    return made


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    catalog = daskdr.open_catalog(table(), derive=DERIVE | {"total": "sum(bands**2)"})
    path = tmp_path_factory.mktemp("model") / "model.zarr"
    daskdr.save(daskdr.IndexRegression().fit(catalog[FEATURES], catalog["y"]), path)
    return daskdr.load(path)


def predicted(model, source, **reading):
    return np.asarray(model.predict(daskdr.open_catalog(source, **reading)))


@pytest.mark.parametrize(
    "changed",
    [
        {"f": "mJy"},
        {"g": "uJy"},
        {"f": "mag(AB)", "g": "dex(mJy)"},
        {"mass": "solMass"},
        {"mass": "dex(kg)"},
        {"bands": "mJy"},
        {"y": "m/s"},
    ],
    ids=str,
)
def test_units_are_converted(model, changed, tmp_path):
    expected, other = predicted(model, table()), table(**changed)
    assert_allclose(predicted(model, other), expected, rtol=1e-9)
    assert_allclose(predicted(model, other, derive={"twice": "2*(log10(f / g))"}), expected)
    other.rename_columns(["f", "g"], ["F1", "F2"])
    rename = {"F1": "f", "F2": "g"}
    daskdr.predict(model, other, tmp_path / "p.parquet", rename=rename, keep=["F1"])
    written = pd.read_parquet(tmp_path / "p.parquet")
    assert_allclose(written.prediction, expected, rtol=1e-9)
    assert_allclose(written.F1, other["F1"].value)
    rmse = np.sqrt(np.mean((expected - table()["y"].value) ** 2))
    assert daskdr.evaluate(model, other, rename=rename)["rmse"] == pytest.approx(rmse)


def test_score_converts_the_target(model):
    same, other = (daskdr.open_catalog(each) for each in (table(), table(y="m/s")))
    assert model.score(other, other["y"]) == pytest.approx(model.score(same, same["y"]))
    in_metres = table(y="m/s")["y"]
    assert model.score(same, in_metres) == pytest.approx(model.score(same, same["y"]))


@pytest.mark.parametrize(("name", "unit"), [("f", "m"), ("g", "mag"), ("f", "furlongs")])
def test_units_that_cannot_be_converted_are_refused(model, name, unit):
    other = table()
    other[name].unit = unit
    with pytest.raises(daskdr.InputError, match=f"'{name}' is in {unit} .* to the Jy .*derive"):
        predicted(model, other)


@pytest.mark.parametrize(("name", "unit"), [("f", None), ("mass", "dex"), ("g", "1000 mJy")])
def test_a_unit_that_says_the_same_or_less_changes_nothing(model, name, unit):
    other = table()
    other[name].unit = unit
    assert_allclose(predicted(model, other), predicted(model, table()))


def test_a_column_that_the_user_converts_is_not_converted_again(model):
    derive = {"f": "f/1000", "twice": "2*log10(f/g)"}
    assert_allclose(predicted(model, table(f="mJy"), derive=derive), predicted(model, table()))


@pytest.mark.parametrize("where", [None, "bands[0] > 0"])
@pytest.mark.parametrize("changed", [{}, {"f": "mJy", "g": "mJy", "y": "m/s"}], ids=str)
@pytest.mark.parametrize("name", ["f", "g", "mass", "y"])
def test_codes_that_the_fit_never_met_are_missing(model, name, changed, where):
    other = table(**changed)
    other[name][:7] = -999999
    other["f"][7] = 999 if changed else 1  # Among fluxes in mJy, this is a real one.
    scores = daskdr.evaluate(model, other, where=where)
    assert (scores["rows_dropped"], scores["rows_used"]) == (7, 593)
    assert scores["rmse"] < 0.2
    assert np.isnan(predicted(model, other, where=where)).sum() == (0 if name == "y" else 7)


@pytest.mark.parametrize("where", [None, "f > 1.5"])
def test_a_code_is_no_weight(model, where):
    other = table()
    other["w"] = np.linspace(1, 2, 600)
    expected = daskdr.evaluate(model, other[9:], weights="w", where=where)
    other["w"][:9] = 9999
    scores = daskdr.evaluate(model, other, weights="w", where=where)
    assert scores["rows_used"] == expected["rows_used"]
    assert scores["rmse"] == pytest.approx(expected["rmse"])


@pytest.mark.parametrize(
    ("given", "wanted", "expected"),
    [
        ("nanomaggy", "Jy", 3631e-9),
        ("nanomaggies", "mag(AB)", 22.5),
        ("uJy", "nMgy", 1 / 3.631),
        ("1/nanomaggy^2", "uJy-2", 3.631**-2),
    ],
)
def test_a_maggy_is_the_flux_of_ab_magnitude_zero(given, wanted, expected):
    assert UnitConversion.between(given, wanted).undone(expected) == pytest.approx(1, rel=2e-4)
