"""Ministral 3: Mistral's layers with YaRN, and queries that grow in steps beyond the original context."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from lastword.convert.families import llama, mistral
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import read_decoder_config, read_windows
from lastword.convert.layers.rope import rope_section
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("ministral3",)

_GROWTH = "llama_4_scaling_beta"
_USUAL_ROPE = {
    "rope_type": "yarn",
    "rope_theta": 1_000_000,
    "factor": 16,
    "original_max_position_embeddings": 16_384,
    "mscale": 1,
    "mscale_all_dim": 1,
    _GROWTH: 0.1,
}


@dataclass(frozen=True)
class Config(mistral.Config):
    original_positions: int
    query_growth: float
    """After n original contexts, a query is multiplied by 1 + query_growth * ln(1 + n)."""


def read_config(settings: Settings) -> Config:
    settings = settings.with_defaults(
        head_dim=128, max_position_embeddings=262_144, num_key_value_heads=8, rms_norm_eps=1e-5
    )
    if "rope_parameters" not in settings:
        settings = settings.with_values(rope_parameters=_USUAL_ROPE)
    settings.require("hidden_act", "silu", "swish")
    windows = read_windows(settings, lambda layer: "sliding_window" in settings)
    if set(windows) != {settings.optional_count("sliding_window")}:
        raise settings.error("layer_types", "must give sliding_window to every layer")
    rope = rope_section(settings)
    common = read_decoder_config(settings, rope.with_values(max_position_embeddings=None, **{_GROWTH: None}))
    return Config(
        **vars(common),
        windows=windows,
        original_positions=rope.count("original_max_position_embeddings"),
        query_growth=0 if rope.raw(_GROWTH) == 0 else rope.number(_GROWTH),
    )


def build(builder: Builder, config: Config) -> None:
    graph, model = builder.graph, llama.Llama(builder, config)
    contexts = np.arange(config.positions) // (config.original_positions * config.rope.stretch)
    table = graph.weight("query_scales", (1 + config.query_growth * np.log1p(contexts[:, None])).astype("f4"))
    positions = graph.input("position_ids", ir.DataType.INT64, ("batch_size", "sequence_length"))
    scales = graph.op("query_scales/chosen", "Gather", table, positions)

    def qkv(name: str, x: ir.Value) -> list[ir.Value]:
        q, k, v = (model.attention.project(name, part, x) for part in "qkv")
        return [graph.op(f"{name}.q_proj/scaled", "Mul", q, scales), k, v]

    model.stack(qkv, model.mlp, config.windows)
