"""The operators that stay correct when sequences are packed together, and what we know of each."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from lastword.kernels import DOMAIN
from lastword.runtime.lowering.edits import CannotLower, check_attributes, constant_at, unsupported
from lastword.runtime.stored_graph import read_array


@dataclass(frozen=True)
class _Operator:
    batch_invariant: bool
    """Its kernel gives a row the same bits in any batch."""
    holds_state: bool = False
    """It carries a sequence's past from token to token. Any other is token-wise: it treats each alone."""
    free: tuple[str, ...] = ()
    """The attributes that may have any value."""
    fixed: Mapping[str, Any] = field(default_factory=dict)
    """Those that must have this one."""


_EXPERTS = _Operator(
    batch_invariant=False,
    free=(
        *("k", "normalize_routing_weights", "expert_weight_bits", "block_size", "weights_prepacked"),
        *("activation_type", "swiglu_fusion", "activation_alpha", "activation_beta", "swiglu_limit"),
    ),
)
_ROUTER = _Operator(batch_invariant=False, free=("k", "normalized"))

_BY_TOKEN = re.compile(r"input_ids|position_ids|image_mask|image_embeddings\.\d+")  # inputs with a row each

_ACCEPTED = {
    "Add": _Operator(batch_invariant=True),
    "Mul": _Operator(batch_invariant=True),
    "Sub": _Operator(batch_invariant=True),
    "Div": _Operator(batch_invariant=True),
    "Where": _Operator(batch_invariant=True),
    "Sigmoid": _Operator(batch_invariant=False),
    "Tanh": _Operator(batch_invariant=False),
    "Gelu": _Operator(batch_invariant=False, free=("approximate",)),
    "Cast": _Operator(batch_invariant=True, free=("to",), fixed={"saturate": 1}),
    "Slice": _Operator(batch_invariant=True),
    "Split": _Operator(batch_invariant=True, free=("axis", "num_outputs")),
    "Concat": _Operator(batch_invariant=True, fixed={"axis": -1}),
    "MatMul": _Operator(batch_invariant=False),
    "Gather": _Operator(batch_invariant=True, fixed={"axis": 0}),
    "SimplifiedLayerNormalization": _Operator(
        batch_invariant=True, free=("epsilon",), fixed={"axis": -1, "stash_type": 1}
    ),
    "com.microsoft.SkipSimplifiedLayerNormalization": _Operator(batch_invariant=True, free=("epsilon",)),
    "com.microsoft.MatMulNBits": _Operator(
        batch_invariant=False, free=("K", "N", "bits", "block_size", "accuracy_level")
    ),
    "com.microsoft.GatherBlockQuantized": _Operator(
        batch_invariant=True, free=("bits", "block_size"), fixed={"gather_axis": 0, "quantize_axis": 1}
    ),
    "com.microsoft.MoE": _EXPERTS,
    "com.microsoft.QMoE": _EXPERTS,
    "lastword.functions.Rotate": _Operator(batch_invariant=False),
    "lastword.functions.GeluMoE": _EXPERTS,
    "lastword.functions.GeluQMoE": _EXPERTS,
    "lastword.functions.SoftmaxRouter": _ROUTER,
    "lastword.functions.SigmoidRouter": _ROUTER,
    "com.microsoft.PagedAttention": _Operator(batch_invariant=False, holds_state=True),
    f"{DOMAIN}.PagedAttention": _Operator(batch_invariant=True, holds_state=True),
    f"{DOMAIN}.SharedAttention": _Operator(batch_invariant=True, holds_state=True),
    f"{DOMAIN}.CausalConv": _Operator(batch_invariant=True, holds_state=True),
    f"{DOMAIN}.DeltaRule": _Operator(batch_invariant=True, holds_state=True),
}


def check_accepted(graph: ir.Graph, rewritten: Collection[ir.Node]) -> None:
    """`rewritten` are the nodes that lowering has made fit for packed tokens. Only they may hold state."""
    for node in graph:
        if node in rewritten or all(map(is_fixed, node.inputs)):
            continue
        operator = _operator_of(node)
        if operator is None or operator.holds_state:
            raise unsupported(node, "is not known to treat each token alone")
        check_attributes(node, operator.free, operator.fixed)
        if not _has_token_wise_operands(node):
            raise unsupported(node, "has operands that may mix tokens")
    for value in graph.inputs:
        if not _BY_TOKEN.fullmatch(str(value.name)) and not all(map(holds_state, value.consumers())):
            raise CannotLower(f"the input {value.name!r} is used outside attention")


def holds_state(node: ir.Node) -> bool:
    operator = _operator_of(node)
    return operator is not None and operator.holds_state


def is_batch_invariant(graph: ir.Graph) -> bool:
    """For a lowered graph. Its nodes that are not listed act on weights alone, or lowering wrote them."""
    return all(operator.batch_invariant for operator in map(_operator_of, graph) if operator)


def is_fixed(value: ir.Value | None, depth: int = 2) -> bool:
    """Whether a value is the same in every run: a weight, with at most `depth` nodes applied in a row."""
    if value is None or value.const_value is not None:
        return True
    node = value.producer()
    return depth > 0 and node is not None and all(is_fixed(item, depth - 1) for item in node.inputs)


def _operator_of(node: ir.Node) -> _Operator | None:
    return _ACCEPTED.get(f"{node.domain}.{node.op_type}".lstrip("."))


def _has_token_wise_operands(node: ir.Node) -> bool:
    match node.op_type:
        case "MatMul" | "MatMulNBits" | "SoftmaxRouter" | "SigmoidRouter":
            return all(map(is_fixed, node.inputs[1:]))
        case "MoE" | "QMoE" | "GeluMoE" | "GeluQMoE":
            return all(map(is_fixed, node.inputs[2:]))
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
