"""Gives matmuls the forms that CUDA's kernels are fast for."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from lastword.kernels.rotation import GROUP, rotate
from lastword.runtime.converted import Converted
from lastword.runtime.lowering.cuda import add_weight, emit, give_way
from lastword.runtime.lowering.edits import CannotLower, constant_at, nodes_of, producer_of, unsupported
from lastword.runtime.lowering.weights import QuantizedMatrix, rotation_of
from lastword.runtime.stored_graph import read_array

_BLOCK = 32  # the only size that the fast kernel is built for
_TILE = 64  # it takes whole tiles of inputs and of outputs
_GAINS = {"SimplifiedLayerNormalization": 1, "SkipSimplifiedLayerNormalization": 2}


def fold_smoothing(graph: ir.Graph) -> None:
    """A fixed factor that follows a norm becomes part of its gain."""
    for product in nodes_of(graph, "Mul"):
        x, factors = product.inputs[0], constant_at(product, 1)
        norm = x.producer() if x and x.index() == 0 and len(x.uses()) == 1 else None
        if x is None or norm is None or factors is None or product.outputs[0].is_graph_output():
            continue
        port = _GAINS.get(norm.op_type, 0)
        if len(norm.inputs) == port + 1 and (gain := constant_at(norm, port)) is not None:
            norm.replace_input_with(port, add_weight(norm, ir.tensor(read_array(gain) * read_array(factors))))
            give_way(product, x)


def inline_rotations(graph: ir.Graph) -> None:
    """For [tokens, width]. The function's own body asks for a shape, which is work for the CPU."""
    matrix = None
    for node in nodes_of(graph, "Rotate"):
        if rotation_of(node.outputs[0]) and (width := _width(node)):
            matrix = matrix or add_weight(node, ir.tensor(rotate(np.eye(GROUP, dtype=np.float32))))
            products = emit(node, "MatMul", emit(node, "Reshape", node.inputs[0], [-1, GROUP]), matrix)
            give_way(node, emit(node, "Reshape", products, [-1, width]))
        else:
            raise unsupported(node, "neither feeds a quantised matmul nor follows an embedding")


def _width(rotation: ir.Node) -> int | None:
    for user in rotation.outputs[0].consumers():
        if user.op_type == "MatMulNBits":
            return user.attributes.get_int("K")
    gather = producer_of(rotation.inputs[0], "GatherBlockQuantized")
    table = gather.inputs[0] if gather else None
    return table.shape.numpy()[-1] if table and table.shape else None


def fit_quantized_kernel(graph: ir.Graph, dtype: ir.DataType) -> None:
    """Any other MatMulNBits dequantises its whole matrix in every step of more than a few rows."""
    for node in nodes_of(graph, "MatMulNBits"):
        try:
            matrix = QuantizedMatrix.of(node)
        except CannotLower:
            continue
        if matrix.format.group_size % _BLOCK == 0:
            _refit(node, matrix, dtype)


def _refit(node: ir.Node, matrix: QuantizedMatrix, dtype: ir.DataType) -> None:
    """Exact but for the scales' rounding: a group's blocks share its scale, and zeros fill the last tiles."""
    bits, group_size = matrix.format.bits, matrix.format.group_size
    inputs = matrix.inputs + -matrix.inputs % max(group_size, _TILE)
    outputs = matrix.outputs + -matrix.outputs % _TILE

    def weight(sources: list[ir.TensorProtocol], convert: Any, dtype: ir.DataType, *shape: int) -> ir.Value:
        def padded(*rows: NDArray[Any]) -> NDArray[Any]:
            converted = convert(*rows)
            return np.pad(converted, [(0, 0), (0, math.prod(shape) - converted.shape[1])])

        return add_weight(node, Converted(sources, padded, dtype, (outputs, *shape), matrix.outputs))

    def shifts(scales: NDArray[np.float32], points: NDArray[np.uint8]) -> NDArray[np.float32]:
        if bits == 4:
            points = np.stack([points & 15, points >> 4], axis=-1).reshape(len(points), -1)
        below_middle: NDArray[np.float32] = np.float32(1 << bits - 1) - points[:, : matrix.groups]
        return below_middle * scales.astype(dtype.numpy()).astype(np.float32)

    x, blocks = node.inputs[0], inputs // _BLOCK
    if inputs > matrix.inputs:
        x = emit(node, "Pad", x, [0, 0, 0, inputs - matrix.inputs])
    levels = weight([matrix.levels], lambda rows: rows, ir.DataType.UINT8, blocks, _BLOCK * bits // 8)
    scales = weight([matrix.scales], lambda rows: rows.repeat(group_size // _BLOCK, axis=1), dtype, blocks)
    sizes = {"K": inputs, "N": outputs, "bits": bits, "block_size": _BLOCK}
    y = emit(node, "com.microsoft.MatMulNBits", x, levels, scales, attributes=sizes)
    if matrix.zero_points is not None:
        # The kernel takes the middle level for zero. What that leaves out is the same for a whole group.
        groups = emit(node, "Reshape", x, [-1, group_size])
        sums = emit(node, "MatMul", groups, np.ones((group_size, 1), np.float32))
        left_out = weight([matrix.scales, matrix.zero_points], shifts, dtype, inputs // group_size)
        operands = emit(node, "Reshape", sums, [-1, inputs // group_size]), left_out
        y = emit(node, "Add", y, emit(node, "com.microsoft.FusedMatMul", *operands, attributes={"transB": 1}))
    give_way(node, emit(node, "Slice", y, [0], [matrix.outputs], [-1]) if outputs > matrix.outputs else y)


def fold_transposes(graph: ir.Graph) -> None:
    """ONNX Runtime would transpose such weights on the host and keep them there, and untie a head."""
    for node in nodes_of(graph, "MatMul"):
        transpose = producer_of(node.inputs[1], "Transpose")
        weights = constant_at(transpose, 0) if transpose else None
        if transpose is None or weights is None or len(weights.shape) != 2:
            continue
        if list(transpose.attributes.get_ints("perm", [1, 0])) == [1, 0]:
            inputs, shape = (node.inputs[0], transpose.inputs[0]), node.outputs[0].shape
            y = emit(node, "com.microsoft.FusedMatMul", *inputs, attributes={"transB": 1})
            y.shape = shape
            give_way(node, y)
