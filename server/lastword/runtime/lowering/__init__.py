"""Rewrites a stored decoder, at load, into one that runs many sequences at once.

Activations go from [batch, tokens, width] to [tokens, width], with all sequences' tokens packed end to
end. That is sound because the nodes that hold state are replaced by paged ones, and of the others we accept
only those known to be token-wise. Anything else raises CannotLower, and the graph runs as it is stored.
"""

from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import LiftConstantsToInitializersPass

from lastword.kernels import BLOCK_TOKENS, DOMAIN, Kernels, cache_slot_size
from lastword.runtime.lowering import cuda
from lastword.runtime.lowering.accepted import check_accepted, is_batch_invariant
from lastword.runtime.lowering.activations import replace_activations
from lastword.runtime.lowering.cuda_recurrent import use_stock_recurrence
from lastword.runtime.lowering.edits import CannotLower
from lastword.runtime.lowering.encoders import (
    finish_only_first_tokens,
    replace_norms_and_head,
    split_biased_activations,
    unpad_attention,
)
from lastword.runtime.lowering.experts import fold_residuals, lower_experts, prepare_experts_for_cuda
from lastword.runtime.lowering.fusions import fuse_into_linears
from lastword.runtime.lowering.head_norms import pack_head_norms
from lastword.runtime.lowering.linears import replace_linears
from lastword.runtime.lowering.paging import declare_pools, page_attention, select_logit_rows
from lastword.runtime.lowering.recurrent import page_states
from lastword.runtime.lowering.tower import Stage, cut_into_stages, unbatch_attention
from lastword.runtime.lowering.weights import PackedMatrix
from lastword.runtime.signature import Signature, read_signature

__all__ = ["CannotLower", "Lowered", "lower", "lower_encoder", "lower_for_cuda", "lower_tower"]


@dataclass(frozen=True)
class Lowered:
    model: ir.Model
    signature: Signature
    """With the caches as the new graph's attention keeps them."""
    matrices: list[PackedMatrix]
    """Inputs of the graph, still to be packed."""
    block_tokens: int
    reproducible: bool


def lower(model: ir.Model, kernels: Kernels) -> Lowered:
    """For the CPU, on our operators. Changes `model`, even if it then raises."""
    signature = with_our_caches(read_signature(model))
    _pack_tokens(model, signature, DOMAIN, BLOCK_TOKENS)
    matrices = lower_experts(model.graph) + _lower_linears(model.graph)
    fold_residuals(model.graph)
    replace_activations(model.graph)
    _finish(model, kernels)
    return Lowered(model, signature, matrices, BLOCK_TOKENS, is_batch_invariant(model.graph))


def with_our_caches(signature: Signature) -> Signature:
    caches = (
        replace(cache, head_size=cache_slot_size(cache.head_size), dtype=np.dtype(np.int16))
        for cache in signature.caches
    )
    return replace(signature, caches=tuple(caches))


def lower_encoder(model: ir.Model, kernels: Kernels) -> list[PackedMatrix]:
    """For one that `pull` built, whose matmuls already take [tokens, width]. Gives the inputs to pack."""
    unpad_attention(model.graph)
    finish_only_first_tokens(model.graph)
    replace_norms_and_head(model.graph)
    split_biased_activations(model.graph)
    matrices = _lower_linears(model.graph)
    replace_activations(model.graph)
    _finish(model, kernels)
    return matrices


def lower_tower(model: ir.Model, kernels: Kernels) -> tuple[list[Stage], list[PackedMatrix]]:
    """For a vision tower that `pull` built. Gives its stages, and the inputs to pack."""
    unbatch_attention(model.graph)
    replace_norms_and_head(model.graph)
    matrices = _lower_linears(model.graph)
    replace_activations(model.graph)
    _finish(model, kernels)
    return cut_into_stages(model.graph), matrices


def lower_for_cuda(model: ir.Model) -> Lowered:
    """On stock operators alone. Changes `model`, even if it then raises."""
    signature = read_signature(model)
    block_tokens = max(cuda.block_tokens(cache.head_size) for cache in signature.caches)
    cuda.use_halves(model.graph)
    prepare_experts_for_cuda(model.graph)
    for output in list(model.graph.outputs):
        if output.name == "logits" and output.dtype == ir.DataType.FLOAT16:
            cuda.widen(output)
    halves = (replace(cache, dtype=np.dtype(np.float16)) for cache in signature.caches)
    signature = replace(signature, caches=tuple(halves))
    _pack_tokens(model, signature, "com.microsoft", block_tokens)
    signature = use_stock_recurrence(model.graph, signature)
    return Lowered(model, signature, [], block_tokens, reproducible=False)


def _lower_linears(graph: ir.Graph) -> list[PackedMatrix]:
    matrices = replace_linears(graph)
    fuse_into_linears(graph)
    return matrices


def _finish(model: ir.Model, kernels: Kernels) -> None:
    model.graph.opset_imports[DOMAIN] = 1
    _remove_unused(model)
    instruction_set = ir.AttrString("instruction_set", kernels.instruction_set)
    for node in model.graph:
        if node.domain == DOMAIN:
            node.attributes.add(instruction_set)


def _pack_tokens(model: ir.Model, signature: Signature, attention_domain: str, block_tokens: int) -> None:
    graph = model.graph
    graph.opset_imports[attention_domain] = 1
    LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    rewritten = page_attention(graph, attention_domain) | pack_head_norms(graph) | page_states(graph)
    declare_pools(graph, signature.caches, block_tokens)
    _remove_unused(model)
    check_accepted(graph, rewritten)
    select_logit_rows(graph)
    for node in graph:
        for value in node.outputs:
            value.shape = None


def _remove_unused(model: ir.Model) -> None:
    """onnx-ir's pass for this has ONNX build its schemas, which then take 7 MB for good."""
    graph = model.graph
    for node in reversed(graph):
        if not any(map(_is_used, node.outputs)):
            graph.remove(node, safe=True)
        while node.inputs and node.inputs[-1] is None:
            node.resize_inputs(len(node.inputs) - 1)
    for value in [value for value in graph.inputs if not _is_used(value)]:
        graph.inputs.remove(value)
    for name in [name for name, value in graph.initializers.items() if not _is_used(value)]:
        del graph.initializers[name]


def _is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()
