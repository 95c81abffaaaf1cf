"""Every reducer, under the name that the option `method` of a fit gives it."""

from collections.abc import Callable
from functools import partial

from daskdr.estimators.reduction.base import Reducer
from daskdr.estimators.reduction.functional import FunctionalSIR
from daskdr.estimators.reduction.regularized import SIRQZ, RegularizedSIR
from daskdr.estimators.reduction.second_moment import (
    PHD,
    SAVE,
    SIRSAVE,
    DirectionalRegression,
    SIRAlpha,
)
from daskdr.estimators.reduction.slice_free import PFC, KernelIR, NearestNeighborIR, SeriesIR
from daskdr.estimators.reduction.sliced import SIR, AlternatingSIR, BaggedSIR
from daskdr.estimators.reduction.sparse_ridge import SparseRidgeSIR

# A catalog's columns come in any units, so the penalties work on standardised ones.
METHODS: dict[str, Callable[..., Reducer]] = {
    "sir": SIR,
    "pooled-sir": partial(SIR, n_slices=(5, 10, 15, 20)),
    "bagged-sir": BaggedSIR,
    "alternating-sir": AlternatingSIR,
    "save": SAVE,
    "sir-ii": partial(SIRAlpha, alpha=1.0),
    "sir-alpha": SIRAlpha,
    "sir-save": SIRSAVE,
    "directional": DirectionalRegression,
    "phd": PHD,
    "phd-residuals": partial(PHD, residuals=True),
    "series": SeriesIR,
    "legendre": partial(SeriesIR, basis="legendre"),
    "pir": partial(SeriesIR, basis="polynomial"),
    "cancor": partial(SeriesIR, basis="bspline"),
    "pfc": PFC,
    "pfc-isotropic": partial(PFC, noise="isotropic"),
    "kernel-ir": KernelIR,
    "nearest-neighbor": NearestNeighborIR,
    "ridge": partial(RegularizedSIR, standardize=True),
    "tikhonov": partial(RegularizedSIR, penalty="tikhonov", standardize=True),
    "pca": partial(RegularizedSIR, penalty="pca", standardize=True),
    "rsir": partial(RegularizedSIR, penalty="rsir", standardize=True),
    "sr-sir": partial(SparseRidgeSIR, standardize=True),
    "sir-qz": partial(SIRQZ, standardize=True),
    "functional": FunctionalSIR,
}
