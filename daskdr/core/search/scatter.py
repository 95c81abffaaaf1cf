"""The distribution of a target about a sum of curves, as a network of the indices."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.network.layers import Network
from daskdr.core.network.outputs import mixture_parts
from daskdr.core.network.training import Examples, Member
from daskdr.core.search import networks, tuning
from daskdr.core.search.completion import NEW_INDEX, explained
from daskdr.core.search.curves import centre_and_spread
from daskdr.core.search.network_tasks import NetworkFolds, try_style
from daskdr.core.search.networks import STYLES, Size
from daskdr.core.search.residuals import MOST_SCANNED_COLUMNS, N_PARTS, Features, findings, parts_of
from daskdr.core.search.validation import Folds

_STYLE, _N_MEMBERS = STYLES["smooth"], 3
# Fewer rows than this say nothing of the shape of the noise, or of how it varies.
_FEWEST_ROWS = 120
_MOST_STEPS, _MOST_FOLD_ROWS = 400, 16_000
_MOST_NOISE_INDICES = 3


def fit_scatter(
    residuals: Examples, keys: Array, columns: Array, allowed: Array, room: int
) -> tuple[Network, Array]:
    """A network for standardised `residuals`, whose x are the indices, and its further directions.

    The distribution is the same in every row unless validation shows that it varies. There is
    `room` for so many more indices of the `allowed` columns, which set only the noise.
    """
    n_rows, n_indices = residuals.x.shape
    size = Size.for_rows(n_rows, residuals)
    size = replace(size, widths=(24, 24), n_steps=min(size.n_steps, _MOST_STEPS))
    best, directions = _constant(residuals, size), np.zeros((columns.shape[1], 0))
    if n_rows < _FEWEST_ROWS:
        return best, directions
    folds = Folds.of(keys, residuals.weights, _MOST_FOLD_ROWS)
    least, chosen = networks.surprises(best, residuals, np.concatenate(folds.validation)), None

    def tried(examples: Examples) -> Network | None:
        nonlocal least, chosen
        trial = try_style(NetworkFolds(examples, folds, size), _STYLE)
        if not folds.beats(trial.surprises, least, tuning.FINDING_SIGMAS):
            return None
        least, chosen = trial.surprises, examples
        return trial.network

    best = (tried(residuals) if n_indices else None) or best
    if room > 0 and columns.shape[1] <= MOST_SCANNED_COLUMNS:
        further = _noise_directions(best, residuals, keys, columns, allowed)
        further = further[:, : min(room, _MOST_NOISE_INDICES)]
        if further.size and tried(
            replace(residuals, x=np.hstack([residuals.x, columns @ further]))
        ):
            directions = further
    if chosen is not None:
        members = [Member(_STYLE, np.arange(n_rows), seed) for seed in range(_N_MEMBERS)]
        best = networks.fitted(chosen, members, size)
    return best, directions


def _constant(residuals: Examples, size: Size) -> Network:
    """One mixture for all rows."""
    n_rows, n_indices = residuals.x.shape
    size = Size((), size.n_parts if n_rows >= _FEWEST_ROWS else 1, 120, min(n_rows, 1024))
    member = Member(_STYLE, np.arange(n_rows), 0)
    network = networks.fitted(replace(residuals, x=residuals.x[:, :0]), [member], size)
    return network.in_terms_of(np.zeros((n_indices, 0)), np.zeros(0))


def _noise_directions(
    network: Network, residuals: Examples, keys: Array, columns: Array, allowed: Array
) -> Array:
    """Directions beside the indices along which residuals are larger than the network expects."""
    targets, indices, weights = residuals.targets, residuals.x, residuals.weights
    shares, means, logs = mixture_parts(network.over_rows(indices, lambda each: each.outputs))
    variances = (shares * (means**2 + np.exp(2 * logs))).sum(axis=1).mean(axis=0)
    variances = variances + (0 if targets.errors is None else targets.errors**2)
    sizes = np.minimum(np.abs(targets.y) / np.sqrt(variances), 4)
    if targets.limit is not None:
        weights = weights * (targets.limit == 0)
    pulls = weights * (sizes - np.average(sizes, weights=weights))
    sample = Features(indices, columns, indices[:, :0])
    sums = np.zeros((N_PARTS, len(sample.sums(pulls[:0]))))
    for part, rows in parts_of(keys):
        sums[part] = Features(indices[rows], columns[rows], indices[rows, :0]).sums(pulls[rows])
    found, kept = findings(sums, sample, weights, allowed), []
    for direction in found.directions[indices.shape[1] :].T if found else ():
        position = columns @ direction
        if direction.any() and explained(indices, position)[1] > NEW_INDEX:
            kept.append(direction / centre_and_spread(position[:, None])[1])
            indices = np.column_stack([indices, position])
    return np.reshape(kept, (-1, columns.shape[1])).T
