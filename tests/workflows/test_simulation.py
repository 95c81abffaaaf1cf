import numpy as np
import pytest

import daskdr
from daskdr.workflows import simulation
from daskdr.workflows.simulation import SimulatedSurvey


def test_rows_do_not_depend_on_how_they_are_read():
    source = SimulatedSurvey(70_000, 5, 0.1, seed=1)
    whole = source.read(list(source.columns), 0, 70_000)
    for name in source.columns:
        part = source.read([name], 65_000, 66_000)[name]
        np.testing.assert_array_equal(part, whole[name][65_000:66_000])
        assert part.dtype == source.columns[name].dtype
    lacking = (whole["g_r"] == -9999) | np.isnan(whole["mag_g"])
    assert lacking.mean() == pytest.approx(0.1, abs=0.005)


def test_a_written_catalog_equals_the_lazy_one(tmp_path):
    options = {"rows": 300, "columns": 50, "seed": 2}
    written = daskdr.simulate(tmp_path / "s.zarr", **options).to_xarray()
    assert written.equals(daskdr.simulate(**options).to_xarray())
    assert len(written) == 52
    assert not written.equals(daskdr.simulate(rows=300, columns=50).to_xarray())


def test_a_size_is_not_taken_for_the_output():
    with pytest.raises(daskdr.InputError, match="rows="):
        daskdr.simulate(1000)


def test_the_printed_truth_leaves_only_the_noise():
    derive = {"u": simulation.TRUE_INDEX, "noise": f"ssfr - ({simulation.TRUE_LINK})"}
    noise = np.asarray(daskdr.open_catalog(daskdr.simulate(rows=20_000), derive=derive)["noise"])
    assert abs(noise.mean()) < 0.005
    assert abs(noise.std() - simulation.NOISE) < 0.003
