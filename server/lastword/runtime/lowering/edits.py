"""Small questions and changes that every lowering step shares."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx_ir as ir

from lastword.kernels import DOMAIN


class CannotLower(Exception):
    """The message says what stood in the way."""


def unsupported(node: ir.Node, what: str) -> CannotLower:
    return CannotLower(f"node {node.name!r} ({node.op_type}) {what}")


def nodes_of(graph: ir.Graph, op_type: str) -> list[ir.Node]:
    return [node for node in graph if node.op_type == op_type]


def input_at(node: ir.Node, index: int) -> ir.Value | None:
    """Optional inputs may be left off the end."""
    return node.inputs[index] if index < len(node.inputs) else None


def constant_at(node: ir.Node, index: int) -> ir.TensorProtocol | None:
    value = input_at(node, index)
    return value.const_value if value else None


def producer_of(value: ir.Value | None, op_type: str) -> ir.Node | None:
    node = value.producer() if value else None
    return node if node and node.op_type == op_type else None


def check_attributes(node: ir.Node, free: Sequence[str], fixed: Mapping[str, Any]) -> None:
    """An attribute is either one that may have any value, or has the one value that we implement."""
    for name, attribute in node.attributes.items():
        if name not in free and (name not in fixed or attribute.value != fixed[name]):
            raise unsupported(node, f"sets {name} to {attribute.value}")


def add_input(graph: ir.Graph, name: str, dtype: ir.DataType, shape: Sequence[int | str]) -> ir.Value:
    """Gives the input that has this name, if there is one already."""
    if all(value.name != name for value in graph.inputs):
        graph.inputs.append(ir.val(name, dtype, shape))
    return next(value for value in graph.inputs if value.name == name)


def insert_before(
    anchor: ir.Node,
    op_type: str,
    inputs: Sequence[ir.Value | None],
    attributes: Mapping[str, Any] | None = None,
    *,
    domain: str = DOMAIN,
    output_count: int = 1,
) -> ir.Node:
    node = ir.node(op_type, inputs, attributes, domain=domain, num_outputs=output_count)
    anchor.prepend(node)
    return node


def replace(old: ir.Node, new: ir.Node) -> None:
    """The new node takes over the old one's name, and its outputs' names and uses."""
    assert old.graph is not None
    new.name = old.name
    ir.convenience.replace_nodes_and_values(old.graph, old, [old], [], old.outputs, new.outputs)
