"""Closest submodel selection (Coudret, Liquet & Saracco; Girard & Saracco 2014, section 3.4)."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.selection.submodels import Problem, draw_subsets, score_solved, score_subsets
from daskdr.core.selection.sufficient import sufficient_columns
from daskdr.engine.verbs import fan_out
from daskdr.errors import InputError
from daskdr.estimators.options import number, parameter_name, whole_number
from daskdr.estimators.selection.base import Selector
from daskdr.passes.opening import as_seed
from daskdr.passes.summary import Summary

if TYPE_CHECKING:
    import xarray as xr

MAX_SUBMODELS = 10_000_000

_USUAL_SIZE = 10
_BATCH = 6400


class CSS(Selector):
    """Choose the columns that recur in the small submodels closest to the full index.

    Submodels are fitted from the reducer's summary, so their number costs no reads.

    Parameters
    ----------
    reducer : reducer, optional
        Fits the full model and each submodel. The default is ``SIR()``, or inside an index model
        that model's reducer.
    subset_size : int or "auto", default "auto"
        Columns per submodel. ``"auto"`` is 10, or half of the columns if there are no more.
    n_submodels : int, default 50000
        How many subsets to draw. If there are no more than this, each is tried once.
    keep_fraction : float, default 0.05
        The share of submodels, the closest ones, whose columns are counted.
    min_score : float, optional
        Count the submodels that score above this instead.
    submodels : array of shape (n_submodels, subset_size), optional
        The subsets themselves, as rows of column positions or names.
    n_features_to_select : int or "auto", default "auto"
        How many of the most counted columns to keep. ``"auto"`` keeps the fewest whose indices are
        as good as the full ones, allowing for the number of rows.
    random_state : int, default 0
        Seeds the subsets.

    Attributes
    ----------
    support_ : boolean array of shape (n_features,)
        The chosen columns.
    reducer_ : reducer
        The fit on all the columns.
    submodels_ : array of shape (n_submodels, subset_size)
        The positions of each submodel's columns.
    scores_ : array of shape (n_submodels,)
        Each submodel's squared (for several indices, trace) correlation with the full fit.
    counts_ : array of shape (n_features,)
        How many of the `n_kept_` kept submodels hold each column.
    chance_level_ : float
        The count that an irrelevant column expects.

    References
    ----------
    Coudret, Liquet & Saracco (2014), Journal de la Société Française de Statistique.

    Girard & Saracco (2014), EAS Publications Series.

    Examples
    --------
    >>> import numpy as np, daskdr
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> daskdr.CSS().fit(X, X[:, 0] - X[:, 2]).get_support()
    array([ True, False,  True])
    """

    def __init__(
        self,
        *,
        reducer: Any = None,
        subset_size: int | str = "auto",
        n_submodels: int = 50_000,
        keep_fraction: float = 0.05,
        min_score: float | None = None,
        submodels: Any = None,
        n_features_to_select: int | str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.reducer = reducer
        self.subset_size = subset_size
        self.n_submodels = n_submodels
        self.keep_fraction = keep_fraction
        self.min_score = min_score
        self.submodels = submodels
        self.n_features_to_select = n_features_to_select
        self.random_state = random_state

    def to_xarray(self) -> xr.Dataset:
        """The selection, the counts and the scores, with labels.

        Returns
        -------
        xarray.Dataset
            ``selected``, ``counts`` and ``scores``.
        """
        result = super().to_xarray()
        result["counts"] = ("feature", self.counts_, {"chance_level": self.chance_level_})
        result["scores"] = ("submodel", self.scores_)
        return result

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.subset_size != "auto":
            whole_number("subset_size", self.subset_size, 1)
        whole_number("n_submodels", self.n_submodels, 1, MAX_SUBMODELS)
        number("keep_fraction", self.keep_fraction, 0, 1, closed=False)
        if self.min_score is not None:
            number("min_score", self.min_score, 0, 1)
        elif self.submodels is None and self._share_of(self.n_submodels) == 0:
            raise InputError(
                f"keep_fraction={self.keep_fraction} of {self.n_submodels} submodels keeps none; "
                "raise either."
            )
        if self.n_features_to_select != "auto":
            whole_number('n_features_to_select, if not "auto",', self.n_features_to_select, 1)

    def _keeps_each_target(self) -> bool:
        return self.n_features_to_select == "auto"

    def _solve(self, summary: Summary) -> Array:
        p, components = len(summary.inputs.features), self.reducer_.components_
        covariance, factor = self.reducer_._factor(summary)
        problem = Problem.of(covariance, factor, components)
        self.submodels_ = self._subsets(summary.inputs.names, len(components))
        batches = np.split(self.submodels_, range(_BATCH, len(self.submodels_), _BATCH))
        score: Callable[[Problem, Array], Array] = score_subsets
        if hasattr(self.reducer_, "_subset_solver"):
            score = partial(score_solved, self.reducer_._subset_solver(summary))
        self.scores_ = np.concatenate(fan_out(score, problem, batches, label="Scoring submodels"))

        kept = self.submodels_[self._kept()]
        self.n_kept_ = len(kept)
        self.counts_ = np.bincount(kept.ravel(), minlength=p)
        self.chance_level_ = kept.size / p
        order = np.lexsort([-(problem.loadings**2).sum(axis=1).round(12), -self.counts_])
        if self.n_features_to_select == "auto":
            return sufficient_columns(problem, order, summary.inputs.n_effective)
        count = whole_number("n_features_to_select", self.n_features_to_select, len(components), p)
        return np.isin(np.arange(p), order[:count])

    def _subsets(self, names: list[str], n_components: int) -> Array:
        p = len(names)
        if self.submodels is not None:
            subsets = _explicit_subsets(self.submodels, names)
            whole_number("The size of the submodels", subsets.shape[1], n_components)
            return subsets
        automatic = self.subset_size == "auto"
        size = _USUAL_SIZE if automatic else int(self.subset_size)
        if automatic and p <= size:
            size = max(p // 2, min(2, p - 1), n_components)
        elif not n_components <= size < p:
            raise InputError(
                f"{parameter_name('subset_size')} must be below the {p} columns and at least the "
                f"{n_components} component(s), not {size}."
            )
        if math.comb(p, size) <= self.n_submodels:
            return np.array(list(combinations(range(p), size)), np.int32)
        random = np.random.default_rng(as_seed(self.random_state))
        return draw_subsets(p, size, self.n_submodels, random)

    def _kept(self) -> Array:
        if self.min_score is None:
            # Rounding lets the earlier draw win a tie whatever the chunking.
            ranked = -self.scores_.round(12)
            count = max(self._share_of(len(ranked)), 1)
            near = np.flatnonzero(ranked <= np.partition(ranked, count - 1)[count - 1])
            return near[np.argsort(ranked[near], kind="stable")[:count]]
        if self.scores_.max() <= self.min_score:
            raise InputError(
                f"No submodel scores above min_score={self.min_score}; the best scores "
                f"{self.scores_.max():.4f}. Lower it, or raise subset_size."
            )
        return np.flatnonzero(self.scores_ > self.min_score)

    def _share_of(self, n_submodels: int) -> int:
        return int(self.keep_fraction * n_submodels + 1e-9)


def _explicit_subsets(submodels: Any, names: list[str]) -> Array:
    positions: dict[Any, int] = {name: j for j, name in enumerate(names)}
    positions |= {j: j for j in range(len(names))}
    try:
        subsets = np.array([[positions[column] for column in row] for row in submodels], np.int32)
    except KeyError as error:
        raise InputError(
            f"submodels holds {error}, which is no column's name or position."
        ) from None
    except (TypeError, ValueError):
        subsets = np.zeros(0, np.int32)
    if subsets.ndim != 2 or (np.diff(np.sort(subsets)) == 0).any():
        raise InputError("submodels must be rows of equal length, each of different columns.")
    return subsets
