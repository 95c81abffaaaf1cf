"""The manifests on a real API server with the real operator, and their pods on test hosts."""

import re
import shutil
import tomllib
from contextlib import closing
from uuid import uuid4

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import daskdr
from tests.clusters.survey import SMALL_BLOCKS, assert_same_summary
from tests.deploy.hosts import network
from tests.deploy.kubernetes_control import OPERATOR_NAMESPACE, control_plane
from tests.deploy.kubernetes_node import Node, instruction
from tests.services import REPOSITORY

DEPLOY = REPOSITORY / "deploy"
MANIFESTS = DEPLOY / "kubernetes"
JOB = yaml.safe_load((MANIFESTS / "daskjob.yaml").read_text())
CLUSTER = JOB["spec"]["cluster"]["spec"]
PODS = {"job": JOB["spec"]["job"]["spec"]} | {role: CLUSTER[role]["spec"] for role in CLUSTER}
N_WORKERS = CLUSTER["worker"]["replicas"]


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    hosts, control, pods = map(tmp_path_factory.mktemp, ("hosts", "control", "pods"))
    names = ["control", *(f"pod{number}" for number in range(N_WORKERS + 2))]
    with (
        network(hosts, names) as (first, *others),
        control_plane(first, control) as plane,
        closing(Node(plane, others, hosts / "hosts", pods)) as node,
    ):
        yield node


class Namespace:
    """Admits only unprivileged pods, and has the manifest's volume claim, on the folder `data`."""

    def __init__(self, node, data):
        self.node, self.control, self.data = node, node.control, data
        self.name = name = f"test-{uuid4().hex[:8]}"
        restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
        shared, size = {"accessModes": ["ReadWriteMany"]}, {"storage": "1Gi"}
        volume = shared | {"capacity": size, "hostPath": {"path": str(data)}}
        claim = shared | {"resources": {"requests": size}, "volumeName": name}
        self.control.create(
            resource("Namespace", {"name": name, "labels": restricted}),
            resource("PersistentVolume", {"name": name}, spec=volume),
            resource("PersistentVolumeClaim", {"name": "catalogs", "namespace": name}, spec=claim),
        )
        node.run_until(lambda: self.get("serviceaccounts"))

    def kubectl(self, *arguments, **options):
        return self.control.kubectl(f"--namespace={self.name}", *arguments, **options)

    def get(self, kind, labels=None, group="/api/v1"):
        return self.control.get(f"{group}/namespaces/{self.name}/{kind}", labels)

    def job_status(self):
        (job,) = self.get("daskjobs", group="/apis/kubernetes.dask.org/v1")
        return job.get("status", {}).get("jobStatus")

    def finish(self):
        """The job's end state and its runner, which is all that the operator then leaves."""
        self.node.run_until(lambda: self.job_status() in ("Successful", "Failed"))
        self.node.run_until(lambda: len(self.get("pods")) == 1 and not self.get("services"))
        assert not self.kubectl("get", "daskclusters,daskworkergroups,deployments", "--output=name")
        assert not self.node.containers
        return self.job_status(), *self.get("pods")


def resource(kind, metadata, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields}


def names(pods):
    return {pod["metadata"]["name"] for pod in pods}


@pytest.fixture
def namespace(node, tmp_path):
    namespace = Namespace(node, tmp_path)
    yield namespace
    namespace.kubectl("delete", "daskjobs", "--all")
    node.run_until(lambda: not namespace.get("pods"))


