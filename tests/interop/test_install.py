"""Each way to install, with no extras, into an environment outside the checkout."""

import os
import shutil
import sys
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.interop.tools import LONG_PATIENCE, run
from tests.support.server import Server
from tests.support.smollm import ROOT


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """What git tracks, as a repository of its own, and the sdist and wheel that are built from it."""
    folder = tmp_path_factory.mktemp("sources")
    for name in filter(None, run("git", "ls-files", "-z", cwd=ROOT).split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    git = ("git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        run(*git, *arguments)
    run(sys.executable, "-m", "build", folder)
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
        run(prefix / "bin/pip", "uninstall", "--yes", "lastword")
        run(prefix / "bin/pip", "install", "--no-cache-dir", source, env=os.environ | variables)
        assert "torch" not in run(prefix / "bin/pip", "list")
        return [prefix / "bin/lastword"]

    return install


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def time_to_fetch_the_model(monkeypatch):
    """Whichever server starts first downloads and builds it."""
    monkeypatch.setattr("tests.support.server.PATIENCE", LONG_PATIENCE)


def ask(server):
    question = [{"role": "user", "content": "What is the capital of France?"}]
    answer = server.generate(messages=question, max_tokens=20, sampling={"temperature": 0})
    assert (answer.started.model, "Paris" in answer.text) == ("smollm2", True)
    return answer


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_serves_the_built_in_model_from_any_folder(sources, install, cache, tmp_path, kind):
    """The wheel was compiled from the sdist."""
    flags = ("--cache-dir", cache, "--http-port", 0)
    with Server(*flags, command=install(sources[kind]), cwd=tmp_path) as server:
        assert ask(server).started.reproducible
        assert "slow path" not in server.log
        # The server reads all of the playground's files as it starts.
        with closing(HTTPConnection(server.wait_for_log(r"HTTP on http://(\S+)")[1])) as connection:
            connection.request("GET", "/")
            assert b"<title>lastword playground" in connection.getresponse().read()
    assert not list(tmp_path.iterdir())


def test_without_a_compiler_it_installs_and_says_that_it_is_slow(sources, install, cache, tmp_path):
    with Server(
        "--cache-dir", cache, command=install(sources["sdist"], CC="/no/compiler"), cwd=tmp_path
    ) as server:
        assert not ask(server).started.reproducible
        assert server.log.count("smollm2 is on the slow path") == 1
