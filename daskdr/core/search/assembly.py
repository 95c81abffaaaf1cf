"""From a finished draft to the parts of a model: its terms, its directions and its link."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from daskdr.core.arrays import Array
from daskdr.core.link import TypicalRows
from daskdr.core.projection import MAX_IMPUTED_COLUMNS, Directions
from daskdr.core.search import networks
from daskdr.core.search.completion import Draft
from daskdr.core.search.curves import invert
from daskdr.core.search.finish import signs, stated
from daskdr.core.search.footprint import Footprint
from daskdr.core.search.index_link import IndexLink
from daskdr.core.search.networks import Spread
from daskdr.core.search.scaling import ColumnScale, Observations
from daskdr.core.search.scatter import fit_scatter
from daskdr.core.search.state_noise import StateNoise, fit_state_noise
from daskdr.core.search.tasks import Model
from daskdr.core.search.terms import LEVEL, Terms
from daskdr.core.search.uncertainty import sampled_moves

_SLOPE_ROWS, _SLOPE_STEP = 4096, 0.05
_MOST_INVERTED = 500
# However few the rows, an index stays if it adds this much information to each.
_MOST_IDLE = 0.03
# The floor of a positive target is this share of its least value.
_FLOOR = 1e-3


@dataclass(frozen=True)
class Indices:
    """``(columns - mean) @ directions``, the directions' standard errors, and the link."""

    mean: Array
    directions: Array
    errors: Array
    link: IndexLink

    @property
    def count(self) -> int:
        """How many indices there are."""
        return int(self.directions.shape[1])

    def of(self, columns: Array) -> Array:
        """The indices of some rows."""
        return np.asarray(columns @ self.directions - self.mean @ self.directions)

    def with_more(self, directions: Array) -> Indices:
        """Further indices, which the link ignores so far. Their errors are not known yet."""
        mixing = np.eye(self.count + directions.shape[1], self.count)
        return Indices(
            self.mean,
            np.hstack([self.directions, directions]),
            np.hstack([self.errors, np.nan * directions]),
            self.link.in_terms_of(mixing, np.zeros(self.count)),
        )


@dataclass(frozen=True)
class Assembled:
    """What a `FittedModel` is made of, and the standard errors of its components."""

    used: Array
    terms: Terms
    directions: Directions
    errors: Array
    link: IndexLink
    state_noise: StateNoise | None


