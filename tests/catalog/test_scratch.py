import gc
import subprocess
import sys

import dask
import numpy as np

from daskdr.catalog.formats import open_source
from daskdr.catalog.scratch import Scratch
from daskdr.catalog.writing.staging import check_output
from tests.catalog.formats.tables import write

WAITING_RUN = """
import sys, dask
from daskdr.catalog.scratch import Scratch
from daskdr.catalog.writing.staging import staged_output

with dask.config.set({"temporary-directory": sys.argv[1]}), staged_output(sys.argv[1] + "/t.zarr"):
    scratch = Scratch()
    print(flush=True)
    input()
"""


def test_folders_of_a_killed_run_are_cleared_and_no_others(tmp_path):
    def run_here():
        with dask.config.set({"temporary-directory": tmp_path}):
            Scratch()
        write(tmp_path / "t.zarr", {"a": np.ones(3)}, overwrite=True)
        gc.collect()
        return {path.name for path in tmp_path.iterdir()}

    elsewhere = tmp_path / ".daskdr-partial-scratch-elsewhere"
    elsewhere.mkdir()
    (elsewhere / "locked-on-another-machine").touch()
    command = [sys.executable, "-c", WAITING_RUN, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        while_alive = run_here()
        other.kill()
    assert len(while_alive) == 4
    assert run_here() == {"t.zarr", elsewhere.name}


def test_a_folder_for_other_machines_is_no_part_of_the_current_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert tmp_path not in Scratch(for_workers=True).path.parents
    monkeypatch.setattr("daskdr.catalog.scratch.may_span_machines", lambda: True)
    assert tmp_path not in Scratch().path.parents
    scratch = Scratch(for_workers=True)
    assert tmp_path in scratch.path.parents
    assert scratch.path.parent.stat().st_mode & 0o077 == 0
    (scratch.path / "copy").write_text("b\n2\n")
    assert check_output(tmp_path) == []
    (tmp_path / "t.csv").write_text("a\n1\n")
    assert open_source(tmp_path).n_rows == 1
