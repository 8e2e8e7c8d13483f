"""Qwen3: each head of Q and K is normed before it is rotated. The windows are Qwen2's."""

from dataclasses import dataclass
from functools import partial

from lastword.convert.families import llama, qwen2
from lastword.convert.layers.builder import Builder
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("qwen3",)


@dataclass(frozen=True)
class Config(qwen2.Config):
    attention_bias: bool


def read_config(settings: Settings) -> Config:
    common = qwen2.read_config(settings.with_defaults(head_dim=128))
    return Config(**vars(common), attention_bias=settings.flag("attention_bias", False))


def build(builder: Builder, config: Config) -> None:
    model = llama.Llama(builder, config, output_bias=config.attention_bias)
    qkv = partial(model.attention.normed_qkv, norm=model.norm, bias=config.attention_bias)
    model.stack(qkv, model.mlp, config.windows)
