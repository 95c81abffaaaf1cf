"""A stand-in for a Kubernetes node: its kubelet, its container engine and its name service.

Each pod gets a test host to itself. Its command runs as the pod's user, with the pod's variables
and volumes, in a read-only root that holds this Python in place of the image. No limit, seccomp
profile or network policy is enforced, and no container is restarted.
"""

import base64
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import psutil

from tests.deploy.hosts import Host
from tests.deploy.kubernetes_control import OPERATOR_NAMESPACE
from tests.services import PATH, REPOSITORY, require, wait_until

DOCKERFILE = (REPOSITORY / "deploy" / "Dockerfile").read_text()
SYSTEM = ["/usr", "/bin", "/lib", "/lib64", "/etc"]
IMAGE_FILES = [*SYSTEM, sys.base_prefix, sys.prefix, REPOSITORY / "daskdr"]
ROOM = {"cpu": "16", "memory": "32Gi", "pods": "16"}


def instruction(name):
    """The argument of the Dockerfile's one instruction of this name."""
    (argument,) = re.findall(rf"^{name} (.+)$", DOCKERFILE, re.MULTILINE)
    return argument


@dataclass
class Container:
    host: Host
    process: psutil.Popen
    stack: ExitStack


class Node:
    """Runs the pods that are scheduled on it, as long as a test is in `run_until`."""

    def __init__(self, control, hosts, hosts_file, folder):
        require("bwrap", "setpriv", "curl")
        self.control, self.free, self.folder = control, list(hosts), folder
        self.hosts_file, self.host_names = hosts_file, hosts_file.read_text()
        self.containers = {}
        status = {"capacity": ROOM, "allocatable": ROOM}
        node = {"metadata": {"name": "node"}, "status": status}
        control.api.post("/api/v1/nodes", json=node).raise_for_status()

    def run_until(self, condition, seconds=600):
        def step():
            time.sleep(0.25)
            for pod in self.control.get("/api/v1/pods"):
                # The operator is already running, beside the control plane.
                if "nodeName" in pod["spec"] and pod["metadata"]["namespace"] != OPERATOR_NAMESPACE:
                    self._tend(pod)
            self._name_services()
            return condition()

        return wait_until(step, seconds)

    def log(self, pod):
        return self.folder / pod["metadata"]["uid"] / f"{pod['metadata']['name']}.log"

    def close(self):
        for uid in list(self.containers):
            self._stop(uid)

    def _tend(self, pod):
        about, uid = pod["metadata"], pod["metadata"]["uid"]
        path = f"/api/v1/namespaces/{about['namespace']}/pods/{about['name']}"
        if "deletionTimestamp" in about:
            self._stop(uid)
            self.control.api.delete(path, params={"gracePeriodSeconds": 0})
        elif status := self._news(pod):
            merge = {"Content-Type": "application/strategic-merge-patch+json"}
            answer = self.control.api.patch(
                f"{path}/status", json={"status": status}, headers=merge
            )
            answer.raise_for_status()

    def _news(self, pod):
        """Take the pod's next step, and return what that changes in its status."""
        uid, status = pod["metadata"]["uid"], pod["status"]
        if status["phase"] == "Pending":
            host = self.free.pop()
            pod["status"] = {"phase": "Running", "podIP": host.address}
            self.containers[uid] = self._start(pod, host)
            return pod["status"]
        if status["phase"] != "Running":
            return None
        if (code := self.containers[uid].process.poll()) is not None:
            if pod["spec"]["restartPolicy"] != "Never":
                return None
            self._stop(uid)
            return {"phase": "Failed" if code else "Succeeded", "message": f"Exit status {code}"}
        if all(each["type"] != "Ready" for each in status["conditions"]) and self._answers(pod):
            return {"conditions": [{"type": "Ready", "status": "True"}]}
        return None

    def _start(self, pod, host):
        (container,) = pod["spec"]["containers"]
        self.log(pod).parent.mkdir()
        variables = self._variables(pod)
        command = [
            re.sub(r"\$\((\w+)\)", lambda match: variables.get(match[1], match[0]), word)
            for word in container["command"] + container["args"]
        ]
        root = ["bwrap", "--dev", "/dev", "--proc", "/proc", "--perms", "1777"]
        root += ["--tmpfs", "/dev/shm", "--ro-bind", "/sys", "/sys"]
        for mount in container["volumeMounts"]:
            root += ["--bind", self._volume(pod, mount["name"]), mount["mountPath"]]
        for path in IMAGE_FILES:
            root += ["--dir", Path(path).parent, "--ro-bind-try", path, path]
        root += ["--remount-ro", "/", "--chdir", instruction("WORKDIR"), "--clearenv"]
        for name, value in variables.items():
            root += ["--setenv", name, value]
        user = "setpriv --reuid={runAsUser} --regid={runAsGroup} --groups={fsGroup} --no-new-privs"
        command = [*root, *user.format(**pod["spec"]["securityContext"]).split(), *command]
        stack = ExitStack()
        return Container(host, stack.enter_context(host.running(command, self.log(pod))), stack)

    def _stop(self, uid):
        if container := self.containers.pop(uid, None):
            container.stack.close()
            self.free.append(container.host)

    def _variables(self, pod):
        (container,) = pod["spec"]["containers"]
        variables = {"PATH": PATH, "PYTHONPATH": str(REPOSITORY)}
        variables |= dict(each.split("=") for each in instruction("ENV").split())
        secrets = self.control.get(f"/api/v1/namespaces/{pod['metadata']['namespace']}/secrets")
        secrets = {each["metadata"]["name"]: each["data"] for each in secrets}
        for source in (each["secretRef"] for each in container.get("envFrom", [])):
            assert source["name"] in secrets or source.get("optional")
            for name, value in secrets.get(source["name"], {}).items():
                variables[name] = base64.b64decode(value).decode()
        for each in container["env"]:
            if "valueFrom" in each:
                field = each["valueFrom"]["fieldRef"]["fieldPath"]
                each["value"] = reduce(dict.get, field.split("."), pod)
            variables[each["name"]] = each["value"]
        return variables

    def _volume(self, pod, name):
        """The volume's folder, which the pod's `fsGroup` may write to."""
        (volume,) = (each for each in pod["spec"]["volumes"] if each["name"] == name)
        if "emptyDir" in volume:
            (folder := self.log(pod).with_name(name)).mkdir()
        else:
            claims = f"/api/v1/namespaces/{pod['metadata']['namespace']}/persistentvolumeclaims"
            claim = self.control.get(f"{claims}/{volume['persistentVolumeClaim']['claimName']}")
            bound = self.control.get(f"/api/v1/persistentvolumes/{claim['spec']['volumeName']}")
            folder = Path(bound["spec"]["hostPath"]["path"])
        group = pod["spec"]["securityContext"]["fsGroup"]
        if folder.stat().st_gid != group:
            subprocess.run(["chgrp", "--recursive", str(group), folder], check=True)
            subprocess.run(["chmod", "--recursive", "g+rwX", folder], check=True)
        return folder

    def _answers(self, pod):
        """Whether the pod's readiness probe succeeds, if it has one."""
        (container,) = pod["spec"]["containers"]
        if not (probe := container.get("readinessProbe", {}).get("httpGet")):
            return True
        ports = {each["name"]: each["containerPort"] for each in container["ports"]}
        url = f"http://{pod['status']['podIP']}:{ports[probe['port']]}{probe['path']}"
        curl = ["curl", "--max-time", "5", "--output", "/dev/null", "--write-out", "%{http_code}"]
        return self.control.host.run(*curl, url, env=self.control.env, check=False) == "200"

    def _name_services(self):
        """A service's name leads straight to its ready pods, so their ports must be its own."""
        slices = "/apis/discovery.k8s.io/v1/endpointslices"
        lines = [self.host_names]
        for service in self.control.get("/api/v1/services", {"dask.org/component": "scheduler"}):
            name, namespace = service["metadata"]["name"], service["metadata"]["namespace"]
            ports = {port["port"] for port in service["spec"]["ports"]}
            lines += [
                f"{endpoint['addresses'][0]} {name}.{namespace}.svc.cluster.local\n"
                for each in self.control.get(slices, {"kubernetes.io/service-name": name})
                for endpoint in each["endpoints"] or []
                if each["metadata"]["namespace"] == namespace
                and endpoint["conditions"]["ready"]
                and {port["port"] for port in each["ports"]} == ports
            ]
        if self.hosts_file.read_text() != (text := "".join(lines)):
            # In place, since every host has this file mounted, and with no moment of being empty.
            with self.hosts_file.open("r+") as file:
                file.write(text)
                file.truncate()
