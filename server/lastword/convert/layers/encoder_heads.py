"""What follows an encoder's last layer, for each `EncoderOutput`. States come as [real tokens, width]."""

import numpy as np
import onnx_ir as ir

from lastword.convert.layers.encoder import TOKENS, Activation, Encoder
from lastword.convert.layers.linear import write_linear

_WORDS_AT_ONCE = 2048  # a whole vocabulary's logits for 8,192 tokens would take gigabytes


class EncoderHeads:
    def __init__(self, model: Encoder) -> None:
        self._model, self._config = model, model.config
        self._builder, self._graph = model.builder, model.builder.graph

    def output_states(self, states: ir.Value) -> None:
        padded = self._model.pad("states", states)
        self._graph.output(padded, "last_hidden_state", (*TOKENS, self._config.width))

    def output_text_logits(self, classifier: str, pooled: ir.Value) -> None:
        labels = self._config.labels
        self._graph.output(self.dense(classifier, pooled, labels), "logits", (TOKENS[0], labels))

    def output_token_logits(self, classifier: str, states: ir.Value) -> None:
        labels = self._config.labels
        padded = self._model.pad("logits", self.dense(classifier, states, labels))
        self._graph.output(padded, "logits", (*TOKENS, labels))

    def output_vocabulary_logits(
        self, decoder: str, table: str, states: ir.Value, *, bias: bool = True
    ) -> None:
        """A tied `decoder` is not saved: its weights are `table`'s, and its bias may be its parent's."""
        graph, checkpoint, words = self._graph, self._builder.checkpoint, self._config.vocabulary
        matrix = decoder if f"{decoder}.weight" in checkpoint else table
        pieces = checkpoint.pieces(f"{matrix}.weight", words, self._config.width, rows=_WORDS_AT_ONCE)
        axis, largest = graph.constant("max_axis", [1]), []
        for index, weights in enumerate(pieces):
            name = f"{decoder}.{index}"
            padded = self._model.pad(name, write_linear(self._builder, name, states, weights))
            largest.append(graph.op(f"{name}/largest", "ReduceMax", padded, axis, keepdims=0))
        logits = graph.op(decoder, "Concat", *largest, axis=1)
        if bias:
            holder = decoder if f"{decoder}.bias" in checkpoint else decoder.rpartition(".")[0] or decoder
            logits = graph.op(
                f"{decoder}/biased", "Add", logits, self._builder.copy_weight(f"{holder}.bias", words)
            )
        graph.output(logits, "max_logits", (TOKENS[0], words))

    def pool(self, name: str, states: ir.Value, activation: Activation) -> ir.Value:
        """BERT's pooler: each text's first token, through a dense layer."""
        return activation(
            self._graph, "pooled", self.dense(name, self.first_tokens(states), self._config.width)
        )

    def first_tokens(self, states: ir.Value) -> ir.Value:
        padded = self._model.pad("states", states)
        return self._graph.op("first_token", "Gather", padded, self._graph.constant("first", 0), axis=1)

    def means(self, states: ir.Value) -> ir.Value:
        """By a running sum, since the order of a ReduceSum's terms depends on the padding."""
        graph = self._graph
        sums = graph.op(
            "mean/sums", "CumSum", self._model.pad("states", states), graph.constant("mean.axis", 1)
        )
        mask = graph.op("mean/mask", "Cast", self._model.mask, to=ir.DataType.INT64)
        lengths = graph.op("mean/lengths", "ReduceSum", mask, graph.constant("mean.axes", [1]))
        last = graph.op("mean/last", "Sub", lengths, graph.constant("mean.one", 1))
        totals = graph.op("mean/totals", "GatherND", sums, last, batch_dims=1)
        return graph.op("mean", "Div", totals, graph.op("mean/counts", "Cast", lengths, to=ir.DataType.FLOAT))

    def dense(self, name: str, x: ir.Value, outputs: int, *, bias: bool = True) -> ir.Value:
        """Always fp32: it is small, or sees one row for each text, and every score goes through it."""
        builder = self._builder
        weights = builder.copy_weight(f"{name}.weight", outputs, self._config.width)
        biases = builder.checkpoint.read(f"{name}.bias", outputs) if bias else np.zeros(outputs, np.float32)
        return self._graph.op(name, "Gemm", x, weights, self._graph.weight(f"{name}.bias", biases), transB=1)
