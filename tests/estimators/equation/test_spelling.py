"""Every way to write an equation gives the numbers of `predict`, and keeps names as text."""

import math
import re
import sqlite3
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.mathtext import MathTextParser

import daskdr as dd
from daskdr.core.equation.features import ONE, Feature
from daskdr.core.equation.forms import SHAPES, Factor, Form, Index, oriented, tidy
from daskdr.core.equation.link import EquationLink
from daskdr.estimators.equation.languages import to_precision
from daskdr.passes.model import FittedModel

ADQL = {
    **{
        name: getattr(math, name)
        for name in ["exp", "log", "log10", "sqrt", "floor", "sin", "cos", "tan"]
    },
    "power": math.pow,
    "abs": abs,
}
NAMES = ["g-r", 'M "sun" `x`', "a_b^{c} 50% $#&~\\", "size", "type"]
LABELS = ["Sa", 'it\'s "S0"', "x'); DROP TABLE t; --"]
FEATURES = [
    Feature("plain", 0, -1, 0.5, 1.0),
    Feature("plain", 3, -1, 0.0, 1.0),
    Feature("log", 1, -1, 2.0, 0.3),
    Feature("log", 2, -1, 0.0, 0.3),
    Feature("asinh", 3, -1, 0.0, 0.7),
    Feature("difference", 0, 3, 0.4, 1.0),
]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(4, 60))
    columns = [
        normal[0] + 0.5,
        100 * 2 ** normal[1],
        2 ** normal[2],
        normal[3],
        rng.choice(LABELS, 60),
    ]
    return pd.DataFrame(dict(zip(NAMES, columns, strict=True)))


@pytest.fixture(scope="module")
def inputs(table):
    return dd.EquationRegression(form="plane").fit(table, table["size"].rename("y_1")).model_.inputs


def random_equation(inputs, seed):
    rng = np.random.default_rng(seed)

    def index():
        chosen = rng.choice(len(FEATURES), rng.choice([1, 1, 2, 3]), replace=False)
        slopes = {FEATURES[j]: rng.choice([-1, 1]) * rng.uniform(0.2, 0.6) for j in chosen}
        return Index(slopes | ({ONE: rng.normal() / 3} if rng.random() < 0.7 else {}))

    def index_for(shape):
        return index().scaled(1.0, 8.0) if shape == "reciprocal" else index()

    levels = {Feature("level", 4, level): rng.normal() for level in (1, 2)}
    form = Form((Index(index().slopes | levels | {ONE: rng.normal()}),))
    for _ in range(seed % 3):
        shapes = rng.choice(list(SHAPES), rng.integers(1, 3)).tolist()
        form = form.with_term(
            rng.normal() / 4, (), *((shape, index_for(shape)) for shape in shapes)
        )
    if seed % 6 == 5:
        form = form.with_term(
            0.1, [Factor(str(rng.choice(["identity", "hinge", "sigmoid", "bump"])), 1)]
        )
    used = np.array(form.columns)
    form = tidy(form.renumbered(form.columns))
    root = 1e-4 * rng.normal(size=(form.n_constants, 3 * form.n_constants))
    gives = "logarithm" if seed % 4 == 0 else "value"
    link = EquationLink(form, gives, root @ root.T, 0.1, used, used, used, used)
    return dd.Equation(FittedModel(inputs, used, None, None, link), 0.01, 0.1)


def derived(table, expression, **derive):
    catalog = dd.open_catalog(table, derive={**derive, "result": expression})
    return catalog["result"].to_xarray()["result"].to_numpy()


def in_sqlite(table, sql):
    unquoted = re.sub(r""""(?:[^"]|"")*"|'(?:[^']|'')*'""", "", sql)
    assert {name.lower() for name in re.findall(r"(\w+)\(", unquoted)} <= ADQL.keys()
    connection = sqlite3.connect(":memory:")
    for name, function in ADQL.items():
        connection.create_function(name, -1, function)
    table.to_sql("t", connection, index=False)
    values = [value for (value,) in connection.execute(f"SELECT {sql} FROM t")]
    connection.close()
    return values