def test_the_job_fits_a_catalog_and_its_cluster_is_removed(namespace, survey, local_summary):
    shutil.copytree(survey, namespace.data / "catalog.zarr")
    secret = {"name": "daskdr-storage", "namespace": namespace.name}
    namespace.control.create(resource("Secret", secret, stringData=SMALL_BLOCKS))
    namespace.kubectl("apply", f"--filename={MANIFESTS}")
    namespace.node.run_until(lambda: len(namespace.node.containers) == N_WORKERS + 2)
    workers = namespace.get("pods", {"dask.org/component": "worker"})
    (scheduler,) = namespace.get("pods", {"dask.org/component": "scheduler"})
    assert_only_the_jobs_pods_and_the_operator_are_admitted(namespace)

    state, runner = namespace.finish()
    assert (state, runner["metadata"]["name"]) == ("Successful", "daskdr-fit-runner")
    summary = namespace.data / "fit" / "summary.json"
    assert_same_summary(summary.read_text(), local_summary)
    assert summary.stat().st_uid == int(instruction("USER"))
    assert {path.name for path in namespace.data.iterdir()} == {"catalog.zarr", "fit"}
    log = namespace.node.log(scheduler).read_text()
    joined = set(re.findall(r"Register worker addr: tcp://([\d.]+):", log))
    assert joined == {pod["status"]["podIP"] for pod in workers}
    assert len(joined) == N_WORKERS


def assert_only_the_jobs_pods_and_the_operator_are_admitted(namespace):
    """Nothing here enforces the policy, so the API server is asked whom its selectors select."""
    control = namespace.control
    (policy,) = namespace.get("networkpolicies", group="/apis/networking.k8s.io/v1")
    guarded = policy["spec"]["podSelector"]
    assert names(namespace.get("pods", guarded["matchLabels"])) == names(namespace.get("pods"))
    peers, operator = policy["spec"]["ingress"]
    assert peers == {"from": [{"podSelector": guarded}]}

    (source,) = operator["from"]
    admitted = control.get("/api/v1/namespaces", source["namespaceSelector"]["matchLabels"])
    assert names(admitted) == {OPERATOR_NAMESPACE}
    (pod,) = control.get("/api/v1/pods", source["podSelector"]["matchLabels"])
    assert pod["metadata"]["namespace"] == OPERATOR_NAMESPACE
    (service,) = namespace.get("services")
    assert service["spec"]["type"] == "ClusterIP"
    assert [p["port"] for p in operator["ports"]] == [p["port"] for p in service["spec"]["ports"]]


def test_a_fit_that_fails_fails_the_job_and_leaves_nothing(namespace):
    # Only the workers, which parse the text, can find that no row has a target.
    rows = "".join(f"{number},{number % 7},nan\n" for number in range(1000))
    (namespace.data / "catalog.csv").write_text(f"a,b,ssfr\n{rows}")
    manifest = (MANIFESTS / "daskjob.yaml").read_text().replace("catalog.zarr", "catalog.csv")
    manifest = manifest.replace(f"replicas: {N_WORKERS}", "replicas: 1")
    namespace.kubectl("apply", "--filename=-", input=manifest)

    state, runner = namespace.finish()
    assert (state, runner["status"]["message"]) == ("Failed", "Exit status 2")
    assert "Error: No rows are left" in namespace.node.log(runner).read_text()
    assert [path.name for path in namespace.data.rglob("*") if path.is_file()] == ["catalog.csv"]


@pytest.mark.parametrize("field", ["replicas", "runAsNonRoot", "mountPath", "targetPort"])
def test_a_misspelt_field_would_be_refused(node, field):
    misspelt = yaml.safe_dump(JOB).replace(f"{field}:", f"{field}x:")
    with pytest.raises(AssertionError, match=f"unknown field .*{field}x"):
        node.control.kubectl("apply", "--dry-run=server", "--filename=-", input=misspelt)


@pytest.mark.parametrize("role", PODS)
def test_pods_are_limited_and_run_this_version_as_the_images_user(role):
    (container,) = PODS[role]["containers"]
    assert container["image"].endswith(f":{daskdr.__version__}")
    assert PODS[role]["securityContext"]["runAsUser"] == int(instruction("USER")) > 0
    assert container["securityContext"]["allowPrivilegeEscalation"] is False
    assert container["securityContext"]["readOnlyRootFilesystem"] is True
    assert set(container["resources"]["limits"]) == {"cpu", "memory"}


def test_the_images_pins_cover_the_package():
    lines = (DEPLOY / "requirements.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    for needed in map(
        Requirement, project["dependencies"] + project["optional-dependencies"]["s3"]
    ):
        assert pins[canonicalize_name(needed.name)] in needed.specifier
