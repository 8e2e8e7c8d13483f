"""Moves layers of experts, with their routers, to our operators.

A stored layer is three nodes: a router, which gives scores and totals; MoE or a relative, which takes the
scores; and a Mul by the totals. With float32 weights they stay as they are, like any other such matmul.
"""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from lastword.kernels import Activation
from lastword.kernels.packing import FP4_MARK, PANEL
from lastword.runtime.lowering.cuda import widen
from lastword.runtime.lowering.edits import (
    add_input,
    constant_at,
    input_at,
    insert_before,
    nodes_of,
    producer_of,
    unsupported,
)
from lastword.runtime.lowering.weights import (
    HALVES,
    Fp4Matrix,
    HalfMatrix,
    PackedExperts,
    PackedMatrix,
    QuantizedMatrix,
    StoredMatrix,
)

_QUANTIZED, _FLOAT = ("QMoE", "GeluQMoE"), ("MoE", "GeluMoE")
_ACTIVATIONS = {"swiglu": Activation.SILU, "geglu": Activation.GELU_TANH}
_CLAMP = {"swiglu_limit": "limit", "activation_alpha": "alpha", "activation_beta": "beta"}

# The inputs for gate_up and then for down: MoE's weights, QMoE's levels, scales and zero points, and biases.
_WEIGHTS, _QUANTIZED_WEIGHTS = (2, 4), ((2, 3, 11), (5, 6, 12))
_BIASES, _QUANTIZED_BIASES = (3, 5), (4, 7)
_RESIDUAL = 7  # of our operator


def lower_experts(graph: ir.Graph) -> list[PackedMatrix]:
    """Returns the matrices that the graph now takes as inputs."""
    matrices: list[PackedMatrix] = []
    for node in [node for node in graph if node.op_type in _QUANTIZED + _FLOAT]:
        if stacks := _stacks(node, f"experts.{len(matrices) // 2}"):
            _replace_layer(node, *stacks)
            matrices += stacks
    return matrices


def fold_residuals(graph: ir.Graph) -> None:
    """Runs once sums are split from their norms. A Sum is never a stranger's, so its terms have one shape."""
    for node in nodes_of(graph, "Experts"):
        y = node.outputs[0]
        match y.uses():
            case [(total, port)] if total.op_type == "Sum" and len(total.inputs) == 2:
                total.prepend(node)  # by there, the other term exists
                node.resize_inputs(_RESIDUAL + 1)
                node.replace_input_with(_RESIDUAL, total.inputs[1 - port])
                _take_over(total, y)


def prepare_experts_for_cuda(graph: ir.Graph) -> None:
    """There the stock operators have GeGLU, but QMoE takes only halves. Routers stay float32."""
    for node in [node for node in graph if node.op_type in _QUANTIZED + _FLOAT]:
        node.domain, node.op_type = "com.microsoft", node.op_type.removeprefix("Gelu")
        if node.op_type == "QMoE" or _halves(node, _WEIGHTS[0]):
            for port, value in enumerate(node.inputs):
                if value and value.dtype != ir.DataType.UINT8:
                    node.replace_input_with(port, _halves(node, port) or _narrowed(node, value))
            widen(node.outputs[0])


def _narrowed(node: ir.Node, value: ir.Value) -> ir.Value:
    return insert_before(node, "Cast", [value], {"to": ir.DataType.FLOAT16}, domain="").outputs[0]


def _halves(
    node: ir.Node, port: int, types: Sequence[ir.DataType] = (ir.DataType.FLOAT16,)
) -> ir.Value | None:
    """The fp16 weights that a Cast widens for the CPU's sake."""
    cast = producer_of(input_at(node, port), "Cast")
    stored = cast.inputs[0] if cast else None
    return stored if stored and stored.is_initializer() and stored.dtype in types else None


def _stacks(node: ir.Node, name: str) -> tuple[PackedExperts, PackedExperts] | None:
    if node.op_type in _QUANTIZED:
        gate_up, down = (_quantized_stack(node, ports) for ports in _QUANTIZED_WEIGHTS)
    else:
        gate_up, down = (_half_stack(node, port) for port in _WEIGHTS)
    if gate_up is None or down is None:
        return None
    stacks = PackedExperts(f"{name}.gate_up", *gate_up, True), PackedExperts(f"{name}.down", *down, False)
    _check_pair(node, *stacks)
    return stacks


