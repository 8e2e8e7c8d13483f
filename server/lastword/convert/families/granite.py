"""Granite 3: Llama's layers, with multipliers on the embedding, the scores, each update and the logits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import onnx_ir as ir

from lastword.convert.families import llama
from lastword.convert.layers.builder import Builder
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("granite",)


@dataclass(frozen=True)
class Config(llama.Config):
    embedding_scale: float
    attention_scale: float
    update_scale: float
    logit_scale: float


def read_config(settings: Settings) -> Config:
    return Config(
        **vars(llama.read_config(settings)),
        embedding_scale=settings.number("embedding_multiplier", 1),
        attention_scale=settings.number("attention_multiplier", 1),
        update_scale=settings.number("residual_multiplier", 1),
        logit_scale=1 / settings.number("logits_scaling", 1),
    )


def build(builder: Builder, config: Config, mlp: Callable[[str, ir.Value], ir.Value] | None = None) -> None:
    """The stream is kept divided by `update_scale`, so that updates are added as they are.

    Only norms read it, and they give the same for it once their epsilon has been divided to match.
    """
    model = llama.Llama(
        builder,
        replace(config, norm_epsilon=config.norm_epsilon / config.update_scale**2),
        output_bias=config.attention_bias,
        mlp_bias=config.mlp_bias,
        attention_scale=config.attention_scale,
    )
    model.stack(
        partial(model.attention.qkv, bias=config.attention_bias),
        mlp or model.mlp,
        (None,) * config.layers,
        embedding_scale=config.embedding_scale / config.update_scale,
        logit_scale=config.logit_scale,
    )