@dataclass(frozen=True)
class Assembly:
    """Makes models on `n_units` independent rows, of which `sample` are at hand.

    `columns` are those of its leading rows. A model may have `most_indices`, and may use the
    `allowed` predictors. It always needs those that are `held`. `widening` stretches the noise.
    """

    sample: Observations
    columns: Array
    n_units: float
    allowed: Array
    held: Array
    most_indices: int
    widening: float

    def model(self, draft: Draft) -> Assembled:
        """The model of a finished draft."""
        indices = self._of_both(draft) if draft.network else self._of_curves(draft)
        if not draft.network and not self.sample.target.n_classes:
            indices = self._with_scatter(indices, draft.scale)
        if not indices.count:
            # A model that predicts the mean still has an index, so that it looks like any other.
            indices = indices.with_more(draft.basis[:, :1] / np.linalg.norm(draft.basis[:, 0]))
        slopes, information = self._slopes(indices.link, indices.of(self.columns[:_SLOPE_ROWS]))
        indices = replace(indices, errors=self._filled_errors(indices, information))
        return self._in_units(indices, draft.scale, np.linalg.norm(slopes, axis=(1, 2)))

    @property
    def _head(self) -> Observations:
        return self.sample.head(len(self.columns))

    @property
    def _mean(self) -> Array:
        return np.asarray(np.average(self.columns, axis=0, weights=self._head.weights))

    def _link(self, draft: Draft) -> IndexLink:
        least = self.sample.y.min()
        floor = _FLOOR * least if least >= 0 and not self.sample.target.n_classes else -np.inf
        return IndexLink(draft.fit.link, None, draft.share, self.sample.target, float(floor))

    def _of_curves(self, draft: Draft) -> Indices:
        link, fit, mean = self._link(draft), draft.fit, self._mean
        if not fit.n_indices:
            return Indices(mean, np.zeros((len(mean), 0)), np.zeros((len(mean), 0)), link)
        moves = draft.moves
        if moves is None:
            moves = sampled_moves(
                draft.scale.problem(self.sample, draft.basis), fit, self.sample.keys
            )
        model = Model(draft.basis, fit, fit.directions)
        found = stated(self.sample, draft.scale, model, False, moves)
        shift = (mean - found.mean) @ found.directions
        splines = found.link.in_terms_of(np.eye(fit.n_indices), shift)
        return Indices(mean, found.directions, found.errors, replace(link, splines=splines))

    def _of_both(self, draft: Draft) -> Indices:
        """Uncorrelated indices that span those of the curves and of the network, steepest first."""
        assert draft.network is not None
        own, n_own, mean = draft.basis @ draft.fit.directions, draft.fit.n_indices, self._mean
        both = np.hstack([own, draft.network_directions])
        identity = np.eye(both.shape[1])
        link = replace(
            self._link(draft),
            splines=draft.fit.link.in_terms_of(identity[:, :n_own], np.zeros(n_own)),
            network=draft.network.in_terms_of(identity[:, n_own:], np.zeros(len(identity) - n_own)),
        )
        mixed = self.columns @ both
        spread = Spread.of(mixed)
        axes = spread.axes(identity)
        whitened = link.in_terms_of(*spread.regression(axes))
        slopes = self._slopes(whitened, mixed[:_SLOPE_ROWS] @ axes)[0]
        axes = axes @ np.linalg.eigh(np.einsum("nkc,nlc->kl", slopes, slopes))[1][:, ::-1]
        axes = axes[:, self._helpful(link, mixed, spread, axes, int(both.any(axis=1).sum()))]
        axes = axes * signs(both @ axes, self.columns.std(axis=0))
        mixing, shift = spread.regression(axes)
        link = link.in_terms_of(mixing, shift + mean @ both @ axes @ mixing)
        return Indices(mean, both @ axes, np.nan * (both @ axes), link)

    def _helpful(
        self, link: IndexLink, x: Array, spread: Spread, axes: Array, n_columns: int
    ) -> Array:
        """Which `axes` change the distributions more than one that was fitted to noise would.

        Such a one adds about one to the information for each of its coefficients.
        """
        whitened = link.in_terms_of(*spread.regression(axes))
        information = self._slopes(whitened, x[:_SLOPE_ROWS] @ axes)[1].mean(axis=0)
        least = min(n_columns / self.n_units, _MOST_IDLE)
        return np.asarray(information >= min(least, information.max()))

    def _with_scatter(self, indices: Indices, scale: ColumnScale) -> Indices:
        head, values = self._head, indices.of(self.columns)
        scores, examples = indices.link.scores(values), head.examples(values)
        deviation = self.widening * np.sqrt(head.problem(values).noise(scores)) + 1e-12
        errors = None if examples.targets.errors is None else examples.targets.errors / deviation
        y = self.widening * (examples.targets.y - scores[:, 0]) / deviation
        residuals = replace(examples, targets=replace(examples.targets, y=y, errors=errors))
        allowed, room = scale.terms.of_predictors(self.allowed), self.most_indices - indices.count
        centred = self.columns - indices.mean
        network, further = fit_scatter(residuals, head.keys, centred, allowed, room)
        indices = indices.with_more(further)
        network = networks.rescaled(network, deviation, deviation)
        return replace(indices, link=replace(indices.link, network=network))

    def _slopes(self, link: IndexLink, indices: Array) -> tuple[Array, Array]:
        """The mean's slopes (rows, indices, outputs), and the information on each index's value."""

        def moments(at: Array) -> tuple[Array, Array]:
            if link.target.n_classes:
                return link.mean(at), np.ones((len(at), 1))
            return link.scores(at), link.mixture(at).variances()[:, None] + 1e-24

        means, variances = moments(indices)
        moved = [moments(indices + _SLOPE_STEP * axis) for axis in np.eye(indices.shape[1])]
        slopes = np.stack([(each - means) / _SLOPE_STEP for each, _ in moved], axis=1)
        widths = np.hstack([np.log(each / variances) / _SLOPE_STEP for _, each in moved])
        noise = means + 1e-6 if link.target.n_classes else variances
        return slopes, (slopes**2 / noise[:, None]).sum(axis=2) + widths**2 / 2

    def _filled_errors(self, indices: Indices, information: Array) -> Array:
        """The errors, with those that are not known taken with the link and the rest as given."""
        errors = indices.errors.copy()
        for k in np.flatnonzero(np.isnan(errors).any(axis=0)):
            own = np.flatnonzero(indices.directions[:, k])
            x = self.columns[: len(information), own] - indices.mean[own]
            x *= np.sqrt(information[:, [k]] * self.n_units / len(x))
            errors[:, k] = 0
            if len(own) > _MOST_INVERTED:
                errors[own, k] = (1 + np.square(x).sum(axis=0)) ** -0.5
            else:
                errors[own, k] = np.sqrt(invert(x.T @ x + np.eye(len(own))).diagonal())
        return errors

    def _in_units(self, indices: Indices, scale: ColumnScale, slopes: Array) -> Assembled:
        sample, entering = self.sample, np.flatnonzero(indices.directions.any(axis=1))
        used = _with_witnesses(sample.x, np.union1d(scale.terms.predictors[entering], self.held))
        own, terms = scale.terms.of_predictors(used), scale.terms.take(used)
        spreads, covariance = scale.spreads[own], None
        mean = scale.centres[own] + indices.mean[own] * spreads
        components = indices.directions[own].T / spreads
        for category in np.unique(terms.predictors[terms.kinds == LEVEL]):
            # Its terms add up to one, so a shift changes only the levels that no row had.
            seen = (terms.predictors == category) & (components.any(axis=0) | (mean > 0))
            components[:, seen] -= components[:, seen] @ mean[seen, None] / mean[seen].sum()
        if len(terms) <= MAX_IMPUTED_COLUMNS:
            scaled = np.cov(self.columns[:, own].T, aweights=self._head.weights, bias=True)
            covariance = scaled * np.outer(spreads, spreads)
        values = (scale.apply(sample.x, entering) - indices.mean[entering]) @ indices.directions[
            entering
        ]
        rows = TypicalRows(values, sample.y, sample.weights)
        footprint = Footprint.of(rows, slopes, bool(sample.target.n_classes))
        link, errors = replace(indices.link, footprint=footprint), indices.errors[own].T / spreads
        directions = Directions(mean, components, covariance)
        state_noise = fit_state_noise(sample, used, terms, directions, link)
        return Assembled(used, terms, directions, errors, link, state_noise)


def _with_witnesses(x: Array, used: Array) -> Array:
    """The `used` predictors, and enough others to tell a row that lacks those from an empty one."""
    present = ~np.isnan(x[np.isnan(x[:, used]).all(axis=1)])
    while present.any():
        used = np.union1d(used, best := present.sum(axis=0).argmax())
        present = present[~present[:, best]]
    return used.astype(np.intp)