def _quantized_stack(node: ir.Node, ports: tuple[int, int, int]) -> tuple[StoredMatrix, int] | None:
    count, outputs, row_bytes = _stack_shape(node, constant_at(node, ports[0]))
    bits = node.attributes.get_int("expert_weight_bits", 4)
    matrix = QuantizedMatrix.at(node, ports, row_bytes * 8 // max(bits, 1), count * outputs, bits)
    return Fp4Matrix.of(node, matrix) if FP4_MARK in node.metadata_props else matrix, count


def _half_stack(node: ir.Node, port: int) -> tuple[StoredMatrix, int] | None:
    halves = _halves(node, port, HALVES)
    if halves is None or halves.const_value is None:
        return None
    count, outputs, inputs = _stack_shape(node, halves.const_value)
    return HalfMatrix(halves.const_value, inputs, count * outputs), count


def _stack_shape(node: ir.Node, tensor: ir.TensorProtocol | None) -> Sequence[int]:
    if tensor is None or len(tensor.shape) != 3 or not tensor.size:
        raise unsupported(node, "does not have a fixed matrix for each expert")
    return tensor.shape.numpy()


def _check_pair(node: ir.Node, gate_up: PackedExperts, down: PackedExperts) -> None:
    expected = gate_up.count, gate_up.stored.format, gate_up.stored.inputs, gate_up.outputs
    if (down.count, down.stored.format, down.outputs, 2 * down.stored.inputs) != expected:
        raise unsupported(node, "has matrices that do not fit each other")
    if down.stored.inputs % PANEL:
        raise unsupported(node, f"has experts whose width is no multiple of {PANEL}")


def _replace_layer(node: ir.Node, gate_up: PackedExperts, down: PackedExperts) -> None:
    graph, (router, product) = node.graph, _neighbours(node)
    assert graph is not None
    routing = {name: router.attributes[name] for name in ("k", "normalized")}
    sigmoid = {"sigmoid": int(router.op_type == "SigmoidRouter")}
    choice = insert_before(product, "Router", router.inputs, routing | sigmoid, output_count=2)
    choice.name = router.name

    weights = (
        add_input(graph, stack.input_name, ir.DataType.UINT8, stack.shape) for stack in (gate_up, down)
    )
    biases = (input_at(node, port) for port in (_QUANTIZED_BIASES if node.op_type in _QUANTIZED else _BIASES))
    inputs = (node.inputs[0], *choice.outputs, *weights, *biases)
    experts = insert_before(product, "Experts", inputs, gate_up.attributes | _gate(node))
    experts.name = node.name
    _take_over(product, experts.outputs[0])
    graph.remove([node, router], safe=True)


def _take_over(old: ir.Node, y: ir.Value) -> None:
    assert old.graph is not None
    [result] = old.outputs
    result.replace_all_uses_with(y, replace_graph_outputs=True)
    y.name, y.type = result.name, result.type
    old.graph.remove(old, safe=True)


def _neighbours(node: ir.Node) -> tuple[ir.Node, ir.Node]:
    """The router and the Mul, which must serve this node alone."""
    router = producer_of(node.inputs[1], "SoftmaxRouter") or producer_of(node.inputs[1], "SigmoidRouter")
    products = node.outputs[0].consumers()
    if router and [product.op_type for product in products] == ["Mul"]:
        is_private = [value.consumers() for value in router.outputs] == [(node,), tuple(products)]
        if is_private and router.attributes.get_int("k") == node.attributes.get_int("k"):
            return router, products[0]
    raise unsupported(node, "does not have a router of its own, as pull writes it")


def _gate(node: ir.Node) -> dict[str, Any]:
    attributes = node.attributes
    activation = _ACTIVATIONS.get(attributes.get_string("activation_type", ""))
    if activation is None or attributes.get_int("swiglu_fusion") != 1:
        raise unsupported(node, "does not have interleaved gates")
    is_prepacked = attributes.get_int("weights_prepacked") not in (None, 0)
    if is_prepacked or attributes.get_int("normalize_routing_weights") != 1:
        raise unsupported(node, "has other shares or another layout than pull writes")
    clamp = {ours: attributes.get_float(name) for name, ours in _CLAMP.items()}
    return {"activation": int(activation)} | clamp
