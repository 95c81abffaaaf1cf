import ast
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import daskdr
from daskdr.errors import on_command_line, setting


def test_warnings_name_the_line_that_called_daskdr():
    x = np.random.default_rng(0).normal(size=(200, 3))
    x[0, 0], x[:, 2] = np.nan, 1
    with pytest.warns(daskdr.DaskdrWarning) as caught:
        daskdr.IndexRegression().fit(x, x[:, 1])
    assert len(caught) >= 2
    assert {each.filename for each in caught} == {__file__}


@pytest.fixture
def frame():
    return pd.DataFrame(np.random.default_rng(0).normal(size=(100, 3)), columns=["a", "b", "y"])


def test_a_target_among_the_predictors_is_pointed_out(frame):
    for table in (frame, daskdr.open_catalog(frame)):
        with pytest.warns(daskdr.DaskdrWarning, match="'y' is also among the predictors"):
            daskdr.SIR().fit(table, table["y"])


@pytest.mark.filterwarnings("error")
def test_a_target_that_only_inherits_a_name_is_not(frame):
    assert daskdr.SIR().fit(frame, np.sinh(frame["a"])).n_samples_ == 100


def test_a_target_in_another_order_is_pointed_out(frame):
    with pytest.warns(daskdr.DaskdrWarning, match="paired by position"):
        daskdr.SIR().fit(frame[["a", "b"]], frame["y"][::-1])


def test_a_filter_or_a_derivation_of_the_wrong_kind_is_refused(frame):
    with pytest.raises(daskdr.InputError, match=r"`where` is text.*Series"):
        daskdr.open_catalog(frame, where=frame["a"] > 0)
    with pytest.raises(daskdr.InputError, match="`derive` maps names"):
        daskdr.open_catalog(frame, derive="c=a-b")


def nodes_outside(*excepted):
    package = Path(daskdr.__file__).parent
    for path in package.rglob("*.py"):
        if (name := path.relative_to(package)).parts[0] not in excepted:
            yield from ((name, node) for node in ast.walk(ast.parse(path.read_text("utf-8"))))


def test_only_the_command_line_spells_flags():
    nodes = list(nodes_outside("cli", "errors.py"))
    docstrings = {node.value for _, node in nodes if isinstance(node, ast.Expr)}
    texts = [(n, c) for n, c in nodes if isinstance(c, ast.Constant) and c not in docstrings]
    spelled = [f"{n}:{c.lineno}" for n, c in texts if re.search(r"(^|\s)--[a-z]{2}", str(c.value))]
    assert not spelled, "Use errors.option."


def test_the_library_never_swaps_the_warning_filters():
    swapping = [
        f"{name}:{node.lineno}"
        for name, node in nodes_outside("cli")
        if isinstance(node, ast.Attribute) and node.attr == "catch_warnings"
    ]
    assert not swapping, "Use errors.ignoring_warnings, which is safe in threads."


@pytest.mark.parametrize(
    ("options", "in_python", "in_a_shell"),
    [
        ({"test_fraction": 2}, "`test_fraction` must be", "--test-fraction must be"),
        ({"method": "auto", "slices": 5}, "use method='sir'.", "use --method sir."),
        ({"slices": 1}, "n_slices must be", "--slices must be"),
        ({"features": ["`--seed`"]}, "'--seed'", "'--seed'"),
        ({"test_where": "`test_where` > 0"}, "'test_where'", "'test_where'"),
    ],
)
def test_an_option_is_named_as_its_caller_types_it(frame, options, in_python, in_a_shell):
    for is_typed, expected in ((False, in_python), (True, in_a_shell)):
        with setting(on_command_line, is_typed), pytest.raises(daskdr.InputError) as caught:
            daskdr.analyze(frame, "y", **options)
        assert expected in str(pickle.loads(pickle.dumps(caught.value)))
