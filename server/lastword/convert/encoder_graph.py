"""Writes BERT and its relatives with ONNX Runtime's fused operators, under the ecosystem's names.

`input_ids`, `attention_mask` and, for BERT, `token_type_ids` are [batch, tokens]. An encoder gives
`last_hidden_state` [batch, tokens, width], and a cross-encoder `logits` [batch, 1].

Inside, the activations are [real tokens of the whole batch, width]. Only attention sees padding, so texts
of different lengths share the matmuls, which are most of the work, and waste none of them.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from lastword.convert.graph_writer import MICROSOFT, GraphWriter
from lastword.convert.layers.linear import write_matrix
from lastword.convert.sources.checkpoint import Checkpoint
from lastword.modelfiles.model_config import check_buildable
from lastword.modelfiles.settings import Settings

FAMILIES = ("bert", "roberta", "xlm-roberta")

_IDS = ("batch_size", "sequence_length")
# Each adds the bias as well.
_ACTIVATIONS = {"gelu": "BiasGelu", "gelu_new": "FastGelu", "gelu_pytorch_tanh": "FastGelu"}


@dataclass(frozen=True)
class EncoderArchitecture:
    is_roberta: bool
    is_cross_encoder: bool
    vocabulary: int
    positions: int
    token_types: int
    pad_id: int
    layers: int
    width: int
    heads: int
    mlp_width: int
    activation: str
    epsilon: float


def read_encoder_architecture(settings: Settings, *, is_cross_encoder: bool) -> EncoderArchitecture:
    is_roberta = settings.choice("model_type", FAMILIES) != "bert"
    settings.require("position_embedding_type", "absolute")
    for name in ("is_decoder", "is_causal", "add_cross_attention"):
        settings.require(name, False)
    settings.forbid("auto_map")
    check_buildable(settings)
    width, heads = settings.count("hidden_size"), settings.count("num_attention_heads")
    if width % heads:
        raise settings.error("num_attention_heads", "must divide hidden_size")
    return EncoderArchitecture(
        is_roberta=is_roberta,
        is_cross_encoder=is_cross_encoder,
        vocabulary=settings.count("vocab_size"),
        positions=settings.count("max_position_embeddings"),
        token_types=settings.count("type_vocab_size", 2),
        pad_id=settings.choice("pad_token_id", (0, 1), 1) if is_roberta else 0,
        layers=settings.count("num_hidden_layers"),
        width=width,
        heads=heads,
        mlp_width=settings.count("intermediate_size"),
        activation=_ACTIVATIONS[settings.choice("hidden_act", tuple(_ACTIVATIONS), "gelu")],
        epsilon=settings.number("layer_norm_eps", 1e-12),
    )


class _Padding:
    """Moves values between [batch, tokens, ...] and [real tokens, ...]."""

    def __init__(self, graph: GraphWriter, mask: ir.Value) -> None:
        self._graph = graph
        self.mask = graph.op("mask", "Cast", mask, to=ir.DataType.INT32)
        self._places = graph.op("places", "Transpose", graph.op("real", "NonZero", mask))  # [real tokens, 2]
        flat = graph.op("flat_mask", "Reshape", mask, graph.constant("flat", [-1]))
        counts = graph.op("real_so_far", "CumSum", flat, graph.constant("flat_axis", 0))
        rows = graph.op("flat_rows", "Sub", counts, graph.constant("one", 1))
        # Padding repeats the token before it, so not even a NaN can cross from one text to another.
        self._rows = graph.op("rows", "Reshape", rows, graph.op("mask_shape", "Shape", mask))

    def remove(self, name: str, x: ir.Value) -> ir.Value:
        return self._graph.op(f"{name}/packed", "GatherND", x, self._places)

    def restore(self, name: str, x: ir.Value) -> ir.Value:
        return self._graph.op(f"{name}/padded", "Gather", x, self._rows)


class EncoderGraph:
    def __init__(
        self, graph: GraphWriter, checkpoint: Checkpoint, architecture: EncoderArchitecture, precision: str
    ) -> None:
        self._graph = graph
        self._checkpoint = checkpoint
        self._model = architecture
        self._precision = precision
        # A checkpoint that was saved with a head keeps the encoder under its family's name.
        family = "roberta." if architecture.is_roberta else "bert."
        self._prefix = family if f"{family}embeddings.word_embeddings.weight" in checkpoint else ""

    def write(self, layers: Iterable[int]) -> None:
        graph = self._graph
        ids = graph.input("input_ids", ir.DataType.INT64, _IDS)
        padding = _Padding(graph, graph.input("attention_mask", ir.DataType.INT64, _IDS))
        x = self._embed(f"{self._prefix}embeddings", ids, padding)
        for index in layers:
            layer = f"{self._prefix}encoder.layer.{index}"
            x = self._mlp(layer, self._attention(f"{layer}.attention", x, padding))
        states = padding.restore("states", x)
        if self._model.is_cross_encoder:
            graph.output(self._score(states), "logits", (_IDS[0], 1))
        else:
            graph.output(states, "last_hidden_state", (*_IDS, self._model.width))

    def _embed(self, name: str, ids: ir.Value, padding: _Padding) -> ir.Value:
        graph, model = self._graph, self._model
        positions = padding.remove("positions", self._positions(ids))
        if model.is_roberta:
            types = graph.constant("token_type", 0)
        else:
            types = padding.remove("types", graph.input("token_type_ids", ir.DataType.INT64, _IDS))
        ids = padding.remove("ids", ids)
        words = self._look_up(f"{name}.word_embeddings", model.vocabulary, ids, self._precision)
        types = self._look_up(f"{name}.token_type_embeddings", model.token_types, types, "fp32")
        positions = self._look_up(f"{name}.position_embeddings", model.positions, positions, "fp32")
        return self._add_and_norm(f"{name}.LayerNorm", words, types, positions)

    def _positions(self, ids: ir.Value) -> ir.Value:
        """BERT counts from 0. RoBERTa counts on from its padding id, and passes over padding tokens."""
        graph = self._graph
        axis = graph.constant("token_axis", 1)
        if not self._model.is_roberta:
            one = ir.tensor(np.ones(1, np.int64))
            ones = graph.op("ones", "ConstantOfShape", graph.op("shape", "Shape", ids), value=one)
            return graph.op("positions", "CumSum", ones, axis, exclusive=1)
        pad_id = graph.constant("pad_id", self._model.pad_id)
        is_word = graph.op("is_word", "Not", graph.op("is_padding", "Equal", ids, pad_id))
        counts = graph.op("counts", "CumSum", graph.op("ones", "Cast", is_word, to=ir.DataType.INT64), axis)
        return graph.op("positions", "Where", is_word, graph.op("offset", "Add", counts, pad_id), pad_id)

    def _attention(self, name: str, x: ir.Value, padding: _Padding) -> ir.Value:
        width = self._model.width
        parts = [f"{name}.self.{part}" for part in ("query", "key", "value")]
        biases = np.concatenate([self._checkpoint.read(f"{part}.bias", width) for part in parts])
        attended = self._graph.op(
            f"{name}.self",
            f"{MICROSOFT}.MultiHeadAttention",
            *(padding.restore(part, self._multiply(part, x, width, width)) for part in parts),
            self._graph.weight(f"{name}.self.bias", biases),
            padding.mask,
            num_heads=self._model.heads,
        )
        return self._output(f"{name}.output", padding.remove(name, attended), width, residual=x)

    def _mlp(self, name: str, x: ir.Value) -> ir.Value:
        model, dense = self._model, f"{name}.intermediate.dense"
        hidden = self._graph.op(
            f"{name}.intermediate",
            f"{MICROSOFT}.{model.activation}",
            self._multiply(dense, x, model.mlp_width, model.width),
            self._vector(f"{dense}.bias", model.mlp_width),
        )
        return self._output(f"{name}.output", hidden, model.mlp_width, residual=x)

    def _output(self, name: str, x: ir.Value, inputs: int, *, residual: ir.Value) -> ir.Value:
        width = self._model.width
        x = self._multiply(f"{name}.dense", x, width, inputs)
        x = self._graph.op(f"{name}/biased", "Add", x, self._vector(f"{name}.dense.bias", width))
        return self._add_and_norm(f"{name}.LayerNorm", x, residual)

    def _score(self, x: ir.Value) -> ir.Value:
        graph = self._graph
        pooler, head = (
            ("classifier.dense", "classifier.out_proj")
            if self._model.is_roberta
            else (f"{self._prefix}pooler.dense", "classifier")
        )
        first = graph.op("first_token", "Gather", x, graph.constant("first", 0), axis=1)
        return self._head(head, graph.op("pooled", "Tanh", self._head(pooler, first, self._model.width)), 1)

    def _head(self, name: str, x: ir.Value, outputs: int) -> ir.Value:
        """Always fp32: it is small, and every score goes through it."""
        weights = self._graph.weight(f"{name}.weight", self._weights(name, outputs, self._model.width))
        return self._graph.op(name, "Gemm", x, weights, self._vector(f"{name}.bias", outputs), transB=1)

    def _add_and_norm(self, name: str, *terms: ir.Value) -> ir.Value:
        roles = ("gamma", "beta") if f"{name}.gamma" in self._checkpoint else ("weight", "bias")
        scale, shift = (self._vector(f"{name}.{role}", self._model.width) for role in roles)
        # On the CPU, SkipLayerNormalization is several times slower than its parts.
        x = self._graph.op(f"{name}/sum", "Sum", *terms)
        return self._graph.op(name, "LayerNormalization", x, scale, shift, epsilon=self._model.epsilon)

    def _multiply(self, name: str, x: ir.Value, outputs: int, inputs: int) -> ir.Value:
        matrix = write_matrix(self._graph, name, self._weights(name, outputs, inputs), self._precision)
        return matrix.multiply(name, x)

    def _look_up(self, name: str, rows: int, ids: ir.Value, precision: str) -> ir.Value:
        weights = self._weights(name, rows, self._model.width)
        return write_matrix(self._graph, name, weights, precision, is_table=True).look_up(name, ids)

    def _weights(self, name: str, rows: int, columns: int) -> NDArray[np.float32]:
        return self._checkpoint.read(f"{name}.weight", rows, columns)

    def _vector(self, name: str, size: int) -> ir.Value:
        return self._graph.weight(name, self._checkpoint.read(name, size))
