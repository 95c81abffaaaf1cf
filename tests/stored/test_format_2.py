"""Every kind of store that version 0.2.0 wrote gives what it gave there."""

import json
import shutil

import pytest

import daskdr
from tests.stored.archives import names_in, unpack
from tests.stored.cases import assert_same, observe


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    return unpack(2, tmp_path_factory.mktemp("format-2"))


def assert_as_recorded(name, path, unpacked):
    recorded = json.loads((unpacked / f"{name}.json").read_text())
    # A network computes in single precision, whose rounding depends on the processor.
    single = any((unpacked / f"{name}.zarr").rglob("network"))
    assert_same(observe(name, daskdr.load(path)), recorded, tolerance=1e-3 if single else 1e-7)


@pytest.mark.parametrize("name", names_in(2))
def test_results_and_attributes_are_as_recorded(name, unpacked):
    heading = json.loads((unpacked / f"{name}.zarr/zarr.json").read_text())["attributes"]
    assert (heading["daskdr_format"], heading["daskdr_version"]) == (2, "0.2.0")
    assert_as_recorded(name, unpacked / f"{name}.zarr", unpacked)


@pytest.mark.parametrize("name", ["search_incomplete", "equation_alone", "summary_served"])
def test_a_store_can_be_saved_again_in_its_place(name, unpacked, tmp_path):
    path = shutil.copytree(unpacked / f"{name}.zarr", tmp_path / "old.zarr")
    daskdr.save(daskdr.load(path), path, overwrite=True)
    assert_as_recorded(name, path, unpacked)
