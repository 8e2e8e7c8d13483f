"""Moves recurrent layers to our operators, which keep their state in pools of slots."""

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from lastword.runtime.lowering.edits import (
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
from lastword.runtime.stored_graph import read_array

_PAST = 3  # an input of CausalConvWithState and of LinearAttention
_DECAY, _BETA = 4, 5  # LinearAttention's


def page_states(graph: ir.Graph) -> set[ir.Node]:
    """Runs after attention is paged. Returns the nodes that are fit for packed tokens."""
    convs = {_page_conv(graph, node) for node in nodes_of(graph, "CausalConvWithState")}
    return convs | {_page_delta_net(graph, node) for node in nodes_of(graph, "LinearAttention")}


def _page_conv(graph: ir.Graph, node: ir.Node) -> ir.Node:
    check_attributes(node, ("activation", "channels_last"), {"ndim": 1, "dilation": 1})
    weights = constant_at(node, 1)
    if weights is None or node.attributes.get_int("channels_last") != 1:
        raise unsupported(node, "does not have fixed weights and its channels last")
    taps = ir.val(f"{node.outputs[0].name}.taps", const_value=ir.tensor(read_array(weights)[:, 0].T.copy()))
    graph.register_initializer(taps)
    inputs = (node.inputs[0], taps, input_at(node, 2), *_state_inputs(graph, node))
    has_silu = node.attributes.get_string("activation", "none") != "none"
    conv = insert_before(node, "CausalConv", inputs, {"silu": int(has_silu)}, output_count=2)
    replace(node, conv)
    return conv


def _page_delta_net(graph: ir.Graph, node: ir.Node) -> ir.Node:
    """DeltaRule also does what surrounds the rule: the L2 norms, the gates and the gated norm."""
    check_attributes(node, ("q_num_heads", "kv_num_heads", "scale"), {"update_rule": "gated_delta"})
    state, key_heads = _state_inputs(graph, node), node.attributes.get_int("q_num_heads", 0)
    key_size = _key_size(node, state[0])
    qkv, l2_epsilon = _match_qkv(node, key_heads, key_size)
    a, dt_bias, decay_scale, b = _match_gates(node).inputs
    norm = _match_gated_norm(node)
    _, gain, gate = norm.inputs
    attributes = {
        "key_heads": key_heads,
        "scale": node.attributes.get_float("scale") or key_size**-0.5,
        "l2_epsilon": l2_epsilon,
        "norm_epsilon": norm.attributes["epsilon"].value,
    }
    inputs = (qkv, a, b, dt_bias, decay_scale, gate, gain, *state)
    rule = insert_before(norm, "DeltaRule", inputs, attributes, output_count=2)
    rule.name, outputs = node.name, (norm.outputs[0], node.outputs[1])
    ir.convenience.replace_nodes_and_values(graph, norm, [node, norm], [], outputs, rule.outputs)
    return rule


def _state_inputs(graph: ir.Graph, node: ir.Node) -> tuple[ir.Value, ...]:
    past = input_at(node, _PAST)
    if past is None or not past.is_graph_input() or past.dtype != ir.DataType.FLOAT or len(node.outputs) != 2:
        raise unsupported(node, "does not carry its state from a float32 input of the graph to an output")
    return (
        past,
        add_input(graph, "sequence_starts", ir.DataType.INT32, ["sequences_and_one"]),
        add_input(graph, "state_slots", ir.DataType.INT32, ["sequences", 2]),
    )


def _key_size(node: ir.Node, past: ir.Value) -> int:
    match list(past.shape or ()):
        case [_, int(heads), int(key_size), _] if heads >= node.attributes.get_int("q_num_heads", 0):
            return key_size
    raise unsupported(node, "does not have a state of fixed size for each value head")


def _match_qkv(node: ir.Node, heads: int, size: int) -> tuple[ir.Value | None, float]:
    """The value that is split into Q, K and V, and the epsilon of the L2 norms that Q and K go through."""
    q, k = (_match_l2_norm(value, heads, size) for value in node.inputs[:2])
    split = producer_of(node.inputs[2], "Split")
    if (
        not (q and k and split)
        or tuple(split.outputs) != (q[0], k[0], node.inputs[2])
        or split.attributes.get_int("axis") != -1
        or q[1] != k[1]
    ):
        raise unsupported(node, "does not take Q, K and V from one Split, with each head of Q and K normed")
    return split.inputs[0], q[1]


def _match_l2_norm(value: ir.Value | None, heads: int, size: int) -> tuple[ir.Value | None, float] | None:
    """If `value` is some x with each head scaled to length 1, gives x and the epsilon."""
    join = producer_of(value, "Reshape")
    norm = join and producer_of(join.inputs[0], "SimplifiedLayerNormalization")
    split = norm and producer_of(norm.inputs[0], "Reshape")
    if not (join and norm and split):
        return None
    check_attributes(norm, ("epsilon",), {"axis": -1, "stash_type": 1})
    gain = np.full(size, size**-0.5, np.float32)
    if not (_takes(split, [0, 0, heads, size]) and _takes(norm, gain) and _takes(join, [0, 0, -1])):
        return None
    return split.inputs[0], norm.attributes.get_float("epsilon", 1e-5) * size


def _takes(node: ir.Node, constant: ArrayLike) -> bool:
    operand = constant_at(node, 1)
    return operand is not None and np.array_equal(read_array(operand), constant)


def _match_gates(node: ir.Node) -> ir.Node:
    gates = producer_of(input_at(node, _DECAY), "LinearAttentionGate")
    if gates is None or tuple(gates.outputs) != (node.inputs[_DECAY], input_at(node, _BETA)):
        raise unsupported(node, "does not take its decay and beta from one LinearAttentionGate")
    return gates


def _match_gated_norm(node: ir.Node) -> ir.Node:
    match list(node.outputs[0].uses()):
        case [(norm, 0)] if norm.op_type == "GatedRMSNorm" and "epsilon" in norm.attributes:
            check_attributes(norm, ("epsilon",), {"activation": "silu"})
            return norm
    raise unsupported(node, "does not feed a GatedRMSNorm alone")
