import numpy as np
import pytest

import daskdr
from daskdr.passes.assessment import Assessment
from daskdr.workflows.equations import ClosedForms
from tests.cli.galaxies import galaxies

pytestmark = pytest.mark.filterwarnings("ignore::daskdr.DaskdrWarning")

Y, A, CHANCE = np.random.default_rng(0).normal(size=(3, 500))


def notes_on(table, **options):
    summary = daskdr.analyze(
        table, "y", method="sir", select="none", test_fraction=0, **options
    ).summary
    return " ".join(summary["notes"])


def test_a_predictor_that_all_but_equals_the_target():
    table = {"y": Y, "a": A, "flat": 0 * A, "echo": 0.01 * CHANCE - 3 * Y}
    assert "all but equals echo (correlation -1.000)." in notes_on(table)
    assert "all but equals echo + 1" in notes_on(table, features=["a", "echo + 1"])
    assert not notes_on(table, features="a")


def test_dropped_rows_that_differ():
    assert "differ" in notes_on({"y": Y, "a": np.where(Y + CHANCE < 1, A, np.nan)})
    assert "differ" not in notes_on({"y": Y, "a": np.where(CHANCE < 1, A, np.nan)})


def test_notes_are_kept_even_if_warnings_are_ignored():
    summary = daskdr.analyze(galaxies(500), "rate", method="sir").summary
    assert any("-9999 in g" in note for note in summary["notes"])
    assert len(set(summary["notes"])) == len(summary["notes"])


def test_warnings_point_at_the_callers_line():
    with pytest.warns(daskdr.DaskdrWarning) as caught:
        daskdr.analyze(galaxies(500), "rate", slices=5)
    assert len(caught) >= 3
    assert {each.filename for each in caught} == {__file__}


@pytest.mark.parametrize(("wild_loss", "is_far"), [(1000.0, True), (100.0, False)])
def test_an_equation_with_one_wild_prediction_is_called_far_if_that_doubles_its_error(
    wild_loss, is_far
):
    sums = np.ones((2, 1, 100))
    sums[1, 0, 0] = wild_loss
    compared = Assessment(np.ones(100), sums, 100, 100, sample=None, n_first=100)
    assert compared.gain(0, 1) < 2
    remark = ClosedForms().described(compared, ["model", "equation"])["equation_remark"]
    assert (remark is not None and "3.32 times its error" in remark) if is_far else remark is None
