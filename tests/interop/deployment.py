"""Reads what deploy/ ships, through the programs that would run it."""

import atexit
import json
import os
import socket
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

import click
import yaml

from lastword.cli.serve import serve
from tests.interop.tools import deploy_tool, run
from tests.support.server import PATIENCE
from tests.support.smollm import ROOT

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm/lastword"
LOOPBACK = "127.0.0.1"
SECONDS_TO_EXIT = 6  # the most that a server needs after its drain


def compose_services(**variables):
    command = (deploy_tool("docker-compose"), "--file", DEPLOY / "compose.yaml", "config", "--format", "json")
    return json.loads(run(*command, env={"PATH": os.environ["PATH"], **variables}))["services"]


def helm(*arguments, values, kubeconfig=os.devnull, chart=CHART):
    """By default it is given no cluster."""
    return subprocess.run(
        [deploy_tool("helm"), *arguments, chart, "--values", "-"],
        input=json.dumps({"image": {"repository": "example.com/lastword"}} | values),
        env=os.environ | {"KUBECONFIG": str(kubeconfig)},
        capture_output=True,
        text=True,
    )


def render(**values):
    """The chart's objects, by "Kind/name"."""
    result = helm("template", "lastword", values=values)
    assert result.returncode == 0, result.stderr
    objects = filter(None, yaml.safe_load_all(result.stdout))
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in objects}


def flag_values(arguments):
    return dict(argument.partition("=")[::2] for argument in arguments if argument.startswith("--"))


def reserved_port():
    """A port that Linux gives to nobody who asks for any port, until this process ends.

    Its holder does not listen, so a server that sets SO_REUSEADDR can take it by number, and again after a
    restart. Meanwhile connections are refused.
    """
    holder = socket.socket()
    atexit.register(holder.close)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((LOOPBACK, 0))
    return holder.getsockname()[1]


def http_get(port, path):
    """The status and the body. The status is None while nothing listens."""
    connection = HTTPConnection(LOOPBACK, port, timeout=PATIENCE)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    except ConnectionError:
        return None, ""
    finally:
        connection.close()


def assert_serve_takes(arguments, variables):
    """The flags are parsed. A misspelt variable would be ignored, so those are looked up."""
    command, *flags = arguments
    assert command == "serve"
    serve.make_parser(click.Context(serve)).parse_args(flags)
    assert {name for name in variables if name.startswith("LASTWORD_")} <= {
        parameter.envvar for parameter in serve.params
    }


def drain_and_exit_seconds(arguments):
    flags = flag_values(arguments)
    return float(flags["--drain-delay-seconds"]) + float(flags["--drain-seconds"]) + SECONDS_TO_EXIT


def run_pull_once(*arguments, **variables):
    """The images' script, with the `lastword` of this environment."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.run(
        [DEPLOY / "docker/bin/pull-once", *map(str, arguments)],
        env=os.environ | variables | {"PATH": path},
        capture_output=True,
        text=True,
    )
