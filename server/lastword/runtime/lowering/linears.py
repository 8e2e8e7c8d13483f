"""Moves quantised and fp16 matmuls, and what shares their work or their weights, to our operators."""

import itertools

import onnx_ir as ir

from lastword.kernels import DOMAIN, Activation
from lastword.runtime.lowering.activations import activation_of
from lastword.runtime.lowering.edits import (
    add_input,
    constant_at,
    insert_before,
    nodes_of,
    producer_of,
    replace,
)
from lastword.runtime.lowering.weights import (
    HalfMatrix,
    PackedLinear,
    PackedMatrix,
    QuantizedMatrix,
    RotatedMatrix,
    StoredMatrix,
    can_stack,
    matrix_of,
    rotation_of,
)
from lastword.runtime.stored_graph import storage_of

_Linears = dict[ir.Node, PackedLinear]


def replace_linears(graph: ir.Graph) -> list[PackedMatrix]:
    """Returns the matrices that the graph now takes as inputs, in the order of their use."""
    linears: _Linears = {}
    for node in nodes_of(graph, "Mul"):
        _fuse_gate(node, linears)
    for node in nodes_of(graph, "Concat"):
        _stack(node, linears)
    for node in list(graph):
        if matrix := matrix_of(node):
            replace(node, _linear_before(node, node.inputs[0], [matrix], linears))
    for node in [node for value in graph.inputs if value.name == "input_ids" for node in value.consumers()]:
        if node.op_type == "GatherBlockQuantized":
            _tie_quantized_embedding(node, linears)
        elif node.op_type == "Gather":
            _tie_half_embedding(node, linears)
    for node in nodes_of(graph, "Rotate"):
        if not node.outputs[0].uses() and not node.outputs[0].is_graph_output():
            graph.remove(node, safe=True)
        elif rotation_of(node.outputs[0]):
            node.domain = DOMAIN
    return [linears[node] for node in graph if node in linears]


def _linear_before(
    anchor: ir.Node, x: ir.Value | None, parts: list[StoredMatrix], linears: _Linears
) -> ir.Node:
    assert anchor.graph is not None
    matrix = PackedLinear(f"packed.{len(linears)}", tuple(parts))
    weights = add_input(anchor.graph, matrix.input_name, ir.DataType.UINT8, matrix.shape)
    if parts[0].format.is_rotated and (rotation := rotation_of(x)):
        x = rotation.inputs[0]
    linear = insert_before(anchor, "Linear", (x, weights), matrix.attributes)
    linears[linear] = matrix
    return linear


def _fuse_gate(product: ir.Node, linears: _Linears) -> None:
    """Turns activation(gate) * up into GatedActivation, with gate and up from one Linear if they can be.

    Stock Sigmoid and Gelu are never left to do this, as they need not treat every row of a batch alike.
    """
    for activated, up in itertools.permutations(product.inputs):
        steps, gate = _match_silu(activated) or _match_gelu(activated) or ([], None)
        if gate is None or up is None:
            continue
        replaced = [node for value in (gate, up) if (node := value.producer())]
        is_private = set(gate.consumers()) <= set(steps) and len(up.uses()) == 1
        if is_private and (parts := _stackable(replaced)):
            both = _linear_before(product, replaced[0].inputs[0], parts, linears)
        else:
            both, replaced = insert_before(product, "Concat", (gate, up), {"axis": -1}, domain=""), []
        attributes = {"activation": int(activation_of(steps[0]) or Activation.SILU)}
        replace(product, insert_before(product, "GatedActivation", both.outputs, attributes))
        assert both.graph is not None
        both.graph.remove([*steps, *replaced], safe=True)
        return


def _match_silu(value: ir.Value | None) -> tuple[list[ir.Node], ir.Value] | None:
    """If `value` is x * sigmoid(x), and nothing else needs either step, gives those nodes and x."""
    if product := producer_of(value, "Mul"):
        for x, squashed in itertools.permutations(product.inputs):
            sigmoid = producer_of(squashed, "Sigmoid")
            nodes = [product, sigmoid] if sigmoid and sigmoid.inputs[0] is x else []
            if x and nodes and all(len(node.outputs[0].uses()) == 1 for node in nodes):
                return nodes, x
    return None


def _match_gelu(value: ir.Value | None) -> tuple[list[ir.Node], ir.Value] | None:
    gelu = producer_of(value, "Gelu")
    if gelu is None or gelu.inputs[0] is None:
        return None
    return ([gelu], gelu.inputs[0]) if len(gelu.outputs[0].uses()) == 1 else None


def _stack(concat: ir.Node, linears: _Linears) -> None:
    """Matmuls whose results are only joined become one Linear, which quantises their input once."""
    joined = [
        node for value in concat.inputs if value and len(value.uses()) == 1 and (node := value.producer())
    ]
    is_of_columns = concat.attributes.get_int("axis") == -1
    if is_of_columns and len(joined) == len(concat.inputs) and (parts := _stackable(joined)):
        stacked = _linear_before(concat, joined[0].inputs[0], parts, linears)
        replace(concat, stacked)
        assert stacked.graph is not None
        stacked.graph.remove(joined, safe=True)


def _stackable(nodes: list[ir.Node]) -> list[StoredMatrix]:
    """The matrices of several matmuls that one Linear can do, or none."""
    parts = list(filter(None, map(matrix_of, nodes)))
    if len(parts) != len(nodes) or len(parts) < 2 or len({node.inputs[0] for node in nodes}) > 1:
        return []
    return parts if all(itertools.starmap(can_stack, itertools.pairwise(parts))) else []


def _tie_quantized_embedding(gather: ir.Node, linears: _Linears) -> None:
    """A table that is the head's own weights is read from the packed head. Any other stays as it is."""
    reshape = producer_of(gather.inputs[0], "Reshape")
    table = [constant_at(reshape or gather, 0), constant_at(gather, 2), constant_at(gather, 3)]
    for linear, matrix in linears.items():
        head = part.stored if isinstance(part := matrix.parts[0], RotatedMatrix) else part
        if isinstance(head, QuantizedMatrix) and list(map(storage_of, table)) == list(
            map(storage_of, (head.levels, head.scales, head.zero_points))
        ):
            # Like the node that it replaces, it gives each row with the padding of its last group.
            attributes = matrix.attributes | {"inputs": head.groups * head.format.group_size}
            replace(
                gather, insert_before(gather, "Embedding", (gather.inputs[1], linear.inputs[1]), attributes)
            )
            return


def _tie_half_embedding(gather: ir.Node, linears: _Linears) -> None:
    casts = [node for node in gather.outputs[0].consumers() if node.op_type == "Cast"]
    if not casts or casts[0].attributes.get_int("to") != ir.DataType.FLOAT:
        return
    for linear, matrix in linears.items():
        head = matrix.parts[0]
        if isinstance(head, HalfMatrix) and head.halves is constant_at(gather, 0):
            inputs = gather.inputs[1], linear.inputs[1]
            replace(casts[0], insert_before(casts[0], "Embedding", inputs, matrix.attributes))
            return
