"""Trained decoders have a few huge activations, which 8 bits must survive. These models are given some."""

import numpy as np
import pytest

from lastword.runtime.lowering import lower
from lastword.runtime.stored_graph import read_graph
from tests.support.decoders import (
    TOKENS,
    assert_same_bits,
    build,
    load,
    logits_after,
    relative_error,
    stock_logits,
)
from tests.support.tiny import FAMILIES, LLAMA, llama_tensors


def with_large_gains(config):
    """The model computes just what it did, as the weights shrink by as much."""
    tensors = llama_tensors(config)
    for name, tensor in tensors.items():
        if name.endswith("layernorm.weight"):
            tensor[::16] *= 32
        elif name.endswith("proj.weight") and not name.endswith(("o_proj.weight", "down_proj.weight")):
            tensor[:, ::16] /= 32
    return tensors


def with_massive_neurons(config):
    """Two neurons of the first layer add hundreds to the hidden state, which nearly cancel."""
    tensors = llama_tensors(config)
    for name, tensor in tensors.items():
        if name.startswith("model.layers.0.mlp.down_proj.weight"):
            tensor[:, 70] = -tensor[:, 3]
        elif name.startswith(("model.layers.0.mlp.gate", "model.layers.0.mlp.up")):
            for half in np.split(tensor, len(tensor) // config["intermediate_size"]):
                half[[3, 70]] = 16 * half[3]
    return tensors


def error_at_int8(tmp_path, kernels, settings, tensors):
    exact, folder = (build(tmp_path / each, each, tensors=tensors, **settings) for each in ("fp32", "int8"))
    loaded = load(folder, kernels)
    assert (loaded.why_plain, loaded.reproducible) == (None, True)
    logits = logits_after(loaded.decoder, TOKENS, range(1, 51))
    assert_same_bits(logits_after(loaded.decoder, TOKENS, [50])[0], logits[-1])
    return max(
        relative_error(each, stock_logits(exact, TOKENS)) for each in (logits, stock_logits(folder, TOKENS))
    )


@pytest.mark.parametrize(
    "settings", [{}, {"mlp_bias": True}, FAMILIES["phi3"]], ids=["llama", "biases", "phi3"]
)
@pytest.mark.parametrize(("change", "most"), [(with_large_gains, 2.5), (with_massive_neurons, 1.5)])
def test_they_add_little_error(tmp_path, kernels, settings, change, most):
    usual = error_at_int8(tmp_path / "usual", kernels, settings, None)
    assert error_at_int8(tmp_path / "changed", kernels, settings, change(LLAMA | settings)) < most * usual


def test_only_a_layer_with_massive_neurons_gets_more_matmuls(tmp_path, kernels):
    lowered = lower(read_graph(build(tmp_path, tensors=with_massive_neurons(LLAMA)) / "model.onnx"), kernels)
    assert len(lowered.matrices) == 2 * 4 + 1 + 2


@pytest.mark.parametrize("kept", [0, 3])
def test_gains_may_be_zero(tmp_path, kernels, kept):
    tensors = llama_tensors(LLAMA)
    tensors["model.layers.1.input_layernorm.weight"][kept:] = 0
    assert error_at_int8(tmp_path, kernels, {}, tensors) < 0.04
