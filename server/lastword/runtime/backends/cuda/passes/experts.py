"""Widens quantised experts with idle neurons, to the whole tiles that CUDA's kernel takes."""

import numpy as np
import onnx_ir as ir

from lastword.runtime.converted import Converted
from lastword.runtime.lowering.cuda import add_weight
from lastword.runtime.lowering.edits import constant_at, input_at, nodes_of, producer_of

_TILE = 64
_GATE_UP, _DOWN = (2, 3, 4, 11), (5, 6, 12)  # QMoE's levels, scales, any bias, and zero points


def pad_experts(graph: ir.Graph, dtype: ir.DataType) -> None:
    for node in nodes_of(graph, "QMoE"):
        levels, block = constant_at(node, _GATE_UP[0]), node.attributes.get_int("block_size", 0)
        if levels is None or not block or not (width := levels.shape.numpy()[1] // 2) % _TILE:
            continue
        width += -width % max(_TILE, block)
        bits, groups = node.attributes.get_int("expert_weight_bits", 4), width // block
        for port in _GATE_UP:
            _pad(node, port, 1, 2 * width, dtype)
        for port, size in zip(_DOWN, (width * bits // 8, groups, -(-groups * bits // 8)), strict=True):
            _pad(node, port, 2, size, dtype)


def _pad(node: ir.Node, port: int, axis: int, size: int, dtype: ir.DataType) -> None:
    cast = producer_of(input_at(node, port), "Cast")
    if (stack := constant_at(cast, 0) if cast else constant_at(node, port)) is None:
        return
    stored = stack.shape.numpy()
    shape = *stored[:axis], size, *stored[axis + 1 :]
    zeros = [(0, after - before) for before, after in zip(stored, shape, strict=True)]
    dtype = dtype if stack.dtype.is_floating_point() else stack.dtype
    padded = Converted([stack], lambda rows: np.pad(rows.reshape(-1, *stored[1:]), zeros), dtype, shape)
    node.replace_input_with(port, add_weight(node, padded))
