"""The Dockerfiles and the Compose file, as far as they can be checked with no container engine."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.interop.deployment import (
    DEPLOY,
    LOOPBACK,
    assert_serve_takes,
    compose_services,
    drain_and_exit_seconds,
    flag_values,
    reserved_port,
    run_pull_once,
)
from tests.interop.tools import run
from tests.support.server import Server
from tests.support.smollm import ROOT
from tests.support.tiny import write_checkpoint


def stages(kind):
    """For each stage of a Dockerfile, its instructions and their arguments."""
    text = (DEPLOY / f"docker/{kind}.Dockerfile").read_text().replace("\\\n", "")
    return [
        re.findall(r"^([A-Z]+) (.*)", stage, re.M) for stage in re.split(r"^(?=FROM)", text, flags=re.M)[1:]
    ]


def variables_in(argument):
    return dict(word.split("=", 1) for word in shlex.split(argument))


def copy_from_checkout(source, folder):
    """As COPY does: a file goes into the folder, and so do a folder's contents."""
    assert f"!{source}" in (ROOT / ".dockerignore").read_text().splitlines()
    for name in run("git", "ls-files", source, cwd=ROOT).splitlines():
        target = folder / (Path(name).name if name == source else Path(name).relative_to(source))
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, target)


def follow_build_stage(kind, root, *, dry_run=False):
    """Carries out the first stage under `root`. A dry run ends at pip, and gives what it printed."""
    python = Path(sys.base_prefix, "bin")  # stands in for the base image's
    environment = os.environ | {"PATH": f"{python}:{os.defpath}"}
    environment.pop("PYTHONPATH", None)
    folder = root
    for instruction, argument in stages(kind)[0][1:]:
        argument = re.sub(r"/opt/lastword|/src\b", lambda path: f"{root}{path[0]}", argument)
        if instruction == "ENV":
            environment |= variables_in(argument.replace("$PATH", environment["PATH"]))
        elif instruction == "WORKDIR":
            folder = Path(argument)
        elif instruction == "COPY":
            *sources, target = argument.split()
            for source in sources:
                copy_from_checkout(source, folder / target)
        elif dry_run and "pip install" in argument:
            return run("sh", "-c", f"{argument} --dry-run", cwd=folder, env=environment)
        else:
            assert instruction == "RUN"
            run("sh", "-c", argument, cwd=folder, env=environment)
    shutil.rmtree(folder)  # the last stage does not have it
    return None


@pytest.fixture(scope="module")
def cpu_image(tmp_path_factory):
    """The folder of programs that the CPU image has on its PATH."""
    root = tmp_path_factory.mktemp("image")
    follow_build_stage("cpu", root)
    return root / "opt/lastword/bin"


def test_the_cpu_image_has_the_small_runtime_and_nothing_missing(cpu_image):
    installed = json.loads(run(cpu_image / "pip", "list", "--format=json", env={}))
    names = {package["name"] for package in installed}
    assert {"lastword", "onnxruntime", "opentelemetry-sdk"} <= names
    assert not [name for name in names if re.match("onnxruntime-gpu|nvidia|torch", name)]
    run(cpu_image / "pip", "check", env={})


def test_the_cpu_image_builds_a_model_and_serves_it_as_compose_asks(cpu_image, tmp_path):
    services = compose_services(MODEL_NAME="tiny", MODEL_SOURCE=str(write_checkpoint(tmp_path / "source")))
    models, port = tmp_path / "models", reserved_port()
    environment = {
        "PATH": f"{cpu_image}:{os.defpath}",
        "PYTHONPATH": "",
        "LASTWORD_MODEL_REPOSITORY": str(models),
        "LASTWORD_METRICS_PORT": str(port),
    }
    run(*services["pull"]["entrypoint"], *services["pull"]["command"], env=environment)

    last_stage = dict(stages("cpu")[-1])
    health_check = json.loads(last_stage["HEALTHCHECK"].partition(" CMD ")[2])

    def is_healthy():
        return subprocess.run(health_check, env=environment).returncode == 0

    assert not is_healthy()
    flags = (*services["replica-1"]["command"][1:], "--model-repository", models, "--metrics-port", port)
    with Server(
        *flags, command=json.loads(last_stage["ENTRYPOINT"]), env=environment, cwd=tmp_path
    ) as server:
        assert is_healthy()
        answer = server.generate(prompt="the cat", max_tokens=5, ignore_eos=True)
        assert (answer.started.model, answer.started.reproducible, len(answer.ids)) == ("tiny", True, 5)
        server.process.terminate()
        server.wait_for_log("draining")
        assert not is_healthy()


