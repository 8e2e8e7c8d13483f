"""Bidirectional attention with RoPE, a window or a bias by distance, by an ONNX function of the graph's own.

ONNX Runtime runs its body. Lowering knows it by name and gives its inputs and attributes to the operator in
kernels/ops/encoder_attention.c, which describes them. So their meanings must never change.
"""

from dataclasses import dataclass
from typing import Any, Self

import onnx_ir as ir

from lastword.convert.layers.decoder import Heads
from lastword.convert.layers.encoder import Encoder
from lastword.convert.layers.rope import Rope, read_rope, rotary_size
from lastword.modelfiles.settings import Settings

_DOMAIN = "lastword.functions"
_QUERIES_AT_ONCE = 256  # so that the scores in memory grow with the length, and not with its square


def read_encoder_rope(rope: Settings, config: Settings, head_size: int) -> Rope:
    rotation = read_rope(rope, config, rotary_size(rope, config, head_size, may_be_partial=False))
    if rotation.short:
        raise rope.error("rope_type", "lastword implements LongRoPE only for decoders")
    return rotation


@dataclass(frozen=True)
class EncoderAttention:
    model: Encoder
    heads: Heads
    scale: float | None = None
    reach: int | None = None
    """How many positions a token sees to each side. None means all."""
    tables: tuple[ir.Value, ir.Value] | None = None
    distance_bias: ir.Value | None = None
    """[heads, 2 * positions - 1], by a key's position less the query's, with 0 in the middle."""

    @classmethod
    def rotary(
        cls,
        model: Encoder,
        name: str,
        heads: Heads,
        rope: Rope,
        scale: float | None = None,
        reach: int | None = None,
    ) -> Self:
        cos, sin = rope.tables(range(model.config.positions), rope.scaling)
        graph = model.builder.graph
        return cls(
            model, heads, scale, reach, (graph.weight(f"{name}.cos", cos), graph.weight(f"{name}.sin", sin))
        )

    def __call__(self, name: str, qkv: ir.Value) -> ir.Value:
        """Takes [real tokens, queries, keys and values] to [real tokens, heads * head size]."""
        graph, function = self.model.builder.graph, self._function()
        graph.define(function)
        inputs = (qkv, self.model.mask, *(self.tables or (None, None)), self.distance_bias)
        node = graph.node(name, f"{_DOMAIN}.{function.name}", *inputs, **self._attributes())
        node.overload = function.overload
        return node.outputs[0]

    def _attributes(self) -> dict[str, Any]:
        heads = self.heads
        usual = {
            "num_heads": heads.queries,
            "kv_num_heads": heads.kv,
            "scale": self.scale or heads.size**-0.5,
        }
        return usual | ({"reach": self.reach} if self.reach else {})

    def _function(self) -> ir.Function:
        """Each form of attention is an overload, whose body has its attributes' values written in."""
        heads, attributes = self.heads, self._attributes()
        sizes = [count * heads.size for count in (heads.queries, heads.kv, heads.kv)]
        reach = self.reach or self.model.config.positions
        text = f"""
        <ir_version: 10, opset_import: ["": 21]> nothing () => () {{}}
        <domain: "{_DOMAIN}", opset_import: ["": 21, "com.microsoft": 1]>
        EncoderAttention <{", ".join(attributes)}> (qkv, mask, cos, sin, distance_bias) => (attended) {{
            zero = Constant <value_int = 0> ()
            one = Constant <value_int = 1> ()
            first_axis = Constant <value_ints = [0]> ()
            token_axis = Constant <value_ints = [1]> ()
            flat = Constant <value_ints = [-1]> ()
            reach = Constant <value_int = {reach}> ()

            shape = Shape(mask)
            flat_mask = Reshape(mask, flat)
            marks = Cast <to = 7> (flat_mask)
            counts = CumSum(marks, zero)
            flat_rows = Sub(counts, one)
            rows = Reshape(flat_rows, shape)
            padded = Gather(qkv, rows)
            sizes = Constant <value_ints = {sizes}> ()
            plain_q, plain_k, grouped_v = Split <axis = 2> (padded, sizes)
            {self._rotated("plain_q", "q", heads.queries)}
            {self._rotated("plain_k", "grouped_k", heads.kv)}
            {self._ungrouped("grouped_k", "k")}
            {self._ungrouped("grouped_v", "v")}

            length = Gather(shape, one)
            last = Sub(length, one)
            most = Constant <value_int = {_QUERIES_AT_ONCE}> ()
            block = Min(length, most)
            further_blocks = Div(last, block)
            blocks = Add(further_blocks, one)
            results = Loop(blocks, "") <body = attend_block (int64 index, bool go) => (bool go_on, result) {{
                go_on = Identity(go)
                start = Mul(index, block)
                stop = Add(start, block)
                span = Range(start, stop, one)
                at = Min(span, last)
                before = Sub(start, reach)
                after = Add(stop, reach)
                first_key = Max(before, zero)
                end_key = Min(after, length)
                seen = Range(first_key, end_key, one)
                column = Unsqueeze(at, token_axis)
                distances = Sub(seen, column)
                {self._bias()}
                bias = Unsqueeze(head_bias, first_axis)
                queries = Gather <axis = 1> (q, at)
                keys = Gather <axis = 1> (k, seen)
                values = Gather <axis = 1> (v, seen)
                is_real = Gather <axis = 1> (mask, seen)
                result = com.microsoft.MultiHeadAttention
                    <num_heads = {heads.queries}, scale = {attributes["scale"]:.9e}>
                    (queries, keys, values, "", is_real, bias)
            }}>

            by_text = Transpose <perm = [1, 0, 2, 3]> (results)
            joined_shape = Constant <value_ints = [0, -1, {sizes[0]}]> ()
            joined = Reshape(by_text, joined_shape)
            real = NonZero(mask)
            places = Transpose(real)
            attended = GatherND(joined, places)
        }}"""
        [function] = ir.from_onnx_text(text).functions.values()
        function.overload = "window" if self.reach else "full"
        return function

    def _rotated(self, x: str, y: str, heads: int) -> str:
        if not self.tables:
            return f"{y} = Identity({x})"
        return f"{y} = com.microsoft.RotaryEmbedding <num_heads = {heads}> ({x}, first_axis, cos, sin)"

    def _ungrouped(self, x: str, y: str) -> str:
        """Repeats each key head for the queries that share it."""
        heads = self.heads
        if heads.kv == heads.queries:
            return f"{y} = Identity({x})"
        group = heads.queries // heads.kv
        columns = [head // group * heads.size + d for head in range(heads.queries) for d in range(heads.size)]
        return f"""{y}_columns = Constant <value_ints = {columns}> ()
            {y} = Gather <axis = 2> ({x}, {y}_columns)"""

    def _bias(self) -> str:
        """Takes `distances` [queries, keys] to `head_bias` [heads or 1, queries, keys]."""
        if self.distance_bias:
            assert not self.reach
            return f"""middle = Constant <value_int = {self.model.config.positions - 1}> ()
                entries = Add(distances, middle)
                head_bias = Gather <axis = 1> (distance_bias, entries)"""
        return """gaps = Abs(distances)
                is_far = Greater(gaps, reach)
                never = Constant <value_float = -10000.0> ()
                nothing = Constant <value_float = 0.0> ()
                window = Where(is_far, never, nothing)
                head_bias = Unsqueeze(window, first_axis)"""
