"""NomicBERT: GTE's layers with no biases. Its config.json has GPT-2's names, transformers' own, or both."""

from dataclasses import replace

import onnx_ir as ir

from lastword.convert.families import bert, gte
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.encoder import read_activation, read_encoder_config, renamed, with_aliases
from lastword.convert.layers.encoder_attention import read_encoder_rope
from lastword.convert.layers.mlp import GatedMLP
from lastword.convert.layers.rope import rope_section
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("nomic_bert",)

Config = gte.Config

_GTES_NAMES = {
    "emb_ln": "embeddings.LayerNorm",
    "encoder.layers": "encoder.layer",
    "attn.Wqkv": "attention.qkv_proj",
    "attn.out_proj": "attention.o_proj",
    "fc11": "up_proj",
    "fc12": "gate_proj",
    "fc2": "down_proj",
    "norm1": "attn_ln",
    "norm2": "mlp_ln",
}
_GATES = {"swiglu": "silu", "geglu": "gelu"}
_SWITCHES = (
    *("causal", "prenorm", "parallel_block", "use_rms_norm", "rotary_emb_interleaved"),
    *("qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias", "scale_attn_by_inverse_layer_idx"),
)
_TRAINED_POSITIONS = 2048


def read_config(settings: Settings) -> Config:
    for name in _SWITCHES:
        settings.require(name, False)
    settings.require("rotary_emb_fraction", 1)
    settings.require("moe_every_n_layers", 0)
    settings.forbid("rotary_emb_scale_base")
    if "activation_function" in settings:
        settings = settings.with_values(
            hidden_act=_GATES[settings.choice("activation_function", tuple(_GATES))]
        )
    settings = with_aliases(
        settings.with_defaults(max_position_embeddings=settings.count("n_positions", _TRAINED_POSITIONS)),
        hidden_size="n_embd",
        intermediate_size="n_inner",
        num_attention_heads="n_head",
        num_hidden_layers="n_layer",
    )
    common = read_encoder_config(settings)
    rope = rope_section(settings).with_defaults(rope_theta=settings.number("rotary_emb_base", 1000))
    # Dynamic scaling gives each longer text a RoPE of its own, so we stop at the length where it starts.
    if rope.raw("rope_type") == "dynamic":
        rope = rope.with_values(rope_type="default", factor=None)
    if "rotary_scaling_factor" in settings:
        trained = settings.count("max_trained_positions", _TRAINED_POSITIONS)
        common = replace(common, positions=min(common.positions, trained))
    return Config(
        **vars(common),
        token_types=settings.count("type_vocab_size", 2, least=0),
        activation=read_activation(settings, "hidden_act", "silu"),
        norm_epsilon=settings.number("layer_norm_epsilon", settings.number("layer_norm_eps", 1e-12)),
        rope=read_encoder_rope(rope, settings, common.equal_heads.size),
    )


def build(builder: Builder, config: Config) -> None:
    builder.checkpoint.rename(renamed(_GTES_NAMES))
    model = NomicBert(builder, config, "nomic_bert.", "bert.")
    layout = bert.HeadLayout(
        pooler=f"{model.prefix}pooler.dense",
        classifier="classifier",
        transform="cls.predictions.transform.dense",
        transform_norm="cls.predictions.transform.layer_norm",
        decoder="cls.predictions.decoder",
        transform_activation=config.activation,
    )
    model.output(model.encode_rotary(bias=False), layout)


class NomicBert(gte.Gte):
    def gated_mlp(self, mlp: GatedMLP, name: str, x: ir.Value) -> ir.Value:
        return mlp(name, x)
