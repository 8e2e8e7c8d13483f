"""Builds and reference outputs. Each is kept under build/trained/ until what it was made from changes."""

import functools
import hashlib
import json
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download

from tests.interop.tools import llama_cpp_python, made_once, run, torch_python
from tests.support.server import LASTWORD
from tests.support.smollm import ROOT

KEPT = ROOT / "build/trained"
HERE = Path(__file__).parent


@functools.cache
def checkpoint(hub_id):
    """The folder's name is the revision."""
    return Path(snapshot_download(hub_id, allow_patterns=["*.json", "*.jinja", "*.txt", "*.safetensors"]))


def repository(hub_id, precision):
    """Holds the one model, as `lastword pull` builds it."""
    packages = (ROOT / "server/lastword" / name for name in ("convert", "modelfiles"))
    sources = sorted(path for package in packages for path in package.rglob("*.py"))

    def pull(folder):
        flags = ("--model-repository", folder / "models", "--name", "model", "--precision", precision)
        run(*LASTWORD, "pull", hub_id, *flags)

    return _kept(hub_id, precision, pull, sources) / "models"


def from_transformers(hub_id, **job):
    """The folder that run_transformers.py fills."""
    python, script = torch_python(), HERE / "run_transformers.py"

    def compute(folder):
        folder.mkdir()
        run(python, script, checkpoint(hub_id), json.dumps(job), folder)

    return _kept(hub_id, "transformers", compute, [script, _packages_of(python)], job)


def logits_of_q8_0(hub_id, texts):
    python, script = llama_cpp_python(), HERE / "run_llama_cpp.py"
    converter = ROOT / "benchmarks/peers/write_gguf.py"

    def compute(folder):
        folder.mkdir()
        gguf = folder / "model.gguf"
        run(python, converter, hub_id, "Q8_0", gguf)
        run(python, script, gguf, json.dumps(texts), folder / "logits.npz")
        gguf.unlink()

    folder = _kept(hub_id, "q8_0", compute, [converter, script, _packages_of(python)], texts)
    return np.load(folder / "logits.npz")


def _packages_of(python):
    return python.parents[1] / "installed.txt"


def _kept(hub_id, kind, make, files, settings=None):
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
    return made_once(KEPT / f"{Path(hub_id).name}.{kind}", (checkpoint(hub_id).name, digest, settings), make)
