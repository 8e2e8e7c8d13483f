"""The Helm chart: what it renders, and its pod's containers run as processes."""

import json
import re
import stat
import tomllib

import grpc
import pytest
import trustme
import yaml

from lastword.cli.pull import pull
from lastword.cli.serve import serve
from lastword.modelfiles.layout import PRECISIONS
from lastword.v1 import inference_pb2 as pb
from tests.interop.deployment import (
    CHART,
    LOOPBACK,
    assert_serve_takes,
    drain_and_exit_seconds,
    flag_values,
    helm,
    http_get,
    render,
    reserved_port,
    run_pull_once,
)
from tests.interop.tools import run, venv
from tests.support.server import Client, Server, finish, wait_for
from tests.support.smollm import ROOT
from tests.support.tiny import write_checkpoint

ON = {"enabled": True}
PINNED = {"name": "a", "source": "b/c", "revision": "1" * 40}
ADAPTER = {"adapter": "d/e", "adapterRevision": "2" * 40}
SECURED = {
    "keys": {"apiSecret": "callers", "adminSecret": "admins"},
    "tls": {"secret": "identity", "clientCaSecret": "identity"},
}
VARIANTS = {
    "default": {},
    "secured": SECURED
    | {
        "image": {"repository": "example.com/lastword", "tag": "1", "pullSecrets": ["registry"]},
        "models": {"hubTokenSecret": "hub", "pull": [PINNED | ADAPTER]},
        "service": {"type": "LoadBalancer", "port": 443, "annotations": {"a": "b"}},
        "disruptionBudget": {"maxUnavailable": "25%"},
        "extraEnv": [{"name": "OTEL_SERVICE_NAME", "value": "lastword"}],
        "extraArgs": ["--load-on-demand"],
    },
    "mesh": {
        "models": {"volume": {"persistentVolumeClaim": {"claimName": "models"}}},
        "gpu": ON | {"runtimeClassName": "nvidia"},
        "autoscaling": ON,
        "istio": ON,
        "keys": {"guardedByMesh": True},
        "podMonitor": ON | {"labels": {"release": "prometheus"}},
        "podAnnotations": {"a": "b"},
        "podLabels": {"a": "b"},
        "nodeSelector": {"a": "b"},
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
    },
}
each_variant = pytest.mark.parametrize("values", VARIANTS.values(), ids=VARIANTS)


def pod_of(objects):
    return objects["Deployment/lastword"]["spec"]["template"]["spec"]


@each_variant
def test_lints_and_fits_the_schemas_of_kubernetes(values, tmp_path):
    result = helm("lint", "--strict", values=values)
    assert result.returncode == 0, result.stdout
    built_in = [
        each for each in render(**values).values() if not re.search(r"\.(io|com)/", each["apiVersion"])
    ]
    (tmp_path / "objects.yaml").write_text(yaml.safe_dump_all(built_in))
    validator = venv("kubernetes-validate", "kubernetes-validate~=1.37.0") / "bin/kubernetes-validate"
    assert run(validator, "--strict", tmp_path / "objects.yaml").count(" passed ") == len(built_in)


@each_variant
def test_pods_are_confined_and_have_time_to_drain(values):
    pod = pod_of(render(**values))
    (server,) = pod["containers"]
    containers = [server, *pod.get("initContainers", ())]
    assert_serve_takes(
        server["args"], [entry["name"] for each in containers for entry in each.get("env", ())]
    )
    assert pod["terminationGracePeriodSeconds"] > drain_and_exit_seconds(server["args"])
    assert (pod["enableServiceLinks"], pod["securityContext"]["runAsNonRoot"]) == (False, True)
    assert all(each["securityContext"]["readOnlyRootFilesystem"] for each in containers)
    assert {mount["name"] for mount in server["volumeMounts"]} == {each["name"] for each in pod["volumes"]}
    assert [mount["name"] for mount in server["volumeMounts"] if not mount.get("readOnly")] == ["tmp"]


