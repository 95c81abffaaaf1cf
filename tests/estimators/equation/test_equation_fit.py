"""What the equation estimators find, and the rows that they use."""

import re

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import daskdr as dd
from daskdr.estimators.equation import estimators
from tests.sklearn_checks import scikit_learn_checks


def frame(n, seed=0, columns="abcde"):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.normal(size=(n, len(columns))), columns=list(columns)), rng


def plane(**options):
    return dd.EquationRegression(form="plane", **options)


@pytest.mark.parametrize(
    ("law", "printed"),
    [
        ("(a + b)*(c - d)", r"1\*\((a \+ b\)\*\(c - d|c - d\)\*\(a \+ b)\)|-1\*.*\(d - c\).*"),
        ("3*p**2/q", r"3\*p\*\*2/q"),
        ("3*a/(p + q)", r"3\*a/\((p \+ q|q \+ p)\)"),
        ("p + 2*q", r"1\*\(p - 3\) \+ 2\*\(q - 3\) \+ 9"),
        ("1 + 2*a - b", r"2\*a - 1\*b \+ 1"),
        ("a - 2*maximum(a - 0.5, 0)", r".*maximum\((a - 0.5|0.5 - a), 0\).*"),
        ("2*exp(-0.5*((a - 1)/0.5)**2)", r"2\*exp\(-0.5\*\(\(a - 1\)/0.5\)\*\*2\)"),
    ],
)
def test_a_law_is_printed_as_it_was_written(law, printed):
    X, rng = frame(600)
    X["p"], X["q"] = rng.uniform(1, 5, (2, 600))
    truth = eval(law, {"maximum": np.maximum, "exp": np.exp, **X})
    model = dd.EquationRegression().fit(X, truth + rng.normal(0, 0.05 * truth.std(), 600))
    assert pd.Series([model.equation_.expression(1)]).str.fullmatch(printed)[0], model.equation_
    sizes = [each.n_constants for each in model.front_]
    assert sizes == sorted(set(sizes))
    assert model.equation_ in model.front_
    assert model.equation_.validated_error == pytest.approx(0.05 * truth.std(), 0.1)
    assert not model.uncertain_


def test_multiplicative_scatter_gives_a_power_law_in_dex_that_extrapolates():
    X, rng = frame(600)
    X["v"] = 10 ** rng.normal(2.2, 0.15, 600)
    y = 50 * X["v"] ** 3.7 * 10 ** rng.normal(0, 0.1, 600)
    model = dd.EquationRegression().fit(X, y)
    equation = model.equation_
    assert equation.log_target
    assert list(equation.constants.index) == ["intercept", "v"]
    assert equation.scatter == pytest.approx(0.1, 0.1)
    far = X[:1].assign(v=1e4)
    assert model.predict(far)[0] == pytest.approx(50 * 1e4**3.7, 0.3)
    assert model.predict_outside(far)[0] == 1
    assert np.isnan(model.predict(far.assign(v=-2.5))[0])
    low, high = model.predict_interval(X)
    assert np.mean((low < y) & (y < high)) == pytest.approx(0.9, abs=0.04)


def test_a_plane_is_that_of_least_squares_whatever_the_blocks_and_the_scale_of_weights(monkeypatch):
    monkeypatch.setattr(estimators, "SAMPLE_ROWS", 500)
    X, rng = frame(6000)
    x, weights = X.to_numpy(copy=True), rng.uniform(0.5, 2, 6000)
    y = 1 + 2 * x[:, 0] - x[:, 2] + rng.normal(size=6000) * (1 + abs(x[:, 0]))
    x[::3, 4] = x[::10, 0] = np.nan
    rows = np.isfinite(x[:, 0])
    design, w = np.column_stack([x[rows, 0], x[rows, 2], np.ones(rows.sum())]), weights[rows]
    bread = np.linalg.inv(design.T * w @ design)
    expected = bread @ (design.T * w @ y[rows])
    scores = design.T * w * (y[rows] - design @ expected)
    for given, scale in (x, 1), (da.from_array(x, chunks=(700, 5)), 1e6):
        equation = plane().fit(given, y, weights * scale).equation_
        assert equation.n_samples == rows.sum()
        np.testing.assert_allclose(equation.constants["value"], expected, 1e-7)
        np.testing.assert_allclose(
            equation.covariance, bread @ scores @ scores.T @ bread, 0.01, 1e-7
        )


