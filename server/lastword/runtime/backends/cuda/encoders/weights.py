"""Gives an encoder's matrices and tables back as plain floats, however they were stored.

An encoder is small and runs thousands of tokens at once, so on a GPU arithmetic limits it, and not memory.
"""

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from lastword.engine.embed.encoder import Floats
from lastword.kernels.rotation import rotate
from lastword.runtime.converted import Converted
from lastword.runtime.lowering.edits import constant_at, insert_before, producer_of, replace
from lastword.runtime.lowering.weights import HalfMatrix
from lastword.runtime.stored_graph import read_array


def make_weights_dense(graph: ir.Graph, dtype: ir.DataType) -> None:
    """Afterwards each product is a MatMul or a Gemm, and each look-up a Gather, with nothing to widen."""
    for node in list(graph):
        if node.op_type == "MatMulNBits":
            _dequantize_matrix(graph, node, dtype)
        elif node.op_type == "GatherBlockQuantized":
            levels, scales = _tensor(node, 0), _tensor(node, 2)
            dense = Converted([levels, scales], _dequantized, dtype, levels.shape.numpy())
            table = add_weight(graph, f"{node.name}/dense", dense)
            replace(node, insert_before(node, "Gather", (table, node.inputs[1]), domain=""))
        elif node.op_type == "MatMul" and (matrix := HalfMatrix.of(node)):
            _multiply(graph, node, node.inputs[0], matrix.halves)
        elif node.op_type == "Cast" and producer_of(node.inputs[0], "Gather") and node.inputs[0]:
            node.outputs[0].replace_all_uses_with(node.inputs[0])


def add_weight(graph: ir.Graph, name: str, tensor: ir.TensorProtocol) -> ir.Value:
    graph.register_initializer(value := ir.val(name, tensor.dtype, tensor.shape.numpy(), const_value=tensor))
    return value


def as_type(tensor: ir.TensorProtocol, dtype: ir.DataType) -> ir.TensorProtocol:
    if isinstance(tensor, ir.ExternalTensor):
        return Converted([tensor], lambda rows: rows, dtype, tensor.shape.numpy())
    return ir.tensor(tensor.numpy().astype(dtype.numpy()))


def _dequantize_matrix(graph: ir.Graph, node: ir.Node, dtype: ir.DataType) -> None:
    """The rotation and the smoothing of its input go back into the weights."""
    outputs, inputs = (node.attributes.get_int(name, 0) for name in ("N", "K"))
    x, gains = node.inputs[0], np.ones(1, np.float32)
    if (rotation := producer_of(x, "Rotate")) is not None:
        x = rotation.inputs[0]
        if (scaling := producer_of(x, "Mul")) is not None and (gain := constant_at(scaling, 1)) is not None:
            x, gains = scaling.inputs[0], read_array(gain)

    def convert(levels: NDArray[np.uint8], scales: Floats) -> Floats:
        rows = _dequantized(levels, scales)[:, :inputs]
        return (rows if rotation is None else rotate(rows)) * gains

    _multiply(
        graph, node, x, Converted([_tensor(node, 1), _tensor(node, 2)], convert, dtype, (outputs, inputs))
    )


def _multiply(graph: ir.Graph, node: ir.Node, x: ir.Value | None, weights: ir.TensorProtocol) -> None:
    inputs = x, add_weight(graph, f"{node.name}/dense", weights)
    replace(node, insert_before(node, "Gemm", inputs, {"transB": 1}, domain=""))


def _dequantized(levels: NDArray[np.uint8], scales: Floats) -> Floats:
    """An encoder has 8 bits, and no zero points."""
    groups = levels.reshape(*scales.shape, -1).astype(np.float32) - 128
    values: Floats = (groups * scales[..., None]).reshape(len(levels), -1)
    return values


def _tensor(node: ir.Node, port: int) -> ir.TensorProtocol:
    tensor = constant_at(node, port)
    assert tensor is not None
    return tensor
