"""How little of a mixture of experts one token uses, which changes what its steps cost."""

from dataclasses import dataclass

import onnx_ir as ir

from lastword.runtime.stored_graph import weight_bytes

_MIXTURES = ("MoE", "QMoE", "GeluMoE", "GeluQMoE")


@dataclass(frozen=True)
class Sparsity:
    experts_per_choice: float = 1
    """So many tokens give each expert one row, on average."""
    unread_share: float = 0
    """Of all the model's weights."""


DENSE = Sparsity()


def read_sparsity(model: ir.Model) -> Sparsity:
    """From a graph as it is stored."""
    sparsest, unread = 1.0, 0.0
    for node in model.graph:
        if node.op_type in _MIXTURES and (stacks := list(filter(None, map(_stack_of, node.inputs[2:])))):
            ratio = max(1, stacks[0].shape.numpy()[0] / max(1, node.attributes.get_int("k", 1)))
            sparsest = max(sparsest, ratio)
            unread += sum(stack.nbytes for stack in stacks) * (1 - 1 / ratio)
    return Sparsity(sparsest, min(unread / weight_bytes(model), 1 - 1 / sparsest) if unread else 0)


def _stack_of(value: ir.Value | None) -> ir.TensorProtocol | None:
    """A weight with an entry for each expert, before any Cast."""
    cast = value.producer() if value else None
    stored = cast.inputs[0] if cast and cast.op_type == "Cast" else value
    return stored.const_value if stored and stored.shape else None
