import numpy as np
import pytest

from tests.support.decoders import assert_same_bits
from tests.support.operators import portable, run_operator

HEADS = 3


def attend(kernels, qkv, lengths, **options):
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int32)
    inputs = {"qkv": np.hstack(qkv), "mask": mask}
    return run_operator(kernels, "EncoderAttention", inputs, **({"num_heads": HEADS} | options))


def random_qkv(tokens, head_size):
    return np.random.default_rng(tokens).normal(size=(3, tokens, HEADS * head_size)).astype(np.float32)


def expected(qkv):
    queries, keys, values = qkv.astype(np.float64).reshape(3, qkv.shape[1], HEADS, -1).swapaxes(1, 2)
    weights = np.exp(queries @ keys.mT / np.sqrt(keys.shape[-1]))
    return (weights / weights.sum(axis=-1, keepdims=True) @ values).swapaxes(0, 1).reshape(qkv.shape[1:])


@pytest.mark.parametrize("head_size", [4, 26, 32, 64])
@pytest.mark.parametrize("lengths", [[1], [16, 16], [3, 0, 17, 1, 100, 32]])
def test_each_text_attends_to_all_of_itself_and_nothing_else(each_set, lengths, head_size):
    qkv = random_qkv(sum(lengths), head_size)
    together = attend(each_set, qkv, lengths)
    for end, length in zip(np.cumsum(lengths), lengths, strict=True):
        if length:
            own, result = qkv[:, end - length : end], together[end - length : end]
            np.testing.assert_allclose(result, expected(own), atol=1e-3)
            assert_same_bits(attend(portable(each_set), own.copy(), [length], threads=1), result)


def test_nan_stays_in_its_own_text(each_set):
    qkv = random_qkv(12, 16)
    qkv[:, 4] = np.nan
    assert np.isnan(attend(each_set, qkv, [3, 4, 5])).any(axis=1).tolist() == [0] * 3 + [1] * 4 + [0] * 5


@pytest.mark.parametrize(
    ("qkv", "options", "complaint"),
    [
        (random_qkv(4, 16), {}, "as many tokens"),
        (random_qkv(6, 16), {}, "as many tokens"),
        (random_qkv(5, 16), {"num_heads": 5}, "qkv must be"),
        (random_qkv(5, 16), {"num_heads": 0}, "positive"),
        (random_qkv(5, 1025), {}, "head_size"),
        (random_qkv(5, 16)[:2], {}, "qkv must be"),
    ],
)
def test_refuses_what_does_not_fit(kernels, qkv, options, complaint):
    with pytest.raises(Exception, match=complaint):
        attend(kernels, qkv, [2, 3], **options)
