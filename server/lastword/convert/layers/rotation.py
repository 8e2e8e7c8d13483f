"""Rotates what goes into a matrix whose weights are rotated, by an ONNX function that the graph carries.

ONNX Runtime runs its body. Lowering knows it by name, so the name's meaning must never change.
"""

from functools import cache

import numpy as np
import onnx_ir as ir

from lastword.convert.graph_writer import GraphWriter
from lastword.kernels.rotation import GROUP, rotate

_DOMAIN = "lastword.functions"


def rotated(graph: GraphWriter, name: str, x: ir.Value) -> ir.Value:
    """Matrices with the same input share one node."""
    for node in x.consumers():
        if node.op_type == "Rotate":
            return node.outputs[0]
    graph.define(_function())
    return graph.op(f"{name}/rotated", f"{_DOMAIN}.Rotate", x)


@cache
def _function() -> ir.Function:
    x, tape = ir.val("x"), ir.tape.Tape()
    matrix = tape.op("Constant", [], {"value": ir.tensor(rotate(np.eye(GROUP, dtype=np.float32)))})
    groups = tape.op("Reshape", [x, tape.op("Constant", [], {"value_ints": [-1, GROUP]})])
    products = tape.op("MatMul", [groups, matrix])
    y = tape.op("Reshape", [products, tape.op("Shape", [x])], {"allowzero": 1})
    body = ir.Graph([x], [y], nodes=tape.nodes, opset_imports={"": 21})
    return ir.Function(_DOMAIN, "Rotate", graph=body, attributes=())
