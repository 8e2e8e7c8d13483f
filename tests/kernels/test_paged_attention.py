import itertools

import numpy as np
import pytest

from lastword.kernels import cache_slot_size
from tests.support.decoders import assert_same_bits
from tests.support.operators import STALE, operator_session, portable, run_operator

BLOCKS, POSITIONS = 12, 96


def pools(blocks=BLOCKS, block_size=16, kv_heads=2, head_size=64):
    shape = blocks, block_size, kv_heads, cache_slot_size(head_size)
    return {name: np.full(shape, STALE) for name in ("keys", "values")}


class Attention:
    """The operator over a pool that starts stale, so reading a slot that was never written shows."""

    def __init__(
        self,
        kernels,
        heads=6,
        kv_heads=2,
        head_size=64,
        rotated=None,
        window=-1,
        softcap=0.0,
        sinks=None,
        *,
        apart=False,
        **options,
    ):
        self.heads, self.kv_heads, self.head_size = heads, kv_heads, head_size
        self.window = window if window > 0 else POSITIONS
        self.softcap, pairs = softcap, (head_size if rotated is None else rotated) // 2
        angles = np.outer(np.arange(POSITIONS), 0.5 ** np.arange(pairs))
        self.tables = {"cos": np.cos(angles).astype(np.float32), "sin": np.sin(angles).astype(np.float32)}
        self.feeds = {
            "qkv": self.tokens(1),
            "key": None,
            "value": None,
            **pools(kv_heads=kv_heads, head_size=head_size),
            "starts": np.int32([0, 1]),
            "past": np.int32([0]),
            "table": np.int32([[0]]),
            **(self.tables if pairs else {"cos": None, "sin": None}),
            "sinks": None if sinks is None else np.float32(sinks),
        }
        if apart:
            self.feeds |= self.split(self.tokens(1))
        options |= {"local_window_size": window, "num_heads": heads, "kv_num_heads": kv_heads}
        self.kernels, self.options = kernels, options | {"do_rotary": int(pairs > 0), "softcap": softcap}
        types = [np.float32, np.int16, np.int16]
        self.session = operator_session(kernels, "PagedAttention", self.feeds, types, **self.options)

    def tokens(self, count, seed=0):
        width = (self.heads + 2 * self.kv_heads) * self.head_size
        return np.random.default_rng(seed).normal(size=(count, width)).astype(np.float32)

    def split(self, qkv):
        parts = np.split(qkv, np.cumsum([self.heads, self.kv_heads]) * self.head_size, axis=1)
        return dict(zip(("qkv", "key", "value"), map(np.ascontiguousarray, parts), strict=True))

    def run(self, *sequences, **feeds):
        """Each sequence is its new rows, its past length and six blocks."""
        if sequences:
            rows, past, table = zip(*sequences, strict=True)
            starts = np.cumsum([0, *map(len, rows)], dtype=np.int32)
            feeds = {
                "qkv": np.concatenate(rows),
                "starts": starts,
                "past": np.int32(past),
                "table": np.int32(table),
            }
        binding, feeds = self.session.io_binding(), self.feeds | feeds
        for name, array in feeds.items():
            if array is not None:
                binding.bind_cpu_input(name, array)
        binding.bind_output("out0")
        for name, pool in (("out1", feeds["keys"]), ("out2", feeds["values"])):
            binding.bind_output(name, "cpu", 0, np.int16, pool.shape, pool.ctypes.data)
        self.session.run_with_iobinding(binding)
        return binding.get_outputs()[0].numpy().copy()

    def share(self, qkv, starts, past, table, rows=None):
        """SharedAttention over what `run` has stored, for some of the tokens or all."""
        feeds = self.feeds | {
            "qkv": self.split(qkv)["qkv"],
            "starts": np.int32(starts),
            "past": np.int32(past),
            "table": np.int32(table),
            "rows": None if rows is None else np.int64(rows),
        }
        return run_operator(self.kernels, "SharedAttention", feeds, **self.options)

    def expected(self, qkv):
        count, pairs = len(qkv), self.tables["cos"].shape[1]
        heads = qkv.reshape(count, -1, self.head_size)
        cos, sin = (self.tables[name][:count, None] for name in ("cos", "sin"))
        low, high, rest = np.split(heads, [pairs, 2 * pairs], axis=2)
        rotated = np.concatenate([low * cos - high * sin, high * cos + low * sin, rest], axis=2)
        keys, values = rotated[:, self.heads : -self.kv_heads], heads[:, -self.kv_heads :]
        keys, values = (x.repeat(self.heads // self.kv_heads, axis=1) for x in (keys, values))
        scores = (
            np.einsum("qhd,khd->hqk", rotated[:, : self.heads].astype(np.float64), keys) / self.head_size**0.5
        )
        if self.softcap:
            scores = self.softcap * np.tanh(scores / self.softcap)
        weights = np.triu(np.tril(np.exp(scores)), 1 - self.window)
        totals = weights.sum(axis=2, keepdims=True)
        if self.feeds["sinks"] is not None:
            totals += np.exp(self.feeds["sinks"].astype(np.float64))[:, None, None]
        return np.einsum("hqk,khd->qhd", weights / totals, values).reshape(count, -1)


TABLE, OTHER_TABLE = [7, 2, 11, 0, 5, 9], [1, 3, 4, 6, 8, 10]
LENGTH = 91  # more than a run of blocks, and not a whole number of them
SHAPES = [
    (9, 3, 64),
    (4, 4, 128),
    (2, 1, 80),
    (5, 1, 96),
    (14, 2, 100),
    (8, 1, 256),
    (16, 1, 6),
    (4, 2, 64, 32),
    (2, 2, 32, None, 1),
    (2, 2, 32, None, 3),
    (4, 2, 32, None, 16),
    (9, 3, 24, None, 21),
    (4, 2, 32, 0),
    (4, 2, 24, 0, 5),
    (4, 2, 32, None, -1, 0.7),
    (8, 2, 32, None, -1, 0.0, [-200, -3, 0, 1, 2, 4, 9, 200]),
    (2, 1, 32, None, 7, 2.0, [3, -1]),
]


@pytest.mark.parametrize("shape", SHAPES)
def test_matches_numpy_and_the_portable_path(each_set, shape):
    attention = Attention(each_set, *shape)
    qkv = attention.tokens(LENGTH)
    output = attention.run((qkv, 0, TABLE))
    np.testing.assert_allclose(output, attention.expected(qkv), atol=1e-3)
    assert_same_bits(Attention(portable(each_set), *shape, threads=1).run((qkv, 0, TABLE)), output)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("size", [1, 5, 16, 23])
def test_chunks_and_neighbours_change_no_bit(each_set, shape, size):
    attention = Attention(each_set, *shape)
    qkv, poison = attention.tokens(LENGTH), np.full_like(attention.tokens(size), np.nan)
    chunks = [
        attention.run(
            (poison, min(start, POSITIONS - size), OTHER_TABLE), (qkv[start : start + size], start, TABLE)
        )[size:]
        for start in range(0, len(qkv), size)
    ]
    assert_same_bits(np.concatenate(chunks), Attention(each_set, *shape).run((qkv, 0, OTHER_TABLE)))


@pytest.mark.parametrize("shape", SHAPES)
def test_threads_that_share_a_key_heads_queries_change_no_bit(kernels, shape):
    """The chunks are a prompt, guesses that cross a block's end, and one token."""
    attention = Attention(kernels, *shape, threads=12)
    qkv = attention.tokens(LENGTH)
    bounds = 0, 70, 79, 90, LENGTH
    chunks = [attention.run((qkv[start:end], start, TABLE)) for start, end in itertools.pairwise(bounds)]
    assert_same_bits(np.concatenate(chunks), Attention(kernels, *shape, threads=1).run((qkv, 0, TABLE)))
    assert_same_bits(attention.share(qkv[-1:], [0, 1], [90], [TABLE]), chunks[-1])


def test_queries_keys_and_values_may_come_apart(kernels):
    attention = Attention(kernels, apart=True)
    qkv = attention.tokens(LENGTH)
    batch = {"starts": np.int32([0, LENGTH]), "table": np.int32([TABLE])} | attention.split(qkv)
    assert_same_bits(attention.run(**batch), Attention(kernels).run((qkv, 0, TABLE)))
    with pytest.raises(Exception, match="key and value must be"):
        attention.run(**batch | {"value": batch["value"][:-1]})


@pytest.mark.parametrize("shape", SHAPES[-6:])
@pytest.mark.parametrize("rows", [None, [], [90], [3, 4, 5, 20, 20, 21, 46, 47, 48, 49, 90]])
def test_a_layer_that_shares_a_cache_gets_its_writers_bits_for_any_rows(each_set, shape, rows):
    attention = Attention(each_set, *shape)
    qkv, chosen = attention.tokens(LENGTH), slice(None) if rows is None else rows
    attention.run((attention.tokens(21, seed=1), 0, OTHER_TABLE))
    # The second sequence starts at the position where the first ends.
    expected = attention.run((qkv[:21], 0, TABLE), (qkv[21:], 21, OTHER_TABLE))
    stored = attention.feeds["keys"].copy()
    batch = [0, 21, 21, LENGTH], [0, 0, 21], [TABLE, TABLE, OTHER_TABLE]
    assert_same_bits(attention.share(qkv[chosen], *batch, rows), expected[chosen])
    np.testing.assert_array_equal(attention.feeds["keys"], stored)


@pytest.mark.parametrize("rows", [[-1, 0], [0, 9], [0, 2**40], [7, 2], [0], [[0, 1]]])
def test_the_rows_that_share_a_cache_are_checked(kernels, rows):
    attention = Attention(kernels)
    with pytest.raises(Exception, match="rows must name"):
        attention.share(attention.tokens(2), [0, 4, 9], [0, 0], [[0], [1]], rows)


def test_a_window_far_into_a_sequence_needs_only_its_own_blocks(each_set):
    """Without RoPE, a window's results do not depend on where it lies."""
    attention, skipped = Attention(each_set, rotated=0, window=21), 1 << 16
    qkv, table = attention.tokens(LENGTH), [-1] * (skipped - 4) + OTHER_TABLE[:4] + TABLE
    attention.run((attention.tokens(30, seed=1), 16 * skipped - 30, table))
    far = attention.run((qkv, 16 * skipped, table))
    assert_same_bits(far[20:], attention.run((qkv, 0, TABLE))[20:])


def test_larger_blocks_change_no_bit(kernels):
    attention = Attention(kernels)
    qkv = attention.tokens(LENGTH)
    expected = attention.run((qkv, 0, TABLE))
    attention.feeds |= pools(4, 32)
    assert_same_bits(attention.run((qkv, 0, [2, 0, 3])), expected)
    assert (attention.feeds["values"][1] == STALE).all()


@pytest.mark.parametrize("magnitude", [0, 1e-12, 1, 1e5, 1e17])
def test_a_value_of_any_size_is_stored_to_a_share_of_its_length(each_set, magnitude):
    """A lone token attends only to itself, so its output is its value as stored."""
    attention = Attention(each_set, 1, 1, 1022)
    qkv = attention.tokens(1) * np.float32(magnitude)
    value = qkv[0, -1022:].astype(np.float64)
    step = np.linalg.norm(value) / 32767
    np.testing.assert_allclose(attention.run((qkv, 0, TABLE))[0], value, rtol=0, atol=0.51 * step)


@pytest.mark.parametrize("head", [np.ones(256), np.eye(256)[-1]], ids=["spread", "peaked"])
def test_vectors_that_all_agree_overflow_no_sum(each_set, head):
    attention = Attention(each_set, 1, 1, 256, rotated=2)
    qkv = np.float32(np.outer(np.linspace(-2, 2, LENGTH), np.tile(head, 3)))
    np.testing.assert_allclose(attention.run((qkv, 0, TABLE)), attention.expected(qkv), atol=2e-3)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e30])
