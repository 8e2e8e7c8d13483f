"""Installs other programs under .tools/, once for each list of packages.

Tests depend on those programs' rules, messages and layouts, so each is held to a series of releases.
"""

import shutil
import subprocess
import sys

import pytest
from filelock import FileLock

from tests.support.smollm import ROOT

TOOLS = ROOT / ".tools"
TORCH = ("python=3.12", "pytorch-cpu=2.13", "pip")
LONG_PATIENCE = 1800  # seconds, for work that may have to download or compile


def attempt(*command, **options):
    return subprocess.run(
        [*map(str, command)], capture_output=True, text=True, timeout=LONG_PATIENCE, **options
    )


def run(*command, **options):
    """Gives the standard output of a command that must succeed."""
    result = attempt(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def conda(name, *packages, pip=()):
    """An environment from conda-forge, whose torch is a fifteenth of PyPI's. Gives its prefix."""
    if not shutil.which("micromamba"):
        pytest.fail("`make interop` needs micromamba: see https://mamba.readthedocs.io")

    def install(prefix):
        channel = ("--override-channels", "-c", "conda-forge")
        with FileLock(prefix.with_name("micromamba.lock")):  # environments share one cache of packages
            run("micromamba", "create", "--yes", "--prefix", prefix, *channel, *packages)
        if pip:
            run(prefix / "bin/python", "-m", "pip", "install", *pip)

    return installed(name, (packages, pip), install)


def venv(name, *packages):
    def install(prefix):
        run(sys.executable, "-m", "venv", prefix)
        run(prefix / "bin/pip", "install", *packages)

    return installed(name, packages, install)


def torch_python():
    """The Python that runs the originals which we compare with."""
    originals = ("transformers~=5.27.0", "sentence-transformers~=6.3.0", "peft~=0.22.0")
    builder = ("onnxruntime-genai~=0.18.0", "onnx-ir~=1.2.0")
    return conda("originals", *TORCH, pip=(*originals, *builder)) / "bin/python"


def tritonclient_python():
    return venv("tritonclient", "tritonclient[grpc]~=2.75.0") / "bin/python"


def grpc_tool(name):
    return conda("grpc-tools", "grpcurl=1.9", "buf=1.66") / "bin" / name


def deploy_tool(name):
    return conda("deploy", "kubernetes-helm=4.2", "docker-compose=5.5") / "bin" / name


def installed(name, wanted, install):
    TOOLS.mkdir(exist_ok=True)
    prefix = TOOLS.resolve() / name
    stamp = prefix / "installed.txt"
    with FileLock(f"{prefix}.lock"):
        if not stamp.exists() or stamp.read_text() != repr(wanted):
            shutil.rmtree(prefix, ignore_errors=True)
            install(prefix)
            stamp.write_text(repr(wanted))
    return prefix
