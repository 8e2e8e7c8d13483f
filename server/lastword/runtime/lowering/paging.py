"""Gives a graph its packed inputs, paged caches, and logits for chosen rows only."""

from collections.abc import Iterable

import onnx_ir as ir

from lastword.kernels import DOMAIN
from lastword.runtime.lowering.accepted import holds_state, is_fixed
from lastword.runtime.lowering.edits import (
    CannotLower,
    add_input,
    check_attributes,
    input_at,
    insert_before,
    nodes_of,
    replace,
    unsupported,
)
from lastword.runtime.stored_graph import CacheTensor, table_name, window_of

_CARRIED_OVER = ("num_heads", "kv_num_heads", "scale", "do_rotary", "local_window_size")
_NEUTRAL = {"rotary_interleaved": 0, "softcap": 0, "smooth_softmax": 0, "causal": 1}

# GroupQueryAttention's inputs.
_PAST_KEY, _PAST_VALUE, _COS, _SIN = 3, 4, 7, 8
_LEFT_OUT = 6  # com.microsoft.PagedAttention's optional inputs between sin_cache and attention_metadata


def page_attention(graph: ir.Graph, domain: str) -> set[ir.Node]:
    """Returns the PagedAttention nodes, ours or com.microsoft's, that replace GroupQueryAttention."""
    nodes = nodes_of(graph, "GroupQueryAttention")
    if not nodes:
        raise CannotLower("the graph has no GroupQueryAttention node")
    for value in graph.inputs:
        if value.name == "input_ids":
            value.shape = ir.Shape(["tokens"])
    batch = (
        add_input(graph, "sequence_starts", ir.DataType.INT32, ["sequences_and_one"]),
        add_input(graph, "past_lengths", ir.DataType.INT32, ["sequences"]),
    )
    metadata: list[ir.Value | None] = []
    if domain != DOMAIN:  # without it, every node would wait for the GPU to learn the lengths
        metadata = [None] * _LEFT_OUT + [add_input(graph, "attention_metadata", ir.DataType.INT32, [2])]
    written = set()
    for node in nodes:
        _check_attention(node, ir.DataType.FLOAT if domain == DOMAIN else ir.DataType.FLOAT16)
        name = table_name(window_of(node))
        table = add_input(graph, name, ir.DataType.INT32, ["sequences", f"{name}_width"])
        inputs = (*node.inputs[: _PAST_VALUE + 1], *batch, table, *node.inputs[_COS : _SIN + 1], *metadata)
        attributes = {name: node.attributes[name] for name in _CARRIED_OVER if name in node.attributes}
        paged = insert_before(node, "PagedAttention", inputs, attributes, domain=domain, output_count=3)
        replace(node, paged)
        written.add(paged)
    return written


def declare_pools(graph: ir.Graph, caches: Iterable[CacheTensor], block_tokens: int) -> None:
    """Each cache becomes a pool of blocks, which all sequences share."""
    values = {value.name: value for value in (*graph.inputs, *graph.outputs)}
    for cache in caches:
        past, present = values[cache.input_name], values[cache.output_name]
        past.shape = ir.Shape(["blocks", block_tokens, cache.heads, cache.head_size])
        past.type = present.type = ir.TensorType(ir.DataType.from_numpy(cache.dtype))


def _check_attention(node: ir.Node, dtype: ir.DataType) -> None:
    check_attributes(node, _CARRIED_OVER, _NEUTRAL)
    tables = [input_at(node, index) for index in (_COS, _SIN)]
    if node.attributes.get_int("do_rotary") != 1 or not all(table and is_fixed(table) for table in tables):
        raise unsupported(node, "has no fixed rotary tables")
    if any(node.inputs[_SIN + 1 :]) or len(node.outputs) != 3:
        raise unsupported(node, "has inputs or outputs that paged attention lacks")
    for past in node.inputs[_PAST_KEY : _PAST_VALUE + 1]:
        if past is None or not past.is_graph_input() or past.dtype != dtype:
            raise unsupported(node, f"does not take its cache from {dtype.numpy()} inputs of the graph")


def select_logit_rows(graph: ir.Graph) -> None:
    """After the last node with state no token affects another, so only the wanted rows go on."""
    rows = add_input(graph, "logit_rows", ir.DataType.INT64, ["rows"])
    nodes = list(graph)
    cut = max(index for index, node in enumerate(nodes) if holds_state(node)) + 1
    tail = set(nodes[cut:])
    if any(value.name == "logits" and value.producer() not in tail for value in graph.outputs):
        raise CannotLower("the logits come before the last attention")
    selected: dict[ir.Value, ir.Value] = {}
    for node in nodes[cut:]:
        for index, value in enumerate(node.inputs):
            if value is None or is_fixed(value) or value.producer() in tail:
                continue
            if value not in selected:
                selected[value] = insert_before(nodes[cut], "Gather", (value, rows), domain="").outputs[0]
            node.replace_input_with(index, selected[value])
