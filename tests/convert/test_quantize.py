import numpy as np
import pytest

from lastword.convert.quantize import to_4_bits, to_8_bits
from lastword.core.errors import ModelError
from tests.support.decoders import build
from tests.support.tiny import LLAMA, llama_tensors


def restored(weights):
    def nibbles(packed):
        return (
            np.stack([packed & 15, packed >> 4], axis=-1).reshape(*packed.shape[:-1], -1).astype(np.float32)
        )

    quantized = to_4_bits(weights)
    steps = nibbles(quantized.levels) - nibbles(quantized.zero_points)[:, : quantized.scales.shape[1], None]
    return (steps * quantized.scales[..., None]).reshape(len(weights), -1)[:, : weights.shape[1]]


def test_the_search_leaves_less_error_than_rounding_to_each_groups_range():
    weights = np.random.default_rng(0).normal(size=(2000, 96)).astype(np.float32)
    groups = weights.reshape(-1, 32)
    scales = np.ptp(groups, axis=1, keepdims=True) / 15
    rounding_error = ((np.rint(groups / scales) * scales - groups) ** 2).sum()
    assert ((restored(weights) - weights) ** 2).sum() < 0.92 * rounding_error


@pytest.mark.parametrize("value", [0, 1e-30, -3, 1e30])
def test_a_constant_row_of_any_size_and_width_survives(value):
    weights = np.full((3, 70), value, np.float32)
    np.testing.assert_allclose(restored(weights), weights, rtol=1e-6)


def test_weights_beyond_the_range_of_fp16_are_named(tmp_path):
    tensors = llama_tensors(LLAMA)
    tensors["model.layers.1.mlp.up_proj.weight"][0, 0] = -70_000
    with pytest.raises(ModelError, match="up_proj has weights too large for fp16"):
        build(tmp_path, "fp16", tensors=tensors)


@pytest.mark.parametrize("quantize", [to_4_bits, to_8_bits])
def test_a_row_is_rounded_alike_whichever_thread_takes_it(quantize):
    few = np.random.default_rng(0).normal(size=(3, 1000)).astype(np.float32)
    alone, together = quantize(few).arrays(), quantize(np.tile(few, (200, 1))).arrays()
    for role, array in alone.items():
        np.testing.assert_array_equal(together[role], np.concatenate([array] * 200))
