"""Qwen3.5 with experts: each MLP is a mixture, beside one expert that every token goes through."""

from dataclasses import dataclass

import onnx_ir as ir

from lastword.convert.families import qwen3_5
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.experts import Experts, Mixture, read_mixture, shared_expert
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("qwen3_5_moe", "qwen3_5_moe_text")


@dataclass(frozen=True)
class Config(qwen3_5.Config):
    """`mlp_width` is the shared expert's."""

    mixture: Mixture


def read_config(settings: Settings) -> Config:
    text = qwen3_5.text_settings(settings).with_defaults(
        num_key_value_heads=2, num_experts=256, num_experts_per_tok=8, moe_intermediate_size=512
    )
    text.require("norm_topk_prob", True)
    text.forbid("mlp_only_layers")
    text = text.with_values(intermediate_size=text.count("shared_expert_intermediate_size", 512))
    return Config(**vars(qwen3_5.read_text_config(text)), mixture=read_mixture(text))


def build(builder: Builder, config: Config) -> None:
    experts = Experts(builder, config.width, config.mixture)

    def mlp(name: str, x: ir.Value) -> ir.Value:
        route = experts.softmax_route(f"{name}.gate", x, experts.read_router(f"{name}.gate"))
        mixed = experts.mix(f"{name}.experts", x, route, experts.read(f"{name}.experts"))
        shared = shared_expert(
            builder, f"{name}.shared_expert", f"{name}.shared_expert_gate", x, config.width, config.mlp_width
        )
        return builder.graph.op(name, "Add", mixed, shared)

    qwen3_5.stack(builder, config, mlp)
