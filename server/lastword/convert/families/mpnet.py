"""MPNet: RoBERTa's embeddings and heads, and BERT's layers with T5's learned bias by distance."""

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from lastword.convert.families import bert, roberta
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.encoder import renamed
from lastword.convert.layers.encoder_attention import EncoderAttention
from lastword.convert.layers.linear import read_linear, write_linear
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("mpnet",)

Config = bert.Config

_BERTS_NAMES = {"attn.o": "output.dense", "attention.LayerNorm": "attention.output.LayerNorm"}
# transformers has these written in, whatever config.json says.
_PAD_ID, _BUCKETS, _FARTHEST = 1, 32, 128


def read_config(settings: Settings) -> Config:
    settings.require("relative_attention_num_buckets", _BUCKETS)
    return bert.read_config(settings)


def build(builder: Builder, config: Config) -> None:
    builder.checkpoint.rename(renamed(_BERTS_NAMES))
    model = MPNet(builder, config)
    model.output(model.encode(roberta.count_positions(model, _PAD_ID), types=None), roberta.HEADS)


class MPNet(bert.Bert):
    def __init__(self, builder: Builder, config: Config) -> None:
        super().__init__(builder, config, "mpnet.")
        name = f"{self.prefix}encoder.relative_attention_bias.weight"
        learned = builder.checkpoint.read(name, _BUCKETS, config.heads)
        bias = learned[_buckets(np.arange(1 - config.positions, config.positions))].T
        self._attention = EncoderAttention(
            self, config.equal_heads, distance_bias=builder.graph.weight(name, bias)
        )

    def self_attention(self, name: str, x: ir.Value) -> ir.Value:
        width = self.config.width
        parts = (read_linear(self.builder, f"{name}.attn.{part}", width, width, bias=True) for part in "qkv")
        weights, bias = map(np.concatenate, zip(*parts, strict=True))
        return self._attention(name, write_linear(self.builder, f"{name}.qkv_proj", x, weights, bias))


def _buckets(distances: NDArray[np.int64]) -> NDArray[np.int64]:
    """Each side has half. Of those, half are for one distance each, and the rest widen geometrically."""
    side, exact, gaps = _BUCKETS // 2, _BUCKETS // 4, np.abs(distances)
    steps = np.log2(np.maximum(gaps, exact) / exact) / np.log2(_FARTHEST / exact) * (side - exact)
    buckets = np.where(gaps < exact, gaps, np.minimum(exact + steps.astype(np.int64), side - 1))
    return np.where(distances > 0, buckets + side, buckets)
