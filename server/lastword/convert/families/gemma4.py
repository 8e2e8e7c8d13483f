"""Gemma 4: Gemma 3's layers, in which those with no window have larger heads, and perhaps their K as their V.

The E models also give each layer an embedding of the token, and their later layers read the caches of earlier
ones. The model with experts has them beside each MLP.
"""

from dataclasses import dataclass, replace

import onnx_ir as ir

from lastword.convert.families.gemma2 import read_cap
from lastword.convert.layers.attention import Attention, KVCache
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import (
    FULL,
    SLIDING,
    Decoder,
    DecoderConfig,
    Heads,
    Windows,
    read_decoder_config,
    read_windows,
    text_half,
)
from lastword.convert.layers.experts import GEGLU, Experts, Mixture, read_mixture
from lastword.convert.layers.layer_embeddings import LayerEmbeddings, LayerTable
from lastword.convert.layers.mlp import GatedMLP, gelu_tanh
from lastword.convert.layers.norms import ResidualStream, RMSNorm
from lastword.convert.layers.rope import Rope, read_proportional_rope, read_rope, rope_section, rotary_size
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("gemma4_text", "gemma4", "gemma4_unified_text", "gemma4_unified")

_USUAL_ROPES = {
    SLIDING: {"rope_type": "default", "rope_theta": 10_000},
    FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1_000_000},
}


@dataclass(frozen=True)
class Config(DecoderConfig):
    """`heads` and `rope` are those of the layers with no window."""

    windows: Windows
    local_heads: Heads
    local_rope: Rope
    attention_bias: bool
    keys_as_values: bool
    first_sharing_layer: int
    sharing_mlp_width: int
    layer_table: LayerTable | None
    mixture: Mixture | None
    logit_cap: float | None


def read_config(settings: Settings) -> Config:
    settings = _text_settings(settings)
    settings.require("hidden_activation", "gelu_pytorch_tanh")
    settings.require("use_bidirectional_attention", "vision")  # in which only an image's tokens look ahead

    # transformers gives the last layer no window, whatever layer_types says.
    windows = (*read_windows(settings, lambda layer: (layer + 1) % 6 > 0)[:-1], None)
    common = read_decoder_config(settings.with_values(per_layer_config=None), Settings({}))
    heads, local_heads = (_read_heads(settings, common.heads, windows, slides) for slides in (False, True))
    rope = _read_rope(rope_section(settings, FULL), settings, heads.size)
    local_rope = _read_rope(settings.section("rope_parameters").section(SLIDING), settings, local_heads.size)

    first_sharing = common.layers - settings.count("num_kv_shared_layers", 0, least=0)
    if set(windows[: max(first_sharing, 0)]) != set(windows):
        raise settings.error("num_kv_shared_layers", "must leave a layer of each type that has its own cache")
    has_experts = settings.flag("enable_moe_block", False)
    return Config(
        **vars(replace(common, heads=heads, rope=rope, positions=max(common.positions, rope.reach))),
        windows=windows,
        local_heads=local_heads,
        local_rope=local_rope,
        attention_bias=settings.flag("attention_bias", False),
        keys_as_values=settings.flag("attention_k_eq_v", False),
        first_sharing_layer=first_sharing,
        sharing_mlp_width=common.mlp_width * (2 if settings.flag("use_double_wide_mlp", False) else 1),
        layer_table=_read_layer_table(settings, common.vocabulary),
        mixture=read_mixture(settings, chosen="top_k_experts") if has_experts else None,
        logit_cap=read_cap(settings, "final_logit_softcapping"),
    )


def _text_settings(settings: Settings) -> Settings:
    """With transformers' defaults. The unified model, of 12B, has neither layer embeddings nor experts."""
    model_type = settings.text("model_type")
    if not model_type.endswith("_text"):
        settings = text_half(settings)
    if "unified" in model_type:
        settings = settings.with_defaults(max_position_embeddings=262_144, sliding_window=1024)
        settings = settings.with_values(hidden_size_per_layer_input=0, enable_moe_block=False)
    if "rope_parameters" not in settings:
        settings = settings.with_values(rope_parameters=_USUAL_ROPES)
    return settings.with_defaults(
        vocab_size=262_144,
        num_attention_heads=8,
        num_key_value_heads=4,
        head_dim=256,
        hidden_size_per_layer_input=256,
        max_position_embeddings=131_072,
        sliding_window=512,
        tie_word_embeddings=True,
    )


def _read_heads(settings: Settings, usual: Heads, windows: Windows, slides: bool) -> Heads:
    """transformers now writes `per_layer_config` where the published files have two `global` settings."""
    if "per_layer_config" in settings.names():
        changes = settings.section("per_layer_config")
        if not all(name.isdecimal() and int(name) < len(windows) for name in changes):
            raise settings.error("per_layer_config", "must have the numbers of layers as its keys")
        sections = {int(name): changes.section(name) for name in changes}
        layers = (layer for layer, window in enumerate(windows) if bool(window) == slides)
        kinds = {_changed_heads(usual, sections.get(layer, Settings({}))) for layer in layers}
        if len(kinds) > 1:
            raise settings.error("per_layer_config", "must give all layers of one type the same heads")
        return kinds.pop() if kinds else usual
    if slides:
        return usual
    name = "num_global_key_value_heads"
    kv = settings.count(name, usual.kv) if settings.flag("attention_k_eq_v", False) else usual.kv
    if usual.queries % kv:
        raise settings.error(name, "must divide num_attention_heads")
    return Heads(usual.queries, kv, settings.count("global_head_dim", 512))


