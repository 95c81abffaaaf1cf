"""Find the points in a query's window, weigh them, and add up their moments."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.jit import summing_kernel, summing_routine
from daskdr.core.smoothing.kernels import weigh
from daskdr.core.smoothing.tree import Tree

# Constants are passed as np.int64, or Numba would compile a version for each value.
Count: TypeAlias = Any

# A point exactly on the window's edge stays inside, however its distance was rounded.
_EDGE = 1 + 1e-11
_FAR = 1e300
_NO_ROWS = 1e-6
# The squared radius is usually within this share of its first bound, and a smaller ball is cheaper.
_FIRST_TRY = 0.5
# A distance found from products errs by less than this share of the squared lengths.
_ROUNDING = 1e-11
_RUN = 1024


class Search(NamedTuple):
    """Points in tree order, in units of the bandwidth, and how to weigh them.

    `rows_before` is the running total of `rows`. A positive `quota` sets each window's radius ρ
    by Σ rows · (ρ² - r²)₊ / (ρ² - r₀²) = quota, where r₀ is the distance to the nearest row. That
    count of neighbours is continuous in the query. The kernel then runs from r₀ to ρ.

    Over many inputs the tree rules out few points. Then `products` holds those of each query with
    every point, and `norms` the points' squared lengths; otherwise both are empty. Over few inputs
    `products` is None, so that the code for them is not compiled.
    """

    tree: Tree
    weight: Array
    own: Array
    rows: Array
    rows_before: Array
    code: int
    reach: float
    quota: float
    products: Array | None
    norms: Array


class Scratch(NamedTuple):
    """One thread's working arrays. After `open_window` they describe the window's points."""

    index_of: Array
    profile: Array
    weight: Array
    design: Array

    @staticmethod
    def sized(n_points: int, n_terms: int) -> "Scratch":
        """Room for a window that holds every point."""
        room = n_points + 1
        return Scratch(
            np.empty(room, np.uint64), np.empty(room), np.empty(room), np.empty((n_terms, room))
        )


@summing_routine
def _collect(
    x: Array, query: Array, start: int, stop: int, limit: float, work: Scratch, n: Count
) -> Count:
    """Append the points of a run that lie within the squared distance `limit`."""
    distance, index_of, profile = work.weight, work.index_of, work.profile
    for axis in range(len(query)):
        run, center = x[axis, start:stop], query[axis]
        for i in range(len(run)):
            distance[i] = (run[i] - center) ** 2 + (distance[i] if axis else 0.0)
    for i in range(stop - start):
        index_of[np.uint64(n)], profile[np.uint64(n)] = start + i, distance[i]
        n += distance[i] <= limit
    return n


@summing_routine
def _shell(counts: Array, quota: float, work: Scratch, n: int, omit: int) -> tuple[float, float]:
    """Among the collected points, r₀² and ρ² - r₀², the latter by Newton's method in its inverse.

    More points, with the same nearest one, can only lower it. With too few it is `_FAR`.
    """
    rows, distance, index_of = work.weight, work.profile, work.index_of
    nearest = depth = _FAR
    for i in range(n):
        rows[i] = max(counts[index_of[i]] - (np.int64(index_of[i]) == omit), 0.0)
        if distance[i] < nearest and rows[i] > _NO_ROWS:
            nearest = distance[i]
    nearest *= _EDGE
    while True:
        total = spread = 0.0
        for i in range(n):
            beyond = max(distance[i] - nearest, 0.0)
            inside = rows[i] if beyond <= depth else 0.0
            total += inside
            spread += inside * beyond
        surplus = total - quota
        if not (surplus > 0 and spread / surplus < depth):
            return nearest, depth
        depth = spread / surplus


@summing_routine
def _collect_ball(tree: Tree, query: Array, limit: float, work: Scratch) -> Count:
    """Collect every point within the squared distance `limit`, a run of nodes at a time."""
    x, _, start, stop, after, low, high = tree
    node, first, last = 0, start[0], start[0]
    n: Count = np.int64(0)
    while node < len(after):
        near = far = 0.0
        for axis in range(len(query)):
            below, above = low[node, axis] - query[axis], query[axis] - high[node, axis]
            near += max(below, above, 0.0) ** 2
            far += min(below, above) ** 2
        if near > limit:
            node = after[node]
        elif far > limit and after[node] > node + 1:
            node += 1
        else:
            if start[node] > last:
                n = _collect(x, query, first, last, limit, work, n)
                first = start[node]
            last, node = stop[node], after[node]
    return _collect(x, query, first, last, limit, work, n)


@summing_routine
def _collect_by_products(
    search: Search,
    every_product: Array | None,
    query: Array,
    number: int,
    limit: float,
    omit: Count,
    work: Scratch,
) -> tuple[Count, float]:
    """Like `_collect_ball`, but `limit` falls to the window's own as points are found."""
    if every_product is None:
        return np.int64(0), limit
    x, products, norms = search.tree.x, every_product[number], search.norms
    index_of, profile, length = work.index_of, work.profile, 0.0
    crowd = 0
    for axis in range(len(query)):
        length += query[axis] ** 2
    n: Count = np.int64(0)
    for first in range(0, len(norms), _RUN):
        some_norms, some_products = norms[first:][:_RUN], products[first:][:_RUN]
        for i in range(len(some_norms)):
            least = (some_norms[i] + length) * (1 - _ROUNDING) - 2 * some_products[i]
            if least <= limit:
                index_of[n], profile[n] = first + i, max(least, 0.0)
                n += 1
        if n > crowd or first + _RUN >= len(norms):
            nearest, depth = _shell(search.rows, search.quota, work, n, omit)
            limit, kept = min(limit, (nearest + depth) * 1.001), 0
            for i in range(n):
                index_of[kept], profile[kept] = index_of[i], profile[i]
                kept += profile[i] <= limit
            n, crowd = kept, 2 * kept
    for axis in range(len(query)):
        for i in range(n):
            profile[i] = (x[axis, index_of[i]] - query[axis]) ** 2 + (profile[i] if axis else 0.0)
    return n, limit


