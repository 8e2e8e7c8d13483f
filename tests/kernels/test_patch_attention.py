import numpy as np
import pytest

from tests.support.decoders import assert_same_bits
from tests.support.operators import portable, run_operator


def random_qkv(patches, width):
    return np.random.default_rng(patches).normal(size=(3, patches, width)).astype(np.float32)


def attend(kernels, query, key, value, heads=2, **options):
    inputs = {"query": query, "key": key, "value": value}
    return run_operator(kernels, "PatchAttention", inputs, num_heads=heads, **options)


@pytest.mark.parametrize(("patches", "heads", "size"), [(1, 1, 4), (7, 2, 16), (100, 3, 72), (128, 2, 64)])
def test_it_is_attention_to_every_patch(each_set, patches, heads, size):
    qkv = random_qkv(patches, heads * size)
    query, key, value = qkv.astype(np.float64).reshape(3, patches, heads, size)
    weights = np.exp(np.einsum("qhd,khd->hqk", query, key) / size**0.5)
    expected = np.einsum("hqk,khd->qhd", weights / weights.sum(axis=2, keepdims=True), value)
    result = attend(each_set, *qkv, heads)
    np.testing.assert_allclose(result, expected.reshape(patches, -1), atol=1e-3)
    assert_same_bits(result, attend(portable(each_set), *qkv, heads))


@pytest.mark.parametrize("threads", [1, 2, 16])
def test_a_row_has_the_same_bits_in_any_piece(kernels, threads):
    query, key, value = random_qkv(110, 48)
    pieces = [attend(kernels, rows, key, value, threads=threads) for rows in np.split(query, [0, 1, 50, 57])]
    assert_same_bits(np.concatenate(pieces), attend(kernels, query, key, value))


@pytest.mark.parametrize(
    ("shapes", "complaint"),
    [
        ([(4, 7), (4, 7), (4, 7)], "query must be"),
        ([(4, 0), (4, 0), (4, 0)], "head_size must be"),
        ([(4, 8), (4, 6), (4, 6)], "key and value must be"),
        ([(4, 8), (5, 8), (4, 8)], "key and value must be"),
        ([(4, 8), (3, 8), (3, 8)], "a patch for each query"),
    ],
)
def test_shapes_that_disagree_are_refused(kernels, shapes, complaint):
    with pytest.raises(Exception, match=complaint):
        attend(kernels, *(np.ones(shape, np.float32) for shape in shapes))
