"""A Split of many parts reads their addresses from host memory, which a captured graph would find reused."""

import numpy as np
import onnx_ir as ir

from lastword.runtime.lowering.cuda import emit, give_way
from lastword.runtime.lowering.edits import input_at, nodes_of, unsupported

_MOST_PARTS = 32


def replace_wide_splits(graph: ir.Graph) -> None:
    """Gemma 4's per-layer embeddings have a part for each layer."""
    for node in (*nodes_of(graph, "Split"), *nodes_of(graph, "Concat")):
        if (count := max(len(node.inputs), len(node.outputs))) <= _MOST_PARTS:
            continue
        if node.op_type == "Concat" or input_at(node, 1):
            raise unsupported(node, "has too many parts to be captured")
        parts = emit(node, "Reshape", node.inputs[0], [0, count, -1])
        indices = (np.array(index) for index in range(count))
        give_way(node, *(emit(node, "Gather", parts, index, attributes={"axis": 1}) for index in indices))
