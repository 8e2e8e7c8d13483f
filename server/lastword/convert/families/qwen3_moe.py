"""Qwen3's mixtures of experts: Qwen3's attention, and a softmax router with experts for most MLPs or all."""

from dataclasses import dataclass
from functools import partial

import onnx_ir as ir

from lastword.convert.families import llama, qwen3
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import read_decoder_config
from lastword.convert.layers.experts import Experts, Mixture, read_mixture
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("qwen3_moe",)


@dataclass(frozen=True)
class Config(qwen3.Config):
    mixture: Mixture
    normalized: bool
    dense_layers: frozenset[int]


def read_config(settings: Settings, rope: Settings | None = None) -> Config:
    settings = settings.with_defaults(
        intermediate_size=6144,
        max_position_embeddings=32_768,
        moe_intermediate_size=768,
        num_experts=128,
        num_experts_per_tok=8,
        num_key_value_heads=4,
        sliding_window=4096,
    )
    settings.require("hidden_act", "silu", "swish")
    common = read_decoder_config(settings, rope)
    window = settings.optional_count("sliding_window") if settings.flag("use_sliding_window", False) else None
    step = settings.count("decoder_sparse_step", 1)
    between_steps = (layer for layer in range(common.layers) if (layer + 1) % step)
    count = "num_local_experts" if "num_local_experts" in settings else "num_experts"  # since transformers 5
    return Config(
        **vars(common),
        windows=(window,) * common.layers,
        attention_bias=settings.flag("attention_bias", False),
        mixture=read_mixture(settings, count),
        normalized=settings.flag("norm_topk_prob", False),
        dense_layers=frozenset([*settings.ids("mlp_only_layers"), *between_steps]),
    )


def build(builder: Builder, config: Config) -> None:
    model = llama.Llama(builder, config, output_bias=config.attention_bias)
    experts = Experts(builder, config.width, config.mixture)
    dense = {f"model.layers.{index}.mlp" for index in config.dense_layers}

    def mlp(name: str, x: ir.Value) -> ir.Value:
        if name in dense:
            return model.mlp(name, x)
        router = experts.read_router(f"{name}.gate")
        route = experts.softmax_route(f"{name}.gate", x, router, normalized=config.normalized)
        return experts.mix(f"{name}.experts", x, route, experts.read(f"{name}.experts"))

    qkv = partial(model.attention.normed_qkv, norm=model.norm, bias=config.attention_bias)
    model.stack(qkv, mlp, config.windows)
