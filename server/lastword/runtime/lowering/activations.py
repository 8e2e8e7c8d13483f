"""Moves the activations that no linear layer has taken in to our operator, which is batch-invariant."""

import onnx_ir as ir

from lastword.kernels import Activation
from lastword.runtime.lowering.edits import insert_before, replace


def replace_activations(graph: ir.Graph) -> None:
    """Runs after the linear layers are replaced and fused. A SiLU is a Sigmoid and a Mul."""
    for node in list(graph):
        activation = activation_of(node)
        if activation is not None and node.outputs[0].dtype in (None, ir.DataType.FLOAT):
            replace(node, insert_before(node, "Activation", node.inputs, {"activation": int(activation)}))


def activation_of(node: ir.Node) -> Activation | None:
    if node.op_type == "Gelu":
        is_exact = node.attributes.get_string("approximate", "none") == "none"
        return Activation.GELU if is_exact else Activation.GELU_TANH
    return {"Sigmoid": Activation.SIGMOID, "Tanh": Activation.TANH}.get(node.op_type)
