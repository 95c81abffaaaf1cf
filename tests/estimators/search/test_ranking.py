"""The rules by which candidates are compared, on made-up predictions."""

from types import SimpleNamespace

import numpy as np
import pytest

from daskdr.core.losses import SquaredLoss
from daskdr.core.search.problem import Problem
from daskdr.core.search.tasks import FoldProblems, Recipe
from daskdr.core.search.validation import Folds
from daskdr.estimators.search.ranking import Ranking

N = 2000
RANDOM = np.random.default_rng(0)
SIGNAL, NOISE, OTHER = RANDOM.normal(size=(3, N))
Y = SIGNAL + 0.5 * NOISE


def ranking_of(y=Y):
    problem = Problem(np.zeros((N, 1)), y[:, None], np.ones(N), SquaredLoss())
    return Ranking(FoldProblems({"raw": problem}, Folds.of(np.arange(N), np.ones(N), N)))


def enter(ranking, prediction, n_indices=1, n_columns=3, line=False):
    link = SimpleNamespace(n_curves=n_indices, n_knots=8, is_line=line)
    fit = SimpleNamespace(n_indices=n_indices, link=link)
    model = SimpleNamespace(fit=fit, n_predictors=lambda _: n_columns, on_columns=True)
    folds = [(model, prediction[rows, None]) for rows in ranking.folds.validation]
    return ranking.enter(Recipe("raw", "sir"), folds)


def gaining(share):
    """A prediction with this share less squared error than the signal alone."""
    return SIGNAL + 0.5 * NOISE * (1 - np.sqrt(1 - share))


@pytest.mark.parametrize(("gain", "n_indices"), [(0.002, 1), (0.03, 2)])
def test_a_further_index_must_gain_more_than_a_tie(gain, n_indices):
    ranking = ranking_of()
    rivals = [enter(ranking, SIGNAL), enter(ranking, gaining(gain), n_indices=2)]
    assert ranking.best(rivals) is rivals[1]
    assert ranking.simplest(rivals).n_indices == n_indices


def test_a_line_is_kept_against_a_gain_that_may_be_luck():
    ranking = ranking_of()
    line = enter(ranking, Y + NOISE, line=True)
    lucky = enter(ranking, Y + 0.99 * np.roll(NOISE, 1))
    assert ranking.best([line, lucky]) is lucky
    assert ranking.simplest([line, lucky]) is line
    assert not ranking.simplest([line, enter(ranking, SIGNAL)]).is_line


def test_one_outlier_does_not_decide():
    ranking, spoilt = ranking_of(), SIGNAL.copy()
    spoilt[0] += 20
    good, poor = enter(ranking, spoilt), enter(ranking, SIGNAL + 0.3 * OTHER)
    assert ranking.folds.mean(good.losses) > ranking.folds.mean(poor.losses)
    assert ranking.best([good, poor]) is good


def test_columns_are_dropped_while_that_costs_nothing_and_not_by_a_lone_lucky_fit():
    ranking, worse = ranking_of(), SIGNAL + 0.3 * OTHER
    predictions = {5: SIGNAL, 4: SIGNAL, 3: worse, 2: gaining(-0.001), 1: worse}
    ladder = [enter(ranking, each, n_columns=n) for n, each in predictions.items()]
    assert ranking.fewest_columns(ladder).n_columns == 4


def test_a_finding_must_beat_the_mean_beyond_chance():
    ranking = ranking_of()
    assert ranking.finds_something(enter(ranking, 0.1 * SIGNAL))
    assert not ranking.finds_something(enter(ranking, 0.01 * OTHER))


def test_ranks_show_a_finding_that_huge_targets_hide():
    y = Y.copy()
    y[:10] = 1e4 * OTHER[:10]
    ranking = ranking_of(y)
    means = np.empty(N)
    for training, validation in zip(ranking.folds.training, ranking.folds.validation, strict=True):
        means[validation] = y[training].mean()
    assert ranking.finds_something(enter(ranking, means + SIGNAL))


def test_folds_keep_groups_whole_and_count_each_once():
    keys = np.arange(N) % 50
    folds = Folds.of(keys, np.ones(N), N)
    for training, validation in zip(folds.training, folds.validation, strict=True):
        assert not set(keys[training]) & set(keys[validation])
    losses = OTHER[keys[np.concatenate(folds.validation)]]
    assert folds.standard_error(losses) == pytest.approx(OTHER[:50].std(ddof=1) / np.sqrt(50))
