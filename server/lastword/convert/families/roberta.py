"""RoBERTa and XLM-RoBERTa: BERT with one token type, and positions that count on from the padding id."""

from dataclasses import dataclass

import onnx_ir as ir

from lastword.convert.families import bert
from lastword.convert.graph_writer import GraphWriter
from lastword.convert.layers.builder import Builder
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("roberta", "xlm-roberta")


@dataclass(frozen=True)
class Config(bert.Config):
    pad_id: int


def read_config(settings: Settings) -> Config:
    return Config(**vars(bert.read_config(settings)), pad_id=settings.choice("pad_token_id", (0, 1), 1))


def build(builder: Builder, config: Config) -> None:
    model = bert.Bert(builder, config, "roberta.")
    positions = model.unpad("positions", _positions(builder.graph, model.ids, config))
    states = model.encode(positions, builder.graph.constant("token_type", 0))
    if config.is_cross_encoder:
        model.output_score(model.classify(states, "classifier.dense", "classifier.out_proj"))
    else:
        model.output_states(states)


def _positions(graph: GraphWriter, ids: ir.Value, config: Config) -> ir.Value:
    """The count passes over padding tokens."""
    axis, pad_id = graph.constant("token_axis", 1), graph.constant("pad_id", config.pad_id)
    is_word = graph.op("is_word", "Not", graph.op("is_padding", "Equal", ids, pad_id))
    counts = graph.op("counts", "CumSum", graph.op("ones", "Cast", is_word, to=ir.DataType.INT64), axis)
    return graph.op("positions", "Where", is_word, graph.op("offset", "Add", counts, pad_id), pad_id)