def test_limits_give_the_fit_of_an_independent_censored_likelihood():
    X, rng = frame(800, columns="ab")
    real = 1 + 2 * X["a"] + rng.normal(size=800)
    floor, ceiling = 0.3 * X["b"], 3.5
    y, below, above = real.clip(floor, ceiling), real < floor, real > ceiling

    def cost(p):
        normal = stats.norm(p[0] * X["a"] + p[1], p[2])
        return -np.select(
            [below, above], [normal.logcdf(y), normal.logsf(y)], normal.logpdf(y)
        ).sum()

    best = optimize.minimize(cost, [2, 1, 1]).x
    equation = plane().fit(X, y, upper_limit=below, lower_limit=above).equation_
    np.testing.assert_allclose([*equation.constants["value"], equation.scatter], best, 2e-3)


def test_errors_in_the_target_and_the_predictors_leave_the_true_slope_and_scatter():
    X, rng = frame(8000, columns="ab")
    y_error, X["e"] = rng.uniform(0.1, 0.6, 8000), rng.uniform(0.3, 0.7, 8000)
    y = 1 + X["a"] - X["b"] + rng.normal(0, 0.5, 8000) + rng.normal(0, y_error)
    X["a"] += rng.normal(0, X["e"])
    assert plane().fit(X, y).equation_.constants["value"]["a"] < 0.85
    for limits in {}, {"upper_limit": y < 0}:
        model = plane(errors={"a": "e"}).fit(
            X, y.clip(0) if limits else y, y_error=y_error, **limits
        )
        constants = model.equation_.constants
        assert (abs(constants["value"] - [1, -1, 1]) < 3 * constants["error"]).all()
        assert model.equation_.scatter == pytest.approx(0.5, 0.06)
    with pytest.raises(dd.InputError, match="as large as their spread"):
        plane(errors={"a": "e"}).fit(X.assign(e=2.0), y)


def test_groups_widen_the_errors_and_keep_out_columns_that_only_tell_them_apart():
    X, rng = frame(80)
    y = X["a"] + rng.normal(0, 0.5, 80)
    alone = plane().fit(X, y).equation_
    groups = np.repeat(np.arange(80), 20)
    copies = X.iloc[groups].reset_index(drop=True) + rng.normal(0, 1e-3, (1600, 5))
    grouped = plane().fit(copies, y.to_numpy()[groups], groups=groups).equation_
    assert grouped.columns == ["a"]
    np.testing.assert_allclose(grouped.constants, alone.constants, 0.12, 1e-3)


def test_a_category_gets_offsets_and_always_keeps_a_column():
    X, rng = frame(900)
    X["type"] = rng.choice(["E", "Sa", "Sc"], 900, p=[0.2, 0.3, 0.5])
    y = X["a"] + X["type"].map({"E": -1, "Sa": 0.5, "Sc": 0}) + rng.normal(0, 0.1, 900)
    model = dd.EquationRegression(always=["e"]).fit(X, y)
    expected = {"a": 1, "e": 0, "type == 'E'": -1, "type == 'Sa'": 0.5, "intercept": 0}
    assert dict(model.equation_.constants["value"]) == pytest.approx(expected, abs=0.03)
    assert all("e" in each.columns for each in model.front_)


def test_a_column_that_most_rows_lack_is_found_among_others_that_do():
    X, rng = frame(2000, columns="abcdefgh")
    y = X["a"] + X["b"] ** 2 + rng.normal(0, 0.1, 2000)
    X = X.mask(rng.random(X.shape) < [0.6, 0, *[0.4] * 6])
    model = dd.EquationRegression().fit(X, y)
    assert model.equation_.columns == ["a", "b"]
    assert model.n_samples_ == X["a"].count()
    np.testing.assert_array_equal(np.isnan(model.predict(X)), X["a"].isna())


def test_a_product_is_found_in_a_wide_table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(800, 120))
    y = x[:, 7] * x[:, 90] + x[:, 50] + rng.normal(0, 0.3, 800)
    assert dd.EquationRegression().fit(x, y).equation_.columns == ["x7", "x50", "x90"]


def test_noise_gives_a_constant():
    X, rng = frame(300)
    y = rng.normal(5, 1, 300)
    model = dd.EquationRegression().fit(X, y)
    assert model.equation_.columns == []
    np.testing.assert_allclose(model.predict(X), y.mean())
    assert float(model.equation_.expression()) == pytest.approx(y.mean())


def test_the_choice_between_twin_columns_is_called_uncertain():
    X, rng = frame(400, columns="ab")
    y = np.tile(X["a"] + rng.normal(size=400), 2)
    X = pd.concat([X, X], ignore_index=True)
    jitter = rng.normal(0, 0.1, 400)
    X = X.assign(a=X["a"] + np.r_[jitter, -jitter], b=X["a"] - np.r_[jitter, -jitter])
    model = plane().fit(X, y)
    assert model.uncertain_
    np.testing.assert_allclose(model.column_frequencies_, [0.5, 0.5], atol=0.2)


