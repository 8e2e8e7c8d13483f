"""The Python client's wheel, installed alone with the oldest Python, grpcio and protobuf that it allows."""

import functools
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

from tests.interop.clients.python import FOLDER, generate_stubs
from tests.interop.tools import conda, run

__all__ = ["check", "driver", "example", "generate_stubs", "tools_example"]


def driver():
    return [*_python(), str(FOLDER / "driver.py"), "sync"]


def example(address):
    return [*_python(), str(FOLDER / "example_asyncio.py"), address]


def tools_example(address):
    return [*_python(), str(FOLDER / "example_tools.py"), address]


def check():
    run(*_python(), "-m", "pip", "check")
    installed = run(*_python(), "-m", "pip", "show", "--files", "lastword-client")
    assert all(name in installed for name in ("py.typed", "inference_pb2.pyi"))


def interpreter():
    project = tomllib.loads((FOLDER / "pyproject.toml").read_text())["project"]
    pins = tuple(each.replace(">=", "==") for each in project["dependencies"])
    prefix = conda("python-oldest", "python" + project["requires-python"].lstrip(">"), "pip", pip=pins)
    return str(prefix / "bin/python")


@functools.cache
def _python():
    python = [interpreter(), "-I"]
    with tempfile.TemporaryDirectory() as scratch:
        source = shutil.copytree(
            FOLDER, Path(scratch, "source"), ignore=shutil.ignore_patterns(".*", "build")
        )
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", scratch, source)
        run(*python, "-m", "pip", "install", "--force-reinstall", "--no-deps", *Path(scratch).glob("*.whl"))
    return python