def in_numpy(table, source):
    namespace = {}
    exec(source, namespace)
    return namespace["equation"](table)


@pytest.mark.parametrize("seed", range(30))
def test_every_spelling_of_a_random_form_gives_its_predictions(table, inputs, seed):
    equation = random_equation(inputs, seed)
    expected = equation.predict(table)
    for values in (
        derived(table, equation.expression()),
        derived(table, equation.expression(digits=17)),
        in_sqlite(table, equation.sql()),
        in_numpy(table, equation.python()),
    ):
        np.testing.assert_allclose(values, expected, 1e-9, 1e-11)
    rounded = derived(table, repr(equation).removeprefix("<Equation ")[:-1])
    np.testing.assert_allclose(rounded, expected, 3e-3, 3e-3)
    assert len(equation.constants) == equation.n_constants
    assert (equation.constants["error"] > 0).all()


@pytest.mark.parametrize("other", list(SHAPES))
@pytest.mark.parametrize("shape", ["sigmoid", "bump"])
def test_an_index_of_negative_slopes_is_turned_round(table, inputs, shape, other):
    index = Index({FEATURES[0]: -2.0, FEATURES[1]: -0.5, ONE: -0.1})
    form = Form((Index({ONE: 1.0}),)).with_term(2.0, (), (shape, index))
    form = tidy(form.with_term(0.3, [Factor(other, 1)]).renumbered([0, 3]))
    turned, x = oriented(form), table[["g-r", "size"]].to_numpy()
    np.testing.assert_allclose(turned.scores(x), form.scores(x), 1e-9, 1e-12)
    assert (turned.constants[1] > 0) == (other not in ("hinge", "exp", "softplus"))
    used = np.array([0, 3])
    link = EquationLink(turned, "value", 1e-8 * np.eye(6), 0.1, used, used, used, used)
    equation = dd.Equation(FittedModel(inputs, used, None, None, link), 0.01, 0.1)
    assert equation.constants["value"]["u1 g-r"] == 2
    np.testing.assert_allclose(derived(table, equation.expression(17)), form.scores(x), 1e-9)


@pytest.mark.parametrize("seed", [1, 4, 5, 8, 11, 14])
def test_latex_can_be_typeset_and_runs_no_command_of_a_name(inputs, seed):
    equation = random_equation(inputs, seed)
    MathTextParser("path").parse(f"${equation.latex(errors=seed % 2)}$")
    for text in equation.latex(), equation.latex_table():
        assert not re.search(r"(?<!\\)[%#~]|\^\{c", text)
    assert equation.latex_table().count("&") == equation.n_constants + 2


def test_a_sum_that_two_shapes_take_is_printed_once(table, inputs):
    index = Index({FEATURES[0]: 2.0, FEATURES[1]: -0.5, ONE: -0.1})
    form = Form((Index({ONE: 1.0}),)).with_term(2.0, (), ("sigmoid", index))
    used = np.array([0, 3])
    form = tidy(form.with_term(0.3, [Factor("hinge", 1)]).renumbered([0, 3]))
    link = EquationLink(form, "value", 1e-8 * (np.eye(6) + 99), 0.1, used, used, used, used)
    equation = dd.Equation(FittedModel(inputs, used, None, None, link), 0.01, 0.1)
    text = re.sub(r" ± [-+.\de]+", "", str(equation)).partition(", scatter")[0]
    right, definition = text.removeprefix("y_1 = ").split(", with u1 = ")
    assert right.count("u1") == 2
    np.testing.assert_allclose(
        derived(table, right, u1=definition), equation.predict(table), 3e-3, 3e-3
    )
    assert equation.latex().count("u_{1}") == 3
    decimals = re.findall(r"\.(\d+) ± \d+\.(\d+)", str(equation))
    assert {len(value) - len(error) for value, error in decimals} == {0}


