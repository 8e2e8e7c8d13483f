"""Turns our recurrent operators into stock ones, which take packed tokens but know nothing of pools.

So a step gathers each sequence's state from one slot, and scatters the new state to another, in place.
"""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from lastword.runtime.lowering.cuda import emit, give_way
from lastword.runtime.lowering.edits import add_input, constant_at, nodes_of, unsupported
from lastword.runtime.signature import Signature
from lastword.runtime.stored_graph import read_array


def use_stock_recurrence(graph: ir.Graph, signature: Signature) -> Signature:
    """The stock operators keep a state with its last two axes swapped."""
    for node in nodes_of(graph, "CausalConv"):
        _replace_conv(node)
    for node in nodes_of(graph, "DeltaRule"):
        _replace_delta_rule(node)
    graph.inputs[:] = [value for value in graph.inputs if value.name != "state_slots"]
    states = (replace(each, shape=(*each.shape[:-2], *each.shape[:-3:-1])) for each in signature.states)
    signature = replace(signature, states=tuple(states))
    shapes = {state.input_name: state.shape for state in signature.states}
    for value in graph.inputs:
        if value.name in shapes:
            value.shape = ir.Shape(["slots", *shapes[value.name]])
    return signature


def _replace_conv(node: ir.Node) -> None:
    x, _, bias, pool, starts, _ = node.inputs
    weights = _fixed(node, 1).T[:, None].copy()  # [channels, 1, taps]
    activation = {"activation": "silu" if node.attributes.get_int("silu") else "none"}
    inputs = x, weights, starts, bias, _read(node, pool)
    y = emit(node, "com.microsoft.VarlenCausalConvWithState", *inputs, attributes=activation)
    give_way(node, y, _write(node, pool, y))


def _replace_delta_rule(node: ir.Node) -> None:
    qkv, a, b, dt_bias, _, gate, gain, pool, starts, _ = node.inputs
    assert pool is not None
    assert pool.shape is not None
    value_heads, key_size, value_size = (int(str(size)) for size in pool.shape[1:])
    key_heads, attributes = node.attributes.get_int("key_heads", 0), node.attributes

    def heads(first: int, count: int, size: int) -> ir.Value:
        part = emit(node, "Slice", qkv, [first], [first + count * size], [-1])
        return emit(node, "Reshape", part, [-1, count, size])

    # The operator's own L2 norm has another epsilon than the models were trained with.
    length = np.full(key_size, key_size**-0.5, np.float32)
    epsilon = {"epsilon": attributes.get_float("l2_epsilon", 0) / key_size}
    q, k = (
        emit(
            node,
            "SimplifiedLayerNormalization",
            heads(first, key_heads, key_size),
            length,
            attributes=epsilon,
        )
        for first in (0, key_heads * key_size)
    )
    v = heads(2 * key_heads * key_size, value_heads, value_size)
    with np.errstate(divide="ignore"):
        a_log = np.log(-_fixed(node, 4))
    gates = {
        "gate_activation": "softplus",
        "beta_activation": "sigmoid",
        "scale": attributes.get_float("scale"),
    }
    inputs = q, k, v, starts, a, b, _read(node, pool), a_log, dt_bias
    read = emit(node, "com.microsoft.GatedDeltaNet", *inputs, attributes=gates)
    written = _write(node, pool, read)
    joined = emit(node, "Reshape", read, [-1, value_heads * value_size])
    epsilon = {"epsilon": attributes.get_float("norm_epsilon", 0)}
    give_way(node, emit(node, "com.microsoft.GatedRMSNorm", joined, gain, gate, attributes=epsilon), written)


def _read(node: ir.Node, pool: ir.Value | None) -> ir.Value:
    assert node.graph is not None
    return emit(
        node, "Gather", pool, add_input(node.graph, "slots_to_read", ir.DataType.INT64, ["sequences"])
    )


def _write(node: ir.Node, pool: ir.Value | None, result: ir.Value) -> ir.Value:
    """Stores the state that comes with `result`."""
    operator = result.producer()
    assert node.graph is not None
    assert operator is not None
    operator.resize_outputs(2)
    operator.outputs[1].name = f"{result.name}.state"
    slots = add_input(node.graph, "slots_to_write", ir.DataType.INT64, ["sequences", 1])
    return emit(node, "ScatterND", pool, slots, operator.outputs[1])


def _fixed(node: ir.Node, index: int) -> np.typing.NDArray[np.float32]:
    if (tensor := constant_at(node, index)) is None:
        raise unsupported(node, "does not have fixed weights")
    return read_array(tensor)
