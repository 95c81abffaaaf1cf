import dask
import numpy as np
import pytest

from daskdr import ColumnError, DaskdrWarning, analyze, open_catalog
from daskdr.catalog.containers.array_sources import ArraySource
from daskdr.workflows.column_roles import error_columns
from daskdr.workflows.features import default_columns
from daskdr.workflows.inspection import inspect


def normals(*names, n_rows=500):
    return dict(zip(names, np.random.default_rng(0).normal(size=(len(names), n_rows)), strict=True))


def test_each_reason():
    table = normals("y", "a", "e_a", "sparse", "weight", "sersic_index")
    table["sparse"][:200], table["e_a"] = np.nan, abs(table["e_a"])
    rng = np.random.default_rng(1)
    table |= {
        "name": np.array(["x"] * 500),
        "Unnamed: 0": np.arange(500),
        "code": rng.integers(2**60, size=500),
        "count": rng.poisson(400, 500),
        "valid": rng.integers(2, size=500),
        "luminosity": 1e40 * rng.random(500),
        "flux": rng.normal(size=(500, 3)),
    }
    choice = default_columns(open_catalog(table), "y", exclude=["weight"])
    assert choice.features == ("a", "sersic_index", "count", "valid", "luminosity", "flux")
    assert choice.left_out == {
        "e_a": "the uncertainty of a",
        "sparse": "missing in 40% of the rows",
        "name": "text",
        "Unnamed: 0": "an identifier",
        "code": "an identifier",
    }


def test_sources_of_a_derived_target_are_not_offered():
    table = normals("sfr", "mass", "g", "r") | {"flux": np.random.default_rng(1).random((500, 3))}
    derive = {"y": "sfr - mass + flux[1]", "colour": "g - r", "heavy": "mass ** 2"}
    choice = default_columns(open_catalog(table, derive=derive, where="g > -3"), "y")
    assert choice.features == ("g", "r", "flux[0]", "flux[2]", "colour")
    assert set(choice.left_out) == {"sfr", "mass", "flux[1]", "heavy"}


def test_scattered_and_shared_gaps_cost_no_column():
    table = normals("y", *(f"x{j}" for j in range(30)), n_rows=2000)
    rng = np.random.default_rng(1)
    for name in list(table)[1:]:
        table[name][rng.random(2000) < 0.02] = np.nan
        table[name][:600] = np.nan
    assert not default_columns(open_catalog(table), "y").left_out


def test_error_column_names():
    pairs = {"psfMagErr_u": "psfMag_u", "FLUX_IVAR_G": "FLUX_G", "parallax_error": "parallax"}
    pairs |= {"MAGERR_AUTO": "MAG_AUTO", "sig_u_mag": "u_mag", "J_MSIG_EXT": "J_M_EXT"}
    measured = ["vel", "vel_sigma", "r", "R_e", "mass", "Sigma_mass", "terrain", "e_1"]
    assert error_columns([*pairs, *pairs.values(), *measured, "z_err"]) == pairs | {"z_err": None}


def test_nothing_to_offer():
    with pytest.raises(ColumnError, match="name: text"):
        analyze(normals("y") | {"name": np.array(["x"] * 500)}, "y", method="sir")


def test_labels_and_uncertainties_of_the_archives_stay_out():
    rng, table = np.random.default_rng(1), normals("y", "st_teff", "X_WORLD")
    labels = {
        "Unnamed: 0": rng.choice(50_000, 500, replace=False),
        "pid(5)": np.where(np.arange(500) % 50, -1, rng.integers(9e5, 1e6, 500)),
        "group_id_B": rng.integers(1, 5e5, 500),
        "HALOID": rng.integers(1, 5e5, 500),
        "cntr_01": np.sort(rng.integers(1, 500, 500)),
        "tmass_key": np.repeat(rng.integers(1e7, 1e9, 250), 2),
        "source": np.arange(500.0) + 7,
        "step": np.arange(500) * 10,
    }
    errors = {"st_tefferr1": rng.random(500), "st_tefferr2": -rng.random(500)}
    errors |= {"ERRA_WORLD": rng.random(500), "sig_X_WORLD": rng.random(500)}
    choice = default_columns(open_catalog(table | labels | errors), "y")
    assert choice.features == ("st_teff", "X_WORLD")
    assert {name for name, why in choice.left_out.items() if why == "an identifier"} == set(labels)


