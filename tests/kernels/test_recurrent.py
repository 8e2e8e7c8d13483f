"""CausalConv and DeltaRule, against their definitions in NumPy."""

import itertools

import numpy as np
import pytest

from tests.support.decoders import assert_same_bits
from tests.support.operators import operator_session, portable

SLOTS = 8


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


class Conv:
    op_type, per_token = "CausalConv", ("x",)

    def __init__(self, channels=37, taps=4, *, bias=False, silu=True):
        self.state_shape, self.attributes = (taps - 1, channels), {"silu": int(silu)}
        self.inputs = {"x": normal(90, channels), "weights": normal(taps, channels)}
        self.inputs["bias"] = normal(channels) if bias else None

    def expected(self):
        x, weights, bias = self.inputs.values()
        padded = np.pad(x.astype(np.float64), ((len(weights) - 1, 0), (0, 0)))
        y = sum(padded[tap:][: len(x)] * row for tap, row in enumerate(weights)) + (
            0 if bias is None else bias
        )
        return y * sigmoid(y) if self.attributes["silu"] else y


class Delta:
    op_type, per_token = "DeltaRule", ("qkv", "a", "b", "gate")

    def __init__(self, key_heads=2, heads=4, key_size=16, value_size=40, *, spread=1):
        self.state_shape = (heads, key_size, value_size)
        self.attributes = {"key_heads": key_heads, "scale": 0.3, "l2_epsilon": 1e-6, "norm_epsilon": 1e-3}
        a, b = normal(2, 90, heads) * spread
        qkv = normal(90, 2 * key_heads * key_size + heads * value_size)
        qkv[5], qkv[7, : 2 * key_heads * key_size] = 0, 1e-4  # where the L2 norm's epsilon decides
        self.inputs = {
            "qkv": qkv,
            "a": a,
            "b": b,
            "dt_bias": normal(heads),
            "decay_scale": -np.geomspace(0.01, 10, heads, dtype=np.float32),
            "gate": normal(90, heads * value_size),
            "gain": normal(value_size),
        }

    def expected(self):
        qkv, a, b, dt_bias, decay_scale, gate, gain = (x.astype(np.float64) for x in self.inputs.values())
        (heads, size, _), key_heads = self.state_shape, self.attributes["key_heads"]
        qk, values = np.split(qkv, [2 * key_heads * size], axis=1)
        qk = qk.reshape(-1, 2, key_heads, 1, size).repeat(heads // key_heads, axis=2)
        qk /= np.sqrt(np.square(qk).sum(-1, keepdims=True) + 1e-6)
        decays = np.exp(decay_scale * np.logaddexp(0, a + dt_bias))
        state, read = np.zeros(self.state_shape), []
        for (query, key), value, decay, rate in zip(qk, values, decays, sigmoid(b), strict=True):
            state *= decay[:, None, None]
            state += key.swapaxes(1, 2) * rate[:, None, None] * (value.reshape(heads, 1, -1) - key @ state)
            read.append(0.3 * query @ state)
        normed = read / np.sqrt(np.square(read).mean(-1, keepdims=True) + 1e-3) * gain
        return normed.reshape(gate.shape) * gate * sigmoid(gate)


class Runner:
    """A slot that nothing has written is full of NaN."""

    def __init__(self, kernels, layer, threads=2):
        self.layer, self.pool = layer, np.full((SLOTS, *layer.state_shape), np.nan, np.float32)
        example, outputs = self.feeds([(0, 1, -1, 0)]), [np.float32] * 2
        self.session = operator_session(
            kernels, layer.op_type, example, outputs, threads=threads, **layer.attributes
        )

    def feeds(self, chunks):
        """A chunk is its first token, its end, the slot to read and the slot to write."""
        rows = np.concatenate([np.arange(first, end) for first, end, *_ in chunks])
        inputs = self.layer.inputs | {name: self.layer.inputs[name][rows] for name in self.layer.per_token}
        starts = np.cumsum([0, *(end - first for first, end, *_ in chunks)], dtype=np.int32)
        return inputs | {"state": self.pool, "starts": starts, "slots": np.int32(chunks)[:, 2:].copy()}

    def run(self, *chunks, **changes):
        binding, feeds = self.session.io_binding(), self.feeds(chunks) | changes
        for name, array in feeds.items():
            if array is not None:
                binding.bind_cpu_input(name, array)
        binding.bind_output("out0")
        pool = feeds["state"]
        binding.bind_output("out1", "cpu", 0, np.float32, pool.shape, pool.ctypes.data)
        self.session.run_with_iobinding(binding)
        return binding.get_outputs()[0].numpy().copy()


LAYERS = {
    "conv": Conv(),
    "conv with a bias": Conv(64, 3, bias=True, silu=False),
    "conv of two taps": Conv(1, 2),
    "delta": Delta(),
    "delta at Qwen's size": Delta(1, 3, 128, 128),
    "delta of odd sizes": Delta(3, 3, 13, 5),
    "delta with saturated gates": Delta(spread=100),
}
each_layer = pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
each_operator = pytest.mark.parametrize("layer", [Conv(), Delta()], ids=["conv", "delta"])


@each_layer
def test_matches_numpy_and_the_portable_path(each_set, layer):
    y = Runner(each_set, layer).run((0, 90, -1, 3))
    np.testing.assert_allclose(y, layer.expected(), rtol=1e-5, atol=1e-5)
    assert_same_bits(y, Runner(portable(each_set), layer, threads=1).run((0, 90, -1, 0)))


@each_layer
def test_the_bits_do_not_depend_on_chunks_or_on_other_sequences(each_set, layer):
    runner = Runner(each_set, layer)
    whole = runner.run((0, 90, -1, 7))
    for step, (first, end) in enumerate(itertools.pairwise([0, 1, 2, 4, 37, 38, 70, 89, 90])):
        ours = (first, end, (step - 1) % 2 if step else -1, step % 2)
        y = runner.run((20, 23, 7, 5), ours, (0, 9, -1, 6))
        assert_same_bits(y[3:], np.concatenate([whole[first:end], whole[:9]]))
    assert_same_bits(runner.pool[1], runner.pool[7])
    assert np.isnan(runner.pool[2:5]).all()


@each_operator
def test_sequences_can_go_on_from_one_snapshot_and_leave_it_as_it_is(kernels, layer):
    runner = Runner(kernels, layer)
    whole = runner.run((0, 50, -1, 0))
    runner.run((0, 40, -1, 1))
    for _ in range(2):
        assert_same_bits(runner.run((40, 50, 1, 2), (40, 41, 1, 3)), whole[[*range(40, 50), 40]])


@each_operator
@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"slots": [[-2, 0], [1, 2]]}, "outside the pool"),
        ({"slots": [[SLOTS, 0], [1, 2]]}, "outside the pool"),
        ({"slots": [[-1, 0], [1, -1]]}, "outside the pool"),
        ({"slots": [[-1, 0], [1, SLOTS]]}, "outside the pool"),
        ({"slots": [[0, 0], [1, 2]]}, "no other use"),
        ({"slots": [[-1, 2], [1, 2]]}, "no other use"),
        ({"slots": [[-1, 1], [1, 2]]}, "no other use"),
        ({"slots": [0, 1, 2, 3]}, "state_slots must be"),
        ({"starts": [0, 5]}, "state_slots must be"),
        ({"starts": [1, 2, 5]}, "cover all tokens"),
        ({"starts": [0, 2, 6]}, "cover all tokens"),
        ({"starts": [0, 5, 5]}, "must have a token"),
        ({"starts": [0, 9, 5]}, "must have a token"),
        ({"starts": [0, -1, 5]}, "must have a token"),
    ],
)
def test_refuses_bad_indices_and_writes_nothing(kernels, layer, changes, complaint):
    runner = Runner(kernels, layer)
    with pytest.raises(Exception, match=complaint):
        runner.run((0, 2, -1, 0), (2, 5, 1, 2), **{name: np.int32(value) for name, value in changes.items()})
    assert np.isnan(runner.pool).all()


@pytest.mark.parametrize("layer", [Conv(bias=True), Delta()], ids=["conv", "delta"])
def test_refuses_any_input_that_is_short_of_a_row_a_column_or_an_axis(kernels, layer):
    runner, chunk = Runner(kernels, layer), (0, 5, -1, SLOTS - 1)
    for name, array in runner.feeds([chunk]).items():
        for wrong in (array.ravel()[None, None], *(np.delete(array, 0, axis) for axis in range(array.ndim))):
            with pytest.raises(Exception, match=r"must|outside the pool"):
                runner.run(chunk, **{name: np.ascontiguousarray(wrong)})


@each_operator
def test_refuses_a_state_that_is_not_bound_to_its_output(kernels, layer):
    runner = Runner(kernels, layer)
    feeds = {name: array for name, array in runner.feeds([(0, 5, -1, 0)]).items() if array is not None}
    with pytest.raises(Exception, match="must be bound"):
        runner.session.run(None, feeds)
