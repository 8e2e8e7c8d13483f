"""modules.json, in which sentence-transformers lists the stages of a model."""

import json
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from lastword.core.errors import ModelError
from lastword.system.files import read_text

MODULES_FILE = "modules.json"


@dataclass(frozen=True)
class Module:
    kind: str
    """The class's bare name if it is one of sentence-transformers' own, and else its whole path."""
    folder: str


def read_modules(path: Path) -> list[Module]:
    try:
        modules = [_module(entry["type"], entry["path"]) for entry in json.loads(read_text(path))]
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ModelError(f"{path} must hold a JSON list of modules, each with a type and a path") from error
    for module in modules:
        if not stays_inside(module.folder):
            raise ModelError(f"{path} keeps a module outside the model's folder, in {module.folder}")
    return modules


def stays_inside(relative_path: str) -> bool:
    path = PurePosixPath(relative_path)
    return not path.is_absolute() and ".." not in path.parts


def _module(class_path: str, folder: str) -> Module:
    is_standard = class_path.startswith("sentence_transformers.")
    return Module(class_path.rpartition(".")[2] if is_standard else class_path, str(PurePosixPath(folder)))
