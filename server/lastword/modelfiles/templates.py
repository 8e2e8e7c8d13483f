"""Where a model keeps its chat templates."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from lastword.modelfiles.settings import Settings
from lastword.system.files import read_text

DEFAULT_FILE = "chat_template.jinja"
PROCESSOR_FILE = "chat_template.json"
FOLDER = "additional_chat_templates"


@dataclass(frozen=True)
class TemplateSource:
    text: str
    file: str


def is_template_file(name: str) -> bool:
    return name in (DEFAULT_FILE, PROCESSOR_FILE) or PurePosixPath(name).parts[:-1] == (FOLDER,)


def read_template_sources(folder: Path) -> dict[str, TemplateSource]:
    """By name, such as `default` or `tool_use`. All come from the first place that has a default."""
    named_files = {path.stem: _from_file(folder, path) for path in sorted(folder.glob(f"{FOLDER}/*.jinja"))}
    for sources in _places(folder):
        if "default" in (found := sources | named_files):
            return found
    return {}


def _places(folder: Path) -> Iterator[dict[str, TemplateSource]]:
    if (path := folder / DEFAULT_FILE).exists():
        yield {"default": _from_file(folder, path)}
    for file in ("tokenizer_config.json", PROCESSOR_FILE):
        texts = _templates_in(Settings.read(folder / file))
        yield {name: TemplateSource(text, file) for name, text in texts.items()}


def _from_file(folder: Path, path: Path) -> TemplateSource:
    return TemplateSource(read_text(path), path.relative_to(folder).as_posix())


def _templates_in(file: Settings) -> dict[str, str]:
    match file.raw("chat_template"):
        case None | "":
            return {}
        case list(entries):
            listed = [file.object_in("chat_template", entry) for entry in entries]
            return {entry.text("name"): entry.text("template") for entry in listed}
        case dict():
            named = file.section("chat_template")
            return {name: named.text(name) for name in named}
    return {"default": file.text("chat_template")}
