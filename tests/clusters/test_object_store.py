"""Catalogs, models and predictions on a real S3-compatible server."""

import subprocess
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest
import zarr

import daskdr
from daskdr.catalog import locations
from daskdr.catalog.writing import write_table
from daskdr.engine.blocks import Blocks
from daskdr.engine.resume import resuming
from daskdr.engine.verbs import collect, scan_and_keep
from tests.clusters.object_store import KEY, SECRET, object_store
from tests.clusters.survey import FIT, SMALL_BLOCKS, assert_same_summary, write_survey
from tests.services import environment

CATALOG = "s3://bucket/survey.zarr"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    copy = write_survey(tmp_path_factory.mktemp("upload") / "survey.zarr", n_chunks=3)
    with object_store(tmp_path_factory.mktemp("s3")) as relay:
        relay.files.put(str(copy), CATALOG, recursive=True)
        yield relay


@pytest.fixture
def fail(server, monkeypatch):
    """Set the relay's faults for one test."""
    monkeypatch.setattr(locations, "_RETRY_PAUSES", (0, 0, 0))
    return lambda fault: monkeypatch.setattr(server, "fault", fault)


def column(source, name="x0"):
    return np.asarray(daskdr.open_catalog(source, missing=[])[name])


def run(*arguments):
    command = ["daskdr", *map(str, arguments)]
    return subprocess.run(command, env=environment(**SMALL_BLOCKS), capture_output=True, text=True)


def test_a_fit_and_a_prediction_go_through_the_store(server, survey, local_summary):
    fit = run("fit", CATALOG, *FIT, "--output", "s3://bucket/fit", "--workers", 2)
    assert fit.returncode == 0, fit.stderr
    assert_same_summary(server.files.cat_file("bucket/fit/summary.json"), local_summary)
    output = "s3://bucket/predicted.zarr"
    predict = run("predict", "s3://bucket/fit", CATALOG, "--output", output, "--workers", 2)
    assert predict.returncode == 0, predict.stderr
    expected = daskdr.load("s3://bucket/fit/model.zarr").predict(daskdr.open_catalog(survey))
    np.testing.assert_allclose(zarr.open_group(output, mode="r")["prediction"][:], expected)

    assert not [name for name in server.files.find("bucket") if "/." in name]
    written = list(server.files.cat("bucket/fit", recursive=True, on_error="omit").values())
    printed = [text.encode() for done in (fit, predict) for text in (done.stdout, done.stderr)]
    assert len(written) >= 3
    assert not [
        text for text in written + printed if KEY.encode() in text or SECRET.encode() in text
    ]


@pytest.mark.parametrize("fault", [500, 503, "cut"])
def test_transient_errors_are_retried(fail, survey, fault):
    attempts = Counter()

    def first_attempt_fails(method, path):
        attempts[path] += 1
        return fault if path.endswith("/x0/c/1") and attempts[path] == 1 else None

    fail(first_attempt_fails)
    np.testing.assert_array_equal(column(CATALOG), column(survey))
    assert attempts["/bucket/survey.zarr/x0/c/1"] > 1


@pytest.mark.parametrize("fault", [403, 404])
def test_a_failed_read_is_not_an_absent_chunk(server, fail, fault):
    # Zeros are plausible in a flag, so nothing but the failure itself can give this away.
    url = f"s3://bucket/flags-{fault}.zarr"
    zarr.open_group(url, mode="w").create_array("flag", data=np.arange(40) % 2, chunks=(10,))
    catalog = daskdr.open_catalog(url)
    fail(lambda method, path: fault if fault == 404 or path.endswith("/c/2") else None)
    with pytest.raises(daskdr.ReadError, match="flag"):
        np.asarray(catalog["flag"])


@pytest.mark.parametrize("name", ["table.zarr", "table.parquet", "table.fits", "table.csv"])
def test_tables_round_trip(server, survey, name):
    columns = daskdr.open_catalog(survey)[["x0", "ssfr"]]
    write_table(f"s3://bucket/{name}", *columns.tables())
    np.testing.assert_array_equal(column(f"s3://bucket/{name}", "ssfr"), column(survey, "ssfr"))
    with pytest.raises(daskdr.OutputError, match="already exists"):
        write_table(f"s3://bucket/{name}", *columns.tables())
    daskdr.convert({"new": np.ones(3)}, f"s3://bucket/{name}", overwrite=True)
    assert daskdr.open_catalog(f"s3://bucket/{name}").columns == ["new"]


def test_an_output_cut_off_at_any_point_cannot_be_opened(server, fail, survey):
    table = daskdr.open_catalog(survey)[["x0", "x1"]].tables()
    for allowed in range(100):
        url, changes = f"s3://bucket/cut-{allowed}.zarr", []

        def outage(method, path, allowed=allowed, changes=changes):
            if method not in ("GET", "HEAD"):
                changes.append(path)
                return 403 if len(changes) > allowed else None
            return None

        fail(outage)
        with suppress(daskdr.OutputError):
            write_table(url, *table)
        try:
            catalog = daskdr.open_catalog(url)
        except daskdr.InputError:
            continue
        np.testing.assert_array_equal(catalog, daskdr.open_catalog(survey)[["x0", "x1"]])
        break
    assert 5 < allowed < 99


def test_passes_are_resumed_from_the_store(server):
    reads = []

    def load(number):
        reads.append(number)
        return number, np.full(100, number)

    for error in (KeyboardInterrupt, None):
        with suppress(KeyboardInterrupt), resuming("s3://bucket/resume", "job"):
            total, kept = scan_and_keep(Blocks(3, load), sum, label="Read")
            assert (total, collect(kept.map(np.sum), label="Sum")) == (3, [0, 100, 200])
            if error:
                raise error
    assert sorted(reads) == [0, 1, 2]
    assert not server.files.glob("bucket/resume/**/*.npz")


def test_a_signed_url_works_and_is_never_repeated(server, survey, tmp_path):
    write_table("s3://bucket/signed.parquet", *daskdr.open_catalog(survey).tables(verbatim=True))
    url = server.files.url("bucket/signed.parquet")
    assert KEY in url
    done = run("fit", url, *FIT, "--output", tmp_path / "fit")
    assert done.returncode == 0, done.stderr
    refused = run("fit", url.replace("signed", "other"), *FIT, "--output", tmp_path / "other")
    assert refused.returncode == 2
    texts = [file.read_text("latin-1") for file in tmp_path.rglob("*") if file.is_file()]
    texts += [done.stdout, done.stderr, refused.stdout, refused.stderr]
    assert not [text for text in texts if KEY in text or "Signature" in text]