@pytest.mark.parametrize("seed", range(4))
def test_uneven_noise_brings_in_no_column(seed):
    X, rng = frame(1000, seed, columns="abcdefgh")
    X[["e", "f", "g", "h"]] = np.exp(X[["e", "f", "g", "h"]])
    y = 2 * X["a"] - X["b"] + rng.normal(size=1000) * np.exp(X["a"] / 2)
    assert dd.EquationRegression().fit(X, y).equation_.columns == ["a", "b"]


def test_after_faulty_rows_an_equation_is_tame_in_a_wild_one():
    X, rng = frame(1000, columns="ab")
    y = X["a"] + np.exp(X["b"] / 2) + rng.normal(0, 0.1, 1000)
    wild = pd.DataFrame({"a": [0.0], "b": [12.0]})
    assert dd.EquationRegression().fit(X, y).predict(wild)[0] > 100
    X.loc[:3, "a"] = [12, -12, 11, -11]
    assert abs(dd.EquationRegression(max_constants=8).fit(X, y).predict(wild)[0]) < 20


def test_constants_far_from_unity_keep_their_errors_and_digits():
    X, rng = frame(600, columns="ab")
    y = 1e30 * (X["a"] ** 2 + np.tanh(2 * X["b"]) + rng.normal(0, 0.05, 600))
    X = X * [1e42, 1] + [0, 2459000]
    model = dd.EquationRegression().fit(X, y)
    constants = model.equation_.constants
    assert model.equation_.scatter == pytest.approx(5e28, 0.1)
    assert constants.filter(like="center", axis=0)["error"].item() == pytest.approx(0.003, 0.5)
    assert re.search(r"2\.45(9000|8999)\d{3}", model.equation_.latex())


def test_errors_are_not_claimed_where_the_rows_cannot_give_them():
    X, _ = frame(300)
    with pytest.raises(dd.InputError, match="one group"):
        plane().fit(X, X["a"], groups=np.zeros(300))
    constants = dd.EquationClassifier(form="plane").fit(X, X["a"] > 0.3).equation_.constants
    assert (constants["error"] > abs(constants["value"]) / 4).all()


def test_a_row_beyond_the_sample_can_forbid_a_logarithm(monkeypatch):
    monkeypatch.setattr(estimators, "SAMPLE_ROWS", 200)
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 9, (5000, 1))
    y = np.log(x[:, 0]) + rng.normal(0, 0.1, 5000)
    assert "log10" in plane().fit(x, y).equation_.expression()
    x[17] = -0.2
    model = plane().fit(x, y)
    assert model.n_samples_ == 5000
    assert np.isfinite(model.predict(x)).all()


def test_one_form_is_fitted_in_every_class():
    X, rng = frame(900)
    X["type"] = np.array(["E", "S"] * 449 + ["odd"] * 2)
    slopes = X["type"].map({"E": -1.0, "S": 1.0, "odd": 0.0})
    y = slopes * X["a"] + 3 * (slopes > 0) + rng.normal(0, 0.2, 900)
    with pytest.warns(dd.DaskdrWarning, match="too few rows.*'odd'"):
        model = dd.EquationRegression().fit_by(X, y, "type")
    table = model.constants_by_
    assert list(table.index) == ["E", "S"]
    for label in table.index:
        rows = X["type"] == label
        expected = np.polyfit(X["a"][rows], y[rows], 1)
        np.testing.assert_allclose(table.loc[label, ["a", "intercept"]], expected, 1e-6)
    np.testing.assert_allclose(table["a_error"], 0.2 / 449**0.5, 0.2)


def test_the_classifier_gives_log_odds():
    X, rng = frame(3000)
    odds = 2 * X["a"] - X["b"] ** 2 + 1
    labels = np.where(odds + rng.logistic(size=3000) > 0, "red", "blue")
    model = dd.EquationClassifier().fit(X, labels)
    assert model.equation_.columns == ["a", "b"]
    found = X.eval(model.equation_.expression())
    assert np.sqrt(np.mean((found - odds) ** 2)) < 0.25
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], 1 / (1 + np.exp(-found)))
    np.testing.assert_allclose(model.equation_.predict(X), model.predict_proba(X)[:, 1])
    assert str(model.equation_).startswith("log odds of y == 'red' = ")
    assert "The log odds" in model.equation_.python()


