import pickle
import socket
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import unquote, urlsplit

import fsspec
import numpy as np
import pytest
import zarr
from fsspec.implementations.memory import MemoryFileSystem

from daskdr.catalog import locations
from daskdr.catalog.formats import open_source
from daskdr.catalog.locations import Location, without_secrets
from daskdr.errors import ReadError
from tests.catalog.formats.tables import assert_same, read_all, write

TABLE = {"a": np.arange(100) / 8, "b": np.arange(100)}


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    monkeypatch.setattr(locations, "_RETRY_PAUSES", (0, 0))
    yield f"memory://{tmp_path.name}"
    if fsspec.filesystem("memory").exists(tmp_path.name):
        fsspec.filesystem("memory").rm(tmp_path.name, recursive=True)


def fail_reads(monkeypatch, errors):
    cat_file = MemoryFileSystem.cat_file

    def flaky(self, path, *args, **options):
        if "/c/" in path and errors:
            raise errors.pop()
        return cat_file(self, path, *args, **options)

    monkeypatch.setattr(MemoryFileSystem, "cat_file", flaky)


@pytest.mark.parametrize("extension", ["zarr", "parquet", "fits", "csv"])
def test_urls_and_patterns(bucket, extension):
    write(f"{bucket}/t1.{extension}", TABLE, [30])
    write(f"{bucket}/t2.{extension}", TABLE)
    twice = {name: np.tile(values, 2) for name, values in TABLE.items()}
    assert_same(read_all(f"{bucket}/t*.{extension}"), twice)


@pytest.fixture
def serve():
    """Serve a folder on loopback. Like many archives, this server ignores ranges."""
    servers = []

    def start(folder, allowed=lambda path: True, failure=lambda path: None):
        class Handler(SimpleHTTPRequestHandler):
            def send_head(self):
                if status := failure(self.path):
                    return self.send_error(status)
                return super().send_head() if allowed(self.path) else self.send_error(403)

        handler = partial(Handler, directory=folder)
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), handler))
        Thread(target=server.serve_forever, args=(0.01,)).start()
        return f"http://127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize("name", ["t.zarr", "t.fits?sig=hunter2", "t.parquet", "t.csv?sig=hunter2"])
def test_web_server(serve, tmp_path, name):
    write(tmp_path / without_secrets(name), TABLE)
    source = open_source(f"{serve(tmp_path)}/{name}")
    assert_same(source.read(["a", "b"], 0, 100), TABLE)
    assert "hunter2" not in source.label + source.fingerprint()


def test_signed_store(serve, tmp_path):
    table = TABLE | {"name": TABLE["b"].astype(str)}
    write(tmp_path / "t.zarr", table)
    whole = serve(tmp_path, lambda path: path.endswith("?sig=hunter2") and "t.zarr/" in path)
    assert_same(read_all(f"{whole}/t.zarr?sig=hunter2"), table)
    one_file = serve(tmp_path, lambda path: path == "/t.zarr?sig=hunter2")
    with pytest.raises(ReadError, match="signature does not cover") as caught:
        open_source(f"{one_file}/t.zarr?sig=hunter2")
    assert "hunter2" not in str(caught.value)
    zarr.save_group(tmp_path / "unlisted.zarr", **TABLE)
    with pytest.raises(ReadError, match="consolidate_metadata"):
        open_source(f"{serve(tmp_path)}/unlisted.zarr?sig=hunter2")


def like_a_bucket(folder, status):
    """It has no pages for folders, and gives one answer for all that is not a file."""
    return lambda path: None if (folder / unquote(urlsplit(path).path[1:])).is_file() else status


@pytest.mark.parametrize("status", [403, 404])
@pytest.mark.parametrize("name", ["survey", "dr3.1/", "survey?sig=hunter2"])
def test_hats_on_a_server_without_folder_pages(serve, tmp_path, name, status):
    catalog = tmp_path / without_secrets(name)
    (pixels := catalog / "dataset/Norder=0/Dir=0").mkdir(parents=True)
    write(pixels / "Npix=3.parquet", TABLE)
    (catalog / "partition_info.csv").write_text("Norder,Npix\n0,3\n")
    (catalog / "properties").write_text("dataproduct_type=object\n")
    url = serve(tmp_path, failure=like_a_bucket(tmp_path, status))
    assert_same(read_all(f"{url}/{name}"), TABLE)


