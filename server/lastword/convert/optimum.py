"""Has Optimum export an architecture that we do not build ourselves.

It runs in a child process, which keeps torch out of this one, and sees only config.json and the weights:
no code that came with a model is ever run.
"""

import importlib.metadata
import importlib.util
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from lastword.convert.sources import Folder, Source, required_file
from lastword.convert.sources.checkpoint import Checkpoint, checked_shards, has_checkpoint
from lastword.convert.sources.mistakes import TEXT_MODELS
from lastword.core.errors import ModelError
from lastword.modelfiles.layout import GRAPH_FILE
from lastword.modelfiles.model_config import check_buildable
from lastword.modelfiles.settings import Settings
from lastword.system.files import read_json

# Known here, so that nobody installs torch or fetches weights for a model that Optimum would refuse.
EXPORTED_DECODERS = (
    *("arcee", "bart", "bigbird_pegasus", "blenderbot", "blenderbot-small", "bloom", "codegen", "cohere"),
    *("deepseek_v3", "falcon", "gemma", "glm", "gpt2", "gpt_bigcode", "gpt_neo", "gpt_neox", "gptj"),
    *("helium", "marian", "mbart", "mpt", "nemotron", "olmo", "olmo2", "opt", "pegasus", "phi", "stablelm"),
)
# These it exports only for their states or labels.
EXPORTED_OTHERS = (
    *("albert", "bert", "big_bird", "camembert", "convbert", "data2vec-text", "deberta", "deberta-v2"),
    *("distilbert", "electra", "esm", "flaubert", "gemma2", "gemma3", "gemma3_text", "ibert", "llama"),
    *("longformer", "megatron-bert", "mistral", "mobilebert", "modernbert", "mpnet"),
    *("nystromformer", "phi3", "qwen2", "qwen3", "qwen3_moe", "rembert", "roberta", "roformer", "smollm3"),
    *("splinter", "squeezebert", "xlm", "xlm-roberta"),
)
NO_BUILDER = (
    "neither lastword nor Optimum can build that architecture: "
    "choose a family that docs/models.md lists, or give an ONNX export"
)
_REQUIREMENT = "optimum-onnx>=0.1"
_EXPORT = """
import sys
from optimum.exporters.onnx import main_export
main_export(*sys.argv[1:], library_name="transformers", trust_remote_code=False)
"""
# transformers fills a missing tensor with random numbers, and only warns.
_RANDOM_TENSORS = re.compile(r"newly initialized: \[(.*?)\]")


def export_with_optimum(source: Source, folder: Path, task: str) -> None:
    """Leaves model.onnx, and its data file if it has one, in `folder`. `task` is one of Optimum's."""
    config = read_json(required_file(source, "config.json", "give a model in transformers' format"))
    _check_optimum_can_read(Settings(config))
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        given, exported = Path(scratch, "checkpoint"), Path(scratch, "export")
        given.mkdir()
        _link_weights(source, given)
        if any(given.glob("*.safetensors")) and Checkpoint(Folder(given)).has_own_head():
            config["tie_word_embeddings"] = False
        (given / "config.json").write_text(json.dumps(config))
        _run(str(source), given, exported, task)
        for path in exported.glob(f"{GRAPH_FILE}*"):
            path.rename(folder / path.name)
    if not (folder / GRAPH_FILE).exists():
        raise ModelError(f"Optimum exports {source} as several graphs, and lastword runs only one")


def check_has_one_stack(config: Settings) -> None:
    if config.flag("is_encoder_decoder", False):
        raise config.error("is_encoder_decoder", f"lastword serves no encoder-decoder: {TEXT_MODELS}")


def _check_optimum_can_read(config: Settings) -> None:
    check_buildable(config)
    check_has_one_stack(config)
    if config.raw("model_type") not in (*EXPORTED_DECODERS, *EXPORTED_OTHERS):
        raise config.error("model_type", NO_BUILDER)
    if "quantization_config" in config:
        raise config.error("quantization_config", "Optimum needs the unquantised checkpoint")
    try:
        importlib.metadata.version("optimum-onnx")
        transformers = importlib.metadata.version("transformers")
    except importlib.metadata.PackageNotFoundError:
        command = shlex.join([*_installer(), _REQUIREMENT])
        raise config.error("model_type", f"that needs the `optimum` extra: run `{command}`") from None
    if "rope_parameters" in config and transformers.startswith("4."):
        remedy = "give the config.json that transformers 4 writes for this model"
        raise config.error("rope_parameters", f"Optimum's transformers would ignore that: {remedy}")


def _installer() -> list[str]:
    """The environments that uv makes have no pip."""
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip", "install"]
    return ["uv", "pip", "install", "--python", sys.executable]


def _link_weights(source: Source, folder: Path) -> None:
    for path in checked_shards(source):
        (folder / path.name).symlink_to(path.resolve())
    name = "model.safetensors" if has_checkpoint(source) else "pytorch_model.bin"
    if index := source.file(f"{name}.index.json"):
        (folder / index.name).write_text(json.dumps({"metadata": {}} | read_json(index)))


def _run(name: str, checkpoint: Path, exported: Path, task: str) -> None:
    result = subprocess.run(
        [sys.executable, "-P", "-c", _EXPORT, checkpoint, exported, task],
        env=os.environ
        | {"HF_HUB_OFFLINE": "1", "ORT_DISABLE_TELEMETRY": "1", "TRANSFORMERS_VERBOSITY": "warning"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if result.returncode < 0:
        raise ModelError(f"Optimum was killed by signal {-result.returncode}: {name} may need more memory")
    if result.returncode:
        cause = _cause(result.stderr).replace(str(checkpoint), name)
        raise ModelError(f"Optimum cannot export {name} ({cause}): check its files, or pull an ONNX export")
    for listed in _RANDOM_TENSORS.findall(result.stderr):
        # No output that we read comes from an encoder's pooler.
        if missing := [tensor for tensor in listed.split(", ") if not tensor.startswith("'pooler.")]:
            raise ModelError(f"{name} has no tensor {missing[0]}, which {task} needs: give the whole model")


def _cause(stderr: str) -> str:
    """The first sentence of the exception that ended the child."""
    messages = re.findall(r"^[\w.]*(?:Error|Exception): (.*)", stderr, re.MULTILINE)
    last_words: str = (messages or stderr.splitlines() or ["it gave no reason"])[-1]
    return last_words.partition(". ")[0][:300]
