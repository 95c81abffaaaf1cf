"""How much the validated error rises when predictors are removed and the rest are refitted."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse.csgraph import connected_components

from daskdr.core.arrays import Array
from daskdr.core.search import tuning
from daskdr.core.search.networks import Spread
from daskdr.core.search.terms import VALUE
from daskdr.estimators.search.choosing import ModelSearch


def importances(search: ModelSearch, names: Sequence[str], error: float) -> dict[str, Array]:
    """A row for each predictor, each set of near-duplicates, and the leading ones together.

    `error` is that of the chosen model. A predictor that was not measured has NaN.
    """
    measured = np.sort(search.order[: tuning.MOST_REMOVED])
    duplicates = _near_duplicates(search, measured)
    removed = [*measured[:, None], *duplicates]
    found = np.full((2, len(names) + len(duplicates)), np.nan)
    leading: list[Array] = []
    if predictions := search.without([measured[:0], *removed]):
        places = [*measured, *range(len(names), found.shape[1])]
        found[:, places] = search.tables.rises(predictions[0], predictions[1:])
        best = search.order[np.argsort(-np.nan_to_num(found[0, search.order]), kind="stable")]
        leading = [best[:count] for count in (2, 3) if count < len(names) and count <= len(best)]
    if leading:
        found = np.hstack([found, search.tables.rises(predictions[0], search.without(leading))])
    kinds = {"column": len(names), "near-duplicates": len(duplicates), "leading": len(leading)}
    of_sets = [", ".join(names[j] for j in each) for each in (*duplicates, *leading)]
    return {
        "name": np.array([*names, *of_sets]),
        "kind": np.array([kind for kind, count in kinds.items() for _ in range(count)]),
        "error": error + found[0],
        "importance": found[0],
        "importance_se": found[1],
    }


def _near_duplicates(search: ModelSearch, among: Array) -> list[Array]:
    terms = search.search.scales[search.treatment].terms
    columns = np.flatnonzero(terms.of_predictors(among) & (terms.kinds == VALUE))
    if len(columns) < 2:
        return []
    covariance = Spread.of(search.search.folded.problems[search.treatment].x[:, columns]).covariance
    spreads = np.sqrt(covariance.diagonal()) + 1e-9
    are_near = np.abs(covariance) > tuning.NEAR_DUPLICATE * np.outer(spreads, spreads)
    labels = connected_components(are_near, directed=False)[1]
    repeated = np.flatnonzero(np.bincount(labels) > 1)
    return [terms.predictors[columns[labels == label]] for label in repeated]
