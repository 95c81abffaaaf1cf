"""A simulated survey of galaxies, in which the right answer is known."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from daskdr.catalog.catalog import Catalog, is_location, open_catalog
from daskdr.catalog.locations import PathLike
from daskdr.catalog.source import Column, RangeSource, Table
from daskdr.catalog.writing import check_table_output, write_table
from daskdr.core.arrays import Array
from daskdr.errors import InputError, option
from daskdr.estimators.options import number, whole_number
from daskdr.passes.opening import MAX_FEATURES

TARGET = "ssfr"
TRUE_COEFFICIENTS = {"log_mass": 0.7, "g_r": 3.0, "d4000": 2.0}
# The truth as an equation would print it: with a sigmoid, of an index three times as large.
TRUE_LINK = "-1.8/(1 + exp(-u)) - 0.04*u - 10"
NOISE = 0.2

# Name: (mean, standard deviation, unit). The other columns are bystanders.
_ACTIVE = {
    "log_mass": (10.3, 0.5, "dex(solMass)"),
    "g_r": (0.7, 0.15, "mag"),
    "d4000": (1.6, 0.22, None),
}
TRUE_INDEX = " + ".join(
    f"{3 * slope:g}*({name} - {_ACTIVE[name][0]})" for name, slope in TRUE_COEFFICIENTS.items()
)
_BYSTANDERS = {
    **{f"mag_{band}": (19.0 - k / 2, 0.8, "mag") for k, band in enumerate("ugrizjhk")},
    **{f"log_radius_{band}": (0.5, 0.25, "dex(kpc)") for band in "ugrizjhk"},
    **{f"concentration_{band}": (2.6, 0.4, None) for band in "ugrizjhk"},
    **{f"brightness_{band}": (20.5, 0.7, "mag / arcsec2") for band in "ugrizjhk"},
    **{f"lick_{name}": (3.0, 0.6, "Angstrom") for name in ("hb", "mgb", "nad", "ca", "fe", "g")},
    **{f"log_density_{radius}": (0.3, 0.5, None) for radius in (1, 2, 4, 8)},
    "log_sigma": (2.1, 0.18, "dex(km / s)"),
    "redshift": (0.1, 0.015, None),
}
_CHUNK_ROWS = 2**16
_FACTORS = 4
_MOST_ROWS = 10**12


def simulate(
    output: PathLike | None = None,
    *,
    rows: float = 100_000,
    columns: int = 47,
    missing_fraction: float = 0.0,
    seed: int = 0,
    overwrite: bool = False,
) -> Catalog:
    """Simulate a catalog of galaxies, in which three of many correlated columns set the target.

    The target ``ssfr`` is a falling curve of ``0.7 * log_mass + 3 * g_r + 2 * d4000``, plus normal
    noise of standard deviation 0.2. The numbers only look like astronomy.

    Parameters
    ----------
    output : str or path-like, optional
        Write the catalog here, in the format that the name ends in. Without it, rows are
        generated whenever they are read.
    rows : int, default 100_000
        The number of rows.
    columns : int, default 47
        The number of float32 predictors, at least 3. ``objid`` and ``ssfr`` come on top.
    missing_fraction : float, default 0.0
        The share of rows that lack a value: NaN in the last predictor, or -9999 in ``g_r``.
    seed : int, default 0
        The same seed gives the same rows on any cluster.
    overwrite : bool, default False
        Replace what daskdr wrote there before. Nothing else is ever replaced.

    Returns
    -------
    Catalog
        The simulated rows.

    Examples
    --------
    >>> import daskdr
    >>> daskdr.simulate(rows=1000, columns=3).columns
    ['objid', 'log_mass', 'g_r', 'd4000', 'ssfr']
    """
    if not (output is None or is_location(output)):
        raise InputError(f"The output must be a path, not {output!r}. For a size, pass rows=.")
    rows = int(rows) if isinstance(rows, float) and rows.is_integer() else rows
    source = SimulatedSurvey(
        whole_number(option("rows"), rows, 1, _MOST_ROWS),
        whole_number(option("columns"), columns, len(_ACTIVE), MAX_FEATURES),
        number(option("missing_fraction"), missing_fraction, 0, 1),
        whole_number(option("seed"), seed, 0),
    )
    if output is None:
        return open_catalog(source)
    check_table_output(output, overwrite=overwrite)
    bounds = source.chunk_bounds(TARGET)
    blocks = source.blocks(list(source.columns), bounds)
    described = list(source.columns.values())
    write_table(output, described, blocks, np.diff(bounds).tolist(), overwrite=overwrite)
    return open_catalog(output)


def true_mean(table: Table) -> Array:
    """The target without its noise: `TRUE_LINK` of `TRUE_INDEX`."""
    index = sum(c * (table[name] - _ACTIVE[name][0]) for name, c in TRUE_COEFFICIENTS.items())
    return np.asarray(-10.9 - 0.9 * np.tanh(1.5 * index) - 0.12 * index)


class SimulatedSurvey(RangeSource):
    """Rows generated chunk by chunk. Each column of each chunk has its own random stream."""

    label = "a simulated survey"

    def __init__(self, n_rows: int, n_predictors: int, missing_fraction: float, seed: int) -> None:
        self.n_rows, self.missing_fraction, self.seed = n_rows, missing_fraction, seed
        extras = {f"extra_{k + 1}": (0.0, 1.0, None) for k in range(n_predictors)}
        self.predictors = dict(list((_ACTIVE | _BYSTANDERS | extras).items())[:n_predictors])
        self.streams = {name: k for k, name in enumerate([*self.predictors, TARGET, "gaps", ""])}
        self.chunk_rows = _CHUNK_ROWS >> (n_predictors // 64).bit_length()
        single = np.dtype(np.float32)
        described = [
            Column("objid", np.dtype(np.int64), description="Identifier"),
            *(Column(name, single, unit=each[2]) for name, each in self.predictors.items()),
            Column(TARGET, single, unit="dex(1 / yr)", description="Specific star formation rate"),
        ]
        self.columns = {column.name: column for column in described}

    def chunk_bounds(self, name: str) -> Array:
        return np.append(np.arange(0, self.n_rows, self.chunk_rows), self.n_rows)

    def fingerprint(self) -> str:
        return repr((self.n_rows, len(self.predictors), self.missing_fraction, self.seed))

    def read(self, names: Sequence[str], start: int, stop: int) -> Table:
        first = start // self.chunk_rows
        spanned = range(first, max(-(-stop // self.chunk_rows), first + 1))
        chunks = [self._chunk(names, chunk) for chunk in spanned]
        wanted = slice(start - first * self.chunk_rows, stop - first * self.chunk_rows)
        return {name: np.concatenate([each[name] for each in chunks])[wanted] for name in names}

    def _chunk(self, names: Sequence[str], chunk: int) -> Table:
        start = chunk * self.chunk_rows
        size = min(self.chunk_rows, self.n_rows - start)

        def stream(name: str) -> np.random.Generator:
            return np.random.default_rng([self.seed, chunk, self.streams[name]])

        factors = stream("").standard_normal((size, _FACTORS), np.float32).T.copy()
        table: Table = {"objid": 1_237_650_000_000_000_000 + np.arange(start, start + size)}
        for name in {*_ACTIVE, *names} & self.predictors.keys():
            mean, spread, _ = self.predictors[name]
            # Half of a column's variance is shared by all, and a fifth by every third column.
            family = factors[1 + self.streams[name] % (_FACTORS - 1)]
            own = stream(name).standard_normal(size, np.float32)
            table[name] = mean + spread * (
                0.5**0.5 * factors[0] + 0.2**0.5 * family + 0.3**0.5 * own
            )
        noise = NOISE * stream(TARGET).standard_normal(size, np.float32)
        table[TARGET] = true_mean(table) + noise
        if self.missing_fraction:
            draw = stream("gaps").random(size) / self.missing_fraction
            table["g_r"][draw < 0.5] = -9999
            if (last := list(self.predictors)[-1]) in table:
                table[last][(draw >= 0.5) & (draw < 1)] = np.nan
        return table
