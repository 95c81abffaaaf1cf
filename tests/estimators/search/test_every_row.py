"""The default model on gaps, categories, limits and errors, and on rows beyond its sample."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone

import daskdr
from daskdr import IndexClassifierCV, IndexRegressionCV, InputError, open_catalog
from tests.cli.galaxies import galaxies

pytestmark = pytest.mark.filterwarnings("ignore::daskdr.errors.DaskdrWarning")


def normal(n_rows, names="abc", seed=0):
    """Normal columns, and normal noise."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(n_rows, len(names))), columns=list(names))
    return table, random.normal(size=n_rows)


def covered(model, table, y):
    low, high = model.predict_interval(table)
    return (low <= y) & (y <= high)


@pytest.fixture(scope="module")
def ragged():
    """`a` is 99 where it is faint and null at random, `dose` is often 0, and `kind` is text."""
    table, noise = normal(4000)
    random = np.random.default_rng(1)
    table["kind"] = random.choice(["E", "Sb", "SB", 'S"0'], 4000)
    table["junk"] = random.choice(list("pqr"), 4000)
    table["dose"] = np.where(random.random(4000) < 0.5, 0, random.uniform(50, 100, 4000))
    effects = table.kind.map({"E": 1.0, "Sb": -1.0, "SB": 0.5, 'S"0': 1.5})
    y = table.a + table.b + effects + np.where(table.dose, table.dose / 25, 5) + 0.3 * noise
    table["a"] = table.a.where(table.a < 1, 99).where(random.random(4000) > 0.1)
    return IndexRegressionCV().fit(table[:2000], y[:2000]), table[2000:], y[2000:]


def test_each_state_of_a_column_is_fitted(ragged):
    model, table, y = ragged
    errors, inside = model.predict(table) - y, covered(model, table, y)
    assert list(table.columns[model.support_]) == ["a", "b", "kind", "dose"]
    assert model.n_samples_ == 2000
    assert errors[table.a < 99].std() < 0.32
    for rows in (table.a == 99, table.a.isna()):
        assert abs(errors[rows].mean()) < 0.06 * y.std()
        assert 0.82 < inside[rows].mean() < 0.96


def test_the_formulas_give_the_indices_in_every_state(ragged):
    model, table, _ = ragged
    table = table.assign(kind=table.kind.replace("E", "unseen"))
    for k, index in enumerate(model.transform(table).T):
        derived = open_catalog(table, derive={"u": model.formula(k)})["u"]
        np.testing.assert_allclose(np.ravel(derived), index, atol=1e-9)


def test_the_formulas_tell_apart_the_gaps_that_derived_columns_inherit():
    random = np.random.default_rng(0)
    g, r, flux = *random.normal(size=(2, 900)), random.normal(size=(900, 2))
    y = g - r + flux[:, 1] + 0.1 * random.normal(size=900)
    for column in (g, r, *flux.T):
        for shift, code in enumerate([99, -99, np.nan]):
            rows = random.random(900) < 0.06
            column[rows], y[rows] = code, y[rows] + 3 * shift
    derive = {"c": "g - r", "doubled": "2 * flux", "g": "g + 1"}
    table = {"g": g, "r": r, "flux": flux, "other": random.normal(size=900)}
    catalog = open_catalog(table, derive=derive, missing=[99, -99])
    model = IndexRegressionCV(select=False).fit(catalog[["c", "doubled", "g", "other"]], y)
    assert len(set(model.model_.terms())) == 4 * 4 + 1
    for k, index in enumerate(np.asarray(model.transform(catalog)).T):
        derived = open_catalog(table, derive=derive | {"u": model.formula(k)}, missing=[99, -99])
        np.testing.assert_allclose(np.ravel(derived["u"]), index, atol=1e-9)


def test_an_unseen_level_is_average_and_an_unseen_gap_has_no_prediction(ragged):
    model, table, _ = ragged
    mean = model.predict(table).mean()
    assert model.predict(table.assign(kind="Irr")).mean() == pytest.approx(mean, abs=0.1)
    assert np.isnan(model.predict(table.assign(b=np.nan))).all()


