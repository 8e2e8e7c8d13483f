"""ModernBERT: pre-norm layers with RoPE and GeGLU, of which two in three see only a window."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx_ir as ir

from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import FULL, SLIDING, read_layer_types
from lastword.convert.layers.encoder import (
    Activation,
    Encoder,
    EncoderConfig,
    read_activation,
    read_encoder_config,
    renamed,
)
from lastword.convert.layers.encoder_attention import EncoderAttention, read_encoder_rope
from lastword.convert.layers.encoder_heads import EncoderHeads
from lastword.convert.layers.linear import linear, read_linear
from lastword.convert.layers.mlp import GatedMLP
from lastword.convert.layers.rope import Rope, rope_section
from lastword.convert.layers.smoothing import note_gain
from lastword.modelfiles.encoder_output import EncoderOutput
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("modernbert",)


@dataclass(frozen=True)
class Config(EncoderConfig):
    layer_types: list[str]
    ropes: dict[str, Rope]
    reach: int
    activation: Activation
    norm_epsilon: float
    biased: frozenset[str]
    """Those of attention, mlp, norm, classifier and decoder that have biases."""
    head_activation: Activation
    pools_mean: bool


def read_config(settings: Settings) -> Config:
    settings.forbid("auto_map")
    common, period = read_encoder_config(settings), settings.count("global_attn_every_n_layers", 3)
    bases = {FULL: settings.number("global_rope_theta", 160_000)}
    bases[SLIDING] = settings.with_defaults(local_rope_theta=10_000).number("local_rope_theta", bases[FULL])
    sections = {kind: rope_section(settings, kind).with_defaults(rope_theta=bases[kind]) for kind in bases}
    parts = ("attention", "mlp", "norm", "classifier", "decoder")
    return Config(
        **vars(common),
        layer_types=read_layer_types(settings, (FULL, SLIDING), lambda at: SLIDING if at % period else FULL),
        ropes={kind: read_encoder_rope(sections[kind], settings, common.equal_heads.size) for kind in bases},
        reach=settings.count("local_attention", 128, least=2) // 2,
        activation=read_activation(settings, "hidden_activation"),
        norm_epsilon=settings.number("norm_eps", 1e-5),
        biased=frozenset(part for part in parts if settings.flag(f"{part}_bias", part == "decoder")),
        head_activation=read_activation(settings, "classifier_activation"),
        pools_mean=settings.choice("classifier_pooling", ("cls", "mean"), "cls") == "mean",
    )


def build(builder: Builder, config: Config) -> None:
    builder.checkpoint.rename(lambda name: name.removeprefix("model."))
    builder.checkpoint.rename(renamed({"mlp.Wo": "mlp.down_proj"}))
    builder.checkpoint.skip(r"^(?!layers\.|embeddings\.)")  # it may hold the heads of other tasks
    model = ModernBert(builder, config)
    model.output(model.encode())


class ModernBert(Encoder):
    config: Config

    def encode(self) -> ir.Value:
        builder, config, width = self.builder, self.config, self.config.width
        bias = "attention" in config.biased

        @cache
        def attention(kind: str) -> EncoderAttention:
            reach = config.reach if kind == SLIDING else None
            return EncoderAttention.rotary(self, kind, config.equal_heads, config.ropes[kind], reach=reach)

        x = self._norm("embeddings.norm", self.embed_words("embeddings.tok_embeddings"))
        for index in builder.layers:
            layer = f"layers.{index}"
            normed = self._norm(f"{layer}.attn_norm", x) if index else x
            qkv = linear(builder, f"{layer}.attn.Wqkv", normed, width, 3 * width, bias=bias)
            attended = attention(config.layer_types[index])(f"{layer}.attn", qkv)
            update = linear(builder, f"{layer}.attn.Wo", attended, width, width, bias=bias)
            x = builder.graph.op(f"{layer}.attn/sum", "Sum", update, x)
            update = self._mlp(f"{layer}.mlp", self._norm(f"{layer}.mlp_norm", x))
            x = builder.graph.op(f"{layer}.mlp/sum", "Sum", update, x)
        return self._norm("final_norm", x)

    def output(self, states: ir.Value) -> None:
        config, heads, width = self.config, EncoderHeads(self), self.config.width
        bias = "classifier" in config.biased
        if config.output is EncoderOutput.STATES:
            heads.output_states(states)
        elif config.output is EncoderOutput.TEXT_LOGITS:
            pooled = heads.means(states) if config.pools_mean else heads.first_tokens(states)
            heads.output_text_logits(
                "classifier", self._head(heads.dense("head.dense", pooled, width, bias=bias))
            )
        else:
            x = self._head(linear(self.builder, "head.dense", states, width, width, bias=bias))
            if config.output is EncoderOutput.TOKEN_LOGITS:
                heads.output_token_logits("classifier", x)
            else:
                table = "embeddings.tok_embeddings"
                heads.output_vocabulary_logits("decoder", table, x, bias="decoder" in config.biased)

    def _head(self, x: ir.Value) -> ir.Value:
        return self._norm("head.norm", self.config.head_activation(self.builder.graph, "head", x))

    def _mlp(self, name: str, x: ir.Value) -> ir.Value:
        config, bias = self.config, "mlp" in self.config.biased
        both = read_linear(self.builder, f"{name}.Wi", config.width, 2 * config.mlp_width, bias=bias)
        gate, up = map(list, zip(*(np.split(array, 2) for array in both), strict=True))
        mlp = GatedMLP(self.builder, config.width, config.mlp_width, config.activation, bias)
        return mlp.of_weights(name, x, gate, up)

    def _norm(self, name: str, x: ir.Value) -> ir.Value:
        graph, checkpoint, width = self.builder.graph, self.builder.checkpoint, self.config.width
        gain = checkpoint.read(f"{name}.weight", width)
        bias = checkpoint.read(f"{name}.bias", width) if "norm" in self.config.biased else np.zeros_like(gain)
        weights = graph.weight(f"{name}.weight", gain), graph.weight(f"{name}.bias", bias)
        return note_gain(
            graph.op(name, "LayerNormalization", x, *weights, epsilon=self.config.norm_epsilon), gain
        )
