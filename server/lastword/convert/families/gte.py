"""GTE, which its first checkpoints call `new`: BERT's post-norm layers, with RoPE and a gated MLP."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from lastword.convert.families import bert
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.encoder import gelu, read_activation, read_encoder_config
from lastword.convert.layers.encoder_attention import EncoderAttention, read_encoder_rope
from lastword.convert.layers.linear import linear, read_linear
from lastword.convert.layers.mlp import GatedMLP
from lastword.convert.layers.rope import Rope, rope_section
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("gte", "new")


@dataclass(frozen=True)
class Config(bert.Config):
    rope: Rope


def read_config(settings: Settings) -> Config:
    settings.require("position_embedding_type", "rope")
    settings.require("layer_norm_type", "layer_norm")
    settings.require("pack_qkv", True)
    settings.require("logn_attention_scale", False)
    common = read_encoder_config(settings)
    base = settings.number("rope_theta", 10_000 if settings.text("model_type") == "new" else 160_000)
    rope = _without_ntk(rope_section(settings).with_defaults(rope_theta=base), common.equal_heads.size)
    return Config(
        **vars(common),
        token_types=settings.count("type_vocab_size", 1, least=0),
        activation=read_activation(settings, "hidden_act"),
        norm_epsilon=settings.number("layer_norm_eps", 1e-12),
        rope=read_encoder_rope(rope, settings, common.equal_heads.size),
    )


def _without_ntk(rope: Settings, head_size: int) -> Settings:
    """GTE's own NTK scaling is a larger base, and a little linear scaling."""
    if rope.raw("type") != "ntk":
        return rope
    factor = rope.number("factor")
    base = rope.number("rope_theta") * factor
    return rope.with_values(type="linear", rope_theta=base, factor=factor ** (2 / head_size))


def build(builder: Builder, config: Config) -> None:
    model = Gte(builder, config, "gte.", "new.")
    layout = bert.HeadLayout(
        pooler=f"{model.prefix}pooler.dense",
        classifier="classifier",
        transform="lm_head.dense",
        transform_norm="lm_head.norm",
        decoder="lm_head.decoder",
        transform_activation=gelu,
    )
    model.output(model.encode_rotary(bias=True), layout)


class Gte(bert.Bert):
    """The layers, which NomicBERT shares."""

    config: Config

    def encode_rotary(self, *, bias: bool) -> ir.Value:
        builder, config, width = self.builder, self.config, self.config.width
        attention = EncoderAttention.rotary(self, "rope", config.equal_heads, config.rope)
        mlp = GatedMLP(builder, width, config.mlp_width, config.activation, bias)
        x = self.embed(positions=None, types=self._token_types())
        for index in builder.layers:
            layer = f"{self.prefix}encoder.layer.{index}"
            qkv = linear(builder, f"{layer}.attention.qkv_proj", x, width, 3 * width, bias=bias)
            attended = attention(f"{layer}.attention", qkv)
            update = linear(builder, f"{layer}.attention.o_proj", attended, width, width, bias=bias)
            x = self.norm(f"{layer}.attn_ln", update, x)
            x = self.norm(f"{layer}.mlp_ln", self.gated_mlp(mlp, f"{layer}.mlp", x), x)
        return x

    def gated_mlp(self, mlp: GatedMLP, name: str, x: ir.Value) -> ir.Value:
        [both] = read_linear(self.builder, f"{name}.up_gate_proj", mlp.width, 2 * mlp.mlp_width)
        up, gate = np.split(both, 2)
        return mlp.of_weights(name, x, [gate], [up])

    def _token_types(self) -> ir.Value | None:
        if self.config.token_types > 1:
            return self.unpad("types", self.input("token_type_ids"))
        return self.builder.graph.constant("token_type", 0) if self.config.token_types else None
