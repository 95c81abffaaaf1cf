import dask
import numpy as np
import pytest

from daskdr import ColumnError, open_catalog
from daskdr.catalog.containers.array_sources import ArraySource
from daskdr.workflows.column_roles import error_columns
from daskdr.workflows.default_columns import default_columns
from daskdr.workflows.inspection import inspect


def normals(*names, n_rows=500):
    return dict(zip(names, np.random.default_rng(0).normal(size=(len(names), n_rows)), strict=True))


def test_each_reason():
    table = normals("y", "a", "e_a", "sparse", "weight", "sersic_index")
    table["sparse"][:200] = np.nan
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
        default_columns(open_catalog(normals("y") | {"name": np.array(["x"] * 500)}), "y")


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
