"""Gradients against finite differences, and mixtures against SciPy."""

import numpy as np
import pytest
from scipy.stats import norm

from daskdr.core.network import outputs
from daskdr.core.network.mixture import Mixture
from daskdr.core.network.newton import IndexNetwork
from daskdr.core.network.outputs import Targets, log_likelihoods, loss_gradient
from daskdr.core.network.training import Examples, Member, Style, new_network, trained

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 3))
MEMBERS = [
    Member(Style(0.1, wavy), np.arange(300), seed) for seed, wavy in enumerate([False, True])
]
NETWORK = new_network(np.eye(3, 4), (12, 8), np.zeros(6), MEMBERS)
PARTS = (
    RANDOM.dirichlet(np.ones(5), 50),
    RANDOM.normal(size=(50, 5)),
    RANDOM.lognormal(-2, 1, (50, 5)),
)


def outputs_at(network, x):
    return network.over_rows(x, lambda each: each.outputs)


def test_the_gradient_at_the_columns_is_that_of_the_outputs():
    activations = NETWORK.forward(np.vstack([X.T, np.ones(300)], dtype="f4"))
    pulls = RANDOM.normal(size=activations.outputs.shape).astype("f4")
    gradients = NETWORK.column_gradients(activations, dict(NETWORK.backward(activations, pulls)))
    for step, found in zip(1e-3 * np.eye(3), gradients, strict=True):
        change = outputs_at(NETWORK, X + step) - outputs_at(NETWORK, X - step)
        np.testing.assert_allclose(
            found, (change * pulls).sum(axis=1).mean(axis=0) / 2e-3, atol=2e-3
        )


@pytest.mark.parametrize("limit", [None, np.resize([-1, 0, 1], 20)])
@pytest.mark.parametrize("errors", [None, np.full(20, 0.7)])
def test_the_loss_is_the_likelihood_of_limits_and_errors(limit, errors, monkeypatch):
    for name, value in {"SQUARED_ERROR": 0, "_RESTRAINT": 0, "_STRONGEST_PULL": 1e9}.items():
        monkeypatch.setattr(outputs, name, value)
    at, targets = RANDOM.normal(size=(1, 6, 20)) / 3, Targets(X[:20, 0] / 2, 0, limit, errors)
    weights, means, logs = (each[0] for each in outputs.mixture_parts(at))
    parts = norm(means, np.hypot(np.exp(logs), 0 if errors is None else errors))
    chances = [parts.pdf(targets.y), parts.sf(targets.y), parts.cdf(targets.y)]
    expected = (weights * np.choose(0 if limit is None else limit % 3, chances)).sum(axis=0)
    np.testing.assert_allclose(log_likelihoods(at, targets)[0], np.log(expected), atol=1e-5)
    for step, found in zip(np.eye(6)[..., None] / 100, loss_gradient(at, targets)[0], strict=True):
        change = log_likelihoods(at - step, targets) - log_likelihoods(at + step, targets)
        np.testing.assert_allclose(found, 50 * change[0], atol=2e-3)


@pytest.mark.parametrize(
    ("targets", "noise"),
    [
        (Targets(X[:, 0] / 2, errors=np.full(300, 0.3)), 0.5),
        (Targets(X[:, 0] / 2, limit=np.resize([-1, 0, 1], 300)), None),
        (Targets(np.arange(300.0) % 6, n_classes=6), None),
    ],
)
def test_the_gradient_of_an_ensemble_is_that_of_its_loss(targets, noise):
    random = np.random.default_rng(1)
    model = IndexNetwork(NETWORK, random.normal(size=(4, 3)) / 4, noise)
    examples = Examples(np.column_stack([X, X[::-1, 0]]), targets, random.uniform(0.5, 2, 300))
    loss, gradients = model.gradient(examples)
    assert loss == model.loss(examples)
    for number, gradient in enumerate(gradients):
        step = [(each is gradient) * 3e-3 * np.sign(each) for each in gradients]
        ends = [model.moved([sign * each for each in step]).loss(examples) for sign in (1, -1)]
        assert (ends[0] - ends[1]) / 2 == pytest.approx(np.vdot(gradient, step[number]), rel=0.01)


def test_a_member_learns_the_same_in_any_company():
    examples = Examples(X, Targets(X[:, 0] * X[:, 1]), np.ones(300))
    together = trained(NETWORK, examples, MEMBERS, 30, 64).take([1])
    alone = trained(NETWORK.take([1]), examples, MEMBERS[1:], 30, 64)
    np.testing.assert_array_equal(outputs_at(together, X), outputs_at(alone, X))
    np.testing.assert_array_equal(outputs_at(alone, X[7:9]), outputs_at(alone, X)[..., 7:9])


def test_a_mixture_agrees_with_scipy():
    mixture, parts = Mixture(*PARTS), norm(*(each[..., None] for each in PARTS[1:]))
    levels = np.array([0.9, 1e-4, 0.5, 0.05])
    quantiles = mixture.quantiles(levels)
    exact = (PARTS[0][..., None] * parts.cdf(quantiles[:, None])).sum(axis=1)
    np.testing.assert_allclose(exact, np.tile(levels, (50, 1)), atol=4e-7)
    np.testing.assert_allclose(mixture.cdf(quantiles), exact, atol=2e-7)
    points = np.linspace(-3, 3, 50)[None]
    exact = (PARTS[0][..., None] * parts.cdf(points)).sum(axis=1)
    np.testing.assert_allclose(mixture.cdf(points), exact, atol=2e-7)
    grid = np.column_stack([mixture.mode(), np.tile(np.linspace(-4, 4, 4000), (50, 1))])
    densities = (PARTS[0][..., None] * parts.pdf(grid[:, None])).sum(axis=1)
    assert (densities[:, 0] > 0.98 * densities.max(axis=1)).all()
