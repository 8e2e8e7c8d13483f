"""The chart is closed unless its values say what else guards it."""

import base64

import pytest

from tests.interop.deployment import flag_values, render
from tests.support.scripted_server import scripted_server

NAME = "lastword-generated-key"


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
