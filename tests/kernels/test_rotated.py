"""The matmul in 8-bit arithmetic."""

import numpy as np
import pytest

from lastword.kernels.packing import Format, fits_rotated
from lastword.kernels.rotation import rotate
from tests.support.decoders import assert_same_bits
from tests.support.operators import portable, run_operator

BITS = [8, 6, 4]


class Layer:
    """`level` is that of every weight, less the middle one. Without it they are random."""

    def __init__(self, inputs, outputs, bits, level=None):
        rng, middle = np.random.default_rng(inputs), 1 << bits - 1
        steps = rng.integers(-middle, middle, (outputs, inputs))
        steps[:] = steps if level is None else level
        scales = (rng.integers(-255, 256, (outputs, inputs // 64)) / 4096).astype(np.float32)
        self.rotated = steps * scales.repeat(64, axis=1).astype(np.float32)
        self.weights = rotate(self.rotated.astype(np.float32))

        levels = (steps + (8 if bits == 4 else 128)).astype(np.uint8)
        levels = levels[:, ::2] | levels[:, 1::2] << 4 if bits == 4 else levels
        assert fits_rotated(levels, scales, bits)
        format = Format(64, bits, is_rotated=True)
        self.packed = np.empty(format.packed_shape(outputs, inputs), np.uint8)
        format.pack(levels, scales, None, self.packed)
        self.attributes = {
            "inputs": inputs,
            "outputs": outputs,
            "group_size": 64,
            "bits": bits,
            "is_rotated": 1,
        }

    def run(self, kernels, x, op_type="Linear", gain=None, **options):
        inputs = {"x": x, "w": self.packed} | ({} if gain is None else {"gain": gain})
        return run_operator(kernels, op_type, inputs, **(self.attributes | options))


def rows(count, width):
    return np.random.default_rng(count).normal(size=(count, width)).astype(np.float32)


def relative_error(y, exact):
    return np.linalg.norm(y - exact) / np.linalg.norm(exact)


def test_the_rotation_keeps_products_and_is_its_own_inverse():
    matrix = rotate(np.eye(64, dtype=np.float32))
    np.testing.assert_array_equal(matrix, matrix.T)
    np.testing.assert_array_equal(matrix @ matrix, np.eye(64))


@pytest.mark.parametrize("row", [np.eye(64)[37] * 8, np.ones(64)], ids=["one large input", "a common offset"])
def test_the_rotation_spreads_evenly(row):
    np.testing.assert_array_equal(np.abs(rotate(row.astype(np.float32))), np.ones(64))


def test_the_operator_rotates_as_pull_does(kernels):
    assert_same_bits(run_operator(kernels, "Rotate", {"x": rows(3, 192)}), rotate(rows(3, 192)))


@pytest.mark.parametrize("bits", BITS)
@pytest.mark.parametrize("shape", [(64, 16), (576, 301), (4160, 37)])
@pytest.mark.parametrize("row_count", [1, 2, 3, 4, 5, 14, 39, 130])
def test_matches_numpy_and_the_portable_path(each_set, bits, shape, row_count):
    layer, x = Layer(*shape, bits), rows(row_count, shape[0])
    y = layer.run(each_set, x)
    assert relative_error(y, x.astype(np.float64) @ layer.weights.T) < 0.009
    assert_same_bits(layer.run(portable(each_set), x, threads=1), y)


def test_a_large_input_does_not_drown_the_rest_of_its_row(each_set):
    layer, x = Layer(1024, 64, 8), rows(20, 1024)
    x[:, 5] = 100
    without = layer.run(each_set, x) - 100 * layer.weights[:, 5]
    x[:, 5] = 0
    assert relative_error(without, x @ layer.weights.T) < 0.015  # rounded as it stands, 0.057


@pytest.mark.parametrize("normalized", [0, 1])
def test_applies_a_gain_before_it_rotates(each_set, normalized):
    layer, x, gain = Layer(192, 37, 8), 3 * rows(9, 192), rows(1, 192)[0]
    rms = np.sqrt(np.square(x).mean(axis=1, keepdims=True) + 0.5) if normalized else 1
    options = {"gain": gain, "normalized": normalized, "epsilon": 0.5}
    y = layer.run(each_set, x, **options)
    assert relative_error(y, x / rms * gain @ layer.weights.T) < 0.009
    assert_same_bits(layer.run(portable(each_set), x[-1:], **options), y[-1:])


@pytest.mark.parametrize("bits", BITS)
@pytest.mark.parametrize("is_highest", [False, True])
def test_the_largest_products_do_not_saturate(each_set, bits, is_highest):
    layer = Layer(128, 16, bits, level=(1 << bits - 1) - 1 if is_highest else -(1 << bits - 1))
    x = rotate(np.full((2, 128), [[3.0], [-3.0]], np.float32))
    np.testing.assert_allclose(layer.run(each_set, x), x @ layer.weights.T, rtol=1e-5)


def test_zeros_stay_zero_and_what_is_not_finite_spoils_only_its_row(each_set):
    layer, x = Layer(128, 20, 8), rows(7, 128)
    x[0], x[1], x[2, 5], x[3, 127], x[4] = 0, 1e-44, -np.inf, np.nan, x[4] * 1e30
    y = layer.run(each_set, x)
    assert (y[:2] == 0).all()
    assert np.isnan(y[2:4]).all()
    for row in (4, 5, 6):
        assert_same_bits(y[row], layer.run(portable(each_set), x[row : row + 1])[0])


@pytest.mark.parametrize("bits", BITS)
def test_embedding_reads_rows_as_they_are_stored(kernels, bits):
    layer, ids = Layer(192, 37, bits), np.array([36, 0, 17])
    np.testing.assert_array_equal(layer.run(kernels, ids, "Embedding"), layer.rotated[ids])


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"bits": 16}, "must have 4, 6 or 8 bits"),
        ({"group_size": 32}, "groups of 64"),
        ({"has_zero_points": 1}, "no zero points"),
        ({"inputs": 100}, "whole groups"),
        ({"bits": 6}, "do not match"),
        ({"is_rotated": 0}, "do not match"),
    ],
)
def test_refuses_what_does_not_fit(kernels, options, complaint):
    with pytest.raises(Exception, match=complaint):
        Layer(128, 20, 8).run(kernels, rows(1, 128), **options)


def test_rotate_refuses_part_of_a_group(kernels):
    with pytest.raises(Exception, match="multiple of 64"):
        run_operator(kernels, "Rotate", {"x": rows(2, 96)})
