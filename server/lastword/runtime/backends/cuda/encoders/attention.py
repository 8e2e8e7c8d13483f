"""Makes both stored forms of an encoder's attention PackedMultiHeadAttention, which computes no padding."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from lastword.runtime.backends.cuda.encoders.weights import add_weight
from lastword.runtime.lowering.edits import add_input, constant_at, input_at, insert_before, replace
from lastword.runtime.stored_graph import read_array

ALIGNMENT = 16
"""With a bias, the fused kernel needs the padded length to be a multiple of this."""

_MICROSOFT, _INT32 = "com.microsoft", ir.DataType.INT32
_COS, _SIN, _DISTANCE_BIAS = 2, 3, 4  # EncoderAttention's inputs
_OUT_OF_REACH = -10_000


def attention_feeds(mask: NDArray[np.bool_]) -> dict[str, NDArray[Any]]:
    """From the mask [texts, padded length]. A graph takes those that it needs."""
    span = np.arange(mask.shape[1], dtype=np.int32)
    return {
        # Where each real token would be if padded, and then where the padding would.
        "token_offsets": np.argsort(~mask.ravel(), kind="stable").astype(np.int32).reshape(mask.shape),
        "text_starts": np.cumsum([0, *mask.sum(axis=1)], dtype=np.int32),
        "token_positions": np.nonzero(mask)[1].astype(np.int64)[:, None],
        "key_positions": span,
        "query_positions": span[:, None],
    }


def pack_attention(graph: ir.Graph) -> None:
    biases: dict[Hashable, ir.Value] = {}
    for node in list(graph):
        if node.op_type == "MultiHeadAttention":
            qkv = [padding.inputs[0] for padding in node.predecessors() if padding.op_type == "Gather"]
            [unpadding] = node.successors()
            replace(unpadding, _attend(graph, node, [*qkv, node.inputs[3]], None))
        elif node.op_type == "EncoderAttention":
            form = node.attributes.get_int("reach"), input_at(node, _DISTANCE_BIAS)
            if any(form) and form not in biases:
                biases[form] = _bias(graph, node)
            replace(node, _attend(graph, node, [*_queries_keys_values(graph, node), None], biases.get(form)))


def _attend(graph: ir.Graph, node: ir.Node, inputs: list[ir.Value | None], bias: ir.Value | None) -> ir.Node:
    offsets = add_input(graph, "token_offsets", _INT32, ["texts", "padded_length"])
    starts = add_input(graph, "text_starts", _INT32, ["texts_and_one"])
    attributes = {name: node.attributes[name] for name in ("num_heads", "scale") if name in node.attributes}
    inputs = [*inputs, offsets, starts, bias]
    return insert_before(node, "PackedMultiHeadAttention", inputs, attributes, domain=_MICROSOFT)


def _queries_keys_values(graph: ir.Graph, node: ir.Node) -> list[ir.Value]:
    """The operator has no RoPE, and no heads that share keys."""
    heads, kv_heads = (node.attributes.get_int(name, 0) for name in ("num_heads", "kv_num_heads"))
    cos = constant_at(node, _COS)

    def op(op_type: str, *inputs: ir.Value | None, domain: str = "", **attributes: int) -> ir.Value:
        return insert_before(node, op_type, inputs, attributes, domain=domain).outputs[0]

    def integers(name: str, values: Any) -> ir.Value:
        return add_weight(graph, f"{node.name}/{name}", ir.tensor(np.array(values, np.int64)))

    if cos is None:
        assert heads == kv_heads
        split = insert_before(
            node, "Split", node.inputs[:1], {"axis": 1, "num_outputs": 3}, domain="", output_count=3
        )
        return list(split.outputs)

    size = 2 * cos.shape.numpy()[1]
    sizes = integers("sizes", np.array([heads, kv_heads, kv_heads]) * size)
    split = insert_before(node, "Split", (node.inputs[0], sizes), {"axis": 1}, domain="", output_count=3)
    queries, keys, values = split.outputs
    positions, axis = (
        add_input(graph, "token_positions", ir.DataType.INT64, ["tokens", 1]),
        integers("axis", [1]),
    )

    def rotated(x: ir.Value, count: int) -> ir.Value:
        """Each token as a sequence of its own."""
        inputs = op("Unsqueeze", x, axis), positions, node.inputs[_COS], node.inputs[_SIN]
        return op("Squeeze", op("RotaryEmbedding", *inputs, domain=_MICROSOFT, num_heads=count), axis)

    queries, keys = rotated(queries, heads), rotated(keys, kv_heads)
    if kv_heads < heads:
        owners = np.arange(kv_heads * size).reshape(kv_heads, size).repeat(heads // kv_heads, axis=0)
        columns = integers("columns", owners.ravel())
        keys, values = (op("Gather", x, columns, axis=1) for x in (keys, values))
    return [queries, keys, values]


def _bias(graph: ir.Graph, node: ir.Node) -> ir.Value:
    """[1, heads or 1, queries, keys] for all texts, out of a table by distance. A window is such a table."""
    if (learned := constant_at(node, _DISTANCE_BIAS)) is not None:
        table = read_array(learned)
    else:
        cos = constant_at(node, _COS)
        assert cos is not None
        gaps = np.abs(np.arange(1 - cos.shape.numpy()[0], cos.shape.numpy()[0]))[None]
        table = np.where(gaps > node.attributes.get_int("reach", 0), _OUT_OF_REACH, 0).astype(np.float32)
    table = np.pad(table, [(0, 0), (ALIGNMENT, ALIGNMENT)])[None]
    middle = add_weight(graph, f"{node.name}/middle", ir.tensor(np.array(table.shape[-1] // 2, np.int32)))
    keys = add_input(graph, "key_positions", _INT32, ["padded_length"])
    queries = add_input(graph, "query_positions", _INT32, ["padded_length", 1])
    [shifted] = insert_before(node, "Add", (keys, middle), domain="").outputs
    [entries] = insert_before(node, "Sub", (shifted, queries), domain="").outputs
    by_distance = add_weight(graph, f"{node.name}/by_distance", ir.tensor(table))
    return insert_before(node, "Gather", (by_distance, entries), {"axis": 2}, domain="").outputs[0]
