import pickle

import numpy as np
import pytest

from daskdr.core.gaps import NULL, gap_kinds, kind_of, tagged

CODES = [0, -1, 1, 99, -99, -99.99, -999.25, 9999999, -2147483648, 1e20, 1e300, -1e300]


def test_each_code_has_its_own_kind():
    assert len({NULL, 0, *map(kind_of, CODES)}) == len(CODES) + 2
    assert kind_of(np.float32(-99.99)) == kind_of(-99.99)
    assert (kind_of(99), kind_of(-99)) == (200, 199)


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8"])
def test_kinds_survive_conversion_and_pickling(dtype):
    x = np.array([1.5, np.nan, -np.nan, *map(tagged, CODES)]).astype(dtype)
    x = pickle.loads(pickle.dumps(x))[:, None]
    assert gap_kinds(x)[:, 0].tolist() == [0, NULL, NULL, *map(kind_of, CODES)]
