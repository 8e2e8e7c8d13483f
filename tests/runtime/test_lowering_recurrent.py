"""A recurrent layer that is not quite what our operators compute must not be lowered."""

import numpy as np
import onnx_ir as ir
import pytest

from lastword.runtime.lowering import CannotLower, lower
from lastword.runtime.stored_graph import read_graph
from tests.support.decoders import first
from tests.support.families import CASES
from tests.support.invented import build_invented

NET = "model.layers.0.linear_attn"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return build_invented(tmp_path_factory.mktemp("qwen"), CASES["qwen3_5"]) / "model.onnx"


def attribute(node, **attributes):
    return lambda graph: graph.node(node).attributes.add(*ir.convenience.convert_attributes(attributes))


def constant(name, array):
    return lambda graph: setattr(graph.initializers[name], "const_value", ir.tensor(array, name=name))


def swap_inputs(one, other):
    def edit(graph):
        rule = first(graph, "LinearAttention")
        was = tuple(rule.inputs)
        rule.replace_input_with(one, was[other])
        rule.replace_input_with(other, was[one])

    return edit


def skip_gated_norm(graph):
    graph.node(f"{NET}.out_proj").replace_input_with(0, first(graph, "LinearAttention").outputs[0])


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (attribute(f"{NET}.conv1d", channels_last=0), "channels last"),
        (attribute(f"{NET}.conv1d", dilation=2), "sets dilation"),
        (attribute(NET, update_rule="gated"), "sets update_rule"),
        (attribute(NET, q_num_heads=8), "for each value head"),
        (attribute(f"{NET}.norm", activation="sigmoid"), "sets activation"),
        (attribute(f"{NET}.k_norm", epsilon=0.1), "Q and K normed"),
        (constant(f"{NET}.q_norm.weight", np.ones(12, np.float32)), "Q and K normed"),
        (swap_inputs(0, 1), "from one Split"),
        (swap_inputs(4, 5), "from one LinearAttentionGate"),
        (lambda graph: graph.node(NET).replace_input_with(3, None), "does not carry its state"),
        (skip_gated_norm, "GatedRMSNorm alone"),
    ],
)
def test_a_layer_that_differs_is_left_as_it_is_stored(stored, kernels, edit, reason):
    model = read_graph(stored)
    edit(model.graph)
    with pytest.raises(CannotLower, match=reason):
        lower(model, kernels)