def test_the_cuda_image_resolves_to_the_gpu_runtime_and_nvidias_libraries(tmp_path):
    """They are gigabytes, so pip only says what it would install."""
    output = follow_build_stage("cuda", tmp_path, dry_run=True)
    names = {word.rpartition("-")[0] for word in re.search("Would install (.*)", output)[1].split()}
    assert {"lastword", "onnxruntime-gpu", "nvidia-cuda-runtime", "nvidia-cublas"} <= names
    assert "onnxruntime" not in names


@pytest.mark.parametrize("kind", ["cpu", "cuda"])
def test_an_image_runs_the_server_as_a_user_that_kubernetes_can_tell_from_root(kind):
    last_stage = dict(stages(kind)[-1])
    assert int(last_stage["USER"].partition(":")[0]) > 0
    assert json.loads(last_stage["ENTRYPOINT"]) == ["lastword"]  # no shell, which would swallow SIGTERM
    assert_serve_takes(json.loads(last_stage["CMD"]), variables_in(last_stage["ENV"]))


def test_pulling_again_adds_no_version_and_leaves_no_download(tmp_path):
    source, scratch = write_checkpoint(tmp_path / "source"), tmp_path / "scratch"
    scratch.mkdir()
    variables = {"LASTWORD_MODEL_REPOSITORY": str(tmp_path / "models"), "TMPDIR": str(scratch)}
    for _ in range(2):
        assert run_pull_once("tiny", source, **variables).returncode == 0
    assert [path.name for path in (tmp_path / "models/tiny").iterdir()] == ["1"]
    assert not list(scratch.iterdir())


def test_a_failed_pull_fails_its_container(tmp_path):
    result = run_pull_once("tiny", tmp_path, LASTWORD_MODEL_REPOSITORY=str(tmp_path / "models"))
    assert (result.returncode, "has no config.json" in result.stderr) == (1, True)


@pytest.mark.parametrize("name", ["replica-1", "replica-2"])
def test_a_compose_replica_waits_for_its_model_and_has_time_to_drain(name):
    services = compose_services()
    replica, pull = services[name], services["pull"]
    assert_serve_takes(replica["command"], pull["environment"])
    assert Path(replica["build"]["context"], replica["build"]["dockerfile"]).is_file()
    assert replica["depends_on"]["pull"]["condition"] == "service_completed_successfully"
    assert float(replica["stop_grace_period"].removesuffix("s")) > drain_and_exit_seconds(replica["command"])

    assert replica["read_only"]
    assert replica["volumes"][:1] == [volume | {"read_only": True} for volume in pull["volumes"]]
    folder = replica["volumes"][0]["target"]
    assert flag_values(replica["command"])["--model-repository"] == folder
    assert pull["environment"]["LASTWORD_MODEL_REPOSITORY"] == folder


def test_compose_publishes_only_envoy_and_only_on_loopback():
    services = compose_services()
    ((name, port),) = [(name, port) for name, each in services.items() for port in each.get("ports", ())]
    assert (name, port["host_ip"]) == ("envoy", LOOPBACK)
    config = yaml.safe_load(Path(services["envoy"]["volumes"][0]["source"]).read_text())
    (listener,) = config["static_resources"]["listeners"]
    assert listener["address"]["socket_address"]["port_value"] == port["target"]
