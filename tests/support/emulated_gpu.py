"""Runs CUDA's graph, feeds and decoder on the CPU, so that their numbers can be checked.

Only what has no CPU kernel is replaced: PagedAttention by our own, the packed convolution by a loop over the
stock one, and bfloat16 arithmetic by float32 whose every result is rounded.
"""

import os
from unittest import mock

import numpy as np
import onnx.parser
import onnx_ir as ir

from lastword.engine.cache.layout import CacheLayout
from lastword.runtime.backends.backend import Load
from lastword.runtime.backends.cuda.backend import fast_graph
from lastword.runtime.backends.cuda.decoder import CudaDecoder
from lastword.runtime.backends.cuda.device import Buffer
from lastword.runtime.cache_budget import CacheBudget
from lastword.runtime.lowering import with_our_caches
from lastword.runtime.lowering.cuda import emit
from lastword.runtime.lowering.edits import nodes_of
from lastword.runtime.lowering.paging import declare_pools
from lastword.runtime.session import open_session
from lastword.runtime.sparsity import DENSE
from lastword.runtime.step_costs import gpu_step_costs
from lastword.runtime.stored_graph import read_graph
from tests.support.families import TINY
from tests.support.operators import installed_schema

FLOAT, BFLOAT16 = ir.DataType.FLOAT, ir.DataType.BFLOAT16
DEEP_GEMMA = TINY["gemma4 with shared caches"] | {
    "num_hidden_layers": 35,
    "layer_types": ["sliding_attention"] * 34 + ["full_attention"],
    "num_kv_shared_layers": 0,
}
"""Has as many layers as E2B, whose embeddings are split among them."""
_ONLY_MOVE = ("Gather", "ScatterND", "Reshape", "Slice", "Split", "Concat")

_CONV = """<domain: "emulated", opset_import: ["" : 21, "com.microsoft" : 1]>
VarlenCausalConvWithState <activation> (x, weights, starts, bias, before) => (y, after) {
    zero = Constant <value_ints = [0]> ()
    lengths_axis = Constant <value_int = 0> ()
    shape = Shape (before)
    count = Gather (shape, lengths_axis)
    no_rows = Slice (x, zero, zero)
    y, after = Loop (count, , no_rows) <body = each (int64 index, bool going, float[] done)
                                        => (bool still_going, float[] more, float[] state) {
        still_going = Identity (going)
        one = Constant <value_ints = [1]> ()
        at = Unsqueeze (index, zero)
        next = Add (at, one)
        first = Gather (starts, at)
        end = Gather (starts, next)
        tokens = Slice (x, first, end)
        columns = Transpose (tokens)
        batch = Unsqueeze (columns, zero)
        past = Gather (before, at)
        result, present = com.microsoft.CausalConvWithState <activation: string = @activation> (
            batch, weights, bias, past
        )
        state = Squeeze (present, zero)
        result_columns = Squeeze (result, zero)
        rows = Transpose (result_columns)
        more = Concat <axis = 0> (done, rows)
    }>
}"""


class HostMemory:
    """In place of a Gpu."""

    kind, index, has_bfloat16, bytes_fetched = "cpu", 0, True, 0

    def zeros(self, size):
        data = np.zeros(size, np.uint8)
        buffer = Buffer(data.ctypes.data)
        buffer.data = data
        return buffer

    def upload(self, buffer, data):
        buffer.data[: data.nbytes] = data.ravel().view(np.uint8)

    def download(self, buffer, offset, size):
        self.bytes_fetched += size
        return buffer.data[offset : offset + size].copy()


def graph_for_cuda(folder, dtype=BFLOAT16, context=1024, hidden_states=False):
    budget = CacheBudget(context)
    return fast_graph(
        Load(folder / "model.onnx", budget, 1, None, "cuda", 0, hidden_states, False, read_graph), dtype
    )


