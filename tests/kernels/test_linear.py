import numpy as np
import pytest

from lastword.kernels.packing import Format, to_16_bits, to_fp4
from tests.support.decoders import assert_same_bits
from tests.support.operators import portable, run_operator


def as_stored(values, bits):
    """Two nibbles to a byte, as MatMulNBits has them."""
    if bits == 8:
        return values
    even = np.pad(values, ((0, 0), (0, values.shape[1] % 2)))
    return even[:, ::2] | even[:, 1::2] << 4


def random_levels(rng, shape, bits, has_zero_points, extreme):
    """Each level less its zero point, and the levels, scales and zero points as they are stored."""
    levels = rng.integers(0, 1 << bits, shape, np.uint8)
    zero_points = rng.integers(0, 1 << bits, shape[:2], np.uint8)
    if extreme:
        levels[:], zero_points[:] = 0, (1 << bits) - 1
    scales = rng.uniform(0.001, 0.01, shape[:2]).astype(np.float32)
    steps = levels.astype(np.float32) - (zero_points[..., None] if has_zero_points else 1 << bits - 1)
    stored_points = as_stored(zero_points, bits) if has_zero_points else None
    return steps, (as_stored(levels.reshape(shape[0], -1), bits), scales, stored_points)


def random_fp4(rng, shape):
    steps = rng.choice([0, 1, 2, 3, 4, 6, 8, 12], shape) * rng.choice([-1, 1], shape)
    levels = to_fp4((steps + 128).astype(np.uint8).reshape(shape[0], -1))
    return steps.astype(np.float32), (levels, rng.uniform(0.001, 0.01, shape[:2]).astype(np.float32), None)


