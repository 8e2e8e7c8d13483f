"""What a version's own files say about generating: when to stop, what never to draw, and how to sample."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from lastword.core.requests import Sampling
from lastword.modelfiles.model_config import model_sections
from lastword.modelfiles.settings import Settings

_SAMPLING_LIMITS = {"temperature": math.inf, "top_p": 1, "min_p": 1, "typical_p": 1}

# The ways of decoding that transformers has and we lack, each with the values that turn it off.
_LACKING: Mapping[str, tuple[object, ...]] = {
    **dict.fromkeys(("num_beams", "num_beam_groups", "num_return_sequences", "guidance_scale"), (1,)),
    **dict.fromkeys(("no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "penalty_alpha"), (0,)),
    **dict.fromkeys(("epsilon_cutoff", "eta_cutoff", "token_healing"), (0,)),
    **dict.fromkeys(("sequence_bias", "force_words_ids", "constraints"), ([], {})),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "exponential_decay_length_penalty"), ()),
    **dict.fromkeys(("top_h", "dola_layers", "watermarking_config", "max_time"), ()),
    "encoder_repetition_penalty": (1,),
    "min_length": (0, 1),
}
_UNSET_MAX_LENGTH = 20  # what transformers 4 writes when nobody has chosen one


@dataclass(frozen=True)
class GenerationConfig:
    sampling: Sampling
    eos_ids: frozenset[int]
    max_tokens: int | None
    min_tokens: int
    stop: tuple[str, ...]
    suppressed_ids: frozenset[int]
    suppressed_first_ids: frozenset[int]
    unused: tuple[str, ...]
    """The settings that ask for a way of decoding that we lack."""
    origin: str


def read_generation_config(folder: Path, context_length: int) -> GenerationConfig:
    config = _defaults_file(folder)
    # Files often disagree. Each of them is right that its id ends an answer.
    files = (*model_sections(folder), Settings.read(folder / "generation_config.json"))
    eos_ids = frozenset(token_id for file in files for token_id in file.ids("eos_token_id"))
    bad_words = _bad_words(config)
    return GenerationConfig(
        sampling=_sampling(config),
        eos_ids=eos_ids,
        max_tokens=config.optional_count("max_new_tokens"),
        min_tokens=config.count("min_new_tokens", 0, least=0),
        stop=tuple(filter(None, config.texts("stop_strings"))),
        suppressed_ids=frozenset(config.ids("suppress_tokens"))
        | {word[0] for word in bad_words if len(word) == 1} - eos_ids,
        suppressed_first_ids=frozenset(config.ids("begin_suppress_tokens")),
        unused=tuple(_unused(config, bad_words, context_length)),
        origin=config.origin,
    )


def _defaults_file(folder: Path) -> Settings:
    """Before there was a generation_config.json, transformers kept the same keys in config.json."""
    if (path := folder / "generation_config.json").exists():
        return Settings.read(path)
    if (path := folder / "genai_config.json").exists():
        return Settings.read(path).section("search")
    return Settings.read(folder / "config.json")


def _sampling(config: Settings) -> Sampling:
    """A whole number stays one, since the fingerprint spells it as the file does."""
    values = {name: config.raw(name) for name in (*_SAMPLING_LIMITS, "repetition_penalty") if name in config}
    for name, most in _SAMPLING_LIMITS.items():
        value = values.get(name, 0)
        if type(value) not in (int, float) or not (0 <= value <= most and math.isfinite(value)):
            raise config.error(name, "must be a number from 0 " + ("up" if most == math.inf else "to 1"))
    config.number("repetition_penalty", 1)
    if config.raw("top_k") != -1:  # vLLM's way to say "off"
        values["top_k"] = config.count("top_k", 0, least=0)
    if config.raw("do_sample") is False:
        values["temperature"] = 0.0
    return Sampling(**values)


def _bad_words(config: Settings) -> list[list[int]]:
    return [
        config.with_values(bad_words_ids=word).ids("bad_words_ids") for word in config.items("bad_words_ids")
    ]


def _unused(config: Settings, bad_words: list[list[int]], context_length: int) -> Iterator[str]:
    yield from (name for name, off in _LACKING.items() if name in config and config.raw(name) not in off)
    if any(len(word) > 1 for word in bad_words):
        yield "bad_words_ids of several tokens"
    total = config.raw("max_length")
    if type(total) is int and _UNSET_MAX_LENGTH != total < context_length and "max_new_tokens" not in config:
        yield "max_length"
