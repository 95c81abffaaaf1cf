"""The test hosts are as separate as the tests of the recipes assume."""

import sys

from tests.deploy.hosts import network
from tests.services import is_alive, wait_until

SERVER = "import socket, time; server = socket.create_server(('', 80)); time.sleep(600)"
VISITOR = """
import socket, sys
try:
    print(socket.create_connection(("node1", 80), float(sys.argv[1])).getsockname()[0])
except OSError as error:
    print(type(error).__name__)
"""


def test_hosts_share_only_a_network_and_leave_nothing_running(tmp_path):
    with network(tmp_path, ["node1", "node2"]) as (first, second):
        assert second.run("hostname") == "node2"
        assert second.run("ip", "route", "show", "default") == ""
        made = first.run("mktemp")
        assert first.run("ls", made) == made
        assert second.run("ls", made, check=False) == ""
        assert len(list(first.own_files.iterdir())) == 1

        first.run("sh", "-c", '"$0" -c "$1" >/dev/null 2>&1 &', sys.executable, SERVER)
        visit = [sys.executable, "-c", VISITOR]
        wait_until(lambda: second.run(*visit, 60) == second.address)
        first.cut_off()
        assert second.run(*visit, 0.5) == "TimeoutError"
        first.reconnect()
        assert second.run(*visit, 60) == second.address
        processes = first.processes()
        assert any(SERVER in process.cmdline() for process in processes)
    assert not any(map(is_alive, processes))
