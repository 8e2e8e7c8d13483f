"""What people give as a source that is none, and what to tell them. Nothing here fetches weights."""

import os
import re
import shlex
from itertools import chain
from pathlib import Path

from lastword.convert.sources import Source
from lastword.core.errors import ModelError, quoted
from lastword.modelfiles.layout import GRAPH_FILE
from lastword.modelfiles.misplaced import GGUF_REMEDY, is_gguf
from lastword.system.files import read_json

EXAMPLE = "HuggingFaceTB/SmolLM2-360M-Instruct"
TEXT_MODELS = f"give a language, embedding or text classification model, such as {EXAMPLE}"

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
_HUB_PAGE = re.compile(r"(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/([\w.-]+/[\w.-]+).*", re.ASCII)
_TAGGED = re.compile(r"(\w[\w./-]*):[\w.-]+", re.ASCII)
_TOKENIZER = re.compile(r".*(token|vocab|spiece|tekken|sentencepiece).*")


class NotFetched(ModelError):
    """The hub gave nothing by that name, which may be misspelt."""


def check_source(text: str) -> None:
    """It must be a folder, or could be a hub id."""
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (Path's own raises for a user who is unknown)
    if text and os.path.isdir(path):  # noqa: PTH112 (Path's own raises for a name that is too long)
        return
    if (os.path.isfile(path) and is_gguf(path)) or text.lower().endswith(".gguf"):  # noqa: PTH113
        raise ModelError(f"{path} is a GGUF file, which lastword does not read: {GGUF_REMEDY}")
    if text and os.path.exists(path):  # noqa: PTH110
        raise ModelError(f"{path} is a file: give the folder that holds config.json and the weights")
    if page := _HUB_PAGE.fullmatch(text):
        raise ModelError(f"{quoted(text)} is a page's address: give its hub id, {page[1]}")
    if tagged := _TAGGED.fullmatch(text):
        remedy = f"give {tagged[1]}, and --precision" if "/" in text else f"give a hub id, such as {EXAMPLE}"
        raise ModelError(f"{quoted(text)} has a tag, as Ollama's names do, and hub ids have none: {remedy}")
    if not _HUB_ID.fullmatch(text):
        raise ModelError(f"{quoted(text)} is neither a folder nor a hub id such as {EXAMPLE}")


def check_holds_text_model(source: Source, original: str | None = None) -> None:
    """`original` is the hub id of the model that this one says it was made from."""
    names = source.names()
    suffixes = {Path(name).suffix for name in names}
    if ".gguf" in suffixes and not suffixes & {".safetensors", ".onnx", ".bin"}:
        remedy = f"give the original, {original}" if original else GGUF_REMEDY
        raise ModelError(f"{source} holds GGUF, which lastword does not read: {remedy}")
    if "model_index.json" in names:
        raise ModelError(f"{source} is a diffusion pipeline: {TEXT_MODELS}")
    if any(map(_TOKENIZER.fullmatch, names)) or not (path := source.file("config.json")):
        return
    if not re.search("vocab_size|text_config", str(config := read_json(path))):
        kind = quoted(str(config.get("model_type") or config.get("architecture") or "unknown"))
        raise ModelError(f"{source} is a model of type {kind}, which takes no text: {TEXT_MODELS}")


def check_is_not_built(folder: Path) -> None:
    if any(folder.glob("*config.json")) or any(folder.glob("*.onnx")):
        return
    if graph := next(chain(*(folder.glob(f"{above}[1-9]*/{GRAPH_FILE}") for above in ("", "*/"))), None):
        command = f"lastword serve --model-repository {shlex.quote(str(graph.absolute().parents[2]))}"
        raise ModelError(f"{folder} holds models that are built already: `{command}` serves them")
    if snapshot := next(folder.glob("snapshots/*/config.json"), None):
        raise ModelError(f"{folder} is a part of Hugging Face's cache: give its hub id, or {snapshot.parent}")
