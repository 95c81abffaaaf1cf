import numpy as np
import pandas as pd
import pytest

from daskdr import IndexRegressionCV


def test_a_target_named_like_a_predictor_is_given_as_the_cause():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200, 2)), columns=["a", "b"])
    y = X.a + 0.1 * rng.normal(size=200)
    y[:3] = np.nan
    with pytest.warns(Warning, match=r"missing values in a \(3\)"):
        IndexRegressionCV().fit(X, y)
