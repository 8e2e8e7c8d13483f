"""The chart is closed unless its values say what else guards it."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from tests.interop.deployment import LOOPBACK, flag_values, helm, render
from tests.support.scripted_server import scripted_server

NAME = "lastword-generated-key"
KINDS = {"v1": ("Secret", "Service"), "apps/v1": ("Deployment",), "policy/v1": ("PodDisruptionBudget",)}


def mounted_keys(objects):
    """The name of the Secret behind the server's --api-key-file, and the entry."""
    pod = objects["Deployment/lastword"]["spec"]["template"]["spec"]
    (server,) = pod["containers"]
    folder, _, entry = flag_values(server["args"]).get("--api-key-file", "").rpartition("/")
    mounts = [mount["name"] for mount in server["volumeMounts"] if mount["mountPath"] == folder]
    return [(each["secret"]["secretName"], entry) for each in pod["volumes"] if each["name"] in mounts]


@pytest.mark.parametrize("values", [{}, {"istio": {"enabled": True}}, {"keys": {"adminSecret": "admins"}}])
def test_a_key_is_generated_when_nothing_else_keeps_strangers_out(values):
    first, second = render(**values), render(**values)
    assert mounted_keys(first) == [(NAME, "keys")]
    assert first[f"Secret/{NAME}"]["data"] != second[f"Secret/{NAME}"]["data"]


def test_the_generated_key_opens_a_server(tmp_path):
    key = base64.b64decode(render()[f"Secret/{NAME}"]["data"]["keys"]).decode()
    (tmp_path / "keys").write_text(key)
    with scripted_server(tmp_path / "repository", "--api-key-file", tmp_path / "keys") as server:
        assert server.refusal(prompt="Hi").code == "UNAUTHENTICATED"
        assert server.with_headers(authorization=f"Bearer {key}").models()


@pytest.mark.parametrize(
    ("values", "mounted"),
    [
        ({"keys": {"apiSecret": "mine"}}, [("mine", "keys")]),
        ({"keys": {"guardedByMesh": True}}, []),
        ({"tls": {"secret": "a", "clientCaSecret": "a"}}, []),
    ],
)
def test_none_is_generated_beside_another_guard(values, mounted):
    objects = render(**values)
    assert (f"Secret/{NAME}" in objects, mounted_keys(objects)) == (False, mounted)


def cluster_with(secret):
    """As much of Kubernetes' API as Helm reads for a `lookup`."""
    groups = [version for version in KINDS if "/" in version]
    pages = {
        "/version": {"major": "1", "minor": "33", "gitVersion": "v1.33.0"},
        "/api": {"kind": "APIVersions", "versions": ["v1"]},
        "/apis": {
            "kind": "APIGroupList",
            "groups": [
                {"name": v.split("/")[0], "versions": [{"groupVersion": v, "version": "v1"}]} for v in groups
            ],
        },
        f"/api/v1/namespaces/default/secrets/{NAME}": secret,
    }
    for version, kinds in KINDS.items():
        resources = [{"name": f"{kind.lower()}s", "kind": kind, "namespaced": True} for kind in kinds]
        path = f"/{'apis' if version in groups else 'api'}/{version}"
        pages[path] = {"kind": "APIResourceList", "groupVersion": version, "resources": resources}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            page = pages.get(self.path.partition("?")[0])
            self.send_response(200 if page else 404)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(page or {}).encode())

    return ThreadingHTTPServer((LOOPBACK, 0), Handler)


@pytest.mark.parametrize("keys", ["OWYyYzQxZTA3YWIzNWQ2OA==", ""], ids=["kept", "emptied"])
def test_an_upgrade_keeps_what_the_secret_holds(tmp_path, keys):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": NAME}, "data": {"keys": keys}}
    with cluster_with(secret) as cluster:
        threading.Thread(target=cluster.serve_forever, daemon=True).start()
        config = {
            "clusters": [{"name": "mock", "cluster": {"server": f"http://{LOOPBACK}:{cluster.server_port}"}}],
            "contexts": [{"name": "mock", "context": {"cluster": "mock"}}],
            "current-context": "mock",
        }
        (tmp_path / "config").write_text(json.dumps(config))
        flags = ("--is-upgrade", "--dry-run=server", "--disable-openapi-validation")
        result = helm("template", "lastword", *flags, values={}, kubeconfig=tmp_path / "config")
        cluster.shutdown()
    assert result.returncode == 0, result.stderr
    [rendered] = [each for each in yaml.safe_load_all(result.stdout) if each and each["kind"] == "Secret"]
    assert rendered["data"] == {"keys": keys}