def emulated_decoder(folder, kernels, dtype=BFLOAT16, *, memory=None, blocks=12, **options):
    """With FLOAT for `dtype` every pass runs, and none rounds."""
    fast = graph_for_cuda(folder, dtype, **options)
    model, signature = fast.model, with_our_caches(fast.signature)
    _round_after_each_node(model.graph)
    _use_our_attention(model.graph)
    declare_pools(model.graph, signature.caches, fast.block_tokens)
    for node in nodes_of(model.graph, "VarlenCausalConvWithState"):
        conv = ir.serde.deserialize_function(onnx.parser.parse_function(_CONV))
        model.functions[conv.identifier()], node.domain = conv, conv.domain
    model.graph.opset_imports.update(lastword=1, emulated=1)
    with mock.patch.dict(os.environ, ORT_QMOE_CPU_QNBIT_GEMM="0"):
        session = open_session(model, folder, threads=1, library=kernels.library)
    counts = dict.fromkeys(signature.block_bytes(1), blocks)
    cache = CacheLayout(fast.block_tokens, 256, counts, is_paged=True)
    costs = gpu_step_costs(signature, 1 << 20, DENSE)
    return CudaDecoder(session, memory or HostMemory(), signature, cache, costs, fast.rotary, captures=True)


def _round_after_each_node(graph):
    narrow = {value for value in (*graph.inputs, *graph.initializers.values()) if value.dtype == BFLOAT16}
    for node in list(graph):
        if node.op_type == "Cast":
            narrow.update(node.outputs if node.attributes.get_int("to") == BFLOAT16 else ())
        elif node.op_type in _ONLY_MOVE:
            narrow.update(node.outputs if node.inputs[0] in narrow else ())
        elif not narrow.isdisjoint(node.inputs):
            is_attention = node.op_type == "PagedAttention"
            for port, value in enumerate(node.inputs):
                if value in narrow and not (is_attention and port in (3, 4)):
                    node.replace_input_with(port, emit(node, "Cast", value, attributes={"to": FLOAT}))
            keeps_state_wide = is_attention or node.op_type == "GatedDeltaNet"
            for value in [each for each in node.outputs[: 1 if keeps_state_wide else None] if each.uses()]:
                node.append(cast := ir.node("Cast", [None], {"to": BFLOAT16}))
                value.replace_all_uses_with(cast.outputs[0])
                cast.replace_input_with(0, value)
                value.type = None
                narrow.update(cast.outputs)


def _use_our_attention(graph):
    """Each input is found by its name in the installed schema."""
    roles = [formal.name for formal in installed_schema("PagedAttention").inputs]
    ours = (
        *("query", "key", "value", "key_cache", "value_cache", "cumulative_sequence_length"),
        *("past_seqlens", "block_table", "cos_cache", "sin_cache", "head_sink"),
    )
    for node in nodes_of(graph, "PagedAttention"):
        inputs = dict(zip(roles, node.inputs, strict=True))
        assert inputs["attention_metadata"].name == "attention_metadata"
        if epsilon := node.attributes.pop("qk_norm_epsilon", None):
            for role, heads in (("query", "num_heads"), ("key", "kv_num_heads")):
                gain, count = inputs[f"{role[0]}_norm_weight"], node.attributes.get_int(heads)
                split = emit(node, "Reshape", inputs[role], [0, count, -1])
                normed = emit(
                    node, "SimplifiedLayerNormalization", split, gain, attributes={"epsilon": epsilon.value}
                )
                inputs[role] = emit(node, "Reshape", normed, [0, -1])
        node.resize_inputs(len(ours))
        for port, role in enumerate(ours):
            value = inputs[role]
            if value and port not in range(3, 8):
                value = emit(node, "Cast", value, attributes={"to": FLOAT})
            node.replace_input_with(port, value)
        node.domain, node.outputs[0].type = "lastword", None
        if len(node.outputs) == 1:  # it stores again what an earlier layer did, and ours has no need to
            node.op_type = "SharedAttention"
    graph.inputs[:] = [value for value in graph.inputs if value.uses()]
