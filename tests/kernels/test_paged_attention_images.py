"""What PagedAttention does for images: tokens that see later ones, and a rotation for each token."""

import numpy as np
import pytest

from tests.kernels.test_paged_attention import LENGTH, TABLE, Attention
from tests.support.decoders import assert_same_bits
from tests.support.operators import operator_session

IMAGES = [
    (5, 9),
    (9, 45),
    (63, 80),
]  # within a block; next to another, over several; from a block's last slot
ENDS = np.int32([next((end for start, end in IMAGES if start <= at < end), 0) for at in range(LENGTH)])


def with_ends(kernels, **settings):
    attention = Attention(kernels, **settings)
    attention.feeds |= {"rows": None, "ends": ENDS}
    types = [np.float32, np.int16, np.int16]
    attention.session = operator_session(
        kernels, "PagedAttention", attention.feeds, types, **attention.options
    )
    return attention


def run(attention, qkv, start, end, **feeds):
    batch = {"starts": np.int32([0, end - start]), "past": np.int32([start]), "table": np.int32([TABLE])}
    return attention.run(qkv=qkv[start:end], **batch, **feeds)


def test_a_token_of_an_image_gets_what_it_would_as_the_last_of_it(kernels):
    attention, causal = with_ends(kernels, rotated=0), Attention(kernels, rotated=0)
    qkv = attention.tokens(LENGTH)
    result = run(attention, qkv, 0, LENGTH)
    assert_same_bits(result[ENDS == 0], run(causal, qkv, 0, LENGTH)[ENDS == 0])
    for at in np.flatnonzero(ENDS):
        moved, queries = qkv.copy(), slice(attention.heads * attention.head_size)
        moved[ENDS[at] - 1, queries] = qkv[at, queries]
        assert_same_bits(result[at], run(causal, moved, 0, ENDS[at])[-1])


@pytest.mark.parametrize("window", [-1, 12])
def test_a_chunk_may_start_within_an_image(each_set, window):
    attention = with_ends(each_set, window=window)
    qkv = attention.tokens(LENGTH)
    whole = run(attention, qkv, 0, LENGTH)
    for start, end in [(0, 9), (9, 45), (32, 50), (64, LENGTH)]:
        assert_same_bits(run(attention, qkv, start, end, ends=ENDS[start:end]), whole[start:end])


@pytest.mark.parametrize("ends", [[0, 0, 4], [0, 1, 0], [-1, 0, 0], [0, 0]])
def test_an_end_outside_the_step_is_refused(kernels, ends):
    attention = with_ends(kernels)
    with pytest.raises(Exception, match=r"an end must come after|a number for each query"):
        run(attention, attention.tokens(3), 0, 3, ends=np.int32(ends))


def test_tables_by_token_give_the_bits_of_tables_by_position(kernels):
    usual, by_token = Attention(kernels), Attention(kernels, rotary_by_token=1)
    qkv = usual.tokens(LENGTH)
    for start, end in [(0, 20), (20, 21), (21, LENGTH)]:
        tables = {name: table[start:end] for name, table in usual.tables.items()}
        assert_same_bits(run(by_token, qkv, start, end, **tables), run(usual, qkv, start, end))
    with pytest.raises(Exception, match="a row for each query"):
        run(by_token, qkv, 0, 5)
