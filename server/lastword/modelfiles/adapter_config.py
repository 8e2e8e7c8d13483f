"""adapter_config.json, in which PEFT describes an adapter."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from lastword.modelfiles.settings import Settings

ADAPTER_FILE = "adapter_config.json"
MERGE_REMEDY = "merge the adapter with PEFT's merge_and_unload, and pull the folder that you save that to"

_Value = TypeVar("_Value")

_READ = (
    *("peft_type", "task_type", "base_model_name_or_path", "revision", "init_lora_weights", "use_dora"),
    *(
        "r",
        "lora_alpha",
        "use_rslora",
        "rank_pattern",
        "alpha_pattern",
        "modules_to_save",
        "target_parameters",
    ),
)
_SHOWN_BY_THE_TENSORS = (
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "bias", "lora_bias"),
    *("ensure_weight_tying", "modules_to_tie", "target_modules_to_tie"),
)
_WITHOUT_EFFECT = (
    *("auto_mapping", "inference_mode", "peft_version", "runtime_config", "lora_dropout", "merge_weights"),
    *("megatron_core", "qalora_group_size"),  # each for a variant that another setting turns on
    *("eva_config", "corda_config", "loftq_config", "lora_ga_config", "astra_config"),  # likewise
    "fan_in_fan_out",  # PEFT overrules it for a Linear, and no family has GPT-2's Conv1D
)
# The others, such as PiSSA and LoftQ, change the base's weights before training starts.
_STARTS_THAT_KEEP_THE_BASE = (True, False, "gaussian", "eva", "orthogonal", "nora", "mica")


@dataclass(frozen=True)
class AdapterConfig:
    """A `target` is a module as the adapter names it, or one of `target_parameters`."""

    base: str | None
    base_revision: str | None
    rank: int
    alpha: float
    ranks: Mapping[re.Pattern[str], int]
    alphas: Mapping[re.Pattern[str], float]
    is_rank_stabilized: bool
    is_dora: bool
    copied_modules: tuple[str, ...]
    """Those of which the adapter trained a whole copy."""
    modules: tuple[str, ...]
    """Every module whose name ends with one of these was adapted. Empty if the settings are not so simple."""
    parameters: tuple[str, ...]
    settings: Settings

    def rank_of(self, target: str) -> int:
        return _first_match(self.ranks, target, self.rank)

    def scale_of(self, target: str) -> float:
        rank = self.rank_of(target)
        divisor = math.sqrt(rank) if self.is_rank_stabilized else rank
        return _first_match(self.alphas, target, self.alpha) / divisor

    def targets_parameter(self, name: str) -> bool:
        return any(f".{name}".endswith(f".{parameter}") for parameter in self.parameters)

    def copies(self, tensor: str) -> bool:
        return any(f".{module}." in f".{tensor}" for module in self.copied_modules)


def read_adapter_config(path: Path) -> AdapterConfig:
    settings = Settings.read(path)
    _check_implemented(settings)
    ranks, alphas = settings.section("rank_pattern"), settings.section("alpha_pattern")
    is_plain_list = isinstance(settings.raw("target_modules"), list) and not (
        settings.items("layers_to_transform") or settings.raw("exclude_modules")
    )
    return AdapterConfig(
        base=settings.text("base_model_name_or_path", "").strip() or None,
        base_revision=settings.text("revision", "").strip() or None,
        rank=settings.count("r", 8),
        alpha=settings.number("lora_alpha", 8),
        ranks={_pattern(ranks, key): ranks.count(key) for key in ranks},
        alphas={_pattern(alphas, key): alphas.number(key) for key in alphas},
        is_rank_stabilized=settings.flag("use_rslora", False),
        is_dora=settings.flag("use_dora", False),
        copied_modules=tuple(settings.texts("modules_to_save")),
        modules=tuple(settings.texts("target_modules")) if is_plain_list else (),
        parameters=tuple(settings.texts("target_parameters")),
        settings=settings,
    )


def _check_implemented(settings: Settings) -> None:
    """PEFT gains variants with each release, so a setting that we do not know must be off."""
    if settings.text("peft_type") != "LORA":
        raise settings.error("peft_type", 'lastword merges only "LORA" adapters')
    if settings.raw("init_lora_weights") not in (None, *_STARTS_THAT_KEEP_THE_BASE):
        raise settings.error("init_lora_weights", f"that may have changed the base's weights: {MERGE_REMEDY}")
    for name in settings:
        if settings.raw(name) and name not in (*_READ, *_SHOWN_BY_THE_TENSORS, *_WITHOUT_EFFECT):
            raise settings.error(name, "lastword does not implement that")


def _pattern(section: Settings, key: str) -> re.Pattern[str]:
    """As in PEFT, a key is a regular expression for the end of a name, from one of its dots or its start."""
    try:
        return re.compile(rf"(.*\.)?({key})")
    except re.error as error:
        raise section.error(key, f"that key is no regular expression: {error.msg}") from error


def _first_match(values: Mapping[re.Pattern[str], _Value], target: str, default: _Value) -> _Value:
    return next((value for pattern, value in values.items() if pattern.fullmatch(target)), default)
