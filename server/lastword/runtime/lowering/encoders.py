"""Prepares an encoder that `pull` built, which pads its tokens only for attention, to pad none at all."""

import onnx_ir as ir

from lastword.runtime.lowering.edits import input_at, insert_before, nodes_of, producer_of, replace

_BIAS, _MASK = 3, 4  # MultiHeadAttention's inputs
_APPROXIMATIONS = {"BiasGelu": "none", "FastGelu": "tanh"}


def unpad_attention(graph: ir.Graph) -> None:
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


def split_biased_activations(graph: ir.Graph) -> None:
    """Into the parts that a Linear can take on."""
    for node in list(graph):
        if approximation := _APPROXIMATIONS.get(node.op_type):
            biased = insert_before(node, "Add", node.inputs, domain="").outputs
            replace(node, insert_before(node, "Gelu", biased, {"approximate": approximation}, domain=""))
