"""The engine: local polynomial fits by direct sums over weighted points."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.smoothing.kernels import UNIFORM, Window
from daskdr.core.smoothing.points import Points, plain
from daskdr.core.smoothing.solve import Solution, solve
from daskdr.core.smoothing.tree import build_tree
from daskdr.core.smoothing.windows import Scratch, Search, add_moments

_LEAF_POINTS = 48
_BATCH_MOMENTS = 2**17
_NEAREST_ONLY = 1e-9
_LARGEST = 1e100
# Products with every point replace the tree if it must visit more than this share of them.
_MOST_VISITED, _FEWEST_INPUTS, _PROBES, _BATCH_PRODUCTS = 0.08, 8, 8, 2**23


@dataclass(frozen=True)
class LocalFit:
    """One entry per query, along the last axis.

    `mass` is the window's total kernel weight and `radius` its size in bandwidths. `degree` is
    the degree used, or -1 in a gap.
    """

    value: Array
    influence: Array
    mass: Array
    degree: Array
    radius: Array


class Smoother:
    """Fits through `window` at any queries (n × d). Safe to share between threads."""

    def __init__(self, points: Points, window: Window) -> None:
        self.points, self.window = points, window
        self._origin = np.median(points.x[:, :: len(points) // 64 + 1], axis=1)
        scaled = (points.x - self._origin[:, None]) / window.bandwidth[:, None]
        tree = build_tree(scaled.clip(-_LARGEST, _LARGEST), np.ones(len(points)), _LEAF_POINTS)
        self._horizon = 1e6 * (window.reach + max(-tree.low[0].min(), tree.high[0].max()))
        self.y = plain(points.y.take(tree.order, axis=1))
        weight, own = points.weight[tree.order], points.own[tree.order]
        rows = weight / own
        before = np.concatenate([[0.0], np.cumsum(rows)])
        # Among evenly spread rows, those inside a ball have this mean of 1 - r²/ρ².
        quota = window.neighbors * 2 / (min(len(scaled), 4) + 2)
        quota = float(min(quota, 0.9 * max(before[-1] - 1, 0.5)))
        products = np.empty((0, 0)) if len(scaled) >= _FEWEST_INPUTS else None
        self.search = Search(
            tree, weight, own, rows, before, window.code, window.reach, quota, products, np.empty(0)
        )

    def fit(self, queries: Array, omit: Array | None = None) -> LocalFit:
        """Fit at each query, without one row of the point that `omit` names for it."""
        scaled, omit = self.locate(queries, omit)
        value = np.empty((len(self.y), len(scaled)))
        influence, mass, radius = np.empty((3, len(scaled)))
        degree = np.empty(len(scaled), np.int64)
        for batch, search in self.batches(scaled):
            moments, radius[batch] = self._moments(search, scaled[batch], omit[batch])
            mass[batch] = moments[0, 0]
            solution = solve(moments, self.window)
            value[:, batch], influence[batch] = solution.value(), solution.influence()
            degree[batch] = solution.degree
        if self.window.guard and (gap := np.flatnonzero(degree < 0)).size:
            nearest, _ = self._nearest(scaled[gap], omit[gap])
            with np.errstate(all="ignore"):
                value[:, gap], influence[gap] = nearest[1:, 0] / nearest[0, 0], 1 / nearest[0, 0]
        return LocalFit(value, influence, mass, degree, radius)

    def leave_one_out(self, which: Array) -> LocalFit:
        """Fit at the points numbered `which`, each without its own row."""
        return self.fit(self.points.x.T[which], which)

    def derivatives(self, queries: Array, omit: Array | None = None) -> Array:
        """The derivative for each of `window.terms`, as terms × responses × queries.

        The first is the fit and the next d are its slopes. NaN above the degree used.
        """
        scaled, omit = self.locate(queries, omit)
        terms = self.window.terms
        result = np.empty((len(terms), len(self.y), len(scaled)))
        for batch, search in self.batches(scaled):
            solution, radius = self._solution(search, scaled[batch], omit[batch])
            for number, (term, value) in enumerate(
                zip(terms, solution.coefficients(), strict=True)
            ):
                repeats = math.prod(math.factorial(term.count(axis)) for axis in set(term))
                unit = self.window.bandwidth[list(term)].prod() * radius ** len(term)
                value *= repeats / np.where(unit > 0, unit, 1.0)
                result[number, :, batch] = np.where(solution.degree < len(term), np.nan, value)
        return result

    def variance(self, queries: Array, noise: Array) -> Array:
        """The variance of the fit, given that of weight × y at each point."""
        scaled, omit = self.locate(queries)
        noise, result = plain(noise[self.search.tree.order]), np.empty(len(scaled))
        for batch, search in self.batches(scaled):
            solution, _ = self._solution(search, scaled[batch], omit[batch])
            shape = solution.equivalent_kernel()
            squares, _ = self._moments(search, scaled[batch], omit[batch], noise)
            lower = squares[: len(shape)]
            total = 2 * np.einsum("iq,ijq,jq->q", shape, lower, shape)
            total -= np.einsum("iq,iiq,iq->q", shape, lower, shape)
            result[batch] = np.where(solution.degree < 0, np.nan, np.maximum(total, 0))
        if self.window.guard and (gap := np.flatnonzero(np.isnan(result))).size:
            spread, mass = (self._nearest(scaled[gap], omit[gap], v)[0] for v in (noise, None))
            result[gap] = spread[0, 0] / mass[0, 0] ** 2
        return result

    def distance(self, queries: Array) -> Array:
        """The distance from each query to the nearest point, in bandwidths."""
        return self._nearest(*self.locate(queries))[1]

    def locate(self, queries: Array, omit: Array | None = None) -> tuple[Array, Array]:
        """Queries and omitted points as the compiled search wants them."""
        with np.errstate(over="ignore"):
            scaled = plain((queries - self._origin) / self.window.bandwidth)
        if scaled.size and max(scaled.max(), -scaled.min()) > self._horizon:
            # From much farther, rounding would make all the points equally near.
            scaled = scaled.clip(-_LARGEST, _LARGEST)
            scaled /= np.maximum(np.abs(scaled).max(axis=1, keepdims=True) / self._horizon, 1)
        if omit is None:
            return scaled, np.full(len(scaled), -1)
        position = np.empty(len(self.points), np.int64)
        position[self.search.tree.order] = np.arange(len(position))
        return scaled, position[omit]

    def batches(self, scaled: Array) -> Iterator[tuple[slice, Search]]:
        """Runs of located queries, each with the search that serves it until the next is drawn."""
        n_terms = len(self.window.terms)
        size = max(_BATCH_MOMENTS // (n_terms * (n_terms + len(self.y))), 64)
        if len(scaled) <= _PROBES or self._norms is None:
            for start in range(0, len(scaled), size):
                yield slice(start, start + size), self.search
            return
        size = min(size, len(scaled), max(_BATCH_PRODUCTS // len(self.points), _PROBES))
        products = np.empty((size, len(self.points)))
        for start in range(0, len(scaled), size):
            queries = scaled[start : start + size]
            np.matmul(queries, self.search.tree.x, out=products[: len(queries)])
            search = self.search._replace(products=products, norms=self._norms)
            yield slice(start, start + size), search

    @cached_property
    def _norms(self) -> Array | None:
        """The points' squared lengths, if the tree is of too little help to find neighbours."""
        tree, n = self.search.tree, len(self.points)
        if not self.search.quota or self.search.products is None:
            return None
        which = np.linspace(0, n - 1, _PROBES).astype(np.int64)
        probes = plain(tree.x.T[which])
        radii = self._moments(self.search, probes, which)[1]
        if np.mean(list(map(tree.share_near, probes, radii))) <= _MOST_VISITED:
            return None
        return np.asarray(np.einsum("ai,ai->i", tree.x, tree.x))

    def _solution(self, search: Search, scaled: Array, omit: Array) -> tuple[Solution, Array]:
        moments, radius = self._moments(search, scaled, omit)
        return solve(moments, self.window), radius

    def _nearest(
        self, scaled: Array, omit: Array, noise: Array | None = None
    ) -> tuple[Array, Array]:
        search = self.search._replace(code=UNIFORM, reach=1.0, quota=_NEAREST_ONLY)
        return self._moments(search, scaled, omit, noise, replace(self.window, degree=0))

    def _moments(
        self,
        search: Search,
        scaled: Array,
        omit: Array,
        noise: Array | None = None,
        window: Window | None = None,
    ) -> tuple[Array, Array]:
        n_terms = len((window or self.window).terms)
        moments = np.zeros((n_terms + len(self.y), n_terms, len(scaled)))
        radii, work = np.empty(len(scaled)), Scratch.sized(len(self.points), n_terms)
        noise = np.empty(0) if noise is None else noise
        add_moments(search, self.y, noise, scaled, omit, work, moments, radii)
        return moments, radii
