"""Installs llama-server, OpenVINO GenAI and the models as GGUF files, skipping whatever is there."""

import itertools
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import click

from benchmarks.peers import GGUF_TYPES, HUB_IDS, SIZES, USUAL_SIZES, Peers

TOOLS = ("gguf", "huggingface_hub", "matplotlib", "ml_dtypes", "numpy", "safetensors", "tokenizers<1")
# Installed without their dependencies, one of which is openvino-telemetry.
OPENVINO = ("openvino==2026.4.1", "openvino-genai==2026.4.1.0", "openvino-tokenizers==2026.4.1.0")
# Its source package holds llama.cpp, and compiles it for this CPU.
LLAMA_CPP = "llama-cpp-python==0.3.38"
LLAMA_OPTIONS = {
    "LLAMA_BUILD_SERVER": "ON",
    "LLAMA_BUILD_TOOLS": "ON",
    "LLAMA_TOOLS_INSTALL": "ON",
    "LLAMA_OPENSSL": "OFF",
    "LLAMA_USE_PREBUILT_UI": "OFF",
    "LLAVA_BUILD": "OFF",
}
LAUNCHER = """#!/bin/sh
for packages in "$(dirname "$0")"/venv/lib/python*/site-packages; do
  LD_LIBRARY_PATH="$packages/lib" exec "$packages/bin/llama-server" "$@"
done
"""


def run(*command: object, env: Mapping[str, str] | None = None) -> None:
    words = [*map(str, command)]
    if subprocess.run(words, env={**os.environ, **(env or {})}).returncode:
        raise click.ClickException(f"this failed: {' '.join(words)}")


def install_packages(peers: Peers) -> None:
    if not peers.python.exists():
        run(sys.executable, "-m", "venv", peers.python.parents[1])
    pip = (peers.python, "-m", "pip", "--quiet", "--disable-pip-version-check")
    run(*pip, "install", "--no-warn-conflicts", *TOOLS)
    run(*pip, "install", "--no-deps", *OPENVINO)
    if not peers.llama_server.exists():
        click.echo("Compiling llama.cpp, which takes about 15 minutes on two cores")
        options = " ".join(f"-D{name}={value}" for name, value in LLAMA_OPTIONS.items())
        run(*pip, "install", "--no-deps", "--no-cache-dir", LLAMA_CPP, env={"CMAKE_ARGS": options})
        peers.llama_server.write_text(LAUNCHER)
        peers.llama_server.chmod(0o755)
    run(peers.llama_server, "--version")


@click.command(context_settings={"show_default": True})
@click.argument("folder", type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
@click.option("--size", "sizes", type=click.Choice(SIZES), multiple=True, default=USUAL_SIZES)
@click.option("--precision", "precisions", type=click.Choice(GGUF_TYPES), multiple=True, default=["int8"])
def main(folder: Path, sizes: list[str], precisions: list[str]) -> None:
    """Install the peers in FOLDER. The options may be repeated; int4 is Q4_0, and the others Q8_0."""
    peers = Peers(folder)
    install_packages(peers)
    for size, precision in itertools.product(sizes, precisions):
        if not (gguf := peers.gguf(size, precision)).exists():
            click.echo(f"Writing {gguf.name}")
            unfinished = gguf.with_suffix(".unfinished")
            run(*peers.script("write_gguf"), HUB_IDS[size], GGUF_TYPES[precision], unfinished)
            unfinished.replace(gguf)


if __name__ == "__main__":
    main()
