"""A model's config.pbtxt. It is optional, and a mistake in it is an error with its line."""

import difflib
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from pathlib import Path, PurePath
from typing import Any

from google.protobuf import text_format

from lastword.core import limits
from lastword.core.errors import ModelError, quoted
from lastword.modelfiles.layout import CONFIG_FILE, GRAPH_FILE, PRECISIONS
from lastword.repository.unused_fields import without_unused_fields
from lastword.requests.model import Capacity
from lastword.system.files import read_text
from lastword.v1 import model_config_pb2 as pb

# As it is mistyped, or as an editor saves it. A copy put aside, such as config.pbtxt.bak, is not one.
_CONFIG_LIKE = re.compile(r"\s*config(\.(pb\w+|txt|txtpb|textproto|prototxt|rtf))+\s*", re.IGNORECASE)


@dataclass(frozen=True)
class VersionConfig:
    """What a version is loaded with. A change to any of it loads the version again."""

    graph_file: str = GRAPH_FILE
    device: str | None = None
    gpu: int = 0
    context_length: int | None = None
    default_max_tokens: int | None = None
    max_image_tokens: int | None = None
    pooling: str | None = None
    prompts: tuple[tuple[str, str], ...] = ()
    kv_cache_megabytes: int | None = None
    speculation: bool = True
    draft_model: str | None = None
    max_batch_size: int = 0
    max_queue_size: int = Capacity.max_queued
    max_queue_seconds: float | None = Capacity.max_queue_seconds

    @property
    def capacity(self) -> Capacity:
        return Capacity(
            self.max_batch_size or Capacity.max_running, self.max_queue_size, self.max_queue_seconds
        )


@dataclass(frozen=True)
class Config(VersionConfig):
    """Adds the settings that can change while a version stays loaded."""

    source: str | None = None
    precision: str | None = None
    latest_versions: int | None = 1
    """How many of the newest to serve. None means all, or `specific_versions` if there are any."""
    specific_versions: tuple[int, ...] = ()
    has_version_policy: bool = False
    default_version: int | None = None
    aliases: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()

    @property
    def for_loading(self) -> VersionConfig:
        return VersionConfig(**{each.name: getattr(self, each.name) for each in fields(VersionConfig)})


def read_config(model_folder: Path, default: Config | None = None) -> Config:
    path = model_folder / CONFIG_FILE
    misnamed = _misnamed_configs(model_folder)
    if not os.path.lexists(path):
        if misnamed:
            raise ModelError(
                f"{model_folder} has {quoted(misnamed[0])}: rename it to {CONFIG_FILE}, or remove it"
            )
        return default or Config()
    text, unused = without_unused_fields(read_text(path))
    unused += [f"the file {quoted(name)} beside it" for name in misnamed]
    try:
        written = text_format.Parse(text, pb.ModelConfig())
        _check_keys_differ(text)
    except text_format.ParseError as error:
        raise ModelError(f"{path}:{error}") from error

    @contextmanager
    def blaming(word: str) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            place = re.search(rf"^[^#\n]*?(?<!\w){re.escape(word)}(?!\w)", text, re.MULTILINE)
            line = text.count("\n", 0, place.end() if place else 0) + 1
            raise ModelError(f"{path}:{line}: {error}") from error

    settings: dict[str, Any] = {}
    prompts: dict[str, str] = {}
    for field, value in written.ListFields():
        with blaming(field.name):
            settings |= _read_field(field.name, value, model_folder.name)
    for key, value in written.parameters.items():
        with blaming(key):
            if key.startswith("prompt."):
                prompts[key.removeprefix("prompt.")] = value.string_value
            elif (setting := _read_parameter(key, value.string_value)) is None:
                unused.append(f"parameters.{key}")
            else:
                settings[key] = setting
    if sum(group.count or 1 for group in written.instance_group) > 1:
        unused.append("instance_group.count")
    if settings.get("speculation") is False:
        settings.pop("draft_model", None)
    return Config(prompts=tuple(sorted(prompts.items())), unused=tuple(sorted(set(unused))), **settings)


def _misnamed_configs(model_folder: Path) -> list[str]:
    try:
        names = sorted(path.name for path in model_folder.iterdir())
    except FileNotFoundError:  # a built-in model that is yet to be built
        return []
    return [name for name in names if name != CONFIG_FILE and _CONFIG_LIKE.fullmatch(name)]