@summing_routine
def _first_bound(search: Search, query: Array, omit: Count, work: Scratch) -> float:
    """Any node with enough rows bounds the squared radius, and a near one bounds it closely."""
    x, _, start, stop, after, low, high = search.tree
    node, best, enough = 0, 0, 2 * search.quota + 2
    while True:
        child, nearest = node + 1, _FAR
        while child < after[node]:
            gap = 0.0
            for axis in range(len(query)):
                center = query[axis]
                gap += max(low[child, axis] - center, center - high[child, axis], 0.0) ** 2
            rows = search.rows_before[stop[child]] - search.rows_before[start[child]]
            if rows >= enough and gap < nearest:
                best, nearest = child, gap
            child = after[child]
        if best == node:
            break
        node = best
    found = _collect(x, query, start[node], stop[node], _FAR, work, np.int64(0))
    nearest, depth = _shell(search.rows, search.quota, work, found, omit)
    return nearest + depth


@summing_routine
def open_window(
    search: Search, query: Array, number: int, omit: Count, work: Scratch
) -> tuple[int, float]:
    """Fill `work` for the query of that `number`, with one row of the point `omit` left out.

    Returns the number of points and the window's radius (1 for a fixed bandwidth).
    """
    index_of, profile, weight, _ = work
    limit = bound = _first_bound(search, query, omit, work) if search.quota else search.reach**2
    by_products = len(search.norms) > 0
    if search.quota and len(query) > 1 and not by_products:
        limit *= _FIRST_TRY
    while True:
        if by_products:
            # Should rounding spoil that try, the tree takes over.
            n, limit = _collect_by_products(
                search, search.products, query, number, limit, omit, work
            )
            by_products = False
        else:
            n = _collect_ball(search.tree, query, limit * _EDGE, work)
        nearest, depth = (
            _shell(search.rows, search.quota, work, n, omit) if search.quota else (0.0, 1.0)
        )
        if not search.quota or nearest + depth <= limit * _EDGE or limit >= _FAR:
            break
        limit = nearest + depth if depth < _FAR else bound if limit < bound else _FAR
    if search.quota:
        found, n, shrink = n, 0, 1 / depth if depth else 0.0
        for i in range(found):
            beyond = max(profile[i] - nearest, 0.0)
            index_of[np.uint64(n)], profile[np.uint64(n)] = index_of[i], beyond * shrink
            n += beyond <= depth
    weigh(search.code, profile, n, search.reach)
    for i in range(n):
        point = index_of[i]
        removed = search.own[point] if np.int64(point) == omit else 0.0
        weight[i] = profile[i] * (search.weight[point] - removed)
    return n, np.sqrt(nearest + depth)


@summing_routine
def fill_design(x: Array, query: Array, n: int, radius: float, work: Scratch) -> None:
    """The monomials of the window's offsets, in the order of `Window.terms`."""
    design, index_of, n_inputs = work.design, work.index_of, len(query)
    for i in range(n):
        design[0, i] = 1.0
    if len(design) > 1:
        shrink = 1 / radius if radius else 0.0
        for axis in range(n_inputs):
            center = query[axis]
            for i in range(n):
                design[axis + 1, i] = (x[axis, index_of[i]] - center) * shrink
    first = second = 1
    for term in range(n_inputs + 1, len(design)):
        for i in range(n):
            design[term, i] = design[first, i] * design[second, i]
        first, second = (first, second + 1) if second < n_inputs else (first + 1, first + 1)


@summing_kernel
def add_moments(
    search: Search,
    y: Array,
    variance: Array,
    queries: Array,
    omit: Array,
    work: Scratch,
    moments: Array,
    radii: Array,
) -> None:
    """For each query, Σ w k z zᵀ (its lower triangle) followed by the rows Σ w k y zᵀ.

    Given a `variance` for each point, the weights are k² · variance instead.
    """
    index_of, profile, weight, design = work
    n_terms = len(design)
    for number in range(len(queries)):
        query = queries[number]
        n, radii[number] = open_window(search, query, number, omit[number], work)
        fill_design(search.tree.x, query, n, radii[number], work)
        if len(variance):
            for i in range(n):
                weight[i] = profile[i] ** 2 * variance[index_of[i]]
        for row in range(len(moments)):
            if row < n_terms:
                for i in range(n):
                    profile[i] = weight[i] * design[row, i]
            else:
                response = y[row - n_terms]
                for i in range(n):
                    profile[i] = weight[i] * response[index_of[i]]
            for term in range(min(row + 1, n_terms)):
                total = 0.0
                for i in range(n):
                    total += profile[i] * design[term, i]
                moments[row, term, number] = total
