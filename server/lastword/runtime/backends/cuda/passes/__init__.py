"""Makes a graph that is lowered for CUDA fast there. Each pass keeps its results, but for rounding."""

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from lastword.runtime.backends.cuda.passes.attention import fold_head_norms
from lastword.runtime.backends.cuda.passes.experts import pad_experts
from lastword.runtime.backends.cuda.passes.matmuls import (
    fit_quantized_kernel,
    fold_smoothing,
    fold_transposes,
    inline_rotations,
)
from lastword.runtime.backends.cuda.passes.narrowing import is_worth_narrowing, narrow
from lastword.runtime.backends.cuda.passes.splits import replace_wide_splits
from lastword.runtime.backends.cuda.passes.top_logits import add_top_logits


def speed_up(model: ir.Model, vocabulary: int, dtype: ir.DataType | None) -> None:
    """`dtype` is for the activations. With None they stay as they are."""
    graph = model.graph
    dtype = dtype if is_worth_narrowing(graph) else None
    replace_wide_splits(graph)
    fold_smoothing(graph)
    inline_rotations(graph)
    if dtype:
        fit_quantized_kernel(graph, dtype)
        pad_experts(graph, dtype)
        narrow(graph, dtype)
        fold_head_norms(graph)
    fold_transposes(graph)
    add_top_logits(graph, vocabulary)
    remove_unused(model)


def remove_unused(model: ir.Model) -> None:
    RemoveUnusedNodesPass()(model)
