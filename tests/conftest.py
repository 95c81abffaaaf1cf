import os
from pathlib import Path

import pytest


def skip_unless_ci(reason):
    """CI provides everything, so there a missing prerequisite is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def pytest_runtest_setup(item):
    is_wanted = os.environ.get("CI") or "slow" in item.config.getoption("markexpr")
    if item.get_closest_marker("slow") and not is_wanted:
        pytest.skip("slow; run it with `pytest -m slow`")


@pytest.fixture(scope="session")
def shared():
    """The folder of real catalogs, which are not ours to distribute."""
    folder = Path(os.environ.get("DASKDR_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        skip_unless_ci("the real catalogs are absent; set DASKDR_SHARED to their folder")
    return folder
