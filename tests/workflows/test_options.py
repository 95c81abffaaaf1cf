import numpy as np
import pytest

import daskdr
from tests.cli.galaxies import galaxies

pytestmark = pytest.mark.filterwarnings("ignore::daskdr.DaskdrWarning")

TABLE = galaxies(200)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n_components": 2}, "Did you mean 'components'"),
        ({"target": TABLE.rate}, "`target` is given by name"),
        ({"weights": np.ones(200)}, "`weights` is given by name"),
        ({"features": [0, 1]}, "`features` is given by name"),
        ({"method": daskdr.SIR()}, "`method` is given by name"),
        ({"set": "alpha=1"}, "set must map"),
        ({"seed": None}, "`seed`"),
        ({"test_fraction": "20%"}, "`test_fraction`"),
    ],
)
def test_a_mistaken_option_is_named(options, cause):
    with pytest.raises(daskdr.InputError, match=cause) as refusal:
        daskdr.analyze(TABLE, **{"target": "rate"} | options)
    assert len(str(refusal.value)) < 150


def test_a_list_may_be_typed_and_an_analysis_serves_as_its_model():
    analysis = daskdr.analyze(TABLE, "rate", features="g-r, mass", exclude=[], method="sir")
    assert analysis.summary["features"] == ["g-r", "mass"]
    assert "--exclude" not in analysis.summary["command"]
    assert daskdr.evaluate(analysis, TABLE) == daskdr.evaluate(analysis.model, TABLE)
    with pytest.raises(daskdr.InputError, match="`target` is given by name"):
        daskdr.evaluate(analysis, TABLE, target=TABLE.rate)


def test_lists_may_be_arrays():
    options = {"features": TABLE.columns[1:4], "slices": np.array([4, 6]), "seed": np.int64(1)}
    summary = daskdr.analyze(TABLE, "rate", exclude="r", **options).summary
    assert summary["features"] == ["g", "mass"]
    assert "--features g,r,mass" in summary["command"]
    assert "--slices 4,6" in summary["command"]
