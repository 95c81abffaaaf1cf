"""What `analyze` says about a fit by the paper's pipeline."""

import numpy as np
import pandas as pd
import pytest

import daskdr

pytestmark = pytest.mark.filterwarnings("ignore::daskdr.DaskdrWarning")


def notes_on_linearity(X, link, random):
    table = pd.DataFrame(X, columns=list("abcde"))
    table["y"] = link(X @ [1, -1, 0.5, 0, 0]) + 0.3 * random.normal(size=len(X))
    notes = daskdr.analyze(table, "y", method="sir", test_fraction=0).summary["notes"]
    return [note for note in notes if "linearity" in note]


def curved(random, n):
    X = random.uniform(-1.7, 1.7, (n, 5))
    X[:, 2] = 0.7 * (X[:, 0] ** 2 - 1) + 0.7 * X[:, 2]
    return X


def test_a_column_that_is_curved_in_the_index_is_named():
    random = np.random.default_rng(0)
    (note,) = notes_on_linearity(curved(random, 20_000), np.tanh, random)
    assert "coefficients of c" in note


@pytest.mark.parametrize("freedom", [5, 1000])
def test_elliptical_columns_get_no_note(freedom):
    random = np.random.default_rng(0)
    X = random.normal(size=(20_000, 5)) @ (np.eye(5) + 0.3)
    X /= np.sqrt(random.chisquare(freedom, (len(X), 1)) / freedom)
    assert not notes_on_linearity(X, np.tanh, random)


def test_a_bias_far_below_the_errors_gets_no_note():
    random = np.random.default_rng(0)
    assert not notes_on_linearity(curved(random, 3000), lambda index: 0.05 * index, random)


def test_a_column_said_to_have_zero_weight_is_not_in_the_formula():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(300, 30))).add_prefix("x")
    copies = [f"copy{k}" for k in range(6)]
    table[copies] = table.iloc[:, :6].to_numpy()
    table["y"] = table.iloc[:, :6] @ np.linspace(1, 0.2, 6) + 0.1 * random.normal(size=300)
    summary = daskdr.analyze(table, "y", method="sir", submodels=2000).summary
    said = " ".join(note for note in summary["notes"] if "zero weight" in note)
    used = {name for name in copies if name in summary["formulas"][0]}
    assert used
    assert {name for name in copies if name in said} == set(copies) - used