def _changed_heads(usual: Heads, layer: Settings) -> Heads:
    layer.allow_only("head_dim", "num_key_value_heads")
    if usual.queries % (kv := layer.count("num_key_value_heads", usual.kv)):
        raise layer.error("num_key_value_heads", "must divide num_attention_heads")
    return Heads(usual.queries, kv, layer.count("head_dim", usual.size))


def _read_rope(rope: Settings, settings: Settings, head_size: int) -> Rope:
    if rope.text("rope_type", "default") == "proportional":
        return read_proportional_rope(rope, head_size)
    return read_rope(rope, settings, rotary_size(rope, settings, head_size, may_be_partial=False))


def _read_layer_table(settings: Settings, vocabulary: int) -> LayerTable | None:
    if not (width := settings.count("hidden_size_per_layer_input", 0, least=0)):
        return None
    return LayerTable(settings.count("vocab_size_per_layer_input", 262_144, least=vocabulary), width)


def build(builder: Builder, config: Config) -> None:
    builder.checkpoint.skip(r"\b(vision_tower|audio_tower|embed_vision|embed_audio|vision_embedder)\.")
    _Gemma4(builder, config).stack()


class _Gemma4(Decoder):
    config: Config

    def __init__(self, builder: Builder, config: Config) -> None:
        super().__init__(builder, config)
        self._full = Attention(self, config.heads, config.rope, scale=1.0)
        self._local = Attention(self, config.local_heads, config.local_rope, scale=1.0, tables="cache_window")
        self._norm = RMSNorm(builder, config.width, config.norm_epsilon)
        self._bare_norm = replace(self._norm, has_gain=False)
        self._latest_caches: dict[int | None, KVCache] = {}  # by window

    def stack(self) -> None:
        builder, config, norm = self.builder, self.config, self._norm
        x = self.embed("model.embed_tokens", scale=config.width**0.5)
        embeddings = config.layer_table and LayerEmbeddings(self, config.layer_table, norm, x)
        for index in builder.layers:
            layer, stream = f"model.layers.{index}", ResidualStream(x, norm)
            x = self._attend(f"{layer}.self_attn", stream.normed(f"{layer}.input_layernorm"), index)
            stream.add(norm(f"{layer}.post_attention_layernorm", x))

            width = config.mlp_width if index < config.first_sharing_layer else config.sharing_mlp_width
            mlp = GatedMLP(builder, config.width, width, gelu_tanh)
            x = mlp(f"{layer}.mlp", stream.normed(f"{layer}.pre_feedforward_layernorm"))
            if config.mixture:
                x = self._add_experts(layer, x, stream.total(f"{layer}/attended"), config.mixture)
            stream.add(norm(f"{layer}.post_feedforward_layernorm", x))

            if embeddings:
                stream.add(embeddings.update(layer, index, stream.total(f"{layer}/fed")))
            scalar = builder.checkpoint.read(f"{layer}.layer_scalar", 1).item()
            x = self.scaled(f"{layer}/scaled", stream.total(f"{layer}/output"), scalar)
        self.output_logits(norm("model.norm", x), cap=config.logit_cap)

    def _attend(self, name: str, x: ir.Value, index: int) -> ir.Value:
        config, window, bias = self.config, self.config.windows[index], self.config.attention_bias
        attention = self._local if window else self._full
        q = attention.norm_heads(name, "q", attention.project(name, "q", x, bias=bias), self._norm)
        if index >= config.first_sharing_layer:
            self.builder.checkpoint.skip(rf"{name}\.[kv]_")  # the published files have them, unused
            x = attention.attend_to_shared(name, q, self._latest_caches[window])
        else:
            k = attention.project(name, "k", x, bias=bias)
            v = k if config.keys_as_values and not window else attention.project(name, "v", x, bias=bias)
            k = attention.norm_heads(name, "k", k, self._norm)
            v = attention.norm_heads(name, "v", v, self._bare_norm)
            self._latest_caches[window] = KVCache(index, window)
            x = attention.attend(name, [q, k, v], self._latest_caches[window])
        return attention.output(name, x, bias=bias)

    def _add_experts(self, layer: str, from_mlp: ir.Value, x: ir.Value, mixture: Mixture) -> ir.Value:
        checkpoint, width, router = self.builder.checkpoint, self.config.width, f"{layer}.router"
        experts = Experts(self.builder, width, mixture, gate=GEGLU)
        weights = (
            experts.read_router(f"{router}.proj") * checkpoint.read(f"{router}.scale", width) * width**-0.5
        )
        route = experts.softmax_route(router, self._bare_norm(f"{router}.norm", x), weights)
        scales = checkpoint.read(f"{router}.per_expert_scale", mixture.count)

        name, x = f"{layer}.experts", self._norm(f"{layer}.pre_feedforward_layernorm_2", x)
        x = experts.mix(name, x, route, experts.read(name), scales=scales)
        from_mlp = self._norm(f"{layer}.post_feedforward_layernorm_1", from_mlp)
        x = self._norm(f"{layer}.post_feedforward_layernorm_2", x)
        return self.builder.graph.op(f"{name}/with_mlp", "Add", from_mlp, x)
