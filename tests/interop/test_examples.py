"""Runs the manual's examples against real servers, and compares what they print with what the pages show.

A page's examples run in order, in an empty folder, with the built-in models being served. On a page:

- `$ lastword serve FLAGS &` starts the server that the rest of the page calls. It shows a line of its log.
- `$ cat FILE` shows a file that the reader is to write, so the test writes it.
- `...` in an output stands for any text, and the summary that follows an answer may be left out.
"""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from tests.interop.tools import (
    LONG_PATIENCE,
    conda,
    grpc_tool,
    http_clients_python,
    torch_python,
    tritonclient_python,
)
from tests.support.docs import PAGES, code_blocks
from tests.support.server import Server
from tests.support.smollm import ROOT

OTHER_PYTHONS = {"tritonclient": tritonclient_python, "import peft": torch_python} | {
    f"import {sdk}": http_clients_python for sdk in ("openai", "anthropic", "ollama")
}
VARYING = re.compile(
    r"""
    \d{4}-\d\d-\d\d\ [\d:,]{12}                         # the time of a line in the log
    | (,\ [\d.]+\ tokens/s)?,\ began\ after\ \d+\ ms    # speeds
    | (?<=tokens/s)[:|\ ]+[\d.]+ | (?<=repeated,\ %)[:|\ ]+[\d.]+
    | (?<="tokens_per_second":)\ ?[\d.]+ | (?<="timings":)\{.*?\} | (?<="timings_ms":)\{.*?\}
    | (?<=seed)[":\ ]+\d{6,}                            # a seed that the server chose
    | \b[0-9a-f]{24,32}\b                               # ids and fingerprints
    | \b(portable|neon|avx2|avxvnni|avx512)\b
    | "cached_token_count":\d+,                         # it depends on the pages that ran before
    | (^\{"delta":.*\n)+                                # how tokens are grouped
    """,
    re.VERBOSE | re.MULTILINE,
)
# Encoders run some stock kernels, so their last digits depend on the CPU.
INEXACT = re.compile(r"-?\d+\.\d{4,}")
SUMMARY = re.compile(r"^\[[A-Z_]+, \d+ tokens?, .*\]$", re.MULTILINE)


def matches(shown, printed):
    if not SUMMARY.search(shown):
        printed = SUMMARY.sub("", printed)
    shown, printed = (" ".join(VARYING.sub("", text).split()) for text in (shown, printed))
    pattern = r"(-?\d[\d.e-]*)".join(re.escape(piece) for piece in INEXACT.split(shown))
    found = re.fullmatch(pattern.replace(re.escape("..."), ".*?"), printed)
    numbers = pytest.approx([float(number) for number in INEXACT.findall(shown)], rel=2e-3, abs=2e-3)
    return bool(found) and [float(number) for number in found.groups()] == numbers


class Reader:
    """Does what a page says."""

    def __init__(self, folder, env, server, stack):
        self.folder, self.env, self.server, self.stack = folder, env, server, stack

    def follow(self, example):
        words = shlex.split(example.source) if example.language == "console" else []
        match words:
            case []:
                found = (python() for line, python in OTHER_PYTHONS.items() if line in example.source)
                self._run(example, next(found, sys.executable), "-c")
            case ["cat", name]:
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / name).write_text(example.output + "\n")
            case ["lastword", "serve", *flags, "&"]:
                flags = ["0" if flag == "8080" else flag for flag in flags]
                self.server = self.stack.enter_context(Server(*flags, env=self.env, cwd=self.folder))
                assert matches(f"...{example.output}...", self.server.log), self.server.log
            case ["lastword", "pull", *_]:  # its standard error has the progress of any download
                self._run(example, "bash", "-c", stderr=None)
            case _:
                self._run(example, "bash", "-o", "pipefail", "-c")

    def _run(self, example, *interpreter, stderr=subprocess.STDOUT):
        source = re.sub(r"(?:localhost|\d+\.\d+\.\d+\.\d+):(\d+)", self._address, example.source)
        result = subprocess.run(
            [*interpreter, source.replace(".venv/bin/", "")],
            cwd=self.folder,
            env=self.env | {"LASTWORD_ADDRESS": self.server.address},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            timeout=LONG_PATIENCE,
        )
        complaint = f"{example.source}\nprinted, with status {result.returncode}:\n{result.stdout}"
        assert matches(example.output, result.stdout), complaint
        assert bool(result.returncode) == bool(re.search("(?im)^error:", example.output)), complaint

    def _address(self, found):
        """Any other port is an error, so an example can reach only the test's own server."""
        http = self.server.wait_for_log(r"HTTP on http://(\S+\d)\n")[1]
        grpc = self.server.address
        return {"8001": grpc, "8011": grpc, "8002": self.server.probes, "8080": http}[found[1]]


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    tools = (Path(sys.executable).parent, grpc_tool("grpcurl").parent, conda("shell", "curl", "jq=1") / "bin")
    return os.environ | {
        "PATH": os.pathsep.join([*map(str, tools), os.environ["PATH"]]),
        "PYTHONPATH": f"{ROOT / 'server'}{os.pathsep}{ROOT / 'clients/python/src'}",
        "PYTHONUNBUFFERED": "1",  # keeps the two outputs in a terminal's order
        "GRPC_VERBOSITY": "NONE",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "no_proxy": "127.0.0.1",
        "LASTWORD_CACHE_DIR": str(tmp_path_factory.mktemp("built-in")),
        "LASTWORD_HTTP_PORT": "0",
    }


@pytest.fixture(scope="module")
def built_in(env):
    # Fetched beforehand, since that may take longer than a server is given to start.
    hf_hub_download("HuggingFaceTB/SmolLM2-360M-Instruct", "model.safetensors")
    with Server(env=env) as server:
        yield server


@pytest.mark.parametrize("page", [page for page in PAGES if code_blocks(page)[0]])
def test_a_pages_examples_print_what_it_shows(page, env, built_in, tmp_path):
    with ExitStack() as stack:
        reader = Reader(tmp_path, env | {"XDG_DATA_HOME": str(tmp_path / ".data")}, built_in, stack)
        for example in code_blocks(page)[0]:
            reader.follow(example)


@pytest.mark.parametrize(
    ("shown", "printed", "is_match"),
    [
        ("[EOS, 7 tokens, 13.1 tokens/s, began after 5 ms]", "[EOS, 7 tokens, began after 90 ms]", True),
        ("[EOS, 7 tokens, began after 5 ms]", "[MAX_TOKENS, 7 tokens, began after 5 ms]", False),
        ("[0.1556, -0.7807, ...]", "[0.15571, -0.78069, 3e-05]", True),
        ("[0.1556, -0.7807, ...]", "[0.1556, 0.7807, 0.5]", False),
        ("seed 7", "seed 8", False),
        ("Paris", "Paris\nWarning: deprecated", False),
        ("", "anything", False),
    ],
)
def test_only_what_varies_may_differ(shown, printed, is_match):
    assert matches(shown, printed) == is_match
