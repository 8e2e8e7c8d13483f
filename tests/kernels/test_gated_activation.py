import math

import numpy as np
import pytest

from lastword.kernels import Activation
from tests.support.decoders import assert_same_bits
from tests.support.operators import portable, run_operator


@pytest.mark.parametrize("activation", Activation)
@pytest.mark.parametrize("width", [1, 7, 8, 16, 100, 1536])
@pytest.mark.parametrize("spread", [1, 200])
def test_matches_numpy_and_the_portable_path(each_set, width, spread, activation):
    x = np.random.default_rng(width).normal(0, spread, (9, 2 * width)).astype(np.float32)
    x[0, 0], x[1, 0], x[2, 0], x[3, 0] = 0.0, -0.0, 1e20, -1e20
    gate, up = np.split(x.astype(np.float64), 2, axis=1)
    y = run_operator(each_set, "GatedActivation", {"x": x}, activation=int(activation))
    if activation is Activation.GELU:
        exact = gate * np.vectorize(math.erfc)(-gate / math.sqrt(2)) / 2
        np.testing.assert_allclose(y / up, exact, rtol=1e-6, atol=4e-6)
    elif activation is Activation.GELU_TANH:
        share = (1 + np.tanh(np.sqrt(2 / np.pi) * (gate + 0.044715 * gate**3))) / 2
        np.testing.assert_allclose(y, gate * share * up, rtol=1e-5, atol=1e-9)
    elif activation is Activation.SIGMOID:
        np.testing.assert_allclose(y, np.exp(-np.logaddexp(0, -gate)) * up, rtol=1e-6, atol=1e-20)
    elif activation is Activation.TANH:
        np.testing.assert_allclose(y, np.tanh(gate) * up, rtol=1e-6)
    else:
        np.testing.assert_allclose(y, gate * np.exp(-np.logaddexp(0, -gate)) * up, rtol=1e-6, atol=1e-20)
    defined = run_operator(portable(each_set), "GatedActivation", {"x": x}, activation=int(activation))
    assert_same_bits(defined, y)


@pytest.mark.parametrize("activation", Activation)
@pytest.mark.parametrize("shape", [(0, 3), (5, 1), (3, 4, 7), (2, 20001)])
def test_without_a_gate_a_number_gives_the_same_bits_in_any_place(each_set, shape, activation):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=shape) * 10 ** rng.uniform(-6, 2, shape)).astype(np.float32)
    y = run_operator(each_set, "Activation", {"x": x}, activation=int(activation))
    pairs = np.stack([x.ravel(), np.ones(x.size, np.float32)], axis=1)
    alone = run_operator(portable(each_set), "GatedActivation", {"x": pairs}, activation=int(activation))
    assert_same_bits(alone.reshape(shape), y)


def test_refuses_an_odd_width(kernels):
    with pytest.raises(Exception, match="x must be"):
        run_operator(kernels, "GatedActivation", {"x": np.zeros((1, 5), np.float32)})
