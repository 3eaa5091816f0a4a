"""The manifests, against a real kube-apiserver. It runs no pods."""

import json
import shutil
import subprocess
from functools import partial

import pytest
import trustme
import yaml

from forebay.config.loading import load_settings
from support import eventually
from support.programs import ROOT, output, require
from support.servers import free_port

# The operator's own definitions are not part of this project. These accept any spec.
DEFINITION = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {{ name: {plural}.monitoring.coreos.com }}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {{ plural: {plural}, kind: {kind} }}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {{ openAPIV3Schema: {{ type: object, x-kubernetes-preserve-unknown-fields: true }} }}
"""


@pytest.fixture
def kubectl(daemon, tmp_path):
    require(["kube-apiserver", "--version"])
    etcd, peers, api = (free_port() for _ in range(3))
    authority = trustme.CA(key_type=trustme.KeyType.RSA)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.private_key_pem.write_to_path(tmp_path / "accounts.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "api.pem"
    )
    (tmp_path / "tokens").write_text("token,admin,1,system:masters")
    daemon(
        *f"""etcd --data-dir etcd --listen-client-urls http://127.0.0.1:{etcd}
        --advertise-client-urls http://127.0.0.1:{etcd}
        --listen-peer-urls http://127.0.0.1:{peers}""".split(),
        cwd=tmp_path,
    )
    daemon(
        *f"""kube-apiserver --etcd-servers http://127.0.0.1:{etcd} --secure-port {api}
        --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none
        --tls-cert-file api.pem --tls-private-key-file api.pem --token-auth-file tokens
        --service-account-key-file accounts.pem --service-account-signing-key-file accounts.pem
        --service-account-issuer test --service-cluster-ip-range 10.0.0.0/24""".split(),
        cwd=tmp_path,
    )
    command = f"""kubectl --kubeconfig /dev/null --server https://127.0.0.1:{api} --token token
        --certificate-authority {tmp_path}/ca.pem --cache-dir {tmp_path}/cache""".split()
    is_up = [*command, "get", "namespace", "default"]
    eventually(lambda: subprocess.run(is_up, capture_output=True).returncode == 0, 100)
    return partial(output, *command)


def test_the_example_and_the_monitors_apply(kubectl):
    kubectl("apply", "--validate=strict", "--warnings-as-errors", "-k", "deploy/example")
    workloads = json.loads(kubectl("get", "deployments,jobs", "-o", "json"))["items"]
    pods = {each["metadata"]["name"]: each["spec"]["template"] for each in workloads}
    assert "initContainers" not in pods.pop("redis")["spec"]
    assert len(pods) == 2
    monitor = yaml.safe_load((ROOT / "deploy/monitoring/pod-monitor.yaml").read_text())["spec"]
    for name, pod in pods.items():
        (sidecar,) = pod["spec"]["initContainers"]
        assert (sidecar["restartPolicy"], sidecar["image"]) == ("Always", "forebay:0.1.0")
        assert [each["name"] for each in pod["spec"]["containers"]] == [name]
        (selector,) = monitor["selector"]["matchExpressions"]
        assert pod["metadata"]["labels"][selector["key"]] in selector["values"]
        assert monitor["podMetricsEndpoints"][0]["port"] == sidecar["ports"][0]["name"]
    kubectl("get", "configmap/forebay", "secret/forebay")

    # The sidecar alone meets the strictest Pod Security Standard.
    kubectl("label", "namespace/default", "pod-security.kubernetes.io/enforce=restricted")
    kubectl("create", "serviceaccount", "default")
    application = {"name": "app", "image": "app", "securityContext": sidecar["securityContext"]}
    spec = pod["spec"] | {"containers": [application]}
    alone = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec}
    kubectl("apply", "-f", "-", text=json.dumps(alone))

    kubectl("apply", "--validate=strict", "--warnings-as-errors", "-k", "deploy/follow")

    for kind in ("PodMonitor", "PrometheusRule"):
        kubectl("apply", "-f", "-", text=DEFINITION.format(kind=kind, plural=kind.lower() + "s"))
    kubectl("wait", "--for=condition=established", "customresourcedefinitions", "--all")
    kubectl("apply", "-f", "deploy/monitoring/pod-monitor.yaml")
    kubectl("apply", "-f", "-", text=output(ROOT / "deploy/monitoring/prometheus-rule.sh"))
    assert "ForebayUpstreamDown" in kubectl("get", "prometheusrule/forebay", "-o", "json")


def test_the_sidecar_starts_before_a_workloads_own_init_containers(tmp_path):
    example = shutil.copytree(ROOT / "deploy", tmp_path / "deploy") / "example"
    shop = (example / "shop.yaml").read_text()
    migrating = "      initContainers: [{ name: migrate, image: shop }]\n      containers:"
    (example / "shop.yaml").write_text(shop.replace("      containers:", migrating))
    built = yaml.safe_load_all(output("kubectl", "kustomize", example))
    job = next(each for each in built if each["kind"] == "Job")["spec"]["template"]["spec"]
    assert [each["name"] for each in job["initContainers"]] == ["forebay", "migrate"]


def test_the_examples_settings_are_valid(tmp_path):
    (tmp_path / "password").write_text("secret")
    text = (ROOT / "deploy/example/forebay.toml").read_text()
    (tmp_path / "forebay.toml").write_text(text.replace("/etc/forebay-secrets", str(tmp_path)))
    assert load_settings(tmp_path / "forebay.toml", {"admin": "0.0.0.0:9380"}).listen.is_private()
