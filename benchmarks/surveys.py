"""Larger prediction tasks on real catalogs. Rows with gaps stay, in training and in the test."""

from dataclasses import dataclass
from functools import partial

import h5py
import numpy as np
import pandas as pd

from benchmarks.tasks import DATA, REAL_TASKS, UNTUNED_TASKS


@dataclass(frozen=True)
class Survey:
    """Predictors, target and test rows. `bands` are magnitudes, in order of wavelength."""

    table: pd.DataFrame
    y: np.ndarray
    test: np.ndarray
    bands: tuple = ()

    def split(self, colours=False):
        """Training x and y, then test x and y. `colours` adds neighbouring bands' differences."""
        table = self.table
        if colours and self.bands:
            table = table.join(table[list(self.bands)].diff(axis=1).iloc[:, 1:], rsuffix="_colour")
        return table[~self.test], self.y[~self.test], table[self.test], self.y[self.test]


def _survey(table, columns, y, keep=True, bands=(), test=None):
    x, y = table[list(columns)].copy(), np.asarray(y, float)
    for band in bands:
        x[band] = x[band].where((x[band] > 0) & (x[band] < 50))
    test = np.arange(len(x)) % 5 == 0 if test is None else test
    keep = np.asarray(keep) & np.isfinite(y) & x.notna().any(axis=1).to_numpy()
    return Survey(x[keep].reset_index(drop=True), y[keep], test[keep], tuple(bands))


def _dc2():
    bands, parts = [f"mag_{band}_lsst" for band in "ugrizy"], []
    for part in ("training", "validation"):
        with h5py.File(DATA / f"test_dc2_{part}_9816.hdf5") as file:
            parts.append(pd.DataFrame({n: file["photometry"][n][:] for n in [*bands, "redshift"]}))
    table = pd.concat(parts, ignore_index=True)
    test = np.arange(len(table)) >= len(parts[0])
    return _survey(table, bands, table["redshift"], bands=bands, test=test)


def _zcosmos():
    table = pd.read_csv(DATA / "zcosmos_bright20k.csv")
    names = ["fuv", "nuv", "u", "b", "g", "v", "r", "i", "ic", "z", "j", "k"]
    bands = [f"{name}_photzi25" for name in names]
    keep = np.floor(table["cc"]).isin([3, 4]) & (table["zpec"] > 0)
    return _survey(table, bands, table["zpec"], keep, bands)


def _buzzard():
    table = pd.read_parquet(DATA / "buzzard_100k.parquet")
    return _survey(table, "ugrizy", table["redshift"], bands="ugrizy")


def _mpajhu():
    table = pd.read_csv(DATA / "mpajhu_emline_mass.csv")
    return _survey(table, table.columns[:10], table["mass"], table["mass"] > 0)


def _apogee():
    table = pd.read_csv(DATA / "apogee_ingot.csv.gz")
    bands = ["phot_g_mean_mag", "Jmag", "w1", "w2"]
    return _survey(table, [*bands, "M_G"], table["FE_H"], bands=bands)


def _houses():
    table = pd.read_csv(DATA / "california_housing.csv", dtype={"ocean_proximity": "category"})
    target = "median_house_value"
    return _survey(table, table.columns.drop(target), np.log(table[target]))


def _protein():
    table = pd.read_parquet(DATA / "uci_protein.parquet")
    return _survey(table, [f"x{number}" for number in range(9)], table["y"])


def _of_task(load):
    task = load()
    return Survey(pd.DataFrame(task.x).add_prefix("x"), task.y, task.row_number % 5 == 0)


def resolve_gas():
    """The predictors, the logarithm of the gas fraction, and where that is an upper limit."""
    table = pd.read_csv(DATA / "RESOLVE_DR4_accepted.csv")
    colours = [name for name in table if name.startswith("model")]
    x = table[["logmstar", *colours, "r50", "r90", "axialratio", "mudelta"]]
    upper = ~(table["mhidet"] > 0)
    mass = table["mhidet"].where(~upper, table["mhilim"])
    keep = (table["confused"] == 0) & (mass > 0) & x.notna().all(axis=1)
    return x[keep], (np.log10(mass[keep]) - x["logmstar"][keep]).to_numpy(), upper[keep].to_numpy()


SURVEYS = {
    "dc2_z": _dc2,
    "zcosmos_z": _zcosmos,
    "mpajhu_mass": _mpajhu,
    "houses": _houses,
    "protein": _protein,
    "galaxy_z": partial(_of_task, REAL_TASKS["galaxy_z"]),
}

# No setting was chosen by its error on these.
UNTUNED_SURVEYS = {
    "buzzard_z": _buzzard,
    "apogee_feh": _apogee,
    "qso_z": partial(_of_task, REAL_TASKS["qso_z"]),
    "k_magnitude": partial(_of_task, UNTUNED_TASKS["k_magnitude"]),
    "any_z": partial(_of_task, UNTUNED_TASKS["any_z"]),
}
