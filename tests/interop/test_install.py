"""Each way to install, with no extras, into an environment outside the checkout."""

import os
import re
import shutil
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from zipfile import ZipFile

import pytest

from tests.interop.tools import LONG_PATIENCE, attempt, run, uv
from tests.support.server import Server
from tests.support.smollm import ROOT, SMOLLM
from tests.support.tiny import write_checkpoint

BIN = Path(sys.executable).parent
NOWHERE = "/no/programs"
QUESTION = "What is the capital of France?"


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """What git tracks, as a repository of its own, and the sdist and wheel that `make wheel` builds."""
    folder = tmp_path_factory.mktemp("sources")
    for name in filter(None, run("git", "ls-files", "-z", cwd=ROOT).split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    git = ("git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        run(*git, *arguments)
    run("make", "wheel", f"BIN={BIN}", "--assume-old=.venv/installed-dev", cwd=folder)
    return {
        "git": f"git+file://{folder}",
        "wheel": next(folder.glob("dist/*.whl")),
        "sdist": next(folder.glob("dist/*.gz")),
    }


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    """Replaces the lastword in one environment, so that the dependencies are installed only once."""
    prefix = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", prefix)

    def install(source, **variables):
        variables["PYTHONPATH"] = ""
        run(prefix / "bin/pip", "uninstall", "--yes", "lastword", env=os.environ | variables)
        run(prefix / "bin/pip", "install", "--no-cache-dir", source, env=os.environ | variables)
        assert "torch" not in run(prefix / "bin/pip", "list")
        return [prefix / "bin/lastword"]

    return install


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The variables of a user who has no compiler, and no checkout."""
    return {"XDG_DATA_HOME": str(tmp_path_factory.mktemp("data")), "PATH": NOWHERE, "PYTHONPATH": ""}


@pytest.fixture(autouse=True)
def time_to_fetch_the_model(monkeypatch):
    """Whichever server starts first downloads and builds it."""
    monkeypatch.setattr("tests.support.server.PATIENCE", LONG_PATIENCE)


def ask(server):
    question = [{"role": "user", "content": QUESTION}]
    answer = server.generate(model=SMOLLM, messages=question, max_tokens=20, sampling={"temperature": 0})
    assert "Paris" in answer.text
    return answer


def check_answers_on_the_fast_path(command, home, folder):
    arguments = ("run", SMOLLM, QUESTION, "--temperature", 0)
    result = attempt(*command, *arguments, env=os.environ | home, cwd=folder, input="")
    assert ("Paris" in result.stdout, "slow path" in result.stderr) == (True, False), result.stderr


def test_the_wheel_is_for_any_recent_linux_and_python_and_names_no_path_of_this_machine(sources):
    assert re.fullmatch(r"lastword-[\d.]+-cp311-abi3-manylinux_2_\d+_\w+\.whl", sources["wheel"].name)
    with ZipFile(sources["wheel"]) as wheel:
        operators = wheel.read("lastword/kernels/_operators.abi3.so")
    (library := sources["wheel"].with_name("operators.so")).write_bytes(operators)
    assert not run(BIN / "patchelf", "--print-rpath", library).strip()


def test_with_no_compiler_the_wheel_serves_on_the_fast_path_from_any_folder(sources, install, home, tmp_path):
    """It was compiled from the sdist."""
    command = install(sources["wheel"], PATH=NOWHERE)
    with Server(SMOLLM, "--http-port", 0, command=command, cwd=tmp_path, env=home) as server:
        assert ask(server).started.reproducible
        assert "slow path" not in server.log
        # The server reads all of the playground's files as it starts.
        with closing(HTTPConnection(server.wait_for_log(r"HTTP on http://(\S+)")[1])) as connection:
            connection.request("GET", "/")
            assert b"<title>lastword playground" in connection.getresponse().read()
    assert not list(tmp_path.iterdir())


def test_with_no_compiler_uv_installs_the_wheel_as_a_tool(sources, home, tmp_path):
    env = home | {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}
    run(uv(), "tool", "install", "--python", sys.executable, sources["wheel"], env=os.environ | env)
    check_answers_on_the_fast_path([tmp_path / "bin/lastword"], home, tmp_path)

    # Its environment has no pip, so advice to use that could not work.
    source = write_checkpoint(tmp_path / "olmo", model_type="olmo")
    refused = attempt(tmp_path / "bin/lastword", "pull", source, env=os.environ | home)
    assert f"`uv pip install --python {tmp_path}/tools/lastword/bin/python" in refused.stderr


def test_a_git_url_is_compiled_as_it_is_installed(sources, install, home, tmp_path):
    check_answers_on_the_fast_path(install(sources["git"]), home, tmp_path)


def test_without_a_compiler_the_source_installs_and_says_that_it_is_slow(sources, install, home, tmp_path):
    command = install(sources["sdist"], CC="/no/compiler")
    with Server(SMOLLM, command=command, cwd=tmp_path, env=home) as server:
        assert not ask(server).started.reproducible
        assert server.log.count("smollm2-135m-instruct is on the slow path") == 1


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13", "3.14"])
def test_the_lock_has_all_that_each_python_needs_as_wheels(python):
    flags = ("--python-version", python, "--only-binary", ":all:", "--no-header", "--no-annotate")
    wanted = ("pyproject.toml", "--extra", "dev", "--constraints", "constraints.txt")
    resolved = run(uv(), "pip", "compile", *wanted, *flags, cwd=ROOT).split()
    assert resolved
    assert set(resolved) <= set((ROOT / "constraints.txt").read_text().split())
