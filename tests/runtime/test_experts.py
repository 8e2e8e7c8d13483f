"""One layer of experts, as stored and as lowered, against the plain definition."""

import numpy as np
import onnx_ir as ir
import pytest
from onnx_ir.passes.common import RemoveUnusedNodesPass

from lastword.convert.graph_writer import DATA_FILE, GraphWriter
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.expert_weights import Expert, ExpertBiases
from lastword.convert.layers.experts import GEGLU, SWIGLU, Experts, Mixture, clamped_swiglu
from lastword.core.errors import ModelError
from lastword.runtime.lowering import CannotLower, lower
from lastword.runtime.lowering.experts import lower_experts, unread_expert_bytes
from lastword.runtime.lowering.weights import pack_all
from lastword.runtime.session import open_session
from lastword.runtime.stored_graph import read_graph
from tests.support.decoders import edit_graph, exact_session, first
from tests.support.families import TINY
from tests.support.invented import build_invented

COUNT, CHOSEN, MLP_WIDTH = 6, 2, 150


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def clamped(gate, up):
    return np.minimum(gate, 0.8) * sigmoid(1.7 * np.minimum(gate, 0.8)) * (up.clip(-0.8, 0.8) + 1)


GATES = {
    "swiglu": (SWIGLU, lambda gate, up: gate * sigmoid(gate) * up),
    "geglu": (GEGLU, lambda g, up: g / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (g + 0.044715 * g**3))) * up),
    "clamped": (clamped_swiglu(0.8, 1.7), clamped),
}


class Layer:
    def __init__(self, gate="swiglu", router="softmax", normalized=True, width=96):
        rng = np.random.default_rng(0)

        def noise(*shape):
            return rng.normal(0, shape[-1] ** -0.5, shape).astype(np.float32)

        self.gate, self.router, self.normalized, self.width = gate, router, normalized, width
        self.weights, self.bias, self.scales = noise(COUNT, width), noise(COUNT), 1 + noise(COUNT)
        inward = MLP_WIDTH, width
        self.experts = [Expert(noise(*inward), noise(*inward), noise(*inward[::-1])) for _ in range(COUNT)]
        biases = ExpertBiases(noise(COUNT, MLP_WIDTH), noise(COUNT, MLP_WIDTH), noise(COUNT, width))
        self.biases = biases if gate == "clamped" else None
        self.x = rng.normal(size=(21, width)).astype(np.float32)

    def write(self, folder, precision):
        with (folder / DATA_FILE).open("wb") as file:
            graph = GraphWriter(file)
            builder, mixture = Builder(graph, None, precision, ()), Mixture(COUNT, CHOSEN, MLP_WIDTH)
            experts = Experts(builder, self.width, mixture, GATES[self.gate][0])
            x = graph.input("x", ir.DataType.FLOAT, ("rows", self.width))
            options = {"normalized": self.normalized}
            if self.router == "softmax":
                route = experts.softmax_route("router", x, self.weights, bias=self.bias, **options)
            else:
                route = experts.sigmoid_route("router", x, self.weights, choice_bias=self.bias, **options)
            y = experts.mix("experts", x, route, self.experts, scales=self.scales, biases=self.biases)
            graph.output(y, "y", ("rows", self.width))
            graph.save(folder)
        return read_graph(folder / "model.onnx")

    def expected(self):
        products = self.x.astype(np.float64) @ self.weights.T
        if self.router == "softmax":
            keys = shares = np.exp(products + self.bias) / np.exp(products + self.bias).sum(1, keepdims=True)
        else:
            keys, shares = sigmoid(products) + self.bias, sigmoid(products)
        shares = shares * (keys >= np.sort(keys)[:, [-CHOSEN]])
        if self.normalized:
            shares /= shares.sum(1, keepdims=True)
        return sum(shares[:, [index]] * self._result(index) for index in range(COUNT))

    def _result(self, index):
        expert = self.experts[index]
        gate, up, down = (bias[index] for bias in vars(self.biases).values()) if self.biases else (0, 0, 0)
        hidden = GATES[self.gate][1](self.x @ expert.gate.T + gate, self.x @ expert.up.T + up)
        return hidden @ expert.down.T * self.scales[index] + down


def run_lowered(model, folder, kernels, x):
    packed = pack_all(lower_experts(model.graph))
    RemoveUnusedNodesPass()(model)
    model.graph.opset_imports["lastword"] = 1
    session = open_session(model, folder, threads=2, library=kernels.library)
    return session.run(None, {"x": x} | packed)[0]


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


ERRORS = {"fp32": 2e-6, "fp16": 1e-3, "int8": 2e-2, "int4": 0.15}


@pytest.mark.parametrize("precision", ERRORS)
@pytest.mark.parametrize(
    "kind",
    [
        ("swiglu", "softmax", True),
        ("swiglu", "softmax", False),
        ("swiglu", "sigmoid", True),
        ("swiglu", "sigmoid", False),
        ("geglu", "softmax", True),
        ("clamped", "softmax", True),
    ],
    ids=str,
)
def test_stock_operators_and_ours_both_compute_the_mixture(tmp_path, kernels, kind, precision):
    layer = Layer(*kind)
    model = layer.write(tmp_path, precision)
    session = open_session(model, tmp_path, threads=2)
    [stock] = session.run(None, {"x": layer.x})
    assert relative_error(stock, layer.expected()) < ERRORS[precision]
    assert session.run(None, {"x": layer.x[:0]})[0].shape == (0, layer.width)

    [exact] = exact_session(model, tmp_path).run(None, {"x": layer.x})
    ours = run_lowered(model, tmp_path, kernels, layer.x)
    assert [node.op_type for node in model.graph] == ["Router", "Experts"] or precision == "fp32"
    assert relative_error(ours, layer.expected()) < ERRORS[precision]
    assert relative_error(ours, exact) < 1e-3


@pytest.mark.parametrize("precision", ERRORS)
def test_a_token_is_not_charged_for_the_experts_that_it_leaves(tmp_path, precision):
    model = Layer(width=128).write(tmp_path, precision)
    stored = unread_expert_bytes(model.graph)
    lower_experts(model.graph)
    weights = (
        (COUNT - CHOSEN) * 3 * MLP_WIDTH * 128 * {"fp32": 4, "fp16": 2, "int8": 1, "int4": 0.5}[precision]
    )
    assert weights <= stored <= unread_expert_bytes(model.graph) < 1.5 * weights


def test_a_width_that_cannot_be_cut_into_groups_is_refused_by_name(tmp_path):
    with pytest.raises(ModelError, match="hidden_size is no multiple of 16: choose fp16"):
        Layer(width=40).write(tmp_path, "int8")


@pytest.mark.parametrize(
    ("attribute", "why"),
    [
        (ir.AttrInt64("k", 1), "a router of its own"),
        (ir.AttrInt64("normalize_routing_weights", 0), "other shares"),
        (ir.AttrString("activation_type", "relu"), "interleaved gates"),
    ],
)
def test_experts_that_mean_something_else_are_not_lowered(tmp_path, kernels, attribute, why):
    folder = build_invented(tmp_path, TINY["granitemoe"])
    edit_graph(folder, lambda graph: first(graph, "QMoE").attributes.add(attribute))
    with pytest.raises(CannotLower, match=why):
        lower(read_graph(folder / "model.onnx"), kernels)