def _check_keys_differ(text: str) -> None:
    """protobuf lets the last of a map's entries for a key win. `parameters` is our only map."""
    tokens, keys = text_format.Tokenizer(text.split("\n")), set()
    while not tokens.AtEnd():
        if not (tokens.TryConsume("key") and tokens.TryConsume(":")):
            tokens.NextToken()
        elif (key := tokens.ConsumeString()) in keys:
            complaint: Any = f"the parameter {quoted(key)} is given twice: keep one"  # mistyped in the stubs
            raise tokens.ParseErrorPreviousToken(complaint)
        else:
            keys.add(key)


def _read_field(name: str, value: Any, model_name: str) -> dict[str, Any]:
    expected = {"name": model_name, "backend": "onnxruntime", "platform": "onnxruntime_onnx"}
    if name in expected and value != expected[name]:
        raise ValueError(f"{name} must be {expected[name]!r}, not {quoted(value)}")
    match name:
        case "max_batch_size":
            if value < 0:
                raise ValueError("max_batch_size must be 0 or more")
            return {"max_batch_size": value}
        case "default_model_filename":
            if PurePath(value).is_absolute() or ".." in PurePath(value).parts:
                raise ValueError("default_model_filename must name a file inside the version's folder")
            return {"graph_file": value}
        case "version_policy":
            return _read_version_policy(value) | {"has_version_policy": True}
        case "instance_group":
            return _read_instance_groups(value)
    return {}


def _read_version_policy(policy: pb.VersionPolicy) -> dict[str, Any]:
    if policy.HasField("specific") and min(policy.specific.versions, default=0) < 1:
        raise ValueError("version_policy's specific must list versions, from 1 up")
    if policy.HasField("all") or policy.HasField("specific"):
        return {"latest_versions": None, "specific_versions": tuple(policy.specific.versions)}
    return {"latest_versions": policy.latest.num_versions or 1}


def _read_instance_groups(groups: list[pb.InstanceGroup]) -> dict[str, Any]:
    kinds = {pb.InstanceGroup.KIND_CPU: "cpu", pb.InstanceGroup.KIND_GPU: "cuda"}
    devices = {kinds.get(group.kind, "cuda" if group.gpus else None) for group in groups}
    gpus = {gpu for group in groups for gpu in group.gpus} or {0}
    if len(devices) > 1 or len(gpus) > 1 or min(gpus) < 0:
        raise ValueError("instance_group must name one device: run a replica for each GPU")
    return {"device": devices.pop(), "gpu": gpus.pop()}


_Parameter = tuple[str, Callable[[str], Any]]  # what it must be, and a reader that gives None if it is not

_SWITCH = {"on": True, "true": True, "1": True, "off": False, "false": False, "0": False}


def _whole(low: int, high: float = math.inf) -> _Parameter:
    expected = f"a whole number from {low} " + ("up" if high == math.inf else f"to {high}")
    return expected, lambda text: int(text) if low <= int(text) <= high else None


def _one_of(choices: tuple[str, ...]) -> _Parameter:
    return f"one of {', '.join(choices)}", lambda text: text.lower() if text.lower() in choices else None


_PARAMETERS: Mapping[str, _Parameter] = {
    "source": ("a hub id", lambda text: text or None),
    "precision": _one_of(PRECISIONS),
    "default_version": _whole(1),
    "aliases": ("names, with commas between", lambda text: tuple(re.findall(r"[^\s,]+", text))),
    "context_length": _whole(2),
    "default_max_tokens": _whole(1, limits.MAX_TOKENS),
    "max_image_tokens": _whole(1),
    "kv_cache_megabytes": _whole(1, 1 << 20),
    "pooling": ("a kind of pooling, such as mean", lambda text: text or None),
    "speculation": ("on or off", lambda text: _SWITCH.get(text.lower())),
    "draft_model": ("the name of another model in the repository", lambda text: text or None),
    "max_queue_size": _whole(0),
    "max_queue_seconds": (
        "a number of seconds above 0",
        lambda text: float(text) if 0 < float(text) < math.inf else None,
    ),
}


def _read_parameter(key: str, text: str) -> Any:
    """None for a key that is meant for some backend of Triton's. One that is nearly ours is a typo."""
    if key not in _PARAMETERS:
        if near := difflib.get_close_matches(key.lower().strip(), _PARAMETERS, n=1, cutoff=0.8):
            raise ValueError(f"there is no parameter {quoted(key)}; did you mean {near[0]}?")
        return None
    expected, read = _PARAMETERS[key]
    with suppress(ValueError):
        if (value := read(text.strip())) is not None:
            return value
    raise ValueError(f"{key} must be {expected}, not {quoted(text)}")
