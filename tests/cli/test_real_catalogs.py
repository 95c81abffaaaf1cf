import pytest

from tests.cli.real_tasks import EXPECTED, arguments

# The test RMSE of SIR with one index and a Nadaraya-Watson link, from an independent program.
PAPER = {
    "ssfr": 0.400,
    "ssfr_stellar": 0.793,
    "qso_z": 0.591,
    "galaxy_z": 0.0246,
    "is_galaxy": 0.305,
    "teff": 0.103,
}


@pytest.mark.parametrize("task", EXPECTED)
@pytest.mark.slow
def test_each_task_is_one_command_and_reaches_the_paper(daskdr, shared, task):
    options = ["--method", "sir", "--select", "none", "--output", "fit", "--json"]
    summary = daskdr("fit", *arguments(task, shared), *options).json
    *counts, of_mean, of_linear = EXPECTED[task]
    assert [summary["rows_train"], summary["rows_test"], len(summary["features"])] == counts
    assert summary["scores"]["mean"]["rmse"] == pytest.approx(of_mean, rel=0.01)
    assert summary["scores"]["linear"]["rmse"] == pytest.approx(of_linear, rel=0.01)
    assert summary["test_rmse"] <= 1.05 * PAPER[task]


@pytest.mark.slow
def test_star_formation_needs_no_list_of_columns(daskdr, shared):
    target = ["--derive", "ssfr=log_SFR_Ha-log_Mass", "--target", "ssfr"]
    summary = daskdr("fit", shared / "data/ecalifa_demo.ecsv", *target, "-o", "fit", "--json").json
    assert not {"log_SFR_Ha", "log_Mass"} <= set(summary["features"])
    assert summary["test_rmse"] < summary["scores"]["linear"]["rmse"]


def test_default_columns_keep_most_rows_of_a_ragged_table(daskdr, shared):
    options = ["--target", "log_SFR_Ha", "--method", "sir", "-o", "fit", "--json"]
    run = daskdr("fit", shared / "data/ecalifa_global.csv", *options)
    assert run.json["rows_used"] >= 700
    assert "Av_gas_Re" in run.json["left_out"]
    assert "all but equals log_SFR_D_C" in run.err
