"""From a sample of rows to a validated front of forms, and the choice among them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from scipy.stats import linregress

from daskdr.core.arrays import Array
from daskdr.core.equation.features import (
    Feature,
    FeatureTable,
    colour_features,
    column_features,
    level_features,
    spans_a_ratio,
)
from daskdr.core.equation.fitting import Fit, Target, fit_form
from daskdr.core.equation.forms import Form, oriented
from daskdr.core.equation.growth import SearchSpace
from daskdr.core.equation.screening import promising_columns
from daskdr.core.equation.search import CONSTANT_COST, FormSearch
from daskdr.core.equation.tameness import Bounds, wild_copies
from daskdr.core.equation.validation import (
    HeldOut,
    choice_shares,
    has_unlocated_bend,
    held_out_scores,
    simplest_tie,
)

SAMPLE_ROWS = 16_000
_SEARCH_ROWS, _SEARCH_STEPS = 3000, 3000
_PILOT_ROWS, _PILOT_STEPS, _PILOT_CONSTANTS = 1000, 300, 10
# Scatter is multiplicative if it grows as at least this power of the target.
_LEAST_GROWTH = 0.8
_MOST_COLUMNS = 30
_N_RIVALS = 40
_MOST_SEARCHES = 2
# Searches that are cut short differ by about this share of the squared error.
_SEARCH_LUCK = 0.03
# Columns with gaps are searched only while this share of the rows has them all.
_AMPLE_SHARE, _LEAST_SHARE = 0.8, 0.15
# A row that a plane misses by this many deviations may be a fault.
_MISFIT = 3.0


@dataclass(frozen=True)
class Request:
    """What the user allows. Columns are numbers; `log_target` None leaves it to the data."""

    max_constants: int = 24
    plane_only: bool = False
    always: frozenset[int] = frozenset()
    categories: frozenset[int] = frozenset()
    excluded: frozenset[int] = frozenset()
    not_positive: frozenset[int] = frozenset()
    log_target: bool | None = None
    seed: int = 0


class Candidate(NamedTuple):
    """A form fitted to the sample, its intrinsic variance, and its cross-validated error."""

    form: Form
    log_target: bool
    variance: float
    error: float


class Discovery(NamedTuple):
    """The front, the chosen member, the best plane, and each column's share of the resamples.

    `agreement` is the share of resamples that choose exactly the chosen columns.
    """

    front: list[Candidate]
    chosen: Candidate
    plane: Candidate
    frequencies: Array
    agreement: float


@dataclass(frozen=True, eq=False)
class SampledRows:
    """Rows in random order, with NaN for gaps. Rows of equal `keys` are not independent."""

    x: Array
    target: Target
    keys: Array

    def take(self, rows: Array | slice) -> SampledRows:
        """Some of the rows."""
        target = self.target.take(rows).normalized()
        return SampledRows(np.asfortranarray(self.x[rows]), target, self.keys[rows])

    def complete(self, columns: Sequence[int]) -> Array:
        """Whether each row has all of these columns."""
        return np.asarray(~np.isnan(self.x[:, list(columns)]).any(axis=1))

    def scaled(self, log_target: bool) -> Target:
        """The target, or its logarithm."""
        return self.target.in_logarithms() if log_target else self.target

    @cached_property
    def table(self) -> FeatureTable:
        """The features in these rows."""
        return FeatureTable(self.x)

    @cached_property
    def groups(self) -> Array:
        """The keys, numbered from zero."""
        return np.unique(self.keys, return_inverse=True)[1]


def discover(sample: SampledRows, request: Request) -> Discovery:
    """Search the sample for equations, and choose the simplest that ties with the best."""
    with np.errstate(all="ignore"):
        whole = sample.take(slice(None))
        positive = np.fmin.reduce(whole.x, axis=0) > 0
        not_positive = request.not_positive | {*np.flatnonzero(~positive).tolist()}
        request = replace(request, not_positive=not_positive)
        if whole.target.logistic or not (request.log_target or spans_a_ratio(whole.target.y)):
            request = replace(request, log_target=False)
        columns = _promising_columns(whole, request)
        wanted = _worth_their_gaps(whole, columns, request)
        for _ in range(_MOST_SEARCHES):
            rows, kept = _complete_part(whole, wanted, columns)
            discovery = _discover_complete(rows, whole, kept, request)
            # Columns that end unused may have cost rows that would change the choice.
            used = {*discovery.chosen.form.columns, *discovery.plane.form.columns, *request.always}
            if len(rows.x) >= _AMPLE_SHARE * whole.complete(sorted(used)).sum():
                break
            wanted = sorted(used)
    return discovery


def _discover_complete(
    rows: SampledRows, whole: SampledRows, columns: Sequence[int], request: Request
) -> Discovery:
    features = _features(rows, columns, request)
    linear = [feature for feature in features if feature.kind in ("plain", "log", "level")]
    found = _search(rows, linear, replace(request, plane_only=True), _SEARCH_ROWS, 0)
    front, chosen = _validated_front(rows, whole, found)
    plane = front[chosen]
    if not request.plane_only:
        found = _search(rows, features, request, _SEARCH_ROWS, _SEARCH_STEPS, plane)
        front, chosen = _validated_front(rows, whole, found)
    shares = _resampled_choices(found, front[chosen].form, request.seed)
    frequencies = np.zeros(rows.x.shape[1])
    for used, share in shares.items():
        frequencies[list(used)] += share
    agreement = shares.get(tuple(front[chosen].form.columns), 0.0)
    return Discovery(front, front[chosen], plane, frequencies.clip(0, 1), agreement)


def validated(rows: SampledRows, form: Form, log_target: bool, variance: float) -> Candidate:
    """A form refitted to those of the rows that have its columns."""
    with np.errstate(all="ignore"):
        return _validate(rows.take(rows.complete(form.columns)), form, log_target, variance)[0]


def common_form(classes: Sequence[SampledRows], candidates: Sequence[Candidate]) -> Candidate:
    """The candidate that costs least when each class has constants of its own."""
    columns = sorted({column for each in candidates for column in each.form.columns})
    least = 3 * max(each.form.n_constants for each in candidates)
    masks = [rows.complete(columns) for rows in classes]
    parts = [
        rows.take(np.flatnonzero(mask)[:_PILOT_ROWS])
        for rows, mask in zip(classes, masks, strict=True)
        if mask.sum() >= least
    ]

    def cost(each: Candidate) -> float:
        fits = [_refit(part, each.form, each.log_target, each.variance) for part in parts]
        # The form is picked once; each further class adds only the optimism of its constants.
        per_constant = 2 * CONSTANT_COST + 3 * len(parts)
        return sum(fit.deviance for fit in fits) + per_constant * each.form.n_constants

    with np.errstate(all="ignore"):
        return min(candidates, key=cost) if parts else candidates[0]


def _features(rows: SampledRows, columns: Sequence[int], request: Request) -> list[Feature]:
    x = rows.x[:_SEARCH_ROWS]
    varying = [j for j in columns if np.ptp(x[:, j]) > 0]
    numeric = [j for j in varying if j not in request.categories]
    features = [f for j in numeric for f in column_features(x, j, j not in request.not_positive)]
    features += [f for j in varying if j in request.categories for f in level_features(x, j)]
    return features + colour_features(x, numeric)


def _promising_columns(whole: SampledRows, request: Request) -> list[int]:
    """The columns that vary or, in a wide table, those of them that promise most."""
    varies = np.fmax.reduce(whole.x, axis=0) > np.fmin.reduce(whole.x, axis=0)
    columns = [j for j in np.flatnonzero(varies).tolist() if j not in request.excluded]
    if len(columns) <= _MOST_COLUMNS:
        return columns
    first = whole.take(slice(_SEARCH_ROWS))
    x = _filled(first.x)[:, columns]
    kept = promising_columns(x, first.target.y, first.target.weights, _MOST_COLUMNS)
    needed = (request.categories | request.always).intersection(columns)
    return sorted(needed.union(columns[j] for j in kept))


def _worth_their_gaps(whole: SampledRows, columns: list[int], request: Request) -> list[int]:
    """The columns worth the rows that they cost, by a short search with the gaps filled."""
    if whole.complete(columns).mean() >= _AMPLE_SHARE:
        return columns
    filled = SampledRows(_filled(whole.x), whole.target, whole.keys)
    features = _features(filled, columns, request)
    pilot = _search(filled, features, request, _SEARCH_ROWS, _PILOT_STEPS)
    useful = [j for fit in pilot.front() for j in fit.form.columns]
    return _extended(whole, sorted(request.always), useful, _LEAST_SHARE)


def _complete_part(
    whole: SampledRows, wanted: list[int], columns: list[int]
) -> tuple[SampledRows, list[int]]:
    """The `wanted` columns and any others that cost few rows, and the rows that have them all."""
    by_gaps = sorted(columns, key=lambda j: np.isnan(whole.x[:, j]).sum())
    kept = _extended(whole, wanted, by_gaps, _AMPLE_SHARE)
    complete = whole.complete(kept)
    return whole if complete.all() else whole.take(complete), sorted(kept)


def _extended(whole: SampledRows, kept: list[int], others: list[int], share: float) -> list[int]:
    """The `kept` columns, and each of the others in turn that leaves a `share` of their rows."""
    complete = whole.complete(kept)
    least = share * complete.sum()
    for j in others:
        if j not in kept and (fewer := complete & whole.complete([j])).sum() >= least:
            kept, complete = [*kept, j], fewer
    return kept


def _filled(x: Array) -> Array:
    """The rows with each gap filled by a middle value of its column."""
    filled = x.copy(order="F")
    for column in filled.T:
        gaps = np.isnan(column)
        if gaps.any():
            column[gaps] = 0.0 if gaps.all() else np.quantile(column[~gaps], 0.5, method="lower")
    return filled


def _search(
    rows: SampledRows,
    features: Sequence[Feature],
    request: Request,
    n_rows: int,
    n_steps: int,
    plane: Candidate | None = None,
) -> FormSearch:
    """Search the first rows. The best `plane`, if it is known, shows which rows are faulty."""
    log_target = request.log_target
    if log_target is None:
        log_target = _is_multiplicative(rows, features, request)
    first = rows.take(slice(n_rows))
    part = first if plane is None else _with_wild_copies(first, rows, features, plane)
    space = SearchSpace(features, part.table, part.scaled(log_target), part.groups)
    bounds = Bounds(features, rows.table, rows.scaled(log_target), faulty=part is not first)
    always = request.always & {feature.column for feature in features}
    search = FormSearch(space, bounds, request.max_constants, always, log_target)
    search.find_planes()
    if space.numeric and not request.plane_only:
        search.find_curves(n_steps)
    return search


def _with_wild_copies(
    first: SampledRows, rows: SampledRows, features: Sequence[Feature], plane: Candidate
) -> SampledRows:
    """The rows to search, and copies of some with faults, at the rate that all the rows show."""
    residuals = rows.scaled(plane.log_target).working(plane.form.scores(rows.x), plane.variance)[1]
    misfits = residuals**2 > _MISFIT**2 * rows.target.weights
    copies, sources, share = wild_copies(features, rows.table, misfits)
    if not share:
        return first
    numbers = np.concatenate([np.arange(len(first.x)), sources])
    weights = np.full(len(copies), share * first.target.weights.sum() / len(copies))
    target = replace(rows.target.take(numbers), weights=np.append(first.target.weights, weights))
    return SampledRows(np.asfortranarray(np.vstack([first.x, copies])), target, rows.keys[numbers])


def _is_multiplicative(rows: SampledRows, features: Sequence[Feature], request: Request) -> bool:
    """Whether scatter grows in proportion to the target, and logarithms are likelier (Box-Cox)."""
    target = rows.take(slice(_PILOT_ROWS)).target
    measured = np.full(len(target), True) if target.limit is None else target.limit == 0

    def pilot(log_target: bool) -> tuple[Fit, float]:
        size = min(request.max_constants, _PILOT_CONSTANTS)
        asked = replace(request, log_target=log_target, max_constants=size)
        search = _search(rows, features, asked, _PILOT_ROWS, _PILOT_STEPS)
        return search.front()[-1], search.cost(search.front()[-1])

    fit, cost = pilot(True)
    scores = fit.scores[measured]
    sizes = np.log10(np.abs(np.log10(target.y[measured]) - scores) + 0.1 * math.sqrt(fit.variance))
    if target.y_variance is None and len(scores) > 2 and np.ptp(scores) > 0:
        trend = linregress(scores, sizes)
        if 1 + trend.slope + 2 * trend.stderr < _LEAST_GROWTH:
            return False
    change_of_variable = 2 * (target.weights * measured) @ np.log(target.y * math.log(10))
    return bool(cost + change_of_variable + CONSTANT_COST < pilot(False)[1])


def _refit(rows: SampledRows, form: Form, log_target: bool, variance: float) -> Fit:
    return fit_form(form, rows.table, rows.scaled(log_target), variance, 6, 3.0)[0]


def _validate(
    rows: SampledRows, form: Form, log_target: bool, variance: float
) -> tuple[Candidate, Array]:
    """The refitted form, and the scores that the rows get when they are left out."""
    fit, target = _refit(rows, form, log_target, variance), rows.scaled(log_target)
    scores = held_out_scores(fit, rows.table, target, rows.groups)
    if target.logistic:
        squares = (target.y - expit(scores)) ** 2
    else:
        residuals, squares, _ = target.residual_moments(scores, target.noise(fit.variance))
        if log_target:
            squares = (10 ** (scores + residuals) - 10**scores) ** 2
    error = math.sqrt(np.average(squares, weights=target.weights))
    return Candidate(fit.form, log_target, fit.variance, error), scores


def _on_own_rows(whole: SampledRows, candidate: Candidate) -> tuple[Candidate, Array]:
    """The form refitted to all rows with its columns, and their held-out deviances; else NaN."""
    own = whole.complete(candidate.form.columns)
    rows = whole.take(own)
    refit, scores = _validate(rows, *candidate[:3])
    deviances = np.full(len(own), np.nan)
    found = rows.scaled(refit.log_target).deviances(scores, refit.variance)
    deviances[own] = np.where(np.isnan(found), np.inf, found) * whole.target.weights[own]
    return refit._replace(error=candidate.error), deviances


def _validated_front(
    rows: SampledRows, whole: SampledRows, search: FormSearch
) -> tuple[list[Candidate], int]:
    """The forms that improve on all smaller ones when validated, and the position of the choice.

    They are compared on the `rows` that were searched. The last fit takes any of the `whole` that
    have a form's columns, and rows with gaps may be unlike the rest, so it must improve there too.
    """
    target = rows.scaled(search.log_target)
    front: list[Candidate] = []
    held_out: list[HeldOut] = []
    on_own_rows: list[Array] = []
    least = math.inf
    for fit in search.front():
        each, scores = _validate(rows, oriented(fit.form), search.log_target, fit.variance)
        deviances = target.deviances(scores, each.variance)
        deviance = float(target.weights @ deviances)
        if front and not (deviance < least and search.bounds.admit(each.form)):
            continue
        start, own = (each, deviances) if rows is whole else _on_own_rows(whole, each)
        if rows is not whole and any(np.nansum(own - smaller) >= 0 for smaller in on_own_rows):
            continue
        if front and has_unlocated_bend(start.form, start.variance, rows.table, target):
            continue
        on_own_rows.append(own)
        least, complexity = deviance, search.complexity(each.form)
        front.append(start)
        held_out.append(HeldOut(each.form, each.variance, complexity, scores, deviances))
    return front, simplest_tie(held_out, target, rows.groups)


def _resampled_choices(search: FormSearch, chosen: Form, seed: int) -> dict[tuple[int, ...], float]:
    """The share of resamples in which each set of columns gives the best form of this size."""
    rivals, target = search.rivals(chosen, _N_RIVALS), search.space.target
    deviances = np.array([target.deviances(fit.scores, fit.variance) for fit in rivals])
    complexities = np.array([search.complexity(fit.form) for fit in rivals])
    luck = _SEARCH_LUCK * float(target.weights.sum()) * search.ran_out
    shares = choice_shares(
        deviances * target.weights, complexities, search.space.groups, luck, seed
    )
    return {tuple(fit.form.columns): share for fit, share in zip(rivals, shares, strict=True)}
