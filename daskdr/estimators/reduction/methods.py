"""Every reducer, under the name that the option `method` of a fit gives it."""

from collections.abc import Callable
from functools import partial

import daskdr
from daskdr.estimators.reduction.base import Reducer

# A catalog's columns come in any units, so the penalties work on standardised ones.
METHODS: dict[str, Callable[..., Reducer]] = {
    "sir": daskdr.SIR,
    "pooled-sir": partial(daskdr.SIR, n_slices=(5, 10, 15, 20)),
    "bagged-sir": daskdr.BaggedSIR,
    "alternating-sir": daskdr.AlternatingSIR,
    "save": daskdr.SAVE,
    "sir-ii": partial(daskdr.SIRAlpha, alpha=1.0),
    "sir-alpha": daskdr.SIRAlpha,
    "sir-save": daskdr.SIRSAVE,
    "directional": daskdr.DirectionalRegression,
    "phd": daskdr.PHD,
    "phd-residuals": partial(daskdr.PHD, residuals=True),
    "series": partial(daskdr.SeriesIR, standardize=True),
    "legendre": partial(daskdr.SeriesIR, basis="legendre", standardize=True),
    "pir": partial(daskdr.SeriesIR, basis="polynomial", standardize=True),
    "cancor": partial(daskdr.SeriesIR, basis="bspline", standardize=True),
    "pfc": daskdr.PFC,
    "pfc-isotropic": partial(daskdr.PFC, noise="isotropic"),
    "kernel-ir": daskdr.KernelIR,
    "nearest-neighbor": daskdr.NearestNeighborIR,
    "ridge": partial(daskdr.RegularizedSIR, standardize=True),
    "tikhonov": partial(daskdr.RegularizedSIR, penalty="tikhonov", standardize=True),
    "pca": partial(daskdr.RegularizedSIR, penalty="pca", standardize=True),
    "rsir": partial(daskdr.RegularizedSIR, penalty="rsir", standardize=True),
    "sr-sir": partial(daskdr.SparseRidgeSIR, standardize=True),
    "sir-qz": partial(daskdr.SIRQZ, standardize=True),
    "functional": daskdr.FunctionalSIR,
}
