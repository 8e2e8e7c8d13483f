"""Installs other programs under .tools/, once for each list of packages.

Tests depend on those programs' rules, messages and layouts, so each is held to a series of releases.
"""

import hashlib
import os
import shutil
import subprocess
import sys

import pytest
from filelock import FileLock

from tests.support.smollm import ROOT

TOOLS = ROOT / ".tools"
WEB = ROOT / "tests/interop/web"
TORCH = ("python=3.12", "pytorch-cpu=2.13", "pip")
NPM_FLAGS = ("--ignore-scripts", "--no-audit", "--no-fund")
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
        pytest.fail("these tests need micromamba: see https://mamba.readthedocs.io")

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


def uv():
    return venv("uv", "uv~=0.14.0") / "bin/uv"


def npm_tool(package, name):
    """Takes `PACKAGE@VERSION`, and the name of its command."""
    prefix = installed(name, package, lambda to: run("npm", "install", *NPM_FLAGS, "--prefix", to, package))
    return prefix / "node_modules/.bin" / name


def web_scripts():
    """Compiles the TypeScript, and so checks its types and the playground's. Gives the folder of scripts."""
    playground = ROOT / "server/lastword/http/playground"
    sources = sorted([*WEB.glob("*.ts"), *WEB.glob("*.json"), *playground.glob("*.js")])
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()

    def build(_):
        stamp = WEB / "node_modules/.package-lock.json"
        if not stamp.exists() or stamp.stat().st_mtime < (WEB / "package-lock.json").stat().st_mtime:
            run("npm", "ci", *NPM_FLAGS, cwd=WEB)
        run("npm", "run", "build", cwd=WEB)

    return made_once(WEB / "dist", digest, build)


def torch_python():
    """The Python that runs the originals which we compare with."""
    originals = ("transformers~=5.27.0", "sentence-transformers~=6.3.0", "peft~=0.22.0", "pillow")
    builder = ("onnxruntime-genai~=0.18.0", "onnx-ir~=1.2.0")
    return conda("originals", *TORCH, pip=(*originals, *builder)) / "bin/python"


def tritonclient_python():
    return venv("tritonclient", "tritonclient[grpc]~=2.75.0") / "bin/python"


def http_clients_python():
    clients = ("openai~=3.76.0", "langchain-openai~=1.8.0", "ollama~=0.6.0", "anthropic~=2.25.0")
    return venv("http-clients", *clients) / "bin/python"


def retrieval_clients_python():
    llama_index = (
        "llama-index-embeddings-text-embeddings-inference~=0.6.0",
        "llama-index-postprocessor-tei-rerank~=0.6.0",
    )
    return venv("retrieval-clients", "--no-compile", *llama_index, "cohere~=7.4.0") / "bin/python"


def agents_python():
    sdks = ("openai~=3.77.0", "anthropic~=2.25.0")
    frameworks = ("openai-agents~=0.30.0", "pydantic-ai-slim[openai]~=2.85.0", "litellm~=1.115.1")
    return venv("agents", "--no-compile", *sdks, *frameworks) / "bin/python"


def llama_cpp_python():
    """Has llama.cpp's results but not its speed, since conda-forge builds it without AVX."""
    packages = ("python=3.12", "llama-cpp-python=0.3.16", "llama.cpp=*=cpu*", "pip")
    return (
        conda("llama-cpp", *packages, pip=("gguf", "huggingface_hub", "ml_dtypes", "safetensors"))
        / "bin/python"
    )


def grpc_tool(name):
    return conda("grpc-tools", "grpcurl=1.9", "buf=1.66") / "bin" / name


def go_tool(package):
    """Takes `PATH@VERSION`."""
    name = package.partition("@")[0].rpartition("/")[2]
    return (
        installed(
            name,
            package,
            lambda prefix: run("go", "install", package, env=os.environ | {"GOBIN": str(prefix)}),
        )
        / name
    )


def deploy_tool(name):
    return conda("deploy", "kubernetes-helm=4.2", "docker-compose=5.5") / "bin" / name


def installed(name, wanted, install):
    return made_once(TOOLS.resolve() / name, wanted, install)


def made_once(folder, wanted, make):
    """Calls `make(folder)`, unless it has finished before and `wanted` was then the same."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    stamp = folder / "installed.txt"
    with FileLock(f"{folder}.lock"):
        if not stamp.exists() or stamp.read_text() != repr(wanted):
            shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            stamp.write_text(repr(wanted))
    return folder
