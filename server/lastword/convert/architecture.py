"""The shape of a decoder, and the part of config.json that every family writes alike."""

from dataclasses import dataclass, replace

from lastword.convert.layers.rope import Rope, RopeChange, read_rope
from lastword.core.errors import ModelError
from lastword.modelfiles.model_config import check_buildable
from lastword.modelfiles.settings import Settings

_MOST_POSITIONS = 1 << 24  # above this, float32 cannot tell one position from the next


@dataclass(frozen=True)
class Architecture:
    vocabulary: int
    layers: int
    width: int
    mlp_width: int
    heads: int
    kv_heads: int
    head_size: int
    positions: int
    norm_epsilon: float
    score_scale: float
    tied_head: bool
    rope: Rope

    # The defaults below are Llama's. A family is described by those that it changes.
    windows: tuple[int | None, ...] = ()
    """How many tokens each layer sees, the current one included. None, or no entry, means all."""
    window_rope: Rope | None = None
    """For the layers that have a window, where theirs is another."""
    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False
    head_norms: bool = False
    """Queries and keys are normed head by head, before they are rotated."""
    update_norms: bool = False
    """What attention and the MLP give is normed before it joins the residual stream."""
    gain_offset: float = 0.0
    embedding_scale: float = 1.0
    gelu_gate: bool = False
    fused_checkpoint: bool = False
    """The checkpoint has Q, K and V in one tensor, and gate and up in another."""

    def __post_init__(self) -> None:
        if self.positions > _MOST_POSITIONS:
            raise ModelError(
                f"{self.positions:,} positions are more than float32 can count: "
                "lower max_position_embeddings in config.json, or the RoPE scale"
            )

    def window(self, layer: int) -> int | None:
        return self.windows[layer] if self.windows else None

    def with_rope(self, change: RopeChange) -> "Architecture":
        """A `window_rope` stays as it is, since its layers look no further in a longer context."""
        return replace(self, rope=self.rope.changed(change), positions=int(self.positions * change.scale))


def read_common(config: Settings, rope: Settings, *, partial_rotary: bool = False) -> Architecture:
    """`rope` is the section of `config` that describes the rotary embedding."""
    config.require("rope_interleaved", False)
    check_buildable(config)

    width, heads = config.count("hidden_size"), config.count("num_attention_heads")
    kv_heads, head_size = config.count("num_key_value_heads", heads), config.count("head_dim", width // heads)
    if heads % kv_heads:
        raise config.error("num_key_value_heads", "must divide num_attention_heads")
    if head_size % 2:
        raise config.error("head_dim", "must be even, for rotary embedding")
    rotation = read_rope(rope, config, _rotary_size(config, rope, head_size, partial_rotary))
    return Architecture(
        vocabulary=config.count("vocab_size"),
        layers=config.count("num_hidden_layers"),
        width=width,
        mlp_width=config.count("intermediate_size"),
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        positions=max(config.count("max_position_embeddings"), rotation.reach),
        norm_epsilon=config.number("rms_norm_eps", 1e-6),
        score_scale=head_size**-0.5,
        tied_head=config.flag("tie_word_embeddings", False),
        rope=rotation,
    )


def read_windows(config: Settings, usual: list[bool]) -> tuple[int | None, ...]:
    """`usual` says which layers slide where config.json has no `layer_types`."""
    slides = usual
    if "layer_types" in config:
        kinds = config.choices("layer_types", ("full_attention", "sliding_attention"), length=len(usual))
        slides = [kind == "sliding_attention" for kind in kinds]
    return tuple(config.count("sliding_window") if layer_slides else None for layer_slides in slides)


def _rotary_size(config: Settings, rope: Settings, head_size: int, may_be_partial: bool) -> int:
    name = "partial_rotary_factor"
    holder = rope if name in rope else config
    share = holder.number(name, 1) if may_be_partial else holder.choice(name, (1,), default=1)
    size = int(head_size * share)
    if size % 2 or not 0 < size <= head_size:
        raise holder.error(name, "must leave an even part of each head to rotate")
    return size