def test_an_imputed_row_is_outside_and_its_interval_allows_for_the_guess(ragged, tmp_path):
    model, table, y = ragged
    path = tmp_path / "p.parquet"
    daskdr.predict(
        model, table.assign(b=np.nan), path, impute=True, flag_outside=True, quantiles=[0.05, 0.95]
    )
    found = pd.read_parquet(path)
    assert found.outside.all()
    inside = (found["quantile_0.05"] < y.to_numpy()) & (y.to_numpy() < found["quantile_0.95"])
    assert 0.86 < inside.mean() < 0.94


def test_states_survive_saving(ragged, tmp_path):
    model, table, _ = ragged
    daskdr.save(model, tmp_path / "m.zarr")
    loaded = daskdr.load(tmp_path / "m.zarr")
    np.testing.assert_array_equal(loaded.predict_interval(table), model.predict_interval(table))


def test_a_row_that_lacks_every_used_column_differs_from_an_empty_one():
    table, noise = normal(400, "ab")
    y, table["a"] = table.a + 0.1 * noise, table.a.where(table.a < 1)
    rows = pd.DataFrame({"a": [np.nan, np.nan], "b": [0, np.nan]})
    found = IndexRegressionCV().fit(table, y).predict(rows)
    np.testing.assert_allclose(found, [y[table.a.isna()].mean(), np.nan], atol=0.05)
    dropping = IndexRegressionCV(gaps="drop").fit(table, y)
    assert dropping.n_samples_ == table.a.count()
    assert np.isnan(dropping.predict(rows)).all()


@pytest.mark.parametrize("side", [1, -1])
def test_limits_give_the_real_values(side):
    table, noise = normal(1200)
    truth = np.tanh(table.a) + 0.5 * table.b
    y, limit = truth + 0.3 * noise, -0.4 + 0.2 * table.c
    mask = {"upper_limit" if side == 1 else "lower_limit": y < limit}
    model = IndexRegressionCV().fit(table, side * np.maximum(y, limit), **mask)
    assert abs((side * model.predict(table) - truth)[truth < limit].mean()) < 0.07
    assert 0.85 < covered(model, table, side * y)[truth < limit].mean() < 0.95
    assert not model.support_[2]


def test_errors_weight_the_rows_and_stay_out_of_the_intervals():
    table, noise = normal(1500, "abe")
    errors, truth = np.resize([0.05, 0.3, 2], 1500), table.a - table.b
    y = truth + 0.1 * noise + errors * table.pop("e")
    model = IndexRegressionCV().fit(table, y, y_error=errors)
    assert np.std(model.predict(table) - truth) < 0.015
    assert np.median(model.predict_std(table)) == pytest.approx(0.1, rel=0.15)


def test_importance_is_the_rise_in_error_and_twins_are_also_removed_together():
    table, noise = normal(800, "abcd")
    y, table["c"] = table.a + 0.5 * table.b + 0.5 * noise, table.a + 0.02 * table.c
    model = IndexRegressionCV(always="d").fit(table, y)
    found = pd.DataFrame(model.importances_).drop_duplicates("name").set_index("name")
    for name, lost in {"a": 0, "b": 0.5, "d": 0, "a, c": 1}.items():
        rise, error = found.loc[name, ["importance", "importance_se"]]
        assert rise == pytest.approx(np.hypot(0.5, lost) - 0.5, abs=3 * error + 0.005)
    assert model.support_[3]
    with pytest.raises(InputError, match=r"always.* names 'z'"):
        IndexRegressionCV(always=["z"]).fit(table, y)


def test_a_network_fits_what_curves_cannot_and_drops_the_noise():
    table, noise = normal(3000, "abcdefgh")
    y = table.a * table.b * np.tanh(table.c) + np.hypot(table.d, table.e) + 0.3 * noise
    model = IndexRegressionCV().fit(table[:1000], y[:1000])
    assert np.flatnonzero(model.support_).tolist() == [0, 1, 2, 3, 4]
    assert np.std(model.predict(table[1000:]) - y[1000:]) < 0.4
    assert 0.86 < covered(model, table[1000:], y[1000:]).mean() < 0.94
    assert (model.component_errors_[:, :5] > 0).all()
    again = clone(model.best_estimator_).fit(table[:1000], y[:1000])
    np.testing.assert_array_equal(again.predict(table), model.predict(table))
    grid = np.linspace(-8, 12, 801)
    means = model.predict_density(table[:20], grid) @ grid / 40
    np.testing.assert_allclose(means, model.predict(table[:20]), atol=1e-3)


