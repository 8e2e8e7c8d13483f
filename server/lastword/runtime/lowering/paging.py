"""Gives a graph its packed inputs, paged caches, and logits for chosen rows only."""

from collections.abc import Iterable

import onnx_ir as ir

from lastword.kernels import DOMAIN
from lastword.runtime.lowering.accepted import holds_state, is_fixed
from lastword.runtime.lowering.edits import (
    CannotLower,
    add_input,
    check_attributes,
    constant_at,
    input_at,
    insert_before,
    nodes_of,
    producer_of,
    replace,
    unsupported,
)
from lastword.runtime.signature import CacheTensor, group_of, table_name
from lastword.runtime.stored_graph import read_array

_CARRIED_OVER = ("num_heads", "kv_num_heads", "scale", "do_rotary", "local_window_size", "softcap")
_NEUTRAL = {"rotary_interleaved": 0, "smooth_softmax": 0, "causal": 1}

# GroupQueryAttention's inputs.
_KEY, _VALUE, _PAST_KEY, _PAST_VALUE, _COS, _SIN, _SINKS = 1, 2, 3, 4, 7, 8, 11
_LEFT_OUT = 4  # com.microsoft.PagedAttention's optional inputs between head_sink and attention_metadata
_SHARED, _ROWS = "SharedAttention", 11  # and its input that says which tokens the queries are for


def page_attention(graph: ir.Graph, domain: str) -> set[ir.Node]:
    """Returns the nodes, ours or com.microsoft's, that replace GroupQueryAttention."""
    nodes = nodes_of(graph, "GroupQueryAttention")
    if not nodes:
        raise CannotLower("the graph has no GroupQueryAttention node")
    for value in graph.inputs:
        if value.name in ("input_ids", "position_ids"):
            value.shape = ir.Shape(["tokens"])
    for node in nodes:
        _check_attention(node, ir.DataType.FLOAT if domain == DOMAIN else ir.DataType.FLOAT16)
    return {_page(graph, node, domain) for node in nodes}


def _page(graph: ir.Graph, node: ir.Node, domain: str) -> ir.Node:
    table = table_name(group_of(node))
    inputs = [
        *node.inputs[: _PAST_VALUE + 1],
        add_input(graph, "sequence_starts", ir.DataType.INT32, ["sequences_and_one"]),
        add_input(graph, "past_lengths", ir.DataType.INT32, ["sequences"]),
        add_input(graph, table, ir.DataType.INT32, ["sequences", f"{table}_width"]),
        *_tables(node),
    ]
    op_type, sinks, writer = "PagedAttention", input_at(node, _SINKS), cache_writer(node)
    if domain == DOMAIN:
        inputs.append(sinks)
        if writer:
            op_type, inputs[_KEY], inputs[_VALUE] = _SHARED, None, None
    else:
        # Without the metadata, every node would wait for the GPU to learn the lengths.
        metadata = add_input(graph, "attention_metadata", ir.DataType.INT32, [3])
        inputs += [None, sinks, *[None] * _LEFT_OUT, metadata]
        if writer:  # the stock operator must store something, so it stores the same again
            inputs[_KEY], inputs[_VALUE] = writer.inputs[_KEY], writer.inputs[_VALUE]
    attributes = {name: node.attributes[name] for name in _CARRIED_OVER if name in node.attributes}
    paged = insert_before(node, op_type, inputs, attributes, domain=domain, output_count=len(node.outputs))
    replace(node, paged)
    return paged


def cache_writer(attention: ir.Node) -> ir.Node | None:
    """The earlier layer's node, if this one shares its cache."""
    past = input_at(attention, _PAST_KEY)
    return producer_of(past, "GroupQueryAttention") or producer_of(past, "PagedAttention")


def declare_pools(graph: ir.Graph, caches: Iterable[CacheTensor], block_tokens: int) -> None:
    """Each cache becomes a pool of blocks, which all sequences share."""
    values = {value.name: value for value in (*graph.inputs, *graph.outputs)}
    for cache in caches:
        past, present = values[cache.input_name], values[cache.output_name]
        past.shape = ir.Shape(["blocks", block_tokens, cache.heads, cache.head_size])
        past.type = present.type = ir.TensorType(ir.DataType.from_numpy(cache.dtype))


def _tables(node: ir.Node) -> list[ir.Value | None]:
    return [input_at(node, index) if node.attributes.get_int("do_rotary") else None for index in (_COS, _SIN)]


def _check_attention(node: ir.Node, dtype: ir.DataType) -> None:
    check_attributes(node, _CARRIED_OVER, _NEUTRAL)
    tables, writer = _tables(node), cache_writer(node)
    if node.attributes.get_int("do_rotary") and not all(table and is_fixed(table) for table in tables):
        raise unsupported(node, "has no fixed rotary tables")
    others = (value for index, value in enumerate(node.inputs) if index > _SIN and index != _SINKS)
    if any(others) or not is_fixed(input_at(node, _SINKS)) or len(node.outputs) != (1 if writer else 3):
        raise unsupported(node, "has inputs or outputs that paged attention lacks")
    pasts = node.inputs[_PAST_KEY : _PAST_VALUE + 1]
    if writer is None:
        if not all(past and past.is_graph_input() and past.dtype == dtype for past in pasts):
            raise unsupported(node, f"does not take its cache from {dtype.numpy()} inputs of the graph")
    elif not (
        (tuple(pasts), group_of(node), tables) == (writer.outputs[1:], group_of(writer), _tables(writer))
        and all(_has_no_tokens(node.inputs[index]) and writer.inputs[index] for index in (_KEY, _VALUE))
    ):
        raise unsupported(node, "does more than read another layer's cache as that layer does")


def _has_no_tokens(value: ir.Value | None) -> bool:
    """Whether it is x[:, 0:0], perhaps in another type."""
    cast = producer_of(value, "Cast")
    node = producer_of(cast.inputs[0] if cast else value, "Slice")
    bounds = [constant_at(node, index) for index in (1, 2, 3)] if node else []
    return [read_array(bound).tolist() for bound in bounds if bound is not None] == [[0], [0], [1]]


def select_logit_rows(graph: ir.Graph) -> None:
    """After the last node that writes state no token affects another, so only the wanted rows go on."""
    rows = add_input(graph, "logit_rows", ir.DataType.INT64, ["rows"])
    nodes = list(graph)
    cut = max(index for index, node in enumerate(nodes) if holds_state(node) and node.op_type != _SHARED) + 1
    tail = set(nodes[cut:])
    if any(value.name == "logits" and value.producer() not in tail for value in graph.outputs):
        raise CannotLower("the logits come before the last attention")
    selected: dict[ir.Value, ir.Value] = {}
    for node in nodes[cut:]:
        for index, value in enumerate(node.inputs[:1] if node.op_type == _SHARED else node.inputs):
            if value is None or is_fixed(value) or value.producer() in tail:
                continue
            if value not in selected:
                selected[value] = insert_before(nodes[cut], "Gather", (value, rows), domain="").outputs[0]
            node.replace_input_with(index, selected[value])
        if node.op_type == _SHARED:
            node.resize_inputs(_ROWS + 1)
            node.replace_input_with(_ROWS, rows)
