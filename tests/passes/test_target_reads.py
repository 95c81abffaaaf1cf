import dask
import dask.array as da
import numpy as np
import pytest

import daskdr
from daskdr.engine.progress import listening
from daskdr.passes.opening import open_rows
from tests.engine.helpers import Recorder


def counted(values, chunk, reads):
    def read(block):
        reads.append(len(block))
        return block

    return da.from_array(values, chunk).map_blocks(read, meta=values[:0], name=f"read-{id(reads)}")


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    x = random.normal(size=(60_000, 6))
    return x, x[:, 0] - x[:, 1] + random.normal(size=len(x))


@pytest.mark.parametrize(("block_size", "n_reads"), [("400kB", 1), ("100kB", 3)])
def test_only_a_target_of_at_most_two_blocks_is_held(table, block_size, n_reads):
    x, y = table
    reads = []
    with dask.config.set({"daskdr.block-size": block_size}):
        model = daskdr.SIR().fit(da.from_array(x, (1000, -1)), counted(y, 1000, reads))
    assert sum(reads) == n_reads * len(y)
    np.testing.assert_allclose(model.components_, daskdr.SIR().fit(x, y).components_, atol=1e-12)


@pytest.mark.filterwarnings("ignore::daskdr.DaskdrWarning")
@pytest.mark.parametrize("holed", [False, True])
def test_a_second_fit_on_the_same_rows_does_not_place_its_slices_again(table, holed):
    x, y = table
    x[y > 2, 3] = np.nan if holed else 0.5
    with dask.config.set({"daskdr.block-size": "400kB"}):
        rows = open_rows(x, y)
        daskdr.SIR().fit(rows)
        with listening(recorder := Recorder()):
            again = daskdr.SAVE().fit(rows)
        finer = daskdr.SIR(n_slices=7).fit(rows)
    assert recorder.labels == ["Summarising the rows"]
    for model, fresh in [(again, daskdr.SAVE()), (finer, daskdr.SIR(n_slices=7))]:
        np.testing.assert_allclose(model.components_, fresh.fit(x, y).components_, atol=1e-11)


def test_masks_survive_the_joining_of_column_chunks(table):
    x, y = table
    masked = np.ma.array(x, mask=np.arange(x.size).reshape(x.shape) % 601 == 0)
    with pytest.warns(daskdr.DaskdrWarning, match="Left out 600 of"):
        model = daskdr.SIR().fit(da.from_array(masked, (7000, 4), asarray=False), y)
    kept = ~masked.mask.any(axis=1)
    expected = daskdr.SIR().fit(x[kept], y[kept])
    np.testing.assert_allclose(model.components_, expected.components_, atol=1e-12)


def test_clusters_of_responses_are_the_same_when_short_targets_are_joined(table):
    x, y = table[0][:3000], np.column_stack([table[1], table[0][:, 2]])[:3000]
    whole = daskdr.SIR(multivariate="kmeans").fit(x, y)
    with dask.config.set({"daskdr.block-size": "20kB"}):
        joined = daskdr.SIR(multivariate="kmeans").fit(x, y)
    np.testing.assert_allclose(joined.components_, whole.components_, atol=1e-12)
