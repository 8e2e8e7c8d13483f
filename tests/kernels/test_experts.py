import numpy as np
import pytest

from lastword.kernels import Activation
from tests.kernels.test_linear import Layer, rows
from tests.support.decoders import assert_same_bits
from tests.support.operators import portable, run_operator

COUNT, WIDTH, MLP_WIDTH = 5, 100, 48
CLAMP = {"limit": 1.5, "alpha": 1.7, "beta": 1.0}


def random_route(row_count, k=3):
    rng = np.random.default_rng(row_count)
    chosen = np.argsort(rng.random((row_count, COUNT)))[:, :k].astype(np.int32)
    return {"chosen": chosen, "shares": rng.random((row_count, k), np.float32)}


class Mixture:
    def __init__(self, *format):
        self.gate_ups = [Layer(WIDTH, 2 * MLP_WIDTH, *format, seed=seed) for seed in range(COUNT)]
        self.downs = [Layer(MLP_WIDTH, WIDTH, *format, seed=seed) for seed in range(COUNT)]

    def run(self, kernels, x, **options):
        inputs = {"x": x} | random_route(len(x))
        inputs["gate_up"] = np.stack([layer.packed for layer in self.gate_ups])
        inputs["down"] = np.stack([layer.packed for layer in self.downs])
        inputs |= {"gate_up_bias": None, "down_bias": None, "residual": None}
        inputs = {name: options.pop(name, default) for name, default in inputs.items()}
        return run_operator(kernels, "Experts", inputs, **(self.gate_ups[0].attributes | options))


def mixed(results, chosen, shares):
    """From each expert's results for all rows."""
    picked = np.stack(results)[chosen, np.arange(len(chosen))[:, None]]
    return sum(shares[:, [rank]] * picked[:, rank] for rank in range(chosen.shape[1]))


@pytest.mark.parametrize("format", [(64, 8), (32, 4), (32, "fp4"), (64, 16)], ids=str)
@pytest.mark.parametrize("row_count", [1, 3, 17, 150])
def test_each_expert_gives_the_bits_of_two_linear_layers(each_set, format, row_count):
    mixture, x = Mixture(*format), rows(row_count, WIDTH)
    gate = {"activation": int(Activation.GELU_TANH if row_count == 3 else Activation.SILU)}
    plain_c = portable(each_set)
    results = [
        down.run(plain_c, gate_up.run(plain_c, x, gated=1, threads=1, **gate), threads=1)
        for gate_up, down in zip(mixture.gate_ups, mixture.downs, strict=True)
    ]
    assert_same_bits(mixture.run(each_set, x, **gate), mixed(results, **random_route(row_count)))


def test_biases_and_a_clamped_gate_match_numpy(each_set):
    mixture, x = Mixture(), rows(70, WIDTH) / 2
    biases = {"gate_up_bias": rows(COUNT, 2 * MLP_WIDTH), "down_bias": rows(COUNT, WIDTH)}

    def result(gate_up, down, pairs, down_bias):
        gate, up = np.split(x.astype(np.float64) @ gate_up.weights.T, 2, axis=1)
        gate, up = np.minimum(gate + pairs[::2], 1.5), np.clip(up + pairs[1::2], -1.5, 1.5)
        return (gate / (1 + np.exp(-1.7 * gate)) * (up + 1)) @ down.weights.T + down_bias

    exact = mixed(list(map(result, mixture.gate_ups, mixture.downs, *biases.values())), **random_route(70))
    y = mixture.run(each_set, x, **biases, **CLAMP)
    np.testing.assert_allclose(y, exact, atol=3e-4 * np.abs(exact).max())


@pytest.mark.parametrize("gate", [{}, CLAMP], ids=["plain", "clamped"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_row_that_is_not_finite_spoils_itself_alone(kernels, gate, bad):
    mixture, x = Mixture(), rows(9, WIDTH)
    clean = mixture.run(kernels, x, **gate)
    x[4, 7] = bad
    y = mixture.run(kernels, x, **gate)
    assert np.isnan(y[4]).all()
    assert_same_bits(np.delete(y, 4, axis=0), np.delete(clean, 4, axis=0))


def test_a_residual_is_added_last(kernels):
    mixture, x, residual = Mixture(), rows(20, WIDTH), rows(21, WIDTH)[1:]
    assert_same_bits(mixture.run(kernels, x, residual=residual), mixture.run(kernels, x) + residual)


def test_an_expert_that_nobody_chose_has_no_effect(kernels):
    mixture, x, chosen = Mixture(), rows(4, WIDTH), np.array([[4, 0, 3]] * 4, np.int32)
    clean = mixture.run(kernels, x, chosen=chosen)
    for layer in (*mixture.gate_ups[1:3], *mixture.downs[1:3]):
        layer.packed[:] = 0xFF  # so its scales are NaN
    assert_same_bits(mixture.run(kernels, x, chosen=chosen), clean)


def test_no_rows_give_no_rows(kernels):
    assert Mixture().run(kernels, rows(0, WIDTH)).shape == (0, WIDTH)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"x": rows(1, WIDTH + 1)}, "x must be"),
        ({"chosen": np.array([[0, 1, COUNT]], np.int32)}, "no such expert"),
        ({"chosen": np.array([[0, -1, 2]], np.int32)}, "no such expert"),
        (random_route(2), "chosen must be"),
        (random_route(1, k=0), "chosen must be"),
        ({"shares": rows(1, 2)}, "shares must be"),
        ({"gate_up": np.zeros((), np.uint8)}, "do not match"),
        ({"down": np.stack([Layer(MLP_WIDTH, WIDTH).packed] * (COUNT - 1))}, "do not match"),
        ({"outputs": 128}, "do not match"),
        ({"outputs": 80}, "whole panels"),
        ({"gate_up_bias": rows(COUNT, MLP_WIDTH)}, "a bias must be"),
        ({"down_bias": rows(1, WIDTH)}, "a bias must be"),
        ({"residual": rows(2, WIDTH)}, "residual must be"),
        ({"limit": -1.0}, "a clamped gate"),
        (CLAMP | {"activation": int(Activation.GELU_TANH)}, "a clamped gate"),
    ],
)
def test_refuses_what_does_not_fit(kernels, change, complaint):
    with pytest.raises(Exception, match=complaint):
        Mixture().run(kernels, **{"x": rows(1, WIDTH)} | change)
