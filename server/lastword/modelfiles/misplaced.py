"""What people give in place of a repository, a model's folder or a graph, and what to tell them."""

import shlex
from contextlib import suppress
from pathlib import Path

from lastword.core.errors import ModelError
from lastword.modelfiles.layout import CONFIG_FILE, GRAPH_FILE, versions_in

GGUF_REMEDY = "give the hub id or the folder of the original model, which has safetensors"


def is_gguf(path: Path) -> bool:
    """By its content, since Ollama's copies have no suffix."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(4) == b"GGUF"
    return False


def _has_models(folder: Path) -> bool:
    return any((each / CONFIG_FILE).exists() or versions_in(each) for each in folder.glob("[!.]*/"))


def check_repository(root: Path) -> None:
    """An empty one passes, since models may come later."""
    with suppress(OSError):  # the scan will say so
        if root.is_file():
            what, remedy = (
                ("GGUF", GGUF_REMEDY) if is_gguf(root) else ("a file", "give the folder that holds it")
            )
            raise ModelError(f"{root} is {what}, and no repository: for `lastword serve SOURCE`, {remedy}")
        if _has_models(root):
            return
        if any(any((root / str(number)).glob("*.onnx")) for number in versions_in(root)):
            above = shlex.quote(str(root.resolve().parent))
            raise ModelError(
                f"{root} is one model's folder, not a repository: give --model-repository {above}"
            )
        if complaint := why_unbuilt(root):
            raise ModelError(f"--model-repository needs a folder of built models, and {complaint}")


def check_graph(path: Path) -> None:
    if path.is_file() and is_gguf(path):
        raise ModelError(f"{path} is GGUF, not ONNX: for `lastword pull`, {GGUF_REMEDY}")
    if not path.exists() and not any(path.parent.glob("*.onnx")) and (complaint := why_unbuilt(path.parent)):
        raise ModelError(f"there is no {path.name}: {complaint}")


def why_unbuilt(folder: Path) -> str | None:
    """If it holds a model that `pull` has not built."""
    command = f"`lastword serve {shlex.quote(str(folder))}`"
    if any(folder.glob("*.safetensors")) or any(folder.glob("pytorch_model*.bin")):
        return f"{folder} holds a checkpoint: {command} builds and serves it"
    if (folder / GRAPH_FILE).exists() or (folder / "onnx" / GRAPH_FILE).exists():
        return f"{folder} holds one model's files: {command} serves them"
    if any(folder.glob("*.gguf")):
        return f"{folder} holds GGUF, which lastword does not read: for `lastword serve`, {GGUF_REMEDY}"
    return None
