"""Rewrites an encoder that `pull` built for CUDA: packed tokens, 16-bit floats, and pooling in the graph.

What the stored graph works out from ids and the mask alone, such as positions, would run on the CPU between
kernels, or make the GPU wait. So those nodes become a graph of their own, which feeds this one.
"""

from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from lastword.runtime.backends.cuda.encoders.attention import pack_attention
from lastword.runtime.backends.cuda.encoders.weights import add_weight, as_type, make_weights_dense
from lastword.runtime.lowering.edits import add_input, insert_before, nodes_of, producer_of, replace
from lastword.runtime.lowering.weights import matrix_of

_FLOAT, _HALF, _BFLOAT = ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16
_FLOATS = (_FLOAT, _HALF, _BFLOAT)
_ROWS = "rows/0"  # [texts, padded length]: the packed token at each place, or the text's last one
_INDICES = (_ROWS, "ids/packed/0", "positions/packed/0", "types/packed/0")
_ATTENTION = "PackedMultiHeadAttention"


@dataclass(frozen=True)
class PackedGraphs:
    on_host: ir.Model
    """From the stored graph's inputs to packed ids, positions and token types, and the rows that pad."""
    on_device: ir.Model
    """Its first output is the stored one, packed if it is for each token. Any second is `pooled`."""


def activation_type(graph: ir.Graph, *, has_bfloat16: bool = True) -> ir.DataType:
    """A stream that no norm resets, as in ModernBERT and Gemma, may outgrow float16."""
    if not any(map(matrix_of, graph)):
        return _FLOAT
    is_pre_norm = nodes_of(graph, "SkipSimplifiedLayerNormalization") or any(
        producer_of(term, "Sum") for node in nodes_of(graph, "Sum") for term in node.inputs
    )
    return _HALF if not is_pre_norm else _BFLOAT if has_bfloat16 else _FLOAT


def pack_encoder(model: ir.Model, copy: ir.Model, dtype: ir.DataType) -> PackedGraphs:
    """Changes both `model` and `copy`, which are the same stored graph."""
    graph = model.graph
    _feed_indices(graph)
    rows = next(value for value in graph.inputs if value.name == _ROWS)
    make_weights_dense(graph, dtype)
    pack_attention(graph)
    _replace_reductions(graph)
    _remove_unused(model)
    _narrow(graph, rows, dtype)
    _unpad_output(graph, rows)
    _remove_unused(model)

    values = {value.name: value for node in copy.graph for value in node.outputs}
    copy.graph.outputs[:] = [values[value.name] for value in graph.inputs if value.name in _INDICES]
    for value in copy.graph.outputs:
        value.dtype = ir.DataType.INT64
    _remove_unused(copy)
    return PackedGraphs(copy, model)


def _feed_indices(graph: ir.Graph) -> None:
    """Makes inputs of them, under the names that they had."""
    for value in [value for node in graph for value in node.outputs if value.name in _INDICES]:
        name, value.name = str(value.name), f"{value.name}/stored"
        shape = ["texts", "padded_length"] if name == _ROWS else ["tokens"]
        value.replace_all_uses_with(add_input(graph, name, ir.DataType.INT64, shape))


def _replace_reductions(graph: ir.Graph) -> None:
    """The stock ones need cuDNN, and a running sum takes time by the square of the length."""
    for node in nodes_of(graph, "ReduceMax"):
        one = node.inputs[1]  # the axis, and as well the count
        top = insert_before(node, "TopK", (node.inputs[0], one), {"axis": 1}, domain="", output_count=2)
        replace(node, insert_before(node, "Squeeze", (top.outputs[0], one), domain=""))
    for node in nodes_of(graph, "Div"):
        totals = producer_of(node.inputs[0], "GatherND")
        if totals is not None and (sums := producer_of(totals.inputs[0], "CumSum")) is not None:
            weights = add_input(graph, "mean_weights", _FLOAT, ["texts", 1, "padded_length"])
            means = insert_before(node, "MatMul", (weights, sums.inputs[0]), domain="").outputs
            replace(node, insert_before(node, "Flatten", means, domain=""))


def _narrow(graph: ir.Graph, rows: ir.Value, dtype: ir.DataType) -> None:
    """Everything up to the last padding. What follows that sees a row or so for each text, in float32."""
    paddings, layers = list(rows.consumers()), set()
    waiting = [node for padding in paddings for node in padding.predecessors()]
    while waiting:
        if (node := waiting.pop()) not in layers:
            layers.add(node)
            waiting += node.predecessors()

    def cast(node: ir.Node, port: int, to: ir.DataType) -> None:
        [value] = insert_before(node, "Cast", [node.inputs[port]], {"to": to}, domain="").outputs
        node.replace_input_with(port, value)

    for node in [node for node in graph if node in layers]:
        for port, value in enumerate(node.inputs):
            if value and (tensor := value.const_value) is not None and tensor.dtype in set(_FLOATS) - {dtype}:
                name = f"{value.name}/narrow"
                if name not in graph.initializers:
                    add_weight(graph, name, as_type(tensor, dtype))
                node.replace_input_with(port, graph.initializers[name])
        if node.op_type == _ATTENTION and dtype == _BFLOAT:  # which it has no kernel for
            for port in (port for port in (0, 1, 2, 3, 6) if node.inputs[port:] and node.inputs[port]):
                cast(node, port, _HALF)
            for user, port in list(node.outputs[0].uses()):
                cast(user, port, dtype)
    for padding in paddings:
        cast(padding, 0, _FLOAT)


def _unpad_output(graph: ir.Graph, rows: ir.Value) -> None:
    """Pooling stays padded: a product over all texts' tokens would take one text's NaN to the others."""
    [padded] = graph.outputs
    if (padding := producer_of(padded, "Gather")) is None or padding.inputs[1] is not rows:
        return
    packed = padding.inputs[0]
    assert packed is not None
    graph.outputs[0], packed.dtype, padded.shape = packed, _FLOAT, None
    if padded.name == "last_hidden_state":
        weights = add_input(graph, "pooling_weights", _FLOAT, ["texts", "poolings", "padded_length"])
        graph.append(pooling := ir.node("MatMul", (weights, padded), outputs=[ir.val("pooled", _FLOAT)]))
        graph.outputs.extend(pooling.outputs)


def _remove_unused(model: ir.Model) -> None:
    RemoveUnusedNodesPass()(model)
    model.functions.clear()  # Rotate and EncoderAttention, which neither graph calls any more
    model.graph.inputs[:] = [value for value in model.graph.inputs if value.uses()]
