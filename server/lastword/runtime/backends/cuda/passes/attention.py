"""Lets attention take its fastest kernels."""

import onnx_ir as ir

from lastword.runtime.lowering.edits import constant_at, nodes_of, producer_of

_GAINS = 12  # PagedAttention's inputs for Q's, and then for K's


def drop_idle_windows(graph: ir.Graph, context_length: int) -> None:
    """A window that no sequence can outgrow changes nothing, but would keep split-KV decoding off."""
    for node in nodes_of(graph, "GroupQueryAttention"):
        if node.attributes.get_int("local_window_size", -1) >= context_length:
            del node.attributes["local_window_size"]


def fold_head_norms(graph: ir.Graph) -> None:
    """PagedAttention can norm each head of Q and K in the launch that rotates them."""
    for node in nodes_of(graph, "PagedAttention"):
        pool = node.inputs[3]
        head_size = pool.shape[-1] if pool and pool.shape else None
        q, k = (_norm_of_heads(value, head_size) for value in node.inputs[:2])
        if q and k and q.attributes.get_float("epsilon") == k.attributes.get_float("epsilon"):
            node.attributes.add(ir.AttrFloat32("qk_norm_epsilon", q.attributes.get_float("epsilon", 1e-5)))
            for port, norm in enumerate((q, k)):
                node.replace_input_with(port, norm.predecessors()[0].inputs[0])
                node.replace_input_with(_GAINS + port, norm.inputs[1])


def _norm_of_heads(value: ir.Value | None, head_size: object) -> ir.Node | None:
    """Not of keys that a later layer stores again."""
    join = producer_of(value, "Reshape") if value and len(value.uses()) == 1 else None
    norm = producer_of(join.inputs[0], "SimplifiedLayerNormalization") if join else None
    gain = constant_at(norm, 1) if norm and producer_of(norm.inputs[0], "Reshape") else None
    return norm if gain is not None and gain.shape.numpy() == (head_size,) else None