def test_zarr_in_a_bucket_that_forbids_what_it_lacks(serve, tmp_path):
    write(tmp_path / "t.zarr", TABLE)
    assert_same(read_all(f"{serve(tmp_path, failure=like_a_bucket(tmp_path, 403))}/t.zarr"), TABLE)


@pytest.fixture
def pauses(monkeypatch):
    monkeypatch.setattr(locations, "_RETRY_PAUSES", (0, 0, 0))


@pytest.mark.parametrize("name", ["t.zarr", "t.fits", "t.parquet", "t.csv"])
def test_a_brief_outage_at_any_request_is_outlasted(serve, tmp_path, pauses, name):
    write(tmp_path / name, TABLE)
    asked, outage = [], []

    def failure(path):
        asked.append(path)
        return 503 if len(asked) in outage else None

    url = f"{serve(tmp_path, failure=failure)}/{name}"
    read_all(url)
    for first in range(1, len(asked) + 1):
        asked.clear()
        outage[:] = first, first + 1
        assert_same(read_all(url), TABLE)


@pytest.mark.parametrize(
    ("status", "cause", "is_retried"),
    [
        (404, "no such file", False),
        (401, "401 Unauthorized", False),
        (403, "403 Forbidden", False),
        (400, "400 Bad Request", False),
        (429, "429 Too Many Requests", True),
        (503, "503 Service Unavailable", True),
    ],
)
def test_a_lasting_refusal_is_named(serve, tmp_path, pauses, status, cause, is_retried):
    asked = []
    url = serve(tmp_path, failure=lambda path: asked.append(path) or status)
    with pytest.raises(ReadError, match=cause) as caught:
        open_source(f"{url}/t.parquet?sig=hunter2")
    assert "hunter2" not in str(caught.value)
    assert (len(asked) >= 8) == is_retried  # Each of four tries is a HEAD and a GET.


def test_a_server_that_is_down_is_not_called_a_missing_file(pauses):
    with socket.socket() as reserved:  # Bound, but not listening.
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(ReadError, match=r"(?i)connect"):
            open_source(f"http://127.0.0.1:{reserved.getsockname()[1]}/t.parquet")


def test_hats_on_a_web_server(serve, shared):
    assert open_source(f"{serve(shared / 'data')}/sdss_qso_hats").n_rows == 77_429


def test_passing_failure_is_retried(bucket, monkeypatch):
    write(f"{bucket}/t.zarr", TABLE)
    fail_reads(monkeypatch, errors := [TimeoutError(), ConnectionResetError()])
    assert_same(read_all(f"{bucket}/t.zarr"), TABLE)
    assert not errors


@pytest.mark.parametrize("kind", [TimeoutError, PermissionError])
def test_lasting_failure_is_an_error_without_secrets(bucket, monkeypatch, kind):
    write(f"{bucket}/t.zarr", TABLE)
    fail_reads(monkeypatch, [kind("GET https://me:hunter2@host.invalid/c?Signature=hunter2")] * 9)
    with pytest.raises(ReadError, match=r"Cannot read .*t\.zarr/a/c/0") as caught:
        open_source(f"{bucket}/t.zarr").read(["a"], 0, 100)
    assert "hunter2" not in str(caught.value)
    assert caught.value.__cause__ is None
    assert caught.value.__suppress_context__


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("s3://KEY:se/cr+et@bucket/t.zarr", "s3://bucket/t.zarr"),
        ("ftp://me:p@ss@host/t.csv", "ftp://host/t.csv"),
        ("https://token@host/t.csv?sig=abc&x=1", "https://host/t.csv"),
        ("https://host/t.csv?abc123", "https://host/t.csv"),
        ("s3://bucket/run@2/part?.fits", "s3://bucket/run@2/part?.fits"),
        ("https://host:8000/run@2/t.csv", "https://host:8000/run@2/t.csv"),
    ],
)
def test_public_names(url, public):
    assert without_secrets(url) == public


def test_signed_query_passes_to_children_but_is_never_shown():
    url = "https://host.invalid/t.zarr?sig=hunter2"
    child = Location(url, url, without_secrets(url)) / "zarr.json"
    assert child.path == "https://host.invalid/t.zarr/zarr.json?sig=hunter2"
    assert "hunter2" not in f"{child} {child!r} {child.name}"


def test_relative_path_survives_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("[odd] name?.fits", TABLE)
    source = open_source("[odd] name?.fits")
    monkeypatch.chdir("/")
    assert_same(pickle.loads(pickle.dumps(source)).read(["a", "b"], 0, 100), TABLE)
