"""gpt-oss: attention with sinks, a window on every other layer, and biased experts with a clamped gate."""

from dataclasses import dataclass
from functools import partial

import onnx_ir as ir

from lastword.convert.families import llama
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import DecoderConfig, Windows, read_decoder_config, read_windows
from lastword.convert.layers.expert_weights import ExpertBiases
from lastword.convert.layers.experts import Experts, Gate, Mixture, clamped_swiglu, read_mixture
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("gpt_oss",)

_YARN = {"rope_type": "yarn", "factor": 32, "truncate": False, "original_max_position_embeddings": 4096}


@dataclass(frozen=True)
class Config(DecoderConfig):
    windows: Windows
    attention_bias: bool
    mixture: Mixture
    gate: Gate


def read_config(settings: Settings) -> Config:
    settings = settings.with_defaults(
        head_dim=64,
        max_position_embeddings=131_072,
        num_experts_per_tok=4,
        num_key_value_heads=8,
        num_local_experts=128,
        rms_norm_eps=1e-5,
        rope_theta=150_000,
        sliding_window=128,
    )
    if "rope_parameters" not in settings and "rope_scaling" not in settings:
        settings = settings.with_values(rope_parameters=_YARN)
    count = "num_experts" if "num_experts" in settings else "num_local_experts"
    return Config(
        **vars(read_decoder_config(settings)),
        windows=read_windows(settings, lambda layer: layer % 2 == 0),
        attention_bias=settings.flag("attention_bias", True),
        mixture=read_mixture(settings, count, mlp_width="intermediate_size"),
        gate=clamped_swiglu(settings.number("swiglu_limit", 7), settings.number("swiglu_alpha", 1.702)),
    )


def build(builder: Builder, config: Config) -> None:
    model = llama.Llama(builder, config, output_bias=config.attention_bias, sinks=True)
    experts = Experts(builder, config.width, config.mixture, config.gate)
    checkpoint, count = builder.checkpoint, config.mixture.count

    def mlp(name: str, x: ir.Value) -> ir.Value:
        router, bias = experts.read_router(f"{name}.router"), checkpoint.read(f"{name}.router.bias", count)
        route = experts.softmax_route(f"{name}.router", x, router, bias=bias)

        gate_up, down = f"{name}.experts.gate_up_proj", f"{name}.experts.down_proj"
        pairs = checkpoint.read(f"{gate_up}_bias", count, 2 * config.mlp_width)
        biases = ExpertBiases(
            pairs[:, ::2], pairs[:, 1::2], checkpoint.read(f"{down}_bias", count, config.width)
        )
        stacks = experts.read_stacks(gate_up, down, is_transposed=True, is_interleaved=True)
        is_mxfp4 = checkpoint.is_mxfp4(gate_up) and checkpoint.is_mxfp4(down)
        return experts.mix(f"{name}.experts", x, route, stacks, biases=biases, is_mxfp4=is_mxfp4)

    model.stack(partial(model.attention.qkv, bias=config.attention_bias), mlp, config.windows)
