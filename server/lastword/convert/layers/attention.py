"""Causal attention and its KV cache, as GroupQueryAttention with the rotary embedding inside it."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from lastword.convert.graph_writer import MICROSOFT, Floats
from lastword.convert.layers.decoder import Decoder, Heads
from lastword.convert.layers.linear import read_linear, write_linear
from lastword.convert.layers.norms import RMSNorm
from lastword.convert.layers.rope import Rope, Scaling


@dataclass(frozen=True)
class KVCache:
    """A layer's state: `past_key_values.N.*` in, `present.N.*` out, each [batch, kv heads, tokens, size]."""

    layer: int
    window: int | None = None


class Attention:
    """Serves the layers that have these heads and this RoPE, whose tables it writes under the given name."""

    def __init__(
        self,
        model: Decoder,
        heads: Heads,
        rope: Rope,
        *,
        scale: float | None = None,
        score_cap: float | None = None,
        sinks: bool = False,
        tables: str = "cache",
    ) -> None:
        """A sink is a learned score for each head, which takes its share of the softmax and has no value."""
        self._model, self._builder, self._graph = model, model.builder, model.builder.graph
        self._heads = heads
        self._head_counts = {"q": heads.queries, "k": heads.kv, "v": heads.kv}
        self._scale = scale or heads.size**-0.5
        self._score_cap, self._has_sinks = score_cap, sinks
        self._padding = _HeadPadding(heads.size, rope.size)
        self._tables = self._rotary_tables(tables, rope)

    def qkv(self, name: str, x: ir.Value, *, bias: bool = False) -> list[ir.Value]:
        """Q, K and V side by side in one value, from one matmul."""
        parts = (self._read(f"{name}.{part}_proj", heads, bias) for part, heads in self._head_counts.items())
        arrays = [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
        return [write_linear(self._builder, f"{name}.qkv_proj", x, *arrays)]

    def fused_qkv(self, name: str, x: ir.Value) -> list[ir.Value]:
        """The same, from a checkpoint that has them in one tensor."""
        return [self._project(f"{name}.qkv_proj", x, sum(self._head_counts.values()), bias=False)]

    def normed_qkv(
        self, name: str, x: ir.Value, norm: RMSNorm, *, bias: bool = False, norm_name: str = "norm"
    ) -> list[ir.Value]:
        """Q, K and V apart, with each head of Q and K normed."""
        counts = self._head_counts
        q, k, v = (self._project(f"{name}.{part}_proj", x, counts[part], bias) for part in "qkv")
        q = self._norm_heads(f"{name}.q_{norm_name}", q, counts["q"], norm)
        return [q, self._norm_heads(f"{name}.k_{norm_name}", k, counts["k"], norm), v]

    def gated(self, name: str, x: ir.Value, norm: RMSNorm, cache: KVCache, *, bias: bool = False) -> ir.Value:
        """All of a layer with normed heads, whose q_proj gives each query and then a gate on its result."""
        graph, counts = self._graph, self._head_counts
        arrays = self._read(f"{name}.q_proj", 2 * counts["q"], bias)
        pairs = [array.reshape(counts["q"], 2, self._padding.stored_size, -1) for array in arrays]

        def half(name: str, index: int) -> ir.Value:
            halves = (p[:, index].reshape(-1, *a.shape[1:]) for p, a in zip(pairs, arrays, strict=True))
            return write_linear(self._builder, name, x, *halves)

        q, gate = half(f"{name}.q_proj", 0), half(f"{name}.gate_proj", 1)
        k, v = (self._project(f"{name}.{part}_proj", x, counts[part], bias) for part in "kv")
        q = self._norm_heads(f"{name}.q_norm", q, counts["q"], norm)
        x = self.attend(name, [q, self._norm_heads(f"{name}.k_norm", k, counts["k"], norm), v], cache)
        x = graph.op(f"{name}.gated", "Mul", graph.op(f"{name}.sigmoid", "Sigmoid", gate), x)
        return self.output(name, x, bias=bias)

    def attend(self, name: str, qkv: list[ir.Value], cache: KVCache, *, rotate: bool = True) -> ir.Value:
        graph = self._graph

        def cache_shape(length: str) -> tuple[int | str, ...]:
            return "batch_size", self._heads.kv, f"{length}_sequence_length", self._padding.stored_size

        past = [
            graph.input(f"past_key_values.{cache.layer}.{kind}", ir.DataType.FLOAT, cache_shape("past"))
            for kind in ("key", "value")
        ]
        tables = self._tables if rotate else [None, None]
        sinks = (
            [None, None, self._builder.copy_weight(f"{name}.sinks", self._heads.queries)]
            if self._has_sinks
            else []
        )
        attended, keys, values = graph.node(
            name,
            f"{MICROSOFT}.GroupQueryAttention",
            *(*qkv, None, None)[:3],  # K and V are left out where they come with Q
            *(*past, *self._model.attention_lengths, *tables, *sinks),
            num_heads=self._heads.queries,
            kv_num_heads=self._heads.kv,
            scale=self._scale,
            do_rotary=int(rotate),
            local_window_size=cache.window,
            softcap=self._score_cap,
            output_count=3,
        ).outputs
        graph.output(keys, f"present.{cache.layer}.key", cache_shape("total"))
        graph.output(values, f"present.{cache.layer}.value", cache_shape("total"))
        return attended

    def output(self, name: str, x: ir.Value, *, bias: bool = False, projection: str = "o_proj") -> ir.Value:
        name, inputs = f"{name}.{projection}", self._heads.queries * self._heads.size
        weights, *rest = read_linear(self._builder, name, inputs, self._model.config.width, bias=bias)
        return write_linear(self._builder, name, x, self._padding.heads(weights, axis=1), *rest)

    def _project(self, name: str, x: ir.Value, heads: int, bias: bool) -> ir.Value:
        return write_linear(self._builder, name, x, *self._read(name, heads, bias))

    def _read(self, name: str, heads: int, bias: bool) -> list[Floats]:
        arrays = read_linear(
            self._builder, name, self._model.config.width, heads * self._heads.size, bias=bias
        )
        return [self._padding.heads(array, axis=0) for array in arrays]

    def _norm_heads(self, name: str, x: ir.Value, heads: int, norm: RMSNorm) -> ir.Value:
        graph, size = self._graph, self._padding.stored_size
        # Padding lowers a head's mean square by this much, which the gain and epsilon make up for.
        share = self._heads.size / size
        gain = self._padding.heads(norm.read_gain(name, self._heads.size), axis=0) * np.float32(share**0.5)
        split = graph.op(f"{name}/split", "Reshape", x, graph.constant(f"{name}.split", [0, -1, size]))
        inputs = (split, graph.weight(f"{name}.weight", gain))
        normed = graph.op(name, "SimplifiedLayerNormalization", *inputs, epsilon=norm.epsilon * share)
        joined_shape = graph.constant(f"{name}.joined", [0, -1, heads * size])
        return graph.op(f"{name}/joined", "Reshape", normed, joined_shape)

    def _rotary_tables(self, name: str, rope: Rope) -> list[ir.Value]:
        graph, positions, length = self._graph, self._model.config.positions, self._model.total_length

        def write(name: str, positions: int, scaling: Scaling) -> list[ir.Value]:
            cos, sin = self._padding.tables(*rope.tables(positions, scaling))
            return [graph.weight(f"cos_{name}", cos), graph.weight(f"sin_{name}", sin)]

        if rope.short is None:
            return write(name, positions, rope.scaling)
        limit, short_scaling = rope.short
        is_long = graph.op(f"{name}/is_long", "Greater", length, graph.constant(f"{name}.limit", limit))
        long = write(f"{name}_long", positions, rope.scaling)
        return graph.either(f"rotary_{name}", is_long, long, write(f"{name}_short", limit, short_scaling))


class _HeadPadding:
    """Adds zeros to each head, which changes no result.

    Stock attention takes heads, and rotated parts of them, only in multiples of 16, and real models have
    heads of 100 and 120. A head is two halves that rotate as pairs, and then a rest that does not rotate.
    """

    def __init__(self, head_size: int, rotary_size: int) -> None:
        half, rest = rotary_size // 2, head_size - rotary_size
        self._head_size = head_size
        self._half_padding = -half % 8
        self._places = np.repeat([half, rotary_size, head_size], [-half % 8, -half % 8, -rest % 16])
        self.stored_size = head_size + len(self._places)

    def heads(self, array: Floats, axis: int) -> Floats:
        """Pads an axis that runs through whole heads."""
        places = np.add.outer(np.arange(0, array.shape[axis], self._head_size), self._places).ravel()
        return np.insert(array, places, 0, axis=axis) if places.size else array

    def tables(self, cos: Floats, sin: Floats) -> tuple[Floats, Floats]:
        """The zeros turn by no angle."""
        widths = ((0, 0), (0, self._half_padding))
        return np.pad(cos, widths, constant_values=1), np.pad(sin, widths)
