"""What a graph needs on CUDA, whose attention takes only halves.

Activations stay float32 between nodes here. The back end's passes may then narrow them all.
"""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from lastword.runtime.lowering.edits import input_at, insert_before, nodes_of, producer_of
from lastword.runtime.lowering.paging import cache_writer

_HALF, _FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT

# GroupQueryAttention's inputs that have the type of its query, and its caches.
_FLOAT_INPUTS, _CACHES = (0, 1, 2, 7, 8, 10, 11, 14, 15), slice(3, 5)

_numbers = itertools.count()


def block_tokens(head_size: int) -> int:
    """The smallest cache block that PagedAttention's fast kernel takes."""
    return 256 if head_size <= 64 else 128 if head_size <= 128 else 64


def use_halves(graph: ir.Graph) -> None:
    """Without this, ONNX Runtime would quietly run float32 attention on the CPU."""
    halves: dict[ir.Value, ir.Value] = {}

    def narrow(node: ir.Node, index: int) -> None:
        if value := input_at(node, index):
            if value not in halves:
                [halves[value]] = insert_before(node, "Cast", [value], {"to": _HALF}, domain="").outputs
            node.replace_input_with(index, halves[value])

    in_floats = set(filter(_has_float_caches, nodes_of(graph, "GroupQueryAttention")))
    # A quantised graph keeps halves only for what is sensitive, such as massive neurons, which overflow them.
    is_quantized = bool(nodes_of(graph, "MatMulNBits"))
    for node in list(graph):
        if node in in_floats:
            for index in _FLOAT_INPUTS:
                narrow(node, index)
            for cache in filter(None, [*node.inputs[_CACHES], *node.outputs[1:3]]):
                cache.type = ir.TensorType(_HALF)
            widen(node.outputs[0])
        elif node.op_type == "MatMul" and not is_quantized and (weights := _stored_halves(node.inputs[1])):
            narrow(node, 0)
            node.replace_input_with(1, weights)
            widen(node.outputs[0])


def widen(half: ir.Value, dtype: ir.DataType = _HALF) -> None:
    """Its float32 copy takes over a value's name and uses."""
    node = half.producer()
    assert node is not None
    cast = ir.node("Cast", [None], {"to": _FLOAT})
    node.append(cast)
    [wide] = cast.outputs
    half.replace_all_uses_with(wide, replace_graph_outputs=True)
    cast.replace_input_with(0, half)
    half.name, wide.name = f"{half.name}/half", half.name
    half.type, wide.type, wide.shape = ir.TensorType(dtype), ir.TensorType(_FLOAT), half.shape


def emit(
    anchor: ir.Node,
    op_type: str,
    *inputs: ir.Value | NDArray[Any] | list[int] | None,
    attributes: Mapping[str, Any] | None = None,
) -> ir.Value:
    """The output of a new node before `anchor`. Arrays and lists become weights, and a domain goes first."""
    domain, _, op_type = op_type.rpartition(".")
    values = [
        add_weight(anchor, ir.tensor(np.asarray(each))) if isinstance(each, np.ndarray | list) else each
        for each in inputs
    ]
    return insert_before(anchor, op_type, values, attributes, domain=domain).outputs[0]


def add_weight(user: ir.Node, tensor: ir.TensorProtocol) -> ir.Value:
    assert user.graph is not None
    value = ir.val(f"weight.{next(_numbers)}", tensor.dtype, tensor.shape.numpy(), const_value=tensor)
    user.graph.register_initializer(value)
    return value


def give_way(old: ir.Node, *outputs: ir.Value) -> None:
    """Removes a node, whose outputs' uses and names go to these."""
    assert old.graph is not None
    for before, after in zip(old.outputs, outputs, strict=True):
        if before.is_graph_output():
            after.name, after.type = before.name, before.type
        before.replace_all_uses_with(after, replace_graph_outputs=True)
    old.graph.remove(old, safe=True)


def _has_float_caches(attention: ir.Node) -> bool:
    attention = cache_writer(attention) or attention
    return all(past and past.is_graph_input() and past.dtype == _FLOAT for past in attention.inputs[_CACHES])


def _stored_halves(weights: ir.Value | None) -> ir.Value | None:
    """The fp16 weights, transposed or not, that a Cast widens for the CPU's sake."""
    cast = producer_of(weights, "Cast")
    if cast is None or cast.attributes.get_int("to") != _FLOAT:
        return None
    stored = (producer_of(cast.inputs[0], "Transpose") or cast).inputs[0]
    return cast.inputs[0] if stored and stored.is_initializer() and stored.dtype == _HALF else None
