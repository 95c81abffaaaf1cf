"""A real Slurm on test hosts: a login host that runs the controller, and three nodes."""

import os
import re
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.deploy.hosts import Host, network
from tests.services import environment, require, wait_until

NODES = ("node1", "node2", "node3")
CONFIGURATION = """
ClusterName=test
SlurmctldHost=login
SlurmUser=root
AuthInfo=socket={tmpdir}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
# A test says itself when a node is given up.
SlurmdTimeout=0
NodeName=node[1-3] CPUs=16 RealMemory=64000
PartitionName=all Nodes=ALL Default=YES State=UP LLN=YES
"""


@dataclass(repr=False)
class Slurm:
    """Runs commands such as `slurm("sbatch", ...)` on the login host."""

    login: Host
    nodes: dict[str, Host]
    env: dict

    def __call__(self, *command, env=None, **options):
        return self.login.run(*command, env=self.env | (env or {}), **options)

    def describe(self, job):
        fields = self("scontrol", "--oneliner", "show", "job", job).split()
        return dict(field.split("=", 1) for field in fields if "=" in field)

    def queue(self, states="PENDING,RUNNING,COMPLETING"):
        return self("squeue", "--noheader", "--format=%i", f"--states={states}").split()

    def wait(self, job):
        """The state and the exit status of a job, once it has left its nodes."""
        wait_until(lambda: job not in self.queue(), seconds=600, pause=0.5)
        fields = self.describe(job)
        return fields["JobState"], int(fields["ExitCode"].partition(":")[0])

    def give_up(self, node):
        """Do what Slurm does when a node has not answered for five minutes."""
        self("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=unreachable")

    def restart(self, job):
        """Start a job that Slurm has put back in the queue now, instead of in two minutes."""
        wait_until(lambda: job in self.queue("PENDING"), seconds=600, pause=0.5)
        self("scontrol", "update", f"JobId={job}", "StartTime=now")

    def pythons(self, *hosts):
        """The Python processes on these hosts, or on any."""
        found = []
        for host in hosts or [self.login, *self.nodes.values()]:
            for process in host.processes():
                with suppress(psutil.NoSuchProcess):
                    found += [process] * Path(process.exe()).name.startswith("python")
        return found

    def listening(self):
        """The address of each socket on which a Python process listens."""
        command = ["ss", "--no-header", "--listening", "--tcp", "--numeric", "--processes"]
        return [
            line.split()[3].rpartition(":")[0]
            for host in [self.login, *self.nodes.values()]
            for line in host.run(*command).splitlines()
            if re.search(r'"(python|dask)', line)
        ]


@contextmanager
def slurm_cluster(folder):
    """Yield a `Slurm` whose nodes are idle."""
    require("munged", "slurmctld", "slurmd", "sbatch", "openssl", "ss")
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    with network(folder, [*NODES, "login"]) as (*nodes, login), ExitStack() as stack:
        tmpdir = login.tmpdir
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, tmpdir=tmpdir))
        env = environment(SLURM_CONF=str(folder / "slurm.conf"))
        slurm = Slurm(login, {node.name: node for node in nodes}, env)

        def start(host, *command):
            log = folder / f"{command[0]}-{host.name}.log"
            stack.enter_context(host.running(command, log, env=env))

        # munged wants a folder that every user can enter; --force accepts pytest's private one.
        munged = ["munged", "--foreground", "--force", f"--key-file={folder}/munge.key"]
        munged += [f"--socket={tmpdir}/munge.socket", f"--pid-file={tmpdir}/munge.pid"]
        for host in [login, *nodes]:
            start(host, *munged, f"--seed-file={tmpdir}/munge.seed")
            wait_until((host.own_files / "munge.pid").exists)
        start(login, "slurmctld", "-D")
        wait_until(lambda: "UP" in slurm("scontrol", "ping", check=False))
        for node in nodes:
            start(node, "slurmd", "-D")
        wait_until(lambda: slurm("sinfo", "--noheader", "--format=%T") == "idle")
        yield slurm