@pytest.mark.parametrize("seed", [2, 5, 8, 17])
def test_the_covariance_of_the_printed_constants_matches_draws(inputs, seed):
    equation = random_equation(inputs, seed)
    link, rng = equation.model.link, np.random.default_rng(0)
    draws = rng.multivariate_normal(link.form.constants, link.covariance, 150)
    links = [replace(link, form=link.form.with_constants(each)) for each in draws]
    drawn = [replace(equation, model=replace(equation.model, link=each)) for each in links]
    values = [
        [n.value for n in {n.name: n for n in e._printed.walk() if n.name}.values()] for e in drawn
    ]
    np.testing.assert_allclose(np.std(values, axis=0), equation.constants["error"], 0.25)


def test_derived_columns_are_written_out_in_the_exact_forms():
    rng = np.random.default_rng(0)
    stored = pd.DataFrame({"a": rng.integers(1, 90, 300), "b": rng.integers(9, 20, 300)})
    stored["c"] = rng.normal(size=300)
    derive = {"ratio": "a/b", "odd": "where(c > 0 & a != 3, sqrt(abs(c)), -ratio % 2) - -1"}
    derive["odd"] += " + isnull(c) + iscode(a - b, -99)"
    catalog = dd.open_catalog(stored, derive=derive)
    columns = catalog[["ratio", "odd"]].to_xarray().to_dataframe()
    y = 2 * columns["ratio"] - columns["odd"] + rng.normal(0, 0.1, 300)
    equation = dd.EquationRegression(form="plane").fit(catalog[["ratio", "odd"]], y).equation_
    assert re.fullmatch(
        r"2\*\(ratio - \d\) - 1\*\(odd - [\d.]+\) \+ [\d.]+", equation.expression(2)
    )
    expected = np.asarray(equation.predict(catalog))
    np.testing.assert_allclose(derived(stored, equation.expression()), expected, 1e-9)
    np.testing.assert_allclose(in_sqlite(stored, equation.sql()), expected, 1e-9)
    np.testing.assert_allclose(in_numpy(stored, equation.python()), expected, 1e-9)


def test_elements_of_vectors_are_written_for_numpy_and_refused_for_adql():
    rng = np.random.default_rng(0)
    stored = {"flux": rng.normal(size=(200, 3)), "sky": rng.normal(size=200)}
    catalog = dd.open_catalog(stored, derive={"net": "flux - sky"})
    y = stored["flux"][:, 1] - stored["sky"] + 2 * stored["flux"][:, 2] + rng.normal(0, 0.1, 200)
    equation = dd.EquationRegression(form="plane").fit(catalog[["net", "flux"]], y).equation_
    expected = np.asarray(equation.predict(catalog))
    np.testing.assert_allclose(in_numpy(stored, equation.python()), expected, 1e-9)
    np.testing.assert_allclose(derived(stored, equation.expression()), expected, 1e-9)
    with pytest.raises(dd.InputError, match="vector"):
        equation.sql()


@pytest.mark.parametrize(
    ("value", "precision", "text"),
    [
        (0.85512, 0.031, "0.855"),
        (1234.5, 120, "1230"),
        (2.0004e10, 3e8, "2.000e+10"),
        (0.004, 0.1, "0.0040"),
    ],
)
def test_digits_follow_the_error(value, precision, text):
    assert to_precision(value, precision) == text


def test_a_slight_change_of_the_constants_does_not_turn_a_shared_sum_round(inputs):
    used, offsets = np.array([0, 3]), []
    for slope in (-0.99, -1.01):
        index = Index({FEATURES[0]: 1.0, FEATURES[1]: slope, ONE: 0.4})
        form = Form((Index({ONE: 1.0}),)).with_term(2.0, (), ("sigmoid", index))
        form = tidy(form.with_term(0.3, [Factor("hinge", 1)]).renumbered([0, 3]))
        link = EquationLink(form, "value", 1e-8 * np.eye(6), 0.1, used, used, used, used)
        equation = dd.Equation(FittedModel(inputs, used, None, None, link), 0.01, 0.1)
        offsets.append(equation.constants["value"]["u1 offset"])
    assert offsets == [0.4, 0.4]
