"""A norm of each head is stored between two Reshapes that count on a batch axis."""

import numpy as np
import onnx_ir as ir

from lastword.runtime.lowering.edits import constant_at, nodes_of, producer_of
from lastword.runtime.stored_graph import read_array


def pack_head_norms(graph: ir.Graph) -> set[ir.Node]:
    """Returns the Reshapes, which now take [tokens, width] to [tokens * heads, head_size] and back."""
    reshapes: set[ir.Node] = set()
    for join in nodes_of(graph, "Reshape"):
        norm = producer_of(join.inputs[0], "SimplifiedLayerNormalization")
        split = producer_of(norm.inputs[0], "Reshape") if norm else None
        if norm is None or split is None or len(split.outputs[0].uses()) + len(norm.outputs[0].uses()) != 2:
            continue
        if not (_last_size(split) and _last_size(join)):
            continue
        for reshape in (split, join):
            sizes = np.array([-1, _last_size(reshape)], np.int64)  # which also suits no tokens at all
            shape = ir.val(f"head_norm_shape.{len(reshapes)}", const_value=ir.tensor(sizes))
            graph.register_initializer(shape)
            reshape.replace_input_with(1, shape)
            reshapes.add(reshape)
    return reshapes


def _last_size(reshape: ir.Node) -> int | None:
    """The size, if the shape is [0, -1, size]."""
    shape = constant_at(reshape, 1)
    match read_array(shape).tolist() if shape is not None else None:
        case [0, -1, int(size)] if not reshape.attributes.get_int("allowzero"):
            return size
    return None
