"""The schema keeps all the state of every kind, and its page describes it."""

import re
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from sklearn.base import BaseEstimator

import daskdr
from daskdr.estimators.saving.schema import SCHEMA
from tests.stored.cases import CASES, kinds_in

pytestmark = pytest.mark.filterwarnings("ignore::daskdr.errors.DaskdrWarning")

# A kernel smoother needs its metric's map only while it fits; its link keeps another.
ONLY_WHILE_FITTING = {"_map"}


@cache
def case(name):
    return CASES[name]()


def state(item, loaded):
    """An object's attributes, apart from the caches that its `loaded` twin has yet to fill."""
    return {
        name: each
        for name, each in vars(item).items()
        if name in vars(loaded) or not isinstance(getattr(type(item), name, None), cached_property)
        if name not in ONLY_WHILE_FITTING
    }


def assert_identical(found, expected, where):
    expected = expected.item() if isinstance(expected, np.generic) else expected
    found = found.item() if isinstance(found, np.generic) else found
    assert type(found) is type(expected), where
    if type(expected).__module__.startswith("daskdr.") and not isinstance(expected, tuple):
        found, expected = state(found, found), state(expected, found)
    if isinstance(expected, list | tuple):
        found, expected = dict(enumerate(found)), dict(enumerate(expected))
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), f"{where}: is something missing from schema.py?"
        for name in expected:
            assert_identical(found[name], expected[name], f"{where}.{name}")
    else:
        np.testing.assert_array_equal(found, expected, where, strict=True)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_a_loaded_object_has_all_the_state_of_the_saved_one(name, tmp_path):
    daskdr.save(case(name), tmp_path / "saved.zarr")
    loaded = daskdr.load(tmp_path / "saved.zarr")
    assert_identical(loaded, case(name), name)
    with xr.open_datatree(tmp_path / "saved.zarr", engine="zarr") as tree:
        assert tree.attrs["kind"] in SCHEMA.kinds


def test_every_public_estimator_has_a_kind():
    public = [getattr(daskdr, name) for name in daskdr.__all__]
    estimators = {cls for cls in public if isinstance(cls, type) and issubclass(cls, BaseEstimator)}
    assert not estimators - {kind.cls for kind in SCHEMA.kinds.values()}


def test_every_kind_has_a_case():
    # Only stores of format 1 hold a widened link, and test_format_1.py covers those.
    assert {"widened_link"} == SCHEMA.kinds.keys() - set().union(
        *(kinds_in(SCHEMA.to_group(case(n))) for n in CASES)
    )


@pytest.mark.parametrize("kind", SCHEMA.kinds)
def test_the_page_names_every_kind_and_member(kind):
    page = (Path(__file__).parents[2] / "docs/saved-format.md").read_text()
    assert not {kind, *SCHEMA.kinds[kind].members} - set(re.findall(r"`(\w+)`", page))
