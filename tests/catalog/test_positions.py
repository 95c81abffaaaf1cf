"""The wavelengths of a vector column."""

import h5py
import numpy as np
import pytest
import xarray as xr

import daskdr

WAVES = np.linspace(4000.0, 7000.0, 7)
FLUX = np.random.default_rng(0).uniform(1, 2, (40, 7))


def positions(catalog, name):
    return catalog.schema.positions(catalog[[name]].scalars().variables)


def stored(path, **siblings):
    with h5py.File(path, "w") as file:
        file.update({"flux": FLUX, "teff": FLUX[:, 0], **siblings})
        file["wave"].attrs["units"] = "nm"
    return path


def test_a_sibling_of_the_same_length_places_the_elements(tmp_path):
    path = stored(tmp_path / "spectra.h5", wave=WAVES, sky=FLUX[0])
    derive = {"logs": "log10(flux)", "third": "2*flux[2]", "ratio": "flux[1]/flux[2]"}
    catalog = daskdr.open_catalog(path, derive=derive)
    for name in ("flux", "logs"):
        expected = {f"{name}[{k}]": wave for k, wave in enumerate(WAVES)}
        assert positions(catalog, name) == {"wave [nm]": expected}
    assert positions(catalog, "third") == {"wave [nm]": {"third": 5000.0}}
    assert positions(catalog, "ratio") == positions(catalog, "teff") == {}


def test_two_siblings_that_could_be_the_axis_give_none(tmp_path):
    path = stored(tmp_path / "spectra.h5", wave=WAVES, resolution=WAVES / 2)
    assert positions(daskdr.open_catalog(path), "flux") == {}


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_coordinate_is_kept_by_a_saved_model(tmp_path, on_disk):
    variables = {"flux": (("star", "wave"), FLUX), "teff": ("star", FLUX[:, 0] + FLUX[:, 3] ** 2)}
    source = xr.Dataset(variables, coords={"wave": ("wave", WAVES, {"units": "nm"})})
    if on_disk:
        source.to_zarr(source := tmp_path / "spectra.zarr", consolidated=False)
    catalog = daskdr.open_catalog(source)
    model = daskdr.IndexRegression().fit(catalog[["flux"]], catalog["teff"])
    daskdr.save(model, tmp_path / "model.zarr")
    found = daskdr.load(tmp_path / "model.zarr").model_.inputs.positions
    assert list(found["wave [nm]"].values()) == list(WAVES)