def test_a_fitted_link_gets_a_closed_form():
    X, rng = frame(800)
    y = np.tanh(X["a"] - X["b"]) + rng.normal(0, 0.05, 800)
    equation = dd.closed_form(dd.IndexRegression(reducer=dd.SIR(n_components=1)).fit(X, y), X, y)
    assert "index_1" in equation.expression(3)
    assert equation.scatter < 0.06
    exact = eval(equation.expression(), {**vars(np), **X})
    np.testing.assert_allclose(equation.predict(X), exact, 1e-9, 1e-12)


def test_a_closed_form_keeps_the_numbers_of_the_indices(tmp_path):
    X, rng = frame(400, columns="abc")
    model = dd.IndexRegression(reducer=dd.SIR(n_components=3)).fit(X, X["a"] + X["b"] ** 3)
    indices = np.asarray(model.transform(X))
    y = 2 * indices[:, 2] + rng.normal(0, 0.5, 400)
    dd.save(dd.closed_form(model, X, y), tmp_path / "e.zarr")
    equation = dd.load(tmp_path / "e.zarr")
    assert equation.columns == ["index_3"]
    printed = eval(equation.expression(17), {"index_3": indices[:, 2]})
    np.testing.assert_allclose(equation.predict(X), printed, 1e-9, 1e-12)
    definition = dd.export_equation(equation, tmp_path / "e.tex").splitlines()[1]
    defined = eval(definition.removeprefix("% where index_3 = "), dict(X.items()))
    np.testing.assert_allclose(defined, indices[:, 2], atol=1e-4)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_leading_slope_of_a_sigmoid_is_positive(sign):
    X, rng = frame(600, columns="ab")
    y = 1 + 2 / (1 + np.exp(sign * (3 * X["a"] - 2 * X["b"]))) + rng.normal(0, 0.05, 600)
    constants = dd.EquationRegression().fit(X, y).equation_.constants["value"]
    # The sigmoid is printed as 1/(1 + exp(-u)).
    found = constants[["u1 a", "u1 b", "amplitude 1"]]
    np.testing.assert_allclose(found, [-3, 2, -2 * sign], 0.05)


def test_a_broken_power_law_is_printed_in_powers():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"mass": 10 ** rng.uniform(8.5, 11.5, 600)})
    ratio = X["mass"] / 2e10
    y = np.minimum(ratio, ratio**0.2) * 10 ** rng.normal(0, 0.05, 600)
    equation = dd.EquationRegression().fit(X, y).equation_
    assert re.search(r"\(mass/\de\+\d+\)\*\*.*maximum\(.*, 1\)\*\*\(-0.8\)", equation.expression(1))
    printed = eval(equation.expression(17), {"maximum": np.maximum, **X})
    np.testing.assert_allclose(equation.predict(X), printed, 1e-9)


def test_the_main_sequence_has_the_slope_of_a_line_fit(shared):
    catalog = dd.open_catalog(shared / "data/ecalifa_demo.ecsv", where='type == "Sc"')
    equation = dd.EquationRegression().fit(catalog[["log_Mass"]], catalog["log_SFR_Ha"]).equation_
    assert equation.constants["value"]["log_Mass"] == pytest.approx(0.855, abs=0.002)
    assert "(0.855 ± 0.0" in str(equation)


def test_no_form_is_kept_that_fails_on_the_rows_that_gaps_hid_from_the_search(shared):
    path, options = shared / "data/ecalifa_global.csv", {"exclude": "log_SFR_D_C,log_SFR_SF"}
    with pytest.warns(dd.DaskdrWarning):
        fit = dd.analyze(path, "log_SFR_Ha", method="equation", seed=3, **options)
    assert fit.equation.scatter < 0.35
    constants = fit.equation.constants
    amplitudes = constants[constants.index.str.startswith("amplitude")]
    assert (amplitudes["error"] < 3 * amplitudes["value"].abs()).all()
    assert all(each.scatter < 1.5 * each.validated_error for each in fit.equation_search.front_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"form": "line"}, "form must be one of"),
        ({"max_constants": 0}, "max_constants must be"),
        ({"always": ["z"]}, "names 'z'"),
        ({"always": ["a", "b"], "max_constants": 2}, "need 3 constants"),
        ({"log_target": True}, "needs a positive target"),
    ],
)
def test_bad_options_are_refused(options, message):
    X, _ = frame(50)
    with pytest.raises((dd.InputError, dd.ColumnError), match=message):
        dd.EquationRegression(**options).fit(X, X["c"])


test_conventions = scikit_learn_checks(
    unlike_repeated_rows=[plane(), dd.EquationClassifier(form="plane")]
)
