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
from lastword.runtime.lowering import CannotLower, lower, lower_for_cuda
from lastword.runtime.lowering.experts import lower_experts, prepare_experts_for_cuda
from lastword.runtime.lowering.weights import pack_all
from lastword.runtime.session import open_session
from lastword.runtime.stored_graph import read_graph
from tests.support.decoders import edit_graph, exact_session, first, load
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


@pytest.mark.parametrize("precision", ["fp16", "int8", "int4"])
def test_packing_in_small_pieces_on_several_threads_gives_the_same_bytes(tmp_path, monkeypatch, precision):
    matrices = lower_experts(Layer().write(tmp_path, precision).graph)
    whole = pack_all(matrices)
    monkeypatch.setattr("lastword.runtime.lowering.weights._WEIGHTS_AT_ONCE", 1)
    assert all(map(np.array_equal, pack_all(matrices, threads=2).values(), whole.values()))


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
def test_for_cuda_only_stock_experts_are_left_and_they_take_halves(tmp_path, precision):
    """The CPU has kernels for halves too, but none for GeGLU."""
    layer = Layer("clamped")
    model = layer.write(tmp_path, precision)
    prepare_experts_for_cuda(model.graph)
    [y] = open_session(model, tmp_path, threads=2).run(None, {"x": layer.x})
    assert relative_error(y, layer.expected()) < 2 * ERRORS[precision]

    graph = Layer("geglu").write(tmp_path, precision).graph
    prepare_experts_for_cuda(graph)
    [node] = (node for node in graph if node.domain == "com.microsoft")
    assert node.op_type == ("QMoE" if precision.startswith("int") else "MoE")
    assert (node.outputs[0].dtype == ir.DataType.FLOAT16) == (precision != "fp32")


def test_a_mixture_is_paged_for_cuda(tmp_path):
    folder = build_invented(tmp_path, TINY["gpt_oss"])
    model = lower_for_cuda(read_graph(folder / "model.onnx")).model
    # ONNX Runtime checks every type and attribute before it looks for kernels. The CPU lacks only this.
    with pytest.raises(ModelError, match="Could not find an implementation for PagedAttention"):
        open_session(model, folder, threads=1)


def test_a_lowered_layer_adds_its_own_residual(tmp_path, kernels):
    model = lower(read_graph(build_invented(tmp_path, TINY["granitemoe"]) / "model.onnx"), kernels).model
    assert "Sum" not in {node.op_type for node in model.graph}


@pytest.mark.parametrize("precision", ["int8", "fp16"])
def test_steps_are_sized_by_the_experts_that_a_token_uses(tmp_path, kernels, precision):
    def costs(count):
        config = TINY["granitemoe"] | {"num_local_experts": count, "num_hidden_layers": 1}
        return load(build_invented(tmp_path / str(count), config, precision), kernels).decoder.costs

    every, few = costs(2), costs(64)
    assert (every.step_tokens, few.step_tokens) == (256, 512)
    assert few.fixed_cost < every.fixed_cost
    assert few.doubling_depth == pytest.approx(every.doubling_depth, rel=0.4)  # with 32 times the experts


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