def test_a_blend_keeps_no_index_that_its_parts_differ_by_through_noise():
    table, noise = normal(600, "abcd")
    y = (table.a + table.b) * np.tanh(table.c - table.d) + 0.3 * noise
    model = IndexRegressionCV().fit(table, y)
    assert (model.best_params_["link"], model.n_components_) == ("blend", 2)


def test_weak_and_rare_effects_come_from_rows_beyond_the_sample():
    table, noise = normal(100_000, "abcde")
    table["flag"] = np.arange(len(table)) < 60
    truth = table.a + 0.03 * table.b + 0.05 * np.cos(2 * table.c) + 2 * table.flag
    model = IndexRegressionCV(max_rows=1000).fit(table, truth + noise)
    assert list(table.columns[model.support_]) == ["a", "b", "c", "flag"]
    assert np.std(model.predict(table) - truth) < 0.025


def test_rare_classes_get_their_probabilities():
    table, _ = normal(60_000, "ab")
    chances = expit(-7 + 1.5 * table.a)
    labels = (np.random.default_rng(1).random(len(table)) < chances).astype(int)
    labels[-20:], table.loc[len(table) - 20 :, "b"] = 2, 12.0
    found = IndexClassifierCV(max_rows=1000).fit(table, labels).predict_proba(table)
    riskiest = table.a > 2.3
    assert found[riskiest, 1].mean() == pytest.approx(chances[riskiest].mean(), rel=0.3)
    assert found[:-20, 2].mean() < 1e-3 < 0.5 < found[-20:, 2].min()


def test_many_classes_share_one_network():
    table, _ = normal(600, "ab")
    labels = np.arange(600) % 30
    table += 5 * np.column_stack(np.divmod(labels, 6))
    model = IndexClassifierCV().fit(table, labels)
    assert model.best_params_["link"] == "network"
    assert model.score(table, labels) > 0.9


def test_intervals_follow_a_column_that_sets_only_the_noise():
    table, noise = normal(12_000)
    y = table.a + 0.5 * np.exp(0.7 * table.b) * noise
    model = IndexRegressionCV().fit(table[:2000], y[:2000])
    by_band = covered(model, table, y).groupby(pd.qcut(table.b, 5), observed=True).mean()
    np.testing.assert_allclose(by_band, 0.9, atol=0.04)
    assert model.support_.tolist() == [True, True, False]


def test_a_density_has_both_modes():
    table, noise = normal(1500, "ab")
    y = np.sign(table.pop("b") + 0.6) * (2 + np.tanh(table.a)) + 0.15 * noise
    model, row = IndexRegressionCV().fit(table, y), pd.DataFrame({"a": [0.0]})
    masses = model.predict_density(row, [-2, 0, 2])[0] * 2
    np.testing.assert_allclose(masses, [0.27, 0, 0.73], atol=0.06)
    assert model.predict_mode(row)[0] == pytest.approx(2, abs=0.1)


def test_a_skewed_target_stays_positive():
    table, noise = normal(1000)
    index = 0.5 * (table.a - table.b)
    model = IndexRegressionCV().fit(table, np.exp(index + noise))
    assert np.abs(np.log(model.predict(table)) - index - 0.5).mean() < 0.1
    assert model.predict_quantiles(3 * table, [0.001]).min() > 0


def test_intervals_widen_beyond_the_training_rows():
    table, noise = normal(1000, "ab")
    model = IndexRegressionCV().fit(table, np.exp(0.5 * table.a) + 0.05 * noise)
    rows = pd.DataFrame({"a": [0.0, 5, 6]})
    assert covered(model, rows, np.exp(0.5 * rows.a)).all()
    assert model.predict_outside(rows).tolist() == [0, 1, 1]
    assert model.predict_std(rows)[0] < 0.06


def test_a_gap_in_a_row_or_two_does_not_sway_the_choice():
    table = galaxies(1200)
    model = IndexRegressionCV().fit(table.loc[:, "g":"noise2"], table.rate)
    assert model.model_.used_names == ["g", "r", "mass"]
    assert model.best_params_["n_curves"] == 1


@pytest.mark.slow
def test_a_wide_table_needs_no_square_matrix_of_its_columns():
    x = np.random.default_rng(0).normal(size=(80, 4000))
    tracemalloc.start()
    model = IndexRegressionCV(max_components=1).fit(x, x[:, 5] + 0.1 * x[::-1, 0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4000**2
    assert model.support_[5]
