"""Rotary position embedding: from config.json's settings to tables of cosines and sines.

The angles are computed in float32, as transformers computes them, since that is what models were trained on.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from lastword.convert.graph_writer import Floats
from lastword.core.errors import ModelError
from lastword.modelfiles.settings import Settings

Scaling = Callable[[Floats, float], Floats]
"""Takes the plain frequencies [rotary_size / 2], and the base that made them, to those that are used."""

_ORIGINAL = "original_max_position_embeddings"
_COMMON = ("rope_type", "type", "rope_theta", "partial_rotary_factor", _ORIGINAL)


@dataclass(frozen=True)
class RopeChange:
    """What the user asks for at `pull`."""

    base: float | None = None
    scale: float = 1.0

    def __post_init__(self) -> None:
        if self.base is not None and not 1 < self.base < 1e30:
            raise ModelError(f"the RoPE base is {self.base:g}: give a number above 1, such as 500000")
        if not 1 <= self.scale <= 1024:
            raise ModelError(f"the RoPE scale is {self.scale:g}: give from 1 to 1024 times the context")


@dataclass(frozen=True)
class Rope:
    size: int
    """How much of each head is rotated."""
    base: float
    scaling: Scaling = lambda frequencies, base: frequencies
    magnitude: float = 1.0
    reach: int = 0
    """The positions that the scaling provides for, where it says."""
    short: tuple[int, Scaling] | None = None
    """LongRoPE scales a sequence of up to so many tokens in another way."""
    stretch: float = 1.0
    span: int = 0
    """If not 0, the pairs that rotate are the first of those that would in a RoPE of this size."""

    def changed(self, change: RopeChange) -> "Rope":
        short = self.short and (int(self.short[0] * change.scale), self.short[1])
        return replace(self, base=change.base or self.base, stretch=change.scale, short=short)

    def tables(self, positions: range, scaling: Scaling) -> tuple[Floats, Floats]:
        """Gives cosines and sines, each [positions, size / 2]."""
        exponents = np.arange(0, self.size, 2, dtype=np.float32) / np.float32(self.span or self.size)
        plain = np.reciprocal((self.base ** exponents.astype(np.float64)).astype(np.float32))
        frequencies = scaling(plain, self.base) / self.stretch
        angles = np.outer(np.array(positions, np.float32), frequencies).astype(np.float64)
        cos, sin = ((wave(angles) * self.magnitude).astype(np.float32) for wave in (np.cos, np.sin))
        return cos, sin


def rope_section(config: Settings, layer_type: str | None = None) -> Settings:
    """transformers 5 writes `rope_parameters` where 4 wrote `rope_theta` and `rope_scaling`.

    Model cards tell people to add `rope_scaling`, so a file may have both.
    """
    section = config.section("rope_parameters")
    if layer_type:
        section.allow_only("full_attention", "sliding_attention")
        section = section.section(layer_type)
    if "rope_scaling" not in config:
        return section
    kept = {name: section.number(name) for name in ("rope_theta", "partial_rotary_factor") if name in section}
    return config.section("rope_scaling").with_defaults(**kept)


def for_text_alone(rope: Settings) -> Settings:
    """M-RoPE deals the frequencies out to time, height and width. In text all three are the position."""
    return rope.with_values(mrope_section=None, mrope_interleaved=None)


def rotary_size(rope: Settings, config: Settings, head_size: int, may_be_partial: bool) -> int:
    if head_size % 2:
        raise config.error("head_dim", "must be even, for rotary embedding")
    name = "partial_rotary_factor"
    holder = rope if name in rope else config
    share = holder.number(name, 1) if may_be_partial else holder.choice(name, (1,), default=1)
    size = int(head_size * share)
    if size % 2 or not 0 < size <= head_size:
        raise holder.error(name, "must leave an even part of each head to rotate")
    return size


def read_rope(rope: Settings, config: Settings, size: int) -> Rope:
    base = _base(rope if "rope_theta" in rope else config)
    name = "type" if "type" in rope and "rope_type" not in rope else "rope_type"
    kind = rope.choice(name, tuple(_KINDS), default=None if "factor" in rope else "default")
    return _KINDS[kind](Rope(size, base), rope, config)


def read_proportional_rope(rope: Settings, head_size: int) -> Rope:
    """A RoPE of the whole head, in which all but the fastest waves stand still."""
    rope.allow_only("rope_type", "rope_theta", "partial_rotary_factor", "factor")
    size = 2 * int(rope.number("partial_rotary_factor", 1) * head_size // 2)
    if head_size % 2 or not 0 < size <= head_size:
        raise rope.error("partial_rotary_factor", "must leave a part of an even head to rotate")
    return Rope(size, _base(rope), _slowed_by(rope.number("factor", 1)), span=head_size)


def _base(holder: Settings) -> float:
    if (base := holder.number("rope_theta", 10_000)) <= 1:
        raise holder.error("rope_theta", "must be above 1")
    return base


def _unscaled(plain: Rope, rope: Settings, config: Settings) -> Rope:
    rope.allow_only(*_COMMON)
    return plain


def _linear(plain: Rope, rope: Settings, config: Settings) -> Rope:
    rope.allow_only(*_COMMON, "factor")
    return replace(plain, scaling=_slowed_by(rope.number("factor")))


def _llama3(plain: Rope, rope: Settings, config: Settings) -> Rope:
    """Slows the waves that turned seldom in the original context, and keeps those that turned often."""
    rope.allow_only(*_COMMON, "factor", "low_freq_factor", "high_freq_factor")
    original, factor = _original_positions(rope, config), rope.number("factor")
    seldom, often = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    if often <= seldom:
        raise rope.error("high_freq_factor", "must be above low_freq_factor")

    def scaling(frequencies: Floats, base: float) -> Floats:
        turns = frequencies * (original / (2 * np.pi))
        return _blend(frequencies, factor, kept=np.clip((turns - seldom) / (often - seldom), 0, 1))

    return replace(plain, scaling=scaling)


def _yarn(plain: Rope, rope: Settings, config: Settings) -> Rope:
    """Like llama3, but blends by a wave's index and not its turns, and sharpens attention to match."""
    rope.allow_only(
        *_COMMON,
        "factor",
        "attention_factor",
        "beta_fast",
        "beta_slow",
        "mscale",
        "mscale_all_dim",
        "truncate",
        *("attn_factor", "finetuned"),  # for other programs: transformers passes over them
    )
    original = _original_positions(rope, config)
    factor = rope.number("factor", config.count("max_position_embeddings") / original)
    often, seldom = rope.number("beta_fast", 32), rope.number("beta_slow", 1)
    whole_indices = rope.flag("truncate", True)

    def scaling(frequencies: Floats, base: float) -> Floats:
        first, last = (plain.size / 2 * math.log(original / (2 * math.pi * n), base) for n in (often, seldom))
        if whole_indices:
            first, last = math.floor(first), math.ceil(last)
        first, last = max(first, 0), min(last, plain.size - 1)
        slowed = (np.arange(len(frequencies), dtype=np.float32) - first) / (last - first or 0.001)
        return _blend(frequencies, factor, kept=1 - np.clip(slowed, 0, 1))

    def sharpening(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    magnitude = sharpening(1)
    if "mscale" in rope and "mscale_all_dim" in rope:
        magnitude = sharpening(rope.number("mscale")) / sharpening(rope.number("mscale_all_dim"))
    magnitude = rope.number("attention_factor", magnitude)
    return replace(plain, scaling=scaling, magnitude=magnitude, reach=int(original * factor))


def _longrope(plain: Rope, rope: Settings, config: Settings) -> Rope:
    """Slows each wave by a factor of its own, from one list in the original context and another beyond it."""
    rope.allow_only(*_COMMON, "factor", "attention_factor", "short_factor", "long_factor")
    original = _original_positions(rope, config)
    factor = rope.number("factor", config.count("max_position_embeddings") / original)
    short, long = (
        _slowed_by(np.array(rope.numbers(name, length=plain.size // 2), np.float32))
        for name in ("short_factor", "long_factor")
    )
    magnitude = rope.number("attention_factor", math.sqrt(1 + math.log(max(factor, 1), original)))
    return replace(plain, scaling=long, short=(original, short), magnitude=magnitude)


def _original_positions(rope: Settings, config: Settings) -> int:
    """The context that the model had before it was scaled. Phi-3 writes it outside the section."""
    holder = config if _ORIGINAL in config else rope
    return holder.count(_ORIGINAL, config.count("max_position_embeddings"), least=2)


def _slowed_by(factors: float | Floats) -> Scaling:
    return lambda frequencies, base: frequencies / factors


def _blend(frequencies: Floats, factor: float, kept: Floats) -> Floats:
    return np.asarray(kept * frequencies + (1 - kept) * frequencies / factor, np.float32)


_KINDS = {"default": _unscaled, "linear": _linear, "llama3": _llama3, "yarn": _yarn, "longrope": _longrope}
