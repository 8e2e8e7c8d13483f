"""Where things are in a model repository: REPOSITORY/NAME/VERSION/model.onnx."""

import re
from dataclasses import dataclass
from pathlib import Path

from lastword.core.errors import ModelError, quoted

CONFIG_FILE = "config.pbtxt"
GRAPH_FILE = "model.onnx"
PRECISIONS = ("int8", "int6", "int4", "bf16", "fp16", "fp32")

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")
_VERSION = re.compile(r"[1-9][0-9]{0,17}")


@dataclass(frozen=True)
class Selected:
    """How to serve a model that the command line has picked out of a repository."""

    versions: tuple[int, ...] = ()
    """Empty for those that its config.pbtxt asks for."""
    aliases: tuple[str, ...] = ()


def check_model_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise ModelError(
            f"{quoted(name)} cannot name a model: use up to 128 letters, digits, '_', '-' and '.', "
            "and do not start with the last two"
        )
    if name == "liveness":
        raise ModelError("'liveness' cannot name a model, since the health service uses it")


def parse_version(text: str) -> int | None:
    return int(text) if _VERSION.fullmatch(text) else None


def versions_in(model_folder: Path) -> list[int]:
    """The numbers of the version folders, oldest first."""
    folders = model_folder.iterdir() if model_folder.is_dir() else ()
    return sorted(number for folder in folders if (number := parse_version(folder.name)) and folder.is_dir())
