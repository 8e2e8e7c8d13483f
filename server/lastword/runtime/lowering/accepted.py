"""The stock nodes that treat each token alone, and so stay correct when sequences are packed together."""

from collections.abc import Collection, Mapping
from typing import Any

import onnx_ir as ir

from lastword.runtime.lowering.edits import CannotLower, check_attributes, constant_at, unsupported
from lastword.runtime.stored_graph import read_array

# For each operator: the attributes that may have any value, and those that must have a given one.
_ACCEPTED: Mapping[str, tuple[tuple[str, ...], Mapping[str, Any]]] = {
    "Add": ((), {}),
    "Mul": ((), {}),
    "Sigmoid": ((), {}),
    "Gelu": (("approximate",), {}),
    "Cast": (("to",), {"saturate": 1}),
    "Slice": ((), {}),
    "Split": (("axis", "num_outputs"), {}),
    "MatMul": ((), {}),
    "Gather": ((), {"axis": 0}),
    "SimplifiedLayerNormalization": (("epsilon",), {"axis": -1, "stash_type": 1}),
    "com.microsoft.SkipSimplifiedLayerNormalization": (("epsilon",), {}),
    "com.microsoft.MatMulNBits": (("K", "N", "bits", "block_size", "accuracy_level"), {}),
    "com.microsoft.GatherBlockQuantized": (("bits", "block_size"), {"gather_axis": 0, "quantize_axis": 1}),
}


def check_accepted(graph: ir.Graph, rewritten: Collection[ir.Node]) -> None:
    """`rewritten` are the nodes that lowering has already made fit for packed tokens."""
    for node in graph:
        if node in rewritten or all(map(is_fixed, node.inputs)):
            continue
        operator = f"{node.domain}.{node.op_type}".lstrip(".")
        if operator not in _ACCEPTED:
            raise unsupported(node, "is not known to treat each token alone")
        check_attributes(node, *_ACCEPTED[operator])
        if not _has_token_wise_operands(node):
            raise unsupported(node, "has operands that may mix tokens")
    for value in graph.inputs:
        if value.name != "input_ids" and any(node.op_type != "PagedAttention" for node in value.consumers()):
            raise CannotLower(f"the input {value.name!r} is used outside attention")


def is_fixed(value: ir.Value | None, depth: int = 2) -> bool:
    """Whether a value is the same in every run: a weight, with at most `depth` nodes applied in a row."""
    if value is None or value.const_value is not None:
        return True
    node = value.producer()
    return depth > 0 and node is not None and all(is_fixed(item, depth - 1) for item in node.inputs)


def _has_token_wise_operands(node: ir.Node) -> bool:
    match node.op_type:
        case "MatMul" | "MatMulNBits":
            return all(map(is_fixed, node.inputs[1:]))
        case "Gather" | "GatherBlockQuantized":
            return is_fixed(node.inputs[0])
        case "Split":
            return node.attributes.get_int("axis") == -1 and all(map(is_fixed, node.inputs[1:]))
        case "Slice":
            axes = constant_at(node, 3)
            is_last_axis = axes is not None and read_array(axes).tolist() == [-1]
            return is_last_axis and all(map(is_fixed, node.inputs[1:]))
    fixed = [value for value in node.inputs if value and is_fixed(value)]
    return all(value.shape is not None and len(value.shape) <= 1 for value in fixed)