def test_selectors_and_ports_lead_to_the_server():
    objects = render(podMonitor=ON)
    labels = objects["Deployment/lastword"]["spec"]["template"]["metadata"]["labels"]
    del objects["Secret/lastword-generated-key"]
    assert len(objects) == 5
    for each in objects.values():
        selector = each["spec"]["selector"]
        assert selector.get("matchLabels", selector).items() <= labels.items()
    ports = {port["name"]: port["containerPort"] for port in pod_of(objects)["containers"][0]["ports"]}
    defaults = {parameter.name: parameter.default for parameter in serve.params}
    assert ports == {"grpc": defaults["grpc_port"], "metrics": defaults["metrics_port"]}


def test_the_grace_period_and_the_sidecar_follow_the_drain():
    template = render(drain={"seconds": 600}, istio=ON)["Deployment/lastword"]["spec"]["template"]
    sidecar = yaml.safe_load(template["metadata"]["annotations"]["proxy.istio.io/config"])
    needed = drain_and_exit_seconds(template["spec"]["containers"][0]["args"])
    lasts = float(sidecar["terminationDrainDuration"].removesuffix("s"))
    assert 600 < needed < lasts < template["spec"]["terminationGracePeriodSeconds"]


def test_under_istio_the_pull_runs_as_the_user_whose_packets_need_no_sidecar():
    (plain,), (meshed,) = (pod_of(render(**values))["initContainers"] for values in ({}, {"istio": ON}))
    assert meshed["securityContext"] == plain["securityContext"] | {"runAsUser": 1337}


def test_every_pod_pulls_the_same_commits():
    (default,) = pod_of(render())["initContainers"]
    assert re.fullmatch("[0-9a-f]{40}", flag_values(default["args"])["--revision"])
    (merged,) = pod_of(render(models={"pull": [PINNED | ADAPTER]}))["initContainers"]
    wanted = {"--revision": "1" * 40, "--adapter": "d/e", "--adapter-revision": "2" * 40}
    assert flag_values(merged["args"]) == wanted
    assert set(wanted) <= {flag for parameter in pull.params for flag in parameter.opts}


def test_an_upgrade_does_not_undo_the_autoscaler():
    assert render()["Deployment/lastword"]["spec"]["replicas"] == 2
    assert "replicas" not in render(autoscaling=ON)["Deployment/lastword"]["spec"]


def test_a_gpu_pod_gets_the_cuda_image_and_a_device():
    (server,) = pod_of(render(gpu=ON))["containers"]
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert server["image"] == f"example.com/lastword:{version}-cuda"
    assert server["resources"]["limits"] == {"cpu": 4, "memory": "4Gi", "nvidia.com/gpu": 1}
    assert flag_values(server["args"])["--device"] == "cuda"


def test_with_a_volume_nothing_is_pulled():
    volume = {"persistentVolumeClaim": {"claimName": "mine"}}
    pod = pod_of(render(models={"volume": volume}))
    assert "initContainers" not in pod
    assert {"name": "models", **volume} in pod["volumes"]


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"image": {}}, "set image.repository"),
        ({"replicaCount": 3}, "replicaCount"),
        ({"drain": {"seconds": -1}}, "drain/seconds"),
        ({"models": {"pull": []}}, "no model to serve"),
        ({"models": {"pull": [{"name": "a"}]}}, "source"),
        ({"models": {"pull": [{"name": "a", "source": "b/c"}]}}, "huggingface.co/b/c main"),
        ({"models": {"pull": [PINNED | {"revision": "main"}]}}, "set its revision"),
        ({"models": {"pull": [PINNED | {"revision": "v1.0"}]}}, "huggingface.co/b/c v1.0"),
        ({"models": {"pull": [PINNED | {"revision": "a10cc15"}]}}, "whole commit"),
        ({"models": {"pull": [PINNED | {"adapter": "d/e"}]}}, "set its adapterRevision"),
        ({"tls": {"clientCaSecret": "a"}}, "needs tls.secret"),
        ({"tls": {"secret": "a"}, "istio": ON}, "unset tls.secret"),
        ({"autoscaling": ON | {"minReplicas": 9}}, "above autoscaling.maxReplicas"),
    ],
)
def test_bad_values_are_named(values, complaint):
    result = helm("template", "lastword", values=values)
    assert (result.returncode, complaint in result.stderr) == (1, True), result.stderr