def test_measurements_with_unlucky_names_or_order_stay_in():
    rng, table = np.random.default_rng(1), normals("y", "B-V", "cos", "e_cos")
    table |= {name: rng.integers(0, 200, 500) for name in ("lipid", "uric_acid", "n_valid")}
    table |= {"E(B-V)": rng.random(500), "key": rng.integers(0, 12, 500)}
    table["amount_paid"] = rng.choice(10**6, 500, replace=False)
    table["cz"] = np.sort(rng.choice(15_000, 500, replace=False))
    assert not default_columns(open_catalog(table), "y").left_out


def test_a_few_negative_errors_do_not_make_them_measurements():
    table = normals("y", "ratio")
    table["ratio"] += 2
    table["e_ratio"] = 0.1 * table["ratio"] * np.random.default_rng(1).random(500)
    assert 0 < (table["e_ratio"] < 0).sum() < 20
    left_out = default_columns(open_catalog(table), "y").left_out
    assert left_out == {"e_ratio": "the uncertainty of ratio"}


def test_a_fit_of_gaps_and_categories_is_offered_them():
    rng, table = np.random.default_rng(1), normals("y", "sparse", "empty")
    table["sparse"][20:] = table["empty"][2:] = np.nan
    table |= {
        "type": rng.choice(["E", "Sa", "Sb "], 500),
        "name": np.char.add("NGC", np.arange(500).astype(str)),
        "mass": rng.choice(["9.1", "9.5", "10.2", "<8"], 500),
        "survey": np.array(["SDSS"] * 500),
    }
    choice = default_columns(open_catalog(table), "y", fits_gaps=True, takes_text=True)
    assert choice.features == ("sparse", "type")
    assert choice.left_out == {
        "empty": "missing in 100% of the rows",
        "name": "text of many levels",
        "mass": "text that mostly looks like numbers",
        "survey": "constant text",
    }


def test_a_sorted_catalog_is_judged_fairly():
    table = normals("y", "a", "b", n_rows=60_000)
    table["b"][:600] = table["b"][-600:] = np.nan
    table["tile"] = np.char.add("t", (np.arange(60_000) // 150).astype(str))
    with dask.config.set({"daskdr.block-size": 10_000}):
        choice = default_columns(open_catalog(table), "y", takes_text=True)
    assert (choice.features, choice.left_out) == (("a", "b"), {"tile": "text of many levels"})


def test_frequent_zeros_are_data():
    rng, table = np.random.default_rng(1), normals("mass")
    table["core"] = np.where(rng.random(500) < 0.1, rng.uniform(0.5, 0.6, 500), 0)
    table["y"] = table["mass"] + 5 * table["core"] + 0.1 * rng.normal(size=500)
    with pytest.warns(DaskdrWarning, match="Kept as data.* 0 in core"):
        summary = analyze(table, "y", method="sir").summary
    assert (summary["selected"], summary["rows_dropped"]) == (["mass", "core"], 0)


def test_large_catalog_is_judged_by_a_dozen_blocks(monkeypatch):
    reads, read = [], ArraySource.read
    monkeypatch.setattr(ArraySource, "read", lambda *a: reads.append(a[2]) or read(*a))
    with dask.config.set({"daskdr.block-size": 5000}):
        default_columns(open_catalog(normals("y", "a", n_rows=10_000)), "y")
    assert len(set(reads)) == len(reads) == 12
    assert 300 < min(reads) < 500 < 9400 < max(reads) < 9700


def test_ecalifa_keeps_most_rows(shared):
    catalog = open_catalog(shared / "data/ecalifa_global.csv")
    choice = default_columns(catalog, "log_SFR_Ha")
    assert inspect(catalog[[*choice.features, "log_SFR_Ha"]]).n_complete >= 700
    assert {"ID", "Name", "Av_gas_Re", "e_log_SFR_Ha"} <= choice.left_out.keys()


def test_an_uncertainty_with_unreadable_cells_is_left_out_like_any_other(tmp_path):
    rows = [f"{k % 7 / 3},{k % 11 / 7},{'*2.7' if k == 50 else 0.1}\n" for k in range(500)]
    (path := tmp_path / "stars.csv").write_text("".join(["y,mag,e_mag\n", *rows]))
    choice = default_columns(open_catalog(path), "y")
    assert (choice.features, choice.left_out) == (("mag",), {"e_mag": "the uncertainty of mag"})


def test_inspect_and_the_default_columns_agree_on_uncertainties():
    table = normals("y", "cos", "e_cos", "mass") | {"e_mass": np.random.default_rng(1).random(500)}
    noted = [each.name for each in inspect(table).columns if each.notes]
    assert noted == list(default_columns(open_catalog(table), "y").left_out) == ["e_mass"]