class Layer:
    def __init__(
        self, inputs, outputs, group_size=64, bits=8, has_zero_points=False, *, extreme=False, seed=0
    ):
        rng = np.random.default_rng(inputs + seed)
        is_fp4, bits = bits == "fp4", 4 if bits == "fp4" else bits
        if bits == 16:
            weights = np.ones((outputs, inputs)) if extreme else rng.normal(size=(outputs, inputs))
            steps, scales = to_16_bits(weights, group_size)
            stored = steps, scales, None
        else:
            shape = outputs, -(-inputs // group_size), group_size
            steps, stored = (
                random_fp4(rng, shape)
                if is_fp4
                else random_levels(rng, shape, bits, has_zero_points, extreme)
            )
            scales = stored[1]
        self.weights = (steps * scales[..., None]).reshape(outputs, -1)[:, :inputs]

        format = Format(group_size, bits, has_zero_points or (bits == 4 and not is_fp4))
        self.packed = np.empty(format.packed_shape(outputs, inputs), np.uint8)
        format.pack(*stored, self.packed)
        self.attributes = {"inputs": inputs, "outputs": outputs, "group_size": group_size, "bits": bits}
        self.attributes["has_zero_points"] = int(format.has_zero_points)

    def run(self, kernels, x, op_type="Linear", **options):
        inputs = {"x": x, "w": self.packed}
        if op_type == "Linear":
            inputs |= {name: options.pop(name, None) for name in ("gain", "bias", "residual")}
        return run_operator(kernels, op_type, inputs, **(self.attributes | options))


def rows(count, width):
    return np.random.default_rng(count).normal(size=(count, width)).astype(np.float32)


SHAPES = [
    (576, 960, 64),
    (64, 16, 64),
    (100, 37, 64),
    (7, 1, 16),
    (960, 301, 32),
    (8640, 50, 128),
    (513, 17, 512),
    (576, 50, 32, 4),
    (576, 50, 64, 4, True),
    (300, 37, 128, 4, True),
    (7, 1, 16, 4, True),
    (100, 37, 32, 8, True),
    (300, 17, 128, 8, True),
    (300, 37, 32, "fp4"),
    (576, 50, 64, 16),
    (65, 17, 64, 16),
]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("row_count", [1, 2, 3, 4, 5, 9, 11, 14, 39, 130])
def test_matches_numpy_and_the_portable_path(each_set, shape, row_count):
    layer, x = Layer(*shape), rows(row_count, shape[0])
    y, exact = layer.run(each_set, x), x.astype(np.float64) @ layer.weights.T
    np.testing.assert_allclose(y, exact, atol=3e-4 * np.abs(exact).max())
    assert_same_bits(layer.run(portable(each_set), x, threads=1), y)


@pytest.mark.parametrize(("outputs", "gated"), [(37, 0), (96, 0), (96, 1)])
@pytest.mark.parametrize("row_count", [1, 70])
def test_normalises_gates_and_adds_as_separate_steps_would(each_set, outputs, gated, row_count):
    layer, x, width = Layer(100, outputs), 3 * rows(row_count, 100), outputs // (1 + gated)
    gain, bias, residual = rows(2, 100)[0], rows(3, width)[0], rows(row_count, width)
    product = x / np.sqrt(np.square(x).mean(axis=1, keepdims=True) + 0.5) * gain @ layer.weights.T
    if gated:
        gate, up = np.split(product, 2, axis=1)
        product = gate / (1 + np.exp(-gate)) * up
    fused = {"gain": gain, "normalized": 1, "epsilon": 0.5, "gated": gated, "bias": bias}

    y = layer.run(each_set, x, residual=residual, **fused)
    np.testing.assert_allclose(y, product + bias + residual, atol=3e-4 * np.abs(product).max())
    assert_same_bits(layer.run(portable(each_set), x[-1:], residual=residual[-1:], **fused), y[-1:])


def test_an_activation_comes_after_the_bias_and_before_the_residual(kernels):
    layer, x, bias, residual = Layer(100, 37), rows(5, 100), rows(1, 37)[0], rows(5, 37)
    biased = layer.run(kernels, x, bias=bias)
    y = layer.run(kernels, x, bias=bias, activated=1, residual=residual)
    np.testing.assert_allclose(y, biased / (1 + np.exp(-biased)) + residual, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("format", [(64, 8), (32, 8, True), (32, 4, True)])
def test_a_row_is_unmoved_by_its_neighbours(each_set, format):
    layer, x = Layer(100, 37, *format), rows(7, 100)
    x[0] *= 1e6
    x[2, 5], x[4, 99] = np.inf, np.nan
    together = layer.run(each_set, x)
    for row in (0, 1, 3, 5, 6):
        assert_same_bits(together[row], layer.run(each_set, x[row : row + 1])[0])


def test_rows_of_zeros_stay_zero_and_rows_that_are_not_finite_become_nan(each_set):
    x = np.array([[0.0] * 9, [1e-44] * 9, [1.0] * 8 + [-np.inf], [np.nan] + [1.0] * 8], np.float32)
    y = Layer(9, 20).run(each_set, x)
    assert (y[:2] == 0).all()
    assert np.isnan(y[2:]).all()


@pytest.mark.parametrize("format", [(512, 8), (256, 8, True), (256, 4, True), (64, 16), (512, 16)])
def test_the_largest_sums_do_not_overflow(each_set, format):
    layer, x = Layer(512, 16, *format, extreme=True), np.full((2, 512), [[3.0], [-3.0]], np.float32)
    np.testing.assert_allclose(layer.run(each_set, x), x @ layer.weights.T, rtol=1e-4)


def test_16_bit_levels_are_about_as_fine_as_halves_and_cannot_overflow():
    weights = rows(6, 100)
    weights[1, 3], weights[2], weights[3], weights[4, 70], weights[5, 70] = 6e4, 6e-8, 0, np.nan, np.inf
    levels, scales = to_16_bits(weights, 64)
    assert np.abs(levels.astype(int)).sum(axis=2).max() < 1 << 16
    errors = np.abs((levels[:4] * scales[:4, :, None]).reshape(4, -1)[:, :100] - weights[:4]).max(axis=1)
    assert (errors <= np.abs(weights[:4]).max(axis=1) / 2000).all()
    assert np.isfinite(scales[4:]).tolist() == [[True, False]] * 2


def test_no_rows_give_no_rows(kernels):
    assert Layer(64, 20).run(kernels, rows(0, 64)).shape == (0, 20)


@pytest.mark.parametrize(
    ("x", "options", "complaint"),
    [
        (rows(1, 65), {}, "x must be"),
        (rows(1, 64)[0], {}, "x must be"),
        (rows(1, 64), {"outputs": 33}, "do not match"),
        (rows(1, 64), {"group_size": 1024}, "group_size"),
        (rows(1, 64), {"group_size": 512, "has_zero_points": 1}, "group_size"),
        (rows(1, 64), {"bits": 2}, "bits must be"),
        (rows(1, 64), {"bits": 16, "has_zero_points": 1}, "bits must be"),
        (rows(1, 64), {"bits": 4, "has_zero_points": 1}, "do not match"),
        (rows(1, 64), {"inputs": -1}, "positive"),
        (rows(1, 64), {"activation": 99}, "no such activation"),
        (rows(1, 64), {"instruction_set": "mmx"}, "no such instruction set"),
        (rows(1, 64), {"instruction_set": "portable" * 9}, "no such instruction set"),
        (rows(1, 64), {"gain": rows(1, 63)[0]}, "gain must be"),
        (rows(1, 64), {"bias": rows(1, 32)[0]}, "bias must be"),
        (rows(2, 64), {"residual": rows(1, 20)}, "residual must be"),
        (rows(1, 64), {"gated": 1}, "whole panels"),
    ],
)
def test_refuses_what_does_not_fit(kernels, x, options, complaint):
    with pytest.raises(Exception, match=complaint):
        Layer(64, 20).run(kernels, x, **options)


@pytest.mark.parametrize("shape", SHAPES)
def test_embedding_reads_rows_of_the_packed_weights(kernels, shape):
    layer, ids = Layer(*shape), np.array([shape[1] - 1, 0, shape[1] // 2])
    np.testing.assert_array_equal(layer.run(kernels, ids, "Embedding"), layer.weights[ids])


@pytest.mark.parametrize("token_id", [-1, 20, 2**40])
def test_embedding_refuses_an_id_out_of_range(kernels, token_id):
    with pytest.raises(Exception, match="outside the vocabulary"):
        Layer(64, 20).run(kernels, np.array([0, token_id]), "Embedding")
