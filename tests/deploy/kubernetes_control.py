"""Kubernetes' real control plane and the real Dask operator, on the loopback of one test host."""

import json
import secrets
from contextlib import ExitStack, contextmanager, suppress
from importlib import metadata

import httpx
import yaml

from tests.services import PATH, require, wait_until

CHART = "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator"
OPERATOR_NAMESPACE = "dask-operator"
# Not the controllers of nodes, which would evict the pods of a kubelet that sends no heartbeat.
CONTROLLERS = (
    "deployment,endpointslice,garbagecollector,persistentvolume-binder,replicaset,serviceaccount"
)


class ControlPlane:
    """Its programs see none of the user's settings, and so none of the user's clusters."""

    def __init__(self, host, folder):
        self.host, self.folder = host, folder
        self.kubeconfig = folder / "admin.kubeconfig"
        self.env = {"PATH": PATH, "HOME": str(folder), "KUBECONFIG": str(self.kubeconfig)}
        transport = httpx.HTTPTransport(uds=str(folder / "api"))
        self.api = httpx.Client(transport=transport, base_url="http://localhost", timeout=60)

    def kubectl(self, *arguments, **options):
        return self.host.run("kubectl", *arguments, env=self.env, **options)

    def create(self, *resources):
        self.kubectl("create", "--filename=-", input=yaml.safe_dump_all(resources))

    def get(self, path, labels=None):
        """The resource at this path of the API or, of a list, those that have these labels."""
        selector = ",".join(f"{name}={value}" for name, value in (labels or {}).items())
        found = self.api.get(path, params={"labelSelector": selector}).raise_for_status().json()
        return found.get("items", found)

    def is_ready(self):
        with suppress(httpx.TransportError):
            return self.api.get("/readyz").is_success

    def write_kubeconfig(self, path, token):
        server = {
            "server": "https://127.0.0.1:6443",
            "certificate-authority": str(self.folder / "apiserver.crt"),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        path.write_text(json.dumps(config))


@contextmanager
def control_plane(host, folder):
    """Yield a `ControlPlane` in which the operator's own chart is installed."""
    require("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
    require("kubectl", "helm", "kopf", "openssl")
    control = ControlPlane(host, folder)
    # If the tests themselves run in a pod, clients would find its service account here.
    host.run("mount", "--types", "tmpfs", "tmpfs", "/run")
    with ExitStack() as stack:

        def start(*command, **variables):
            log = folder / f"{command[0]}.log"
            stack.enter_context(host.running(command, log, folder, env=control.env | variables))

        stack.enter_context(control.api)
        _start_api_server(control, start)
        alone = [f"--kubeconfig={control.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        chart = metadata.distribution("dask-kubernetes").locate_file(CHART)
        where = [f"--namespace={OPERATOR_NAMESPACE}", "--create-namespace"]
        host.run("helm", "install", "dask", chart, *where, env=control.env)
        # The garbage collector looks for new kinds only twice a minute, so it starts after them.
        control.kubectl("wait", "--for=condition=Established", "--timeout=120s", "crd", "--all")
        start("kube-controller-manager", *alone, f"--controllers={CONTROLLERS}")
        start("kube-scheduler", *alone)
        _start_operator(control, start)
        yield control


def _start_api_server(control, start):
    folder, token = control.folder, secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    control.write_kubeconfig(control.kubeconfig, token)
    control.host.run("openssl", "genrsa", "-out", folder / "accounts.key", "2048")
    # In memory, since etcd takes a slow disk for a failure.
    start("etcd", "--data-dir=/dev/shm/etcd")
    start(
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        "--bind-address=127.0.0.1",
        f"--advertise-address={control.host.address}",
        f"--cert-dir={folder}",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=test",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
        "--service-cluster-ip-range=198.51.100.0/24",
        "--disable-admission-plugins=TaintNodesByCondition",
    )
    wait_until((folder / "apiserver.key").exists)  # Written after the certificate.
    # This process is outside the hosts' network, and reaches the server through a file.
    start("kubectl", "proxy", "--unix-socket=api")
    wait_until(control.is_ready)


def _start_operator(control, start):
    """The command of the operator's image, with only the rights that its chart gives its pod."""
    (pod,) = wait_until(lambda: control.get(f"/api/v1/namespaces/{OPERATOR_NAMESPACE}/pods"))
    account = pod["spec"]["serviceAccountName"]
    token = control.kubectl("create", "token", account, f"--namespace={OPERATOR_NAMESPACE}")
    control.write_kubeconfig(kubeconfig := control.folder / "operator.kubeconfig", token)
    module = "dask_kubernetes.operator.controller"
    start("kopf", "run", "-m", module, "--all-namespaces", KUBECONFIG=str(kubeconfig))
