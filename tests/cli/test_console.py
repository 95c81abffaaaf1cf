import io
import os
import pty
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numba
import pytest

from daskdr import __version__
from daskdr.cli.console import progress, say
from tests.cli.galaxies import galaxies


def test_help_loads_no_heavy_library():
    code = "import sys; from daskdr.cli import main\n"
    code += "try: main(['--help'])\nfinally: print(*sys.modules, file=sys.stderr)"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "predict" in run.stdout
    assert not {"numpy", "dask", "sklearn", "matplotlib", "numba"} & set(run.stderr.split())


def test_version_and_no_arguments(daskdr):
    assert daskdr("--version").out == f"daskdr {__version__}\n"
    assert "demo" in daskdr().out


def test_a_log_gets_a_plain_line_for_each_phase(daskdr, catalog):
    command = ["fit", catalog, "--target", "rate", "--method", "sir"]
    run = daskdr(*command, "-o", "f")
    phases = [line.partition("] ")[2] for line in run.err.splitlines() if line.startswith("[")]
    assert phases[:2] == ["Loading the libraries", "Opening the catalog"]
    assert {"Scoring submodels", "Choosing the bandwidth", "Drawing the report"} <= set(phases)
    assert not {"\r", "\x1b"} & set(run.err + run.out)
    quiet = daskdr(*command, "-o", "g", "--quiet")
    assert all(line.startswith("Note: ") for line in quiet.err.splitlines())
    assert "-9999" in quiet.err


def test_a_terminal_gets_a_bar(tmp_path):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "daskdr", "simulate", "s.zarr", "--rows=3e5", "--json"]
    command += ["--columns=3"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    options = {"stdout": subprocess.PIPE, "stderr": theirs, "cwd": tmp_path, "env": environment}
    with subprocess.Popen(command, **options) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # Linux ends a terminal's output with an error.
            while part := os.read(ours, 2**16):
                shown += part
        os.close(ours)
        assert process.stdout.read().startswith(b"{")
    assert process.returncode == 0
    assert "Writing s.zarr" in shown.decode()
    assert "100%" in shown.decode()


def test_compilation_is_announced_once(capsys):
    double = numba.njit(lambda x: 2 * x)
    with progress(quiet=False):
        double(1), double(1.0)
    assert capsys.readouterr().err.count("Compiling") == 1
    with progress(quiet=False):
        double(2)
    assert "Compiling" not in capsys.readouterr().err


def test_a_result_survives_an_output_without_its_signs(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    say("−1 ± 2")
    assert sys.stdout.buffer.getvalue().decode("cp1252").strip() == "?1 ± 2"


def test_names_cannot_steer_the_terminal(daskdr):
    galaxies().rename(columns={"size": "\x1b[2Jsize"}).to_parquet("odd.parquet")
    assert "?[2Jsize" in daskdr("inspect", "odd.parquet").out


@pytest.fixture
def server(tmp_path):

    class Silent(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            """Its log would hold the signature."""

    (tmp_path / "served").mkdir()
    galaxies().to_csv(tmp_path / "served" / "g.csv", index=False)
    handler = partial(Silent, directory=tmp_path / "served")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as served:
        threading.Thread(target=served.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield f"127.0.0.1:{served.server_port}"
        served.shutdown()


def test_credentials_reach_no_output(daskdr, server):
    url = f"http://me:SECRET@{server}/g.csv?Signature=SECRET"
    runs = [
        daskdr("fit", url, "--target", "rate", "--method", "sir", "-o", "f"),
        daskdr("predict", "f", url, "-o", "p.ecsv", "--json"),
        daskdr("evaluate", "f", url, "--json"),
        daskdr("inspect", url),
        daskdr("inspect", url.replace("g.csv", "absent.csv")),
        daskdr("simulate", "s.zarr", url),
    ]
    assert [run.status for run in runs] == [0, 0, 0, 0, 2, 2]
    assert not any("SECRET" in run.out + run.err for run in runs)
    assert not any(b"SECRET" in path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert server in Path("f/report.html").read_text()
