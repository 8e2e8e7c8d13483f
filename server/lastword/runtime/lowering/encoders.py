"""Prepares an encoder that `pull` built, which pads its tokens only for attention, for our operators."""

import onnx_ir as ir

from lastword.kernels import DOMAIN
from lastword.runtime.lowering.accepted import is_fixed
from lastword.runtime.lowering.edits import input_at, insert_before, nodes_of, producer_of, replace

_BIAS, _MASK = 3, 4  # MultiHeadAttention's inputs
_APPROXIMATIONS = {"BiasGelu": "none", "FastGelu": "tanh"}


def unpad_output(graph: ir.Graph) -> bool:
    """Makes an output that is for each token [real tokens, width], and says whether there was one."""
    [output] = graph.outputs
    if (padding := producer_of(output, "Gather")) is None or (packed := padding.inputs[0]) is None:
        return False
    graph.outputs[0], packed.dtype = packed, ir.DataType.FLOAT
    graph.remove(padding, safe=True)
    return True


def pads_activations(graph: ir.Graph) -> bool:
    """Whether, once lowered, the graph still has work to do for padding."""
    return any(producer_of(node.inputs[1], "Reshape") for node in nodes_of(graph, "Gather"))


def unpad_attention(graph: ir.Graph) -> None:
    for node in nodes_of(graph, "EncoderAttention"):  # the graph's function, which our operator stands in for
        node.domain, node.overload = DOMAIN, ""
    for node in nodes_of(graph, "MultiHeadAttention"):
        paddings = [producer_of(value, "Gather") for value in node.inputs[:_BIAS]]
        biases, users = input_at(node, _BIAS), node.outputs[0].consumers()
        if biases is None or not all(paddings) or [user.op_type for user in users] != ["GatherND"]:
            continue
        projections = [padding.inputs[0] for padding in filter(None, paddings)]
        [qkv] = insert_before(node, "Concat", projections, {"axis": -1}, domain="").outputs
        [biased] = insert_before(node, "Add", (qkv, biases), domain="").outputs
        attributes = {"num_heads": node.attributes["num_heads"]}
        replace(users[0], insert_before(node, "EncoderAttention", (biased, node.inputs[_MASK]), attributes))
        graph.remove([node, *filter(None, paddings)], safe=True)


def finish_only_first_tokens(graph: ir.Graph) -> None:
    """Where a head reads only a text's first token, the others can stop at the last attention."""
    for pick in nodes_of(graph, "Gather"):
        padding, attentions = producer_of(pick.inputs[0], "Gather"), nodes_of(graph, "EncoderAttention")
        if not (padding and attentions) or nodes_of(graph, "MultiHeadAttention"):
            continue
        nodes, (states, padded_rows) = list(graph), padding.inputs
        tail = nodes[nodes.index(attentions[-1]) + 1 : nodes.index(padding)]
        [rows] = insert_before(
            tail[0], "Gather", (padded_rows, pick.inputs[1]), {"axis": 1}, domain=""
        ).outputs
        for node in tail:
            for port, value in enumerate(node.inputs):
                if value and not is_fixed(value) and value.producer() not in tail:
                    [picked] = insert_before(node, "Gather", (value, rows), domain="").outputs
                    node.replace_input_with(port, picked)
        assert states is not None
        pick.outputs[0].replace_all_uses_with(states)


def replace_norms_and_head(graph: ir.Graph) -> None:
    """The stock kernels are as fast, but their bits depend on the CPU."""
    for node in nodes_of(graph, "Gemm"):
        replace(node, insert_before(node, "Dense", node.inputs))
    for node in nodes_of(graph, "LayerNormalization"):
        replace(node, insert_before(node, "LayerNorm", node.inputs, {"epsilon": node.attributes["epsilon"]}))


def split_biased_activations(graph: ir.Graph) -> None:
    """Into the parts that a Linear can take on."""
    for node in list(graph):
        if approximation := _APPROXIMATIONS.get(node.op_type):
            biased = insert_before(node, "Add", node.inputs, domain="").outputs
            replace(node, insert_before(node, "Gelu", biased, {"approximate": approximation}, domain=""))
