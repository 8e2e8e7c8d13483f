"""Granite 3's mixtures of experts: Granite's layers, with a softmax router and experts for each MLP."""

from dataclasses import dataclass

import onnx_ir as ir

from lastword.convert.families import granite
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.experts import Experts, Mixture, read_mixture
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("granitemoe",)

# From the names in transformers 5's modules to the published ones, which it also saves by default.
_PUBLISHED = {
    "experts.gate_up_proj": "input_linear.weight",
    "experts.down_proj": "output_linear.weight",
    "router.weight": "router.layer.weight",
}


@dataclass(frozen=True)
class Config(granite.Config):
    mixture: Mixture


def read_config(settings: Settings) -> Config:
    settings = settings.with_defaults(num_local_experts=8, num_experts_per_tok=2)
    mixture = read_mixture(settings, count="num_local_experts", mlp_width="intermediate_size")
    return Config(**vars(granite.read_config(settings)), mixture=mixture)


def build(builder: Builder, config: Config) -> None:
    builder.checkpoint.rename(_as_published)
    experts = Experts(builder, config.width, config.mixture)

    def mlp(name: str, x: ir.Value) -> ir.Value:
        name = name.removesuffix("mlp") + "block_sparse_moe"
        route = experts.softmax_route(f"{name}.router", x, experts.read_router(f"{name}.router.layer"))
        stacks = experts.read_stacks(f"{name}.input_linear.weight", f"{name}.output_linear.weight")
        return experts.mix(f"{name}.experts", x, route, stacks)

    granite.build(builder, config, mlp)


def _as_published(name: str) -> str:
    layer, block, rest = name.partition(".block_sparse_moe.")
    return layer + block + _PUBLISHED.get(rest, rest)
