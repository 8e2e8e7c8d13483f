"""The chart, installed and upgraded against a real kube-apiserver. There is no node, so no pod runs."""

import base64
import json
import secrets
import ssl
import subprocess
from contextlib import ExitStack, closing
from http.client import HTTPSConnection

import pytest
import trustme

from tests.interop.deployment import CHART, LOOPBACK, helm, reserved_port
from tests.interop.tools import conda, run
from tests.support.server import PATIENCE, wait_for
from tests.support.smollm import ROOT

ON = {"enabled": True}
BEFORE_PINS = "bbc76db"  # the last chart whose pods pulled a branch


class Cluster(ExitStack):
    """Its Services get only IPv6 addresses, which nothing here connects to."""

    def start(self, folder):
        self._folder, self._port, self._token = folder, reserved_port(), secrets.token_hex()
        self._programs = conda("kubernetes-1.34", "kubernetes-server=1.34", "etcd=3.4") / "bin"
        authority = trustme.CA()
        identity = authority.issue_cert(LOOPBACK)
        authority.cert_pem.write_to_path(folder / "ca.pem")
        identity.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        (folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        config = {
            "clusters": [{"name": "test", "cluster": self._address()}],
            "users": [{"name": "admin", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        (folder / "kubeconfig").write_text(json.dumps(config))

        etcd, peer = (f"http://{LOOPBACK}:{reserved_port()}" for _ in range(2))
        self._run(
            "etcd",
            *(
                f"--listen-client-urls={etcd}",
                f"--advertise-client-urls={etcd}",
                f"--listen-peer-urls={peer}",
            ),
            *(f"--initial-advertise-peer-urls={peer}", f"--initial-cluster=default={peer}"),
        )
        server = self._run(
            "kube-apiserver",
            *(f"--etcd-servers={etcd}", f"--bind-address={LOOPBACK}", f"--secure-port={self._port}"),
            *(
                "--tls-cert-file=server.pem",
                "--tls-private-key-file=server.pem",
                "--token-auth-file=tokens.csv",
            ),
            *("--service-account-key-file=server.pem", "--service-account-signing-key-file=server.pem"),
            *("--service-account-issuer=test", "--disable-admission-plugins=ServiceAccount"),
            *("--service-cluster-ip-range=fd00::/112", "--advertise-address=::1"),
            *("--endpoint-reconciler-type=none", "--permit-address-sharing"),
        )
        wait_for(lambda: server.poll() is not None or self._is_ready())
        assert server.poll() is None, (folder / "kube-apiserver.log").read_text()[-3000:]

    def call(self, path, method="GET", body=None):
        context = ssl.create_default_context(cafile=self._folder / "ca.pem")
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        with closing(HTTPSConnection(LOOPBACK, self._port, context=context, timeout=PATIENCE)) as connection:
            connection.request(method, path, body and json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read().decode()
        assert response.status < 300, text
        return text if path == "/readyz" else json.loads(text)

    def helm(self, *arguments, **options):
        return helm(*arguments, kubeconfig=self._folder / "kubeconfig", **options)

    def _address(self):
        return {"server": f"https://{LOOPBACK}:{self._port}", "certificate-authority": "ca.pem"}

    def _run(self, name, *flags):
        log = self.enter_context((self._folder / f"{name}.log").open("w"))
        process = subprocess.Popen([self._programs / name, *flags], cwd=self._folder, stderr=log)
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def _is_ready(self):
        try:
            return self.call("/readyz")
        except (OSError, AssertionError):
            return False


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster() as cluster:
        cluster.start(tmp_path_factory.mktemp("cluster"))
        yield cluster


class Release:
    """In a namespace of its own, which admits only pods of the `restricted` standard."""

    def __init__(self, cluster):
        self._cluster, self._namespace = cluster, secrets.token_hex(4)
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        cluster.call("/api/v1/namespaces", "POST", {"metadata": {"name": self._namespace, "labels": labels}})

    def attempt(self, *arguments, chart=CHART, **values):
        return self._cluster.helm(*arguments, "-n", self._namespace, "lastword", chart=chart, values=values)

    def helm(self, *arguments, **options):
        result = self.attempt(*arguments, **options)
        assert result.returncode == 0, result.stderr

    def call(self, path, *arguments, group="api/v1"):
        return self._cluster.call(f"/{group}/namespaces/{self._namespace}/{path}", *arguments)

    @property
    def deployment(self):
        return self.call("deployments/lastword", group="apis/apps/v1")

    @property
    def secret(self):
        return self.call("secrets/lastword-generated-key")

    def scale(self, count):
        """As the autoscaler does."""
        path, group = "deployments/lastword/scale", "apis/apps/v1"
        self.call(path, "PUT", self.call(path, group=group) | {"spec": {"replicas": count}}, group=group)


@pytest.fixture
def release(cluster):
    return Release(cluster)


def test_the_objects_and_their_pod_are_admitted(release):
    release.helm("install", autoscaling=ON, http=ON, gpu=ON)
    template = release.deployment["spec"]["template"]
    release.call("pods?dryRun=All", "POST", {"metadata": {"name": "one"}, "spec": template["spec"]})
    assert [each["spec"]["ipFamilies"] for each in release.call("services")["items"]] == [["IPv6"]] * 3


def test_an_upgrade_keeps_the_generated_key_and_whatever_has_replaced_it(release):
    release.helm("install")
    generated = release.secret["data"]
    assert len(base64.b64decode(generated["keys"])) == 32
    release.helm("upgrade", replicas=3)
    assert (release.deployment["spec"]["replicas"], release.secret["data"]) == (3, generated)
    for keys in (base64.b64encode(b"9f2c41e07ab35d68").decode(), ""):
        release.call("secrets/lastword-generated-key", "PUT", release.secret | {"data": {"keys": keys}})
        release.helm("upgrade")
        assert release.secret["data"] == {"keys": keys}


def test_upgrades_take_no_pod_away_before_or_after_the_autoscaler_acts(release):
    release.helm("install", replicas=4)
    for _ in range(2):
        release.helm("upgrade", autoscaling=ON)
        assert release.deployment["spec"]["replicas"] == 4
    for count in (5, 6):
        release.scale(count)
        release.helm("upgrade", autoscaling=ON, drain={"seconds": count})
        assert release.deployment["spec"]["replicas"] == count


def test_a_release_that_pulled_a_branch_is_upgraded_as_the_changelog_says(release, tmp_path):
    run("git", "archive", f"--output={tmp_path}/old.tar", BEFORE_PINS, CHART.relative_to(ROOT), cwd=ROOT)
    run("tar", "--extract", "--file=old.tar", cwd=tmp_path)
    release.helm("install", chart=tmp_path / CHART.relative_to(ROOT), replicas=3)
    key = release.secret["data"]
    assert "set its revision" in release.attempt("upgrade", "--reuse-values").stderr
    release.helm("upgrade", "--reset-then-reuse-values")
    spec = release.deployment["spec"]
    assert "--revision=" in spec["template"]["spec"]["initContainers"][0]["args"][2]
    assert (spec["replicas"], release.secret["data"]) == (3, key)
