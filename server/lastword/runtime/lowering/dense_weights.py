"""Gives an encoder's matrices and tables back as plain floats, however they were stored.

An encoder is small and runs thousands of tokens at once, so on a GPU arithmetic limits it, and not memory.
"""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from lastword.engine.embed.encoder import Floats
from lastword.kernels.rotation import rotate
from lastword.runtime.lowering.edits import constant_at, insert_before, producer_of, replace
from lastword.runtime.lowering.weights import HalfMatrix
from lastword.runtime.stored_graph import read_array, read_rows

_ROWS_AT_ONCE = 4096

_ReadRows = Callable[[int, int], Floats]


def make_weights_dense(graph: ir.Graph, dtype: ir.DataType) -> None:
    """Afterwards each product is a MatMul or a Gemm, and each look-up a Gather, with nothing to widen."""
    for node in list(graph):
        if node.op_type == "MatMulNBits":
            _dequantize_matrix(graph, node, dtype)
        elif node.op_type == "GatherBlockQuantized":
            rows, columns = _tensor(node, 0).shape.numpy()
            table = _weight(
                graph, node, _dequantizer(_tensor(node, 0), _tensor(node, 2)), (rows, columns), dtype
            )
            replace(node, insert_before(node, "Gather", (table, node.inputs[1]), domain=""))
        elif node.op_type == "MatMul" and (matrix := HalfMatrix.of(node)):
            _multiply(node, node.inputs[0], add_weight(graph, f"{node.name}/dense", matrix.halves))
        elif node.op_type == "Cast" and producer_of(node.inputs[0], "Gather") and node.inputs[0]:
            node.outputs[0].replace_all_uses_with(node.inputs[0])


def add_weight(graph: ir.Graph, name: str, tensor: ir.TensorProtocol) -> ir.Value:
    graph.register_initializer(value := ir.val(name, tensor.dtype, tensor.shape.numpy(), const_value=tensor))
    return value


def _dequantize_matrix(graph: ir.Graph, node: ir.Node, dtype: ir.DataType) -> None:
    """The rotation and the smoothing of its input go back into the weights."""
    outputs, inputs = (node.attributes.get_int(name, 0) for name in ("N", "K"))
    stored = _dequantizer(_tensor(node, 1), _tensor(node, 2))
    x, gains = node.inputs[0], np.ones(1, np.float32)
    if (rotation := producer_of(x, "Rotate")) is not None:
        x = rotation.inputs[0]
        if (scaling := producer_of(x, "Mul")) is not None and (gain := constant_at(scaling, 1)) is not None:
            x, gains = scaling.inputs[0], read_array(gain)

    def read(first: int, count: int) -> Floats:
        rows = stored(first, count)[:, :inputs]
        return (rows if rotation is None else rotate(rows)) * gains

    _multiply(node, x, _weight(graph, node, read, (outputs, inputs), dtype))


def _multiply(node: ir.Node, x: ir.Value | None, weights: ir.Value) -> None:
    replace(node, insert_before(node, "Gemm", (x, weights), {"transB": 1}, domain=""))


def _weight(
    graph: ir.Graph, node: ir.Node, read: _ReadRows, shape: tuple[int, int], dtype: ir.DataType
) -> ir.Value:
    dense = np.empty(shape, dtype.numpy())
    for first in range(0, len(dense), _ROWS_AT_ONCE):
        dense[first : first + _ROWS_AT_ONCE] = read(first, _ROWS_AT_ONCE)
    return add_weight(graph, f"{node.name}/dense", ir.tensor(dense))


def _dequantizer(levels: ir.TensorProtocol, scales: ir.TensorProtocol) -> _ReadRows:
    """An encoder has 8 bits, and no zero points."""
    rows = levels.shape.numpy()[0]

    def read(first: int, count: int) -> Floats:
        steps = read_rows(scales, rows, first, count)[..., None]
        groups = read_rows(levels, rows, first, count).reshape(*steps.shape[:2], -1)
        values: Floats = ((groups.astype(np.float32) - 128) * steps).reshape(len(groups), -1)
        return values

    return read


def _tensor(node: ir.Node, port: int) -> ir.TensorProtocol:
    tensor = constant_at(node, port)
    assert tensor is not None
    return tensor
