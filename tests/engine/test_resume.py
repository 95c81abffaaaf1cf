from contextlib import suppress

import dask
import numpy as np
import pytest

from daskdr.engine.blocks import Blocks
from daskdr.engine.progress import listening
from daskdr.engine.resume import resuming
from daskdr.engine.verbs import collect, scan, scan_and_keep
from daskdr.errors import InputError
from tests.engine.helpers import Recorder, join


class TimeLimit(KeyboardInterrupt):
    pass


def attempt(folder, fingerprint="job", stop_before=None, error=TimeLimit):
    """Three passes, the last two with one label. Returns the result and the blocks read."""
    reads, result = [], None

    def read(name, value):
        if name == stop_before:
            raise error
        reads.append(name)
        return value

    with suppress(error), resuming(folder, fingerprint):
        pairs = Blocks(4, lambda n: read("a", ([n], np.full(100, n))))
        numbers, kept = scan_and_keep(pairs, join, label="First")
        total = scan(kept.map(lambda bits: read("b", bits * np.pi)), sum, label="Next")
        last = scan(kept.map(lambda bits: read("c", bits + total)), sum, label="Next")
        result = read("end", (numbers, total.tolist(), last.tolist()))
    return result, "".join(reads)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / ".fit[1]::a.resume"


@pytest.fixture(scope="module")
def expected():
    return attempt(None, fingerprint=None)[0]


@pytest.mark.parametrize(
    ("stop_before", "still_to_read"),
    [("a", "aaaabbbbccccend"), ("b", "bbbbccccend"), ("c", "ccccend"), ("end", "end")],
)
def test_finished_passes_are_not_repeated(folder, expected, stop_before, still_to_read):
    attempt(folder, stop_before=stop_before)
    assert folder.exists() == (stop_before != "a")
    assert attempt(folder) == (expected, still_to_read)
    assert not folder.exists()


def test_stored_passes_are_private(folder):
    attempt(folder, stop_before="b")
    assert folder.stat().st_mode & 0o777 == 0o700


def test_reuse_is_announced(folder):
    attempt(folder, stop_before="b")
    with listening(recorder := Recorder()):
        attempt(folder)
    assert recorder.labels == ["First (finished in an earlier run)", "Next", "Next"]


def test_another_job_starts_afresh_and_drops_the_old_passes(folder):
    attempt(folder, stop_before="end")
    assert attempt(folder, "other", stop_before="c")[1] == "aaaabbbb"
    assert len(list(folder.iterdir())) == 1


def test_other_blocks_start_afresh(folder):
    attempt(folder, stop_before="end")
    with dask.config.set({"daskdr.block-size": "1MB"}):
        assert attempt(folder)[1] == "aaaabbbbccccend"


@pytest.mark.parametrize(
    ("name", "still_to_read"), [("summary", "aaaabbbbccccend"), ("2", "accccend")]
)
def test_half_written_files_are_computed_again(folder, expected, name, still_to_read):
    attempt(folder, stop_before="c")
    for file in folder.rglob(f"{name}.npz"):
        file.write_bytes(file.read_bytes()[:-30])
    result, reads = attempt(folder)
    assert (result, sorted(reads)) == (expected, sorted(still_to_read))


def test_refused_input_leaves_nothing_but_spares_an_earlier_attempt(folder):
    attempt(folder, stop_before="c", error=InputError)
    assert not folder.exists()
    attempt(folder, stop_before="c")
    attempt(folder, stop_before="c", error=InputError)
    assert attempt(folder)[1] == "ccccend"


def test_the_users_files_in_the_folder_survive(folder):
    folder.mkdir()
    (folder / "notes.txt").write_text("mine")
    attempt(folder)
    assert [file.name for file in folder.iterdir()] == ["notes.txt"]


def test_a_folder_that_cannot_be_written_does_not_stop_the_job(folder, expected):
    folder.write_text("a file")
    assert attempt(folder)[0] == expected
    assert folder.read_text() == "a file"


def test_side_effects_and_unstorable_summaries_run_again(folder):
    runs = []
    for _ in range(2):
        with suppress(TimeLimit), resuming(folder, "job"):
            scan(Blocks(2, int), sum, label="Count")
            collect(Blocks(2, runs.append), label="Write")
            assert scan(Blocks(2, lambda n: {n}), lambda s: set().union(*s), label="Sets") == {0, 1}
            raise TimeLimit
    assert len(runs) == 4
