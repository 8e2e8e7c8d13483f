"""Causal attention and its KV cache, as GroupQueryAttention with the rotary embedding inside it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from lastword.convert.graph_writer import MICROSOFT, Floats
from lastword.convert.layers.decoder import Decoder, Heads
from lastword.convert.layers.head_layout import HeadLayout
from lastword.convert.layers.linear import read_linear, write_linear
from lastword.convert.layers.norms import RMSNorm
from lastword.convert.layers.rope import Rope, Scaling

_POSITIONS_AT_ONCE = 8192  # of a rotary table, which may have 262,144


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
        self._layout = HeadLayout(heads.size, rope)
        self._tables = self._rotary_tables(tables, rope)
        self._writers: dict[KVCache, ir.Node] = {}

    def qkv(self, name: str, x: ir.Value, *, bias: bool = False) -> list[ir.Value]:
        """Q, K and V side by side in one value, from one matmul."""
        parts = (self._read(f"{name}.{part}_proj", heads, bias) for part, heads in self._head_counts.items())
        arrays = [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
        return [write_linear(self._builder, f"{name}.qkv_proj", x, *arrays)]

    def fused_qkv(self, name: str, x: ir.Value) -> list[ir.Value]:
        """The same, from a checkpoint that has them in one tensor."""
        arrays = self._read(f"{name}.qkv_proj", sum(self._head_counts.values()), bias=False)
        return [write_linear(self._builder, f"{name}.qkv_proj", x, *arrays)]

    def normed_qkv(
        self, name: str, x: ir.Value, norm: RMSNorm, *, bias: bool = False, norm_name: str = "norm"
    ) -> list[ir.Value]:
        """Q, K and V apart, with each head of Q and K normed."""
        q, k, v = (self.project(name, part, x, bias=bias) for part in "qkv")
        q = self.norm_heads(name, "q", q, norm, norm_name)
        return [q, self.norm_heads(name, "k", k, norm, norm_name), v]

    def project(self, name: str, part: str, x: ir.Value, *, bias: bool = False) -> ir.Value:
        """`part` is q, k or v."""
        name = f"{name}.{part}_proj"
        return write_linear(self._builder, name, x, *self._read(name, self._head_counts[part], bias))

    def norm_heads(
        self, name: str, part: str, x: ir.Value, norm: RMSNorm, norm_name: str = "norm"
    ) -> ir.Value:
        return self._norm(f"{name}.{part}_{norm_name}", x, norm, parts=self._head_counts[part], heads=1)

    def norm_across_heads(self, name: str, part: str, x: ir.Value, norm: RMSNorm) -> ir.Value:
        return self._norm(f"{name}.{part}_norm", x, norm, parts=1, heads=self._head_counts[part])

    def gated(self, name: str, x: ir.Value, norm: RMSNorm, cache: KVCache, *, bias: bool = False) -> ir.Value:
        """All of a layer with normed heads, whose q_proj gives each query and then a gate on its result."""
        graph, size = self._graph, self._layout.stored_size
        arrays = self._read(f"{name}.q_proj", 2 * self._heads.queries, bias)
        is_query = np.arange(len(arrays[0])) // size % 2 == 0
        q = write_linear(self._builder, f"{name}.q_proj", x, *(array[is_query] for array in arrays))
        gate = write_linear(self._builder, f"{name}.gate_proj", x, *(array[~is_query] for array in arrays))
        k, v = (self.project(name, part, x, bias=bias) for part in "kv")
        qkv = [self.norm_heads(name, "q", q, norm), self.norm_heads(name, "k", k, norm), v]
        x = self.attend(name, qkv, cache)
        x = graph.op(f"{name}.gated", "Mul", graph.op(f"{name}.sigmoid", "Sigmoid", gate), x)
        return self.output(name, x, bias=bias)

    def attend(self, name: str, qkv: list[ir.Value], cache: KVCache, *, rotate: bool = True) -> ir.Value:
        graph = self._graph

        def cache_shape(length: str) -> tuple[int | str, ...]:
            return "batch_size", self._heads.kv, f"{length}_sequence_length", self._layout.stored_size

        past = [
            graph.input(f"past_key_values.{cache.layer}.{kind}", ir.DataType.FLOAT, cache_shape("past"))
            for kind in ("key", "value")
        ]
        inputs = (*qkv, None, None)[:3]  # K and V are left out where they come with Q
        self._writers[cache] = self._node(name, [*inputs, *past], cache.window, rotate, output_count=3)
        attended, keys, values = self._writers[cache].outputs
        graph.output(keys, f"present.{cache.layer}.key", cache_shape("total"))
        graph.output(values, f"present.{cache.layer}.value", cache_shape("total"))
        return attended

    def attend_to_shared(self, name: str, q: ir.Value, cache: KVCache) -> ir.Value:
        """Reads the cache of an earlier layer, which had K and V apart. It adds no tokens of its own."""
        graph, writer = self._graph, self._writers[cache]
        bounds = {"starts": 0, "ends": 0, "axes": 1}
        constants = (graph.constant(f"{name}.{role}", [value]) for role, value in bounds.items())
        nothing = graph.op(f"{name}/no_tokens", "Slice", writer.inputs[1], *constants)
        inputs = [q, nothing, nothing, *writer.outputs[1:]]
        return self._node(name, inputs, cache.window, rotate=True, output_count=1).outputs[0]

    def output(self, name: str, x: ir.Value, *, bias: bool = False, projection: str = "o_proj") -> ir.Value:
        name, inputs = f"{name}.{projection}", self._heads.queries * self._heads.size
        weights, *rest = read_linear(self._builder, name, inputs, self._model.config.width, bias=bias)
        return write_linear(self._builder, name, x, self._layout.heads(weights, axis=1), *rest)

    def _node(
        self,
        name: str,
        inputs: Sequence[ir.Value | None],
        window: int | None,
        rotate: bool,
        output_count: int,
    ) -> ir.Node:
        """`inputs` are Q, K, V and the two caches."""
        inputs = [*inputs, *self._model.attention_lengths, *(self._tables if rotate else [None, None])]
        if self._has_sinks:  # which follow position_ids and attention_bias
            inputs += [None, None, self._builder.copy_weight(f"{name}.sinks", self._heads.queries)]
        return self._graph.node(
            name,
            f"{MICROSOFT}.GroupQueryAttention",
            *inputs,
            num_heads=self._heads.queries,
            kv_num_heads=self._heads.kv,
            scale=self._scale,
            do_rotary=int(rotate),
            local_window_size=window,
            softcap=self._score_cap,
            output_count=output_count,
        )

    def _read(self, name: str, heads: int, bias: bool) -> list[Floats]:
        arrays = read_linear(
            self._builder, name, self._model.config.width, heads * self._heads.size, bias=bias
        )
        return [self._layout.heads(array, axis=0) for array in arrays]

    def _norm(self, name: str, x: ir.Value, norm: RMSNorm, *, parts: int, heads: int) -> ir.Value:
        """Of each of x's parts, which have so many heads."""
        # Padding lowers a head's mean square by this much, which the gain and epsilon make up for.
        share = self._heads.size / self._layout.stored_size
        gain = self._layout.heads(norm.read_gain(name, heads * self._heads.size), axis=0)
        norm = replace(norm, epsilon=norm.epsilon * share)
        return norm.of_parts(name, x, parts, gain * np.float32(share**0.5))

    def _rotary_tables(self, name: str, rope: Rope) -> list[ir.Value]:
        graph, positions, length = self._graph, self._model.config.positions, self._model.total_length

        def write(name: str, positions: int, scaling: Scaling) -> list[ir.Value]:
            shape = positions, self._layout.stored_pairs
            cos, sin = (graph.stream(f"{wave}_{name}", np.float32, shape) for wave in ("cos", "sin"))
            for first in range(0, positions, _POSITIONS_AT_ONCE):
                rows = range(first, min(first + _POSITIONS_AT_ONCE, positions))
                cosines, sines = self._layout.tables(*rope.tables(rows, scaling))
                cos.write(cosines)
                sin.write(sines)
            return [cos.value, sin.value]

        if rope.short is None:
            return write(name, positions, rope.scaling)
        limit, short_scaling = rope.short
        is_long = graph.op(f"{name}/is_long", "Greater", length, graph.constant(f"{name}.limit", limit))
        long = write(f"{name}_long", positions, rope.scaling)
        return graph.either(f"rotary_{name}", is_long, long, write(f"{name}_short", limit, short_scaling))
