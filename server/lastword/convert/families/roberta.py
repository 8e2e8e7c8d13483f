"""RoBERTa and XLM-RoBERTa: BERT with one token type, and positions that count on from the padding id."""

from dataclasses import dataclass

import onnx_ir as ir

from lastword.convert.families import bert
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.encoder import Encoder, gelu
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("roberta", "xlm-roberta", "camembert")

HEADS = bert.HeadLayout(
    pooler="classifier.dense",
    classifier="classifier.out_proj",
    transform="lm_head.dense",
    transform_norm="lm_head.layer_norm",
    decoder="lm_head.decoder",
    transform_activation=gelu,
)


@dataclass(frozen=True)
class Config(bert.Config):
    pad_id: int


def read_config(settings: Settings) -> Config:
    return Config(**vars(bert.read_config(settings)), pad_id=settings.choice("pad_token_id", (0, 1), 1))


def build(builder: Builder, config: Config) -> None:
    model = bert.Bert(builder, config, "roberta.")
    positions = count_positions(model, config.pad_id)
    model.output(model.encode(positions, builder.graph.constant("token_type", 0)), HEADS)


def count_positions(model: Encoder, padding: int) -> ir.Value:
    """The count passes over padding tokens."""
    graph = model.builder.graph
    axis, pad_id = graph.constant("token_axis", 1), graph.constant("pad_id", padding)
    is_word = graph.op("is_word", "Not", graph.op("is_padding", "Equal", model.ids, pad_id))
    counts = graph.op("counts", "CumSum", graph.op("ones", "Cast", is_word, to=ir.DataType.INT64), axis)
    positions = graph.op("positions", "Where", is_word, graph.op("offset", "Add", counts, pad_id), pad_id)
    return model.unpad("positions", positions)
