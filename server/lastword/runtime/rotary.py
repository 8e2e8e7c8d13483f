"""LongRoPE has one pair of rotary tables for short sequences and another for long ones.

A stored graph picks between them in every run, by the length so far. But keys in the cache stay rotated by
the tables that they were stored with, so we pick once, by the context length.
"""

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from lastword.runtime.stored_graph import read_array

_ROTATING = ("GroupQueryAttention", "RotaryEmbedding")


def fix_rotary_tables(model: ir.Model, context_length: int) -> None:
    for switch in [node for node in model.graph if node.op_type == "If"]:
        if (limit := _length_limit(switch)) is None:
            continue
        branch = switch.attributes["then_branch" if context_length > limit else "else_branch"].as_graph()
        tables = [table for value in branch.outputs if (table := _tensor_of(value)) is not None]
        if len(tables) != len(switch.outputs):
            continue
        for output, table in zip(switch.outputs, tables, strict=True):
            fixed = ir.val(f"{output.name}/fixed", table.dtype, table.shape.numpy(), const_value=table)
            model.graph.register_initializer(fixed)
            output.replace_all_uses_with(fixed)
        _remove(switch)
        RemoveUnusedNodesPass()(model)


def _length_limit(switch: ir.Node) -> int | None:
    """The `limit` of `If(length > limit)`, if nothing but rotary embedding uses the result."""
    comparison = switch.inputs[0].producer() if switch.inputs[0] else None
    if comparison is None or comparison.op_type != "Greater":
        return None
    if any(node.op_type not in _ROTATING for output in switch.outputs for node in output.consumers()):
        return None
    limit = _tensor_of(comparison.inputs[1])
    return int(read_array(limit).item()) if limit is not None and limit.size == 1 else None


def _tensor_of(value: ir.Value | None) -> ir.TensorProtocol | None:
    node = value.producer() if value else None
    if node is not None and node.op_type == "Identity":
        return _tensor_of(node.inputs[0])
    return ir.convenience.get_const_tensor(value) if value else None


def _remove(switch: ir.Node) -> None:
    """A branch's nodes would otherwise still count as uses of the tables that were not picked."""
    assert switch.graph is not None
    for branch in switch.attributes.values():
        for node in branch.as_graph():
            node.resize_inputs(0)
    switch.graph.remove(switch, safe=True)
