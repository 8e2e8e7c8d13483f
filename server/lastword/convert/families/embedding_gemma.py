"""EmbeddingGemma: Gemma 3's layers, which look both ways, with a window that is split between the sides."""

from dataclasses import dataclass
from functools import cache

import onnx_ir as ir

from lastword.convert.families import gemma3
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.encoder import Encoder, EncoderConfig
from lastword.convert.layers.encoder_attention import EncoderAttention
from lastword.convert.layers.encoder_heads import EncoderHeads
from lastword.convert.layers.linear import linear
from lastword.convert.layers.mlp import GatedMLP, gelu_tanh
from lastword.convert.layers.norms import ResidualStream, RMSNorm
from lastword.core.errors import ModelError
from lastword.modelfiles.encoder_output import EncoderOutput
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("bidirectional gemma3_text",)


@dataclass(frozen=True)
class Config(EncoderConfig):
    causal: gemma3.Config


def read_config(settings: Settings) -> Config:
    settings.count("sliding_window", 4096, least=2)
    causal = gemma3.read_config(settings.with_values(use_bidirectional_attention=False))
    if causal.rope.short or causal.local_rope.short:
        raise ModelError("config.json asks for LongRoPE, which lastword implements only for decoders")
    return Config(
        output=EncoderOutput.STATES,
        labels=0,
        vocabulary=causal.vocabulary,
        positions=causal.positions,
        layers=causal.layers,
        width=causal.width,
        heads=causal.heads.queries,
        mlp_width=causal.mlp_width,
        causal=causal,
    )


def build(builder: Builder, config: Config) -> None:
    if config.output is not EncoderOutput.STATES:
        raise ModelError("lastword builds a bidirectional Gemma 3 only to embed: save it with no head")
    builder.checkpoint.rename(lambda name: name.removeprefix("model."))
    builder.checkpoint.skip(r"^lm_head\.")
    model, graph, gemma = Encoder(builder, config), builder.graph, config.causal
    heads, bias = gemma.heads, gemma.attention_bias
    norm = RMSNorm(builder, config.width, gemma.norm_epsilon, gain_offset=1.0)
    head_norm = RMSNorm(builder, heads.size, gemma.norm_epsilon, gain_offset=1.0)
    mlp = GatedMLP(builder, config.width, config.mlp_width, gelu_tanh)

    @cache
    def attention(window: int | None) -> EncoderAttention:
        name, rope = ("local_rope", gemma.local_rope) if window else ("rope", gemma.rope)
        return EncoderAttention.rotary(
            model, name, heads, rope, gemma.attention_scale, window and window // 2
        )

    def project(name: str, x: ir.Value, count: int, *, normed: bool = True) -> ir.Value:
        y = linear(builder, f"{name}_proj", x, config.width, count * heads.size, bias=bias)
        if not normed:
            return y
        split = graph.op(f"{name}/split", "Reshape", y, graph.constant(f"{name}.split", [-1, heads.size]))
        joined = graph.constant(f"{name}.joined", [-1, count * heads.size])
        return graph.op(f"{name}/joined", "Reshape", head_norm(f"{name}_norm", split), joined)

    def attend(name: str, x: ir.Value, window: int | None) -> ir.Value:
        queries, keys = project(f"{name}.q", x, heads.queries), project(f"{name}.k", x, heads.kv)
        values = project(f"{name}.v", x, heads.kv, normed=False)
        attended = attention(window)(name, graph.op(f"{name}.qkv", "Concat", queries, keys, values, axis=1))
        return linear(
            builder, f"{name}.o_proj", attended, heads.queries * heads.size, config.width, bias=bias
        )

    words, scale = model.embed_words("embed_tokens"), graph.constant("embedding_scale", config.width**0.5)
    stream = ResidualStream(graph.op("embed_tokens/scaled", "Mul", words, scale), norm)
    for index in builder.layers:
        layer = f"layers.{index}"
        x = attend(f"{layer}.self_attn", stream.normed(f"{layer}.input_layernorm"), gemma.windows[index])
        stream.add(norm(f"{layer}.post_attention_layernorm", x))

        x = mlp(f"{layer}.mlp", stream.normed(f"{layer}.pre_feedforward_layernorm"))
        stream.add(norm(f"{layer}.post_feedforward_layernorm", x))
    EncoderHeads(model).output_states(stream.normed("norm"))
