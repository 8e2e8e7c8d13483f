"""A PEFT adapter and its base, as one source."""

import logging
from pathlib import Path, PurePosixPath

from lastword.convert.sources import Folder, Source, required_file
from lastword.convert.sources.checkpoint import has_checkpoint
from lastword.convert.sources.hub import open_source
from lastword.convert.sources.lora import Lora
from lastword.core.errors import ModelError, quoted
from lastword.modelfiles import templates, tokenizer_config
from lastword.modelfiles.adapter_config import ADAPTER_FILE, MERGE_REMEDY, AdapterConfig, read_adapter_config
from lastword.modelfiles.quantization import check_stored_form
from lastword.modelfiles.settings import Settings
from lastword.system.files import read_json

log = logging.getLogger(__name__)

_WEIGHTS_FILE = "adapter_model.safetensors"
_NAME_THE_BASE = "pull the base, and give the adapter with --adapter"


class Adapted:
    """The base's architecture and weights, with the adapter's tokenizer and other files where it has any."""

    def __init__(self, base: Source, adapter: Source, config: AdapterConfig) -> None:
        self.base, self.adapter, self.config = base, adapter, config
        own = {name for name in adapter.names() if not _describes_weights(name)}
        # What belongs together comes from one side, or the base's chat_template.jinja would always win.
        replaced = set(tokenizer_config.FILES) if "tokenizer_config.json" in own else set()
        if _has_template(adapter):
            replaced |= set(filter(templates.is_template_file, base.names()))
        self._sources = dict.fromkeys(base.names() - replaced, base) | dict.fromkeys(own, adapter)

    def __str__(self) -> str:
        return f"{self.base} with {self.adapter}"

    @property
    def origin(self) -> tuple[str, str]:
        return self.base.origin

    def file(self, name: str) -> Path | None:
        return self._sources[name].file(name) if name in self._sources else None

    def names(self) -> set[str]:
        return set(self._sources)

    def read_lora(self) -> Lora:
        """Fetches the adapter's weights."""
        path = required_file(self.adapter, _WEIGHTS_FILE, "copy or fetch it again")
        return Lora(path, self.config, inputs_first=_base_config(self.base).raw("model_type") == "gpt_oss")


def with_adapter(base: Source, adapter: Source) -> Adapted:
    """For a base that the user chose."""
    config = _read_config(adapter)
    if str(base) != str(adapter):
        _refuse_second_adapter(base)
        if config.base and _last_part(config.base) != _last_part(str(base)):
            log.warning("%s was trained on %s, and is merged into %s", adapter, quoted(config.base), base)
    return Adapted(base, adapter, config)


def with_its_base(adapter: Source) -> Adapted:
    """As in transformers, a local checkpoint beside the adapter comes before the base that it names."""
    config = _read_config(adapter)
    if has_checkpoint(adapter) and (isinstance(adapter, Folder) or not config.base):
        log.warning(
            "Merging the adapter in %s into the checkpoint beside it, which must not hold it yet", adapter
        )
        return Adapted(adapter, adapter, config)
    if not config.base:
        raise ModelError(f"{config.settings.origin} names no base_model_name_or_path: {_NAME_THE_BASE}")
    try:
        is_local = Path(config.base).is_dir()  # PEFT passes over the revision of a folder
        base = open_source(config.base, None if is_local else config.base_revision)
        _refuse_second_adapter(base)
        check_stored_form(_base_config(base))  # QLoRA names a quantised one
    except ModelError as error:
        raise ModelError(
            f"{adapter} was trained on {quoted(config.base)}, but {error}. "
            f"To choose another, {_NAME_THE_BASE}"
        ) from error
    return Adapted(base, adapter, config)


def refuse_adapter(source: Source) -> None:
    """For the routes that never see the tensors."""
    if isinstance(source, Adapted):
        raise ModelError(
            f"lastword merges an adapter only into safetensors of a family that it builds, and {source.base} "
            f"is not that: {MERGE_REMEDY}"
        )


def check_task(source: Source, *tasks: str) -> None:
    """An adapter for another task brings another head, and makes another kind of model."""
    if isinstance(source, Adapted) and source.config.settings.text("task_type", tasks[0]) not in tasks:
        raise source.config.settings.error("task_type", f"its base is a model for {tasks[0]}: {MERGE_REMEDY}")


def _base_config(base: Source) -> Settings:
    return Settings(read_json(required_file(base, "config.json", "give a model in transformers' format")))


def _read_config(adapter: Source) -> AdapterConfig:
    config = read_adapter_config(required_file(adapter, ADAPTER_FILE, "give an adapter that PEFT saved"))
    if _WEIGHTS_FILE in adapter.names():
        return config
    remedy = "copy or fetch it again"
    if "adapter_model.bin" in adapter.names():
        remedy = "lastword does not unpickle adapter_model.bin, so save the adapter with a current PEFT"
    elif has_checkpoint(adapter):
        remedy = f"if its checkpoint has the adapter merged in, pull a copy without {ADAPTER_FILE}"
    raise ModelError(f"{adapter} has no {_WEIGHTS_FILE}: {remedy}")


def _refuse_second_adapter(base: Source) -> None:
    if ADAPTER_FILE in base.names():
        raise ModelError(f"the base, {base}, holds an adapter itself, and lastword merges only one")


def _last_part(name: str) -> str:
    return PurePosixPath(name.replace("\\", "/")).name.lower()


def _describes_weights(name: str) -> bool:
    is_weights = "/" not in name and name.endswith((".safetensors", ".index.json"))
    return is_weights or name.endswith(".onnx") or name in ("config.json", "genai_config.json")


def _has_template(source: Source) -> bool:
    if source.names() & {templates.DEFAULT_FILE, templates.PROCESSOR_FILE}:
        return True
    path = source.file("tokenizer_config.json")
    return bool(path and Settings.read(path).raw("chat_template"))
