"""Real programs for the tests to run against. Each is on loopback, and ends with its test."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.conftest import skip_unless_ci

REPOSITORY = Path(__file__).parents[1]
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])


def require(*programs):
    if absent := [name for name in programs if not shutil.which(name, path=PATH)]:
        skip_unless_ci(f"{', '.join(absent)} not installed; see .ci/install-services")


def environment(**variables):
    """This environment, with this Python's programs first and no cluster of the user's."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("DASK_", "SLURM_", "SBATCH_"))
    }
    return {**inherited, "PATH": PATH, **variables}


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def wait_until(condition, seconds=120, pause=0.05):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(pause)
    return value


def family(process):
    """A process and its descendants."""
    with suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def listeners(processes):
    """The (host, port) of every socket on which these processes listen."""
    found = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found |= {tuple(c.laddr) for c in process.net_connections() if c.status == "LISTEN"}
    return found


@contextmanager
def running(command, log, **options):
    """Start a program that writes to the file `log`; afterwards, kill it and its descendants."""
    options.setdefault("env", environment())
    with open(log, "w") as output:
        process = psutil.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **options,
        )
    try:
        yield process
    finally:
        for member in family(process):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()
        print(f"--- {log.name}\n{log.read_text('latin-1')[-4000:]}")
