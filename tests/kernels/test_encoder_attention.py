import numpy as np
import pytest

from tests.support.decoders import assert_same_bits
from tests.support.operators import portable, run_operator

HEADS = 3


def attend(kernels, qkv, lengths, tables=None, **options):
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int32)
    inputs = {"qkv": np.hstack(qkv), "mask": mask} | (tables or {})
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


def position_tables(positions, head_size):
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 7, (positions, head_size // 2)).astype(np.float32)
    bias = rng.normal(size=(HEADS, 2 * positions - 1)).astype(np.float32)
    return {"cos": np.cos(angles), "sin": np.sin(angles), "distance_bias": bias}


@pytest.mark.parametrize("reach", [1, 15, 16, 64, 500])
def test_a_token_feels_exactly_the_keys_within_its_reach(each_set, reach):
    lengths, tables = [5, 200, 17], position_tables(200, 24)
    qkv = random_qkv(sum(lengths), 24)
    before = attend(each_set, qkv, lengths, tables, reach=reach)
    alone = attend(portable(each_set), qkv[:, 5:205].copy(), [200], tables, reach=reach, threads=1)
    assert_same_bits(alone, before[5:205])
    for changed in (5, 69, 132, 204):
        poisoned = qkv.copy()
        poisoned[1:, changed] = np.nan
        after = attend(each_set, poisoned, lengths, tables, reach=reach)
        near = [row for row in range(5, 205) if abs(row - changed) <= reach]
        assert np.flatnonzero(np.isnan(after).any(axis=1)).tolist() == near
        assert_same_bits(np.delete(after, near, axis=0), np.delete(before, near, axis=0))


@pytest.mark.parametrize(
    ("name", "shape", "complaint"),
    [
        ("cos", (3, 4), "cos and sin must be"),
        ("sin", (2, 8), "cos and sin must be"),
        ("distance_bias", (HEADS, 3), "longer than distance_bias"),
        ("distance_bias", (HEADS, 6), "distance_bias must be"),
        ("distance_bias", (1, 5), "distance_bias must be"),
    ],
)
def test_refuses_tables_that_do_not_fit(kernels, name, shape, complaint):
    with pytest.raises(Exception, match=complaint):
        attend(
            kernels, random_qkv(5, 16), [2, 3], position_tables(3, 16) | {name: np.ones(shape, np.float32)}
        )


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
        (random_qkv(5, 16), {"kv_num_heads": 2}, "must divide"),
        (random_qkv(5, 16), {"reach": -1}, "reach"),
        (random_qkv(5, 16), {"tables": position_tables(2, 16)}, "longer than the rotary tables"),
        (random_qkv(5, 1025), {}, "head_size"),
        (random_qkv(5, 16)[:2], {}, "qkv must be"),
    ],
)
def test_refuses_what_does_not_fit(kernels, qkv, options, complaint):
    with pytest.raises(Exception, match=complaint):
        attend(kernels, qkv, [2, 3], **options)