@pytest.mark.parametrize("column", [70, 150], ids=["key", "value"])
def test_what_cannot_be_stored_spoils_its_token_and_later_ones_only(each_set, bad, column):
    attention = Attention(each_set, 1, 1)
    qkv = attention.tokens(LENGTH)
    before = attention.run((qkv[:21], 0, TABLE))
    qkv[21, column] = bad
    output = attention.run((qkv, 0, TABLE))
    assert_same_bits(output[:21], before)
    assert np.isnan(output[21:]).all()


@pytest.mark.parametrize(
    ("feeds", "complaint"),
    [
        ({"table": np.int32([[BLOCKS]])}, "outside the cache"),
        ({"table": np.int32([[-1]])}, "outside the cache"),
        ({"past": np.int32([16])}, "longer than its blocks"),
        ({"past": np.int32([2**31 - 1])}, "longer than its blocks"),
        ({"past": np.int32([POSITIONS]), "table": np.int32([[0] * 7])}, "rotary tables"),
        ({"past": np.int32([-1])}, "negative length"),
        ({"past": np.int32([0, 0])}, "number of sequences"),
        ({"starts": np.int32([0, 2])}, "cover all tokens"),
        (
            {"starts": np.int32([0, 9, 1]), "past": np.int32([0, 0]), "table": np.int32([[0], [1]])},
            "negative",
        ),
        ({"qkv": np.zeros((1, 641), np.float32)}, "query must be"),
        ({"cos": np.zeros((POSITIONS, 33), np.float32)}, "cos_cache"),
        ({"values": pools(1)["values"]}, "each cache must be"),
        (pools(head_size=48), "each cache must be"),
        (pools(block_size=24), "power of two"),
    ],
)
def test_checks_every_index_before_using_it(kernels, feeds, complaint):
    attention = Attention(kernels)
    with pytest.raises(Exception, match=complaint):
        attention.run(**feeds)
    assert (attention.feeds["keys"] == STALE).all()


def test_a_sink_for_each_head_and_a_sensible_cap_are_required(kernels):
    with pytest.raises(Exception, match="head_sink must be"):
        Attention(kernels, sinks=[1, 2]).run()
    with pytest.raises(Exception, match="softcap must be"):
        Attention(kernels, softcap=-1.0)


def test_never_writes_through_an_input(kernels):
    attention = Attention(kernels)
    with pytest.raises(Exception, match="must be bound to its input"):
        attention.session.run(
            None, {name: array for name, array in attention.feeds.items() if array is not None}
        )