def test_the_schema_describes_every_value():
    schema = json.loads((CHART / "values.schema.json").read_text())
    assert set(schema["properties"]) == {"global", *yaml.safe_load((CHART / "values.yaml").read_text())}


def test_the_schema_takes_every_precision():
    models = json.loads((CHART / "values.schema.json").read_text())["properties"]["models"]
    assert models["properties"]["pull"]["items"]["properties"]["precision"]["enum"] == list(PRECISIONS)


def mount_volumes(pod, secrets, root):
    """Lays out under `root` what the kubelet would mount in the server's container."""
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    for mount in pod["containers"][0]["volumeMounts"]:
        folder = root / mount["mountPath"].lstrip("/")
        folder.mkdir(parents=True)
        if secret := volumes[mount["name"]].get("secret"):
            for name, content in secrets[secret["secretName"]].items():
                (folder / name).write_bytes(content)


def test_the_pods_containers_pull_a_model_and_serve_it_behind_keys_and_mutual_tls(tmp_path):
    model = {
        "name": "tiny",
        "source": str(write_checkpoint(tmp_path / "source")),
        "precision": "fp32",
        "config": '# It\'s "three".\nparameters { key: "default_max_tokens" value { string_value: "3" } }',
    }
    pod = pod_of(render(models={"pull": [model]}, **SECURED))
    (builder,), (container,) = pod["initContainers"], pod["containers"]
    authority = trustme.CA()
    identity = authority.issue_cert(LOOPBACK)  # the server's, and the client's too
    root, key, certificate = (
        pem.bytes() for pem in (authority.cert_pem, identity.private_key_pem, identity.cert_chain_pems[0])
    )
    secrets = {
        "callers": {"keys": b"9f2c41e07ab35d68\n"},
        "admins": {"keys": b"c0a7e5513fd9b824\n"},
        "identity": {"tls.key": key, "tls.crt": certificate, "ca.crt": root},
    }
    mount_volumes(pod, secrets, tmp_path)

    assert builder["command"] == ["pull-once"]
    variables = {entry["name"]: re.sub("^/", f"{tmp_path}/", entry["value"]) for entry in builder["env"]}
    result = run_pull_once(*builder["args"], **variables)
    assert result.returncode == 0, result.stderr
    # Under Istio the server is another user, of the same group.
    assert all(path.stat().st_mode & stat.S_IRGRP for path in (tmp_path / "models").rglob("*"))

    port = reserved_port()

    def passes(probe):
        assert container[probe]["httpGet"]["port"] == "metrics"
        return http_get(port, container[probe]["httpGet"]["path"])[0] == 200

    flags = [flag.replace("=/", f"={tmp_path}/") for flag in container["args"][1:]]
    with Server(*flags, "--metrics-port", port, wait=False) as server:
        wait_for(lambda: passes("readinessProbe"))
        credentials = grpc.ssl_channel_credentials(root, key, certificate)
        with Client(grpc.secure_channel(server.address, credentials)) as client:
            assert client.refusal(prompt="the cat").code == "UNAUTHENTICATED"
            server.process.terminate()
            wait_for(lambda: not passes("readinessProbe"))
            assert (passes("startupProbe"), passes("livenessProbe")) == (True, True)
            request = pb.GenerateRequest(prompt="the cat", ignore_eos=True)
            call = client.inference.Generate(request, metadata=[("authorization", "Bearer 9f2c41e07ab35d68")])
            assert len(finish(call).ids) == 3
        with Client(grpc.secure_channel(server.address, grpc.ssl_channel_credentials(root))) as stranger:
            assert stranger.call(prompt="the cat").code() == grpc.StatusCode.UNAVAILABLE
