import pytest

from tests.clusters.conftest import local_summary, survey  # noqa: F401

GATE = """
import pathlib, socket, time
from distributed import WorkerPlugin

def wait():
    pathlib.Path({folder!r}, "held-" + socket.gethostname()).touch()
    while not pathlib.Path({folder!r}, "open").exists():
        time.sleep(0.05)

class Hold(WorkerPlugin):
    def setup(self, worker):
        self.executor = worker.executor

    def transition(self, key, start, finish, **details):
        if finish == "memory" and {phase!r} in str(key):
            self.executor.submit(wait)

async def dask_setup(worker):
    await worker.plugin_add(Hold(), name="hold")
"""


class Gate:
    """Stalls a one-thread worker started with `env` after its first task, until `open`."""

    def __init__(self, folder):
        self.folder, self.open = folder, (folder / "open").touch
        self.env = {"DASK_DISTRIBUTED__WORKER__PRELOAD": repr([str(folder / "gate.py")])}
        self.place_in("")

    def place_in(self, phase):
        """Count only the tasks with this text in their names."""
        (self.folder / "gate.py").write_text(GATE.format(folder=str(self.folder), phase=phase))

    def holding(self):
        """The names of the hosts on which a worker has stalled."""
        return {path.name.removeprefix("held-") for path in self.folder.glob("held-*")}


@pytest.fixture
def gate(tmp_path_factory):
    gate = Gate(tmp_path_factory.mktemp("gate"))
    yield gate
    gate.open()
