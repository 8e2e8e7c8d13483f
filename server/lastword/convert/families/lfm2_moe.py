"""LFM2 with experts: after the first few layers each MLP is a mixture, whose router takes a sigmoid."""

from dataclasses import dataclass

import onnx_ir as ir

from lastword.convert.families import lfm2
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.experts import Experts, Mixture, read_mixture
from lastword.convert.layers.mlp import GatedMLP, silu
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("lfm2_moe",)


@dataclass(frozen=True)
class Config(lfm2.Config):
    dense_layers: int
    mixture: Mixture
    has_choice_bias: bool
    normalized_shares: bool
    expert_scale: float


def read_config(settings: Settings) -> Config:
    settings = settings.with_defaults(num_experts=32, num_experts_per_tok=4, moe_intermediate_size=1792)
    return Config(
        **vars(lfm2.read_layers(settings)),
        dense_layers=settings.count("num_dense_layers", 2, least=0),
        mixture=read_mixture(settings),
        has_choice_bias=settings.flag("use_expert_bias", True),
        normalized_shares=settings.flag("norm_topk_prob", True),
        expert_scale=settings.number("routed_scaling_factor", 1),
    )


def build(builder: Builder, config: Config) -> None:
    dense = GatedMLP(builder, config.width, config.mlp_width, silu)
    experts, checkpoint = Experts(builder, config.width, config.mixture), builder.checkpoint

    def sparse(name: str, x: ir.Value) -> ir.Value:
        bias = (
            checkpoint.read(f"{name}.expert_bias", config.mixture.count) if config.has_choice_bias else None
        )
        router, stack = f"{name}.gate", f"{name}.experts"
        route = experts.sigmoid_route(
            router, x, experts.read_router(router), choice_bias=bias, normalized=config.normalized_shares
        )
        return experts.mix(stack, x, route, experts.read(stack), scales=config.expert_scale)

    lfm2.stack(
        builder, config, [dense if at < config.dense_layers else sparse for at in range(config.layers)]
    )
