"""Folds the small nodes on either side of a Linear into it; linear.c lists what it can take on.

Each node saved is a pass over memory in a long step, and in a short one a pause in the reading of weights.
"""

from collections.abc import Sequence

import onnx_ir as ir

from lastword.kernels import Activation
from lastword.kernels.packing import PANEL
from lastword.runtime.lowering.accepted import is_fixed
from lastword.runtime.lowering.edits import input_at, insert_before, nodes_of, producer_of
from lastword.runtime.stored_graph import read_array

_GAIN, _BIAS, _RESIDUAL = 2, 3, 4  # Linear's optional inputs
_DEFAULT_EPSILON = {"SimplifiedLayerNormalization": 1e-5, "SkipSimplifiedLayerNormalization": 1e-12}


def fuse_into_linears(graph: ir.Graph) -> None:
    """What follows a Linear is folded in the order in which the operator applies it."""
    for node in nodes_of(graph, "SkipSimplifiedLayerNormalization"):
        _split_sum_from_norm(node)
    for node in nodes_of(graph, "GatedActivation"):
        _fold_gate(node)
    for node in nodes_of(graph, "Add"):
        _fold_term(node, _BIAS)
    for node in nodes_of(graph, "Gelu"):
        _fold_gelu(node)
    for node in nodes_of(graph, "Sum"):
        _fold_term(node, _RESIDUAL)
    but_the_head = nodes_of(graph, "Linear")[:-1]  # a decoder that embeds needs what goes into the head
    for node in nodes_of(graph, "Mul"):
        _fold_gain(node, but_the_head)
    for node in nodes_of(graph, "SimplifiedLayerNormalization"):
        _fold_norm(node, but_the_head)


def _split_sum_from_norm(node: ir.Node) -> None:
    if input_at(node, 3) or any(statistic.uses() for statistic in node.outputs[1:3]):
        return
    [total] = insert_before(node, "Sum", node.inputs[:2], domain="").outputs
    norm = insert_before(
        node, "SimplifiedLayerNormalization", (total, node.inputs[2]), {"epsilon": _epsilon(node)}, domain=""
    )
    for old, new in zip(node.outputs[::3], (norm.outputs[0], total), strict=False):
        _hand_over(old, new)
    _remove(node)


def _fold_gate(node: ir.Node) -> None:
    linear = _private_linear(node.inputs[0])
    if linear and linear.attributes.get_int("outputs", 0) % (2 * PANEL) == 0:
        linear.attributes.add(ir.AttrInt64("gated", 1))
        linear.attributes.add(node.attributes["activation"])
        _absorb(linear, node)


def _fold_gelu(node: ir.Node) -> None:
    linear = _private_linear(node.inputs[0])
    if linear and "activation" not in linear.attributes:
        is_exact = node.attributes.get_string("approximate", "none") == "none"
        linear.attributes.add(ir.AttrInt64("activated", 1))
        linear.attributes.add(
            ir.AttrInt64("activation", Activation.GELU if is_exact else Activation.GELU_TANH)
        )
        _absorb(linear, node)


def _fold_term(node: ir.Node, port: int) -> None:
    """A Sum is never a stranger's, since lowering accepts none, and so its terms have one shape."""
    for result, term in (node.inputs, node.inputs[::-1]) if len(node.inputs) == 2 else ():
        linear = _private_linear(result)
        if (
            linear
            and not any(linear.inputs[port:])
            and (port == _RESIDUAL or _is_vector(term, _width(linear)))
        ):
            _connect(linear, port, term)
            _absorb(linear, node)
            return


def _fold_gain(product: ir.Node, linears: list[ir.Node]) -> None:
    x, gain = product.inputs
    if not is_fixed(x) and (takers := _takers_of_gain(product.outputs[0], gain, linears)):
        _give_gain(takers, x, gain)
        _remove(product)


def _fold_norm(norm: ir.Node, linears: list[ir.Node]) -> None:
    x, gain = norm.inputs
    if any(statistic.uses() for statistic in norm.outputs[1:]):
        return
    if takers := _takers_of_gain(norm.outputs[0], gain, linears):
        _give_gain(takers, x, gain)
        for linear in takers:
            linear.attributes.add(ir.AttrInt64("normalized", 1))
            linear.attributes.add(ir.AttrFloat32("epsilon", _epsilon(norm)))
        _remove(norm)


def _takers_of_gain(value: ir.Value, gain: ir.Value | None, linears: list[ir.Node]) -> Sequence[ir.Node]:
    """The nodes that use `value`, if all are Linears that could apply `gain` to it themselves."""
    can_all = not value.is_graph_output() and all(
        node in linears
        and port == 0
        and "normalized" not in node.attributes
        and _is_vector(gain, _inputs(node))
        for node, port in value.uses()
    )
    return value.consumers() if can_all else ()


def _give_gain(linears: Sequence[ir.Node], x: ir.Value | None, gain: ir.Value | None) -> None:
    for linear in linears:
        _connect(linear, 0, x)
        later = input_at(linear, _GAIN)
        _connect(linear, _GAIN, _product(linear, gain, later) if gain and later else gain)


def _product(linear: ir.Node, *gains: ir.Value) -> ir.Value:
    assert linear.graph is not None
    first, second = (read_array(gain.const_value) for gain in gains if gain.const_value is not None)
    product = ir.val(f"{linear.outputs[0].name}.{gains[0].name}", const_value=ir.tensor(first * second))
    linear.graph.register_initializer(product)
    return product


def _private_linear(value: ir.Value | None) -> ir.Node | None:
    """The Linear that gives `value`, if only one node needs it."""
    is_private = value and len(value.uses()) == 1 and not value.is_graph_output()
    return producer_of(value, "Linear") if is_private else None


def _absorb(linear: ir.Node, follower: ir.Node) -> None:
    follower.prepend(linear)  # by there, all its new inputs exist
    _hand_over(follower.outputs[0], linear.outputs[0])
    _remove(follower)


def _hand_over(old: ir.Value, new: ir.Value) -> None:
    old.replace_all_uses_with(new, replace_graph_outputs=True)
    new.name, new.type, new.shape = old.name or new.name, old.type, old.shape


def _connect(linear: ir.Node, port: int, value: ir.Value | None) -> None:
    linear.resize_inputs(max(len(linear.inputs), port + 1))
    linear.replace_input_with(port, value)


def _remove(node: ir.Node) -> None:
    assert node.graph is not None
    node.graph.remove(node, safe=True)


def _is_vector(value: ir.Value | None, length: int) -> bool:
    return value is not None and value.const_value is not None and value.const_value.shape == (length,)


def _inputs(linear: ir.Node) -> int:
    return linear.attributes.get_int("inputs", 0)


def _width(linear: ir.Node) -> int:
    return linear.attributes.get_int("outputs", 0) // (2 if "gated" in linear.attributes else 1)


def _epsilon(norm: ir.Node) -> float:
    return norm.attributes.get_float("epsilon", _DEFAULT_EPSILON[norm.op_type])
