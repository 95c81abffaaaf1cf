"""Several hosts on one machine, made of Linux namespaces and joined by a bridge.

Each has its own address, name, processes, shared memory and temporary folder. All other files are
shared, as on a cluster. The bridge has a namespace of its own and no host has a route out, so only
the hosts reach each other. No namespace has a name, so runs do not meet, and each ends with all its
processes when this process does.
"""

import os
import re
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.conftest import skip_unless_ci
from tests.services import environment, is_alive, require, running

INTERFACE = "eth0"
# Dask then gives a host up after the shortest time that it allows, instead of 30 s.
IMPATIENT = {
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "11s",
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "11s",
}
UNSHARE = ["unshare", "--net", "--uts", "--ipc", "--pid", "--fork", "--mount-proc"]


@dataclass
class Namespaces:
    pid: int

    def prefix(self, cwd=None):
        """The words that run a command here. The command is a child of the process they start."""
        kinds = ["--net", "--uts", "--ipc", "--pid", "--mount"]
        return ["nsenter", f"--target={self.pid}", *kinds, "env", f"--chdir={cwd or Path.cwd()}"]

    def run(self, *command, cwd=None, env=None, check=True, timeout=300, input=""):
        """Run a command to its end, and return what it printed."""
        done = subprocess.run(
            [*self.prefix(cwd), *map(str, command)],
            env=env or environment(),
            input=input,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout.strip()


@dataclass
class Host(Namespaces):
    """`TMPDIR` is `tmpdir` on every host; from outside, this host's is seen at `own_files`."""

    name: str
    address: str
    tmpdir: Path
    own_files: Path
    switch: Namespaces

    def prefix(self, cwd=None):
        return [*super().prefix(cwd), f"TMPDIR={self.tmpdir}"]

    def running(self, command, log, cwd=None, **options):
        """As `services.running`. A signal for the command must go to the yielded one's child."""
        return running([*self.prefix(cwd), *command], log, **options)

    def processes(self):
        """The live processes of this host."""
        own, found = os.readlink(f"/proc/{self.pid}/ns/pid"), []
        for process in psutil.process_iter():
            with suppress(OSError):
                if os.readlink(f"/proc/{process.pid}/ns/pid") == own and is_alive(process):
                    found.append(process)
        return found

    def cut_off(self):
        """Drop every packet to or from this host. Its link stays up, and no sender is told."""
        self.switch.run("ip", "link", "set", "dev", f"to-{self.name}", "nomaster")

    def is_resending(self):
        """Whether this host has sent a packet several times, for want of an answer."""
        return bool(re.search(r"backoff:([3-9]|\d\d)", self.run("ss", "--tcp", "--info")))

    def reconnect(self):
        self.switch.run("ip", "link", "set", "dev", f"to-{self.name}", "master", "switch")


@contextmanager
def network(folder, names=("node1", "node2", "node3")):
    """Yield a `Host` for each name, of up to 12 characters. They know each other by name."""
    require("unshare", "nsenter", "ip", "mount")
    if os.geteuid() or subprocess.run([*UNSHARE, "true"]).returncode:
        skip_unless_ci("test hosts need root, and Linux namespaces")
    # The range that is set aside for examples, and so is nobody's.
    addresses = {name: f"192.0.2.{number}" for number, name in enumerate(names, 1)}
    known = {"localhost": "127.0.0.1", **addresses}
    (folder / "hosts").write_text("".join(f"{known[name]} {name}\n" for name in known))
    (folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    (folder / "tmp").mkdir()
    with ExitStack() as stack:
        switch = Namespaces(stack.enter_context(_namespaces()))
        switch.run("ip", "link", "add", "name", "switch", "up", "type", "bridge")
        hosts = []
        for name, address in addresses.items():
            (folder / name).mkdir()
            pid = stack.enter_context(_namespaces())
            hosts.append(Host(pid, name, address, folder / "tmp", folder / name, switch))
            _set_up(hosts[-1], folder, addresses.values())
        yield hosts


@contextmanager
def _namespaces():
    """Yield the first process of new namespaces. When its input ends, Linux kills the others."""
    # The shell stays, to collect the orphans.
    command = [*UNSHARE, "bash", "-c", "echo; cat; exit"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(), start_new_session=True, **pipes) as holder:
        assert holder.stdout.readline()
        yield psutil.Process(holder.pid).children()[0].pid


def _set_up(host, folder, addresses):
    port = ["name", f"to-{host.name}", "up", "master", "switch"]
    peer = ["name", INTERFACE, "address", _hardware_address(host.address), "netns", host.pid]
    # Only the network is entered, so that the host's process number keeps its meaning.
    link = ["nsenter", f"--target={host.switch.pid}", "--net", "ip", "link", "add", *port]
    subprocess.run([*link, "type", "veth", "peer", *map(str, peer)], env=environment(), check=True)
    commands = [
        ["hostname", host.name],
        ["mount", "--bind", host.own_files, host.tmpdir],
        ["mount", "--bind", folder / "hosts", "/etc/hosts"],
        ["mount", "--bind", folder / "resolv.conf", "/etc/resolv.conf"],
        ["mount", "--types", "tmpfs", "tmpfs", "/dev/shm"],
        ["ip", "link", "set", "lo", "up"],
        ["ip", "link", "set", INTERFACE, "addrgenmode", "none"],
        ["ip", "address", "add", f"{host.address}/24", "dev", INTERFACE],
        ["ip", "link", "set", INTERFACE, "up"],
    ]
    # Without fixed neighbours, a sender would learn of a cut from its unanswered ARP requests.
    commands += [
        ["ip", "neighbour", "add", other, "lladdr", _hardware_address(other), "dev", INTERFACE]
        for other in addresses
    ]
    for command in commands:
        host.run(*command)


def _hardware_address(address):
    return "02:00:" + ":".join(f"{int(part):02x}" for part in address.split("."))
